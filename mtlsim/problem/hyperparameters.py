"""The LS-SVM's hyperparameters, and the penalties that they define for p features."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from mtlsim.core.arrays import Array, IntegerArray, validate_shape


@dataclass(frozen=True)
class TaskScales:
    """The factors by which each task's lambda and gamma differ from those of a pair.

    Task i's squared loss is weighted by `gamma[i]`, and its task penalty is multiplied by `lam[i]`.
    """

    lam: Array  # [task]
    gamma: Array  # [task]


@dataclass(frozen=True)
class Hyperparameters:
    """A list of (lambda, gamma) pairs.

    lambda controls how strongly the tasks are coupled, and gamma is the inverse of the
    regularisation strength.

    Attributes
    ----------
    lam, gamma : ndarrays of shape (pairs,)
        The values of lambda and gamma, all positive.
    scales : TaskScales, optional
        Each task's factors on lambda and gamma, which are the same for every pair. Default: 1.
    """

    lam: Array  # [pair]
    gamma: Array  # [pair]
    scales: TaskScales | None = None

    def __post_init__(self) -> None:
        validate_shape("lam", self.lam, "pair")
        validate_shape("gamma", self.gamma, len(self.lam))
        if self.scales is None:  # the class's default keeps it out of user code's cache keys
            del vars(self)["scales"]

    @classmethod
    def grid(cls, lam: ArrayLike, gamma: ArrayLike) -> Self:
        """Return every combination of `lam` and `gamma`, with `lam` varying fastest.

        Parameters
        ----------
        lam, gamma : floats or arrays
            The values along each axis of the grid.

        Returns
        -------
        Hyperparameters

        Examples
        --------
        >>> Hyperparameters.grid([1, 10], [0.1, 1]).lam.tolist()
        [1.0, 10.0, 1.0, 10.0]
        """
        lams, gammas = np.meshgrid(np.asarray(lam, float), np.asarray(gamma, float))
        return cls(lams.ravel(), gammas.ravel())

    @classmethod
    def from_single_task_penalties(cls, penalties: Array, p: int) -> Self:
        """Return pairs at which the LS-SVM of one task with `p` features has the `penalties`."""
        # With a single task, the ridge penalty is (p / gamma) lambda / (1 + lambda).
        return cls(np.ones_like(penalties), p / (2 * penalties))

    def __len__(self) -> int:
        return len(self.lam)

    def __getitem__(self, index: slice | IntegerArray) -> Hyperparameters:
        return Hyperparameters(self.lam[index], self.gamma[index], self.scales)

    def get_scales(self, task_count: int) -> TaskScales:
        """Return `scales`, or else factors of 1, for `task_count` tasks."""
        if self.scales is None:
            return TaskScales(np.ones(task_count), np.ones(task_count))
        validate_shape("scales.lam", self.scales.lam, task_count)
        validate_shape("scales.gamma", self.scales.gamma, task_count)
        return self.scales

    def compute_shared_penalty(self, task_count: int, p: int) -> Array:
        """Return the penalty a0 on the squared norm of the weights that all tasks share.

        `p` is the feature count. There is one value for each (lambda, gamma) pair.
        """
        return task_count * p / self.gamma

    def compute_task_penalty(self, p: int) -> Array:
        """Return the penalty alpha on each task's squared distance from the shared weights.

        `p` is the feature count. There is one value for each (lambda, gamma) pair.
        """
        return p * self.lam / self.gamma

    def compute_single_task_penalty(self, task_count: int, p: int) -> Array:
        """Return the equivalent ridge penalty if only one of `task_count` tasks has samples.

        `p` is the feature count. There is one value for each (lambda, gamma) pair.
        """
        shared_penalty = self.compute_shared_penalty(task_count, p)
        return 1 / (1 / self.compute_task_penalty(p) + 1 / shared_penalty)

    def compute_max_lambdas(self) -> Array:
        """Return the largest lambda of any task, at each pair."""
        return self.lam if self.scales is None else self.lam * self.scales.lam.max()

    def compute_matched_penalties(self, task_count: int, p: int) -> Array:
        """Return `compute_single_task_penalty` with each task's own `scales`, as [task, pair]."""
        scales = self.get_scales(task_count)
        task_penalties = np.outer(scales.lam, self.compute_task_penalty(p))
        shared_penalty = self.compute_shared_penalty(task_count, p)
        return 1 / (1 / task_penalties + 1 / shared_penalty) / scales.gamma[:, None]

    def compute_min_penalty(self, task_count: int, p: int) -> float:
        """Return the smallest eigenvalue of the penalty matrix on all tasks' weights.

        The minimum is also over all (lambda, gamma) pairs. `p` is the feature count. With `scales`,
        the penalty is relative to each task's loss weight, and the result is a lower bound that is
        at least half the eigenvalue.
        """
        max_ratio, total_weight = 1.0, float(task_count)
        if self.scales is not None:
            scales = self.get_scales(task_count)
            max_ratio = float((scales.gamma / scales.lam).max())
            total_weight = float(scales.gamma.sum())
        task_term = max_ratio / self.compute_task_penalty(p)
        shared_term = total_weight / self.compute_shared_penalty(task_count, p)
        return float(1 / (task_term + shared_term).max())
