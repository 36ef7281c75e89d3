"""The curves of one task in one panel: its errors, a metric, or its bias and variance."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr
lazy from matplotlib.axes import Axes

from mtlsim.report.figures.marks import (
    compute_mean_and_half_width,
    draw_connected_error_bars,
    draw_curve,
    draw_error_bars,
    draw_refined_curve,
    draw_simulated_errors,
    has_values,
)
from mtlsim.report.figures.scales import (
    configure_error_axis,
    configure_x_axis,
    get_x_positions,
    uses_categorical_scale,
)
from mtlsim.report.figures.style import COLOURS, GREY, escape_mathtext, get_series_style
from mtlsim.report.labels import format_metric_title, is_regression
from mtlsim.report.slices import load_variables
from mtlsim.report.text_format import get_axis_symbol

# On a logarithmic scale, a term of the MSE is drawn down to this fraction of the lowest MSE.
_MIN_TERM_FRACTION = 0.01


class _Baseline(NamedTuple):
    label: str
    linestyle: str
    colour: str
    marker: str
    x_offset: float  # horizontal shift of the baseline's marker from a category's tick


# Each key is the prefix of the baseline's variables in the summary.
_BASELINES = {
    "error_matched": _Baseline(
        f"single-task, same λ and {get_axis_symbol('gamma')}", "--", GREY, "s", -0.12
    ),
    "error_alone": _Baseline("single-task, tuned", ":", COLOURS[1], "v", -0.24),
    "error_optimal": _Baseline("optimal labels", "-", COLOURS[2], "^", 0.12),
    "error_tuned": _Baseline("self-tuned", "-", COLOURS[3], "D", 0.24),
}


def draw_errors(
    ax: Axes, coordinate: xr.DataArray, task: xr.Dataset, include_baselines: bool
) -> None:
    """Draw the predicted and simulated errors in `task` against `coordinate`."""
    task = load_variables(task, "n_seeds")
    if "error_theory" in task:
        draw_curve(ax, coordinate, task.error_theory, color="black", label="theory")
    draw_refined_curve(ax, coordinate, task.get("error_refined"), COLOURS[4], COLOURS[4])
    if "error_mean" in task:
        style = get_series_style(0) | {"label": "simulation", "zorder": 3}
        draw_simulated_errors(ax, coordinate, task, **style)
    if include_baselines:
        for name in _BASELINES:
            _draw_baseline(ax, coordinate, task, name)
        draw_bayes_error(ax, coordinate, task)
    configure_x_axis(ax, coordinate)
    configure_error_axis(ax, task)


def draw_metric(ax: Axes, coordinate: xr.DataArray, task: xr.Dataset, metric: str) -> None:
    """Draw the simulated means of `metric` in `task` against `coordinate`."""
    estimate = compute_mean_and_half_width(task, metric)
    draw_connected_error_bars(ax, coordinate, *estimate, label="simulation", **get_series_style(0))
    configure_x_axis(ax, coordinate)
    ax.set_ylabel(escape_mathtext(format_metric_title(task, metric)))


def draw_bias_and_variance(ax: Axes, coordinate: xr.DataArray, task: xr.Dataset) -> None:
    """Draw the MSE in `task` against `coordinate`, and the three terms of its prediction."""
    draw_errors(ax, coordinate, task.drop_vars("error_refined", errors="ignore"), False)
    bias, variance = task.squared_bias_theory, task.variance_theory
    draw_curve(ax, coordinate, bias, color=COLOURS[1], linestyle="--", label="squared bias")
    draw_curve(ax, coordinate, variance, color=COLOURS[2], linestyle=":", label="variance")
    draw_bayes_error(ax, coordinate, task)
    if ax.get_yscale() == "log":
        low = max(ax.dataLim.ymin, _MIN_TERM_FRACTION * float(task.error_theory.min()))
        ax.set_ylim(low / 1.5, 1.5 * ax.dataLim.ymax)
    else:
        ax.set_ylim(bottom=0)


def draw_bayes_error(ax: Axes, coordinate: xr.DataArray, task: xr.Dataset) -> None:
    """Draw the lowest possible error of `task` against `coordinate`, if it is known."""
    if has_values(task, "error_bayes"):
        label = "noise variance" if is_regression(task) else "Bayes error"
        style = {"color": GREY, "linestyle": "-.", "linewidth": 0.7, "zorder": 1}
        draw_curve(ax, coordinate, task.error_bayes, label=label, **style)


def _draw_baseline(ax: Axes, coordinate: xr.DataArray, task: xr.Dataset, name: str) -> None:
    """Draw whichever of `<name>_theory` and `<name>_mean` are in `task`."""
    baseline = _BASELINES[name]
    style: dict[str, Any] = {"color": baseline.colour, "label": baseline.label}
    if f"{name}_theory" in task:
        draw_curve(ax, coordinate, task[f"{name}_theory"], linestyle=baseline.linestyle, **style)
    if f"{name}_mean" not in task:
        return
    mean, half_width = compute_mean_and_half_width(task, name)
    x = get_x_positions(coordinate)
    if uses_categorical_scale(coordinate):
        x = x + baseline.x_offset
    elif not mean.ndim:
        # Draw an error that is constant along x as a confidence band with a marker at each end.
        x, limits = x[[0, -1]], (float(mean - half_width), float(mean + half_width))
        ax.fill_between(x, *limits, color=baseline.colour, alpha=0.12, linewidth=0)
    elif "error_theory" not in task:
        style |= {"linestyle": baseline.linestyle, "linewidth": 0.8}
    values = np.broadcast_arrays(x, mean, half_width)
    draw_error_bars(ax, *values, marker=baseline.marker, fillstyle="none", **style)
