"""The matched single-task baseline: the LS-SVM on one task alone, at the same lambda and gamma."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

lazy import xarray as xr

from mtlsim.core.arrays import Array
from mtlsim.data.setting import Setting
from mtlsim.lssvm.implicit import ImplicitReplicate, make_matched_single_task_target
from mtlsim.lssvm.solver_selection import AnySolver
from mtlsim.measures.measure import Arrays, Measure, SeedReducer, Variable
from mtlsim.measures.regression_theory import RegressionMatchedTheory
from mtlsim.measures.theory import get_independent_tasks, select_thresholds
from mtlsim.measures.thresholds import SingleTaskTrainingThresholds, ThresholdRule
from mtlsim.measures.trial import Trial
from mtlsim.problem.class_fits import ClassFits
from mtlsim.problem.fits import Fits
from mtlsim.problem.targets import BINARY, CONTINUOUS, Multiclass
from mtlsim.statistics.moments import NamedArrays, get_penalty_dims, select_at_argmin
from mtlsim.theory.labels import compute_expected_mean_labels
from mtlsim.theory.single_task import compute_matched_penalties
lazy from mtlsim.statistics.transfer import iter_transfer_verdicts


@dataclass(frozen=True)
class SingleTaskMatchedTheory(Measure):
    # Whether the decision threshold is midway between the two classes' mean scores, or else zero.
    midpoint: bool

    cache_name = "MatchedTheory"
    seeded, option_key = False, "alone"
    target_types: ClassVar[tuple[str, ...]] = (BINARY.name,)
    needs_theory = True
    variables: ClassVar = {
        "error_matched_theory": Variable(
            "task", "Predicted test error of the single-task baseline at the same lambda and gamma"
        ),
        "threshold_matched": Variable(
            "task",
            "Oracle threshold for error_matched, minus the task's mean label",
            summarised=False,
        ),
    }

    @classmethod
    def of(cls, options: Any) -> SingleTaskMatchedTheory | None:
        is_multiclass = isinstance(options.target_type, Multiclass)
        measure_class = ClassMatchedTheory if is_multiclass else SingleTaskMatchedTheory
        return measure_class(options.threshold == "midpoint") if options.alone else None

    def compute(self, trial: Trial) -> Arrays:
        tasks = get_independent_tasks(trial)
        predict = (
            tasks.predict_scores if trial.population.class_count == 2 else tasks.predict_classes
        )
        scores = predict(compute_matched_penalties(tasks, trial.pairs))
        mean_labels = compute_expected_mean_labels(trial.population, trial.counts)
        threshold = scores.compute_threshold(self.midpoint, mean_labels)
        return {"error_matched_theory": scores.error(threshold), "threshold_matched": threshold}

    def compute_thresholds(self, trial: Trial, fits: Fits | ClassFits) -> Array | float:
        return select_thresholds(trial[self]["threshold_matched"], self.midpoint, trial, fits)


class ClassMatchedTheory(SingleTaskMatchedTheory):
    """`SingleTaskMatchedTheory` for three or more classes, with a threshold for each class."""

    cache_name = "ClassMatchedTheory"
    target_types = (Multiclass.name,)
    variables: ClassVar = {
        name: variable._replace(dims="task label") if name == "threshold_matched" else variable
        for name, variable in SingleTaskMatchedTheory.variables.items()
    }


@dataclass(frozen=True)
class SingleTaskMatched(Measure):
    theory: ThresholdRule

    cache_name = "Matched"
    option_key = "alone"
    variables: ClassVar = {
        "error_matched": Variable(
            "task", "Test error of the single-task baseline at the same lambda and gamma"
        )
    }
    summaries: ClassVar = {
        "error_matched_mean": (
            "Test error of the single-task baseline at the same lambda and gamma, mean over seeds"
        ),
        "error_matched_mcse": "Monte Carlo standard error of error_matched_mean",
        "gain_matched": "Transfer gain in the same cell: error_matched_mean - error_mean",
        "gain_matched_mcse": "Paired standard error of gain_matched",
        "gain_best": (
            "Transfer gain error_matched_mean - error_mean, with each at the lambda and gamma that"
            " minimise its predicted error, or without a theory its error on the other seeds"
        ),
        "error_selected_mean": "Without a theory: the LS-SVM's error in gain_best",
        "gain_best_mcse": "Paired standard error of gain_best",
        "sharing_verdict": (
            "1: positive transfer; -1: negative transfer; 0: gain_best is not significant"
        ),
    }

    @classmethod
    def of(cls, options: Any) -> Self | None:
        if not options.alone:
            return None
        midpoint = options.threshold == "midpoint"
        if not options.has_theory:
            return cls(SingleTaskTrainingThresholds(midpoint))
        if options.target_type is CONTINUOUS:
            return cls(RegressionMatchedTheory())
        if isinstance(options.target_type, Multiclass):
            return cls(ClassMatchedTheory(midpoint))
        return cls(SingleTaskMatchedTheory(midpoint))

    def compute(self, trial: Trial) -> Arrays:
        solver = trial.get_cached(_build_solver, per_replicate=True)
        fits = solver.solve_matched_single_task(trial.pairs)
        scores = trial.evaluator(fits, self.theory.compute_thresholds(trial, fits))
        return {"error_matched": scores.balanced_error}

    def stacks(self, setting: Setting) -> bool:
        return True

    @classmethod
    def iter_seed_statistics(cls, seeds: xr.Dataset) -> NamedArrays:
        error, baseline_error = seeds.error.load(), seeds.error_matched.load()
        yield "error_matched_mean", baseline_error
        yield "gain_matched", baseline_error - error
        if "error_theory" not in seeds:
            return
        # Select each model's lambda and gamma by its predicted error. The minimum of the
        # simulated errors would be biased downwards by sampling error.
        dims = get_penalty_dims(seeds)
        best_baseline_error = select_at_argmin(baseline_error, seeds.error_matched_theory, dims)
        best_error = select_at_argmin(error, seeds.error_theory, dims)
        yield "gain_best", best_baseline_error - best_error

    @classmethod
    def summarise(cls, results: xr.Dataset, over_seeds: SeedReducer) -> NamedArrays:
        for name, moments in over_seeds(cls.iter_seed_statistics).items():
            yield from moments.iter_mean_and_mcse(name)
        if "error_theory" not in results:
            yield from _summarise_best_gain_without_theory(over_seeds)

    @classmethod
    def finalise_summary(cls, summary: xr.Dataset) -> NamedArrays:
        return iter_transfer_verdicts(summary)


def _summarise_best_gain_without_theory(over_seeds: SeedReducer) -> NamedArrays:
    """Yield `gain_best`, with each seed's lambda and gamma selected on the other seeds."""
    names = "error", "error_matched"
    moments = over_seeds(lambda seeds: ((name, seeds[name]) for name in names))

    def iter_selected_errors(seeds: xr.Dataset) -> NamedArrays:
        selected = {}
        for name in names:
            errors, count = seeds[name].load(), moments[name].count
            other_seeds_mean = (moments[name].mean * count - errors) / (count - 1).where(count > 1)
            selected[name] = select_at_argmin(errors, other_seeds_mean, get_penalty_dims(seeds))
        yield "gain_best", selected["error_matched"] - selected["error"]
        yield "error", selected["error"]

    selected_moments = over_seeds(iter_selected_errors)
    yield from selected_moments["gain_best"].iter_mean_and_mcse("gain_best")
    yield "error_selected_mean", selected_moments["error"].mean


def _build_solver(trial: Trial) -> AnySolver:
    """Return a solver for the single-task baseline at each (lambda, gamma) in `trial.pairs`."""
    # With `sampler: implicit`, building a solver draws random numbers. Build the one that other
    # measures use first, so that enabling this baseline does not change their results.
    shared_solver = trial.solver
    training_data, _ = trial.replicate.data
    if isinstance(training_data, ImplicitReplicate):
        return training_data.build_solver([make_matched_single_task_target(trial.pairs)])
    return shared_solver
