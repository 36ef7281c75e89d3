"""The eigendecomposition of each task's scatter matrix, by the fastest accurate method.

A task has n rows in q working coordinates.
"""

import numpy as np

from mtlsim.core.arrays import Array
from mtlsim.core.linalg import compute_eigenpairs
from mtlsim.lssvm.spectral import SpectralScatters, Spectrum

# Above this condition number, forming the scatter matrix loses too many digits, so an SVD is used.
MAX_CONDITION = 1e7


def diagonalise_scatters(
    blocks: list[Array], min_penalty: float, class_count: int = 2
) -> tuple[SpectralScatters, Array]:
    """Return each task's scatter matrix in the eigenbasis of the largest task, and that basis.

    `blocks` holds each task's rows minus the means of its `class_count` classes, [..., row,
    coordinate]. `min_penalty` is the smallest ridge penalty that will be added to a scatter matrix.
    The basis is an orthogonal matrix with one eigenvector per row.
    """
    largest_task = int(np.argmax([block.shape[-2] for block in blocks]))
    values, basis = _compute_scatter_eigenpairs(
        blocks[largest_task], min_penalty, class_count, complete=True
    )
    spectra = [Spectrum(values, None)] * len(blocks)
    for task, block in enumerate(blocks):
        if task != largest_task:
            values, vectors = _compute_scatter_eigenpairs(
                block, min_penalty, class_count, complete=False
            )
            spectra[task] = Spectrum(values, vectors @ basis.mT)
    return SpectralScatters(spectra, basis.shape[-1]), basis


def _compute_scatter_eigenpairs(
    rows: Array, min_penalty: float, class_count: int, complete: bool
) -> tuple[Array, Array]:
    """Return the eigenvalues and eigenvectors of the scatter matrix of `rows`, largest first.

    If `complete`, return one eigenpair per column of `rows`; otherwise only enough to span `rows`.
    `min_penalty`, the smallest ridge penalty to be added, sets how accurate they must be.
    """
    n, q = rows.shape[-2:]
    rank = min(n - class_count, q)  # subtracting each class mean removes one dimension
    use_gram_matrix = n < q and not complete
    matrix = rows @ rows.mT if use_gram_matrix else rows.mT @ rows
    # Negate the matrix, so that the largest eigenvalues come first.
    values, vectors = compute_eigenpairs(np.negative(matrix, out=matrix))
    values = np.maximum(-values, 0)
    if use_gram_matrix:
        vectors = vectors @ rows / np.sqrt(np.maximum(values, 1e-200))[..., None]
    # Estimate the scatter matrix's condition number, with the ridge penalty added to its smallest
    # eigenvalue. Omit the penalty if `use_gram_matrix`: the eigenvectors were then divided by the
    # square roots of the unpenalised eigenvalues, which magnifies their rounding errors.
    min_eigenvalue = values[..., max(rank - 1, 0)] + (0 if use_gram_matrix else min_penalty)
    is_ill_conditioned = values[..., 0] >= MAX_CONDITION * min_eigenvalue
    if is_ill_conditioned.any():
        for index in map(tuple, np.argwhere(is_ill_conditioned)):
            _, singular_values, vectors[index] = np.linalg.svd(
                rows[index], full_matrices=n < q and complete
            )
            values[index][: len(singular_values)] = singular_values**2
    values[..., rank:] = 0
    return (values, vectors) if complete else (values[..., :rank], vectors[..., :rank, :])
