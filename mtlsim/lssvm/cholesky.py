"""Cholesky factorisations of `dual_form`'s equations for each pair, which suit few pairs.

The symbols are those of `dual_form`. V stacks the V_i, and the system for the omega_i c_i has the
matrix

    blockdiag(I / omega_i + V_i V_i' / a_i) + t V V' + kappa^2 V (W_0 + s I)^-1 V' / omega_0
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray, get_common_value
from mtlsim.core.cholesky import CholeskyFactors
from mtlsim.core.linalg import add_to_diagonal
from mtlsim.lssvm.dual_form import Coupling, DualForm, expand_to_tasks
from mtlsim.lssvm.penalties import Penalties


@dataclass(frozen=True)
class CholeskyScatters:
    """Linear solves with the tasks' scatter matrices, by Cholesky factorisation.

    Implements the `solver.Scatters` protocol.
    """

    form: DualForm

    def apply_resolvent(
        self, penalties: Penalties, vectors: Array, task_indices: IntegerArray
    ) -> Array:
        stacked = expand_to_tasks(vectors, task_indices, len(penalties.task))
        return self.solve_stacked(penalties, stacked)

    def solve_stacked(self, penalties: Penalties, vectors: Array) -> Array:
        coupling = Coupling.from_penalties(penalties, self.form.largest_task)
        v = vectors.swapaxes(-2, -3)
        solutions = [
            self._solve_pair(Coupling(*(x[..., pair] for x in coupling)), penalties.loss_weights, v)
            for pair in range(len(penalties.shared))
        ]
        return np.stack(solutions, axis=-3)

    def _solve_pair(self, coupling: Coupling, omega: Array, v: Array) -> Array:
        """Return the weights for `v` [..., task, vector, coordinate] at one (lambda, gamma)."""
        (t, kappa, s, a), largest, V = coupling, self.form.largest_task, self._stacked_rows
        factors = CholeskyFactors(add_to_diagonal(self.form.scatter.copy(), s))
        if not V.size:
            return self._compute_weights(coupling, omega, factors, v, omega[:, None, None] * v)

        whitened = factors.whiten(V)
        system = whitened @ whitened.mT
        system *= kappa**2 / omega[largest]
        z = omega[:, None, None] * v
        w = self._compute_weights(coupling, omega, factors, v, z)
        rhs = np.empty((*v.shape[:-3], v.shape[-2], V.shape[-2]))
        for task, rows in self._row_slices.items():
            system[..., rows, :] += t * self._gram[..., rows, :]
            block = system[..., rows, rows]
            block += self._gram[..., rows, rows] / a[task]
            add_to_diagonal(block, 1 / omega[task])
            rhs[..., rows] = w[..., task, :, :] @ V[..., rows, :].mT
        dual = CholeskyFactors(system).solve(rhs)
        for task, rows in self._row_slices.items():
            z[..., task, :, :] -= dual[..., rows] @ V[..., rows, :]
        return self._compute_weights(coupling, omega, factors, v, z)

    def _compute_weights(
        self, coupling: Coupling, omega: Array, factors: CholeskyFactors, v: Array, z: Array
    ) -> Array:
        """Return every w_i from the z_i in `z`, whose entry for the largest task is ignored.

        `factors` is that of W_0 + s I. The arrays are [..., task, vector, coordinate].
        """
        (t, kappa, _, a), largest = coupling, self.form.largest_task
        total = np.delete(z, largest, axis=-3).sum(axis=-3)
        w0 = factors.solve(v[..., largest, :, :] + kappa / omega[largest] * total)
        weights = (kappa * w0 + t * total)[..., None, :, :] + z / a[:, None, None]
        weights[..., largest, :, :] = w0
        return weights

    def solve_ridge(self, task: int, penalties: Array, vectors: Array) -> Array:
        if task == self.form.largest_task:
            solutions = [_solve_shifted(self.form.scatter, alpha, vectors) for alpha in penalties]
        else:
            V, rows = self.form.rows[task], self._row_slices[task]
            gram, projections = self._gram[..., rows, rows], vectors @ V.mT
            solutions = [
                (vectors - _solve_shifted(gram, alpha, projections) @ V) / alpha
                for alpha in penalties
            ]
        return np.stack(solutions, axis=-3)

    @cached_property
    def _stacked_rows(self) -> Array:
        return np.concatenate([self.form.scatter[..., :0, :], *self.form.rows.values()], axis=-2)

    @cached_property
    def _gram(self) -> Array:
        return self._stacked_rows @ self._stacked_rows.mT

    @cached_property
    def _row_slices(self) -> dict[int, slice]:
        """Each task's rows in `_stacked_rows`."""
        offsets = np.cumsum([0, *(rows.shape[-2] for rows in self.form.rows.values())])
        slices = (slice(start, stop) for start, stop in pairwise(offsets))
        return dict(zip(self.form.rows, slices, strict=True))


def _solve_shifted(matrix: Array, penalty: float, vectors: Array) -> Array:
    """Return (`matrix` + `penalty` I)^-1 v for each row v of `vectors`."""
    if get_common_value(np.linalg.trace(matrix) > 1e-3 * penalty):
        return CholeskyFactors(add_to_diagonal(matrix.copy(), penalty)).solve(vectors)
    # `penalty` is at least 1000 times the trace of `matrix`. Expand the inverse as a Neumann series
    # in `matrix` / `penalty`: each term adds at least three correct digits, so no factorisation is
    # needed.
    solution = vectors / penalty
    for _ in range(4):
        solution = (vectors - solution @ matrix) / penalty
    return solution
