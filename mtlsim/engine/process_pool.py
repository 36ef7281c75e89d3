"""A pool of single-threaded processes on this machine, driven by dask's local scheduler."""

from concurrent.futures import BrokenExecutor
from typing import Any

lazy import dask.multiprocessing
lazy import loky

from mtlsim.core.errors import MtlsimError
from mtlsim.core.threads import SINGLE_THREAD_ENVIRONMENT
from mtlsim.user_code import deserialise, serialise

_IDLE_TIMEOUT_SECONDS = 20  # after which a process of the pool exits


class ProcessPool:
    """Starts `process_count` processes on first use, and reuses them until `close`."""

    def __init__(self, process_count: int) -> None:
        self.process_count = process_count
        self._executor: Any = None

    @property
    def is_started(self) -> bool:
        return self._executor is not None

    def close(self) -> None:
        """Kill the processes. The pool starts new ones if it is used again."""
        executor, self._executor = self._executor, None
        if executor:
            executor.shutdown(kill_workers=True)

    def compute_graph(self, graph: dict[str, Any]) -> list[Any]:
        """Return the result of each task of the dask `graph`. If one raises, kill the others."""
        # loky's processes communicate through pipes, and do not rerun the user's script on start.
        self._executor = self._executor or loky.ProcessPoolExecutor(
            self.process_count, timeout=_IDLE_TIMEOUT_SECONDS, env=SINGLE_THREAD_ENVIRONMENT
        )
        try:
            results = dask.multiprocessing.get(
                graph,
                list(graph),
                optimize_graph=False,
                pool=self._executor,
                chunksize=1,
                func_dumps=serialise,
                func_loads=deserialise,
            )
        except BaseException as error:
            self.close()
            if isinstance(error, BrokenExecutor):
                raise MtlsimError(
                    f"One of {self.process_count} worker processes ended unexpectedly, as happens "
                    "when memory runs out. Run the study again, with fewer cores if it recurs."
                ) from error
            raise
        return list(results)
