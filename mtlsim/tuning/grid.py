"""The candidate (lambda, gamma) pairs, which span the spectrum of the data, and their priors.

With k tasks, a pair is equivalent to two values. Its penalty is the regularisation that one task
would have if the others had no samples, k p lambda / (gamma (k + lambda)). Its sharing odds,
lambda / k, are the ratio of the shared to the task-specific part of that task's weights.
"""

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.problem import Hyperparameters
from mtlsim.tuning.scatter import Scatter

# Candidate values of lambda / task count, the ratio of shared to task-specific weights. The last
# value gives all tasks the same weights. For that to hold at every candidate ridge penalty, it must
# exceed the largest ratio of a scatter eigenvalue to a penalty, 1e11.
SHARING_ODDS = 10.0 ** np.array([-3, -1.5, -0.75, 0, 0.75, 1.5, 12])
# Candidate ridge penalties, in powers of 10 below the scatter matrices' largest eigenvalue.
# They are evenly spaced, because features in different units can put the optimum anywhere.
# Smaller penalties lose too much precision.
_PENALTY_DECADES = np.linspace(-1, 11, 21)
# Relative eigenvalues below this are rounding errors, from constant or duplicated features.
_RANK_TOLERANCE = 1e-13
# The mode of the prior on the ridge penalty, divided by the trace of the features' covariance.
_TYPICAL_PENALTY_PER_TRACE = 1.5
_PRIOR_SCALE_DECADES = 0.7  # the scale of the prior on log10(ridge penalty)
# The prior does not disfavour a small ridge penalty while the rows' mean leverage h has odds h / (1
# - h) below this value.
_NEGLIGIBLE_LEVERAGE_ODDS = 0.05
# The prior on lambda is proportional to this power of lambda / task count.
_SHARING_PRIOR_EXPONENT = 0.25
# In the prior on lambda, lambda / task count is clipped to between 1 / this value and this value.
_MAX_PRIOR_SHARING_ODDS = 2000
# The (lambda, gamma) grid is pruned for speed if both the number of features and the number of rows
# outside the largest task reach this value.
_MIN_WIDE_RANK = 500


def build_candidates(scatter: Scatter, lam: float | None, gamma: float | None) -> Hyperparameters:
    """Return the candidate (lambda, gamma) pairs. `lam` and `gamma` are each fixed unless None."""
    if gamma is not None:
        return Hyperparameters.grid(_build_lams(scatter, gamma) if lam is None else lam, gamma)
    k = len(scatter.spectra)
    if lam is not None:
        lams = np.array([lam])
    elif k > 1:
        lams = k * SHARING_ODDS
    else:
        lams = np.ones(1)  # with one task, only the penalty matters, and gamma sets it
    mesh = np.meshgrid(lams, _build_penalties(scatter), indexing="ij")
    lams, penalties = (values.ravel() for values in mesh)
    return Hyperparameters(lams, k * scatter.p * lams / (penalties * (k + lams)))


def is_wide(row_counts: IntegerArray, p: int) -> bool:
    """Return whether there are too many features and rows to try every (lambda, gamma) pair.

    `p` is the number of features, and `row_counts` has each task's number of rows.
    """
    return min(p, int(row_counts.sum() - row_counts.max())) >= _MIN_WIDE_RANK


def prune_candidates(
    scatter: Scatter, pairs: Hyperparameters, single_task_penalties: Array
) -> Hyperparameters:
    """Return the (lambda, gamma) grid `pairs`, reduced to at most 12 pairs if `is_wide` holds.

    The reduced grid combines three values of lambda with the three ridge penalties nearest to the
    geometric mean of `single_task_penalties` [task], which were selected for each task alone. It
    adds up to three smaller penalties at the largest lambda, if all tasks together have enough rows
    for them.
    """
    row_counts, q = scatter.counts.sum(axis=1), scatter.mean_differences.shape[1]
    if not is_wide(row_counts, q):
        return pairs
    penalties = _build_penalties(scatter)
    mean_log_penalty = np.average(np.log(single_task_penalties), weights=row_counts)
    nearest = np.argsort(np.abs(np.log(penalties) - mean_log_penalty))[:3]
    indices = np.arange(len(pairs)).reshape(len(SHARING_ODDS), len(penalties))
    smaller = indices[-1, nearest.max() + 1 : _count_pooled_penalties(penalties, scatter) + 1]
    pooled = [segment[-1] for segment in np.array_split(smaller, 3) if segment.size]
    return pairs[np.array([*indices[1::2, np.sort(nearest)].flat, *pooled])]


def compute_penalty_log_prior(
    scatter: Scatter, pairs: Hyperparameters, task: int, leverage_odds: Array
) -> Array:
    """Return the unnormalised log prior of the ridge penalty of each (lambda, gamma) in `pairs`.

    It is a Student's t distribution in log(penalty), with its mode near the trace of the covariance
    of `task`. A few features of large variance can inflate that trace. So a penalty below the mode
    is disfavoured only as far as it overfits, as measured by `leverage_odds` [pair]: h / (1 - h),
    for the mean leverage h of the task's rows.
    """
    trace = scatter.spectra[task].eigenvalues.sum() / (scatter.counts[task].sum() - 2)
    if trace == 0:
        return np.zeros(len(pairs))
    penalties = pairs.compute_single_task_penalty(len(scatter.spectra), scatter.p)
    ratio = penalties / (_TYPICAL_PENALTY_PER_TRACE * trace)
    excess_leverage = np.clip(leverage_odds / _NEGLIGIBLE_LEVERAGE_ODDS, 1, None)
    decades = np.log10(np.maximum(ratio, np.minimum(1 / ratio, excess_leverage)))
    return -2 * np.log1p((decades / _PRIOR_SCALE_DECADES) ** 2 / 3)


def compute_sharing_log_prior(pairs: Hyperparameters, task_count: int) -> Array:
    """Return the log of a prior over the (lambda, gamma) `pairs` that favours a large lambda.

    The prior has a mean of 1.
    """
    odds = np.clip(pairs.lam / task_count, 1 / _MAX_PRIOR_SHARING_ODDS, _MAX_PRIOR_SHARING_ODDS)
    prior = odds**_SHARING_PRIOR_EXPONENT
    return np.log(prior / prior.mean())


def _build_lams(scatter: Scatter, gamma: float) -> Array:
    """Return candidate lambdas for a fixed `gamma`.

    They span the range from separate to pooled tasks, and the useful range of ridge penalties.
    """
    sharing_lams = len(scatter.spectra) * np.append(np.logspace(-3, 3, 13), SHARING_ODDS[-1])
    penalty_lams = _build_penalties(scatter)[::-1] * gamma / scatter.p
    lams = np.concatenate([penalty_lams[penalty_lams < sharing_lams[0]], sharing_lams])
    # Drop the lambdas whose ridge penalty is below the smallest candidate penalty: they give the
    # same classifier with more rounding error. Always keep the four largest.
    return lams[lams >= min(penalty_lams[0], sharing_lams[-4])]


def _build_penalties(scatter: Scatter) -> Array:
    """Return descending ridge penalties that span the eigenvalues of the tasks' scatter matrices.

    The range extends lower if all tasks together have enough rows for smaller penalties.
    """
    eigenvalues = np.concatenate([spectrum.eigenvalues for spectrum in scatter.spectra])
    if not eigenvalues.any():
        # All rows of a class are equal, so all ridge penalties give proportional weight vectors.
        return np.array([np.vdot(scatter.mean_differences, scatter.mean_differences) or 1.0])
    penalties = eigenvalues.max() * 10**-_PENALTY_DECADES
    task_specific_count = _count_effective_penalties(penalties, eigenvalues)
    return penalties[: max(task_specific_count, _count_pooled_penalties(penalties, scatter)) + 1]


def _count_effective_penalties(penalties: Array, eigenvalues: Array) -> int:
    """Return how many `penalties` exceed half of the smallest non-zero value in `eigenvalues`."""
    is_nonzero = eigenvalues > _RANK_TOLERANCE * eigenvalues.max()
    return int(np.count_nonzero(penalties > eigenvalues.min(where=is_nonzero, initial=np.inf) / 2))


def _count_pooled_penalties(penalties: Array, scatter: Scatter) -> int:
    """Return how many of the descending ridge `penalties` suit one fit to the rows of all tasks.

    A penalty counts if it keeps the rows' mean leverage below 0.4, which limits overfitting, and
    exceeds half of the smallest non-zero eigenvalue of the summed scatter matrices.
    """
    eigenvalues = scatter.pooled_eigenvalues
    degrees_of_freedom = scatter.counts.sum() - scatter.counts.size
    leverage = (eigenvalues / (eigenvalues + penalties[:, None])).sum(axis=1) / degrees_of_freedom
    max_leverage = 1 / (1 + _TYPICAL_PENALTY_PER_TRACE)
    return _count_effective_penalties(penalties[leverage < max_leverage], eigenvalues)
