"""LaTeX tables for a paper."""

import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Literal

import pandas as pd

from mtlsim.core.errors import InputError
from mtlsim.measures import MEASURES
from mtlsim.report.text_format import format_estimate, format_number

_RESULT_NAMES = {name for measure in MEASURES for name in (*measure.variables, *measure.summaries)}
_NUMBER = r"[+-]?[\d.]+(e[+-]\d{2,})?"
_NUMERIC_CELL = re.compile(rf"{_NUMBER}( ± {_NUMBER})?")
# The escaping in pandas leaves out <, >, |, a leading [ or *, and the symbols that the report uses.
_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {subscript: f"$_{digit}$" for digit, subscript in enumerate("₀₁₂₃₄₅₆₇₈₉")}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "*": "{*}",
        "\n": " ",
        "±": r"$\pm$",
        "²": "$^2$",
        "\N{MULTIPLICATION SIGN}": r"$\times$",
        "\N{GREEK SMALL LETTER ALPHA}": r"$\alpha$",
        "…": r"\ldots{}",
        "≥": r"$\geq$",
        "≤": r"$\leq$",
        "\N{MINUS SIGN}": "$-$",
        "λ": r"$\lambda$",
        "β": r"$\beta$",
        "δ": r"$\delta$",
        "\N{GREEK SMALL LETTER GAMMA}": r"$\gamma$",
    }
)


def latex_table(
    frame: pd.DataFrame,
    *,
    caption: str | None = None,
    best: Mapping[str, Literal["min", "max"]] | None = None,
) -> str:
    r"""Format a table as LaTeX, with its text escaped and its best entries in bold.

    Parameters
    ----------
    frame : pandas.DataFrame
        A column ``x_mcse`` is merged into ``x`` or ``x_mean`` as a standard error, and sets the
        number of digits.
    caption : str, optional
        By default ``frame.attrs["caption"]``, which `comparison_table` sets. ``""`` gives none.
    best : mapping, optional
        ``"min"`` or ``"max"`` for each numeric column whose best entry is set in bold. By default,
        the entries that `comparison_table` found best are bold. ``{}`` marks none.

    Returns
    -------
    str
        A ``tabular``, inside a ``table`` environment if it has a caption. It needs ``booktabs``.

    Examples
    --------
    >>> import pandas as pd
    >>> frame = pd.DataFrame({"lam": [0.1], "error_mean": [0.04742], "error_mcse": [0.0031]})
    >>> print(report.latex_table(frame).splitlines()[4])
    0.1 & 0.0474 $\pm$ 0.0031 \\
    >>> print(report.latex_table(frame, best={"error_mean": "min"}).splitlines()[4])
    0.1 & \textbf{0.0474 $\pm$ 0.0031} \\
    """
    is_best = _find_best_cells(frame, best)
    cells = _format_cells(frame)
    cells = cells.mask(is_best[cells.columns], r"\textbf{" + cells + "}")
    cells.columns = [_escape_latex(str(name)) for name in cells.columns]
    caption = frame.attrs.get("caption", "") if caption is None else caption
    table_options = {"caption": _escape_latex(caption), "position_float": "centering"}
    return cells.style.hide().to_latex(
        column_format="l" + "r" * (len(cells.columns) - 1),
        hrules=True,
        **(table_options if caption else {}),
    )


def mark_best_cells(table: pd.DataFrame, column: str, row_labels: Iterable[Hashable]) -> None:
    """Record in `table.attrs["best"]` that `column` is best in the rows with `row_labels`.

    Each record includes the cell's value, so that editing or reindexing `table` cannot move the
    mark to another entry.
    """
    records = [[label, column, table.at[label, column]] for label in row_labels]
    table.attrs["best"] = [*table.attrs.get("best", []), *records]


def _find_best_cells(frame: pd.DataFrame, best: Mapping[str, str] | None) -> pd.DataFrame:
    """Return a mask, with a default index, of the cells of `frame` to set in bold.

    `best` maps a column to "min" or "max". If it is None, `frame.attrs["best"]` lists the cells.
    """
    is_best = pd.DataFrame(False, frame.index, frame.columns)
    if best is None:
        for label, column, value in frame.attrs.get("best", []):
            if column in frame:
                is_best[column] |= (frame.index == label) & (frame[column] == value)
        return is_best.reset_index(drop=True)
    numeric_columns = list(frame.select_dtypes("number"))
    for column, direction in best.items():
        if column not in numeric_columns:
            raise InputError(
                f"best has {column!r}, which is not a numeric column. Use one of {numeric_columns}."
            )
        if direction not in ("min", "max"):
            raise InputError(f"best has {column!r}: {direction!r}. Use 'min' or 'max'.")
        is_best[column] = frame[column] == frame[column].agg(direction)
    return is_best.reset_index(drop=True)


def _format_cells(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` as escaped text, with each standard error merged into its mean."""
    columns = {
        name: [format_number(value, 3 if name in _RESULT_NAMES else 6) for value in values]
        for name, values in frame.items()
    }
    for mcse_name in [name for name in columns if str(name).endswith("_mcse")]:
        prefix = mcse_name.removesuffix("_mcse")
        for name in {prefix, f"{prefix}_mean"} & columns.keys():
            columns[name] = list(map(format_estimate, frame[name], frame[mcse_name], strict=True))
            columns.pop(mcse_name, None)
    return pd.DataFrame(
        {name: list(map(_format_cell, texts)) for name, texts in columns.items()}, dtype=object
    )


def _format_cell(text: str) -> str:
    """Return `text` escaped. If it is a number or an estimate, "e-08" becomes a power of ten."""
    if not _NUMERIC_CELL.fullmatch(text):
        return _escape_latex(text)
    return re.sub(
        r"e([+-]\d+)", lambda match: rf"$\times 10^{{{int(match[1])}}}$", _escape_latex(text)
    )


def _escape_latex(text: str) -> str:
    return text.translate(_LATEX_ESCAPES)
