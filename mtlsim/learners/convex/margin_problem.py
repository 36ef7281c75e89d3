"""The objective of the multi-task logistic regression and SVM, and its duality gap.

With the LS-SVM's shared penalty a0 and task penalty alpha, and w_i = w_0 + v_i,

    minimise  sum_s loss(m_s) + a0 |w_0|^2 / 2 + alpha sum_i |v_i|^2 / 2
    m_s = y_s (x_s . w_i + b_i),  the margin of sample s of task i

The parameters are one array [1 + task, p + 1]: the row (w_0, 0), then a row (v_i, b_i) for each
task. M is the linear map from parameters to margins, and P is the diagonal penalty matrix. Each
sample has a dual variable a_s in [0, 1], which is -loss'(m_s) at the optimum.
"""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from mtlsim.core.arrays import Array
from mtlsim.learners.convex.convergence import ConvergenceMonitor, DualityGap
from mtlsim.learners.convex.inputs import centre_tasks, validate_positive
from mtlsim.problem import Hyperparameters


class MarginProblem:
    """The data and the penalties of one fit."""

    def __init__(self, X: ArrayLike, y: ArrayLike, task: ArrayLike, lam: float, gamma: float):
        validate_positive("lam", lam)
        validate_positive("gamma", gamma)
        self.lam, self.gamma = lam, gamma
        self.data = data = centre_tasks(X, y, task, is_binary=True)
        task_count, p = data.feature_means.shape
        pair = Hyperparameters.grid(lam, gamma)
        self.task_penalty = float(pair.compute_task_penalty(p)[0])
        self.shared_penalty = float(pair.compute_shared_penalty(task_count, p)[0])
        self.penalties = np.zeros((1 + task_count, p + 1))
        self.penalties[0, :-1], self.penalties[1:, :-1] = self.shared_penalty, self.task_penalty
        self.blocks = data.split_by_task(data.X)
        self.slices = data.slices
        self.task = np.repeat(np.arange(task_count), data.counts)
        self.class_indices = 2 * self.task + (data.y < 0)
        self.class_counts = np.bincount(self.class_indices).reshape(-1, 2)

    @cached_property
    def kernel_scale(self) -> float:
        """The mean change in a sample's margin for a unit change in its dual variable."""
        squared_norm = np.vdot(self.data.X, self.data.X) / len(self.task)
        return float(squared_norm * (1 / self.task_penalty + 1 / self.shared_penalty))

    def compute_margins(self, parameters: Array) -> Array:
        """Return M `parameters`, [sample]."""
        weights, scores = parameters[0, :-1] + parameters[1:, :-1], np.empty(len(self.task))
        for tasks, rows, X in self.data.stacked_blocks:
            np.matvec(X, weights[tasks], out=scores[rows].reshape(X.shape[:2]))
        return self.data.y * (scores + parameters[1:, -1].repeat(self.data.counts))

    def apply_transpose(self, duals: Array) -> Array:
        """Return M' `duals`, shaped like the parameters."""
        signed, result = self.data.y * duals, np.zeros(self.penalties.shape)
        by_task = result[1:, :-1]
        for tasks, rows, X in self.data.stacked_blocks:
            np.vecmat(signed[rows].reshape(X.shape[:2]), X, out=by_task[tasks])
        np.add.reduce(result[1:], out=result[0])
        result[1:, -1] = self.data.sum_by_task(signed)
        return result

    def compute_dual_excess(self, duals: Array) -> Array:
        """Return the fraction [sample] to remove from each of `duals` to make them feasible.

        The unpenalised intercept requires equal sums over the two classes of each task.
        """
        sums = np.bincount(self.class_indices, duals).reshape(-1, 2)
        excess = (sums - sums.min(axis=1, keepdims=True)) / np.maximum(sums, np.finfo(float).tiny)
        return excess.ravel()[self.class_indices]

    def compute_gap(
        self, parameters: Array, duals: Array, losses: Array, loss_gaps: Array, null_losses: Array
    ) -> DualityGap:
        """Return the duality gap of `parameters` and the feasible `duals`, as non-negative terms.

        `losses` and `loss_gaps` have each sample's loss and Fenchel-Young gap. `null_losses` has
        each task's least total loss at zero weights.

        Each task has a separate target, because a separable task's objective can be 1e-12 of the
        total.
        """
        residual = (self.penalties * parameters - self.apply_transpose(duals))[:, :-1]
        gaps = _distribute_shared_term(np.vecdot(residual, residual) / self.penalties[:, 0]) / 2
        penalty = _distribute_shared_term(np.vecdot(self.penalties * parameters, parameters)) / 2
        gaps += self.data.sum_by_task(loss_gaps)
        return DualityGap.from_objective(gaps, self.data.sum_by_task(losses), penalty, null_losses)

    def get_certified_parameters(self, learner: str, monitor: ConvergenceMonitor) -> Array:
        arguments = f"lam = {self.lam:g}, gamma = {self.gamma:g}"
        return monitor.get_certified_iterate(learner, arguments, "lower gamma or raise lam")

    def extract_model(self, parameters: Array) -> tuple[Array, Array]:
        """Return the weights [task, p] and the intercepts [task] for the uncentred features."""
        weights = parameters[0, :-1] + parameters[1:, :-1]
        return weights, self.data.restore_intercepts(weights, parameters[1:, -1])


def _distribute_shared_term(terms: Array) -> Array:
    """Return each task's entry of `terms` [1 + task], plus an equal part of the first entry."""
    return terms[1:] + terms[0] / (len(terms) - 1)
