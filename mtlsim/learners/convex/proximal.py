"""Multi-task least squares with a norm penalty, by accelerated Douglas-Rachford splitting (ADMM).

    minimise  sum_i |y_i - X_i w_i - b_i|^2 / 2 + alpha norm(W)

With the step size 1 / rho, one iteration maps the state S [task, p] to S + W - Z, where

    Z = prox(alpha norm / rho)(S),     W = prox(loss / rho)(2 Z - S)

The loss's proximal operator is exact, from one SVD for each task, so ill-conditioned features slow
it far less than they slow gradient steps. The residuals of W, scaled, are the dual point.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mtlsim.core.anderson import AndersonHistory
from mtlsim.core.arrays import Array
from mtlsim.core.linalg import compute_eigenpairs
from mtlsim.learners.convex.convergence import ConvergenceMonitor, DualityGap
from mtlsim.learners.convex.inputs import (
    CentredTasks,
    centre_tasks,
    subtract_mean,
    validate_positive,
)
from mtlsim.learners.convex.norms import MatrixNorm

MAX_ITERATIONS = 20_000
_ANDERSON_DEPTH = 10
_GAP_INTERVAL = 5  # iterations between duality gaps, which cost about one iteration
_MIN_RHO_INTERVAL = 10  # iterations between updates of rho
# Up to this condition number, a Gram matrix gives every singular value to a relative 1e-10.
_MAX_GRAM_CONDITION = 1e6
_MIN_GRAM_TRACE = 1e-280  # below it, the products of the features may underflow


@dataclass(frozen=True)
class _SquaredLoss:
    """The loss |targets - singular_values (bases w)|^2 / 2, without its irreducible constant.

    A task of lower rank than the others is padded with zeros.
    """

    bases: Array  # right singular vectors, [task, rank, p]
    singular_values: Array  # [task, rank]
    targets: Array  # centred y, in the left singular vectors, [task, rank]

    def compute_residuals(self, weights: Array) -> Array:
        return self.targets - self.singular_values * np.matvec(self.bases, weights)

    def compute_correlations(self, residuals: Array) -> Array:
        """Return X_i' `residuals` for each task, which is minus the gradient of the loss."""
        return np.vecmat(self.singular_values * residuals, self.bases)


def fit_least_squares(
    X: ArrayLike, y: ArrayLike, task: ArrayLike, alpha: float, norm: MatrixNorm
) -> tuple[Array, Array]:
    """Return the weights [task, p] and intercepts [task] with the penalty `alpha` times `norm`."""
    validate_positive("alpha", alpha)
    data = centre_tasks(X, y, task, is_binary=False)
    target_means = np.array([subtract_mean(targets) for targets in data.split_by_task(data.y)])
    with np.errstate(all="ignore"):  # an overflow fails the convergence test
        weights = _minimise_objective(_factorise_loss(data), float(alpha), norm)
    return weights, data.restore_intercepts(weights, target_means)


def _factorise_loss(data: CentredTasks) -> _SquaredLoss:
    task_count, p = data.feature_means.shape
    shape = task_count, min(p, int(data.counts.max()))
    loss = _SquaredLoss(np.zeros((*shape, p)), np.zeros(shape), np.zeros(shape))
    blocks = zip(data.split_by_task(data.X), data.split_by_task(data.y), strict=True)
    for index, (block, targets) in enumerate(blocks):
        values, right, projected = _diagonalise_gram(block, targets) or _compute_svd(block, targets)
        rank = len(values)
        loss.bases[index, :rank], loss.singular_values[index, :rank] = right, values
        loss.targets[index, :rank] = projected
    return loss


def _compute_svd(block: Array, targets: Array) -> tuple[Array, Array, Array]:
    """Return s, V' and U' `targets`, where `block` = U diag(s) V' and s has no zeros."""
    left, values, right = np.linalg.svd(block, full_matrices=False)
    rank = np.count_nonzero(values > np.finfo(float).eps * max(block.shape) * values[0])
    return values[:rank], right[:rank], targets @ left[:, :rank]


def _diagonalise_gram(block: Array, targets: Array) -> tuple[Array, Array, Array] | None:
    """Return `_compute_svd` of the centred `block`, from its smaller Gram matrix.

    That takes about a third of the time, but squares the condition number. Return None if the
    result would be inaccurate.
    """
    is_tall = len(block) > block.shape[1]
    gram = block.T @ block if is_tall else block @ block.T
    if len(block) < 2 or not _MIN_GRAM_TRACE < np.trace(gram) < np.inf:
        return None
    eigenvalues, vectors = compute_eigenpairs(gram)
    if not is_tall:  # centring removes one dimension
        eigenvalues, vectors = eigenvalues[1:], vectors[1:]
    if not eigenvalues[0] > eigenvalues[-1] / _MAX_GRAM_CONDITION:
        return None
    values = np.sqrt(eigenvalues)
    if is_tall:
        return values, vectors, vectors @ (targets @ block) / values
    return values, vectors @ block / values[:, None], vectors @ targets


def _minimise_objective(loss: _SquaredLoss, alpha: float, norm: MatrixNorm) -> Array:
    correlations = loss.compute_correlations(loss.targets)
    state, max_alpha = np.zeros_like(correlations), norm.compute_magnitudes(correlations).max()
    if alpha >= max_alpha:
        return state
    eigenvalues = loss.singular_values**2
    rho = float(eigenvalues.sum() / state.size * alpha / max_alpha)
    history, monitor = AndersonHistory(_ANDERSON_DEPTH), ConvergenceMonitor(stall_limit=40)
    image, previous_size = state, np.inf
    checkpoint, next_rho_update = (state, state), _MIN_RHO_INTERVAL
    for iteration in range(1, MAX_ITERATIONS + 1):
        weights = norm.shrink_matrix(state, alpha / rho)
        residuals = loss.compute_residuals(2 * weights - state) * rho / (eigenvalues + rho)
        correlations = loss.compute_correlations(residuals)
        if iteration % _GAP_INTERVAL == 0:
            gap = _compute_gap(loss, alpha, norm, weights, residuals, correlations)
            if monitor.record_iterate(weights, gap):
                break
        change = weights - state + correlations / rho
        size = float(np.linalg.norm(change))
        if not np.isfinite(size):
            break
        if len(history) > 1 and size > previous_size:
            # The plain iteration never increases the residual, so undo the extrapolation.
            state = image
            history.clear()
            continue
        image, previous_size = state + change, size
        if iteration >= next_rho_update:
            next_rho_update = iteration + max(_MIN_RHO_INTERVAL, iteration // 5)
            subgradient = rho * (state - weights)
            factor = _compute_rho_factor(weights - checkpoint[0], subgradient - checkpoint[1], rho)
            checkpoint = weights, subgradient
            if factor != 1:
                rho *= factor
                state = weights + subgradient / rho
                history.clear()
                continue
        state = history.extrapolate_iterate(image, change)
    return monitor.get_certified_iterate(norm.learner, f"alpha = {alpha:g}", "raise alpha")


def _compute_rho_factor(weight_change: Array, subgradient_change: Array, rho: float) -> float:
    """Return the factor that moves `rho` halfway, on a log scale, to the observed curvature.

    It is 1 if the change is too small to be worth the loss of the Anderson history.
    """
    factor = np.sqrt(np.linalg.norm(subgradient_change) / np.linalg.norm(weight_change) / rho)
    return 1.0 if np.isnan(factor) or 0.5 < factor < 2 else float(np.clip(factor, 0.01, 100))


def _compute_gap(
    loss: _SquaredLoss,
    alpha: float,
    norm: MatrixNorm,
    weights: Array,
    dual_residuals: Array,
    correlations: Array,
) -> DualityGap:
    """Return the gap of `weights`, given `dual_residuals` and their `correlations`."""
    scale = alpha / np.maximum(norm.compute_magnitudes(correlations).max(), alpha)
    residuals = loss.compute_residuals(weights)
    penalty = alpha * norm.compute_magnitudes(weights).sum()
    loss_gap = np.sum((residuals - scale * dual_residuals) ** 2) / 2
    gap = loss_gap + penalty - scale * np.vdot(correlations, weights)
    terms = np.array([[gap], [np.sum(residuals**2) / 2], [penalty], [np.sum(loss.targets**2) / 2]])
    return DualityGap.from_objective(*terms)
