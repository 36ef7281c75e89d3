"""Executing work units on this machine: in this process, or in a pool of processes."""

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits
lazy import dask.threaded
lazy from dask.callbacks import Callback

from mtlsim.core.tasks import TaskRunner
from mtlsim.engine.computation import Failure, WorkRequest
from mtlsim.engine.execution_config import ExecutionConfig
from mtlsim.engine.executor import CompletionCallback, Executor, ignore_completion
from mtlsim.engine.load_balancer import partition_work
from mtlsim.engine.local_tasks import LocalTaskRunner
from mtlsim.engine.process_pool import ProcessPool
from mtlsim.engine.shard_builder import compute_shards
from mtlsim.engine.work_units import WorkUnit
from mtlsim.engine.workers import WorkerPool
from mtlsim.measures.trial import SettingContext


class LocalExecutor(Executor):
    """Computes work units on this machine.

    Built-in computations run in this process, or in a process pool if there are several cores and
    enough work. User code always runs in supervised child processes.
    """

    def __init__(self, core_count: int = 1, worker_pool: WorkerPool | None = None) -> None:
        """Run user code in `worker_pool`, by default a new pool. `close` stops its processes."""
        self._core_count, self._worker_pool = core_count, worker_pool
        self._process_pool = ProcessPool(core_count)

    def close(self) -> None:
        if self._worker_pool:
            self._worker_pool.close()
        self._process_pool.close()

    def create_task_runner(self, directory: Path, estimated_seconds: float) -> TaskRunner:
        return LocalTaskRunner(self._process_pool, estimated_seconds)

    def _execute_stage(
        self, config: ExecutionConfig, work_units: list[WorkUnit], on_done: CompletionCallback
    ) -> list[Failure]:
        groups = partition_work(
            work_units, config.cost_model, self._core_count, min_seconds=1, target_seconds=2
        )
        execute_group: Callable[..., list[Failure]] = partial(_execute_in_process, config)
        worker_pool = None
        if config.worker_check:
            worker_pool = self._worker_pool = self._worker_pool or config.worker_check.create_pool()
            execute_group = partial(_execute_in_worker, worker_pool, config)
        if self._core_count == 1 or len(groups) <= 1:
            return execute_group([work_unit for group in groups for work_unit in group], on_done)
        graph = {str(index): (partial(execute_group, group),) for index, group in enumerate(groups)}
        with Callback(posttask=lambda key, *_: on_done(groups[int(key)])):
            if worker_pool:  # each thread only waits for a worker process
                worker_pool.start_workers(min(self._core_count, len(groups)))
                results = dask.threaded.get(graph, list(graph), num_workers=self._core_count)
            else:
                results = self._process_pool.compute_graph(graph)
        return [failure for failures in results for failure in failures]


def _execute_in_process(
    config: ExecutionConfig,
    work_units: list[WorkUnit],
    on_done: CompletionCallback = ignore_completion,
) -> list[Failure]:
    contexts: dict[Hashable, SettingContext] = {}  # caches the latest setting's data only

    def compute_work_unit(work_unit: WorkUnit, request: WorkRequest) -> Iterator[Any]:
        if (loader := config.get_context_loader(work_unit)).key not in contexts:
            contexts.clear()
            contexts[loader.key] = loader.load()
        return compute_shards(contexts[loader.key], request)

    # Use one BLAS thread: rounding depends on the thread count, and other processes use the cores.
    with threadpool_limits(1):
        return _compute_and_save(config, work_units, compute_work_unit, on_done)


def _execute_in_worker(
    worker_pool: WorkerPool,
    config: ExecutionConfig,
    work_units: list[WorkUnit],
    on_done: CompletionCallback = ignore_completion,
) -> list[Failure]:
    def compute_work_unit(work_unit: WorkUnit, request: WorkRequest) -> Iterator[Any]:
        assert config.worker_check
        loader, code_keys = config.get_context_loader(work_unit), config.select_code_keys(work_unit)
        return config.worker_check.check_and_compute_shards(worker, loader, request, code_keys)

    with worker_pool.acquire_worker() as worker:
        return _compute_and_save(config, work_units, compute_work_unit, on_done)


def _compute_and_save(
    config: ExecutionConfig,
    work_units: list[WorkUnit],
    compute_work_unit: Callable[[WorkUnit, WorkRequest], Iterator[Any]],
    on_done: CompletionCallback,
) -> list[Failure]:
    """Save the results that `compute_work_unit` yields for `work_units`, and return the failures.

    Work units are sorted by setting, so that consecutive ones reuse the loaded data.
    """
    failures, work_units = [], sorted(work_units, key=lambda work_unit: work_unit.setting.key)
    for work_unit, request in zip(work_units, config.iter_requests(work_units), strict=True):
        if isinstance(request, Failure):
            failures.append(request)
        else:
            for outcome in compute_work_unit(work_unit, request):
                failures += config.save_outcome(outcome)
        on_done([work_unit])
    return failures
