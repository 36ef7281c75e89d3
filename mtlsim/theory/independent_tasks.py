"""The predicted scores of tasks that are each trained alone, at any ridge penalties."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray, iter_slices
from mtlsim.problem import DEFAULT_LABEL_GAP, Dense, Hyperparameters, Population
from mtlsim.theory.algebra import Resolvent
from mtlsim.theory.batches import BATCH_FLOATS
from mtlsim.theory.class_prediction import ClassPrediction
from mtlsim.theory.classes import predict_classes
from mtlsim.theory.diagonal import DiagonalAlgebra
from mtlsim.theory.fixed_point import FixedPointEquation, solve_fixed_point
from mtlsim.theory.loads import Loads
from mtlsim.theory.prediction import Prediction, ScoreForms
from mtlsim.theory.theorem import (
    BinaryTheory,
    compute_score_moments,
    to_prediction,
    validate_score_moments,
)

_LABEL_GAPS = np.array([[DEFAULT_LABEL_GAP]])


class IndependentTasks:
    """The tasks of `population`, with the class sizes `counts`, as separate ridge classifiers.

    It caches the terms that do not depend on the penalties, such as a dense covariance's
    eigenbasis. Labels are centred. The predictions have an axis for the rows of `penalties`
    [row, task] in place of the pair axis.
    """

    def __init__(self, population: Population, counts: IntegerArray) -> None:
        population.validate_counts(counts)
        self.population, self.counts = population, counts
        self._task_theories: dict[int, BinaryTheory] = {}

    @cached_property
    def _joint_theory(self) -> BinaryTheory:
        return BinaryTheory(self.population, Loads.from_population(self.population, self.counts))

    def predict_scores(self, penalties: Array, tasks: slice = slice(None)) -> Prediction:
        """Predict the binary scores of `tasks`, each at its column of `penalties`."""
        population, task_indices = self.population, np.arange(len(self.counts))[tasks]
        if population.has_label_noise or population.test:
            return self.predict_classes(penalties, tasks).select_first_score()
        if not isinstance(population.covariance, Dense):
            return self._predict_diagonal_scores(penalties, task_indices)

        def predict_fields(task: int, pairs: Hyperparameters) -> tuple[Array, ...]:
            if task not in self._task_theories:
                task_population = population.select_task(task)
                loads = Loads.from_population(task_population, self.counts[[task]])
                self._task_theories[task] = BinaryTheory(task_population, loads)
            scores = self._task_theories[task].predict_scores(pairs)
            return scores.mean, scores.std

        return Prediction(*self._predict_each_task(predict_fields, penalties, task_indices))

    def predict_classes(self, penalties: Array, tasks: slice = slice(None)) -> ClassPrediction:
        """Predict the one-against-the-rest scores of `tasks`, each at its column of `penalties`."""

        def predict_fields(task: int, pairs: Hyperparameters) -> tuple[Array, ...]:
            scores = predict_classes(self.population.select_task(task), self.counts[[task]], pairs)
            return scores.mean, scores.covariance, scores.midpoint

        task_indices = np.arange(len(self.counts))[tasks]
        return ClassPrediction(*self._predict_each_task(predict_fields, penalties, task_indices))

    def _predict_each_task(
        self,
        predict_fields: Callable[[int, Hyperparameters], tuple[Array, ...]],
        penalties: Array,
        task_indices: IntegerArray,
    ) -> list[Array]:
        """Return the arrays [row, variant, task, ...] of `predict_fields`, one task at a time."""
        task_fields = []
        for task, task_penalties in zip(task_indices.tolist(), penalties.T, strict=True):
            # Sorted penalties let each solve start from the earlier ones.
            distinct, indices = np.unique(task_penalties, return_inverse=True)
            pairs = Hyperparameters.from_single_task_penalties(distinct, self.population.p)
            task_fields.append([values[indices] for values in predict_fields(task, pairs)])
        return [np.concatenate(arrays, axis=2) for arrays in zip(*task_fields, strict=True)]

    def _predict_diagonal_scores(self, penalties: Array, task_indices: IntegerArray) -> Prediction:
        """Solve all tasks together, with each entry of `penalties` as a pair of its own task."""
        population, algebra, p = self.population, self._joint_theory.algebra, self.population.p
        assert isinstance(algebra, DiagonalAlgebra)
        variant_count, _, coordinate_count = algebra.mean_differences.shape
        ridges = penalties.ravel()
        pair_tasks = task_indices[np.arange(len(ridges)) % len(task_indices), None]
        mean = np.empty((len(ridges), variant_count, 1, 2, 1))
        variance = np.empty((*mean.shape, 1))
        for batch in iter_slices(
            len(ridges), BATCH_FLOATS / (2 * variant_count * coordinate_count)
        ):
            tasks = pair_tasks[batch]
            pool_sizes = np.inf if population.pool is None else population.pool[tasks]
            loads = Loads(self.counts[tasks], pool_sizes)
            differences = algebra.mean_differences[:, tasks].swapaxes(0, 1)
            batch_algebra = DiagonalAlgebra(
                algebra.spectrum[tasks], algebra.multiplicity, differences
            )
            delta, resolvent = solve_single_task_fixed_points(
                batch_algebra, p, loads, ridges[batch]
            )
            mean[batch], variance[batch] = compute_score_moments(
                resolvent, loads, delta, _LABEL_GAPS
            )
        validate_score_moments(
            mean, variance, Hyperparameters.from_single_task_penalties(ridges, p)
        )
        scores, shape = (
            to_prediction(ScoreForms(mean, variance)),
            (*penalties.shape, variant_count, 2),
        )
        return Prediction(
            *(values.reshape(shape).swapaxes(1, 2) for values in (scores.mean, scores.std))
        )


def solve_single_task_fixed_points(
    algebra: DiagonalAlgebra, p: int, loads: Loads, ridges: Array
) -> tuple[Array, Resolvent]:
    """Return delta and the resolvent for a batch of one-task problems with `p` features.

    `algebra` and `loads` have a leading pair axis, and `ridges` [pair] holds the penalties.
    """
    variances = algebra.multiplicity / p * np.add.reduce(algebra.spectrum, axis=-1)
    # Equal task and shared penalties reduce to a ridge penalty of half their size.
    penalties = 2 * ridges
    equation = FixedPointEquation.from_variances(variances, p, loads, penalties, penalties)
    return solve_fixed_point(algebra, equation, equation.estimate)
