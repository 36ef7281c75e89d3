"""Norms of a weight matrix [task, p], with their dual norms and proximal operators."""

from typing import Protocol

import numpy as np

from mtlsim.core.arrays import Array


class MatrixNorm(Protocol):
    learner: str  # the name in error messages

    def compute_magnitudes(self, matrix: Array) -> Array:
        """Return the values whose sum is the norm of `matrix`, and whose maximum its dual norm."""

    def shrink_matrix(self, matrix: Array, threshold: float) -> Array:
        """Return the proximal operator of `threshold` times the norm, at `matrix`."""


class TraceNorm:
    learner = "trace_norm"

    def compute_magnitudes(self, matrix: Array) -> Array:
        return np.linalg.svdvals(matrix)

    def shrink_matrix(self, matrix: Array, threshold: float) -> Array:
        left, values, right = np.linalg.svd(matrix, full_matrices=False)
        return left * np.maximum(values - threshold, 0) @ right


class GroupNorm:
    learner = "group_lasso"

    def compute_magnitudes(self, matrix: Array) -> Array:
        return np.sqrt(np.vecdot(matrix.T, matrix.T))

    def shrink_matrix(self, matrix: Array, threshold: float) -> Array:
        return matrix * (1 - threshold / np.maximum(self.compute_magnitudes(matrix), threshold))
