"""Figures, tables and findings on the task mean and the worst task, and figures of any variable."""

import contextlib

import numpy as np
import pytest

from mtlsim import open_comparison, open_summary, replay, report
from mtlsim.core.errors import InputError
from mtlsim.report.slices import NotApplicableError
from mtlsim.summary import reduce_tasks, tidy
from tests.support.findings import (
    build_findings,
    build_introduction,
    build_learner_findings,
    replace_study_keys,
)
from tests.support.studies import run_in_process, write_study_file


def run_three_tasks(directory, grid, **options):
    data, learners = {"model": "gaussian", "tasks": 3}, {"pooled": "pooled_ridge"}
    grid = {"p": 4, "gamma": 1} | grid
    with contextlib.chdir(directory):
        path = write_study_file(data=data, grid=grid, learners=learners, metrics=["auc"], **options)
        run_in_process(path)
        return open_summary("small").load(), open_comparison("small").load()


@pytest.fixture(scope="module")
def three_tasks(tmp_path_factory):
    return run_three_tasks(tmp_path_factory.mktemp("three"), {}, bounds=False, refined=False)


def test_findings_lead_with_mean_unless_focus_has_task(three_tasks):
    summary, comparison = three_tasks
    transfer = build_findings(summary)["sharing"]
    assert "the mean over 3 tasks has significant" in transfer.conclusion
    for finding in build_learner_findings(comparison).values():
        assert finding.conclusion.startswith("For the mean over 3 tasks")
        assert "the mean over 3 tasks" in finding.table.attrs["caption"]
    focused = build_learner_findings(replace_study_keys(comparison, focus={"task": 1}))
    assert "mean over 3" not in focused["learners"].conclusion
    old = build_learner_findings(comparison.drop_dims("task_reduction"))
    assert old["learners"].conclusion == focused["learners"].conclusion


def test_tables_show_worst_task(three_tasks):
    summary, comparison = three_tasks
    table = report.comparison_table(comparison, "auc", task="max", beta=0)
    expected = comparison.reduced_auc_mean.sel(task_reduction="max", beta=0).values.ravel()
    np.testing.assert_allclose([float(text.split()[0]) for text in table.AUC], expected, atol=0.01)
    assert "the worst of 3 tasks" in table.attrs["caption"]
    assert "lowest AUC" in table.attrs["caption"]
    assert tidy(reduce_tasks(summary, "max")).task.tolist() == ["max"] * 6


def test_plot_error_draws_metric_of_task_mean(three_tasks):
    summary, _ = three_tasks
    (panel,) = report.plot_error(summary, "auc", task="mean", beta=0).axes
    expected = summary.auc_mean.sel(beta=0).mean("task").squeeze()
    np.testing.assert_allclose(panel.containers[0][0].get_ydata().astype(float), expected)
    assert panel.get_ylabel() == "AUC"
    with pytest.raises(InputError, match=r"metric is 'f1'; use one of error, .*auc"):
        report.plot_error(summary, "f1")


def test_plot_heatmap_draws_selected_values(three_tasks):
    summary, comparison = three_tasks
    figure = report.plot_heatmap(summary, "gain", x="beta", y="lambda", task="max")
    expected = summary.reduced_gain.sel(task_reduction="max").squeeze().T
    np.testing.assert_array_equal(figure.axes[0].collections[0].get_array(), expected)
    figure = report.plot_heatmap(comparison, "auc_difference", x="task", y="beta")
    expected = comparison.auc_difference.sel(learner="pooled", versus="lssvm").squeeze()
    np.testing.assert_array_equal(figure.axes[0].collections[0].get_array(), expected)
    with pytest.raises(InputError, match="variable is 'error'; use one of"):
        report.plot_heatmap(summary, "error")
    with pytest.raises(InputError, match="two different dimensions of gain_best"):
        report.plot_heatmap(summary, "gain_best", x="lam", y="beta")
    with pytest.raises(InputError, match="beta is an axis of the heatmap"):
        report.plot_heatmap(summary, "gain", x="lam", y="beta", beta=0)


def test_plot_score_distribution_centres_densities_on_scores():
    data = {"model": "gaussian", "shares": [[1, 3], [3, 1]]}
    grid = {"p": 20, "n": 1600, "beta": 0.5, "lambda": 1, "gamma": 1, "seed": 1}
    cell = replay({"name": "one", "data": data, "grid": grid}, seed=0)
    (panel,) = report.plot_score_distribution(cell, task=1).axes
    for line, label in zip(panel.lines, (1, -1), strict=False):
        rows = (cell.task_test == 1) & (cell.y_test == label)
        scores = cell.X_test[rows] @ cell.weights[1] + cell.intercepts[1]
        x, density = line.get_data()
        assert x[density.argmax()] == pytest.approx(scores.mean(), abs=0.1)
        assert np.trapezoid(density, x) == pytest.approx(1, abs=1e-3)
    with pytest.raises(InputError, match="task is 'mean'; use an index from 0 to 1"):
        report.plot_score_distribution(cell, task="mean")


@pytest.mark.long
def test_every_figure_and_finding_accepts_reductions(tmp_path):
    grid = {"p": [4, 6, 8], "n": None, "n_over_p": [9, 12], "lambda": [0.1, 1]}
    options = {"bounds": {"rademacher": 2}, "optimal_labels": True}
    summary, comparison = run_three_tasks(tmp_path, grid, **options)
    for reduction, label in (("mean", "the mean over 3"), ("max", "the worst of 3")):
        focused = replace_study_keys(summary, focus={"task": reduction})
        findings = build_introduction(focused) | build_findings(focused)
        for name in ("sharing", "best_lambda", "optimal_labels"):
            assert label in findings[name].conclusion
        for name, plot in report.FIGURES.items():
            if name in ("bounds_by_tasks", "bias_variance", "class_errors"):
                with pytest.raises(NotApplicableError):
                    plot(summary, task=reduction)
            elif name != "agreement":
                assert plot(summary, task=reduction).axes[0].has_data()
        assert label in report.plot_error(focused).axes[0].get_title()
        assert label in report.plot_comparison(comparison, task=reduction).get_suptitle()
        assert report.plot_agreement(reduce_tasks(summary, reduction)).axes[0].containers
