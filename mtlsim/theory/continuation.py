"""The fixed point for dense covariances, one (lambda, gamma) pair after another.

`theorem` defines delta and T. An evaluation of the resolvent takes O(p^3) operations, and its T
several times more. So each solve starts from the earlier solutions, takes its first steps in
float32, and reuses T while that gives fast convergence. None of this changes the convergence test,
which is in float64.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mtlsim.core.arrays import Array
from mtlsim.core.errors import NumericalError
from mtlsim.problem import Hyperparameters
from mtlsim.theory.algebra import Resolvent
from mtlsim.theory.dense import DenseAlgebra
from mtlsim.theory.eigenbasis import EigenbasisAlgebra
from mtlsim.theory.fixed_point import (
    FixedPointEquation,
    NewtonStep,
    compute_exact_step,
    compute_newton_step,
    solve_fixed_point,
)

# The relative error in delta. Each further digit would cost another O(p^3) step at some pairs.
_TOLERANCE = 1e-10
# Below `MIN_FLOAT32_FEATURES` a step is cheap, so converge until the starting guess, which depends
# on the neighbouring pairs, has no effect beyond rounding.
_SMALL_MATRIX_TOLERANCE = 1e-13
# T is reused as long as each Newton step is at most this fraction of the step before it.
_REUSE_CONTRACTION = 1e-2
# The initial guess at a (lambda, gamma) is extrapolated from at most this many earlier solutions.
_MAX_EXTRAPOLATION_NODES = 6
# With fewer features, Python's overhead outweighs what float32 saves.
MIN_FLOAT32_FEATURES = 128
# The float32 iteration stops at this expected relative error, which is near its rounding error.
_FLOAT32_TOLERANCE = 5e-7
_MAX_FLOAT32_ITERATIONS = 8
_TINY = float(np.finfo(float).tiny)


class _Solution(NamedTuple):
    """A fixed point, as two ratios that vary slowly with the penalties."""

    delta_ratio: Array  # delta over its cheap estimate, [1, task, label]
    normalised_T: Array  # T_gh / (delta_g delta_h), [1, group, group]


def iter_dense_fixed_points(
    algebra: DenseAlgebra,
    equation: FixedPointEquation,
    pairs: Hyperparameters,
    rotated: EigenbasisAlgebra | None,
) -> Iterator[tuple[Array, Resolvent]]:
    """Yield delta and the resolvent at each of `pairs`, which are the pairs of `equation`.

    If `rotated` is `algebra` in its eigenbasis, it is used at each pair where it is accurate.
    """
    float32_algebra, tolerance = None, _SMALL_MATRIX_TOLERANCE
    if algebra.matrices.shape[-1] >= MIN_FLOAT32_FEATURES:
        tolerance = _TOLERANCE
        with np.errstate(over="ignore"):
            float32_algebra = replace(algebra, matrices=algebra.matrices.astype(np.float32))
    estimates = rotated.estimate_fixed_points(equation) if rotated else equation.estimate
    solutions: list[_Solution] = []
    for index, estimate in enumerate(estimates[:, None]):
        pair_equation = equation.select_pairs(slice(index, index + 1))
        delta, steps = estimate, _JacobianCache()
        if guess := _extrapolate_solution(pairs, solutions):
            delta = np.minimum(estimate * guess.delta_ratio, pair_equation.upper_bound)
            steps.normalised_T = guess.normalised_T
        if rotated and rotated.is_accurate(pair_equation):
            delta, resolvent = solve_fixed_point(rotated, pair_equation, delta, tolerance=tolerance)
        else:
            if float32_algebra:
                delta = _improve_guess(float32_algebra, pair_equation, delta, steps)
            delta, resolvent = solve_fixed_point(
                algebra, pair_equation, delta, steps.compute_step, tolerance
            )
        yield delta, resolvent
        solutions.append(_Solution(delta / (estimate + _TINY), _normalise_traces(resolvent)))


@dataclass
class _JacobianCache:
    """A `StepRule` for one pair, which computes T only when its previous T converges slowly."""

    normalised_T: Array | None = None
    previous_size: float = np.inf
    contraction: float = 1.0  # the expected size of the next step, relative to the latest

    def compute_step(self, resolvent: Resolvent, delta: Array, slope: Array) -> NewtonStep:
        if self.normalised_T is not None:
            traces = resolvent.traces.reshape(1, 1, -1)
            T = self.normalised_T * traces * traces.mT
            step = compute_newton_step(delta, resolvent.traces, slope, T)
            if step.size[0] < max(_REUSE_CONTRACTION * self.previous_size, _TOLERANCE):
                is_first = self.previous_size == np.inf
                self.contraction = (
                    _REUSE_CONTRACTION if is_first else step.size[0] / self.previous_size
                )
                self.previous_size = min(step.size[0], 1) + _TINY
                return step
        step = compute_exact_step(resolvent, delta, slope)
        self.normalised_T = _normalise_traces(resolvent)
        # With an exact Jacobian, Newton's method converges quadratically.
        self.contraction = self.previous_size = min(step.size[0], 1) + _TINY
        return step


def _normalise_traces(resolvent: Resolvent) -> Array:
    """Return the T of `resolvent`, divided by its `traces` along both axes."""
    traces = resolvent.traces.reshape(1, 1, -1) + _TINY
    return resolvent.second_traces / traces / traces.mT


def _improve_guess(
    algebra: DenseAlgebra, equation: FixedPointEquation, delta: Array, steps: _JacobianCache
) -> Array:
    """Return the guess `delta` after Newton steps with the float32 `algebra`.

    If they do not converge, as in an ill-conditioned problem, return `delta` and leave `steps`
    unchanged. Otherwise `steps` receives the latest T.
    """
    float32_steps, iterate = replace(steps), delta
    with suppress(NumericalError, np.linalg.LinAlgError), np.errstate(all="ignore"):
        for _ in range(_MAX_FLOAT32_ITERATIONS):
            resolvent, slope = equation.evaluate_resolvent(algebra, iterate)
            step = float32_steps.compute_step(resolvent, iterate, slope)
            iterate = equation.apply_step(iterate, resolvent.traces, step)
            if step.size[0] * float32_steps.contraction <= _FLOAT32_TOLERANCE:
                steps.normalised_T = float32_steps.normalised_T
                return iterate
    return delta


def _extrapolate_solution(pairs: Hyperparameters, solutions: list[_Solution]) -> _Solution | None:
    """Guess the fixed point at the first unsolved (lambda, gamma) in `pairs`, or return None.

    `solutions` holds the solutions at the leading entries of `pairs`. The guess is a polynomial
    extrapolation, on log scales, from the immediately preceding pairs along which the task penalty
    rises: either lambda rises at a fixed gamma, or gamma falls at a fixed lambda. The result is
    None if there is no such pair.
    """
    pair, log_penalty = len(solutions), np.log(pairs.lam / pairs.gamma)
    fixed_parameter = pairs.gamma if pairs.gamma[pair - 1] == pairs.gamma[pair] else pairs.lam
    nodes: list[int] = []
    for earlier in reversed(range(pair)):
        if (
            fixed_parameter[earlier] != fixed_parameter[pair]
            or log_penalty[earlier] > log_penalty[earlier + 1]
        ):
            break
        # Skip an earlier solution that is close to the last one chosen, relative to the distance to
        # extrapolate: polynomial extrapolation from close nodes magnifies rounding error.
        if (
            not nodes
            or log_penalty[nodes[0]] - log_penalty[earlier]
            > (log_penalty[pair] - log_penalty[nodes[-1]]) / 2 + 1e-3
        ):
            nodes.insert(0, earlier)
        if len(nodes) == _MAX_EXTRAPOLATION_NODES:
            break
    if not nodes:
        return None
    offsets = log_penalty[nodes] - log_penalty[pair]

    def extrapolate_values(node_values: tuple[Array, ...]) -> Array:
        logs = np.log(np.maximum(node_values, _TINY))
        # The values change by at most a factor r^2 when the task penalty changes by a factor r.
        limits = logs[-1] + 2 * offsets[-1], logs[-1] - 2 * offsets[-1]
        return np.exp(np.clip(_extrapolate_to_zero(offsets[::-1], logs[::-1]), *limits))

    fields = zip(*(solutions[node] for node in nodes), strict=True)
    return _Solution._make(map(extrapolate_values, fields))


def _extrapolate_to_zero(nodes: Array, values: Array) -> Array:
    """Return the polynomial through `values` [node, ...] at 0. `nodes` has the nearest first.

    Newton's form of the polynomial is summed up to its smallest term, as later terms diverge.
    """
    differences, terms, factor = values.reshape(len(nodes), -1), [], 1.0
    for order, node in enumerate(nodes, 1):
        terms.append(factor * differences[0])
        factor *= -node
        differences = (differences[1:] - differences[:-1]) / (nodes[order:] - nodes[:-order])[
            :, None
        ]
    term_count = 2 + np.argmin(np.abs(terms[1:]).max(axis=1)) if len(nodes) > 1 else 1
    return np.sum(terms[:term_count], axis=0).reshape(values.shape[1:])
