"""A small basis for the right-hand sides of all variants, so that one solve serves every beta."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray, get_common_value


@dataclass(frozen=True)
class RightHandSideBasis:
    """A basis for each task's right-hand side, over all variants (values of beta).

    With j indexing the basis vectors,

        right_hand_side[variant, task] = sum_j coefficients[variant, j, task] vectors[j]
    """

    vectors: Array  # [..., j, coordinate]
    task_indices: IntegerArray  # the task of each basis vector, sorted
    coefficients: Array  # [..., variant (value of beta), basis vector, task]

    @classmethod
    def from_vectors(cls, right_hand_sides: Array) -> Self:
        """Return a basis for `right_hand_sides` [..., variant, task, coordinate].

        A task's number of basis vectors is the numerical rank of its matrix [variant, coordinate].
        """
        *batch_shape, variant_count, task_count, _ = right_hand_sides.shape
        if variant_count == 1:
            coefficients = np.broadcast_to(
                np.eye(task_count), (*batch_shape, 1, task_count, task_count)
            )
            return cls(right_hand_sides[..., 0, :, :], np.arange(task_count), coefficients)
        # LAPACK is faster for a tall matrix than for a wide one.
        columns = np.moveaxis(right_hand_sides, -3, -1)
        vectors, values, weights = np.linalg.svd(columns, full_matrices=False)
        ranks = (values >= 1e-14 * values[..., :1]).sum(axis=-1)
        is_retained = [
            np.arange(values.shape[-1]) < get_common_value(ranks[..., task])
            for task in range(task_count)
        ]
        task_indices, vector_indices = np.nonzero(is_retained)
        coefficients = np.zeros((*batch_shape, variant_count, len(task_indices), task_count))
        task_coefficients = (weights * values[..., None])[..., task_indices, vector_indices, :]
        coefficients[..., np.arange(len(task_indices)), task_indices] = task_coefficients.mT
        return cls(
            np.ascontiguousarray(vectors.mT[..., task_indices, vector_indices, :]),
            task_indices,
            coefficients,
        )

    @property
    def max_rank(self) -> int:
        """The largest number of basis vectors of any task."""
        return int(np.bincount(self.task_indices).max())

    def iter_tasks(self) -> Iterator[tuple[Array, Array]]:
        """Yield each task's vectors [..., j, coordinate] and coefficients [..., 1, variant, j]."""
        ranks = np.bincount(self.task_indices)
        for task, (rank, end) in enumerate(zip(ranks, np.cumsum(ranks), strict=True)):
            indices = slice(end - rank, end)
            yield self.vectors[..., indices, :], self.coefficients[..., None, :, indices, task]
