"""Rejection of feature columns that leak the label or target, or identify subjects."""

from collections.abc import Iterable

import numpy as np

from mtlsim.core.arrays import Array
from mtlsim.core.errors import InputError
from mtlsim.data.tables.base_table import BaseTable
from mtlsim.data.tables.identifiers import find_identifier_columns
from mtlsim.data.tables.leakage import (
    find_row_number_columns,
)
from mtlsim.data.tables.options import (
    TableOptions,
    find_name_index,
    format_names,
)


def reject_leaking_column(
    leaking_columns: Iterable[int], description: str, table: BaseTable, options: TableOptions
) -> None:
    """Raise InputError for the first of `leaking_columns`, if there is one."""
    if (column := next(iter(leaking_columns), None)) is not None:
        raise InputError(
            f"column {table.column_names[column]!r} looks like {description}, which can leak the "
            f"{options.outcome_noun}. Name it in {options.format_option('ignore_columns')}. If "
            "it is a real feature, list the features in "
            f"{options.format_option('feature_columns')}."
        )


def find_non_identifier_columns(table: BaseTable, options: TableOptions) -> set[int]:
    """Return the indices in `table.values` of `options.non_identifier_columns`."""
    indices = set()
    for name in options.non_identifier_columns:
        if (index := find_name_index(table.column_names, name)) is None:
            raise InputError(
                f"{options.format_option('non_identifier_columns')} names {name!r}, which is not a "
                f"feature. Choose from {format_names(table.column_names)}."
            )
        indices.add(index)
    return indices


def validate_no_identifiers(
    table: BaseTable, options: TableOptions, non_identifiers: set[int], labels: Array
) -> None:
    """Raise InputError if a column of `table`, except `non_identifiers`, identifies subjects.

    `labels` has +1 or -1 for each row.
    """
    rows = np.sort(np.unique(table.sample_ids, return_index=True)[1])
    if table.group is not None:
        # `rows` has one row per group, so a second ID column for the same groups has distinct
        # values there, and can be detected as a column of row numbers.
        row_number_columns = find_row_number_columns(
            table.values[rows], labels[rows], table.task[rows]
        )
        if columns := [column for column in row_number_columns if column not in non_identifiers]:
            name = table.column_names[columns[0]]
            raise InputError(
                f"column {name!r} looks like a subject identifier, which can leak the "
                f"{options.outcome_noun}. Name it in {options.format_option('ignore_columns')}. "
                "If it is a real feature, "
                f"use {options.format_option('non_identifier_columns', name)}."
            )
        return
    columns = find_identifier_columns(table.values, labels, table.task, rows, table.categories)
    if columns := [column for column in columns if column not in non_identifiers]:
        name, value_count = table.column_names[columns[0]], len(set(table.values[:, columns[0]]))
        raise InputError(
            f"column {name!r} looks like a subject identifier, with {value_count:,} values in "
            f"{len(rows):,} rows. One subject's rows in both the training and the test set make "
            f"the error estimate too low, so use {options.format_option('group_column', name)}. "
            f"If it is a real feature, use {options.format_option('non_identifier_columns', name)}."
        )
