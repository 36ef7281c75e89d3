"""Solvers of (P + M' diag(curvatures) M) step = rhs, in the notation of `margin_problem`.

The tasks are coupled only through w_0. Eliminating each task's block H_i, which is its weighted
scatter matrix plus its penalty, leaves one p x p system, so the cost is linear in the task count:

    (a0 I + sum_i (alpha I - alpha^2 H_i^-1)) dw_0 = rhs_0 - sum_i (I - alpha H_i^-1) rhs_i
"""

from collections.abc import Callable, Iterable

import numpy as np
from scipy.linalg import blas, lapack, qr

from mtlsim.core.arrays import Array
from mtlsim.core.linalg import add_to_diagonal
from mtlsim.learners.convex.margin_problem import MarginProblem

type LinearMap = Callable[[Array], Array]

_EPSILON = float(np.finfo(float).eps)
# A Cholesky pivot below this fraction of its diagonal entry has too few correct digits.
_MIN_RELATIVE_PIVOT = 1e-12


class DirectSolver:
    """Cholesky factorisation, in an orthonormal basis of each task's samples.

    The optimal v_i lies in that span. The basis removes singular directions, and limits the order
    of a task's block to its sample count.
    """

    def __init__(self, problem: MarginProblem) -> None:
        self.problem = problem
        sample_count, p = problem.data.X.shape
        self.shared_basis = _compute_row_basis(problem.data.X) if p > sample_count else None
        self.designs: list[Array] = []  # each [sample, 1 + rank], with the intercept first
        self.bases: list[Array] = []  # each [1 + rank, coordinate + 1], with the intercept last
        for block in problem.blocks:
            rows = block if self.shared_basis is None else block @ self.shared_basis.T
            basis = _compute_row_basis(rows)
            self.designs.append(np.column_stack([np.ones(len(rows)), rows @ basis.T]))
            self.bases.append(np.asfortranarray(np.pad(basis, [(1, 0), (0, 1)])))
            self.bases[-1][0, -1] = 1
        stacked = np.concatenate(self.bases)[:, :-1]
        self.projector_sum = stacked.T @ stacked

    def project_parameters(self, parameters: Array) -> Array:
        """Return `parameters` without the components that steps cannot reach.

        Those components change no margin, so they are zero at the optimum.
        """
        basis = self.shared_basis
        reduced = parameters.copy() if basis is None else _transform_weights(parameters, basis.T)
        reduced[1:] = _apply_gram_matrices(self.bases, reduced[1:])
        return reduced if basis is None else _transform_weights(reduced, basis)

    def factorise(self, curvatures: Array) -> LinearMap:
        """Return the function from rhs to step, for `curvatures` [sample]."""
        alpha, root_curvatures = self.problem.task_penalty, np.sqrt(curvatures)[:, None]
        roots = []  # H_i^-1 = root' root
        for design, basis, rows in zip(self.designs, self.bases, self.problem.slices, strict=True):
            inverse_factor = _invert_block_factor(design * root_curvatures[rows], alpha)
            roots.append(blas.dtrmm(1.0, inverse_factor, basis, lower=True))
        stacked = np.concatenate(roots)[:, :-1]
        schur = alpha * (self.projector_sum - alpha * (stacked.T @ stacked))
        shared_root = _invert_cholesky(add_to_diagonal(schur, self.problem.shared_penalty))

        def solve_reduced(rhs: Array) -> Array:
            step = np.zeros(rhs.shape)
            shared_rhs = rhs[0] - (rhs[1:] - alpha * _apply_gram_matrices(roots, rhs[1:])).sum(
                axis=0
            )
            step[0, :-1] = shared_root @ shared_rhs[:-1] @ shared_root
            step[1:] = _apply_gram_matrices(roots, rhs[1:] + alpha * step[0])
            step[1:] -= _apply_gram_matrices(self.bases, [step[0]] * len(roots))
            return step

        if (shared_basis := self.shared_basis) is None:
            return solve_reduced
        return lambda rhs: _transform_weights(
            solve_reduced(_transform_weights(rhs, shared_basis.T)), shared_basis
        )


class IterativeSolver:
    """Conjugate gradients, preconditioned by the system with diagonal scatter matrices."""

    def __init__(self, problem: MarginProblem) -> None:
        self.problem = problem
        sums = np.array([np.einsum("sp,sp->p", block, block) for block in problem.blocks])
        self.variances = sums / problem.data.counts[:, None]

    def solve(
        self, curvatures: Array, rhs: Array, tolerance: float, max_iterations: int
    ) -> Array | None:
        """Return the step at a relative residual of `tolerance`, or None after `max_iterations`."""
        problem, precondition = self.problem, self._build_preconditioner(curvatures)
        step, residual = np.zeros(rhs.shape), rhs.copy()
        direction = precondition(residual)
        squared_norm = np.vdot(residual, direction)
        if not squared_norm:
            return step
        target = tolerance**2 * squared_norm
        for _ in range(max_iterations):
            product = problem.apply_transpose(curvatures * problem.compute_margins(direction))
            product += problem.penalties * direction
            length = squared_norm / np.vdot(direction, product)
            step += length * direction
            residual -= length * product
            preconditioned = precondition(residual)
            previous, squared_norm = squared_norm, np.vdot(residual, preconditioned)
            if squared_norm <= target:
                return step
            direction = preconditioned + squared_norm / previous * direction
        return None

    def _build_preconditioner(self, curvatures: Array) -> LinearMap:
        alpha, totals = self.problem.task_penalty, self.problem.data.sum_by_task(curvatures)
        scatter = totals[:, None] * self.variances
        # The last column is for the intercepts, which are unpenalised and not shared.
        inverse = 1 / np.column_stack([scatter + alpha, totals])
        coupling = np.column_stack([scatter, np.zeros(len(totals))]) * inverse
        schur = self.problem.shared_penalty + alpha * coupling.sum(axis=0)

        def precondition(rhs: Array) -> Array:
            step, task_rhs = np.empty(rhs.shape), rhs[1:]
            step[0] = shared_step = (rhs[0] - np.add.reduce(coupling * task_rhs)) / schur
            np.subtract(inverse * task_rhs, coupling * shared_step, out=step[1:])
            return step

        return precondition


def _compute_row_basis(rows: Array) -> Array:
    """Return orthonormal rows [rank, p] that span `rows`, in order of decreasing scale."""
    columns, triangle, _ = qr(rows.T, mode="economic", pivoting=True, check_finite=False)
    pivots = np.abs(np.diagonal(triangle))
    return columns[:, : max(1, int((pivots > _EPSILON * max(rows.shape) * pivots[0]).sum()))].T


def _apply_gram_matrices(factors: list[Array], vectors: Iterable[Array]) -> Array:
    """Return factor' factor vector, for each of `factors` and its entry of `vectors`."""
    pairs = zip(factors, vectors, strict=True)
    return np.array([factor @ vector @ factor for factor, vector in pairs])


def _transform_weights(parameters: Array, matrix: Array) -> Array:
    """Return `parameters` with the weights multiplied by `matrix`, and the intercepts unchanged."""
    return np.column_stack([parameters[:, :-1] @ matrix, parameters[:, -1]])


def _invert_block_factor(weighted: Array, alpha: float) -> Array:
    """Return the inverse lower Cholesky factor of `weighted`' `weighted` + diag(0, alpha, ...)."""
    hessian = weighted.T @ weighted
    add_to_diagonal(hessian[1:, 1:], alpha)
    factor, info = lapack.dpotrf(hessian.T, lower=True)
    if info or (factor.diagonal() ** 2 < _MIN_RELATIVE_PIVOT * hessian.diagonal()).any():
        # QR gives the same factor without squaring the condition number, at several times the cost.
        penalty_rows = np.sqrt(alpha) * np.eye(len(hessian))[1:]
        factor = np.linalg.qr(np.concatenate([weighted, penalty_rows]), mode="r").T
    return lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]


def _invert_cholesky(matrix: Array) -> Array:
    """Return the inverse of the lower Cholesky factor of `matrix`, or NaN if there is none.

    If rounding error makes `matrix` indefinite, its diagonal is increased. That changes only the
    search direction, and the duality gap still certifies the result.
    """
    for shift in _EPSILON * 100.0 ** np.arange(1, 7):
        factor, info = lapack.dpotrf(matrix.T, lower=True)
        if not info:
            return lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
        add_to_diagonal(matrix, shift * np.abs(np.diagonal(matrix)))
    return np.full_like(matrix, np.nan)
