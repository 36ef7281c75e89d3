"""The figures and tables of a regression, and of a study without a theory."""

import contextlib

import numpy as np
import pytest

from mtlsim import open_comparison, open_summary, replay, report, run, summarise
from mtlsim.core.errors import InputError
from mtlsim.report.slices import NotApplicableError
from tests.data.test_generator import generate_labels, generate_linear, make_study
from tests.support.figures import (
    assert_legible,
    draw_applicable_figures,
    get_curves,
    get_markers,
    list_error_bar_linestyles,
    list_legend_labels,
    normalise_spaces,
)
from tests.support.studies import compute_study_results

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("working_directory")]

REGRESSION_GRID = {"p": [8, 12], "n": 60, "beta": [0, 0.8], "gamma": 10}


def summarise_regression(unit):
    data = {"model": "regression", "coef_norm": unit, "noise_std": unit / 2}
    return summarise(compute_study_results(data=data, grid=REGRESSION_GRID))


@pytest.fixture(scope="module")
def regression(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("regression")):
        return summarise_regression(1e-4)


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    """The summary and the comparison of a regression without a theory."""
    study = {
        "name": "generated",
        "data": {"generator": generate_linear, "target_type": "continuous", "test_size": 50},
        "grid": {"n_0": [10, 40], "n_1": 8, "lambda": [0.1, 1, 10], "gamma": 10, "seed": 3},
        "learners": {"pooled": "pooled_ridge"},
        "metrics": ["r2", "estimation_error"],
    }
    with contextlib.chdir(tmp_path_factory.mktemp("generated")):
        run(study, cores=1, report=False, progress=False)
        return open_summary("generated").load(), open_comparison("generated").load()


def test_regression_figures_are_legible_and_independent_of_units(regression):
    figures = draw_applicable_figures(regression, figsize=3.25)
    expected = {"error", "bias_variance", "transfer", "gain", "other_axes", "agreement"}
    assert figures.keys() == expected | {"convergence"}
    for figure in figures.values():
        assert_legible(figure)
    rescaled = draw_applicable_figures(summarise_regression(1e4))
    for name in ("error", "bias_variance", "transfer", "other_axes"):
        small, large = figures[name].axes[0], rescaled[name].axes[0]
        assert small.get_ylabel() == "Test MSE"
        np.testing.assert_allclose(np.multiply(small.get_ylim(), 1e16), large.get_ylim(), 1e-6)
    small, large = (group["gain"].axes[0].collections[0].norm for group in (figures, rescaled))
    assert 1e16 * small.vmax == pytest.approx(large.vmax)
    small, large = (group["agreement"].axes[1].get_ylim() for group in (figures, rescaled))
    np.testing.assert_allclose(small, large, 1e-6)


def test_bias_variance_and_noise_sum_to_theory_at_best_lambda(regression):
    (ax,) = report.plot_bias_variance(regression, x="beta", p=8, task=1).axes
    cell, curves = regression.sel(p=8, task=1).squeeze(), get_curves(ax)
    best = cell.isel(lam=cell.error_theory.argmin("lam"))
    np.testing.assert_array_equal(curves["squared bias"], best.squared_bias_theory)
    total = curves["squared bias"] + curves["variance"] + curves["noise variance"]
    np.testing.assert_allclose(total, curves["theory"])
    np.testing.assert_array_equal(get_markers(ax)["simulation"], best.error_mean)
    with pytest.raises(InputError, match=r"x is 'bta'; use an axis of the grid: .*beta"):
        report.plot_bias_variance(regression, x="bta")


def test_mse_with_wide_range_gets_log_scale(regression):
    assert report.plot_error(regression).axes[0].get_yscale() == "linear"
    wide = regression.assign(error_theory=regression.error_theory * regression.lam)
    for plot in (report.plot_error, report.plot_bias_variance, report.plot_agreement):
        assert plot(wide).axes[0].get_yscale() == "log"


def test_figures_without_theory_use_simulated_errors(generated):
    summary, _ = generated
    figures = draw_applicable_figures(summary, figsize=3.25)
    assert figures.keys() == {"error", "transfer", "other_axes"}
    for figure in figures.values():
        assert_legible(figure)
        assert not any("theory" in label for label in list_legend_labels(figure))
        assert list_error_bar_linestyles(figure.axes[0])[0] == "-"
    figure = report.plot_error(summary, x="n_0", task=1)
    expected = summary.error_mean.sel(task=1).min("lam").squeeze()
    np.testing.assert_array_equal(get_markers(figure.axes[0])["simulation"], expected)
    assert "λ best in simulation at each point" in normalise_spaces(figure.get_suptitle())
    with pytest.raises(NotApplicableError, match="needs a study with a theory"):
        report.plot_agreement(summary)


def test_gain_without_theory_has_only_simulation_panel(generated):
    summary = generated[0].rename(n_0="beta")
    assert [ax.get_title() for ax in report.plot_gain(summary).axes] == ["Simulation", ""]


def test_comparison_labels_regression_metrics_and_marks_best(generated):
    _, comparison = generated
    table = report.comparison_table(comparison, n_0=40, task=1)
    cell = comparison.sel(n_0=40, task=1).squeeze()
    expected = {
        "test MSE": cell.error_mean.values.argmin(),
        "R²": cell.r2_mean.values.argmax(),
        "estimation error": cell.estimation_error_mean.values.argmin(),
    }
    assert {column: row for row, column, _ in table.attrs["best"]} == expected
    assert report.latex_table(table).isascii()
    (ax,) = report.plot_comparison(comparison, "estimation_error", differences=False, task=1).axes
    assert ax.get_ylabel() == "Estimation error"
    expected = comparison.estimation_error_mean.sel(learner="pooled", task=1).squeeze()
    np.testing.assert_array_equal(get_markers(ax)["pooled"], expected)


def test_score_distribution_rejects_regression_and_generator():
    with pytest.raises(NotApplicableError, match="two classes; this study has a continuous target"):
        report.plot_score_distribution(replay(make_study(), seed=0))
    with pytest.raises(NotApplicableError, match="a theory; this study has a generator"):
        report.plot_score_distribution(replay(make_study(generate_labels, "binary"), seed=0))
