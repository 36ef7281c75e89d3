"""The held-out MSE of regression on a finite data set, by the cavity method of `refined.pool`.

Each task is one class, with real targets and no added noise. A row's expected squared error is its
squared mean residual plus the variance of its score, over the training sets that exclude it.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray, validate_shape
from mtlsim.core.errors import InputError, NumericalError
from mtlsim.problem import Commuting, Covariance, Dense, Hyperparameters
from mtlsim.problem.hyperparameters import TaskScales
from mtlsim.theory.batches import (
    build_algebra,
    compute_task_penalties,
    iter_batches,
    validate_pairs,
)
from mtlsim.theory.diagonal import DiagonalAlgebra
from mtlsim.theory.independent_tasks import solve_single_task_fixed_points
from mtlsim.theory.loads import Loads
from mtlsim.theory.refined.pool import compute_held_out_scores, solve_weighted_fit
from mtlsim.theory.refined.weighted_fit import Pool
from mtlsim.theory.regression.penalty_search import minimise_error
from mtlsim.theory.single_task import (
    Alone,
    make_candidate_penalties,
)


@dataclass(frozen=True)
class RegressionPool:
    """A finite data set. Each task trains on a random subset of its rows, and tests on the rest.

    Attributes
    ----------
    rows : list of ndarrays of shape (rows, p)
        Each task's features.
    targets : list of ndarrays of shape (rows,)
        Each task's targets.
    ids : list of integer arrays of shape (rows,), optional
        Rows of different tasks with equal ids are one sample. At most one task trains on it, and
        then no task tests on it. Ids are distinct within a task.
    """

    rows: list[Array]
    targets: list[Array]
    ids: list[IntegerArray] | None = None

    def __post_init__(self) -> None:
        for name, arrays in ("targets", self.targets), ("ids", self.ids):
            if arrays is None:
                continue
            if len(arrays) != len(self.rows):
                raise InputError(f"{name} has {len(arrays)} tasks, but rows has {len(self.rows)}.")
            for task, (rows, values) in enumerate(zip(self.rows, arrays, strict=True)):
                validate_shape(f"rows[{task}]", rows, "row", self.rows[0].shape[-1])
                validate_shape(f"{name}[{task}]", values, len(rows))

    def validate_counts(self, counts: IntegerArray) -> None:
        """Raise InputError unless `counts` [task, 1] leaves each task training and test rows."""
        validate_shape("counts", counts, len(self.rows), 1)
        for task, ((count,), rows) in enumerate(zip(counts, self.rows, strict=True)):
            if not 0 < count < len(rows):
                raise InputError(
                    f"counts[{task}] is {count}; it must be above 0 and below the task's "
                    f"{len(rows)} rows."
                )


def predict_pool(pool: RegressionPool, counts: IntegerArray, pairs: Hyperparameters) -> Array:
    """Predict each task's held-out MSE on a finite data set, without assuming a linear model.

    Parameters
    ----------
    pool : RegressionPool
        The data set.
    counts, pairs
        As for `predict`.

    Returns
    -------
    ndarray of shape (pairs, 1, tasks)
        NaN at each pair where the equations cannot be solved.

    Examples
    --------
    >>> regression.predict_pool(pool, counts, pairs)[:, 0, 1].round(2)
    array([0.17, 0.12, 0.11])
    """
    validate_pairs(pairs, len(pool.rows))
    loss_weights = pairs.get_scales(len(pool.rows)).gamma
    if pairs.scales is not None:
        # A loss weight is equivalent to scaling the task's rows and targets by its square root.
        rows, task_targets = (
            [values * root for values, root in zip(arrays, np.sqrt(loss_weights), strict=True)]
            for arrays in (pool.rows, pool.targets)
        )
        pool = RegressionPool(rows, task_targets, pool.ids)
        pairs = replace(pairs, scales=TaskScales(pairs.scales.lam, np.ones(len(rows))))
    tasks = _PoolTasks(pool, counts)
    alpha, a0 = (
        compute_task_penalties(pairs, tasks.p),
        pairs.compute_shared_penalty(len(counts), tasks.p),
    )
    leverages = _guess_leverages(Dense(tasks.covariances), tasks.p, tasks.loads, pairs)
    cavity_pool = Pool(tasks.rows, pool.ids, np.zeros(len(counts)), counts)
    targets = np.concatenate(tasks.targets)
    errors = np.full((len(pairs), 1, len(counts)), np.nan)
    for pair, leverage in enumerate(leverages):
        errors[pair] = _predict_errors(cavity_pool, targets, leverage, alpha[pair], a0[pair])
    return errors / loss_weights


def predict_pool_matched(
    pool: RegressionPool, counts: IntegerArray, pairs: Hyperparameters
) -> Array:
    """Predict each task's held-out MSE without the other tasks' data, at each (lambda, gamma).

    Parameters
    ----------
    pool, counts, pairs
        As for `predict_pool`.

    Returns
    -------
    ndarray of shape (pairs, 1, tasks)
        NaN where the equations cannot be solved.

    Examples
    --------
    >>> regression.predict_pool_matched(pool, counts, pairs)[:, 0, 1].round(2)
    array([0.17, 0.16, 0.18])
    """
    tasks = _PoolTasks(pool, counts)
    validate_pairs(pairs, len(counts))
    penalties = pairs.compute_matched_penalties(len(counts), tasks.p).T
    distinct, indices = np.unique(penalties, axis=0, return_inverse=True)
    return tasks.predict_alone(distinct)[indices, None]


def best_alone_pool(pool: RegressionPool, counts: IntegerArray) -> Alone:
    """Return each task's single-task ridge regression at the penalty with the lowest held-out MSE.

    Parameters
    ----------
    pool, counts
        As for `predict_pool`.

    Returns
    -------
    Alone
        It has one variant, and its thresholds are zero.

    Examples
    --------
    >>> regression.best_alone_pool(pool, counts).error.round(2)
    array([[0.03, 0.16]])
    """
    tasks = _PoolTasks(pool, counts)
    ridge, error = minimise_error(tasks.predict_alone, tasks.make_candidate_penalties())
    return Alone(ridge[None], np.zeros((1, len(counts))), error[None])


class _PoolTasks:
    """The tasks of a pool, centred, with their covariances and training sample sizes."""

    def __init__(self, pool: RegressionPool, counts: IntegerArray) -> None:
        pool.validate_counts(counts)
        self.rows = [rows - rows.mean(axis=0, dtype=float) for rows in pool.rows]
        self.targets = [targets - targets.mean(dtype=float) for targets in pool.targets]
        self.p = self.rows[0].shape[1]
        self.covariances = np.array([[rows.T @ rows / len(rows)] for rows in self.rows])
        self.loads = Loads(counts, np.array([[float(len(rows))] for rows in self.rows]))

    @cached_property
    def _spectra(self) -> Commuting:
        """Each task's covariance in its own eigenbasis."""
        return Commuting(np.linalg.eigvalsh(self.covariances).clip(min=0), None)

    def make_candidate_penalties(self) -> Array:
        """Return the initial penalties [trial, task] of the search, padded with NaN."""
        # Start with the largest penalties, which every task has.
        descending = make_candidate_penalties(self._spectra, self.loads.counts)[::-1]
        is_repeated = np.diff(descending, axis=0, prepend=np.inf) == 0
        return np.where(is_repeated, np.nan, descending)

    def predict_alone(self, penalties: Array) -> Array:
        """Return the single-task MSE at each entry of `penalties` [trial, task] that is not NaN."""
        counts, is_requested = self.loads.counts, ~np.isnan(penalties)
        leverages, errors = np.full((2, *penalties.shape), np.nan)
        leverages[is_requested] = self._guess_single_task_leverages(
            np.nonzero(is_requested)[1], penalties[is_requested]
        )

        def solve_tasks(trial: int, tasks: IntegerArray) -> None:
            # An infinite shared penalty makes the tasks independent. Solving them together saves
            # Python's overhead. After a failure, retry each half, so only those that fail are NaN.
            pool = Pool(
                [self.rows[task] for task in tasks], None, np.zeros(len(tasks)), counts[tasks]
            )
            targets = np.concatenate([self.targets[task] for task in tasks])
            index = trial, tasks
            errors[index] = _predict_errors(
                pool, targets, leverages[index], penalties[index], np.inf
            )
            if len(tasks) > 1 and np.isnan(errors[index]).any():
                for half in np.array_split(tasks, 2):
                    solve_tasks(trial, half)

        for trial, is_solvable in enumerate(~np.isnan(leverages)):
            if is_solvable.any():
                solve_tasks(trial, np.flatnonzero(is_solvable))
        return errors

    def _guess_single_task_leverages(self, tasks: IntegerArray, penalties: Array) -> Array:
        """Return `_guess_leverages` for each of `tasks` alone, at its entry in `penalties`."""
        rows = tasks[:, None]
        loads = Loads(self.loads.counts[rows], np.asarray(self.loads.pool_sizes)[rows])
        algebra = DiagonalAlgebra(self._spectra.spectrum[rows], 1, np.zeros((1, 1, 1)))
        try:
            delta, _ = solve_single_task_fixed_points(algebra, self.p, loads, penalties)
        except NumericalError, np.linalg.LinAlgError:
            if len(tasks) == 1:
                return np.full(1, np.nan)
            halves = np.array_split(tasks, 2), np.array_split(penalties, 2)
            return np.concatenate(
                list(map(self._guess_single_task_leverages, *halves, strict=True))
            )
        return _compute_leverages(loads, delta)[:, 0]


def _guess_leverages(covariance: Covariance, p: int, loads: Loads, pairs: Hyperparameters) -> Array:
    """Return each task's mean leave-one-out leverage [pair, task] by the asymptotic theory.

    It is NaN at each pair whose fixed point cannot be solved.
    """
    delta = np.full((len(pairs), *loads.counts.shape), np.nan)
    try:
        for batch in iter_batches(build_algebra(covariance, p), covariance, p, loads, pairs, p):
            delta[batch.pair_slice] = batch.delta
    except NumericalError, np.linalg.LinAlgError:
        if len(pairs) > 1:
            halves = pairs[: len(pairs) // 2], pairs[len(pairs) // 2 :]
            return np.concatenate([_guess_leverages(covariance, p, loads, half) for half in halves])
    return _compute_leverages(loads, delta)


def _compute_leverages(loads: Loads, delta: Array) -> Array:
    """Return each task's mean leave-one-out leverage [pair, task] at the fixed point `delta`."""
    load, _ = loads.compute_loads_and_slopes(delta)
    return (delta / (1 - load * delta / loads.pool_sizes))[..., 0]


def _predict_errors(
    pool: Pool, targets: Array, leverage: Array, task_penalty: Array | float, shared_penalty: float
) -> Array:
    """Return each task's held-out MSE for `targets` [row], or NaN if the iteration fails.

    `leverage` [task] is the initial guess for the leverages of the task's rows.
    """
    if not np.isnan(leverage).any():
        # The solver's convergence test has an absolute floor, so give it targets of order 1.
        scale = np.abs(targets).max() or 1.0
        y, row_leverage = targets / scale, leverage[pool.task_indices]
        with suppress(NumericalError, np.linalg.LinAlgError), np.errstate(all="ignore"):
            fit = solve_weighted_fit(
                pool, row_leverage, pool.noise_variance, task_penalty, shared_penalty
            )
            scores = compute_held_out_scores(fit, y)
            return scale**2 * pool.average_by_class((y - scores.mean) ** 2 + scores.variance)[:, 0]
    return np.full(len(leverage), np.nan)
