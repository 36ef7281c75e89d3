"""The overlaps K_lr = <C_l, C_r>, which are all that the complexities need from the data.

C_l is the second moment E z z' of task l's rows z, and <,> is the Frobenius inner product. n holds
the task sizes.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from mtlsim.bounds import validation
from mtlsim.core.arrays import Array, IntegerArray


@dataclass(frozen=True)
class Overlaps:
    """The inner products of the tasks' second moments E z z', where z is a data row.

    Attributes
    ----------
    K : ndarray of shape (..., tasks, tasks)
        The inner products.
    traces, n : ndarrays of shape (tasks,)
        Each task's mean squared norm of a row, and its sample size.
    empirical : bool
        True if computed from a sample, and False if from a population.
    total_norm : float
        The Hilbert-Schmidt norm of the second moment of the tasks' equal mixture.
    """

    K: Array  # [..., task, task]
    traces: Array  # [task], the mean squared norm of a row
    n: IntegerArray  # [task]
    empirical: bool  # True for a training sample, False for a population

    @classmethod
    def of_sample(cls, Z: ArrayLike, task: ArrayLike) -> Self:
        """Return the inner products of the tasks' second moments in the sample `Z`.

        Parameters
        ----------
        Z : array of shape (n, d)
            Rows of norm at most 1.
        task : array of shape (n,)
            Their tasks, numbered from 0.

        Returns
        -------
        Overlaps

        Examples
        --------
        >>> bounds.Overlaps.of_sample(Z, task).K.shape
        (3, 3)
        """
        rows = validation.validate_unit_ball_rows(Z)
        task_indices, n = validation.validate_task_indices(task, len(rows))
        if len(rows) < rows.shape[1]:
            return cls.of_gram(rows @ rows.T, task_indices)
        moments = np.stack([compute_second_moment(rows[task_indices == i]) for i in range(len(n))])
        return cls(
            compute_frobenius_products(moments), np.einsum("lii->l", moments), n, empirical=True
        )

    @classmethod
    def of_gram(cls, gram: ArrayLike, task: ArrayLike) -> Self:
        """Return the inner products of the tasks' second moments, from the kernel matrix `gram`.

        Parameters
        ----------
        gram : array of shape (n, n)
            A positive semidefinite matrix whose diagonal entries are at most 1.
        task : array of shape (n,)
            Each row's task, numbered from 0.

        Returns
        -------
        Overlaps

        Examples
        --------
        >>> bounds.Overlaps.of_gram([[1, 0.5], [0.5, 1]], [0, 1]).K.tolist()
        [[1.0, 0.25], [0.25, 1.0]]
        """
        matrix = validation.validate_semidefinite_matrix("gram", gram)
        validation.validate_unit_ball_norms("Sample {index} of gram", np.diag(matrix))
        task_indices, n = validation.validate_task_indices(task, len(matrix))
        averaging_matrix = build_task_averaging_matrix(task_indices, n)
        return cls(
            compute_gram_overlaps(matrix, averaging_matrix),
            averaging_matrix @ np.diag(matrix),
            n,
            empirical=True,
        )

    @classmethod
    def of_population(cls, second_moments: ArrayLike, n: ArrayLike) -> Self:
        """Return the inner products of a population's `second_moments`, one matrix per task.

        Parameters
        ----------
        second_moments : array of shape (tasks, d, d)
            Each task's E z z' over its rows z, of trace at most 1.
        n : int or array of shape (tasks,)
            The training sample size of each task.

        Returns
        -------
        Overlaps

        Examples
        --------
        >>> bounds.Overlaps.of_population([np.eye(4) / 4] * 3, 2000).total_norm
        0.5
        """
        moments = validation.validate_finite_array("second_moments", second_moments, 3)
        for task, moment in enumerate(moments):
            validation.validate_semidefinite_matrix(f"second_moments[{task}]", moment)
        traces = np.einsum("lii->l", moments)
        validation.validate_unit_ball_norms(
            "The root mean square row of second_moments[{index}]", traces
        )
        sizes = np.broadcast_to(n, len(moments))
        for size in sizes:
            validation.validate_count("n", size)
        return cls(compute_frobenius_products(moments), traces, sizes.astype(int), empirical=False)

    @property
    def total_norm(self) -> float:
        """The Hilbert-Schmidt norm of the mean of the tasks' second moments."""
        return float(np.sqrt(self.K.mean()))


def compute_second_moment(rows: Array) -> Array:
    """Return the mean outer product [..., feature, feature] of `rows` [..., row, feature]."""
    return rows.mT @ rows / rows.shape[-2]


def compute_frobenius_products(moments: Array) -> Array:
    """Return the Frobenius inner products [..., task, task] of the matrices in `moments`."""
    flattened = moments.reshape(*moments.shape[:-2], moments.shape[-2] * moments.shape[-1])
    if moments.shape[-3] <= 3:  # a matrix product would spend its time on repacking
        return np.vecdot(flattened[..., None, :], flattened[..., None, :, :])
    return flattened @ flattened.mT


def build_task_averaging_matrix(task: IntegerArray, n: IntegerArray) -> Array:
    """Return the matrix [task, row] that averages within tasks, from `task` [row] and sizes `n`."""
    return (task == np.arange(len(n))[:, None]) / n[:, None]


def compute_gram_overlaps(gram: Array, averaging_matrix: Array) -> Array:
    """Return the inner products [..., task, task] of the tasks' second moments.

    `gram` [..., row, row] is the Gram matrix of the rows, and `averaging_matrix` [..., task, row]
    holds each row's weight in its task's mean.
    """
    return averaging_matrix @ gram**2 @ averaging_matrix.mT
