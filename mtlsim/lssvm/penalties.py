"""The coefficients of the LS-SVM's objective at some (lambda, gamma) pairs, with per-task scales.

With the loss weight omega_i and the task penalty alpha_i of task i, the objective is

    sum_i omega_i (|y_i - X_i w_i - b_i|^2 + alpha_i |w_i - w_0|^2) + a0 |w_0|^2

The scales thus leave each task's scatter matrix, and so its factorisation, unchanged.
"""

from typing import NamedTuple, Self

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.problem import Hyperparameters

# The conjugate gradient solver's relative error in the weights is at most about 1e-11 times the
# largest lambda of any task, so it can exceed 1e-8 above this value.
_MAX_UNREFINED_LAMBDA = 1e3


class Penalties(NamedTuple):
    task: Array  # alpha_i, [task, pair]
    shared: Array  # a0, [pair]
    loss_weights: Array  # omega_i, [task]
    refined_pairs: IntegerArray  # those whose scales raise a lambda above `_MAX_UNREFINED_LAMBDA`

    @classmethod
    def from_pairs(cls, pairs: Hyperparameters, task_count: int, p: int) -> Self:
        alpha, shared = pairs.compute_task_penalty(p), pairs.compute_shared_penalty(task_count, p)
        if pairs.scales is None:
            return cls(alpha[None].repeat(task_count, 0), shared, np.ones(task_count), np.arange(0))
        scales = pairs.get_scales(task_count)
        task, max_scale = np.outer(scales.lam / scales.gamma, alpha), scales.lam.max()
        is_refined = (max_scale > 1) & (max_scale * pairs.lam > _MAX_UNREFINED_LAMBDA)
        return cls(task, shared, scales.gamma, np.flatnonzero(is_refined))

    def select_pairs(self, indices: IntegerArray) -> Penalties:
        refined_pairs = np.flatnonzero(np.isin(indices, self.refined_pairs))
        return Penalties(
            self.task[:, indices], self.shared[indices], self.loss_weights, refined_pairs
        )

    def apply_loss_weight(self, task: int, values: Array) -> Array:
        """Return `values` times the loss weight of `task`, without a copy if that is 1."""
        weight = self.loss_weights[task]
        return values if weight == 1 else weight * values
