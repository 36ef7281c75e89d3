"""The figure of each class's error."""

from typing import Any

import xarray as xr
lazy from matplotlib.figure import Figure

from mtlsim.report.figures.marks import compute_mean_and_half_width, draw_curve, draw_error_bars
from mtlsim.report.figures.panel_layout import AxesArgument, FigureSize, PanelLayout
from mtlsim.report.figures.scales import configure_x_axis, get_x_positions
from mtlsim.report.figures.style import GREY, escape_mathtext, get_series_style, use_paper_style
from mtlsim.report.slices import (
    describe_omitted_tasks,
    require_condition,
    select_displayed_tasks,
    select_slice,
)
from mtlsim.report.text_format import format_task_label

_TASK_SPACING = 0.12  # between the tasks' markers, as a fraction of that between classes


@use_paper_style
def plot_class_errors(
    summary: xr.Dataset, *, ax: AxesArgument = None, figsize: FigureSize = None, **at: Any
) -> Figure:
    """Test error of each class in one cell, predicted (lines) and simulated (markers).

    It has one panel, with up to four tasks, and needs a study with more than two classes.

    Parameters
    ----------
    summary, ax, figsize, **at
        As for `plot_error`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> grid = {"p": 20, "n": 120, "beta": 0.8, "lambda": [0.1, 1], "gamma": 1, "seed": 0}
    >>> classes = mtlsim.predict({"data": {"model": "gaussian", "classes": 3}, "grid": grid})
    >>> report.plot_class_errors(mtlsim.summarise(classes), lam=1).axes[0].get_xlabel()
    'Class'
    """
    has_errors = "class_error_mean" in summary or "class_error_theory" in summary
    require_condition(has_errors, "more than two classes", "no class_error_mean")
    selected, layout = select_slice(summary, [], at), PanelLayout(ax, figsize, 1)
    (panel,), tasks = layout.axes, select_displayed_tasks(selected.data)
    classes = selected.data.label.astype(str)
    if has_theory := "class_error_theory" in selected.data:
        panel.plot([], [], color=GREY, linewidth=1.1, label="theory")
    for series_index, task in enumerate(tasks):
        style = get_series_style(series_index) | {"label": escape_mathtext(format_task_label(task))}
        if has_theory:
            draw_curve(panel, classes, task.class_error_theory, color=style["color"])
        if "class_error_mean" in task:
            x = get_x_positions(classes) + _TASK_SPACING * (series_index - (len(tasks) - 1) / 2)
            draw_error_bars(panel, x, *compute_mean_and_half_width(task, "class_error"), **style)
        else:
            panel.plot([], [], color=style["color"], label=style["label"])
    configure_x_axis(panel, classes, "Class")
    panel.set_ylabel("Test error")
    panel.set_ylim(bottom=0)
    title = f"Test error of each class{describe_omitted_tasks(selected.data)}"
    return layout.finalise_figure(title, selected.caption, selected.data)
