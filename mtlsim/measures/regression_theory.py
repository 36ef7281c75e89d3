"""The predicted mean squared errors of the LS-SVM and its single-task baselines.

A generated data set has the linear model's theory. A table has the row-by-row form.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from mtlsim.data.setting import Setting
from mtlsim.measures.measure import Arrays, Measure, Scope, Variable
from mtlsim.measures.refined import FiniteSizeCorrection, estimate_pool_floats
from mtlsim.measures.trial import SettingContext, Trial
from mtlsim.problem.class_fits import AnyFits
from mtlsim.problem.regression import THEORY_DRAW_COUNT
from mtlsim.problem.targets import CONTINUOUS
from mtlsim.theory import regression


class _RegressionPrediction(Measure):
    seeded, needs_theory = False, True
    target_types = (CONTINUOUS.name,)

    def compute_thresholds(self, trial: Trial, fits: AnyFits) -> float:
        return 0.0

    def estimate_peak_floats(self, setting: Setting, variant_count: int) -> int:
        if setting.dimensions.pool_sizes:
            return estimate_pool_floats(setting)
        draw_count = THEORY_DRAW_COUNT if setting.model.code else variant_count
        return 8 * draw_count * setting.dimensions.task_count * setting.dimensions.p


@dataclass(frozen=True)
class RegressionTheory(_RegressionPrediction):
    cache_name = "RegressionTheory"
    variables: ClassVar = {"error_theory": Variable("task", "Predicted test MSE")}

    @classmethod
    def of(cls, options: Any) -> Self:
        return cls()

    def compute(self, trial: Trial) -> Arrays:
        if pool := _get_pool(trial.context):
            return {"error_theory": regression.predict_pool(pool, trial.counts, trial.pairs)}
        return {"error_theory": trial.get_cached(_predict_linear_model).error}


@dataclass(frozen=True)
class BiasVariance(_RegressionPrediction):
    cache_name = "BiasVariance"
    variables: ClassVar = {
        "squared_bias_theory": Variable("task", "Predicted squared bias of a regression"),
        "variance_theory": Variable(
            "task", "Predicted variance: error_theory minus the squared bias and the noise variance"
        ),
    }

    @classmethod
    def of(cls, options: Any) -> Self:
        return cls()

    def is_enabled(self, setting: Setting) -> bool:
        return not setting.dimensions.pool_sizes

    def compute(self, trial: Trial) -> Arrays:
        prediction = trial.get_cached(_predict_linear_model)
        return {
            "squared_bias_theory": prediction.squared_bias,
            "variance_theory": prediction.variance,
        }


@dataclass(frozen=True)
class RegressionMatchedTheory(_RegressionPrediction):
    cache_name = "RegressionMatchedTheory"
    option_key = "alone"
    variables: ClassVar = {
        "error_matched_theory": Variable(
            "task", "Predicted test MSE of the single-task baseline at the same lambda and gamma"
        )
    }

    @classmethod
    def of(cls, options: Any) -> Self | None:
        return cls() if options.alone else None

    def compute(self, trial: Trial) -> Arrays:
        if pool := _get_pool(trial.context):
            error = regression.predict_pool_matched(pool, trial.counts, trial.pairs)
        else:
            population = trial.context.regression_population
            error = regression.predict_matched(population, trial.counts, trial.pairs)
        return {"error_matched_theory": error}


@dataclass(frozen=True)
class RegressionTunedTheory(_RegressionPrediction):
    cache_name = "RegressionTunedTheory"
    scope, option_key = Scope.VARIANT, "alone"
    variables: ClassVar = {
        "error_alone_theory": Variable(
            "task", "Predicted test MSE of the tuned single-task baseline"
        ),
        "ridge_alone": Variable(
            "task", "Regularisation that minimises the predicted single-task MSE", summarised=False
        ),
    }

    @classmethod
    def of(cls, options: Any) -> Self | None:
        return cls() if options.alone else None

    def compute(self, trial: Trial) -> Arrays:
        if pool := _get_pool(trial.context):
            baseline = regression.best_alone_pool(pool, trial.counts)
        else:
            baseline = regression.best_alone(trial.context.regression_population, trial.counts)
        return {"error_alone_theory": baseline.error, "ridge_alone": baseline.ridge}


@dataclass(frozen=True)
class RegressionCorrection(FiniteSizeCorrection):
    """The term in 1/p of the linear model's theory."""

    cache_name = "RegressionCorrection"
    version = 1
    target_types = (CONTINUOUS.name,)
    variables: ClassVar[dict[str, Variable]] = {
        name: FiniteSizeCorrection.variables[name]
        for name in ("error_refined", "correction_moments", "refined_reason")
    }

    @classmethod
    def of(cls, options: Any) -> Self | None:
        return cls(RegressionTheory(), options.refined is True) if options.refined else None

    def is_enabled(self, setting: Setting) -> bool:
        # A table's theory is computed row by row, and so has no further term.
        return not setting.dimensions.pool_sizes and super().is_enabled(setting)

    def list_unsupported_keys(self, setting: Setting) -> list[str]:
        return []

    def get_predicted_std_variable(self, setting: Setting) -> str:
        return ""

    def compute(self, trial: Trial) -> Arrays:
        population = trial.context.regression_population
        error, reason = regression.refine(population, trial.counts, trial.pairs)
        return {
            "error_refined": error,
            "correction_moments": error - trial[self.theory]["error_theory"],
            "refined_reason": np.asarray(reason, float),
        }


def _predict_linear_model(trial: Trial) -> regression.RegressionPrediction:
    return regression.predict(trial.context.regression_population, trial.counts, trial.pairs)


def _get_pool(context: SettingContext) -> regression.RegressionPool | None:
    """Return the finite data set of `context`, or None if its data is generated."""
    if not (classes := context.source.pool_classes):
        return None
    return regression.RegressionPool(
        [task.rows for task in classes],
        [task.targets for task in classes if task.targets is not None],
        [task.ids for task in classes],
    )
