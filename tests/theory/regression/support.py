"""Regression populations for tests, and literal forms of their theory with kp x kp matrices."""

import json
from pathlib import Path

import numpy as np
from scipy.linalg import block_diag, toeplitz

from mtlsim.problem import Commuting, Dense, Hyperparameters, Isotropic
from mtlsim.problem.hyperparameters import TaskScales
from mtlsim.problem.regression import (
    CoefficientDraws,
    IsotropicCoefficients,
    RegressionPopulation,
)

REFERENCE = json.loads((Path(__file__).parents[2] / "reference/regression.json").read_text())
COVARIANCE_KINDS = ["isotropic", "diagonal", "commuting", "dense"]
COEFFICIENT_KINDS = ["fixed", "draws", "isotropic"]


def build_reference_pairs(case):
    pairs = Hyperparameters.grid(case["lam"], case["gamma"])
    if "gamma_scale" not in case:
        return pairs
    gamma = np.array(case["gamma_scale"])
    lam = np.array(case.get("lambda_scale", np.ones_like(gamma)))
    return Hyperparameters(pairs.lam, pairs.gamma, TaskScales(lam, gamma))


def build_toeplitz_covariance(correlations, p):
    if not any(correlations):
        return Isotropic(np.ones((len(correlations), 1)))
    return Dense(np.array([[toeplitz(rho ** np.arange(p))] for rho in correlations]))


def build_reference_problem(case):
    """Return the population, counts and pairs of a reference `case`."""
    p, beta, k = case["p"], case["beta"], len(case["counts"])
    directions = np.sqrt(1 - beta**2) * np.eye(k)
    directions[:, 0] = [1] + [beta] * (k - 1)
    theta = np.repeat(directions, 2, axis=1) * np.array(case["coef_norm"])[:, None] / np.sqrt(2)
    coefficients = CoefficientDraws(theta[None, None])
    if case.get("coefficients") == "random":
        coefficients = IsotropicCoefficients((theta @ theta.T)[None])
    covariance, noise = build_toeplitz_covariance(case["toeplitz"], p), np.square(case["noise_std"])
    test = build_toeplitz_covariance(case["test_toeplitz"], p) if "test_toeplitz" in case else None
    population = RegressionPopulation(p, coefficients, covariance, noise, test)
    return population, np.array(case["counts"])[:, None], build_reference_pairs(case)


def make_population(seed, covariance_kind, coefficient_kind, k=3, p=6):
    """Return a random population of `k` tasks and `p` features, with two variants."""
    rng = np.random.default_rng(seed)
    spectrum, roots = rng.uniform(0.2, 3, (k, 1, p)), rng.normal(size=(k, 1, p, 2 * p))
    covariance = {
        "isotropic": Isotropic(spectrum[..., 0]),
        "diagonal": Commuting(spectrum, None),
        "commuting": Commuting(spectrum, np.linalg.qr(rng.normal(size=(p, p))).Q),
        "dense": Dense(roots @ roots.mT / (2 * p)),
    }[covariance_kind]
    theta = rng.normal(size=(2, k, p - 2)) / np.sqrt(p)
    coefficients = {
        "fixed": CoefficientDraws(theta[:, None]),
        "draws": CoefficientDraws((rng.normal(size=(2, 25, k, p)) + 1) / np.sqrt(p)),
        "isotropic": IsotropicCoefficients(theta @ theta.mT),
    }[coefficient_kind]
    return RegressionPopulation(p, coefficients, covariance, rng.uniform(0.1, 1, k))


def build_covariances(population):
    """Return each task's covariance matrix, [task, p, p]."""
    identity = np.eye(population.p)
    match population.covariance:
        case Isotropic(variance):
            return variance[..., None] * identity
        case Commuting(spectrum, basis):
            basis = identity if basis is None else basis
            return basis * spectrum @ basis.T
        case Dense(matrices):
            return matrices[:, 0]


def build_dense_matrices(population, variant, lam, gamma):
    """Return S [task, kp, kp], the penalty Z and the coefficients' second moment M."""
    k, p = len(population.noise_variance), population.p
    S = np.array(
        [block_diag(*(e[:, None, None] * build_covariances(population))) for e in np.eye(k)]
    )
    Z = np.kron(k * p / gamma * np.linalg.inv(k / lam * np.eye(k) + 1), np.eye(p))
    if isinstance(population.coefficients, IsotropicCoefficients):
        return S, Z, np.kron(population.coefficients.gram[variant], np.eye(p) / p)
    values = population.coefficients.values[variant]
    theta = np.pad(values, [(0, 0), (0, 0), (0, p - values.shape[-1])]).reshape(len(values), -1)
    return S, Z, theta.T @ theta / len(theta)


def solve_dense_fixed_point(S, Z, nu):
    """Return G, delta, T and d, by plain iteration. The arguments may be complex."""
    delta = np.zeros(len(S))
    for _ in range(20_000):
        G = np.linalg.inv(Z + np.tensordot(nu / (1 + delta), S, 1))
        delta, previous = np.einsum("gab,ba->g", S, G), delta
        if np.allclose(delta, previous, rtol=1e-13, atol=0):
            break
    return G, delta, np.einsum("gab,hba->gh", S @ G, S @ G), nu / (1 + delta) ** 2


def evaluate_dense_first_order(population, variant, n, lam, gamma):
    """Return each task's squared bias and variance."""
    S, Z, M = build_dense_matrices(population, variant, lam, gamma)
    G, _, T, d = solve_dense_fixed_point(S, Z, n - 1)
    bias = np.linalg.trace(S @ G @ Z @ M @ Z @ G)
    risk = np.linalg.solve(np.eye(len(n)) - T * d, bias + population.noise_variance)
    return bias, T @ (d * risk) + risk / n


def scale_target(population, scale):
    """Return `population` with y multiplied by `scale`."""
    match population.coefficients:
        case CoefficientDraws(values):
            coefficients = CoefficientDraws(scale * values)
        case IsotropicCoefficients(gram):
            coefficients = IsotropicCoefficients(scale**2 * gram)
    noise_variance = scale**2 * population.noise_variance
    return RegressionPopulation(population.p, coefficients, population.covariance, noise_variance)


def compute_dense_mean_inverse(S, Z, nu):
    """Return G + G1, the mean of (W + Z)^-1 to order 1/p. The arguments may be complex."""
    G, delta, T, d = solve_dense_fixed_point(S, Z, nu)
    Lambda = np.linalg.inv(np.eye(len(S)) - T * d)
    K = d[:, None] * Lambda
    B = (G @ S @ G @ np.tensordot(K, S, 1) @ G).sum(axis=0)
    theta = (K * T).sum(axis=1) / (1 + delta)
    delta1 = Lambda @ (np.linalg.trace(S @ B) - T @ theta)
    return G + B - G @ np.tensordot(theta - d * delta1, S, 1) @ G


def evaluate_dense_refined(population, variant, n, lam, gamma):
    """Return each task's MSE with the 1/p term, with complex-step derivatives."""
    S, Z, M = build_dense_matrices(population, variant, lam, gamma)
    step, noise = 1e-9, population.noise_variance
    bias = [
        np.trace(Z @ M @ Z @ compute_dense_mean_inverse(S, Z + 1j * step * s, n - 1)) for s in S
    ]
    scaled = compute_dense_mean_inverse(S * (1 + 1j * step * noise)[:, None, None], Z, n - 1)
    return (noise - (bias + np.linalg.trace(S @ scaled)).imag / step) * (1 + 1 / n)


def fit_ridge(features, targets, lam, gamma):
    """Return the weights [task, p] and intercepts [task], from the kp x kp normal equations."""
    k, p = len(features), features[0].shape[1]
    centred = [X - X.mean(axis=0) for X in features]
    Z = np.kron(k * p / gamma * np.linalg.inv(k / lam * np.eye(k) + 1), np.eye(p))
    for task, X in enumerate(centred):
        Z[task * p : (task + 1) * p, task * p : (task + 1) * p] += X.T @ X
    rhs = np.concatenate([X.T @ y for X, y in zip(centred, targets, strict=True)])
    w = np.linalg.solve(Z, rhs).reshape(k, p)
    return w, np.array([np.mean(y - X @ v) for X, y, v in zip(features, targets, w, strict=True)])


def simulate_errors(population, n, lam, gamma, seed_count):
    """Return the exact test MSE [seed, task] of fits to `n` [task] rows, for fixed coefficients."""
    rng, p, covariances = np.random.default_rng(0), population.p, build_covariances(population)
    (theta,) = population.coefficients.values[0]
    theta, roots = np.pad(theta, [(0, 0), (0, p - theta.shape[1])]), np.linalg.cholesky(covariances)
    noise_std, errors = np.sqrt(population.noise_variance), []
    for _ in range(seed_count):
        X = [rng.normal(size=(count, p)) @ root.T for count, root in zip(n, roots, strict=True)]
        y = [X[i] @ theta[i] + noise_std[i] * rng.normal(size=n[i]) for i in range(len(n))]
        w, b = fit_ridge(X, y, lam, gamma)
        errors.append(noise_std**2 + np.vecdot(np.matvec(covariances, w - theta), w - theta) + b**2)
    return np.array(errors)


def assert_within_sampling_error(predicted, errors):
    """Assert that `predicted` is within 3.5 standard errors of the mean of `errors` [seed, ...]."""
    z = (errors.mean(axis=0) - predicted) / errors.std(axis=0) * np.sqrt(len(errors))
    assert (np.abs(z) < 3.5).all(), z
