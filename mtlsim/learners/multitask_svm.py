"""The multi-task SVM, by Mehrotra's interior-point method.

`convex.margin_problem` defines the margins m, the duals a, and M and P. With a surplus s and a
slack xi for each sample, the optimality conditions are

    P parameters = M' a,     m + xi - s = 1,     a s = 0,     (1 - a) xi = 0

`multipliers` [2, sample] holds a and 1 - a, and `slacks` holds s and xi. All stay positive.
"""

from typing import NamedTuple

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.learners.convex.convergence import ConvergenceMonitor, DualityGap
from mtlsim.learners.convex.margin_problem import MarginProblem
from mtlsim.learners.convex.newton_systems import DirectSolver
from mtlsim.user_code.fingerprint import set_cache_name

MAX_ITERATIONS = 200
_FRACTION_TO_BOUNDARY = 0.99
# A proximal term on the duals' step, which leaves the solution unchanged. It bounds the curvatures,
# which magnify rounding error if many samples have a margin of exactly 1.
_DUAL_REGULARISATION = 1e-10


class _Point(NamedTuple):
    parameters: Array
    multipliers: Array
    slacks: Array

    def add_step(self, step: _Point, length: float) -> _Point:
        return _Point(*(value + length * change for value, change in zip(self, step, strict=True)))

    def compute_step_length(self, step: _Point) -> float:
        """Return the multiple of `step`, at most 1, that keeps the point in the interior."""
        rate = -min((step.multipliers / self.multipliers).min(), (step.slacks / self.slacks).min())
        return _FRACTION_TO_BOUNDARY / max(rate, _FRACTION_TO_BOUNDARY)


@set_cache_name("multitask_svm")
def multitask_svm(
    X: Array, y: Array, task: IntegerArray, rng: np.random.Generator, lam: float, gamma: float
) -> tuple[Array, Array]:
    """Fit linear classifiers with the hinge loss and the LS-SVM's multi-task penalty.

    The objective is the sum of max(0, 1 - y score) over the samples, plus half of the LS-SVM's
    penalty. Each task has an unpenalised intercept. If an interval of intercepts is optimal, as
    for balanced classes under strong regularisation, the result is its midpoint.

    Parameters
    ----------
    X : ndarray of shape (n, p)
        The feature vectors.
    y, task : ndarrays of shape (n,)
        Their labels of +1 or -1, and their tasks, numbered from 0.
    rng : numpy.random.Generator
        Unused, as the fit is deterministic.
    lam, gamma : float
        The coupling of the tasks and the inverse regularisation strength, as for the LS-SVM.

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
    >>> weights, intercepts = multitask_svm(X, y, np.array([0, 0, 1, 1]), None, 1, 1)
    >>> weights.round(2).tolist(), intercepts.round(2).tolist()
    ([[0.67], [0.67]], [-0.33, 0.33])
    """
    problem = MarginProblem(X, y, task, lam, gamma)
    with np.errstate(all="ignore"):  # an overflow fails the convergence test
        parameters = _minimise_objective(problem)
    parameters[1:, -1] = _compute_midpoint_intercepts(problem, parameters)
    return problem.extract_model(parameters)


def _minimise_objective(problem: MarginProblem) -> Array:
    solver, shape = DirectSolver(problem), (2, len(problem.task))
    point = _Point(np.zeros_like(problem.penalties), np.full(shape, 0.5), np.ones(shape))
    monitor = ConvergenceMonitor(stall_limit=10)
    for _ in range(MAX_ITERATIONS):
        margins = problem.compute_margins(point.parameters)
        gap = _compute_gap(problem, point, margins)
        if monitor.record_iterate(point.parameters, gap):
            break
        point = _advance_point(solver, point, margins, gap.targets)
    return problem.get_certified_parameters("multitask_svm", monitor)


def _compute_gap(problem: MarginProblem, point: _Point, margins: Array) -> DualityGap:
    duals, complements = point.multipliers
    removed = duals * problem.compute_dual_excess(duals)
    losses = np.maximum(1 - margins, 0)
    loss_gaps = (complements + removed) * losses + (duals - removed) * np.maximum(margins - 1, 0)
    null_losses = 2.0 * problem.class_counts.min(axis=1)
    return problem.compute_gap(point.parameters, duals - removed, losses, loss_gaps, null_losses)


def _advance_point(
    solver: DirectSolver, point: _Point, margins: Array, gap_targets: Array
) -> _Point:
    """Return `point` after one predictor-corrector step."""
    problem, (parameters, multipliers, slacks) = solver.problem, point
    regularisation = _DUAL_REGULARISATION * min(1, problem.kernel_scale)
    curvatures = 1 / ((slacks / multipliers).sum(axis=0) + regularisation)
    solve_system = solver.factorise(curvatures)

    def compute_step(target_products: Array | float, solve_count: int) -> _Point:
        """Return the Newton step towards `multipliers` * `slacks` = `target_products`."""
        target_slacks = target_products / multipliers
        dual_step = curvatures * (1 - margins + target_slacks[0] - target_slacks[1])
        step = np.zeros_like(parameters)
        for _ in range(solve_count):  # iterative refinement
            residual = problem.apply_transpose(multipliers[0] + dual_step)
            correction = solve_system(residual - problem.penalties * (parameters + step))
            step += correction
            dual_step -= curvatures * problem.compute_margins(correction)
        multiplier_step = np.array([dual_step, -dual_step])
        slack_step = target_slacks - slacks * (1 + multiplier_step / multipliers)
        return _Point(step, multiplier_step, slack_step)

    def sum_products(point: _Point) -> Array:
        return problem.data.sum_by_task((point.multipliers * point.slacks).sum(axis=0))

    predictor = compute_step(0.0, solve_count=1)
    predicted = point.add_step(predictor, point.compute_step_length(predictor))
    totals = sum_products(point)
    # A converged task stays just below its target gap while the others continue, because a
    # smaller gap would only make its block ill-conditioned.
    targets = np.maximum(totals * (sum_products(predicted) / totals) ** 3, gap_targets / 10)
    barrier = (targets / (2 * problem.data.counts))[problem.task]
    step = compute_step(barrier - predictor.multipliers * predictor.slacks, solve_count=2)
    return point.add_step(step, point.compute_step_length(step))


def _compute_midpoint_intercepts(problem: MarginProblem, parameters: Array) -> Array:
    """Return the midpoint of each task's optimal intercepts, for the weights in `parameters`.

    A sample's breakpoint is the intercept at which its margin is 1. The slope of a task's loss is
    the number of breakpoints below the intercept, minus the number of samples of class +1.
    """
    shifts = problem.data.y * (1 - problem.compute_margins(parameters))
    midpoints = [
        np.sort(shifts[rows])[positive_count - 1 : positive_count + 1].mean()
        for rows, positive_count in zip(problem.slices, problem.class_counts[:, 0], strict=True)
    ]
    return parameters[1:, -1] + midpoints
