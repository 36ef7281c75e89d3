"""The compiled reduction of each cell's classifiers to at most one coordinate per task."""

from typing import Any

import numpy as np

from mtlsim.core.jit import compile_helper, compile_kernel


@compile_helper
def _compute_dot_product(U: Any, a: int, b: int) -> float:
    total = 0.0
    for i in range(U.shape[1]):
        total += U[a, i] * U[b, i]
    return total


@compile_kernel("void(f8[:,:,:,::1], f8[:,:,::1], f8[:,:,::1], f8[:,:,:,::1])")
def triangularise_classifiers(weights: Any, intercepts: Any, lengths: Any, R: Any) -> None:
    """Write each cell's classifiers, scaled to norm 1, as the columns of `R`.

    A classifier is its `weights` [replicate, task, cell, coordinate] followed by its entry of
    `intercepts` [replicate, cell, task]. Its norm is written to `lengths`, of that shape too. `R`
    [replicate, cell, coordinate, task] must start as zeros. If it has fewer coordinates than a
    classifier, modified Gram-Schmidt makes it triangular.
    """
    replicate_count, task_count, cell_count, size = weights.shape
    U = np.empty((task_count, size + 1))
    for replicate in range(replicate_count):
        for cell in range(cell_count):
            for task in range(task_count):
                intercept = intercepts[replicate, cell, task]
                square = intercept * intercept
                for i in range(size):
                    square += weights[replicate, task, cell, i] * weights[replicate, task, cell, i]
                lengths[replicate, cell, task] = np.sqrt(1e-300 if square < 1e-300 else square)
                inverse = 1 / lengths[replicate, cell, task]
                for i in range(size):
                    U[task, i] = weights[replicate, task, cell, i] * inverse
                U[task, size] = intercept * inverse
            for a in range(task_count):
                if R.shape[2] > size:
                    for i in range(size + 1):
                        R[replicate, cell, i, a] = U[a, i]
                    continue
                R[replicate, cell, a, a] = norm = np.sqrt(_compute_dot_product(U, a, a))
                if norm > 1e-100:
                    for b in range(a + 1, task_count):
                        R[replicate, cell, a, b] = _compute_dot_product(U, a, b) / norm
                        factor = R[replicate, cell, a, b] / norm
                        for i in range(size + 1):
                            U[b, i] -= factor * U[a, i]
