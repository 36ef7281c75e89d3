"""Incomplete rows and missing-value codes."""

import numpy as np
import pytest

from mtlsim.core.errors import InputError
from mtlsim.data.tables import TableOptions
from tests.support.tables import VALID_CSV, assert_valid_table, make_csv_with_column, read_content

pytestmark = pytest.mark.usefixtures("working_directory")


def test_incomplete_rows_drop_excludes_rows():
    text = VALID_CSV + "01,NA,1,1\n,no,1,1\nNA,no,n/a,1\n01,no,-1.0,1\n01,yes,1,lost\n01,-1,2,2\n"
    table = read_content(
        text, options=TableOptions(missing_values=("-1", "lost"), incomplete_rows="drop")
    )
    assert_valid_table(table)
    assert table.dropped_row_count == 6


def test_missing_value_word_is_accepted_as_label():
    text = VALID_CSV.replace("no", "none") + "01,NA,1,1\n"
    assert read_content(text, options=TableOptions(incomplete_rows="drop")).label_names == (
        "yes",
        "none",
    )


@pytest.mark.parametrize(
    ("real_values", "codes"),
    [
        ([95.5, 110, 119], [-9999]),
        ([18, 40, 90], [999]),
        ([1, 3, 5], [99, 98]),
        ([1, 3, 5], [-9, -9]),
        ([0, 2e4, 9e4], [-999]),
        ([-3.5, 0, 20], [-999.9, 9999]),
    ],
)
def test_undeclared_missing_value_code_is_rejected(real_values, codes):
    text = make_csv_with_column([*np.resize(real_values, 40 - len(codes)), *codes])
    with pytest.raises(InputError, match=r"line 4[01], column 'extra' contains .* a code") as error:
        read_content(text)
    assert all(str(code) in str(error.value) for code in codes)
    dropped = read_content(
        text, options=TableOptions(missing_values=(*map(str, codes),), incomplete_rows="drop")
    )
    assert set(dropped.X[:, 1]) == set(real_values)
    assert read_content(text, options=TableOptions(missing_values=())).X[-1, 1] == codes[-1]
