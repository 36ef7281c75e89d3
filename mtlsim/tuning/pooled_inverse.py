"""The inverse of the regularised sum of the tasks' scatter matrices, M in `leave_one_out`."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas

from mtlsim.core.arrays import Array
from mtlsim.core.cholesky import invert_cholesky_factor
from mtlsim.core.linalg import add_to_diagonal, multiply_flattened
from mtlsim.lssvm.spectral import Spectrum
from mtlsim.tuning.scatter import Scatter

# The Woodbury identity inverts a diagonal matrix plus a low-rank term. It is not used if that term
# exceeds the diagonal's ridge penalty by this factor, because cancellation makes it inaccurate.
_MAX_UPDATE_RATIO = 1e6


@dataclass(frozen=True)
class PooledInverse:
    """The inverse of the regularised pooled scatter matrix, for a batch of (lambda, gamma) pairs.

    It is stored as diag(`diagonal`) + `sign` * `factor`' `factor`, with q rows and columns, one for
    each coordinate of `Scatter`.
    """

    diagonal: Array  # [pair, q]
    sign: float
    factor: Array  # [(lambda, gamma) pair, rank, coordinate]; lower triangular if sign is +1

    def select_pair(self, pair_index: int) -> PooledInverse:
        return PooledInverse(self.diagonal[pair_index], self.sign, self.factor[pair_index])

    def apply(self, vectors: Array) -> Array:
        """Return the inverse pooled scatter times `vectors` [pair, vector, coordinate]."""
        update = self.sign * (vectors @ self.factor.mT) @ self.factor
        return vectors * self.diagonal[..., None, :] + update

    def compute_grams(self, vectors: Array) -> Array:
        """Return V M^-1 V' for each V in `vectors` [group, vector, coordinate], at one pair."""
        projected = multiply_flattened(vectors, self.factor.T)
        grams = self.sign * (projected @ projected.mT)
        return grams + (vectors * self.diagonal) @ vectors.mT if self.diagonal.any() else grams

    def compute_quadratic_forms(
        self, spectrum: Spectrum, rows: Array, squared_rows: Array, shrinkage: Array
    ) -> Array:
        """Return the shared part of the leverage of one task's `rows`, [(lambda, gamma) pair, row].

        For a row e, it is (F e)' M^-1 (F e), where M^-1 is this inverse and F is the task's
        shrinkage matrix, with eigenvalues `shrinkage` [pair, axis]. `rows` are in the eigenbasis of
        `spectrum`.
        """
        if self.sign > 0 and len(shrinkage) == 1 and len(rows) < 2 * shrinkage.size:
            # With one (lambda, gamma) pair per batch, as in large problems, `factor` is a single
            # triangular matrix. BLAS's dtrmm multiplies by it at half the cost of a dense product.
            shrunk = spectrum.from_eigenbasis(rows * shrinkage)
            projected = blas.dtrmm(1.0, self.factor[0], shrunk.T, lower=True).T
        else:
            projected = rows @ (spectrum.to_eigenbasis(self.factor) * shrinkage[:, None]).mT
        forms = self.sign * np.vecdot(projected, projected)
        if spectrum.eigenvectors is None:
            return forms + (shrinkage**2 * self.diagonal) @ squared_rows.T
        if self.diagonal.any():
            shrunk = spectrum.from_eigenbasis(rows * shrinkage[:, None])
            forms += np.matvec(shrunk**2, self.diagonal)
        return forms


def invert_pooled_scatter(
    scatter: Scatter, task_penalties: Array, shared_penalties: Array
) -> PooledInverse:
    """Invert the pooled scatter, for each a in `task_penalties` and b in `shared_penalties`.

    The two arrays are zipped. The matrix is b I + sum_i a W_i (W_i + a I)^-1, where W_i is task i's
    scatter matrix. The largest task's term is diagonal, so the Woodbury identity is used if the
    other terms have low rank.
    """
    q, alpha = scatter.mean_differences.shape[1], task_penalties[:, None]
    diagonal = np.outer(shared_penalties, np.ones(q))
    factors = [np.empty((len(alpha), 0, q))]
    for spectrum in scatter.spectra:
        eigenvalues = alpha * spectrum.eigenvalues / (spectrum.eigenvalues + alpha)  # of W_i F_i
        if spectrum.eigenvectors is None:
            diagonal += eigenvalues
        else:
            factors.append(np.sqrt(eigenvalues)[..., None] * spectrum.eigenvectors)
    update = np.concatenate(factors, axis=1)
    if update.size == 0:
        return PooledInverse(1 / diagonal, -1.0, update)
    max_update = _MAX_UPDATE_RATIO * shared_penalties[:, None]
    if update.shape[1] > q / 2 or (np.vecdot(update, update) > max_update).any():
        factor = _invert_cholesky_factors(update.mT @ update, diagonal)
        return PooledInverse(np.zeros_like(diagonal), 1.0, factor)
    scaled = update / diagonal[:, None]
    factor = _invert_cholesky_factors(scaled @ update.mT, 1.0) @ scaled
    return PooledInverse(1 / diagonal, -1.0, factor)


def _invert_cholesky_factors(matrices: Array, diagonal: Array | float) -> Array:
    """Return the inverse Cholesky factors of `matrices` plus `diagonal`, each in Fortran order."""
    matrices = add_to_diagonal(matrices, diagonal)
    return np.array([invert_cholesky_factor(matrix).T for matrix in matrices]).mT
