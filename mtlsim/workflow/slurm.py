"""Job states for Snakemake's Slurm plugin.

The plugin queries either `squeue` or `sacct`, and waits forever for a job that this command does
not report. `squeue` purges a job MinJobAge seconds after it ends, and `sacct` needs accounting.
"""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mtlsim.workflow.hooks import is_mtlsim_output

_TIMEOUT_SECONDS = 60


class JobStatePoller:
    """Polls the states of the Slurm jobs named `job_name`, with squeue and sacct.

    `preferred_command` is tried first, and the other command for the jobs that it does not report.
    """

    def __init__(self, job_name: str, preferred_command: str | None) -> None:
        self._job_name = job_name
        self._commands = (
            ("sacct", "squeue") if preferred_command == "sacct" else ("squeue", "sacct")
        )
        self._unreported_ids: set[str] = set()  # the job IDs that the previous poll did not find

    def poll_states(self, outputs: Mapping[str, Sequence[str]]) -> dict[str, str]:
        """Return states by job ID. `outputs` has each active job's output files, by its ID.

        A job whose state is not yet known is omitted.
        """
        states: dict[str, str] = {}
        squeue_succeeded = False
        for command in self._commands:
            if job_ids := sorted(outputs.keys() - states.keys()):
                reported_states = self._query_states(command, job_ids)
                squeue_succeeded |= command == "squeue" and reported_states is not None
                states = (reported_states or {}) | states
        unreported_ids = outputs.keys() - states.keys() if squeue_succeeded else set()
        for job_id in unreported_ids:
            # Slurm no longer lists this job. Only the outputs of mtlsim's rules prove success, as
            # a killed job may leave others half written.
            if outputs[job_id] and all(
                is_mtlsim_output(path) and Path(path).exists() for path in outputs[job_id]
            ):
                states[job_id] = "COMPLETED"
            # Slurm's accounting database and a network file system may both lag, so treat a job as
            # failed only if the previous poll did not find it either.
            elif job_id in self._unreported_ids:
                print(
                    f"Slurm job {job_id} has ended, and neither squeue nor sacct has its exit "
                    "status. It counts as failed.",
                    file=sys.stderr,
                )
                states[job_id] = "FAILED"
        self._unreported_ids = unreported_ids
        return states

    def _query_states(self, command: str, job_ids: list[str]) -> dict[str, str] | None:
        """Return states by job ID, or None if `command` fails, as sacct does without accounting."""
        options = ["--all", "--array", "--states=all", "--format=%i|%T"]
        if command == "sacct":
            options = ["--allocations", "--allclusters", "--parsable2", "--format=JobID,State"]
            options.append(f"--jobs={','.join(job_ids)}")
        # Variables such as SQUEUE_PARTITION would hide running jobs.
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")
        }
        try:
            output = subprocess.run(
                [command, "--noheader", f"--name={self._job_name}", *options],
                capture_output=True,
                check=True,
                env=environment,
                text=True,
                timeout=_TIMEOUT_SECONDS,
            ).stdout
        except (OSError, subprocess.SubprocessError) as error:
            if command == "squeue":
                cause = getattr(error, "stderr", None) or error
                print(f"squeue failed, and will be retried: {str(cause).strip()}", file=sys.stderr)
            return None
        rows = (line.strip().partition("|") for line in output.splitlines())
        # sacct writes "CANCELLED by 1000", which the plugin would treat as a running job.
        states = {job_id: state.split()[0] for job_id, _, state in rows if state}
        # Drop PREEMPTED if sacct reports it: the plugin would wait for the job to be requeued, and
        # only squeue shows whether it will be.
        return {
            job_id: state
            for job_id, state in states.items()
            if (command, state) != ("sacct", "PREEMPTED")
        }


def patch_status_query(executor_class: Any) -> None:
    """Make `executor_class`, the Slurm plugin's executor, get job states from `JobStatePoller`."""
    plugin: Any = sys.modules[executor_class.__module__]
    check_active_jobs = executor_class.check_active_jobs
    if check_active_jobs.__module__ == __name__:  # already patched for another study's module
        return

    async def check_with_poller(executor: Any, active_jobs: list[Any]) -> Any:
        # The first poll has no jobs, and can come before the executor has its `run_uuid`.
        if active_jobs and "mtlsim_poller" not in vars(executor):
            executor.mtlsim_poller = JobStatePoller(
                executor.run_uuid, executor.get_status_command()
            )
        outputs = {info.external_jobid: list(map(str, info.job.output)) for info in active_jobs}

        async def query_job_status(*_: Any) -> tuple[dict[str, str], float]:
            start = time.monotonic()
            states = await asyncio.to_thread(executor.mtlsim_poller.poll_states, outputs)
            return states, time.monotonic() - start

        plugin.query_job_status = query_job_status
        async for info in check_active_jobs(executor, active_jobs):
            yield info

    executor_class.check_active_jobs = check_with_poller
