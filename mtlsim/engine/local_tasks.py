"""Running postprocessing tasks on this machine: inline, in threads or in a process pool."""

import pickle
import tempfile
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits
lazy import dask.threaded

from mtlsim.core.errors import MtlsimError
from mtlsim.core.tasks import TaskRunner
from mtlsim.engine.process_pool import ProcessPool
from mtlsim.user_code import serialise

_MAX_THREADS = 4  # more would only contend for the GIL, and each holds a task's data in memory
PROCESS_START_SECONDS = 1.3  # to start an interpreter, and import xarray and zarr
# With less work than this, the threads finish in about the time that processes take to start.
MIN_PROCESS_POOL_SECONDS = _MAX_THREADS * PROCESS_START_SECONDS


class LocalTaskRunner(TaskRunner):
    """Uses `process_pool` if the tasks' `estimated_seconds` of CPU time justify starting it."""

    def __init__(self, process_pool: ProcessPool, estimated_seconds: float) -> None:
        self._process_pool = process_pool
        self._thread_count = min(process_pool.process_count, _MAX_THREADS)
        self._use_processes = estimated_seconds >= MIN_PROCESS_POOL_SECONDS
        # Without threads, the alternative is one core, and running processes only need to import.
        self._use_started_processes = (
            process_pool.is_started and estimated_seconds >= 2 * PROCESS_START_SECONDS
        )
        self.slot_count = process_pool.process_count if self._use_processes else self._thread_count

    def map_tasks[T, R](
        self, function: Callable[[T], R], items: Sequence[T], *, allow_threads: bool = True
    ) -> list[R]:
        is_parallel = self.slot_count > 1 and len(items) > 1
        use_processes = self._use_processes or (self._use_started_processes and not allow_threads)
        if is_parallel and use_processes and (payload := _try_serialise(function)):
            return self._map_in_processes(payload, items)
        with threadpool_limits(1):  # rounding depends on the number of BLAS threads
            if not (is_parallel and allow_threads):
                return super().map_tasks(function, items)
            graph = _build_graph(function, items)
            # Unlike dask's own pool, this one waits for the running tasks after an exception.
            # Each thread sets the limit again, because OpenMP's is thread-local.
            limit_threads = partial(threadpool_limits, 1)
            with ThreadPoolExecutor(self._thread_count, initializer=limit_threads) as pool:
                return list(dask.threaded.get(graph, list(graph), pool=pool))

    def _map_in_processes(self, payload: bytes, items: Sequence[Any]) -> list[Any]:
        """Call the pickled function `payload` on each of `items`."""
        # The pool cannot address one process, so each reads the function from a file, once.
        with tempfile.NamedTemporaryFile(prefix=f"mtlsim-{uuid.uuid4().hex}-") as file:
            file.write(payload)
            file.flush()
            function = partial(_call_stored_function, Path(file.name))
            return self._process_pool.compute_graph(_build_graph(function, items))


def _try_serialise(function: Callable[..., Any]) -> bytes | None:
    """Return `function` pickled, or None if it refers to user code that cannot be pickled."""
    try:
        return serialise(function)
    except MtlsimError:
        return None


def _build_graph[T](function: Callable[[T], Any], items: Sequence[T]) -> dict[str, Any]:
    # `partial` hides each item from dask, which would interpret tuples and strings in it.
    return {str(index): (partial(function, item),) for index, item in enumerate(items)}


def _call_stored_function(path: Path, item: Any) -> Any:
    return _load_function(path)(item)


@lru_cache(maxsize=1)
def _load_function(path: Path) -> Any:
    return pickle.loads(path.read_bytes())
