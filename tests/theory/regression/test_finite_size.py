"""The 1/p term of the regression theory."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from mtlsim.problem import Commuting, Dense, Hyperparameters, Isotropic
from mtlsim.problem.regression import CoefficientDraws, RegressionPopulation
from mtlsim.theory import regression
from mtlsim.theory.refined import FailureReason
from tests.theory.regression.support import (
    COEFFICIENT_KINDS,
    COVARIANCE_KINDS,
    REFERENCE,
    assert_within_sampling_error,
    build_covariances,
    build_reference_problem,
    evaluate_dense_refined,
    make_population,
    scale_target,
    simulate_errors,
)

COUNTS = np.array([[30], [4], [18]])
PAIRS = Hyperparameters.grid([0.3, 10], [0.5, 2])
EXTREME_PAIRS = Hyperparameters.grid(np.logspace(-6, 6, 3), np.logspace(-6, 6, 3))


def make_isotropic_population(k, p):
    coefficients = CoefficientDraws(np.ones((1, 1, k, 1)))
    return RegressionPopulation(p, coefficients, Isotropic(np.ones((k, 1))), np.ones(k))


@pytest.mark.parametrize("case", [case for case in REFERENCE["cases"] if "error_refined" in case])
def test_refine_matches_reference_cases(case):
    error, reason = regression.refine(*build_reference_problem(case))
    assert_allclose(error[0, 0], case["error_refined"], 1e-6)
    assert not reason.any()


@pytest.mark.parametrize("covariance_kind", COVARIANCE_KINDS)
@pytest.mark.parametrize("coefficient_kind", COEFFICIENT_KINDS)
def test_refine_matches_dense_form(covariance_kind, coefficient_kind):
    population = make_population(0, covariance_kind, coefficient_kind)
    error, _ = regression.refine(population, COUNTS, PAIRS)
    expected = evaluate_dense_refined(population, 1, COUNTS[:, 0], PAIRS.lam[2], PAIRS.gamma[2])
    assert_allclose(error[2, 1], expected, 1e-8)


@pytest.mark.parametrize("coefficient_kind", COEFFICIENT_KINDS)
def test_covariance_types_and_units_agree_from_weak_to_strong_penalties(coefficient_kind):
    population = make_population(1, "isotropic", coefficient_kind, p=10)
    expected, reason = regression.refine(population, COUNTS, EXTREME_PAIRS)
    assert not reason.any()
    spectrum = np.repeat(population.covariance.variance[..., None], population.p, axis=-1)
    for covariance in (Commuting(spectrum, None), Dense(build_covariances(population)[:, None])):
        other = scale_target(replace(population, covariance=covariance), 1e20)
        assert_allclose(regression.refine(other, COUNTS, EXTREME_PAIRS)[0], 1e40 * expected, 1e-7)


@pytest.mark.parametrize("distance", [-20, -5, -3, -1, 0, 1, 3, 5, 20])
def test_ridgeless_error_has_the_inverse_wishart_series_or_is_rejected(distance):
    p, pairs = 64, Hyperparameters.grid(1, 1e10)
    nu = p + distance
    error, reason = regression.refine(make_isotropic_population(1, p), np.array([[nu + 1]]), pairs)
    if abs(distance) <= 3:
        assert reason == FailureReason.EXPANSION
        assert np.isnan(error)
        return
    # The exact mean has 1 / (m - 1), whose series starts with 1 / m + 1 / m^2.
    rank, m = min(nu, p), abs(distance)
    risk = 2 - rank / p + rank * (1 / m + 1 / m**2)
    assert_allclose(error, risk * (1 + 1 / (nu + 1)), 1e-5)


def test_expansion_fails_only_for_tasks_that_depend_on_the_threshold():
    def get_reasons(counts, lam, gamma):
        population, pairs = make_isotropic_population(2, 16), Hyperparameters.grid(lam, gamma)
        return regression.refine(population, np.array(counts)[:, None], pairs)[1].ravel().tolist()

    assert get_reasons([64, 17], lam=1, gamma=1e6) == [0, 1]
    assert get_reasons([64, 17], lam=1, gamma=10) == [0, 0]
    assert get_reasons([8, 17], lam=1, gamma=1e6) == [1, 1]  # it borrows the unstable weights
    assert get_reasons([9, 9], lam=1e9, gamma=1e5) == [1, 1]  # the pooled tasks have nu = p
    assert get_reasons([9, 9], lam=1, gamma=1e5) == [0, 0]


def test_only_unsolvable_pairs_are_missing():
    population = replace(make_isotropic_population(2, 4), covariance=Dense(np.ones((2, 1, 4, 4))))
    pairs = Hyperparameters.grid(1, [1, 1e30, 2])
    error, reason = regression.refine(population, np.array([[30], [30]]), pairs)
    assert reason[:, 0, 0].tolist() == [0, FailureReason.NUMERICS, 0]
    assert (np.isnan(error) == (reason != 0)).all()


@pytest.mark.long
def test_refined_error_is_within_sampling_error_of_simulation():
    case = {
        "p": 16,
        "counts": [64, 12],
        "beta": 0.6,
        "toeplitz": [0.6, -0.3],
        "lam": 1,
        "gamma": 10,
    }
    problem = build_reference_problem(case | {"coef_norm": [1, 2], "noise_std": [0.5, 0.7]})
    errors = simulate_errors(problem[0], case["counts"], case["lam"], case["gamma"], 20_000)
    assert_within_sampling_error(regression.refine(*problem)[0][0, 0], errors)
    with pytest.raises(AssertionError):
        assert_within_sampling_error(regression.predict(*problem).error[0, 0], errors)
