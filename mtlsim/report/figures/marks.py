"""Error bars and curves. Markers show simulated means, and bars their 95% intervals."""

from typing import Any

import numpy as np
import xarray as xr
lazy from matplotlib.axes import Axes
lazy from matplotlib.container import ErrorbarContainer

from mtlsim.report.figures.scales import get_x_positions, uses_categorical_scale
from mtlsim.report.figures.style import GREY
from mtlsim.statistics.sampling_error import compute_t_half_width

_MARKER_STYLE: dict[str, Any] = {
    "markersize": 3,
    "elinewidth": 0.8,
    "markeredgewidth": 0.7,
    "linestyle": "none",
}
_REFINED_STYLE: dict[str, Any] = {"linestyle": (0, (4, 1.5)), "linewidth": 1}


def has_values(data: xr.Dataset, name: str) -> bool:
    """Return whether `data` has the variable `name` with any value that is not NaN."""
    return name in data and bool(data[name].count())


def compute_half_width(data: xr.Dataset, mcse: xr.DataArray) -> xr.DataArray:
    """Return the half-width of a 95% interval from the standard error `mcse` and `data.n_seeds`."""
    seed_count = data.n_seeds.max([dim for dim in data.n_seeds.dims if dim not in mcse.dims])
    return compute_t_half_width(mcse, seed_count)


def compute_mean_and_half_width(data: xr.Dataset, name: str) -> tuple[xr.DataArray, xr.DataArray]:
    """Return `data["<name>_mean"]` and the half-width of its 95% interval."""
    return data[f"{name}_mean"], compute_half_width(data, data[f"{name}_mcse"])


def draw_error_bars(
    ax: Axes, x: Any, mean: Any, half_width: Any, **style: Any
) -> ErrorbarContainer:
    """Draw a marker at each (`x`, `mean`), with a bar of ± `half_width`."""
    x, mean, half_width = map(np.ravel, (x, mean, half_width))
    return ax.errorbar(x, mean, half_width, **(_MARKER_STYLE | style))


def draw_connected_error_bars(
    ax: Axes, coordinate: xr.DataArray, mean: Any, half_width: Any, **style: Any
) -> None:
    """Draw error bars along `coordinate`, connected by a line unless its values are categories."""
    linestyle = "none" if uses_categorical_scale(coordinate) else "-"
    x = get_x_positions(coordinate)
    draw_error_bars(ax, x, mean, half_width, linestyle=linestyle, linewidth=0.8, **style)


def draw_simulated_errors(
    ax: Axes, coordinate: xr.DataArray, data: xr.Dataset, **style: Any
) -> None:
    """Draw the simulated errors in `data`, connected only if it has no theory to draw as a line."""
    estimate = compute_mean_and_half_width(data, "error")
    if "error_theory" in data:
        draw_error_bars(ax, get_x_positions(coordinate), *estimate, **style)
    else:
        draw_connected_error_bars(ax, coordinate, *estimate, **style)


def draw_curve(ax: Axes, coordinate: xr.DataArray, values: xr.DataArray, **style: Any) -> None:
    """Draw `values` against `coordinate`: a line, or a horizontal segment for each category."""
    x, y = get_x_positions(coordinate), np.broadcast_to(values, coordinate.shape)
    if uses_categorical_scale(coordinate):
        x, y = np.add.outer(x, [-0.35, 0.35, np.nan]).ravel(), np.repeat(y, 3)
    style.setdefault("linewidth", 1.1)
    ax.plot(x, y, **style)


def draw_refined_curve(
    ax: Axes,
    coordinate: xr.DataArray,
    values: xr.DataArray | None,
    colour: str,
    legend_colour: str = GREY,
    label: str = "corrected theory",
) -> None:
    """Draw the finite-size-corrected prediction `values`, unless it is None or all NaN."""
    if values is not None and values.count():
        draw_curve(ax, coordinate, values, color=colour, **_REFINED_STYLE)
        ax.plot([], [], color=legend_colour, label=label, **_REFINED_STYLE)


def draw_identity_line(ax: Axes) -> None:
    """Draw y = x across the current x limits of `ax`."""
    x_limits = ax.get_xlim()
    ax.set_autoscalex_on(False)
    ax.plot(x_limits, x_limits, color=GREY, linewidth=0.8, zorder=1)
