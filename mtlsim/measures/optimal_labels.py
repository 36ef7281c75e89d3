"""The LS-SVM retrained for each task, with the labels that minimise its predicted error."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field

from mtlsim import theory
from mtlsim.core.arrays import Array, iter_slices
from mtlsim.core.errors import InputError
from mtlsim.data.setting import Setting
from mtlsim.lssvm.implicit import SolveTarget, make_joint_target
from mtlsim.measures.measure import Arrays, Measure, Variable
from mtlsim.measures.refined import list_noise_and_shift_keys
from mtlsim.measures.trial import Trial
from mtlsim.problem.fits import Fits
from mtlsim.problem.targets import BINARY

# `optimal_labels` fits the training label values, with one free parameter per task. On a finite
# data set the fit uses the test samples too, so to limit overfitting, each task must have this many
# samples per parameter.
MIN_POOL_ROWS_PER_LABEL = 100
# The maximum number of floats per array in one call of `theory.score_forms`. The (lambda, gamma)
# pairs are split into batches to stay below it.
_MAX_FORM_FLOATS = 2**22


@dataclass(frozen=True)
class OptimalLabelsTheory(Measure):
    cache_name = "OptimalLabelsTheory"
    target_types, needs_theory = (BINARY.name,), True
    seeded, option_key = False, "optimal_labels"
    variables: ClassVar = {
        "error_optimal_theory": Variable(
            "task", "Predicted balanced test error with optimal labels"
        ),
        "optimal_label_gap": Variable(
            "task source_task",
            "Difference between the source task's two labels that is optimal for the task",
            summarised=False,
        ),
        "threshold_optimal": Variable(
            "task", "Oracle threshold with the optimal labels, centred", summarised=False
        ),
    }
    option_fields: ClassVar = {
        "optimal_labels": (
            bool,
            Field(
                False,
                description="Also train with the labels that minimise each task's predicted error.",
            ),
        )
    }

    @classmethod
    def of(cls, options: Any) -> Self | None:
        return cls() if options.optimal_labels else None

    def validate_setting(self, setting: Setting) -> None:
        if keys := list_noise_and_shift_keys(setting):
            raise InputError(
                f"optimal_labels: the optimal labels are not known with {' and '.join(keys)}. "
                "Remove `optimal_labels: true`."
            )
        pool_sizes = setting.dimensions.pool_sizes
        if not pool_sizes:
            return
        sample_count = min(map(sum, pool_sizes))
        min_sample_count = MIN_POOL_ROWS_PER_LABEL * setting.dimensions.task_count
        if sample_count < min_sample_count:
            raise InputError(
                f"optimal_labels: the smallest task has {sample_count} samples, and at least "
                f"{min_sample_count} are needed. The labels are computed from all samples, so "
                "they would overfit the test samples. Use self_tuning instead."
            )

    def compute(self, trial: Trial) -> Arrays:
        floats_per_pair = trial.context.variant_count * len(trial.counts) ** 3
        batches = []
        for pair_slice in iter_slices(len(trial.pairs), _MAX_FORM_FLOATS / floats_per_pair):
            forms = theory.score_forms(trial.population, trial.counts, trial.pairs[pair_slice])
            label_gaps = forms.optimal_gaps()
            scores = forms.at(label_gaps)
            batches.append((scores.error(scores.midpoint), label_gaps, scores.midpoint))
        arrays = map(np.concatenate, zip(*batches, strict=True))
        return dict(zip(self.variables, arrays, strict=True))

    def estimate_peak_floats(self, setting: Setting, variant_count: int) -> int:
        return 12 * variant_count * setting.dimensions.task_count**3


@dataclass(frozen=True)
class OptimalLabels(Measure):
    theory: OptimalLabelsTheory

    cache_name = "OptimalLabels"
    target_types, needs_theory = (BINARY.name,), True
    has_solve_targets = True
    option_key = "optimal_labels"
    variables: ClassVar = {
        "error_optimal": Variable(
            "task", "Balanced test error with the task's optimal labels and oracle threshold"
        )
    }

    @classmethod
    def of(cls, options: Any) -> Self | None:
        return cls(OptimalLabelsTheory()) if options.optimal_labels else None

    def compute(self, trial: Trial) -> Arrays:
        solver, threshold = trial.replicate.class_solver, trial[self.theory]["threshold_optimal"]
        vectors, intercepts = [], []
        for task, gaps in enumerate(self._get_label_gaps(trial)):
            fits = solver.solve(trial.pairs, gaps)
            vectors.append(fits.coordinates[..., task, :].copy())
            intercepts.append(fits.intercepts[..., task])
        fits = Fits(np.stack(vectors, axis=-4), np.stack(intercepts, axis=-1), solver.basis)
        scores = trial.evaluator(fits, threshold)
        return {"error_optimal": scores.balanced_error}

    def stacks(self, setting: Setting) -> bool:
        return True

    def get_solve_targets(self, trial: Trial) -> Iterable[SolveTarget]:
        return [make_joint_target(trial.pairs, gaps) for gaps in self._get_label_gaps(trial)]

    def _get_label_gaps(self, trial: Trial) -> Array:
        """Return the optimal differences between the training labels of the two classes.

        Entry [task, pair, variant, source_task] is the difference to use in `source_task` to
        minimise the predicted error of `task`. A pair is one (lambda, gamma), and a variant is one
        value of beta.
        """
        return np.moveaxis(trial[self.theory]["optimal_label_gap"], 2, 0)
