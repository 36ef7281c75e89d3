"""Format dispatch and basic validation, for both training tables and tables to predict."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.errors import InputError
from mtlsim.data.tables.columns import Columns
from mtlsim.data.tables.limits import validate_byte_count
from mtlsim.data.tables.options import (
    TableOptions,
)
from mtlsim.data.tables.text_columns import convert_text_columns

# The parsers are slow to import, and most jobs never need them.
lazy from mtlsim.data.tables.binary import read_npz, read_parquet
lazy from mtlsim.data.tables.delimited import read_delimited
lazy from mtlsim.data.tables.workbook import read_workbook

# The largest magnitude of a feature value, so that fourth moments fit in float64.
MAX_VALUE = 1e30


def read_columns(path: Path, options: TableOptions) -> Columns:
    """Read `path` in the format that its suffix names, and convert its text features to numbers."""
    return convert_text_columns(_parse_file(path, options), options)


def _parse_file(path: Path, options: TableOptions) -> Columns:
    validate_byte_count(path.stat().st_size)
    name = path.name.lower()
    if name.endswith(".xlsx"):
        return read_workbook(path, options)
    if options.sheet is not None:
        raise InputError(
            f"{options.format_option('sheet')} is {options.sheet!r}, but only .xlsx files have "
            "sheets. Remove the option."
        )
    if name.removesuffix(".gz").endswith((".csv", ".tsv", ".txt")):
        return read_delimited(path, options)
    if name.endswith(".npz"):
        return read_npz(path, options)
    if name.endswith((".parquet", ".pq")):
        return read_parquet(path, options)
    raise InputError(
        f"the file extension {path.suffix!r} is not supported. Save it as .csv, .tsv, .csv.gz, "
        ".xlsx, .parquet or .npz."
    )


@contextmanager
def prefix_errors_with_path(path: Path) -> Iterator[None]:
    """Re-raise an InputError or OSError as an InputError whose message starts with `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}. Check the path.") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def validate_magnitudes(X: Array, columns: Columns, rows: IntegerArray) -> None:
    """Raise InputError if a value of `X`, which has the `rows` of `columns`, exceeds MAX_VALUE."""
    if max(X.max(initial=0), -X.min(initial=0)) > MAX_VALUE:
        row, column = np.argwhere(np.abs(X) > MAX_VALUE)[0]
        cell = columns.describe_cell(rows[row], columns.feature_names[column])
        raise InputError(
            f"{cell} contains {X[row, column]:g}, over the limit of {MAX_VALUE:g}. Correct it, or "
            "rescale the column."
        )
