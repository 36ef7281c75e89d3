"""Boolean, categorical and other text columns."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mtlsim.core.errors import InputError
from mtlsim.data.tables import TableOptions, delimited, read_table
from tests.support.tables import MIXED_FRAME, read_content, read_frame, write_frame

pytestmark = pytest.mark.usefixtures("working_directory")
ENCODED_X = [
    [0, 0, 1, 1, 0, 0, 1, 0.5],
    [1, 0, 0, 0, 0, 1, 0, 1.5],
    [0, 1, 0, 1, 0, 1, 0, -2.25],
    [0, 0, 1, 0, 1, 0, 0, 3],
    [0, 1, 0, 1, 0, 0, 1, 4],
    [0, 0, 1, 1, 1, 0, 0, 5],
]
CATEGORICAL_OPTIONS = {"categorical_columns": ("region", "grade")}


def test_booleans_are_read_as_integers():
    table = read_content("task,label,a,b\nt,0,TRUE,0.5\nt,1,false,1\nt,1,True,2\n")
    assert table.X.tolist() == [[1, 0.5], [0, 1], [1, 2]]


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    file=st.sampled_from(
        [
            ("a.csv", {}),
            ("a.csv", {"sep": ";", "decimal": ","}),
            ("a.csv", {"sep": "\t", "quoting": 1}),
            ("a.xlsx", {}),
            ("a.parquet", {}),
            ("a.npz", {}),
        ]
    ),
    booleans=st.sampled_from(
        [("yes", "no"), (" Y", "N"), ("TRUE", "FALSE"), (True, False), (1, 0)]
    ),
    format_region=st.sampled_from([str, str.upper, " {} ".format]),
    grade_dtype=st.sampled_from([int, float, str, "category"]),
    region_dtype=st.sampled_from([str, "category"]),
    order=st.permutations(range(6)),
)
def test_categories_read_identically_in_every_format(
    file, booleans, format_region, grade_dtype, region_dtype, order
):
    frame = MIXED_FRAME.assign(
        region=MIXED_FRAME.region.map(format_region).astype(region_dtype),
        smoker=np.where(MIXED_FRAME.smoker == "yes", *booleans),
        grade=MIXED_FRAME.grade.astype(grade_dtype),
        remark="checked",
    )
    table = read_table(
        write_frame(frame.iloc[order], file[0], **file[1]), TableOptions(**CATEGORICAL_OPTIONS)
    )
    assert table.X.tolist() == [ENCODED_X[row] for row in order]
    assert [name.lower() for name in table.feature_names] == [
        *("region=new york", "region=none", "region=urban", "smoker"),
        *("grade=1", "grade=2", "grade=10", "dose"),
    ]


def test_text_columns_span_chunks(monkeypatch):
    monkeypatch.setattr(delimited, "_CHUNK_CHARACTERS", 60)
    frame = pd.concat([MIXED_FRAME.assign(smoker=None), MIXED_FRAME])
    assert read_frame(frame, incomplete_rows="drop", **CATEGORICAL_OPTIONS).X.tolist() == ENCODED_X
    with pytest.raises(InputError, match="line 8, column 'smoker' contains 'yes'"):
        read_frame(
            pd.concat([MIXED_FRAME.assign(smoker=2), MIXED_FRAME, MIXED_FRAME.assign(smoker=2)]),
            **CATEGORICAL_OPTIONS,
        )


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.npz"])
def test_error_lists_every_text_column(name):
    frame = MIXED_FRAME.assign(**{f"text{i}": [*"pqpqpq"] for i in range(12)})
    with pytest.raises(InputError, match=r"categorical_columns.*ignore_columns") as error:
        read_table(write_frame(frame, name), TableOptions())
    assert all(f"'{column}'" in str(error.value) for column in ["region", *frame.columns[6:]])
    assert "smoker" not in str(error.value)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"region": ["AA", "Aa", "aa"] * 2}, "'AA' and 'Aa', which differ only in letter case"),
        ({"grade": ["1", "01", "2"] * 2}, "'1' and '01', which differ only"),
        ({"region": ["p", "NA", "q"] * 2}, "line 3, column 'region' has a missing value"),
        ({"region": ["p", "#REF!", "q"] * 2}, "line 3, column 'region' has a missing value"),
        ({"smoker": ["yes", "no", "maybe"] * 2}, "line 4, column 'smoker' contains 'maybe'"),
        ({"dose": ["(1.5)", "2", "(3)"] * 2}, r"'\(1.5\)', which is not a plain number. Correct"),
        ({"task": ["a", "a.", "b"] * 2}, "tasks 'a', 'a.', which differ only"),
    ],
)
def test_ambiguous_text_is_rejected(columns, message):
    with pytest.raises(InputError, match=message):
        read_frame(MIXED_FRAME.assign(**columns), **CATEGORICAL_OPTIONS)


def test_missing_value_codes_apply_to_category_names_and_not_indices():
    table = read_frame(
        MIXED_FRAME, missing_values=("2",), incomplete_rows="drop", **CATEGORICAL_OPTIONS
    )
    assert table.X[:, -1].tolist() == [0.5, 3, 4, 5]
    assert table.feature_names[:2] == ["region=None", "region=urban"]
    assert table.X[:, :2].tolist() == [[0, 1], [0, 1], [1, 0], [0, 1]]


def test_categorical_column_must_be_feature():
    with pytest.raises(InputError, match="categorical_columns names 'region', 'grade', which"):
        read_frame(MIXED_FRAME, feature_columns=("dose",), **CATEGORICAL_OPTIONS)
