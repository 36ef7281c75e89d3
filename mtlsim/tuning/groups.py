"""Groups of rows that are one independent sample, and the folds of those samples.

A group is a set of rows with the same id: duplicates, rows that the user has grouped, or one row
that several tasks label. A row's leave-one-out score is optimistic if another row of its group
remains in training, in any task. So a group is always left out together.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from mtlsim.core.arrays import Array, IntegerArray, iter_slices
from mtlsim.data.tables.duplicates import find_first_equal_rows
from mtlsim.problem import LABELS, Sample

Mask = NDArray[np.bool_]

# The most training rows that a group keeps in each class. Leaving out a group in cross-validation
# has a cost that is cubic in its number of rows.
MAX_GROUP_ROWS = 32
FOLD_COUNT = 10
_ROWS_PER_BLOCK = 2**12


@dataclass(frozen=True)
class SampleGroups:
    """The groups of rows that are left out together in cross-validation, and their folds.

    A group, such as a set of duplicate rows, counts as one independent sample. A row is "grouped"
    if its group has other rows.
    """

    ids: list[IntegerArray]  # [task][row], the group of each row
    # [task][row], true for the one row of each group that gets a leave-one-out score.
    is_representative: list[Mask]
    counts: IntegerArray  # [task, label], the numbers of representative rows
    # [task][fold, representative row], true for each fold's training rows. Fold 0 trains on all.
    fold_masks: list[Mask]
    is_grouped: list[Mask]  # [task][row]
    class_indices: IntegerArray  # 2 * task + label index, for the grouped rows of all tasks
    # Batches of groups of equal size. Each is an array [group, row] of indices into class_indices.
    blocks: list[IntegerArray]

    @classmethod
    def from_ids(cls, ids: IntegerArray, counts: IntegerArray) -> Self:
        """Group by `ids` [row], for rows sorted by task and class with `counts` [task, label]."""
        class_indices = np.repeat(np.arange(counts.size), counts.ravel())
        ids = np.unique(ids, return_inverse=True)[1]
        is_representative = select_representative_rows(
            ids, LABELS[class_indices % 2], class_indices // 2
        )
        is_grouped, blocks = find_grouped_rows(ids)
        task_starts = np.cumsum(counts.sum(axis=1))[:-1]
        flat_counts = np.bincount(class_indices[is_representative], minlength=counts.size)
        sample_counts = flat_counts.reshape(-1, 2)
        return cls(
            ids=np.split(ids, task_starts),
            is_representative=np.split(is_representative, task_starts),
            counts=sample_counts,
            fold_masks=_build_fold_masks(ids[is_representative], sample_counts),
            is_grouped=np.split(is_grouped, task_starts),
            class_indices=class_indices[is_grouped],
            blocks=blocks,
        )

    def select_task(self, task: int, row_counts: IntegerArray) -> SampleGroups:
        """Return the groups of `task`, which has `row_counts` [label], with unchanged folds."""
        is_grouped, blocks = find_grouped_rows(self.ids[task])
        return SampleGroups(
            ids=[self.ids[task]],
            is_representative=[self.is_representative[task]],
            counts=self.counts[task : task + 1],
            fold_masks=[self.fold_masks[task]],
            is_grouped=[is_grouped],
            class_indices=np.repeat([0, 1], row_counts)[is_grouped],
            blocks=blocks,
        )


def select_training_rows(sample: Sample, ids: IntegerArray) -> tuple[Mask, Mask]:
    """Return masks of the distinct rows of `sample`, and of the subset that is used for training.

    Duplicates are removed within each group of `ids` and each class. Training uses a seeded random
    subset of at most `MAX_GROUP_ROWS` of the remaining rows of each group and class.
    """
    row_count = len(ids)
    class_indices, all_rows = 2 * sample.task + (sample.y < 0), np.arange(row_count)
    # A subgroup is the rows of one group in one class.
    subgroups = np.unique(ids * sample.counts.size + class_indices, return_inverse=True)[1]
    if subgroups.max() == row_count - 1:
        return np.ones(row_count, bool), np.ones(row_count, bool)
    row_keys = subgroups * row_count + find_first_equal_rows(sample.rows)
    is_distinct = _mark_first_occurrences(row_keys, all_rows)
    rows = _sort_by_group(ids, sample.task)
    rows = np.random.default_rng(0).permutation(rows[is_distinct[rows]])
    rows = rows[np.argsort(subgroups[rows], kind="stable")]
    ranks = np.arange(len(rows)) - np.searchsorted(subgroups[rows], subgroups[rows])
    return is_distinct, np.isin(all_rows, rows[ranks < MAX_GROUP_ROWS])


def select_representative_rows(ids: IntegerArray, y: Array, task: IntegerArray) -> Mask:
    """Return a mask that selects one row for each combination of `ids` and `task`.

    A group's first row may be atypical, so the row is drawn with a fixed seed. The draw favours the
    rarer class of `y`, which could otherwise disappear if the groups contain both classes.
    """
    class_indices, draws = 2 * task + (y < 0), np.empty(len(ids))
    draws[_sort_by_group(ids, task)] = np.random.default_rng(0).exponential(size=len(ids))
    order = np.argsort(draws * np.bincount(class_indices)[class_indices])
    return _mark_first_occurrences(ids * (task.max() + 1) + task, order)


def find_grouped_rows(ids: IntegerArray) -> tuple[Mask, list[IntegerArray]]:
    """Return a mask of the rows whose value in `ids` is repeated, and their groups in batches.

    Each batch is an array [group, row] of indices into the masked rows. Its groups have the same
    size, so that their linear systems are solved in one call.
    """
    _, ids, group_sizes = np.unique(ids, return_inverse=True, return_counts=True)
    is_grouped = group_sizes[ids] > 1
    order = np.argsort(ids[is_grouped], kind="stable")
    sorted_sizes, blocks = group_sizes[ids[is_grouped][order]], []
    for size in np.unique(sorted_sizes):
        rows = order[sorted_sizes == size].reshape(-1, size)
        blocks += [rows[batch] for batch in iter_slices(len(rows), _ROWS_PER_BLOCK / size)]
    return is_grouped, blocks


def _build_fold_masks(ids: IntegerArray, counts: IntegerArray) -> list[Mask]:
    """Return each task's masks [fold, sample] of the training samples. Fold 0 trains on all.

    `ids` are the samples' group ids, and `counts` [task, label] the class sizes. A group is in the
    same fold in every task, except that a task assigns its own folds if one of its classes would
    otherwise have fewer than two training samples in a fold.
    """
    task_sizes = counts.sum(axis=1)
    task_folds = np.concatenate([np.arange(size) % FOLD_COUNT for size in task_sizes])
    _, first_rows, group_indices = np.unique(ids, return_index=True, return_inverse=True)
    common_masks, independent_masks = (
        np.split(folds != np.arange(-1, FOLD_COUNT)[:, None], np.cumsum(task_sizes)[:-1], axis=1)
        for folds in (task_folds[first_rows[group_indices]], task_folds)
    )
    masks = []
    for common, independent, count in zip(common_masks, independent_masks, counts, strict=True):
        training_counts = np.add.reduceat(common, [0, count[0]], axis=1, dtype=int)
        masks.append(common if training_counts.min() > 1 else independent)
    return masks


def _sort_by_group(ids: IntegerArray, task: IntegerArray) -> IntegerArray:
    """Return the row indices, sorted by `ids` and then by `task`.

    Random draws follow this order, so that all one-vs-rest fits use the same draws.
    """
    return np.lexsort((task, ids))


def _mark_first_occurrences(keys: IntegerArray, order: IntegerArray) -> Mask:
    """Return a mask of the first row with each value of `keys`, visiting the rows in `order`."""
    is_first = np.zeros(len(keys), bool)
    is_first[order[np.unique(keys[order], return_index=True)[1]]] = True
    return is_first
