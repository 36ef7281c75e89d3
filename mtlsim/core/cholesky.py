"""Cholesky factorisations through LAPACK, and the inverses that they give.

A matrix that is factorised is overwritten. Inverses may be float32 or float64.
"""

from functools import lru_cache

import numpy as np
from scipy.linalg import blas, get_blas_funcs, get_lapack_funcs, lapack

from mtlsim.core.arrays import Array
from mtlsim.core.errors import NumericalError

_STRIP_WIDTH = 64
# Up to this order, a general product is faster than the extra calls that a triangular one needs.
_MAX_SMALL_SIZE = 128


def factorise_semidefinite(matrices: Array) -> Array:
    """Return square matrices U with U' U = `matrices`, which are positive semidefinite."""
    factors, mask = np.empty(matrices.shape), _get_upper_triangle_mask(matrices.shape[-1])
    for index in np.ndindex(matrices.shape[:-2]):
        lower, pivots, rank, _ = lapack.dpstrf(matrices[index].T, lower=True, overwrite_a=True)
        np.copyto(lower, 0, where=mask)
        lower[:, rank:] = 0
        factors[index].T[pivots - 1] = lower
    return factors


class CholeskyFactors:
    """The lower Cholesky factors L of one positive definite matrix, or of a batch of them."""

    def __init__(self, matrices: Array) -> None:
        size = matrices.shape[-1]
        self._factors = [_factorise_cholesky(matrix) for matrix in matrices.reshape(-1, size, size)]

    def solve(self, rows: Array) -> Array:
        """Return (L L')^-1 times each of `rows` [..., row, coordinate]."""
        solutions = np.array(rows, order="C")
        for factor, block in zip(self._factors, self._split_batch(solutions), strict=True):
            lapack.dpotrs(factor, block.T, True, True)
        return solutions

    def whiten(self, rows: Array) -> Array:
        """Return L^-1 times each of `rows` [..., row, coordinate]."""
        whitened = np.array(rows, order="C")
        for factor, block in zip(self._factors, self._split_batch(whitened), strict=True):
            blas.dtrsm(1.0, factor, block.T, lower=True, overwrite_b=True)
        return whitened

    def _split_batch(self, rows: Array) -> Array:
        return rows.reshape(len(self._factors), *rows.shape[-2:])


def invert_cholesky_factor(matrix: Array) -> Array:
    """Return the inverse L of `matrix`'s lower Cholesky factor, so that L.T @ L = `matrix`^-1.

    `matrix` is overwritten. The result is in Fortran order.
    """
    (trtri,) = get_lapack_funcs(("trtri",), (matrix,))
    root = trtri(_factorise_cholesky(matrix), lower=True, overwrite_c=True)[0]
    np.copyto(root, 0, where=_get_upper_triangle_mask(len(root)))
    return root


def compute_triangular_gram(root: Array) -> Array:
    """Return `root`.T @ `root` for a lower triangular `root`, in a third of the operations."""
    if len(root) <= _MAX_SMALL_SIZE:
        return root.T @ root
    (lauum,) = get_lapack_funcs(("lauum",), (root,))
    gram = lauum(root, lower=True)[0]
    # Copy the lower triangle to the upper one in strips that fit in the CPU's cache.
    for start in range(0, len(gram), _STRIP_WIDTH):
        strip = slice(start, start + _STRIP_WIDTH)
        gram[:start, strip] = gram[strip, :start].T
        block = gram[strip, strip]
        np.copyto(block, block.T, where=_get_upper_triangle_mask(len(block)))
    return gram.T


def invert_positive_definite(matrix: Array) -> Array:
    """Return the inverse of `matrix`, which is overwritten."""
    return compute_triangular_gram(invert_cholesky_factor(matrix))


def invert_positive_definite_batch(matrices: Array) -> Array:
    """Return the inverse of each of `matrices`, which are overwritten."""
    roots = np.array([invert_cholesky_factor(matrix) for matrix in matrices])
    return roots.mT @ roots


def multiply_triangular(root: Array, matrix: Array, is_transposed: bool = False) -> Array:
    """Return `root` @ `matrix`, or `root`.T @ `matrix`, for a lower triangular `root`."""
    (trmm,) = get_blas_funcs(("trmm",), (root,))
    return trmm(1.0, root, matrix.T, side=1, lower=True, trans_a=not is_transposed).T


def _factorise_cholesky(matrix: Array) -> Array:
    potrf = lapack.spotrf if matrix.dtype == np.float32 else lapack.dpotrf
    # `matrix` is symmetric, so its transpose is the same matrix in Fortran order, which LAPACK can
    # use without a copy.
    factor, info = potrf(matrix.T, lower=True, overwrite_a=True, clean=False)
    if info:
        raise NumericalError(
            f"The Cholesky factorisation of a regularised matrix failed at pivot {info} of "
            f"{len(matrix)}: in {matrix.dtype}, the regularisation is too small for the scale of "
            "the features. Lower gamma, raise lambda, or standardise the features."
        )
    return factor


@lru_cache(maxsize=4)
def _get_upper_triangle_mask(size: int) -> np.ndarray:
    """Return a Boolean matrix in Fortran order that is true above the diagonal."""
    return np.tri(size, k=-1, dtype=bool).T
