"""The slices that tables and figures show, and how their captions state what is omitted."""

import contextlib

import pytest

from mtlsim import open_comparison, open_summary, report
from mtlsim.core.errors import InputError
from tests.support.findings import build_findings
from tests.support.studies import run_in_process, write_study_file


@pytest.fixture(scope="module")
def twelve_scenarios(tmp_path_factory):
    """The summary and the comparison of a study with twelve scenarios and five tasks."""
    scenarios = {f"pair{index:02}": {"beta": index / 12} for index in range(12)}
    grid = {"p": 4, "beta": None, "scenario": scenarios, "lambda": [0.1, 1], "gamma": 1, "seed": 2}
    keys = {"bounds": False, "refined": False, "learners": {"pooled": "pooled_ridge"}}
    with contextlib.chdir(tmp_path_factory.mktemp("scenarios")):
        run_in_process(write_study_file(data={"model": "gaussian", "tasks": 5}, grid=grid, **keys))
        return open_summary("small").load(), open_comparison("small").load()


def test_tables_show_every_scenario_or_state_omission(twelve_scenarios):
    summary, comparison = twelve_scenarios
    names, findings = summary.scenario.values.tolist(), build_findings(summary)
    assert report.comparison_table(comparison).scenario.unique().tolist() == names
    assert findings["sharing"].table.scenario.tolist() == names
    assert findings["best_lambda"].table.attrs["caption"].endswith("for 4 of 5 tasks.")
    by_task = build_findings(summary.isel(scenario=[0]))["sharing"].table
    assert "for 4 of 5 tasks" in by_task.attrs["caption"]

    numeric = comparison.rename(scenario="task_shift").assign_coords(task_shift=range(12))
    table = report.comparison_table(numeric)
    assert table.task_shift.nunique() == 5
    assert "at 5 of the 12 values of task shift" in table.attrs["caption"]
    assert "task shift = 3" in report.comparison_table(numeric, task_shift=3).attrs["caption"]


def test_select_slice_rejects_unknown_or_missing_task(twelve_scenarios):
    _, comparison = twelve_scenarios
    with pytest.raises(InputError, match=r"task = 'median' is not a number. Use one of \[0, 1, 2"):
        report.plot_comparison(comparison, task="median")
    with pytest.raises(InputError, match="no `task` coordinate"):
        report.comparison_table(comparison.mean("task", keep_attrs=True))
