"""The iteration that solves `equations`: Anderson acceleration, then damped Newton steps.

Anderson acceleration solves most cells in about 20 iterations. Near the sample size at which a task
becomes separable, the solution is at the end of a long drift along which the residual is not
monotone. Newton steps follow that drift, at the cost of a Jacobian each.
"""

import numpy as np

from mtlsim.core.anderson import AndersonHistory
from mtlsim.core.arrays import Array
from mtlsim.core.errors import NumericalError
from mtlsim.theory.losses.equations import Equations, Evaluation

MAX_ANDERSON_ITERATIONS = 60
MAX_NEWTON_ITERATIONS = 200
_TOLERANCE = 1e-8
# A residual that rounding error keeps above `_TOLERANCE` is accepted if it is at most this.
_STALL_TOLERANCE = 1e-6
_DAMPING = 0.5
_ANDERSON_DEPTH = 10
_MAX_ANDERSON_RESIDUAL = 0.3  # the iteration is accelerated only below this residual
_MAX_STEP = 0.5  # of an accelerated or a Newton step, in any coordinate


def solve_equations(equations: Equations) -> Evaluation:
    """Return the evaluation of `equations` at their fixed point, or raise NumericalError."""
    current, history = equations.evaluate_initial_state(), AndersonHistory(_ANDERSON_DEPTH)
    for _ in range(MAX_ANDERSON_ITERATIONS):
        current = equations.evaluate_step(current, _compute_anderson_step(current, history))
        if current.residual <= _TOLERANCE:
            return current
    radius, step = _MAX_STEP, np.zeros_like(current.change)
    for _ in range(MAX_NEWTON_ITERATIONS):
        previous, previous_step = current, step
        step = _compute_newton_step(current, equations.compute_jacobian(current), radius)
        current = equations.evaluate_step(current, step)
        has_stalled = current.residual > previous.residual / 2
        if current.residual <= (_STALL_TOLERANCE if has_stalled else _TOLERANCE):
            return current
        is_oscillating = has_stalled and np.vdot(step, previous_step) < 0
        radius = radius / 2 if is_oscillating else min(1.5 * radius, _MAX_STEP)
    raise NumericalError(
        f"the residual is {current.residual:.2g} after {MAX_ANDERSON_ITERATIONS} Anderson and "
        f"{MAX_NEWTON_ITERATIONS} Newton iterations, and the tolerance is {_TOLERANCE:g}"
    )


def _compute_anderson_step(current: Evaluation, history: AndersonHistory) -> Array:
    damped = _DAMPING * current.change
    if current.residual < _MAX_ANDERSON_RESIDUAL:
        image = current.coordinates + damped
        step = history.extrapolate_iterate(image, current.change) - current.coordinates
        # A step against `change` leads to a local minimum of the residual, not to a root.
        if np.vdot(step, current.change) > 0:
            return step / max(1, np.abs(step).max() / _MAX_STEP)
    history.clear()
    return damped


def _compute_newton_step(current: Evaluation, jacobian: Array, radius: float) -> Array:
    """Return the implicit Euler step of dx/dt = change(x) that is as long as `radius` allows.

    Its time step is 1 / `shift`. It is Newton's step at `shift` = 0, and a `shift` above the real
    part of every eigenvalue of `jacobian` keeps it in the direction of the flow.
    """
    shift = max(0, 1.5 * np.linalg.eigvals(jacobian).real.max())
    while True:
        step = np.linalg.solve(shift * np.eye(len(jacobian)) - jacobian, current.change.ravel())
        if not np.abs(step).max() > radius:
            return step.reshape(current.change.shape)
        shift = max(2 * shift, current.residual / 100)
