"""Whether the theory agrees with the simulation. A discrepancy is simulated - predicted error."""

from dataclasses import dataclass, field
from math import nan
from typing import Literal

import xarray as xr

from mtlsim.problem.targets import read_target_type
from mtlsim.report.findings.values import AxisTable, Estimate, Location, tabulate_first_data_axis
from mtlsim.report.slices import (
    describe_omitted_tasks,
    require_condition,
    require_seeds,
    select_argmax_cell,
    select_displayed_tasks,
    select_slice,
)
from mtlsim.report.text_format import format_task_label
from mtlsim.statistics.agreement import (
    AgreementVerdict,
    compute_discrepancy_half_widths,
    compute_max_finite_size_bias,
)

# If the median half-width of the discrepancies' confidence intervals exceeds this multiple of the
# largest finite-size bias, the verdict is inconclusive: even a badly wrong theory would show no
# significant discrepancy.
_MAX_USEFUL_HALF_WIDTH_RATIO = 1.5

type OverallVerdict = Literal[
    "no_prediction",
    "not_tested",
    "fails",
    "inconclusive",
    "pool_too_small",
    "too_few_seeds",
    "large_but_not_significant",
    "finite_size_bias",
    "not_significant",
]


@dataclass(frozen=True)
class Discrepancy:
    value: Estimate
    predicted_error: float
    location: Location


@dataclass(frozen=True)
class AgreementRow:
    median_discrepancy: float
    largest_discrepancy: Estimate
    failure_count: int


@dataclass(frozen=True)
class ConvergenceRates:
    """One task's fitted exponents of the feature count p.

    One is for |simulated - predicted error|, and one for the error's standard deviation over seeds.
    """

    task_label: str
    slice_caption: str
    discrepancy_exponent: Estimate
    std_exponent: Estimate


@dataclass(frozen=True)
class Agreement:
    """The verdict on the theory. Counts are of predictions: one for each grid cell and task.

    For an MSE, `largest` is chosen by, and the `median_*` fields are, fractions of the prediction.
    """

    verdict: OverallVerdict
    # The largest |simulated - predicted error| among the predictions that fail. If none fails, it
    # is among the inconclusive predictions, and if there are none, among all.
    largest: Discrepancy
    max_seed_count: int
    prediction_count: int
    missing_count: int = 0  # simulated errors for which the theory gives NaN
    tested_count: int = 0
    verdict_counts: dict[str, int] = field(default_factory=dict)  # by `AgreementVerdict` name
    large_count: int = 0  # predictions whose discrepancy exceeds the largest finite-size bias
    underestimate_count: int = 0
    overestimate_count: int = 0
    median_discrepancy: float = nan
    median_half_width: float = nan  # the smallest discrepancy that would be significant
    median_allowance: float = nan  # the largest discrepancy that finite size explains
    median_failure_limit: float = nan  # the smallest discrepancy that would count as a failure
    # Whether any prediction's tolerance for finite-size bias is derived from the finite-size
    # correction, and whether any is a heuristic.
    has_derived_allowance: bool = False
    has_heuristic_allowance: bool = False
    rates: list[ConvergenceRates] = field(default_factory=list)
    omitted_tasks: str = ""  # a caption's note that `rates` omits some tasks
    table: AxisTable[AgreementRow] | None = None


def assess_agreement(summary: xr.Dataset) -> Agreement:
    """Combine the verdicts of all cells and tasks in `summary` into one verdict on the theory."""
    require_seeds(summary)
    require_condition("discrepancy" in summary, "a theory")
    target_type, discrepancy = read_target_type(summary.attrs), summary.discrepancy
    unit = target_type.get_error_unit(summary.error_theory)
    max_bias = compute_max_finite_size_bias(summary)
    size, max_difference = abs(discrepancy) / unit, 1 if target_type.chance_level else None
    missing_count = int((summary.error_theory.isnull() & summary.error_mean.notnull()).sum())
    half_width, pool_half_width = compute_discrepancy_half_widths(summary)
    max_seed_count, prediction_count = int(summary.n_seeds.max()), int(discrepancy.count())
    tested_count = int(summary.verdict.count())
    verdict: OverallVerdict
    if not (tested_count and half_width.count()):
        largest = _find_largest_discrepancy(summary, size)
        verdict = "no_prediction" if missing_count and not prediction_count else "not_tested"
        return Agreement(verdict, largest, max_seed_count, prediction_count, missing_count)

    counts = {kind.name: int((summary.verdict == kind).sum()) for kind in AgreementVerdict}
    large_count = int((abs(discrepancy) > max_bias).sum())
    if counts["THEORY_FAILS"]:
        verdict, size = "fails", size.where(summary.verdict == AgreementVerdict.THEORY_FAILS)
    elif counts["INCONCLUSIVE"]:
        verdict, size = "inconclusive", size.where(summary.verdict == AgreementVerdict.INCONCLUSIVE)
    elif (half_width / max_bias).median() > _MAX_USEFUL_HALF_WIDTH_RATIO:
        is_pool_too_small = (pool_half_width / max_bias).median() > _MAX_USEFUL_HALF_WIDTH_RATIO
        verdict = "pool_too_small" if is_pool_too_small else "too_few_seeds"
    elif large_count:
        verdict = "large_but_not_significant"
    else:
        verdict = "finite_size_bias" if counts["FINITE_SIZE_BIAS"] else "not_significant"
    failure_limit = (half_width + summary.discrepancy_allowance) / unit
    is_tested = summary.verdict.notnull()
    derived_name = "error_spread_refined" if target_type.chance_level else "correction_moments"
    is_derived = summary.get(derived_name, xr.DataArray(nan)).notnull()
    rates, omitted_tasks = _read_convergence_rates(summary)
    return Agreement(
        verdict=verdict,
        largest=_find_largest_discrepancy(summary, size),
        max_seed_count=max_seed_count,
        prediction_count=prediction_count,
        missing_count=missing_count,
        tested_count=tested_count,
        verdict_counts=counts,
        large_count=large_count,
        underestimate_count=int((discrepancy > 0).sum()),
        overestimate_count=int((discrepancy < 0).sum()),
        median_discrepancy=float((discrepancy / unit).median()),
        median_half_width=float((half_width / unit).median().clip(0, max_difference)),
        median_allowance=float((summary.discrepancy_allowance / unit).median()),
        median_failure_limit=float(failure_limit.median().clip(0, max_difference)),
        has_derived_allowance=bool((is_tested & is_derived).any()),
        has_heuristic_allowance=bool((is_tested & ~is_derived).any()),
        rates=rates,
        omitted_tasks=omitted_tasks,
        table=tabulate_first_data_axis(
            summary[["discrepancy", "error_mcse", "verdict", "error_theory"]], _compute_row
        ),
    )


def _find_largest_discrepancy(summary: xr.Dataset, size: xr.DataArray) -> Discrepancy:
    """Return simulated minus predicted error in the cell of `summary` where `size` is largest."""
    cell = select_argmax_cell(summary, size)
    value = Estimate.from_cell(cell, "discrepancy", "error_mcse")
    return Discrepancy(value, float(cell.error_theory), Location.from_cell(summary, cell))


def _read_convergence_rates(summary: xr.Dataset) -> tuple[list[ConvergenceRates], str]:
    """Return the rates at which the first few tasks' errors converge as the feature count grows.

    The string is a caption's note that the other tasks are omitted, or "".
    """
    if "spread_rate" not in summary:
        return [], ""
    displayed = select_slice(summary, ["p"], {})
    rates = [
        ConvergenceRates(
            format_task_label(task),
            displayed.caption,
            Estimate.from_cell(task, "discrepancy_rate", "discrepancy_rate_se"),
            Estimate.from_cell(task, "spread_rate", "spread_rate_se"),
        )
        for task in select_displayed_tasks(displayed.data)
    ]
    return rates, describe_omitted_tasks(displayed.data)


def _compute_row(data: xr.Dataset) -> AgreementRow:
    worst = select_argmax_cell(data, abs(data.discrepancy))
    return AgreementRow(
        median_discrepancy=float(data.discrepancy.median()),
        largest_discrepancy=Estimate.from_cell(worst, "discrepancy", "error_mcse"),
        failure_count=int((data.verdict == AgreementVerdict.THEORY_FAILS).sum()),
    )
