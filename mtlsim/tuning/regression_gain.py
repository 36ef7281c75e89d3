"""Comparison of a multi-task regressor with single-task ridge, by their leave-one-out errors."""

from dataclasses import dataclass

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.tuning.regression import RegressionResult, tune_regression


@dataclass(frozen=True)
class RegressionGain:
    """The reduction in leave-one-out MSE from using the other tasks. Arrays are [task].

    A task without a leave-one-out error has NaN, and is not part of the overall values.
    """

    loo_mse_std: Array  # the standard error of the multi-task MSE
    single_task_loo_mse: Array
    gain: Array  # single-task minus multi-task MSE
    gain_std: Array  # its standard error
    overall_gain: float  # the mean over tasks
    overall_gain_std: float


def compare_with_single_task(
    result: RegressionResult, X: Array, y: Array, task: IntegerArray, ids: IntegerArray
) -> RegressionGain:
    """Compare `result`, trained on the other arguments, with ridge tuned for each task."""
    mse_std, single_task_mse, gain_std = np.full((3, len(result.loo_mse)), np.nan)
    sample_ids, deviations = [], []
    for index in np.flatnonzero(np.isfinite(result.loo_mse)).tolist():
        rows = task == index
        task_ids, sizes = np.unique(ids[rows], return_counts=True)
        baseline = tune_regression(X[rows], y[rows], ids=ids[rows])
        errors = _sum_by_sample(result, index, task_ids)
        differences = _sum_by_sample(baseline, 0, task_ids) - errors
        single_task_mse[index] = baseline.loo_mse[0]
        mse_std[index] = np.linalg.norm(_compute_deviations(errors, sizes))
        sample_ids.append(task_ids)
        deviations.append(_compute_deviations(differences, sizes))
        gain_std[index] = np.linalg.norm(deviations[-1])
    gain = single_task_mse - result.loo_mse
    if not deviations:
        return RegressionGain(mse_std, single_task_mse, gain, gain_std, np.nan, np.nan)
    # A sample that several tasks contain contributes the sum of its correlated deviations.
    sample_indices = np.unique(np.concatenate(sample_ids), return_inverse=True)[1]
    totals = np.bincount(sample_indices, np.concatenate(deviations))
    overall_std = float(np.linalg.norm(totals)) / len(deviations)
    return RegressionGain(
        mse_std, single_task_mse, gain, gain_std, float(np.nanmean(gain)), overall_std
    )


def _sum_by_sample(result: RegressionResult, task: int, task_ids: IntegerArray) -> Array:
    """Return the sum of the squared residuals of `task` for each of its sorted `task_ids`."""
    rows = result.residual_tasks == task
    indices = np.searchsorted(task_ids, result.residual_ids[rows])
    return np.bincount(indices, result.squared_residuals[rows])


def _compute_deviations(sums: Array, sizes: IntegerArray) -> Array:
    """Return each sample's term of the cluster-robust standard error of a mean over rows.

    `sums` has the sum over each sample's rows, and `sizes` their number. The standard error is the
    norm of the result.
    """
    row_count, sample_count = sizes.sum(), len(sizes)
    deviations = (sums - sizes * sums.sum() / row_count) / row_count
    return deviations * np.sqrt(sample_count / (sample_count - 1))
