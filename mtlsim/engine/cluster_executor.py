"""Executing work units on a dask cluster, whose workers may share no files with this process."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

lazy import distributed

from mtlsim.core.errors import MtlsimError
from mtlsim.core.tasks import TaskRunner
from mtlsim.engine.cluster import Cluster
from mtlsim.engine.cluster_tasks import ClusterTaskRunner
from mtlsim.engine.cluster_worker import ComputeTask, compute_task, wrap_context
from mtlsim.engine.computation import Failure, WorkRequest
from mtlsim.engine.cost_model import CostModel
from mtlsim.engine.directory_token import create_directory_token
from mtlsim.engine.execution_config import ExecutionConfig
from mtlsim.engine.executor import CompletionCallback, Executor
from mtlsim.engine.load_balancer import iter_bounded_parts, partition_work
from mtlsim.engine.local_tasks import LocalTaskRunner
from mtlsim.engine.payload import Payload
from mtlsim.engine.process_pool import ProcessPool
from mtlsim.engine.shard_builder import MAX_SHARD_BYTES
from mtlsim.engine.work_units import WorkUnit
from mtlsim.engine.worker_checks import WorkerCheck
from mtlsim.measures.measure import collect_dimensions
from mtlsim.measures.subgrid import normalise_seeds
from mtlsim.measures.trial import SettingContext

MAX_RETURNED_BYTES = 4 * MAX_SHARD_BYTES  # by one task, unless a single seed is larger


def connect_to_scheduler(address: str) -> Any:
    """Return a dask client for `address`, the value of DASK_SCHEDULER_ADDRESS."""
    try:
        return distributed.Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise MtlsimError(
            f"No dask scheduler answers at DASK_SCHEDULER_ADDRESS={address}: {error}. "
            "Start the cluster, or unset the variable."
        ) from error


class _TaskInputs(NamedTuple):
    """The values on the cluster that are common to work units with one setting and grid."""

    context_key: Hashable
    context: list[Any]
    theory: list[Any]


class ClusterExecutor(Executor):
    """Sends the data and the code to the workers of a dask client.

    A worker that shares the results directory saves its shards. Others return them here.
    """

    def __init__(self, client: Any, core_count: int = 1) -> None:
        """Use `core_count` cores of this machine for tasks whose files no worker can access."""
        self._cluster, self._process_pool = Cluster(client), ProcessPool(core_count)

    def close(self) -> None:
        self._cluster.release_tables()
        self._process_pool.close()

    def create_task_runner(self, directory: Path, estimated_seconds: float) -> TaskRunner:
        local_runner = LocalTaskRunner(self._process_pool, estimated_seconds)
        return ClusterTaskRunner(self._cluster, directory, local_runner)

    def _execute_stage(
        self, config: ExecutionConfig, work_units: list[WorkUnit], on_done: CompletionCallback
    ) -> list[Failure]:
        cluster, failures = self._cluster, list[Failure]()
        dimensions = collect_dimensions(tuple(config.measure_keys), config.target_type)
        running: dict[Any, tuple[WorkUnit, _TaskInputs]] = {}  # by future

        def submit_work_unit(work_unit: WorkUnit, inputs: _TaskInputs) -> None:
            request = WorkRequest.from_work_unit(work_unit, config.measure_keys, {})
            bounded_part = next(
                iter_bounded_parts(work_unit, config.cost_model, dimensions, MAX_RETURNED_BYTES)
            )
            code_keys = config.select_code_keys(work_unit)
            task = Payload(
                ComputeTask(request, inputs.context_key, code_keys, bounded_part.subgrid)
            )
            future = cluster.submit_task(
                compute_task, task, inputs.context, inputs.theory, check, token
            )
            running[future] = work_unit, inputs

        def save_finished_tasks() -> None:
            for future in cluster.wait_for_any(running):
                work_unit, inputs = running.pop(future)
                seed_count, outcomes = future.result()
                future.release()
                for outcome in outcomes:
                    failures.extend(config.save_outcome(outcome))
                seeds = work_unit.subgrid.seeds
                if seed_count < len(seeds):
                    submit_work_unit(_select_seeds(work_unit, seeds[seed_count:]), inputs)
                if seed_count:
                    on_done([_select_seeds(work_unit, seeds[:seed_count])])

        slot_count = cluster.count_slots()
        parts = list(_iter_parts(work_units, config.cost_model, slot_count))
        check = self._send_check(config.worker_check) if config.worker_check else None
        with create_directory_token(config.shard_directory) as token:
            try:
                for group, inputs in self._iter_inputs(config, parts):
                    if isinstance(inputs, Failure):
                        failures.append(inputs)
                        continue
                    for work_unit in group:
                        submit_work_unit(work_unit, inputs)
                        while len(running) >= slot_count:
                            save_finished_tasks()
                            slot_count = cluster.count_slots()
                while running:
                    save_finished_tasks()
            finally:
                for future in running:  # after an error, the queued tasks must not start
                    future.release()
        return failures

    def _iter_inputs(
        self, config: ExecutionConfig, work_units: list[WorkUnit]
    ) -> Iterator[tuple[list[WorkUnit], _TaskInputs | Failure]]:
        """Yield each group of `work_units` with the same inputs, after sending those inputs."""
        groups: dict[Hashable, list[WorkUnit]] = {}
        for work_unit in sorted(work_units, key=lambda work_unit: work_unit.setting.key):
            key = work_unit.setting.key, work_unit.subgrid.with_seeds(range(1))
            groups.setdefault(key, []).append(work_unit)
        requests = config.iter_requests([group[0] for group in groups.values()])
        context_key, sent_context = None, list[Any]()
        for group, request in zip(groups.values(), requests, strict=True):
            if isinstance(request, Failure):
                yield group, request
                continue
            if (loader := config.get_context_loader(group[0])).key != context_key:
                context_key, context = loader.key, loader.load()
                sent_context = self._cluster.send_value(context, _has_table(context))
            sent_theory = self._cluster.send_value(request.precomputed_results)
            yield group, _TaskInputs(context_key, sent_context, sent_theory)

    def _send_check(self, check: WorkerCheck) -> list[Any]:
        """Send a copy of `check` that contains the data for recomputing its reference results.

        A dask worker then needs no data file. The copy's hostname is empty, so that no worker
        counts as local and skips a check: even a dask worker on this host has another environment.
        """
        loaders = {
            reference.loader.key: reference.loader for reference in check.references.values()
        }
        contexts = {key: loader.load() for key, loader in loaders.items()}
        loaders = {key: wrap_context(key, context) for key, context in contexts.items()}
        references = {
            code_key: reference._replace(loader=loaders[reference.loader.key])
            for code_key, reference in check.references.items()
        }
        check = replace(check, references=references, hostname="")
        return self._cluster.send_value(check, any(map(_has_table, contexts.values())))


def _iter_parts(
    work_units: list[WorkUnit], cost_model: CostModel, slot_count: int
) -> Iterator[WorkUnit]:
    """Split each of `work_units` over its share of `slot_count`, into one part for each task."""
    # Partitioning them together would make finer parts, to balance groups that dask does not need.
    costs = list(map(cost_model.estimate_seconds, work_units))
    slots_per_second = slot_count / sum(costs)
    for work_unit, seconds in zip(work_units, costs, strict=True):
        unit_slot_count = math.ceil(slots_per_second * seconds)
        for group in partition_work(
            [work_unit], cost_model, unit_slot_count, min_seconds=0.2, target_seconds=2
        ):
            yield from group


def _has_table(context: SettingContext) -> bool:
    """Return whether `context` has a finite data set, which other settings are likely to share."""
    return bool(context.source.pool_classes)


def _select_seeds(work_unit: WorkUnit, seeds: Sequence[int]) -> WorkUnit:
    return replace(work_unit, subgrid=work_unit.subgrid.with_seeds(normalise_seeds(seeds)))
