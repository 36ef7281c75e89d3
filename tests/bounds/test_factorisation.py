"""The minimum-norm factorisation of classifiers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

from mtlsim import bounds
from mtlsim.bounds.factorisation import compute_family_scales
from mtlsim.problem.fits import Fits


@pytest.mark.parametrize("family", ["hs", "quartic"])
@settings(max_examples=30)
@given(seed=st.integers(0, 999), task_count=st.integers(1, 12), p=st.integers(1, 9))
def test_factorisation_is_valid_and_bracketed(family, seed, task_count, p):
    w = np.random.default_rng(seed).normal(size=(task_count, p))
    factors = bounds.factorise(w, family, operator=True)
    np.testing.assert_allclose(factors.v @ factors.T, w, atol=1e-9)
    np.testing.assert_allclose(np.linalg.norm(factors.v, axis=1), factors.lengths, atol=1e-9)
    assert factors.lengths.max() == pytest.approx(1)
    assert bounds.operator_norm(factors.T, family) == pytest.approx(factors.norm)
    assert 0.97 * factors.norm <= factors.least_possible <= factors.norm * (1 + 1e-9)


def iterate_literally(u, q):
    """Return the scales of the unit rows of `u`, from 31 iterations with an SVD in each."""
    alpha = np.full(len(u), 1 / len(u))
    for _ in range(31):
        _, singular_values, rotation = np.linalg.svd(np.sqrt(alpha)[:, None] * u, False)
        d = (singular_values**2 + 1e-12) ** (1 / (q + 1))
        h = (u @ rotation.T) ** 2 @ (np.linalg.norm(d, q) / d)
        alpha *= h ** (q + 1) / (alpha @ h ** (q + 1))
    return h**-0.5


@pytest.mark.parametrize(
    ("task_count", "p", "cell_count"), [(3, 9, 70), (4, 2, 40), (18, 20, 9), (20, 17, 5)]
)
def test_family_scales_match_literal_iteration(task_count, p, cell_count):
    rng = np.random.default_rng(0)
    differences = rng.normal(size=(cell_count, task_count, p + 1))
    differences[::3, 0] = differences[::3, 1]
    u = rng.normal(size=p + 1) + np.logspace(-9, 2, cell_count)[:, None, None] * differences
    fits = Fits.from_weights(u[:, None, :, :-1], u[:, None, :, -1])
    lengths = np.linalg.norm(u, axis=-1, keepdims=True)
    scales = compute_family_scales(fits, 1.0)[:, 0] * lengths.mT
    np.testing.assert_allclose(scales[:, 0], 1)
    for q in (1, 2):
        expected = [iterate_literally(directions, q) for directions in u / lengths]
        np.testing.assert_allclose(scales[:, q], expected, rtol=1e-7)


@pytest.mark.parametrize(("family", "power"), [("hs", 1 / 2), ("quartic", 1 / 4)])
def test_factorisation_matches_known_norms(family, power):
    assert bounds.factorise(np.eye(9), family).norm == pytest.approx(9**power)
    assert bounds.factorise(np.full((9, 4), 0.5), family).norm == pytest.approx(1, abs=1e-5)
    w = np.random.default_rng(1).normal(size=(3, 3))

    def build_operator(entries):
        return entries.reshape(3, 3) @ entries.reshape(3, 3).T

    def compute_norm_slack(entries):
        return 1 - np.linalg.norm(w @ np.linalg.inv(build_operator(entries)), axis=1)

    optimum = minimize(
        lambda entries: bounds.operator_norm(build_operator(entries), family),
        2 * np.eye(3).ravel(),
        constraints={"type": "ineq", "fun": compute_norm_slack},
        tol=1e-12,
    )
    assert bounds.factorise(w, family).norm == pytest.approx(optimum.fun, rel=1e-6)
