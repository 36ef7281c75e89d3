"""The entry point of tuning, which validates a sample and selects its training rows."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from mtlsim import lssvm
from mtlsim.core.arrays import IntegerArray
from mtlsim.core.errors import InputError, NumericalError
from mtlsim.data.tables.duplicates import assign_sample_ids
from mtlsim.data.tables.scales import STANDARDISE_HINT, validate_feature_scales
from mtlsim.problem import DEFAULT_LABEL_GAP, LABELS, Hyperparameters, Sample
from mtlsim.tuning.groups import SampleGroups, select_training_rows
from mtlsim.tuning.progress import ProgressCallback, ignore_progress
from mtlsim.tuning.results import TaskResult, TuningPath, TuningResult
from mtlsim.tuning.search import search_hyperparameters
from mtlsim.tuning.selection import FixedParameters

# A class must still have a variance after one of its samples is left out.
MIN_CLASS_SIZE = 3
# An error estimate that ignores duplicate rows is still reported if they are at most this fraction
# of a task's rows: their effect is then far below its sampling error.
_NEGLIGIBLE_DUPLICATE_FRACTION = 0.01


def tune(
    sample: Sample,
    *,
    lam: float | None = None,
    gamma: float | None = None,
    plain_labels: bool = False,
    zero_threshold: bool = False,
    ids: IntegerArray | None = None,
    task_names: Sequence[object] | None = None,
    feature_names: Sequence[object] | None = None,
    class_descriptions: Sequence[str] = ("the label +1", "the label -1"),
    progress: ProgressCallback = ignore_progress,
) -> TuningResult:
    """Select each task's hyperparameters, and train its classifier.

    Parameters
    ----------
    sample : Sample
        The training data, generated for a single set of class means.
    lam, gamma : float, optional
        A fixed value for all tasks. If it is None, the parameter is tuned.
    plain_labels, zero_threshold : bool
        Use the labels +1 and -1, or the threshold 0, instead of tuning them.
    ids : integer array of shape (n,), optional
        Rows with the same id are left out together. By default, duplicate rows share an id.
    task_names, feature_names : sequences, optional
        The names to use in error messages.
    class_descriptions : pair of str, optional
        How error messages refer to class +1 and to class -1.
    progress : callable
        Wraps each long loop, as `tqdm` does.
    """
    if sample.observed_labels is not None:
        raise InputError(
            "sample has observed_labels, but tuning takes its labels from sample.counts. Pass "
            "sample.group_by_observed_labels(variant)."
        )
    if len(sample.shifts) != 1:
        raise InputError(
            f"sample.shifts has {len(sample.shifts)} variants (sets of class means), but tuning "
            "needs one variant."
        )
    sample = Sample.from_sorted_rows(sample.build_feature_matrix(), sample.counts)
    task_count = len(sample.counts)
    task_names = range(task_count) if task_names is None else task_names
    is_untuned = lam is not None and gamma is not None and plain_labels and zero_threshold
    _validate_counts(
        sample.counts, 1 if is_untuned else MIN_CLASS_SIZE, task_names, class_descriptions
    )
    _validate_features(sample, feature_names)

    if ids is None:
        ids = assign_sample_ids(sample.rows, sample.y, sample.task)
    is_distinct, is_training = select_training_rows(sample, ids)
    positive_counts, negative_counts = (
        np.bincount(sample.task, is_distinct & (sample.y == label)) for label in LABELS
    )
    prior_log_odds = np.log(positive_counts / negative_counts)
    rows = np.flatnonzero(is_training)
    training = Sample.from_arrays(sample.rows[rows], sample.y[rows], sample.task[rows])
    groups = SampleGroups.from_ids(ids[rows], training.counts)
    representative_rows = [
        rows[training.get_task_slice(task)][groups.is_representative[task]]
        for task in range(task_count)
    ]
    fixed = FixedParameters(lam, gamma, plain_labels, zero_threshold)
    if not is_untuned:
        _validate_counts(groups.counts, MIN_CLASS_SIZE, task_names, class_descriptions)
        tasks, signs, overall_gain = search_hyperparameters(training, groups, fixed, progress)
        return TuningResult(tasks, signs, overall_gain, prior_log_odds, representative_rows)

    # With all parameters fixed, the LS-SVM trains on every row. The error estimates exclude
    # duplicates, so they are omitted for a task with more than a negligible fraction of them.
    tasks = _fit_untuned(sample, Hyperparameters.grid(lam or 0, gamma or 0))
    overall_gain = (np.nan, np.nan)
    min_row_counts = (1 - _NEGLIGIBLE_DUPLICATE_FRACTION) * sample.counts.sum(axis=1)
    has_estimates = training.counts.sum(axis=1) >= min_row_counts
    if groups.counts.min() >= MIN_CLASS_SIZE:
        with suppress(NumericalError):
            estimates, _, gain = search_hyperparameters(training, groups, fixed, progress)
            for task in np.flatnonzero(has_estimates):
                weights, intercept = tasks[task].weights, tasks[task].intercept
                tasks[task] = replace(estimates[task], weights=weights, intercept=intercept)
            if has_estimates.all():
                overall_gain = gain
    signs = np.ones(task_count)
    return TuningResult(tasks, signs, overall_gain, prior_log_odds, representative_rows)


def _validate_counts(
    counts: IntegerArray,
    min_count: int,
    task_names: Sequence[object],
    class_descriptions: Sequence[str],
) -> None:
    """Raise InputError if any of the class `counts` [task, label] is below `min_count`."""
    for name, task_counts in zip(task_names, counts, strict=True):
        count, description = task_counts.min(), class_descriptions[task_counts.argmin()]
        if count == 0:
            raise InputError(
                f"Task {name!r} has only one class: 0 of its {task_counts.sum()} samples have "
                f"{description}. Add such samples, or drop the task."
            )
        if count < min_count:
            raise InputError(
                f"Task {name!r} has too few samples to tune: {count} with {description}, where "
                f"{min_count} are needed, and duplicates or a group count once. Add samples, drop "
                "the task, or disable tuning by giving lam and gamma, plain labels and the zero "
                "threshold."
            )


def _validate_features(sample: Sample, feature_names: Sequence[object] | None) -> None:
    """Raise InputError if the features of `sample` are not finite or have extreme scales."""
    is_finite = np.isfinite(sample.rows)
    if not is_finite.all():
        row, column = np.argwhere(~is_finite)[0]
        raise InputError(
            f"sample.rows[{row}, {column}] is {sample.rows[row, column]}, but features must not "
            "be NaN or infinite. Impute the value, or drop the row."
        )
    validate_feature_scales(sample.rows, feature_names, STANDARDISE_HINT)


def _fit_untuned(sample: Sample, pair: Hyperparameters) -> list[TaskResult]:
    """Train the multi-task LS-SVM at one (lambda, gamma) `pair`, without error estimates."""
    fits = lssvm.fit(sample, pair)
    label_gaps = np.full(len(sample.counts), DEFAULT_LABEL_GAP)
    path = TuningPath(pair.lam, pair.gamma, np.full(1, np.nan), np.ones(1))
    return [
        TaskResult(weights, intercept, pair.lam[0], pair.gamma[0], label_gaps, 0.0, path)
        for weights, intercept in zip(fits.weights[0, 0], fits.intercepts[0, 0], strict=True)
    ]
