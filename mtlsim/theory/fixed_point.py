"""Newton's method for the fixed point delta_g = tr(S_g G) of Theorem 1 of Tiomoko et al.

`theorem` defines delta, S_g, G, T and the load slopes d. For an infinite population the map is
concave and increasing. From any point where I - T diag(d) has a positive inverse, one Newton step
lands above the solution, and later steps descend to it. The upper bound on delta is such a point.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from mtlsim.core.arrays import Array
from mtlsim.core.errors import NumericalError
from mtlsim.theory.algebra import CovarianceAlgebra, Resolvent
from mtlsim.theory.loads import Loads

MAX_ITERATIONS = 100
_TOLERANCE = 1e-10
# In an ill-conditioned problem, rounding error stops the relative Newton step from reaching
# the tolerance. A step that has stopped shrinking counts as converged if it is at most this.
_STALL_TOLERANCE = 1e-6
_TINY = float(np.finfo(float).tiny)


class NewtonStep(NamedTuple):
    change: Array  # in delta, [pair, task, label]
    # max |change| / delta, [pair]. It is infinite where I - T diag(d) has no positive inverse,
    # because the step could then lead away from the solution.
    size: Array


# The signature of `compute_exact_step`: (resolvent, delta, load slopes) -> step.
type StepRule = Callable[[Resolvent, Array, Array], NewtonStep]


class FixedPointEquation(NamedTuple):
    """The terms of the equation that are not in a `CovarianceAlgebra`, for some pairs."""

    loads: Loads
    task_penalty: Array  # [pair], or [pair, task]
    shared_penalty: Array  # [pair]
    ridge: Array  # the result of `compute_ridge`
    upper_bound: Array  # on delta, [pair, task, label]
    estimate: Array  # of delta, in closed form

    @classmethod
    def from_variances(
        cls, variance: Array, p: int, loads: Loads, task_penalty: Array, shared_penalty: Array
    ) -> Self:
        """Return the equation for `p` features, with the mean `variance` [..., task, label].

        The estimate is the solution for each task alone, if its classes had one isotropic
        covariance v I. For n samples and the ridge penalty rho, g = tr(G) then solves
        g (rho + n v / (1 + v g)) = p.
        """
        ridge = compute_ridge(task_penalty, shared_penalty)
        n = np.add.reduce(loads.counts, axis=-1, keepdims=True)
        total = np.add.reduce(loads.counts * variance, axis=-1, keepdims=True)
        v = loads.loss_weights * total / np.maximum(n, 1)
        b = ridge + (n - p) * v
        # Each branch of the quadratic formula is free of cancellation for one sign of b.
        half_sum = (np.abs(b) + np.hypot(b, np.sqrt(4 * p * v) * np.sqrt(ridge))) / 2
        g = np.divide(half_sum / ridge, v, out=p / half_sum, where=b < 0)
        return cls(loads, task_penalty, shared_penalty, ridge, p / ridge * variance, g * variance)

    def select_pairs(self, pair_slice: slice) -> FixedPointEquation:
        return FixedPointEquation(self.loads, *(values[pair_slice] for values in self[1:]))

    def evaluate_resolvent(
        self, algebra: CovarianceAlgebra, delta: Array
    ) -> tuple[Resolvent, Array]:
        """Return the resolvent G and the load slopes d at `delta`."""
        load, slope = self.loads.compute_loads_and_slopes(delta)
        return algebra.compute_resolvent(load, self.task_penalty, self.shared_penalty), slope

    def apply_step(self, delta: Array, traces: Array, step: NewtonStep) -> Array:
        """Return `delta` after `step`, or the upper bound where the step is invalid."""
        # Far above the solution, the sum cancels and can round to zero or below. The solution is
        # positive, so apply a small positive floor.
        updated = np.maximum(delta + step.change, 1e-6 * np.minimum(delta, traces))
        is_valid = np.isfinite(step.size)[:, None, None]
        return np.where(is_valid, np.minimum(updated, self.upper_bound), self.upper_bound)


def compute_ridge(task_penalty: Array, shared_penalty: Array) -> Array:
    """Return the ridge penalty of each task if it is trained alone, [pair, task or 1, 1]."""
    return 1 / (
        1 / task_penalty.reshape(len(task_penalty), -1, 1) + 1 / shared_penalty[:, None, None]
    )


def compute_newton_step(delta: Array, traces: Array, slope: Array, T: Array) -> NewtonStep:
    """Return the step for `delta` = `traces`, whose Jacobian in `delta` is `T` diag(`slope`)."""
    pair_count, group_count, _ = T.shape
    flat_delta = delta.reshape(pair_count, group_count)
    rhs = np.ones((pair_count, group_count, 2))
    np.subtract(traces.reshape(pair_count, group_count), flat_delta, out=rhs[..., 0])
    system = get_identity(group_count) - T * slope.reshape(pair_count, 1, group_count)
    solutions = np.linalg.solve(system, rhs)
    change = solutions[..., 0]
    sizes = np.where(solutions[..., 1] > 0, np.abs(change) / (flat_delta + _TINY), np.inf)
    return NewtonStep(change.reshape(delta.shape), np.maximum.reduce(sizes, axis=1))


def compute_exact_step(resolvent: Resolvent, delta: Array, slope: Array) -> NewtonStep:
    """Return the Newton step from `delta`, with the exact Jacobian of its `resolvent`."""
    return compute_newton_step(delta, resolvent.traces, slope, resolvent.second_traces)


def solve_fixed_point(
    algebra: CovarianceAlgebra,
    equation: FixedPointEquation,
    delta: Array,
    compute_step: StepRule = compute_exact_step,
    tolerance: float = _TOLERANCE,
) -> tuple[Array, Resolvent]:
    """Solve delta = tr(S G(delta)) from the guess `delta`, and return delta and the resolvent G.

    There is one equation for each class covariance S, so delta is [pair, task, label]. A pair that
    has converged keeps its delta, so its result does not depend on the other pairs. Raise
    `NumericalError` if any pair does not converge in `MAX_ITERATIONS`.
    """
    previous_size: Array | float = np.inf
    for _ in range(MAX_ITERATIONS):
        resolvent, slope = equation.evaluate_resolvent(algebra, delta)
        step = compute_step(resolvent, delta, slope)
        is_shrinking = 2 * step.size < previous_size
        has_converged = step.size <= np.where(is_shrinking, tolerance, _STALL_TOLERANCE)
        if has_converged.all():
            return delta, resolvent
        updated = equation.apply_step(delta, resolvent.traces, step)
        delta, previous_size = np.where(has_converged[:, None, None], delta, updated), step.size
    index = np.argmin(has_converged)
    alpha, a0 = equation.task_penalty[index].min(), equation.shared_penalty[index]
    raise NumericalError(
        f"The theory's fixed point did not converge at lambda = {delta.shape[1] * alpha / a0:.6g} "
        f"in {MAX_ITERATIONS} Newton iterations; the task penalty p lambda / gamma is {alpha:.3g}. "
        "Lower gamma, raise lambda, or standardise the features."
    )


def solve_variance_feedback(T: Array, slope: Array, source: Array) -> Array:
    """Return Z = (I - diag(d) T)^-1 d `source`, for the load slopes d = `slope`.

    `source` is [pair, variant, task, label, ...], and Z is [pair, variant, group, entry].
    """
    (pair_count, group_count, _), variant_count = T.shape, source.shape[1]
    # The symmetric form of the system has entries of at most 1, however the tasks are scaled.
    root = np.sqrt(slope).reshape(pair_count, group_count, 1)
    columns = source.reshape(pair_count, variant_count, group_count, -1).swapaxes(1, 2)
    system = get_identity(group_count) - root * T * root.mT
    Z = root * np.linalg.solve(system, root * columns.reshape(pair_count, group_count, -1))
    return Z.reshape(columns.shape).swapaxes(1, 2)


@lru_cache(maxsize=4)
def get_identity(size: int) -> Array:
    """Return a read-only identity matrix of order `size`."""
    identity = np.eye(size)
    identity.flags.writeable = False
    return identity
