"""Which of a study's learners is best, and where. A case is one task in one setting.

Differences are from the reference, which is the first learner: the LS-SVM, if the study trains it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mtlsim.report.comparison import (
    comparison_table,
    describe_worst_task,
    drop_seeds,
    get_metric_label,
    to_summary_layout,
)
from mtlsim.report.findings.values import Estimate, Location
from mtlsim.report.slices import choose_leading_reduction, list_varying_axes, select_argmax_cell
from mtlsim.report.text_format import format_task_label
from mtlsim.statistics.paired_tests import compare_learner_pairs, compute_difference_half_width
from mtlsim.study.metadata import StudyMetadata
from mtlsim.summary.comparison import get_difference_name
from mtlsim.summary.reductions import has_disjoint_tasks, select_reduction

_MAX_LISTED_COUNT = 4  # a finding lists at most this many tasks, and this many settings per task


@dataclass(frozen=True)
class TaskCases:
    task_label: str
    setting_count: int
    has_all_settings: bool
    first_settings: list[dict[str, Any]]  # each listed setting's values on the axes that vary


@dataclass(frozen=True)
class CaseSet:
    """A count of cases (one task in one setting), with the first few listed by task."""

    count: int
    task_count: int
    first_tasks: list[TaskCases]


@dataclass(frozen=True)
class LearnerRecord:
    """One learner's wins and losses: its significant paired differences in test error."""

    name: str
    is_tested: bool
    best: CaseSet  # the (task, setting) pairs in which the learner beats every other learner
    unbeaten: CaseSet
    beaten: CaseSet
    reference_record: tuple[int, int] | None  # wins and losses against the reference, if tested
    excluded: CaseSet  # the (task, setting) pairs without a result because fits failed
    # The cases without a result because a class's test samples are too few to split into two
    # halves, one to select the grid point and one to evaluate it.
    unsplit: CaseSet
    failed_fit_count: int


@dataclass(frozen=True)
class DifferenceRange:
    """The extremes of a learner's metric minus the reference's, over all tasks and settings."""

    learner: str
    lowest: Estimate
    lowest_location: Location
    highest: Estimate
    highest_location: Location


@dataclass(frozen=True)
class ReducedRanking:
    """The learners on the task mean or on the worst task."""

    task_label: str
    setting_count: int
    differences: list[DifferenceRange]
    # By learner, the number of settings in which its test error is significantly the lowest.
    win_counts: dict[str, int]
    tested_setting_count: int
    is_selected_per_task: bool  # as tasks may share test samples


@dataclass(frozen=True)
class LearnerRanking:
    reference: str
    reduced: ReducedRanking | None
    tested_case_count: int
    undecided_case_count: int  # (task, setting) pairs in which no learner beats all the others
    test_count: int  # significance tests: one for each pair of learners, task and setting
    # The largest |difference| that a test leaves undecided, and the critical value of that test.
    max_undecided_difference: tuple[float, float] | None
    records: list[LearnerRecord]
    selects_on_other_seeds: bool
    selects_on_test_halves: bool
    differences: list[DifferenceRange]
    table: pd.DataFrame


@dataclass(frozen=True)
class MetricRanking:
    reference: str
    reduced: ReducedRanking | None
    metric_label: str
    case_count: int
    # By learner, the number of cases in which it has the highest or lowest mean, largest first.
    highest_counts: dict[str, int]
    lowest_counts: dict[str, int]
    differences: list[DifferenceRange]
    table: pd.DataFrame


def compare_learners(comparison: xr.Dataset) -> LearnerRanking:
    """Count each learner's significant wins and losses in `comparison`, by test error."""
    reference = _get_reference(comparison)
    metadata = StudyMetadata.from_attrs(comparison.attrs)
    is_current_format = metadata.lssvm_threshold is not None
    wins = compare_learner_pairs(comparison)  # 1 where `learner` beats `versus`; NaN if not tested
    is_tested = wins.notnull().any(["learner", "versus"])
    has_task = comparison.n_samples.notnull().all("label")
    is_finite = _find_finite_data(comparison)
    is_unscored = (comparison.n_seeds == 0) & has_task
    is_excluded = is_unscored & (comparison.n_failed > 0)
    # In a partial run, a missing result could be due to unfinished seeds, so do not attribute it
    # to a test set that is too small to split.
    can_be_unsplit = is_current_format and not metadata.is_partial
    is_unsplit = is_unscored & ~is_excluded & is_finite & can_be_unsplit
    is_best = is_tested & (wins.sum("versus") == (~is_excluded).sum("learner") - 1)

    layout, records = to_summary_layout(comparison), []
    for name in comparison.learner.values.tolist():
        losses = wins.sel(versus=name, drop=True)
        # Where no test involves the learner, it counts as neither beaten nor unbeaten.
        is_unbeaten = losses.notnull().any("learner") & (losses.sum("learner") == 0)
        records.append(
            LearnerRecord(
                name=name,
                is_tested=bool(losses.notnull().any()),
                best=_list_cases(layout, is_best.sel(learner=name, drop=True)),
                unbeaten=_list_cases(layout, is_unbeaten),
                beaten=_list_cases(layout, losses.sum("learner") > 0),
                reference_record=_count_results_against_reference(wins, name),
                excluded=_list_cases(layout, is_excluded.sel(learner=name, drop=True)),
                unsplit=_list_cases(layout, is_unsplit.sel(learner=name, drop=True)),
                failed_fit_count=int(comparison.n_failed.sel(learner=name).sum()),
            )
        )
    reduced, displayed = _rank_on_reduction(comparison, "error")
    return LearnerRanking(
        reference=reference,
        reduced=reduced,
        tested_case_count=int(is_tested.sum()),
        undecided_case_count=int((is_tested & ~is_best.any("learner")).sum()),
        test_count=int(wins.count()) // 2,
        max_undecided_difference=_find_max_undecided_difference(comparison),
        records=records,
        selects_on_other_seeds=not is_current_format or bool((~is_finite & has_task).any()),
        selects_on_test_halves=is_current_format and bool(is_finite.any()),
        differences=_find_difference_ranges(comparison, "error"),
        table=comparison_table(displayed, versus=reference),
    )


def compare_learners_by_metric(comparison: xr.Dataset, metric: str) -> MetricRanking:
    """Count how often each learner has the highest and the lowest mean of `metric`.

    Both are counted because a user's metric does not declare whether higher is better.
    """
    means = comparison[f"{metric}_mean"]
    means = means.where(means.count("learner") > 1)  # a comparison needs two learners
    reduced, displayed = _rank_on_reduction(comparison, metric)
    return MetricRanking(
        reference=_get_reference(comparison),
        reduced=reduced,
        metric_label=get_metric_label(comparison, metric),
        case_count=int(means.notnull().any("learner").sum()),
        highest_counts=_count_by_learner(means == means.max("learner")),
        lowest_counts=_count_by_learner(means == means.min("learner")),
        differences=_find_difference_ranges(comparison, metric),
        table=comparison_table(displayed, metric, versus=_get_reference(comparison)),
    )


def _find_max_undecided_difference(comparison: xr.Dataset) -> tuple[float, float] | None:
    half_width = compute_difference_half_width(comparison).transpose(*comparison.difference.dims)
    sizes = abs(comparison.difference).where(abs(comparison.difference) <= half_width)
    if not sizes.max() > 0:
        return None
    index = int(np.nanargmax(sizes.values))
    return float(sizes.values.flat[index]), float(half_width.values.flat[index])


def _rank_on_reduction(
    comparison: xr.Dataset, metric: str
) -> tuple[ReducedRanking | None, xr.Dataset]:
    """Return the ranking by `metric` that a finding leads with, and the data for its table."""
    if not (reduction := choose_leading_reduction(comparison)):
        return None, comparison
    reduced = select_reduction(drop_seeds(comparison), reduction)
    wins = compare_learner_pairs(reduced)
    is_tested = wins.notnull().any(["learner", "versus"])
    is_best = is_tested & (wins.sum("versus") == (reduced.n_seeds > 0).sum("learner") - 1)
    is_finite = bool(_find_finite_data(comparison).any())
    ranking = ReducedRanking(
        task_label=format_task_label(reduced) + describe_worst_task(reduced, [metric]),
        setting_count=is_tested.size,
        differences=_find_difference_ranges(reduced, metric),
        win_counts=_count_by_learner(is_best),
        tested_setting_count=int(is_tested.sum()),
        is_selected_per_task=is_finite and not has_disjoint_tasks(comparison.attrs),
    )
    return ranking, reduced


def _count_by_learner(mask: xr.DataArray) -> dict[str, int]:
    """Return each learner's count of true entries in `mask`, largest first and without zeros."""
    counts = mask.sum([dim for dim in mask.dims if dim != "learner"])
    return {count.learner.item(): int(count) for count in counts.sortby(-counts) if count}


def _get_reference(data: xr.Dataset | xr.DataArray) -> str:
    return str(data.learner.values[0])


def _count_results_against_reference(wins: xr.DataArray, name: str) -> tuple[int, int] | None:
    reference = _get_reference(wins)
    own_wins = wins.sel(learner=name, versus=reference)
    if name == reference or not own_wins.count():
        return None
    return int(own_wins.sum()), int(wins.sel(learner=reference, versus=name).sum())


def _find_finite_data(comparison: xr.Dataset) -> xr.DataArray:
    """Return a mask of the tasks and settings in `comparison` that resample a finite data set."""
    if "n_pool" not in comparison:
        return xr.DataArray(False)
    return xr.ufuncs.isfinite(comparison.n_pool).any("label")


def _list_cases(layout: xr.Dataset, mask: xr.DataArray) -> CaseSet:
    """List the tasks and settings where `mask` is true. `layout` is from `to_summary_layout`."""
    if not mask.any():
        return CaseSet(0, 0, [])
    axes = list_varying_axes(layout)
    tasks = [int(task) for task in mask.task if mask.sel(task=task).any()]
    first_tasks = []
    for task in tasks[:_MAX_LISTED_COUNT]:
        flags = mask.sel(task=task).to_series()
        settings = flags[flags].index.to_frame()[axes]
        first_tasks.append(
            TaskCases(
                task_label=format_task_label(layout.sel(task=task)),
                setting_count=len(settings),
                has_all_settings=bool(flags.all()),
                first_settings=settings.head(_MAX_LISTED_COUNT).to_dict("records"),
            )
        )
    return CaseSet(int(mask.sum()), len(tasks), first_tasks)


def _find_difference_ranges(comparison: xr.Dataset, metric: str) -> list[DifferenceRange]:
    layout, name, ranges = to_summary_layout(comparison), get_difference_name(metric), []
    for learner in comparison.learner.values.tolist()[1:]:
        pair = drop_seeds(comparison).sel(learner=learner, versus=_get_reference(comparison))
        if not pair[name].count():
            continue
        lowest, highest = (select_argmax_cell(pair, sign * pair[name]) for sign in (-1, 1))
        ranges.append(
            DifferenceRange(
                learner=learner,
                lowest=Estimate.from_cell(lowest, name),
                lowest_location=Location.from_cell(layout, lowest),
                highest=Estimate.from_cell(highest, name),
                highest_location=Location.from_cell(layout, highest),
            )
        )
    return ranges
