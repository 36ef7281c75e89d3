"""Running postprocessing tasks on the dask workers that share the results directory."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits
lazy import distributed

from mtlsim.core.tasks import TaskRunner
from mtlsim.engine.cluster import Cluster, receive_value
from mtlsim.engine.directory_token import DirectoryToken, create_directory_token
from mtlsim.engine.payload import Payload

_exclusive_task_lock = threading.Lock()  # held on a worker by a task with `allow_threads=False`


class _Rejection(NamedTuple):
    """The result of a task that did not run, because its worker does not share the directory."""

    worker_address: str


class _Submission(NamedTuple):
    item_index: int
    workers: set[str]  # the addresses to which the task is restricted, if any


class ClusterTaskRunner(TaskRunner):
    """Runs tasks on the workers that share `directory`, or with `local_runner` if none does."""

    def __init__(self, cluster: Cluster, directory: Path, local_runner: TaskRunner) -> None:
        self._cluster, self._directory, self._local_runner = cluster, directory, local_runner
        self._excluded_workers: set[str] = set()  # those that have rejected a task
        self.slot_count = max(local_runner.slot_count, sum(cluster.get_thread_counts().values()))

    def map_tasks[T, R](
        self, function: Callable[[T], R], items: Sequence[T], *, allow_threads: bool = True
    ) -> list[R]:
        results: dict[int, R] = {}  # by the index of the item
        if items and self._select_workers() is not None:
            with create_directory_token(self._directory) as token:
                task = self._cluster.send_value(function), token, allow_threads
                results = self._map_on_workers(task, items)
        indices = [index for index in range(len(items)) if index not in results]
        local_results = self._local_runner.map_tasks(
            function, [items[index] for index in indices], allow_threads=allow_threads
        )
        results.update(zip(indices, local_results, strict=True))
        return [results[index] for index in range(len(items))]

    def _select_workers(self) -> set[str] | None:
        """Return the addresses to restrict a task to, or None if every worker is excluded.

        The set is empty until a worker is excluded, so that an adaptive cluster can grow.
        """
        if not self._excluded_workers:
            return set()
        return self._cluster.get_thread_counts().keys() - self._excluded_workers or None

    def _map_on_workers(self, task: tuple[Any, ...], items: Sequence[Any]) -> dict[int, Any]:
        """Return each `_run_task(*task, item)` by index, until no worker accepts one."""
        results, errors = {}, list[Exception]()
        pending_indices = deque(range(len(items)))
        running: dict[Any, _Submission] = {}  # by future

        def list_unschedulable_futures() -> list[Any]:
            addresses = self._cluster.get_thread_counts()
            return [
                future
                for future, (_, workers) in running.items()
                if workers and workers.isdisjoint(addresses)
            ]

        while True:
            if pending_indices and not errors and (workers := self._select_workers()) is not None:
                free_slot_count = self._cluster.count_slots() - len(running)
                for _ in range(min(free_slot_count, len(pending_indices))):
                    index = pending_indices.popleft()
                    future = self._cluster.submit_task(
                        _run_task, *task, Payload(items[index]), workers=workers
                    )
                    running[future] = _Submission(index, workers)
            if not running:
                break
            finished = self._cluster.wait_for_any(
                running, should_stop=lambda: bool(list_unschedulable_futures())
            )
            for future in () if finished else list_unschedulable_futures():
                future.cancel()
                pending_indices.append(running.pop(future).item_index)
            for future in finished:
                index = running.pop(future).item_index
                try:
                    result = future.result()
                except Exception as error:  # raised later, as dask cannot stop a running task
                    errors.append(error)
                    continue
                if isinstance(result, _Rejection):
                    self._excluded_workers.add(result.worker_address)
                    pending_indices.append(index)
                else:
                    results[index] = result
        if errors:
            raise errors[0]
        return results


def _run_task(
    function: list[Any],
    token: DirectoryToken,
    allow_threads: bool,
    item: Payload[Any],
) -> Any:
    if not token.is_directory_shared():
        return _Rejection(distributed.get_worker().address)
    call, argument = receive_value(function), item.load_value()
    threadpool_limits(1)  # never restored, as that would affect the worker's concurrent tasks
    with nullcontext() if allow_threads else _exclusive_task_lock:
        return call(argument)
