"""The plot functions: the values that they draw, their layout and their arguments."""

import contextlib

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

from mtlsim import open_comparison, report, summarise
from mtlsim.core.errors import InputError
from tests.support.figures import (
    assert_legible,
    list_error_bar_linestyles,
    list_legend_labels,
    normalise_spaces,
)
from tests.support.findings import build_findings
from tests.support.studies import compute_study_results, run_in_process, write_study_file

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.fixture(scope="module")
def summary(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("summary")):
        return summarise(compute_study_results())


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    grid = {"p": 4, "beta": [0, 0.5, 0.9], "lambda": 1, "gamma": 1, "seed": 2}
    learners = {"pooled": "pooled_ridge", "single": "own_ridge"}
    with contextlib.chdir(tmp_path_factory.mktemp("comparison")):
        run_in_process(write_study_file(grid=grid, bounds=False, refined=False, learners=learners))
        return open_comparison("small").load()


@pytest.mark.long
def test_figures_draw_slice_named_in_title():
    grid = {"p": [6, 8, 12], "n": None, "n_over_p": [10, 20], "tasks": [1, 2, 3]}
    options = {"bounds": {"rademacher": 4}, "optimal_labels": True, "focus": {"p": 8}}
    summary = summarise(compute_study_results(grid=grid, **options))
    for name in report.FIGURES.keys() - {"bias_variance", "class_errors"}:
        figure = report.FIGURES[name](summary, figsize=3.25)
        assert_legible(figure)
        assert "4 seeds" in normalise_spaces(figure.get_suptitle())
    selection = {"n_over_p": 10, "tasks": 2, "beta": 0.8, "gamma": 1}
    figure = report.plot_error(summary, task=1, **selection)
    expected = summary.sel(p=8, task=1, **selection)
    assert "p = 8, n/p = 10, tasks = 2, β = 0.8" in normalise_spaces(figure.get_suptitle())
    lines = {line.get_label(): line for line in figure.axes[0].lines}
    np.testing.assert_array_equal(lines["theory"].get_ydata(), expected.error_theory)
    np.testing.assert_array_equal(figure.axes[0].containers[0][0].get_ydata(), expected.error_mean)
    assert lines["predicted best λ"].get_xdata()[0] == expected.lam_best_theory
    report.plot_error(expected).draw_without_rendering()
    with pytest.raises(InputError, match="bta"):
        report.plot_error(summary, bta=1)
    with pytest.raises(InputError, match=r"beta = 0\.3 is not on the grid"):
        report.plot_error(summary, beta=0.3)
    assert len(build_findings(summary)) == 8


def test_figures_draw_only_on_given_axes(summary):
    figure = Figure(layout="constrained", figsize=(7, 5))
    (first, second), (single, unused) = figure.subplots(2, 2)
    assert report.plot_bounds(summary, ax=[first, second]) is figure
    assert report.plot_error(summary, ax=single, gamma=1, beta=0) is figure
    # A single Axes shows the task with fewer samples.
    expected = summary.error_theory.sel(task=1, gamma=1, beta=0).squeeze()
    np.testing.assert_array_equal(single.lines[0].get_ydata(), expected)
    assert "β = 0" in normalise_spaces(single.get_title())
    assert second.containers
    assert not (unused.has_data() or figure.legends or figure.get_suptitle())
    figure.draw_without_rendering()
    for ax in (first, single):
        y_max = max(np.max(container[0].get_ydata()) for container in ax.containers)
        assert ax.transData.transform((1, y_max))[1] < ax.get_legend().get_window_extent().y0
    for arguments, message in [
        ({"ax": [first, second, unused]}, "ax is 3 Axes, but this figure has 2 panels"),
        ({"ax": figure}, "has 2 panels"),
        ({"ax": unused, "figsize": 3}, "not both"),
        ({"figsize": (3, 0)}, "figsize is"),
    ]:
        with pytest.raises(InputError, match=message):
            report.plot_bounds(summary, **arguments)


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
def test_x_axis_spans_grid_if_one_value_has_results(summary):
    means = summary[["bound_mean", "bounded_error_mean"]]
    figure = report.plot_bounds(summary.assign(means.where(summary.lam == 10)))
    low, high = figure.axes[0].get_xlim()
    assert low < 0.1 < 10 < high


@pytest.mark.parametrize("plot", [report.plot_error, report.plot_other_axes])
def test_baselines_option_omits_baselines(summary, plot):
    labels = list_legend_labels(plot(summary))
    assert "single-task, tuned" in labels
    expected = [label for label in labels if not label.startswith(("single-task", "Bayes"))]
    assert list_legend_labels(plot(summary, baselines=False)) == expected


def test_bounds_and_learners_are_connected_along_numeric_axes(summary, comparison):
    assert list_error_bar_linestyles(report.plot_bounds(summary).axes[0]) == ["-"] * 6
    assert list_error_bar_linestyles(report.plot_comparison(comparison).axes[0]) == ["-"] * 3
    categorical = comparison.rename(beta="scenario").assign_coords(scenario=["a", "b", "c"])
    assert list_error_bar_linestyles(report.plot_comparison(categorical).axes[0]) == ["None"] * 3
    # Where lines show predictions, the simulated means stay unconnected.
    assert set(list_error_bar_linestyles(report.plot_error(summary).axes[0])) == {"None"}


def test_learners_option_selects_curves_and_keeps_colours(comparison):
    full_markers = report.plot_comparison(comparison, task=1).axes[0].containers[2][0]
    figure = report.plot_comparison(comparison, learners=["single"], task=1)
    assert list_legend_labels(figure) == ["single"]
    mean_markers, difference_markers = (ax.containers[0][0] for ax in figure.axes)
    expected = comparison.sel(learner="single", versus="lssvm", task=1).squeeze()
    np.testing.assert_array_equal(mean_markers.get_ydata(), expected.error_mean)
    np.testing.assert_array_equal(difference_markers.get_ydata(), expected.difference)
    assert mean_markers.get_color() == full_markers.get_color()
    with pytest.raises(InputError, match=r"learners is \['other'\]; use .* lssvm, pooled, single"):
        report.plot_comparison(comparison, learners=["other"])


def test_style_yields_to_rc_params_and_leaves_them_unchanged(summary):
    assert report.plot_error(summary).axes[0].xaxis.label.get_fontfamily()[0] == "STIXGeneral"
    assert matplotlib.rcParams["font.size"] == matplotlib.rcParamsDefault["font.size"]
    with matplotlib.rc_context({"font.family": "monospace", "font.size": 11}):
        label = report.plot_error(summary).axes[0].xaxis.label
    assert (label.get_fontfamily(), label.get_fontsize()) == (["monospace"], 11)


def test_figures_draw_baseline_at_same_penalties(summary):
    selection = {"gamma": 1, "task": 1}
    image = report.plot_gain(summary, **selection).axes[0].collections[0].get_array()
    np.testing.assert_array_equal(image, summary.gain_matched.sel(selection).squeeze())
    (ax,) = report.plot_error(summary, beta=0, **selection).axes
    (line,) = (line for line in ax.lines if line.get_label().startswith("single-task, same"))
    (points,) = (points for points in ax.containers if points.get_label() == line.get_label())
    cell = summary.sel(beta=0, **selection).squeeze()
    np.testing.assert_array_equal(line.get_ydata(), cell.error_matched_theory)
    np.testing.assert_array_equal(points[0].get_ydata(), cell.error_matched_mean)
    lengths = [np.ptp(bar[:, 1]) for bar in points[2][0].get_segments()]
    np.testing.assert_allclose(lengths, 2 * 3.182446 * cell.error_matched_mcse, rtol=1e-6)  # t(3)
