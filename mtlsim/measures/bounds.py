"""Maurer's five generalisation bounds, and the error that they bound. None is clipped at 1."""

from dataclasses import dataclass, field
from functools import reduce
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import BeforeValidator, Field, TypeAdapter
lazy import xarray as xr

from mtlsim.bounds import BOUNDS, Overlaps
from mtlsim.bounds.evaluation import BoundEvaluator, BoundTerms, compute_confidence_terms
from mtlsim.core.field_types import Integer, Number, Section
from mtlsim.data import ScoreStatistics
from mtlsim.data.setting import Setting, is_size_axis
from mtlsim.measures.errors import Errors
from mtlsim.measures.measure import Arrays, Dimension, Scope, SeedReducer, Variable
from mtlsim.measures.overlaps import BoundMeasure, PopulationOverlaps
from mtlsim.measures.trial import Trial
from mtlsim.problem.fits import Fits
from mtlsim.problem.targets import BINARY
from mtlsim.statistics.moments import NamedArrays, select_at_argmin

# The names under which a store records delta, the probability that a bound fails. The second is
# used if the study has a data parameter or an axis that is also named delta.
DELTA_ATTRIBUTES = ("delta", "bound_delta")


def _parse_draw_count(value: Any) -> Any:
    """Return the `rademacher` option as a number of sign vectors: 64 for true and 0 for false.

    Any other `value` is returned unchanged.
    """
    return {"true": 64, "false": 0}.get(str(value).lower(), value)


class BoundsOptions(Section):
    delta: Number = Field(
        0.05, gt=0, lt=1, description="Each bound may fail with this probability."
    )
    rademacher: Annotated[Integer, BeforeValidator(_parse_draw_count)] = Field(
        0,
        ge=0,
        le=10_000,
        description="Number of random sign vectors per seed, to estimate the true Rademacher "
        "complexity and decompose each bound's slack. `true` is 64.",
    )
    learners: bool = Field(
        False, description="Also bound the error of each linear learner under `learners`."
    )


def _parse_bounds_option(value: Any) -> Any:
    """Convert the study's `bounds` `value`: true to {} (the default options) and false to None."""
    if isinstance(value, dict) or value is None:
        return value
    try:
        return {} if TypeAdapter(bool).validate_python(value) else None
    except ValueError:
        raise ValueError("use true, false, or options such as {delta: 0.05}") from None


def _has_delta_parameter(options: Any) -> bool:
    """Return whether the study file `options` has a data parameter or grid axis named `delta`."""
    scenarios = [axis for key, axis in options.grid.items() if key.lower() == "scenario"]
    learners = [entry for entry in options.learners.values() if isinstance(entry, dict)]
    sections = [
        options.data,
        options.grid,
        *(keys for axis in scenarios for keys in axis.values()),
        *(axes for entry in learners for key, axes in entry.items() if key.lower() == "grid"),
    ]
    return any(isinstance(section, dict) and "delta" in section for section in sections)


@dataclass(frozen=True)
class BoundConfidence(BoundMeasure):
    delta: float
    attribute_name: str = field(default="delta", compare=False, repr=False)

    cache_name = "Confidence"
    target_types, needs_theory = (BINARY.name,), True
    scope, seeded, option_key = Scope.SETTING, False, "bounds"
    dimensions: ClassVar = {"bound": Dimension("Form of Maurer's bound", BOUNDS)}
    variables: ClassVar = {
        "bound_confidence": Variable(
            "bound", "Confidence term of the bound, for confidence level 1 - delta"
        )
    }

    def compute(self, trial: Trial) -> Arrays:
        return {"bound_confidence": compute_confidence_terms(trial.counts.sum(axis=1), self.delta)}

    def get_store_attributes(self) -> dict[str, Any]:
        return {self.attribute_name: self.delta}

    def _get_field_values(self) -> list[Any]:
        """Return the fields to hash in the cache key. `attribute_name` affects no result."""
        return [self.delta]


@dataclass(frozen=True)
class Bounds(BoundMeasure):
    errors: Errors
    overlaps: PopulationOverlaps
    confidence: BoundConfidence

    cache_name = "Bounds"
    target_types, needs_theory = (BINARY.name,), True
    needs_rows, option_key = True, "bounds"
    variables: ClassVar[dict[str, Variable]] = {
        "bound_value": Variable("bound", "Maurer's bound on bounded_error, not clipped at 1"),
        "bounded_error": Variable(
            "", "Test error averaged over tasks, with classes in training proportions"
        ),
        "bound_margin": Variable("bound", "Margin that minimises the bound"),
        "bound_loss": Variable(
            "bound", "Loss term of the bound: the training margin loss at bound_margin"
        ),
        "bound_complexity": Variable(
            "bound", "Complexity term of the bound: the complexity divided by bound_margin"
        ),
        "bound_vacuity": Variable(
            "bound",
            "Complexity divided by the mean positive margin; if at least 1, the bound is vacuous",
        ),
        "bound_best": Variable("", "Minimum of the five bounds, each at delta / 5"),
    }
    summaries: ClassVar = {
        "bounded_error_mean": "Test error averaged over tasks, mean over seeds",
        "bounded_error_mcse": "Monte Carlo standard error of bounded_error_mean",
        "bound_mean": "Bound, mean over seeds, not clipped at 1",
        "bound_mcse": "Monte Carlo standard error of bound_mean",
        "bound_loss_mean": "Margin loss term of the bound, mean over seeds",
        "bound_complexity_mean": "Complexity term of the bound, mean over seeds",
        "bound_vacuity_mean": "Complexity divided by the mean positive margin, mean over seeds",
        "bound_best_mean": "Minimum of the five bounds at delta / 5 each, mean over seeds",
        "tightness": "Bound-to-error ratio, bound_mean / bounded_error_mean; larger is looser",
        "violation_rate": (
            "Fraction of seeds whose bound is below the error; at most delta in expectation"
        ),
        "vacuous_rate": "Fraction of seeds whose bound is at least 1",
        "bound_gain": (
            "The independent bound minus this bound, mean over seeds; positive if this is tighter"
        ),
        "bound_gain_mcse": "Paired standard error of bound_gain",
        "lam_best_bound": "Lambda on the grid that minimises bound_mean",
        "bound_regret": (
            "Increase in bounded_error_mean if each seed's bound selects lambda, relative to the"
            " best lambda"
        ),
        "n_below_one": "Smallest n on the grid from which bound_mean stays below 1",
        "n_below_half": "Smallest n on the grid from which bound_mean stays below 1/2",
    }
    csv_columns = ("bound_mean", "tightness", "violation_rate", "vacuous_rate")
    option_fields: ClassVar = {
        "bounds": (
            Annotated[BoundsOptions | None, BeforeValidator(_parse_bounds_option)],
            Field(
                BoundsOptions.model_validate({}),
                description="Maurer's bounds: `true`, `false`, or a mapping of their options.",
            ),
        )
    }

    @classmethod
    def of(cls, options: Any) -> Self | None:
        if not options.bounds:
            return None
        attribute_name = "bound_delta" if _has_delta_parameter(options) else "delta"
        confidence = BoundConfidence(options.bounds.delta, attribute_name)
        return cls(Errors.of(options), PopulationOverlaps(), confidence)

    def compute_terms(self, trial: Trial) -> BoundTerms:
        """Return each bound's margin loss and complexity terms, for the classifiers of `trial`."""
        return compute_bound_terms(trial, self.overlaps, self.get_classifiers(trial))

    def get_classifiers(self, trial: Trial) -> Fits:
        """Return the LS-SVM's classifiers of `trial`, with their thresholds subtracted."""
        fits = trial.get_cached(self.errors.train_and_evaluate).decision_function
        assert isinstance(fits, Fits)
        return fits

    def compute(self, trial: Trial) -> Arrays:
        scores = trial.get_cached(self.errors.train_and_evaluate).scores
        return collect_bound_variables(
            trial, self.confidence, trial.get_cached(self.compute_terms), scores
        )

    def stacks(self, setting: Setting) -> bool:
        return self.is_enabled(setting)  # the NaN results of a disabled measure are per seed

    @classmethod
    def iter_seed_statistics(cls, seeds: xr.Dataset) -> NamedArrays:
        bound, error = seeds.bound_value.load(), seeds.bounded_error.load()
        yield "bound_mean", bound
        yield "bounded_error_mean", error
        yield "violation_rate", (bound < error).where(bound.notnull())
        yield "vacuous_rate", (bound >= 1).where(bound.notnull())
        yield "bound_gain", bound.sel(bound="independent", drop=True) - bound
        if "lam" in seeds.dims:  # another learner may have no such hyperparameter
            yield "selected_error", select_at_argmin(error, bound)
        for name in ("bound_loss", "bound_complexity", "bound_vacuity", "bound_best"):
            yield f"{name}_mean", seeds[name]

    @classmethod
    def summarise(cls, results: xr.Dataset, over_seeds: SeedReducer) -> NamedArrays:
        moments = over_seeds(cls.iter_seed_statistics)
        bound, error = moments["bound_mean"].mean, moments["bounded_error_mean"].mean
        for name in ("bound_mean", "bounded_error_mean", "bound_gain"):
            yield from moments.pop(name).iter_mean_and_mcse(name)
        if selected_error := moments.pop("selected_error", None):
            yield "bound_regret", selected_error.mean - error.min("lam", skipna=False)
            yield "lam_best_bound", select_at_argmin(results.lam, bound)
        yield from ((name, statistic.mean) for name, statistic in moments.items())
        with np.errstate(divide="ignore", over="ignore"):
            yield "tightness", bound / error

    @classmethod
    def finalise_summary(cls, summary: xr.Dataset) -> NamedArrays:
        size_axes = [dim for dim in summary.dims if is_size_axis(dim)]
        if not size_axes:
            return
        axis = max(size_axes, key=lambda dim: summary.sizes[dim])
        descending = summary[["bound_mean"]].sortby(axis, ascending=False)
        for name, level in (("n_below_one", 1), ("n_below_half", 0.5)):
            stays_below = (descending.bound_mean < level).cumprod(axis) > 0
            sizes = descending.n.reset_coords(drop=True).where(stays_below)
            min_size = sizes.fillna(np.inf).min(axis)
            yield name, min_size.where(min_size < np.inf)


def compute_bound_terms(trial: Trial, overlaps: PopulationOverlaps, fits: Fits) -> BoundTerms:
    """Return each bound's terms for the classifiers `fits` of the sample of `trial`."""
    cache = trial.replicate.cache
    if BoundEvaluator not in cache:
        task_sizes, K = trial.counts.sum(axis=1), trial[overlaps]["overlaps"]
        population_overlaps = Overlaps(K, np.ones(len(task_sizes)), task_sizes, False)
        cache[BoundEvaluator] = BoundEvaluator(
            trial.sample, population_overlaps, allow_float32=True
        )
    return cache[BoundEvaluator].compute_terms(fits)


def collect_bound_variables(
    trial: Trial, confidence: BoundConfidence, terms: BoundTerms, scores: ScoreStatistics
) -> Arrays:
    """Return `Bounds.variables` from the bounds' `terms` and the classifiers' test `scores`."""
    data_terms = terms.loss + terms.complexity
    task_sizes = trial.counts.sum(axis=1)
    class_weights = (trial.counts / task_sizes[:, None] / len(task_sizes)).ravel()
    class_errors = scores.error.reshape(*data_terms.shape[:-1], -1)
    # The smallest of the five bounds is valid only if all five hold. By the union bound, they
    # do with probability 1 - delta if each may fail with probability delta / 5.
    union_delta = confidence.delta / len(BOUNDS)
    simultaneous_bounds = data_terms + compute_confidence_terms(task_sizes, union_delta)
    return {
        "bound_value": data_terms + trial[confidence]["bound_confidence"],
        "bounded_error": np.vecdot(class_errors, class_weights),
        "bound_margin": terms.margin,
        "bound_loss": terms.loss,
        "bound_complexity": terms.complexity,
        "bound_vacuity": terms.vacuity,
        "bound_best": reduce(np.minimum, np.moveaxis(simultaneous_bounds, -1, 0)),
    }
