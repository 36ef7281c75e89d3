"""Three representations of the class covariances Sigma, from the cheapest to the most general.

There is one for each stratum of each task: each class in classification, and a single stratum in
regression. The representations share these methods:

- `compute_mean_variance()` returns tr(Sigma) / p, as [task, stratum].
- `compute_pooled_spectrum(counts)` returns the eigenvalues of each task's sum of `counts` * Sigma
  over its strata: [task, p], or [task, 1] if they are all equal.
- `factorise_quadratic_form(rows)`, which `Isotropic` does not need, returns A and one B for each
  stratum, where A B' = rows Sigma rows' for `rows` [..., task, row, p].
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray, validate_shape


@dataclass(frozen=True)
class Isotropic:
    """Covariances that are multiples of the identity.

    Attributes
    ----------
    variance : ndarray of shape (tasks, strata)
        The variance of every feature, in each stratum.
    """

    variance: Array  # [task, stratum]

    def select_tasks(self, tasks: slice) -> Isotropic:
        return Isotropic(self.variance[tasks])

    def compute_mean_variance(self) -> Array:
        return self.variance

    def compute_pooled_spectrum(self, counts: IntegerArray) -> Array:
        return np.vecdot(counts, self.variance)[:, None]


@dataclass(frozen=True)
class Commuting:
    """Covariances with the same eigenvectors.

    Attributes
    ----------
    spectrum : ndarray of shape (tasks, strata, p)
        The eigenvalues of each stratum.
    basis : ndarray of shape (p, p), or None
        The eigenvectors, in columns, or None for diagonal covariances.
    """

    spectrum: Array  # [task, stratum, p]
    basis: Array | None  # shared eigenvectors, in columns; None if the covariances are diagonal

    def rotate_to_eigenbasis(self, vectors: Array) -> Array:
        """Return `vectors` in the basis of the eigenvectors, [..., p] for p features.

        `vectors` can have fewer than p coordinates; the missing ones are zero.
        """
        m, p = vectors.shape[-1], self.spectrum.shape[-1]
        if self.basis is not None:
            return np.tensordot(vectors, self.basis[:m], 1)
        return vectors if m == p else np.pad(vectors, [(0, 0)] * (vectors.ndim - 1) + [(0, p - m)])

    def select_tasks(self, tasks: slice) -> Commuting:
        return Commuting(self.spectrum[tasks], self.basis)

    def compute_mean_variance(self) -> Array:
        return self.spectrum.mean(axis=-1)

    def compute_pooled_spectrum(self, counts: IntegerArray) -> Array:
        return np.vecmat(counts, self.spectrum)

    def factorise_quadratic_form(self, rows: Array) -> tuple[Array, Iterator[Array]]:
        rotated = rows if self.basis is None else rows @ self.basis
        return rotated, (rotated * spectra[:, None] for spectra in self.spectrum.swapaxes(0, 1))


@dataclass(frozen=True)
class Dense:
    """General covariance matrices, which may be singular.

    Attributes
    ----------
    matrices : ndarray of shape (tasks, strata, p, p)
        The covariance matrix of each stratum.
    """

    matrices: Array  # [task, stratum, feature, feature]

    def select_tasks(self, tasks: slice) -> Dense:
        return Dense(self.matrices[tasks])

    def compute_mean_variance(self) -> Array:
        return np.diagonal(self.matrices, axis1=-2, axis2=-1).mean(axis=-1)

    def compute_pooled_spectrum(self, counts: IntegerArray) -> Array:
        return np.linalg.eigvalsh(np.einsum("ij,ijab->iab", counts, self.matrices))

    def factorise_quadratic_form(self, rows: Array) -> tuple[Array, Iterator[Array]]:
        return rows, (rows @ matrices for matrices in self.matrices.swapaxes(0, 1))


Covariance = Isotropic | Commuting | Dense


def validate_covariance(
    covariance: Covariance, task_count: int, stratum_count: int, p: int
) -> None:
    """Raise InputError unless `covariance` has the shape for these counts and `p` features."""
    if isinstance(covariance, Isotropic):
        validate_shape("variance", covariance.variance, task_count, stratum_count)
    elif isinstance(covariance, Commuting):
        validate_shape("spectrum", covariance.spectrum, task_count, stratum_count, p)
        if covariance.basis is not None:
            validate_shape("basis", covariance.basis, p, p)
    else:
        validate_shape("matrices", covariance.matrices, task_count, stratum_count, p, p)


def build_covariance_matrices(covariance: Covariance, p: int) -> Array:
    """Return each class's `covariance` as a dense matrix, [task, label, `p`, `p`]."""
    match covariance:
        case Isotropic(variance):
            return variance[..., None, None] * np.eye(p)
        case Commuting(spectrum, basis):
            basis = np.eye(p) if basis is None else basis
            return basis * spectrum[..., None, :] @ basis.T
        case Dense(matrices):
            return matrices


def unify_covariances(
    first: Covariance, second: Covariance, p: int
) -> tuple[Covariance, Covariance]:
    """Return `first` and `second`, of `p` features, in the cheapest representation that has both.

    If the results are `Commuting`, they have the same basis.
    """
    match first, second:
        case Isotropic(), Isotropic():
            return first, second
        case Isotropic(variance), Commuting(_, basis):
            return Commuting(np.repeat(variance[..., None], p, axis=-1), basis), second
        case Commuting(), Isotropic():
            return unify_covariances(second, first, p)[::-1]
        case Commuting(_, basis), Commuting(_, other_basis) if np.array_equal(
            np.asarray(basis), np.asarray(other_basis)
        ):
            return first, second
    return Dense(build_covariance_matrices(first, p)), Dense(build_covariance_matrices(second, p))


def concatenate_strata(first: Covariance, second: Covariance) -> Covariance:
    """Return the strata of `first` and then of `second`, two results of `unify_covariances`."""
    values = np.concatenate([_get_values(first), _get_values(second)], axis=1)
    return _replace_values(first, values)


def scale_covariance(covariance: Covariance, factors: Array) -> Covariance:
    """Return `covariance` with each task's matrices multiplied by its entry in `factors`."""
    return _replace_values(covariance, np.einsum("i...,i->i...", _get_values(covariance), factors))


def _get_values(covariance: Covariance) -> Array:
    """Return the array [task, stratum, ...] in which `covariance` is linear."""
    match covariance:
        case Isotropic(values) | Commuting(values, _) | Dense(values):
            return values


def _replace_values(covariance: Covariance, values: Array) -> Covariance:
    if isinstance(covariance, Commuting):
        return Commuting(values, covariance.basis)
    return type(covariance)(values)
