"""The linear model from which the regression theory predicts."""

from dataclasses import dataclass

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray, validate_shape
from mtlsim.core.errors import InputError
from mtlsim.problem.covariances import Covariance, validate_covariance

# The number of draws over which the theory averages a user's random coefficients.
THEORY_DRAW_COUNT = 2048


@dataclass(frozen=True)
class CoefficientDraws:
    """True coefficient vectors with equal probabilities. Fixed coefficients are a single draw.

    Attributes
    ----------
    values : ndarray of shape (variants, draws, tasks, m)
        The first m <= p coordinates of each task's coefficients. The others are zero.
    """

    values: Array

    def select_tasks(self, tasks: slice) -> CoefficientDraws:
        return CoefficientDraws(self.values[:, :, tasks])


@dataclass(frozen=True)
class IsotropicCoefficients:
    """Random true coefficients with the distribution N(0, `gram` ⊗ I / p).

    Attributes
    ----------
    gram : ndarray of shape (variants, tasks, tasks)
        The expected dot product of each two tasks' coefficient vectors.
    """

    gram: Array

    def select_tasks(self, tasks: slice) -> IsotropicCoefficients:
        return IsotropicCoefficients(self.gram[:, tasks, tasks])


@dataclass(frozen=True)
class RegressionPopulation:
    """Tasks with x ~ N(0, Sigma_i) and y = x . theta_i + Gaussian noise.

    Attributes
    ----------
    p : int
        The number of features.
    coefficients : CoefficientDraws or IsotropicCoefficients
        The distribution of theta over seeds, in each variant (such as a value of beta).
    covariance : Isotropic, Commuting or Dense
        Sigma_i. Its second axis has length 1, as a task is a single stratum.
    noise_variance : ndarray of shape (tasks,)
        The variance of the noise in y.
    test_covariance : Isotropic, Commuting or Dense, optional
        The covariance of the test rows, if it is not `covariance`.
    """

    p: int
    coefficients: CoefficientDraws | IsotropicCoefficients
    covariance: Covariance
    noise_variance: Array
    test_covariance: Covariance | None = None

    def __post_init__(self) -> None:
        validate_shape("noise_variance", self.noise_variance, "task")
        p, task_count = int(self.p), len(self.noise_variance)
        validate_covariance(self.covariance, task_count, 1, p)
        if self.test_covariance is None:  # the class's default keeps it out of users' cache keys
            del vars(self)["test_covariance"]
        else:
            validate_covariance(self.test_covariance, task_count, 1, p)
        if isinstance(self.coefficients, IsotropicCoefficients):
            validate_shape("gram", self.coefficients.gram, "variant", task_count, task_count)
            return
        values = self.coefficients.values
        validate_shape("values", values, "variant", "draw", task_count, "m")
        if values.shape[-1] > p:
            raise InputError(f"values has {values.shape[-1]} coordinates, but p is only {p}.")

    def validate_counts(self, counts: IntegerArray) -> None:
        """Raise InputError unless the training sample sizes `counts` [task, 1] are positive."""
        validate_shape("counts", counts, len(self.noise_variance), 1)
        if counts.min() <= 0:
            raise InputError(f"counts is {counts.tolist()}; every task needs a count above 0.")

    @property
    def means(self) -> Array:
        """The features' means, all zero, in the form of `Population.means`."""
        return np.zeros((1, len(self.noise_variance), 1, 0))

    def select_task(self, task: int) -> RegressionPopulation:
        tasks = slice(task, task + 1)
        return RegressionPopulation(
            self.p,
            self.coefficients.select_tasks(tasks),
            self.covariance.select_tasks(tasks),
            self.noise_variance[tasks],
            None if self.test_covariance is None else self.test_covariance.select_tasks(tasks),
        )
