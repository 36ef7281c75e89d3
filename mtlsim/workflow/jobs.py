"""Splitting a plan into jobs, each the work of one instance of a Snakemake rule."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from mtlsim.core import paths
from mtlsim.engine.code_checker import CodeChecker
from mtlsim.engine.cost_estimate import CostEstimate
from mtlsim.engine.execution_config import ExecutionConfig
from mtlsim.engine.load_balancer import partition_work
from mtlsim.engine.plan import Plan
from mtlsim.engine.postprocess.assembly import group_tasks
from mtlsim.engine.postprocess.pipeline import Postprocessing
from mtlsim.engine.postprocess.resources import estimate_assembly_seconds
from mtlsim.engine.preflight import run_preflight_checks
from mtlsim.engine.shard_builder import MAX_SHARD_BYTES
from mtlsim.engine.work_units import WorkUnit
from mtlsim.store.assembly_plan import AssemblyTask
from mtlsim.study import Study
from mtlsim.study.memory import PROCESS_BYTES, estimate_job_bytes
from mtlsim.workflow import job_actions
from mtlsim.workflow.job_actions import Job

# The job of each stage that has one job. Where it ends in a suffix, it is the rule's output.
STAGE_JOB_NAMES = {
    "assemble": "consolidate",
    "summarise_discrepancy": paths.DISCREPANCY_TABLE,
    "summarise_tightness": paths.TIGHTNESS_TABLE,
    "compare_learners": "compare_learners",
    "summarise": "summarise",
    "report": paths.REPORT_FILE,
}
# Starting a job costs about a second locally, and a wait in the queue on a cluster.
_MIN_LOCAL_JOB_SECONDS = 1
_MIN_QUEUED_JOB_SECONDS = 30
_TARGET_JOB_SECONDS = 60
_DOWNLOAD_SECONDS = 60
_MAX_JOB_NAME_LENGTH = 160
# A stage with one job gets a core for each this many seconds of work, but few enough for one node.
_MIN_SECONDS_PER_CORE = 4
_MAX_STAGE_CORES = 16


def plan_jobs(
    postprocessing: Postprocessing,
    slot_count: int,
    is_queued: bool,
    config: ExecutionConfig | None = None,
    load_seconds: float = 0,
) -> list[Job]:
    """Return the jobs that complete the plan of `postprocessing`, each after those that it needs.

    `slot_count` jobs can run at once. `is_queued` says that a cluster's scheduler runs them.
    `config` is the result of `run_preflight_checks`, which by default is called here.
    `load_seconds` is the time that a job takes to load the data.
    """
    plan, jobs = postprocessing.plan, []
    study = plan.study
    if config is None:
        with CodeChecker(study) as checker:
            config = run_preflight_checks(plan, checker)
    if plan.work_units and any(setting.model.needs_download() for setting in study.settings):
        action = partial(job_actions.download_data, study)
        jobs.append(Job("prepare", "all", _DOWNLOAD_SECONDS, 2 * PROCESS_BYTES, action))
    jobs += _plan_compute_jobs(plan, slot_count, is_queued, config, load_seconds)
    if plan.needs_more_seeds:
        return jobs
    if "assemble" in plan.pending_stages:
        jobs += _plan_assembly_jobs(postprocessing, slot_count, is_queued)
    return jobs + [
        plan_stage_job(postprocessing, stage, slot_count, is_queued)
        for stage in plan.pending_stages
    ]


def plan_stage_job(
    postprocessing: Postprocessing, stage: str, slot_count: int, is_queued: bool
) -> Job:
    """Return the one job of the postprocessing `stage`. That of "assemble" consolidates the stores.

    Its tasks run in parallel on the cores of one node, or on a dask cluster.
    """
    plan, resources = postprocessing.plan, postprocessing.resources
    seconds = resources.estimate_seconds(stage)
    max_core_count = _MAX_STAGE_CORES if is_queued else slot_count
    core_count = max(1, min(max_core_count, int(seconds / _MIN_SECONDS_PER_CORE)))
    action = None
    if stage != "assemble":
        action = partial(job_actions.run_stage, postprocessing.get_stage(stage), seconds)
    else:
        core_count = 1
        if stage in plan.pending_stages and not plan.needs_more_seeds:
            version, assembly = postprocessing.version, postprocessing.assembly
            action = partial(job_actions.run_consolidation, plan.study, version, assembly)
    memory_bytes = resources.estimate_memory_bytes(stage, core_count)
    name = STAGE_JOB_NAMES[stage]
    return Job(paths.POSTPROCESS_JOBS_DIRECTORY, name, seconds, memory_bytes, action, core_count)


def _plan_assembly_jobs(
    postprocessing: Postprocessing, slot_count: int, is_queued: bool
) -> list[Job]:
    """Return the `assemble` jobs, each with a run of consecutive partitions."""
    tasks, study = postprocessing.assembly.tasks, postprocessing.plan.study
    total_seconds = estimate_assembly_seconds(tasks)
    min_seconds = _MIN_QUEUED_JOB_SECONDS if is_queued else _MIN_LOCAL_JOB_SECONDS
    busy_slot_count = max(1, min(slot_count, int(total_seconds / min_seconds)))
    jobs_per_slot = math.ceil(total_seconds / busy_slot_count / _TARGET_JOB_SECONDS)
    groups = group_tasks(tasks, busy_slot_count * jobs_per_slot)
    names = _make_unique([_format_partition_ranges(study, postprocessing, g) for g in groups])
    return [
        Job(
            "assemble",
            name,
            estimate_assembly_seconds(group),
            postprocessing.resources.estimate_assembly_bytes(),
            partial(job_actions.assemble_partitions, postprocessing.assembler, group),
        )
        for name, group in zip(names, groups, strict=True)
    ]


def _plan_compute_jobs(
    plan: Plan, slot_count: int, is_queued: bool, config: ExecutionConfig, load_seconds: float
) -> list[Job]:
    """Return the `predict` (theory) jobs and then the `simulate` (seed) jobs of `plan`."""
    study, jobs = plan.study, []
    # Before it computes, each job loads the data and checks the user's code.
    references = config.worker_check.references.values() if config.worker_check else ()
    check_seconds = sum(reference.probe.seconds for reference in references)
    startup_seconds = load_seconds + check_seconds
    min_seconds = _MIN_QUEUED_JOB_SECONDS if is_queued else _MIN_LOCAL_JOB_SECONDS + load_seconds
    target_seconds = max(_TARGET_JOB_SECONDS, 10 * startup_seconds)
    # A cluster kills a job at its time limit, so multiply the estimated times by ratios of measured
    # to estimated time. The key is False for the theory, and True for simulations.
    factors = {False: [1.0], True: [1.0]}
    if is_queued:
        factors = CostEstimate(plan, config).calibration_factors

    def estimate_seconds(units: list[WorkUnit]) -> float:
        return sum(
            max(factors[unit.seeded]) * config.cost_model.estimate_seconds(unit) for unit in units
        )

    theory_units = [unit for unit in plan.work_units if not unit.seeded]
    seeded_units = [unit for unit in plan.work_units if unit.seeded]
    inlined_units: list[WorkUnit] = []
    # If the theory takes less time than starting a job, every `simulate` job computes it itself.
    if seeded_units and estimate_seconds(theory_units) < _MIN_LOCAL_JOB_SECONDS / 2:
        inlined_units, theory_units = theory_units, []
    for stage, units in (("predict", theory_units), ("simulate", seeded_units)):
        factor = max(factors[stage == "simulate"])
        groups = partition_work(
            units, config.cost_model, slot_count, min_seconds / factor, target_seconds / factor
        )
        names = _make_unique([_format_work_ranges(study, group) for group in groups])
        for name, group in zip(names, groups, strict=True):
            job_units = inlined_units + group
            seconds = estimate_seconds(job_units) + startup_seconds
            working_bytes = max(estimate_job_bytes(study, unit.setting) for unit in group)
            memory_bytes = working_bytes + 3 * MAX_SHARD_BYTES
            action = partial(job_actions.compute_units, config, job_units)
            jobs.append(Job(stage, name, seconds, memory_bytes, action))
    return jobs


def _make_unique(names: list[str]) -> list[str]:
    """Return `names`, with +part=2 and so on added to those that repeat."""
    unique_names, name_counts = [], Counter[str]()
    for name in names:
        name_counts[name] += 1
        unique_names.append(name if name_counts[name] == 1 else f"{name}+part={name_counts[name]}")
    return unique_names


def _format_work_ranges(study: Study, units: list[WorkUnit]) -> str:
    values_by_axis = {
        axis: sorted({unit.setting.coordinates[axis] for unit in units}, key=values.index)
        for axis, values in study.setting_axes.items()
    }
    for index, axis in enumerate((next(iter(study.variant_axes), ""), "lambda", "gamma")):
        used_values = sorted({value for unit in units for value in unit.subgrid[index]})
        if len(used_values) < len(study.subgrid[index]):
            values_by_axis[axis] = [f"{value:.3g}" for value in used_values]
    return _format_ranges(values_by_axis, [unit.subgrid.seeds for unit in units if unit.seeded])


def _format_partition_ranges(
    study: Study, postprocessing: Postprocessing, tasks: list[AssemblyTask]
) -> str:
    index, values_by_axis = postprocessing.assembly.target.index, {}
    for axis, values in study.setting_axes.items():
        parts = [task.setting_tile[axis] for task in tasks]
        values_by_axis[axis] = values[min(p.start for p in parts) : max(p.stop for p in parts)]
    seed_slices = [index.get_seed_slice(task.seed_chunks) for task in tasks if task.seeded]
    return _format_ranges(values_by_axis, [index.subgrid.seeds[part] for part in seed_slices])


def _format_ranges(values_by_axis: dict[str, Any], seed_groups: list[Sequence[int]]) -> str:
    """Return a job's name from its sorted coordinates and seeds, such as p=16..64+n=288+seeds=0-39.

    The separator is not a comma, which would not survive in Snakemake's command for a Slurm job.
    """
    ranges = [
        f"{axis}={values[0]}..{values[-1]}" if len(values) > 1 else f"{axis}={values[0]}"
        for axis, values in values_by_axis.items()
    ]
    name = re.sub(r"[^\w=.+-]", "_", "+".join(ranges), flags=re.ASCII)[:_MAX_JOB_NAME_LENGTH]
    if not seed_groups:
        return name
    first_seed, last_seed = min(s[0] for s in seed_groups), max(s[-1] for s in seed_groups)
    return f"{name}+seeds={first_seed}-{last_seed}"
