"""The asymptotic regression theory and its single-task baselines."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from mtlsim.core.errors import InputError
from mtlsim.problem import Commuting, Dense, Hyperparameters, Isotropic
from mtlsim.problem.regression import CoefficientDraws, RegressionPopulation
from mtlsim.theory import regression
from tests.theory.regression.support import (
    COEFFICIENT_KINDS,
    COVARIANCE_KINDS,
    REFERENCE,
    build_covariances,
    build_reference_problem,
    evaluate_dense_first_order,
    make_population,
    scale_target,
)

COUNTS = np.array([[20], [4], [9]])
PAIRS = Hyperparameters.grid([0.1, 10], [0.5, 20])
EXTREME_PAIRS = Hyperparameters.grid(np.logspace(-6, 6, 5), np.logspace(-6, 6, 5))


@pytest.mark.parametrize("case", REFERENCE["cases"])
def test_predict_matches_reference_cases(case):
    prediction = regression.predict(*build_reference_problem(case))
    for name in ("error", "squared_bias", "variance"):
        assert_allclose(getattr(prediction, name)[0, 0], case[f"{name}_theory"], 1e-6, 1e-10)


@pytest.mark.parametrize("covariance_kind", COVARIANCE_KINDS)
@pytest.mark.parametrize("coefficient_kind", COEFFICIENT_KINDS)
def test_predict_matches_dense_form(covariance_kind, coefficient_kind):
    population = make_population(0, covariance_kind, coefficient_kind)
    prediction = regression.predict(population, COUNTS, PAIRS)
    for pair, variant in [(0, 0), (3, 1)]:
        bias, variance = evaluate_dense_first_order(
            population, variant, COUNTS[:, 0], PAIRS.lam[pair], PAIRS.gamma[pair]
        )
        assert_allclose(prediction.squared_bias[pair, variant], bias, 1e-8)
        assert_allclose(prediction.variance[pair, variant], variance, 1e-8)
        assert_allclose(
            prediction.error[pair, variant], population.noise_variance + bias + variance
        )


@pytest.mark.parametrize("coefficient_kind", COEFFICIENT_KINDS)
@pytest.mark.parametrize("k", [1, 2, 3])
def test_covariance_types_agree_from_weak_to_strong_penalties(coefficient_kind, k):
    population = make_population(1, "isotropic", coefficient_kind, k)
    spectrum = np.repeat(population.covariance.variance[..., None], population.p, axis=-1)
    expected = regression.predict(population, COUNTS[:k], EXTREME_PAIRS).error
    assert (expected > population.noise_variance).all()
    for covariance in (Commuting(spectrum, None), Dense(build_covariances(population)[:, None])):
        other = replace(population, covariance=covariance)
        assert_allclose(regression.predict(other, COUNTS[:k], EXTREME_PAIRS).error, expected, 1e-7)


@pytest.mark.parametrize("covariance_kind", COVARIANCE_KINDS)
def test_isotropic_coefficients_equal_the_average_over_draws(covariance_kind):
    population = make_population(2, covariance_kind, "isotropic")
    # Whitened draws have exactly the second moment of the distribution.
    draws = np.linalg.qr(np.random.default_rng(0).normal(size=(300, 18))).Q.reshape(300, 3, 6)
    values = np.linalg.cholesky(population.coefficients.gram)[:, None] @ draws * np.sqrt(300 / 6)
    sampled = replace(population, coefficients=CoefficientDraws(values))
    expected = regression.predict(population, COUNTS, PAIRS).error
    assert_allclose(regression.predict(sampled, COUNTS, PAIRS).error, expected, 1e-10)


@settings(max_examples=10)
@given(
    st.integers(0, 99),
    st.sampled_from(COVARIANCE_KINDS),
    st.sampled_from(COEFFICIENT_KINDS),
    st.floats(-30, 30),
)
def test_errors_scale_with_the_squared_unit_of_y(
    seed, covariance_kind, coefficient_kind, log_scale
):
    population, scale = make_population(seed, covariance_kind, coefficient_kind), 10**log_scale
    scaled = scale_target(population, scale)
    expected = scale**2 * regression.predict(population, COUNTS, PAIRS).error
    assert_allclose(regression.predict(scaled, COUNTS, PAIRS).error, expected, 1e-9)
    alone, scaled_alone = (regression.best_alone(x, COUNTS) for x in (population, scaled))
    assert_allclose(scaled_alone.ridge, alone.ridge)
    assert_allclose(scaled_alone.error, scale**2 * alone.error)


@pytest.mark.parametrize("covariance_kind", COVARIANCE_KINDS)
def test_matched_baseline_equals_other_tasks_without_degrees_of_freedom(covariance_kind):
    population = make_population(3, covariance_kind, "draws")
    matched = regression.predict_matched(population, COUNTS, PAIRS)
    for task in range(3):
        counts = np.where(np.arange(3)[:, None] == task, COUNTS, 1)
        expected = regression.predict(population, counts, PAIRS).error[..., task]
        assert_allclose(matched[..., task], expected, 1e-8)


@pytest.mark.parametrize("covariance_kind", ["isotropic", "dense"])
@pytest.mark.parametrize("noise_variance", [1e-6, 0.01, 1, 1e4])
def test_best_alone_is_the_minimum_over_a_fine_grid(covariance_kind, noise_variance):
    population = make_population(4, covariance_kind, "fixed")
    population = replace(population, noise_variance=np.full(3, noise_variance))
    alone = regression.best_alone(population, COUNTS)
    fine_grid = Hyperparameters.grid(1, np.logspace(-7, 9, 1000))
    expected = regression.predict_matched(population, COUNTS, fine_grid).min(axis=0)
    assert_allclose(alone.error, expected, 1e-3)
    assert not alone.threshold.any()
    # At lambda = 1, three tasks and six features, the single-task penalty is 4.5 / gamma.
    pairs = Hyperparameters.grid(1, 4.5 / alone.ridge[1])
    at_ridge = regression.predict_matched(population, COUNTS, pairs)[:, 1].diagonal()
    assert_allclose(alone.error[1], at_ridge)


def test_best_alone_handles_singular_covariances_and_zero_noise():
    matrices = np.array([[np.ones((4, 4))], [np.zeros((4, 4))]])
    coefficients = CoefficientDraws(np.ones((1, 1, 2, 4)))
    population = RegressionPopulation(4, coefficients, Dense(matrices), np.array([0.0, 1.0]))
    error = regression.best_alone(population, np.array([[10], [10]])).error
    assert_allclose(error, [[0, 1.1]], atol=1e-9)


def test_invalid_arguments_are_named():
    population = make_population(0, "isotropic", "fixed")
    with pytest.raises(InputError, match=r"counts has shape \(3,\)"):
        regression.predict(population, COUNTS[:, 0], PAIRS)
    with pytest.raises(InputError, match="every task needs a count above 0"):
        regression.best_alone(population, 0 * COUNTS)
    with pytest.raises(InputError, match="lam=-1"):
        regression.predict_matched(population, COUNTS, Hyperparameters.grid(-1, 1))
    with pytest.raises(InputError, match=r"variance has shape \(3, 2\)"):
        replace(population, covariance=Isotropic(np.ones((3, 2))))
    with pytest.raises(InputError, match="values has 7 coordinates, but p is only 6"):
        replace(population, coefficients=CoefficientDraws(np.ones((1, 1, 3, 7))))
