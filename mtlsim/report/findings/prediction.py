"""The finding of a study without seeds: the lowest error that the theory predicts."""

from dataclasses import dataclass

import xarray as xr

from mtlsim.report.slices import (
    list_varying_axes,
    require_condition,
    select_argmax_cell,
    select_main_task,
    select_slice,
)
from mtlsim.report.text_format import format_task_label


@dataclass(frozen=True)
class PredictedOptimum:
    task_label: str
    slice_caption: str
    error: float
    penalties: dict[str, float]  # the best `lam` and `gamma`
    is_at_grid_edge: bool
    single_task_error: float | None  # the single-task baseline's lowest predicted error
    corrected_error: float | None  # `error` plus the finite-size correction


def find_predicted_optimum(summary: xr.Dataset) -> PredictedOptimum:
    """Return the target task's lowest predicted error in the default slice of `summary`."""
    require_condition("error_theory" in summary and "error_mean" not in summary, "only a theory")
    displayed = select_slice(summary, ["lam", "gamma"], {})
    task = select_main_task(displayed.data)
    best = select_argmax_cell(task, -task.error_theory)
    tuned_axes = [axis for axis in ("lam", "gamma") if axis in list_varying_axes(summary)]
    has_baseline = "error_matched_theory" in task
    has_correction = "error_refined" in best and best.error_refined.notnull()
    return PredictedOptimum(
        task_label=format_task_label(task),
        slice_caption=displayed.caption,
        error=float(best.error_theory),
        penalties={axis: float(best[axis]) for axis in ("lam", "gamma")},
        is_at_grid_edge=any(best[axis].item() in task[axis].values[[0, -1]] for axis in tuned_axes),
        single_task_error=float(task.error_matched_theory.min()) if has_baseline else None,
        corrected_error=float(best.error_refined) if has_correction else None,
    )
