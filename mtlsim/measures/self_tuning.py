"""The test error of `MultiTaskLSSVM` or `MultiTaskLSSVR`, tuned on each seed's training samples."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field
lazy import xarray as xr

from mtlsim.core.arrays import Array
from mtlsim.core.errors import InputError
from mtlsim.data.setting import Setting
from mtlsim.measures.measure import Arrays, Measure, Scope, SeedReducer, Variable
from mtlsim.measures.trial import Trial
from mtlsim.problem import Sample
from mtlsim.problem.fits import Fits
from mtlsim.problem.targets import BINARY, CONTINUOUS
from mtlsim.statistics.moments import NamedArrays, get_penalty_dims
from mtlsim.tuning import MIN_CLASS_SIZE, MIN_TASK_SIZE, VERSION, tune, tune_regression


@dataclass(frozen=True)
class SelfTuning(Measure):
    cache_name = "SelfTuning"
    scope, needs_rows, option_key = Scope.VARIANT, True, "self_tuning"
    version = VERSION
    # With more classes the estimator is not linear, and predicts no error. Use the learner `tuned`.
    target_types = BINARY.name, CONTINUOUS.name
    variables: ClassVar = {
        "error_tuned": Variable(
            "task", "Test error of the estimator tuned on the seed's training samples"
        ),
        "error_tuned_predicted": Variable(
            "task", "The self-tuned estimator's prediction of its test error"
        ),
    }
    summaries: ClassVar = {
        "error_tuned_mean": "Test error of the self-tuned estimator, mean over seeds",
        "error_tuned_mcse": "Monte Carlo standard error of error_tuned_mean",
        "error_tuned_predicted_mean": (
            "The self-tuned estimator's prediction of its test error, mean over seeds"
        ),
        "error_hindsight_mean": (
            "Each seed's minimum test error over lambda and gamma, mean over seeds"
        ),
        "error_hindsight_mcse": "Monte Carlo standard error of error_hindsight_mean",
        "tuning_regret": "Regret of self-tuning: error_tuned_mean - error_hindsight_mean",
        "tuning_regret_mcse": "Paired standard error of tuning_regret",
    }
    option_fields: ClassVar = {
        "self_tuning": (
            bool,
            Field(
                False,
                description="Also train the estimator, tuned on each seed's training samples.",
            ),
        )
    }

    @classmethod
    def of(cls, options: Any) -> Self | None:
        return cls() if options.self_tuning else None

    def validate_setting(self, setting: Setting) -> None:
        min_size = (
            MIN_TASK_SIZE if setting.model.get_target_type() is CONTINUOUS else MIN_CLASS_SIZE
        )
        if setting.counts.min() < min_size:
            raise InputError(
                f"self_tuning: {setting} has a class of {setting.counts.min()} samples, and tuning "
                f"needs {min_size}. Increase the sample size, or set self_tuning: false."
            )

    def compute(self, trial: Trial) -> Arrays:
        models = [_tune_model(trial.sample, v) for v in range(trial.context.variant_count)]
        weights, intercepts, predicted_errors = map(np.array, zip(*models, strict=True))
        scores = trial.evaluator(Fits.from_weights(weights[None], intercepts[None]))
        return {"error_tuned": scores.balanced_error[0], "error_tuned_predicted": predicted_errors}

    def estimate_peak_floats(self, setting: Setting, variant_count: int) -> int:
        n = int(setting.counts.sum())
        # Tuning holds about seven copies of the n x p samples, 200 scores per sample (for the
        # candidate hyperparameters), and 2**20 floats for cached leave-one-out scores.
        return n * (7 * setting.dimensions.p + 200) + 2**20

    @classmethod
    def iter_seed_statistics(cls, seeds: xr.Dataset) -> NamedArrays:
        hindsight = seeds.error.min(get_penalty_dims(seeds), skipna=False)
        yield "tuned", seeds.error_tuned
        yield "predicted", seeds.error_tuned_predicted
        yield "hindsight", hindsight
        yield "regret", seeds.error_tuned - hindsight

    @classmethod
    def summarise(cls, results: xr.Dataset, over_seeds: SeedReducer) -> NamedArrays:
        moments = over_seeds(cls.iter_seed_statistics)
        yield from moments["tuned"].iter_mean_and_mcse("error_tuned_mean")
        yield "error_tuned_predicted_mean", moments["predicted"].mean
        yield from moments["hindsight"].iter_mean_and_mcse("error_hindsight_mean")
        yield from moments["regret"].iter_mean_and_mcse("tuning_regret")


def _tune_model(sample: Sample, variant: int) -> tuple[Array, Array, Array]:
    """Return the tuned weights, intercepts and predicted errors at the index `variant` of beta."""
    X = sample.build_feature_matrix(variant)
    # The tuners treat rows with equal `ids` as duplicates, and a study's training sample has none.
    ids = np.arange(len(X))
    if sample.target_type is CONTINUOUS:
        regression = tune_regression(X, sample.get_targets(variant), sample.task, ids=ids)
        return regression.weights, regression.intercepts, regression.loo_mse
    model = tune(Sample.from_arrays(X, sample.y, sample.task), ids=ids)  # sorted by observed label
    return model.weights, model.intercepts, model.predicted_error
