"""Splitting sample sizes among tasks and classes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mtlsim.core.errors import InputError
from mtlsim.store import schema
from mtlsim.study import load_study
from mtlsim.study.sample_counts import allocate_samples
from tests.support.studies import write_study_file

pytestmark = pytest.mark.usefixtures("working_directory")


@given(
    n=st.integers(1, 10**12),
    shares=st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=1, max_size=4),
    task_count=st.integers(1, 6),
)
def test_allocate_samples_sums_to_n_and_rounds_shares(n, shares, task_count):
    counts = allocate_samples(n, shares, task_count)
    weights = np.array((shares + shares[-1:] * 6)[:task_count])
    assert counts.sum() == n
    assert (np.abs(counts * weights.sum() - n * weights) < weights.sum()).all()


def test_allocate_samples_gives_ties_to_earlier_class():
    assert allocate_samples(10, [[1, 1]], 2).tolist() == [[3, 3], [2, 2]]
    assert allocate_samples(14, [[0.3, 0.1], [0.7, 0.1]], 2).tolist() == [[4, 1], [8, 1]]
    assert allocate_samples(6, [[0.1, 0.3], [0.7, 0.1]], 2).tolist() == [[1, 2], [3, 0]]


def test_relative_sizes_scale_with_p_and_task_count():
    study = load_study(write_study_file(grid={"n": None, "n_over_p": 4.5, "p": [11, 12]}))
    assert [setting.counts.sum() for setting in study.settings] == [50, 54]
    study = load_study(write_study_file(grid={"n": None, "n_per_task": 40, "tasks": [1, 3]}))
    assert [setting.counts.tolist() for setting in study.settings] == [
        [[15, 25]],
        [[30, 50], [10, 10], [10, 10]],
    ]


def test_task_sizes_scale_with_p():
    grid = {"n": None, "p": [8, 16], "n_0_over_p": 2, "n_1": 6, "n_2_over_p": 0.5, "tasks": 4}
    study = load_study(write_study_file(grid=grid))
    task_sizes = [setting.counts.sum(axis=1).tolist() for setting in study.settings]
    assert task_sizes == [[16, 6, 4, 4], [32, 6, 8, 8]]
    assert "p" in dict(schema.iter_coordinates(study))["n"][0]


def test_train_fraction_keeps_two_training_samples_and_one_test_sample():
    grid = {"p": None, "n": None, "beta": None, "train_fraction": [0.001, 0.5, 0.999]}
    study = load_study(write_study_file(data={"model": "digits", "source": "7v9"}, grid=grid))
    counts = [setting.counts.ravel().tolist() for setting in study.settings]
    assert counts == [[2, 2, 2, 2], [91, 91, 90, 90], [181, 180, 178, 179]]


@pytest.mark.parametrize(
    ("data", "sizes", "message"),
    [
        ({"model": "gaussian", "p": 4, "beta": 0}, {"train_fraction": 0.5}, "needs a finite data"),
        ({"shares": [[1, 2]]}, {"train_fraction": 0.5}, "Remove shares"),
        ({}, {"train_fraction": 1}, "use a value below 1"),
        ({"source": "1v7"}, {"train_fraction": 0.6}, "train_fraction is 0.6.* digit 1"),
        ({}, {"n_0": 10, "n_0_over_p": 1}, "Give exactly one of"),
        ({}, {"n_0": 10, "n_1": 10, "n_2_over_p": 1}, "grid.n_2_over_p: there is no task 2"),
        ({}, {"n_0": 10, "n_1_over_p": 0.01}, "Raise n_1_over_p"),
    ],
)
def test_invalid_sizes_are_rejected(data, sizes, message):
    data = data if "model" in data else {"model": "digits", "source": "7v9"} | data
    with pytest.raises(InputError, match=message):
        load_study({"data": data, "grid": sizes | {"lambda": 1, "gamma": 1, "seed": 1}})
