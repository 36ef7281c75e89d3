"""Job states from stubs of `squeue` and `sacct`. test_clusters.py has a real Slurm."""

import asyncio
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from mtlsim.workflow.slurm import JobStatePoller, patch_status_query

pytestmark = pytest.mark.usefixtures("working_directory")
FLAG_FILE = "results/small/jobs/run/simulate/seeds=0-3.done"


@pytest.fixture
def set_command_outputs(working_directory, monkeypatch):
    """Return a function that sets each stub command's stdout, or makes it fail if given None."""
    monkeypatch.setenv("PATH", f"{working_directory}{os.pathsep}{os.environ['PATH']}")

    def write_commands(**outputs):
        for name, output in outputs.items():
            body = "exit 1" if output is None else f"echo '{output}'"
            Path(name).write_text(f"#!/bin/sh\n{body}\n")
            Path(name).chmod(0o755)

    return write_commands


@pytest.mark.parametrize("preferred_command", ["squeue", "sacct"])
def test_poller_queries_sacct_for_jobs_purged_from_squeue(set_command_outputs, preferred_command):
    set_command_outputs(squeue="1|RUNNING", sacct="2|COMPLETED\n3|CANCELLED by 1000\n4|PREEMPTED")
    poller, outputs = JobStatePoller("run", preferred_command), dict.fromkeys("1234", ("out.txt",))
    expected = {"1": "RUNNING", "2": "COMPLETED", "3": "CANCELLED"}
    assert poller.poll_states(outputs) == expected
    assert poller.poll_states(outputs) == expected | {"4": "FAILED"}


@pytest.mark.parametrize("preferred_command", ["squeue", "sacct"])
def test_poller_without_accounting_requires_flag_file(set_command_outputs, preferred_command):
    set_command_outputs(squeue="", sacct=None)
    Path(FLAG_FILE).parent.mkdir(parents=True)
    Path(FLAG_FILE).touch()
    Path("truncated.csv").touch()
    outputs = {"1": [FLAG_FILE], "2": [FLAG_FILE.replace("0-3", "4-7")], "3": ["truncated.csv"]}
    poller = JobStatePoller("run", preferred_command)
    assert poller.poll_states(outputs) == {"1": "COMPLETED"}
    assert poller.poll_states(outputs) == {"1": "COMPLETED", "2": "FAILED", "3": "FAILED"}


def test_poller_keeps_jobs_active_while_squeue_fails(set_command_outputs, capsys):
    set_command_outputs(squeue=None, sacct=None)
    poller = JobStatePoller("run", "squeue")
    assert [poller.poll_states({"1": [FLAG_FILE]}) for _ in range(3)] == [{}] * 3
    assert "squeue failed" in capsys.readouterr().err


def test_patched_executor_polls_before_and_after_initialisation(set_command_outputs, monkeypatch):
    class Executor:
        def get_status_command(self):
            return "squeue"

        async def check_active_jobs(self, active_jobs):
            if active_jobs:
                yield (await globals()["query_job_status"]("squeue", None))[0]

    async def poll_jobs(active_jobs):
        return [states async for states in executor.check_active_jobs(active_jobs)]

    monkeypatch.setitem(globals(), "query_job_status", None)
    set_command_outputs(squeue="", sacct="7|TIMEOUT")
    patch_status_query(Executor)
    executor = Executor()
    assert asyncio.run(poll_jobs([])) == []
    executor.run_uuid = "run"
    job_info = SimpleNamespace(external_jobid="7", job=SimpleNamespace(output=[FLAG_FILE]))
    assert asyncio.run(poll_jobs([job_info])) == [{"7": "TIMEOUT"}]
