"""Reading what a figure shows."""

import contextlib

from matplotlib.container import ErrorbarContainer
from matplotlib.text import Text

from mtlsim import report
from mtlsim.report.slices import NotApplicableError


def draw_applicable_figures(summary, **options):
    """Return the figures of `report.FIGURES` that `summary` has, by name."""
    figures = {}
    for name, plot in report.FIGURES.items():
        with contextlib.suppress(NotApplicableError):
            figures[name] = plot(summary, **options)
    return figures


def get_curves(ax):
    """Return the y values of each line of `ax`, by label."""
    return {line.get_label(): line.get_ydata() for line in ax.lines}


def get_markers(ax):
    """Return the y values of each series of error bars of `ax`, by label."""
    return {bars.get_label().strip(): bars[0].get_ydata().astype(float) for bars in ax.containers}


def normalise_spaces(text):
    return " ".join(text.split())


def list_legend_labels(figure):
    return [text.get_text().strip() for text in figure.legends[0].texts]


def list_error_bar_linestyles(ax):
    return [container[0].get_linestyle() for container in ax.containers]


def assert_legible(figure):
    """Assert that nothing is clipped or covers a panel, and that no label is a variable name."""
    figure.draw_without_rendering()
    annotations = [part.get_window_extent() for part in (*figure.legends, *figure.texts)]
    panels = [ax.get_tightbbox() for ax in figure.axes]
    assert figure.get_figwidth() == 3.25
    assert all(box.x0 >= 0 and box.x1 <= figure.bbox.x1 for box in annotations + panels)
    assert all(box.y0 >= 0 and box.y1 <= figure.bbox.y1 for box in annotations + panels)
    assert not any(box.overlaps(panel) for box in annotations for panel in panels)
    for text in filter(Text.get_text, figure.findobj(Text)):
        assert "_" not in text.get_text()
        assert text.get_fontsize() >= 7
    for container in (container for ax in figure.axes for container in ax.containers):
        if isinstance(container, ErrorbarContainer):
            assert container.has_yerr or container.has_xerr
