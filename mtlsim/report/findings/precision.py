"""Whether a study reached its precision goal, or how many seeds a given precision would need."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from mtlsim.problem.targets import read_target_type
from mtlsim.report.comparison import drop_seeds
from mtlsim.report.slices import NotApplicableError, require_condition, require_seeds
from mtlsim.statistics.precision import MIN_PRECISION_SEED_COUNT
from mtlsim.study.metadata import PrecisionGoal, StudyMetadata

_MAX_TABLE_ROWS = 40
_MIN_RELIABLE_SEED_COUNT = 10  # this many seeds estimate a standard deviation to about 25%
_MIN_NONZERO_STANDARD_ERROR = 1e-12  # for an MSE, as a fraction of that MSE
_RELATIVE_TOLERANCE = 1e-9


@dataclass(frozen=True)
class SeedRequirement:
    """How many more seeds the median and the worst grid cell need to reach `standard_error`."""

    standard_error: float
    median_extra_count: int
    max_extra_count: int


@dataclass(frozen=True)
class ExtraSeeds:
    status: Literal["estimated", "single_seed", "constant_errors"]
    median_standard_error: float
    max_standard_error: float
    is_reliable: bool
    min_reliable_seed_count: int = _MIN_RELIABLE_SEED_COUNT
    requirements: list[SeedRequirement] = field(default_factory=list)  # largest target first


@dataclass(frozen=True)
class SettingPrecision:
    coordinates: dict[str, Any]  # includes the learner's name in a comparison of learners
    seed_count: int
    max_standard_error: float  # NaN if it is unknown


@dataclass(frozen=True)
class PrecisionCheck:
    """Which settings have reached the standard error that `goal` requests.

    A setting is one combination of the data axes other than beta. All its values of beta, lambda
    and gamma, and all its tasks, share the same seeds.
    """

    goal: PrecisionGoal
    setting_count: int
    missed_setting_count: int
    misses: list[SettingPrecision]  # settings whose standard error is above the goal or unknown
    seed_count_range: tuple[int, int]
    rows: list[SettingPrecision]  # the settings with the largest standard errors
    has_omitted_rows: bool
    is_comparison: bool = False
    # The variables, other than `error`, whose standard errors must also reach `goal`.
    monitored_variables: tuple[str, ...] = ()
    min_reliable_seed_count: int | None = None  # set if a learner's result has fewer seeds
    has_missing_results: bool = False


def estimate_extra_seeds(summary: xr.Dataset) -> ExtraSeeds:
    """Estimate the extra seeds for smaller standard errors, in a study with a fixed seed count."""
    require_seeds(summary)
    require_condition(
        not StudyMetadata.from_attrs(summary.attrs).precision_goal,
        "a fixed seed count",
        actual="a precision goal",
    )
    max_error = float(summary.error_mcse.max())
    if math.isnan(max_error):
        return ExtraSeeds("single_seed", math.nan, math.nan, is_reliable=False)
    median_error = float(summary.error_mcse.median())
    is_reliable = bool(summary.n_seeds.max() >= _MIN_RELIABLE_SEED_COUNT)
    unit = read_target_type(summary.attrs).get_error_unit(float(summary.error_mean.max()))
    if max_error <= _MIN_NONZERO_STANDARD_ERROR * unit:
        return ExtraSeeds("constant_errors", median_error, max_error, is_reliable)
    power_of_ten, requirements = 10.0 ** math.floor(math.log10(max_error)), []
    for divisor in (1, 2, 5, 10):
        target = power_of_ten / divisor
        extra = xr.ufuncs.ceil((summary.error_spread / target) ** 2 - summary.n_seeds).clip(min=0)
        requirements.append(SeedRequirement(target, math.ceil(extra.median()), int(extra.max())))
    return ExtraSeeds("estimated", median_error, max_error, is_reliable, requirements=requirements)


def check_precision(summary: xr.Dataset) -> PrecisionCheck:
    """Check that `error`, and each variable that the stopping rule monitors, is precise enough."""
    require_seeds(summary)
    metadata = StudyMetadata.from_attrs(summary.attrs)
    if (goal := metadata.precision_goal) is None:
        raise NotApplicableError(
            "The precision check needs grid.seed: {precision: ...}; this study has a fixed "
            "seed count."
        )
    names = tuple(
        name
        for name in metadata.monitored_variables
        if name != "error" and f"{name}_mcse" in summary
    )
    largest = summary.error_mcse
    for errors in (summary[f"{name}_mcse"] for name in names):
        largest = xr.ufuncs.fmax(largest, errors.max(set(errors.dims) - set(largest.dims)))
    check = _check_settings(summary.assign(error_mcse=largest), goal)
    return replace(check, monitored_variables=names)


def check_learner_precision(comparison: xr.Dataset, goal: PrecisionGoal) -> PrecisionCheck:
    """Check the standard error of each learner's test error in `comparison` against `goal`."""
    required_count = min(MIN_PRECISION_SEED_COUNT, goal.max_seed_count)
    is_unreliable = (comparison.n_seeds > 0) & (comparison.n_seeds < required_count)
    is_missing = (comparison.n_seeds == 0) & comparison.n_samples.notnull().all("label")
    errors = comparison.error_mcse.where(~is_unreliable, np.inf)
    data = drop_seeds(comparison).drop_dims("versus").assign(error_mcse=errors)
    return replace(
        _check_settings(data, goal),
        is_comparison=True,
        min_reliable_seed_count=required_count if is_unreliable.any() else None,
        has_missing_results=bool(is_missing.any()),
    )


def _check_settings(data: xr.Dataset, goal: PrecisionGoal) -> PrecisionCheck:
    """Compare each setting's largest standard error, `data.error_mcse`, with `goal`.

    An infinite value marks an unknown standard error, which misses the goal.
    """
    within_setting = {"task", "lam", "gamma", "beta"} & set(data.dims)
    worst = data[["error_mcse", "n_seeds"]].max(within_setting)
    settings = worst.reset_coords(drop=True).to_dataframe().reset_index()
    dims = [str(dim) for dim in worst.dims if dim != "learner"]
    axes = [axis for axis in dims if data.sizes[axis] > 1] or dims
    if "learner" in worst.dims:
        settings, axes = settings[settings.n_seeds > 0], [*axes, "learner"]
    is_missed = ~(settings.error_mcse <= goal.precision * (1 + _RELATIVE_TOLERANCE))
    settings = settings.replace({"error_mcse": {np.inf: np.nan}})
    least_precise = settings.nlargest(_MAX_TABLE_ROWS, "error_mcse").sort_index()
    seed_counts = data.n_seeds.where((data.n_seeds > 0) & data.n_samples.notnull().all("label"))
    return PrecisionCheck(
        goal=goal,
        setting_count=math.prod(worst.sizes[dim] for dim in dims),
        missed_setting_count=len(settings[is_missed].drop_duplicates(dims)),
        misses=_read_settings(settings[is_missed], axes),
        seed_count_range=(int(seed_counts.min().fillna(0)), int(seed_counts.max().fillna(0))),
        rows=_read_settings(least_precise, axes),
        has_omitted_rows=len(least_precise) < len(settings),
    )


def _read_settings(settings: pd.DataFrame, axes: list[str]) -> list[SettingPrecision]:
    return [
        SettingPrecision({axis: row[axis] for axis in axes}, int(row["n_seeds"]), row["error_mcse"])
        for row in settings.fillna({"n_seeds": 0}).to_dict("records")
    ]
