"""Detection of row numbers and copies of the label."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mtlsim.core.errors import InputError
from mtlsim.data.tables import TableOptions, read_table
from tests.support.tables import (
    EXPECTED_X,
    VALID_FRAME,
    make_csv_with_column,
    make_wide_table,
    read_content,
    read_frame,
)

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.mark.parametrize(
    "ids",
    [
        range(1001, 1041),
        range(0, 280, 7),
        np.random.default_rng(0).permutation(40),
        [*range(20)] * 2,
    ],
)
def test_row_numbers_are_rejected_unless_unnamed(ids):
    frame = pd.DataFrame({"task": np.repeat(["a", "b"], 20), "label": [0, 1] * 20, "x": 0.5}, ids)
    assert read_content(frame.to_csv()).X.shape == (40, 1)
    with pytest.raises(InputError, match="'id' looks like row numbers"):
        read_content(frame.to_csv(index_label="id"))


@pytest.mark.parametrize(
    "column",
    [
        np.resize([18, 60, 99], 40),
        [0] * 38 + [3, 99],
        np.resize([1, 2, 3, 4], 40),
        np.random.default_rng(0).choice(10**5, 40, replace=False),
        [1] + [0] * 9 + [1] * 10 + [0] * 10 + [1] * 10,
    ],
)
def test_ordinary_integer_column_is_accepted(column):
    assert read_content(make_csv_with_column(column)).X[:, 1].tolist() == list(column)


@pytest.mark.parametrize(
    ("column", "description"),
    [
        ([*range(10)] * 4, "row numbers"),
        ([*range(0, 70, 7)] * 4, "row numbers"),
        (np.tile(np.random.default_rng(0).permutation(10), 4), "row numbers"),
        (range(400, 0, -10), "row numbers"),
        (np.repeat([0, 1, 0, 1], 10), "a copy of the label"),
        (np.repeat([2.5, -1, -1, 7], 10), "a copy of the label"),
    ],
)
def test_leaking_column_is_rejected_unless_listed(column, description):
    with pytest.raises(InputError, match=f"'extra' looks like {description}"):
        read_content(make_csv_with_column(column))
    assert read_content(
        make_csv_with_column(column), options=TableOptions(feature_columns=("x", "extra"))
    ).X.shape == (
        40,
        2,
    )


def test_row_numbers_are_detected_after_oversampling_or_task_selection():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"task": rng.choice([*"abcd"], 120), "label": rng.integers(2, size=120)})
    frame = frame.assign(x=rng.normal(size=120), id=rng.permutation(120))
    for rows, tasks in [(pd.concat([frame, frame[:30]]), []), (frame, ["a"])]:
        with pytest.raises(InputError, match="'id' looks like row numbers"):
            read_content(rows.to_csv(index=False), tasks=tasks)


def test_npz_with_two_label_arrays_is_rejected():
    np.savez(
        "a.npz", X=EXPECTED_X, task=VALID_FRAME.task.to_numpy(str), label=[*"nyyn"], y=[0, 1, 1, 0]
    )
    with pytest.raises(InputError, match="both 'label' and 'y' look like the labels"):
        read_table(Path("a.npz"), TableOptions())
    assert read_table(Path("a.npz"), TableOptions(ignore_columns=("y",))).X.tolist() == EXPECTED_X


def test_copy_of_one_label_column_is_rejected():
    wide_frame = make_wide_table()
    wide_frame["had_cough"] = np.where(wide_frame.cough, "yes", "no")
    with pytest.raises(InputError, match="'had_cough' looks like a copy of the label 'cough'"):
        read_frame(wide_frame, label_columns=("fever", "cough"))
