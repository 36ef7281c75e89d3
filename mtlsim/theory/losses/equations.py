"""The fixed-point equations of a multi-task classifier with a convex loss, for one grid cell.

`theory.theorem` defines the groups g = (task i, label j), and S_g, T, U and R. A test score of
group g is N(m_g, v_g). `moments` defines the dual variable c, here for the margin N(y_g m_g, v_g)
and the step chi_g. With the separation D_i = m_i1 - m_i2 and H_i = l_i1 l_i2 / (l_i1 + l_i2),

    l_g = -n_g E c'_g,     G = (R kron I + sum_g l_g S_g)^-1,     chi_g = tr(S_g G)

    n_i1 E c_i1 = n_i2 E c_i2                     which fixes the midpoint (m_i1 + m_i2) / 2
    (I + diag(H) U' G U) a = H D + n_i1 E c_i1,     w = G U a,     D = U' w
    v_g = w_i' Sigma_g w_i + sum_h T_gh n_h E c_h^2

Nothing is divided by a load l, because the hinge's loads vanish under strong regularisation.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.errors import NumericalError
from mtlsim.core.linalg import add_to_diagonal
from mtlsim.problem import LABELS
from mtlsim.theory.algebra import CovarianceAlgebra
from mtlsim.theory.losses.moments import DualMoments, MomentFunction

_DIFFERENCE_STEP = 1e-6  # of the finite differences in the Jacobian
_MAX_MIDPOINT_ITERATIONS = 200
# For unbalanced classes that overlap strongly, the hinge's optimal weights are exactly 0. Then D, v
# and chi tend to 0 together, so the iteration stops at this fraction of the initial chi.
_MIN_RELATIVE_CHI = 1e-8
_TINY = float(np.finfo(float).tiny)


class State(NamedTuple):
    separation: Array  # D, [task]
    std: Array  # sqrt(v), [task, label]
    chi: Array  # [task, label]

    def to_coordinates(self) -> Array:
        """Return the scale-free coordinates [task, 5] in which the iteration takes its steps."""
        ratio = self.separation / self.std.mean(axis=1)
        return np.column_stack([np.arcsinh(ratio), np.log(self.std), np.log(self.chi)])

    def limit_scale(self, min_chi: Array) -> State:
        """Return the state with each task scaled up, if necessary, to a chi of `min_chi` [task]."""
        factor = np.maximum(min_chi / self.chi.max(axis=1), 1)[:, None]
        return State(self.separation * factor[:, 0], self.std * factor, self.chi * factor)

    @staticmethod
    def from_coordinates(coordinates: Array) -> State:
        std, chi = np.exp(coordinates[:, 1:3]), np.exp(coordinates[:, 3:])
        return State(np.sinh(coordinates[:, 0]) * std.mean(axis=1), std, chi)


class Evaluation(NamedTuple):
    """One application of the fixed-point map."""

    coordinates: Array  # of a `State`
    change: Array  # the coordinates of its image, minus `coordinates`
    shifts: Array  # each task's midpoint minus its majority label
    moments: DualMoments

    @property
    def residual(self) -> float:
        return float(np.abs(self.change).max())


@dataclass(frozen=True)
class Equations:
    """The equations at one (lambda, gamma), for an `algebra` that has one variant."""

    algebra: CovarianceAlgebra
    counts: IntegerArray  # [task, label]
    task_penalty: Array  # [1]
    shared_penalty: Array  # [1]
    compute_moments: MomentFunction
    initial_chi: Array  # [task, label]

    @cached_property
    def majority_labels(self) -> Array:
        """The label of each task's larger class, or 0. It is the hinge's intercept at w = 0."""
        return np.sign(self.counts @ LABELS)

    def evaluate_initial_state(self) -> Evaluation:
        zeros = np.zeros(len(self.counts))
        state = State(zeros, np.ones(self.counts.shape), self.initial_chi)
        return self._evaluate_map(state.to_coordinates(), zeros)

    def evaluate_step(self, start: Evaluation, step: Array) -> Evaluation:
        return self._evaluate_map(start.coordinates + step, start.shifts)

    def compute_jacobian(self, point: Evaluation) -> Array:
        """Return the derivative of the flattened `change` by the flattened coordinates."""
        task_count, width = point.coordinates.shape
        columns = np.empty((task_count, width, point.change.size))
        for index, step in enumerate(_DIFFERENCE_STEP * np.eye(width)):
            # A task's moments depend only on its own coordinates, so one call serves all tasks.
            shifted = self.evaluate_step(point, step)
            for task, is_shifted in enumerate(np.eye(task_count, dtype=bool)[..., None]):
                change = self._compute_change(
                    np.where(is_shifted, shifted.coordinates, point.coordinates),
                    DualMoments(*np.where(is_shifted, shifted.moments, point.moments)),
                )
                columns[task, index] = (change - point.change).ravel() / _DIFFERENCE_STEP
        return columns.reshape(point.change.size, -1).T

    def _evaluate_map(self, coordinates: Array, shifts: Array) -> Evaluation:
        shifts, moments = self._solve_midpoints(State.from_coordinates(coordinates), shifts)
        return Evaluation(coordinates, self._compute_change(coordinates, moments), shifts, moments)

    def _compute_change(self, coordinates: Array, moments: DualMoments) -> Array:
        image = self._update_state(State.from_coordinates(coordinates), moments)
        min_chi = _MIN_RELATIVE_CHI * np.minimum(self.initial_chi.max(axis=1), 1)
        change = image.limit_scale(min_chi).to_coordinates() - coordinates
        if not np.isfinite(change).all():
            raise NumericalError("the score moments overflowed or underflowed")
        return change

    def _solve_midpoints(self, state: State, shifts: Array) -> tuple[Array, DualMoments]:
        """Solve n_i1 E c_i1 = n_i2 E c_i2 by bracketed Newton iteration from `shifts`."""
        upper = np.abs(state.separation) + (state.chi + 40 * state.std).sum(axis=1) + 40
        lower, tolerance = -upper, 1e-11 * np.minimum(state.std.min(axis=1), 1)
        shifts, previous_step = np.clip(shifts, lower, upper), 2 * upper
        deficits = 1 - LABELS * self.majority_labels[:, None] - state.separation[:, None] / 2
        for iteration in range(_MAX_MIDPOINT_ITERATIONS):
            moments = self.compute_moments(
                deficits - LABELS * shifts[:, None], state.std, state.chi
            )
            sums = self.counts * moments.mean
            imbalance = sums @ LABELS  # decreases with the midpoint
            lower = np.where(imbalance > 0, shifts, lower)
            upper = np.where(imbalance < 0, shifts, upper)
            step = imbalance / (np.vecdot(self.counts, moments.curvature) + _TINY)
            is_solved = np.abs(imbalance) <= 1e-13 * np.abs(sums).sum(axis=1)
            is_solved |= np.minimum(np.abs(step), upper - lower) <= np.maximum(
                tolerance, 4 * np.spacing(np.abs(shifts))
            )
            if (is_solved | np.isnan(imbalance)).all():
                return shifts, moments
            # Bisect where Newton's step leaves the bracket, or shrinks slowly as in a tail.
            is_useful = (lower < shifts + step) & (shifts + step < upper)
            is_useful &= np.abs(step) <= np.abs(previous_step) / 2
            previous_step = np.where(is_useful, step, (lower + upper) / 2 - shifts)
            # The root is usually within one standard deviation, which may be tiny.
            radius = (state.std.max(axis=1) + np.abs(shifts)) * 4.0**iteration
            shifts = np.where(is_solved, shifts, shifts + np.clip(previous_step, -radius, radius))
        raise NumericalError(
            f"the intercepts did not converge in {_MAX_MIDPOINT_ITERATIONS} iterations"
        )

    def _update_state(self, state: State, moments: DualMoments) -> State:
        loads = self.counts * moments.curvature
        resolvent = self.algebra.compute_resolvent(
            loads[None], self.task_penalty, self.shared_penalty
        )
        H = loads.prod(axis=1) / (loads.sum(axis=1) + _TINY)
        forms = resolvent.compute_mean_difference_forms()[0, 0]
        # The two classes' sums are equal. Weighting each by the other's load cancels the error of
        # the midpoint to first order.
        dual_sums = np.average(self.counts * moments.mean, axis=1, weights=loads[:, ::-1] + _TINY)
        a = np.linalg.solve(
            add_to_diagonal(H[:, None] * forms, 1.0), H * state.separation + dual_sums
        )
        weights = resolvent.compute_weights(a[None, None, :, None])
        noise = resolvent.second_traces[0] @ (self.counts * moments.mean_square).ravel()
        variance = self.algebra.compute_quadratic_forms(weights).ravel() + noise
        return State(forms @ a, np.sqrt(variance).reshape(loads.shape), resolvent.traces[0])
