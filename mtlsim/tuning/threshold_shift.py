"""The shift of the threshold from the classes' midpoint to the score where they are equally likely.

The two points differ if the scores are skewed or the classes have unequal variances. A few samples
cannot determine the shift, so a task's prior is centred on the other tasks' shift. The prior is
wide, because tasks often differ in skewness. The calibrated likelihood ratio is 1 at the threshold,
so a narrow prior would bias the probabilities.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import log_expit

from mtlsim.core.arrays import Array
from mtlsim.problem import LABELS
from mtlsim.tuning.calibration import compress_margins
from mtlsim.tuning.hierarchical_prior import compute_hierarchical_priors
from mtlsim.tuning.leave_one_out import LooScores
from mtlsim.tuning.log_space import compute_softmax
from mtlsim.tuning.selection import Selection

# Candidate offsets of the decision threshold, in within-class standard deviations of the score.
_SHIFTS = np.linspace(-0.6, 0.6, 25)
_SHIFT_PRIOR_STD = 0.2


def compute_shift_log_likelihood(loo_scores: LooScores, selection: Selection) -> Array:
    """Return the log likelihood of the labels, for each threshold offset in `_SHIFTS`.

    The offset is added to the threshold of the classifier `selection`. Both classes have equal
    weight.
    """
    margins = loo_scores.scores[selection.pair_index] @ selection.coefficients - selection.threshold
    log_odds = selection.slope * compress_margins(margins[:, None] - _SHIFTS)
    class_means = [
        log_expit(label * log_odds[rows]).mean(axis=0)
        for label, rows in zip(LABELS, loo_scores.class_slices, strict=True)
    ]
    return np.sum(class_means, axis=0) * 2 / (1 / loo_scores.counts).sum()


def estimate_threshold_shifts(log_likelihoods: Sequence[Array], signs: Array) -> Array:
    """Return the posterior mean of the offset to add to each task's decision threshold.

    `log_likelihoods` [task][offset] are at the offsets `_SHIFTS`. The other tasks determine a
    task's prior, with the offset negated where `signs` is -1 (reversed labels).
    """
    aligned = np.where(signs[:, None] > 0, log_likelihoods, np.flip(log_likelihoods, axis=1))
    base_priors = np.broadcast_to(-((_SHIFTS / _SHIFT_PRIOR_STD) ** 2) / 2, aligned.shape)
    prior_means = (
        compute_softmax(compute_hierarchical_priors(base_priors, aligned), axis=1) @ _SHIFTS
    )
    log_priors = -(((_SHIFTS - prior_means[:, None]) / _SHIFT_PRIOR_STD) ** 2) / 2
    return signs * (compute_softmax(log_priors + aligned, axis=1) @ _SHIFTS)
