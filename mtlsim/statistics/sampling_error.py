"""The sampling error of a mean: from the seeds, from a test set and from a finite data set.

A half-width is half the width of an interval outside which a mean differs significantly from its
expectation. A pool is a finite data set that every seed resamples.
"""

import json

import numpy as np
import xarray as xr
from scipy.special import ndtri, stdtrit

# The probability that sampling error alone makes any of a study's tests of one kind significant.
FAMILYWISE_ERROR_RATE = 0.05
MIN_VERDICT_SEED_COUNT = 4
# The variable of a task mean that counts its tasks, if their test samples are independent.
INDEPENDENT_TASK_COUNT = "n_independent_tasks"


def drop_unused_coordinates(summary: xr.Dataset) -> xr.Dataset:
    """Return `summary` with only the coordinates that the verdicts depend on.

    For a small grid, aligning coordinates takes far longer than the arithmetic itself.
    """
    return summary.drop_vars({*summary.coords} - {"tasks", "test_size"})


def compute_t_half_width(
    mcse: xr.DataArray, seed_count: xr.DataArray, comparison_count: int = 1
) -> xr.DataArray:
    """Return the half-width of a Student-t interval for a mean with standard error `mcse`.

    It has Bonferroni's correction for `comparison_count` tests, valid under any correlation.
    """
    # `return_inverse` would argsort all the counts, which is several times slower.
    counts = seed_count.values
    unique_counts = np.unique(counts)
    tail_probability = _compute_tail_probability(comparison_count)
    quantiles = -stdtrit(np.maximum(unique_counts - 1, 1), tail_probability)
    return mcse * seed_count.copy(data=quantiles[np.searchsorted(unique_counts, counts)])


def compute_seed_half_width(
    summary: xr.Dataset, mcse: xr.DataArray, row_variance: xr.DataArray, comparison_count: int
) -> xr.DataArray:
    """Return the largest deviation of a mean over seeds that their sampling error can explain.

    `mcse` is the mean's standard error, and `comparison_count` the number of such tests.
    `row_variance` is a lower bound on the variance of one test sample's contribution. The result is
    NaN where `summary` has fewer than `MIN_VERDICT_SEED_COUNT` seeds.
    """
    reduced_dims = [dim for dim in summary.n_seeds.dims if dim not in mcse.dims]
    seed_count = summary.n_seeds.min(reduced_dims).clip(min=1)
    # Errors counted on a test set are discrete and can tie across seeds, which makes `mcse` too
    # small. So use at least the standard error that the test set's size implies.
    row_variance = row_variance / summary.get(INDEPENDENT_TASK_COUNT, 1)
    test_set_mcse = (row_variance * _compute_test_variance_factor(summary) / seed_count) ** 0.5
    mcse = np.maximum(mcse, test_set_mcse)
    # Test errors are right-skewed, so a small number of seeds tends to underestimate both their
    # mean and their standard deviation. Add the Cornish-Fisher term of the t statistic, at an
    # assumed skewness.
    normal_quantile = ndtri(_compute_tail_probability(comparison_count))
    skew_term = _estimate_skewness(summary) * (2 * normal_quantile**2 + 1) / (6 * seed_count**0.5)
    half_width = compute_t_half_width(mcse, seed_count, comparison_count) + skew_term * mcse
    return half_width.where(seed_count >= MIN_VERDICT_SEED_COUNT)


def compute_pool_half_width(
    summary: xr.Dataset, row_variance: xr.DataArray, comparison_count: int
) -> xr.DataArray:
    """Return the largest deviation of a mean that a data set's finite size can explain.

    Every seed resamples that data set (the pool), so more seeds do not reduce it. `row_variance` is
    the variance of one sample's contribution, and `comparison_count` the number of such tests. For
    generated data the result is 0.
    """
    variance = row_variance * _compute_variance_factor(_get_pool_sizes(summary))
    variance = variance / summary.get(INDEPENDENT_TASK_COUNT, 1)
    return -ndtri(_compute_tail_probability(comparison_count)) * variance**0.5


def _estimate_skewness(summary: xr.Dataset) -> xr.DataArray:
    """Return an assumed skewness of the errors over seeds: at least 2, as for an exponential.

    It grows as the smaller class shrinks, as a few training sets then give very large errors.
    """
    return 2 + 12 / summary.n_samples.min("label")


def _compute_tail_probability(comparison_count: int) -> float:
    """Return the probability in one tail of each of `comparison_count` two-sided tests."""
    return FAMILYWISE_ERROR_RATE / 2 / max(comparison_count, 1)


def _compute_variance_factor(class_sizes: xr.DataArray) -> xr.DataArray:
    """Return the variance of the average of the class means, for samples of unit variance."""
    return (1 / class_sizes).sum("label", skipna=False) / class_sizes.sizes["label"] ** 2


def _get_pool_sizes(summary: xr.Dataset) -> xr.DataArray:
    """Return the data set's sample count for each task and class; infinity for generated data.

    It is NaN if results from an older version do not record it, so that no test gives a verdict.
    """
    default_size = np.nan if summary.attrs.get("pool") else np.inf
    return summary.get("n_pool", xr.full_like(summary.n_samples, default_size, float))


def _compute_test_variance_factor(summary: xr.Dataset) -> xr.DataArray | float:
    """Return the variance that a seed's test set adds to an error, for samples of unit variance."""
    if summary.attrs.get("pool"):
        pool_sizes = _get_pool_sizes(summary)
        test_sizes = pool_sizes - summary.n_samples
        return _compute_variance_factor(test_sizes) - _compute_variance_factor(pool_sizes)
    if summary.attrs.get("test_errors") == "exact":
        return 0.0
    # Parse the attribute directly: `statistics` must not import `study`, where `StudyMetadata` is.
    data_keys = json.loads(summary.attrs.get("study", "{}")).get("data", {})
    test_size = summary.coords.get("test_size", data_keys.get("test_size", np.inf))
    return 1 / (summary.sizes["label"] * test_size)
