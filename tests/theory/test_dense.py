"""The fast paths of the dense theory, compared with explicit kp x kp matrices."""

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mtlsim import theory
from mtlsim.problem import Commuting, Dense, Hyperparameters, Isotropic, Population
from mtlsim.theory import continuation, eigenbasis
from mtlsim.theory.dense import DenseAlgebra
from mtlsim.theory.eigenbasis import EigenbasisAlgebra
from tests.support.oracles import evaluate_dense_theorem


def draw_covariances(rng, task_count, p, rank):
    factors = rng.normal(size=(task_count, 2, p, rank))
    return factors @ factors.mT


def compute_exact_traces(covariances, loads, alphas, a0):
    """Return tr(S_g G) and tr(S_g G S_h G), from the resolvent G in 40-digit arithmetic."""
    k, _, p, _ = covariances.shape
    to_exact = np.vectorize(mpmath.mpf)
    with mpmath.workdps(40):
        alphas = to_exact(alphas)
        R = np.diag(alphas) - np.outer(alphas, alphas) / (a0 + alphas.sum())
        S = [
            to_exact(np.kron(np.diag(np.eye(k)[i]), covariances[i, j])) for i, j in np.ndindex(k, 2)
        ]
        matrix = np.kron(R, np.eye(p)) + np.tensordot(loads.ravel(), S, 1)
        G = np.array((mpmath.matrix(matrix) ** -1).tolist())
        products = [s @ G for s in S]
        T = [[(left * right.T).sum() for right in products] for left in products]
        return np.array([product.trace() for product in products], float), np.array(T, float)


@settings(max_examples=40)
@given(
    seed=st.integers(0, 999),
    task_count=st.integers(1, 3),
    rank=st.sampled_from([1, 6]),
    exponents=st.tuples(st.integers(-3, 12), st.integers(-3, 12)),
)
def test_resolvent_traces_match_exact_arithmetic(seed, task_count, rank, exponents):
    rng, p, (alpha, a0) = np.random.default_rng(seed), 3, 10.0 ** np.array(exponents)
    covariances = draw_covariances(rng, task_count, p, rank)
    loads, alphas = 10 ** rng.uniform(-2, 1, (task_count, 2)), alpha * rng.uniform(1, 9, task_count)
    algebra = DenseAlgebra(covariances, np.zeros((1, task_count, p)))
    resolvent = algebra.compute_resolvent(loads[None], alphas[None], np.array([a0]))
    traces, T = compute_exact_traces(covariances, loads, alphas, a0)
    np.testing.assert_allclose(resolvent.traces.ravel(), traces, rtol=1e-9)
    scale = np.sqrt(np.outer(T.diagonal(), T.diagonal()))
    np.testing.assert_allclose(resolvent.second_traces[0] / scale, T / scale, rtol=0, atol=1e-9)


@pytest.mark.parametrize("load_difference", [0, 1e-15, 1e-8, 1e-2, 30])
@pytest.mark.parametrize("class_scale", [1e-8, 1, 1e3])
def test_eigenbasis_traces_match_exact_arithmetic(load_difference, class_scale):
    rng, p, counts = np.random.default_rng(0), 4, np.array([[4, 8]])
    covariances = draw_covariances(rng, 1, p, 3) * np.array([class_scale, 1])[:, None, None]
    loads, penalty = counts * [1, 1 + load_difference], np.array([0.5])
    algebra = EigenbasisAlgebra.from_algebra(DenseAlgebra(covariances, np.zeros((1, 1, p))), counts)
    resolvent = algebra.compute_resolvent(loads[None], penalty, penalty)
    traces, T = compute_exact_traces(covariances, loads, penalty, 0.5)
    np.testing.assert_allclose(resolvent.traces.ravel(), traces, rtol=1e-9)
    np.testing.assert_allclose(resolvent.second_traces[0], T, rtol=1e-9)


@pytest.mark.parametrize("task_count", [1, 2, 3])
@pytest.mark.parametrize(
    ("rank", "scale", "gamma"),
    [(9, 1, 1), (2, 1, 1), (2, 1, 1e4), (9, 1e-25, 1e50), (9, 1e25, 1e-50)],
)
def test_float32_steps_keep_float64_accuracy(monkeypatch, task_count, rank, scale, gamma):
    monkeypatch.setattr(eigenbasis, "_MAX_CONDITION_NUMBER", 0)
    rng, p, pairs = np.random.default_rng(0), 6, Hyperparameters.grid([0.1, 1, 100], gamma)
    means, counts = (
        scale * rng.normal(size=(1, task_count, 2, p)),
        np.tile([9, 14], (task_count, 1)),
    )
    population = Population(p, means, Dense(scale**2 * draw_covariances(rng, task_count, p, rank)))
    expected = theory.predict(population, counts, pairs)
    monkeypatch.setattr(continuation, "MIN_FLOAT32_FEATURES", 1)
    prediction = theory.predict(population, counts, pairs)
    np.testing.assert_allclose(prediction.mean, expected.mean, rtol=0, atol=1e-8)
    np.testing.assert_allclose(prediction.std, expected.std, rtol=0, atol=1e-8)


def test_single_task_is_accurate_for_features_of_very_different_scales():
    rng, p, counts = np.random.default_rng(0), 6, np.array([[9, 14]])
    scales = np.logspace(-1, 7, p)
    means = scales * rng.normal(size=(1, 2, p))
    covariances = np.outer(scales, scales) * draw_covariances(rng, 1, p, 9)
    population = Population(p, means[None], Dense(covariances))
    prediction = theory.predict(population, counts, Hyperparameters.grid(1, 1))
    expected = evaluate_dense_theorem(means, covariances, counts, 1, 1)
    np.testing.assert_allclose([prediction.mean[0, 0], prediction.std[0, 0]], expected, rtol=1e-8)


@pytest.mark.parametrize("kind", ["isotropic", "commuting", "dense"])
@pytest.mark.parametrize("has_pool", [False, True])
def test_baselines_of_all_tasks_match_each_task_alone(kind, has_pool):
    rng, p = np.random.default_rng(0), 6
    counts, pairs = rng.integers(2, 12, (3, 2)), Hyperparameters.grid([0.1, 10], 1)
    covariance = {
        "isotropic": Isotropic(rng.uniform(0.1, 9, (3, 2))),
        "commuting": Commuting(10 ** (rng.uniform(size=(3, 2, p)) * [[[1]], [[-9]], [[-5]]]), None),
        "dense": Dense(draw_covariances(rng, 3, p, 4)),
    }[kind]
    pool = counts + 5.0 if has_pool else None
    population = Population(p, rng.normal(size=(2, 3, 2, p)), covariance, pool)
    matched = theory.predict_matched(population, counts, pairs)
    tuned = theory.best_alone(population, counts, midpoint=False)
    for task in range(3):
        arguments = population.select_task(task), counts[[task]]
        task_pairs = Hyperparameters(pairs.lam / 3, pairs.gamma / 3)
        expected = theory.predict(*arguments, task_pairs, centred_labels=True)
        np.testing.assert_allclose(matched.mean[:, :, [task]], expected.mean, rtol=1e-8)
        np.testing.assert_allclose(matched.std[:, :, [task]], expected.std, rtol=1e-8)
        for name, values in vars(theory.best_alone(*arguments, midpoint=False)).items():
            np.testing.assert_allclose(getattr(tuned, name)[:, [task]], values, rtol=1e-8)
