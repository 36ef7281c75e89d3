"""Positive and negative transfer against the single-task baseline.

A gain is the baseline's test error minus the multi-task error, so positive transfer has a positive
gain. A setting is one combination of the axes other than lambda and gamma.
"""

import re
from dataclasses import dataclass
from typing import Any

import xarray as xr

from mtlsim.problem.targets import read_target_type
from mtlsim.report.findings.source_size import (
    NegativeTransferOnset,
    find_negative_transfer_onset,
    list_source_size_axes,
)
from mtlsim.report.findings.values import Estimate, Location
from mtlsim.report.slices import (
    choose_leading_reduction,
    describe_omitted_tasks,
    is_categorical,
    list_varying_axes,
    load_variables,
    require_condition,
    select_argmax_cell,
    select_displayed_tasks,
    select_main_task,
    select_requested_reduction,
    select_slice,
    select_table_rows,
)
from mtlsim.report.text_format import format_task_label
from mtlsim.statistics.moments import get_penalty_dims, select_at_argmin
from mtlsim.statistics.transfer import (
    TransferVerdict,
    compute_best_gain_half_width,
    compute_gain_half_width,
    has_multiple_tasks,
    select_errors_at_predicted_optima,
)

_MAX_TABLE_ROWS = 11
# The numeric axes that describe how useful the other tasks are, and so may index the table's rows.
_SOURCE_AXIS_PATTERN = r"beta|rank|n_0(_over_p)?|label_noise|(gamma|lambda)_scale_\d+"
_ROW_VARIABLES = [
    f"{error}_{statistic}"
    for error in ("error", "error_matched")
    for statistic in ("theory", "mean", "mcse")
]


@dataclass(frozen=True)
class PenaltyChoice:
    """Which of `lam` and `gamma` are selected from the grid, and which have one fixed value."""

    tuned_axes: list[str]
    fixed_values: dict[str, float]


@dataclass(frozen=True)
class ErrorChange:
    size: Estimate  # the absolute difference between the two errors
    single_task_error: float
    multi_task_error: float
    location: Location


@dataclass(frozen=True)
class VerdictCounts:
    tested: int
    positive: int
    negative: int


@dataclass(frozen=True)
class UntunedTransfer:
    """The target task's multi-task against its single-task error, at each lambda and gamma."""

    cell_count: int
    negative_count: int  # of cells with significant negative transfer
    largest_increase: ErrorChange | None


@dataclass(frozen=True)
class TransferTests:
    """Tests for transfer, at the lambda and gamma of `select_errors_at_predicted_optima`.

    The fields describe the target task, except that `other_counts` covers the non-target tasks and
    `matched_gain_range` covers every task.
    """

    task_label: str
    penalties: PenaltyChoice
    target_counts: VerdictCounts
    other_counts: VerdictCounts
    is_reduced: bool  # the target is the task mean or the worst task
    # Settings with positive transfer even if the single-task ridge penalty is tuned off the grid.
    robust_positive_count: int
    # Settings with negative transfer whose best lambda or gamma is at an end of its axis.
    negative_at_edge_count: int
    largest_decrease: ErrorChange | None
    largest_increase: ErrorChange | None
    # The range of the smallest detectable gain, over the settings without significant transfer.
    undetected_range: tuple[float, float] | None
    untuned: UntunedTransfer | None  # None if the grid fixes both lambda and gamma
    # The range of single-task minus multi-task error, with both at the same lambda and gamma.
    matched_gain_range: tuple[float, float]


@dataclass(frozen=True)
class TransferRow:
    key: Any  # the value of the table's axis, or a task's label
    # Without a theory, the summary has a standard error only for these two errors' difference.
    single_task_error: Estimate | float
    multi_task_error: Estimate | float
    lam: float
    gamma: float
    gain: Estimate
    predicted_gain: float | None
    verdict: TransferVerdict | None
    tuned_single_task_error: float


@dataclass(frozen=True)
class TransferTable:
    axis: str | None  # None if the rows are tasks
    task_label: str  # of the target task
    slice_caption: str
    omission: str
    rows: list[TransferRow]


@dataclass(frozen=True)
class Transfer:
    max_seed_count: int
    tests: TransferTests | None  # None if no setting could be tested
    table: TransferTable | None  # None for older results, which lack `error_matched`
    onset: NegativeTransferOnset | None = None


def assess_transfer(summary: xr.Dataset) -> Transfer:
    """Count the settings of `summary` with significant positive and negative transfer."""
    require_condition(
        "gain" in summary and summary.sizes["task"] > 1,
        "several tasks and single-task baselines (alone: true)",
    )
    max_seed_count = int(summary.n_seeds.max())
    if "gain_best" not in summary:
        return Transfer(max_seed_count, tests=None, table=None)
    onset = _find_onset(select_main_task(summary))
    if reduction := choose_leading_reduction(summary):
        summary = summary.assign_attrs(main_task=reduction)
    tests = _summarise_verdicts(summary) if summary.sharing_verdict.count() else None
    return Transfer(max_seed_count, tests, _tabulate_transfer(summary), onset)


def _find_onset(task: xr.Dataset) -> NegativeTransferOnset | None:
    """Return the source sizes at which the gain of `task` turns negative.

    If that never happens at the best lambda and gamma, look at each fixed lambda and gamma.
    """
    if not list_source_size_axes(task):
        return None
    onset = find_negative_transfer_onset(task, "gain_best", task.sharing_verdict)
    if onset or not get_penalty_choice(task).tuned_axes:
        return onset
    return find_negative_transfer_onset(task, "gain_matched", _test_matched_gains(task))


def _summarise_verdicts(summary: xr.Dataset) -> TransferTests:
    task, penalties = select_main_task(summary), get_penalty_choice(summary)
    verdict = task.sharing_verdict
    is_reduced = is_categorical(task.task)
    # The Bonferroni correction counts the tests on single tasks and on a reduction separately.
    half_width = compute_best_gain_half_width(select_requested_reduction(summary))
    half_width = half_width.sel(task=task.task)
    other_verdicts = summary.sharing_verdict
    if not is_reduced:
        other_verdicts = other_verdicts.drop_sel(task=task.task)
    is_positive = verdict == TransferVerdict.POSITIVE
    is_negative = verdict == TransferVerdict.NEGATIVE
    _, multi_task_error = select_errors_at_predicted_optima(task)
    beats_tuned_baseline = task.error_alone_mean - multi_task_error > half_width
    undetected = half_width.where(verdict == TransferVerdict.NOT_SIGNIFICANT)
    if read_target_type(summary.attrs).chance_level:
        undetected = undetected.clip(max=1)
    return TransferTests(
        task_label=format_task_label(task),
        penalties=penalties,
        target_counts=_count_verdicts(verdict),
        other_counts=_count_verdicts(other_verdicts),
        is_reduced=is_reduced,
        robust_positive_count=int((is_positive & beats_tuned_baseline).sum()),
        negative_at_edge_count=_count_optima_at_edge(task, is_negative),
        largest_decrease=_find_largest_change(task, is_positive),
        largest_increase=_find_largest_change(task, is_negative),
        undetected_range=_get_range(undetected) if undetected.count() else None,
        untuned=_test_untuned_transfer(summary, task) if penalties.tuned_axes else None,
        matched_gain_range=_get_range(summary.gain_matched),
    )


def _get_range(values: xr.DataArray) -> tuple[float, float]:
    return float(values.min()), float(values.max())


def get_penalty_choice(summary: xr.Dataset) -> PenaltyChoice:
    varying_axes = list_varying_axes(summary)
    return PenaltyChoice(
        [axis for axis in get_penalty_dims(summary) if axis in varying_axes],
        {axis: summary[axis].item() for axis in ("lam", "gamma") if axis not in varying_axes},
    )


def _count_verdicts(verdict: xr.DataArray) -> VerdictCounts:
    return VerdictCounts(
        tested=int(verdict.count()),
        positive=int((verdict == TransferVerdict.POSITIVE).sum()),
        negative=int((verdict == TransferVerdict.NEGATIVE).sum()),
    )


def _count_optima_at_edge(task: xr.Dataset, mask: xr.DataArray) -> int:
    """Count the settings in `mask` where `task` has its best cell on a grid edge."""
    dims, is_at_edge = get_penalty_dims(task), xr.zeros_like(mask)
    error = task.get("error_theory", task.error_mean)
    for dim in dims:
        optimum = select_at_argmin(task[dim], error.min(set(dims) - {dim}), [dim])
        is_at_edge |= optimum.isin(task[dim].values[[0, -1]])
    return int((mask & is_at_edge).sum())


def _find_largest_change(task: xr.Dataset, mask: xr.DataArray) -> ErrorChange | None:
    """Return the largest change from single-task to multi-task error of `task` within `mask`.

    Each error is at its own best lambda and gamma. An empty `mask` gives None.
    """
    if not mask.any():
        return None
    setting = select_argmax_cell(task, abs(task.gain_best).where(mask))
    single_task_error, multi_task_error = select_errors_at_predicted_optima(setting)
    return ErrorChange(
        size=abs(Estimate.from_cell(setting, "gain_best")),
        single_task_error=float(single_task_error),
        multi_task_error=float(multi_task_error),
        location=Location.from_cell(task, setting),
    )


def _test_matched_gains(task: xr.Dataset) -> xr.DataArray:
    """Return the `TransferVerdict` of each cell, against the baseline at its lambda and gamma."""
    gain = task.gain_matched.where(has_multiple_tasks(task))
    half_width = compute_gain_half_width(
        task, task.error_matched_mean, task.error_mean, task.gain_matched_mcse, int(gain.count())
    )
    return (1.0 * (gain > half_width) - (gain < -half_width)).where(gain.notnull())


def _test_untuned_transfer(summary: xr.Dataset, task: xr.Dataset) -> UntunedTransfer:
    verdict = _test_matched_gains(task)
    cell_count, is_significant = int(verdict.count()), verdict == TransferVerdict.NEGATIVE
    if not is_significant.any():
        return UntunedTransfer(cell_count, 0, None)
    cell = select_argmax_cell(task, -task.gain_matched.where(is_significant))
    largest_increase = ErrorChange(
        size=abs(Estimate.from_cell(cell, "gain_matched")),
        single_task_error=float(cell.error_matched_mean),
        multi_task_error=float(cell.error_mean),
        location=Location.from_cell(summary, cell),
    )
    return UntunedTransfer(cell_count, int(is_significant.sum()), largest_increase)


def _tabulate_transfer(summary: xr.Dataset) -> TransferTable:
    """Tabulate the target task's single-task and multi-task errors along one axis.

    The axis is the first varying one that matches `_SOURCE_AXIS_PATTERN` or is categorical. If
    there is none, each row is a task.
    """
    source_axes = (
        dim
        for dim in list_varying_axes(summary)
        if re.fullmatch(_SOURCE_AXIS_PATTERN, dim) or is_categorical(summary[dim])
    )
    axis = next(source_axes, None)
    displayed = select_slice(summary, ["lam", "gamma", *([axis] if axis else [])], {})
    target = select_main_task(displayed.data)
    if axis:
        target = load_variables(target, *_ROW_VARIABLES)
        indices, omission = select_table_rows(target[axis], _MAX_TABLE_ROWS)
        settings = (target.isel({axis: index}) for index in indices)
        rows = [_compute_row(setting[axis].item(), setting) for setting in settings]
    else:
        data, tasks = displayed.data, []
        if is_categorical(target.task):  # the reduction is followed by single tasks
            tasks = [target]
            data = select_slice(summary.assign_attrs(main_task=None), ["lam", "gamma"], {}).data
        omission = describe_omitted_tasks(data)
        tasks += select_displayed_tasks(data)
        rows = [_compute_row(format_task_label(task), task) for task in tasks]
    return TransferTable(axis, format_task_label(target), displayed.caption, omission, rows)


def _compute_row(key: Any, setting: xr.Dataset) -> TransferRow:
    multi_task = select_argmax_cell(setting, -setting.get("error_theory", setting.error_mean))
    errors: list[Estimate | float]
    if "error_theory" in setting:
        single_task = select_argmax_cell(setting, -setting.error_matched_theory)
        predicted_gain = float(single_task.error_matched_theory - multi_task.error_theory)
        errors = [
            Estimate.from_cell(single_task, "error_matched_mean"),
            Estimate.from_cell(multi_task, "error_mean"),
        ]
    else:
        predicted_gain, errors = None, [*map(float, select_errors_at_predicted_optima(setting))]
    verdict = setting.sharing_verdict
    return TransferRow(
        key=key,
        single_task_error=errors[0],
        multi_task_error=errors[1],
        lam=float(multi_task.lam),
        gamma=float(multi_task.gamma),
        gain=Estimate.from_cell(setting, "gain_best"),
        predicted_gain=predicted_gain,
        verdict=TransferVerdict(int(verdict)) if verdict.notnull() else None,
        tuned_single_task_error=float(setting.error_alone_mean),
    )
