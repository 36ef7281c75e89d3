"""Reading and validation of a training table with a continuous target."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.errors import InputError
from mtlsim.data.tables.base_table import BaseTable, RowSelection, build_table_fields, select_rows
from mtlsim.data.tables.duplicates import assign_regression_sample_ids
from mtlsim.data.tables.feature_checks import (
    find_non_identifier_columns,
    reject_leaking_column,
    validate_no_identifiers,
)
from mtlsim.data.tables.leakage import (
    find_row_number_columns,
    find_target_copy_columns,
)
from mtlsim.data.tables.options import (
    TableOptions,
)
from mtlsim.data.tables.reader import MAX_VALUE, prefix_errors_with_path, read_columns
from mtlsim.data.tables.scales import is_constant


@dataclass(frozen=True)
class RegressionTable(BaseTable):
    """A validated training table whose `y` is a finite, continuous target, in the file's units.

    Each task is one stratum. For the `rows` that `iter_task_indices` yields for task i, its name is
    `task_names[i]`, its features `X[rows]`, its targets `y[rows]`, and the IDs of its duplicates or
    groups `sample_ids[rows]`. Every task has at least one row. The target varies within at least
    one task, but may be constant in others.
    """

    def iter_task_indices(self) -> Iterator[IntegerArray]:
        """Yield the row indices of each task, in the order of `task_names`."""
        yield from np.split(
            np.argsort(self.task, kind="stable"), np.cumsum(np.bincount(self.task))[:-1]
        )

    def _assign_duplicate_ids(self) -> IntegerArray:
        return assign_regression_sample_ids(self.values, self.y, self.task)


def read_regression_table(
    path: Path, options: TableOptions, tasks: Sequence[str] = ()
) -> RegressionTable:
    """Read the rows of `tasks` from `path`, or of every task if `tasks` is empty.

    `options.target_column` names the target. Raise InputError for an invalid table, or a column
    that leaks the target. As with `read_table`, the caller validates the features' scales.
    """
    if options.target_column is None:
        raise ValueError("options.target_column is None; use read_table")
    with prefix_errors_with_path(path):
        selection = select_rows(read_columns(path, options), options, tasks)
        y = selection.columns.X[selection.rows, -1]
        _validate_target_magnitude(y, selection, options)
        table = RegressionTable(**build_table_fields(selection, options, path), y=y)
        _validate_target_variation(table, options)
        non_identifiers = find_non_identifier_columns(table, options)
        # Features that the user lists explicitly are exempt from the leakage checks.
        if not options.feature_columns:
            _validate_no_leakage(table, selection, options)
            validate_no_identifiers(table, options, non_identifiers, _split_at_medians(table))
        return table


def _validate_target_magnitude(y: Array, selection: RowSelection, options: TableOptions) -> None:
    """Raise InputError if `y` is infinite, or its fourth power would not fit in float64."""
    columns, row = selection.columns, np.abs(y).argmax()
    if y[row] != 0 and not 1 / MAX_VALUE <= abs(y[row]) <= MAX_VALUE:
        cell = columns.describe_cell(selection.rows[row], columns.feature_names[-1])
        raise InputError(
            f"{options.format_target_option()} must be finite, with a largest magnitude from "
            f"{1 / MAX_VALUE:g} to {MAX_VALUE:g}, but {cell} contains {y[row]:g}. Correct it, or "
            "rescale the column."
        )


def _validate_target_variation(table: RegressionTable, options: TableOptions) -> None:
    """Raise InputError if a task has no rows, or the target is constant within every task."""
    row_counts = np.bincount(table.task, minlength=len(table.task_names))
    if not row_counts.all():
        raise InputError(
            f"every row of task {table.task_names[row_counts.argmin()]!r} has a missing value. "
            f"Fill them in, or list the other tasks in {options.format_option('tasks')}."
        )
    if is_constant(table.y):
        raise InputError(
            f"{options.format_target_option()} is {table.y[0]:g} in every row, so there is nothing "
            "to predict. Name a column that varies."
        )
    if all(is_constant(table.y[rows]) for rows in table.iter_task_indices()):
        raise InputError(
            f"{options.format_target_option()} is constant within each task of "
            f"{options.format_option('task_column', options.task_column or '')}, such as "
            f"{table.y[0]:g} in task {table.task_names[table.task[0]]!r}. Name a target that "
            "varies within tasks, or another task column."
        )


def _validate_no_leakage(
    table: RegressionTable, selection: RowSelection, options: TableOptions
) -> None:
    """Raise InputError if a column of `table` is a copy of the target, or numbers the rows."""
    copies = find_target_copy_columns(table.values, table.y, table.task)
    reject_leaking_column(copies, "a function of the target", table, options)
    subsets = [(table.values, table.task)]
    if len(table.y) < len(selection.columns.X):
        # Shuffled row numbers are recognised as consecutive, and excluding rows leaves gaps.
        subsets.append((selection.columns.X[:, :-1], selection.task_codes))
    for values, task in subsets:
        row_number_columns = find_row_number_columns(values, np.ones(len(task)), task)
        reject_leaking_column(row_number_columns, "row numbers", table, options)


def _split_at_medians(table: RegressionTable) -> Array:
    """Return +1 for each row whose target exceeds its task's median, and otherwise -1."""
    medians = np.array([np.median(table.y[rows]) for rows in table.iter_task_indices()])
    return np.where(table.y > medians[table.task], 1.0, -1.0)
