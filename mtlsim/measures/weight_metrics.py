"""Metrics of a linear model's weights, which may be compared with the true weights."""

import warnings
from abc import abstractmethod
from dataclasses import dataclass
from functools import partial

import numpy as np

from mtlsim.core.arrays import Array, pad_features
from mtlsim.core.errors import InputError
from mtlsim.data.setting import Setting
from mtlsim.learners import LinearModel
from mtlsim.measures.errors import Errors, solve_pairs
from mtlsim.measures.learners import LearnerFit
from mtlsim.measures.metrics import Metric, validate_metric_value
from mtlsim.measures.trial import Trial
from mtlsim.problem.class_fits import AnyFits
from mtlsim.problem.fits import Fits
from mtlsim.theory.bayes import compute_bayes_weights
from mtlsim.user_code import UserCode

WEIGHT_PARAMETERS = ("weights", "true_weights")


class WeightMetric(Metric):
    """A function of each task's weights. It is NaN for a model that is not linear."""

    needs_rows = True

    @property
    def needs_true_weights(self) -> bool:
        return True

    @abstractmethod
    def evaluate_fits(self, trial: Trial, fits: AnyFits, variants: list[int]) -> Array:
        """Return the metric [..., pair, variant, task] of `fits`, at least at `variants`."""

    def validate_setting(self, setting: Setting) -> None:
        model = setting.model
        is_known = model.has_coefficients or model.has_bayes_error
        if self.needs_true_weights and (not is_known or model.get_target_type().score_shape):
            raise InputError(
                f"metrics: {self.name} needs the true weights, which are unknown at {setting}. "
                "Remove it, or use model: regression, two Gaussian classes of one covariance, or a "
                "generator that returns coef."
            )

    def evaluate_subsets(self, trial: Trial) -> Array:
        variants = list(range(trial.context.variant_count))
        if isinstance(self.evaluated_measure, LearnerFit):
            task_values = self._evaluate_learner(trial, self.evaluated_measure)
        else:
            task_values = self.evaluate_fits(trial, trial.get_cached(solve_pairs), variants)
        values = self._allocate_values(task_values.shape)
        values[:] = task_values[..., None]  # the weights do not depend on the test samples
        return values

    def _evaluate_learner(self, trial: Trial, measure: LearnerFit) -> Array:
        trained = measure.get_trained_learner(trial)
        is_linear = np.array([isinstance(model, LinearModel) for model in trained.models])
        if any(model and not isinstance(model, LinearModel) for model in trained.models):
            warnings.warn("recorded as NaN: the learner's model has no weights", stacklevel=1)
        values = self.evaluate_fits(trial, trained.fits, np.flatnonzero(is_linear).tolist())
        return np.where(is_linear[:, None], values[0], np.nan)


class EstimationError(WeightMetric):
    cache_name = "EstimationError"
    long_name = "Squared distance of the weights from the true coefficients"

    def evaluate_fits(self, trial: Trial, fits: AnyFits, variants: list[int]) -> Array:
        assert isinstance(fits, Fits)
        theta = get_true_weights(trial)
        distance = fits.compute_weight_products() - 2 * fits.project_vectors(theta)
        return np.maximum(distance + np.vecdot(theta, theta)[..., None, :, :], 0)

    def stacks(self, setting: Setting) -> bool:
        return isinstance(self.evaluated_measure, Errors)


@dataclass(frozen=True)
class UserWeightMetric(WeightMetric):
    """A metric computed by a user's function of `weights`, and optionally `true_weights`."""

    code: UserCode
    parameters: tuple[str, ...]  # those of `WEIGHT_PARAMETERS` that the function has

    cache_name = "UserWeightMetric"

    @property
    def needs_true_weights(self) -> bool:
        return "true_weights" in self.parameters

    def _get_extra_key_parts(self) -> list[str]:
        return [self.name, self.code.digest]

    def evaluate_fits(self, trial: Trial, fits: AnyFits, variants: list[int]) -> Array:
        # Loading raises if the user's source file was modified during the run. That must not be
        # recorded as a failure of the metric, so it happens outside `catch_failure`.
        self.code.load_cached()
        arrays = {"weights": fits.weights}
        if self.needs_true_weights:
            true_weights = pad_features(get_true_weights(trial), fits.weights.shape[-1])
            arrays["true_weights"] = np.broadcast_to(true_weights, fits.weights.shape)
        values = np.full(fits.weights.shape[:3], np.nan)
        for cell in np.ndindex(values.shape):
            if (variant := cell[1]) in variants:
                arguments = {name: arrays[name][cell].copy() for name in self.parameters}
                values[cell] = self.catch_failure(trial, variant, partial(self._call, arguments))
        return values

    def _call(self, arguments: dict[str, Array]) -> Array:
        if np.isnan(arguments.get("true_weights", 0)).any():
            raise InputError(
                "true_weights is undefined, because the two classes of a task have different "
                "covariances. Give both the same variance and toeplitz, or remove the metric."
            )
        value = self.code.load_cached()(**arguments)
        return validate_metric_value(f"{self.name}({', '.join(arguments)})", value)


def get_true_weights(trial: Trial) -> Array:
    """Return the first m true weights, [..., variant, task, m]. The others are zero.

    They are the true coefficients, or for Gaussian classes those of the log-likelihood ratio.
    """
    if (coefficients := trial.sample.coefficients) is not None:
        return coefficients
    return trial.get_cached(_compute_bayes_weights, per_replicate=True)


def _compute_bayes_weights(trial: Trial) -> Array:
    return compute_bayes_weights(trial.population)
