"""How well lambda is chosen by the theory, and all hyperparameters by the self-tuned estimator.

A regret is the test error of a choice minus that of the best choice on the grid.
"""

from dataclasses import dataclass

import xarray as xr

from mtlsim.report.findings.significance import is_mean_significant
from mtlsim.report.findings.values import Estimate, Location
from mtlsim.report.slices import (
    describe_omitted_tasks,
    describe_varying_axes,
    list_varying_axes,
    require_condition,
    require_seeds,
    select_argmax_cell,
    select_displayed_tasks,
    select_main_task,
    select_slice,
)
from mtlsim.report.text_format import format_task_label
from mtlsim.statistics.transfer import compute_gain_half_width


@dataclass(frozen=True)
class LambdaChoice:
    """One task's lambda with the lowest simulated and predicted error, at fixed other axes."""

    task_label: str
    simulated_lambda: float
    predicted_lambda: float | None  # None without a theory, as is `regret`
    tied_lambdas: list[float]  # their error is not significantly above that at `simulated_lambda`
    lowest_error: Estimate
    regret: Estimate | None  # the simulated error at `predicted_lambda` minus `lowest_error`


@dataclass(frozen=True)
class GridRegret:
    """The target task's regret (excess error) over the whole grid."""

    mean: float
    largest: Estimate
    location: Location


@dataclass(frozen=True)
class BestLambda:
    """The target task's best lambda."""

    target: LambdaChoice
    slice_caption: str
    is_simulated_at_edge: bool
    is_predicted_at_edge: bool
    are_all_tied: bool
    grid_regret: GridRegret | None  # None without a theory
    rows: list[LambdaChoice]
    omitted_tasks: str


@dataclass(frozen=True)
class SelfTuningRow:
    task_label: str
    error: Estimate
    predicted_error: float  # the estimator's own estimate, from its training data
    hindsight_error: Estimate
    regret: Estimate


@dataclass(frozen=True)
class SelfTuningRegret:
    """The target task's excess error from tuning the hyperparameters on the training data alone.

    The reference is each seed's lowest test error over the grid's lambda and gamma.
    """

    task_label: str
    mean_regret: float
    is_significant: bool
    max_regret: Estimate
    max_regret_location: Location
    slice_caption: str
    rows: list[SelfTuningRow]
    omitted_tasks: str


def find_best_lambda(summary: xr.Dataset) -> BestLambda:
    """Compare the lambda with the lowest simulated error and that with the lowest predicted."""
    require_seeds(summary)
    require_condition(
        "lam" in list_varying_axes(summary),
        "several values of lambda",
        describe_varying_axes(summary),
    )
    displayed = select_slice(summary, ["lam"], {})
    target_slice, target_grid = select_main_task(displayed.data), select_main_task(summary)
    require_condition(target_slice.lam_best.notnull(), "finished seeds in the slice")
    choices = {
        task.task.item(): _read_lambda_choice(task)
        for task in select_displayed_tasks(displayed.data)
    }
    target, grid_edges = choices[target_slice.task.item()], summary.lam.values[[0, -1]]
    grid_regret = None
    if "regret" in summary:
        worst = select_argmax_cell(target_grid, target_grid.regret)
        grid_regret = GridRegret(
            mean=float(target_grid.regret.mean()),
            largest=Estimate.from_cell(worst, "regret"),
            location=Location.from_cell(summary, worst),
        )
    return BestLambda(
        target=target,
        slice_caption=displayed.caption,
        is_simulated_at_edge=target.simulated_lambda in grid_edges,
        is_predicted_at_edge=target.predicted_lambda in grid_edges.tolist(),
        are_all_tied=len(target.tied_lambdas) == summary.sizes["lam"],
        grid_regret=grid_regret,
        rows=list(choices.values()),
        omitted_tasks=describe_omitted_tasks(displayed.data),
    )


def _read_lambda_choice(task: xr.Dataset) -> LambdaChoice:
    """Return the best lambda of `task`, a slice whose only grid axis is `lam`."""
    error, has_theory = task.error_mean, "regret" in task
    half_width = compute_gain_half_width(
        task, error, error - task.excess, task.excess_mcse, task.lam.size - 1
    )
    return LambdaChoice(
        task_label=format_task_label(task),
        simulated_lambda=float(task.lam_best),
        predicted_lambda=float(task.lam_best_theory) if has_theory else None,
        tied_lambdas=task.lam[task.excess <= half_width].values.tolist(),
        lowest_error=Estimate.from_cell(select_argmax_cell(task, -error), "error_mean"),
        regret=Estimate.from_cell(task, "regret") if has_theory else None,
    )


def assess_self_tuning(summary: xr.Dataset) -> SelfTuningRegret:
    """Compare the self-tuned estimator with each seed's best cell of the grid."""
    require_condition("error_tuned_mean" in summary, "self_tuning")
    target, displayed = select_main_task(summary), select_slice(summary, ["lam", "gamma"], {})
    worst = select_argmax_cell(target, target.tuning_regret)
    half_width = compute_gain_half_width(
        target, target.error_tuned_mean, target.error_hindsight_mean, target.tuning_regret_mcse, 1
    )
    rows = [
        SelfTuningRow(
            task_label=format_task_label(task),
            error=Estimate.from_cell(task, "error_tuned_mean"),
            predicted_error=float(task.error_tuned_predicted_mean),
            hindsight_error=Estimate.from_cell(task, "error_hindsight_mean"),
            regret=Estimate.from_cell(task, "tuning_regret"),
        )
        for task in select_displayed_tasks(displayed.data)
    ]
    return SelfTuningRegret(
        task_label=format_task_label(target),
        mean_regret=float(target.tuning_regret.mean()),
        is_significant=is_mean_significant(target.tuning_regret, half_width),
        max_regret=Estimate.from_cell(worst, "tuning_regret"),
        max_regret_location=Location.from_cell(summary, worst),
        slice_caption=displayed.caption,
        rows=rows,
        omitted_tasks=describe_omitted_tasks(displayed.data),
    )
