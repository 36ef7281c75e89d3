"""How much of the discrepancy between theory and simulation the finite-size correction predicts.

The residual is the discrepancy minus the correction.
"""

from dataclasses import dataclass
from typing import Literal

import xarray as xr

from mtlsim.problem.targets import BINARY, CONTINUOUS, read_target_type
from mtlsim.report.findings.data_keys import find_label_noise, find_penalty_scales, find_test_shift
from mtlsim.report.findings.significance import is_mean_significant
from mtlsim.report.findings.values import AxisTable, Estimate, Location, tabulate_first_data_axis
from mtlsim.report.slices import (
    load_variables,
    require_condition,
    require_seeds,
    select_argmax_cell,
)
from mtlsim.statistics.agreement import compute_finite_size_correction, compute_residual_half_width
from mtlsim.statistics.sampling_error import compute_seed_half_width
from mtlsim.study.metadata import StudyMetadata
from mtlsim.theory.refined import FailureReason

type Cause = Literal["finite_size", "heavy_tails", "pool"]
type CorrectionVerdict = Literal[
    "not_tested", "reduces", "widens", "right_direction", "not_significant"
]

# The cause of the discrepancy that the correction models, by data model. "pool" is the
# non-Gaussian distribution of a finite data set.
_CAUSES: dict[str, Cause] = {
    "gaussian": "finite_size",
    "regression": "finite_size",
    "student": "heavy_tails",
    "file": "pool",
    "digits": "pool",
    "mnist": "pool",
}


@dataclass(frozen=True)
class CorrectedCell:
    discrepancy: Estimate
    moments_correction: float
    shape_correction: float | None  # None for an MSE, whose correction has one part
    residual: Estimate
    corrected_error: float
    location: Location


@dataclass(frozen=True)
class CorrectionEffect:
    """The finite-size correction's effect, over the cells and tasks that have a correction."""

    verdict: CorrectionVerdict
    causes: list[Cause]
    prediction_count: int
    rms_discrepancy: float
    rms_correction: float
    rms_residual: float
    rms_standard_error: float
    removed_fraction: float  # 1 - rms_residual / rms_discrepancy
    significant_residual_count: int
    largest_correction: CorrectedCell
    largest_correction_cause: Cause
    largest_residual: CorrectedCell
    median_std_ratio: float | None  # predicted / measured standard deviation over seeds
    table: AxisTable[CorrectedCell] | None


@dataclass(frozen=True)
class Correction:
    is_enabled: bool  # the finite-size correction is enabled in at least one setting
    effect: CorrectionEffect | None  # None if no prediction has a correction
    # Counts of predictions without a correction, by reason: "EXPANSION", "NUMERICS", "DISABLED" or
    # "UNSUPPORTED".
    missing_counts: dict[str, int]


def assess_correction(summary: xr.Dataset) -> Correction:
    """Test whether the finite-size correction brings the theory closer to the simulation."""
    require_seeds(summary)
    metadata = StudyMetadata.from_attrs(summary.attrs)
    # A table's regression theory has no further term, and several classes have no correction.
    models = {BINARY: list(_CAUSES), CONTINUOUS: ["regression"]}.get(metadata.target_type, [])
    has_model = metadata.get_data_models(summary).isin(models)
    is_supported = has_model
    if metadata.target_type is BINARY:
        for find_settings in (find_penalty_scales, find_label_noise, find_test_shift):
            is_supported = is_supported & ~find_settings(summary)
    require_condition(is_supported.any(), "a data model that has a finite-size correction")
    if "discrepancy_refined" not in summary:
        require_condition(metadata.refined == "auto", "the finite-size correction")
        return Correction(is_enabled=False, effect=None, missing_counts={})
    reason = summary.refined_reason
    is_omitted = reason.isnull() & summary.error_theory.notnull()
    is_missing = {
        "EXPANSION": reason == FailureReason.EXPANSION,
        "NUMERICS": reason == FailureReason.NUMERICS,
        "DISABLED": is_omitted & is_supported,
        "UNSUPPORTED": is_omitted & has_model & ~is_supported,
    }
    return Correction(
        is_enabled=True,
        effect=_measure_effect(summary, metadata) if summary.discrepancy_refined.count() else None,
        missing_counts={name: int(mask.sum()) for name, mask in is_missing.items() if mask.any()},
    )


def _measure_effect(summary: xr.Dataset, metadata: StudyMetadata) -> CorrectionEffect:
    summary = load_variables(
        summary, "correction_moments", "correction_shape", "discrepancy", "error_mcse"
    )
    residual, correction = summary.discrepancy_refined, compute_finite_size_correction(summary)
    rms_discrepancy, rms_correction, rms_residual, rms_standard_error = (
        float((values.where(residual.notnull()) ** 2).mean()) ** 0.5
        for values in (summary.discrepancy, correction, residual, summary.error_mcse)
    )
    removed_fraction = 1 - rms_residual / rms_discrepancy if rms_discrepancy else 0.0
    tested_count, significant_residual_count = _count_significant_residuals(summary)
    models = metadata.get_data_models(summary).values.ravel().tolist()
    largest = select_argmax_cell(summary, abs(correction).where(residual.notnull()))

    def compute_row(data: xr.Dataset) -> CorrectedCell:
        cell = select_argmax_cell(data, abs(compute_finite_size_correction(data)))
        return _read_cell(summary, cell)

    return CorrectionEffect(
        verdict=_test_correction(summary, removed_fraction) if tested_count else "not_tested",
        causes=list(dict.fromkeys(_CAUSES[model] for model in models if model in _CAUSES)),
        prediction_count=int(residual.count()),
        rms_discrepancy=rms_discrepancy,
        rms_correction=rms_correction,
        rms_residual=rms_residual,
        rms_standard_error=rms_standard_error,
        removed_fraction=removed_fraction,
        significant_residual_count=significant_residual_count,
        largest_correction=_read_cell(summary, largest),
        largest_correction_cause=_CAUSES[metadata.get_data_models(largest).item()],
        largest_residual=_read_cell(summary, select_argmax_cell(summary, abs(residual))),
        median_std_ratio=_compute_median_std_ratio(summary),
        table=tabulate_first_data_axis(summary, compute_row),
    )


def _count_significant_residuals(summary: xr.Dataset) -> tuple[int, int]:
    """Return how many residuals in `summary` can be tested, and how many are significant."""
    half_width = compute_residual_half_width(summary)
    return int(half_width.count()), int((abs(summary.discrepancy_refined) > half_width).sum())


def _compute_median_std_ratio(summary: xr.Dataset) -> float | None:
    if "error_spread_refined" not in summary:
        return None
    ratio = summary.error_spread_refined / summary.error_spread.where(summary.error_spread > 0)
    return float(ratio.median()) if ratio.count() else None


def _test_correction(summary: xr.Dataset, removed_fraction: float) -> CorrectionVerdict:
    """Test whether the finite-size correction c explains d, the simulated minus predicted error.

    The mean of d^2 - (d - c)^2 tests whether c reduces or widens the discrepancy. If neither, the
    mean of c d tests whether c has the right sign. Both are linear in d, so their confidence
    intervals follow from the simulated error's.
    `removed_fraction` is 1 - RMS(d - c) / RMS(d).
    """
    target_type = read_target_type(summary.attrs)
    error = xr.ufuncs.maximum(summary.error_mean, summary.error_refined)
    row_variance = target_type.compute_loss_variance(error.clip(0, target_type.chance_level))
    half_width = compute_seed_half_width(summary, summary.error_mcse, row_variance, 1)
    d = summary.discrepancy.where(half_width.notnull())
    c = d - summary.discrepancy_refined
    half_width = abs(c) * half_width
    reduction = d**2 - (d - c) ** 2
    if is_mean_significant(reduction, 2 * half_width):
        if reduction.mean() < 0:
            return "widens"
        if removed_fraction > 0:
            return "reduces"
    if is_mean_significant(c * d, half_width) and (c * d).mean() > 0:
        return "right_direction"
    return "not_significant"


def _read_cell(summary: xr.Dataset, cell: xr.Dataset) -> CorrectedCell:
    return CorrectedCell(
        discrepancy=Estimate.from_cell(cell, "discrepancy", "error_mcse"),
        moments_correction=float(cell.correction_moments),
        shape_correction=float(cell.correction_shape) if "correction_shape" in cell else None,
        residual=Estimate.from_cell(cell, "discrepancy_refined", "error_mcse"),
        corrected_error=float(cell.error_refined),
        location=Location.from_cell(summary, cell),
    )
