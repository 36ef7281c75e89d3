"""Parsing of numbers with decimal points or commas. Ambiguous numbers are rejected."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.errors import InputError
from mtlsim.data.tables.columns import get_missing_words, index_texts
from mtlsim.data.tables.options import TableOptions

_THOUSANDS_PATTERN = r"^\s*[+\-−]?[1-9]\d{0,2}[.,]\d{3}\s*$"  # noqa: RUF001


class NumberReader:
    """Reads a file's features in chunks, and records the decimal marks that occur.

    A column that is categorical, or has a cell that is not a number, is read as text: its values
    are indices into `text_indices[column]`.
    """

    def __init__(
        self, names: list[str], categorical: Collection[int], options: TableOptions, row_noun: str
    ) -> None:
        self._names, self._row_noun = names, row_noun
        self._missing_words = pa.array(get_missing_words(options))
        self.text_indices: dict[int, dict[str, int]] = {column: {} for column in categorical}
        # For "." and ",", the description of the first cell that contains the mark.
        self._first_cells: dict[str, str] = {}
        self._decimal_marks: set[str] = set()  # marks that cannot be thousands separators

    def read_chunk(self, chunk: pa.Table, line_numbers: IntegerArray, X: Array, start: int) -> None:
        """Write the values of `chunk` into `X` [row, feature], from row `start`.

        If a column turns out to contain text, its earlier rows in `X` are converted to text
        indices.
        """
        output = X[start : start + len(line_numbers)]
        try:
            self._read_numbers(chunk, line_numbers, output)
        except pa.ArrowInvalid:
            for column in self._get_numeric_columns():
                if not self._is_numeric(chunk[column]):
                    self.text_indices[column] = {}
                    X[:start, column] = index_texts(X[:start, column], self.text_indices[column])
            self._read_numbers(chunk, line_numbers, output)
        for column, indices in self.text_indices.items():
            output[:, column] = index_texts(chunk[column].to_pandas(), indices)

    def _get_numeric_columns(self) -> list[int]:
        return [column for column in range(len(self._names)) if column not in self.text_indices]

    def _is_numeric(self, cells: pa.ChunkedArray) -> bool:
        try:
            self._parse_numbers(cells)
        except pa.ArrowInvalid:
            return False
        return True

    def _parse_numbers(self, cells: pa.Array) -> tuple[pa.Array, pa.Array]:
        """Return the normalised `cells` and their values. Raise ArrowInvalid if any is text."""
        try:
            return cells, cells.cast(pa.float64())
        except pa.ArrowInvalid:
            cells = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
            cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
            cells = pc.if_else(pc.is_in(cells, self._missing_words), None, cells)
            return cells, pc.replace_substring(cells, ",", ".").cast(pa.float64())

    def _read_numbers(self, chunk: pa.Table, line_numbers: IntegerArray, output: Array) -> None:
        """Parse the numeric columns of `chunk` into `output`, and record their decimal marks."""
        if not (columns := self._get_numeric_columns()):
            return
        raw_cells = pa.concat_arrays(
            [array for column in columns for array in chunk[column].chunks]
        )

        def describe_cell(cell_index: int) -> str:
            index, row = divmod(cell_index, len(line_numbers))
            return (
                f"{self._row_noun} {line_numbers[row]}, column {self._names[columns[index]]!r} "
                f"contains {raw_cells[cell_index].as_py().strip()[:40]!r}"
            )

        cells, numbers = self._parse_numbers(raw_cells)
        # Cells that parsed without being normalised have no comma.
        for mark in ({"."} if cells is raw_cells else {".", ","}) - self._decimal_marks:
            has_mark = pc.match_substring(cells, mark)
            if (cell_index := pc.index(has_mark, True).as_py()) >= 0:
                self._first_cells.setdefault(mark, describe_cell(cell_index))
                is_ambiguous = pc.match_substring_regex(cells.filter(has_mark), _THOUSANDS_PATTERN)
                if not pc.all(is_ambiguous).as_py():
                    self._decimal_marks.add(mark)
        values = numbers.to_numpy(zero_copy_only=False).reshape(-1, len(line_numbers)).T
        output[:, columns if self.text_indices else slice(None)] = values

    def validate_decimal_marks(self, separator: str) -> None:
        """Raise InputError if decimal marks are mixed, or may be thousands separators.

        `separator` is the field delimiter of the file.
        """
        if len(self._first_cells) > 1:
            raise InputError(
                f"{self._first_cells[',']}, with a comma, but another number has a decimal point: "
                f"{self._first_cells['.']}. Use one decimal mark throughout, and no thousands "
                "separators."
            )
        # A mark that is always followed by three digits may be a thousands separator. For a point,
        # that is plausible only in the locales that separate fields by semicolons.
        for mark in self._first_cells.keys() - self._decimal_marks:
            if mark == "," or separator == ";":
                raise InputError(
                    f"{self._first_cells[mark]}, which may have a decimal "
                    f"{'comma' if mark == ',' else 'point'} or a thousands separator. Save the "
                    "file with commas between columns, decimal points and no thousands separators."
                )
