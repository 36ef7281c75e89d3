"""A compiled conjugate gradient iteration, for all right-hand sides of a replicate at once.

A row is one right-hand side of one (lambda, gamma) pair, and has the q x q system matrix

    diag(diagonal) + V' diag(low_rank_coefficients) V + S'S

`diagonal` [pair, q] and `low_rank_coefficients` [pair, r] depend on the pair. S, from
`low_rank_updates` [row, task, q], depends on the row. All rows share V [r, q]. The kernel's arrays
have a further leading axis of replicates.
"""

from typing import Any

import numpy as np

from mtlsim.core.jit import compile_helper, compile_kernel

# Added to the denominators of a conjugate gradient step, which are 0 once the residual is 0.
_TINY = np.finfo(np.float32).tiny


@compile_helper
def _multiply_rows(
    diagonal: Any,
    low_rank_coefficients: Any,
    V: Any,
    low_rank_updates: Any,
    rows: Any,
    x: Any,
    out: Any,
) -> None:
    """Set `out[i]` to the matrix of linear system number `rows[i]` times the vector `x[i]`.

    That matrix is diag(`diagonal`) + V' diag(`low_rank_coefficients`) V + S'S, where S is the
    system's entry of `low_rank_updates`. `diagonal` and `low_rank_coefficients` have one entry per
    (lambda, gamma) pair, which the consecutive systems of that pair share.
    """
    (r, q), rhs_count = V.shape, len(low_rank_updates) // len(diagonal)
    if r:
        projections = np.dot(x, V.T)
        for i in range(len(rows)):
            pair = rows[i] // rhs_count
            for a in range(r):
                projections[i, a] *= low_rank_coefficients[pair, a]
        np.dot(projections, V, out)
    else:
        out.fill(0)
    for i in range(len(rows)):
        row, pair = rows[i], rows[i] // rhs_count
        for a in range(q):
            out[i, a] += diagonal[pair, a] * x[i, a]
        for task in range(low_rank_updates.shape[1]):
            projection = np.float32(0)
            for a in range(q):
                projection += low_rank_updates[row, task, a] * x[i, a]
            for a in range(q):
                out[i, a] += projection * low_rank_updates[row, task, a]


@compile_kernel(
    "void(f4[:,:,::1], f4[:,:,::1], f4[:,:,::1], f4[:,:,:,::1], f4[:,:,::1], f8[:,::1], i8,"
    " f4[:,:,::1], f4[:,:,::1], b1[:,::1])"
)
def solve_conjugate_gradient(
    diagonal: Any,
    low_rank_coefficients: Any,
    V: Any,
    low_rank_updates: Any,
    preconditioner: Any,
    tolerances: Any,
    max_iterations: int,
    residuals: Any,
    solution: Any,
    converged: Any,
) -> None:
    """Solve many linear systems by the preconditioned conjugate gradient method, in float32.

    The first four arguments define the matrices, as in the module docstring. `residuals`
    [replicate, system, coordinate] holds the right-hand sides, and is overwritten. `preconditioner`
    is the inverse of the matrix diagonal for each (lambda, gamma) pair. A system has converged when
    its preconditioned residual norm is at most its entry of `tolerances`. The outputs `solution`
    and `converged` must be zero on entry, and are left zero for a system that does not converge in
    `max_iterations`.
    """
    replicate_count, row_count, q = residuals.shape
    rhs_count = row_count // diagonal.shape[1]
    direction, product = np.empty((row_count, q), np.float32), np.empty((row_count, q), np.float32)
    squared_norms = np.empty(row_count, np.float32)
    for replicate in range(replicate_count):
        residual = residuals[replicate]
        x = solution[replicate]
        inverse_diagonal = preconditioner[replicate]
        rows, active_count = np.arange(row_count), row_count
        for iteration in range(max_iterations + 1):
            unconverged_count = 0
            for i in range(active_count):
                row, pair, squared_norm = rows[i], rows[i] // rhs_count, np.float32(0)
                if iteration:
                    curvature = _TINY
                    for a in range(q):
                        curvature += direction[i, a] * product[i, a]
                    step_length = squared_norms[row] / curvature
                    for a in range(q):
                        x[row, a] += step_length * direction[i, a]
                    for a in range(q):
                        residual[row, a] -= step_length * product[i, a]
                for a in range(q):
                    squared_norm += residual[row, a] ** 2 * inverse_diagonal[pair, a]
                if squared_norm <= tolerances[replicate, row] ** 2:
                    converged[replicate, row] = True
                    continue
                # Move the search directions of unconverged systems to the first rows of
                # `direction`, so that one matrix product serves them all. Copy through `product`,
                # as a loop whose input and output may overlap does not vectorise.
                beta = squared_norm / (squared_norms[row] + _TINY)
                for a in range(q):
                    product[i, a] = beta * direction[i, a] if iteration else np.float32(0)
                for a in range(q):
                    direction[unconverged_count, a] = (
                        product[i, a] + residual[row, a] * inverse_diagonal[pair, a]
                    )
                rows[unconverged_count] = row
                squared_norms[row] = squared_norm
                unconverged_count = unconverged_count + 1
            active_count = unconverged_count
            if iteration == max_iterations or not active_count:
                break
            _multiply_rows(
                diagonal[replicate],
                low_rank_coefficients[replicate],
                V[replicate],
                low_rank_updates[replicate],
                rows[:active_count],
                direction[:active_count],
                product[:active_count],
            )
        for i in range(active_count):
            x[rows[i]].fill(0)
