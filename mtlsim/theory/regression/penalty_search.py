"""The search for the ridge penalty with the lowest predicted MSE, for many problems at once."""

from collections.abc import Callable

import numpy as np

from mtlsim.core.arrays import Array

# The search stops when the MSE at both ends of the bracket is within this fraction of the lowest.
# Near a quadratic minimum, the lowest is then within a quarter of that of the true minimum.
_TOLERANCE = 1e-3
_MAX_ITERATIONS = 16
# How far the search may go below the smallest candidate, in decades. Without noise, the MSE can
# fall all the way to a zero penalty.
_MAX_EXTRA_DECADES = 6


def minimise_error(
    predict_errors: Callable[[Array], Array], candidates: Array
) -> tuple[Array, Array]:
    """Return each problem's best penalty and its MSE, by bisection around the best candidate.

    `predict_errors` maps penalties [trial, problem] to MSEs of that shape. It returns NaN where it
    fails, and for a NaN penalty, which marks an entry to skip. `candidates` [trial, problem] holds
    the initial penalties. A problem's result does not depend on the other problems.
    """
    logs, errors = np.log10(candidates), predict_errors(candidates)
    min_log = np.nanmin(logs, axis=0) - _MAX_EXTRA_DECADES
    for _ in range(_MAX_ITERATIONS):
        best_log, best_error = _find_best_trial(logs, errors)
        proposals = np.full((2, len(best_log)), np.nan)
        is_pending = np.zeros(len(best_log), bool)
        for proposal, sign in zip(proposals, (-1, 1), strict=True):
            offsets = sign * (logs - best_log)
            distances = np.where(offsets > 0, offsets, np.inf)
            distance = distances.min(axis=0)
            neighbour_error = errors[distances.argmin(axis=0), np.arange(len(distance))]
            has_neighbour = np.isfinite(distance)
            is_pending |= has_neighbour & (neighbour_error > best_error * (1 + _TOLERANCE))
            # Without a neighbour, extend the range downwards by a decade. The largest candidate
            # already makes the weights negligible.
            extension = np.where((sign < 0) & (best_log > min_log), best_log - 1, np.nan)
            proposal[:] = np.where(has_neighbour, best_log + sign * distance / 2, extension)
        if not is_pending.any():
            break
        proposals[:, ~is_pending] = np.nan
        logs = np.concatenate([logs, proposals])
        errors = np.concatenate([errors, predict_errors(10**proposals)])
    best_log, best_error = _find_best_trial(logs, errors)
    return 10**best_log, best_error


def _find_best_trial(logs: Array, errors: Array) -> tuple[Array, Array]:
    """Return the log penalty and the MSE of each problem's best trial, or NaN if all failed."""
    # Among MSEs that are equal up to rounding, take the largest penalty, which is the most stable.
    is_best = errors <= np.fmin.reduce(errors, axis=0) * (1 + 1e-9)
    index = np.where(is_best, logs, -np.inf).argmax(axis=0), np.arange(logs.shape[1])
    return np.where(is_best.any(axis=0), logs[index], np.nan), errors[index]
