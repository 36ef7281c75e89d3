"""Class covariances in their cheapest representation, and their application to white noise."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from mtlsim.core.arrays import Array, pad_features
from mtlsim.problem import Commuting, Covariance, Dense, Isotropic


@dataclass(frozen=True)
class Noise:
    """The transformation of white noise z [row, p] into noise with each class's covariance.

    For the class g = (task, label) it is (z @ roots[g]) * scales[g], where roots[g] is a matrix
    square root. A class that is not in `roots` has uncorrelated features.
    """

    scales: Array  # [task, label, p or 1]
    roots: dict[tuple[int, ...], Array]
    # A callable, so that the covariance is built only on demand: sampling does not need it, and it
    # may require an eigendecomposition.
    _build_covariance: Callable[[], Covariance]

    @cached_property
    def covariance(self) -> Covariance:
        return self._build_covariance()

    def apply_covariance(self, rows: Array, task: int, label: int) -> None:
        """Transform the white noise `rows` [..., p] in place, for the class (`task`, `label`)."""
        if (root := self.roots.get((task, label))) is not None:
            rows[:] = rows @ root
        if (scale := self.scales[task, label]).size > 1 or scale[0] != 1:
            rows *= scale

    def multiply_covariance(self, vectors: Array, p: int) -> Array:
        """Return Sigma v for each v in `vectors` [..., task, m], with the task's first Sigma.

        `vectors` has the first m of `p` features. So does the result, unless features are
        correlated.
        """
        squared_scales = self.scales[:, 0] ** 2
        if not self.roots:
            return vectors * squared_scales[:, : vectors.shape[-1]]
        products = pad_features(vectors, p) * squared_scales
        for (task, label), root in self.roots.items():
            if not label:
                products[..., task, :] = products[..., task, :] @ root.T @ root
        return products


def build_diagonal_noise(variances: Array) -> Noise:
    """Return noise with uncorrelated features and the `variances` [task, label, feature].

    A last axis of length 1 gives every feature the same variance.
    """
    if variances.shape[-1] == 1:
        return Noise(np.sqrt(variances), {}, partial(Isotropic, variances[..., 0]))
    return Noise(np.sqrt(variances), {}, partial(Commuting, variances, None))


def build_autoregressive_noise(variances: Array, correlations: Array, p: int) -> Noise:
    """Return AR(1) noise, with the covariance variance * rho^|a - b| between features a and b.

    `variances` and `correlations` (rho) have the shape [task, label].
    """
    roots: dict[float, Array] = {}
    for rho in set(correlations.ravel().tolist()) - {0}:
        roots[rho] = np.triu(_build_toeplitz(rho, p))
        roots[rho][1:] *= np.sqrt(1 - rho**2)
    class_roots = {
        class_index: roots[float(rho)] for class_index, rho in np.ndenumerate(correlations) if rho
    }
    covariance = partial(_build_toeplitz_covariance, variances, correlations, p)
    return Noise(np.sqrt(variances)[..., None], class_roots, covariance)


def _build_toeplitz_covariance(variances: Array, correlations: Array, p: int) -> Covariance:
    if len(distinct_correlations := set(correlations.ravel().tolist()) - {0}) == 1:
        eigenvalues, basis = np.linalg.eigh(_build_toeplitz(distinct_correlations.pop(), p))
        spectrum = np.where(correlations[..., None] != 0, np.maximum(eigenvalues, 0), 1)
        return Commuting(variances[..., None] * spectrum, basis)
    matrices = [[_build_toeplitz(rho, p) for rho in row] for row in correlations]
    return Dense(variances[..., None, None] * np.array(matrices))


def _build_toeplitz(rho: float, p: int) -> Array:
    """Return the `p` x `p` matrix whose entry in row a and column b is `rho`^|a - b|."""
    powers = rho ** np.arange(p)
    powers[np.abs(powers) < 1e-30] = 0  # products of these would be subnormal floats, and slow
    return powers[np.abs(np.arange(p)[:, None] - np.arange(p))]


def classify_covariances(matrices: Array) -> str:
    """Return the structure of the class covariances `matrices` [task, label, p, p].

    It is "isotropic", "diagonal", "commuting" (all are multiples of one matrix) or "dense".
    """
    diagonals = np.diagonal(matrices, axis1=-2, axis2=-1)
    if np.count_nonzero(matrices) == np.count_nonzero(diagonals):
        return "isotropic" if (diagonals == diagonals[..., :1]).all() else "diagonal"
    normalised, largest_class = _normalise_traces(matrices)
    are_proportional = all(
        np.allclose(matrix, normalised[largest_class], rtol=0, atol=1e-14)
        for task_matrices in normalised
        for matrix in task_matrices
        if matrix.any()
    )
    return "commuting" if are_proportional else "dense"


def _normalise_traces(matrices: Array) -> tuple[Array, tuple[int, ...]]:
    """Return `matrices` scaled to trace 1, and the (task, label) with the largest trace."""
    traces = np.einsum("...ii", matrices)
    largest_class = tuple(map(int, np.unravel_index(traces.argmax(), traces.shape)))
    return matrices / np.where(traces > 0, traces, 1)[..., None, None], largest_class


def build_noise_from_covariances(matrices: Array) -> Noise:
    """Return the noise with the covariances `matrices` [task, label, p, p]."""
    kind, diagonals = classify_covariances(matrices), np.diagonal(matrices, axis1=-2, axis2=-1)
    if kind == "isotropic":
        return build_diagonal_noise(diagonals[..., :1].copy())
    if kind == "diagonal":
        return build_diagonal_noise(diagonals.copy())
    class_indices, traces = (
        list(np.ndindex(matrices.shape[:2])),
        diagonals.sum(axis=-1, keepdims=True),
    )
    if kind == "dense":
        roots = {
            class_index: _compute_symmetric_root(matrices[class_index])[0]
            for class_index in class_indices
        }
        return Noise(np.ones_like(traces), roots, partial(Dense, matrices))
    normalised, largest_class = _normalise_traces(matrices)
    root, eigenvalues, basis = _compute_symmetric_root(normalised[largest_class])
    build_covariance = partial(Commuting, traces * eigenvalues, basis)
    return Noise(np.sqrt(traces), dict.fromkeys(class_indices, root), build_covariance)


def _compute_symmetric_root(matrix: Array) -> tuple[Array, Array, Array]:
    """Return the symmetric square root of `matrix`, its eigenvalues and its eigenvectors.

    Unlike other square roots, it does not depend on LAPACK's choice of eigenvectors.
    """
    eigenvalues, basis = np.linalg.eigh(matrix)
    eigenvalues = np.where(eigenvalues > 1e-14 * eigenvalues[-1], eigenvalues, 0)
    return (basis * np.sqrt(eigenvalues)) @ basis.T, eigenvalues, basis
