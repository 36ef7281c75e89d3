"""The figures of a study with several classes, label noise and a per-task scale."""

import contextlib

import numpy as np
import pytest

from mtlsim import report, summarise
from tests.support.figures import assert_legible, draw_applicable_figures, get_markers
from tests.support.studies import compute_study_results

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def summary(tmp_path_factory):
    grid = {"beta": 0.9, "lambda": 10, "gamma": 1, "seed": 3}
    grid |= {"gamma_scale_0": [0.01, 0.1, 1], "label_noise": [0, 0.3]}
    with contextlib.chdir(tmp_path_factory.mktemp("classes")):
        return summarise(compute_study_results(data={"model": "gaussian", "classes": 3}, grid=grid))


def test_several_classes_have_no_figure_of_scores_or_bounds(summary):
    expected = {"error", "class_errors", "transfer", "other_axes", "agreement"}
    assert draw_applicable_figures(summary).keys() == expected


def test_plot_class_errors_draws_each_class_of_each_task(summary):
    selection = {"gamma_scale_0": 1, "label_noise": 0.3}
    figure = report.plot_class_errors(summary, figsize=3.25, **selection)
    assert_legible(figure)
    (ax,), cell = figure.axes, summary.sel(selection).squeeze()
    assert [label.get_text() for label in ax.get_xticklabels()] == ["0", "1", "2"]
    np.testing.assert_array_equal(list(get_markers(ax).values()), cell.class_error_mean)
    segment_heights = ax.lines[1].get_ydata()[::3]
    np.testing.assert_array_equal(segment_heights, cell.class_error_theory.sel(task=0))
    (ax,) = report.plot_class_errors(summary, task="mean", **selection).axes
    np.testing.assert_allclose(*get_markers(ax).values(), cell.class_error_mean.mean("task"))


def test_plot_transfer_marks_best_scale_for_each_noise_rate(summary):
    (ax,) = report.plot_transfer(summary, task=1).axes
    minima = [line.get_xydata()[0] for line in ax.lines if len(line.get_xydata()) == 1]
    theory = summary.error_theory.sel(task=1).squeeze()
    expected = np.column_stack([theory.idxmin("gamma_scale_0"), theory.min("gamma_scale_0")])
    np.testing.assert_array_equal(minima, expected)


def test_agreement_widens_x_axis_of_predictions_equal_up_to_rounding(summary):
    tied = summary.assign(error_theory=0.25 + 1e-12 * summary.error_theory)
    assert report.plot_agreement(tied).axes[0].get_xlim() == pytest.approx((0.2375, 0.2625))
