"""Training on real targets equals a direct solve of the paper's dual system."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mtlsim import lssvm
from mtlsim.core.errors import InputError
from mtlsim.lssvm.solver_selection import prepare_regression
from mtlsim.problem import Hyperparameters, Sample
from tests.support.oracles import solve_dual_system


def make_sample(seed, sizes, p, variant_count):
    """Return a sample whose variants' targets span at most three dimensions."""
    rng, n = np.random.default_rng(seed), sum(sizes)
    X = rng.normal(size=(n, p)) * rng.uniform(0.5, 2, p) + rng.normal(size=p)
    factors = rng.normal(size=(3, p)) @ X.T + rng.normal(size=(3, n))
    targets = rng.normal(size=(variant_count, 3)) @ factors + 5
    return Sample.from_sorted_rows(X, np.array(sizes)[:, None], targets)


def assert_fit_close(fits, index, expected):
    weights, intercepts = expected
    scale = np.abs(weights).max()
    np.testing.assert_allclose(fits.weights[index], weights, rtol=0, atol=1e-8 * scale)
    np.testing.assert_allclose(fits.intercepts[index], intercepts, rtol=1e-8, atol=1e-7 * scale)


@settings(max_examples=25)
@given(
    seed=st.integers(0, 100),
    sizes=st.lists(st.integers(2, 30), min_size=1, max_size=4),
    p=st.integers(1, 60),
    variant_count=st.sampled_from([1, 2, 14]),
    exponents=st.lists(st.integers(-4, 4), min_size=1, max_size=4, unique=True),
)
@example(seed=0, sizes=[20, 6], p=30, variant_count=14, exponents=[0])
def test_regression_fit_equals_direct_solve(seed, sizes, p, variant_count, exponents):
    sample = make_sample(seed, sizes, p, variant_count)
    pairs = Hyperparameters.grid(10.0 ** np.array(exponents), 10.0 ** np.array(exponents))
    fits = lssvm.fit(sample, pairs)
    for pair, variant in zip(range(len(pairs)), range(len(pairs) * 5)[::5], strict=True):
        y, lam, gamma = sample.get_targets(variant % variant_count), pairs.lam, pairs.gamma
        expected = solve_dual_system(sample.rows, y, sample.task, lam[pair], gamma[pair])
        assert_fit_close(fits, (pair, variant % variant_count), expected)


def test_ridgeless_fit_is_minimum_norm_interpolant():
    sample = make_sample(0, [12, 9], 24, 1)
    fits = lssvm.fit(sample, Hyperparameters.grid(1e-8, 1e8))
    for task in range(2):
        X, y = sample.rows[sample.task == task], sample.y[sample.task == task]
        expected = np.linalg.pinv(X - X.mean(axis=0), rcond=1e-10) @ (y - y.mean())
        np.testing.assert_allclose(fits.weights[0, 0, task], expected, atol=1e-6)


@pytest.mark.parametrize("lams", [[1], [0.1, 1, 10, 100]])
@pytest.mark.parametrize("variant_count", [1, 7])
def test_single_task_fits_equal_ridge_regression(lams, variant_count):
    sample, pairs = make_sample(1, [25, 6], 10, variant_count), Hyperparameters.grid(lams, [2, 5])
    solver, penalties = prepare_regression(sample, pairs), pairs.compute_single_task_penalty(2, 10)
    matched = solver.solve_matched_single_task(pairs)
    variant_penalties = np.resize([0.3, 4, 0.3], (variant_count, 2))
    tuned = solver.solve_single_task(variant_penalties)
    for variant, task in np.ndindex(variant_count, 2):
        X, y = sample.rows[sample.task == task], sample.get_targets(variant)[sample.task == task]
        centred = X - X.mean(axis=0)
        for fits, pair, penalty in (
            (matched, -1, penalties[-1]),
            (tuned, 0, variant_penalties[variant, task]),
        ):
            w = np.linalg.solve(centred.T @ centred + penalty * np.eye(10), centred.T @ y)
            assert_fit_close(fits, (pair, variant, task), (w, y.mean() - X.mean(axis=0) @ w))


def test_y_is_refused_if_variants_have_different_targets():
    with pytest.raises(InputError, match=r"3 variants .* get_targets\(variant\)"):
        _ = make_sample(0, [4], 2, 3).y
