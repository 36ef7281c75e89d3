"""The q x q linear systems for the shared weights w_0, solved for many pairs together.

The conjugate gradient method runs twice in float32, which is twice as fast as float64: first on the
right-hand side, then on the remaining float64 residual. That residual also shows whether float32 is
accurate enough for a pair's matrix. If it is not, or if convergence is slow, the pair is solved by
LU factorisation. The system matrix, with V [r, q] and S, is defined in `LinearSystems`.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mtlsim.core.arrays import Array, IntegerArray, iter_slices
from mtlsim.core.linalg import add_to_diagonal, multiply_flattened
from mtlsim.lssvm.conjugate_gradient import solve_conjugate_gradient

# The relative residual at which the second and last conjugate gradient run stops. It is small
# because the resulting error in the trained weights grows with the hyperparameter lambda.
RESIDUAL_TOLERANCE = 1e-11
_FIRST_RUN_TOLERANCE = 1e-5
# A conjugate gradient run may take at least this many iterations before the fallback to LU.
_MIN_ITERATION_LIMIT = 20
_LU_BATCH_FLOATS = 2**18  # matrix entries in memory at a time during LU solves


@dataclass(frozen=True)
class LinearSystems:
    """One positive definite system per replicate, (lambda, gamma) pair and right-hand side j.

    The q x q matrix is diag(`diagonal`) + V' diag(`low_rank_coefficients`) V + S'S, where V is the
    r rows of `vectors` and S is `low_rank_updates`.
    """

    diagonal: Array  # [replicate, pair, q]
    low_rank_coefficients: Array  # [replicate, pair, r]
    vectors: Array  # the rows of the system matrix's low-rank term, [replicate, row, coordinate]
    # Vectors whose outer products are added to each system's matrix: one per task, or none. The
    # axes are [replicate, (lambda, gamma) pair, right-hand side, task, coordinate].
    low_rank_updates: Array

    @classmethod
    def from_arrays(cls, *arrays: Array) -> LinearSystems:
        """Build from the four field `arrays`, flattening leading axes into a replicate axis."""
        batch_ndim = arrays[0].ndim - 2
        replicate_count = math.prod(arrays[0].shape[:batch_ndim])
        flattened = [
            np.ascontiguousarray(array).reshape(replicate_count, *array.shape[batch_ndim:])
            for array in arrays
        ]
        return cls(*flattened)

    def solve(self, rhs: Array, use_conjugate_gradient: bool = True) -> Array:
        """Solve the systems for `rhs` [..., (lambda, gamma) pair, right-hand side, coordinate].

        If `use_conjugate_gradient`, first iterate for about as long as an LU factorisation would
        take. Pairs that remain unsolved are solved by LU factorisation.
        """
        (*_, rhs_count, q), r = rhs.shape, self.low_rank_coefficients.shape[-1]
        batched_rhs = rhs.reshape(len(self.diagonal), -1, rhs_count, q)
        if use_conjugate_gradient:
            solution, is_solved = self._solve_mixed_precision_conjugate_gradient(
                batched_rhs, self._compute_max_iterations(rhs_count)
            )
        else:
            solution, is_solved = np.empty(batched_rhs.shape), np.zeros(batched_rhs.shape[:2], bool)
        for replicate in np.flatnonzero(~is_solved.all(axis=1)).tolist():
            pending = np.flatnonzero(~is_solved[replicate])
            for batch in iter_slices(len(pending), _LU_BATCH_FLOATS / (q * max(r, q * rhs_count))):
                pair_indices = pending[batch]
                solution[replicate, pair_indices] = self._solve_lu(
                    replicate, pair_indices, batched_rhs[replicate, pair_indices]
                )
        return solution.reshape(rhs.shape)

    def refine_solution(self, solution: Array, rhs: Array, pair_indices: IntegerArray) -> Array:
        """Return the `solution` for `rhs`, with one step of iterative refinement at some pairs."""
        shape = (len(self.diagonal), -1, *rhs.shape[-2:])
        diagonal, coefficients, updates, x, b = (
            array.take(pair_indices, axis=1)
            for array in (
                self.diagonal,
                self.low_rank_coefficients,
                self.low_rank_updates,
                solution.reshape(shape),
                rhs.reshape(shape),
            )
        )
        systems = LinearSystems(diagonal, coefficients, self.vectors, updates)
        refined = solution.reshape(shape).copy()
        refined[:, pair_indices] += systems.solve(b - systems._multiply_matrices(x))
        return refined.reshape(rhs.shape)

    def _multiply_matrices(self, x: Array) -> Array:
        """Return each system's matrix times `x` [replicate, pair, right-hand side, coordinate]."""
        projections = multiply_flattened(x, self.vectors.mT)
        projections *= self.low_rank_coefficients[:, :, None]
        product = multiply_flattened(projections, self.vectors)
        product += self.diagonal[:, :, None] * x
        if (S := self.low_rank_updates).size:
            product += np.vecmat(np.matvec(S, x), S)
        return product

    def _compute_max_iterations(self, rhs_count: int) -> int:
        """Return the iteration limit of one conjugate gradient run, after which LU is cheaper.

        The limit is the ratio of the flops of `_solve_lu` to those of one iteration, for
        `rhs_count` right-hand sides per (lambda, gamma) pair. The constants allow for the lower
        speed of factorisations and of elementwise operations.
        """
        _, r, q = self.vectors.shape
        factorisation_count = rhs_count if self.low_rank_updates.size else 1
        lu_flops = 2 * q * q * r + factorisation_count * (q**3 + 300 * q * q)
        iteration_flops = rhs_count * q * (4 * r + 100)
        return max(_MIN_ITERATION_LIMIT, lu_flops // iteration_flops)

    def _solve_lu(self, replicate: int, pair_indices: IntegerArray, rhs: Array) -> Array:
        """Solve the systems of `replicate` by LU, at the (lambda, gamma) pairs `pair_indices`.

        `rhs` and the result are [pair, right-hand side, coordinate].
        """
        V, updates = self.vectors[replicate], self.low_rank_updates[replicate, pair_indices]
        matrices = multiply_flattened(
            V.T * self.low_rank_coefficients[replicate, pair_indices, None], V
        )
        add_to_diagonal(matrices, self.diagonal[replicate, pair_indices])
        if not updates.size:
            return np.linalg.solve(matrices, rhs.mT).mT
        solution = np.empty_like(rhs)
        for batch in iter_slices(rhs.shape[1], _LU_BATCH_FLOATS / matrices.size):
            updated_matrices = matrices[:, None] + updates[:, batch].mT @ updates[:, batch]
            solution[:, batch] = np.linalg.solve(updated_matrices, rhs[:, batch, :, None])[..., 0]
        return solution

    def _solve_mixed_precision_conjugate_gradient(
        self, rhs: Array, max_iterations: int
    ) -> tuple[Array, NDArray[np.bool]]:
        """Solve for `rhs` by conjugate gradients in float32, and refine the solutions once.

        `rhs` is [replicate, (lambda, gamma) pair, right-hand side, coordinate]. A second run solves
        for the float64 residual of the first, and each takes at most `max_iterations`. Return the
        solutions, and whether they converged, [replicate, pair].
        """
        replicate_count, pair_count, rhs_count, q = rhs.shape
        row_shape = (replicate_count, pair_count * rhs_count)
        update_shape = (*row_shape, self.low_rank_updates.shape[-2], q)
        preconditioner = 1 / (self.diagonal + self.low_rank_coefficients @ self.vectors**2)
        # Matrices and right-hand sides are scaled to about 1, as float32's range is narrow.
        matrix_scale = preconditioner.min(axis=-1, keepdims=True)
        float32_operands = (
            _scale_to_float32(self.diagonal, matrix_scale),
            _scale_to_float32(self.low_rank_coefficients, matrix_scale),
            _scale_to_float32(self.vectors, 1.0),
            _scale_to_float32(self.low_rank_updates, matrix_scale[..., None, None] ** 0.5).reshape(
                update_shape
            ),
            _scale_to_float32(preconditioner, 1 / matrix_scale),
        )

        def compute_norms(residual: Array) -> Array:
            """Return the preconditioned norm of each vector in `residual`, kept above 0."""
            return np.sqrt(np.matvec(np.square(residual), preconditioner)) + 1e-150

        def solve_correction(
            residual: Array, norm: Array, tolerance: Array
        ) -> tuple[Array, NDArray[np.bool]]:
            """Solve for `residual`, of norm `norm`, in float32 to the relative `tolerance`.

            Return the solutions, and whether each converged.
            """
            scale = (matrix_scale**0.5 / norm)[..., None]
            x, converged = np.zeros((*row_shape, q), np.float32), np.zeros(row_shape, bool)
            scaled = _scale_to_float32(residual, scale).reshape(x.shape)
            solve_conjugate_gradient(
                *float32_operands,
                tolerance.reshape(row_shape),
                max_iterations,
                scaled,
                x,
                converged,
            )
            return x.reshape(rhs.shape) * (matrix_scale[..., None] / scale), converged.reshape(
                norm.shape
            )

        rhs_norm = compute_norms(rhs)
        solution, _ = solve_correction(rhs, rhs_norm, np.full(rhs_norm.shape, _FIRST_RUN_TOLERANCE))
        product = self._multiply_matrices(solution)
        residual = np.subtract(rhs, product, out=product)
        residual_norm = compute_norms(residual)
        is_float32_accurate = (residual_norm <= 2 * _FIRST_RUN_TOLERANCE * rhs_norm).all(
            axis=-1, keepdims=True
        )
        tolerance = np.where(
            is_float32_accurate, RESIDUAL_TOLERANCE * rhs_norm / residual_norm, np.inf
        )
        correction, converged = solve_correction(residual, residual_norm, tolerance)
        solution += correction
        return solution, np.asarray((is_float32_accurate & converged).all(axis=-1))


def _scale_to_float32(values: Array, scale: Array | float) -> Array:
    """Return `values` times `scale` as a float32 array."""
    # A linear system with an overflowed entry fails to converge, and is then solved by LU.
    with np.errstate(over="ignore"):
        return np.multiply(values, scale, out=np.empty(values.shape, np.float32))
