"""Weights and exact leave-one-out errors of multi-task ridge regression, for any penalties.

Task i's centred rows have the singular value decomposition U diag(s) V', and its centred targets
are y. With the task penalty alpha and the shared penalty a0, let f = alpha / (s^2 + alpha). Then

    B = sum_i V diag(f s^2) V',     (B + a0 I) w_0 = sum_i V (f s U'y)
    w_i = w_0 + V (s U'y - s^2 V'w_0) / (s^2 + alpha)

One eigendecomposition B = Q diag(b) Q' serves every a0. With Z = U diag(f s) V'Q, stacked over the
tasks, the hat matrix is

    H = blockdiag_i(1 1' / n_i + U diag(1 - f) U') + Z diag(1 / (b + a0)) Z'

A refit without the rows E, which also refits the intercepts, has the residuals (I - H_EE)^-1 r_E
on them, where r are the training residuals.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray, iter_slices
from mtlsim.core.linalg import add_to_diagonal
from mtlsim.tuning.group_residuals import solve_groups
from mtlsim.tuning.groups import find_grouped_rows

# Relative singular values below this are rounding errors, from constant or collinear features.
_RANK_TOLERANCE = 1e-10
# 1 - leverage must exceed this times the condition number of B + a0 I, for 3 correct digits.
_MIN_RELATIVE_DENOMINATOR = 1e3 * np.finfo(float).eps
_FLOATS_PER_BATCH = 2**21


@dataclass(frozen=True)
class _TaskDecomposition:
    """The singular value decomposition of one task's centred rows."""

    U: Array  # [row, rank]
    s: Array
    Vt: Array  # [rank, p]
    projected_y: Array  # U'y
    y: Array  # [row], centred
    intercept_column: Array  # [row], 1 / sqrt(n_i), or 0 if the task cannot be scored
    ids: IntegerArray  # [row], the sample ID
    feature_means: Array
    target_mean: float

    @classmethod
    def from_rows(cls, X: Array, y: Array, ids: IntegerArray) -> Self:
        # Subtracting a row first makes a constant column exactly zero.
        centred, centred_y = X - X[0], y - y[0]
        centred -= centred.mean(axis=0)
        centred_y -= centred_y.mean()
        U, s, Vt = _compute_truncated_svd(centred)
        # Leaving out a task's only sample leaves its intercept undefined. The intercept's direction
        # is orthogonal to the rest of H and to r, so omitting it changes no other residual.
        intercept_column = np.full(len(y), len(y) ** -0.5 if np.ptp(ids) else 0.0)
        projected_y, columns = centred_y @ U, np.column_stack([intercept_column, centred_y, U])
        columns, ids = _compress_groups(columns, ids)
        return cls(
            U=columns[:, 2:],
            s=s,
            Vt=Vt,
            projected_y=projected_y,
            y=columns[:, 1],
            intercept_column=columns[:, 0],
            ids=ids,
            feature_means=X.mean(axis=0),
            target_mean=float(y.mean()),
        )


def _compute_truncated_svd(matrix: Array) -> tuple[Array, Array, Array]:
    """Return the singular value decomposition of `matrix`, without its null space."""
    U, s, Vt = np.linalg.svd(matrix, full_matrices=False)
    rank = np.count_nonzero(s > _RANK_TOLERANCE * s.max(initial=0))
    return U[:, :rank], s[:rank], Vt[:rank]


def _compress_groups(columns: Array, ids: IntegerArray) -> tuple[Array, IntegerArray]:
    """Return `columns` and `ids`, with each group reduced to at most one row per column.

    Rotating a group's rows preserves the sum of its squared leave-one-out residuals. The rotation
    of a QR decomposition makes the other rows zero, which bounds the cost of a large group.
    """
    unique_ids, sizes = np.unique(ids, return_counts=True)
    large_ids = unique_ids[sizes > columns.shape[1]]
    is_kept = ~np.isin(ids, large_ids)
    factors = [np.linalg.qr(columns[ids == sample_id], mode="r") for sample_id in large_ids]
    ids = np.concatenate([ids[is_kept], large_ids.repeat(columns.shape[1])])
    return np.vstack([columns[is_kept], *factors]), ids


class RegressionPath:
    """The decomposition of a regression sample, from which any pair of penalties is evaluated.

    `task` has each row's task index, and every index up to its maximum must occur. Rows with equal
    `ids` are left out together. The attributes `task` and `ids` describe the rows of the residuals,
    which are sorted by task, and are fewer than those of `X` if there are large groups.
    """

    def __init__(self, X: Array, y: Array, task: IntegerArray, ids: IntegerArray) -> None:
        self.row_counts = np.bincount(task)
        task_rows = np.split(np.argsort(task, kind="stable"), np.cumsum(self.row_counts)[:-1])
        self._parts = [_TaskDecomposition.from_rows(X[r], y[r], ids[r]) for r in task_rows]
        self.task = np.repeat(np.arange(len(task_rows)), [len(part.y) for part in self._parts])
        self.ids = np.concatenate([part.ids for part in self._parts])
        # [task], whether it has the two samples that a leave-one-out error needs.
        self.is_scored = np.array([part.intercept_column.any() for part in self._parts])
        self.task_eigenvalues = np.concatenate([part.s**2 for part in self._parts])
        # The shared weights lie in the span of all tasks' rows, so B is formed in a basis of it.
        pooled_s, self._basis = self._parts[0].s, self._parts[0].Vt
        if len(self._parts) > 1:
            factor = np.vstack([part.s[:, None] * part.Vt for part in self._parts])
            _, pooled_s, self._basis = _compute_truncated_svd(factor)
        self.pooled_eigenvalues = pooled_s**2
        self._Vt = np.vstack([part.Vt for part in self._parts]) @ self._basis.T
        self._projected_y = np.concatenate([part.projected_y for part in self._parts])
        self._rank_starts = np.cumsum([len(part.s) for part in self._parts])[:-1]
        is_grouped, blocks = find_grouped_rows(self.ids)
        self._is_single = ~is_grouped
        self._blocks = [np.flatnonzero(is_grouped)[block] for block in blocks]

    def train(self, alpha: float, a0: float) -> tuple[Array, Array]:
        """Return the weights [task, p] and intercepts [task] for the penalties `alpha` and `a0`."""
        b, Q, _, right_hand_side = self._diagonalise(alpha)
        shared = Q @ (right_hand_side / (b + a0)) @ self._basis
        weights, intercepts = [], []
        for part in self._parts:
            s = part.s
            offset = (s * part.projected_y - s**2 * (part.Vt @ shared)) / (s**2 + alpha)
            weights.append(shared + offset @ part.Vt)
            intercepts.append(part.target_mean - part.feature_means @ weights[-1])
        return np.array(weights), np.array(intercepts)

    def compute_total_errors(self, alpha: float, shared_penalties: Array) -> Array:
        """Return the sum of squared leave-one-out residuals at `alpha`, for each shared penalty.

        The sum is infinite where rounding error dominates it.
        """
        hat = self._factorise_hat_matrix(alpha)
        batches = iter_slices(len(shared_penalties), _FLOATS_PER_BATCH / len(self.task))
        totals = [self._compute_errors(hat, shared_penalties[i]).sum(axis=0) for i in batches]
        return np.nan_to_num(np.concatenate(totals), nan=np.inf, posinf=np.inf)

    def compute_squared_residuals(self, alpha: float, a0: float) -> Array:
        """Return each squared leave-one-out residual, or NaN where rounding error dominates it."""
        return self._compute_errors(self._factorise_hat_matrix(alpha), np.array([a0]))[:, 0]

    def _diagonalise(self, alpha: float) -> tuple[Array, Array, Array, Array]:
        """Return b, Q, diag(f s) V'Q for all tasks, and the right-hand side of w_0 times Q."""
        root_f = np.sqrt(alpha / (self.task_eigenvalues + alpha))
        factor = (root_f * np.sqrt(self.task_eigenvalues))[:, None] * self._Vt
        if len(self._parts) == 1:
            b, Q = np.diagonal(factor) ** 2, np.eye(len(factor))
        else:
            b, Q = np.linalg.eigh(factor.T @ factor)
            factor = factor @ Q
        shrunk = root_f[:, None] * factor
        return b.clip(min=0), Q, shrunk, self._projected_y @ shrunk

    def _factorise_hat_matrix(self, alpha: float) -> _HatMatrix:
        b, _, shrunk, right_hand_side = self._diagonalise(alpha)
        Z, residuals = np.empty((len(self.task), len(b))), np.empty(len(self.task))
        specific = np.zeros((len(self.task), 1 + max(len(part.s) for part in self._parts)))
        start = 0
        for part, task_shrunk in zip(self._parts, np.split(shrunk, self._rank_starts), strict=True):
            rows, fitted_share = slice(start, start + len(part.y)), part.s**2 / (part.s**2 + alpha)
            Z[rows] = part.U @ task_shrunk
            residuals[rows] = part.y - part.U @ (fitted_share * part.projected_y)
            specific[rows, 0] = part.intercept_column
            specific[rows, 1 : 1 + len(part.s)] = part.U * np.sqrt(fitted_share)
            start = rows.stop
        return _HatMatrix(b, right_hand_side, Z, specific, residuals)

    def _compute_errors(self, hat: _HatMatrix, shared_penalties: Array) -> Array:
        """Return the squared leave-one-out residuals [row, shared penalty].

        They are 0 in a task that is not scored, and NaN where rounding error dominates them.
        """
        inverse = 1 / np.add.outer(hat.b, shared_penalties)
        residuals = hat.residuals[:, None] - hat.Z @ (hat.right_hand_side[:, None] * inverse)
        denominators = 1 - np.vecdot(hat.specific, hat.specific)[:, None] - hat.Z**2 @ inverse
        condition = inverse.max(axis=0) / inverse.min(axis=0) if len(hat.b) else 1.0
        min_denominators = np.broadcast_to(_MIN_RELATIVE_DENOMINATOR * condition, inverse.shape[1:])
        for block in self._blocks:
            specific, task = hat.specific[block], self.task[block]
            specific_hat = (task[:, :, None] == task[:, None]) * (specific @ specific.mT)
            base = add_to_diagonal(-specific_hat, 1.0)
            residuals[block] = solve_groups(
                base, hat.Z[block], inverse, residuals[block], min_denominators
            )
        denominators[denominators <= min_denominators] = np.nan
        np.divide(residuals, denominators, out=residuals, where=self._is_single[:, None])
        residuals[~self.is_scored[self.task]] = 0
        return np.square(residuals, out=residuals)


@dataclass(frozen=True)
class _HatMatrix:
    """The factors of H at one task penalty, and the residuals that w_0 = 0 would give."""

    b: Array
    right_hand_side: Array
    Z: Array
    specific: Array  # [row, 1 + rank], the factor of the row's task's diagonal block
    residuals: Array
