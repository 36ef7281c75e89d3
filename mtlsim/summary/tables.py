"""The summary as a table, with one row for each cell and task."""

from typing import Any

import pandas as pd
import xarray as xr

from mtlsim.core.errors import InputError
from mtlsim.measures import MEASURES
from mtlsim.measures.bounds import DELTA_ATTRIBUTES

_LEADING_COLUMNS = (
    "error_mean",
    "error_mcse",
    "n_seeds",
    "error_theory",
    "discrepancy",
    "discrepancy_z",
)
_DISCREPANCY_COLUMNS = (
    *_LEADING_COLUMNS,
    *("discrepancy_allowance", "verdict", "error_refined", "discrepancy_refined", "n_samples"),
)
_TIGHTNESS_COLUMNS = (
    *("bound_mean", "bound_mcse", "bounded_error_mean", "bounded_error_mcse"),
    *("tightness", "violation_rate", "vacuous_rate"),
)
# A summary has at least one of these, and the first that it has spans the whole grid.
_CELL_VARIABLES = ("error_theory", "error_mean", "bounded_error_mean", "error_bayes")
# A spreadsheet evaluates a field that starts with one of these as a formula.
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def get_cell_dims(summary: xr.Dataset) -> list[str]:
    """Return the grid dimensions of `summary`, which exclude `task`."""
    name = next((name for name in _CELL_VARIABLES if name in summary), None)
    if name is None:
        raise InputError(
            f"summary has none of the variables {', '.join(_CELL_VARIABLES)}, which give the "
            "dimensions of the grid. Keep one of them when selecting variables."
        )
    return [str(dim) for dim in summary.variables[name].dims if dim != "task"]


def tidy(summary: xr.Dataset, rows: str = "task") -> pd.DataFrame:
    """Return the summary as a table.

    Parameters
    ----------
    summary : xarray.Dataset
        From `open_summary` or `summarise`, or a selection from it.
    rows : "task" or "bound"
        The table has one row for each cell and task, or for each cell and bound.

    Returns
    -------
    pandas.DataFrame
        The coordinates come first, and then the statistics.

    Examples
    --------
    >>> from mtlsim.summary import tidy
    >>> len(tidy(mtlsim.open_summary("small").sel(p=8, n=60, tasks=2, beta=0.9)))
    6
    """
    if rows not in {"task", "bound"}:
        raise InputError(f"rows is {rows!r}; use 'task', or 'bound' for a study with bounds.")
    if rows not in summary.coords:
        raise InputError(
            f"rows is {rows!r}, but summary has only the coordinates {list(summary.coords)}. "
            "Keep that coordinate when selecting; 'bound' also needs a study with bounds."
        )
    if rows not in summary.dims:
        summary = summary.expand_dims(rows)
    dims = [*get_cell_dims(summary), rows]
    variables = {name: summary.variables[name] for name in summary}
    names = [name for name, variable in variables.items() if set(variable.dims) <= {*dims}]
    extra_columns: dict[str, Any] = {}
    if rows == "task":
        extra_columns["n_samples"] = variables["n_samples"].sum("label", skipna=False)
        # `wide_names` lists the variables with a dimension that the table's rows lack, such as
        # `bound`. They get one column per value of that dimension.
        wide_names = [
            name for measure in MEASURES for name in measure.csv_columns if name in summary
        ]
        for name in wide_names:
            for dim in set(variables[name].dims) - {*dims}:
                for index, label in enumerate(summary[dim].values):
                    extra_columns[f"{name}_{label}"] = variables[name].isel({dim: index})
    extra_columns |= {
        name: summary.attrs[name] for name in DELTA_ATTRIBUTES if name in summary.attrs
    }
    leading_names = [name for name in _LEADING_COLUMNS if name in names]
    other_names = [name for name in names if name not in _LEADING_COLUMNS]
    table = summary[[*leading_names, *other_names]].assign(extra_columns)
    frame = table.to_dataframe(dims).reset_index()
    coordinate_names = [name for name in frame if name in table.coords]
    frame = frame[coordinate_names + [name for name in frame if name not in coordinate_names]]
    return drop_missing_tasks(frame) if rows == "task" else frame


def tabulate_discrepancy(summary: xr.Dataset) -> pd.DataFrame:
    """Return the rows of discrepancy.csv: one for each cell and task of `summary`."""
    names = [name for name in _DISCREPANCY_COLUMNS if name in summary]
    return tidy(summary[names].drop_attrs(deep=False))


def tabulate_tightness(summary: xr.Dataset) -> pd.DataFrame:
    """Return the rows of tightness.csv: one for each cell and bound of `summary`."""
    return tidy(summary[list(_TIGHTNESS_COLUMNS)], rows="bound")


def tabulate_summary(summary: xr.Dataset) -> pd.DataFrame:
    """Return the rows of summary.csv, in which each measure's statistics are adjacent columns."""
    declared_names = [name for measure in MEASURES for name in measure.summaries if name in summary]
    return tidy(summary[list(dict.fromkeys([*declared_names, *summary]))])


def drop_missing_tasks(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` without the rows whose `n_samples` is NaN, which marks an absent task."""
    return frame[frame.n_samples.notna()].reset_index(drop=True)


def escape_spreadsheet_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with an apostrophe before any text that a spreadsheet would evaluate."""
    text_columns = frame.select_dtypes(["str", "object"]).astype("str")
    escaped = {
        name: column.mask(column.str.startswith(_FORMULA_PREFIXES), "'" + column)
        for name, column in text_columns.items()
    }
    return frame.assign(**escaped)
