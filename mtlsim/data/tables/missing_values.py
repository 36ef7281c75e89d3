"""Missing values: incomplete rows, and undeclared numeric codes such as -9999."""

from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.errors import InputError
from mtlsim.data.tables.columns import MISSING_WORDS, Columns, StringArray
from mtlsim.data.tables.options import TableOptions

# Codes that surveys and instruments use for a missing value, such as 99, 9998, 999.9 and 8888.
_REPEATED_DIGIT_CODES = [
    *("9" * length + end for length in range(1, 10) for end in ("7", "8", "9", "9.9", "9.99")),
    *("8" * length for length in range(2, 11)),
]
_COMMON_CODES = [sign * float(code) for sign in (1, -1) for code in _REPEATED_DIGIT_CODES]
_COMMON_CODES += [-9, -999.25, -32768, -32767, 32767, 65535, 2**31 - 1, -(2**31)]
# A possible missing-value code is an outlier if its distance from the column's other values exceeds
# this multiple of their range.
_OUTLIER_RANGE_RATIO = 3


def select_complete_rows(
    columns: Columns, rows: IntegerArray, options: TableOptions
) -> IntegerArray:
    """Return the `rows` of `columns` that have no missing value.

    Raise InputError for an incomplete row, unless `options.incomplete_rows` is "drop".
    """
    codes = _get_declared_codes(options)
    is_key_missing = [key[rows] == "" for key in columns.key_columns]
    if options.has_class_labels:
        is_key_missing[1] = _find_missing_labels(columns.key_columns[1][rows], options)
    is_feature_missing = np.isin(columns.X, codes)
    # Categorical columns contain internal codes 1, 2, ..., which must not be matched against the
    # declared missing-value codes.
    is_feature_missing[:, list(columns.categories)] = False
    is_feature_missing |= np.isnan(columns.X)
    is_missing = np.column_stack([*is_key_missing, is_feature_missing[rows]])
    is_incomplete = is_missing.any(axis=1)
    key_names = [name for _, name in options.get_key_columns()]
    if options.label_columns:
        key_names[: len(options.label_columns)] = ["task", "label"]
    names = [*key_names, *columns.feature_names]
    if options.target_column is not None and is_missing[:, -1].all():
        raise InputError(
            f"{options.format_target_option()} has no values. Fill it in, or name another column."
        )
    # A training table needs at least one complete row. A table to predict does not, as its rows are
    # handled independently.
    if options.is_labelled and (is_empty := is_missing.all(axis=0)).any():
        raise InputError(
            f"column {names[is_empty.argmax()]!r} has no values. Fill it in, or exclude it."
        )
    if options.is_labelled and is_incomplete.all():
        raise InputError(
            f"every row has a missing value, most often in column "
            f"{names[is_missing.sum(axis=0).argmax()]!r}. Fill it in, or exclude it."
        )
    if is_incomplete.any() and options.incomplete_rows != "drop":
        row = is_incomplete.argmax()
        if options.label_columns:
            names[1] = columns.key_columns[0][rows[row]]
        cell = columns.describe_cell(rows[row], names[is_missing[row].argmax()])
        role = ""
        if options.target_column is not None and is_missing[row].argmax() == len(names) - 1:
            role = f" of {options.format_option('target_column')}"
        hint, is_label = "", options.has_class_labels and is_missing[row].argmax() == 1
        if is_label and (label := columns.key_columns[1][rows[row]]):
            hint = f" If {label[:40]!r} is a class, rename it: it denotes a missing value."
        raise InputError(
            f"{cell} has a missing value{role}. Fill it in, or use "
            f"{options.format_option('incomplete_rows', 'drop')} to exclude such rows "
            f"({columns.count_file_rows(rows[is_incomplete]):,} of "
            f"{columns.count_file_rows(rows):,}).{hint}"
        )
    return rows[~is_incomplete]


def reject_missing_value_codes(
    X: Array, columns: Columns, rows: IntegerArray, options: TableOptions, valid_rows: Array
) -> None:
    """Raise InputError if a common missing-value code is an outlier in its column of `X`.

    `X` has the `rows` of `columns`. A code is compared with the column's other values, including
    those of `valid_rows` [row, column], which are known to be real.
    """
    common_codes = _add_float32_roundings(_COMMON_CODES)
    first_cells: dict[str, str] = {}
    for column in np.flatnonzero(
        np.isin(X.min(axis=0), common_codes) | np.isin(X.max(axis=0), common_codes)
    ):
        if column in columns.categories:
            continue
        values = X[:, column]
        is_suspect = np.isin(values, common_codes)
        other_values = np.append(values[~is_suspect], valid_rows[:, column])
        if not other_values.size:
            continue
        low, high = other_values.min(), other_values.max()
        is_outlier = np.maximum(low - values, values - high) > _OUTLIER_RANGE_RATIO * (high - low)
        is_suspect &= is_outlier | ((values < 0) & (low >= 0))
        # If only one cell looks like a missing-value code, or the other values are constant, the
        # evidence is weak. Then treat values from -9 to 255 as real data: a count or a pixel can be
        # 99 where the others are near 0.
        if is_suspect.sum() == 1 or low == high:
            is_suspect &= (values < -9) | (values > 255)
        codes, first_indices = np.unique(values[is_suspect], return_index=True)
        for code, row in zip(codes, rows[is_suspect][first_indices], strict=True):
            text = f"{code:.0f}" if code % 1 == 0 else f"{code:.7g}"
            first_cells.setdefault(text, columns.describe_cell(row, columns.feature_names[column]))
    if first_cells:
        code, *other_codes = first_cells
        other_codes_note = f" So do {', '.join(other_codes)}." if other_codes else ""
        raise InputError(
            f"{first_cells[code]} contains {code}, which looks like a code for a missing value."
            f"{other_codes_note} Name every code, as in "
            f"{options.format_option('missing_values', code)}. If the values are real, use "
            f"{options.format_option('missing_values', 'NA')}."
        )


def _get_declared_codes(options: TableOptions) -> Array:
    """Return the numbers among `options.missing_values`, in both float precisions."""
    codes = []
    for value in options.missing_values or ():
        with suppress(ValueError):
            codes.append(float(value))
    return _add_float32_roundings(codes)


def _add_float32_roundings(codes: list[float]) -> Array:
    """Return `codes` and their float32 roundings, as -999.9 is inexact in a float32 column."""
    return np.concatenate([codes, np.array(codes, np.float32)])


def _find_missing_labels(labels: StringArray, options: TableOptions) -> NDArray[np.bool_]:
    """Return a mask of the missing values among `labels`.

    Words such as "none" and "-" can be real labels, so they count as missing only while more than
    two distinct labels remain.
    """
    names, is_missing = set(labels) - {""}, labels == ""
    for word in (*(options.missing_values or ()), *MISSING_WORDS):
        if len(names) > 2:
            for name in [name for name in names if name.lower() == word.lower()]:
                names.remove(name)
                is_missing |= labels == name
    return is_missing
