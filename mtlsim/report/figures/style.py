"""The colours, markers and matplotlib style that all figures share."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

lazy import matplotlib
lazy from matplotlib.figure import Figure

# Okabe and Ito's palette, which colour-blind readers can distinguish.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
MARKERS = ("o", "s", "^", "D", "v", "P")
GREY = "#555555"


def use_paper_style[**P](plot: Callable[P, Figure]) -> Callable[P, Figure]:
    """Decorate `plot` to draw in the paper style, unless the caller passes its own `ax`."""

    @functools.wraps(plot)
    def plot_in_style(*arguments: P.args, **options: P.kwargs) -> Figure:
        if options.get("ax") is not None:
            return plot(*arguments, **options)
        with create_style_context():
            return plot(*arguments, **options)

    return plot_in_style


def create_style_context() -> AbstractContextManager[None]:
    """Return a context that applies paper.mplstyle to the rcParams that have default values."""
    current: Any = matplotlib.rcParams
    defaults: Any = matplotlib.rcParamsDefault
    style = {
        key: value for key, value in _read_paper_style().items() if current[key] == defaults[key]
    }
    if current["font.sans-serif"] != defaults["font.sans-serif"]:
        style.pop("font.family", None)
    return matplotlib.rc_context(style)


@functools.cache
def _read_paper_style() -> matplotlib.RcParams:
    path = Path(__file__).with_name("paper.mplstyle")
    return matplotlib.rc_params_from_file(path, use_default_template=False)


def get_series_style(series_index: int) -> dict[str, Any]:
    """Return a colour and a marker. When the colours repeat, the markers shift by one."""
    cycle_index, colour_index = divmod(series_index, len(COLOURS))
    marker = MARKERS[(colour_index + cycle_index) % len(MARKERS)]
    return {"color": COLOURS[colour_index], "marker": marker}


def escape_mathtext(text: str) -> str:
    """Escape the dollar signs in `text`, which matplotlib would parse as mathematics."""
    return text.replace("$", r"\$")
