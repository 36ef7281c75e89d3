"""The scale, ticks and label of a panel's axes."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes
lazy from matplotlib.ticker import AutoLocator, FixedLocator, LogLocator, MaxNLocator, NullLocator

from mtlsim.report.figures.style import escape_mathtext
from mtlsim.report.labels import format_metric_title, is_regression
from mtlsim.report.slices import is_categorical
from mtlsim.report.text_format import format_axis_label, format_number

_MAX_LINEAR_MSE_RATIO = 10


def uses_categorical_scale(coordinate: xr.DataArray) -> bool:
    """Return whether each value of `coordinate` gets its own labelled tick."""
    return is_categorical(coordinate) or coordinate.size == 1


def get_x_positions(coordinate: xr.DataArray) -> np.ndarray:
    """Return the x position of each value of `coordinate`: its index, on a categorical scale."""
    return np.arange(coordinate.size) if uses_categorical_scale(coordinate) else coordinate.values


def configure_x_axis(ax: Axes, coordinate: xr.DataArray, x_label: str = "") -> None:
    """Set the label, limits and scale of the x axis of `ax` for the values of `coordinate`."""
    positions = get_x_positions(coordinate)
    ax.set_xlabel(escape_mathtext(x_label or format_axis_label(str(coordinate.name))))
    # The limits span the grid even if only one value has results, as in an unfinished run.
    ax.update_datalim(np.outer(positions, [1, 1]), updatey=False)
    ax.autoscale_view(scaley=False)
    if uses_categorical_scale(coordinate):
        labels = [escape_mathtext(format_number(value, 4)) for value in coordinate.values]
        ax.set_xticks(positions, labels)
        ax.set_xlim(-0.5, coordinate.size - 0.5)
    elif _is_log_spaced(positions):
        ax.set_xscale("log")
    elif coordinate.dtype.kind in "iu":
        ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))


def configure_error_axis(ax: Axes, data: xr.Dataset) -> None:
    """Set the label and the scale of the y axis of `ax`, once it has the errors of `data`."""
    ax.set_ylabel(format_metric_title(data))
    values = np.concatenate([np.ravel(line.get_ydata()).astype(float) for line in ax.lines])
    if needs_log_scale(data, values):
        ax.set_yscale("log")


def needs_log_scale(data: xr.Dataset, errors: ArrayLike) -> bool:
    """Return whether `errors`, which are from `data`, are MSEs that a linear scale would hide.

    Unlike an error rate, an MSE is unbounded: without regularisation it diverges at n = p.
    """
    values = np.ravel(errors)
    values = values[np.isfinite(values) & (values > 0)]
    has_wide_range = values.size > 0 and values.max() > _MAX_LINEAR_MSE_RATIO * values.min()
    return is_regression(data) and bool(has_wide_range)


def widen_degenerate_x_axis(ax: Axes) -> None:
    """Widen the x limits of `ax` if its values differ only by rounding, as symmetric tasks' do."""
    low, high = ax.dataLim.intervalx
    if 0 < high - low < 1e-4 * abs(high):
        ax.set_xlim(low - 0.05 * abs(low), high + 0.05 * abs(high))


def _is_log_spaced(values: np.ndarray) -> bool:
    """Return whether `values` are positive, unevenly spaced, and span a factor of 8 or more."""
    if values.min() <= 0 or values.max() < 8 * values.min():
        return False
    return len(values) == 2 or not np.allclose(np.diff(values), values[1] - values[0], rtol=0.1)


def configure_log_ticks(ax: Axes) -> None:
    """Choose the ticks of each logarithmic axis of `ax` from its final limits."""
    for axis in (ax.xaxis, ax.yaxis):
        if axis.get_scale() != "log":
            continue
        low, high = sorted(axis.get_view_interval())
        axis.set_minor_locator(NullLocator())
        if high < 300 * low:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        # Powers of ten are slow to typeset, so only long numbers use them.
        if high < 300 * low or (low > 1e-5 and high < 1e5):
            axis.set_major_formatter("{x:g}")


def fix_linear_tick_counts(ax: Axes, x_bin_count: int, y_bin_count: int) -> None:
    """Limit the tick intervals on the linear axes of `ax` to `x_bin_count` and `y_bin_count`.

    By default the ticks depend on the panel's size. Their labels could then get longer after the
    layout is computed, and push the axis label off the figure.
    """
    for axis, bin_count in ((ax.xaxis, x_bin_count), (ax.yaxis, y_bin_count)):
        if isinstance(locator := axis.get_major_locator(), AutoLocator):
            locator.set_params(nbins=bin_count, min_n_ticks=3)


def rotate_crowded_labels(ax: Axes, panel_pixels: float) -> None:
    """Slant the category labels of `ax` if they would overlap in a width of `panel_pixels`."""
    if not isinstance(ax.xaxis.get_major_locator(), FixedLocator):
        return
    labels = ax.get_xticklabels()
    if len(labels) * max(label.get_window_extent().width for label in labels) > panel_pixels:
        for label in labels:
            label.set(rotation=35, horizontalalignment="right", rotation_mode="anchor")
