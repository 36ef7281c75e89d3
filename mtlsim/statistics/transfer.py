"""Tests for positive and negative transfer, against the same model trained on one task alone."""

from collections.abc import Iterator
from enum import IntEnum

import xarray as xr

from mtlsim.problem.targets import CONTINUOUS, read_target_type
from mtlsim.statistics.moments import get_penalty_dims, select_at_argmin
from mtlsim.statistics.sampling_error import (
    compute_pool_half_width,
    compute_seed_half_width,
    drop_unused_coordinates,
)

NEGLIGIBLE_GAIN = 1e-4  # for an MSE, as a fraction of that MSE


class TransferVerdict(IntEnum):
    NEGATIVE = -1
    NOT_SIGNIFICANT = 0
    POSITIVE = 1


def compute_gain_half_width(
    summary: xr.Dataset,
    single_task_error: xr.DataArray,
    multi_task_error: xr.DataArray,
    mcse: xr.DataArray,
    comparison_count: int,
) -> xr.DataArray:
    """Return the largest difference of two paired mean errors that sampling error can explain.

    `mcse` is the difference's standard error, and `comparison_count` the number of such tests.
    """
    # The variance of one sample's difference in loss is about the fraction of samples on which the
    # classifiers disagree, which is at least the difference of their errors. Squared errors
    # do not tie across seeds, and so need no such lower bound.
    target_type, difference = read_target_type(summary.attrs), single_task_error - multi_task_error
    min_disagreement = xr.zeros_like(difference) if target_type is CONTINUOUS else abs(difference)
    seed_half_width = compute_seed_half_width(summary, mcse, min_disagreement, comparison_count)
    # Both classifiers tend to misclassify the same samples of a finite data set, so use the
    # variance of one error, not the sum of both variances.
    error = (single_task_error + multi_task_error) / 2
    row_variance = target_type.compute_loss_variance(error)
    pool_half_width = compute_pool_half_width(summary, row_variance, comparison_count)
    tolerance = NEGLIGIBLE_GAIN * target_type.get_error_unit(error)
    return xr.ufuncs.hypot(seed_half_width, pool_half_width) + tolerance


def select_errors_at_predicted_optima(summary: xr.Dataset) -> tuple[xr.DataArray, xr.DataArray]:
    """Return the mean single-task and multi-task errors in `summary`.

    Each is taken at the lambda and gamma that minimise its predicted error. Without a theory, each
    seed's are those that minimise the error on the other seeds.
    """
    if "error_theory" not in summary:
        return summary.error_selected_mean + summary.gain_best, summary.error_selected_mean
    dims = get_penalty_dims(summary)
    return (
        select_at_argmin(summary.error_matched_mean, summary.error_matched_theory, dims),
        select_at_argmin(summary.error_mean, summary.error_theory, dims),
    )


def has_multiple_tasks(summary: xr.Dataset) -> xr.DataArray:
    """Return where the coordinate `tasks` of `summary` exceeds 1, or True if there is none."""
    return summary.coords.get("tasks", xr.DataArray(2)) > 1


def compute_best_gain_half_width(summary: xr.Dataset) -> xr.DataArray:
    """Return the largest |`gain_best`| that sampling error can explain, or NaN for one task.

    `gain_best` is the single-task minus the multi-task error, each at its predicted best lambda and
    gamma.
    """
    return _compute_best_gain_half_width(summary, *select_errors_at_predicted_optima(summary))


def _compute_best_gain_half_width(
    summary: xr.Dataset, single_task_error: xr.DataArray, multi_task_error: xr.DataArray
) -> xr.DataArray:
    mcse = summary.gain_best_mcse.where(has_multiple_tasks(summary))
    return compute_gain_half_width(
        summary, single_task_error, multi_task_error, mcse, int(mcse.count())
    )


def iter_transfer_verdicts(summary: xr.Dataset) -> Iterator[tuple[str, xr.DataArray]]:
    """Yield `sharing_verdict`: whether transfer is significantly positive, negative or neither.

    Its values are `TransferVerdict`. Nothing is yielded if `summary` lacks the gain `gain_best`.
    """
    if "gain_best" not in summary:
        return
    summary = drop_unused_coordinates(summary)
    single_task_error, multi_task_error = select_errors_at_predicted_optima(summary)
    half_width = _compute_best_gain_half_width(summary, single_task_error, multi_task_error)
    dims = get_penalty_dims(summary)
    # The multi-task or single-task model counts as better only if its error at its predicted best
    # lambda and gamma is below the other model's lowest simulated error on the whole grid. So
    # neither sampling error nor a poor prediction for the other model can favour it.
    is_positive = summary.error_matched_mean.min(dims) - multi_task_error > half_width
    is_negative = summary.error_mean.min(dims) - single_task_error > half_width
    yield "sharing_verdict", (1.0 * is_positive - is_negative).where(half_width.notnull())
