"""Readers of Parquet and .npz files, which check size limits from the metadata first."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mtlsim.core.arrays import Array
from mtlsim.core.errors import InputError
from mtlsim.data.tables.columns import (
    Columns,
    convert_to_strings,
    index_texts,
    validate_unnamed_column,
)
from mtlsim.data.tables.limits import validate_byte_count, validate_cell_count
from mtlsim.data.tables.options import ColumnIndices, TableOptions, find_name_index, normalise_name


def read_parquet(path: Path, options: TableOptions) -> Columns:
    with _translate_read_errors("the file is not a valid Parquet file ({})."):
        metadata = pq.read_metadata(path)
        schema = metadata.schema.to_arrow_schema()
        # The index of a pandas DataFrame is read only if an option names it.
        index_columns = (schema.pandas_metadata or {}).get("index_columns", [])
        requested_names = [*options.get_header_names(), *options.feature_columns]
        stored_names = [
            name
            for name in schema.names
            if name not in index_columns or find_name_index(requested_names, name) is not None
        ]
        names = [normalise_name(name) for name in stored_names]
        column_indices = options.resolve_column_indices(names)
        used_names = {
            i: stored_names[i]
            for i in column_indices.keys + column_indices.features + column_indices.unnamed
        }
        validate_cell_count(metadata.num_rows, len(used_names))
        row_groups = map(metadata.row_group, range(metadata.num_row_groups))
        validate_byte_count(sum(group.total_byte_size for group in row_groups))
        for name in used_names.values():
            data_type = schema.field(name).type
            if data_type.num_fields or pa.types.is_fixed_size_binary(data_type):
                raise _make_non_numeric_error(name, data_type, options)
        # Dictionary encoding stores each distinct string once, which bounds the memory use.
        with pq.ParquetFile(path, read_dictionary=list(used_names.values())) as file:
            table = file.read(list(used_names.values()))
        arrays = {i: table[name].to_pandas() for i, name in used_names.items()}
    columns = _build_columns(names, arrays, column_indices, options)
    if options.group_column:
        group = table[used_names[column_indices.keys[-1]]]
        # pandas converts integers with nulls to float64, which merges identifiers above 2**53.
        if pa.types.is_integer(group.type) and group.null_count:
            exact_groups = convert_to_strings(group.cast(pa.string()).to_pandas())
            return replace(
                columns,
                key_columns=[*columns.key_columns[:-1], exact_groups],
                rounded_groups=columns.key_columns[-1],
            )
    return columns


def read_npz(path: Path, options: TableOptions) -> Columns:
    """Read the .npz file `path`: arrays of tasks and labels, and 1-D or 2-D feature arrays."""
    message_template = (
        "the file cannot be read as .npz ({}). Save arrays of numbers or str with numpy.savez."
    )
    with _translate_read_errors(message_template), zipfile.ZipFile(path) as archive:
        members = archive.namelist()
        names = [normalise_name(member.removesuffix(".npy")) for member in members]
        if (
            "y" in names
            and options.target_column is None
            and options.label_column == "label"
            and find_name_index(names, "label") is None
        ):
            options = replace(options, label_column="y")
        column_indices = options.resolve_column_indices(names)
        feature_names = [names[i] for i in column_indices.features]
        target_name = feature_names.pop() if options.target_column is not None else None
        if not options.feature_columns and (
            label_like_names := {"y", "label"}.intersection(feature_names)
        ):
            label_name = (
                target_name or names[column_indices.keys[0 if options.label_columns else 1]]
            )
            raise InputError(
                f"both {label_name!r} and {min(label_like_names)!r} look like the labels. Name the "
                f"second in {options.format_option('ignore_columns')}, or list the features in "
                f"{options.format_option('feature_columns')}."
            )
        used_members = {
            i: members[i]
            for i in column_indices.keys + column_indices.features + column_indices.unnamed
        }
        shapes = [_read_array_shape(archive, member) for member in used_members.values()]
        row_count = max(1, *(math.prod(shape[:1]) for shape in shapes))
        validate_cell_count(row_count, sum(map(math.prod, shapes)) // row_count)
        validate_byte_count(
            sum(archive.getinfo(member).file_size for member in used_members.values())
        )
        arrays = {
            i: np.lib.format.read_array(archive.open(member)) for i, member in used_members.items()
        }
    return _build_columns(names, arrays, column_indices, options)


@contextmanager
def _translate_read_errors(message_template: str) -> Iterator[None]:
    """Convert a parser's exception to an InputError, with its text in `message_template`."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(message_template.format(error)) from error


def _read_array_shape(archive: zipfile.ZipFile, member: str) -> tuple[int, ...]:
    """Return the shape of the .npy file `member` of `archive`, reading only its header."""
    with archive.open(member) as file:
        if np.lib.format.read_magic(file) == (1, 0):
            return np.lib.format.read_array_header_1_0(file)[0]
        return np.lib.format.read_array_header_2_0(file)[0]


def _build_columns(
    names: list[str],
    arrays: Mapping[int, Any],
    column_indices: ColumnIndices,
    options: TableOptions,
) -> Columns:
    """Return the `Columns` of `arrays`, which maps an index into `names` to that column's data."""
    first_index = (column_indices.keys or column_indices.features)[0]
    first_array = arrays[first_index]
    row_count = (
        len(first_array) if first_array.ndim and not column_indices.keys else first_array.size
    )
    if not row_count:
        raise InputError(f"column {names[first_index]!r} has no rows. Add one row for each sample.")
    numeric_indices = set(column_indices.features).difference(column_indices.categorical)
    if options.target_column is not None:
        target = arrays[column_indices.features[-1]]
        if target.shape not in ((row_count,), (row_count, 1)):
            raise InputError(
                f"{options.format_target_option()} has shape {target.shape}, but there are "
                f"{row_count} samples. Give the array one number per sample."
            )
    for i, array in arrays.items():
        has_extra_axes = array.ndim > 2 or (i not in numeric_indices and array.size != row_count)
        if has_extra_axes or array.shape[:1] != (row_count,) or not array.size:
            raise InputError(
                f"array {names[i]!r} has shape {array.shape}, but there are {row_count} samples. "
                "Give the array one row per sample, or name it in "
                f"{options.format_option('ignore_columns')}."
            )
    for i in column_indices.unnamed:
        validate_unnamed_column(i, arrays[i])
    X = np.empty((row_count, sum(arrays[i].size for i in column_indices.features) // row_count))
    feature_names: list[str] = []
    texts = {}
    for i in column_indices.features:
        array, start, width = arrays[i], len(feature_names), arrays[i].size // row_count
        if i in numeric_indices and (numbers := _convert_to_float(array)) is not None:
            X[:, start : start + width] = numbers.reshape(row_count, width)
        elif width == 1 and array.dtype.kind != "V":
            text_indices: dict[str, int] = {}
            # Format dates, durations and complex numbers first: `tolist` can turn dates into
            # integers.
            cells = array.astype(str) if array.dtype.kind in "cMm" else array
            X[:, start] = index_texts(cells if cells.ndim == 1 else cells.ravel(), text_indices)
            texts[start] = list(text_indices)
        else:
            raise _make_non_numeric_error(names[i], array.dtype, options)
        feature_names += [names[i]] if width == 1 else [f"{names[i]}[{j}]" for j in range(width)]
    key_columns = [
        convert_to_strings(arrays[i] if arrays[i].ndim == 1 else arrays[i].ravel())
        for i in column_indices.keys
    ]
    return Columns(key_columns, X, feature_names, np.arange(row_count), "row", texts)


def _convert_to_float(array: Any) -> Array | None:
    """Return `array` as float64, or None if it contains text, dates or complex numbers."""
    if array.dtype.kind not in "cMm":
        with suppress(TypeError, ValueError):
            return np.asarray(array, float)
    return None


def _make_non_numeric_error(name: str, data_type: object, options: TableOptions) -> InputError:
    return InputError(
        f"column {name!r} is not numeric: its type is {data_type}. Convert it, or name it in "
        f"{options.format_option('ignore_columns')}."
    )
