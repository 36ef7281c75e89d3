"""Reader of CSV and TSV files, as spreadsheets, R and pandas write them."""

import csv
import gzip
import io
import itertools
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mtlsim.core.arrays import IntegerArray
from mtlsim.core.errors import InputError
from mtlsim.data.tables.columns import (
    Columns,
    are_row_names,
    convert_to_strings,
    validate_unnamed_column,
)
from mtlsim.data.tables.limits import validate_byte_count, validate_cell_count
from mtlsim.data.tables.number_reader import NumberReader
from mtlsim.data.tables.options import TableOptions, find_name_index, normalise_name

_SEPARATORS = ",;\t| "
MAX_TITLE_ROWS = 30  # non-blank rows that may precede the header
_CHUNK_CHARACTERS = 2**22  # characters parsed at a time
_UNDECODABLE_CHARACTER = re.compile("[\0\udc80-\udcff]")


@dataclass(frozen=True)
class _Header:
    separator: str
    line: int  # the header's line number, from 1
    names: list[str]
    lacks_row_names: bool  # R's write.table has no header field for its column of row names


def read_delimited(path: Path, options: TableOptions) -> Columns:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        io.TextIOWrapper(io.BytesIO(), options.encoding)
    except LookupError as error:
        raise InputError(
            f"{options.format_option('encoding')} {options.encoding!r} is not a known encoding. "
            "Use a Python codec name, such as cp1252."
        ) from error
    try:
        with opener(path, "rt", encoding=options.encoding, errors="surrogateescape") as stream:
            return read_delimited_stream(stream, options, "line")
    except UnicodeError as error:
        raise _make_encoding_error("the file", options) from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"the file is not a valid gzip file ({error}).") from error


def read_delimited_stream(stream: TextIO, options: TableOptions, row_noun: str) -> Columns:
    """Read a table from the seekable text `stream`.

    `row_noun`, "line" or "row", is the word for a row in error messages.
    """
    header = _find_header(
        _rewind(stream).read(_CHUNK_CHARACTERS) + stream.readline(_CHUNK_CHARACTERS), options
    )
    max_row_count = _count_lines(_rewind(stream), len(header.names), options)
    column_indices = options.resolve_column_indices(header.names)
    feature_names = [header.names[i] for i in column_indices.features]
    categorical = [column_indices.features.index(i) for i in column_indices.categorical]
    number_reader = NumberReader(feature_names, categorical, options, row_noun)
    X, row_count = np.empty((max_row_count, len(feature_names))), 0
    non_feature_chunks, line_number_chunks = [], []
    blank_lines: list[int] = []
    for chunk, line_numbers in _iter_chunks(_rewind(stream), header, blank_lines):
        number_reader.read_chunk(chunk.select(column_indices.features), line_numbers, X, row_count)
        row_count += len(chunk)
        non_feature_chunks.append(
            chunk.select(sorted({0, *column_indices.keys, *column_indices.unnamed}))
        )
        line_number_chunks.append(line_numbers)
    if not row_count:
        raise InputError(
            f"there are no rows below the header on {row_noun} {header.line}. Add one row for each "
            "sample."
        )
    number_reader.validate_decimal_marks(header.separator)
    non_features = pa.concat_tables(non_feature_chunks).to_pandas()
    if header.lacks_row_names and not are_row_names(non_features["0"]):
        raise _make_width_error(line_number_chunks[0][0], len(header.names), header)
    for index in column_indices.unnamed:
        validate_unnamed_column(index, non_features[str(index)])
    key_columns = [convert_to_strings(non_features[str(index)]) for index in column_indices.keys]
    texts = {column: list(indices) for column, indices in number_reader.text_indices.items()}
    return Columns(
        key_columns,
        X[:row_count],
        feature_names,
        np.concatenate(line_number_chunks),
        row_noun,
        texts,
        blank_row_numbers=blank_lines,
    )


def _rewind(stream: TextIO) -> TextIO:
    """Seek to the start of `stream`, after any byte order mark, and return `stream`."""
    stream.seek(0)
    if stream.read(1) != "\N{BYTE ORDER MARK}":
        stream.seek(0)
    return stream


def _count_lines(stream: TextIO, column_count: int, options: TableOptions) -> int:
    """Return the number of lines in `stream`, whose rows have `column_count` fields.

    This first pass stores nothing, so it raises InputError for a table over the size limits before
    memory is allocated. It also raises InputError for undecodable text.
    """
    line_count, character_count = 1, 0
    while chunk := stream.read(_CHUNK_CHARACTERS):
        if ("\0" in chunk or not chunk.isascii()) and (
            match := _UNDECODABLE_CHARACTER.search(chunk)
        ):
            line = line_count + chunk.count("\n", 0, match.start())
            raise _make_encoding_error(f"line {line}", options)
        line_count, character_count = line_count + chunk.count("\n"), character_count + len(chunk)
        validate_byte_count(character_count)
        validate_cell_count(line_count - 1, column_count)
    return line_count


def _find_header(leading_text: str, options: TableOptions) -> _Header:
    """Return the row of `leading_text` and the separator that are most likely the header.

    Prefer the candidate with the most column names from `options`, then with the most fields.
    """
    expected_names = options.get_header_names()
    best_header, best_rank = None, (-1, False, 0, 0)
    for separator in _SEPARATORS:
        parsed_rows = _iter_rows(leading_text, separator, 0, strict=False)
        non_blank_rows = (
            (line, fields) for line, fields in parsed_rows if any(map(str.strip, fields))
        )
        rows = list(itertools.islice(non_blank_rows, MAX_TITLE_ROWS + 1))
        for index, (line, fields) in enumerate(rows):
            # A title line above the header also splits into fields at spaces, so prefer a candidate
            # header with any other separator.
            tie_breakers = len(fields) > 1 and separator != " ", len(fields), -line
            if (len(expected_names), *tie_breakers) <= best_rank:
                continue  # no match could make it the best, and matching is slow in a wide table
            names = [normalise_name(field) for field in fields]
            match_count = sum(find_name_index(names, name) is not None for name in expected_names)
            if (rank := (match_count, *tie_breakers)) <= best_rank:
                continue
            extra_fields = [
                row[-1].strip() for _, row in rows[index + 1 :] if len(row) == len(names) + 1
            ]
            lacks_row_names = any(extra_fields) and len(extra_fields) == len(rows) - index - 1
            names = ["", *names] if lacks_row_names else names
            best_header, best_rank = _Header(separator, line, names, lacks_row_names), rank
    if best_header is None:
        raise InputError("the file is empty. It needs a header and one row for each sample.")
    return best_header


def _iter_chunks(
    stream: TextIO, header: _Header, blank_lines: list[int]
) -> Iterator[tuple[pa.Table, IntegerArray]]:
    """Yield chunks of the rows of `stream` below `header`, as strings, with their line numbers.

    Skip blank rows, and append their line numbers to `blank_lines`.
    """
    for _ in range(line_offset := header.line):
        stream.readline()
    while chunk := stream.read(_CHUNK_CHARACTERS) + stream.readline():
        # An odd number of quotes means that the chunk ends inside a multi-line cell, so extend it.
        parts, quote_count = [chunk], chunk.count('"')
        while quote_count % 2 and len(parts) < 10_000 and (line := stream.readline()):
            parts.append(line)
            quote_count += line.count('"')
        chunk = "".join(parts)
        line_count = chunk.count("\n") + (not chunk.endswith("\n"))
        table, line_numbers = None, line_offset + 1 + np.arange(line_count)
        if quote_count % 2 == 0 and f'{header.separator} "' not in chunk:
            with suppress(pa.ArrowInvalid):
                table = _parse_with_pyarrow(chunk, header)
        if table is None or len(table) != line_count or _may_have_blank_rows(table):
            table, line_numbers = _parse_with_csv(chunk, header, line_offset, blank_lines)
        if len(line_numbers):
            yield table, line_numbers
        line_offset += line_count


def _parse_with_pyarrow(chunk: str, header: _Header) -> pa.Table:
    """Parse `chunk` into string columns named by index. Raise ArrowInvalid for a ragged row."""
    column_names, content = [str(i) for i in range(len(header.names))], chunk.encode()
    return pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(
            column_names=column_names, use_threads=False, block_size=len(content)
        ),
        pyarrow.csv.ParseOptions(delimiter=header.separator, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(column_names, pa.string())),
    )


def _may_have_blank_rows(table: pa.Table) -> bool:
    """Return whether every column of `table` has a blank field, as a blank row requires."""
    return all(
        pc.any(pc.equal(pc.utf8_trim_whitespace(column), "")).as_py() for column in table.columns
    )


def _parse_with_csv(
    chunk: str, header: _Header, line_offset: int, blank_lines: list[int]
) -> tuple[pa.Table, IntegerArray]:
    """Parse `chunk`, which follows line `line_offset`, and return its rows and line numbers.

    This is the slow fallback: pyarrow rejects ragged rows and does not report line numbers. Append
    the numbers of blank lines to `blank_lines`.
    """
    column_count, rows, line_numbers = len(header.names), [], []
    for line, fields in _iter_rows(chunk, header.separator, line_offset, strict=True):
        if not any(map(str.strip, fields)):
            blank_lines.append(line)
            continue
        if any(map(str.strip, fields[column_count:])) or any(header.names[len(fields) :]):
            raise _make_width_error(line, len(fields), header)
        rows.append((fields + [""] * column_count)[:column_count])
        line_numbers.append(line)
    columns = enumerate(zip(*rows, strict=True))
    return pa.table({str(i): column for i, column in columns}), np.array(line_numbers)


def _iter_rows(
    text: str, separator: str, line_offset: int, strict: bool
) -> Iterator[tuple[int, list[str]]]:
    """Yield (last line number, fields) for each row of `text`, which follows line `line_offset`.

    At a syntax error, raise InputError if `strict`, and otherwise stop.
    """
    reader = csv.reader(
        io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict
    )
    line = line_offset
    try:
        for row in reader:
            line = line_offset + reader.line_num
            yield line, row
    except csv.Error as error:
        if strict:
            raise InputError(f"line {line + 1}: {error}. Look for a stray quote.") from error


def _make_width_error(line: int, field_count: int, header: _Header) -> InputError:
    name_count = len(header.names) - header.lacks_row_names
    message = (
        f"line {line} has {field_count} values, but the header on line {header.line} has "
        f"{name_count}"
    )
    if field_count == name_count:
        message += f", and the other rows have {name_count + 1}"
    return InputError(
        f"{message}. Look for a missing value, a missing column name or a decimal comma."
    )


def _make_encoding_error(location: str, options: TableOptions) -> InputError:
    return InputError(
        f"{location} is not {options.encoding.upper()} text. Name the file's encoding, such as "
        f"{options.format_option('encoding', 'cp1252')} for Excel's CSV or utf-16 for its "
        "Unicode text."
    )
