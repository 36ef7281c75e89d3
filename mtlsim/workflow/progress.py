"""The progress bar of `mtlsim run` under Snakemake, from its jobs' events and logs."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mtlsim.workflow import hooks
from mtlsim.workflow.job_files import JobFiles
from mtlsim.workflow.logs import read_completed_fraction
lazy from mtlsim.engine.execution_config import ExecutionConfig
lazy from mtlsim.engine.later_rounds import estimate_later_round_seconds
lazy from mtlsim.engine.local_tasks import PROCESS_START_SECONDS
lazy from mtlsim.engine.plan import Plan
lazy from mtlsim.engine.progress import STAGE_LABELS, Progress
lazy from mtlsim.engine.progress_bar import show_progress_bar

SHOW_PROGRESS = ContextVar("show_progress", default=False)  # `mtlsim run` sets it on a terminal
MAX_LOG_READS = 20  # per redraw, as each may be a request to a file server
# The starts of Snakemake's informational messages that are shown together with the bar.
_NOTICES = ("Nothing to be done", "Terminating", "Will exit", "Trying to restart", "Complete log")


@dataclass
class TrackedJob:
    stage: str
    seconds: float  # its share of the stage's estimated wall time
    log_path: Path
    completed_fraction: float = 0


class JobTracker:
    """Advances `progress` as jobs log their work and finish. Its methods are thread-safe."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._lock = progress, threading.Lock()
        self._running_jobs: dict[Path, TrackedJob] = {}  # the least recently read comes first

    def start_job(self, job: TrackedJob) -> None:
        with self._lock:
            self._running_jobs[job.log_path] = job
            self._progress.begin_stage(job.stage)

    def finish_job(self, job: TrackedJob) -> None:
        with self._lock:
            self._running_jobs.pop(job.log_path, None)
            self._advance_job(job, 1)
            if self._running_jobs:  # of another stage, if two run at once
                self._progress.begin_stage(next(iter(self._running_jobs.values())).stage)

    def read_logs(self) -> None:
        """Read the logs of at most `MAX_LOG_READS` running jobs, taking all jobs in turn."""
        with self._lock:
            jobs = list(self._running_jobs.values())[:MAX_LOG_READS]
            for job in jobs:
                self._running_jobs[job.log_path] = self._running_jobs.pop(job.log_path)
        for job in jobs:
            fraction = read_completed_fraction(job.log_path)
            with self._lock:
                self._advance_job(job, fraction)

    def _advance_job(self, job: TrackedJob, fraction: float) -> None:
        if fraction > job.completed_fraction:
            seconds = (fraction - job.completed_fraction) * job.seconds
            self._progress.advance_stage(job.stage, seconds)
            job.completed_fraction = fraction


class WorkflowProgress:
    """Shows a bar from the first job of `workflow` until its end, instead of each job's messages.

    `get_round` returns the latest plan, its config, and the number of jobs that can run at once.
    """

    def __init__(
        self,
        workflow: Any,
        job_files: JobFiles,
        get_round: Callable[[], tuple[Plan, ExecutionConfig | None, int]],
    ) -> None:
        self._workflow, self._job_files, self._get_round = workflow, job_files, get_round
        self._progress, self._stack = Progress(), ExitStack()
        self._tracker = JobTracker(self._progress)
        self._jobs: dict[str, TrackedJob] = {}  # by output
        self._plan: Plan | None = None
        hooks.wrap_method(workflow, "execute", self._execute_workflow)
        hooks.register_dag_created_callback(workflow, self._configure_dag)

    def _execute_workflow(self, original: Callable[..., Any], **options: Any) -> Any:
        settings = self._workflow.output_settings
        if not (settings.verbose or settings.printshellcmds or settings.debug_dag):
            # The other handler writes Snakemake's log file, which keeps every message.
            for handler in logging.getLogger("snakemake.logging").handlers:
                if handler.name == "DefaultStreamHandler":
                    handler.addFilter(_is_notice)
        with self._stack:
            return original(**options)

    def _configure_dag(self, dag: Any) -> None:
        hooks.wrap_method(dag, "register_running", self._register_running)
        hooks.register_job_finished_callback(dag, self._finish_job)

    def _register_running(self, original: Callable[[Any], None], jobs: Iterable[Any]) -> None:
        original(jobs)
        plan, config, slot_count = self._get_round()
        if plan is not self._plan and config:
            is_first_round, self._plan = self._plan is None, plan
            self._plan_stages(slot_count)
            later_seconds = estimate_later_round_seconds(plan, config.cost_model, assume_most=False)
            self._progress.plan_later_rounds(plan.needs_more_seeds, later_seconds / slot_count)
            if is_first_round:
                bar = show_progress_bar(self._progress, True, self._tracker.read_logs)
                self._stack.enter_context(bar)
        for job in jobs:
            for member in job if job.is_group() else [job]:
                if tracked_job := self._jobs.get(str(member.output)):
                    self._tracker.start_job(tracked_job)

    def _finish_job(self, job: Any) -> None:
        if tracked_job := self._jobs.get(str(job.output)):
            self._tracker.finish_job(tracked_job)

    def _plan_stages(self, slot_count: int) -> None:
        """Track the DAG's unfinished jobs, which are only those that the targets need."""
        jobs_by_stage = defaultdict(list)
        for job in self._workflow.dag.needrun_jobs():
            if job.rule.name in STAGE_LABELS:
                jobs_by_stage[job.rule.name].append(job)
        for stage, jobs in jobs_by_stage.items():
            stage_seconds = 0.0
            for job in jobs:
                cpu_seconds = self._job_files.get_job(job.wildcards).estimated_seconds
                seconds = PROCESS_START_SECONDS + cpu_seconds / job.threads
                seconds /= min(slot_count, len(jobs))
                self._jobs[str(job.output)] = TrackedJob(stage, seconds, Path(job.log[0]))
                stage_seconds += seconds
            self._progress.plan_stage(stage, stage_seconds)


def _is_notice(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.WARNING or str(record.msg).startswith(_NOTICES)
