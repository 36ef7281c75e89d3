"""A rank test of whether every call of a user's data function samples the same distribution.

If each call first draws its own mean or covariance, then the first and last rows of a call are
correlated across calls.
"""

import numpy as np

from mtlsim.core.arrays import Array

CALL_COUNT, ROWS_PER_CALL = 64, 128
# To detect a user's data function whose distribution changes between calls, this many rows from the
# start of each call's output are compared with as many from its end. The rows between are skipped,
# so that dependence between adjacent rows causes no false positive.
_END_ROW_COUNT = 48
# The z-scores above which a data function's distribution counts as changing between calls: for all
# features jointly, and for any one feature. Each has a false positive rate below 1e-6.
_JOINT_CRITICAL_Z, _SINGLE_FEATURE_CRITICAL_Z = 6.5, 6.4
_MAX_FEATURE_COUNT = 2048


def has_varying_population(calls: Array, rng: np.random.Generator) -> bool:
    """Return whether a data function samples a different distribution in each call.

    `calls` [call, row, feature] has the rows that each call returned.
    """
    calls = calls[..., :_MAX_FEATURE_COUNT]
    centred = calls - np.median(calls, axis=(0, 1))
    centred /= np.abs(centred).mean(axis=(0, 1)) + np.finfo(float).tiny
    # If the correlation between features changes from call to call, so does the spread of these
    # random projections, even when each feature's own mean and spread are fixed.
    projections = centred @ rng.standard_normal((calls.shape[-1], 16))
    return any(
        _are_ends_correlated(values, rng)
        for values in (centred, np.abs(centred), np.abs(projections))
    )


def _are_ends_correlated(values: Array, rng: np.random.Generator) -> bool:
    """Return whether the mean of a call's first rows correlates with that of its last rows.

    `values` [call, row, feature] are from repeated calls of a data function. The rank correlation
    across calls is near 0 if all calls sample one distribution.
    """
    first_ranks, last_ranks = (
        _compute_standardised_ranks(end.mean(axis=1), rng)
        for end in (values[:, :_END_ROW_COUNT], values[:, -_END_ROW_COUNT:])
    )
    similarities = first_ranks @ last_ranks.T
    joint_z = np.trace(similarities) / np.sqrt((similarities**2).sum() / len(similarities))
    single_feature_z = np.vecdot(first_ranks.T, last_ranks.T).max() / np.sqrt(len(similarities))
    return bool(joint_z > _JOINT_CRITICAL_Z or single_feature_z > _SINGLE_FEATURE_CRITICAL_Z)


def _compute_standardised_ranks(values: Array, rng: np.random.Generator) -> Array:
    """Return the standardised ranks of `values` [call, feature] along the first axis.

    Ties are broken randomly by `rng`. Ranks make the correlation test distribution-free.
    """
    ranks = np.lexsort((rng.random(values.shape), values), axis=0).argsort(axis=0)
    return (ranks - ranks.mean(axis=0)) / ranks.std(axis=0)
