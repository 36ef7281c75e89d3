"""Paired significance tests between learners, corrected for the number of comparisons."""

import xarray as xr

from mtlsim.statistics.transfer import compute_gain_half_width


def compare_learner_pairs(comparison: xr.Dataset) -> xr.DataArray:
    """Return 1 where `learner` has a significantly lower error than `versus` in `comparison`.

    The other values are 0, or NaN where the pair cannot be tested, as with too few seeds.
    """
    half_width = compute_difference_half_width(comparison)
    is_better = comparison.difference < -half_width
    return is_better.where(half_width.notnull()).transpose(*comparison.difference_mcse.dims)


def compute_difference_half_width(comparison: xr.Dataset) -> xr.DataArray:
    """Return the largest paired difference in `comparison` that sampling error can explain."""
    mcse = comparison.difference_mcse.where(comparison.learner != comparison.versus)
    # The test is two-sided, so (A, B) and (B, A) count as one comparison of two learners.
    pair_count = int(mcse.count()) // 2
    error = comparison.error_mean
    paired = comparison.assign(n_seeds=comparison.n_pairs)
    return compute_gain_half_width(paired, error, error - comparison.difference, mcse, pair_count)
