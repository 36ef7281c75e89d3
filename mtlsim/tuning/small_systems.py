"""Many small positive definite systems, for which LAPACK's overhead would dominate the cost."""

import numpy as np

from mtlsim.core.arrays import Array


def solve_small_systems(matrices: Array, vectors: Array) -> tuple[Array, Array]:
    """Return the solutions [..., row] of positive definite systems, and their pivots [..., row].

    Gaussian elimination runs on all systems at once, and needs no row exchanges.
    """
    size, batch_axes = vectors.shape[-1], range(vectors.ndim - 1)
    # [row, column, batch axes...], with the right-hand side as the last column.
    rows = np.empty((size, size + 1, *vectors.shape[:-1]))
    rows[:, :-1] = matrices.transpose(-2, -1, *batch_axes)
    rows[:, -1] = vectors.transpose(-1, *batch_axes)
    for index in range(size):
        scaled = rows[index, index + 1 :] / rows[index, index]
        for later in range(index + 1, size):  # by symmetry, only the upper triangle is updated
            rows[later, later:] -= rows[index, later] * scaled[later - index - 1 :]
        rows[index, index + 1 :] = scaled
    solution = rows[:, -1]
    for index in range(size - 1, 0, -1):
        solution[:index] -= rows[:index, index] * solution[index]
    return solution.transpose(*range(1, vectors.ndim), 0), rows[:, :-1].diagonal()
