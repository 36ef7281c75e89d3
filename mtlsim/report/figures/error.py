"""Figures of the test error along one axis, simulated and predicted."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import xarray as xr
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from mtlsim.core.errors import InputError
from mtlsim.data.setting import parse_scale_axis
from mtlsim.report.comparison import describe_worst_task
from mtlsim.report.figures.error_curves import draw_bias_and_variance, draw_errors, draw_metric
from mtlsim.report.figures.panel_layout import AxesArgument, FigureSize, PanelLayout
from mtlsim.report.figures.scales import get_x_positions
from mtlsim.report.figures.style import COLOURS, escape_mathtext, use_paper_style
from mtlsim.report.hyperparameters import (
    describe_best_value,
    get_main_hyperparameter,
    get_selection_error,
)
from mtlsim.report.labels import format_metric_label, format_metric_title
from mtlsim.report.slices import (
    choose_main_axis,
    describe_omitted_tasks,
    describe_varying_axes,
    is_categorical,
    list_varying_axes,
    require_condition,
    require_errors,
    select_displayed_tasks,
    select_main_task,
    select_slice,
)
from mtlsim.report.text_format import (
    format_axis_name,
    format_coordinates,
    format_number,
    format_task_label,
)
from mtlsim.summary.tables import get_cell_dims


@use_paper_style
def plot_error(
    summary: xr.Dataset,
    metric: str = "error",
    *,
    x: str | None = None,
    baselines: bool = True,
    ax: AxesArgument = None,
    figsize: FigureSize = None,
    **at: Any,
) -> Figure:
    """Test error of each task against λ, predicted (lines) and simulated (markers).

    This is Fig. 2 of Tiomoko, Louart and Couillet. There is one panel for each of up to four tasks.
    The main panel shows the target task: the one in `focus`, or else the one with the fewest
    samples. If λ is fixed, the longest axis replaces it. For a learner's summary, the learner's
    own grid axis replaces it.

    Parameters
    ----------
    summary : xarray.Dataset
        From `mtlsim.open_summary` or `mtlsim.summarise`, or a selection from it.
    metric : str
        ``"error"``, or one of the study's metrics. A metric has no prediction and no baselines.
    x : str, optional
        The axis to draw. Along another axis than λ, each point uses the λ with the lowest predicted
        error (simulated error, without a theory), unless `at` or `focus` fixes λ.
    baselines : bool
        Whether to draw the single-task baselines, the Bayes error, and the errors with optimal
        labels and with self-tuning, if the study has them.
    ax : Axes or sequence of Axes, optional
        Existing axes to draw on: one for each panel, or a single one for the main panel only.
    figsize : float or (float, float), optional
        The width of a new figure, or its width and height, in inches. The default width is 7.
    **at
        The task (an index, ``"mean"`` or ``"max"``), and the values of the axes that are not
        shown. The default is the study's `focus`.

    Returns
    -------
    matplotlib.figure.Figure
        A new figure, or the one that contains `ax`.

    Examples
    --------
    >>> figure = report.plot_error(summary, p=8, beta=0.9, task=1, baselines=False, figsize=3.25)
    >>> figure.savefig("error.pdf")
    """
    require_errors(summary)
    _validate_metric(summary, metric)
    draw = partial(draw_errors, include_baselines=baselines)
    if metric != "error":
        draw = partial(draw_metric, metric=metric)
    subject = format_metric_title(summary, metric)
    return _plot_tasks(summary, draw, subject, metric, x, ax, figsize, at)


@use_paper_style
def plot_bias_variance(
    summary: xr.Dataset,
    x: str | None = None,
    *,
    ax: AxesArgument = None,
    figsize: FigureSize = None,
    **at: Any,
) -> Figure:
    """Predicted squared bias, variance and noise of each task, their sum, and the simulated MSE.

    It has the panels of `plot_error`, and needs a study with ``model: regression``.

    Parameters
    ----------
    summary, x, ax, figsize, **at
        As for `plot_error`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> grid = {"p": 20, "n_0": [10, 40, 160], "n_1": 20, "lambda": 1, "gamma": 10, "seed": 0}
    >>> regression = mtlsim.predict({"data": {"model": "regression", "beta": 0.8}, "grid": grid})
    >>> report.plot_bias_variance(mtlsim.summarise(regression), x="n_0").axes[0].get_ylabel()
    'Test MSE'
    """
    require_condition("variance_theory" in summary, "model: regression", "no variance_theory")
    subject = "Bias and variance"
    return _plot_tasks(summary, draw_bias_and_variance, subject, "error", x, ax, figsize, at)


@use_paper_style
def plot_other_axes(
    summary: xr.Dataset,
    *,
    baselines: bool = True,
    ax: AxesArgument = None,
    figsize: FigureSize = None,
    **at: Any,
) -> Figure:
    """Test error of the target task along each of the study's other axes.

    There is one panel for each axis that varies, except the axis of `plot_error`. The main panel
    is the first. Unless `at` fixes λ, each point uses the λ with the lowest predicted error.

    Parameters
    ----------
    summary, baselines, ax, figsize, **at
        As for `plot_error`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> figure = report.plot_other_axes(summary, task=1)
    >>> figure.axes[0].get_xlabel()
    'Features, p'
    """
    require_errors(summary)
    x_dims = [dim for dim in list_varying_axes(summary) if dim != choose_main_axis(summary)]
    require_condition(x_dims, "two axes that vary", describe_varying_axes(summary))
    at = {"task": select_main_task(summary).task.item()} | at
    base_cell = select_slice(summary, [], at, pointwise_best_lambda=True)
    selection = {dim: base_cell.data[dim].item() for dim in x_dims} | at
    curves = [
        select_slice(summary, [dim], selection, pointwise_best_lambda=True).data for dim in x_dims
    ]
    layout = PanelLayout(ax, figsize, len(x_dims))
    for panel, dim, data in zip(layout.axes, x_dims, curves, strict=True):
        draw_errors(panel, data[dim], data.isel(task=0), baselines)
    task_label = format_task_label(base_cell.data.isel(task=0))
    title = f"{format_metric_title(summary)} of {task_label} along each axis"
    caption = f"Other axes fixed at {base_cell.caption}"
    if (main_dim := get_main_hyperparameter(summary)) and any(
        data[main_dim].ndim for data in curves
    ):
        dims = [dim for dim in get_cell_dims(summary) if dim != main_dim]
        coordinates = {dim: base_cell.data[dim] for dim in dims}
        caption = (
            f"Other axes fixed at {format_coordinates(coordinates)}; "
            f"{format_axis_name(main_dim)} retuned at each point"
        )
    return layout.finalise_figure(title, caption, base_cell.data)


def _plot_tasks(
    summary: xr.Dataset,
    draw: Callable[[Axes, xr.DataArray, xr.Dataset], None],
    subject: str,
    metric: str,
    x: str | None,
    ax: AxesArgument,
    figsize: FigureSize,
    selection: Mapping[str, Any],
) -> Figure:
    """Return a figure of `subject` against `x`, in which `draw` fills one panel for each task."""
    x_dim = choose_main_axis(summary, x)
    selected = select_slice(summary, [x_dim], selection, pointwise_best_lambda=True)
    tasks = select_displayed_tasks(selected.data)
    main_task = select_main_task(selected.data).task.item()
    main_panel_index = [task.task.item() for task in tasks].index(main_task)
    layout = PanelLayout(ax, figsize, len(tasks), main_panel_index)
    is_tunable = x_dim == get_main_hyperparameter(summary) or parse_scale_axis(x_dim)
    for panel, task in zip(layout.axes, tasks, strict=True):
        draw(panel, task[x_dim], task)
        if is_tunable and task[x_dim].size > 1:
            _draw_best_value(panel, task[x_dim], task, metric)
        panel_title, sample_count = format_task_label(task), task.n_samples.sum("label")
        if not sample_count.ndim and not is_categorical(task.task):
            panel_title += f": {format_number(sample_count)} samples"
        panel.set_title(escape_mathtext(panel_title))
    subject += describe_worst_task(selected.data, [metric])
    title = f"{subject} against {format_axis_name(x_dim)}{describe_omitted_tasks(selected.data)}"
    return layout.finalise_figure(title, selected.caption, selected.data)


def _draw_best_value(ax: Axes, coordinate: xr.DataArray, task: xr.Dataset, metric: str) -> None:
    """Draw a vertical line at the value of `coordinate` with the lowest error in `task`."""
    if not (error := get_selection_error(task)).min() < math.inf:
        return
    label = escape_mathtext(describe_best_value(task, str(coordinate.name)))
    if metric != "error":
        label += f", by {format_metric_label(task)}"
    position = get_x_positions(coordinate)[error.values.argmin()]
    ax.axvline(position, color=COLOURS[5], linewidth=0.8, zorder=1, label=label)


def _validate_metric(summary: xr.Dataset, metric: str) -> None:
    """Raise InputError unless `summary` has a mean of `metric` for each cell and task."""
    dims = {*get_cell_dims(summary), *summary.task.dims} if "task" in summary.coords else set()
    metrics = [
        name
        for name in (str(name).removesuffix("_mean") for name in summary)
        if f"{name}_mean" in summary and f"{name}_mcse" in summary
        if set(summary[f"{name}_mean"].dims) == dims
    ]
    if metric not in (metrics := list(dict.fromkeys(["error", *metrics]))):
        raise InputError(f"metric is {metric!r}; use one of {', '.join(metrics)}.")
