"""The predicted scores and errors over a grid, from the solutions of `equations`."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_ndtr, ndtri_exp, roots_hermitenorm

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.errors import InputError, NumericalError
from mtlsim.problem import LABELS, Hyperparameters, Population
from mtlsim.theory.coverage import validate_plain_model
from mtlsim.theory.loads import Loads
from mtlsim.theory.losses.equations import Equations, State
from mtlsim.theory.losses.iteration import solve_equations
from mtlsim.theory.losses.moments import MOMENT_FUNCTIONS
from mtlsim.theory.prediction import Prediction
from mtlsim.theory.theorem import BinaryTheory

_HERMITE_RULE = roots_hermitenorm(24)


@dataclass(frozen=True)
class LossPrediction:
    """The predicted Gaussian distribution of each class's score, and the resulting error.

    Attributes
    ----------
    mean, std : ndarrays of shape (pairs, variants, tasks, 2)
        The mean and the standard deviation of each class's score.
    error : ndarray of shape (pairs, variants, tasks)
        The balanced error at threshold 0.
    failures : dict
        The reason for each (pair index, variant index) whose values are NaN.
    """

    mean: Array
    std: Array
    error: Array
    failures: dict[tuple[int, int], str]


def predict(
    population: Population, counts: IntegerArray, pairs: Hyperparameters, loss: str
) -> LossPrediction:
    """Predict the scores of the multi-task classifier with `loss`, on Gaussian classes.

    Parameters
    ----------
    population : Population
        The moments of every class. It must not be a finite data set.
    counts : integer array of shape (tasks, 2)
        The number of training samples in each class.
    pairs : Hyperparameters
        The values of lambda and gamma.
    loss : {"logistic", "hinge", "squared"}
        The loss of `multitask_logistic`, of `multitask_svm`, or of the LS-SVM.

    Returns
    -------
    LossPrediction
        A cell whose equations do not converge is NaN, with its reason in `failures`.

    Examples
    --------
    >>> from mtlsim.theory import losses
    >>> losses.predict(population, counts, pairs, "logistic").error[:, 0, 1].round(3)
    array([0.06 , 0.043, 0.051])
    """
    _validate_arguments(population, counts, pairs, loss)
    shape = (len(pairs), *population.means.shape[:3])
    mean, std, failures = np.full(shape, np.nan), np.full(shape, np.nan), {}
    for index, variant in np.ndindex(shape[:2]):
        single_variant = replace(population, means=population.means[variant, None])
        try:
            with np.errstate(all="ignore"):  # an overflow fails the convergence test
                scores = _predict_cell(single_variant, counts, pairs[index : index + 1], loss)
            mean[index, variant], std[index, variant] = scores
        except (NumericalError, np.linalg.LinAlgError) as error:
            failures[index, variant] = (
                f"The theory of the {loss} loss did not converge at lambda = {pairs.lam[index]:g}, "
                f"gamma = {pairs.gamma[index]:g}: {str(error).rstrip('.')}."
            )
    return LossPrediction(mean, std, Prediction(mean, std).error(np.zeros(shape[:3])), failures)


def _validate_arguments(
    population: Population, counts: IntegerArray, pairs: Hyperparameters, loss: str
) -> None:
    if not isinstance(loss, str) or loss not in MOMENT_FUNCTIONS:
        raise InputError(f"loss is {loss!r}, but it must be one of {', '.join(MOMENT_FUNCTIONS)}.")
    if population.pool is not None:
        raise InputError(
            f"population.pool is {np.asarray(population.pool).tolist()}, but the theory of the "
            f"{loss} loss needs Gaussian classes, not a finite data set. Set pool to None."
        )
    if pairs.scales is not None:
        raise InputError(
            f"pairs.scales is {pairs.scales}, but the theory of the {loss} loss has one lambda and "
            "one gamma for all tasks. Set scales to None."
        )
    validate_plain_model(f"the theory of the {loss} loss", population)
    population.validate_counts(counts)
    variances = population.covariance.compute_mean_variance()
    if not (variances > 0).all():
        raise InputError(
            f"population.covariance has the mean variances {variances.tolist()}, but the theory of "
            f"the {loss} loss needs a variance above 0 in every class."
        )
    for name, values in (("lam", pairs.lam), ("gamma", pairs.gamma)):
        if not (is_valid := (values > 0) & np.isfinite(values)).all():
            index = int(is_valid.argmin())
            raise InputError(
                f"pairs.{name}[{index}] is {values[index]:g}, but it must be a finite number "
                "above 0."
            )


def _predict_cell(
    population: Population, counts: IntegerArray, pair: Hyperparameters, loss: str
) -> tuple[Array, Array]:
    """Return the score mean and std [task, label], for one variant and one (lambda, gamma)."""
    (lssvm,) = BinaryTheory(
        population, Loads.from_population(population, counts)
    ).iter_fixed_points(pair)
    equations = Equations(
        lssvm.resolvent.algebra,
        counts,
        pair.compute_task_penalty(population.p),
        pair.compute_shared_penalty(len(counts), population.p),
        MOMENT_FUNCTIONS[loss],
        initial_chi=lssvm.delta[0],
    )
    solution = solve_equations(equations)
    state = State.from_coordinates(solution.coordinates)
    midpoints: Array = equations.majority_labels + solution.shifts
    if loss == "hinge":
        state, midpoints = _centre_flat_intercepts(state, counts, midpoints)
    return midpoints[:, None] + LABELS * state.separation[:, None] / 2, state.std


def _centre_flat_intercepts(
    state: State, counts: IntegerArray, midpoints: Array
) -> tuple[State, Array]:
    """Return `state` and `midpoints`, with the SVM's choice where the intercept is not unique.

    If a task's classes have equal counts and all its training margins are below 1, the hinge loss
    is constant on an interval of intercepts. `multitask_svm` takes its midpoint, which equalises
    the two classes' largest margins. The variance of those maxima falls only as 1 / log(n), so it
    is added to the score's.
    """
    maximum_mean, maximum_variance = _compute_maximum_moments(counts)
    largest = state.separation[:, None] / 2 + state.chi + maximum_mean * state.std
    is_flat = (counts[:, 0] == counts[:, 1]) & (largest.mean(axis=1) < 1)
    intercept_variance = np.where(is_flat, np.vecdot(maximum_variance, state.std**2) / 4, 0)
    std = np.sqrt(state.std**2 + intercept_variance[:, None])
    return state._replace(std=std), np.where(is_flat, -(largest @ LABELS) / 2, midpoints)


def _compute_maximum_moments(counts: IntegerArray) -> tuple[Array, Array]:
    """Return the mean and the variance of the maximum of `counts` standard normal samples."""
    # For a standard normal x, the maximum is distributed as Phi^-1(Phi(x)^(1 / n)).
    nodes, weights = _HERMITE_RULE
    maxima = ndtri_exp(log_ndtr(nodes) / counts[..., None])
    mean = maxima @ weights / weights.sum()
    return mean, (maxima - mean[..., None]) ** 2 @ weights / weights.sum()
