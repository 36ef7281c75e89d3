"""Validation of a convex learner's arguments, and its training data grouped by task."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from mtlsim.core.arrays import Array, IntegerArray, validate_shape
from mtlsim.core.errors import InputError


@dataclass(frozen=True)
class CentredTasks:
    """Training data sorted by task, with each task's mean subtracted from its features.

    An unpenalised intercept absorbs that mean, so centring leaves the optimal weights unchanged.
    """

    X: Array  # [sample, p]
    y: Array  # [sample]
    counts: IntegerArray  # [task]
    feature_means: Array  # [task, p]

    @cached_property
    def slices(self) -> list[slice]:
        """Each task's range of samples."""
        return [slice(*ends) for ends in pairwise([0, *np.cumsum(self.counts).tolist()])]

    @cached_property
    def _starts(self) -> IntegerArray:
        return np.cumsum(self.counts) - self.counts

    @cached_property
    def stacked_blocks(self) -> list[tuple[slice, slice, Array]]:
        """The tasks, the samples and X [task, sample, p] of each run of equally large tasks.

        One call can then multiply all tasks of a run.
        """
        starts, blocks = np.flatnonzero(np.diff(self.counts, prepend=0)).tolist(), []
        for start, stop in pairwise([*starts, len(self.counts)]):
            rows = slice(self.slices[start].start, self.slices[stop - 1].stop)
            X = self.X[rows].reshape(stop - start, -1, self.X.shape[1])
            blocks.append((slice(start, stop), rows, X))
        return blocks

    def split_by_task(self, values: Array) -> list[Array]:
        """Return each task's view of `values` [sample, ...]."""
        return [values[rows] for rows in self.slices]

    def sum_by_task(self, values: Array) -> Array:
        return np.add.reduceat(values, self._starts)

    def restore_intercepts(self, weights: Array, centred_intercepts: Array) -> Array:
        """Return the intercepts [task] that give the same scores on the uncentred features."""
        return centred_intercepts - np.vecdot(self.feature_means, weights)


def centre_tasks(X: ArrayLike, y: ArrayLike, task: ArrayLike, is_binary: bool) -> CentredTasks:
    """Validate, sort and centre the data. If `is_binary`, each task needs both labels +1 and -1."""
    X, y, task = _convert_array("X", X), _convert_array("y", y), _convert_array("task", task)
    validate_shape("X", X, "row", "p")
    if not X.size:
        raise InputError(f"X has shape {X.shape}; it needs at least one sample and one feature.")
    validate_shape("y", y, len(X))
    validate_shape("task", task, len(X))
    is_index = (task >= 0) & (task < len(X)) & (task == np.round(task))
    _validate_entries("task", task, is_index, "task indices, counted from 0 with none skipped")
    indices = task.astype(int)
    counts = np.bincount(indices)
    if not counts.all():
        raise InputError(
            f"task has no sample of task {counts.argmin()}, but its largest index is "
            f"{len(counts) - 1}. Number the tasks from 0, with none skipped."
        )
    if is_binary:
        _validate_entries("y", y, np.abs(y) == 1, "+1 or -1")
        mean_labels = np.bincount(indices, y) / counts
        if abs(mean_labels[index := np.abs(mean_labels).argmax()]) == 1:
            raise InputError(
                f"y is {mean_labels[index]:+g} for every sample of task {index}. Each task needs "
                "samples of both classes."
            )
    order = np.argsort(indices, kind="stable")
    data = CentredTasks(X[order], y[order], counts, np.empty((len(counts), X.shape[1])))
    for block, mean in zip(data.split_by_task(data.X), data.feature_means, strict=True):
        mean[:] = subtract_mean(block)
    return data


def subtract_mean(values: Array) -> Array:
    """Subtract the mean over the first axis from `values`, and return that mean.

    Subtracting the first row beforehand makes a constant column exactly zero. Under weak
    regularisation, a solver would otherwise fit its rounding error.
    """
    first = values[0].copy()
    values -= first
    mean = values.mean(axis=0)
    values -= mean
    return first + mean


def validate_positive(name: str, value: object) -> None:
    """Raise InputError unless `value`, the argument `name`, is a finite number above 0."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise InputError(f"{name} is {value!r}, but it must be a finite number above 0.")


def _convert_array(name: str, values: ArrayLike) -> Array:
    try:
        array = np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}.") from None
    _validate_entries(name, array, np.isfinite(array), "finite")
    return array


def _validate_entries(name: str, values: Array, is_valid: ArrayLike, description: str) -> None:
    if not np.all(is_valid):
        index = np.unravel_index(np.argmin(is_valid), values.shape)
        raise InputError(
            f"{name}[{', '.join(map(str, index))}] is {values[index]:g}, but {name} must be "
            f"{description}."
        )
