"""What the study's errors consist of, and how much they depend on the decision threshold."""

from dataclasses import dataclass

import xarray as xr
from scipy.special import ndtr

from mtlsim.report.findings.data_keys import find_test_shift
from mtlsim.report.findings.values import Location
from mtlsim.report.slices import (
    select_argmax_cell,
    select_main_task,
    select_slice,
    uses_oracle_threshold,
)
from mtlsim.report.text_format import format_task_label

_MIN_REPORTED_CHANGE = 0.005


@dataclass(frozen=True)
class ThresholdEffect:
    """The predicted errors in the cell where the choice of threshold matters most."""

    error: float
    alternative_error: float  # at the threshold that the study does not use
    location: Location


@dataclass(frozen=True)
class BiasVariance:
    """The parts of a regression's predicted `error`, at the lambda and gamma that minimise it."""

    penalties: dict[str, float]
    error: float
    squared_bias: float
    variance: float


@dataclass(frozen=True)
class BayesError:
    """The target task's least possible error in the default slice."""

    task_label: str
    slice_caption: str
    error: float
    bias_variance: BiasVariance | None


@dataclass(frozen=True)
class ErrorDefinition:
    threshold_effect: ThresholdEffect | None  # None if it is negligible in every cell
    bayes: BayesError | None  # None if it has no closed form


def describe_error(summary: xr.Dataset) -> ErrorDefinition:
    return ErrorDefinition(_measure_threshold_effect(summary), _read_bayes_error(summary))


def _read_bayes_error(summary: xr.Dataset) -> BayesError | None:
    if "error_bayes" not in summary:
        return None
    displayed = select_slice(summary, ["lam", "gamma"], {})
    task = select_main_task(displayed.data)
    if "error_bayes" not in task or task.error_bayes.isnull():
        return None
    bias_variance = None
    # The largest value of each part may be that of a different task, so their sum has no meaning.
    if "variance_theory" in task and task.task.item() != "max" and task.variance_theory.count():
        best = select_argmax_cell(task, -task.error_theory)
        bias_variance = BiasVariance(
            penalties={axis: float(best[axis]) for axis in ("lam", "gamma")},
            error=float(best.error_theory),
            squared_bias=float(best.squared_bias_theory),
            variance=float(best.variance_theory),
        )
    error = float(task.error_bayes)
    return BayesError(format_task_label(task), displayed.caption, error, bias_variance)


def _measure_threshold_effect(summary: xr.Dataset) -> ThresholdEffect | None:
    """Compare the predicted errors in `summary` at a threshold of zero and at the oracle one.

    The oracle threshold is midway between the two classes' predicted mean scores.
    """
    if "score_mean_theory" not in summary:
        return None
    mean, std = summary.score_mean_theory, summary.score_std_theory
    if not uses_oracle_threshold(summary):
        mean = mean - mean.mean("label")
    class_errors = ndtr(-summary.label * mean / std.where(std > 0))
    alternative_error = class_errors.mean("label", skipna=False)
    # Under test shift, the oracle threshold does not follow from the test scores' means.
    change = abs(alternative_error - summary.error_theory).where(~find_test_shift(summary))
    if not change.max() > _MIN_REPORTED_CHANGE:
        return None
    cell = select_argmax_cell(summary.assign(alternative_error=alternative_error), change)
    location = Location.from_cell(summary, cell)
    return ThresholdEffect(float(cell.error_theory), float(cell.alternative_error), location)
