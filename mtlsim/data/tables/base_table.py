"""What classification and regression tables share: tasks, groups and encoded features."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.errors import InputError
from mtlsim.core.files import hash_file
from mtlsim.data.tables.categories import (
    Categories,
    encode_one_hot,
    expand_feature_names,
    recode_categories,
    select_present_categories,
)
from mtlsim.data.tables.columns import Columns, StringArray
from mtlsim.data.tables.groups import assign_group_ids, normalise_groups
from mtlsim.data.tables.missing_values import reject_missing_value_codes, select_complete_rows
from mtlsim.data.tables.options import (
    TableOptions,
    fold_spelling,
    format_names,
    normalise_name,
)
from mtlsim.data.tables.reader import validate_magnitudes

_MAX_LISTED_FEATURES = 8


@dataclass(frozen=True)
class BaseTable(ABC):
    """A validated training table, with one row per sample and task."""

    X: Array  # [row, feature], with the categories one-hot encoded
    y: Array  # labels +1 or -1, class indices, or continuous targets
    task: IntegerArray  # indices into `task_names`
    group: IntegerArray | None  # group indices, if there is a `group_column`
    task_names: list[str]
    feature_names: list[str]
    dropped_row_count: int
    sha256: str
    values: Array  # X before one-hot encoding, with each category as its code
    column_names: list[str]  # the names of the columns of `values`
    categories: Categories
    # Each row's number in the file. With `label_columns`, a number occurs once per task.
    file_row_numbers: IntegerArray

    @abstractmethod
    def _assign_duplicate_ids(self) -> IntegerArray:
        """Return, for each row, the index of the first row that it duplicates, or its own.

        Use `values`, not `X`: the detection assumes independent columns, so one-hot columns would
        make it underestimate chance equality.
        """

    @cached_property
    def sample_ids(self) -> IntegerArray:
        """The sample ID of each row. Rows with one ID are never split between training and test.

        Rows share an ID if they are in one group, or, without `group_column`, are duplicates.
        """
        if self.group is not None:
            return self.group
        _, first_rows, file_row_indices = np.unique(
            self.file_row_numbers, return_index=True, return_inverse=True
        )
        return first_rows[file_row_indices[self._assign_duplicate_ids()]]

    @property
    def duplicate_row_count(self) -> int:
        if self.group is not None:
            return 0
        return len(np.unique(self.file_row_numbers)) - len(np.unique(self.sample_ids))

    def describe_features(self) -> str:
        """Return the number of features and their first names, as in "2 columns: a, b"."""
        feature_count = len(self.feature_names)
        names = ", ".join(
            name if name.isprintable() else repr(name)
            for name in self.feature_names[:_MAX_LISTED_FEATURES]
        )
        if feature_count > _MAX_LISTED_FEATURES:
            names += f" and {feature_count - _MAX_LISTED_FEATURES:,} more"
        noun = "columns" if feature_count > 1 else "column"
        return f"{feature_count:,} {noun}: {names}"


@dataclass(frozen=True)
class RowSelection:
    """The rows of a file that belong to the requested tasks."""

    columns: Columns  # with normalised groups
    task_codes: IntegerArray  # for every row of `columns`, an index of the file's tasks
    task_names: list[str]
    requested_rows: IntegerArray
    rows: IntegerArray  # the `requested_rows` that have no missing value
    task: IntegerArray  # for each of `rows`, an index into `task_names`
    group: IntegerArray | None  # for each of `rows`, if there is a `group_column`


def select_rows(columns: Columns, options: TableOptions, tasks: Sequence[str]) -> RowSelection:
    """Select the complete rows of `tasks`, or of every task if `tasks` is empty."""
    tasks = [normalise_name(task) for task in tasks]
    task_codes, file_task_names = encode_texts(columns.key_columns[0])
    task_names = _select_task_names([name for name in file_task_names if name], tasks, options)
    # A row with an empty task name could belong to a selected task, so it counts as incomplete.
    task_indices = {name: index for index, name in enumerate([*task_names, ""])}
    task = np.array([task_indices.get(name, -1) for name in file_task_names])[task_codes]
    requested_rows = np.flatnonzero(task >= 0)
    if options.group_column:
        columns = normalise_groups(columns, options)
    rows = select_complete_rows(columns, requested_rows, options)
    group = assign_group_ids(columns, rows, options) if options.group_column else None
    return RowSelection(columns, task_codes, task_names, requested_rows, rows, task[rows], group)


def build_table_fields(
    selection: RowSelection, options: TableOptions, path: Path
) -> dict[str, Any]:
    """Validate the numbers of `selection`, and return the fields of `BaseTable` except `y`."""
    columns, rows = selection.columns, selection.rows
    values = columns.X if len(rows) == len(columns.X) else columns.X[rows]
    validate_magnitudes(values, columns, rows)
    if options.missing_values is None:
        reject_missing_value_codes(values, columns, rows, options, values[:0])
    column_names = columns.feature_names
    if options.target_column is not None:
        values, column_names = values[:, :-1].copy(), column_names[:-1]
    categories = select_present_categories(values, columns.categories)
    recode_categories(values, columns.categories, categories)
    requested_row_count = columns.count_file_rows(selection.requested_rows)
    return {
        "X": encode_one_hot(values, categories),
        "task": selection.task,
        "group": selection.group,
        "task_names": selection.task_names,
        "feature_names": expand_feature_names(column_names, categories),
        "dropped_row_count": requested_row_count - columns.count_file_rows(rows),
        "sha256": hash_file(path),
        "values": values,
        "column_names": column_names,
        "categories": categories,
        "file_row_numbers": columns.row_numbers[rows],
    }


def encode_texts(texts: StringArray) -> tuple[IntegerArray, list[str]]:
    """Return the integer code of each of `texts`, and the distinct texts in order of appearance."""
    codes, unique_texts = pd.factorize(texts)
    return codes, unique_texts.tolist()


def _select_task_names(
    file_task_names: list[str], tasks: Sequence[str], options: TableOptions
) -> list[str]:
    """Return the validated `tasks`, or all `file_task_names` if `tasks` is empty."""
    source = f"column {options.task_column!r}"
    if options.label_columns:
        source = options.format_option("label_columns")
    for name, count in Counter(tasks).items():
        hint = f"Choose from {format_names(file_task_names)}."
        if count > 1:
            option = options.format_option("tasks")
            raise InputError(f"task {name!r} is listed twice in {option}. {hint}")
        if name not in file_task_names:
            raise InputError(f"task {name!r} is not in {source}. {hint}")
    # A task name in another letter case would silently become a separate task, or be excluded.
    spellings: dict[str, list[str]] = {}
    for name in file_task_names:
        spellings.setdefault(fold_spelling(name), []).append(name)
    for name in tasks or file_task_names:
        similar_names = spellings[fold_spelling(name)]
        if len(similar_names) > 1 and not set(similar_names) <= set(tasks):
            raise InputError(
                f"{source} has tasks {format_names(similar_names)}, which differ only in "
                "letter case or format. Use one spelling, or name each of them in "
                f"{options.format_option('tasks')}."
            )
    return list(tasks or file_task_names)
