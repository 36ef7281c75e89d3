"""Bayesian stacking of the tasks' directions at each pair, and the evidence for that pair.

Scale each direction's leave-one-out scores to unit within-class variance. Let R be their
correlation matrix and z the differences of their class means. The best coefficients of the
directions, which give the optimal labels, are the b with E[z] = R b. The distribution of z is
approximately N(R b, noise_variance (R + c e e')), where e indicates the target task's direction and
c is `_LOO_DEPENDENCE`. A Gaussian prior on b then gives its posterior mean and the marginal
likelihood in closed form.

There is one prior for each relation that the source tasks may have to the target task. Let the
target's true difference of class means have length D, cosine q with the target's direction and
cosine t with the sources' direction. If the errors of those directions are orthogonal, their best
coefficients are

    D q (1 - t^2) / (1 - q^2 t^2)     and     D t (1 - q^2) / (1 - q^2 t^2)

So the prior mean is small for the direction of a target with few samples, and for that of a source
that cannot predict its own labels. The last relation, "default", is the one that the learner
assumes with the labels +1 and -1. It leaves only the length of b unknown.

R is also evidence about the relation, because the target's and the sources' directions have the
expected correlation q t.
"""

from dataclasses import dataclass

import numpy as np

from mtlsim.core.arrays import Array
from mtlsim.core.linalg import add_to_diagonal
from mtlsim.tuning.groups import Mask
from mtlsim.tuning.log_space import compute_log_sum
from mtlsim.tuning.signal_noise import SignalNoiseEstimate
from mtlsim.tuning.small_systems import solve_small_systems

# For each relation between tasks, the prior mean and standard deviation of the cosine between the
# target's and the sources' true differences of class means.
_RELATION_COSINES = np.array(
    [
        [0.0, 1e-4],  # unrelated
        [0.9, 0.1],  # similar
        [-0.9, 0.1],  # opposed
        [0.3, 0.5],  # mixed: the cosine (task similarity) varies between the source tasks
    ]
)
_SIMILAR = 1  # the row of _RELATION_COSINES for similar tasks, which the labels +1 and -1 assume
# The prior odds that the source tasks are unrelated, similar, opposed or mixed, and that the
# default labels +1 and -1 are optimal. Opposed labels are rare.
RELATION_ODDS = np.array([3, 4, 1, 2, 8])
# The prior standard deviation of the coefficient of a task's weight vector, divided by its mean.
_RELATIVE_PRIOR_STD = 0.3
# A task's leave-one-out scores are dependent, because each sample trains the others' classifiers.
# That inflates the variance of their class mean difference by a fraction between 0 (well separated
# classes) and 1 (identical classes). This is the fraction assumed for every task.
_LOO_DEPENDENCE = 0.4
# The prior odds that the correlation between the target's and the sources' scores says nothing
# about how the tasks are related, for example due to heavy tails.
_OUTLIER_ODDS = 0.25


@dataclass(frozen=True)
class Stacking:
    """The posterior of the coefficients that combine the tasks' directions (weight vectors).

    There is one for each relation between the tasks (such as similar or opposed), each fold and
    each (lambda, gamma) pair.
    """

    # The posterior mean coefficient of each task's weight vector, as [relation between tasks, fold,
    # (lambda, gamma) pair, weight vector].
    coefficients: Array
    log_evidence: Array  # [relation, fold, pair]
    noise_variance: Array  # [fold, 1]
    # The log likelihood of the correlation between the target's and the sources' scores. It is not
    # in log_evidence, which is pooled over tasks and would count the same correlation repeatedly.
    log_agreement: Array | float


def stack_directions(
    z: Array,
    correlation: Array,
    default_coefficients: Array,
    sampling_variance: Array,
    estimate: SignalNoiseEstimate | None,
) -> Stacking:
    """Return the posterior of the coefficients that combine the tasks' directions (weight vectors).

    `z` [fold, (lambda, gamma) pair, direction] are the standardised differences of the scores'
    class means, with the target task first, and `correlation` is that of the scores.
    `default_coefficients` are those of the labels +1 and -1. If `estimate` is None, the result is a
    multiple of them. `sampling_variance` [fold] is the sum of the target's reciprocal class counts.
    """
    sampling_variance, R = sampling_variance[:, None, None], correlation.copy()
    np.einsum("...ii->...i", R)[...] = 1
    default_variance = np.maximum(
        compute_quadratic_form(R, default_coefficients),
        1e-12 * np.vecdot(default_coefficients, default_coefficients),
    )
    default = default_coefficients / np.sqrt(default_variance)[..., None]
    default_z = np.vecdot(z, default)[..., None]
    # The coefficients' priors scale with the largest standardised distance between the classes'
    # mean scores, over all (lambda, gamma) pairs.
    best_z = default_z if estimate is None else np.maximum(default_z, z[..., :1])
    separation = np.sqrt(best_z.max(axis=1, keepdims=True).clip(min=0) ** 2 + sampling_variance)
    noise_variance = _compute_noise_variance(sampling_variance, separation)

    posteriors = []
    log_agreement: Array | float = 0.0
    if estimate is not None:
        R = _shrink_correlation(R, sampling_variance)
        prior_mean, prior_variance = _compute_coefficient_priors(estimate, separation)
        linear, precision = _compute_likelihood_terms(z, R, noise_variance)
        posteriors.append(_compute_posterior(linear, precision, prior_mean, prior_variance))
        log_agreement = _compute_log_agreement(estimate, R, sampling_variance[..., 0])
        separation = _limit_default_separation(separation, R, prior_mean[_SIMILAR])
    default_noise = noise_variance * (1 + _LOO_DEPENDENCE * default[..., :1] ** 2)
    length, default_evidence = _compute_posterior(
        default_z / default_noise,
        1 / default_noise[..., None],
        separation[None],
        (_RELATIVE_PRIOR_STD * separation[None]) ** 2,
    )
    posteriors.append((length * default, default_evidence))
    coefficients, log_evidence = map(np.concatenate, zip(*posteriors, strict=True))
    return Stacking(coefficients, log_evidence, noise_variance[..., 0], log_agreement)


def compute_quadratic_form(matrices: Array, vectors: Array) -> Array:
    return np.vecdot(np.matvec(matrices, vectors), vectors)


def _compute_noise_variance(sampling_variance: Array, separation: Array) -> Array:
    """Return the sampling variance of a standardised difference of class means near `separation`.

    It includes the error of the standard deviation that scales the difference.
    """
    return sampling_variance * (1 + separation**2 / 4)


def _shrink_correlation(R: Array, sampling_variance: Array) -> Array:
    """Shrink the correlation matrix `R` towards the identity, more so with few samples."""
    shrunk = R / (1 + (R.shape[-1] - 2) * sampling_variance[..., None])
    np.einsum("...ii->...i", shrunk)[...] = 1
    return shrunk


def _limit_default_separation(separation: Array, R: Array, similar_mean: Array) -> Array:
    """Return the prior class separation for the labels +1 and -1: `separation`, with a limit.

    A separation is the standardised distance between the classes' mean scores. The limit is the
    separation of the best combination of the tasks' weight vectors if the tasks are similar.
    `similar_mean` has that combination's expected coefficients, and `R` is the correlation matrix
    of the vectors' scores.
    """
    return np.minimum(separation, np.sqrt(compute_quadratic_form(R, similar_mean))[..., None])


def _select_signal(has_equal_signal: Mask, mean_signal: Array, target_signal: Array) -> Array:
    """Return the tasks' `mean_signal` where `has_equal_signal`, and `target_signal` elsewhere."""
    return np.where(has_equal_signal, mean_signal, target_signal)


def _compute_coefficient_priors(
    estimate: SignalNoiseEstimate, separation: Array
) -> tuple[Array, Array]:
    """Return the prior means and variances of the coefficients of the tasks' weight vectors.

    Each is [relation, fold, (lambda, gamma) pair, direction], for the relations between tasks in
    `_RELATION_COSINES`. `separation` is the observed standardised distance between class means.
    """
    cosine, cosine_std = _RELATION_COSINES.T[..., None, None, None]
    noise, quality = estimate.noise[..., None], estimate.source_quality
    t2 = (cosine**2 + cosine_std**2) * np.vecdot(quality, quality)[..., None]
    # The signal is the squared distance between the true class means. Similar or opposed tasks
    # share the mean signal. Otherwise, solve signal / sqrt(signal + noise) = separation.
    target_signal = separation**2 / 2 + separation * np.sqrt(separation**2 / 4 + noise)
    signal = _select_signal(np.abs(cosine) > cosine_std, estimate.signal[..., None], target_signal)

    q2 = signal / (signal + noise)
    scale = np.sqrt(signal) / (1 - q2 * t2)
    target = scale * np.sqrt(q2) * (1 - t2)
    sources = scale * noise / (signal + noise) * quality
    means = target, sources * cosine
    stds = (
        _RELATIVE_PRIOR_STD * target,
        sources * np.hypot(_RELATIVE_PRIOR_STD * cosine, cosine_std),
    )
    return np.concatenate(means, axis=-1), np.concatenate(stds, axis=-1) ** 2


def _compute_log_agreement(
    estimate: SignalNoiseEstimate, R: Array, sampling_variance: Array
) -> Array:
    """Return the log likelihood [relation, fold, pair] of the target-source correlation in `R`.

    The likelihood is divided by its prior mean over the relations, so that it changes the odds of
    the relations but not those of the pairs. `R` is the correlation matrix of the scores along each
    task's weight vector. A relation is a hypothesis such as similar or opposed tasks, and a pair is
    a (lambda, gamma) candidate.
    """
    cosines = np.vstack([_RELATION_COSINES, _RELATION_COSINES[_SIMILAR]])
    cosine, cosine_std = cosines.T[..., None, None]
    quality = estimate.source_quality
    source_std = np.sqrt(compute_quadratic_form(R[..., 1:, 1:], quality))
    observed = np.vecdot(R[..., 0, 1:], quality) / source_std
    q2 = estimate.signal / (estimate.signal + estimate.noise)
    max_correlation = np.sqrt(q2 * np.vecdot(quality, quality))
    expected = max_correlation * cosine
    variance = sampling_variance / 4 * (1 - expected**2) ** 2 + (max_correlation * cosine_std) ** 2
    log_likelihood = -((observed - expected) ** 2 / variance + np.log(variance)) / 2
    log_prior = np.log(RELATION_ODDS / RELATION_ODDS.sum())[:, None, None]
    log_likelihood -= compute_log_sum(log_likelihood + log_prior, axis=0)
    return np.logaddexp(log_likelihood, np.log(_OUTLIER_ODDS))


def _compute_likelihood_terms(z: Array, R: Array, noise_variance: Array) -> tuple[Array, Array]:
    """Return the linear term R C^-1 z and precision R C^-1 R of the coefficients' log likelihood.

    `z` are the standardised differences of class means, C is their covariance, and `R` is the
    correlation matrix of the scores.
    """
    e = np.eye(z.shape[-1])[0]
    dependence = _LOO_DEPENDENCE * np.diag(e)
    u = _LOO_DEPENDENCE * solve_small_systems(R + dependence, np.broadcast_to(e, z.shape))[0]
    linear = z - e * np.vecdot(u, z)[..., None]
    precision = R - dependence * (1 - u[..., :1, None])
    return linear / noise_variance, precision / noise_variance[..., None]


def _compute_posterior(
    linear: Array, precision: Array, prior_mean: Array, prior_variance: Array
) -> tuple[Array, Array]:
    """Return the posterior mean of the coefficients b and the log marginal likelihood.

    The prior is a diagonal Gaussian, and the log likelihood is b . `linear` - b' `precision` b / 2.
    """
    precision = np.tile(precision, (len(prior_mean), 1, 1, 1, 1))
    precision = add_to_diagonal(precision, 1 / prior_variance)
    linear = linear + prior_mean / prior_variance
    b, pivots = solve_small_systems(precision, linear)
    log_determinant = np.log(pivots * prior_variance).sum(axis=-1)
    prior_term = np.vecdot(prior_mean, prior_mean / prior_variance)
    log_evidence = (np.vecdot(b, linear) - prior_term - log_determinant) / 2
    # Keep the coefficient of the target task's own weight vector (index 0) positive.
    b[..., 0] = np.maximum(b[..., 0], 1e-3 * prior_mean[..., 0])
    return b, log_evidence
