"""How tight Maurer's bounds are, and what their slack consists of.

A bound's gain is the `independent` bound minus that bound. A bound of 1 or more is vacuous.
"""

from dataclasses import dataclass

import xarray as xr

from mtlsim.data.setting import is_size_axis
from mtlsim.measures.bounds import DELTA_ATTRIBUTES
from mtlsim.report.findings.values import Estimate, Location
from mtlsim.report.slices import (
    DatasetSlice,
    get_cell_coordinates,
    list_varying_axes,
    require_condition,
    select_argmax_cell,
    select_slice,
)
from mtlsim.statistics.sampling_error import MIN_VERDICT_SEED_COUNT, compute_t_half_width

_ROUNDING_TOLERANCE = 1e-9


@dataclass(frozen=True)
class BoundExtreme:
    """The name, value and cell of the lowest error bound, or of the one with the largest gain.

    A gain is the bound `independent`, which treats tasks separately, minus another bound.
    """

    bound: str
    value: Estimate
    location: Location


@dataclass(frozen=True)
class Interaction:
    """Counts of cells, comparing the interacting bounds with the independent bound.

    The four interacting bounds let the tasks share a preprocessor; the independent one does not.
    """

    compared_count: int  # cells in which `independent` and another bound are both below 1
    lower_count: int  # compared cells in which another bound's mean is below that of `independent`
    significant_count: int
    only_interacting_count: int  # cells in which a bound is below 1, but `independent` is not
    only_independent_count: int  # cells in which only the bound `independent` is below 1
    best_gain: BoundExtreme | None


@dataclass(frozen=True)
class BoundRow:
    bound: str
    value: Estimate
    is_tightest: bool
    error_ratio: float
    vacuous_rate: float
    gain: Estimate | None  # the bound `independent` minus this one; None unless both are below 1
    # The smallest sample counts from which the bound stays below 1 and below 1/2, or NaN if it
    # never does. None if the grid has only one sample count.
    required_sizes: tuple[float, float] | None


@dataclass(frozen=True)
class BoundTightness:
    cell_count: int
    missing_count: int  # simulated cells without bounds
    below_one_count: int
    below_half_count: int
    lowest: BoundExtreme
    error_at_lowest: float
    delta: float
    max_violation_rate: float
    interaction: Interaction
    # The mean and maximum increase in error from using the lambda that minimises a bound instead of
    # the best lambda. Bounds that are never below 1 are excluded.
    lambda_regret: tuple[float, float] | None
    slice_caption: str
    slice_error: Estimate
    rows: list[BoundRow]


@dataclass(frozen=True)
class SlackDecomposition:
    slice_caption: str
    tightest_bound: str
    is_vacuous: bool
    components: dict[str, dict[str, Estimate]]  # terms of (bound - error), by bound and term name


def assess_bounds(summary: xr.Dataset) -> BoundTightness:
    """Measure how tight Maurer's error bounds in `summary` are. A bound of 1 or more is vacuous."""
    require_condition("bound_mean" in summary, "bounds")
    tightest = summary.bound_mean.min("bound", skipna=False)
    require_condition(tightest.count(), "finished seeds")
    lowest_cell = select_argmax_cell(summary, -summary.bound_mean)
    varying_axes, displayed = list_varying_axes(summary), _select_bounded_cell(summary)
    return BoundTightness(
        cell_count=int(tightest.count()),
        missing_count=int((tightest.isnull() & summary.error_mean.notnull().any("task")).sum()),
        below_one_count=int((tightest < 1).sum()),
        below_half_count=int((tightest < 0.5).sum()),
        lowest=_read_extreme(summary, lowest_cell, "bound_mean"),
        error_at_lowest=float(lowest_cell.bounded_error_mean),
        delta=next(float(summary.attrs[key]) for key in DELTA_ATTRIBUTES if key in summary.attrs),
        max_violation_rate=float(summary.violation_rate.max()),
        interaction=_compare_with_independent(summary),
        lambda_regret=_measure_lambda_regret(summary) if "lam" in varying_axes else None,
        slice_caption=displayed.caption,
        slice_error=Estimate.from_cell(displayed.data, "bounded_error_mean"),
        rows=_tabulate_bounds(displayed.data, any(map(is_size_axis, varying_axes))),
    )


def _select_bounded_cell(summary: xr.Dataset) -> DatasetSlice:
    """Return the default cell of `summary`, or if it has no bounds, that of the lowest bound."""
    displayed = select_slice(summary, [], {})
    if displayed.data.bound_mean.count():
        return displayed
    lowest_cell = select_argmax_cell(summary, -summary.bound_mean)
    return select_slice(summary, [], get_cell_coordinates(summary, lowest_cell))


def _measure_lambda_regret(summary: xr.Dataset) -> tuple[float, float] | None:
    regret = summary.bound_regret.where(summary.bound_mean.min("lam") < 1)
    return (float(regret.mean()), float(regret.max())) if regret.count() else None


def _read_extreme(summary: xr.Dataset, cell: xr.Dataset, name: str) -> BoundExtreme:
    value = Estimate.from_cell(cell, name)
    return BoundExtreme(cell.bound.item(), value, Location.from_cell(summary, cell))


def _compare_with_independent(summary: xr.Dataset) -> Interaction:
    # A bound of 1 or more holds for any error rate, so only bounds below 1 are compared.
    interacting = summary.drop_sel(bound="independent")
    is_informative = interacting.bound_mean < 1
    is_independent_informative = summary.bound_mean.sel(bound="independent", drop=True) < 1
    gain = interacting.bound_gain.where(is_informative & is_independent_informative)
    only_interacting_count = _count_cells(is_informative & ~is_independent_informative)
    only_independent_count = int((is_independent_informative & ~is_informative.any("bound")).sum())
    if not gain.count():
        return Interaction(0, 0, 0, only_interacting_count, only_independent_count, None)
    seed_counts = summary.n_seeds.max("task")
    half_width = compute_t_half_width(interacting.bound_gain_mcse, seed_counts, int(gain.count()))
    has_enough_seeds = seed_counts >= MIN_VERDICT_SEED_COUNT
    is_significant = (gain > half_width + _ROUNDING_TOLERANCE) & has_enough_seeds
    return Interaction(
        compared_count=_count_cells(gain.notnull()),
        lower_count=_count_cells(gain > _ROUNDING_TOLERANCE),
        significant_count=_count_cells(is_significant),
        only_interacting_count=only_interacting_count,
        only_independent_count=only_independent_count,
        best_gain=_read_extreme(summary, select_argmax_cell(interacting, gain), "bound_gain"),
    )


def _count_cells(mask: xr.DataArray) -> int:
    """Count the cells in which `mask` holds for at least one bound."""
    return int(mask.any("bound").sum())


def _tabulate_bounds(cell: xr.Dataset, has_size_axis: bool) -> list[BoundRow]:
    rows, lowest_value = [], float(cell.bound_mean.min())
    for bound in cell.bound.values.tolist():
        data = cell.sel(bound=bound)
        value, gain = Estimate.from_cell(data, "bound_mean"), Estimate.from_cell(data, "bound_gain")
        sizes = (float(data.n_below_one), float(data.n_below_half)) if has_size_axis else None
        rows.append(
            BoundRow(
                bound=bound,
                value=value,
                is_tightest=value.mean == lowest_value,
                error_ratio=float(data.tightness),
                vacuous_rate=float(data.vacuous_rate),
                gain=gain if value.mean < 1 and value.mean + gain.mean < 1 else None,
                required_sizes=sizes,
            )
        )
    return rows


def decompose_slack(summary: xr.Dataset) -> SlackDecomposition:
    """Split each bound's slack (bound - mean error over tasks) into parts, in one default cell."""
    require_condition("slack_mean" in summary, "bounds: {rademacher: true}")
    displayed = _select_bounded_cell(summary)
    tightest = select_argmax_cell(displayed.data, -displayed.data.bound_mean)
    slack = displayed.data[["slack_mean", "slack_mcse"]]
    components = {
        bound: {
            part: Estimate.from_cell(slack.sel(bound=bound, part=part), "slack_mean")
            for part in slack.part.values.tolist()
        }
        for bound in slack.bound.values.tolist()
    }
    return SlackDecomposition(
        displayed.caption, tightest.bound.item(), bool(tightest.bound_mean >= 1), components
    )
