"""The theory of the logistic and hinge losses, against references, quadrature and simulation."""

import doctest
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad_vec
from scipy.optimize import brentq
from scipy.special import expit, ndtr

from mtlsim import problem, theory
from mtlsim.core.errors import InputError
from mtlsim.data.gaussian import Gaussian
from mtlsim.learners.multitask_logistic import multitask_logistic
from mtlsim.learners.multitask_svm import multitask_svm
from mtlsim.problem import LABELS, Commuting, Dense, Hyperparameters, Isotropic, Population, Sample
from mtlsim.problem.hyperparameters import TaskScales
from mtlsim.theory import losses
from mtlsim.theory.losses import iteration
from mtlsim.theory.losses.moments import MOMENT_FUNCTIONS
from tests.support.oracles import load_reference_cases

LEARNERS = {"logistic": multitask_logistic, "hinge": multitask_svm}
COUNTS = np.array([[90, 40], [20, 20]])
PAIR = Hyperparameters.grid(1, 1)


def build_population(**parameters):
    parameters = {"p": 48, "beta": 0.7, "mean_norm": 1.5} | parameters
    return Gaussian(model="gaussian", **parameters).build_source(()).compute_population()


def simulate_errors(population, counts, lam, gamma, loss, seed_count):
    """Return the exact test errors [seed, task] of fits to Gaussian samples."""
    p, covariances = population.p, population.build_covariance_matrices()
    means = np.pad(population.means[0], [(0, 0), (0, 0), (0, p - population.means.shape[-1])])
    roots, errors = np.linalg.cholesky(covariances), []
    for seed in range(seed_count):
        rng = np.random.default_rng(seed)
        rows = [means[g] + rng.normal(size=(n, p)) @ roots[g].T for g, n in np.ndenumerate(counts)]
        sample = Sample.from_sorted_rows(np.concatenate(rows), counts)
        w, b = LEARNERS[loss](sample.rows, sample.y, sample.task, rng, lam, gamma)
        std = np.sqrt(np.matvec(np.matvec(covariances, w[:, None]), w))
        errors.append(ndtr(-LABELS * (np.matvec(means, w) + b[:, None]) / std).mean(axis=1))
    return np.array(errors)


@pytest.mark.parametrize("case", load_reference_cases("losses"), ids=lambda case: case["loss"])
def test_predict_matches_reference_cases(case):
    population = build_population(**{k: case[k] for k in ("p", "beta", "mean_norm", "toeplitz")})
    pairs = Hyperparameters.grid(case["lam"], case["gamma"])
    result = losses.predict(population, np.array(case["counts"]), pairs, case["loss"])
    np.testing.assert_allclose(result.mean[0, 0], case["score_mean"], rtol=1e-5)
    np.testing.assert_allclose(result.std[0, 0], case["score_std"], rtol=1e-5)
    np.testing.assert_allclose(result.error[0, 0], case["error_theory"], rtol=1e-5)


@settings(max_examples=12)
@given(
    seed=st.integers(0, 999),
    task_count=st.integers(1, 3),
    kind=st.sampled_from([Isotropic, Commuting, Dense]),
    exponents=st.tuples(st.floats(-3, 3), st.floats(-3, 2)),
)
def test_squared_loss_reproduces_theorem(seed, task_count, kind, exponents):
    rng, p = np.random.default_rng(seed), 6
    factors = rng.normal(size=(task_count, 2, p, p))
    covariance = {
        Isotropic: Isotropic(np.exp(factors[..., 0, 0])),
        Commuting: Commuting(np.exp(factors[..., 0]), np.linalg.qr(factors[0, 0]).Q),
        Dense: Dense(factors @ factors.mT),
    }[kind]
    population = Population(p, rng.normal(size=(2, task_count, 2, 3)), covariance)
    counts, (lam, gamma) = rng.integers(2, 12, (task_count, 2)), 10.0 ** np.array(exponents)
    pairs = Hyperparameters.grid([lam, 3 * lam], gamma)
    result = losses.predict(population, counts, pairs, "squared")
    expected = theory.predict(population, counts, pairs)
    np.testing.assert_allclose(result.mean, expected.mean, rtol=1e-6, atol=1e-7)
    np.testing.assert_allclose(result.std, expected.std, rtol=1e-6)


@pytest.mark.parametrize("loss", LEARNERS)
@pytest.mark.parametrize(
    ("mean", "std", "step"), [(0.3, 1e-3, 1e-4), (1, 1, 1e-5), (20, 8, 1e8), (50, 90, 300)]
)
def test_moments_match_adaptive_quadrature(loss, mean, std, step):
    def compute_integrand(x):
        z = mean + std * x
        if loss == "hinge":
            c, slope = np.clip((1 - z) / step, 0, 1), (0 < 1 - z < step) / step
        else:
            c = expit(-brentq(lambda u: u - step * expit(-u) - z, z - 1, z + step + 1, xtol=1e-14))
            slope = c * (1 - c) / (1 + step * c * (1 - c))
        return np.array([c, c * c, slope]) * np.exp(-x * x / 2) / np.sqrt(2 * np.pi)

    kinks = (np.array([1 - step, 1]) - mean) / std
    expected, _ = quad_vec(compute_integrand, -12, 12, epsrel=1e-10, points=kinks)
    actual = MOMENT_FUNCTIONS[loss](*np.array([[1.0 - mean], [std], [step]]))
    np.testing.assert_allclose(np.ravel(actual), expected, rtol=1e-7, atol=1e-30)


@pytest.mark.parametrize("loss", LEARNERS)
@pytest.mark.parametrize("point_count", [2, pytest.param(5, marks=pytest.mark.long)])
def test_predict_converges_over_twelve_decades(loss, point_count):
    pairs = Hyperparameters.grid(*[np.logspace(-6, 6, point_count)] * 2)
    result = losses.predict(build_population(), COUNTS, pairs, loss)
    assert result.failures == {}
    assert (result.error > ndtr(-1.5)).all() and (result.error <= 0.5).all()


def test_newton_steps_reach_same_solution_as_anderson_steps(monkeypatch):
    expected = losses.predict(build_population(), COUNTS, PAIR, "hinge")
    monkeypatch.setattr(iteration, "MAX_ANDERSON_ITERATIONS", 0)
    result = losses.predict(build_population(), COUNTS, PAIR, "hinge")
    np.testing.assert_allclose(result.mean, expected.mean, rtol=1e-6)


def test_hinge_predicts_zero_weights_for_unbalanced_overlapping_classes():
    population = Population(4, np.array([[[[0.1], [-0.1]]]]), Isotropic(np.ones((1, 2))))
    result = losses.predict(population, np.array([[200, 20]]), PAIR, "hinge")
    np.testing.assert_allclose(result.mean, 1, atol=1e-6)
    assert result.std.max() < 1e-6 and result.error.item() == 0.5
    y = np.repeat(LABELS, [200, 20])
    X = np.random.default_rng(0).normal(size=(220, 4)) + np.outer(y, [0.1, 0, 0, 0])
    weights, intercepts = multitask_svm(X, y, np.zeros(220, int), None, 1, 1)
    np.testing.assert_allclose([*weights[0], *intercepts], [0, 0, 0, 0, 1], atol=1e-6)


@pytest.mark.long
def test_hinge_predicts_midpoint_of_flat_intercept_interval():
    population = replace(build_population(), covariance=Isotropic(np.array([[2, 0.5], [1, 1]])))
    counts = np.array([[40, 40], [20, 20]])
    result = losses.predict(population, counts, Hyperparameters.grid(1, 1e-4), "hinge")
    simulated = simulate_errors(population, counts, 1, 1e-4, "hinge", seed_count=200)
    np.testing.assert_allclose(result.error[0, 0], simulated.mean(axis=0), atol=0.005)


def test_docstring_example_runs():
    example = doctest.DocTestParser().get_doctest(
        f"{problem.__doc__}\n{losses.predict.__doc__}", {}, "predict", None, 0
    )
    assert doctest.DocTestRunner().run(example).failed == 0


def test_cell_that_does_not_converge_is_nan_with_reason(monkeypatch):
    monkeypatch.setattr(iteration, "MAX_ANDERSON_ITERATIONS", 25)
    monkeypatch.setattr(iteration, "MAX_NEWTON_ITERATIONS", 0)
    result = losses.predict(
        build_population(), COUNTS, Hyperparameters.grid(1, [0.1, 1e6]), "logistic"
    )
    assert np.isfinite(result.error[0]).all() and np.isnan(result.error[1]).all()
    assert list(result.failures) == [(1, 0)]
    assert "did not converge at lambda = 1, gamma = 1e+06: the residual" in result.failures[1, 0]


@pytest.mark.parametrize(
    ("changes", "pairs", "loss", "message"),
    [
        ({}, PAIR, "huber", "loss is 'huber'"),
        ({}, Hyperparameters.grid([1, -2], 1), "hinge", r"pairs.lam\[1\] is -2"),
        ({}, replace(PAIR, scales=TaskScales(*np.ones((2, 2)))), "hinge", "pairs.scales is"),
        ({"pool": np.full((2, 2), 500)}, PAIR, "hinge", "population.pool is"),
        ({"covariance": Isotropic(np.eye(2))}, PAIR, "logistic", "variance above 0"),
    ],
)
def test_invalid_argument_is_named(changes, pairs, loss, message):
    with pytest.raises(InputError, match=message):
        losses.predict(replace(build_population(), **changes), COUNTS, pairs, loss)


@pytest.mark.long
@pytest.mark.parametrize("loss", LEARNERS)
@pytest.mark.parametrize(
    ("counts", "toeplitz", "lam", "gamma"),
    [
        ([[256, 256], [64, 64]], [[0, 0], [0, 0]], 1, 1),
        ([[240, 107], [53, 107]], [[0.5, 0], [0.3, 0.6]], 0.3, 10),
    ],
)
def test_predict_matches_simulation(loss, counts, toeplitz, lam, gamma):
    population, counts = build_population(p=128, toeplitz=toeplitz), np.array(counts)
    predicted = losses.predict(population, counts, Hyperparameters.grid(lam, gamma), loss).error
    simulated = simulate_errors(population, counts, lam, gamma, loss, seed_count=120)
    discrepancy = simulated.mean(axis=0) - predicted[0, 0]
    print(f"{loss}: {discrepancy.round(4)} ± {(simulated.std(axis=0) / 120**0.5).round(4)}")
    assert np.abs(discrepancy).max() < 0.005
