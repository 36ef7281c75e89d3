"""The figure that sets the theories of several learners side by side."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
lazy from matplotlib.figure import Figure

from mtlsim.core.errors import InputError
from mtlsim.core.paths import LSSVM_LEARNER_NAME
from mtlsim.report.figures.error_curves import draw_bayes_error
from mtlsim.report.figures.marks import draw_curve, draw_simulated_errors
from mtlsim.report.figures.panel_layout import AxesArgument, FigureSize, PanelLayout
from mtlsim.report.figures.scales import (
    configure_error_axis,
    configure_x_axis,
    uses_categorical_scale,
)
from mtlsim.report.figures.style import GREY, escape_mathtext, get_series_style, use_paper_style
from mtlsim.report.hyperparameters import get_learner_name, list_hyperparameters
from mtlsim.report.labels import format_learner_label, format_metric_title
from mtlsim.report.slices import (
    DatasetSlice,
    choose_main_axis,
    require_condition,
    select_main_task,
    select_slice,
    uses_oracle_threshold,
)
from mtlsim.report.text_format import format_axis_name, format_task_label
from mtlsim.summary.tables import get_cell_dims


@use_paper_style
def plot_theories(
    summaries: Sequence[xr.Dataset],
    x: str | None = None,
    *,
    ax: AxesArgument = None,
    figsize: FigureSize = None,
    **at: Any,
) -> Figure:
    """Test error of the target task for each learner, predicted (lines) and simulated (markers).

    It has one panel. Each learner uses its own best values of the hyperparameters that are not
    drawn or fixed, and the legend gives those on which the learners differ.

    Parameters
    ----------
    summaries : sequence of xarray.Dataset
        Summaries of one study, from `mtlsim.open_summary` with or without ``learner``.
    x : str, optional
        An axis that all of `summaries` have. The default is λ if it varies, or else the longest.
    ax, figsize, **at
        As for `plot_error`. A hyperparameter in `at` applies to the learners that have it.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> alone = mtlsim.open_summary("small", learner="alone")
    >>> report.plot_theories([summary, alone], x="beta").axes[0].get_xlabel()
    'Similarity, β'
    """
    if isinstance(summaries, xr.Dataset | Mapping):
        raise InputError(f"summaries is a {type(summaries).__name__}; pass a list of summaries.")
    summaries = [item for item in summaries if "error_theory" in item or "error_mean" in item]
    require_condition(len(summaries) > 1, "two or more learners", f"{len(summaries)}")
    x_dim = _choose_common_axis(summaries, x)
    all_hyperparameters = {name for item in summaries for name in list_hyperparameters(item)}
    slices = []
    for summary in summaries:
        unused_keys = all_hyperparameters - {*list_hyperparameters(summary)}
        selection = {key: value for key, value in at.items() if key not in unused_keys}
        selection.setdefault("task", select_main_task(summaries[0]).task.item())
        slices.append(select_slice(summary, [x_dim], selection, pointwise_best_lambda=True))
    tasks = [select_main_task(selected.data) for selected in slices]
    coordinate = _join_coordinates([task[x_dim] for task in tasks])
    common_caption, notes = _split_captions(slices)

    layout = PanelLayout(ax, figsize, 1)
    (panel,) = layout.axes
    if any("error_theory" in task for task in tasks):
        panel.plot([], [], color=GREY, linewidth=1.1, label="theory")
    for series_index, (task, note) in enumerate(zip(tasks, notes, strict=True)):
        style = get_series_style(series_index) | {"label": _format_legend_label(task, note)}
        if "error_theory" in task:
            draw_curve(panel, task[x_dim], task.error_theory, color=style["color"])
        if "error_mean" in task:
            draw_simulated_errors(panel, task[x_dim], task, **style)
        else:
            panel.plot([], [], color=style["color"], label=style["label"])
    draw_bayes_error(panel, tasks[0][x_dim], tasks[0])
    configure_x_axis(panel, coordinate)
    configure_error_axis(panel, tasks[0])
    title = f"{format_metric_title(tasks[0])} of each learner against {format_axis_name(x_dim)}"
    caption = ", ".join(filter(None, [format_task_label(tasks[0]), common_caption]))
    return layout.finalise_figure(title, caption, tasks[0].assign_attrs(learner=None))


def _choose_common_axis(summaries: Sequence[xr.Dataset], requested: str | None) -> str:
    """Return the `requested` axis, or the default among those that all `summaries` have."""
    if requested is not None:
        (dim,) = {choose_main_axis(summary, requested) for summary in summaries}
        return dim
    sizes = {
        dim: min(summary.sizes.get(dim, 0) for summary in summaries)
        for dim in get_cell_dims(summaries[0])
    }
    require_condition(any(sizes.values()), "an axis that all learners have")
    return "lam" if sizes.get("lam", 0) > 1 else max(sizes, key=lambda dim: sizes[dim])


def _join_coordinates(coordinates: Sequence[xr.DataArray]) -> xr.DataArray:
    """Return the values of one axis in any of `coordinates`, of which each learner has one."""
    first, name = coordinates[0], coordinates[0].name
    if all(np.array_equal(first, other) for other in coordinates):
        return first
    # A category is drawn at its index, which would differ between the learners.
    is_numeric = not any(map(uses_categorical_scale, coordinates))
    require_condition(is_numeric, f"the same values of {name} for each learner")
    return xr.DataArray(np.unique(np.concatenate(coordinates)), name=name)


def _split_captions(slices: Sequence[DatasetSlice]) -> tuple[str, list[str]]:
    """Return the part of the caption that all `slices` share, and the remainder of each."""
    parts = [selected.caption.split(", ") for selected in slices]
    common = [part for part in parts[0] if all(part in other for other in parts)]
    return ", ".join(common), [", ".join(p for p in own if p not in common) for own in parts]


def _format_legend_label(task: xr.Dataset, note: str) -> str:
    name = get_learner_name(task)
    label = format_learner_label(task, name or LSSVM_LEARNER_NAME)
    if not name and uses_oracle_threshold(task):
        label += " (oracle threshold)"
    # The leading space keeps a label that starts with an underscore in the legend.
    return " " + escape_mathtext(f"{label}: {note}" if note else label)
