"""The minimum-norm preprocessor T that factorises all classifiers: w_l = T v_l, |v_l| <= 1.

w_l is task l's classifier. With q = 1 for `hs` and 2 for `quartic`, and with
B = sum_l alpha_l w_l w_l', the minimum norm is

    tau = max over alpha in the simplex of (tr B^(q / (q + 1)))^((q + 1) / (2 q))

and T^2 is proportional to B^(1 / (q + 1)). Each iteration shifts alpha towards the tasks that need
the longest v_l. Every iteration gives a valid T, converged or not, and bounds tau on both sides.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mtlsim.bounds import validation
from mtlsim.bounds.factorisation_kernel import (
    EIGENVALUE_FLOOR,
    iterate_task_weights,
)
from mtlsim.bounds.triangularisation_kernel import triangularise_classifiers
from mtlsim.bounds.validation import InteractingFamily
from mtlsim.core.arrays import Array, iter_slices
from mtlsim.core.linalg import compute_eigenpairs
from mtlsim.problem.fits import Fits

_FAMILY_EXPONENTS = {"hs": 1, "quartic": 2}
_MAX_ITERATIONS = 31
_SLICE_FLOATS = 2**16  # weights formed at a time per replicate; few enough to stay in the CPU cache
# The number of cells that the kernel rotates together.
_LANE_COUNT = 32
_REGROUPING_INTERVAL = 12  # iterations
# The kernel's Jacobi rotations are faster than LAPACK up to this rank. They still are up to this
# many columns, if there are enough cells to fill the lanes.
_MAX_JACOBI_RANK = 16
_MAX_JACOBI_COLUMNS = 48


@dataclass(frozen=True)
class Factorisation:
    """The result of `factorise`: each task l's weights written as w_l = T v_l.

    T is a preprocessor matrix that all tasks share, and v_l is a vector of norm at most 1.

    Attributes
    ----------
    norm, least_possible : floats
        The norm of T, and a lower bound on that norm over all factorisations.
    lengths : ndarray of shape (tasks,)
        The norm of each v_l.
    T, v : ndarrays of shape (d, d) and (tasks, d), or None
        The factors, or None unless `factorise` was called with `operator=True`.
    """

    norm: float  # operator_norm(T, family)
    least_possible: float  # a lower bound on `norm` over all factorisations
    lengths: Array  # the norm of each task's vector in `v`
    T: Array | None
    v: Array | None


def operator_norm(T: ArrayLike, family: InteractingFamily) -> float:
    """Return the Hilbert-Schmidt (HS) norm |T|_HS for `hs`, or |T^2|_HS^(1/2) for `quartic`.

    Parameters
    ----------
    T : array of shape (d, d)
        A symmetric matrix.
    family : "hs" or "quartic"
        The norm to compute.

    Returns
    -------
    float

    Examples
    --------
    >>> bounds.operator_norm(np.eye(16), "hs"), bounds.operator_norm(np.eye(16), "quartic")
    (4.0, 2.0)
    """
    validation.validate_choice("family", family, *_FAMILY_EXPONENTS)
    values = np.linalg.eigvalsh(validation.validate_symmetric_matrix("T", T))
    return float(np.linalg.norm(values, 2 * _FAMILY_EXPONENTS[family]))


def factorise(w: ArrayLike, family: InteractingFamily, operator: bool = False) -> Factorisation:
    """Factorise each task l's weights as w_l = T v_l, with a shared matrix T of minimum norm.

    Each task's vector v_l has norm at most 1.

    Parameters
    ----------
    w : array of shape (tasks, d)
        The weights of each task's classifier.
    family : "hs" or "quartic"
        The norm of T to minimise.
    operator : bool
        Whether to compute the matrices T and v as well as their norms.

    Returns
    -------
    Factorisation

    Examples
    --------
    >>> factors = bounds.factorise(w, "hs", operator=True)
    >>> np.allclose(factors.v @ factors.T, w)
    True
    """
    validation.validate_choice("family", family, *_FAMILY_EXPONENTS)
    weights = validation.validate_finite_array("w", w, 2)
    max_norm = np.linalg.norm(weights, axis=1).max()
    validation.require(
        max_norm > 0, f"w, of shape {weights.shape}, is all zeros; it needs a non-zero row."
    )
    basis, triangular = np.linalg.qr(weights.T / max_norm)
    # `_minimise_norms` rotates every column into the eigenbasis of the preprocessor T.
    # Append an identity matrix to record that rotation, which gives T's eigenvectors.
    columns = np.hstack([triangular, np.eye(len(triangular))])
    (columns,), (squared_lengths,), (squared_eigenvalues,), (lower_bound,) = _minimise_norms(
        columns[None], len(weights), _FAMILY_EXPONENTS[family]
    )
    lengths = np.sqrt(squared_lengths)
    norm = max_norm * lengths.max()
    T = v = None
    if operator:
        vectors = basis @ columns[:, len(weights) :].T
        values = norm * np.sqrt(squared_eigenvalues)
        T, v = (vectors * values) @ vectors.T, (weights @ vectors / values) @ vectors.T
    return Factorisation(norm, max_norm * lower_bound, lengths / lengths.max(), T, v)


def compute_family_scales(fits: Fits, c: float) -> Array:
    """Return the factors [..., family, task] that scale `fits` into each hypothesis family.

    Task l's weights w_l and intercept b_l, times its factor, satisfy (w_l, b_l / `c`) = T v_l for a
    unit vector v_l and a shared matrix T. `c` is the constant feature. The families are, in order,
    `independent` (T is the identity), `hs` and `quartic` (T has `operator_norm` 1).
    """
    intercepts, task_count = fits.intercepts / c, fits.intercepts.shape[-1]
    scales = np.empty((*intercepts.shape[:-1], 3, task_count))
    if task_count > 2:
        lengths, R = _triangularise_fits(fits, intercepts)
        for q in _FAMILY_EXPONENTS.values():
            _, squared_lengths, _, _ = _minimise_norms(
                R, task_count, q, math.prod(intercepts.shape[:-3])
            )
            v_lengths = np.sqrt(np.maximum(squared_lengths, EIGENVALUE_FLOOR))
            scales[..., q, :] = 1 / (lengths * v_lengths.reshape(lengths.shape))
        scales[..., 0, :] = 1 / lengths
        return scales
    lengths = np.sqrt(np.maximum(fits.compute_weight_products() + intercepts**2, 1e-300))
    if task_count == 1:
        scales[...] = 1 / lengths[..., None]
        return scales
    # For two tasks, the norm of T has a closed form in the cosine between the classifiers.
    inner = fits.compute_weight_products(slice(1), slice(1, 2))[..., 0]
    inner = inner + intercepts[..., 0] * intercepts[..., 1]
    cosine = np.minimum(np.abs(inner) / (lengths[..., 0] * lengths[..., 1]), 1)
    trace = np.cbrt((1 + cosine) / 2) ** 2 + np.cbrt((1 - cosine) / 2) ** 2
    norms = 1, np.sqrt(1 + np.sqrt(1 - cosine**2)), np.sqrt(trace * np.sqrt(trace))
    for family, task in np.ndindex(3, 2):  # NumPy is slow to broadcast along such short axes
        scales[..., family, task] = 1 / (norms[family] * lengths[..., task])
    return scales


def _triangularise_fits(fits: Fits, intercepts: Array) -> tuple[Array, Array]:
    """Return the norms [..., task] of the classifiers (weights of `fits`, `intercepts`).

    Also return their directions [cell, coordinate, task], in at most one coordinate per task.
    """
    *batch_shape, pair_count, variant_count, task_count = intercepts.shape
    replicate_count, size = math.prod(batch_shape), fits.vectors.shape[-1]
    r, length_parts, R_parts = min(task_count, size + 1), [], []
    for pairs in iter_slices(pair_count, _SLICE_FLOATS / (variant_count * task_count * size)):
        weights = fits.vectors[..., pairs, :, :]
        if fits.mixtures is not None:
            weights = fits.mixtures[..., pairs, :, :] @ weights
        slice_intercepts = intercepts[..., pairs, :, :].reshape(replicate_count, -1, task_count)
        length_parts.append(np.empty(slice_intercepts.shape))
        R_parts.append(np.zeros((*slice_intercepts.shape[:2], r, task_count)))
        triangularise_classifiers(
            np.require(weights.reshape(replicate_count, task_count, -1, size), float, ("C", "W")),
            np.ascontiguousarray(slice_intercepts),
            length_parts[-1],
            R_parts[-1],
        )
    lengths, R = np.concatenate(length_parts, axis=1), np.concatenate(R_parts, axis=1)
    return lengths.reshape(intercepts.shape), R.reshape(-1, r, task_count)


def _minimise_norms(
    columns: Array, task_count: int, q: int, replicate_count: int = 1
) -> list[Array]:
    """Find each cell's matrix T of least norm with w_l = T v_l and |v_l| <= 1 for each task l.

    `columns` [cell, coordinate, column] holds the `task_count` classifiers w_l, then any other
    vectors. Return them in the eigenbasis of T, and then `h`, `d` and `lower_bound` of
    `iterate_task_weights`, each with the cell as its first axis. The cells belong to
    `replicate_count` seeds.
    """
    cell_count, r, column_count = columns.shape
    Y, alpha = columns.copy(), np.full((cell_count, task_count), 1 / task_count)
    h, d, lower_bound = np.empty(alpha.shape), np.empty((cell_count, r)), np.empty(cell_count)
    state = [Y, alpha, h, d, lower_bound, np.zeros(cell_count, bool)]
    # The choice ignores the number of replicates, so that it is the same in any batch of seeds.
    has_enough_cells = cell_count >= replicate_count * r / 2
    if r <= _MAX_JACOBI_RANK or (column_count <= _MAX_JACOBI_COLUMNS and has_enough_cells):
        _iterate_with_jacobi(state, q)
    else:
        for cell in range(cell_count):
            _iterate_with_lapack([values[cell : cell + 1, ..., None] for values in state], q)
    return [Y, h, d, lower_bound]


def _iterate_with_jacobi(state: list[Any], q: int) -> None:
    """Run `iterate_task_weights` in place on its arrays `state`, whose first axis is the cell."""
    remaining_count, is_converged = _MAX_ITERATIONS, state[-1]
    while remaining_count and len(cells := np.flatnonzero(~is_converged)):
        # A block iterates until its last cell converges, so regroup several blocks regularly.
        block_count = -(-len(cells) // _LANE_COUNT)
        iteration_count = remaining_count
        if block_count > 1:
            iteration_count = min(remaining_count, _REGROUPING_INTERVAL)
        # Repeat cells to fill the last block, so that rounding is the same for any number of cells.
        cells = np.resize(cells, (block_count, _LANE_COUNT))
        blocks = [np.ascontiguousarray(np.moveaxis(values[cells], 1, -1)) for values in state]
        iterate_task_weights(*blocks, q, iteration_count, False)
        for values, block_values in zip(state, blocks, strict=True):
            values[cells] = np.moveaxis(block_values, -1, 1)
        remaining_count -= iteration_count


def _iterate_with_lapack(block: list[Any], q: int) -> None:
    """Run `iterate_task_weights` in place on its arrays `block`, of one cell in one lane."""
    Y, alpha, is_converged = block[0][0, ..., 0], block[1][0, :, 0], block[-1]
    for _ in range(_MAX_ITERATIONS):
        weighted = Y[:, : len(alpha)] * np.sqrt(alpha)
        Y[:] = compute_eigenpairs(weighted @ weighted.T)[1] @ Y
        iterate_task_weights(*block, q, 1, True)
        if is_converged.item():
            return
