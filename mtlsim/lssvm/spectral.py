"""Scatter matrices that are diagonalised once, so that each penalty costs only matrix products.

As in `solver`, W_i is task i's q x q scatter matrix, alpha is the task penalty, a0 is the shared
penalty and G is the resolvent. With the shrinkage F_i = alpha (W_i + alpha I)^-1 and with M = a0
I + sum_i W_i F_i, the blocks of G are

    G_il = F_i M^-1 F_l + [i = l] F_i / alpha

This leaves one q x q system, for the shared weights w_0, whatever the task count. V holds r
eigenvectors as rows, and j indexes right-hand sides. With the scales of `penalties`, F_i has its
own alpha_i, and the loss weight omega_i multiplies task i's terms in the system for w_0.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.linalg import add_to_diagonal, multiply_flattened
from mtlsim.lssvm.linear_systems import LinearSystems
from mtlsim.lssvm.penalties import Penalties

# Above this ratio of largest to smallest eigenvalue, `apply_shrinkage` guards against cancellation.
_MAX_CONDITION = 1e5


@dataclass(frozen=True)
class Spectrum:
    """The eigendecomposition of one scatter matrix W.

    Every direction orthogonal to `eigenvectors` has the eigenvalue `complement_eigenvalue`.
    """

    eigenvalues: Array  # [..., eigenvector]
    # Orthonormal rows, [..., eigenvector, coordinate]; None if they are the coordinate axes.
    eigenvectors: Array | None
    complement_eigenvalue: float = 0.0

    def compute_matrix_function(
        self, scalar_function: Callable[[Array, Array], Array], penalties: Array
    ) -> tuple[Array, Array]:
        """Apply `scalar_function`(eigenvalue, penalty) to this matrix, for each of `penalties`.

        The result is diag(diagonal) + V' diag(coefficients) V, where V is `self.eigenvectors`.
        Return the diagonal [..., penalty, coordinate], whose last axis has length 1 if it is
        constant, and the coefficients [..., penalty, eigenvector].
        """
        alpha = penalties[:, None]
        function_values = scalar_function(self.eigenvalues[..., None, :], alpha)
        if self.eigenvectors is None:
            return function_values, function_values[..., :0]
        if self.eigenvectors.shape[-2] == self.eigenvectors.shape[-1]:
            return np.zeros_like(alpha), function_values
        diagonal = scalar_function(np.array(self.complement_eigenvalue), alpha)
        return diagonal, function_values - diagonal

    def apply_shrinkage(self, penalties: Array, vectors: Array) -> Array:
        """Return alpha (W + alpha I)^-1 v, where W is this scatter matrix.

        alpha ranges over `penalties`, and v over `vectors` [..., penalty or 1, vector, coordinate].
        """
        diagonal, coefficients = self.compute_matrix_function(
            lambda eigenvalue, alpha: alpha / (eigenvalue + alpha), penalties
        )
        if self.eigenvectors is None:
            return diagonal[..., None, :] * vectors
        coordinates = self.to_eigenbasis(vectors)
        if (is_ill_conditioned := self._is_ill_conditioned).any():
            # The result is a diagonal term plus a low-rank term, which nearly cancel along an
            # eigenvector with a very large eigenvalue. So scale the components of `vectors` inside
            # and outside the span of the eigenvectors separately, and project twice to remove
            # rounding error.
            complement = vectors - self.from_eigenbasis(coordinates)
            complement -= self.from_eigenbasis(self.to_eigenbasis(complement))
            vectors = np.where(is_ill_conditioned[..., None], complement, vectors)
            shrinkage = penalties[:, None] / (self.eigenvalues[..., None, :] + penalties[:, None])
            coefficients = np.where(is_ill_conditioned, shrinkage, coefficients)
        shrunk = self.from_eigenbasis(coefficients[..., None, :] * coordinates)
        if diagonal.any():
            shrunk += diagonal[..., None, :] * vectors
        return shrunk

    def apply_shrinkage_in_range(self, penalties: Array, vectors: Array) -> Array:
        """Return `apply_shrinkage(penalties, vectors)` for `vectors` in the range of this matrix.

        Their components in its null space are rounding errors. Those are dropped, because a ridge
        solution divides them by the penalty.
        """
        alpha, values = penalties[:, None], self.eigenvalues[..., None, :]
        shrinkage = np.where(values > 0, alpha / (values + alpha), 0)
        return self.from_eigenbasis(shrinkage[..., None, :] * self.to_eigenbasis(vectors))

    @cached_property
    def _is_ill_conditioned(self) -> NDArray[np.bool]:
        """Whether the largest eigenvalue exceeds `_MAX_CONDITION` times the smallest.

        The shape is [..., 1, 1].
        """
        values = self.eigenvalues[..., None, None, :]
        return values.max(axis=-1, initial=0) > _MAX_CONDITION * values.min(axis=-1, initial=np.inf)

    def to_eigenbasis(self, vectors: Array) -> Array:
        """Return the components [..., eigenvector] of `vectors` along the eigenvectors."""
        if self.eigenvectors is None:
            return vectors
        return multiply_flattened(vectors, self.eigenvectors.mT)

    def from_eigenbasis(self, vectors: Array) -> Array:
        """Return the combinations of the eigenvectors with the components in `vectors`."""
        if self.eigenvectors is None:
            return vectors
        return multiply_flattened(vectors, self.eigenvectors)


@dataclass(frozen=True)
class SpectralScatters:
    """Linear solves with the tasks' q x q scatter matrices, from their eigendecompositions.

    Implements the `solver.Scatters` protocol, with one entry of `spectra` per task.
    """

    spectra: list[Spectrum]
    q: int
    # If False, solve by LU factorisation, which is slower but accurate to rounding error.
    use_conjugate_gradient: bool = True
    # Whether each right-hand side is a combination of its task's centred rows, as X' y is.
    has_right_hand_sides_in_range: bool = False

    def apply_resolvent(
        self, penalties: Penalties, vectors: Array, task_indices: IntegerArray
    ) -> Array:
        boundaries = np.searchsorted(task_indices, np.arange(len(self.spectra) + 1))
        task_slices = [slice(start, stop) for start, stop in pairwise(boundaries)]
        f = [
            self._shrink_right_hand_sides(task, penalties.task[task], vectors[..., task_slice, :])
            for task, task_slice in enumerate(task_slices)
        ]
        weighted = [penalties.apply_loss_weight(task, values) for task, values in enumerate(f)]
        resolved = self._shrink_shared_weights(penalties, np.concatenate(weighted, axis=-2))
        for task, task_slice in enumerate(task_slices):
            resolved[..., task, :, task_slice, :] += f[task] / penalties.task[task, :, None, None]
        return resolved

    def solve_stacked(self, penalties: Penalties, vectors: Array) -> Array:
        f = np.stack(
            [
                self._shrink_right_hand_sides(task, penalties.task[task], vectors[..., task, :])
                for task in range(len(self.spectra))
            ],
            axis=-4,
        )
        rhs = np.einsum("i,...ipvq->...pvq", penalties.loss_weights, f)
        resolved = self._shrink_shared_weights(penalties, rhs)
        f /= penalties.task[..., None, None]
        resolved += f
        return resolved

    def solve_weights(self, penalties: Penalties, d: Array, inverse_rho: Array, dy: Array) -> Array:
        """Return the trained weights of every task, in time linear in the task count.

        The result is [..., task, pair, variant, coordinate], for each (lambda, gamma) pair and
        variant (value of beta). For task i, `d` [..., variant, task, coordinate] is the difference
        between its class means, `inverse_rho` [task] is the sum of its inverse class sizes, and
        `dy` [pair, variant, task] is the difference between its two labels.

        Let alpha be the task penalty, W_i the scatter matrix, F_i = alpha (W_i + alpha I)^-1,
        f_i = F_i d_i, M = a0 I + sum_i W_i F_i and
        1 / c_i = inverse_rho_i + d_i . f_i / alpha. The shared weights w_0 and the task weights w_i
        are then given by

            (M + sum_i c_i f_i f_i') w_0 = sum_i c_i dy_i f_i
            a_i = c_i (dy_i - f_i . w_0),     w_i = F_i w_0 + a_i f_i / alpha
        """
        indexed_spectra = list(enumerate(self.spectra))
        alpha, omega = penalties.task.T[:, None].copy(), penalties.loss_weights
        d = d[..., None, :, :, :]
        f = np.stack(
            [
                spectrum.apply_shrinkage(penalties.task[i], d[..., i, :])
                for i, spectrum in indexed_spectra
            ],
            axis=-2,
        )
        c = 1 / (inverse_rho + np.vecdot(d, f) / alpha)
        shared_weights = self._solve_shared_weights(
            penalties, np.vecmat(omega * c * dy, f), np.sqrt(omega * c)[..., None] * f
        )
        f *= (c * (dy - np.vecdot(f, shared_weights[..., None, :])) / alpha)[..., None]
        weights = np.empty(
            (*shared_weights.shape[:-3], len(indexed_spectra), *shared_weights.shape[-3:])
        )
        for i, spectrum in indexed_spectra:
            np.add(
                f[..., i, :],
                spectrum.apply_shrinkage(penalties.task[i], shared_weights),
                out=weights[..., i, :, :, :],
            )
        return weights

    def solve_contrast_weights(
        self, penalties: Penalties, contrasts: Array, targets: Array
    ) -> Array:
        """Return `solve_weights` for several contrasts of each task's class means.

        `contrasts` [..., variant, task, contrast, coordinate] replaces d, and `targets` [..., pair
        or 1, variant or 1, task, contrast, score] replaces dy. Each 1 / c_i is then a matrix, with
        the identity for inverse_rho. The result is [..., task, pair, variant, score, coordinate].
        """
        d, alpha = contrasts[..., None, :, :, :, :], penalties.task.T[:, None, :, None, None]
        f = np.stack(
            [
                self._shrink_variants(i, penalties, d[..., i, :, :])
                for i in range(len(self.spectra))
            ],
            axis=-3,
        )
        # Whiten by the root of omega_i c_i, so that the sums over tasks are plain matrix products.
        omega = penalties.loss_weights[:, None, None]
        root = np.linalg.inv(np.linalg.cholesky(add_to_diagonal(d @ f.mT / alpha, 1.0) / omega))
        f, targets = root @ f, root @ targets
        updates = f.reshape(*f.shape[:-3], -1, self.q)
        rhs = targets.reshape(*updates.shape[:-1], -1).mT @ updates
        shared_weights = np.stack(
            [self._solve_shared_weights(penalties, b, updates) for b in np.unstack(rhs, axis=-2)],
            axis=-2,
        )
        residuals = (targets - f @ shared_weights[..., None, :, :].mT) / (omega * alpha)
        weights = np.moveaxis(residuals, -3, -5).mT @ np.moveaxis(f, -3, -5)
        for i in range(len(self.spectra)):
            weights[..., i, :, :, :, :] += self._shrink_variants(i, penalties, shared_weights)
        return weights

    def _shrink_variants(self, task: int, penalties: Penalties, vectors: Array) -> Array:
        """Return F v for `task`, and `vectors` [..., pair or 1, variant, vector, coordinate]."""
        merged = vectors.reshape(*vectors.shape[:-3], -1, self.q)
        shrunk = self.spectra[task].apply_shrinkage(penalties.task[task], merged)
        return shrunk.reshape(*shrunk.shape[:-2], *vectors.shape[-3:])

    def solve_ridge(self, task: int, penalties: Array, vectors: Array) -> Array:
        solutions = self._shrink_right_hand_sides(task, penalties, vectors)
        solutions *= 1 / penalties[:, None, None]
        return solutions

    def _shrink_right_hand_sides(self, task: int, penalties: Array, vectors: Array) -> Array:
        """Return F v [..., penalty, vector, coordinate], for the shrinkage F of `task`."""
        spectrum = self.spectra[task]
        if self.has_right_hand_sides_in_range:
            return spectrum.apply_shrinkage_in_range(penalties, vectors[..., None, :, :])
        return spectrum.apply_shrinkage(penalties, vectors[..., None, :, :])

    def _shrink_shared_weights(self, penalties: Penalties, rhs: Array) -> Array:
        """Return F_i M^-1 `rhs` for every task i, as [..., task, pair, vector, coordinate]."""
        no_updates = np.empty((*rhs.shape[:-1], 0, self.q))
        shared_weights = self._solve_shared_weights(penalties, rhs, no_updates)
        return np.stack(
            [
                spectrum.apply_shrinkage(alpha, shared_weights)
                for spectrum, alpha in zip(self.spectra, penalties.task, strict=True)
            ],
            axis=-4,
        )

    def _solve_shared_weights(
        self, penalties: Penalties, rhs: Array, low_rank_updates: Array
    ) -> Array:
        """Solve (M + S'S) w_0 = `rhs` for w_0, the weight vector that the tasks share.

        M is a0 I plus the sum of alpha W (W + alpha I)^-1 over the tasks' scatter
        matrices W, each times its loss weight. `rhs` is
        [..., (lambda, gamma) pair, right-hand side, coordinate]. S is `low_rank_updates`, which
        also has a task axis before the last.
        """
        terms = [
            spectrum.compute_matrix_function(
                lambda eigenvalue, alpha: alpha * eigenvalue / (eigenvalue + alpha), task_penalty
            )
            for spectrum, task_penalty in zip(self.spectra, penalties.task, strict=True)
        ]
        diagonals, low_rank_terms = (
            [penalties.apply_loss_weight(task, values) for task, values in enumerate(task_values)]
            for task_values in zip(*terms, strict=True)
        )
        diagonal = np.zeros((*rhs.shape[:-2], self.q))
        diagonal += sum(diagonals, penalties.shared[:, None])
        coefficients = np.concatenate(low_rank_terms, axis=-1)
        systems = LinearSystems.from_arrays(
            diagonal, coefficients, self._stacked_eigenvectors, low_rank_updates
        )
        solution = systems.solve(rhs, self.use_conjugate_gradient)
        if self.use_conjugate_gradient and len(penalties.refined_pairs):
            return systems.refine_solution(solution, rhs, penalties.refined_pairs)
        return solution

    @cached_property
    def _stacked_eigenvectors(self) -> Array:
        """The concatenated eigenvectors of the tasks, [..., eigenvector, coordinate].

        A task whose eigenvectors are the coordinate axes contributes none.
        """
        empty = np.empty((*self.spectra[0].eigenvalues.shape[:-1], 0, self.q))
        vectors = [
            spectrum.eigenvectors for spectrum in self.spectra if spectrum.eigenvectors is not None
        ]
        return np.concatenate([empty, *vectors], axis=-2)
