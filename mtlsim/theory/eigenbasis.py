"""The algebra of one task with two dense covariances, in the eigenbasis of their pooled sum.

`theorem` defines G, T, delta and the loads l. Where n_1 Sigma_1 + n_2 Sigma_2 is diagonal, both
covariances are a diagonal matrix plus a multiple of one matrix O, whose diagonal is zero:

    Sigma_j = D_j + c_j O,     G^-1 = D + e O,     e = l . c

G^-1 G = I gives e O G = -D G off the diagonal, so T needs no matrix product. That has no
cancellation at a small e, because every off-diagonal entry of G is computed as a multiple of e.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.cholesky import invert_positive_definite
from mtlsim.core.errors import NumericalError
from mtlsim.core.linalg import compute_eigenpairs
from mtlsim.theory.dense import DenseAlgebra, DenseResolvent
from mtlsim.theory.diagonal import DiagonalAlgebra
from mtlsim.theory.fixed_point import (
    FixedPointEquation,
    compute_newton_step,
    compute_ridge,
    solve_fixed_point,
)

# The rotation perturbs the covariances by the rounding error of the largest pooled eigenvalue.
# That is negligible if the eigenvalue is at most this multiple of the ridge penalty.
_MAX_CONDITION_NUMBER = 1e7
# An e of zero is replaced by this fraction of l . |c|, which changes no digit and allows division.
_MIN_RELATIVE_COUPLING = 1e-20
# The series' equation counts as solved if the last of these Newton steps is below the tolerance.
_SERIES_ITERATIONS, _SERIES_TOLERANCE = 5, 1e-4


@dataclass(frozen=True)
class EigenbasisAlgebra:
    """A `CovarianceAlgebra` of one task with two classes, whose count-weighted sum is diagonal."""

    mean_differences: Array  # [variant, 1, p]
    diagonals: Array  # D_j, [label, p]
    coefficients: Array  # c_j, [label]
    off_diagonal: Array  # O, [p, p]
    max_eigenvalue: float  # of the count-weighted sum

    @classmethod
    def from_algebra(cls, algebra: DenseAlgebra, counts: IntegerArray) -> Self:
        """Rotate `algebra`, whose classes have the sizes `counts` [1, label]."""
        (covariances,), n = algebra.matrices, np.maximum(counts[0], 1)
        eigenvalues, basis = compute_eigenpairs(np.tensordot(n, covariances, 1))
        # Rotate the smaller class, because subtracting the larger one from the sum would cancel.
        label = np.argmin(n * np.linalg.trace(covariances))
        off_diagonal = basis @ (n[label] * covariances[label]) @ basis.T
        off_diagonal = (off_diagonal + off_diagonal.T) / 2
        signs = np.where(np.arange(2) == label, 1, -1)
        diagonals = np.where(signs[:, None] > 0, 0, eigenvalues) + np.outer(
            signs, off_diagonal.diagonal()
        )
        diagonals = diagonals.clip(min=0) / n[:, None]
        np.fill_diagonal(off_diagonal, 0)
        differences = algebra.mean_differences @ basis.T
        return cls(differences, diagonals, signs / n, off_diagonal, eigenvalues[-1])

    def is_accurate(self, equation: FixedPointEquation) -> bool:
        """Return whether the rotation's rounding error is negligible at the pair of `equation`."""
        pooled = np.max(equation.loads.loss_weights) * self.max_eigenvalue
        return bool(pooled <= _MAX_CONDITION_NUMBER * equation.ridge.item())

    def estimate_fixed_points(self, equation: FixedPointEquation) -> Array:
        """Return an estimate of delta at each pair of `equation`, in O(p^2) operations.

        It is exact to second order in e, except for a term that is cubic in O. Where that series
        fails, it is the solution for O = 0.
        """
        algebra = DiagonalAlgebra(self.diagonals[None], 1, self.mean_differences)
        estimate, squares = equation.estimate, np.square(self.off_diagonal)
        with suppress(NumericalError, np.linalg.LinAlgError), np.errstate(all="ignore"):
            delta = estimate = solve_fixed_point(algebra, equation, estimate)[0]
            for _ in range(_SERIES_ITERATIONS):
                load, slope = equation.loads.compute_loads_and_slopes(delta)
                traces, T = self._expand_traces(load[:, 0], equation.ridge.ravel(), squares)
                step = compute_newton_step(delta, traces, slope, T)
                delta = equation.apply_step(delta, traces, step)
            return np.where(step.size[:, None, None] < _SERIES_TOLERANCE, delta, estimate)
        return estimate

    def _expand_traces(self, loads: Array, ridge: Array, squares: Array) -> tuple[Array, Array]:
        """Return the traces of G = g - e g O g + e^2 g O g O g, where g = D^-1, and T at e = 0.

        `loads` is [pair, label], `ridge` is [pair], and `squares` holds the squared entries of O.
        """
        c, D = self.coefficients, self.diagonals
        g, e = 1 / (loads @ D + ridge[:, None]), (loads @ c)[:, None]
        products = g * (g @ squares)  # the diagonal of O g O g
        total = products.sum(axis=1, keepdims=True)
        traces = (g + e**2 * g * products) @ D.T - e * total * c
        return traces[:, None], (g[:, None] ** 2 * D) @ D.T + total[..., None] * np.outer(c, c)

    def compute_resolvent(
        self, loads: Array, task_penalty: Array, shared_penalty: Array
    ) -> EigenbasisResolvent:
        diagonal = loads[0, 0] @ self.diagonals + compute_ridge(task_penalty, shared_penalty).item()
        coupling = loads[0, 0] @ self.coefficients or _MIN_RELATIVE_COUPLING * loads[0, 0] @ np.abs(
            self.coefficients
        )
        matrix = coupling * self.off_diagonal
        np.fill_diagonal(matrix, diagonal)
        G = invert_positive_definite(matrix)[None]
        return EigenbasisResolvent(self, G[:, :0], G, G, diagonal / coupling)

    def compute_quadratic_forms(self, w: Array) -> Array:
        w = w[..., None, :, :]
        off_diagonal_forms = w @ self.off_diagonal @ w.mT
        return (
            w * self.diagonals[:, None] @ w.mT
            + self.coefficients[:, None, None] * off_diagonal_forms
        )


@dataclass(frozen=True)
class EigenbasisResolvent(DenseResolvent):
    """The resolvent of an `EigenbasisAlgebra`, whose traces take O(p^2) operations."""

    algebra: EigenbasisAlgebra  # type: ignore[assignment]
    scaled_diagonal: Array  # D / e

    @cached_property
    def _product_diagonals(self) -> Array:
        """The diagonal of Sigma_j G, [label, p]."""
        algebra, (G,) = self.algebra, self.diagonal_blocks
        OG = np.vecdot(algebra.off_diagonal, G)
        return algebra.diagonals * G.diagonal() + np.outer(algebra.coefficients, OG)

    @cached_property
    def traces(self) -> Array:
        return self._product_diagonals.sum(axis=1)[None, None]

    @cached_property
    def second_traces(self) -> Array:
        # Off the diagonal, Sigma_j G = diag(`row_factors[j]`) G.
        algebra, (G,) = self.algebra, self.diagonal_blocks
        row_factors = algebra.diagonals - np.outer(algebra.coefficients, self.scaled_diagonal)
        squares = np.square(G)
        np.fill_diagonal(squares, 0)
        diagonals = self._product_diagonals
        return (diagonals @ diagonals.T + row_factors @ squares @ row_factors.T)[None]
