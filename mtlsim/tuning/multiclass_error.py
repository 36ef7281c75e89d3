"""The estimated balanced error of a classifier of more than two classes, and its gain.

The one-vs-rest margins are already out of fold. But the correction that combines them is fitted to
those margins, so it is cross-validated too. Only the calibration curves and the threshold shifts,
which have a few parameters, use all samples.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.problem.targets import Multiclass
from mtlsim.tuning.calibration import fit_calibration_curves
from mtlsim.tuning.multiclass import MulticlassScorer
from mtlsim.tuning.one_vs_rest import ClassifierFit
from mtlsim.tuning.out_of_fold import OutOfFoldLosses, estimate_overall_gain
from mtlsim.tuning.results import TuningResult
from mtlsim.tuning.scorer import Scorer

_CORRECTION_FOLD_COUNT = 5
_MIN_LOSS_COUNT = 2  # in each class, for a sample variance


@dataclass(frozen=True)
class MulticlassLosses(OutOfFoldLosses):
    """One task's cross-validated 0-1 losses."""

    class_losses: list[Array]

    @property
    def losses(self) -> list[Array]:
        return self.class_losses


@dataclass(frozen=True)
class MulticlassEstimate:
    """One task's estimates. `error` and `gain` are each a value and its standard error."""

    error: tuple[float, float]
    gain: tuple[float, float]  # the single-task baseline's error minus `error`
    class_errors: list[float]


def estimate_multiclass_errors(
    fit: ClassifierFit, labels: IntegerArray, task: IntegerArray, ids: IntegerArray
) -> tuple[list[MulticlassEstimate], tuple[float, float]]:
    """Return each task's estimates, and the mean gain over tasks with its standard error.

    `labels`, `task` and `ids` are the arguments that gave `fit`. If groups have several labels, the
    one-vs-rest fits can score different rows of a group, which is then omitted. A task's estimates
    are NaN if that leaves fewer than two samples in a class.
    """
    task_count, class_count = len(fit.results[0].tasks), len(fit.results)
    rows = np.lexsort((labels, task))
    rows = rows[~np.isnan(fit.margins[rows]).any(axis=1)]
    labels, task, ids = labels[rows], task[rows], ids[rows]
    # The rows are sorted by task and class, so this stratifies the folds. A sample that is in
    # several tasks has the fold of its first row.
    _, first_rows, sample_indices = np.unique(ids, return_index=True, return_inverse=True)
    folds = first_rows[sample_indices] % _CORRECTION_FOLD_COUNT
    scorers = [result.scorer for result in fit.results]
    losses = _cross_validate_correction(scorers, fit.margins[rows], labels, task, folds)

    def split_by_class(task_losses: Array, task_labels: IntegerArray) -> MulticlassLosses:
        return MulticlassLosses([task_losses[task_labels == label] for label in range(class_count)])

    estimates, multi_task, baselines = [], [], []
    unknown = (np.nan, np.nan)
    for index in range(task_count):
        task_rows = np.flatnonzero(task == index)
        task_labels, gain = labels[task_rows], (0.0, 0.0)
        if np.bincount(task_labels, minlength=class_count).min() < _MIN_LOSS_COUNT:
            estimates.append(MulticlassEstimate(unknown, unknown, [np.nan] * class_count))
            continue
        multi_task.append(split_by_class(losses[task_rows], task_labels))
        if task_count > 1:
            baseline_losses = _cross_validate_correction(
                [_build_baseline_scorer(result, index) for result in fit.results],
                fit.baseline_margins[rows[task_rows]],
                task_labels,
                np.zeros_like(task_rows),
                folds[task_rows],
            )
            baselines.append(split_by_class(baseline_losses, task_labels))
            gain = multi_task[-1].estimate_gain(baselines[-1])
        class_errors = [float(values.mean()) for values in multi_task[-1].losses]
        estimates.append(MulticlassEstimate(multi_task[-1].error_estimate, gain, class_errors))
    if task_count == 1:
        return estimates, (0.0, 0.0)
    if len(baselines) < task_count:
        return estimates, unknown
    return estimates, estimate_overall_gain(multi_task, baselines, ids)


def _cross_validate_correction(
    scorers: Sequence[Scorer],
    margins: Array,
    labels: IntegerArray,
    task: IntegerArray,
    folds: IntegerArray,
) -> Array:
    """Return each row's 0-1 loss, with the correction fitted to the `margins` of other `folds`."""
    log_likelihoods = np.empty_like(margins)
    for fold in np.unique(folds):
        is_test = folds == fold
        scorer = MulticlassScorer.fit(scorers, margins[~is_test], labels[~is_test], task[~is_test])
        log_likelihoods[is_test] = scorer.combine_margins(margins[is_test], task[is_test])
    return Multiclass(len(scorers)).compute_losses(labels.astype(float), log_likelihoods)


def _build_baseline_scorer(result: TuningResult, task: int) -> Scorer:
    """Return a scorer whose task 0 has the calibration curve of the baseline of `task`.

    Only that curve is valid: the weights are not those of the single-task baseline.
    """
    margins = result.tasks[task].baseline_out_of_fold
    assert margins is not None
    curves = fit_calibration_curves([margins], None).repeat(2, axis=0)
    return replace(result.scorer.reorder_tasks([task]), calibration_curves=curves)
