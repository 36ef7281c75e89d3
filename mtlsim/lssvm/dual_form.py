"""The normal equations with the largest task in the primal, and the other tasks in the dual.

The largest task, number 0 here, keeps its scatter matrix W_0. Each other task i is represented by
rows V_i with W_i = V_i' V_i, of which there are at most as many as it has samples. With the
symbols of `penalties`, let a_i = omega_i alpha_i be the penalty on |w_i - w|^2 for the shared
weights w, and

    t = 1 / (a0 + a_0),     kappa = a_0 t,     s = kappa a0 / omega_0

For the right-hand sides omega_i v_i, the dual variables c_i = -V_i w_i then determine all weights:

    z_i = omega_i (v_i + V_i' c_i),     z = sum of the z_i
    w_0 = (W_0 + s I)^-1 (v_0 + kappa z / omega_0),     w_i = kappa w_0 + t z + z_i / a_i

That is one linear system for the c_i. `cholesky` factorises it, and `tridiagonal` iterates.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.cholesky import factorise_semidefinite
from mtlsim.lssvm.penalties import Penalties


class DualForm(NamedTuple):
    """The scatter matrix of the largest task, and the rows that represent the other tasks."""

    largest_task: int
    scatter: Array  # W_0, [..., coordinate, coordinate]
    rows: dict[int, Array]  # V_i by task, [..., row, coordinate]

    @classmethod
    def from_blocks(
        cls, blocks: Sequence[Array], counts: IntegerArray, extra_rows: Array | None = None
    ) -> Self:
        """Return the dual form of `blocks`, each task's rows minus the means of their classes.

        `counts` [task, label] holds the class sizes. `extra_rows` [..., task, coordinate], if
        given, adds one row to each task.
        """
        largest_task, rows = int(counts.sum(axis=1).argmax()), {}
        for task, block in enumerate(blocks):
            extra = block[..., :0, :] if extra_rows is None else extra_rows[..., task, None, :]
            row_count = np.maximum(counts[task] - 1, 0).sum() + extra.shape[-2]
            if task != largest_task and row_count <= block.shape[-1]:
                rows[task] = np.concatenate([*_drop_dependent_rows(block, counts[task]), extra], -2)
                continue
            matrix = block.mT @ block
            if extra.size:
                matrix += extra.mT * extra
            if task == largest_task:
                scatter = matrix
            else:
                rows[task] = factorise_semidefinite(matrix)
        return cls(largest_task, scatter, rows)

    def compute_max_trace(self) -> Array:
        """Return the largest trace of any task's scatter matrix."""
        traces = [np.vecdot(rows, rows).sum(axis=-1) for rows in self.rows.values()]
        return np.max([np.linalg.trace(self.scatter), *traces], axis=0)


class Coupling(NamedTuple):
    """The scalars t, kappa and s of the module docstring, [pair], and a_i, [task, pair]."""

    t: Array
    kappa: Array
    s: Array
    a: Array

    @classmethod
    def from_penalties(cls, penalties: Penalties, largest_task: int) -> Self:
        a = penalties.loss_weights[:, None] * penalties.task
        t = 1 / (penalties.shared + a[largest_task])
        return cls(t, a[largest_task] * t, penalties.task[largest_task] * t * penalties.shared, a)


def expand_to_tasks(vectors: Array, task_indices: IntegerArray, task_count: int) -> Array:
    """Return [..., vector, task, coordinate], with each of `vectors` in its task, and zeros."""
    return vectors[..., None, :] * np.eye(task_count)[task_indices, :, None]


def _drop_dependent_rows(block: Array, class_sizes: IntegerArray) -> list[Array]:
    """Return each class of `block` with one row fewer, and the same scatter matrix.

    A centred class sums to zero, which would make its Gram matrix singular. A Householder
    reflection moves that sum into the first row.
    """
    return [
        rows[..., 1:, :] - rows[..., :1, :] / (1 + np.sqrt(rows.shape[-2]))
        for rows in np.split(block, np.cumsum(class_sizes)[:-1], axis=-2)
    ]
