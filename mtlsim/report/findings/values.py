"""The values that several findings are made of: estimates, locations and tables along an axis."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import xarray as xr

from mtlsim.report.slices import get_cell_coordinates, list_varying_axes, select_table_rows
from mtlsim.report.text_format import format_coordinates, format_estimate, format_task_label

_MAX_TABLE_ROWS = 12


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds, with its standard error."""

    mean: float
    standard_error: float

    @classmethod
    def from_cell(cls, cell: xr.Dataset, name: str, mcse_name: str | None = None) -> Self:
        """Read the mean `name` from `cell`, with standard error `mcse_name` (default: `*_mcse`)."""
        mcse_name = mcse_name or f"{name.removesuffix('_mean')}_mcse"
        return cls(float(cell[name]), float(cell[mcse_name]))

    def __abs__(self) -> Estimate:
        return Estimate(abs(self.mean), self.standard_error)

    def __str__(self) -> str:
        return format_estimate(self.mean, self.standard_error)


@dataclass(frozen=True)
class Location:
    """A point of the grid. `task_label` is "" for a quantity that belongs to no single task."""

    task_label: str
    coordinates: dict[str, Any]

    @classmethod
    def from_cell(cls, summary: xr.Dataset, cell: xr.Dataset) -> Self:
        """Return the location of `cell`, a selection from `summary`."""
        task_label = "" if cell.task.ndim else format_task_label(cell)
        return cls(task_label, get_cell_coordinates(summary, cell))

    def __str__(self) -> str:
        return ", ".join(filter(None, [self.task_label, format_coordinates(self.coordinates)]))


@dataclass(frozen=True)
class AxisTable[Row]:
    """One row for each displayed value of `axis`."""

    axis: str
    rows: list[tuple[Any, Row]]
    omission: str  # a caption's note that some values of `axis` are omitted, or ""


def tabulate_first_data_axis[Row](
    summary: xr.Dataset, compute_row: Callable[[xr.Dataset], Row]
) -> AxisTable[Row] | None:
    """Build a table by calling `compute_row` on `summary` at values of one axis.

    The axis is the first that varies, other than beta, lam and gamma. Return None if there is none.
    """
    axes = [dim for dim in list_varying_axes(summary) if dim not in ("beta", "lam", "gamma")]
    if not axes:
        return None
    axis = axes[0]
    indices, omission = select_table_rows(summary[axis], _MAX_TABLE_ROWS)
    slices = (summary.isel({axis: index}) for index in indices)
    return AxisTable(axis, [(data[axis].item(), compute_row(data)) for data in slices], omission)
