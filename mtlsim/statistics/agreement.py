"""Tests of the theory: is a discrepancy sampling error, finite-size bias or a failure?

The discrepancy is the simulated minus the predicted error. `z` is the normal quantile of an error,
and `p` the number of features. A half-width is the largest difference that sampling error can
explain. A pool is a finite data set that every seed resamples.
"""

import math
from collections.abc import Iterator
from enum import IntEnum

import numpy as np
import xarray as xr
from scipy.special import exprel, ndtr, ndtri

from mtlsim.problem.targets import CONTINUOUS, read_target_type
from mtlsim.statistics.moments import get_penalty_dims
from mtlsim.statistics.sampling_error import (
    compute_pool_half_width,
    compute_seed_half_width,
    drop_unused_coordinates,
)

MIN_SIGNIFICANT_Z = 3
# The largest |simulated - predicted| error that is ever attributed to finite n and p. A larger one
# makes the theory useless, whatever its cause.
MAX_FINITE_SIZE_BIAS = 0.02
# The same for an MSE, as a fraction of the prediction: with a known term in 1/p, and without one.
MAX_RELATIVE_BIAS, _MAX_HEURISTIC_RELATIVE_BIAS = 0.2, 0.05
# A tolerance added to the significance thresholds. Test errors this small are too skewed across
# seeds for a standard error to describe them. For an MSE, it is a fraction of that MSE.
_NEGLIGIBLE_ERROR = 1e-5


class AgreementVerdict(IntEnum):
    NOT_SIGNIFICANT = 0
    FINITE_SIZE_BIAS = 1
    THEORY_FAILS = 2
    # The simulated error differs significantly from the prediction, by more than finite-size bias
    # can explain, but the excess over that bias is within sampling error.
    INCONCLUSIVE = 3


def compute_discrepancy_half_widths(summary: xr.Dataset) -> tuple[xr.DataArray, xr.DataArray]:
    """Return the largest |simulated - predicted| error that sampling error can explain.

    The first array is this half-width in total. The second is the part due to resampling a finite
    data set, which more seeds do not reduce.
    """
    # A small test error's standard deviation grows with its mean. So if the simulated mean falls
    # below the prediction by chance, its standard error `error_mcse` is too small as well. Scale
    # that by (ratio - 1) / log(ratio), which amounts to comparing the logarithms of the errors.
    ratio = (summary.error_theory / summary.error_mean.clip(min=1e-100)).clip(min=1)
    return _compute_half_widths(summary, summary.error_mcse * xr.apply_ufunc(exprel, np.log(ratio)))


def compute_residual_half_width(summary: xr.Dataset) -> xr.DataArray:
    """Return the largest |simulated error - `error_refined`| that sampling error can explain.

    It has no part for resampling a finite data set, as `error_refined`, the prediction with the
    finite-size correction, is computed from that data set's own samples.
    """
    corrected = summary.assign(error_theory=summary.error_refined)
    half_width, pool_half_width = compute_discrepancy_half_widths(corrected)
    return ((half_width**2 - pool_half_width**2) ** 0.5).where(summary.error_refined.notnull())


def compute_finite_size_correction(summary: xr.Dataset) -> xr.DataArray:
    """Return the predicted amount by which the error at finite n and p exceeds its limit."""
    # This equals error_refined - error_theory, but that difference would include any bug in
    # error_theory, and the tests would then accept the bug as finite-size bias.
    return summary.correction_moments + summary.get("correction_shape", 0)


def compute_max_finite_size_bias(summary: xr.Dataset) -> xr.DataArray | float:
    """Return the largest |simulated - predicted| error that is attributed to finite n and p."""
    return MAX_RELATIVE_BIAS * summary.error_theory if _is_mse(summary) else MAX_FINITE_SIZE_BIAS


def _is_mse(summary: xr.Dataset) -> bool:
    return read_target_type(summary.attrs) is CONTINUOUS


def _find_derived_corrections(summary: xr.Dataset) -> xr.DataArray | None:
    """Return where `summary` has the term in 1/p of Gaussian data, or None if it has none."""
    name = "correction_moments" if _is_mse(summary) else "error_spread_refined"
    return summary[name].notnull() if name in summary else None


def _compute_negligible_error(summary: xr.Dataset) -> xr.DataArray | float:
    return _NEGLIGIBLE_ERROR * read_target_type(summary.attrs).get_error_unit(summary.error_theory)


def _compute_half_widths(
    summary: xr.Dataset, mcse: xr.DataArray
) -> tuple[xr.DataArray, xr.DataArray]:
    """Return the largest deviation of a mean error that sampling error can explain.

    `mcse` is the mean's standard error over seeds. The first array is this half-width in total, and
    the second is the part due to resampling a finite data set.
    """
    comparison_count = int(summary.error_mcse.count())
    if draw_count := summary.attrs.get("coefficient_draws"):
        # The prediction is itself a mean over draws, each of which varies at most as a seed does.
        mcse = mcse * (1 + summary.n_seeds / int(draw_count)) ** 0.5
    # Use the larger of the simulated and predicted errors, as a simulated error of zero would give
    # a variance of zero.
    target_type = read_target_type(summary.attrs)
    error = xr.ufuncs.maximum(summary.error_mean, summary.error_theory)
    error = error.clip(1e-300, target_type.chance_level)
    row_variance = target_type.compute_loss_variance(error)
    seed_half_width = compute_seed_half_width(summary, mcse, row_variance, comparison_count)
    if target_type is CONTINUOUS:
        # On a finite data set, the theory is computed from the rows that the seeds resample.
        return seed_half_width + _compute_negligible_error(summary), xr.zeros_like(error)
    z = ndtri(error)
    # `shared_variance` is the part of the 0-1 loss's variance that a finite data set's sample mean
    # and covariance explain. The prediction uses those same moments, so this part cancels in the
    # simulated minus predicted error. Lilliefors's normality test makes the same correction for
    # estimated moments.
    shared_variance = np.exp(-(z**2)) / (2 * np.pi) * (1 + z**2 / 2)
    # All (lambda, gamma) pairs of a task are tested on the same finite data set, so they count as
    # one comparison in the Bonferroni correction.
    pair_count = math.prod(summary.sizes[dim] for dim in get_penalty_dims(summary))
    pool_half_width = compute_pool_half_width(
        summary, row_variance - shared_variance, comparison_count // pair_count
    )
    return xr.ufuncs.hypot(seed_half_width, pool_half_width) + _NEGLIGIBLE_ERROR, pool_half_width


def iter_agreement_verdicts(summary: xr.Dataset) -> Iterator[tuple[str, xr.DataArray]]:
    """Yield the summary variables that classify each simulated minus predicted error.

    `discrepancy_allowance` is the largest difference that finite n and p can explain, and `verdict`
    is an array of `AgreementVerdict`. Neither has the coordinates of `summary`.
    """
    summary = drop_unused_coordinates(summary)
    magnitude, allowance = abs(summary.discrepancy), _compute_allowance(summary)
    half_width, _ = compute_discrepancy_half_widths(summary)
    unscaled_half_width, _ = _compute_half_widths(summary, summary.error_mcse)
    is_bias = magnitude <= allowance
    if (has_correction := _find_derived_corrections(summary)) is not None:
        # For Gaussian data, `allowance` (the limit on finite-size bias) is tight, so noise often
        # pushes the discrepancy (simulated minus predicted error) above it. So also count a
        # discrepancy as bias if it is within sampling error of the predicted bias.
        residual = summary.discrepancy - compute_finite_size_correction(summary)
        is_bias |= (
            (abs(residual) <= unscaled_half_width)
            & has_correction
            & (magnitude <= compute_max_finite_size_bias(summary))
        )
    verdict = xr.where(is_bias, AgreementVerdict.FINITE_SIZE_BIAS, AgreementVerdict.INCONCLUSIVE)
    verdict = verdict.where(
        magnitude <= allowance + unscaled_half_width, AgreementVerdict.THEORY_FAILS
    )
    verdict = verdict.where(magnitude > half_width, AgreementVerdict.NOT_SIGNIFICANT)
    yield "discrepancy_allowance", allowance
    yield "verdict", verdict.where(half_width.notnull())


def reduce_allowance(summary: xr.Dataset, reduced: xr.Dataset) -> xr.DataArray:
    """Return `discrepancy_allowance` for `reduced`, the task mean or worst task of `summary`.

    If each task's discrepancy is within its allowance, the reduction's is within the result.
    """
    allowance = summary.discrepancy_allowance
    if reduced.task.item() == "mean":
        return allowance.mean("task").broadcast_like(reduced.error_mean)
    # The errors fluctuate at finite n and p, so their expected maximum exceeds every expectation.
    return reduced.error_mean - summary.error_mean.max("task") + allowance.max("task")


def _compute_allowance(summary: xr.Dataset) -> xr.DataArray:
    """Return the largest |simulated - predicted| error that finite n and p can explain.

    For Gaussian data this is the theory's correction of order 1/p, for p features, plus a margin
    for higher orders. Elsewhere it is a heuristic.
    """
    if "discrepancy_allowance" in summary:  # from `reduce_allowance`
        return summary.discrepancy_allowance
    if (has_correction := _find_derived_corrections(summary)) is None:
        return _compute_heuristic_allowance(summary)
    # Estimate the error's finite-size bias beyond order 1/p from its two terms of order 1/p. Take
    # their absolute values, as the two can cancel while the higher orders do not.
    next_term = (abs(summary.correction_moments) + abs(summary.get("correction_shape", 0))) / 2
    derived = abs(compute_finite_size_correction(summary)) + next_term
    derived += _compute_negligible_error(summary)
    return derived.clip(max=compute_max_finite_size_bias(summary)).where(
        has_correction, _compute_heuristic_allowance(summary)
    )


def _compute_heuristic_allowance(summary: xr.Dataset) -> xr.DataArray:
    """Return a heuristic limit on the finite-size bias of the predicted error.

    The asymptotic theory predicts the error Phi(-z), where Phi is the normal CDF. The limit is the
    change in that error if z shifts by order 1 / min(feature count, the task's sample count). An
    MSE may change by a fraction of that order.
    """
    size = np.minimum(summary.n_features, summary.n_samples.sum("label", skipna=False))
    if _is_mse(summary):
        return summary.error_theory * (2 / size).clip(max=_MAX_HEURISTIC_RELATIVE_BIAS)
    z = abs(ndtri(summary.error_theory.clip(1e-300, 1 - 1e-16)))
    shift = (2 + z**2 / 2) / size
    upper_bound = (summary.error_theory / 2).clip(0.002, MAX_FINITE_SIZE_BIAS)
    return xr.ufuncs.minimum(ndtr(shift - z) - ndtr(-z) + _NEGLIGIBLE_ERROR, upper_bound)


def rates(summary: xr.Dataset) -> Iterator[tuple[str, xr.DataArray]]:
    """Yield how `discrepancy` and `error_spread` scale with the feature count p.

    `discrepancy` is the simulated minus predicted error, and `error_spread` is the error's standard
    deviation over seeds. Each is fitted as a power of p, and the exponent is yielded with its
    standard error. `summary` needs the axis `n_over_p` and at least three values of `p`. A
    discrepancy that is not significant is excluded, as it is mostly sampling error.
    """
    if summary.sizes.get("p", 0) < 3 or "n_over_p" not in summary.coords:
        return
    z_score = summary.discrepancy_z
    discrepancy_weights = (z_score**2).where(abs(z_score) >= MIN_SIGNIFICANT_Z)
    for name, values, weights in (
        ("discrepancy_rate", abs(summary.discrepancy), discrepancy_weights),
        ("spread_rate", summary.error_spread, 2.0 * (summary.n_seeds - 1)),
    ):
        exponent, standard_error = _fit_power_law(summary.p, values.where(values > 0), weights)
        yield name, exponent
        yield f"{name}_se", standard_error


def _fit_power_law(
    p: xr.DataArray, values: xr.DataArray, weights: xr.DataArray
) -> tuple[xr.DataArray, xr.DataArray]:
    """Return the slope of log `values` against log `p` (feature count), and its standard error.

    The fit is weighted least squares, and `weights` are the inverse variances of log `values`.
    """
    x, y = xr.ufuncs.log(p), xr.ufuncs.log(values)
    weights = weights.where(y.notnull())
    point_count = weights.count("p")
    total_weight = weights.sum("p").where(point_count >= 3)
    x, y = x - (weights * x).sum("p") / total_weight, y - (weights * y).sum("p") / total_weight
    information = (weights * x**2).sum("p", min_count=1)
    slope = (weights * x * y).sum("p") / information
    # If the values do not follow a power law, the residuals exceed what `weights` imply. The
    # standard error is then inflated by the square root of the reduced chi-square.
    degrees_of_freedom = (point_count - 2).where(point_count >= 3)
    reduced_chi_square = (weights * (y - slope * x) ** 2).sum("p") / degrees_of_freedom
    return slope, (reduced_chi_square.clip(min=1) / information) ** 0.5
