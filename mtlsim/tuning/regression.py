"""Selection of lambda and gamma for regression: the pair with the least leave-one-out error.

The search is over the task penalty alpha = p lambda / gamma and the shared penalty
a0 = k p / gamma, for k tasks and p features. Its range is relative to the eigenvalues of the
scatter matrices, so it does not depend on the units of y or on a common unit of the features.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.errors import InputError, NumericalError
from mtlsim.data.tables.duplicates import assign_regression_sample_ids
from mtlsim.tuning.regression_path import RegressionPath

# A task's intercept needs one sample after another is left out.
MIN_TASK_SIZE = 2
# The candidate penalties extend this many powers of 10 beyond the eigenvalues. Outside that range,
# a penalty changes the weights by at most 0.1%.
_MARGIN_DECADES = 3
# A task penalty this many powers of 10 above the largest eigenvalue pools the tasks. No candidate
# is further below it, where rounding error dominates.
_LIMIT_DECADES = 14
_STEP_DECADES = 0.25


@dataclass(frozen=True)
class RegressionResult:
    """A trained multi-task regressor. Task i predicts `weights[i] @ x + intercepts[i]`."""

    weights: Array  # [task, p]
    intercepts: Array  # [task]
    lam: float
    gamma: float
    is_pooled: bool  # whether lam is so large that all tasks have the same weights
    # [task], the leave-one-out MSE, which is NaN for a task with one sample. The selection
    # minimises it, so it is optimistic.
    loo_mse: Array
    # The squared leave-one-out residuals, with the task index and sample ID of each. Only their sum
    # for each task and ID is meaningful.
    squared_residuals: Array
    residual_tasks: IntegerArray
    residual_ids: IntegerArray


def tune_regression(
    X: Array,
    y: Array,
    task: IntegerArray | None = None,
    *,
    lam: float | None = None,
    gamma: float | None = None,
    ids: IntegerArray | None = None,
) -> RegressionResult:
    """Select one lambda and gamma for all tasks by exact leave-one-out, and train on all rows.

    Parameters
    ----------
    X : array of shape (n, p)
        Finite features, with the rows in any order.
    y : array of shape (n,)
        Finite targets.
    task : integer array of shape (n,), optional
        Each row's task index. Every index up to the largest must occur. By default there is one
        task, and the result is ridge regression.
    lam, gamma : float, optional
        A fixed value. If it is None, the parameter is tuned. With `lam=np.inf`, the tasks have the
        same weights, and differ only in their intercepts.
    ids : integer array of shape (n,), optional
        Rows with the same id are left out together. By default, duplicate rows share an id.

    Returns
    -------
    RegressionResult
        The weights, intercepts, selected values and leave-one-out errors.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> tune_regression(X, X @ [1, 2], np.arange(40) % 2).weights.round(1)
    array([[1., 2.],
           [1., 2.]])
    """
    X, y = np.asarray(X, float), np.asarray(y, float)
    task = np.zeros(len(y), np.int64) if task is None else np.asarray(task)
    _validate_arrays(X, y, task)
    path = RegressionPath(
        X, y, task, assign_regression_sample_ids(X, y, task) if ids is None else np.asarray(ids)
    )
    k, p = len(path.row_counts), X.shape[1]
    if (lam is None or gamma is None) and not path.is_scored.any():
        raise InputError(
            f"Every task has only 1 sample, where tuning needs {MIN_TASK_SIZE}, and duplicates or "
            "a group count once. Add samples, or give both lam and gamma."
        )
    alpha, a0 = _select_penalties(path, p, lam, gamma)
    weights, intercepts = path.train(alpha, a0)
    squared_residuals = path.compute_squared_residuals(alpha, a0)
    loo_mse = np.bincount(path.task, squared_residuals) / path.row_counts
    if k == 1 and lam is None and gamma is None:
        # Only the ridge penalty 1 / (1 / alpha + 1 / a0) matters, so report it with lambda 1.
        alpha = a0 = 2 / (1 / alpha + 1 / a0)
    return RegressionResult(
        weights,
        intercepts,
        lam=k * alpha / a0 if lam is None else lam,
        gamma=k * p / a0 if gamma is None else gamma,
        is_pooled=k > 1 and alpha >= _get_pooling_penalty(path),
        loo_mse=np.where(path.is_scored, loo_mse, np.nan),
        squared_residuals=squared_residuals,
        residual_tasks=path.task,
        residual_ids=path.ids,
    )


def _validate_arrays(X: Array, y: Array, task: IntegerArray) -> None:
    if X.ndim != 2 or not X.size or y.shape != (len(X),) or task.shape != y.shape:
        raise InputError(
            f"X, y and task have shapes {X.shape}, {y.shape} and {task.shape}. Give them the "
            "shapes (n, p), (n,) and (n,), with n and p at least 1."
        )
    for name, values in (("X", X), ("y", y)):
        if not (is_finite := np.isfinite(values)).all():
            index = np.argwhere(~is_finite)[0].tolist()
            raise InputError(
                f"{name}{index} is {values[*index]}, but it must be finite. Impute the value, or "
                "drop the row."
            )
    if task.dtype.kind not in "iu" or task.min() < 0 or not np.bincount(task).all():
        raise InputError(
            f"task has the values {np.unique(task)}. Number the tasks 0, 1, 2, ... without a gap."
        )


def _get_max_eigenvalue(path: RegressionPath) -> float:
    """Return the largest pooled eigenvalue, or 1 if the features are constant in every task."""
    return float(path.pooled_eigenvalues.max(initial=0)) or 1.0


def _get_pooling_penalty(path: RegressionPath) -> float:
    return _get_max_eigenvalue(path) * 10.0**_LIMIT_DECADES


def _select_penalties(
    path: RegressionPath, p: int, lam: float | None, gamma: float | None
) -> tuple[float, float]:
    """Return the task penalty and the shared penalty. `lam` and `gamma` are fixed unless None."""
    k, unit, pooling = len(path.row_counts), _get_max_eigenvalue(path), _get_pooling_penalty(path)
    if lam is not None and gamma is not None:
        return pooling if lam == np.inf else p * lam / gamma, k * p / gamma
    eigenvalues = np.concatenate([[unit], path.task_eigenvalues, path.pooled_eigenvalues])
    low = max(np.floor(np.log10(eigenvalues.min() / unit)) - _MARGIN_DECADES, -_LIMIT_DECADES)
    shared_grid = unit * 10 ** np.arange(_MARGIN_DECADES, low - _STEP_DECADES, -_STEP_DECADES)

    def select_shared_penalty(alpha: float) -> tuple[float, float, float]:
        """Return the least error at the task penalty `alpha`, `alpha`, and its shared penalty."""
        candidates = shared_grid
        if gamma is not None:
            candidates = np.array([k * p / gamma])
        elif lam is not None and lam < np.inf:
            candidates = np.array([k * alpha / lam])
        errors = path.compute_total_errors(alpha, candidates)
        return float(errors.min()), alpha, candidates[errors.argmin()]

    if lam == np.inf or (k == 1 and lam is None and gamma is None):
        error, alpha, a0 = select_shared_penalty(pooling)
    else:
        exponents = [_LIMIT_DECADES, *np.arange(_MARGIN_DECADES, low - 1, -1)]
        if lam is not None:
            # A large lambda makes a0 the smaller penalty, so a0 must cover the range too.
            shift = max(np.ceil(np.log10(lam / k)), 0)
            exponents = sorted({e + d for e in exponents[1:] for d in (0, shift)}, reverse=True)
        error, alpha, a0 = _minimise_over_exponents(
            lambda exponent: select_shared_penalty(unit * 10.0**exponent), exponents
        )
    if error == np.inf:
        raise NumericalError(
            f"With lam={lam} and gamma={gamma}, the regularisation is too weak for the scale of "
            "the features to compute a leave-one-out error. Lower gamma, or standardise them."
        )
    return float(alpha), float(a0)


def _minimise_over_exponents(
    evaluate: Callable[[float], tuple[float, float, float]], exponents: list[float]
) -> tuple[float, float, float]:
    """Return the result of `evaluate` with the least first entry.

    The integer `exponents` are tried in order, and the best is refined to `_STEP_DECADES`. The
    first wins a tie.
    """
    results = {exponent: evaluate(exponent) for exponent in exponents}
    for step in (2 * _STEP_DECADES, _STEP_DECADES):
        best = min(results, key=lambda exponent: results[exponent][0])
        if best != exponents[0]:
            results |= {exponent: evaluate(exponent) for exponent in (best + step, best - step)}
    return min(results.values(), key=lambda result: result[0])
