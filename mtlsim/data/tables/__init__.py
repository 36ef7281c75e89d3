"""Reading a user's table of samples: CSV, TSV, .xlsx, Parquet or .npz.

`read_table` reads classes, and `read_regression_table` a continuous `target_column`.
"""

from mtlsim.data.tables.base_table import BaseTable
from mtlsim.data.tables.new_rows import read_new_rows
from mtlsim.data.tables.options import TableOptions
from mtlsim.data.tables.regression_table import RegressionTable, read_regression_table
from mtlsim.data.tables.table import Table, read_table

__all__ = [
    "BaseTable",
    "RegressionTable",
    "Table",
    "TableOptions",
    "read_new_rows",
    "read_regression_table",
    "read_table",
]
