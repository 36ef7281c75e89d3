"""The LS-SVM's test errors and score moments in every cell, and their summary statistics."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

lazy import xarray as xr

from mtlsim.core.arrays import Array
from mtlsim.data import ScoreStatistics
from mtlsim.data.setting import Setting
from mtlsim.lssvm.implicit import SolveTarget, make_joint_target
from mtlsim.measures.measure import Arrays, Measure, SeedReducer, Variable
from mtlsim.measures.regression_theory import RegressionTheory
from mtlsim.measures.theory import Theory
from mtlsim.measures.thresholds import ThresholdRule, TrainingThresholds, compute_label_offsets
from mtlsim.measures.trial import Trial
from mtlsim.problem.class_fits import AnyFits
from mtlsim.problem.targets import BINARY, CONTINUOUS, Multiclass
from mtlsim.statistics.moments import NamedArrays, select_at_argmin
lazy from mtlsim.statistics.agreement import iter_agreement_verdicts, rates

ERROR_VARIABLE: Variable = Variable(
    "task", "Test error: the mean of the task's class errors, or its MSE"
)


class EvaluatedFits(NamedTuple):
    """Trained classifiers, their decision thresholds and their test statistics."""

    fits: AnyFits  # trained with centred labels: ±1 minus the task's mean label
    # The score above which `fits` predict +1. It broadcasts to [pair, variant, task]: one value for
    # each (lambda, gamma) pair, value of beta and task.
    thresholds: Array | float
    scores: ScoreStatistics

    @property
    def decision_function(self) -> AnyFits:
        """`fits` with `thresholds` subtracted, so that a positive score predicts the class +1."""
        return self.fits.subtract_thresholds(self.thresholds)


def solve_pairs(trial: Trial) -> AnyFits:
    """Return the LS-SVM trained at each (lambda, gamma) in `trial.pairs`.

    Each task's labels are centred to mean zero. Call this through `trial.get_cached`, so that
    measures share the result.
    """
    return trial.solver.solve(trial.pairs)


@dataclass(frozen=True)
class Errors(Measure):
    theory: ThresholdRule

    cache_name = "Errors"
    has_solve_targets = True
    monitored_variable = "error"
    variables: ClassVar = {
        "error": ERROR_VARIABLE,
        "score_mean": Variable(
            "task label", "Mean test score of the class, before the threshold is subtracted"
        ),
        "score_std": Variable("task label", "Standard deviation of the class's test scores"),
    }
    summaries: ClassVar = {
        "error_mean": "Test error, mean over seeds",
        "error_mcse": "Monte Carlo standard error of error_mean",
        "error_spread": "Standard deviation of the test error over seeds",
        "n_seeds": "Number of seeds with a result",
        "score_mean_simulated": "Mean test score, mean over seeds",
        "score_mean_mcse": "Monte Carlo standard error of score_mean_simulated",
        "score_std_simulated": "Standard deviation of the test scores, mean over seeds",
        "score_std_mcse": "Monte Carlo standard error of score_std_simulated",
        "discrepancy": "Simulated minus predicted error: error_mean - error_theory",
        "discrepancy_z": "Discrepancy divided by its standard error",
        "discrepancy_allowance": "Largest discrepancy that finite-size bias can explain",
        "verdict": (
            "0: the discrepancy is within sampling error; 1: it is finite-size bias; 2: it exceeds"
            " both, so the theory fails; 3: it is significant, but undecided between 1 and 2"
        ),
        "discrepancy_rate": (
            "Fitted exponent of p in the discrepancy, over the p where that is significant"
        ),
        "discrepancy_rate_se": "Standard error of discrepancy_rate",
        "spread_rate": "Fitted exponent of p in error_spread",
        "spread_rate_se": "Standard error of spread_rate",
        "lam_best": "Lambda on the grid that minimises error_mean",
        "lam_best_theory": "Lambda on the grid that minimises error_theory",
        "excess": "error_mean minus its value at lam_best",
        "excess_mcse": "Paired standard error of excess",
        "regret": "Increase in error_mean from using lam_best_theory instead of lam_best",
        "regret_mcse": "Paired standard error of regret",
    }

    @classmethod
    def of(cls, options: Any) -> Self:
        measure = cls(select_theory(options) or TrainingThresholds(options.threshold == "midpoint"))
        # The score moments are recorded for comparison with Theorem 1.
        if not (options.has_theory and options.target_type is BINARY):
            vars(measure).update(variables={"error": ERROR_VARIABLE})
        return measure

    def train_and_evaluate(self, trial: Trial) -> EvaluatedFits:
        """Train the LS-SVM on `trial`, and test it at the decision thresholds of `self.theory`."""
        fits = trial.get_cached(solve_pairs)
        thresholds = self.theory.compute_thresholds(trial, fits)
        return EvaluatedFits(fits, thresholds, trial.evaluator(fits, thresholds))

    def compute(self, trial: Trial) -> Arrays:
        scores = trial.get_cached(self.train_and_evaluate).scores
        if "score_mean" not in self.variables:
            return {"error": scores.balanced_error}
        offsets = compute_label_offsets(trial)
        return {
            "error": scores.balanced_error,
            "score_mean": scores.mean + offsets[..., None],
            "score_std": scores.std,
        }

    def stacks(self, setting: Setting) -> bool:
        return True

    def estimate_peak_floats(self, setting: Setting, variant_count: int) -> int:
        rule = self.theory
        return (
            rule.estimate_peak_floats(setting, variant_count)
            if isinstance(rule, TrainingThresholds)
            else 0
        )

    def get_solve_targets(self, trial: Trial) -> Iterable[SolveTarget]:
        return [make_joint_target(trial.pairs)]

    @classmethod
    def iter_seed_statistics(cls, seeds: xr.Dataset) -> NamedArrays:
        return ((name, seeds[name]) for name in cls.variables if name in seeds)

    @classmethod
    def summarise(cls, results: xr.Dataset, over_seeds: SeedReducer) -> NamedArrays:
        moments = over_seeds(cls.iter_seed_statistics)
        error = moments.pop("error")
        yield from error.iter_mean_and_mcse("error_mean")
        yield "error_spread", error.std
        yield "n_seeds", error.count
        if "error_theory" in results:
            discrepancy = error.mean - results.error_theory.load()
            yield "discrepancy", discrepancy
            yield "discrepancy_z", discrepancy / error.mcse.where(error.mcse > 0)
        for name, score in moments.items():
            yield f"{name}_simulated", score.mean
            yield f"{name}_mcse", score.mcse

        if "lam" in results.dims:  # another learner may have no such hyperparameter
            yield from _summarise_best_lambda(results, error.mean, over_seeds)

    @classmethod
    def finalise_summary(cls, summary: xr.Dataset) -> NamedArrays:
        if "discrepancy" in summary:
            yield from iter_agreement_verdicts(summary)
            yield from rates(summary)


@dataclass(frozen=True)
class ClassErrors(Measure):
    errors: Errors

    cache_name = "ClassErrors"
    target_types = (Multiclass.name,)
    variables: ClassVar[dict[str, Variable]] = {
        "class_error": Variable("task label", "Test error on the class, with more than two classes")
    }

    @classmethod
    def of(cls, options: Any) -> Self:
        return cls(Errors.of(options))

    def compute(self, trial: Trial) -> Arrays:
        return {"class_error": trial.get_cached(self.errors.train_and_evaluate).scores.error}

    def stacks(self, setting: Setting) -> bool:
        return True


def _summarise_best_lambda(
    results: xr.Dataset, error_mean: xr.DataArray, over_seeds: SeedReducer
) -> NamedArrays:
    # All lambdas of one seed use the same data, so subtracting the best lambda's error within each
    # seed gives a paired difference, which has a smaller standard error.
    def iter_excess(seeds: xr.Dataset) -> NamedArrays:
        seed_errors = seeds.error.load()
        yield "excess", seed_errors - select_at_argmin(seed_errors, error_mean)

    excess = over_seeds(iter_excess)["excess"]
    yield from excess.iter_mean_and_mcse("excess")
    yield "lam_best", select_at_argmin(results.lam, error_mean)
    if "error_theory" in results:
        predicted_error = results.error_theory.load()
        yield "lam_best_theory", select_at_argmin(results.lam, predicted_error)
        yield "regret", select_at_argmin(excess.mean, predicted_error)
        yield "regret_mcse", select_at_argmin(excess.mcse, predicted_error)


def select_theory(options: Any) -> Theory | RegressionTheory | None:
    """Return the measure that predicts the LS-SVM's error in the study `options`, if any does."""
    if options.has_theory and options.target_type is CONTINUOUS:
        return RegressionTheory()
    return Theory.of(options)
