"""The regression theory with per-task scales and a shifted test covariance."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from mtlsim.problem import Hyperparameters
from mtlsim.problem.hyperparameters import TaskScales
from mtlsim.theory import regression
from tests.theory.regression.support import (
    COEFFICIENT_KINDS,
    COVARIANCE_KINDS,
    build_dense_matrices,
    compute_dense_mean_inverse,
    make_population,
    solve_dense_fixed_point,
)
from tests.theory.regression.test_pool import COUNTS as POOL_COUNTS
from tests.theory.regression.test_pool import make_pool

COUNTS = np.array([[30], [14], [20]])
SCALES = TaskScales(np.array([4.0, 1, 0.5]), np.array([0.3, 1, 2]))
PAIRS = replace(Hyperparameters.grid([0.3, 5], 2), scales=SCALES)


def make_shifted_population(kind, test_kind, coefficient_kind):
    test_covariance = make_population(1, test_kind, coefficient_kind).covariance
    return replace(make_population(0, kind, coefficient_kind), test_covariance=test_covariance)


def evaluate_dense_errors(population, variant, lam, gamma):
    """Return each task's MSE without and with the 1/p term, with kp x kp matrices."""
    n, p, noise, step = COUNTS[:, 0], population.p, population.noise_variance, 1e-9
    S, _, M = build_dense_matrices(population, variant, lam, gamma)
    test = replace(population, covariance=population.test_covariance)
    test_S, omega = build_dense_matrices(test, variant, lam, gamma)[0], SCALES.gamma
    Z = np.kron(3 * p / gamma * np.linalg.inv(np.diag(3 / lam / SCALES.lam) + 1), np.eye(p))
    weighted_S = S * omega[:, None, None]
    G, _, _, d = solve_dense_fixed_point(weighted_S, Z, n - 1)
    bias, test_bias = (np.linalg.trace(first @ G @ Z @ M @ Z @ G) for first in (S, test_S))
    T, test_T = (np.einsum("gab,hba->gh", first @ G, S @ G) for first in (S, test_S))
    risk = np.linalg.solve(np.eye(3) - T * d * omega**2, bias + noise)
    first_order = noise + test_bias + test_T @ (d * omega**2 * risk) + risk / n

    def compute_refined_risk(directions):
        inverses = [
            compute_dense_mean_inverse(weighted_S, Z + 1j * step * s, n - 1) for s in directions
        ]
        factors = (1 + 1j * step * omega * noise)[:, None, None]
        scaled = compute_dense_mean_inverse(weighted_S * factors, Z, n - 1)
        return noise - np.linalg.trace(Z @ M @ Z @ inverses + directions @ scaled).imag / step

    return first_order, compute_refined_risk(test_S) + compute_refined_risk(S) / n


@pytest.mark.parametrize("test_kind", COVARIANCE_KINDS)
@pytest.mark.parametrize("kind", COVARIANCE_KINDS)
def test_errors_match_the_dense_forms(kind, test_kind):
    index = COVARIANCE_KINDS.index(kind) + COVARIANCE_KINDS.index(test_kind)
    population = make_shifted_population(kind, test_kind, COEFFICIENT_KINDS[index % 3])
    first_order, refined = evaluate_dense_errors(population, 1, 5, 2)
    assert_allclose(regression.predict(population, COUNTS, PAIRS).error[1, 1], first_order, 1e-8)
    assert_allclose(regression.refine(population, COUNTS, PAIRS)[0][1, 1], refined, 1e-7)


def test_matched_baselines_are_the_limit_of_unweighted_other_tasks():
    limit = replace(PAIRS, scales=TaskScales(SCALES.lam, SCALES.gamma * [1, 1e-9, 1e-9]))
    population, pool = make_shifted_population("dense", "commuting", "fixed"), make_pool()
    assert_allclose(
        regression.predict_matched(population, COUNTS, PAIRS)[..., 0],
        regression.predict(population, COUNTS, limit).error[..., 0],
        1e-6,
    )
    assert_allclose(
        regression.predict_pool_matched(pool, POOL_COUNTS, PAIRS)[..., 0],
        regression.predict_pool(pool, POOL_COUNTS, limit)[..., 0],
        1e-3,
    )
