"""Detection of duplicate rows: equal rows are one sample, unless they are equal by chance.

A duplicate of a training row must not be in the test set. But excluding a row that is equal by
chance would bias the test set towards rare rows. The frequency of a row cannot distinguish the two
cases, because oversampling can make any row frequent.
"""

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray

# Equal rows are not treated as duplicates if the features take so few values that a row is expected
# to equal at least this many others by chance.
_MIN_EXPECTED_COLLISIONS = 0.01
# A conflict is a set of equal rows in one task whose labels differ. With at least this many
# conflicts, making up at least 10% of the sets of equal rows, no rows count as duplicates.
_MIN_CONFLICT_COUNT = 5


def assign_sample_ids(X: Array, y: Array, task: IntegerArray) -> IntegerArray:
    """Return a sample ID for each row of `X` [row, p]: the index of the first row that it copies.

    A row that copies none, or equals another only by chance, gets its own index. `y` has the
    labels or targets, and `task` the task indices. Copies can be in different tasks.
    """
    row_indices, first_indices = np.arange(len(X)), find_first_equal_rows(X)
    if (first_indices == row_indices).all() or _is_coarse(
        X, np.flatnonzero(first_indices == row_indices)
    ):
        return row_indices
    # Copies of one sample share a label, so equal rows of a task with different labels are equal by
    # chance. If that is frequent, treat no rows as duplicates. `_is_coarse` can miss this case,
    # because it assumes independent features.
    _, set_starts, set_ids, set_sizes = np.unique(
        task * len(X) + first_indices, return_index=True, return_inverse=True, return_counts=True
    )
    has_conflict = np.bincount(set_ids, y != y[set_starts[set_ids]]) > 0
    if has_conflict.sum() >= max(_MIN_CONFLICT_COUNT, 0.1 * np.count_nonzero(set_sizes > 1)):
        return row_indices
    # A row of zeros, such as an empty document, does not identify a sample.
    is_equal_by_chance = np.isin(first_indices, first_indices[has_conflict[set_ids]]) | ~X.any(
        axis=1
    )
    return np.where(is_equal_by_chance, row_indices, first_indices)


def assign_regression_sample_ids(X: Array, y: Array, task: IntegerArray) -> IntegerArray:
    """Return `assign_sample_ids` for the continuous target `y`.

    A target can identify a sample where the features cannot, so rows that are equal in both are
    also duplicates, unless that too happens by chance.
    """
    ids, first_indices = assign_sample_ids(X, y, task), find_first_equal_rows(np.c_[y, X])
    distinct_rows = np.flatnonzero(first_indices == np.arange(len(X)))
    if len(distinct_rows) in (1, len(X)):
        return ids
    target_collision_probability = _count_collisions(y[distinct_rows]) / (len(distinct_rows) - 1)
    # `_is_coarse` assumes independent features, so also count the observed collisions.
    feature_collisions = _count_collisions(find_first_equal_rows(X[distinct_rows]))
    if feature_collisions * target_collision_probability >= _MIN_EXPECTED_COLLISIONS or _is_coarse(
        X, distinct_rows, target_collision_probability
    ):
        return ids
    return ids[first_indices]


def _count_collisions(values: Array | IntegerArray) -> float:
    """Return the mean number of other entries of `values` that an entry equals."""
    counts = np.unique(values, return_counts=True)[1]
    return float(counts @ (counts - 1) / len(values))


def find_first_equal_rows(X: Array) -> IntegerArray:
    """Return, for each row of `X` [row, p], the index of the first row that equals it."""
    first_indices, tied_rows = np.zeros(len(X), np.int64), np.arange(len(X))
    for column in X.T:
        if (column[tied_rows] == column[first_indices[tied_rows]]).all():
            continue
        value_codes = np.unique(column[tied_rows], return_inverse=True)[1]
        _, set_starts, set_ids, set_sizes = np.unique(
            first_indices[tied_rows] * len(X) + value_codes,
            return_index=True,
            return_inverse=True,
            return_counts=True,
        )
        first_indices[tied_rows] = tied_rows[set_starts[set_ids]]
        tied_rows = tied_rows[set_sizes[set_ids] > 1]
    return first_indices


def _is_coarse(
    X: Array, distinct_rows: IntegerArray, target_collision_probability: float = 1.0
) -> bool:
    """Return whether rows of `X` would often be equal by chance, given independent features.

    Only `distinct_rows` are counted, so that duplicating rows cannot change the result.
    """
    expected_collisions = len(distinct_rows) * target_collision_probability
    for column in X.T:
        frequencies = np.unique(column[distinct_rows], return_counts=True)[1] / len(distinct_rows)
        expected_collisions *= (frequencies**2).sum()
        if expected_collisions < _MIN_EXPECTED_COLLISIONS:
            return False
    return True
