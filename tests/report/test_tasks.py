"""The report's tasks: what they pickle, read and import."""

import contextlib
import pickle
import sys
from pathlib import Path

import pytest
from xarray.backends.zarr import ZarrArrayWrapper

from mtlsim import open_comparison, open_summary, report
from mtlsim.core.tasks import SERIAL_RUNNER, TaskRunner
from mtlsim.report.writer import save_report
from tests.support.studies import run_in_process, run_subprocess, write_study_file

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("working_directory")]


class PicklingRunner(TaskRunner):
    """Pickles each task and its result, and runs the task in another working directory."""

    def __init__(self):
        self.task_sizes = []

    def map_tasks(self, function, items, *, allow_threads=True):
        results = []
        Path("worker").mkdir()
        for item in items:
            payload = pickle.dumps((function, item))
            self.task_sizes.append(len(payload))
            with contextlib.chdir("worker"):
                unpickled_function, unpickled_item = pickle.loads(payload)
                results.append(pickle.loads(pickle.dumps(unpickled_function(unpickled_item))))
        return results


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    """The results of a study with a learner, whose summary is much larger than its metadata."""
    with contextlib.chdir(study_directory := tmp_path_factory.mktemp("tasks")):
        grid = {"lambda": {"logspace": [-2, 2, 20]}, "gamma": {"logspace": [-2, 0, 50]}}
        run_in_process(write_study_file(grid=grid, learners={"alone": {"use": "own_ridge"}}))
    return study_directory / "results/small"


@pytest.fixture
def read_sizes(monkeypatch):
    """The largest number of values in one read from a zarr store, by variable name."""
    sizes, read_values = {}, ZarrArrayWrapper.__getitem__

    def record_read(wrapper, key):
        values, name = read_values(wrapper, key), wrapper.get_array().path
        sizes[name] = max(sizes.get(name, 0), values.size)
        return values

    monkeypatch.setattr(ZarrArrayWrapper, "__getitem__", record_read)
    return sizes


def write_report(name, summary, comparison=None, runner=SERIAL_RUNNER):
    """Save a report in the new directory `name`, and return its files' contents by path."""
    (directory := Path(name)).mkdir()
    save_report(summary, directory, comparison, runner)
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*.*")}


def test_pickled_tasks_on_lazy_datasets_write_same_report(output_directory, monkeypatch):
    summary, comparison = open_summary(output_directory), open_comparison(output_directory)
    expected = write_report("serial", summary.compute(), comparison.compute())
    assert {Path("figures/learners.pdf"), Path("tables/sharing.tex")} <= expected.keys()
    monkeypatch.setattr("mtlsim.report.tasks._MAX_PRELOADED_BYTES", 0)
    runner = PicklingRunner()
    assert write_report("pickled", summary, comparison, runner) == expected
    assert max(runner.task_sizes) < summary.nbytes / 10


def test_report_reads_no_per_seed_variable(output_directory, read_sizes, monkeypatch):
    monkeypatch.setattr("mtlsim.report.writer.FIGURES", {})
    summary, comparison = open_summary(output_directory), open_comparison(output_directory)
    read_sizes.clear()
    write_report("report", summary, comparison)
    per_seed_names = {name for name in comparison if "seed" in comparison[name].dims}
    assert per_seed_names
    assert "difference" in read_sizes
    assert not per_seed_names & read_sizes.keys()


def test_report_reads_only_used_slices_of_large_variables(
    output_directory, read_sizes, monkeypatch
):
    monkeypatch.setattr("mtlsim.report.tasks._MAX_PRELOADED_BYTES", 0)
    monkeypatch.setattr("mtlsim.report.writer.FIGURES", {"scores": report.plot_scores})
    write_report("report", summary := open_summary(output_directory))
    assert read_sizes["score_mean_simulated"] == summary.sizes["lam"] * summary.sizes["label"]
    assert read_sizes["tightness"] == 1
    assert "bound_loss_mean" in summary
    assert "bound_loss_mean" not in read_sizes


def test_second_report_in_same_directory_uses_new_summary(output_directory, monkeypatch):
    """A worker outlives a report, so it must not reuse the variables that it preloaded for it."""
    monkeypatch.setattr("mtlsim.report.writer.FIGURES", {})
    monkeypatch.setattr("mtlsim.report.tasks._preload_dataset.cache_clear", lambda: None)
    summary = open_summary(output_directory)
    first_table = write_report("report", summary)[Path("tables/sharing.tex")]
    Path("report").rename("first_report")
    second_table = write_report("report", summary.isel(lam=[0, 1]))[Path("tables/sharing.tex")]
    assert second_table != first_table


def test_findings_and_page_do_not_import_matplotlib(output_directory):
    code = f"""
import pathlib, sys, mtlsim
from mtlsim.report import writer
writer.FIGURES = {{}}
writer.save_report(mtlsim.open_summary({str(output_directory)!r}), pathlib.Path())
assert "matplotlib" not in sys.modules
"""
    run_subprocess(sys.executable, "-c", code)
    assert Path("report.html").exists()
