"""The single-task baselines of regression: at a cell's penalty, and at the best penalty."""

from dataclasses import replace

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.problem import Commuting, Dense, Hyperparameters
from mtlsim.problem.regression import RegressionPopulation
from mtlsim.theory.batches import validate_pairs
from mtlsim.theory.regression.bias import CoefficientFactor
from mtlsim.theory.regression.first_order import predict_from_factor, unify_test_covariance
from mtlsim.theory.regression.penalty_search import minimise_error
from mtlsim.theory.single_task import (
    Alone,
    make_candidate_penalties,
)


def predict_matched(
    population: RegressionPopulation, counts: IntegerArray, pairs: Hyperparameters
) -> Array:
    """Predict each task's test MSE without the other tasks' data, at each (lambda, gamma).

    Parameters
    ----------
    population, counts, pairs
        As for `predict`.

    Returns
    -------
    ndarray of shape (pairs, variants, tasks)

    Examples
    --------
    >>> regression.predict_matched(population, counts, pairs)[:, 0, 1].round(3)
    array([1.106, 0.9  , 0.835])
    """
    population.validate_counts(counts)
    errors = []
    validate_pairs(pairs, len(counts))
    for task, penalties in enumerate(pairs.compute_matched_penalties(len(counts), population.p)):
        distinct, indices = np.unique(penalties, return_inverse=True)
        errors.append(_SingleTask(population, counts, task).predict_errors(distinct)[indices])
    return np.stack(errors, axis=-1)


def best_alone(population: RegressionPopulation, counts: IntegerArray) -> Alone:
    """Return each task's single-task ridge regression at the penalty with the lowest predicted MSE.

    The MSE is within about 0.1% of its minimum over all penalties.

    Parameters
    ----------
    population, counts
        As for `predict`.

    Returns
    -------
    Alone
        Its thresholds are zero.

    Examples
    --------
    >>> regression.best_alone(population, counts).error.round(3)
    array([[0.33 , 0.827]])
    """
    population.validate_counts(counts)
    optima = [_SingleTask(population, counts, task).find_optimum() for task in range(len(counts))]
    ridge, error = np.stack(optima, axis=-1)
    return Alone(ridge, np.zeros_like(ridge), error)


class _SingleTask:
    """Ridge regression on one task of a population."""

    def __init__(self, population: RegressionPopulation, counts: IntegerArray, task: int) -> None:
        population = unify_test_covariance(population.select_task(task))
        if isinstance(population.covariance, Dense) and population.test_covariance is None:
            # One eigendecomposition serves every penalty.
            spectrum, basis = np.linalg.eigh(population.covariance.matrices)
            covariance = Commuting(spectrum.clip(min=0), basis[0, 0])
            population = replace(population, covariance=covariance)
        self._population, self._counts = population, counts[[task]]
        self._factor = CoefficientFactor.from_population(population)

    def predict_errors(self, penalties: Array) -> Array:
        """Return the MSE [penalty, variant] at each of the ridge `penalties`."""
        pairs = Hyperparameters.from_single_task_penalties(penalties, self._population.p)
        return predict_from_factor(self._population, self._factor, self._counts, pairs).error[
            ..., 0
        ]

    def find_optimum(self) -> tuple[Array, Array]:
        """Return each variant's best penalty and its MSE."""
        candidates = make_candidate_penalties(self._population.covariance, self._counts)
        candidates = np.tile(candidates, self._factor.variant_count)
        return minimise_error(self._predict_variant_errors, candidates)

    def _predict_variant_errors(self, penalties: Array) -> Array:
        """Return the MSE at each entry of `penalties` [trial, variant] that is not NaN."""
        trials, variants = np.nonzero(~np.isnan(penalties))
        distinct, indices = np.unique(penalties[trials, variants], return_inverse=True)
        errors = np.full(penalties.shape, np.nan)
        errors[trials, variants] = self.predict_errors(distinct)[indices, variants]
        return errors
