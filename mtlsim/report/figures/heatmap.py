"""A heatmap of any variable of a summary or a comparison, over two of its axes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
lazy from matplotlib.colors import CenteredNorm, ListedColormap, Normalize
lazy from matplotlib.figure import Figure

from mtlsim.core.errors import InputError
from mtlsim.report.comparison import describe_worst_task, drop_seeds, to_summary_layout
from mtlsim.report.figures.panel_layout import AxesArgument, FigureSize, PanelLayout
from mtlsim.report.figures.style import COLOURS, escape_mathtext, use_paper_style
from mtlsim.report.slices import (
    find_index,
    is_categorical,
    select_evenly_spaced_indices,
    select_main_task,
    select_requested_reduction,
    select_slice,
)
from mtlsim.report.text_format import (
    format_axis_label,
    format_coordinates,
    format_number,
    format_task_label,
)
from mtlsim.study.metadata import StudyMetadata
from mtlsim.study.spec import to_dimension_name
from mtlsim.summary.reductions import REDUCTION_DIMENSION, drop_reductions
from mtlsim.summary.tables import get_cell_dims

_MAX_NUMERIC_TICKS = 7
_TITLES = {"verdict": "Verdict on the theory", "sharing_verdict": "Verdict on transfer"}
# For each variable of codes: the label and the colour index of each code, in ascending order.
_CODES = {
    "verdict": {
        0: ("not significant", 0),
        1: ("finite-size bias", 2),
        2: ("theory fails", 1),
        3: ("inconclusive", 4),
    },
    "sharing_verdict": {-1: ("negative", 1), 0: ("not significant", 4), 1: ("positive", 0)},
}


@use_paper_style
def plot_heatmap(
    data: xr.Dataset,
    variable: str,
    x: str | None = None,
    y: str | None = None,
    *,
    ax: AxesArgument = None,
    figsize: FigureSize = None,
    **at: Any,
) -> Figure:
    """One variable of a summary or a comparison, over two of its axes.

    A variable of both signs gets a colour scale that is centred on zero. NaN is blank.

    Parameters
    ----------
    data : xarray.Dataset
        A summary or a comparison, or a selection from it that keeps its dimensions.
    variable : str
        A statistic in `data`, such as ``"error_mean"``, ``"verdict"`` or ``"auc_difference"``.
    x, y : str, optional
        Two dimensions of `variable`, which may be ``"task"`` or ``"learner"``. By default they are
        its longest axes of the grid.
    ax, figsize, **at
        As for `plot_error`. `at` also fixes ``bound``, ``label``, ``learner`` and ``versus``.
        ``versus`` defaults to the first learner, and ``learner`` to the first that is not
        subtracted.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> figure = report.plot_heatmap(summary, "gain_matched", x="lam", y="beta", task="mean")
    >>> figure = report.plot_heatmap(comparison, "difference", x="n", y="beta", learner="alone")
    >>> figure.axes[0].get_xlabel()
    'Samples, n'
    """
    data = drop_seeds(data)
    names = [str(name) for name in data if REDUCTION_DIMENSION not in data[name].dims]
    if variable not in names:
        raise InputError(f"variable is {variable!r}; use one of {', '.join(sorted(names))}.")
    title = _TITLES.get(variable) or data[variable].attrs.get("long_name", variable).replace(
        "`", ""
    )
    grid = to_summary_layout(data) if "versus" in data.dims else data
    x, y = _choose_axes(data[variable], get_cell_dims(grid), x, y)
    if fixed_dims := sorted({x, y} & at.keys()):
        raise InputError(f"{fixed_dims[0]} is an axis of the heatmap, so it cannot also be fixed.")
    if "task" in (x, y):
        data, grid = drop_reductions(data), drop_reductions(grid)
    other_dims = {*data[variable].dims} - {*get_cell_dims(grid), "task", x, y}
    grid_selection = {key: value for key, value in at.items() if key not in other_dims}
    selected = select_slice(grid, [x, y], grid_selection)
    data = select_requested_reduction(data, at.get("task"))
    if variable not in data:
        raise InputError(
            f"variable is {variable!r}, which has no reduction over tasks. Use task=0."
        )

    dims = [str(dim) for dim in data[variable].dims if dim not in (x, y)]
    task = select_main_task(selected.data)
    others = _choose_other_values(data[variable], [dim for dim in dims if dim in other_dims], at)
    coordinates = {dim: task[dim].item() for dim in dims if dim not in other_dims}
    values = data[variable].sel(coordinates | others).transpose(y, x).compute()

    layout = PanelLayout(ax, figsize, 1)
    _draw_heatmap(layout, values)
    metrics = ["auc", *StudyMetadata.from_attrs(data.attrs).metrics]
    metrics = [name for name in dict.fromkeys(metrics) if variable.startswith(f"{name}_")]
    parts = [
        format_task_label(task) + describe_worst_task(task, metrics) if "task" in dims else "",
        format_coordinates(others),
        format_coordinates({dim: coordinates[dim] for dim in coordinates if dim != "task"}),
    ]
    caption = ", ".join(filter(None, parts))
    return layout.finalise_figure(title, caption, selected.data, has_error_bars=False)


def _choose_axes(
    values: xr.DataArray, cell_dims: list[str], x: str | None, y: str | None
) -> tuple[str, str]:
    """Return `x` and `y` as dimensions of `values`. None becomes the longest unused grid axis."""
    dims = [str(dim) for dim in values.dims]
    x, y = (axis and to_dimension_name(axis) for axis in (x, y))
    unused_dims = [dim for dim in cell_dims if dim in dims and dim not in (x, y)]
    defaults = iter(sorted(unused_dims, key=lambda dim: -values.sizes[dim]))
    x = x or next(defaults, "")
    y = y or next(defaults, "")
    if x == y or not {x, y} <= {*dims}:
        raise InputError(
            f"x is {x!r} and y is {y!r}; use two different dimensions of {values.name}: "
            f"{', '.join(dims)}."
        )
    return x, y


def _choose_other_values(
    values: xr.DataArray, dims: list[str], selection: Mapping[str, Any]
) -> dict[str, Any]:
    """Return a value on each of `dims`, which are neither axes of the grid nor `task`."""
    chosen = {}
    for dim in dims:
        options = values[dim].values.tolist()
        if dim == "learner" and "versus" in values.dims:
            versus = selection.get("versus", values.versus.values[0])
            options = [name for name in options if name != versus] or options
        if dim in selection:
            options = [values[dim].values[find_index(values[dim], selection[dim])].item()]
        chosen[dim] = options[0]
    return chosen


def _draw_heatmap(layout: PanelLayout, values: xr.DataArray) -> None:
    """Draw `values` [y, x] with one rectangle of equal size for each entry, and a colour bar."""
    (panel,), name = layout.axes, str(values.name)
    style: dict[str, Any] = {"cmap": "viridis"}
    if codes := _CODES.get(name):
        colours = ListedColormap([COLOURS[index] for _, index in codes.values()])
        style = {"cmap": colours, "norm": Normalize(min(codes) - 0.5, max(codes) + 0.5)}
    elif (values < 0).any() and (values > 0).any():
        style = {"cmap": "RdBu", "norm": CenteredNorm()}
    y_edges, x_edges = (np.arange(size + 1) - 0.5 for size in values.shape)
    mesh = panel.pcolormesh(x_edges, y_edges, values.values, edgecolors="face", lw=0.2, **style)
    colour_bar = layout.figure.colorbar(mesh, ax=panel)
    if codes:
        colour_bar.set_ticks(list(codes), labels=[label for label, _ in codes.values()])
    else:
        colour_bar.set_label(escape_mathtext(name.replace("_", " ")))
    for axis, dim in zip((panel.yaxis, panel.xaxis), values.dims, strict=True):
        coordinate = values[dim]
        max_tick_count = coordinate.size if is_categorical(coordinate) else _MAX_NUMERIC_TICKS
        ticks = select_evenly_spaced_indices(coordinate.size, max_tick_count)
        labels = [escape_mathtext(format_number(value)) for value in coordinate.values[ticks]]
        axis.set_ticks(ticks, labels)
        axis.set_label_text(escape_mathtext(format_axis_label(str(dim))))
