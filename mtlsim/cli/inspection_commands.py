"""The commands `plan`, `status`, `partial` and `clean`. A command's docstring is its help text."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from mtlsim.cli.run_commands import resolve_study_path
from mtlsim.core import paths
from mtlsim.core.errors import InputError, reject_system_exit
from mtlsim.core.files import TEMPORARY_SUFFIX
from mtlsim.core.terminal import format_bytes
lazy from mtlsim.engine.code_checker import CodeChecker
lazy from mtlsim.engine.cost_estimate import CostEstimate, time_study_load
lazy from mtlsim.engine.disk_space import estimate_disk_bytes, find_existing_directory
lazy from mtlsim.engine.local_executor import LocalExecutor
lazy from mtlsim.engine.lock import acquire_lock, is_locked
lazy from mtlsim.engine.plan import Plan
lazy from mtlsim.engine.postprocess.pipeline import Postprocessing
lazy from mtlsim.engine.preflight import run_preflight_checks
lazy from mtlsim.store.archive import format_archive_message
lazy from mtlsim.store.publishing import format_completion_message
lazy from mtlsim.store.temporary_directories import (
    find_temporary_directories,
    remove_temporary_directories,
)
lazy from mtlsim.store.versions import (
    STAGE_DEPENDENCIES,
    list_archived_versions,
    remove_stage_outputs,
)
lazy from mtlsim.study import load_study
lazy from mtlsim.workflow.jobs import plan_jobs
lazy from mtlsim.workflow.logs import iter_job_failures

StudyArgument = Annotated[
    Path | None,
    typer.Argument(help="The study file. By default study.yaml.", show_default=False),
]
# Shards (files of cached results), shards in the older .npz format, and the temporary files that
# interrupted writes left.
_SHARD_FILE_PATTERNS = ("*.shard", "*-*.npz", f".*{TEMPORARY_SUFFIX}")
_MAX_LISTED_AXIS_VALUE_COUNT = 4


def show_plan(
    study: StudyArgument = None,
    cores: Annotated[int, typer.Option(min=1, help="Cores to plan for.")] = os.cpu_count() or 1,
) -> None:
    """Estimate a study's CPU time, memory and disk space. Nothing is written."""
    loaded_study, load_seconds = time_study_load(lambda: _load_plan(study).study)
    plan = Plan(loaded_study)
    with CodeChecker(loaded_study) as checker:
        config = run_preflight_checks(plan, checker)
    estimate = CostEstimate(plan, config)
    postprocessing = Postprocessing(plan)
    jobs = plan_jobs(postprocessing, cores, False, config, load_seconds)
    axes = plan.study.axes
    axis_sizes = " x ".join(f"{len(values):,} {axis}" for axis, values in axes.items())
    rows = [("Study", plan.study.name), ("Cells", f"{plan.study.cell_count:,} = {axis_sizes}")]
    rows += [(f"  {axis}", _format_axis_values(values)) for axis, values in axes.items()]
    if features := plan.study.settings[0].provenance.get("features"):
        rows.append(("Features", features))
    if plan.study.precision:
        rows.append(("Seeds", _describe_seed_counts(estimate)))
    duration = _format_duration(estimate.estimate_cpu_seconds(len(jobs), load_seconds))
    horizon = "for the next round of seeds" if plan.needs_more_seeds else "remaining"
    peak_bytes = max((job.memory_bytes for job in jobs), default=0)
    disk_bytes = estimate_disk_bytes(postprocessing, cores)
    free_bytes = shutil.disk_usage(find_existing_directory(plan.study.output_directory)).free
    rows += [
        ("Done", _format_progress(plan)),
        ("To do", f"{_describe_pending_steps(plan)}, in {len(jobs):,} jobs"),
        ("CPU time", f"{duration} {horizon}"),
        ("Peak memory", f"{format_bytes(peak_bytes)} per job"),
        ("Disk", f"{format_bytes(disk_bytes)} more, of {format_bytes(free_bytes)} free"),
    ]
    _print_rows(rows)


def show_status(study: StudyArgument = None) -> None:
    """Show a study's progress, and any failed job with its cause and log."""
    plan = _load_plan(study)
    output_directory = plan.study.output_directory
    is_running = is_locked(output_directory)
    failures = []
    if plan.pending_stages:
        failures = list(iter_job_failures(output_directory, is_running is not False))
    rows = [
        ("Study", plan.study.name),
        ("State", _describe_state(plan, is_running, bool(failures))),
        ("Done", _format_progress(plan)),
        ("To do", _describe_pending_steps(plan)),
    ]
    rows += [
        ("Outdated", f"{revision.code.title}: {revision.reason}")
        for revision in plan.study.revisions
        if revision.reason
    ]
    if corrupt_path := plan.find_corrupt_file():
        rows.append(("Corrupt", f"{corrupt_path}, which the next run rebuilds"))
    _print_rows(rows)
    print(*failures, format_archive_message(output_directory, plan.study.digest), sep="\n", end="")


def write_partial_results(study: StudyArgument = None) -> None:
    """Summarise the seeds finished so far, into results/NAME/partial."""
    plan = _load_plan(study)
    partial_directory = plan.study.output_directory / paths.PARTIAL_DIRECTORY
    has_seeds = "assemble" not in plan.pending_stages or plan.find_used_stores()
    if not (has_seeds or any(shard.seed_bounds for shard in plan.find_used_shards())):
        raise InputError(
            f"Study {plan.study.name!r} has no finished seed in {plan.study.output_directory}. "
            "Run the study first."
        )
    with acquire_lock(partial_directory), LocalExecutor() as executor:
        # The study may have lost a stage since the last call, whose outputs would then be stale.
        for stage in STAGE_DEPENDENCIES.keys() - plan.stages:
            remove_stage_outputs(partial_directory, stage)
        Postprocessing(plan, is_partial=True).run_stages(plan.stages, executor)
    print(format_completion_message(partial_directory))


def clean_output_directory(
    study: StudyArgument = None,
    include_versions: Annotated[
        bool, typer.Option("--versions", help="Also delete archived results and edits.")
    ] = False,
    skip_confirmation: Annotated[
        bool, typer.Option("--yes", help="Do not ask for confirmation.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only list what would be deleted.")
    ] = False,
) -> None:
    """Delete the shards and staged chunks that the current study file does not use."""
    plan = _load_plan(study)
    output_directory, shard_directory = plan.study.output_directory, plan.reader.shards.path
    if not output_directory.exists():
        raise InputError(f"{output_directory} does not exist, so there is nothing to clean.")
    with acquire_lock(output_directory):
        files = {
            path for pattern in _SHARD_FILE_PATTERNS for path in shard_directory.rglob(pattern)
        }
        files -= {shard.path for shard in plan.find_used_shards()}
        # An earlier store may have the only copy of results that the study's next run needs.
        used_directories = {plan.version_directory.absolute()}
        used_directories.update(*(path.parents for path in plan.find_used_stores()))
        candidates = sorted((output_directory / paths.STAGING_DIRECTORY).glob("*/"))
        candidates += list_archived_versions(output_directory) if include_versions else []
        version_directories = [p for p in candidates if p.absolute() not in used_directories]
        temporary_directories = find_temporary_directories(output_directory)
        size = format_bytes(sum(path.stat().st_size for path in files))
        print(f"Would delete {len(files):,} unused files in {shard_directory} ({size}).")
        for path in version_directories:
            size = format_bytes(sum(file.stat().st_size for file in path.rglob("*")))
            print(f"Would delete the earlier results in {path} ({size}).")
        for path in temporary_directories:
            print(f"Would delete the temporary directory {path}.")
        if dry_run or not (files or version_directories or temporary_directories):
            return
        if not skip_confirmation:
            typer.confirm("Delete them?", abort=True)
        remove_temporary_directories(output_directory)
        for path in files:
            path.unlink(missing_ok=True)
        for path in version_directories:
            shutil.rmtree(path)
    print("Deleted.")


def _load_plan(study_path: Path | None) -> Plan:
    with reject_system_exit():
        return Plan(load_study(resolve_study_path(study_path)))


def _describe_state(plan: Plan, is_running: bool | None, has_failures: bool) -> str:
    """Return the text of the "State" row of `mtlsim status`, such as "running" or "finished".

    `is_running` is None if that is unknown, because the file system has no locks.
    """
    if is_running:
        return "running"
    if plan.is_published:
        return "finished"
    if has_failures:
        state = "stopped"
    else:
        state = "unfinished" if plan.study.output_directory.exists() else "not started"
    if is_running is None:
        return f"{state}, or running (unknown, as this file system has no locks)"
    return state


def _format_progress(plan: Plan) -> str:
    done_count, cell_count = plan.compute_progress()
    return f"{done_count:,} of {cell_count:,} cells ({100 * done_count // cell_count}%)"


def _describe_seed_counts(cost_estimate: CostEstimate) -> str:
    """Return the text of the "Seeds" row of `mtlsim plan`.

    It gives the study's `precision` (the target standard error) and the seed counts that it needs.
    """
    plan = cost_estimate.plan
    goal, estimates = plan.study.precision, plan.seed_count_estimates.values()
    assert goal
    if "assemble" not in plan.pending_stages:
        return "final in every setting"
    prefix = f"to a standard error of {goal.precision:g}, and at most {goal.most:,} per setting"
    expected_counts = [
        estimate.expected_seed_count for estimate in estimates if estimate.expected_seed_count
    ]
    if expected_counts:
        converged_count = sum(estimate.converged for estimate in estimates)
        return (
            f"{prefix}; final in {converged_count:,} of {len(estimates):,} settings, and the "
            f"standard deviations so far in {len(expected_counts):,} imply "
            f"{min(expected_counts):,} to {max(expected_counts):,}"
        )
    if predicted_counts := cost_estimate.predict_seed_counts():
        bounds = sorted({min(predicted_counts), max(predicted_counts)})
        return (
            f"{prefix}; the predicted standard deviations in {len(predicted_counts):,} of "
            f"{len(estimates):,} settings imply {' to '.join(f'{bound:,}' for bound in bounds)}, "
            f"and {sum(predicted_counts):,} in total"
        )
    initial_count = max(estimate.seed_count for estimate in estimates)
    return f"{prefix}; the first {initial_count} will show how many are needed"


def _describe_pending_steps(plan: Plan) -> str:
    """Return the "To do" row's text, such as "compute (error), assemble, summarise"."""
    pending_measures = set().union(*{unit.measures for unit in plan.work_units})
    # Name each pending measure (a group of result variables) by its title, or by its first variable
    # if it depends on another measure, as a metric depends on a learner's fit.
    names = dict.fromkeys(
        next(iter(measure.variables)) if measure.dependencies else measure.title
        for measure in plan.study.measures
        if measure in pending_measures
    )
    steps = [f"compute ({', '.join(names)})"] if names else []
    steps += plan.pending_stages
    if not plan.is_published:
        steps.append("publish")
    return ", ".join(steps) or "nothing"


def _format_axis_values(values: Sequence[object]) -> str:
    if len(values) <= _MAX_LISTED_AXIS_VALUE_COUNT:
        return ", ".join(map(str, values))
    return f"{values[0]} to {values[-1]}"


def _print_rows(rows: list[tuple[str, str]]) -> None:
    for label, text in rows:
        print(f"{label:<12} {text}")


def _format_duration(seconds: float) -> str:
    if seconds > 7200:
        return f"{seconds / 3600:,.1f} h"
    if seconds > 300:
        return f"{seconds / 60:,.1f} min"
    return f"{seconds:,.0f} s"
