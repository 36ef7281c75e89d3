"""Tuning with duplicate rows and groups of rows."""

import numpy as np
import pytest
from scipy.stats import norm

from mtlsim.problem import Sample
from mtlsim.tuning import groups, tune
from mtlsim.tuning.groups import SampleGroups
from tests.support.oracles import solve_dual_system
from tests.support.tuning import MEAN_NORM, UNTUNED_OPTIONS, compute_class_errors, draw_sample


@pytest.mark.parametrize("across_tasks", [True, False])
def test_duplicates_do_not_bias_predicted_error(across_tasks):
    errors = []
    for seed in range(12):
        noise = np.random.default_rng(seed).normal(size=(40, 100))
        rows = np.tile(noise, (2, 1)) if across_tasks else np.repeat(noise, 2, axis=0)
        result = tune(
            Sample.from_sorted_rows(rows, np.array([[20, 20]] * 2 if across_tasks else [[40, 40]]))
        )
        errors.append(result.predicted_error)
    assert np.mean(errors) > 0.43


def test_tasks_with_same_rows_have_positive_transfer():
    rng, gains, biases = np.random.default_rng(0), [], []
    for _ in range(6):
        X, task = np.tile(rng.normal(size=(60, 8)), (6, 1)), np.arange(360) // 60
        y = np.sign(X[:, 0] + 1.3 * rng.normal(size=360))
        result = tune(sample := Sample.from_arrays(X, y, task))
        X = rng.normal(size=(4000, 8))
        y = np.sign(X[:, 0] + 1.3 * rng.normal(size=4000))
        task_samples = [
            Sample.from_sorted_rows(sample.rows[task == i], sample.counts[[i]]) for i in range(6)
        ]
        multi_task, *single_task = (
            np.mean(np.sign(X @ fit.weights.T + fit.intercepts) != y[:, None])
            for fit in (result, *map(tune, task_samples))
        )
        gains.append([np.mean(single_task) - multi_task, result.overall_gain])
        biases.append(result.predicted_error.mean() - multi_task)
    assert (np.mean(gains, axis=0) > 0.02).all()
    assert abs(np.mean(biases)) < 0.03


def test_group_has_same_fold_in_every_task():
    ids = np.concatenate([np.arange(40), np.random.default_rng(0).permutation(40)])
    first, second = SampleGroups.from_ids(ids, np.full((2, 2), 20)).fold_masks
    np.testing.assert_array_equal(first[:, ids[40:]], second)
    # With these ids, common folds would put two of a class's three rows in one fold.
    ids = np.r_[0:40, 0, 10, 1:5]
    second = SampleGroups.from_ids(ids, np.array([[20, 20], [3, 3]])).fold_masks[1]
    assert second[:, :3].sum(axis=1).min() == 2


def test_training_rows_are_limited_per_group():
    sample, ids = draw_sample(0, [[200, 200]], 30), np.arange(400) // 40
    is_distinct, is_training = groups.select_training_rows(sample, ids)
    assert is_distinct.all()
    assert (np.bincount(ids[is_training]) == groups.MAX_GROUP_ROWS).all()
    assert compute_class_errors(tune(sample, ids=ids)).mean() < norm.sf(MEAN_NORM) + 0.02


@pytest.mark.parametrize("times", [2, 5, 40])
def test_tune_is_invariant_to_oversampling(times):
    sample = draw_sample(9, [[6, 20], [30, 30]], 30)
    rows = np.vstack([np.repeat(sample.rows[:6], times, axis=0), sample.rows[6:]])
    once, repeated = (
        tune(sample),
        tune(Sample.from_sorted_rows(rows, np.array([[6 * times, 20], [30, 30]]))),
    )
    np.testing.assert_array_equal(repeated.weights, once.weights)
    np.testing.assert_array_equal(repeated.predicted_error, once.predicted_error)


def test_untuned_fit_trains_on_duplicates_without_estimates():
    sample = draw_sample(9, [[20, 20], [30, 30]], 30)
    sample.rows[:20] = np.repeat(sample.rows[:4], 5, axis=0)
    result = tune(sample, lam=1.0, gamma=1.0, **UNTUNED_OPTIONS)
    weights, _ = solve_dual_system(sample.rows, sample.y, sample.task, 1, 1)
    np.testing.assert_allclose(result.weights, weights, atol=1e-9)
    assert np.isnan(result.predicted_error).tolist() == [True, False]
