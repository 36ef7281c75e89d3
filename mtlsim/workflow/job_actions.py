"""Running a job: the work of one instance of a rule, pickled to a file for `mtlsim job`."""

import math
import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from mtlsim.core.errors import MtlsimError, RunSupersededError
from mtlsim.engine.cluster_executor import ClusterExecutor, connect_to_scheduler
from mtlsim.engine.execution_config import ExecutionConfig
from mtlsim.engine.executor import Executor
from mtlsim.engine.local_executor import LocalExecutor
from mtlsim.engine.postprocess.assembly import Assembler, consolidate_version
from mtlsim.engine.postprocess.resources import estimate_assembly_seconds
from mtlsim.engine.postprocess.stages import Stage
from mtlsim.engine.postprocess.version import Version
from mtlsim.engine.run import download_missing_data, format_failures
from mtlsim.engine.work_units import WorkUnit, find_missing_subgrids
from mtlsim.engine.workers import WorkerPool
from mtlsim.store import publishing
from mtlsim.store.assembly_plan import AssemblyPlan, AssemblyTask
from mtlsim.store.shards import ShardDirectory
from mtlsim.study import Study
from mtlsim.workflow.job_logging import log_completed_units, report_notice


@dataclass(frozen=True)
class Job:
    """A job with all its inputs, so that editing or moving the study file does not affect a run."""

    directory_name: str  # of the job's files: the rule's name, or "postprocess"
    name: str
    estimated_seconds: float
    memory_bytes: int
    # None if the job only states its resources, because it is not due to run.
    action: Callable[[JobContext], None] | None = field(repr=False)
    thread_count: int = 1

    def compute_resources(self) -> dict[str, int]:
        """Return the job's resource requests, with a margin for slow nodes and estimation error."""
        return {
            "mem_mb": math.ceil(1.5 * self.memory_bytes / 1e6),
            "runtime": 5 + math.ceil(4 * self.estimated_seconds / 60),  # minutes
            "threads": self.thread_count,
        }


@dataclass(frozen=True)
class JobContext:
    """The file of a running job, its content when the job started, and the job's cores."""

    path: Path
    content: bytes
    thread_count: int

    def require_current(self, compare_content: bool = False) -> None:
        """Raise `RunSupersededError` if a newer run has deleted or replaced the job's file."""
        with suppress(FileNotFoundError):
            if self.path.read_bytes() == self.content if compare_content else self.path.exists():
                return
        raise RunSupersededError(f"A newer run of this study has removed the job {self.path}.")

    @contextmanager
    def open_executor(self, pool: WorkerPool | None = None) -> Iterator[Executor]:
        """Yield an executor for the dask cluster in the environment, or for the job's cores."""
        if address := os.environ.get("DASK_SCHEDULER_ADDRESS"):
            with (
                connect_to_scheduler(address) as client,
                ClusterExecutor(client, self.thread_count) as cluster_executor,
            ):
                yield cluster_executor
        else:
            with LocalExecutor(self.thread_count, pool) as local_executor:
                yield local_executor


def run_job(path: Path, thread_count: int) -> None:
    """Run the pickled `Job` at `path`. Raise `RunSupersededError` if a newer run deletes `path`."""
    content = path.read_bytes()
    pickle.loads(content).action(JobContext(path, content, thread_count))


def download_data(study: Study, _: JobContext) -> None:
    download_missing_data(study)


def compute_units(config: ExecutionConfig, units: list[WorkUnit], context: JobContext) -> None:
    """Compute `units`, and write any deterministic failures to a .failed file beside the job's."""
    units = list(_iter_missing_units(config, units))
    total_seconds, completed_seconds = sum(map(config.cost_model.estimate_seconds, units)), 0.0

    def record_units(completed_units: list[WorkUnit]) -> None:
        nonlocal completed_seconds
        completed_seconds += sum(map(config.cost_model.estimate_seconds, completed_units))
        log_completed_units(completed_units, min(1, completed_seconds / total_seconds))
        context.require_current()

    pool = config.worker_check.create_pool(report_notice) if config.worker_check else None
    with context.open_executor(pool) as executor:
        failures = executor.execute(config, units, record_units)
    if any(failure.is_transient for failure in failures):  # Snakemake retries with more memory
        raise MtlsimError(format_failures(failures))
    # A retry would repeat these failures. The job therefore exits with status 0, and the rule
    # `check_failed_seeds` stops the run.
    if failures:
        print(*(failure.traceback_text for failure in failures), sep="\n")
        text = format_failures(failures) + "\n"
        context.path.with_suffix(".failed").write_text(text, encoding="utf-8")


def _iter_missing_units(config: ExecutionConfig, units: list[WorkUnit]) -> Iterator[WorkUnit]:
    """Yield the parts of `units` that an earlier attempt at the job has not saved in shards."""
    shards = ShardDirectory(config.shard_directory)
    for unit in units:
        keys = {measure: config.measure_keys[measure] for measure in unit.measures}
        seeds = unit.subgrid.seeds if unit.seeded else None
        coverages = [
            coverage
            for shard in shards.find_shards(unit.setting.key, seeds)
            if (coverage := shard.coverage)
            and not coverage[0].isdisjoint(keys.values())
            and shard.read_results()  # which verifies its checksum
        ]
        if coverages:
            for part in find_missing_subgrids(unit.subgrid, keys, coverages):
                yield WorkUnit(unit.setting, *part)
        else:
            yield unit


def assemble_partitions(
    assembler: Assembler, tasks: list[AssemblyTask], context: JobContext
) -> None:
    with context.open_executor() as executor:
        directory = assembler.target.output_directory
        runner = executor.create_task_runner(directory, estimate_assembly_seconds(tasks))
        assembler.map_tasks(tasks, runner)


def run_consolidation(study: Study, version: Version, plan: AssemblyPlan, _: JobContext) -> None:
    # An earlier attempt may have finished, and deleted the staged chunks.
    if not version.is_complete("assemble"):
        consolidate_version(study, version, plan)


def run_stage(stage: Stage, estimated_seconds: float, context: JobContext) -> None:
    """Build `stage` unless it is complete. Publish its outputs if they are its rule's outputs."""
    version = stage.version
    if not version.is_complete(stage.name):
        with context.open_executor() as executor:
            runner = executor.create_task_runner(version.output_directory, estimated_seconds)
            stage.write_outputs(runner)
    # The job's path is the same in every run, and an earlier run must not replace newer results.
    context.require_current(compare_content=True)
    if stage.name == "report":
        publishing.publish_version(version.output_directory, version.digest)
    elif stage.name in ("summarise_discrepancy", "summarise_tightness"):
        publishing.publish_stage_outputs(version.output_directory, version.digest, stage.name)
