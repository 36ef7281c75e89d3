"""Detection of target leakage: columns that are row numbers or copies of the label."""

import math
from collections.abc import Iterator

import numpy as np
lazy from scipy.special import gammaln

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.data.tables.duplicates import find_first_equal_rows

# A sorted column counts as row numbers only if its values have at least 10! possible orders, so
# that it is unlikely to be sorted by chance. This is log(10!).
_MIN_LOG_PERMUTATION_COUNT = math.lgamma(11)
# A column that orders the target counts as its copy only if it has this much information about the
# target, in nats per row: that of a 9:1 split. A rare category can have all the largest targets.
_MIN_INFORMATION_PER_ROW = 0.3
_SCREENED_ROW_COUNT = 100  # leading rows that are checked first, to exclude most columns cheaply


def find_task_leaking_columns(X: Array, y: Array, task: IntegerArray) -> Iterator[tuple[int, int]]:
    """Yield (task index, column index) for each column of `X` that copies one task's labels `y`.

    Such a column has one value for each label, within the rows of that `task`.
    """
    task_indices = np.unique(task).tolist()
    for task_index in task_indices:
        rows = task == task_index
        for column in find_leaking_columns(
            X[rows], y[rows], np.zeros_like(task[rows]), len(task_indices)
        ):
            yield task_index, column


def find_leaking_columns(
    X: Array, y: Array, task: IntegerArray, test_count: int = 1
) -> Iterator[int]:
    """Yield the columns of `X` that copy the labels `y`, with one value for each label.

    That must hold within each `task` that has every label. `test_count` is the number of times that
    this check runs on one table, for the Bonferroni correction.
    """
    label, m = _index_labels(y)
    class_ids = m * task + label
    class_sizes = np.bincount(class_ids, minlength=m * (task.max() + 1)).reshape(-1, m)
    # Skip the check if the labels have so few possible arrangements that some column could match
    # them by chance, with a probability above about 0.1.
    log_labelling_count = sum(
        math.lgamma(sizes.sum() + 1) - sum(map(math.lgamma, sizes + 1)) for sizes in class_sizes
    )
    if log_labelling_count < math.log(10 * X.shape[1] * test_count):
        return
    class_rows = np.zeros(class_sizes.size, int)
    class_rows[class_ids] = np.arange(len(X))
    class_values = X[class_rows.reshape(-1, m)[class_sizes.all(axis=1)]]  # [task, label, column]
    is_constant_per_class = (
        X[:_SCREENED_ROW_COUNT] == X[class_rows[class_ids[:_SCREENED_ROW_COUNT]]]
    ).all(axis=0)
    for column in np.flatnonzero(
        is_constant_per_class & (class_values != class_values[:, :1]).any(axis=1).all(axis=0)
    ).tolist():
        if (X[:, column] == X[class_rows[class_ids], column]).all():
            yield column


def _index_labels(y: Array) -> tuple[IntegerArray, int]:
    """Return the index of each of the labels `y`, and the number of classes, at least 2."""
    values, indices = np.unique(y, return_inverse=True)
    return (indices, len(values)) if len(values) > 2 else ((y != y.max()).astype(np.int64), 2)


def find_target_copy_columns(X: Array, y: Array, task: IntegerArray) -> Iterator[int]:
    """Yield the columns of `X` that are monotonic in the continuous target `y` within each `task`.

    Examples are the target in other units, its logarithm, its rank, and its binned value.
    """
    rows = np.lexsort((y, task))
    is_same_task = np.diff(task[rows]) == 0
    is_increase = is_same_task & (np.diff(y[rows]) > 0)
    # Exclude most columns cheaply: a copy cannot both rise and fall along one task's sorted target.
    steps = np.flatnonzero(is_increase & (task[rows[1:]] == np.bincount(task).argmax()))
    steps = steps[:: len(steps) // _SCREENED_ROW_COUNT + 1]
    differences = X[rows[steps + 1]] - X[rows[steps]]
    is_candidate = (differences >= 0).all(axis=0) | (differences <= 0).all(axis=0)
    task_permutations = _count_log_permutations(task)
    target_information = task_permutations - _count_log_permutations(task, y)
    min_information = max(
        _MIN_LOG_PERMUTATION_COUNT, min(_MIN_INFORMATION_PER_ROW * len(y), target_information / 2)
    )
    for column in np.flatnonzero(is_candidate).tolist():
        values = X[:, column]
        if any(
            (np.diff(signed[np.lexsort((signed, y, task))])[is_same_task] >= 0).all()
            for signed in (values, -values)
        ):
            # Minus the log probability that shuffling `values` within tasks gives this order.
            information = (
                target_information
                - _count_log_permutations(task, values)
                + _count_log_permutations(task, values, y)
            )
            if information >= min_information:
                yield column


def _count_log_permutations(*columns: Array | IntegerArray) -> float:
    """Return the log of the number of row permutations that leave all `columns` unchanged."""
    return float(gammaln(np.bincount(find_first_equal_rows(np.column_stack(columns))) + 1).sum())


def find_row_number_columns(X: Array, y: Array, task: IntegerArray) -> Iterator[int]:
    """Yield the columns of `X` that number the rows of the file, or of each task, label or class.

    Such a column leaks the label `y` if the file is, or once was, sorted by label.
    """
    is_integer = (X[:_SCREENED_ROW_COUNT] % 1 == 0).all(axis=0)
    if not is_integer.any():
        return
    # Ignore duplicate rows: oversampling copies a row with its number, so numbers would repeat.
    rows = np.flatnonzero(find_first_equal_rows(X) == np.arange(len(X)))
    task, (label, class_count) = task[rows], _index_labels(y[rows])
    class_ids = class_count * task + label
    screened_values = np.sort(
        X[rows[class_ids == np.bincount(class_ids).argmax()][:_SCREENED_ROW_COUNT]], axis=0
    )
    for column in np.flatnonzero(
        is_integer & np.diff(screened_values, axis=0).all(axis=0)
    ).tolist():
        values = X[rows, column]
        if (values % 1 == 0).all() and any(
            _is_row_counter(values, partition)
            for partition in (np.zeros_like(task), task, label, class_ids)
        ):
            yield column


def _is_row_counter(values: Array, partition: IntegerArray) -> bool:
    """Return whether `values` look like row numbers that restart in each subset of the rows.

    `partition` has each row's subset index. Within every subset, the values must be distinct, and
    either sorted or nearly consecutive.
    """
    order = np.argsort(partition, kind="stable")
    parts = np.split(values[order], np.flatnonzero(np.diff(partition[order])) + 1)
    if sum(math.lgamma(len(part) + 1) for part in parts) < _MIN_LOG_PERMUTATION_COUNT - 1e-9:
        return False
    if any(all((sign * np.diff(part) > 0).all() for part in parts) for sign in (1, -1)):
        return True
    return all(
        np.ptp(part) < max(len(part), 2 * len(part) - 15) and len(np.unique(part)) == len(part)
        for part in parts
    )
