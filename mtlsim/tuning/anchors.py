"""The anchor penalty, which makes tasks that share weights give their centres similar scores.

Let o be the offset of task i's centre from the other tasks' centre. Features that only identify the
task, such as the vocabulary of one domain, lie along o. Training for task i adds the penalty
m (w_i . o)^2. In the symbols of `leave_one_out`, this replaces a direction v by

    v - rho G (e_i kron o),     rho = m o . v_i / (1 + m o' G_ii o)

Leaving out a row keeps rho fixed, like the coefficients, and subtracts e / (2 (n - 1)) from o.
"""

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.problem import Hyperparameters
from mtlsim.tuning.pooled_inverse import PooledInverse
from mtlsim.tuning.scatter import Scatter

# The anchor penalty makes the tasks' mean scores similar. For n rows in this task and n' in the
# others, its weight is n n' / (n + n') times lambda / task count. The latter factor saturates
# smoothly at this limit.
_MAX_SHARING_ODDS = 10.0
# The anchor penalty, which makes the tasks' mean scores similar, is harmful if they truly differ.
# So its weight decays as their unpenalised difference grows, to 1/16 when that difference is this
# fraction of the difference between the two classes' mean scores.
_DECAY_DISTANCE = 0.35


class AnchorPenalty:
    """A penalty that makes each task's mean score similar to that of the other tasks.

    It is the squared difference between the scores of a task's centre (the midpoint of its class
    means) and of the other tasks' centre. There is one weight for each candidate (lambda, gamma) in
    `pairs` and each task. All `weights` are 0 unless `is_enabled` is true.
    """

    def __init__(self, scatter: Scatter, pairs: Hyperparameters, is_enabled: bool) -> None:
        row_counts = scatter.counts.sum(axis=1)
        self.weights = np.zeros((len(pairs), len(row_counts)))  # [pair, task]
        if is_enabled:
            odds = 1 / (len(row_counts) / pairs.lam + 1 / _MAX_SHARING_ODDS)
            self.weights = np.outer(odds, row_counts * (1 - row_counts / row_counts.sum()))
        self._offsets = scatter.centre_offsets
        self._alpha = pairs.compute_task_penalty(scatter.p)
        self._shrunk_offsets = scatter.apply_shrinkage(self._alpha, self._offsets)  # F_i o
        self._shared_parts = np.empty_like(self._shrunk_offsets)  # M^-1 F_i o

    def prepare_batch(
        self,
        batch: slice,
        inverse: PooledInverse,
        default_weights: Array,
        shrunk_differences: Array,
    ) -> None:
        """Prepare `compute_correction` for a `batch` of the candidate (lambda, gamma) pairs.

        This also reduces the penalty's `weights` where the tasks' mean scores are far apart, so
        call it only once per pair. `inverse` inverts the pooled scatter matrix. Let F = alpha (W +
        alpha I)^-1, for a task's scatter matrix W and ridge penalty alpha. `default_weights` are
        F^-1 times the task's weight vector for the labels +1 and -1, and `shrunk_differences` are F
        times its difference of class means. Both are [pair, task, coordinate].
        """
        self._shared_parts[batch] = inverse.apply(self._shrunk_offsets[batch])
        distance = np.vecdot(default_weights, self._shrunk_offsets[batch])
        scale = _DECAY_DISTANCE * np.vecdot(default_weights, shrunk_differences)
        # This equals 1 / (1 + (distance / scale)^2)^4, and is also defined for a scale of 0.
        self.weights[batch] *= np.cos(np.arctan2(distance, scale)) ** 8

    def compute_correction(
        self, task: int, pair_indices: slice | IntegerArray, directions: Array
    ) -> tuple[Array, Array, Array]:
        """Return rho [pair, direction], and the vectors `shared` and `specific` [pair, coordinate].

        Adding the anchor penalty to the training of `task` subtracts rho * (shared + specific) from
        its weight vectors `directions` [pair, direction, coordinate]. `pair_indices` select
        (lambda, gamma) pairs. All these vectors must still be multiplied by alpha (W + alpha I)^-1,
        for the task's scatter matrix W and ridge penalty alpha.
        """
        shared = self._shared_parts[pair_indices, task]
        specific = self._offsets[task] / self._alpha[pair_indices, None]
        weighted = self.weights[pair_indices, task, None] * self._shrunk_offsets[pair_indices, task]
        denominator = 1 + np.vecdot(shared + specific, weighted)
        return np.matvec(directions, weighted) / denominator[:, None], shared, specific
