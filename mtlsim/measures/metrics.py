"""Metrics other than the test error, for the LS-SVM in every cell or for a learner."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from mtlsim.core.arrays import Array
from mtlsim.core.errors import InputError
from mtlsim.core.hashing import hash_json
from mtlsim.data import ScoreStatistics
from mtlsim.data.halves import UNASSIGNED
from mtlsim.data.setting import Setting
from mtlsim.learners import LinearModel
from mtlsim.measures.compared_lssvm import ComparedLssvm
from mtlsim.measures.errors import Errors
from mtlsim.measures.halves import get_half_variable_name, get_halves, make_half_variable
from mtlsim.measures.learners import LearnerFit, estimate_test_floats
from mtlsim.measures.measure import Arrays, Home, Variable
from mtlsim.measures.plugin import Plugin
from mtlsim.measures.trial import Trial
from mtlsim.problem import Sample
from mtlsim.problem.class_fits import AnyFits, ClassFits
from mtlsim.user_code import UserCode


@dataclass(frozen=True)
class Metric(Plugin):
    """A number for each task and each model that `evaluated_measure` trains.

    It depends on the same grid axes (`scope`) as that measure, and is written to the same store
    (`home`).
    """

    evaluated_measure: Errors | ComparedLssvm | LearnerFit
    name: str

    long_name = ""

    def __post_init__(self) -> None:
        variables = {self.name: Variable("task", self.long_name or f"The metric {self.name}")}
        if self.by_half:
            variables |= make_half_variable(self.name)
        vars(self).update(scope=self.evaluated_measure.scope, variables=variables)

    @property
    def by_half(self) -> bool:
        """Whether the metric is also recorded on each half of the test samples."""
        return not isinstance(self.evaluated_measure, Errors) and self.evaluated_measure.by_half

    @property
    def title(self) -> str:
        if isinstance(self.evaluated_measure, Errors):
            return f"metric {self.name!r}"
        return f"metric {self.name!r} of {self.evaluated_measure.title}"

    @property
    def title_suffix(self) -> str:
        if isinstance(self.evaluated_measure, LearnerFit):
            return self.evaluated_measure.title_suffix
        return ""

    @property
    def home(self) -> Home:
        return self.evaluated_measure.home

    @cached_property
    def key(self) -> str:
        parts = [self.get_cache_name(), self.version, self.evaluated_measure.key]
        return hash_json([*parts, *self._get_extra_key_parts()])

    def _get_extra_key_parts(self) -> list[str]:
        return []

    def compute(self, trial: Trial) -> Arrays:
        values = self.evaluate_subsets(trial)
        results = {self.name: values[..., 0]}
        if self.by_half:
            results[get_half_variable_name(self.name)] = values[..., 1:]
        return results

    @abstractmethod
    def evaluate_subsets(self, trial: Trial) -> Array:
        """Return the metric with a last axis `subset`: all samples, then each half if `by_half`."""

    def _allocate_values(self, shape: tuple[int, ...]) -> Array:
        """Return NaNs of `shape` plus the axis `subset`."""
        return np.full((*shape, 3 if self.by_half else 1), np.nan)


class ScoreMetric(Metric):
    """A function of each task's targets and scores."""

    uses_training_sample = False  # whether to evaluate on the training instead of the test samples
    is_vectorised = False  # whether `compute_value` accepts leading axes, and never fails

    @abstractmethod
    def compute_value(self, y: Array, score: Array) -> Any:
        """Return the metric for one task's targets `y` and `score`."""

    def compute_closed_form(self, trial: Trial, linear_scores: ScoreStatistics) -> Array | None:
        """Return the metric from the score moments `linear_scores`, or None if it has no formula.

        The result is [pair, variant, task]. A pair is one (lambda, gamma), and a variant is one
        value of beta.
        """
        return None

    def estimate_peak_floats(self, setting: Setting, variant_count: int) -> int:
        return 0 if self.uses_training_sample else estimate_test_floats(setting)

    def evaluate_subsets(self, trial: Trial) -> Array:
        if isinstance(self.evaluated_measure, LearnerFit):
            return self._evaluate_learner(trial, self.evaluated_measure)
        return self._evaluate_lssvm(trial, self.evaluated_measure)

    def _evaluate_learner(self, trial: Trial, measure: LearnerFit) -> Array:
        """Return the metric for the models that the learner `measure` fitted in `trial`.

        The result is [variant, task, subset]. A variant is one value of beta, and the subsets are
        all samples, then each half if `by_half`.
        """
        trained = measure.get_trained_learner(trial)
        values = self._allocate_values((len(trained.models), len(trial.counts)))
        # A classifier's `predict` may disagree with the sign of its score. The test error uses
        # `predict`, so the training error does too. Other metrics use the scores.
        score_sample = (
            trained.compute_decisions if self.uses_training_sample else trained.compute_scores
        )
        for variant, model in enumerate(trained.models):
            closed_form = None
            if isinstance(model, LinearModel):
                closed_form = self.compute_closed_form(trial, trained.linear_scores)
            if closed_form is not None:
                values[variant, :, 0] = closed_form[0, variant]
            elif model:
                sample = self._get_sample(trial)
                get_scores = partial(score_sample, variant, sample)
                evaluate = partial(self._evaluate_tasks, trial, sample, variant, get_scores)
                values[variant] = self.catch_failure(trial, variant, evaluate)
        return values

    def _evaluate_tasks(
        self, trial: Trial, sample: Sample, variant: int, get_scores: Callable[[], Array]
    ) -> Array:
        """Return the metric [task, subset], where `get_scores` scores every row of `sample`.

        The subsets are all of a task's rows, then each half of them if `by_half`.
        """
        scores, task_count = get_scores(), len(sample.counts)
        values = self._allocate_values((task_count,))
        for task in range(task_count):
            row_slice = sample.get_task_slice(task)
            task_y, task_scores = sample.get_targets(variant)[row_slice], scores[row_slice]
            for index, subset in enumerate(self._get_subsets(trial, task)):
                values[task, index] = self.compute_value(task_y[subset], task_scores[subset])
        return values

    def _evaluate_lssvm(self, trial: Trial, measure: Errors | ComparedLssvm) -> Array:
        """Return the metric for the LS-SVM classifiers that `measure` trained in `trial`.

        The result is [..., pair, variant, task, subset]. A pair is one (lambda, gamma), and a
        variant is one value of beta. The subsets are all samples, then each half if `by_half`.
        """
        evaluated = trial.get_cached(measure.train_and_evaluate)
        fits = evaluated.decision_function
        values = self._allocate_values(evaluated.scores.error.shape[:-1])
        if (closed_form := self.compute_closed_form(trial, evaluated.scores)) is not None:
            values[..., 0] = closed_form
            return values
        sample = self._get_sample(trial)
        y = sample.y[..., None, :] if sample.targets is None else sample.targets
        for task in range(len(sample.counts)):
            row_slice, subsets = sample.get_task_slice(task), self._get_subsets(trial, task)
            for pair_slice, scores in _iter_task_scores(fits, sample, task):
                for index, subset in enumerate(subsets):
                    values[..., pair_slice, :, task, index] = self._evaluate_cells(
                        trial, y[..., row_slice][..., subset], scores[..., subset]
                    )
        return values

    def _get_subsets(self, trial: Trial, task: int) -> list[Any]:
        """Return an index for each subset of the rows of `task` on which to compute the metric.

        The first selects all rows. If the test samples are split in two, one follows for each half.
        """
        if not (self.by_half and (halves := get_halves(trial))):
            return [slice(None)]
        if UNASSIGNED in (half_indices := halves.get_task_indices(task)):
            return [slice(None)]
        # A training metric does not depend on the test samples, so use the whole training sample
        # for the overall value and for the value of each test half.
        if self.uses_training_sample:
            return [slice(None)] * 3
        return [slice(None), half_indices == 0, half_indices == 1]

    def _evaluate_cells(self, trial: Trial, y: Array, scores: Array) -> Array:
        """Return the metric [pair, variant] for `scores` [pair, variant, row].

        With several classes, `scores` has their axis before the last. The targets `y` are
        [variant or 1, row]. A pair is one (lambda, gamma), and a variant is one value of beta.
        """
        if trial.context.target_type.score_shape:
            scores = scores.mT
        if self.is_vectorised:
            return self.compute_value(y[..., None, :, :], scores)
        values = np.full(scores.shape[:2], np.nan)
        for pair, variant in np.ndindex(values.shape):
            evaluate = partial(self.compute_value, y[variant % len(y)], scores[pair, variant])
            values[pair, variant] = self.catch_failure(trial, variant, evaluate)
        return values

    def _get_sample(self, trial: Trial) -> Sample:
        return trial.sample if self.uses_training_sample else trial.test_sample


@dataclass(frozen=True)
class UserMetric(ScoreMetric):
    """A metric computed by the user's `function(y, score)`."""

    code: UserCode

    cache_name = "OwnMetric"
    needs_rows = True

    def _get_extra_key_parts(self) -> list[str]:
        return [self.name, self.code.digest]

    def compute(self, trial: Trial) -> Arrays:
        # Loading raises if the user's source file was modified during the run. That must not be
        # recorded as a failure of the metric, so it happens outside `catch_failure`.
        self.code.load_cached()
        return super().compute(trial)

    def compute_value(self, y: Array, score: Array) -> Any:
        value = self.code.load_cached()(y.copy(), score.copy())
        return validate_metric_value(f"{self.name}(y, score)", value)


def _iter_task_scores(fits: AnyFits, sample: Sample, task: int) -> Iterator[tuple[slice, Array]]:
    """Yield slices of the pairs, and the scores [..., pair, variant, (class,) row] of `task`."""
    offsets = fits.score_class_means(sample.shifts)
    offsets = offsets[..., task, :, :].mT if isinstance(fits, ClassFits) else offsets[..., task, :]
    pair_axis = sample.rows.ndim - 2
    rows = sample.rows[..., sample.get_task_slice(task), :]
    for pair_slice, scores in fits.iter_projections(task, rows):
        scores += np.repeat(
            offsets[*[slice(None)] * pair_axis, pair_slice], sample.counts[task], -1
        )
        yield pair_slice, scores


def validate_metric_value(call_text: str, raw_value: Any) -> Array:
    """Return `raw_value`, which `call_text` returned. Raise InputError unless it is one number."""
    value = np.asarray(raw_value)
    if value.shape or value.dtype.kind not in "biuf" or not np.isfinite(value):
        description = f"an array of shape {value.shape}" if value.shape else repr(value.item())
        raise InputError(f"{call_text} returned {description}. Return one finite number.")
    return value
