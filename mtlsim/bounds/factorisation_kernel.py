"""The compiled iteration of `factorisation`, which works on one small matrix per cell.

T, q and the task weights alpha are as in `factorisation`. A cell's Y [r, column] holds the
classifiers w_l as its first columns, in r orthonormal coordinates, and `eigenvalues` are those of
Y diag(alpha) Y'. Cells are processed in blocks. The last axis of each array, the lane, indexes the
cells of a block, so that every inner loop vectorises. No lane's result depends on another lane.
"""

from typing import Any

import numpy as np

from mtlsim.core.jit import compile_helper, compile_kernel

# Stop when the upper and lower bounds on the preprocessor's minimum norm are this close.
_TOLERANCE = 1e-9
# Added to the eigenvalues from which the preprocessor matrix is built, to keep it invertible.
EIGENVALUE_FLOOR = 1e-12
# Rows whose cosine is below this need no rotation. It causes a similar relative error in h.
_ORTHOGONALITY_TOLERANCE = 1e-8


@compile_helper
def _compute_diagonal(Y: Any, alpha: Any, out: Any) -> None:
    """Set `out` [coordinate, lane] to the diagonal of Y diag(`alpha`) Y'."""
    task_count, lane_count = alpha.shape
    for a in range(len(Y)):
        if lane_count == 1:  # a loop over one lane would be mostly overhead
            total = 0.0
            for task in range(task_count):
                total += alpha[task, 0] * Y[a, task, 0] * Y[a, task, 0]
            out[a, 0] = total
            continue
        for lane in range(lane_count):
            out[a, lane] = 0.0
        for task in range(task_count):
            for lane in range(lane_count):
                out[a, lane] += alpha[task, lane] * Y[a, task, lane] * Y[a, task, lane]


@compile_helper
def _sweep(Y: Any, alpha: Any, diagonal: Any, work: Any) -> bool:
    """Apply a Jacobi rotation to each two rows of `Y` that are not orthogonal under `alpha`.

    Return whether there were any. `diagonal` is that of Y diag(`alpha`) Y', and is updated.
    """
    (r, column_count, lane_count), has_rotated = Y.shape, False
    for a in range(r):
        for b in range(a):
            for lane in range(lane_count):
                work[0, lane] = 0.0
            for task in range(len(alpha)):
                for lane in range(lane_count):
                    work[0, lane] += alpha[task, lane] * Y[a, task, lane] * Y[b, task, lane]
            rotation_count = 0
            for lane in range(lane_count):
                product = work[0, lane]
                needs_rotation = product * product > _ORTHOGONALITY_TOLERANCE**2 * (
                    (diagonal[a, lane] + EIGENVALUE_FLOOR) * (diagonal[b, lane] + EIGENVALUE_FLOOR)
                )
                work[0, lane] = product if needs_rotation else 0.0
                rotation_count += needs_rotation
            if not rotation_count:
                continue
            has_rotated = True
            for lane in range(lane_count):
                product, half_gap = work[0, lane], (diagonal[b, lane] - diagonal[a, lane]) / 2
                radius = np.sqrt(half_gap * half_gap + product * product + 1e-300)
                tangent = product / (half_gap + (radius if half_gap >= 0 else -radius))
                work[0, lane], work[1, lane] = tangent, 1 / np.sqrt(1 + tangent * tangent)
                diagonal[a, lane] -= tangent * product
                diagonal[b, lane] += tangent * product
            for column in range(column_count):
                for lane in range(lane_count):
                    tangent, cosine = work[0, lane], work[1, lane]
                    x, y = Y[a, column, lane], Y[b, column, lane]
                    Y[a, column, lane] = cosine * (x - tangent * y)
                    Y[b, column, lane] = cosine * (y + tangent * x)
    return has_rotated


@compile_helper
def _build_preprocessor(eigenvalues: Any, q: int, d: Any, lower_bound: Any, work: Any) -> None:
    """Set `d` and `lower_bound`, as described for `iterate_task_weights`."""
    r, lane_count = eigenvalues.shape
    for lane in range(lane_count):
        work[0, lane] = lower_bound[lane] = 0.0
    for a in range(r):
        if q == 1:
            for lane in range(lane_count):
                value = eigenvalues[a, lane]
                d[a, lane] = root = np.sqrt(value + EIGENVALUE_FLOOR)
                work[0, lane] += root
                lower_bound[lane] += np.sqrt(value if value > EIGENVALUE_FLOOR else 0.0)
            continue
        for lane in range(lane_count):
            # `cbrt` does not vectorise. For x in [1e-12, 2], x^(5/16) is within a factor of 1.8 of
            # the cube root, and each step of Halley's method cubes the relative error.
            x = eigenvalues[a, lane] + EIGENVALUE_FLOOR
            root = np.sqrt(np.sqrt(x))
            root *= np.sqrt(np.sqrt(root))
            root *= (root * root * root + 2 * x) / (2 * root * root * root + x)
            root *= (root * root * root + 2 * x) / (2 * root * root * root + x)
            root *= (root * root * root + 2 * x) / (2 * root * root * root + x)
            d[a, lane] = root
            work[0, lane] += root * root
            # Remove the floor again: (1 - t)^(2/3) >= 1 - 2 t / 3 - t^2 / 6 for t <= 1/2.
            t = EIGENVALUE_FLOOR / x
            lower_bound[lane] += root * root * (1 - t * (4 + t) * (1 / 6)) if t < 0.5 else 0.0
    for lane in range(lane_count):
        trace, total = lower_bound[lane], work[0, lane]
        lower_bound[lane] = trace if q == 1 else np.sqrt(trace * np.sqrt(trace))
        work[0, lane] = 1 / (total if q == 1 else np.sqrt(total))
    for a in range(r):
        for lane in range(lane_count):
            d[a, lane] *= work[0, lane]


@compile_helper
def _compute_squared_lengths(Y: Any, d: Any, h: Any, work: Any) -> None:
    """Set `h` [task, lane] to |T^-1 w_l|^2, where T^2 has the eigenvalues `d`."""
    task_count, lane_count = h.shape
    for task in range(task_count):
        for lane in range(lane_count):
            h[task, lane] = 0.0
    for a in range(len(Y)):
        for lane in range(lane_count):
            work[0, lane] = 1 / d[a, lane]
        if lane_count == 1:
            for task in range(task_count):
                h[task, 0] += Y[a, task, 0] * Y[a, task, 0] * work[0, 0]
            continue
        for task in range(task_count):
            for lane in range(lane_count):
                h[task, lane] += Y[a, task, lane] * Y[a, task, lane] * work[0, lane]


@compile_helper
def _update_weights(
    h: Any, lower_bound: Any, q: int, alpha: Any, is_converged: Any, work: Any
) -> bool:
    """Shift `alpha` towards the tasks with large `h`, and return whether all lanes converged."""
    task_count, lane_count = h.shape
    for lane in range(lane_count):
        work[0, lane] = work[1, lane] = 0.0
    for task in range(task_count):
        for lane in range(lane_count):
            value = h[task, lane]
            work[0, lane] = value if value > work[0, lane] else work[0, lane]
            work[1, lane] += alpha[task, lane] * value * value * (1.0 if q == 1 else value)
    converged_count = 0
    for lane in range(lane_count):
        is_converged[lane] = np.sqrt(work[0, lane]) - lower_bound[lane] <= _TOLERANCE
        converged_count += is_converged[lane]
        work[1, lane] = 1 / work[1, lane]
    for task in range(task_count):
        for lane in range(lane_count):
            value = h[task, lane]
            factor = value * value * (1.0 if q == 1 else value) * work[1, lane]
            alpha[task, lane] *= 1.0 if is_converged[lane] else factor
    return converged_count == lane_count


@compile_kernel(
    "void(f8[:,:,:,::1], f8[:,:,::1], f8[:,:,::1], f8[:,:,::1], f8[:,::1], b1[:,::1], i8, i8, b1)"
)
def iterate_task_weights(
    Y: Any,
    alpha: Any,
    h: Any,
    d: Any,
    lower_bound: Any,
    is_converged: Any,
    q: int,
    max_iterations: int,
    is_diagonal: bool,
) -> None:
    """Advance the weights `alpha` [block, task, lane] by up to `max_iterations` iterations.

    `Y` [block, coordinate, column, lane] is rotated in place to the eigenbasis of T, unless
    `is_diagonal` says that it already is. With T rescaled to norm 1, the outputs are:

    - `h` [block, task, lane]: |T^-1 w_l|^2.
    - `d` [block, coordinate, lane]: the eigenvalues of T^2.
    - `lower_bound` [block, lane]: a lower bound on the least norm before rescaling.
    - `is_converged` [block, lane]: whether `alpha` is final. The other outputs then stay constant.
    """
    block_count, r, _, lane_count = Y.shape
    eigenvalues, work = np.empty((r, lane_count)), np.empty((2, lane_count))
    for block in range(block_count):
        for _ in range(max_iterations):
            _compute_diagonal(Y[block], alpha[block], eigenvalues)
            while not is_diagonal and _sweep(Y[block], alpha[block], eigenvalues, work):
                _compute_diagonal(Y[block], alpha[block], eigenvalues)
            _build_preprocessor(eigenvalues, q, d[block], lower_bound[block], work)
            _compute_squared_lengths(Y[block], d[block], h[block], work)
            if _update_weights(
                h[block], lower_bound[block], q, alpha[block], is_converged[block], work
            ):
                break
