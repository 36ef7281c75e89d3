"""The format-independent representation of a table's columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.errors import InputError
from mtlsim.data.tables.options import TableOptions, normalise_name

StringArray = NDArray[np.object_]

# Lower-case texts that denote a missing value, from least to most likely to be a real label.
MISSING_WORDS = ("", "nan", "na", "n/a", "#n/a", "<na>", "null", "?", "none", "-")
BOOLEAN_WORDS = dict.fromkeys(("true", "yes", "y"), 1.0) | dict.fromkeys(("false", "no", "n"), 0.0)
NUMBER_PATTERN = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"


@dataclass(frozen=True)
class Columns:
    """A file's content before validation. A missing number is NaN, and missing text is empty."""

    # The task, label and group columns, in the order of `TableOptions.get_key_columns`.
    key_columns: list[StringArray]
    X: Array  # [row, feature]. With `target_column`, the last column is the target.
    feature_names: list[str]
    row_numbers: IntegerArray  # the line or row number in the file of each row of X
    row_noun: str  # for messages: "line" in a text file, otherwise "row"
    # By column index, the distinct cells of each text column. X contains indices into them.
    texts: Mapping[int, list[str]] = field(default_factory=dict)
    # By column index, the names of each categorical column's categories. `convert_text_columns`
    # fills this and empties `texts`; X then contains category codes, from 1.
    categories: Mapping[int, Sequence[str]] = field(default_factory=dict)
    blank_row_numbers: Sequence[int] = ()  # the file's numbers of the blank rows below the header
    # With `label_columns`: (task name, label) -> the label's spelling in that task's column.
    label_spellings: Mapping[tuple[str, str], str] = field(default_factory=dict)
    # The group IDs rounded to float64, if they are a Parquet integer column with nulls. Earlier
    # versions read them that way, which can merge groups; this detects their stale results.
    rounded_groups: StringArray | None = None

    def describe_cell(self, row: int, column: str) -> str:
        """Return the file location of `row` of X and `column`, as in "line 3, column 'age'"."""
        return f"{self.row_noun} {self.row_numbers[row]}, column {column!r}"

    def count_file_rows(self, rows: IntegerArray) -> int:
        """Return the number of distinct file rows that the `rows` of X come from.

        With `label_columns`, one file row becomes a row of X for each task that labels it.
        """
        return int(np.count_nonzero(np.bincount(self.row_numbers[rows])))


def get_missing_words(options: TableOptions) -> list[str]:
    """Return the lower-case texts that denote a missing value, with `options.missing_values`."""
    return [*MISSING_WORDS, *(value.strip().lower() for value in options.missing_values or ())]


def convert_to_strings(values: Any) -> StringArray:
    """Return the 1-D `values` as normalised strings, with "" for a missing value."""
    codes, unique_values = pd.factorize(values)
    # pandas gives a missing value the code -1, which selects the "" appended last.
    return np.array([*map(_format_cell, unique_values.tolist()), ""], object)[codes]


def index_texts(values: Any, indices: dict[str, int]) -> IntegerArray:
    """Encode `values` as integers by `indices`, a text-to-index map that new texts are added to."""
    codes, unique_values = pd.factorize(values)
    texts = list(map(_format_cell, unique_values.tolist()))
    if (codes < 0).any():
        texts.append("")  # selected by -1, the code of a missing value
    return np.array([indices.setdefault(text, len(indices)) for text in texts], np.int64)[codes]


def _format_cell(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    return normalise_name(text)


def are_row_names(values: Any) -> bool:
    """Return whether `values` look like the row names or row numbers that R and pandas write."""
    column = pd.Series(values)
    numbers = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    if np.isnan(numbers).any():
        return column.is_unique
    is_mostly_consecutive = np.count_nonzero(np.diff(numbers) == 1) > len(numbers) / 2
    # R names the copies of row 7 as 7.1, 7.2 and so on, so allow fractions whose integer part also
    # occurs.
    has_integer_stems = np.isin(np.floor(numbers), numbers).all()
    return bool(has_integer_stems and (is_mostly_consecutive or column.is_unique))


def validate_unnamed_column(index: int, values: Any) -> None:
    """Raise InputError unless the unnamed column `index` is empty or has row names as `values`.

    Unnamed columns are skipped, so any other content would be a silently lost feature.
    """
    if not are_row_names(values) and (texts := convert_to_strings(values)).any():
        raise InputError(
            f"column {index + 1} has no name, but contains data such as "
            f"{next(filter(None, texts))[:40]!r}. Name it, or remove it."
        )
