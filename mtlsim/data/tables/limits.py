"""Size limits of a table. A small compressed file can expand to a very large table."""

from mtlsim.core.errors import InputError

MAX_BYTES = 2 * 2**30
MAX_ROWS = 10_000_000
MAX_CELLS = 125_000_000  # 1 GB of float64


def validate_byte_count(byte_count: int, limit: int = MAX_BYTES) -> None:
    if byte_count > limit:
        raise InputError(
            f"the uncompressed size is at least {byte_count:,} bytes, over the limit of "
            f"{limit >> 20:,} MiB. Use fewer rows or columns."
        )


def validate_cell_count(row_count: int, column_count: int, limit: int = MAX_CELLS) -> None:
    if row_count > MAX_ROWS:
        raise InputError(
            f"the row count is at least {row_count:,}, over the limit of {MAX_ROWS:,} rows. Use "
            "fewer rows."
        )
    if row_count * column_count > limit:
        raise InputError(
            f"the cell count is at least {row_count:,} rows x {column_count:,} columns, over the "
            f"limit of {limit:,} cells. Use fewer rows or columns."
        )
