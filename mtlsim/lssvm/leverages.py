"""The leverage of each training sample at many (lambda, gamma), which leave-one-out needs.

Let E_i = U_i S_i V_i be the SVD of task i's samples minus their class means, let U and S be block
diagonal, and let V stack the V_i. With the resolvent G, the task penalty alpha and the shared
penalty a0 of `solver`, the hat matrix is

    E G E' = U (I - K^-1) U',     K = I + S V V' S / a0 + S^2 / alpha

A sample in a class of n has a leverage h of at most 1 - 1 / n. Its leave-one-out denominator is
1 - 1 / n - h. Each is computed by a separate sum, because either can be small enough to cancel in a
subtraction. Neither depends on the class means, so all variants share them.
With per-task scales, S_i is multiplied by the root of the loss weight, and alpha by lambda's scale.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mtlsim.core.arrays import Array, IntegerArray, iter_slices
from mtlsim.core.cholesky import invert_cholesky_factor
from mtlsim.core.linalg import add_to_diagonal, compute_eigenpairs
from mtlsim.problem import Hyperparameters
from mtlsim.problem.hyperparameters import TaskScales

_BATCH_FLOATS = 2**20
# Up to this condition number, an eigendecomposition gives leverages with six correct digits.
_MAX_CONDITION = 1e10


class LeverageBatch(NamedTuple):
    """The leverages of one task's samples at some of the (lambda, gamma) pairs.

    A leverage h is a diagonal entry of the hat matrix of the class-centred samples. The
    leave-one-out denominator is 1 - 1 / n - h, for a sample in a class of size n.
    """

    pair_indices: IntegerArray
    task: int
    leverage: Array  # [pair, sample]
    loo_denominator: Array  # [pair, sample]


class _TaskFactors(NamedTuple):
    left: Array  # the left singular vectors of the task's centred samples, [sample, rank]
    columns: slice  # the task's range in the concatenated singular values of all tasks
    min_denominator: Array  # [sample], the leave-one-out denominator with no regularisation


def get_max_diagonalised_rank(feature_count: int) -> int:
    """Return the size of the largest matrix that is diagonalised to compute leverages.

    That size is the sum of the ranks of the tasks' centred samples. The limit bounds memory use.
    """
    return max(2048, 4 * feature_count)


class Leverages:
    """The SVD of one training set, which gives its leverages at any (lambda, gamma) pairs.

    `blocks` holds each task's samples minus their class means, `counts` [task, label] holds the
    class sizes, and `p` is the feature count. `scales` must be those of the pairs.
    """

    def __init__(
        self, blocks: list[Array], counts: IntegerArray, p: int, scales: TaskScales | None = None
    ) -> None:
        self._p, self._tasks = p, list[_TaskFactors]()
        singular_values, right_vectors, start = [], [], 0
        for block, class_counts in zip(blocks, counts, strict=True):
            left, values, right = np.linalg.svd(block, full_matrices=False)
            tolerance = np.finfo(float).eps * max(block.shape) * values[0]
            # Subtracting each class mean removes one dimension.
            max_rank = len(block) - int(np.count_nonzero(class_counts))
            rank = min(max_rank, int(np.count_nonzero(values > tolerance)))
            left, min_denominator = np.ascontiguousarray(left[:, :rank]), np.zeros(len(block))
            if rank < max_rank:
                max_leverage = 1 - 1 / np.repeat(class_counts, class_counts)
                min_denominator = np.maximum(max_leverage - np.vecdot(left, left), 0)
            self._tasks.append(_TaskFactors(left, slice(start, start + rank), min_denominator))
            singular_values.append(values[:rank])
            right_vectors.append(right[:rank])
            start += rank
        ranks = [len(values) for values in singular_values]
        # The S that the shared penalty divides, and the S that the task penalty divides.
        shared_values = task_values = np.concatenate(singular_values)
        if scales is not None:
            shared_values = shared_values * np.repeat(np.sqrt(scales.gamma), ranks)
            task_values = shared_values / np.repeat(np.sqrt(scales.lam), ranks)
        self._singular_values, self._max_shared_value = task_values, shared_values.max(initial=0)
        self._scaled_right = shared_values[:, None] * np.vstack(right_vectors)

    def iter_batches(self, pairs: Hyperparameters) -> Iterator[LeverageBatch]:
        """Yield the leverages of every task at each (lambda, gamma) in `pairs`, exactly once.

        Yield nothing if no class has two distinct samples.
        """
        if not len(self._singular_values):
            return
        alpha = pairs.compute_task_penalty(self._p)
        a0 = pairs.compute_shared_penalty(len(self._tasks), self._p)
        is_pending = np.ones(len(pairs), bool)
        for shared_penalty in np.unique(a0).tolist():
            is_selected = (a0 == shared_penalty) & self._is_well_conditioned(alpha, shared_penalty)
            if self._is_diagonalising_cheaper(int(is_selected.sum())):
                yield from self.iter_eigendecomposition_batches(
                    np.flatnonzero(is_selected), alpha, shared_penalty
                )
                is_pending &= ~is_selected
        yield from self.iter_cholesky_batches(np.flatnonzero(is_pending), alpha, a0)

    def iter_eigendecomposition_batches(
        self, pair_indices: IntegerArray, alpha: Array, a0: float
    ) -> Iterator[LeverageBatch]:
        """Yield leverages at the (lambda, gamma) pairs `pair_indices`, by one eigendecomposition.

        These pairs have the same shared penalty `a0`. `alpha` holds the task penalty of every pair.

        With the tasks' stacked SVDs U S V, the hat matrix is U (I - K^-1) U', where
        K = K0 + S^2 / alpha and K0 = I + S V V' S / a0. A matrix T with T' K0 T = I and
        T' S^2 T = diag(values) gives K^-1 = T diag(alpha / (alpha + values)) T' for every alpha.
        """
        basis, pooled_values = self._pooled_spectrum
        root = basis * np.sqrt(a0 / (a0 + pooled_values))
        scaled = self._singular_values[:, None] * root
        values, vectors = compute_eigenpairs(scaled.T @ scaled)
        values, transform = np.maximum(values, 0), root @ vectors.T
        for task, (left, columns, min_denominator) in enumerate(self._tasks):
            squares = np.square(left @ transform[columns])
            # The part of the leverage that does not depend on the task penalty: the leverage in one
            # ridge regression, with the shared penalty a0, on the samples of all tasks.
            pooled = self._pooled_squares[task]
            pooled = pooled @ (pooled_values / (a0 + pooled_values))[: pooled.shape[1]]
            for batch in iter_slices(len(pair_indices), _BATCH_FLOATS / max(squares.shape)):
                indices = pair_indices[batch]
                penalty = alpha[indices, None]
                leverage = pooled + (values / (penalty + values)) @ squares.T
                denominator = min_denominator + (penalty / (penalty + values)) @ squares.T
                yield LeverageBatch(indices, task, leverage, denominator)

    def iter_cholesky_batches(
        self, pair_indices: IntegerArray, alpha: Array, a0: Array
    ) -> Iterator[LeverageBatch]:
        """Yield leverages at the (lambda, gamma) pairs `pair_indices`, by a Cholesky factor each.

        `alpha` and `a0` hold the task penalty and the shared penalty of every pair. The time is
        linear in the task count.

        With the tasks' stacked SVDs U S V, the hat matrix is U (I - K^-1) U'. The Woodbury identity
        gives K^-1 = F - F S V M^-1 V' S F, where F = (I + S^2 / alpha)^-1 and M = a0 I + V' S F S V
        is the matrix that is factorised.
        """
        right, squares = self._reduced_right, self._singular_values**2
        row_count = max(len(right), *(len(task.left) for task in self._tasks))
        for batch in iter_slices(len(pair_indices), _BATCH_FLOATS / (row_count * right.shape[1])):
            indices = pair_indices[batch]
            penalty = alpha[indices, None]
            shrinkage, fitted = penalty / (squares + penalty), squares / (squares + penalty)
            shrunk = shrinkage[..., None] * right
            matrices = add_to_diagonal(shrunk.mT @ right, a0[indices, None])
            whitened = shrunk @ np.stack([invert_cholesky_factor(matrix).T for matrix in matrices])
            for task, (left, columns, min_denominator) in enumerate(self._tasks):
                projected, left_squares = left @ whitened[:, columns], np.square(left.T)
                shared = np.vecdot(projected, projected)
                leverage = fitted[:, columns] @ left_squares + shared
                denominator = min_denominator + shrinkage[:, columns] @ left_squares - shared
                yield LeverageBatch(indices, task, leverage, denominator)

    def _is_well_conditioned(self, alpha: Array, a0: float) -> NDArray[np.bool]:
        """Return whether an eigendecomposition gives accurate leverages at each task penalty.

        `alpha` holds the task penalties, and `a0` is the shared penalty.
        """
        squares = self._singular_values**2
        max_pooled_value = len(self._tasks) * self._max_shared_value**2
        eigenvalue_lower_bound = squares.min() / (1 + max_pooled_value / a0)
        return squares.max() <= _MAX_CONDITION * (alpha + eigenvalue_lower_bound)

    def _is_diagonalising_cheaper(self, pair_count: int) -> bool:
        """Return whether one eigendecomposition is cheaper than `pair_count` Cholesky factors.

        The cost is in flops. Return False if the eigendecomposition would exceed the memory limit.
        """
        rank, width = len(self._scaled_right), min(self._scaled_right.shape)
        left_size = sum(task.left.size for task in self._tasks)
        diagonalisation_flops = 14 * rank**3 + 2 * left_size * rank
        cholesky_flops = 4 * rank * width**2 + width**3 + 2 * left_size * width
        fits_in_memory = rank <= get_max_diagonalised_rank(width)
        return fits_in_memory and diagonalisation_flops < pair_count * cholesky_flops

    @cached_property
    def _reduced_right(self) -> Array:
        """All tasks' right singular vectors times their singular values, one vector per row.

        If there are more columns than rows, a change of basis makes the matrix square.
        """
        rank, width = self._scaled_right.shape
        return np.linalg.qr(self._scaled_right.T, "r").T if width > rank else self._scaled_right

    @cached_property
    def _pooled_spectrum(self) -> tuple[Array, Array]:
        """The left singular vectors, in columns, and squared singular values of `_reduced_right`.

        The values are largest first, padded with zeros. They are the eigenvalues of the scatter
        matrix of all tasks' samples pooled.
        """
        basis, values, _ = np.linalg.svd(self._reduced_right)
        return basis, np.pad(values**2, (0, len(basis) - len(values)))

    @cached_property
    def _pooled_squares(self) -> list[Array]:
        """The squared entries of the left singular vectors of all tasks' samples pooled.

        The list has one array [sample, singular vector] per task.
        """
        basis = self._pooled_spectrum[0][:, : self._reduced_right.shape[1]]
        return [np.square(task.left @ basis[task.columns]) for task in self._tasks]
