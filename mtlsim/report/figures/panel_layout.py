"""The panels, title and legend of a figure, either new or on the caller's axes."""

import math
import re
import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
lazy from matplotlib.axes import Axes
lazy from matplotlib.backends.backend_agg import FigureCanvasAgg
lazy from matplotlib.figure import Figure
lazy from matplotlib.legend import Legend
lazy from matplotlib.text import Text

from mtlsim.core.errors import InputError
from mtlsim.report.figures.scales import (
    configure_log_ticks,
    fix_linear_tick_counts,
    rotate_crowded_labels,
)
from mtlsim.report.figures.style import escape_mathtext
from mtlsim.report.hyperparameters import get_learner_name
from mtlsim.report.labels import format_learner_label
from mtlsim.report.text_format import describe_seed_counts, format_count
lazy from mtlsim.report.figures.paper_figure import PaperFigure

type AxesArgument = Axes | Sequence[Axes] | np.ndarray | None
type FigureSize = float | tuple[float, float] | None

_DEFAULT_WIDTH_INCHES = 7.0
_MIN_TWO_COLUMN_INCHES = 5.0
_Y_AXIS_INCHES = 0.6  # the part of a panel's width that its y label and ticks take
_ANNOTATION_POINTS = 6.8  # font size of the title and legend on the caller's axes
_MAX_LABEL_LENGTH = 48  # characters in a line of a legend label
_LEGEND_STYLE: dict[str, Any] = {
    "handlelength": 1.6,
    "handletextpad": 0.4,
    "columnspacing": 0.8,
    "labelspacing": 0.2,
    "borderaxespad": 0.2,
    "borderpad": 0.2,
    "edgecolor": "none",
    "framealpha": 1,
}


class PanelLayout:
    """The `panel_count` panels of a figure, in `axes`.

    If `ax` is None, they are in a new figure of size `figsize`. If `ax` is a single Axes, it is the
    panel at `main_panel_index`, and the other panels are drawn on a discarded figure.
    """

    def __init__(
        self, ax: AxesArgument, figsize: FigureSize, panel_count: int, main_panel_index: int = 0
    ) -> None:
        self.owns_figure = ax is None
        self._width, self._height = _parse_figsize(figsize)
        if ax is None:
            self._column_count = self._choose_column_count(panel_count)
            self._row_count = math.ceil(panel_count / self._column_count)
            self.figure: Figure = PaperFigure(layout="constrained")
            FigureCanvasAgg(self.figure)  # one renderer then caches all text measurements
            grid = self.figure.add_gridspec(self._row_count, self._column_count)
            self.axes = [self.figure.add_subplot(grid[index]) for index in range(panel_count)]
            self.visible_axes = self.axes
            return
        if figsize is not None:
            raise InputError(f"figsize is {figsize!r}, but ax is also given. Pass one, not both.")
        self.visible_axes = self.axes = list(np.ravel(np.array(ax, object)))
        are_axes = all(isinstance(panel, Axes) for panel in self.axes)
        if len(self.axes) not in (1, panel_count) or not are_axes:
            received = f"{len(self.axes)} Axes" if are_axes else repr(ax)
            raise InputError(
                f"ax is {received}, but this figure has {format_count(panel_count, 'panel')}. "
                "Pass one matplotlib Axes for each panel, or a single Axes for the main panel."
            )
        self.figure = self.axes[0].get_figure(root=True) or Figure()
        if len(self.axes) < panel_count:
            discarded_figure = Figure()
            self.axes = [discarded_figure.add_subplot() for _ in range(panel_count - 1)]
            self.axes.insert(main_panel_index, self.visible_axes[0])

    def finalise_figure(
        self, title: str, caption: str, data: xr.Dataset | None, has_error_bars: bool = True
    ) -> Figure:
        """Return the figure, with its legend, `title`, `caption` and `data`'s learner and seeds."""
        seed_note = "" if data is None else describe_seed_counts(data)
        if data is not None and has_error_bars and np.max(data.get("n_seeds", 0)) > 1:
            seed_note += ", pointwise 95% intervals"
        learner_label = ""
        if data is not None and (learner := get_learner_name(data)):
            learner_label = f"learner {format_learner_label(data, learner)}"
        subtitle = "; ".join(filter(None, [caption, learner_label, seed_note]))
        for ax in self.visible_axes:
            configure_log_ticks(ax)
        if self.owns_figure:
            self._annotate_new_figure(title, subtitle)
        else:
            self._annotate_caller_axes(subtitle)
        return self.figure

    def _annotate_new_figure(self, title: str, subtitle: str) -> None:
        figure = self.figure
        figure.set_figwidth(self._width)
        heading = figure.suptitle(escape_mathtext(f"{title}\n{subtitle}"), linespacing=1.15)
        _wrap_text(heading, 0.94 * figure.bbox.width)
        create_legend = partial(figure.legend, loc="outside lower center")
        legend = _add_legend(create_legend, self.axes, figure.bbox.width)
        text_pixels = sum(part.get_window_extent().height for part in (heading, legend) if part)
        panel_width = self._width / self._column_count
        is_stacked = self._width < _MIN_TWO_COLUMN_INCHES and self._row_count > 1
        row_height = 1.7 if is_stacked else float(np.clip(0.7 * panel_width, 1.5, 3.2))
        automatic_height = text_pixels / figure.dpi + 0.2 + self._row_count * row_height
        figure.set_figheight(self._height or automatic_height)
        for ax in self.axes:
            fix_linear_tick_counts(ax, x_bin_count=5 if panel_width > 2.5 else 3, y_bin_count=5)
            _fit_labels(ax, (panel_width - _Y_AXIS_INCHES) * figure.dpi)

    def _annotate_caller_axes(self, subtitle: str) -> None:
        """Put `subtitle` and the legend on the first Axes, and leave the figure unchanged."""
        for ax in self.visible_axes:
            ax.title.set_fontsize(_ANNOTATION_POINTS)
            _fit_labels(ax, ax.bbox.width)
        first_ax = self.visible_axes[0]
        lines = filter(None, [first_ax.get_title(), escape_mathtext(subtitle)])
        heading = first_ax.set_title("\n".join(lines), fontsize=_ANNOTATION_POINTS)
        _wrap_text(heading, first_ax.bbox.width)
        create_legend = partial(first_ax.legend, loc="upper center", fontsize=_ANNOTATION_POINTS)
        if legend := _add_legend(create_legend, self.visible_axes, first_ax.bbox.width):
            # Extend the y limits, so that the legend covers no data.
            fraction = min(1.3 * legend.get_window_extent().height / first_ax.bbox.height, 0.6)
            axes_to_data = first_ax.transAxes + first_ax.transData.inverted()
            bottom, _ = first_ax.get_ylim()
            first_ax.set_ylim(bottom, axes_to_data.transform((0, 1 / (1 - fraction)))[1])

    def _choose_column_count(self, panel_count: int) -> int:
        """Return the number of columns in which to arrange `panel_count` panels.

        If the figure's height is fixed, it is the number that gives the largest panels. Otherwise
        it is at most 2 for a wide figure or more than four panels, and else 1.
        """
        if (height := self._height) is None:
            is_wide = self._width >= _MIN_TWO_COLUMN_INCHES or panel_count > 4
            return min(panel_count, 2 if is_wide else 1)

        def compute_panel_size(column_count: int) -> float:
            row_count = math.ceil(panel_count / column_count)
            return min(self._width / column_count, 1.3 * (height - 1) / row_count)

        return max((1, min(panel_count, 2), panel_count), key=compute_panel_size)


def _parse_figsize(figsize: FigureSize) -> tuple[float, float | None]:
    """Return the width and the height in inches. The height is None if `figsize` has none."""
    sizes = np.ravel(_DEFAULT_WIDTH_INCHES if figsize is None else figsize)
    if sizes.dtype.kind not in "iuf" or len(sizes) not in (1, 2):
        raise InputError(f"figsize is {figsize!r}; give a width, or (width, height), in inches.")
    if not (sizes > 0).all():
        raise InputError(f"figsize is {figsize!r}; each size must be a positive number of inches.")
    return float(sizes[0]), float(sizes[1]) if len(sizes) == 2 else None


def _fit_labels(ax: Axes, max_pixels: float) -> None:
    """Fit the title, x label and x tick labels of `ax` into a width of `max_pixels`."""
    _wrap_text(ax.title, max_pixels)
    _wrap_text(ax.xaxis.label, max_pixels)
    rotate_crowded_labels(ax, max_pixels)


def _wrap_text(artist: Text, max_pixels: float) -> None:
    """Insert line breaks into `artist` until it is at most `max_pixels` wide.

    Matplotlib's `wrap=True` leaves no margin, and breaks lines differently in each file format.
    """
    # textwrap does not break at a null character, so "p = 8" and "20 seeds" stay on one line.
    paragraphs = re.sub(r" (?==)|(?<==) | (?=seeds?\b|intervals)", "\0", artist.get_text())
    line_length = max(map(len, paragraphs.splitlines()), default=0)
    while (pixels := artist.get_window_extent().width) > max_pixels and line_length > 12:
        line_length = max(12, int(line_length * min(max_pixels / pixels, 0.95)))
        lines = (textwrap.fill(paragraph, line_length) for paragraph in paragraphs.splitlines())
        artist.set_text("\n".join(lines).replace("\0", " "))


def _add_legend(
    create_legend: Callable[..., Legend], axes: list[Axes], max_pixels: float
) -> Legend | None:
    """Add a legend of the artists in `axes`, with the fewest rows that fit in `max_pixels`."""
    entries = _collect_legend_entries(axes)
    if not entries:
        return None
    labels = [textwrap.fill(label.strip(), _MAX_LABEL_LENGTH) for label in entries]
    create_legend = partial(create_legend, list(entries.values()), labels, **_LEGEND_STYLE)
    single_column = create_legend(ncols=1)
    max_column_count = max(1, int(0.95 * max_pixels / single_column.get_window_extent().width))
    row_count = math.ceil(len(labels) / max_column_count)
    single_column.remove()
    return create_legend(ncols=math.ceil(len(labels) / row_count))


def _collect_legend_entries(axes: list[Axes]) -> dict[str, tuple[Any, ...]]:
    """Return the handles by label, in drawing order. A line and its markers share an entry."""
    handles_by_label: dict[str, dict[type, Any]] = {}
    for ax in axes:
        artists = ax.get_children()
        handles, labels = ax.get_legend_handles_labels()
        # An errorbar's handle is a tuple that starts with its markers.
        order = [artists.index(h[0] if isinstance(h, tuple) else h) for h in handles]
        for index in np.argsort(order):
            handles_by_label.setdefault(labels[index], {})[type(handles[index])] = handles[index]
    return {label: tuple(by_type.values()) for label, by_type in handles_by_label.items()}
