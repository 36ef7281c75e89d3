"""Reader of Excel's .xlsx files. A sheet is converted to CSV, so that the same rules apply."""

import csv
import io
import warnings
import zipfile
import zlib
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl

from mtlsim.core.errors import InputError
from mtlsim.data.tables.columns import Columns
from mtlsim.data.tables.delimited import MAX_TITLE_ROWS, read_delimited_stream
from mtlsim.data.tables.limits import validate_byte_count, validate_cell_count
from mtlsim.data.tables.options import TableOptions, find_name_index, format_names, normalise_name

# The size limits are lower for .xlsx, which takes far more time and memory per cell to parse.
_MAX_BYTES = 2**28
_MAX_CELLS = 10_000_000


def read_workbook(path: Path, options: TableOptions) -> Columns:
    try:
        with zipfile.ZipFile(path) as archive:
            validate_byte_count(sum(member.file_size for member in archive.infolist()), _MAX_BYTES)
        # openpyxl warns of styles and extensions that it skips, which contain no data.
        with (
            warnings.catch_warnings(action="ignore"),
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook,
        ):
            rows = _read_rows(_select_sheet(workbook, options))
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, KeyError, SyntaxError, ValueError) as error:
        raise InputError(f"the file is not a valid .xlsx file ({error}).") from error
    column_count, stream = max(map(len, rows), default=0), io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows(
        row + [""] * (column_count - len(row)) for row in rows
    )
    stream.seek(0)
    return read_delimited_stream(stream, options, "row")


def _select_sheet(workbook: Any, options: TableOptions) -> Any:
    """Return `options.sheet` of `workbook`, or by default the only visible sheet with a header."""
    sheets = workbook.worksheets
    for sheet in sheets:
        # Some programs record too small a size for a sheet, which would truncate it.
        sheet.reset_dimensions()
    if options.sheet is None:
        visible_sheets = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
        sheets = [
            sheet for sheet in visible_sheets if _has_header(sheet, options)
        ] or visible_sheets
        if len(sheets) == 1:
            return sheets[0]
    names = [normalise_name(sheet.title) for sheet in sheets]
    if options.sheet is None or (index := find_name_index(names, options.sheet)) is None:
        cause = "no sheet is selected"
        if options.sheet is not None:
            cause = f"there is no sheet {options.sheet!r}"
        raise InputError(
            f"{cause}, and the sheets are {format_names(names)}. Name one of them as "
            f"{options.format_option('sheet')}."
        )
    return sheets[index]


def _has_header(sheet: Any, options: TableOptions) -> bool:
    """Return whether one of the first rows of `sheet` names the label or target column.

    Without such a column, the first of `options.get_header_names()` is used.
    """
    leading_rows = (
        [normalise_name(str(cell)) for cell in row] for row in islice(sheet.values, MAX_TITLE_ROWS)
    )
    column = options.target_column or options.get_header_names()[0]
    if options.has_class_labels and not options.label_columns:
        column = options.label_column
    return any(find_name_index(names, column) is not None for names in leading_rows)


def _read_rows(sheet: Any) -> list[list[str]]:
    """Return the cells of `sheet` as single-line strings, checking the size limit at each row."""
    rows, column_count = [], 1
    for row in sheet.values:
        rows.append(["" if cell is None else " ".join(str(cell).splitlines()) for cell in row])
        column_count = max(column_count, len(row))
        validate_cell_count(len(rows), column_count, _MAX_CELLS)
    return rows
