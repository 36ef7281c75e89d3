"""Selection of tasks, labels and columns by name."""

import numpy as np
import pandas as pd
import pytest

from mtlsim.core.errors import InputError
from mtlsim.data.file import File
from mtlsim.data.tables import TableOptions, read_table
from tests.support.tables import (
    EXPECTED_X,
    MIXED_FRAME,
    VALID_CSV,
    VALID_FRAME,
    make_visits,
    read_content,
    read_frame,
    write_frame,
)

pytestmark = pytest.mark.usefixtures("working_directory")


def test_read_table_normalises_unicode_in_names():
    text = VALID_CSV.replace("01,yes", "\u00e9,yes").replace("01,no", "e\u0301,no")
    assert read_content(text, tasks=["e\u0301"]).task.tolist() == [0, 0]


def test_read_table_selects_tasks_label_and_columns():
    table = read_content(
        VALID_CSV, tasks=["01"], positive_label="no", options=TableOptions(ignore_columns=("a",))
    )
    assert (table.X.tolist(), table.y.tolist()) == ([[4], [0]], [-1, 1])
    assert read_content(VALID_CSV.replace("yes", "10").replace("no", "9")).label_names == (
        "10",
        "9",
    )


def test_feature_columns_selects_columns_in_order():
    text = VALID_FRAME.assign(note=["x", "two\nlines", '5" pipe', ""]).to_csv(index=False)
    table = read_content(text, options=TableOptions(feature_columns=("b", "a")))
    assert (table.X[:, ::-1].tolist(), table.describe_features()) == (EXPECTED_X, "2 columns: b, a")
    with pytest.raises(
        InputError, match="'label' is named twice, by label_column and feature_columns"
    ):
        read_content(text, options=TableOptions(feature_columns=("a", "label")))


def test_repeated_column_names_are_allowed_if_unused():
    frame = MIXED_FRAME[["task", "label", "dose", "grade", "grade"]]
    for options in ({"ignore_columns": ("Grade",)}, {"feature_columns": ("dose",)}):
        assert read_frame(frame, **options).X.ravel().tolist() == MIXED_FRAME.dose.tolist()
    with pytest.raises(InputError, match=r"named 'grade'.*`ignore_columns: \[grade\]`"):
        read_frame(frame)
    with pytest.raises(InputError, match="more than one column is named 'label'"):
        read_frame(MIXED_FRAME[["task", "label", "label", "dose"]], feature_columns=("dose",))


def test_read_table_reports_missing_header():
    with pytest.raises(InputError, match="header row seems to be missing"):
        read_table(write_frame(MIXED_FRAME, header=False), TableOptions())
    with pytest.raises(InputError, match="Name one of them as task_column"):
        read_frame(pd.DataFrame(np.eye(3)))


def test_third_label_error_gives_working_fix():
    frame = MIXED_FRAME[["task", "dose"]].assign(
        label=["ill", "well", "void", "ill", "well", "ill"]
    )
    with pytest.raises(InputError, match=r"line 4.*`missing_values: \[void\]` and `incomplete_"):
        read_frame(frame)
    table = read_frame(frame, missing_values=("void",), incomplete_rows="drop")
    assert table.y.tolist() == [-1, 1, -1, 1, -1]


@pytest.mark.parametrize("positive", [0, 0.0, False, np.int64(0)])
def test_python_scalars_name_tasks_and_labels(positive):
    path = write_frame(make_visits(12, 1).drop(columns="subject").astype({"label": int}))
    table = File(model="file", path=path, tasks=[1, 0], positive_label=positive).load_table()
    assert (table.task_names, table.label_names) == (["1", "0"], ("0", "1"))
