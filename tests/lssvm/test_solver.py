"""Training of the LS-SVM, compared with the paper's dual system and with reference values."""

from unittest import mock

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st

from mtlsim import lssvm
from mtlsim.lssvm import linear_systems
from mtlsim.problem import Hyperparameters, Sample
from tests.support.oracles import load_reference_cases, solve_dual_system


def draw_sample(seed, counts, p, variant_count=1):
    """Return a Gaussian sample whose class means span two directions per task."""
    rng = np.random.default_rng(seed)
    counts = np.array(counts)
    beta = np.linspace(-1, 1, variant_count)[:, None, None]
    first, second = rng.normal(size=(2, len(counts), min(p, 4)))
    means = beta * first + np.sqrt(1 - beta**2) * second
    return Sample(rng.normal(size=(counts.sum(), p)), counts, np.stack([means, -means], axis=2))


def assert_matches_dual(sample, pairs, fits, tolerance):
    """Assert that `fits` equals the dual solution within the relative `tolerance`."""
    for variant in {0, len(sample.shifts) // 3}:
        X = sample.build_feature_matrix(variant)
        for pair in range(len(pairs)):
            w, b = solve_dual_system(X, sample.y, sample.task, pairs.lam[pair], pairs.gamma[pair])
            absolute_tolerance = tolerance * np.abs(w).max()
            np.testing.assert_allclose(
                fits.weights[pair, variant], w, rtol=0, atol=absolute_tolerance
            )
            np.testing.assert_allclose(
                fits.intercepts[pair, variant],
                b,
                rtol=0,
                atol=absolute_tolerance * np.abs(X).max() + 1e-14,
            )


@pytest.mark.parametrize("case", load_reference_cases("fit"))
@pytest.mark.parametrize("extra_pair_count", [0, 9])
def test_fit_matches_reference_cases(case, extra_pair_count):
    sample = Sample.from_arrays(case["X"], case["y"], case["task"])
    pairs = Hyperparameters.grid([case["lam"], *range(1, extra_pair_count + 1)], case["gamma"])
    fits = lssvm.fit(sample, pairs)
    np.testing.assert_allclose(fits.weights[0, 0], case["w"], rtol=0, atol=1e-10)
    np.testing.assert_allclose(fits.intercepts[0, 0], case["b"], rtol=0, atol=1e-10)


@st.composite
def generate_samples(draw_value):
    """Generate samples whose feature count is at or near each rank boundary."""
    task_count = draw_value(st.integers(1, 8))
    class_sizes = st.integers(2, 40 // task_count + 2)
    counts = np.array(
        [[draw_value(class_sizes), draw_value(class_sizes)] for _ in range(task_count)]
    )
    n, first_task_size = counts.sum(), counts[0].sum()
    p = draw_value(
        st.sampled_from(
            [2, n // 3 + 1, first_task_size - 2, first_task_size, n - task_count, n, n + 1, 3 * n]
        )
    )
    return draw_sample(
        draw_value(st.integers(0, 999)), counts, p, draw_value(st.sampled_from([1, 3, 26]))
    )


@pytest.mark.parametrize(("decades", "tolerance"), [(3, 1e-7), (4, 1e-5)])
@settings(max_examples=80)
@given(sample=generate_samples(), inner_exponents=st.tuples(st.floats(-1, 1), st.floats(-1, 1)))
def test_fit_matches_dual_system(decades, tolerance, sample, inner_exponents):
    lam, gamma = (10.0 ** (decades * np.array([-1, x, 1])) for x in inner_exponents)
    pairs = Hyperparameters.grid(lam, gamma)
    assert_matches_dual(sample, pairs, lssvm.fit(sample, pairs), tolerance)
    assert_matches_dual(sample, pairs[4:5], lssvm.fit(sample, pairs[4:5]), tolerance)


@pytest.mark.parametrize("variant_count", [1, 11])
@pytest.mark.parametrize("counts", [[[150, 170], [20, 30]], [[30, 30], [30, 32]], [[40, 40]] * 3])
def test_conjugate_gradient_matches_dual_system(counts, variant_count):
    sample = draw_sample(0, counts, 120, variant_count)
    pairs = Hyperparameters.grid([1e-3, 1, 1e3], [1e-3, 1, 1e3])
    assert_matches_dual(sample, pairs, lssvm.fit(sample, pairs), 1e-8)


@settings(max_examples=25)
@given(
    sample=generate_samples(), scale=st.sampled_from([1e-6, 1, 1e3]), has_zero_feature=st.booleans()
)
def test_conjugate_gradient_matches_lu_at_extreme_penalties(sample, scale, has_zero_feature):
    rows = scale * sample.build_feature_matrix() * np.logspace(0, -2, sample.rows.shape[1])
    if has_zero_feature:
        rows[:, 0] = 0
    sample, decades = Sample.from_sorted_rows(rows, sample.counts), np.logspace(-4, 4, 5)
    pairs, weights = Hyperparameters.grid(decades, decades / scale**2), []
    for max_iterations in (0, 200):
        with mock.patch.object(
            linear_systems.LinearSystems, "_compute_max_iterations", return_value=max_iterations
        ):
            weights.append(lssvm.fit(sample, pairs).weights)
    largest = np.abs(weights[0]).max(axis=-1, keepdims=True)
    np.testing.assert_allclose(weights[1] / largest, weights[0] / largest, rtol=0, atol=1e-7)


def test_conjugate_gradient_keeps_eight_digits_at_large_lambda():
    pairs = Hyperparameters.grid([1, 1e3], np.logspace(-3, 3, 7))
    for seed in range(40):
        base_sample = draw_sample(seed, [[2, 3]], 12)
        sample = Sample.from_sorted_rows(
            base_sample.build_feature_matrix() * 10 ** (seed / 20), base_sample.counts
        )
        with mock.patch.object(
            linear_systems.LinearSystems, "_compute_max_iterations", return_value=0
        ):
            direct = lssvm.fit(sample, pairs).weights
        error = np.linalg.norm(lssvm.fit(sample, pairs).weights - direct, axis=-1)
        assert (error <= 1e-8 * np.linalg.norm(direct, axis=-1)).all()


def test_unconverged_pairs_fall_back_to_lu(monkeypatch):
    monkeypatch.setattr(linear_systems.LinearSystems, "_compute_max_iterations", lambda *_: 8)
    sample = draw_sample(1, [[20, 20], [10, 12], [10, 10]], 80)
    pairs = Hyperparameters.grid([1e-3, 1, 1e3], [1e-3, 1e3])
    assert_matches_dual(sample, pairs, lssvm.fit(sample, pairs), 1e-8)


@pytest.mark.parametrize("distance", [0, 1e-9, 1e-7, 1e-6, 1e-4, 1e-2])
def test_fit_matches_dual_for_nearly_dependent_rows(distance):
    """Such rows arise when low-rank features are saved with seven decimals."""
    base_sample, rng = draw_sample(5, [[30, 30], [10, 10]], 30), np.random.default_rng(0)
    rows = base_sample.build_feature_matrix()
    rows[60:] = rows[60:, :4] @ rng.normal(size=(4, 30)) + distance * rng.normal(size=(20, 30))
    sample = Sample.from_sorted_rows(rows, base_sample.counts)
    pairs = Hyperparameters.grid([0.1, 1, 10], [1, 3, 9])
    assert_matches_dual(sample, pairs, lssvm.fit(sample, pairs), 1e-8)


def test_fit_matches_dual_for_unequal_feature_scales():
    base_sample = draw_sample(2, [[30, 30], [10, 12]], 6)
    sample = Sample.from_sorted_rows(
        base_sample.build_feature_matrix() * [1e5, 1, 1, 1e-2, 1, 0], base_sample.counts
    )
    pairs = Hyperparameters.grid([0.1, 10], [1, 10])
    assert_matches_dual(sample, pairs, lssvm.fit(sample, pairs), 1e-7)


@pytest.mark.parametrize("variant_count", [1, 11])
def test_solve_applies_label_gaps(variant_count):
    sample = draw_sample(3, [[9, 14], [6, 4]], 12, variant_count)
    pairs, gaps = Hyperparameters.grid(0.7, 3), np.array([0.5, -3])
    fits = lssvm.prepare(sample, pairs).solve(pairs, gaps)
    w, b = solve_dual_system(
        sample.build_feature_matrix(), sample.y * gaps[sample.task] / 2, sample.task, 0.7, 3
    )
    np.testing.assert_allclose(fits.weights[0, 0], w)
    np.testing.assert_allclose(fits.intercepts[0, 0], b)
    np.testing.assert_allclose(
        next(fits.iter_projections(1, sample.rows))[1][0, 0], sample.rows @ w[1]
    )


@pytest.mark.parametrize("pair_count", [1, 9])
def test_solve_single_task_matches_ridge_regression(pair_count):
    from sklearn.linear_model import Ridge

    sample = draw_sample(4, [[9, 14], [6, 4]], 12, 2)
    penalties = np.array([[0.3, 5], [1e6, 5]])
    solver = lssvm.prepare(sample, Hyperparameters.grid(np.arange(pair_count) + 1, 1))
    fits = solver.solve_single_task(penalties)
    for variant, task in np.ndindex(2, 2):
        rows = sample.get_task_slice(task)
        ridge = Ridge(penalties[variant, task]).fit(
            sample.build_feature_matrix(variant)[rows], sample.y[rows]
        )
        np.testing.assert_allclose(fits.weights[0, variant, task], ridge.coef_)
        np.testing.assert_allclose(fits.intercepts[0, variant, task], ridge.intercept_)


@pytest.mark.parametrize(("p", "class_size"), [(41, 15), (200, 15), (12, 25)])
def test_fit_stays_accurate_with_huge_feature_variances(p, class_size):
    scales = np.r_[np.ones(p - 2), 1e6, 1e6]
    X = np.random.default_rng(0).normal(size=(4 * class_size, p)) * scales
    sample = Sample.from_sorted_rows(X, np.full((2, 2), class_size))
    pairs = Hyperparameters.grid(np.logspace(-3, 3, 7), 1)
    blocks = [block - block.mean(axis=0) for block in np.split(X, 2)]
    design = scipy.linalg.block_diag(*blocks)
    for lam, weights in zip(pairs.lam, lssvm.fit(sample, pairs).weights[:, 0], strict=True):
        penalty = np.kron(2 * p * np.linalg.inv(2 / lam * np.eye(2) + 1), np.eye(p))
        factor = scipy.linalg.cho_factor(design.T @ design + penalty)
        expected = scipy.linalg.cho_solve(factor, design.T @ sample.y).reshape(2, p) * scales
        np.testing.assert_allclose(weights * scales, expected, atol=1e-8 * abs(expected).max())
