"""The interface of a source, which draws a setting's data and evaluates linear models on it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.problem import Population, Sample
from mtlsim.problem.class_fits import ClassFits
from mtlsim.problem.fits import Fits
from mtlsim.problem.regression import RegressionPopulation
from mtlsim.problem.targets import average_strata
lazy from mtlsim.data.empirical import TestRows
lazy from mtlsim.data.pool import PoolClass

_CHECKSUM_ROW_COUNT = 2000  # per class; equal to the default test size


@dataclass(frozen=True)
class ScoreStatistics:
    """The mean and std of linear models' test scores, and their mean loss, for each class.

    Each is [..., pair, variant, task, label]. A pair is one (lambda, gamma), and a variant is one
    value of beta. With more than two classes, `mean` and `std` are those of the true class's score.
    """

    mean: Array
    std: Array
    error: Array

    @property
    def balanced_error(self) -> Array:
        """The mean of each task's class errors. For a continuous target, this is the MSE."""
        return average_strata(self.error)


class Evaluator(Protocol):
    def __call__(self, fits: Fits | ClassFits, thresholds: Array | float = 0.0) -> ScoreStatistics:
        """Return the score means, score stds and test errors of the classifiers `fits`.

        A classifier predicts +1 above its entry of `thresholds` [pair, variant, task], which affect
        only the errors. A pair is one (lambda, gamma), and a variant is one value of beta. For
        `ClassFits`, `thresholds` has a last axis `class`, and is subtracted from the scores.
        """


def stack_evaluators(evaluators: Sequence[Evaluator]) -> Evaluator:
    """Return the evaluator of a batch of seeds, from the `evaluators` of each seed."""

    def evaluate_batch(fits: Fits | ClassFits, thresholds: Array | float = 0.0) -> ScoreStatistics:
        seed_thresholds = np.broadcast_to(thresholds, fits.intercepts.shape)
        statistics = [
            evaluator(fits.select_replicate(index), seed_thresholds[index])
            for index, evaluator in enumerate(evaluators)
        ]
        return ScoreStatistics(
            np.stack([replicate.mean for replicate in statistics]),
            np.stack([replicate.std for replicate in statistics]),
            np.stack([replicate.error for replicate in statistics]),
        )

    return evaluate_batch


@dataclass(frozen=True)
class TrainTestSplit:
    """One seed's training sample, with the evaluator and the test sample that go with it."""

    sample: Sample
    evaluator: Evaluator
    # Called on demand, because linear classifiers rarely need the test rows.
    build_test_sample: Callable[[], Sample]
    test_classes: Sequence[TestRows] = ()  # only for a finite data set


class Source(Protocol):
    """A generator of training and test data.

    A source contains all its data, so that a worker without shared files can use it. It subclasses
    this protocol, and overrides the optional capabilities that it has.
    """

    def compute_population(self) -> Population:
        """Return the mean and the covariance of each class. Required for the binary theory."""
        raise TypeError(f"{type(self).__name__} has no class means and covariances.")

    def compute_regression_population(self) -> RegressionPopulation:
        """Return the linear model. Required for the theory of a generated, continuous target."""
        raise TypeError(f"{type(self).__name__} has no linear model.")

    def draw_split(self, seed: int, counts: IntegerArray) -> TrainTestSplit:
        """Return the training and test data of `seed`, with `counts` [task, label] to train on."""
        ...

    def iter_class_rows(
        self, variant: int, task: int, label: int, row_count: int
    ) -> Iterator[Array]:
        """Yield about `row_count` samples of the class (`task`, `label`), in batches [row, p].

        `variant` is the index of a value of beta. A finite data set yields all rows of the class.
        Required for the bounds.
        """
        raise TypeError(f"{type(self).__name__} cannot sample a single class.")

    def iter_checksum_arrays(self, counts: IntegerArray) -> Iterator[Array]:
        """Yield arrays from fixed seeds, which change whenever a user's data function does."""
        for task, label in np.ndindex(counts.shape):
            yield from self.iter_class_rows(0, task, label, _CHECKSUM_ROW_COUNT)

    def draw_seed_batch(
        self, seeds: Sequence[int], counts: IntegerArray
    ) -> tuple[Sample, Evaluator]:
        """Return the training samples of `seeds` on a leading axis, and their evaluator.

        Required if the data model has `supports_seed_batches`.
        """
        raise TypeError(f"{type(self).__name__} does not support seed batches.")

    @property
    def exact_evaluator(self) -> Evaluator | None:
        """The evaluator that needs no test samples, if the scores have a known distribution."""
        return None

    def compute_target_variance(self, sample: Sample) -> Array | None:
        """Return Var(y) [..., variant, task] in the test distribution of `sample`, if known."""
        return None

    @property
    def has_population(self) -> bool:
        """Whether it implements `compute_population` or `compute_regression_population`."""
        return True

    @property
    def noise_variance(self) -> Array | None:
        """The variance [task] of the noise in a continuous target, if it is known exactly."""
        return None

    @property
    def is_gaussian(self) -> bool:
        """Whether every class is Gaussian."""
        return False

    @property
    def student_df(self) -> float | None:
        """The degrees of freedom, if every class has a multivariate Student-t distribution."""
        return None

    @property
    def squared_norm_quantile_function(self) -> Callable[[Array], Array] | None:
        """The quantile function of the whitened noise's squared norm.

        None unless that noise is spherically symmetric.
        """
        return None

    @property
    def correlated_feature_count(self) -> int | None:
        """The number of leading features that can have a nonzero mean or be correlated.

        Each later feature has mean 0 and is uncorrelated with all others. None if unknown.
        """
        return None

    @property
    def pool_classes(self) -> Sequence[PoolClass]:
        """The classes of a finite data set, ordered by task and label. Empty if synthetic."""
        return ()
