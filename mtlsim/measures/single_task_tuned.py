"""The tuned single-task baseline: ridge at the penalty that minimises the predicted error."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from pydantic import Field
lazy import xarray as xr

from mtlsim import tuning
from mtlsim.core.arrays import Array
from mtlsim.data.setting import Setting
from mtlsim.learners.baselines import fit_ridge_by_task
from mtlsim.lssvm.implicit import SolveTarget, make_single_task_target
from mtlsim.measures.measure import Arrays, Measure, Scope, SeedReducer, Variable
from mtlsim.measures.regression_theory import RegressionTunedTheory
from mtlsim.measures.theory import get_independent_tasks, select_thresholds
from mtlsim.measures.trial import Trial
from mtlsim.problem.class_fits import ClassFits, make_fits
from mtlsim.problem.fits import Fits
from mtlsim.problem.targets import BINARY, CONTINUOUS, Multiclass
from mtlsim.statistics.moments import NamedArrays
from mtlsim.theory.single_task import tune_penalties


@dataclass(frozen=True)
class SingleTaskTunedTheory(Measure):
    # Whether the decision threshold is midway between the two classes' mean scores, or else zero.
    midpoint: bool

    cache_name = "AloneTheory"
    scope, seeded, option_key = Scope.VARIANT, False, "alone"
    target_types: ClassVar[tuple[str, ...]] = (BINARY.name,)
    needs_theory = True
    variables: ClassVar = {
        "error_alone_theory": Variable(
            "task", "Predicted test error of the tuned single-task baseline"
        ),
        "ridge_alone": Variable(
            "task",
            "Regularisation that minimises the predicted single-task error",
            summarised=False,
        ),
        "threshold_alone": Variable(
            "task",
            "Oracle threshold for error_alone, minus the task's mean label",
            summarised=False,
        ),
    }

    @classmethod
    def of(cls, options: Any) -> SingleTaskTunedTheory | None:
        is_multiclass = isinstance(options.target_type, Multiclass)
        measure_class = ClassTunedTheory if is_multiclass else SingleTaskTunedTheory
        return measure_class(options.threshold == "midpoint") if options.alone else None

    def compute(self, trial: Trial) -> Arrays:
        baseline = tune_penalties(get_independent_tasks(trial), self.midpoint)
        return {
            "error_alone_theory": baseline.error,
            "ridge_alone": baseline.ridge,
            "threshold_alone": baseline.threshold,
        }

    def compute_thresholds(self, trial: Trial, fits: Fits | ClassFits) -> Array | float:
        return select_thresholds(trial[self]["threshold_alone"], self.midpoint, trial, fits)


class ClassTunedTheory(SingleTaskTunedTheory):
    """`SingleTaskTunedTheory` for three or more classes, with a threshold for each class."""

    cache_name = "ClassTunedTheory"
    target_types = (Multiclass.name,)
    variables: ClassVar = {
        name: variable._replace(dims="task label") if name == "threshold_alone" else variable
        for name, variable in SingleTaskTunedTheory.variables.items()
    }


@dataclass(frozen=True)
class SingleTaskTuned(Measure):
    # Without a theory, the baseline is tuned on the training samples, by this version of the tuner.
    theory: SingleTaskTunedTheory | RegressionTunedTheory | int

    cache_name = "Alone"
    has_solve_targets = True
    scope, option_key = Scope.VARIANT, "alone"
    variables: ClassVar = {
        "error_alone": Variable(
            "task",
            "Test error of the tuned single-task baseline: at ridge_alone, or that of own_ridge "
            "without a theory",
        )
    }
    summaries: ClassVar = {
        "error_alone_mean": ("Test error of the tuned single-task baseline, mean over seeds"),
        "error_alone_mcse": "Monte Carlo standard error of error_alone_mean",
        "gain": "Transfer gain over the tuned single-task baseline: error_alone_mean - error_mean",
        "gain_mcse": "Paired standard error of gain",
        "gain_theory": "Predicted transfer gain: error_alone_theory - error_theory",
    }
    option_fields: ClassVar = {
        "alone": (
            bool,
            Field(
                True,
                description="Also train the single-task baselines: at each cell's lambda and "
                "gamma, and with tuned regularisation.",
            ),
        )
    }

    @classmethod
    def of(cls, options: Any) -> Self | None:
        if not options.alone:
            return None
        if not options.has_theory:
            return cls(tuning.VERSION)
        if options.target_type is CONTINUOUS:
            return cls(RegressionTunedTheory())
        if isinstance(options.target_type, Multiclass):
            return cls(ClassTunedTheory(options.threshold == "midpoint"))
        return cls(SingleTaskTunedTheory(options.threshold == "midpoint"))

    def compute(self, trial: Trial) -> Arrays:
        if isinstance(self.theory, Measure):
            fits = trial.solver.solve_single_task(trial[self.theory]["ridge_alone"])
            scores = trial.evaluator(fits, self.theory.compute_thresholds(trial, fits))
        else:
            sample = trial.sample
            weights, intercepts = fit_ridge_by_task(
                sample.rows, sample.y, sample.task, sample.target_type
            )
            scores = trial.evaluator(make_fits(weights[None], intercepts[None]))
        return {"error_alone": scores.balanced_error[..., 0, :, :]}

    def stacks(self, setting: Setting) -> bool:
        return True

    def get_solve_targets(self, trial: Trial) -> Iterable[SolveTarget]:
        assert isinstance(self.theory, Measure)
        return [make_single_task_target(trial[self.theory]["ridge_alone"])]

    @classmethod
    def iter_seed_statistics(cls, seeds: xr.Dataset) -> NamedArrays:
        baseline_error = seeds.error_alone.load()
        yield "error_alone_mean", baseline_error
        yield "gain", baseline_error - seeds.error.load()

    @classmethod
    def summarise(cls, results: xr.Dataset, over_seeds: SeedReducer) -> NamedArrays:
        for name, moments in over_seeds(cls.iter_seed_statistics).items():
            yield from moments.iter_mean_and_mcse(name)
        if "error_theory" in results:
            yield "gain_theory", results.error_alone_theory - results.error_theory
