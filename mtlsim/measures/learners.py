"""The measure that trains and tests a learner at one point of its grid."""

import time
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from mtlsim.core.arrays import Array, compute_checksum
from mtlsim.core.hashing import hash_json
from mtlsim.data import ScoreStatistics
from mtlsim.data.halves import UNASSIGNED, Halves
from mtlsim.data.setting import Setting
from mtlsim.learners import FittedModel, Learner, LinearModel
from mtlsim.learners.models import NonlinearModel
from mtlsim.measures.errors import ERROR_VARIABLE, ClassErrors
from mtlsim.measures.halves import (
    add_half_errors,
    get_half_variable_name,
    get_halves,
)
from mtlsim.measures.measure import Arrays, Home, Scope, Variable
from mtlsim.measures.plugin import Plugin
from mtlsim.measures.trial import Trial
from mtlsim.problem import Sample
from mtlsim.problem.class_fits import AnyFits, make_fits
from mtlsim.problem.targets import average_strata


@dataclass(frozen=True)
class TrainedLearner:
    """The models that a learner fitted to one seed's data."""

    trial: Trial
    models: list[FittedModel | None]  # for each variant (value of beta); None if training failed
    fit_seconds: Array  # the CPU time to train each of `models`

    @cached_property
    def fits(self) -> AnyFits:
        """The linear `models` as `Fits`, the type that holds the LS-SVM's weights.

        Its (lambda, gamma) axis has length 1. A nonlinear or failed model has zero weights.
        """
        shape = (
            len(self.models),
            len(self.trial.counts),
            *self.trial.context.target_type.score_shape,
        )
        weights, intercepts = np.zeros((*shape, self.trial.sample.rows.shape[1])), np.zeros(shape)
        for variant, model in enumerate(self.models):
            if isinstance(model, LinearModel):
                weights[variant], intercepts[variant] = model.weights, model.intercepts
        return make_fits(weights, intercepts)

    @cached_property
    def linear_scores(self) -> ScoreStatistics:
        """The mean test score, its standard deviation and the error of each class, for `fits`."""
        return self.trial.evaluator(self.fits)

    def compute_decisions(self, variant: int, sample: Sample) -> Array:
        """Predict each row of `sample`: a real target, or a value with its class's sign.

        `variant` is the index of a value of beta, the parameter that moves the class means.
        """
        model = self.models[variant]
        if isinstance(model, NonlinearModel) and model.predict_function:
            return model.predict_labels(sample.build_feature_matrix(variant), sample.task.copy())
        return self.compute_scores(variant, sample)

    def compute_scores(self, variant: int, sample: Sample) -> Array:
        """Return the score of each row of `sample` under `models[variant]`, and cache it."""
        model, cache = self.models[variant], self._score_cache
        if model and (variant, id(sample)) not in cache:
            cache[variant, id(sample)] = model.compute_scores(
                sample.build_feature_matrix(variant), sample.task.copy()
            )
        return cache[variant, id(sample)]

    @cached_property
    def _score_cache(self) -> dict[tuple[int, int], Array]:
        return {}


@dataclass(frozen=True)
class LearnerFit(Plugin):
    """The test errors and fit time of a learner, at one combination of its hyperparameters."""

    name: str
    grid_point_label: str  # for messages, such as "alpha = 0.1"; empty without a grid
    digest: str  # a hash of everything that determines the results, which excludes `name`
    learner: Learner = field(compare=False)
    result_home: Home = field(compare=False)
    # Whether to also record the error on each half of the test samples of a finite data set.
    by_half: bool = False
    by_class: bool = False  # whether to also record each class's error

    cache_name = "Fit"
    version = 2
    scope, needs_rows = Scope.VARIANT, True
    variables: ClassVar[dict[str, Variable]] = {
        "error": ERROR_VARIABLE,
        "fit_seconds": Variable("", "Fit time in CPU seconds, for all tasks together"),
        "failed": Variable("", "1 if the learner failed and its results are NaN, otherwise 0"),
        "checksum": Variable("", "Checksum of the weights or predictions, for detecting changes"),
    }

    def __post_init__(self) -> None:
        if self.by_half:
            add_half_errors(self)
        if self.by_class:
            vars(self).update(variables=self.variables | ClassErrors.variables)

    @property
    def title(self) -> str:
        return f"learner {self.name!r}"

    @property
    def title_suffix(self) -> str:
        return f" with {self.grid_point_label}" if self.grid_point_label else ""

    @property
    def home(self) -> Home:
        return self.result_home

    @cached_property
    def key(self) -> str:
        parts = [self.get_cache_name(), self.version, self.digest]
        return hash_json([*parts, "by_half"] if self.by_half else parts)

    def get_trained_learner(self, trial: Trial) -> TrainedLearner:
        """Return the models fitted to the data of `trial`, training them unless they are cached.

        Only the latest learner is cached, since its metrics are computed immediately after it.
        """
        cache = trial.get_cached(_create_learner_cache, per_replicate=True)
        if self not in cache:
            cache.clear()
            cache[self] = self._train_models(trial)
        return cache[self]

    def _train_models(self, trial: Trial) -> TrainedLearner:
        # Loading raises if the user's source file was modified during the run. That must not be
        # recorded as a failed fit, so it happens outside `catch_failure`.
        self.learner.code.load_cached()
        variant_count, sample = trial.context.variant_count, trial.sample
        trained = TrainedLearner(trial, [None] * variant_count, np.full(variant_count, np.nan))
        for variant in range(variant_count):
            start_time = time.thread_time()
            learner = self.learner
            if learner.is_oracle:
                setting = trial.context.build_cell_setting(variant)
                learner = learner.bind_setting(setting.with_coefficients(sample.coefficients))
            train_model = partial(learner.train_model, sample, variant, trial.seed)
            if model := self.catch_failure(trial, variant, train_model):
                trained.models[variant] = model
                trained.fit_seconds[variant] = time.thread_time() - start_time
        return trained

    def compute(self, trial: Trial) -> Arrays:
        trained = self.get_trained_learner(trial)
        class_error = np.full((len(trained.models), *trial.counts.shape), np.nan)
        checksum = np.full(len(trained.models), np.nan)
        halves = get_halves(trial) if self.by_half else None
        error_by_half = np.full((*class_error.shape[:2], 2), np.nan)
        for variant, model in enumerate(trained.models):
            if isinstance(model, LinearModel):
                class_error[variant] = trained.linear_scores.error[0, variant]
                checksum[variant] = compute_checksum(
                    np.concatenate([model.weights, model.intercepts[..., None]], axis=-1)
                )
                if halves:
                    error_by_half[variant] = halves.compute_errors(trained.fits)[0, variant]
            elif model:
                test_sample = trial.test_sample
                predict = partial(trained.compute_decisions, variant, test_sample)
                if (decisions := self.catch_failure(trial, variant, predict)) is not None:
                    y = test_sample.get_targets(variant)
                    losses = test_sample.target_type.compute_losses(y, decisions)
                    class_error[variant] = _compute_class_errors(test_sample, losses)
                    checksum[variant] = compute_checksum(decisions)
                    if halves:
                        error_by_half[variant] = _compute_half_errors(test_sample, losses, halves)
        error = average_strata(class_error)
        results = {
            "error": error,
            "fit_seconds": trained.fit_seconds,
            "failed": np.isnan(error).any(axis=-1).astype(float),
            "checksum": checksum,
        }
        if self.by_class:
            results["class_error"] = class_error
        if self.by_half:
            results[get_half_variable_name("error")] = error_by_half
        return results

    def estimate_peak_floats(self, setting: Setting, variant_count: int) -> int:
        n = int(setting.counts.sum())
        kernel_floats = 2 * min(n, 5000) ** 2
        training_floats = variant_count * n * setting.dimensions.p
        return estimate_test_floats(setting) + kernel_floats + training_floats


def _create_learner_cache(trial: Trial) -> dict[LearnerFit, TrainedLearner]:
    return {}


def estimate_test_floats(setting: Setting) -> int:
    """Estimate the memory, in floats, needed to score one seed's test samples in `setting`.

    The estimate allows for three copies of their feature matrix.
    """
    dimensions = setting.dimensions
    return 3 * (dimensions.test_row_count or setting.model.get_test_row_count()) * dimensions.p


def _compute_class_errors(sample: Sample, losses: Array) -> Array:
    """Return the errors [task, label], from the `losses` of the rows of `sample`."""
    class_losses = np.add.reduceat(losses, sample.class_offsets[:-1])
    return class_losses.reshape(sample.counts.shape) / sample.counts


def _compute_half_errors(sample: Sample, losses: Array, halves: Halves) -> Array:
    """Return each task's balanced error on each half of the test `sample`, as [task, half].

    `losses` has an entry for each row, and `halves` assigns each row to a half. The result is NaN
    for a task whose rows are not split.
    """
    errors = np.full((*sample.counts.shape, 2), np.nan)  # [task, label, half]
    for (task, label, row_slice), half_indices in zip(
        sample.iter_class_slices(), halves.indices, strict=True
    ):
        if UNASSIGNED not in half_indices:
            half_losses = np.bincount(half_indices, losses[row_slice])
            errors[task, label] = half_losses / np.bincount(half_indices)
    return errors.mean(axis=1)
