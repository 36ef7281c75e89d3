"""Detection of duplicate rows."""

import numpy as np
import pandas as pd
import pytest

from mtlsim.data.tables.duplicates import assign_sample_ids, find_first_equal_rows
from tests.support.tables import read_frame

pytestmark = pytest.mark.usefixtures("working_directory")


def count_samples(rows, y):
    return len(set(assign_sample_ids(rows, np.asarray(y, float), np.zeros(len(rows), int))))


def test_find_first_equal_rows_matches_list_index():
    rows = np.random.default_rng(0).choice([0.0, -0.0, 1, 2], (200, 5))
    assert find_first_equal_rows(rows).tolist() == [
        rows.tolist().index(row) for row in rows.tolist()
    ]


@pytest.mark.parametrize("repeat_count", [2, 5, 100])
def test_assign_sample_ids_merges_duplicates(repeat_count):
    rows = np.random.default_rng(0).normal(size=(50, 4))
    repeat_counts = [repeat_count] * 5 + [1] * 45
    assert (
        count_samples(rows.repeat(repeat_counts, 0), np.repeat([1] * 5 + [-1] * 45, repeat_counts))
        == 50
    )


def test_assign_sample_ids_separates_rows_equal_by_chance():
    rng, y = np.random.default_rng(0), np.resize([1, -1], 400)
    answers = 1.0 * (rng.random((400, 4)) < 0.5)
    assert count_samples(answers, 2 * answers[:, 0] - 1) == 400
    assert count_samples(answers @ rng.normal(size=(4, 9)), y) == 400
    for common_rows, value in [(slice(160), 3.0), (slice(0, 160, 2), 0.0)]:
        rows = rng.normal(size=(400, 20))
        rows[common_rows] = value
        assert count_samples(rows, y) == 400


def test_equal_categories_are_not_duplicates():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(4, size=(60, 5))).add_prefix("c")
    frame = frame.assign(task="a", label=frame.c0 + frame.c1 > 3)
    assert frame.duplicated().any()
    assert read_frame(frame, categorical_columns=tuple(frame.columns[:5])).duplicate_row_count == 0
