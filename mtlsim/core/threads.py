"""Thread counts of numerical libraries, and a thread pool for NumPy work."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

# Limits BLAS and OpenMP to one thread. They read these environment variables when they are loaded,
# so set them before NumPy is imported.
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)


def count_available_cores() -> int:
    """Return the number of cores that this process may use, which a batch system may limit."""
    return os.process_cpu_count() or 1


def map_in_threads[T, R](
    function: Callable[[T], R], items: Iterable[T], thread_count: int
) -> Iterator[R]:
    """Yield `function(item)` for `items` in order, buffering at most `thread_count` results."""
    if thread_count == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(thread_count) as executor:
        yield from executor.map(function, items, buffersize=thread_count)
