"""Training and test sets of tasks that label the same samples."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mtlsim.core.errors import InputError
from mtlsim.core.random_streams import StreamPurpose, make_rng
from mtlsim.data.file import File
from mtlsim.data.pool import PoolClass, PoolSource
from tests.support.studies import compute_study_results

pytestmark = pytest.mark.usefixtures("working_directory")


def make_source(labels):
    """Return a source for boolean `labels` [task, sample]. A row's only feature is its id."""
    ids = [np.flatnonzero(row == value) for row in labels for value in (True, False)]
    return PoolSource([PoolClass(1.0 * class_ids[:, None], class_ids) for class_ids in ids])


def get_class_ids(sample):
    return np.split(sample.rows[:, 0].astype(int), np.cumsum(sample.counts)[:-1])


@settings(max_examples=60)
@given(seed=st.integers(0, 999), task_count=st.integers(2, 6), fraction=st.floats(0.05, 1))
def test_draw_split_gives_full_training_sets_and_disjoint_test_set(seed, task_count, fraction):
    rng = np.random.default_rng(seed)
    source = make_source([rng.permutation(30) < rng.integers(3, 28) for _ in range(task_count)])
    counts = np.maximum(fraction * (source.membership.sizes - 1), 1).astype(int).reshape(-1, 2)
    if not source.membership.can_split(counts):
        assert fraction > 0.5
        return
    for draw_seed in range(1, 4):
        split = source.draw_split(draw_seed, counts)
        training, test = get_class_ids(split.sample), get_class_ids(split.build_test_sample())
        assert [len(set(ids)) for ids in training] == counts.ravel().tolist()
        assert all(map(len, test))
        assert set(np.concatenate(training)).isdisjoint(np.concatenate(test))
        for ids, pool in zip(training, source.classes, strict=True):
            assert set(ids) <= set(pool.ids)


def test_draw_split_tests_all_unused_samples_for_small_counts():
    source = make_source(np.random.default_rng(0).random((3, 100)) < 0.5)
    split, expected = source.draw_split(7, np.full((3, 2), 5)), []
    for class_index, pool in zip(np.ndindex(3, 2), source.classes, strict=True):
        shuffled = pool.ids[
            make_rng(StreamPurpose.TRAINING, 7, *class_index).permutation(len(pool.ids))
        ]
        expected += [sample for sample in shuffled if sample not in expected][:5]
    assert split.sample.rows.ravel().tolist() == expected
    assert set(split.build_test_sample().rows.ravel()) == set(range(100)) - set(expected)


def test_draw_split_prefers_unused_samples():
    source = make_source(np.random.default_rng(0).random((6, 200)) < 0.5)
    split = source.draw_split(0, np.full((6, 2), 10))
    assert len(np.unique(split.sample.rows)) == 120
    assert len(np.unique(split.build_test_sample().rows)) == 40


def test_study_has_no_leakage_when_n_equals_sample_count():
    rng, names = np.random.default_rng(0), [f"t{task}" for task in range(6)]
    frame = pd.DataFrame(rng.normal(size=(120, 100))).add_prefix("x")
    # Equal labels in every task, so a test row that any task trained on would be memorised.
    frame.assign(**dict.fromkeys(names, np.resize([0, 1], 120))).to_csv("data.csv", index=False)
    data = {"model": "file", "path": "data.csv", "label_columns": names}
    grid = {"p": None, "beta": None, "n": 120, "lambda": 100, "gamma": 100, "seed": 20}
    assert compute_study_results(data=data, grid=grid, bounds=False).error.mean() == pytest.approx(
        0.5, abs=0.07
    )
    with pytest.raises(InputError, match="task 't0' has 60 distinct rows"):
        File(**data).validate_data(np.full((6, 2), 60))


def test_validate_data_rejects_counts_without_test_set():
    # Each pair of three samples form a class, and no test set takes exactly one of each pair.
    labels = {"a": [1, 1, 0, 0, 0, 0], "b": [1, 0, 1, 0, 0, 0], "c": [0, 1, 1, 0, 0, 0]}
    pd.DataFrame(labels).assign(x=np.sqrt([5, 2, 7, 3, 11, 6])).to_csv("data.csv", index=False)
    model = File(model="file", path="data.csv", label_columns=[*labels])
    with pytest.raises(InputError, match="no split was found"):
        model.validate_data(np.ones((3, 2), int))
