"""Normalisation of the values of `group_column`."""

import pandas as pd
import pytest

from mtlsim.core.errors import InputError
from mtlsim.data.file import File
from tests.support.studies import compute_study_results
from tests.support.tables import MIXED_FRAME, make_visits, run_tune, write_frame

pytestmark = pytest.mark.usefixtures("working_directory")
UNIT_PENALTY_GRID = {"p": None, "beta": None, "lambda": 1, "gamma": 1}


def read_groups(cells, name="data.csv", **options):
    """Return the group indices, and whether the cache key marks them as normalised."""
    frame = MIXED_FRAME[["task", "label", "dose"]].assign(subject=cells)
    path = write_frame(frame, name)
    model = File(model="file", path=path, group_column="subject", **options)
    return model.load_table().group.tolist(), "normalised_groups" in model.get_identity()


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("7", "7.0", ([0, 0, 1, 2, 3, 4], True)),
        ("P 7", "P  7", ([0, 0, 1, 2, 3, 4], True)),
        (str(10**20), f"{10**20}.0", ([0, 0, 1, 2, 3, 4], True)),
        ("P7", " P7 ", ([0, 0, 1, 2, 3, 4], False)),
        ("7.0", "7.0", ([0, 0, 1, 2, 3, 4], False)),
        (str(10**30), str(10**30 + 1), ([0, 1, 2, 3, 4, 5], False)),
        ("Y", "1", ([0, 1, 2, 3, 4, 5], False)),
    ],
)
def test_group_spellings_merge_and_change_key_only_if_needed(first, second, expected):
    assert read_groups([first, second, *"abcd"]) == expected


@pytest.mark.parametrize(
    "cells", [("P7", "p7"), ("P7", "P 7"), ("7", "07"), ("7", "7.00"), ("P7", "P7\u200b")]
)
def test_ambiguous_group_spellings_are_rejected(cells):
    with pytest.raises(
        InputError, match=r"line 3, column 'subject' contains .* only in letter case"
    ):
        read_groups([*cells, *"abcd"])


@pytest.mark.parametrize("marker", ["", "NA", "nan", "None", "-", ".", "#REF!", "-99.0"])
def test_missing_group_marker_equals_empty_cell(marker):
    cells, options = ["a", marker, "b", "c", marker, "c"], {"missing_values": ["-99"]}
    with pytest.raises(InputError, match="line 3, column 'subject' has a missing value"):
        read_groups(cells, **options)
    assert read_groups(cells, incomplete_rows="drop", **options) == ([0, 1, 2, 2], marker != "")


@pytest.mark.parametrize("offset", [0, 2**60])
def test_parquet_groups_with_nulls_keep_every_digit(offset):
    cells = pd.array([offset, None, *range(offset + 1, offset + 5)], "Int64")
    assert read_groups(cells, "a.parquet", incomplete_rows="drop") == ([*range(5)], offset > 0)


def test_group_column_gives_chance_level():
    frame = make_visits(subject_count=120)
    tasks = run_tune(frame, "--group-column subject")["tasks"]
    assert min(task["predicted_error"] for task in tasks) > 0.4
    data = {"model": "file", "path": "data.csv", "group_column": "subject"}
    results = compute_study_results(
        data=data, grid=UNIT_PENALTY_GRID | {"n": 40, "seed": 20}, bounds=False
    )
    assert results.error.mean() == pytest.approx(0.5, abs=0.04)
