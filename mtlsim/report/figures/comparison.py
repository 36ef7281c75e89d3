"""The figure that compares a study's learners."""

from collections.abc import Sequence
from itertools import batched
from typing import Any

import numpy as np
import xarray as xr
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from matplotlib.transforms import offset_copy

from mtlsim.core.errors import InputError
from mtlsim.core.paths import LSSVM_LEARNER_NAME
from mtlsim.report.comparison import (
    choose_reference_learner,
    describe_worst_task,
    get_learner_labels,
    get_metric_label,
    list_varying_data_axes,
    select_comparison_slice,
    to_summary_layout,
)
from mtlsim.report.figures.marks import draw_connected_error_bars
from mtlsim.report.figures.panel_layout import AxesArgument, FigureSize, PanelLayout
from mtlsim.report.figures.scales import configure_x_axis, get_x_positions, uses_categorical_scale
from mtlsim.report.figures.style import GREY, escape_mathtext, get_series_style, use_paper_style
from mtlsim.report.labels import format_learner_label, format_metric_title
from mtlsim.report.slices import choose_main_axis
from mtlsim.statistics.sampling_error import compute_t_half_width
from mtlsim.statistics.task_reduction import LARGER_IS_BETTER_METRICS
from mtlsim.summary.comparison import get_difference_name

# Learners are offset horizontally, so that their error bars do not overlap.
_OFFSET_POINTS, _MAX_TOTAL_OFFSET_POINTS = 3, 15
_CATEGORY_OFFSET_POINTS = 90  # the total over all categories, which leave more space


@use_paper_style
def plot_comparison(
    comparison: xr.Dataset,
    metric: str = "error",
    versus: str = LSSVM_LEARNER_NAME,
    *,
    x: str | None = None,
    differences: bool = True,
    learners: Sequence[str] | str | None = None,
    ax: AxesArgument = None,
    figsize: FigureSize = None,
    **at: Any,
) -> Figure:
    """Each learner along each data axis, and its paired difference from a reference learner.

    There are two panels for each data axis that varies and that `at` does not fix. The main panel
    shows the learners along the longest axis.

    Parameters
    ----------
    comparison : xarray.Dataset
        From `mtlsim.open_comparison`, or a selection from it that keeps its dimensions.
    metric : str
        ``"error"``, or one of the study's metrics.
    versus : str
        The reference learner, which is subtracted from the others. In a study without the LS-SVM,
        the default is its first learner.
    x : str, optional
        The one data axis to draw.
    differences : bool
        Whether to draw the panels of paired differences. A single learner has none.
    learners : sequence of str, optional
        The learners to draw, by default all. Each keeps the colour that it has in the full figure.
    ax, figsize, **at
        As for `plot_error`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> figure = report.plot_comparison(comparison, "error", versus="alone", task=1)
    >>> figure.axes[0].get_ylabel()
    'Test error'
    """
    metric_label, styles = get_metric_label(comparison, metric), _build_styles(comparison, learners)
    versus = choose_reference_learner(comparison, versus)
    has_differences = differences and list(styles) != [versus]
    x_dims = [dim for dim in list_varying_data_axes(comparison) if dim not in at]
    if x is not None or not x_dims:
        x_dims = [choose_main_axis(to_summary_layout(comparison), x)]
    base_slice = select_comparison_slice(comparison, x_dims if len(x_dims) == 1 else [], at)
    coordinates = {dim: base_slice.data[dim] for dim in (*x_dims, "task")}
    selection = at | {dim: values.item() for dim, values in coordinates.items() if not values.ndim}
    panels_per_axis = 2 if has_differences else 1
    layout = PanelLayout(ax, figsize, panels_per_axis * len(x_dims))
    for dim, panels in zip(x_dims, batched(layout.axes, panels_per_axis, strict=True), strict=True):
        data = select_comparison_slice(comparison, [dim], selection).data
        data = data.sel(versus=versus, learner=list(styles))
        _draw_means(panels[0], data, dim, metric, styles)
        if has_differences:
            _draw_differences(panels[1], data, dim, metric, styles)
    caption = (
        base_slice.caption if len(x_dims) == 1 else f"Other axes fixed at {base_slice.caption}"
    )
    metric_label += describe_worst_task(base_slice.data, [metric])
    title = (
        f"Learners by {metric_label}{', and their paired differences' if has_differences else ''}"
    )
    return layout.finalise_figure(title, caption, base_slice.data.sel(learner=list(styles)))


def _build_styles(
    comparison: xr.Dataset, learners: Sequence[str] | str | None
) -> dict[str, dict[str, Any]]:
    """Return the colour, marker and legend label of each of `learners`, or of all if it is None."""
    labels = get_learner_labels(comparison)
    if LSSVM_LEARNER_NAME in labels:
        note = labels[LSSVM_LEARNER_NAME].removeprefix(LSSVM_LEARNER_NAME)
        labels[LSSVM_LEARNER_NAME] = format_learner_label(comparison, LSSVM_LEARNER_NAME) + note
    # The leading space keeps a label that starts with an underscore in the legend.
    styles = {
        name: get_series_style(index) | {"label": " " + escape_mathtext(label)}
        for index, (name, label) in enumerate(labels.items())
    }
    if learners is None:
        return styles
    names = [learners] if isinstance(learners, str) else list(learners)
    if not names or not set(names) <= styles.keys():
        raise InputError(f"learners is {learners!r}; use one or more of {', '.join(styles)}.")
    return {name: styles[name] for name in names}


def _draw_means(
    ax: Axes, data: xr.Dataset, dim: str, metric: str, styles: dict[str, dict[str, Any]]
) -> None:
    mean = data[f"{metric}_mean"]
    _draw_learners(
        ax, dim, mean, compute_t_half_width(data[f"{metric}_mcse"], data.n_seeds), styles
    )
    ax.set_ylabel(escape_mathtext(format_metric_title(data, metric)))
    # On a linear scale, one poor learner would hide the differences between the others.
    if metric not in LARGER_IS_BETTER_METRICS and 0 < 4 * mean.min() < mean.max():
        ax.set_yscale("log")


def _draw_differences(
    ax: Axes, data: xr.Dataset, dim: str, metric: str, styles: dict[str, dict[str, Any]]
) -> None:
    name = get_difference_name(metric)
    difference = data[name].where(data.learner != data.versus)
    half_width = compute_t_half_width(data[f"{name}_mcse"], data.n_pairs)
    half_width = half_width.where(difference.notnull())
    _draw_learners(ax, dim, difference, half_width, styles)
    ax.axhline(0, color=GREY, linewidth=0.8)
    reference_label = format_learner_label(data, data.versus.item())
    ax.set_ylabel(escape_mathtext(f"Difference from {reference_label}"))
    median_half_width, max_difference = float(half_width.median()), float(abs(difference).max())
    if 0 < 30 * median_half_width < max_difference:
        linear_limit = 10 ** np.ceil(np.log10(max(median_half_width, max_difference / 1e3)))
        ax.set_yscale("symlog", linthresh=linear_limit)
        ax.yaxis.set_major_formatter("{x:g}")
        ax.autoscale_view()  # the margins were set for a linear scale


def _draw_learners(
    ax: Axes,
    dim: str,
    means: xr.DataArray,
    half_widths: xr.DataArray,
    styles: dict[str, dict[str, Any]],
) -> None:
    """Draw `means` ± `half_widths`, both [`dim`, learner], for each learner in `styles`."""
    coordinate = means[dim]
    spacing = min(_OFFSET_POINTS, _MAX_TOTAL_OFFSET_POINTS / len(styles))
    if uses_categorical_scale(coordinate):
        spacing = max(spacing, _CATEGORY_OFFSET_POINTS / coordinate.size / len(styles))
    for index, (name, style) in enumerate(styles.items()):
        mean, half_width = means.sel(learner=name), half_widths.sel(learner=name)
        offset = spacing * (index - (len(styles) - 1) / 2)
        transform = offset_copy(ax.transData, ax.get_figure(root=True), offset, units="points")
        draw_connected_error_bars(ax, coordinate, mean, half_width, transform=transform, **style)
        # Artists with an offset transform do not update the data limits.
        for bar_end in (mean - half_width.fillna(0), mean + half_width.fillna(0)):
            ax.update_datalim(np.column_stack([get_x_positions(coordinate), bar_end]))
    configure_x_axis(ax, coordinate)
    ax.margins(x=0.1)
