"""Reading the progress of jobs, and the causes of their failures, from a run's logs."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from mtlsim.core import paths
from mtlsim.core.terminal import STILL_RUNNING_PREFIX

ERROR_PREFIX = "Error: "  # starts the last line of a failed job's log
RESUME_MESSAGE = "Run the same command again to resume. Finished work is kept."
_UNKNOWN_CAUSE = "it was interrupted or killed, perhaps for lack of memory, time or disk"
_FRACTION_PATTERN = re.compile(rb" \(([\d.]+)% of the job\)$", re.MULTILINE)
_TAIL_BYTES = 4096


def format_completed_fraction(fraction: float) -> str:
    return f" ({fraction:.1%} of the job)"


def read_completed_fraction(log_path: Path) -> float:
    """Return the last fraction that a job logged near the end of `log_path`, or else 0."""
    try:
        with log_path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            percentages = _FRACTION_PATTERN.findall(file.read())
    except OSError:  # the job is queued
        return 0
    return float(percentages[-1]) / 100 if percentages else 0


def iter_job_failures(
    output_directory: Path, is_running: bool = False, run_id: str = ""
) -> Iterator[str]:
    """Yield a message with the cause and log path for each failed or unfinished job of `run_id`.

    `run_id` defaults to the latest run. While `is_running`, an unfinished job is reported only if
    it logged an error or is in a long call of the user's code.
    """
    jobs_directory = output_directory / paths.JOBS_DIRECTORY
    if not run_id and (latest_run_path := jobs_directory / paths.LATEST_RUN_FILE).exists():
        run_id = latest_run_path.read_text()
    patterns = f"{run_id}*/*/*.log", f"{paths.POSTPROCESS_JOBS_DIRECTORY}/*.log"
    for log_path in (path for pattern in patterns for path in sorted(jobs_directory.glob(pattern))):
        if (failure_path := log_path.with_suffix(".failed")).exists():
            yield f"{failure_path.read_text(encoding='utf-8')}  Log: {log_path}"
        elif (
            log_path.with_suffix(".job").exists()
            and not log_path.with_suffix(".done").exists()
            and (state := _describe_job_state(log_path.read_text(errors="replace"), is_running))
        ):
            yield f"Job {log_path.parent.name} ({log_path.stem}) {state}\n  Log: {log_path}"


def _describe_job_state(log_text: str, is_running: bool) -> str | None:
    """Return a phrase such as "stopped: <cause>", or None if the job may be running normally."""
    _, error_prefix, cause = f"\n{log_text}".rpartition(f"\n{ERROR_PREFIX}")
    if error_prefix:
        return f"stopped: {cause.strip()}"
    last_line = log_text.strip().rpartition("\n")[2]
    if last_line.startswith(STILL_RUNNING_PREFIX):
        call = last_line.removeprefix(STILL_RUNNING_PREFIX)
        return f"is running {call}" if is_running else f"stopped in {call}"
    return None if is_running else f"stopped: {_UNKNOWN_CAUSE}"
