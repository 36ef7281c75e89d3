"""The class means and covariances from which the theory predicts."""

from dataclasses import dataclass

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray, validate_shape
from mtlsim.core.errors import InputError
from mtlsim.problem.covariances import Covariance, build_covariance_matrices, validate_covariance


@dataclass(frozen=True)
class Population:
    """The first two moments of every class.

    If training and test samples are drawn from one finite data set, `pool` has the size of each
    class, and the moments are those of that data set.

    Attributes
    ----------
    p : int
        The number of features.
    means : ndarray of shape (variants, tasks, classes, m)
        The first m coordinates of each class's mean, in each variant (such as a value of beta).
    covariance : Isotropic, Commuting or Dense
        The covariance of each class, which is the same in every variant.
    pool : ndarray of shape (tasks, classes), optional
        The number of samples of each class in the data set.
    label_noise : ndarray of shape (tasks,), optional
        The probability that a training label is replaced by another class, chosen uniformly.
    test : Population, optional
        The test distribution, if it is not the training distribution.
    """

    p: int
    means: Array  # [variant (value of beta), task, label, leading feature]; the rest are zero
    covariance: Covariance
    pool: Array | None = None  # [task, label]
    label_noise: Array | None = None  # [task]
    test: Population | None = None

    def __post_init__(self) -> None:
        validate_shape("means", self.means, "variant", "task", "label", "m")
        p, task_count, covariance = int(self.p), self.means.shape[1], self.covariance
        if self.means.shape[-1] > p:
            raise InputError(f"means has {self.means.shape[-1]} coordinates, but p is only {p}.")
        if (class_count := self.class_count) < 2:
            raise InputError(f"means has shape {self.means.shape}; it needs at least 2 classes.")
        validate_covariance(covariance, task_count, class_count, p)
        if self.pool is not None:
            validate_shape("pool", self.pool, task_count, class_count)
        if self.label_noise is not None:
            validate_shape("label_noise", self.label_noise, task_count)
            max_rate = (class_count - 1) / class_count
            if not ((self.label_noise >= 0) & (self.label_noise < max_rate)).all():
                raise InputError(
                    f"label_noise is {self.label_noise.tolist()}; with {class_count} classes, "
                    f"every rate must be at least 0 and below {max_rate:.4g}."
                )
        if self.test is not None:
            validate_shape("test.means", self.test.means, *self.means.shape[:3], "m")
            if self.test.p != p:
                raise InputError(f"test.p is {self.test.p}; it must equal p, which is {p}.")
        for name in ("label_noise", "test"):
            if vars(self)[name] is None:  # the class's default keeps it out of users' cache keys
                del vars(self)[name]

    @property
    def class_count(self) -> int:
        return self.means.shape[2]

    @property
    def has_label_noise(self) -> bool:
        return self.label_noise is not None and bool(self.label_noise.any())

    def validate_counts(self, counts: IntegerArray) -> None:
        """Raise InputError unless the training sample sizes `counts` [task, label] are positive.

        For a finite data set, each must also be less than its class's size in `pool`.
        """
        validate_shape("counts", counts, self.means.shape[1], self.class_count)
        if counts.min() <= 0:
            raise InputError(f"counts is {counts.tolist()}; every class needs a count above 0.")
        if self.pool is not None and (counts >= self.pool).any():
            raise InputError(
                f"counts is {counts.tolist()}; every count must be below its pool's size, "
                f"and pool is {np.asarray(self.pool).tolist()}."
            )

    def build_covariance_matrices(self) -> Array:
        """Return each class's covariance as a dense matrix, [task, label, feature, feature]."""
        return build_covariance_matrices(self.covariance, self.p)

    def select_task(self, task: int) -> Population:
        tasks = slice(task, task + 1)
        pool = None if self.pool is None else self.pool[tasks]
        return Population(
            self.p,
            self.means[:, tasks],
            self.covariance.select_tasks(tasks),
            pool,
            None if self.label_noise is None else self.label_noise[tasks],
            None if self.test is None else self.test.select_task(task),
        )
