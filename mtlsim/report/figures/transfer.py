"""Figures of transfer: how the target task's error depends on the other tasks."""

from typing import Any

import numpy as np
import xarray as xr
lazy from matplotlib.cm import ScalarMappable
lazy from matplotlib.colors import SymLogNorm
lazy from matplotlib.figure import Figure

from mtlsim.core.arrays import Array
from mtlsim.data.setting import TOTAL_SIZE_AXES, is_size_axis, parse_scale_axis
from mtlsim.problem.targets import read_target_type
from mtlsim.report.figures.marks import (
    draw_curve,
    draw_refined_curve,
    draw_simulated_errors,
)
from mtlsim.report.figures.panel_layout import AxesArgument, FigureSize, PanelLayout
from mtlsim.report.figures.scales import configure_error_axis, configure_x_axis, get_x_positions
from mtlsim.report.figures.style import (
    COLOURS,
    GREY,
    escape_mathtext,
    get_series_style,
    use_paper_style,
)
from mtlsim.report.hyperparameters import (
    describe_best_value,
    get_selection_error,
    list_hyperparameters,
)
from mtlsim.report.labels import format_metric_title
from mtlsim.report.slices import (
    choose_main_axis,
    describe_varying_axes,
    is_categorical,
    list_varying_axes,
    load_variables,
    require_condition,
    require_seeds,
    select_evenly_spaced_indices,
    select_main_task,
    select_slice,
)
from mtlsim.report.text_format import (
    format_axis_label,
    format_axis_name,
    format_coordinates,
    format_number,
    format_task_label,
    get_axis_symbol,
)
from mtlsim.statistics.transfer import compute_gain_half_width

_MAX_BETA_TICKS = 6
_MIN_GAIN_LIMIT = 1e-3  # of the colour scale; for an MSE, as a fraction of the lowest MSE
_MINIMUM_STYLE: dict[str, Any] = {
    "marker": "o",
    "markersize": 9,
    "markeredgewidth": 0.7,
    "fillstyle": "none",
    "linestyle": "none",
}
_OVERLAY_STYLE: dict[str, Any] = {
    "color": "black",
    "markeredgecolor": "white",
    "markeredgewidth": 0.4,
}


@use_paper_style
def plot_transfer(
    summary: xr.Dataset, *, ax: AxesArgument = None, figsize: FigureSize = None, **at: Any
) -> Figure:
    """Test error of the target task against λ, with one curve for each similarity β or source task.

    This is Fig. 3 of Tiomoko, Louart and Couillet. It has one panel, with at most six curves. If λ
    is fixed, another hyperparameter such as ``gamma_scale_0`` replaces it.

    Parameters
    ----------
    summary, ax, figsize, **at
        As for `plot_error`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> figure = report.plot_transfer(summary, task=1)
    >>> [text.get_text() for text in figure.legends[0].texts][-2:]
    ['β = 0', 'β = 0.9']
    """
    require_seeds(summary)
    x_dim = choose_main_axis(summary)
    other_dims = [dim for dim in list_varying_axes(summary) if dim != x_dim]
    candidate_dims = [dim for dim in other_dims if is_categorical(summary[dim])]
    candidate_dims += [dim for dim in ("beta", "label_noise") if dim in other_dims]
    candidate_dims += [
        dim for dim in other_dims if is_size_axis(dim) and dim not in TOTAL_SIZE_AXES
    ]
    is_tunable = x_dim in list_hyperparameters(summary) or parse_scale_axis(x_dim)
    require_condition(
        is_tunable and summary[x_dim].size > 1 and candidate_dims,
        "several lambda or another hyperparameter, and several sources or beta",
        describe_varying_axes(summary),
    )
    series_dim = candidate_dims[0]
    selected = select_slice(summary, [x_dim, series_dim], at)
    task = select_main_task(selected.data)
    task = load_variables(
        task, "error_theory", "error_refined", "error_mean", "error_mcse", "n_seeds"
    )
    value_count = task.sizes[series_dim]
    indices = select_evenly_spaced_indices(value_count, len(COLOURS))
    layout = PanelLayout(ax, figsize, 1)
    (panel,) = layout.axes
    if has_theory := "error_theory" in task:
        panel.plot([], [], color=GREY, linewidth=1.1, label="theory")
    panel.plot(
        [],
        [],
        color=GREY,
        label=escape_mathtext(describe_best_value(task, x_dim)),
        **_MINIMUM_STYLE,
    )
    for series_index, index in enumerate(indices):
        series, style = task.isel({series_dim: index}), get_series_style(series_index)
        if has_theory:
            draw_curve(panel, task[x_dim], series.error_theory, color=style["color"])
        draw_refined_curve(panel, task[x_dim], series.get("error_refined"), style["color"])
        error = get_selection_error(series).values
        minimum = get_x_positions(task[x_dim])[error.argmin()], error.min()
        panel.plot(*minimum, color=style["color"], **_MINIMUM_STYLE)
        label = escape_mathtext(format_coordinates({series_dim: series[series_dim]}))
        draw_simulated_errors(panel, task[x_dim], series, label=label, **style)
    configure_x_axis(panel, task[x_dim])
    configure_error_axis(panel, task)
    coverage = f"{len(indices)} of {value_count:,}" if len(indices) < value_count else "all"
    title = (
        f"{format_metric_title(task)} of {format_task_label(task)}, "
        f"for {coverage} values of {format_axis_name(series_dim)}"
    )
    if not layout.owns_figure:  # the caller's axes get no title that names the task
        panel.set_title(escape_mathtext(format_task_label(task)))
    return layout.finalise_figure(title, selected.caption, task)


@use_paper_style
def plot_gain(
    summary: xr.Dataset, *, ax: AxesArgument = None, figsize: FigureSize = None, **at: Any
) -> Figure:
    """Transfer to the target task over β and λ: single-task error minus multi-task error.

    The main panel is the simulated `gain_matched`, with a dot where it is not significant. The
    second is the prediction, if the study has a theory. If β is fixed, the scenarios replace it.

    Parameters
    ----------
    summary, ax, figsize, **at
        As for `plot_error`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> figure = report.plot_gain(summary, task=1)
    >>> [panel.get_title() for panel in figure.axes[:2]]
    ['Simulation', 'Theory']
    """
    require_condition("gain_matched" in summary, "alone: true and seeds", "no gain_matched")
    varying_dims = list_varying_axes(summary)
    y_dim = next((dim for dim in ("beta", "scenario") if dim in varying_dims), "")
    has_axes = y_dim and "lam" in varying_dims
    require_condition(
        has_axes, "several lambda, and several beta or scenarios", describe_varying_axes(summary)
    )
    selected = select_slice(summary, [y_dim, "lam"], at)
    task = select_main_task(selected.data)
    gain = task.gain_matched
    gains = {"Simulation": gain}
    if "error_theory" in task:
        gains["Theory"] = task.error_matched_theory - task.error_theory
    half_width = compute_gain_half_width(
        task, task.error_matched_mean, task.error_mean, task.gain_matched_mcse, gain.size
    )
    unit = read_target_type(task.attrs).get_error_unit(float(task.error_mean.min()))
    norm = _create_colour_norm(np.stack(list(gains.values())), half_width, _MIN_GAIN_LIMIT * unit)
    x, y = task.lam.values, np.arange(task.sizes[y_dim])
    y_ticks = select_evenly_spaced_indices(len(y), _MAX_BETA_TICKS) if y_dim == "beta" else y
    y_labels = [escape_mathtext(format_number(value)) for value in task[y_dim].values[y_ticks]]
    edges = np.exp(_compute_bin_edges(np.log(x))), np.arange(len(y) + 1) - 0.5
    layout = PanelLayout(ax, figsize, len(gains))
    for panel, (name, values) in zip(layout.axes, gains.items(), strict=True):
        panel.pcolormesh(*edges, values, cmap="RdBu", norm=norm, edgecolors="face", lw=0.2)
        panel.set(title=name, xscale="log", xlabel=format_axis_label("lam"))
        panel.set_yticks(y_ticks, y_labels)
        panel.set_ylabel(format_axis_label(y_dim))
    rows, columns = np.nonzero(~(abs(gain) > half_width).values)
    layout.axes[0].plot(
        x[columns], y[rows], ".", markersize=5, label="not significant", **_OVERLAY_STYLE
    )
    best_lam = x[get_selection_error(task).values.argmin(axis=1)]
    label = describe_best_value(task, "lam")
    layout.axes[-1].plot(best_lam, y, "*", markersize=8, label=label, **_OVERLAY_STYLE)
    layout.figure.colorbar(
        ScalarMappable(norm, "RdBu"),
        ax=layout.visible_axes,
        label="Gain (> 0: positive transfer)",
        ticks=_list_colour_ticks(norm),
        format="%g",
    ).minorticks_off()
    title = (
        f"Gain of {format_task_label(task)} over single-task learning "
        f"at the same λ and {get_axis_symbol('gamma')}"
    )
    return layout.finalise_figure(title, selected.caption, task, has_error_bars=False)


def _create_colour_norm(gains: Array, half_width: xr.DataArray, min_limit: float) -> SymLogNorm:
    """Return a colour scale for `gains`: linear within ± the median `half_width`, and log beyond.

    `gains` are single-task minus multi-task errors, with confidence intervals of ± `half_width`.
    Negative transfer can be a hundred times as large as positive transfer.
    """
    limit = np.nanmax(np.abs(gains), initial=min_limit if min_limit > 0 else _MIN_GAIN_LIMIT)
    linear_limit = float(half_width.median().fillna(0).clip(limit / 50, limit))
    return SymLogNorm(10 ** np.floor(np.log10(linear_limit)), linscale=1, vmin=-limit, vmax=limit)


def _list_colour_ticks(norm: Any) -> Array:
    """Return 0, and the powers of ten of each sign in the logarithmic range of `norm`."""
    powers = 10 ** np.arange(round(np.log10(norm.linthresh)), np.log10(norm.vmax) + 1e-9)
    return np.r_[-powers[::-1], 0, powers]


def _compute_bin_edges(centres: Array) -> Array:
    """Return the edges of bins around `centres`, halfway between neighbours."""
    midpoints = (centres[1:] + centres[:-1]) / 2
    return np.r_[2 * centres[0] - midpoints[0], midpoints, 2 * centres[-1] - midpoints[-1]]
