"""The row-by-row regression theory of a finite data set."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from mtlsim.core.errors import InputError
from mtlsim.problem import Hyperparameters
from mtlsim.theory import regression
from mtlsim.theory.regression import RegressionPool
from tests.theory.regression.support import REFERENCE, build_reference_pairs, fit_ridge

COUNTS = np.array([[40], [15], [25]])
PAIRS = Hyperparameters.grid([0.3, 30], [0.1, 3])


def make_pool(size_factor=1):
    """Return three tasks with skewed features, and nonlinear targets with unequal noise."""
    rng = np.random.default_rng(0)
    rows = [rng.gamma(4, 0.5, (size_factor * size, 4 * size_factor)) for size in (80, 60, 50)]
    targets = [
        X[:, 0] ** 2 / 4 + i * X[:, 1] + X[:, 2] * rng.normal(size=len(X)) / 2
        for i, X in enumerate(rows)
    ]
    return RegressionPool(rows, targets)


def simulate_pool_errors(pool, counts, lam, gamma, seed_count):
    """Return each task's mean held-out MSE. No task trains or tests on an id that another uses."""
    rng, errors = np.random.default_rng(0), np.zeros(len(counts))
    for _ in range(seed_count):
        masks, used_ids = [], []
        for task, y in enumerate(pool.targets):
            order = rng.permutation(len(y))
            if pool.ids:
                order = order[~np.isin(pool.ids[task][order], used_ids)]
                used_ids.extend(pool.ids[task][order[: counts[task, 0]]])
            masks.append(np.isin(np.arange(len(y)), order[: counts[task, 0]]))
        tasks = list(zip(pool.rows, pool.targets, masks, strict=True))
        w, b = fit_ridge([X[m] for X, _, m in tasks], [y[m] for _, y, m in tasks], lam, gamma)
        for i, (X, y, mask) in enumerate(tasks):
            is_used = np.isin(pool.ids[i], used_ids) if pool.ids else mask
            errors[i] += np.mean((X @ w[i] + b[i] - y)[~is_used] ** 2)
    return errors / seed_count


@pytest.mark.parametrize("case", REFERENCE["pool_cases"])
def test_predict_pool_matches_reference_cases(case, real_data):
    with np.load(real_data / "wine.npz") as wine:
        X, y, task = wine["X"], wine["target"], wine["task"]
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    pool = RegressionPool([X[task == i] for i in (0, 1)], [y[task == i] for i in (0, 1)])
    pairs = build_reference_pairs(case)
    error = regression.predict_pool(pool, np.array(case["counts"])[:, None], pairs)
    assert_allclose(error[0, 0], case["error_theory"], 0.01)


@pytest.mark.long
@pytest.mark.parametrize("has_shared_samples", [False, True])
def test_predict_pool_matches_simulation(has_shared_samples):
    # The cavity method omits a term of order 1/p, which is up to 3% for `make_pool()`.
    pool, counts = make_pool(5), 5 * COUNTS
    if has_shared_samples:
        X, y = pool.rows[0], pool.targets[0]
        pool, counts = RegressionPool([X, X], [y, y + X[:, 1]], [np.arange(len(y))] * 2), counts[:2]
    error = regression.predict_pool(pool, counts, Hyperparameters.grid(10, 1))
    assert_allclose(error[0, 0], simulate_pool_errors(pool, counts, 10, 1, 1500), 0.01)


def test_strong_penalty_gives_the_exact_error_of_the_sample_mean():
    pool = make_pool()
    n, N = COUNTS[:, 0], np.array([len(y) for y in pool.targets])
    expected = np.array([y.var() for y in pool.targets]) * N / (N - 1) * (1 + 1 / n)
    error = regression.predict_pool(pool, COUNTS, Hyperparameters.grid(1, 1e-9))
    assert (np.abs(error[0, 0] / expected - 1) < 1 / (n * N)).all()  # the method's omitted term


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_errors_scale_with_the_squared_unit_of_y_and_ignore_its_origin(scale):
    pool = make_pool()
    scaled = replace(pool, targets=[scale * (y + 1000) for y in pool.targets])
    for predict in regression.predict_pool, regression.predict_pool_matched:
        assert_allclose(predict(scaled, COUNTS, PAIRS), scale**2 * predict(pool, COUNTS, PAIRS))


def test_matched_baseline_equals_a_pool_of_one_task():
    pool = make_pool()
    matched = regression.predict_pool_matched(pool, COUNTS, PAIRS)
    pairs = Hyperparameters.grid(1, 2 / PAIRS.compute_single_task_penalty(3, 4))
    for task in range(3):
        single = RegressionPool([pool.rows[task]], [pool.targets[task]])
        expected = regression.predict_pool(single, COUNTS[[task]], pairs)
        assert_allclose(matched[..., [task]], expected, 1e-3)


def test_best_alone_is_the_minimum_over_a_fine_grid():
    pool = make_pool()
    alone = regression.best_alone_pool(pool, COUNTS)
    errors = regression.predict_pool_matched(
        pool, COUNTS, Hyperparameters.grid(1, np.logspace(-2, 2, 40))
    )
    assert_allclose(alone.error, errors.min(axis=0), 1e-3)
    # At lambda = 1, three tasks and four features, the single-task penalty is 3 / gamma.
    at_ridge = regression.predict_pool_matched(
        pool, COUNTS, Hyperparameters.grid(1, 3 / alone.ridge)
    )
    assert_allclose(alone.error[0], at_ridge[:, 0].diagonal(), 1e-3)


def test_errors_are_finite_from_weak_to_strong_penalties():
    pairs = Hyperparameters.grid(np.logspace(-6, 6, 3), np.logspace(-6, 6, 3))
    assert (regression.predict_pool(make_pool(), COUNTS, pairs) > 0).all()


def test_only_unsolvable_pairs_and_tasks_are_missing():
    pool, pairs = make_pool(), Hyperparameters.grid(1, [1, 1e30, 2])
    pool.rows[1][:] = pool.rows[1][:, :1]  # a singular covariance
    error = regression.predict_pool(pool, COUNTS, pairs)
    assert np.isnan(error[:, 0]).tolist() == [[False] * 3, [True] * 3, [False] * 3]
    matched = regression.predict_pool_matched(pool, COUNTS, pairs)
    assert np.argwhere(np.isnan(matched[:, 0])).tolist() == [[1, 1]]


def test_invalid_arguments_are_named():
    pool = make_pool()
    with pytest.raises(InputError, match=r"counts\[1\] is 60; .* below the task's 60 rows"):
        regression.predict_pool(pool, np.array([[9], [60], [9]]), PAIRS)
    with pytest.raises(InputError, match=r"targets\[0\] has shape \(50,\); it needs \[80\]"):
        replace(pool, targets=pool.targets[::-1])
    with pytest.raises(InputError, match="ids has 1 tasks, but rows has 3"):
        replace(pool, ids=[np.arange(80)])
