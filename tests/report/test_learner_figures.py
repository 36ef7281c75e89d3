"""The figures of a learner's summary, and of a comparison without the LS-SVM."""

import contextlib

import numpy as np
import pytest

from mtlsim import open_comparison, open_summary, report, run
from mtlsim.core.errors import InputError
from mtlsim.report.slices import NotApplicableError
from tests.support.figures import (
    assert_legible,
    draw_applicable_figures,
    get_curves,
    get_markers,
    list_legend_labels,
    normalise_spaces,
)

pytestmark = pytest.mark.long


def fit_shrunk_means(X, y, task, rng, setting, shrinkage):
    """Return the true mean differences, shifted by `shrinkage` in every feature."""
    weights = setting.means[:, 0] - setting.means[:, 1] + shrinkage
    return weights, np.zeros(len(weights))


def predict_shrunk_error(setting, shrinkage):
    """Return a prediction whose best `shrinkage` is 1, whereas the simulation's is 0."""
    return np.full(len(setting.counts), 0.1 + 0.01 * (shrinkage - 1) ** 2)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The comparison, and the summaries by learner. The study's own summary is under None."""
    learners = {
        "logistic": {"use": "multitask_logistic", "grid": {"lam": [0.1, 1], "gamma": [1, 10]}},
        "shrunk": {
            "use": fit_shrunk_means,
            "theory": predict_shrunk_error,
            "grid": {"shrinkage": [0, 1, 2]},
        },
        "pooled": "pooled_ridge",
    }
    content = {
        "name": "learners",
        "data": {"model": "gaussian", "beta": 0.8},
        "grid": {"p": 4, "n_per_task": [10, 20], "seed": 3},
        "learners": learners,
        "bounds": {"learners": True},
    }
    with contextlib.chdir(tmp_path_factory.mktemp("learners")):
        run(content, cores=1, report=False, progress=False)
        summaries = {name: open_summary("learners", name).load() for name in (None, *learners)}
        return open_comparison("learners").load(), summaries


def test_each_summary_has_only_its_meaningful_figures(study):
    _, summaries = study
    bounds = {"bounds", "bounds_by_samples"}
    for name, expected in {
        None: set(),
        "shrunk": {"error", "other_axes", "agreement"} | bounds,
        "pooled": {"error"} | bounds,
    }.items():
        figures = draw_applicable_figures(summaries[name], figsize=3.25)
        assert figures.keys() == expected
        for figure in figures.values():
            assert name in figure.get_suptitle()
    with pytest.raises(NotApplicableError, match="this study has no LS-SVM"):
        report.plot_error(summaries[None])


def test_error_follows_learner_axis_or_takes_its_predicted_best(study):
    summary = study[1]["shrunk"]
    cell = summary.sel(task=1).squeeze()
    (ax,) = report.plot_error(summary, task=1).axes
    assert ax.get_xlabel() == "Shrinkage"
    np.testing.assert_array_equal(get_curves(ax)["theory"], cell.error_theory.sel(n_per_task=20))
    (ax,) = report.plot_error(summary, x="n_per_task", task=1).axes
    np.testing.assert_array_equal(get_markers(ax)["simulation"], cell.error_mean.sel(shrinkage=1))
    assert "shrunk (oracle)" in normalise_spaces(ax.figure.get_suptitle())


def test_learner_bounds_follow_data_axis_by_default(study):
    summary = study[1]["shrunk"]
    assert report.plot_bounds(summary).axes[0].get_xlabel() == "Samples per task"
    assert report.plot_bounds(summary, n_per_task=10).axes[0].get_xlabel() == "Shrinkage"


def test_plot_theories_draws_each_learner_at_its_own_hyperparameters(study):
    summaries = [study[1][name] for name in ("logistic", "shrunk", "pooled")]
    figure = report.plot_theories(summaries, lam=1, gamma=10, task=0, figsize=3.25)
    assert_legible(figure)
    (ax,) = figure.axes
    logistic, shrunk, pooled = (summary.sel(task=0).squeeze() for summary in summaries)
    logistic = logistic.sel(lam=1, gamma=10)
    expected = [logistic.error_mean, shrunk.error_mean.sel(shrinkage=1), pooled.error_mean]
    np.testing.assert_array_equal(list(get_markers(ax).values()), expected)
    assert any(np.array_equal(line.get_ydata(), logistic.error_theory) for line in ax.lines)
    assert list_legend_labels(figure)[1].startswith("logistic: λ = 1")
    with pytest.raises(InputError, match="x is 'lam'; use an axis"):
        report.plot_theories(summaries, x="lam")
    with pytest.raises(NotApplicableError, match="two or more learners; this study has 1"):
        report.plot_theories([study[1][None], summaries[0]])


def test_comparison_without_lssvm_subtracts_first_learner_and_marks_oracle(study):
    comparison, _ = study
    figure, table = report.plot_comparison(comparison), report.comparison_table(comparison)
    expected = ["logistic", "shrunk (oracle)", "pooled"]
    assert list_legend_labels(figure) == table.learner.unique().tolist() == expected
    assert figure.axes[1].get_ylabel() == "Difference from logistic"
    assert "minus logistic" in table
    heatmap = report.plot_heatmap(comparison, "difference", x="n_per_task", y="task")
    assert "learner = shrunk" in normalise_spaces(heatmap.get_suptitle())


def test_single_learner_has_no_differences(study):
    single = study[0].sel(learner=["pooled"], versus=["pooled"])
    assert len(report.plot_comparison(single).axes) == 1
    table = report.comparison_table(single)
    assert table.columns.tolist() == ["learner", "n per task", "test error", "fit time (ms)"]
    assert "best" not in table.attrs
