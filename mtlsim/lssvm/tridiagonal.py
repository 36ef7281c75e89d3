"""Two tasks' equations in tridiagonal form, which takes half the time of eigendecompositions.

The symbols are those of `dual_form`, with one other task, of rows V. Coordinates are rotated so
that W_0 is the tridiagonal T0, and the rows are rotated so that V V' is the tridiagonal T1. Let
1 / r = omega_1 (t + 1 / a_1) and rho = omega_1 / omega_0, and split v_1 = V' y + b. Then

    z = b + V' c,     w_0 = (T0 + s I)^-1 (v_0 + rho kappa z),     w_1 = z / r + kappa w_0

where c makes the residual e = y - c - V w_1 zero. The matrix of that linear system is

    K = I + T1 / r + rho kappa^2 V (T0 + s I)^-1 V'

The conjugate gradient method solves it. The preconditioner replaces (T0 + s I)^-1 by a scalar, and
so is tridiagonal too. b is nearly orthogonal to V, so that nothing cancels in z where r is small.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from mtlsim.core.arrays import Array, IntegerArray, get_common_value, iter_slices
from mtlsim.core.linalg import tridiagonalise
from mtlsim.lssvm.dual_form import Coupling, DualForm, expand_to_tasks
from mtlsim.lssvm.dual_iteration import ColumnScalars, DualIteration
from mtlsim.lssvm.eigendecomposition import MAX_CONDITION
from mtlsim.lssvm.penalties import Penalties
from mtlsim.lssvm.spectral import SpectralScatters, Spectrum
from mtlsim.lssvm.tridiagonal_kernels import factorise_tridiagonal, solve_tridiagonal

# A block has enough columns for efficient matrix products. It also has enough replicates to spread
# Python's overhead, but few enough floats to stay in the CPU cache.
_BLOCK_COLUMNS = 120
_BLOCK_FLOATS = 80_000


def tridiagonalise_scatters(
    form: DualForm, min_penalty: float
) -> tuple[TridiagonalScatters, Array] | None:
    """Return two tasks' scatter matrices in a basis that makes W_0 tridiagonal, and that basis.

    Return None if a scatter matrix is ill-conditioned even with `min_penalty`, the smallest ridge
    penalty that will be added to it. `form.scatter` is overwritten.
    """
    (rows,) = form.rows.values()
    T0, basis = tridiagonalise(form.scatter)
    T1, rotation = tridiagonalise(rows @ rows.mT)
    if not get_common_value(
        _is_well_conditioned(T0, min_penalty) & _is_well_conditioned(T1, min_penalty)
    ):
        return None
    split_shift = np.where(_is_well_conditioned(T1, 0), 0, _bound_eigenvalues(T1) / MAX_CONDITION)
    V = rotation @ rows @ basis.mT
    return TridiagonalScatters(form.largest_task, T0, T1, V, split_shift[..., None]), basis


@dataclass(frozen=True)
class TridiagonalScatters:
    """Linear solves with two tasks' scatter matrices, from their tridiagonal forms.

    Implements the `solver.Scatters` protocol.
    """

    largest_task: int
    T0: Array  # the diagonal and then the entries below it, [..., 2, coordinate]
    T1: Array  # [..., 2, row]
    V: Array  # [..., row, coordinate]
    split_shift: Array  # regularises the split of v_1, where T1 is ill-conditioned, [..., 1]
    use_conjugate_gradient: bool = True  # as in `SpectralScatters`
    has_right_hand_sides_in_range: bool = False  # as in `SpectralScatters`

    def apply_resolvent(
        self, penalties: Penalties, vectors: Array, task_indices: IntegerArray
    ) -> Array:
        return self.solve_stacked(penalties, expand_to_tasks(vectors, task_indices, 2))

    def solve_stacked(self, penalties: Penalties, vectors: Array) -> Array:
        *batch_shape, vector_count, _, q = vectors.shape
        weights = np.empty((*batch_shape, 2, len(penalties.shared), vector_count, q))
        is_converged = np.zeros((*batch_shape, len(penalties.shared), vector_count), bool)
        if self.use_conjugate_gradient:
            # An overflow or a division by 0 leaves a column unconverged, or is masked out.
            with np.errstate(all="ignore"):
                self._iterate(penalties, vectors, weights, is_converged)
        is_pending = ~is_converged.all(axis=-1)
        for index in map(tuple, np.argwhere(is_pending.any(axis=-1))):
            pair_indices = np.flatnonzero(is_pending[index])
            weights[index][:, pair_indices] = self._diagonalise(index).solve_stacked(
                penalties.select_pairs(pair_indices), vectors[index]
            )
        return weights

    def _iterate(
        self, penalties: Penalties, vectors: Array, weights: Array, is_converged: NDArray[np.bool]
    ) -> None:
        """Fill `weights` and `is_converged` [..., pair, vector] for `solve_stacked`, by blocks."""
        pair_count, vector_count, q = weights.shape[-3:]
        weights, is_converged = _flatten_batch(weights, 4), _flatten_batch(is_converged, 2)
        scalars = _flatten_batch(self._compute_pair_scalars(penalties), 2)
        # A block takes as many iterations as its slowest column, so group the pairs by their
        # `coupling_share`. The last pair is repeated to make all blocks equally wide.
        block_count = math.ceil(pair_count / max(1, _BLOCK_COLUMNS // vector_count))
        width = math.ceil(pair_count / block_count)
        positions = np.minimum(np.arange(block_count * width), pair_count - 1).reshape(-1, width)
        order = np.argsort(ColumnScalars(*scalars.swapaxes(0, 1)).coupling_share, kind="stable")

        matrices = [_flatten_batch(matrix, 2) for matrix in (self.T0, self.T1, self.V)]
        tasks = self.largest_task, 1 - self.largest_task
        parts = vectors[..., tasks[0], :], *self._split_vectors(vectors[..., tasks[1], :])
        for batch in iter_slices(len(weights), _BLOCK_FLOATS / (q * vector_count * width)):
            iteration = DualIteration(
                *(matrix[batch] for matrix in matrices),
                *(_flatten_batch(part, 2)[batch].mT.repeat(width, axis=-1) for part in parts),
            )
            replicates = np.arange(batch.start, batch.stop)[:, None]
            for pairs in order[batch, positions].swapaxes(0, 1):
                columns = scalars[replicates, :, np.tile(pairs, vector_count)]
                *blocks, flags = iteration.solve(ColumnScalars(*columns.transpose(2, 0, 1).copy()))
                is_converged[replicates, pairs] = flags.reshape(-1, vector_count, width).mT
                for task, block in zip(tasks, blocks, strict=True):
                    by_pair = block.reshape(-1, q, vector_count, width).swapaxes(1, 3)
                    weights[replicates, task, pairs] = by_pair

    def solve_ridge(self, task: int, penalties: Array, vectors: Array) -> Array:
        if task == self.largest_task:
            return _solve_shifted(self.T0, penalties, vectors.mT[..., None]).swapaxes(-1, -3)
        y, b = self._split_vectors(vectors)
        rhs = y.mT[..., None] - (self.V @ b.mT)[..., None] / penalties
        dual = _solve_shifted(self.T1, penalties, rhs)
        solutions = dual.reshape(*dual.shape[:-2], -1).mT @ self.V
        solutions = solutions.reshape(*vectors.shape[:-1], len(penalties), -1)
        if b.any():
            solutions += b[..., None, :] * (1 / penalties)[:, None]
        return solutions.swapaxes(-2, -3)

    def _split_vectors(self, vectors: Array) -> tuple[Array, Array]:
        """Return y and b with `vectors` = V' y + b, where b is nearly orthogonal to V."""
        y = _solve_shifted(self.T1, self.split_shift, (self.V @ vectors.mT)[..., None])[..., 0].mT
        b = vectors - y @ self.V
        if self.has_right_hand_sides_in_range or self.V.shape[-2] == self.V.shape[-1]:
            # Without a shift, b is only rounding error, which a small penalty would amplify.
            b *= self.split_shift[..., None] > 0
        return y, b

    def _compute_pair_scalars(self, penalties: Penalties) -> Array:
        """Return the fields of `ColumnScalars` as [..., field, pair]."""
        omega, other_task = penalties.loss_weights, 1 - self.largest_task
        t, kappa, s, a = Coupling.from_penalties(penalties, self.largest_task)
        inverse_r = omega[other_task] * (t + 1 / a[other_task])
        rho = omega[other_task] / omega[self.largest_task]
        # The scalar for (T0 + s I)^-1 is its Rayleigh quotient at one combination of the rows.
        probe = self._probe
        quotient = np.vecmat(probe, _solve_shifted(self.T0, s, probe[..., None, None])[..., 0, :])
        coupling_term = rho * kappa**2 * quotient
        mean_eigenvalue = self.T1[..., :1, :].mean(axis=-1)
        slope = inverse_r + coupling_term
        scalars = ColumnScalars(
            s,
            inverse_r,
            kappa,
            rho * kappa,
            1 / rho,
            preconditioner_shift=1 / slope,
            error_weight=np.minimum(
                1, _bound_eigenvalues(self.T1)[..., None] * (inverse_r + rho * kappa**2 / s)
            ),
            coupling_share=coupling_term * mean_eigenvalue / (1 + slope * mean_eigenvalue),
        )
        return np.stack(np.broadcast_arrays(*scalars), axis=-2)

    @cached_property
    def _probe(self) -> Array:
        """The sum of the rows of V, with norm 1 unless it is 0, [..., coordinate]."""
        total = self.V.sum(axis=-2)
        return total / np.maximum(np.linalg.norm(total, axis=-1, keepdims=True), 1e-300)

    def _diagonalise(self, index: tuple[int, ...]) -> SpectralScatters:
        """Return a direct solver for the replicate at `index`, in the same coordinates."""
        diagonal, subdiagonal = self.T0[index]
        values, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(subdiagonal[:-1], -1))
        _, singular_values, right_vectors = np.linalg.svd(self.V[index], full_matrices=False)
        spectra = [Spectrum(singular_values**2, right_vectors)]
        spectra.insert(self.largest_task, Spectrum(np.maximum(values, 0), vectors.T))
        return SpectralScatters(spectra, len(diagonal), False, self.has_right_hand_sides_in_range)


def _solve_shifted(T: Array, shifts: Array, columns: Array) -> Array:
    """Return (`T` + shift I)^-1 times `columns` [..., coordinate, vector, shift or 1].

    `shifts` is [shift] or [..., shift].
    """
    *batch_shape, size, vector_count, _ = columns.shape
    solutions = np.empty((*batch_shape, size, vector_count, shifts.shape[-1]))
    column_shifts = np.empty((*batch_shape, vector_count, shifts.shape[-1]))
    solutions[...], column_shifts[...] = columns, shifts[..., None, :]
    block = solutions.reshape(-1, size, vector_count * shifts.shape[-1])
    T, inverse_pivots = _flatten_batch(T, 2), np.empty(block.shape)
    factorise_tridiagonal(T, column_shifts.reshape(len(block), -1), inverse_pivots)
    solve_tridiagonal(T, inverse_pivots, block)
    return solutions


def _flatten_batch(array: NDArray[Any], axis_count: int) -> NDArray[Any]:
    """Return `array` with one replicate axis before its last `axis_count` axes."""
    return array.reshape(-1, *array.shape[-axis_count:])


def _bound_eigenvalues(T: Array) -> Array:
    """Return an upper bound on the eigenvalues of the positive semidefinite tridiagonal `T`."""
    return T[..., 0, :].max(axis=-1) + 2 * np.abs(T[..., 1, :]).max(axis=-1)


def _is_well_conditioned(T: Array, penalty: float) -> NDArray[np.bool]:
    """Return whether the condition number of each `T` + `penalty` I is below `MAX_CONDITION`."""
    min_eigenvalue = _bound_eigenvalues(T) / MAX_CONDITION - penalty
    is_positive = np.array((min_eigenvalue < 0) & (T[..., 0, :].max(axis=-1) > 0))
    for index in map(tuple, np.argwhere(min_eigenvalue >= 0)):
        diagonal, subdiagonal = T[index]
        *_, info = lapack.dpttrf(diagonal - min_eigenvalue[index], subdiagonal[:-1])
        is_positive[index] = info == 0
    return is_positive
