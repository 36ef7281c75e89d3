"""Detection of integer columns that identify subjects with several rows each.

A group is the rows of one task that have one value. The evidence for an identifier is:

- It has many values: more values than rows per value. A design factor or a category has fewer.
- It determines the label: the rows of a group mostly agree in their label.
- Its label is constant: the groups do not mix labels even where the label changes between adjacent
  values. A measurement's groups do.
- It is discontinuous: the rows of a group are more alike than rows with adjacent values.
- It was assigned: each group is contiguous in the file, or the group sizes are more equal than
  random counts can be.

A real feature can have any one of these, so one is not sufficient.
"""

from collections.abc import Collection

import numpy as np
lazy import pandas as pd
lazy from scipy.special import bdtr, chdtr, chdtrc

from mtlsim.core.arrays import Array, IntegerArray

# The fewest distinct values that a column needs to count as a subject identifier. Tuning needs 3
# subjects in each of 2 classes, so a column with fewer could not serve as `group_column`.
MIN_GROUP_COUNT = 6
# The significance level of each test of whether a column identifies subjects, before the Bonferroni
# correction for the number of integer columns.
_SIGNIFICANCE_LEVEL = 1e-3
# The minimum correlation between the labels of rows that share a value of a column, for the column
# to count as determining the label. In a large table, even a tiny correlation is significant.
_MIN_LABEL_CORRELATION = 0.75
# The minimum correlation of rows that share a value of a column, minus that of rows with adjacent
# values, for the column to count as a subject identifier.
_MIN_EXCESS_CORRELATION = 0.25
_MAX_COMPARED_GROUPS = 1000
# A column with a non-integer in this many leading rows is ruled out as an identifier at once.
_SCREENED_ROW_COUNT = 100


def find_identifier_columns(
    X: Array, y: Array, task: IntegerArray, rows: IntegerArray, categorical: Collection[int]
) -> list[int]:
    """Return the columns of `X` [row, column] that look like subject identifiers among `rows`.

    `y` has the ±1 labels, `task` the task indices, and `categorical` the indices of the categorical
    columns. The result is sorted by decreasing number of distinct values.
    """
    rows = rows[np.argsort(task[rows], kind="stable")]
    y, task, value_counts = y[rows], task[rows], {}
    task_means = np.bincount(task, y)[task] / np.bincount(task)[task]
    chance_disagreement = (1 - task_means**2) / 2
    task_count = np.count_nonzero(np.bincount(task))
    columns = np.flatnonzero((X[:_SCREENED_ROW_COUNT] % 1 == 0).all(axis=0)).tolist()
    for column in columns:
        codes, values = pd.factorize(X[:, column][rows], sort=True)
        if len(values) < MIN_GROUP_COUNT or (values % 1).any():
            continue
        significance_level = _SIGNIFICANCE_LEVEL / len(columns)
        group = _rank_keys(task * len(values) + codes)
        group_sizes = np.bincount(group)
        if np.count_nonzero(group_sizes > 1) < MIN_GROUP_COUNT:
            continue
        correlation, p_value = _compute_label_correlation(
            group, group_sizes, y, chance_disagreement
        )
        determines_label = correlation >= _MIN_LABEL_CORRELATION and p_value < significance_level
        has_many_values = len(values) ** 2 > len(rows)
        # A real categorical feature resembles a subject identifier: its codes are arbitrary, and
        # files are often sorted by it. So flag it only if it determines the label and has many
        # distinct values.
        if column in categorical and not (determines_label and has_many_values):
            continue
        is_label_correlated = correlation >= _MIN_EXCESS_CORRELATION
        # A column with few values per task that does not determine the label is a real feature,
        # such as the year in panel data.
        if not determines_label and len(group_sizes) < MIN_GROUP_COUNT * task_count:
            continue
        if not (has_many_values or is_label_correlated):
            continue
        is_assigned = _is_assigned(group, group_sizes, significance_level)
        if determines_label and correlation == 1:
            is_assigned |= column in categorical or _is_enumeration(values, np.bincount(codes))
        is_label_constant = determines_label and (
            correlation == 1
            or (has_many_values and not _has_mixed_boundary(group, group_sizes, y, task))
        )
        if (is_label_constant and is_assigned) or (
            (determines_label or is_assigned)
            and _is_discontinuous(
                X, rows, column, y, task, group, significance_level, is_label_correlated
            )
        ):
            value_counts[column] = len(values)
    return sorted(value_counts, key=lambda column: -value_counts[column])


def _rank_keys(keys: IntegerArray) -> IntegerArray:
    """Return the rank of each of the non-negative `keys` among the distinct keys."""
    if keys.max() > 4 * len(keys):
        return np.unique(keys, return_inverse=True)[1]
    return (np.cumsum(np.bincount(keys) > 0) - 1)[keys]


def _compute_label_correlation(
    group: IntegerArray, group_sizes: IntegerArray, y: Array, chance_disagreement: Array
) -> tuple[float, float]:
    """Return the intraclass correlation of the labels `y` within groups, and its p-value.

    `group` has each row's group index. The null hypothesis is that labels are independent of
    groups, so that a row's label differs from another of its task with probability
    `chance_disagreement` [row]. In the binomial test, each group contributes its size minus 1
    independent pairs of rows.
    """
    positive_counts = np.bincount(group, y > 0)
    observed = (2 * positive_counts * (group_sizes - positive_counts) / group_sizes).sum()
    expected = np.bincount(group, chance_disagreement) @ (1 - 1 / group_sizes)
    if expected == 0:
        return 0.0, 1.0
    pair_count = len(group) - len(group_sizes)
    p_value = bdtr(np.ceil(observed), pair_count, expected / pair_count)
    return float(1 - observed / expected), float(p_value)


def _has_mixed_boundary(
    group: IntegerArray, group_sizes: IntegerArray, y: Array, task: IntegerArray
) -> bool:
    """Return whether the majority label `y` flips between two adjacent groups, not both pure.

    A group is the rows of one `task` that share a value of the tested column, and is pure if they
    have one label. `group` has each row's group index, in order of task and value. Such a flip is
    typical of a measurement near a class boundary, and not of a subject identifier.
    """
    means, group_task = np.bincount(group, y) / group_sizes, np.bincount(group, task) / group_sizes
    is_boundary = (np.diff(np.sign(means)) != 0) & (np.diff(group_task) == 0)
    is_mixed = np.abs(means) < 1
    return bool((is_boundary & (is_mixed[:-1] | is_mixed[1:])).any())


def _is_assigned(group: IntegerArray, group_sizes: IntegerArray, significance_level: float) -> bool:
    """Return whether the groups of rows look planned, like a fixed number of rows per subject.

    `group` has each row's group index. The result is True if each group's rows are contiguous, or
    if a chi-squared test at `significance_level` finds `group_sizes` too uniform to be random.
    """
    if np.count_nonzero(np.diff(group)) == len(group_sizes) - 1:
        return True
    # If rows took their values at random, `group_sizes - 1` (no group is empty) would have a
    # variance of at least its mean, like Poisson counts. Test whether the variance is significantly
    # smaller, with the lower tail of the chi-squared distribution.
    dispersion = len(group_sizes) * group_sizes.var() / (group_sizes.mean() - 1)
    return bool(chdtr(len(group_sizes) - 1, dispersion) < significance_level)


def _is_enumeration(values: Array, counts: IntegerArray) -> bool:
    """Return whether the sorted `values` are consecutive integers with about equal `counts`.

    Subject IDs can be assigned class by class, such as 1-20 to cases and 21-40 to controls. In a
    shuffled file, only this distinguishes them from a measurement that separates the classes.
    """
    dispersion = len(counts) * counts.var() / counts.mean()
    is_consecutive = values[-1] - values[0] == len(values) - 1
    return bool(is_consecutive and chdtrc(len(counts) - 1, dispersion) > _SIGNIFICANCE_LEVEL)


def _is_discontinuous(
    X: Array,
    rows: IntegerArray,
    column: int,
    y: Array,
    task: IntegerArray,
    group: IntegerArray,
    significance_level: float,
    is_label_correlated: bool,
) -> bool:
    """Return whether rows are more alike at equal values of `column` than at adjacent values.

    That is typical of a subject identifier. `group` gives each of the `rows` of `X` the rank of its
    (`task`, value) pair. Sign tests at `significance_level` check the similarity of the labels `y`,
    then of the other features. Features that are constant within groups are ignored unless
    `is_label_correlated` (labels correlate within groups), as they cannot otherwise leak the label.
    """
    rng = np.random.default_rng(0)
    order = np.lexsort((rng.random(len(group)), group))
    group_ends = np.flatnonzero(np.diff(group[order]))
    group_ends = group_ends[
        (group_ends > 0) & (group[order[group_ends - 1]] == group[order[group_ends]])
    ]
    group_ends = rng.permutation(
        group_ends[task[order[group_ends]] == task[order[group_ends + 1]]]
    )[:_MAX_COMPARED_GROUPS]
    if not len(group_ends):
        return False
    triples = order[group_ends + np.array([[-1], [0], [1]])]
    features = np.delete(X[rows[triples]], column, axis=-1)
    if not is_label_correlated:
        features = features[..., (features[0] != features[1]).any(axis=0)]
    for values in (y[triples][..., None], features):
        std = values.std(axis=(0, 1))
        if not std.any():
            continue
        same_group, reference, next_group = values[..., std > 0] / std[std > 0]
        # Half the mean squared difference of standardised values is 1 minus their correlation, so
        # `excess` is the correlation within a group minus that with the next group. The p-value is
        # of a sign test that `excess` is positive.
        excess = ((next_group - reference) ** 2 - (same_group - reference) ** 2).mean(axis=-1) / 2
        p_value = bdtr(np.count_nonzero(excess < 0), np.count_nonzero(excess), 0.5)
        if excess.mean() >= _MIN_EXCESS_CORRELATION and p_value < significance_level:
            return True
    return False
