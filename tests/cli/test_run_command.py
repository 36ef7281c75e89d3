"""`mtlsim run` does a short study in its own process, and passes any other to Snakemake."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from mtlsim.cli import in_process_run, run_commands
from mtlsim.core.errors import MtlsimError
from mtlsim.engine.lock import acquire_lock
from mtlsim.study import load_study
from mtlsim.workflow.first_round import plan_first_round
from tests.support.console_script import run_console_script
from tests.support.studies import run_mtlsim, run_subprocess, write_study_file

pytestmark = pytest.mark.usefixtures("working_directory", "isolated_imports")

SMALL_GRID = {"n": [40, 60, 80], "beta": 0.5, "lambda": 1, "gamma": 1, "seed": 3}
LEARNER = """
import time

def fit(X, y, task, rng):
    print("output of the learner", flush=True)
    if len(y) == 60:  # the preflight checks use only the smallest and the largest setting
        ACTION
    return X[:2], y[:2] * 0.0
"""


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.delenv("SNAKEMAKE_PROFILE", raising=False)


@pytest.fixture
def selected_paths(monkeypatch):
    """The ways in which the command would run a study, which it then does not run."""
    names = []
    monkeypatch.setattr(run_commands, "_run_snakemake", lambda _: names.append("snakemake"))
    monkeypatch.setattr(run_commands, "run_in_process", lambda _, cores: names.append(cores))
    monkeypatch.setattr(run_commands, "count_available_cores", lambda: 7)
    return names


def write_learner_study(action="pass"):
    Path("method.py").write_text(LEARNER.replace("ACTION", action))
    return write_study_file(grid=SMALL_GRID, bounds=False, learners={"mine": "method:fit"})


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", 7),
        ("study.yaml", 7),
        ("study.yaml --cores 3 --verify", 3),
        ("--cores=3 study.yaml", 3),
        ("study.yaml -c3", 3),
        ("-c 3 study.yaml", 3),
        ("study.yaml -c all", 7),
        ("study.yaml -c 0", "snakemake"),
        ("study.yaml -c many", "snakemake"),
        ("study.yaml --cores", "snakemake"),
        ("study.yaml -n", "snakemake"),
        ("study.yaml --config grid.seed=5", "snakemake"),
        ("study.yaml --profile slurm", "snakemake"),
        ("study.yaml results/study/summary.csv", "snakemake"),
        ("results/study/summary.csv", "snakemake"),
    ],
)
def test_arguments_select_process_or_snakemake(selected_paths, arguments, expected):
    write_study_file("study")
    run_console_script("run", *arguments.split())
    assert selected_paths == [expected]


@pytest.mark.parametrize("variable", ["DASK_SCHEDULER_ADDRESS", "SNAKEMAKE_PROFILE"])
def test_environment_selects_snakemake(selected_paths, monkeypatch, variable):
    monkeypatch.setenv(variable, "unused")
    run_console_script("run", write_study_file())
    assert selected_paths == ["snakemake"]


@pytest.mark.parametrize(
    ("seed", "expected"),
    [
        (20, 1),
        (100_000, "snakemake"),
        ({"precision": 0.01, "most": 50}, 1),
        ({"precision": 0.01, "most": 100_000}, "snakemake"),
    ],
)
def test_long_study_selects_snakemake(selected_paths, seed, expected):
    run_console_script("run", write_study_file(grid={"p": 200, "n": 400, "seed": seed}), "-c1")
    assert selected_paths == [expected]


def test_postprocessing_counts_towards_the_time_limit(monkeypatch):
    first_round = plan_first_round(lambda: load_study(write_study_file()))
    assert in_process_run.should_run_in_process(first_round, 1)
    monkeypatch.setattr(type(first_round.postprocessing), "estimate_seconds", lambda *_: 30)
    assert not in_process_run.should_run_in_process(first_round, 1)


def test_locked_study_is_rejected_without_a_log():
    path = write_study_file()
    with acquire_lock(Path("results/small")), pytest.raises(MtlsimError, match="already running"):
        in_process_run.run_in_process(plan_first_round(lambda: load_study(path)), 1)
    assert not Path("results/small/jobs").exists()


@pytest.mark.long
def test_short_study_prints_findings_and_then_has_nothing_to_do():
    output = run_mtlsim("run", path := write_study_file(grid=SMALL_GRID)).stdout
    assert "Report   results/small/report.html" in output
    assert "\r" not in output and "\x1b" not in output and "elapsed" not in output
    assert not Path(".snakemake").exists()
    assert "finished" in run_mtlsim("status", path).stdout

    output = run_subprocess(sys.executable, "-X", "importtime", "-m", "mtlsim", "run", path).stdout
    assert "Nothing to be done" in output
    modules = {line.rpartition("|")[2].strip() for line in output.splitlines()}
    assert "numpy" in modules
    assert not modules & {"xarray", "zarr", "matplotlib", "snakemake"}
    assert "Nothing to be done" in run_mtlsim("run", path, "--dry-run").stdout


@pytest.mark.long
def test_failed_seed_is_reported_by_run_and_by_status():
    path = write_learner_study("raise ValueError('no convergence')")
    process = run_mtlsim("run", path, check=False)
    assert process.returncode == 1 and "Traceback" not in process.stdout
    log_path = "results/small/jobs/python/run/all.log"
    for output in (process.stdout.partition("Error: ")[2], run_mtlsim("status", path).stdout):
        assert "no convergence" in output and f"Log: {log_path}" in output
    log_text = Path(log_path).read_text()
    assert "method.py" in log_text and "output of the learner" in log_text


@pytest.mark.long
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_status_shows_long_call_of_running_and_of_stopped_run(signal_number):
    path = write_learner_study("time.sleep(600)")
    command = [sys.executable, "-m", "mtlsim", "run", path, "-c1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as process:
        try:
            assert process.stderr.readline().startswith("Still running: ")
            assert "is running " in run_mtlsim("status", path).stdout
        finally:
            os.killpg(process.pid, signal_number)
        output = process.stderr.read()
    if signal_number == signal.SIGINT:
        assert process.returncode == 1
        assert "Run the same command again" in output and "Traceback" not in output
    assert "stopped in " in run_mtlsim("status", path).stdout


@pytest.mark.long
def test_study_that_goes_to_snakemake_is_loaded_and_checked_once():
    script = """
import sys
from mtlsim.cli import in_process_run, main, run_commands
from mtlsim.workflow import first_round, run

def count_calls(module, name):
    original = getattr(module, name)
    setattr(module, name, lambda *arguments: print("called", name) or original(*arguments))

in_process_run.MAX_IN_PROCESS_SECONDS = 0
for module in (run_commands, run):
    count_calls(module, "load_study")
for module in (first_round, run):
    count_calls(module, "run_preflight_checks")
count_calls(first_round, "verify_revisions")
main()
"""
    output = run_subprocess(sys.executable, "-c", script, "run", write_learner_study()).stdout
    calls = [line.split()[1] for line in output.splitlines() if line.startswith("called ")]
    assert calls == ["load_study", "verify_revisions", "run_preflight_checks"]
    assert "writing the report" in output and "Report   results/small/report.html" in output
    assert "\r" not in output and "\x1b" not in output
