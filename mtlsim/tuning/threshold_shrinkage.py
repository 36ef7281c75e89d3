"""Shrinkage of a task's threshold towards the other tasks' thresholds, by a random-effects model.

Score every task's two class means with the target task's weights, in within-class standard
deviations. The midpoint and the difference of the two scores vary between tasks with unknown
variances, and are observed with sampling error. The threshold is the posterior mean of the target
task's midpoint.
"""

import itertools

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.tuning.hierarchical_prior import compute_independence_probability
from mtlsim.tuning.log_space import compute_log_softmax, compute_softmax
from mtlsim.tuning.stacking import compute_quadratic_form

# Candidate values for the between-task standard deviation of two statistics: the midpoint and the
# difference of a task's two class mean scores. Every combination of two values is a hypothesis. The
# largest value represents unrelated tasks.
_BETWEEN_TASK_STDS = (0.0, 0.5, 100.0)
_MAX_DISTANCE = 100.0  # limits the influence of an unrelated task whose scores are far away
_TO_MIDPOINT_AND_DIFFERENCE = np.array([[0.5, 0.5], [1.0, -1.0]])


class ThresholdShrinkage:
    """A random-effects model that shrinks each task's threshold towards those of the other tasks.

    `counts` [task, label] are the class sizes, and `signs` [task] is -1 for reversed labels.
    """

    def __init__(self, counts: IntegerArray, signs: Array) -> None:
        # Reversing the labels keeps the midpoint of the class means and negates their difference.
        row_signs = np.stack([np.ones_like(signs), signs], axis=1)
        self._transforms = _TO_MIDPOINT_AND_DIFFERENCE * row_signs[..., None]
        # Covariances of the (midpoint, difference) of the class mean scores: from sampling [task,
        # 2, 2], and between tasks [hypothesis, 2, 2] for each pair of candidate standard
        # deviations.
        self._sampling = self._transforms / counts[:, None] @ self._transforms.mT
        hypotheses = itertools.product(_BETWEEN_TASK_STDS, repeat=2)
        self._between = np.array([np.diag(stds) ** 2 for stds in hypotheses])
        self._precisions = np.linalg.inv(self._between[:, None] + self._sampling)
        self._log_determinants = np.linalg.slogdet(self._precisions)[1]  # [hypothesis, task]

    def compute_thresholds(self, task: int, mean_scores: Array) -> Array:
        """Return the thresholds [fold] of `task`, from the `mean_scores` [fold, task, label]."""
        task_count = mean_scores.shape[1]
        observed, is_source = (
            np.matvec(self._transforms, mean_scores),
            np.arange(task_count) != task,
        )
        target = observed[:, task, None]
        offsets = (observed[:, is_source] - target).clip(-_MAX_DISTANCE, _MAX_DISTANCE)
        precisions = self._precisions[:, is_source]

        # From the other tasks, estimate the mean (midpoint, difference) of the class mean scores
        # under each hypothesis about the between-task variances, and each hypothesis's probability.
        mean_covariance = np.linalg.inv(precisions.sum(axis=1))
        weighted_sum = np.tensordot(offsets, precisions, ([1, 2], [1, 2]))
        common_mean = np.matvec(mean_covariance, weighted_sum)
        outer_products = offsets[..., None] * offsets[..., None, :]
        sum_of_squares = np.tensordot(outer_products, precisions, ([1, 2, 3], [1, 2, 3]))
        log_determinant = self._log_determinants[:, is_source].sum(axis=1)
        log_determinant += np.linalg.slogdet(mean_covariance)[1]
        log_evidence = (log_determinant - sum_of_squares + np.vecdot(weighted_sum, common_mean)) / 2
        min_prior = compute_independence_probability(task_count) / len(self._between)
        log_prior = np.logaddexp(compute_log_softmax(log_evidence, axis=1), np.log(min_prior))

        precision = np.linalg.inv(self._between + mean_covariance + self._sampling[task])
        squared_distance = compute_quadratic_form(precision, common_mean)
        log_likelihood = (np.linalg.slogdet(precision)[1] - squared_distance) / 2
        shifts = np.matvec(self._sampling[task] @ precision, common_mean)[..., 0]
        return target[:, 0, 0] + np.vecdot(
            compute_softmax(log_prior + log_likelihood, axis=1), shifts
        )
