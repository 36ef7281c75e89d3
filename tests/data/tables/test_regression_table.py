"""Tests of tables with a continuous target."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mtlsim.core.errors import InputError
from mtlsim.data.tables import TableOptions, read_regression_table, read_table


def make_frame(row_count=60, seed=0):
    rng = np.random.default_rng(seed)
    a, b, noise = rng.normal(size=(3, row_count)).round(4)
    task = np.resize(["north", "south"], row_count)
    return pd.DataFrame({"task": task, "a": a, "score": (a + noise).round(4), "b": b})


def read_frame(directory, frame, tasks=(), **options):
    frame.to_csv(directory / "table.csv", index=False)
    options = TableOptions(**{"target_column": "score"} | options)
    return read_regression_table(directory / "table.csv", options, tasks)


WRITERS = {
    "plain.csv": lambda frame, path: frame.to_csv(path),
    "commas.csv": lambda frame, path: frame.to_csv(path, sep=";", decimal=",", index=False),
    "table.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "table.parquet": lambda frame, path: frame.to_parquet(path),
    "text.parquet": lambda frame, path: frame.astype(str).to_parquet(path),
    "table.npz": lambda frame, path: np.savez(
        path, score=frame[["score"]], X=frame[["a", "b"]], task=frame.task.to_numpy(str)
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_table(tmp_path, name):
    frame = make_frame()
    WRITERS[name](frame, tmp_path / name)
    table = read_regression_table(tmp_path / name, TableOptions(target_column="score"))
    np.testing.assert_array_equal(table.y, frame.score)
    np.testing.assert_array_equal(table.X, frame[["a", "b"]])
    assert table.task_names == ["north", "south"]
    assert [rows[:2].tolist() for rows in table.iter_task_indices()] == [[0, 2], [1, 3]]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("high", "`target_column: score` must be numeric.*line 5.*'high'.*missing_values"),
        ("", "line 5, column 'score' has a missing value of target_column.*incomplete_rows"),
        ("inf", "`target_column: score` must be finite.*line 5.*inf"),
        ("-9999", "line 5, column 'score' contains -9999.*missing_values"),
        ("1,5", "'score' contains '1,5', with a comma"),
    ],
)
def test_invalid_target_cell_is_rejected(tmp_path, value, message):
    frame = make_frame().astype({"score": str})
    frame.loc[3, "score"] = value
    with pytest.raises(InputError, match=message):
        read_frame(tmp_path, frame)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["yes", "no"], "must be numeric.*`label_column: score`"),
        ([2.5], "`target_column: score` is 2.5 in every row"),
        ([1, 2], "constant within each task"),
        ([np.nan], "`target_column: score` has no values"),
    ],
)
def test_invalid_target_column_is_rejected(tmp_path, values, message):
    with pytest.raises(InputError, match=message):
        read_frame(tmp_path, make_frame().assign(score=np.resize(values, 60)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label_column": "a"}, "`target_column: score` is for regression.*`label_column: a`"),
        ({"label_columns": ("a",)}, "Remove one"),
        ({"target_column": "mark"}, "no column 'mark'.*target_column"),
        ({"feature_columns": ("a", "score")}, "named twice, by target_column and feature_columns"),
    ],
)
def test_conflicting_options_are_rejected(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        read_frame(tmp_path, make_frame(), **options)


def test_numeric_label_column_suggests_target_column(tmp_path):
    make_frame().to_csv(tmp_path / "table.csv")
    with pytest.raises(InputError, match="use `target_column: score` instead"):
        read_table(tmp_path / "table.csv", TableOptions(label_column="score"))


def test_one_task_may_have_a_constant_target(tmp_path):
    frame = make_frame()
    frame.loc[frame.task == "north", "score"] = 1
    np.testing.assert_array_equal(read_frame(tmp_path, frame).y, frame.score)


def test_groups_categories_and_dropped_rows_apply(tmp_path):
    frame = make_frame().assign(subject=np.arange(60) // 4, note="ok", site=list("uvw") * 20)
    frame.loc[1, "score"] = -9999
    table = read_frame(
        tmp_path,
        frame,
        ["south"],
        group_column="subject",
        categorical_columns=("site",),
        missing_values=("-9999",),
        incomplete_rows="drop",
    )
    np.testing.assert_array_equal(table.y, frame.score[3::2])
    np.testing.assert_array_equal(table.sample_ids, frame.subject[3::2])
    assert (table.X.shape, table.dropped_row_count) == ((29, 5), 1)


@pytest.mark.parametrize(
    "transform", [lambda y: 3 - 2 * y, np.exp, np.round, lambda y: y > 0, lambda y: y.index]
)
def test_leaking_column_is_rejected(tmp_path, transform):
    frame = make_frame()
    frame["leak"] = transform(frame.score)
    with pytest.raises(InputError, match=r"'leak' looks like .* can leak the target"):
        read_frame(tmp_path, frame)
    assert read_frame(tmp_path, frame, feature_columns=("a", "leak")).X.shape == (60, 2)


def test_rare_category_with_the_largest_targets_is_a_feature(tmp_path):
    frame = make_frame(400)
    frame["luxury"] = frame.score.rank() > 390
    assert read_frame(tmp_path, frame).X.shape == (400, 3)


def test_subject_identifier_is_rejected(tmp_path):
    rng = np.random.default_rng(0)
    frame = make_frame(400).assign(task="all", subject=np.arange(400) // 5)
    frame["score"] += 3 * rng.normal(size=80)[frame.subject]
    with pytest.raises(InputError, match="`group_column: subject`"):
        read_frame(tmp_path, frame)


@pytest.mark.parametrize("has_binary_features", [False, True])
def test_rows_equal_in_features_and_target_are_duplicates(tmp_path, has_binary_features):
    frame = make_frame()
    if has_binary_features:
        frame[["a", "b"]] = frame[["a", "b"]] > 0
    table = read_frame(tmp_path, pd.concat([frame, frame[:7], frame[7:9].assign(score=0.123)]))
    assert table.sample_ids.tolist() == [*range(60), *range(7), 67, 68]


def test_rows_equal_by_chance_are_distinct(tmp_path):
    frame = make_frame(300)
    frame[["a", "b", "score"]] = frame[["a", "b", "score"]].round()
    assert read_frame(tmp_path, frame).duplicate_row_count == 0


@pytest.mark.skipif("MTLSIM_DATA" not in os.environ, reason="MTLSIM_DATA is not set")
@pytest.mark.parametrize(("name", "expected"), [("school", (139, 0)), ("wine", (2, 2))])
def test_duplicates_in_real_data(name, expected):
    # Equal rows of School are distinct pupils. Two wines are listed as both red and white.
    path = Path(os.environ["MTLSIM_DATA"]) / f"{name}.npz"
    table = read_regression_table(path, TableOptions(target_column="target"))
    assert (len(table.task_names), table.duplicate_row_count) == expected
