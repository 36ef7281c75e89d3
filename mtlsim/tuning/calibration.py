"""Calibration of probabilities on the out-of-fold margins.

The log odds of class +1 are the log ratio of the task's class counts, plus a slope times the
margin. Each side of the threshold has its own slope, because the classes' variances may differ. The
link is either linear or compressed, because a linear link is overconfident on heavy-tailed scores.
A few samples cannot determine these parameters, so the tasks share a hierarchical prior, and the
probability is averaged over the posterior. Averaging the slope instead would be overconfident
whenever the samples are well separated by chance.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from mtlsim.core.arrays import Array
from mtlsim.problem import LABELS
from mtlsim.tuning.hierarchical_prior import compute_hierarchical_priors
from mtlsim.tuning.log_space import compute_log_softmax, compute_softmax
from mtlsim.tuning.out_of_fold import OutOfFoldMargins
from mtlsim.tuning.scorer import KNOTS

# Candidate slopes of the log odds as a function of the margin. For Gaussian classes, the slope
# equals the distance between their means in standard deviations.
_SLOPES = np.geomspace(0.02, 20, 41)
_SLOPE_PRIOR_SCALE = 3.0  # of the half-Cauchy prior on the slope
_LOG_SLOPE_RATIO_STD = 0.8  # the prior standard deviation of log(upper slope / lower slope)
# Factors for `compress_margins`. The log odds grow logarithmically above a margin of 1 / factor.
_COMPRESSIONS = (3.0, 16.0)
# The prior on the calibration slope (log odds per unit of margin) has a Gaussian peak at the slope
# that was estimated when the classifier was selected, `Selection.slope`.
_EXPECTED_LOG_SLOPE_STD = 0.35  # that peak's standard deviation, in log(slope)
# The factor by which the prior favours the expected calibration slope over distant slopes.
_EXPECTED_SLOPE_ODDS = 20
# The prior odds that the scores carry no information about the labels, and the typical calibration
# slope (log odds per unit of margin) in that case.
_NOISE_ODDS, _NOISE_SLOPE = 0.15, 0.2


def fit_calibration_curves(
    tasks: Sequence[OutOfFoldMargins], expected_slopes: Array | None
) -> Array:
    """Return each task's log likelihood ratio of class +1 to class -1, at the margins `KNOTS`.

    The result has the shape [task, knot]. `expected_slopes` [task] are the log odds per unit of
    margin that the selection step expects, or None if the labels are fixed at +1 and -1.
    """
    prior_log_odds = [np.log(len(task.margins[0]) / len(task.margins[1])) for task in tasks]
    log_evidence = np.array([*map(_compute_log_evidence, tasks, prior_log_odds, strict=True)])
    if expected_slopes is not None:
        # Tuning tends to select a classifier whose score variance is underestimated, which inflates
        # its expected slope. The out-of-fold margins then have a standard deviation above 1, so
        # divide by it.
        expected_slopes = expected_slopes / np.maximum([task.within_class_std for task in tasks], 1)
    log_priors = _compute_log_priors(log_evidence, expected_slopes)
    posterior = compute_softmax(log_priors + log_evidence, axis=(1, 2, 3))

    upper, lower = posterior.sum(axis=3)[:, :, None], posterior.sum(axis=2)[:, :, None]
    weights = np.where(KNOTS[:, None] > 0, upper, lower)  # [task, link, knot, slope]
    log_odds = _compute_log_ratios(KNOTS) + np.reshape(prior_log_odds, (-1, 1, 1, 1))
    positive, negative = (
        np.vecdot(weights, expit(label * log_odds)).sum(axis=1) for label in LABELS
    )
    curves = np.log(positive / negative)
    return curves - curves[:, KNOTS == 0]


def compress_margins(margins: Array, compression: float = _COMPRESSIONS[0]) -> Array:
    """Return the scaled arcsinh of `margins`, which maps -1, 0 and 1 to themselves."""
    return np.arcsinh(compression * margins) / np.arcsinh(compression)


def _compute_log_priors(log_evidence: Array, expected_slopes: Array | None) -> Array:
    """Return each task's log prior of its calibration curve, given the others' `log_evidence`.

    Both have the shape [task, link, upper slope, lower slope]. A curve maps a margin to log odds
    with a link function, times one slope above the threshold and another below it. The prior
    favours `expected_slopes` [task], if they are given.
    """
    log_slopes, axes = np.log(_SLOPES), (1, 2, 3)
    slope_prior = log_slopes - np.log(_SLOPE_PRIOR_SCALE**2 + _SLOPES**2)
    mean_log_slope = np.add.outer(log_slopes, log_slopes) / 2
    ratio_prior = -((np.subtract.outer(log_slopes, log_slopes) / _LOG_SLOPE_RATIO_STD) ** 2) / 2
    ratio_prior = np.broadcast_to(ratio_prior, log_evidence.shape)
    priors = ratio_prior + np.add.outer(slope_prior, slope_prior) / 2
    if expected_slopes is not None:
        deviations = mean_log_slope - np.log(expected_slopes)[:, None, None, None]
        peak = -((deviations / _EXPECTED_LOG_SLOPE_STD) ** 2) / 2
        priors = priors + np.logaddexp(peak, -np.log(_EXPECTED_SLOPE_ODDS))
    noise_prior = ratio_prior[:1] - (np.exp(mean_log_slope) / _NOISE_SLOPE) ** 2
    noise_prior = np.log(_NOISE_ODDS) + compute_log_softmax(noise_prior, axis=axes)
    priors = np.logaddexp(compute_log_softmax(priors, axis=axes), noise_prior)
    return compute_hierarchical_priors(priors, log_evidence)


def _compute_log_evidence(task: OutOfFoldMargins, prior_log_odds: float) -> Array:
    """Return the log likelihood [link, upper slope, lower slope] of the labels of `task`.

    The link maps a margin to log odds, with one slope above the threshold and another below it.
    """
    margins = np.concatenate(task.margins)
    y = np.repeat(LABELS, [*map(len, task.margins)])
    terms = -np.logaddexp(0, -y[:, None] * (_compute_log_ratios(margins) + prior_log_odds))
    return ((margins > 0) @ terms)[:, :, None] + ((margins <= 0) @ terms)[:, None]


def _compute_log_ratios(margins: Array) -> Array:
    """Return the log likelihood ratios [link, margin, slope] that the model gives to `margins`.

    A link is the identity or an arcsinh compression, which is multiplied by each of `_SLOPES`.
    """
    compressed = [compress_margins(margins, compression) for compression in _COMPRESSIONS]
    return np.stack([margins, *compressed])[..., None] * _SLOPES
