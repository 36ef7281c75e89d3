"""The asymptotic test MSE of regression on Gaussian features.

Each task is one group, with nu = n - 1 degrees of freedom, as the intercept takes one. With the G,
S, T and d of `theory.theorem` at the counts nu, and the squared bias of `bias`,

    risk = (I - T diag(d))^-1 (bias + sigma^2)
    variance = T (d risk) + risk / n,     MSE = sigma^2 + bias + variance

The term risk / n is the variance of the intercept. Under test shift, `risk` is unchanged, and the
last line has the test covariance in its bias and as the first S of its T.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.errors import NumericalError
from mtlsim.problem import Commuting, Hyperparameters
from mtlsim.problem.covariances import unify_covariances
from mtlsim.problem.regression import RegressionPopulation
from mtlsim.theory.algebra import Resolvent
from mtlsim.theory.batches import (
    FixedPointBatch,
    build_algebra,
    iter_batches,
    validate_feature_scale,
)
from mtlsim.theory.loads import Loads
from mtlsim.theory.regression.bias import CoefficientFactor
from mtlsim.theory.shift import CovarianceShift


@dataclass(frozen=True)
class RegressionPrediction:
    """The predicted test MSE, which is the noise variance + `squared_bias` + `variance`.

    Attributes
    ----------
    squared_bias, variance, error : ndarrays of shape (pairs, variants, tasks)
        The squared bias of the predictions, their variance over training sets, and the MSE.
    """

    squared_bias: Array
    variance: Array
    error: Array


class RiskBatch(NamedTuple):
    """The asymptotic risk for a slice of the (lambda, gamma) pairs."""

    fixed_point: FixedPointBatch
    coupling: Array  # T diag(d), [pair, task, task]
    risk: Array  # the MSE without the intercept's variance, [pair, variant, task]
    # These are for the test distribution.
    squared_bias: Array  # [pair, variant, task]
    weight_variance: Array  # the variance without the intercept's, [pair, variant, task]
    test_traces: Array  # T, with the test covariance as its first S
    test_resolvent: Resolvent | None  # G with the test covariances; None without test shift


def predict(
    population: RegressionPopulation, counts: IntegerArray, pairs: Hyperparameters
) -> RegressionPrediction:
    """Predict each task's test MSE, with its squared bias and variance.

    Parameters
    ----------
    population : RegressionPopulation
        The covariances, true coefficients and noise variances.
    counts : integer array of shape (tasks, 1)
        The number of training samples in each task.
    pairs : Hyperparameters
        The values of lambda and gamma, with any per-task scales.

    Returns
    -------
    RegressionPrediction

    Examples
    --------
    >>> regression.predict(population, counts, pairs).error[:, 0, 1].round(3)
    array([1.083, 0.745, 0.549])
    """
    population = unify_test_covariance(population)
    factor = CoefficientFactor.from_population(population)
    return predict_from_factor(population, factor, counts, pairs)


def unify_test_covariance(population: RegressionPopulation) -> RegressionPopulation:
    """Return `population` with its training and test covariances in one representation."""
    if population.test_covariance is None:
        return population
    training, test = unify_covariances(
        population.covariance, population.test_covariance, population.p
    )
    return replace(population, covariance=training, test_covariance=test)


def predict_from_factor(
    population: RegressionPopulation,
    factor: CoefficientFactor,
    counts: IntegerArray,
    pairs: Hyperparameters,
) -> RegressionPrediction:
    """Return `predict(population, counts, pairs)`, given the `factor` of `population`."""
    squared_bias, variance = np.empty((2, len(pairs), factor.variant_count, len(counts)))
    for batch in iter_risks(population, factor, counts, pairs):
        pair_slice = batch.fixed_point.pair_slice
        squared_bias[pair_slice] = batch.squared_bias
        variance[pair_slice] = batch.weight_variance + batch.risk / counts[:, 0]
    error = population.noise_variance + squared_bias + variance
    if not np.isfinite(error).all():
        index = np.argwhere(~np.isfinite(error))[0, 0]
        raise NumericalError(
            f"The predicted MSE overflowed at lambda = {pairs.lam[index]:g}, gamma = "
            f"{pairs.gamma[index]:g}. Rescale the features and the target, or lower gamma."
        )
    return RegressionPrediction(squared_bias, variance, error)


def iter_risks(
    population: RegressionPopulation,
    factor: CoefficientFactor,
    counts: IntegerArray,
    pairs: Hyperparameters,
    floats_per_block: int = 0,
) -> Iterator[RiskBatch]:
    """Yield the asymptotic risk at each (lambda, gamma) in `pairs`, in batches.

    `population` is a result of `unify_test_covariance`, and `factor` is its factor. A batch is
    small enough for the caller to hold `floats_per_block` values for each pair and each distinct
    eigenvalue of the covariances.
    """
    population.validate_counts(counts)
    covariance, p, task_count = population.covariance, population.p, len(counts)
    validate_feature_scale(covariance.compute_mean_variance().max() ** 0.5)
    block_count = p if isinstance(covariance, Commuting) else 1
    floats_per_pair = block_count * max(factor.vectors[..., 0].size, floats_per_block)
    algebra = build_algebra(covariance, p)
    loads = Loads(counts - 1, np.inf).apply_scales(pairs.scales)
    test_covariance = population.test_covariance
    shift = CovarianceShift(covariance, test_covariance, p) if test_covariance else None
    for batch in iter_batches(
        algebra, covariance, p, loads, pairs, floats_per_pair + task_count**2
    ):
        _, slope = loads.compute_loads_and_slopes(batch.delta)
        coupling = batch.resolvent.second_traces * slope.mT
        bias = factor.compute_squared_bias(batch.resolvent, pairs[batch.pair_slice], p)
        risk = np.linalg.solve(np.eye(task_count) - coupling, (bias + population.noise_variance).mT)
        test_traces, test_resolvent = batch.resolvent.second_traces, None
        if shift:
            test_traces = shift.compute_test_traces(batch.resolvent)
            test_resolvent = shift.bind_test_covariances(batch.resolvent)
            bias = factor.compute_squared_bias(test_resolvent, pairs[batch.pair_slice], p)
        variance = risk.mT @ (test_traces * slope.mT).mT
        yield RiskBatch(batch, coupling, risk.mT, bias, variance, test_traces, test_resolvent)
