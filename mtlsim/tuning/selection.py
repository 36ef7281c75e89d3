"""Selection of one task's (lambda, gamma) pair, labels and threshold from leave-one-out scores.

With few samples, the pair with the lowest estimated error is mostly determined by sampling error.
So the pairs' scores are averaged with their posterior probabilities, and the selected pair is the
one whose scores correlate best with that average.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.problem import LABELS
from mtlsim.theory import Prediction
from mtlsim.tuning.fold_moments import FoldMoments
from mtlsim.tuning.leave_one_out import MAX_SEPARATION, LooScores
from mtlsim.tuning.log_space import compute_softmax
from mtlsim.tuning.signal_noise import SignalNoiseEstimate
from mtlsim.tuning.stacking import compute_quadratic_form, stack_directions

# A (lambda, gamma) pair can be selected only if its posterior probability is at least this fraction
# of the largest one.
_MIN_RELATIVE_POSTERIOR = 1e-3


@dataclass(frozen=True)
class Selection:
    """One task's selected (lambda, gamma) pair and classifier, and the statistics of all pairs."""

    pair_index: int
    # The classifier's coefficient for each task's weight vector, scaled so that its scores have
    # unit within-class variance.
    coefficients: Array
    mean_scores: Array  # [label], the class means of the leave-one-out scores
    slope: float  # the posterior mean of the log odds per standard deviation of the score
    threshold: float  # relative to LooScores.centre_scores, like LooScores.scores
    errors: Array  # [pair], the balanced error of Gaussian scores with the leave-one-out moments
    posterior: Array  # [pair], probabilities that sum to 1
    log_evidence: Array  # [relation, pair]


@dataclass(frozen=True)
class FixedParameters:
    """The parameters that the user has fixed. None and False mean that a parameter is tuned."""

    lam: float | None = None
    gamma: float | None = None
    plain_labels: bool = False
    zero_threshold: bool = False


def select_per_fold(
    loo_scores: LooScores,
    log_prior: Array,
    estimate: SignalNoiseEstimate | None,
    fixed: FixedParameters,
) -> list[Selection]:
    """Select a (lambda, gamma) pair and classifier from each fold's training samples.

    `log_prior` has the shape [relation, fold, pair], where a relation is a hypothesis about the
    other tasks, such as similar or opposed. `estimate` is None if the labels are fixed at +1 and
    -1.
    """
    fold_moments = FoldMoments(loo_scores)
    means, class_covariances = fold_moments.means, fold_moments.covariances
    mean_differences = means[:, :, 0] - means[:, :, 1]
    covariance = class_covariances.mean(axis=2)
    stds = loo_scores.compute_stds(mean_differences, np.einsum("...ii->...i", covariance))
    stacking = stack_directions(
        mean_differences / stds,
        covariance / stds[..., None, :] / stds[..., None],
        loo_scores.default_coefficients * stds,
        (1 / fold_moments.counts).sum(axis=1),
        estimate,
    )
    log_evidence, log_prior = stacking.log_evidence, log_prior + stacking.log_agreement
    relation_posterior = compute_softmax(log_evidence + log_prior, axis=0)
    standardised = (relation_posterior[..., None] * stacking.coefficients).sum(axis=0)
    if not fixed.plain_labels:
        standardised[standardised * loo_scores.sign_constraint < 0] = 0
        # Zero the coefficient of another task's weight vector if its scores on this task vary only
        # by rounding error, as when it uses only features that are constant here.
        standardised[..., 1:] *= (stds > loo_scores.rounding_error)[..., 1:]

    coefficients = standardised / stds
    min_std = np.linalg.norm(standardised, axis=-1, keepdims=True) / MAX_SEPARATION
    variances = compute_quadratic_form(class_covariances, coefficients[:, :, None])
    variances = np.maximum(variances, min_std**2)
    moments = Prediction(np.matvec(means, coefficients), np.sqrt(variances))
    thresholds = moments.midpoint
    if fixed.zero_threshold:
        thresholds = -np.vecdot(loo_scores.centre_scores, coefficients)
        at_midpoint = _compute_equivalent_separation(moments, moments.midpoint)
        at_zero = _compute_equivalent_separation(moments, thresholds)
        loss = np.maximum(at_midpoint**2 - at_zero**2, 0)
        log_evidence = log_evidence - loss / (2 * stacking.noise_variance)

    posterior = compute_softmax(log_evidence + log_prior, axis=(0, 2)).sum(axis=0)
    score_stds = np.sqrt(variances.mean(axis=-1))
    errors = moments.error(thresholds)
    coefficients, thresholds = coefficients / score_stds[..., None], thresholds / score_stds
    pair_indices = _select_consensus_pairs(fold_moments, coefficients, posterior)
    return [
        Selection(
            pair_index=pair,
            coefficients=coefficients[fold, pair],
            mean_scores=moments.mean[fold, pair] / score_stds[fold, pair],
            slope=posterior[fold] @ score_stds[fold],
            threshold=thresholds[fold, pair],
            errors=errors[fold],
            posterior=posterior[fold],
            log_evidence=log_evidence[:, fold],
        )
        for fold, pair in enumerate(pair_indices.tolist())
    ]


def _select_consensus_pairs(
    fold_moments: FoldMoments, coefficients: Array, posterior: Array
) -> IntegerArray:
    """Return, for each fold, the index of the (lambda, gamma) pair with the most typical scores.

    Those scores correlate best with the mean of all pairs' scores, weighted by `posterior` [fold,
    pair]. `coefficients` [fold, pair, direction] must give scores of unit variance. Otherwise a
    pair whose class separation is overestimated by chance would dominate the mean.
    """
    covariances = fold_moments.compute_covariances_with(posterior[..., None] * coefficients)
    similarity = np.vecdot(coefficients, covariances)
    # With one feature, all (lambda, gamma) pairs are equally similar to the average. Break such
    # ties by posterior probability, so that rounding error does not decide.
    similarity += 1e-6 * posterior
    similarity[posterior < _MIN_RELATIVE_POSTERIOR * posterior.max(axis=1, keepdims=True)] = -np.inf
    return similarity.argmax(axis=1)


def _compute_equivalent_separation(moments: Prediction, thresholds: Array) -> Array:
    """Return the distance between the means of two unit-variance Gaussians with a given error.

    That error is the balanced error at `thresholds` of Gaussian scores with the class means and
    standard deviations in `moments`.
    """
    margins = LABELS * (moments.mean - thresholds[..., None]) / moments.std
    # Logarithms keep very small errors from underflowing.
    log_error = np.logaddexp.reduce(log_ndtr(-margins), axis=-1) - np.log(2)
    return -2 * ndtri_exp(np.minimum(log_error, np.log(0.5)))
