"""Figures of Maurer's bounds: along an axis, and split into the parts of their slack."""

from typing import Any

import numpy as np
import xarray as xr
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from mtlsim.data.setting import is_size_axis
from mtlsim.report.figures.marks import (
    compute_mean_and_half_width,
    draw_connected_error_bars,
    has_values,
)
from mtlsim.report.figures.panel_layout import AxesArgument, FigureSize, PanelLayout
from mtlsim.report.figures.scales import configure_x_axis
from mtlsim.report.figures.style import COLOURS, GREY, get_series_style, use_paper_style
from mtlsim.report.hyperparameters import get_learner_name, list_hyperparameters
from mtlsim.report.slices import (
    choose_main_axis,
    describe_varying_axes,
    list_varying_axes,
    load_variables,
    require_condition,
    select_slice,
)
from mtlsim.report.text_format import (
    BOUND_LABELS,
    SLACK_LABELS,
    format_coordinates,
)


@use_paper_style
def plot_bounds(
    summary: xr.Dataset,
    *,
    x: str | None = None,
    ax: AxesArgument = None,
    figsize: FigureSize = None,
    **at: Any,
) -> Figure:
    """Maurer's bounds against λ: with the test error that they bound, and on a linear scale.

    The main panel includes the test error. The second shows only the bounds. For a learner's
    summary, the default axis is the longest data axis that varies, if there is one.

    Parameters
    ----------
    summary, x, ax, figsize, **at
        As for `plot_error`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> figure = report.plot_bounds(summary, beta=0.9)
    >>> figure.axes[0].get_yscale()
    'log'
    """
    _require_bounds(summary)
    if x is None and get_learner_name(summary):
        excluded_dims = {*list_hyperparameters(summary), *at}
        data_dims = [dim for dim in list_varying_axes(summary) if dim not in excluded_dims]
        x = max(data_dims, key=lambda dim: summary.sizes[dim], default=None)
    x_dim = choose_main_axis(summary, x)
    selected = select_slice(summary, [x_dim], at, pointwise_best_lambda=True)
    layout = PanelLayout(ax, figsize, 2)
    _draw_bounds_and_error(layout.axes, selected.data[x_dim], selected.data)
    title = "Maurer's bounds and the test error"
    return layout.finalise_figure(title, selected.caption, selected.data)


@use_paper_style
def plot_bounds_by_samples(
    summary: xr.Dataset, *, ax: AxesArgument = None, figsize: FigureSize = None, **at: Any
) -> Figure:
    """Maurer's bounds against the number of samples per task. A bound above 1 is vacuous.

    It has the two panels of `plot_bounds`. Unless `at` fixes λ, each point uses the λ with the
    lowest predicted error.

    Parameters
    ----------
    summary, ax, figsize, **at
        As for `plot_error`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> figure = report.plot_bounds_by_samples(summary, beta=0.9)
    >>> figure.axes[0].get_xlabel()
    'Mean samples per task'
    """
    _require_bounds(summary)
    size_dims = list(filter(is_size_axis, list_varying_axes(summary)))
    require_condition(size_dims, "several sample sizes", describe_varying_axes(summary))
    x_dim = max(size_dims, key=lambda dim: summary.sizes[dim])
    selected = select_slice(summary, [x_dim], at, pointwise_best_lambda=True)
    layout = PanelLayout(ax, figsize, 2)
    samples_per_task = _count_samples_per_task(summary, selected.data)
    x_label = "Mean samples per task"
    _draw_bounds_and_error(layout.axes, samples_per_task, selected.data, x_label)
    layout.axes[1].axhline(0.5, color=GREY, linestyle=":", linewidth=1, label="chance level")
    return layout.finalise_figure("Bounds against sample size", selected.caption, selected.data)


@use_paper_style
def plot_bounds_by_tasks(
    summary: xr.Dataset, *, ax: AxesArgument = None, figsize: FigureSize = None, **at: Any
) -> Figure:
    """Maurer's bounds against the number of tasks, for the most and the least related tasks.

    The main panel shows the most related tasks. If β is fixed, it is the only panel.

    Parameters
    ----------
    summary, ax, figsize, **at
        As for `plot_error`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> figure = report.plot_bounds_by_tasks(summary)
    >>> [panel.get_title() for panel in figure.axes]
    ['Most related: β = 0.9', 'Least related: β = 0']
    """
    _require_bounds(summary)
    varying_dims = list_varying_axes(summary)
    require_condition(
        "tasks" in varying_dims, "several values of tasks", describe_varying_axes(summary)
    )
    varies_beta = "beta" in varying_dims and "beta" not in at
    keep_dims = ["tasks", "beta"] if varies_beta else ["tasks"]
    selected = select_slice(summary, keep_dims, at, pointwise_best_lambda=True)
    data_by_title = {"": selected.data}
    if varies_beta:
        order = abs(selected.data.beta).values.argsort(kind="stable")
        data_by_title = {}
        for name, index in (("Most related", order[-1]), ("Least related", order[0])):
            data = selected.data.isel(beta=index)
            data_by_title[f"{name}: {format_coordinates({'beta': data.beta})}"] = data
    layout = PanelLayout(ax, figsize, len(data_by_title))
    if varies_beta and layout.owns_figure:
        layout.axes[1].sharey(layout.axes[0])
    for panel, (panel_title, data) in zip(layout.axes, data_by_title.items(), strict=True):
        _draw_bounds(panel, data.tasks, data)
        panel.set_title(panel_title)
    title = "Bounds against the number of tasks"
    return layout.finalise_figure(title, selected.caption, selected.data)


@use_paper_style
def plot_slack(
    summary: xr.Dataset, *, ax: AxesArgument = None, figsize: FigureSize = None, **at: Any
) -> Figure:
    """The slack of each bound (bound minus test error), split into four parts.

    It has one panel, and needs a study with ``bounds: {rademacher: true}``.

    Parameters
    ----------
    summary, ax, figsize, **at
        As for `plot_error`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> figure = report.plot_slack(summary, lam=1)
    >>> len(figure.axes[0].get_yticks())
    5
    """
    require_condition("slack_mean" in summary, "bounds: {rademacher: true}", "no slack_mean")
    selected, layout = select_slice(summary, [], at), PanelLayout(ax, figsize, 1)
    (panel,), data = layout.axes, selected.data
    y = np.arange(data.sizes["bound"])
    for part_index, part in enumerate(data.part.values):
        mean, half_width = compute_mean_and_half_width(data.sel(part=part), "slack")
        panel.barh(
            y + 0.2 * (part_index - 1.5),
            mean,
            0.19,
            xerr=half_width.values,
            color=COLOURS[part_index],
            error_kw={"linewidth": 0.8},
            label=SLACK_LABELS[part],
        )
    panel.set_yticks(y, [BOUND_LABELS[name] for name in data.bound.values])
    panel.set_ylim(len(y) - 0.5, -0.5)
    panel.set_xlabel("Contribution to bound minus error")
    return layout.finalise_figure("Parts of each bound's slack", selected.caption, data)


def _require_bounds(summary: xr.Dataset) -> None:
    require_condition("bound_mean" in summary, "bounds and seeds", "no bound_mean")
    require_condition(has_values(summary, "bound_mean"), "bounds", "only NaN as bound_mean")


def _draw_bounds(ax: Axes, coordinate: xr.DataArray, data: xr.Dataset, x_label: str = "") -> None:
    """Draw each bound in `data` against `coordinate`, and a line at 1 if any bound is near it."""
    data = load_variables(data, "bound_mean", "bound_mcse", "n_seeds")
    for series_index, name in enumerate(data.bound.values):
        estimate = compute_mean_and_half_width(data.sel(bound=name), "bound")
        style = get_series_style(series_index)
        draw_connected_error_bars(ax, coordinate, *estimate, label=BOUND_LABELS[name], **style)
    if data.bound_mean.max() > 0.8:
        ax.axhline(1, color=GREY, linestyle="--", linewidth=0.8, label="vacuous above 1")
    configure_x_axis(ax, coordinate, x_label)
    ax.set_ylabel("Bound on the mean error")


def _count_samples_per_task(summary: xr.Dataset, data: xr.Dataset) -> xr.DataArray:
    """Return the mean sample count over all tasks of `summary`, at the coordinates of `data`."""
    counts = summary.n_samples
    counts = counts.sel({dim: data[dim].variable for dim in counts.dims if dim != "task"})
    counts = counts.sum("label", skipna=False)
    return counts.mean("task") if "task" in counts.dims else counts


def _draw_bounds_and_error(
    axes: list[Axes], coordinate: xr.DataArray, data: xr.Dataset, x_label: str = ""
) -> None:
    """Draw the bounds on both `axes`, and the test error on the first.

    The error is far below the bounds, so their differences are visible only in the second panel.
    """
    for ax in axes:
        _draw_bounds(ax, coordinate, data, x_label)
    error_panel, estimate = axes[0], compute_mean_and_half_width(data, "bounded_error")
    draw_connected_error_bars(
        error_panel, coordinate, *estimate, color="black", marker="x", label="test error"
    )
    if data.bounded_error_mean.min() > 1e-6:
        error_panel.set_yscale("log")
    error_panel.set_ylabel("Mean error over tasks")
