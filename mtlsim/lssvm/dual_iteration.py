"""The conjugate gradient iteration on K c = e, in the symbols of `tridiagonal`.

It works on blocks [replicate, coordinate, column], where a column is one right-hand side at one
(lambda, gamma) pair. The last term of K is applied in float32, which is twice as fast. Each run
is followed by a float64 residual, which alone decides whether a column has converged. A column's
result does not depend on the others in its block.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mtlsim.core.arrays import Array
from mtlsim.lssvm import tridiagonal_kernels as kernels

# The relative error of a solution, in the norm that the objective defines, at which it is accepted.
_TOLERANCE = 1e-10
# The relative accuracy assumed for a float32 product. If it is worse, more runs follow.
_FLOAT32_ERROR = 1e-6
_MAX_RUNS = 4
# In one run. A direct solve of one pair costs about as much as two runs of this length.
_MAX_ITERATIONS = 100


class ColumnScalars(NamedTuple):
    """The coefficients of the equations, each [replicate, column]."""

    s: Array
    inverse_r: Array
    kappa: Array
    rho_kappa: Array
    inverse_rho: Array
    preconditioner_shift: Array  # the preconditioner is proportional to T1 plus this times I
    error_weight: Array  # bounds the squared error of a solution, over the squared norm of e
    coupling_share: Array  # the size of the last term of K, relative to K


class DualIteration:
    """Solves for the blocks of right-hand sides `v0` and V' `y` + `b`, at any `ColumnScalars`."""

    def __init__(self, T0: Array, T1: Array, V: Array, v0: Array, y: Array, b: Array) -> None:
        self._T0, self._T1, self._V = T0, T1, V
        self._T0_32, self._V32 = T0.astype(np.float32), V.astype(np.float32)
        self._v0, self._y, self._b = v0, y, b
        # The inverse pivots of T0 + s I and of the preconditioner, which each `solve` overwrites.
        self._pivots, self._preconditioner_pivots = np.empty(v0.shape), np.empty(y.shape)

    def solve(self, scalars: ColumnScalars) -> tuple[Array, Array, NDArray[np.bool]]:
        """Return the blocks w_0 and w_1, and whether each column has converged."""
        v0, b, c, e = self._v0, self._b, np.zeros(self._y.shape), np.empty(self._y.shape)
        w0, w1 = np.empty(v0.shape), np.zeros(v0.shape)
        kernels.factorise_tridiagonal(self._T0, scalars.s, self._pivots)
        kernels.factorise_tridiagonal(
            self._T1, scalars.preconditioner_shift, self._preconditioner_pivots
        )
        for run in range(_MAX_RUNS + 1):
            # `w1` holds V' c, then z, and then w_1. The energy w . v is the squared norm of the
            # solution, in the norm of `_TOLERANCE`.
            energy, squares = np.zeros((2, *scalars.s.shape))
            kernels.form_primal_rhs(v0, b, scalars.rho_kappa, w1, w0)
            kernels.solve_tridiagonal(self._T0, self._pivots, w0)
            kernels.form_other_weights(
                v0, b, w0, scalars.inverse_r, scalars.kappa, scalars.inverse_rho, w1, energy
            )
            kernels.form_residuals(self._y, c, np.matmul(self._V, w1, out=e), energy, squares)
            targets = _TOLERANCE**2 * np.abs(energy) / scalars.error_weight
            is_converged = squares <= targets
            if run == _MAX_RUNS or is_converged.all():
                break
            attainable = (_FLOAT32_ERROR * scalars.coupling_share) ** 2 * squares
            targets = np.where(is_converged, np.inf, np.maximum(0.9 * targets, attainable))
            self._run_conjugate_gradient(scalars, targets, c, e, squares)
            np.matmul(self._V.mT, c, out=w1)
        return w0, w1, is_converged

    def _run_conjugate_gradient(
        self, scalars: ColumnScalars, targets: Array, c: Array, e: Array, squares: Array
    ) -> None:
        """Add K^-1 `e` to `c`, until the residuals' squared norms, `squares`, meet `targets`."""
        direction, product = np.zeros(e.shape), np.empty(e.shape)
        dual32, primal32 = np.empty(e.shape, np.float32), np.empty(self._v0.shape, np.float32)
        norms, scales, curvatures = np.ones((3, *squares.shape))
        pivots32, coupling_weights = (
            self._pivots.astype(np.float32),
            scalars.kappa * scalars.rho_kappa,
        )
        for _ in range(_MAX_ITERATIONS):
            if not (is_active := squares > targets).any():
                return
            np.copyto(product, e)
            kernels.solve_tridiagonal(self._T1, self._preconditioner_pivots, product)
            kernels.update_directions(
                e, product, squares, norms, scales, curvatures, direction, dual32
            )
            np.matmul(self._V32.mT, dual32, out=primal32)
            kernels.solve_tridiagonal(self._T0_32, pivots32, primal32)
            np.matmul(self._V32, primal32, out=dual32)
            weights = coupling_weights / scales
            kernels.multiply_system(
                self._T1, scalars.inverse_r, direction, weights, dual32, product, curvatures
            )
            steps = np.where(is_active, norms / curvatures, 0)
            kernels.take_steps(steps, direction, product, c, e, squares)
