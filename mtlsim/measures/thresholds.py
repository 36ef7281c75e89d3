"""The rules that give the LS-SVM and its single-task baselines their decision thresholds.

A threshold is relative to the task's mean label. A regression has none, which is written as 0.
With more than two classes each score has one, on a last axis.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mtlsim import lssvm
from mtlsim.core.arrays import Array
from mtlsim.data.setting import Setting
from mtlsim.lssvm.leverages import get_max_diagonalised_rank
from mtlsim.lssvm.regression_solver import RegressionSolver
from mtlsim.lssvm.solver_selection import AnySolver
from mtlsim.lssvm.thresholds import LeaveOneOutThresholds
from mtlsim.measures.trial import Trial
from mtlsim.problem import Hyperparameters, Sample, compute_mean_labels
from mtlsim.problem.class_fits import ClassFits
from mtlsim.problem.fits import Fits
from mtlsim.problem.targets import CONTINUOUS


class ThresholdRule(Protocol):
    """A theory, which supplies oracle thresholds, or a rule that uses the training samples."""

    def compute_thresholds(self, trial: Trial, fits: Fits | ClassFits) -> Array | float:
        """Return the thresholds [pair, variant, task] of `fits`, which were trained in `trial`."""


@dataclass(frozen=True)
class TrainingThresholds:
    """The LS-SVM's thresholds from its training samples alone."""

    # Whether the threshold is midway between the two classes' leave-one-out scores, or else zero.
    midpoint: bool

    cache_name = "TrainingThresholds"

    def compute_thresholds(self, trial: Trial, fits: Fits | ClassFits) -> Array | float:
        if trial.context.target_type is CONTINUOUS:
            return 0.0
        if self.midpoint:
            return self._compute_midpoints(trial, fits)
        return -compute_label_offsets(trial)

    def estimate_peak_floats(self, setting: Setting, variant_count: int) -> int:
        if not self.midpoint or setting.model.get_target_type() is CONTINUOUS:
            return 0
        task_sizes, p = setting.counts.sum(axis=1), setting.dimensions.p
        n = int(task_sizes.sum())
        span_dimension = min(p, n)
        total_rank = int(np.minimum(task_sizes, p).sum())
        rank = min(total_rank, get_max_diagonalised_rank(span_dimension))
        # With label noise, each variant has its own factorisation.
        factorisation_count = variant_count if setting.model.has_label_noise else 1
        return factorisation_count * (n * (6 * span_dimension + 2 * rank) + 6 * rank**2)

    def _compute_midpoints(self, trial: Trial, fits: Fits | ClassFits) -> Array:
        leave_one_out = trial.get_cached(_factorise_sample, per_replicate=True)
        return leave_one_out.compute_thresholds(fits, trial.pairs)


class SingleTaskTrainingThresholds(TrainingThresholds):
    """`TrainingThresholds` for each task trained alone, at the same lambda and gamma."""

    cache_name = "SingleTaskTrainingThresholds"

    def _compute_midpoints(self, trial: Trial, fits: Fits | ClassFits) -> Array:
        p = trial.sample.rows.shape[-1]
        penalties = trial.pairs.compute_matched_penalties(len(trial.counts), p)
        thresholds = [
            _compute_single_task_midpoints(
                trial.sample.select_task(task),
                Hyperparameters.from_single_task_penalties(task_penalties, p),
            )
            for task, task_penalties in enumerate(penalties)
        ]
        return np.concatenate(thresholds, axis=2)


def compute_label_offsets(trial: Trial) -> Array:
    """Return the mean labels that the solver subtracts, broadcastable to the fits' intercepts."""
    if trial.context.is_implicit:
        return compute_mean_labels(trial.counts)
    offsets = trial.sample.compute_label_offsets()
    if trial.replicate.seed_batch and trial.sample.observed_labels is not None:
        return offsets[:, None, None]
    return offsets


def _factorise_sample(trial: Trial) -> LeaveOneOutThresholds:
    return _build_leave_one_out(trial.sample, trial.solver, trial.pairs)


def _compute_single_task_midpoints(sample: Sample, pairs: Hyperparameters) -> Array:
    solver = lssvm.prepare(sample, pairs).with_centred_labels()
    leave_one_out = _build_leave_one_out(sample, solver, pairs)
    return leave_one_out.compute_thresholds(solver.solve(pairs), pairs)


def _build_leave_one_out(
    sample: Sample, solver: AnySolver, pairs: Hyperparameters
) -> LeaveOneOutThresholds:
    assert not isinstance(solver, RegressionSolver)
    return LeaveOneOutThresholds(sample, solver, pairs.scales)
