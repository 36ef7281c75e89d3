"""Decomposition of each task's difference of class means into signal and sampling noise.

Lengths are in within-class standard deviations of the score. Let the signal S and the noise N be
the squared lengths of the true difference and of its sampling error. Along the estimated
difference, the training means are sqrt(S + N) apart and the test means are S / sqrt(S + N) apart.
The leave-one-out scores estimate both distances, which give S and N for each pair.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mtlsim.core.arrays import Array
from mtlsim.tuning.fold_moments import FoldMoments
from mtlsim.tuning.leave_one_out import LooScores

_MIN_TEST_SEPARATION = 0.5  # in standard errors
# Limits the signal-to-noise ratio and its reciprocal, so that subtracting one task's ratio from the
# sum over tasks does not cause catastrophic cancellation.
_MAX_RATIO = 1e4


class SignalNoiseEstimate(NamedTuple):
    """Estimates of signal and noise, which set the priors for weighting the tasks' classifiers.

    The signal S and the noise N are the squared lengths of the true difference of class means and
    of its sampling error. They are estimated for each fold and (lambda, gamma) pair.
    """

    # [fold, (lambda, gamma) pair], the squared distance between the true class means, as a weighted
    # mean over all tasks.
    signal: Array
    noise: Array  # [fold, pair], the squared sampling error of the target's mean difference
    # [fold, pair, source direction]. Its norm is the cosine between the sources' estimated and true
    # differences of class means.
    source_quality: Array

    def select_folds(self, folds: slice) -> SignalNoiseEstimate:
        return SignalNoiseEstimate(*(values[folds] for values in self))


class SignalNoiseEstimator:
    """An estimator of the signal and the sampling noise in each task's difference of class means.

    `loo_scores` has every task's leave-one-out scores. If `has_groups` is true, a sample may be in
    several tasks, so each fold also excludes its test samples from the other tasks. Otherwise every
    fold uses all samples of the other tasks.
    """

    def __init__(self, loo_scores: Iterable[LooScores], has_groups: bool) -> None:
        # Each task's signal, noise and inverse-variance weight, as [task, 3, fold, (lambda, gamma)
        # pair]. Without groups, a source task uses only fold 0, which has all samples.
        self._as_target = np.array([_estimate_task_statistics(scores) for scores in loo_scores])
        self._as_source = self._as_target if has_groups else self._as_target[:, :, :1]
        self._totals = _compute_summands(self._as_source.swapaxes(0, 1)).sum(axis=1)

    def estimate_for_task(self, task: int, direction_count: int) -> SignalNoiseEstimate:
        target = self._as_target[task]
        source_totals = self._totals - _compute_summands(self._as_source[task])
        weighted_signal, total_weight, _ = source_totals.clip(min=0) + _compute_summands(target)
        quality = np.sqrt(source_totals[2] / (1 + source_totals[2]))[..., None]
        if direction_count > 2:
            # Each source task contributes its own weight vector. Order the sources cyclically from
            # task + 1, as `LooScores` does.
            signals, noises, _ = np.moveaxis(np.roll(self._as_source, -task, axis=0)[1:], 0, -1)
            fractions = signals / (signals + noises)
            quality = quality * np.sqrt(fractions / fractions.sum(axis=-1, keepdims=True))
        signal = weighted_signal / total_weight
        quality = np.broadcast_to(quality, (*signal.shape, direction_count - 1))
        return SignalNoiseEstimate(signal, target[1], quality)


def _compute_summands(statistics: Array) -> Array:
    """Return weight * signal, weight and the clipped signal / noise, for summing over tasks.

    `statistics` has the signal (squared distance between the true class means), the noise (squared
    sampling error of their difference) and the inverse variance of the signal, or weight, along
    axis 0.
    """
    signal, noise, weight = statistics
    return np.array([weight * signal, weight, np.clip(signal / noise, 1 / _MAX_RATIO, _MAX_RATIO)])


def _estimate_task_statistics(loo_scores: LooScores) -> Array:
    """Return one task's signal, noise and weight, as [3, fold, (lambda, gamma) pair].

    Signal and noise are the squared lengths of the true difference of class means and of its
    sampling error. The weight is the inverse sampling variance of the signal.
    """
    moments = FoldMoments(loo_scores, direction_count=1)
    sampling_variance = (1 / moments.counts).sum(axis=1, keepdims=True)
    difference = moments.means[..., 0, 0] - moments.means[..., 1, 0]
    variance = moments.covariances[..., 0, 0].mean(axis=-1)
    std = loo_scores.compute_stds(difference[..., None], variance[..., None])[..., 0]
    test_distance = np.maximum(difference / std, _MIN_TEST_SEPARATION * np.sqrt(sampling_variance))
    train_distance = test_distance + loo_scores.optimism.clip(min=0) / std
    noise = np.maximum(train_distance * (train_distance - test_distance), sampling_variance)
    weight = 1 / (sampling_variance * train_distance**2)
    return np.array([train_distance * test_distance, noise, weight])
