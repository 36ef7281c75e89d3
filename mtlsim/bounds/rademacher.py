"""A Monte Carlo estimate of the true Rademacher complexity: a diagnostic, never part of a bound.

There are k tasks, and task l has n_l rows z_li. For random signs sigma, let g_l = sum_i sigma_li
z_li / n_l and F_lr = g_l . g_r, with a factor R such that R R' = F. The complexity is 2 / k times
the mean over signs of sup_T sum_l |T g_l|, where T ranges over the family's preprocessors. An
ascent iteration bounds each supremum from below and its dual from above, and both bounds hold after
any number of iterations.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mtlsim.bounds import validation
from mtlsim.bounds.validation import Family
from mtlsim.core.arrays import Array, IntegerArray, iter_slices

ITERATION_COUNT = 100
# A floor on divisors, which are 0 if a task's rows, times their random signs, sum to zero.
_TINY = 1e-150


@dataclass(frozen=True)
class Rademacher:
    """An estimate of the Rademacher complexity, as returned by `rademacher`.

    Attributes
    ----------
    lower, upper : floats
        Lower and upper bounds on the estimate: the mean, over the random sign vectors, of the
        largest correlation that any hypothesis has with the signs.
    standard_error : float
        The standard error of that mean.
    """

    lower: float
    upper: float
    standard_error: float  # Monte Carlo error, from the finite number of random sign vectors


def rademacher(
    Z: ArrayLike, task: ArrayLike, signs: ArrayLike, family: Family, *, gram: bool = False
) -> Rademacher:
    """Estimate the true Rademacher complexity of `family` at norm 1, by Monte Carlo.

    Parameters
    ----------
    Z, task : arrays of shape (n, d) and (n,)
        Rows of norm at most 1, and their tasks.
    signs : array of shape (draws, n)
        Random signs, +1 or -1.
    family : "independent", "hs" or "quartic"
        The constraint on the linear preprocessor that the tasks share.
    gram : bool
        Whether Z is instead the kernel matrix, of shape (n, n).

    Returns
    -------
    Rademacher

    Examples
    --------
    >>> signs = np.random.default_rng(1).choice([-1, 1], (50, 6000))
    >>> round(bounds.rademacher(Z, task, signs, "hs").upper, 3)
    0.033
    """
    validation.validate_choice("family", family, "independent", "hs", "quartic")
    if gram:
        values, vectors = np.linalg.eigh(validation.validate_semidefinite_matrix("gram", Z))
        Z = vectors * np.sqrt(np.maximum(values, 0))
    rows = validation.validate_unit_ball_rows(Z)
    task_indices, n = validation.validate_task_indices(task, len(rows))
    sign_vectors = validation.validate_signs(
        "signs", validation.validate_finite_array("signs", signs, 2), len(rows)
    )
    sums = [
        sign_vectors[:, task_indices == i] @ rows[task_indices == i] / size
        for i, size in enumerate(n)
    ]
    return _estimate_complexity(_compute_gram_factor(np.stack(sums, axis=1)), family)


def estimate_family_complexities(
    Z: Array, n: IntegerArray, draw_count: int, rng: np.random.Generator
) -> dict[str, Rademacher]:
    """Estimate the Rademacher complexity of the independent, hs and quartic families.

    The estimate averages over `draw_count` random sign vectors from `rng`. `Z` holds unit-norm rows
    sorted by task, and `n` the task sizes.
    """
    signed_means = np.empty((draw_count, len(n), Z.shape[1]))
    for task, rows in enumerate(np.split(Z, np.cumsum(n)[:-1])):
        for batch in iter_slices(draw_count, 2**20 / len(rows)):
            signs = (
                2.0 * rng.integers(2, size=(batch.stop - batch.start, len(rows)), dtype=bool) - 1
            )
            signed_means[batch, task] = signs @ rows / len(rows)
    R = _compute_gram_factor(signed_means)
    return {family: _estimate_complexity(R, family) for family in _SUPREMUM_BOUNDS}


def _compute_gram_factor(signed_means: Array) -> Array:
    """Return a factor R of each draw's Gram matrix: R R' = `signed_means` `signed_means`'.

    `signed_means` [draw, task, feature] is each task's mean of random sign times row. R is
    [draw, task, min(task count, feature count)], and has orthogonal columns.
    """
    left, values, _ = np.linalg.svd(signed_means, full_matrices=False)
    return left * values[:, None]


def _estimate_complexity(R: Array, family: str) -> Rademacher:
    """Estimate the Rademacher complexity of `family`, by averaging over draws of random signs.

    `R` [draw, task, coordinate] holds each task's mean of random sign times row, as returned by
    `_compute_gram_factor`.
    """
    lower, upper = (2 / R.shape[1] * supremum for supremum in _SUPREMUM_BOUNDS[family](R))
    standard_error = lower.std(ddof=1) / np.sqrt(len(R)) if len(R) > 1 else np.nan
    return Rademacher(float(lower.mean()), float(upper.mean()), float(standard_error))


def _compute_norms(rows: Array) -> Array:
    """Return the norms of `rows` along the last axis, floored at `_TINY`."""
    return np.maximum(np.sqrt(np.vecdot(rows, rows)), _TINY)


def _bound_independent_supremum(R: Array) -> tuple[Array, Array]:
    """Return sum_l |g_l| [draw], the exact Rademacher supremum, as its lower and upper bound.

    `R` [draw, task, coordinate] holds each task l's mean g_l of random sign times row.
    """
    total = _compute_norms(R).sum(axis=1)
    return total, total


def _bound_hs_supremum(R: Array) -> tuple[Array, Array]:
    """Return lower and upper bounds [draw] on the supremum of sum_l |T g_l| over matrices T.

    T has Hilbert-Schmidt norm at most 1. `R` [draw, task, coordinate] holds each task l's mean g_l
    of random sign times row.
    """
    # The squared supremum is the maximum of trace(V' F V) over matrices V with unit rows, where
    # F = R R'. Use power iteration: from V = I, replace V by F V with its rows normalised.
    FV = R * _compute_norms(R.mT)[:, None]
    for _ in range(ITERATION_COUNT):
        projected = R.mT @ (FV / _compute_norms(FV)[..., None])
        FV = R @ projected
    a = _compute_norms(FV)
    max_eigenvalue = np.linalg.eigvalsh((R.mT / a[:, None]) @ R)[:, -1]
    return np.sqrt((projected**2).sum(axis=(1, 2))), np.sqrt(a.sum(axis=1) * max_eigenvalue)


def _bound_quartic_supremum(R: Array) -> tuple[Array, Array]:
    """Return lower and upper bounds [draw] on the supremum of sum_l |T g_l| over matrices T.

    T^2 has Hilbert-Schmidt norm at most 1. `R` [draw, task, coordinate] holds each task l's mean
    g_l of random sign times row.
    """
    squares, a = (R @ R.mT) ** 2, _compute_norms(R)
    for _ in range(ITERATION_COUNT):
        H = np.matvec(squares, 1 / a)
        normaliser = np.maximum(np.vecdot(H, 1 / a), _TINY)[:, None] ** 0.25
        a = np.maximum(np.sqrt(H) / normaliser, _TINY)
    total = a.sum(axis=1)
    return total, np.sqrt(total) * np.vecdot(np.matvec(squares, 1 / a), 1 / a) ** 0.25


_SUPREMUM_BOUNDS = {
    "independent": _bound_independent_supremum,
    "hs": _bound_hs_supremum,
    "quartic": _bound_quartic_supremum,
}
