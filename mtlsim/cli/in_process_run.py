"""Running a short study in the command's own process, which saves starting Snakemake's jobs."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, Self

from mtlsim.core import paths
from mtlsim.core.errors import MtlsimError
from mtlsim.core.threads import count_available_cores
from mtlsim.engine.later_rounds import estimate_later_round_seconds
from mtlsim.engine.progress_observer import ProgressObserver
from mtlsim.engine.run import IN_PROCESS_RUN_ID, RunOptions, complete_study
from mtlsim.engine.run_observer import RunObserver
from mtlsim.engine.work_units import WorkUnit
from mtlsim.engine.workers import WorkerPool, print_notice
from mtlsim.store.publishing import format_completion_message
from mtlsim.workflow.first_round import FirstRound
from mtlsim.workflow.job_logging import log_completed_units, log_failure, report_notice
from mtlsim.workflow.logs import RESUME_MESSAGE

# Starting Snakemake and its jobs takes about 8 s, which is over a tenth of any shorter run.
MAX_IN_PROCESS_SECONDS = 80


def should_run_in_process(first_round: FirstRound, core_count: int) -> bool:
    """Return whether the rest of the study takes at most `MAX_IN_PROCESS_SECONDS` of wall time."""
    postprocessing, cost_model = first_round.postprocessing, first_round.config.cost_model
    plan = postprocessing.plan
    cpu_seconds = sum(map(cost_model.estimate_seconds, plan.work_units))
    cpu_seconds += estimate_later_round_seconds(plan, cost_model, assume_most=True)
    seconds = cpu_seconds / min(core_count, count_available_cores())
    seconds += sum(map(postprocessing.estimate_seconds, plan.pending_stages))
    return seconds <= MAX_IN_PROCESS_SECONDS


def run_in_process(first_round: FirstRound, core_count: int) -> None:
    """Complete the study of `first_round`, and print its findings and paths."""
    plan, checker = first_round.postprocessing.plan, first_round.checker
    output_directory = plan.study.output_directory
    log = _JobLog(output_directory, checker.pool)
    observers: list[RunObserver] = [log]
    if sys.stderr.isatty():
        observers.append(ProgressObserver(min(core_count, count_available_cores()), True))
    options = RunOptions(core_count, observers=observers)
    try:
        has_run = complete_study(plan, checker, options, first_round.config)
    except KeyboardInterrupt:
        sys.exit(f"Interrupted. {RESUME_MESSAGE}")
    except MtlsimError as error:
        if not log.has_failure:
            raise
        raise MtlsimError(f"{error}\n  Log: {log.path}\n{RESUME_MESSAGE}") from error
    if has_run:
        print(format_completion_message(output_directory))
    else:
        print(f"Nothing to be done: {output_directory} is up to date.", file=sys.stderr)


class _JobLog(RunObserver):
    """Gives the run the files of one job, from which `mtlsim status` reads its state."""

    def __init__(self, output_directory: Path, pool: WorkerPool) -> None:
        self.path = output_directory / paths.JOBS_DIRECTORY / IN_PROCESS_RUN_ID / "run" / "all.log"
        self._pool, self._stack = pool, ExitStack()
        self.has_failure = False

    def __enter__(self) -> Self:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.with_suffix(".done").unlink(missing_ok=True)
        self.path.with_suffix(".job").touch()
        self._stack.enter_context(_redirect_all_stdout(self.path))
        self._stack.enter_context(log_failure())
        self._pool.notify = report_notice
        return self

    def __exit__(self, *exception_info: Any) -> None:
        self._pool.notify, self.has_failure = print_notice, exception_info[0] is not None
        self._stack.__exit__(*exception_info)
        if not self.has_failure:
            self.path.with_suffix(".done").touch()

    def record_units(self, completed_units: list[WorkUnit]) -> None:
        log_completed_units(completed_units)

    def begin_stage(self, stage: str) -> None:
        print(stage, flush=True)


@contextmanager
def _redirect_all_stdout(path: Path) -> Iterator[None]:
    """Write the standard output of this process and of its new children to `path`."""
    sys.stdout.flush()
    original_descriptor = os.dup(1)
    try:
        with path.open("w", buffering=1, encoding="utf-8") as file, redirect_stdout(file):
            os.dup2(file.fileno(), 1)
            yield
    finally:
        os.dup2(original_descriptor, 1)
        os.close(original_descriptor)
