"""The stopping rule, which decides how many seeds a setting needs for a target standard error.

The seed count is the first in a fixed sequence at which every standard error is at most the study's
`precision`. It therefore depends only on the study, and not on how many seeds are already stored.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from mtlsim.core.arrays import Array
from mtlsim.statistics.precision import MIN_PRECISION_SEED_COUNT
from mtlsim.study.spec import Precision

_GROWTH_FACTOR = 1.15  # between successive candidate seed counts


class SeedCountEstimate(NamedTuple):
    # The final count if `converged`, or else how many seeds to compute before estimating again.
    seed_count: int
    converged: bool
    # A prediction of the final count, from the variance of the seeds so far.
    expected_seed_count: int | None = None


def iter_candidate_seed_counts(max_seed_count: int) -> Iterator[int]:
    count = MIN_PRECISION_SEED_COUNT
    while count < max_seed_count:
        yield count
        count = math.ceil(count * _GROWTH_FACTOR)
    yield max_seed_count


def compute_required_seed_count(precision_target: Precision, variance: float) -> int:
    """Return the seed count at which a mean reaches the standard error in `precision_target`.

    `variance` is that of one seed's value. The count is rounded up to the next one that
    `iter_candidate_seed_counts` yields, and is at most `precision_target.most`.
    """
    min_count = variance / precision_target.precision**2
    candidates = iter_candidate_seed_counts(precision_target.most)
    return next((count for count in candidates if count >= min_count), precision_target.most)


class RunningVariance:
    """The variance across seeds of each of several quantities, accumulated in batches.

    A batch is an array [seed, quantity]. Entries that are not finite are skipped.
    """

    def __init__(self, batches: Iterable[Array] = ()) -> None:
        self._seed_count = 0
        self._counts = self._sums = self._sums_of_squares = np.zeros(1)
        self._origin = np.full(1, np.nan)
        for batch in batches:
            self.add_batch(batch)

    def add_batch(self, values: Array) -> None:
        is_present = np.isfinite(values)
        # Subtract each column's first finite entry, to avoid cancellation in the variance.
        first_values = values[is_present.argmax(axis=0), np.arange(values.shape[1])]
        self._origin = np.where(np.isfinite(self._origin), self._origin, first_values)
        shifted = np.subtract(values, self._origin, out=np.zeros(values.shape), where=is_present)
        self._seed_count += len(values)
        self._counts = self._counts + is_present.sum(axis=0)
        self._sums = self._sums + shifted.sum(axis=0)
        self._sums_of_squares = self._sums_of_squares + np.square(shifted).sum(axis=0)

    def compute_max_variance(self, precision: float) -> float:
        """Return the maximum over the quantities of (standard error of the mean)^2 * seed count.

        Without NaN entries, that is the largest variance. A quantity that is always NaN is skipped.
        If a quantity has fewer than MIN_PRECISION_SEED_COUNT finite entries, its variance is raised
        to at least MIN_PRECISION_SEED_COUNT * `precision`^2, so that it does not yet meet the
        target standard error, `precision`.
        """
        counts = np.maximum(self._counts, 1)
        variances = (self._sums_of_squares - self._sums**2 / counts) / np.maximum(counts - 1, 1)
        variances = np.where(
            counts < MIN_PRECISION_SEED_COUNT,
            np.maximum(variances, MIN_PRECISION_SEED_COUNT * precision**2),
            variances,
        )
        return float(
            np.max(variances * (self._seed_count / counts), initial=0, where=self._counts > 0)
        )


class LearnerErrors(NamedTuple):
    """Access to the stored test errors of the compared learners, each at its best parameters.

    Which parameters are best depends on the seeds, so the errors are read again for each seed
    count.
    """

    stored_seed_count: int  # seeds 0 to stored_seed_count - 1 are stored for every learner
    # Takes a seed count, and returns each learner's errors in batches of shape [seed, quantity].
    read_errors: Callable[[int], Iterable[Iterable[Array]]]

    def compute_max_variance(self, seed_count: int, precision: float) -> float:
        variances = map(RunningVariance, self.read_errors(seed_count))
        return max(variance.compute_max_variance(precision) for variance in variances)


def estimate_seed_count(
    precision_target: Precision,
    stored_seed_count: int,
    read_values: Callable[[range], Array],
    learner_errors: LearnerErrors | None = None,
) -> SeedCountEstimate:
    """Estimate how many seeds bring every standard error down to `precision_target`.

    The estimate uses seeds 0 to `stored_seed_count` - 1. `read_values` takes a range of seeds, and
    returns the monitored quantities as an array [seed, quantity]. The learners' test errors, which
    `learner_errors` reads, must reach the same standard error.
    """
    precision, max_count = precision_target.precision, precision_target.most
    candidates = list(iter_candidate_seed_counts(max_count))
    stored_candidates = [count for count in candidates if count <= stored_seed_count]
    if not stored_candidates:
        return SeedCountEstimate(candidates[0], False)
    read_count, variance, running_variance = 0, math.nan, RunningVariance()
    for count in stored_candidates:
        running_variance.add_batch(read_values(range(read_count, count)))
        read_count, variance = count, running_variance.compute_max_variance(precision)
        max_variance = math.inf if count == max_count else count * precision**2
        # The learners' errors are slow to read, so read them only where they affect the result.
        is_decisive = variance <= max_variance or count == stored_candidates[-1]
        if learner_errors and count < max_count and is_decisive:
            if count <= learner_errors.stored_seed_count:
                variance = max(variance, learner_errors.compute_max_variance(count, precision))
            # Only a newly added learner lacks results, and it needs at least `count` seeds.
            elif variance <= max_variance:
                return SeedCountEstimate(count, False, count)
        if variance <= max_variance:
            return SeedCountEstimate(count, True, count)
    # Each round of extra seeds may wait in a cluster's queue, so request nearly the whole predicted
    # seed count at once. To avoid overshooting, predict it from the variance minus about one
    # standard error of that variance.
    next_candidate = candidates[len(stored_candidates)]
    low_variance = (1 - 1 / math.sqrt(read_count)) * variance
    next_count = max(next_candidate, compute_required_seed_count(precision_target, low_variance))
    expected_count = max(next_candidate, compute_required_seed_count(precision_target, variance))
    return SeedCountEstimate(next_count, False, expected_count)
