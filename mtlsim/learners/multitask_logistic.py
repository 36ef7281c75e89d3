"""Multi-task logistic regression, by Newton's method. `convex.margin_problem` has the notation."""

import numpy as np
from scipy.special import expit, log_expit

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.learners.convex.convergence import ConvergenceMonitor, DualityGap
from mtlsim.learners.convex.margin_problem import MarginProblem
from mtlsim.learners.convex.newton_systems import DirectSolver, IterativeSolver
from mtlsim.user_code.fingerprint import set_cache_name

MAX_ITERATIONS = 200
# The relative residual to which conjugate gradients solve a Newton system.
_FORCING_TERM = 0.03
# Conjugate gradients get this many iterations, about the cost of a factorisation at p = 128. Once
# they need more, the remaining Newton systems are factorised.
_MAX_CG_ITERATIONS = 40
# Truncated solves converge only linearly, so their number is limited too.
_MAX_TRUNCATED_SOLVES = 15
# While the squared Newton decrement exceeds this fraction of the initial objective, the duality gap
# cannot be acceptable, so it is not computed.
_MAX_RELATIVE_DECREMENT = 1e-6
_MAX_LINE_SEARCH_ITERATIONS = 60


@set_cache_name("multitask_logistic")
def multitask_logistic(
    X: Array, y: Array, task: IntegerArray, rng: np.random.Generator, lam: float, gamma: float
) -> tuple[Array, Array]:
    """Fit linear classifiers with the logistic loss and the LS-SVM's multi-task penalty.

    The objective is the sum of log(1 + exp(-y score)) over the samples, plus half of the LS-SVM's
    penalty. Each task has an unpenalised intercept.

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
    >>> weights, intercepts = multitask_logistic(X, y, np.array([0, 0, 1, 1]), None, 1, 1)
    >>> weights.round(2).tolist(), intercepts.round(2).tolist()
    ([[1.04], [1.04]], [-0.52, 0.52])
    """
    problem = MarginProblem(X, y, task, lam, gamma)
    with np.errstate(all="ignore"):  # an overflow fails the convergence test
        return problem.extract_model(_minimise_objective(problem))


def _minimise_objective(problem: MarginProblem) -> Array:
    counts = problem.class_counts
    null_losses = np.vecdot(counts, np.log(problem.data.counts[:, None] / counts))
    parameters = np.zeros_like(problem.penalties)
    parameters[1:, -1] = np.log(counts[:, 0] / counts[:, 1])
    iterative_solver, direct_solver = IterativeSolver(problem), None
    monitor = ConvergenceMonitor(stall_limit=10)
    for iteration in range(MAX_ITERATIONS):
        margins = problem.compute_margins(parameters)
        duals = expit(-margins)
        rhs = problem.apply_transpose(duals) - problem.penalties * parameters
        curvatures, step = duals * expit(margins), None
        if direct_solver is None and iteration < _MAX_TRUNCATED_SOLVES:
            step = iterative_solver.solve(curvatures, rhs, _FORCING_TERM, _MAX_CG_ITERATIONS)
        if step is None:
            if direct_solver is None:
                direct_solver = DirectSolver(problem)
                parameters = direct_solver.project_parameters(parameters)
                continue
            step = direct_solver.factorise(curvatures)(rhs)
        margin_step = problem.compute_margins(step)
        is_near_optimum = not np.vdot(rhs, step) > _MAX_RELATIVE_DECREMENT * null_losses.sum()
        if is_near_optimum or iteration == MAX_ITERATIONS - 1:
            # With the linearised duals after the step, the gap is about half the squared Newton
            # decrement. With `duals`, weak regularisation would magnify their rounding error.
            next_duals = np.clip(duals - curvatures * margin_step, 0, 1)
            gap = _compute_gap(problem, parameters, margins, next_duals, null_losses)
            if monitor.record_iterate(parameters, gap):
                break
        length = _search_line(problem.penalties * step, parameters, step, margins, margin_step)
        parameters = parameters + length * step
    return problem.get_certified_parameters("multitask_logistic", monitor)


def _compute_gap(
    problem: MarginProblem, parameters: Array, margins: Array, duals: Array, null_losses: Array
) -> DualityGap:
    feasible = duals * (1 - problem.compute_dual_excess(duals))
    # The Fenchel-Young gap is the Kullback-Leibler divergence of two Bernoulli distributions.
    exact, complements = np.maximum(expit([-margins, margins]), np.finfo(float).tiny)
    difference = feasible - exact
    ratios = np.maximum([difference / exact, -difference / complements], np.nextafter(-1, 0))
    divergences = feasible * np.log1p(ratios[0]) + (1 - feasible) * np.log1p(ratios[1])
    return problem.compute_gap(parameters, feasible, -log_expit(margins), divergences, null_losses)


def _search_line(
    penalised_step: Array, parameters: Array, step: Array, margins: Array, margin_step: Array
) -> float:
    """Return a multiple of `step` at which the objective's slope is near 0.

    The search uses slopes, because the change in a separable task's objective can be smaller than
    the rounding error of the total.
    """
    linear, quadratic = np.vdot(penalised_step, parameters), np.vdot(penalised_step, step)
    initial_slope = linear - expit(-margins) @ margin_step
    lower, upper, length = 0.0, np.inf, 1.0
    for _ in range(_MAX_LINE_SEARCH_ITERATIONS):
        duals = expit(-margins - length * margin_step)
        slope = linear + length * quadratic - duals @ margin_step
        if abs(slope) <= -0.1 * initial_slope or initial_slope >= 0:
            return length
        lower, upper = (length, upper) if slope < 0 else (lower, length)
        newton = length - slope / (quadratic + (duals * (1 - duals)) @ margin_step**2)
        length = min(newton if lower < newton < upper else (lower + upper) / 2, 2 * length)
    return lower
