"""Running a study from Python."""

import shutil
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

lazy import xarray as xr

from mtlsim.core import paths
from mtlsim.core.errors import CorruptStoreError, InputError, MtlsimError, reject_system_exit
from mtlsim.core.files import write_atomically
from mtlsim.core.threads import count_available_cores
from mtlsim.engine.cluster_executor import ClusterExecutor
from mtlsim.engine.code_checker import CodeChecker
from mtlsim.engine.computation import Failure
from mtlsim.engine.disk_space import require_disk_space
from mtlsim.engine.execution_config import ExecutionConfig
from mtlsim.engine.executor import Executor
from mtlsim.engine.local_executor import LocalExecutor
from mtlsim.engine.lock import acquire_lock, is_locked, is_read_only
from mtlsim.engine.plan import Plan, require_progress
from mtlsim.engine.postprocess.pipeline import Postprocessing
from mtlsim.engine.preflight import run_preflight_checks
from mtlsim.engine.progress_observer import ProgressObserver
from mtlsim.engine.run_observer import RunObserver
from mtlsim.engine.verification import mark_latest_revisions, verify_revisions
from mtlsim.engine.work_units import WorkUnit
from mtlsim.engine.workers import print_notice
from mtlsim.store import archive, publishing, temporary_directories, versions
from mtlsim.study import Study, StudySource, load_study
lazy from mtlsim.store.reader import open_store

IN_PROCESS_RUN_ID = "python"  # of every run without Snakemake
_MAX_FAILURES_SHOWN = 5


def run(
    study: StudySource,
    cores: int | None = None,
    client: Any = None,
    *,
    report: bool = True,
    progress: bool = True,
    verify: bool = False,
) -> xr.Dataset:
    """Compute the missing results of a study, and return all its results.

    The command line uses the same ``results/<name>/``, so either can resume the other's work.

    Parameters
    ----------
    study : path or mapping
        A study file, or a mapping with its keys. In a mapping an axis may be an array, and a
        function or class may replace the text ``module:name``.
    cores : int, optional
        The number of worker processes on this machine. The default is one per core.
    client : distributed.Client, optional
        A dask cluster to compute on instead.
    report : bool
        Whether to write the figures and the report too.
    progress : bool
        Whether to show a progress bar for the whole study, with the time left.
    verify : bool
        Whether to verify the checksum of every stored file, and compute again what is corrupt.

    Returns
    -------
    xarray.Dataset
        Every cell and seed, read lazily from ``results/<name>/results.zarr``.

    Examples
    --------
    >>> grid = {"p": 16, "n": 80, "beta": 0.5, "lambda": [0.1, 10], "gamma": 1, "seed": 5}
    >>> study = {"name": "first", "data": {"model": "gaussian"}, "grid": grid}
    >>> mtlsim.run(study, cores=1, report=False).error.squeeze().dims
    ('lam', 'seed', 'task')
    """
    if cores is not None and not (isinstance(cores, int) and cores >= 1):
        raise InputError(
            f"cores is {cores!r}; it must be an integer of at least 1. "
            "To use a dask cluster, pass its client as client=."
        )
    core_count = cores or count_available_cores()
    with reject_system_exit():
        loaded_study = load_study(study)
        with CodeChecker(loaded_study, compare_with_memory=True) as checker:
            plan = Plan(verify_revisions(loaded_study, checker), verify)
            slot_count = core_count if client is None else max(1, sum(client.nthreads().values()))
            observers = [ProgressObserver(slot_count, report, checker.pool)] if progress else []
            if complete_study(plan, checker, RunOptions(core_count, client, report, observers)):
                message = archive.format_archive_message(loaded_study.output_directory)
                print(message, end="", file=sys.stderr)
    return open_store(loaded_study.output_directory / paths.RESULTS_STORE, is_checked=True)


@dataclass(frozen=True)
class RunOptions:
    """How to complete a study in this process. The first fields are the arguments of `run`."""

    core_count: int
    client: Any = None
    report: bool = True
    observers: Sequence[RunObserver] = ()


def complete_study(
    plan: Plan, checker: CodeChecker, options: RunOptions, config: ExecutionConfig | None = None
) -> bool:
    """Compute, postprocess and publish whatever `plan` lacks, and return whether it lacked any.

    `config` is the result of `run_preflight_checks`, if the caller has run them on `plan`.
    """
    output_directory = plan.study.output_directory
    if is_read_only(output_directory) and _is_finished(plan, options):
        return False
    with acquire_lock(output_directory):
        try:
            return _complete_plan(plan, checker, options, config)
        except CorruptStoreError:
            if plan.verify:
                raise
            checker.pool.notify("A stored file is corrupt, so every checksum is being verified.")
            return _complete_plan(Plan(plan.study, verify=True), checker, options)


def begin_run(plan: Plan, run_id: str = IN_PROCESS_RUN_ID) -> None:
    """Take over the study's output directory from earlier runs, and archive its results.

    Call this after `acquire_lock`. If `plan` has work, delete the job files of earlier runs, which
    stops any of their jobs that are still running. On a file system without locks, keep those
    files, and only record `run_id` as the latest run.
    """
    output_directory = plan.study.output_directory
    jobs_directory = output_directory / paths.JOBS_DIRECTORY
    if is_locked(output_directory):
        if not plan.is_published:
            shutil.rmtree(jobs_directory, ignore_errors=True)
        temporary_directories.remove_temporary_directories(output_directory)
    elif plan.pending_stages:  # without file locks, another run may still be using its files
        write_atomically(jobs_directory / paths.LATEST_RUN_FILE, run_id.encode())
    archive.archive_published_results(output_directory)
    mark_latest_revisions(plan.study)
    if corrupt_path := plan.find_corrupt_file():
        print_notice(f"{corrupt_path} is missing or corrupt, so its content is being rebuilt.")
    # A stage whose input is about to be rebuilt must not count as complete if this run is killed.
    for stage in plan.pending_stages:
        versions.get_stage_manifest_path(plan.version_directory, stage).unlink(missing_ok=True)


def download_missing_data(study: Study) -> None:
    for setting in study.settings:
        if setting.model.needs_download():
            setting.model.download_data()


def format_failures(failures: list[Failure]) -> str:
    """Return the first few distinct messages of `failures`, one per line."""
    messages = list(dict.fromkeys(failure.message for failure in failures))
    lines = messages[:_MAX_FAILURES_SHOWN]
    if len(messages) > len(lines):
        lines.append(f"And {len(messages) - len(lines):,} more.")
    return "\n".join([*lines, "All other finished work is kept."])


def _complete_plan(
    plan: Plan, checker: CodeChecker, options: RunOptions, config: ExecutionConfig | None = None
) -> bool:
    study = plan.study
    if _is_finished(plan, options):
        mark_latest_revisions(study)
        return False
    require_disk_space(postprocessing := Postprocessing(plan), options.core_count)
    begin_run(plan)
    executor = (
        LocalExecutor(options.core_count, checker.pool)
        if options.client is None
        else ClusterExecutor(options.client, options.core_count)
    )
    with ExitStack() as stack:
        for context in (*options.observers, executor):
            stack.enter_context(context)
        # The processes that run user code are stopped before postprocessing, to free their memory.
        with closing(checker.pool):
            postprocessing = _compute_rounds(postprocessing, checker, executor, options, config)
        for stage in _select_stages(plan, options):
            for observer in options.observers:
                observer.begin_stage(stage)
            postprocessing.run_stages([stage], executor)
        publishing.publish_version(study.output_directory, study.digest)
        publishing.require_published(study.output_directory, study.digest, paths.STORES)
    return True


def _compute_rounds(
    postprocessing: Postprocessing,
    checker: CodeChecker,
    executor: Executor,
    options: RunOptions,
    config: ExecutionConfig | None,
) -> Postprocessing:
    """Compute the results that the plan of `postprocessing` lacks, and return what remains.

    With a `precision` (a target standard error), repeat with more seeds until it is reached.
    """
    plan, is_checked = postprocessing.plan, config is not None
    while True:
        if plan.work_units:
            download_missing_data(plan.study)
        if not (config and is_checked):
            config = run_preflight_checks(plan, checker, config)
        for observer in options.observers:
            observer.begin_round(postprocessing, config)
        _execute_plan(plan, config, executor, options)
        if not plan.needs_more_seeds:
            return postprocessing
        previous_plan, plan, is_checked = plan, Plan(plan.study, plan.verify), False
        require_progress(previous_plan, plan)
        require_disk_space(postprocessing := Postprocessing(plan), options.core_count)


def _execute_plan(
    plan: Plan, config: ExecutionConfig, executor: Executor, options: RunOptions
) -> None:
    """Execute the work units of `plan`, and raise MtlsimError at the end if any failed."""

    def record_units(completed_units: list[WorkUnit]) -> None:
        for observer in options.observers:
            observer.record_units(completed_units)

    failures = []
    for stage, seeded in (("predict", False), ("simulate", True)):
        if work_units := [unit for unit in plan.work_units if unit.seeded == seeded]:
            for observer in options.observers:
                observer.begin_stage(stage)
            failures += executor.execute(config, work_units, record_units)
    if failures:
        error = MtlsimError(format_failures(failures))
        error.add_note(failures[0].traceback_text)
        raise error


def _select_stages(plan: Plan, options: RunOptions) -> list[str]:
    return [stage for stage in plan.pending_stages if options.report or stage != "report"]


def _is_finished(plan: Plan, options: RunOptions) -> bool:
    return not _select_stages(plan, options) and plan.has_published_stores
