"""Least squares with a norm of the weight matrix that makes the tasks share a representation."""

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.learners.convex.norms import GroupNorm, TraceNorm
from mtlsim.learners.convex.proximal import fit_least_squares
from mtlsim.user_code.fingerprint import set_cache_name


@set_cache_name("trace_norm")
def trace_norm(
    X: Array, y: Array, task: IntegerArray, rng: np.random.Generator, alpha: float
) -> tuple[Array, Array]:
    """Fit linear models whose weights share a low-dimensional subspace.

    The objective is half the sum of squared residuals, plus `alpha` times the sum of the weight
    matrix's singular values. Each task has an unpenalised intercept.

    Parameters
    ----------
    X : ndarray of shape (n, p)
        The feature vectors.
    y, task : ndarrays of shape (n,)
        Their labels of +1 or -1 or real targets, and their tasks, numbered from 0.
    rng : numpy.random.Generator
        Unused, as the fit is deterministic.
    alpha : float
        The regularisation strength, above 0.

    Returns
    -------
    weights : ndarray of shape (tasks, p)
    intercepts : ndarray of shape (tasks,)

    Raises
    ------
    NumericalError
        If the duality gap does not certify the objective to a relative error of 1e-7.

    Examples
    --------
    >>> X, y = np.array([[2.0], [-1.0], [1.0], [-2.0]]), np.array([1, -1, 1, -1])
    >>> weights, intercepts = trace_norm(X, y, np.array([0, 0, 1, 1]), None, 1)
    >>> weights.round(2).tolist(), intercepts.round(2).tolist()
    ([[0.51], [0.51]], [-0.25, 0.25])
    """
    return fit_least_squares(X, y, task, alpha, TraceNorm())


@set_cache_name("group_lasso")
def group_lasso(
    X: Array, y: Array, task: IntegerArray, rng: np.random.Generator, alpha: float
) -> tuple[Array, Array]:
    """Fit linear models that select the same features in every task.

    The objective is half the sum of squared residuals, plus `alpha` times the sum over features of
    the Euclidean norm of their weights across tasks. Each task has an unpenalised intercept.

    Parameters
    ----------
    X : ndarray of shape (n, p)
        The feature vectors.
    y, task : ndarrays of shape (n,)
        Their labels of +1 or -1 or real targets, and their tasks, numbered from 0.
    rng : numpy.random.Generator
        Unused, as the fit is deterministic.
    alpha : float
        The regularisation strength, above 0.

    Returns
    -------
    weights : ndarray of shape (tasks, p)
    intercepts : ndarray of shape (tasks,)

    Raises
    ------
    NumericalError
        If the duality gap does not certify the objective to a relative error of 1e-7.

    Examples
    --------
    >>> X, y = np.array([[2.0], [-1.0], [1.0], [-2.0]]), np.array([1, -1, 1, -1])
    >>> weights, intercepts = group_lasso(X, y, np.array([0, 0, 1, 1]), None, 1)
    >>> weights.round(2).tolist(), intercepts.round(2).tolist()
    ([[0.51], [0.51]], [-0.25, 0.25])
    """
    return fit_least_squares(X, y, task, alpha, GroupNorm())
