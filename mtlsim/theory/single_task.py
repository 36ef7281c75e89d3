"""The theory of the single-task baselines: at a cell's penalty, and at the best penalty."""

from dataclasses import dataclass

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.errors import NumericalError
from mtlsim.problem import Covariance, Hyperparameters, Population
from mtlsim.theory.batches import validate_pairs
from mtlsim.theory.class_prediction import ClassPrediction
from mtlsim.theory.independent_tasks import IndependentTasks
from mtlsim.theory.labels import compute_expected_mean_labels
from mtlsim.theory.prediction import Prediction

# The ridge penalties tried for the single-task baseline, as log10 of their ratio to the mean
# eigenvalue of the task's scatter matrix.
PENALTY_LOG10_OFFSETS = np.array([-3, -2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 6])
# An eigenvalue below this fraction of the mean eigenvalue is treated as zero (rounding error).
_MIN_EIGENVALUE_RATIO = 1e-13


@dataclass(frozen=True)
class Alone:
    """The tuned single-task baseline, as returned by `best_alone`.

    Attributes
    ----------
    ridge, threshold, error : ndarrays of shape (variants, tasks)
        The best penalty on the squared weights, the threshold for centred labels, and the error.
        With more than two classes, `threshold` has a last axis for the classes.
    """

    ridge: Array  # [variant, task]
    threshold: Array  # for centred labels
    error: Array


def best_alone(population: Population, counts: IntegerArray, midpoint: bool) -> Alone:
    """Return each task's single-task baseline at the penalty with the lowest predicted error.

    Parameters
    ----------
    population, counts
        As for `predict_classes`. Under test shift, the penalty minimises the test error.
    midpoint : bool
        If True, the threshold is the midpoint of the two score means. If False, it is zero for
        labels +1 and -1.

    Returns
    -------
    Alone

    Examples
    --------
    >>> theory.best_alone(population, counts, midpoint=True).error.round(3)
    array([[0.026, 0.058]])
    """
    return tune_penalties(IndependentTasks(population, counts), midpoint)


def tune_penalties(tasks: IndependentTasks, midpoint: bool) -> Alone:
    """Return `best_alone` for the population and the counts of `tasks`."""
    population, counts = tasks.population, tasks.counts
    mean_labels = compute_expected_mean_labels(population, counts)
    predict = tasks.predict_scores if population.class_count == 2 else tasks.predict_classes

    def tune_tasks(penalties: Array, task_slice: slice) -> tuple[Array, ...]:
        """Return the fields of `Alone` for `task_slice`, from its ascending `penalties`."""
        try:
            prediction = predict(penalties, task_slice)
        except NumericalError:
            if penalties.shape[1] > 1:
                results = (
                    tune_tasks(np.unique(column)[:, None], slice(task, task + 1))
                    for task, column in enumerate(penalties.T)
                )
                return tuple(
                    np.concatenate(arrays, axis=1) for arrays in zip(*results, strict=True)
                )
            if len(penalties) <= len(PENALTY_LOG10_OFFSETS):
                raise
            # Added to a singular covariance, the smallest penalty can vanish in float64 rounding.
            # Training would fail at that penalty too, so it is not a usable candidate.
            return tune_tasks(penalties[1:], task_slice)
        threshold = prediction.compute_threshold(midpoint, mean_labels[task_slice])
        error = prediction.error(threshold)
        # Among penalties whose errors are equal up to rounding, take the smallest. A plain argmin
        # would depend on rounding error, which varies with the batch size.
        best = np.argmax(error <= error.min(axis=0) * (1 + 1e-9), axis=0)
        variants, columns = np.arange(len(best))[:, None], np.arange(best.shape[1])
        return (
            penalties[best, columns],
            threshold[best, variants, columns],
            error[best, variants, columns],
        )

    return Alone(*tune_tasks(make_candidate_penalties(population.covariance, counts), slice(None)))


def predict_matched(
    population: Population, counts: IntegerArray, pairs: Hyperparameters
) -> Prediction:
    """Predict the scores of the single-task baseline at each (lambda, gamma) in `pairs`.

    Each task is trained with centred labels and its own scales, without the other tasks' data.

    Parameters
    ----------
    population, counts, pairs
        As for `predict`.

    Returns
    -------
    Prediction

    Examples
    --------
    >>> alone = theory.predict_matched(population, counts, pairs)
    >>> alone.error(alone.midpoint)[:, 0, 1].round(3)
    array([0.095, 0.07 , 0.063])
    """
    tasks = IndependentTasks(population, counts)
    return tasks.predict_scores(compute_matched_penalties(tasks, pairs))


def predict_classes_matched(
    population: Population, counts: IntegerArray, pairs: Hyperparameters
) -> ClassPrediction:
    """Predict the scores of the baseline of `predict_matched`, for any number of classes.

    Parameters
    ----------
    population, counts, pairs
        As for `predict_classes`.

    Returns
    -------
    ClassPrediction

    Examples
    --------
    >>> alone = theory.predict_classes_matched(population, counts, pairs)
    >>> alone.error(alone.midpoint)[:, 0, 1].round(3)
    array([0.095, 0.07 , 0.063])
    """
    tasks = IndependentTasks(population, counts)
    return tasks.predict_classes(compute_matched_penalties(tasks, pairs))


def compute_matched_penalties(tasks: IndependentTasks, pairs: Hyperparameters) -> Array:
    """Validate `pairs`, and return the ridge penalty [pair, task] of each of `tasks` alone."""
    validate_pairs(pairs, len(tasks.counts))
    return pairs.compute_matched_penalties(len(tasks.counts), tasks.population.p).T


def make_candidate_penalties(covariance: Covariance, counts: IntegerArray) -> Array:
    """Return ascending ridge penalties [row, task] to try for each task of `covariance` alone.

    They are multiples of the pooled covariance's mean eigenvalue. One high-variance feature can
    inflate that mean, so they extend below the n-th largest nonzero eigenvalue (or the last), where
    n is the total of the task's class sizes `counts`. A task with fewer candidates than there are
    rows repeats its smallest.
    """
    eigenvalues = np.sort(covariance.compute_pooled_spectrum(counts))
    eigenvalues[eigenvalues[:, -1] <= 0] = 1
    task_count, eigenvalue_count = eigenvalues.shape
    mean = eigenvalues.sum(axis=1) / eigenvalue_count
    rank = (eigenvalues > _MIN_EIGENVALUE_RATIO * mean[:, None]).sum(axis=1)
    smallest = eigenvalues[np.arange(task_count), -np.minimum(rank, counts.sum(axis=1))]
    min_offsets = np.floor(np.log10(smallest / mean)) - 1
    offsets = np.concatenate(
        [np.arange(min_offsets.min(), PENALTY_LOG10_OFFSETS[0]), PENALTY_LOG10_OFFSETS]
    )
    return mean * 10.0 ** np.maximum(
        offsets[:, None], np.minimum(min_offsets, PENALTY_LOG10_OFFSETS[0])
    )
