"""The task that computes a work request on a dask worker."""

import sys
import threading
from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits
lazy import distributed

from mtlsim.engine.cluster import receive_value
from mtlsim.engine.computation import Failure, WorkRequest
from mtlsim.engine.directory_token import DirectoryToken
from mtlsim.engine.payload import Payload
from mtlsim.engine.shard_builder import (
    ShardUpdate,
    SupersededShard,
    apply_shard_update,
    compute_shards,
)
from mtlsim.engine.worker_checks import DependencyReport, WorkerCheck
from mtlsim.engine.workers import SettingContextLoader, WorkerPool
from mtlsim.measures.subgrid import Subgrid
from mtlsim.measures.trial import SettingContext
from mtlsim.store.shards import SerialisedShard

_IDLE_TIMEOUT_SECONDS = 20  # after which a dask worker stops the child processes of a run

# Each run's pool of child processes and its idle timer, by `WorkerCheck.identifier`. It is global
# because successive tasks on a dask worker have no other state in common.
_pools_by_run: dict[str, tuple[WorkerPool, threading.Timer]] = {}
_pools_lock = threading.Lock()


class ComputeTask(NamedTuple):
    request: WorkRequest  # without the theory's results, which are sent separately
    context_key: Hashable
    code_keys: tuple[str, ...]
    # The leading part of the request's subgrid, to compute if the results must be returned.
    bounded_subgrid: Subgrid


class TaskResult(NamedTuple):
    seed_count: int  # how many of the request's leading seeds are finished
    outcomes: list[Any]  # for the client to pass to `ExecutionConfig.save_outcome`, in order


def compute_task(
    task: Payload[ComputeTask],
    sent_context: list[Any],
    sent_theory: list[Any],
    sent_check: list[Any] | None,
    token: DirectoryToken,
) -> TaskResult:
    """Compute `task`, and save its shards if this worker shares the directory of `token`.

    The `sent_*` arguments come from `Cluster.send_value`. `sent_check` is None unless the request
    calls a user's code, which then runs in a child process.
    """
    request, context_key, code_keys, bounded_subgrid = task.load_value()
    request = replace(request, precomputed_results=receive_value(sent_theory))
    context, bounded_request = (
        receive_value(sent_context),
        replace(request, subgrid=bounded_subgrid),
    )
    if sent_check is None:
        threadpool_limits(1)  # never restored, as that would affect the worker's concurrent tasks
        if token.is_directory_shared():
            return _compute_and_save(context, request, token)
        return _collect_outcomes(bounded_request, compute_shards(context, bounded_request))
    # The results of a user's code always go to the client. Only it can compare what the code read
    # with its own files, and it must do so before any of those results is saved.
    check, loader = receive_value(sent_check), wrap_context(context_key, context)
    try:
        with _renew_worker_pool(check).acquire_worker() as worker:
            outcomes = check.check_and_compute_shards(worker, loader, bounded_request, code_keys)
            return _collect_outcomes(bounded_request, outcomes)
    finally:
        _renew_worker_pool(check)


def wrap_context(key: Hashable, context: SettingContext) -> SettingContextLoader:
    """Return a loader that returns a copy of `context`."""
    return SettingContextLoader(key, partial(replace, context))


def _compute_and_save(
    context: SettingContext, request: WorkRequest, token: DirectoryToken
) -> TaskResult:
    failures = []
    for outcome in compute_shards(context, request):
        if isinstance(outcome, Failure):
            failures.append(outcome)
        elif token.path.exists():
            apply_shard_update(outcome, token.path.parent)
        else:  # the client has stopped, and dask cannot cancel a running task
            return TaskResult(0, [])
    return TaskResult(len(request.subgrid.seeds), failures)


def _collect_outcomes(
    request: WorkRequest, outcomes: Iterable[DependencyReport | ShardUpdate | Failure]
) -> TaskResult:
    """Return the `outcomes` of `request`, without the shards that later ones supersede."""
    collected: dict[int | str, Any] = {}  # by the name of a shard, or else by index
    for index, outcome in enumerate(outcomes):
        if isinstance(outcome, SupersededShard):
            del collected[outcome.name]
        else:
            collected[outcome.name if isinstance(outcome, SerialisedShard) else index] = outcome
    return TaskResult(len(request.subgrid.seeds), list(collected.values()))


def _renew_worker_pool(check: WorkerCheck) -> WorkerPool:
    """Return this dask worker's pool of child processes, and restart the pool's idle timeout.

    There is one pool for each run, which `check.identifier` identifies.
    """

    def stop_pool() -> None:
        with _pools_lock:
            _pools_by_run.pop(check.identifier, None)
        pool.stop_idle_workers()

    with _pools_lock:
        if check.identifier in _pools_by_run:
            pool, previous_timer = _pools_by_run[check.identifier]
            previous_timer.cancel()
        else:
            # `distributed.print` shows a message on the clients.
            pool = check.create_pool(partial(distributed.print, file=sys.stderr))
        timer = threading.Timer(_IDLE_TIMEOUT_SECONDS, stop_pool)
        timer.daemon = True
        _pools_by_run[check.identifier] = pool, timer
        timer.start()
    return pool
