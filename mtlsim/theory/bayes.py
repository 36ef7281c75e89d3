"""The optimal classifier of two Gaussian classes that have the same covariance."""

import numpy as np

from mtlsim.core.arrays import Array
from mtlsim.core.errors import InputError
from mtlsim.problem import Commuting, Dense, Isotropic, Population

# An eigenvalue below this fraction of the largest is rounding error.
_MIN_EIGENVALUE_RATIO = 1e-14


def compute_bayes_weights(population: Population) -> Array:
    """Return Sigma^-1 (mu_1 - mu_2), the weights of the log-likelihood ratio.

    The result has the first m features, [variant, task, m]; the others are zero. It is NaN for a
    task whose classes have different covariances. Under test shift, it is for the test
    distribution.
    """
    if population.class_count > 2:
        raise InputError(
            f"population.means has {population.class_count} classes, but the Bayes classifier has "
            "a closed form only for 2."
        )
    population = population.test or population
    differences = population.means[..., 0, :] - population.means[..., 1, :]
    match population.covariance:
        case Isotropic(variance):
            has_one_covariance = variance[:, 0] == variance[:, 1]
            weights = differences / variance[:, :1]
        case Commuting(spectrum, basis) as covariance:
            has_one_covariance = (spectrum[:, 0] == spectrum[:, 1]).all(axis=-1)
            weights = covariance.rotate_to_eigenbasis(differences) / _clip_eigenvalues(
                spectrum[:, 0]
            )
            weights = weights if basis is None else weights @ basis.T
        case Dense(matrices):
            has_one_covariance = (matrices[:, 0] == matrices[:, 1]).all(axis=(-2, -1))
            eigenvalues, bases = np.linalg.eigh(matrices[:, 0])
            components = np.vecmat(differences, bases[:, : differences.shape[-1]])
            weights = np.matvec(bases, components / _clip_eigenvalues(eigenvalues))
    return np.where(has_one_covariance[:, None], weights, np.nan)


def compute_mahalanobis_distances(population: Population) -> Array:
    """Return the distance [variant, task] between the class means, or NaN as for the weights."""
    population = population.test or population
    differences = population.means[..., 0, :] - population.means[..., 1, :]
    weights = compute_bayes_weights(population)[..., : differences.shape[-1]]
    return np.sqrt(np.maximum(np.vecdot(weights, differences), 0))


def _clip_eigenvalues(eigenvalues: Array) -> Array:
    """Return `eigenvalues` [task, p], raised to their rounding error so that they are positive."""
    largest = eigenvalues.max(axis=-1, keepdims=True)
    return np.maximum(eigenvalues, _MIN_EIGENVALUE_RATIO * largest + 1e-200)
