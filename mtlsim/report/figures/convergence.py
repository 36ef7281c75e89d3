"""The figure of how the simulated error converges to the theory as p grows."""

from typing import Any

import xarray as xr
lazy from matplotlib.figure import Figure

from mtlsim.report.figures.marks import (
    compute_half_width,
    draw_error_bars,
    draw_refined_curve,
    has_values,
)
from mtlsim.report.figures.panel_layout import AxesArgument, FigureSize, PanelLayout
from mtlsim.report.figures.scales import configure_x_axis
from mtlsim.report.figures.style import (
    COLOURS,
    GREY,
    escape_mathtext,
    get_series_style,
    use_paper_style,
)
from mtlsim.report.labels import format_metric_label
from mtlsim.report.slices import (
    describe_omitted_tasks,
    describe_varying_axes,
    list_varying_axes,
    require_condition,
    require_seeds,
    require_theory,
    select_displayed_tasks,
    select_slice,
)
from mtlsim.report.text_format import format_estimate, format_task_label
from mtlsim.statistics.agreement import MIN_SIGNIFICANT_Z, compute_finite_size_correction

_UPPER_LIMIT_STYLE: dict[str, Any] = {
    "marker": 11,  # a caret that points down
    "markersize": 5,
    "linestyle": "none",
    "alpha": 0.6,
}
_RATE_LABELS = {"discrepancy_rate": "discrepancy", "spread_rate": "standard deviation"}


@use_paper_style
def plot_convergence(
    summary: xr.Dataset, *, ax: AxesArgument = None, figsize: FigureSize = None, **at: Any
) -> Figure:
    """Discrepancy of the test error, and its standard deviation over seeds, against p.

    The main panel has the absolute discrepancy, and the second has the standard deviation. The
    legend gives each task's fitted log-log slopes, if there are enough points.

    Parameters
    ----------
    summary, ax, figsize, **at
        As for `plot_error`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> figure = report.plot_convergence(summary, lam=1)
    >>> figure.axes[1].get_ylabel()
    'Std. deviation over seeds'
    """
    require_theory(summary)
    require_seeds(summary)
    require_condition(
        "p" in list_varying_axes(summary), "several values of p", describe_varying_axes(summary)
    )
    selected = select_slice(summary, ["p"], at)
    max_std = float(selected.data.error_spread.max())
    require_condition(max_std > 0, "errors that vary over seeds", f"error_spread = {max_std}")
    layout = PanelLayout(ax, figsize, 2)
    discrepancy_panel, std_panel = layout.axes
    p, tasks = selected.data.p, select_displayed_tasks(selected.data)
    for series_index, task in enumerate(tasks):
        style = get_series_style(series_index) | {"label": _format_legend_label(task)}
        discrepancy, half_width = abs(task.discrepancy), compute_half_width(task, task.error_mcse)
        is_significant = abs(task.discrepancy_z) >= MIN_SIGNIFICANT_Z
        draw_error_bars(
            discrepancy_panel, p, discrepancy.where(is_significant), half_width, **style
        )
        upper_limit = (discrepancy + half_width).where(~is_significant)
        discrepancy_panel.plot(p, upper_limit, color=style["color"], **_UPPER_LIMIT_STYLE)
        std_mcse = task.error_spread / (2 * task.n_seeds - 2) ** 0.5
        std_half_width = compute_half_width(task, std_mcse)
        draw_error_bars(std_panel, p, task.error_spread, std_half_width, **style)
    labels = _get_prediction_labels(layout, "error_spread_refined" in summary)
    for colour, task in zip(COLOURS, tasks, strict=False):
        if "error_refined" in task:
            predictions = [abs(compute_finite_size_correction(task))]
            if "error_spread_refined" in task:
                predictions.append(task.error_spread_refined)
            for panel, prediction, label in zip(layout.axes, predictions, labels, strict=False):
                values = prediction.where(prediction > 0)
                draw_refined_curve(panel, p, values, colour, label=label)
    discrepancy_panel.plot(
        [], [], color=GREY, label="not significant: upper end of interval", **_UPPER_LIMIT_STYLE
    )
    y_labels = "Absolute discrepancy", "Std. deviation over seeds"
    for panel, y_label in zip(layout.axes, y_labels, strict=True):
        configure_x_axis(panel, p)
        panel.set(yscale="log", ylabel=y_label)
    title = f"Convergence of the {format_metric_label(summary)} with p"
    if "n_over_p" not in summary.coords:
        title = "Discrepancy at fixed n: not a test of the O(1/p) rate, which needs fixed n/p"
    title += describe_omitted_tasks(selected.data)
    return layout.finalise_figure(title, selected.caption, selected.data)


def _get_prediction_labels(layout: PanelLayout, has_predicted_std: bool) -> tuple[str, str]:
    """Return the legend labels of the predicted curves in the discrepancy and std panels."""
    correction_label, std_label = "absolute finite-size correction", "predicted std. deviation"
    if not (layout.owns_figure and has_predicted_std):
        return correction_label, std_label
    # The panels share one legend and one line style, so one entry describes both curves.
    is_side_by_side = layout.axes[0].get_position().y0 == layout.axes[1].get_position().y0
    first, second = ("left", "right") if is_side_by_side else ("top", "bottom")
    label = f"{correction_label} ({first}), {std_label} ({second})"
    return label, label


def _format_legend_label(task: xr.Dataset) -> str:
    """Return the label of `task`, followed by its fitted log-log slopes against p."""
    slopes = [
        f"{format_estimate(task[name], task[f'{name}_se'])} ({label})"
        for name, label in _RATE_LABELS.items()
        if has_values(task, name)
    ]
    task_label = escape_mathtext(format_task_label(task))
    return f"{task_label}: slope {', '.join(slopes)}" if slopes else task_label
