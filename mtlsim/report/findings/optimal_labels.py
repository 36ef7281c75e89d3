"""How much the labels that minimise the predicted error improve on labels of +1 and -1."""

from dataclasses import dataclass

import xarray as xr

from mtlsim.report.findings.significance import is_mean_significant
from mtlsim.report.findings.transfer import PenaltyChoice, get_penalty_choice
from mtlsim.report.findings.values import Estimate, Location
from mtlsim.report.slices import require_condition, select_argmax_cell, select_main_task
from mtlsim.report.text_format import format_task_label
from mtlsim.statistics.moments import get_penalty_dims, select_at_argmin
from mtlsim.statistics.transfer import compute_gain_half_width


@dataclass(frozen=True)
class OptimalLabels:
    task_label: str
    penalties: PenaltyChoice
    mean_reduction: float  # decrease in test error due to optimal labels, averaged over settings
    is_significant: bool
    # The test errors with labels of ±1 and with optimal labels, where the latter help most.
    default_error: Estimate
    optimal_error: Estimate
    location: Location


def assess_optimal_labels(summary: xr.Dataset) -> OptimalLabels:
    """Compare the target task's errors with optimal labels and with labels of +1 and -1."""
    require_condition("error_optimal_mean" in summary, "optimal_labels")
    task, dims = select_main_task(summary), get_penalty_dims(summary)
    default_error, default_mcse, optimal_error, optimal_mcse = (
        select_at_argmin(task[f"{name}_{statistic}"], task[f"{name}_theory"], dims)
        for name in ("error", "error_optimal")
        for statistic in ("mean", "mcse")
    )
    reduction = default_error - optimal_error
    # The summary has no standard error for `reduction`. The sum of the two errors' standard
    # errors is an upper bound on it.
    half_width = compute_gain_half_width(
        task, default_error, optimal_error, default_mcse + optimal_mcse, 1
    )
    setting = select_argmax_cell(task, reduction)
    default_cell = select_argmax_cell(setting, -setting.error_theory)
    optimal_cell = select_argmax_cell(setting, -setting.error_optimal_theory)
    return OptimalLabels(
        task_label=format_task_label(task),
        penalties=get_penalty_choice(task),
        mean_reduction=float(reduction.mean()),
        is_significant=is_mean_significant(reduction, half_width),
        default_error=Estimate.from_cell(default_cell, "error_mean"),
        optimal_error=Estimate.from_cell(optimal_cell, "error_optimal_mean"),
        location=Location.from_cell(task, setting),
    )
