"""The class means and covariances of a task's leave-one-out scores, in every fold at once.

Each sum over a fold's training samples is a matrix product with the folds' masks, so no array has
both a fold axis and a score for each pair and sample.
"""

from typing import NamedTuple

import numpy as np

from mtlsim.core.arrays import Array
from mtlsim.core.linalg import multiply_flattened
from mtlsim.tuning.leave_one_out import LooScores


class _ClassScores(NamedTuple):
    deviations: Array  # [pair, direction, sample], the scores minus their median over all samples
    masks: Array  # [fold, sample], 1 for each fold's training samples, and otherwise 0
    offsets: Array  # [fold, pair, direction], the mean of `deviations` on the training samples


class FoldMoments:
    """The moments of each class of `loo_scores` on each fold's training samples.

    Only the first `direction_count` directions are used, or all if it is None.
    """

    def __init__(self, loo_scores: LooScores, direction_count: int | None = None) -> None:
        self._classes: list[_ClassScores] = []
        counts, means, covariances = [], [], []
        for rows in loo_scores.class_slices:
            scores = loo_scores.scores.mT[:, :direction_count, rows]
            masks = 1.0 * loo_scores.fold_masks[:, rows]
            count, middle = masks.sum(axis=1), scores.shape[-1] // 2
            # The median is near every fold's mean, even if the fold leaves out an extreme outlier,
            # so subtracting the squared offsets below does not cause cancellation.
            medians = np.partition(scores, middle)[..., middle]
            deviations = scores - medians[..., None]
            offsets = _sum_by_fold(deviations, masks) / count[:, None, None]
            scatter = _sum_products_by_fold(deviations, masks)
            scatter -= (count[:, None, None] * offsets)[..., None] * offsets[..., None, :]
            self._classes.append(_ClassScores(deviations, masks, offsets))
            counts.append(count)
            means.append(medians + offsets)
            covariances.append(scatter / (count - 1)[:, None, None, None])
        self.counts = np.stack(counts, axis=1)  # [fold, label]
        self.means = np.stack(means, axis=2)  # [fold, pair, label, direction]
        self.covariances = np.stack(
            covariances, axis=2
        )  # [fold, pair, label, direction, direction]

    def compute_covariances_with(self, coefficients: Array) -> Array:
        """Return each score's covariance with one combination of all scores, summed over classes.

        `coefficients` define each fold's combination. They and the result are [fold, pair,
        direction].
        """
        flat = coefficients.reshape(len(coefficients), -1)
        total = np.zeros(flat.shape)
        for (deviations, masks, offsets), count in zip(self._classes, self.counts.T, strict=True):
            deviations, offsets = deviations.reshape(flat.shape[1], -1), offsets.reshape(flat.shape)
            # This sums to 0 over each fold's samples, so the other factor needs no centring.
            combined = masks * (flat @ deviations - np.vecdot(flat, offsets)[:, None])
            total += combined @ deviations.T / (count - 1)[:, None]
        return total.reshape(coefficients.shape)


def _sum_by_fold(values: Array, masks: Array) -> Array:
    """Return the sums [fold, pair, direction] of `values` [pair, direction, sample]."""
    return multiply_flattened(values, masks.T).transpose(2, 0, 1)


def _sum_products_by_fold(values: Array, masks: Array) -> Array:
    """Return the sums [fold, pair, direction, direction] of the products of two `values`."""
    pair_count, direction_count, _ = values.shape
    sums = np.empty((len(masks), pair_count, direction_count, direction_count))
    for index in range(direction_count):
        row = _sum_by_fold(values[:, index, None] * values[:, index:], masks)
        sums[..., index, index:] = sums[..., index:, index] = row
    return sums
