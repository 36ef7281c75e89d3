"""The training samples of all tasks, and their targets."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from mtlsim.core.arrays import Array, IntegerArray, validate_shape
from mtlsim.core.errors import InputError
from mtlsim.problem.targets import TargetType, compute_mean_labels, get_target_type


@dataclass(frozen=True)
class Sample:
    """Training data, sorted by task and then by class.

    It can describe several variants of the data, such as one for each value of beta, that differ
    only in their class means. Each variant adds its `shifts` to the same `rows`. For regression,
    each task has one class, and the variants differ in their `targets`.

    Attributes
    ----------
    rows : ndarray of shape (n, p)
        The feature vectors, before any shift.
    counts : integer array of shape (tasks, 2)
        The number of samples in each class.
    shifts : ndarray of shape (variants, tasks, 2, m)
        What a variant adds to the first m features of each class.
    targets : ndarray of shape (variants, n), optional
        The real targets, for regression. Labels follow from `counts`.
    coefficients : ndarray of shape (variants, tasks, m), optional
        The first m true coefficients of each task, if known. The others are zero.
    observed_labels : integer array of shape (n,), optional
        With label noise, the index of the class that each row is labelled as. `counts` and the
        order of the rows are by the true class.
    """

    rows: Array  # [..., n, p]
    counts: IntegerArray  # [task, label]
    shifts: Array  # added to class means, [variant (value of beta), task, label, leading feature]
    targets: Array | None = None  # [..., variant, n]
    coefficients: Array | None = None  # [..., variant, task, leading feature]
    observed_labels: IntegerArray | None = None  # [..., n]

    def __post_init__(self) -> None:
        if self.targets is not None:
            validate_shape("counts", self.counts, "task", 1)
        elif np.ndim(self.counts) != 2 or self.counts.shape[1] < 2:
            validate_shape("counts", self.counts, "task", 2)
        validate_shape("rows", self.rows, *self.rows.shape[:-2], int(self.counts.sum()), "p")
        validate_shape("shifts", self.shifts, "variant", *self.counts.shape, "m")

    @classmethod
    def from_sorted_rows(
        cls,
        rows: Array,
        counts: IntegerArray,
        targets: Array | None = None,
        coefficients: Array | None = None,
    ) -> Self:
        """Return a sample with no class-mean shifts, from `rows` sorted by task and class."""
        variant_count = 1 if targets is None else targets.shape[-2]
        return cls(rows, counts, np.zeros((variant_count, *counts.shape, 0)), targets, coefficients)

    @classmethod
    def from_arrays(cls, X: ArrayLike, y: ArrayLike, task: ArrayLike, class_count: int = 2) -> Self:
        """Return a sample with no class-mean shifts (one variant), from samples in any order.

        Parameters
        ----------
        X : array of shape (n, p)
            The feature vectors.
        y, task : arrays of shape (n,)
            Their labels of +1 or -1, and their tasks, numbered from 0.
        class_count : int, default 2
            The number of classes. With more than two, `y` holds class indices, counted from 0.

        Returns
        -------
        Sample

        Examples
        --------
        >>> Sample.from_arrays(np.eye(3), [-1, 1, 1], [0, 0, 0]).counts.tolist()
        [[2, 1]]
        """
        return cls.from_arrays_with_order(X, y, task, class_count)[0]

    @classmethod
    def from_arrays_with_order(
        cls, X: ArrayLike, y: ArrayLike, task: ArrayLike, class_count: int = 2
    ) -> tuple[Self, IntegerArray]:
        """Return the result of `from_arrays`, and the index in `X` of each of its rows."""
        validate_shape("X", X, "row", "p")
        validate_shape("y", y, np.shape(X)[0])
        validate_shape("task", task, np.shape(X)[0])
        if class_count < 2:
            raise InputError(f"class_count is {class_count}, but it must be at least 2.")
        description = "+1 or -1" if class_count == 2 else f"from 0 to {class_count - 1}"
        _validate_values("y", y, get_target_type(class_count).labels, description)
        _validate_values("task", task, np.arange(np.size(task)), "task indices, counted from 0")
        task = np.asarray(task, int)
        label_indices = np.asarray(y) < 0 if class_count == 2 else np.asarray(y, int)
        class_indices = class_count * task + label_indices
        sizes = np.bincount(class_indices, minlength=class_count * (task.max() + 1))
        counts = sizes.reshape(-1, class_count)
        order = np.argsort(class_indices, kind="stable")
        return cls.from_sorted_rows(np.asarray(X, float)[order], counts), order

    @cached_property
    def class_offsets(self) -> IntegerArray:
        """The index in `rows` at which each class starts, followed by the total row count.

        Classes are ordered by task, with label +1 before label -1.
        """
        return np.concatenate([[0], np.cumsum(self.counts)])

    def get_task_slice(self, task: int) -> slice:
        offsets = self.class_offsets[:: self.counts.shape[1]]
        return slice(offsets[task], offsets[task + 1])

    def select_task(self, task: int) -> Sample:
        """Return the samples of `task` alone, without true coefficients."""
        rows, tasks = self.get_task_slice(task), slice(task, task + 1)
        targets = None if self.targets is None else self.targets[..., rows]
        labels = None if self.observed_labels is None else self.observed_labels[..., rows]
        arrays = self.rows[..., rows, :], self.counts[tasks], self.shifts[:, tasks]
        return Sample(*arrays, targets, observed_labels=labels)

    def iter_class_slices(self) -> Iterator[tuple[int, int, slice]]:
        """Yield (task, label, slice of `rows`) for each class."""
        offsets = self.class_offsets
        for index, (task, label) in enumerate(np.ndindex(self.counts.shape)):
            yield task, label, slice(offsets[index], offsets[index + 1])

    @property
    def target_type(self) -> TargetType:
        return get_target_type(self.counts.shape[1])

    @cached_property
    def y(self) -> Array:
        """The label of each row, or its real target if all variants have the same."""
        if self.targets is None:
            return np.array(self.target_type.labels, int if self.counts.shape[1] > 2 else float)[
                self.label_indices
            ]
        if (variant_count := self.targets.shape[-2]) > 1:
            raise InputError(
                f"y differs between the sample's {variant_count} variants (values of beta). Use "
                "get_targets(variant)."
            )
        return self.targets[..., 0, :]

    @cached_property
    def label_indices(self) -> IntegerArray:
        """The index of the class that each row is labelled as, [..., n]."""
        if self.observed_labels is not None:
            return self.observed_labels
        return np.repeat(np.arange(self.counts.size) % self.counts.shape[1], self.counts.ravel())

    def count_labels(self) -> IntegerArray:
        """Return the number of rows labelled as each class, [..., task, label]."""
        if self.observed_labels is None:
            return self.counts
        class_count = self.counts.shape[1]
        is_labelled = self.observed_labels[..., None] == np.arange(class_count)
        return np.add.reduceat(is_labelled, self.class_offsets[:-1:class_count], -2, dtype=int)

    def compute_label_offsets(self) -> Array:
        """Return what a study subtracts from each task's targets before it trains the LS-SVM.

        That is the mean of the observed targets +1 and -1: [..., task] for two classes, and
        [..., task, class] for more. Real targets have offsets of 0.
        """
        if self.targets is not None:
            return np.zeros(len(self.counts))
        counts = self.count_labels()
        if counts.shape[-1] == 2:
            return compute_mean_labels(counts)
        return 2 * counts / counts.sum(axis=-1, keepdims=True) - 1

    def group_by_observed_labels(self, variant: int) -> Sample:
        """Return one seed's `variant` as a learner sees it, with the observed labels as classes."""
        X = self.build_feature_matrix(variant)
        return Sample.from_arrays(X, self.y, self.task, self.counts.shape[1])

    def get_targets(self, variant: int) -> Array:
        """Return each row's label or real target, at the value of beta with index `variant`."""
        return self.y if self.targets is None else self.targets[..., variant, :]

    @cached_property
    def task(self) -> IntegerArray:
        return np.repeat(np.arange(len(self.counts)), self.counts.sum(axis=1))

    def build_feature_matrix(self, variant: int = 0) -> Array:
        """Return a copy of `rows` [..., row, feature] with each class's mean shift added.

        `variant` indexes the alternative sets of shifts in `shifts`, one for each value of beta.
        """
        X = self.rows.copy()
        for task, label, rows in self.iter_class_slices():
            X[..., rows, : self.shifts.shape[-1]] += self.shifts[variant, task, label]
        return X


def _validate_values(name: str, values: ArrayLike, allowed: ArrayLike, description: str) -> None:
    """Raise InputError if the argument `name` has any of its `values` outside `allowed`."""
    is_valid = np.isin(values, allowed)
    if not is_valid.all():
        index = int(is_valid.argmin())
        value = np.asarray(values).tolist()[index]
        raise InputError(f"{name}[{index}] is {value!r}, but {name} must be {description}.")
