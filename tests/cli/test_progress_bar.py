"""The progress bar: its arithmetic, its view of Snakemake's jobs, and its output on a terminal."""

import re
import sys
from pathlib import Path

import pytest

import mtlsim
from mtlsim.engine.progress import Progress
from mtlsim.workflow import progress as workflow_progress
from mtlsim.workflow.logs import format_completed_fraction
from mtlsim.workflow.progress import MAX_LOG_READS, JobTracker, TrackedJob
from tests.cli.test_run_command import write_learner_study
from tests.support.studies import write_study_file
from tests.support.terminal import run_in_terminal

pytestmark = pytest.mark.usefixtures("working_directory")

RUN_COMMAND = sys.executable, "-m", "mtlsim", "run"
BOTH_PATHS = pytest.mark.parametrize(
    "options", [(), ("--retries", 0)], ids=["process", "snakemake"]
)
NOTICE_SCRIPT = """
import subprocess, sys
from mtlsim.engine.progress import Progress
from mtlsim.engine.progress_bar import show_progress_bar

with show_progress_bar(Progress(), capture_stderr=True):
    print("from the run", file=sys.stderr)
    subprocess.run("echo from a job >&2; printf unterminated >&2", shell=True)
print("after the run", file=sys.stderr)
"""


class Clock:
    seconds = 0

    def __call__(self):
        return self.seconds


def test_fraction_is_weighted_by_estimate_and_time_left_by_measured_speed():
    progress = Progress(clock := Clock())
    progress.plan_stage("simulate", 9000)
    progress.plan_stage("report", 1000)
    assert (progress.compute_fraction(), progress.estimate_remaining_seconds()) == (0, 10_000)
    progress.begin_stage("simulate")
    clock.seconds = 6000
    assert progress.compute_fraction() == 0
    progress.advance_stage("simulate", 3000)
    assert (progress.label, progress.compute_fraction()) == ("Seeds", 0.3)
    assert progress.estimate_remaining_seconds() == pytest.approx(14_000, rel=1e-3)


def test_start_up_does_not_dominate_the_time_left():
    progress = Progress(clock := Clock())
    progress.plan_stage("simulate", 100)
    progress.begin_stage("simulate")
    clock.seconds = 1
    progress.advance_stage("simulate", 0.001)
    assert 100 < progress.estimate_remaining_seconds() < 250


def test_stage_without_reports_advances_with_the_clock_up_to_its_estimate():
    progress = Progress(clock := Clock())
    progress.plan_stage("summarise", 10)
    progress.plan_stage("report", 10)
    progress.begin_stage("summarise")
    clock.seconds = 5
    assert progress.compute_fraction() == 0.25
    clock.seconds = 500
    assert (progress.compute_fraction(), progress.estimate_remaining_seconds()) == (0.5, 10)


def test_later_rounds_extend_the_total():
    progress = Progress(Clock())
    progress.plan_stage("simulate", 10)
    progress.complete_stage("simulate")
    progress.plan_stage("simulate", 20)
    progress.plan_later_rounds(True, 10)
    assert progress.compute_fraction() == 0.25


def test_logs_advance_running_jobs_with_bounded_reads(monkeypatch):
    jobs = [TrackedJob("simulate", 1, Path(f"{index}.log")) for index in range(3 * MAX_LOG_READS)]
    tracker = JobTracker(progress := Progress())
    progress.plan_stage("simulate", len(jobs))
    for job in jobs:
        tracker.start_job(job)
    tracker.read_logs()  # the jobs are queued, and have no logs
    assert progress.compute_fraction() == 0

    for job in jobs:
        lines = (f"seeds{format_completed_fraction(fraction)}\n" for fraction in (0.1, 0.6))
        job.log_path.write_text("".join(lines) + "output of a learner\n")
    for expected in (0.2, 0.4, 0.6, 0.6):
        tracker.read_logs()
        assert progress.compute_fraction() == pytest.approx(expected)

    for job in jobs:
        tracker.finish_job(job)
    monkeypatch.setattr(workflow_progress, "read_completed_fraction", pytest.fail)
    tracker.read_logs()
    assert progress.compute_fraction() == pytest.approx(1)


@pytest.mark.parametrize("size", [(24, 60), (0, 0)])
def test_standard_error_appears_above_the_bar(size):
    *lines, bar, last_line, _ = run_in_terminal(
        sys.executable, "-c", NOTICE_SCRIPT, size=size
    ).lines
    assert lines == ["from the run", "from a job", "unterminated"]
    assert re.fullmatch(r"Done +100%\|.+\| \d\d:\d\d elapsed", bar)
    assert len(bar) <= (size[1] or 80)
    assert last_line == "after the run"


def test_python_run_draws_one_bar_on_any_stream(capsys):
    path = write_study_file(grid={"seed": {"precision": 0.003, "most": 40}}, bounds=False)
    mtlsim.run(path, cores=1, report=False)
    output = capsys.readouterr().err
    assert output.count("\n") == 1 and "\x1b" not in output
    assert output.rpartition("\r")[2].startswith("Done        100%")
    mtlsim.run(path, cores=1, report=False)
    assert not capsys.readouterr().err


@pytest.mark.long
@BOTH_PATHS
def test_one_bar_covers_rounds_and_report(options):
    path = write_study_file(grid={"seed": {"precision": 0.003, "most": 40}})
    output = run_in_terminal(*RUN_COMMAND, path, *options)
    assert output.exit_status == 0
    (bar,) = (line for line in output.lines if "elapsed" in line)
    assert bar.startswith("Done        100%")
    assert re.search(r"Report +\d+%\|.*\| \d\d:\d\d elapsed, \d\d:\d\d left", output.text)
    assert "Finished jobid" not in output.text
    assert output.lines.index(bar) < output.lines.index("Report   results/small/report.html")

    output = run_in_terminal(*RUN_COMMAND, path, *options)
    assert "Nothing to be done" in output.text and "elapsed" not in output.text


@pytest.mark.long
@BOTH_PATHS
def test_failure_is_readable_with_the_bar(options):
    path = write_learner_study("raise ValueError('no convergence')")
    output = run_in_terminal(*RUN_COMMAND, path, *options)
    assert output.exit_status == 1
    (bar,) = (line for line in output.lines if "elapsed" in line)
    assert re.fullmatch(r"Stopped +\d\d?%\|.+\| \d\d:\d\d elapsed", bar)
    assert any("no convergence" in line for line in output.lines)


@pytest.mark.long
def test_verbose_shows_jobs_and_bar_covers_only_the_target():
    target = "results/small/discrepancy.csv"
    output = run_in_terminal(*RUN_COMMAND, write_study_file(), target, "--printshellcmds")
    assert output.exit_status == 0 and "Finished jobid" in output.text
    assert sum("elapsed" in line for line in output.lines) == 1
    assert "Discrepancy " in output.text and "Tightness " not in output.text
    (log_path,) = Path("results/small/jobs").glob("*/simulate/*.log")
    assert log_path.read_text().endswith("(100.0% of the job)\n")
