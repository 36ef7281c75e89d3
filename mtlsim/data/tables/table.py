"""Reading and validation of a training table with classes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mtlsim.core.arrays import IntegerArray
from mtlsim.data.tables.base_table import BaseTable, build_table_fields, encode_texts, select_rows
from mtlsim.data.tables.columns import Columns
from mtlsim.data.tables.duplicates import assign_sample_ids
from mtlsim.data.tables.feature_checks import (
    find_non_identifier_columns,
    reject_leaking_column,
    validate_no_identifiers,
)
from mtlsim.data.tables.labels import list_label_names
from mtlsim.data.tables.leakage import (
    find_leaking_columns,
    find_row_number_columns,
    find_task_leaking_columns,
)
from mtlsim.data.tables.missing_values import select_complete_rows
from mtlsim.data.tables.options import (
    TableOptions,
    normalise_name,
)
from mtlsim.data.tables.reader import prefix_errors_with_path, read_columns
from mtlsim.data.tables.wide_format import reshape_to_long
from mtlsim.problem.targets import TargetType, get_target_type


@dataclass(frozen=True)
class Table(BaseTable):
    """A validated training table whose `y` is +1 or -1, or counts more classes from 0."""

    label_names: tuple[str, ...]  # the file's label of each class, with +1 before -1
    task_label_names: list[tuple[str, ...]]  # `label_names` as each task's column spells them
    # Whether normalising the cells of `group_column`, such as 7.0 to 7, changed the groups.
    has_normalised_groups: bool

    @property
    def target_type(self) -> TargetType:
        return get_target_type(len(self.label_names))

    def iter_class_indices(self) -> Iterator[IntegerArray]:
        """Yield the possibly empty row indices of each class, ordered by task and then label."""
        for task in range(len(self.task_names)):
            for y in self.target_type.labels:
                yield np.flatnonzero((self.task == task) & (self.y == y))

    def _assign_duplicate_ids(self) -> IntegerArray:
        return assign_sample_ids(self.values, self.y, self.task)


def read_table(
    path: Path,
    options: TableOptions,
    tasks: Sequence[str] = (),
    positive_label: str | None = None,
    allows_multiclass: bool = False,
) -> Table:
    """Read the rows of `tasks` from `path`, or of every task if `tasks` is empty.

    `positive_label` becomes +1, and defaults to the larger label. More than two labels need
    `allows_multiclass`. Raise InputError for an invalid table, or a column that leaks the label.
    """
    if options.target_column is not None:
        raise ValueError("options.target_column is set; use read_regression_table")
    if positive_label:
        positive_label = normalise_name(positive_label)
    with prefix_errors_with_path(path):
        columns = read_columns(path, options)
        if options.label_columns:
            columns = reshape_to_long(columns, options)
        return _build_table(columns, options, tasks, positive_label, allows_multiclass, path)


def _build_table(
    raw_columns: Columns,
    options: TableOptions,
    tasks: Sequence[str],
    positive_label: str | None,
    allows_multiclass: bool,
    path: Path,
) -> Table:
    selection = select_rows(raw_columns, options, tasks)
    columns, rows, group = selection.columns, selection.rows, selection.group
    label_names = list_label_names(selection, options, positive_label, allows_multiclass)
    codes, names = encode_texts(columns.key_columns[1])
    # The labels of excluded rows may be in no class. They count as the last.
    labels = np.array([label_names.index(name) if name in label_names else -1 for name in names])
    labels = labels[codes] % len(label_names)
    y = np.array(get_target_type(len(label_names)).labels, float)[labels]
    table = Table(
        **build_table_fields(selection, options, path),
        y=y[rows],
        label_names=label_names,
        task_label_names=[
            _get_task_label_names(columns, name, label_names) for name in selection.task_names
        ],
        has_normalised_groups=group is not None
        and not _has_literal_groups(raw_columns, selection.requested_rows, group, options),
    )
    non_identifiers = find_non_identifier_columns(table, options)
    # Features that the user lists explicitly are exempt from the leakage checks.
    if not options.feature_columns:
        _validate_no_leakage(table, options)
        if len(rows) < len(columns.X):
            # Check again with the excluded rows: a shuffled column of row numbers is recognised by
            # its consecutive values, and excluding rows leaves gaps.
            row_number_columns = find_row_number_columns(columns.X, y, selection.task_codes)
            reject_leaking_column(row_number_columns, "row numbers", table, options)
        # The check takes two classes. A subject with one class is in one half of the classes.
        halves = np.where(labels[rows] < len(label_names) // 2, 1.0, -1.0)
        validate_no_identifiers(table, options, non_identifiers, halves)
    return table


def _validate_no_leakage(table: Table, options: TableOptions) -> None:
    """Raise InputError if a column of `table` is a copy of a label, or numbers the rows."""
    arrays = table.values, table.y, table.task
    reject_leaking_column(find_leaking_columns(*arrays), "a copy of the label", table, options)
    if options.label_columns and (leak := next(find_task_leaking_columns(*arrays), None)):
        task_index, column = leak
        description = f"a copy of the label {table.task_names[task_index]!r}"
        reject_leaking_column([column], description, table, options)
    reject_leaking_column(find_row_number_columns(*arrays), "row numbers", table, options)


def _get_task_label_names(
    columns: Columns, task_name: str, label_names: tuple[str, ...]
) -> tuple[str, ...]:
    """Return `label_names` as the label column of the task `task_name` spells them."""
    return tuple(columns.label_spellings.get((task_name, name), name) for name in label_names)


def _has_literal_groups(
    raw_columns: Columns, selected_rows: IntegerArray, group: IntegerArray, options: TableOptions
) -> bool:
    """Return whether grouping `selected_rows` by the raw text of `group_column` gives `group`.

    `group` has the group indices after normalisation, which treats 7.0 and 7 as equal.
    """
    cells = raw_columns.rounded_groups
    if cells is None:
        cells = raw_columns.key_columns[2]
    return np.array_equal(
        encode_texts(cells[select_complete_rows(raw_columns, selected_rows, options)])[0], group
    )
