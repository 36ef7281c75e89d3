"""Error estimates that are corrected for the selection bias of tuning.

The selected candidate's leave-one-out error is optimistic, because the same scores selected it. So
the samples are split into folds, and each fold is scored with the selection made on the other
folds. This needs no refitting. Only the small shift of `threshold_shift` uses all samples.

A margin is a score minus the threshold, in within-class standard deviations.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtr, stdtrit

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.errors import InputError
from mtlsim.problem import LABELS
from mtlsim.tuning.leave_one_out import LooScores
from mtlsim.tuning.selection import Selection

# The 0-1 loss is smoothed with a Gaussian kernel of this width, in class standard deviations, to
# reduce the variance of the estimate. The margins are contracted to preserve their variance.
_KERNEL_BANDWIDTH = 0.3


class OutOfFoldLosses(ABC):
    """One task's cross-validated losses, and the error estimates computed from them."""

    @property
    @abstractmethod
    def losses(self) -> list[Array]:
        """The loss of each sample, between 0 and 1, as [class][sample]."""

    @cached_property
    def error_estimate(self) -> tuple[float, float]:
        """The balanced error and its standard error."""
        counts, totals = np.array([(len(loss), loss.sum()) for loss in self.losses]).T
        # A pseudo-count of 1/2 keeps the standard error positive if no errors are observed.
        rates = (totals + 0.5) / (counts + 1)
        standard_error = np.sqrt((rates * (1 - rates) / counts).sum()) / len(counts)
        # On pure noise the leave-one-out error can exceed chance level, but the test error cannot.
        return min(float(np.mean(totals / counts)), 1 - 1 / len(counts)), standard_error

    def estimate_gain(self, baseline: OutOfFoldLosses) -> tuple[float, float]:
        """Return the error of `baseline` minus this error, and the paired standard error."""
        # The term 1 / len(gains) keeps the variance positive if the two classifiers always agree.
        # It is a pseudo-count of half a sample won by each.
        variance = sum(
            (gains.var(ddof=1) + 1 / len(gains)) / len(gains)
            for gains in self.compute_sample_gains(baseline)
        )
        gain = baseline.error_estimate[0] - self.error_estimate[0]
        return gain, np.sqrt(variance) / len(self.losses)

    def compute_sample_gains(self, baseline: OutOfFoldLosses) -> list[Array]:
        """Return the losses of `baseline` minus these losses, [class][sample]."""
        return [
            baseline_losses - losses
            for losses, baseline_losses in zip(self.losses, baseline.losses, strict=True)
        ]


@dataclass(frozen=True)
class OutOfFoldMargins(OutOfFoldLosses):
    """One task's cross-validated margins, for two classes.

    A margin is a sample's score minus the threshold, in within-class standard deviations.
    """

    margins: tuple[Array, Array]  # of class +1 and of class -1

    @classmethod
    def from_selections(cls, loo_scores: LooScores, selections: Sequence[Selection]) -> Self:
        """Score each fold's test samples with that fold's entry in `selections`."""
        margins = np.empty(loo_scores.counts.sum())
        folds = zip(~loo_scores.fold_masks, selections, _compute_scales(selections), strict=True)
        for is_test, selection, scale in folds:
            scores = loo_scores.scores[selection.pair_index, is_test] @ selection.coefficients
            margins[is_test] = scale * (scores - selection.threshold)
        clipped = _clip_margins(margins, loo_scores, selections[0])
        positive, negative = np.split(clipped, loo_scores.counts[:1])
        return cls((positive, negative))

    def shift_threshold(self, shift: float) -> OutOfFoldMargins:
        """Return the margins after the threshold is raised by `shift` standard deviations."""
        return OutOfFoldMargins((self.margins[0] - shift, self.margins[1] - shift))

    @property
    def within_class_std(self) -> float:
        return float(np.sqrt(np.mean([margins.var(ddof=1) for margins in self.margins])))

    @cached_property
    def losses(self) -> list[Array]:
        """The smoothed 0-1 loss of each sample, [label][sample]."""
        losses = []
        for label, margins in zip(LABELS, self.margins, strict=True):
            mean = margins.mean()
            contracted = mean + (margins - mean) * np.sqrt(1 - _KERNEL_BANDWIDTH**2)
            bandwidth = max(_KERNEL_BANDWIDTH * margins.std(), 1e-100)
            losses.append(ndtr(-label * contracted / bandwidth))
        return losses

    def estimate_false_alarm_margin(self, rate: float) -> float:
        """Return the margin that a new sample of class -1 exceeds with probability `rate`."""
        if not 0 < rate < 1:
            raise InputError(f"The false-alarm rate must be between 0 and 1; got rate={rate}.")
        margins = self.margins[1]
        n = len(margins)
        # A new margin is equally likely to be in any of the n + 1 intervals between sorted margins.
        observable_rate = np.clip(rate, 1 / (n + 1), n / (n + 1))
        quantile = np.quantile(margins, 1 - observable_rate, method="weibull")
        # Extrapolate beyond the extreme margins with the predictive tail of Gaussian scores.
        extrapolation = stdtrit(n - 1, observable_rate) - stdtrit(n - 1, rate)
        return float(quantile + extrapolation * margins.std(ddof=1) * np.sqrt(1 + 1 / n))


def _compute_scales(selections: Sequence[Selection]) -> Array:
    """Return factors [fold] that give each fold's scores the same total variance as in fold 0.

    `selections` has each fold's classifier, scaled to unit within-class variance, and fold 0 trains
    on all samples. On nearly separable data, that scaling can make one fold's scores huge. The
    total variance, which includes the distance between the classes, is a more stable scale.
    """
    total_stds = np.hypot(1, [np.ptp(selection.mean_scores) / 2 for selection in selections])
    return total_stds[0] / total_stds


def _clip_margins(margins: Array, loo_scores: LooScores, final: Selection) -> Array:
    """Clip `margins` to the largest absolute margin of `final`, the classifier for all samples.

    A fold that omits the only outlier can select almost no regularisation, which makes that
    sample's margin arbitrarily large. Clipping preserves its sign.
    """
    final_margins = loo_scores.scores[final.pair_index] @ final.coefficients - final.threshold
    limit = np.abs(final_margins).max()
    return margins.clip(-limit, limit)


def estimate_overall_gain(
    multi_task: Sequence[OutOfFoldLosses], baselines: Sequence[OutOfFoldLosses], ids: IntegerArray
) -> tuple[float, float]:
    """Return baseline error minus multi-task error, averaged over tasks, and its standard error.

    `ids` has the sample id of each loss, ordered by task and then by class.
    """
    comparisons = list(zip(multi_task, baselines, strict=True))
    gains, stds = np.array([task.estimate_gain(baseline) for task, baseline in comparisons]).T
    residuals = np.concatenate(
        [
            (gain - gain.mean()) / (len(task.losses) * np.sqrt(len(gain) * (len(gain) - 1)))
            for task, baseline in comparisons
            for gain in task.compute_sample_gains(baseline)
        ]
    )
    # A sample that is in several tasks makes their gains correlated.
    covariance = (np.bincount(ids, residuals) ** 2).sum() - residuals @ residuals
    return float(gains.mean()), float(np.sqrt(stds @ stds + max(covariance, 0)) / len(gains))
