"""The built-in values of a study's `metrics`."""

from typing import Any

import numpy as np
from scipy.special import ndtr

from mtlsim.core.arrays import Array
from mtlsim.core.errors import InputError
from mtlsim.data import ScoreStatistics
from mtlsim.data.setting import Setting
from mtlsim.measures.errors import Errors
from mtlsim.measures.learners import estimate_test_floats
from mtlsim.measures.metrics import Metric, ScoreMetric
from mtlsim.measures.trial import Trial
from mtlsim.measures.weight_metrics import EstimationError
from mtlsim.problem.targets import BINARY, CONTINUOUS, LABELS, Multiclass, get_target_type


class Auc(ScoreMetric):
    cache_name = "Auc"
    long_name = "Area under the ROC curve"

    def compute_value(self, y: Array, score: Array) -> Any:
        """Return the fraction of (positive, negative) sample pairs whose positive scores higher.

        A tie counts as 1/2.
        """
        positive, negative = np.sort(score[y > 0]), np.sort(score[y < 0])
        below_counts = np.searchsorted(negative, positive)
        # A search takes most of the time, so only the scores that may tie get a second one.
        may_tie = ~(np.append(negative, np.inf)[below_counts] > positive)
        not_above_counts = below_counts.copy()
        not_above_counts[may_tie] = np.searchsorted(negative, positive[may_tie], "right")
        return (below_counts + not_above_counts).mean() / (2 * len(negative))

    def compute_closed_form(self, trial: Trial, linear_scores: ScoreStatistics) -> Array | None:
        if not trial.context.source.is_gaussian:
            return None
        difference_std = np.maximum(np.linalg.norm(linear_scores.std, axis=-1), 1e-200)
        return ndtr((linear_scores.mean[..., 0] - linear_scores.mean[..., 1]) / difference_std)

    def stacks(self, setting: Setting) -> bool:
        return isinstance(self.evaluated_measure, Errors) and setting.model.is_gaussian

    def estimate_peak_floats(self, setting: Setting, variant_count: int) -> int:
        return 0 if setting.model.is_gaussian else estimate_test_floats(setting)


class TrainError(ScoreMetric):
    cache_name = "TrainError"
    long_name = "Balanced training error: the mean of the task's two class errors"
    needs_rows = uses_training_sample = is_vectorised = True

    def compute_value(self, y: Array, score: Array) -> Any:
        positive, negative = (_average_where(np.sign(score), y == label) for label in LABELS)
        return (2 - positive + negative) / 4

    def stacks(self, setting: Setting) -> bool:
        return isinstance(self.evaluated_measure, Errors)


class TrainClassError(TrainError):
    cache_name = "TrainClassError"
    long_name = "Balanced training error: the mean of the task's class errors"

    def compute_value(self, y: Array, score: Array) -> Any:
        target_type = get_target_type(score.shape[-1])
        losses = target_type.compute_losses(y, score)
        return np.mean([_average_where(losses, y == label) for label in target_type.labels], axis=0)


def _average_where(values: Array, mask: Any) -> Array:
    """Return the mean of `values` along the last axis where `mask` holds, or NaN if nowhere."""
    counts = mask.sum(axis=-1)
    return np.vecdot(values, mask.astype(float)) / np.where(counts > 0, counts, np.nan)


class TrainSquaredError(TrainError):
    cache_name = "TrainSquaredError"
    long_name = "Training MSE"

    def compute_value(self, y: Array, score: Array) -> Any:
        return CONTINUOUS.compute_losses(y, score).mean(axis=-1)


class R2(ScoreMetric):
    cache_name = "R2"
    long_name = "Coefficient of determination: 1 - MSE / Var(y)"
    is_vectorised = True

    def compute_value(self, y: Array, score: Array) -> Any:
        return _compute_r2(CONTINUOUS.compute_losses(y, score).mean(axis=-1), y.var(axis=-1))

    def compute_closed_form(self, trial: Trial, linear_scores: ScoreStatistics) -> Array | None:
        variance = trial.context.source.compute_target_variance(trial.sample)
        if variance is None:
            return None
        return _compute_r2(linear_scores.balanced_error, variance[..., None, :, :])

    def stacks(self, setting: Setting) -> bool:
        return isinstance(self.evaluated_measure, Errors) and setting.model.is_gaussian


def _compute_r2(mse: Array, variance: Array) -> Array:
    return 1 - mse / np.where(variance > 0, variance, np.nan)


class ExcessRisk(Metric):
    cache_name = "ExcessRisk"
    long_name = "Excess risk: the test MSE minus the noise variance"

    def validate_setting(self, setting: Setting) -> None:
        if not setting.model.has_coefficients:
            raise InputError(
                f"metrics: excess_risk needs the noise variance, which is unknown at {setting}. "
                "Remove it, or use model: regression or a generator that returns coef."
            )

    def evaluate_subsets(self, trial: Trial) -> Array:
        noise_variance = trial.context.source.noise_variance
        if noise_variance is None:
            noise_variance = trial.get_cached(_estimate_noise_variance, per_replicate=True)
        return (trial[self.evaluated_measure]["error"] - noise_variance)[..., None]

    def stacks(self, setting: Setting) -> bool:
        return isinstance(self.evaluated_measure, Errors)


def _estimate_noise_variance(trial: Trial) -> Array:
    """Return each task's variance of y - x . coef over the test samples of a generator."""
    test_sample, coefficients = trial.test_sample, trial.sample.coefficients
    assert coefficients is not None
    variances = [
        np.var(test_sample.y[rows] - test_sample.rows[rows] @ coefficients[0, task], ddof=1)
        for task, _, rows in test_sample.iter_class_slices()
    ]
    return np.array(variances)


# The class of each built-in metric, by the name of each target type to which it applies.
METRICS: dict[str, dict[str, type[Metric]]] = {
    "auc": {BINARY.name: Auc},
    "train_error": {
        BINARY.name: TrainError,
        Multiclass.name: TrainClassError,
        CONTINUOUS.name: TrainSquaredError,
    },
    "r2": {CONTINUOUS.name: R2},
    "excess_risk": {CONTINUOUS.name: ExcessRisk},
    "estimation_error": {CONTINUOUS.name: EstimationError},
}
