"""Linear algebra through LAPACK, without NumPy's overhead.

Every function that factorises a matrix overwrites it.
"""

import math

import numpy as np
from scipy.linalg import lapack

from mtlsim.core.arrays import Array


def multiply_flattened(vectors: Array, matrix: Array) -> Array:
    """Return `vectors @ matrix` as one large product, where NumPy would make many small ones.

    If `matrix` has leading batch axes, `vectors` must start with the same axes.
    """
    batch_shape, row_count = matrix.shape[:-2], math.prod(vectors.shape[matrix.ndim - 2 : -1])
    flat = vectors.reshape(*batch_shape, row_count, vectors.shape[-1]) @ matrix
    return flat.reshape(*vectors.shape[:-1], matrix.shape[-1])


def add_to_diagonal(matrices: Array, values: Array | float) -> Array:
    """Add `values` to the diagonal of each of `matrices` in place, and return `matrices`."""
    np.einsum("...ii->...i", matrices)[...] += values
    return matrices


def compute_eigenpairs(matrices: Array) -> tuple[Array, Array]:
    """Return ascending eigenvalues, and eigenvectors as rows, of the symmetric `matrices`."""
    values = np.empty(matrices.shape[:-1])
    for index in np.ndindex(matrices.shape[:-2]):
        # SciPy's build of this routine is up to a fifth faster than NumPy's.
        matrix = matrices[index].T
        values[index], columns, info = lapack.dsyevd(matrix, lower=True, overwrite_a=True)
        if info:
            raise np.linalg.LinAlgError(
                f"The eigendecomposition of matrices at batch index {index}, of shape "
                f"{matrix.shape}, did not converge: LAPACK's dsyevd returned info = {info}."
            )
        matrices[index] = columns.T
    return values, matrices


def tridiagonalise(matrices: Array) -> tuple[Array, Array]:
    """Return T and Q with Q' T Q = `matrices`, which are symmetric and contiguous.

    Q is orthogonal. T is tridiagonal, and stored as [..., 2, size]: its diagonal, and then the
    entries below that, followed by a 0.
    """
    size = matrices.shape[-1]
    T = np.zeros((*matrices.shape[:-2], 2, size))
    for matrix, bands in zip(matrices.reshape(-1, size, size), T.reshape(-1, 2, size), strict=True):
        # The workspace sets LAPACK's block size. `dorghr` reads the same reflectors as `dorgtr`,
        # which SciPy does not wrap.
        reflectors, bands[0], bands[1, :-1], tau, _ = lapack.dsytrd(matrix.T, True, 16 * size, True)
        lapack.dorghr(reflectors, tau, lwork=32 * size, overwrite_a=True)
    return T, matrices
