"""The normal equations of the multi-task LS-SVM, independent of the algorithm that solves them.

Task i has rows X_i, labels y_i, weights w_i and intercept b_i, and w_0 is the shared weight vector.
With the task penalty alpha and the shared penalty a0, the objective is

    sum_i |y_i - X_i w_i - b_i|^2 + a0 |w_0|^2 + alpha sum_i |w_i - w_0|^2

Eliminating w_0 leaves a penalty R kron I on the w_i. Task i enters through its within-class scatter
matrix W_i, the difference d_i between its class means, the gap dy_i between its two labels, and
rho_i = n_i1 n_i2 / n_i, from its class sizes. With the resolvent G = (blockdiag(W_i) + R kron
I)^-1, and with U the matrix whose columns are e_i kron d_i,

    a = (diag(1 / rho) + U' G U)^-1 dy,     w = G U a

Only d_i differs between variants, so G is applied once to each vector j of a basis of the d_i. That
takes time quadratic in the task count, so with many tasks `SpectralScatters.solve_weights` is used
instead. Vectors have q working coordinates, where q is at most the feature count p.
With one variant, W_i may be replaced by the total scatter matrix W_i + rho_i d_i d_i'. Then a is
rho dy, and one right-hand side is enough. `penalties` extends the objective to per-task scales.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.linalg import multiply_flattened
from mtlsim.lssvm.penalties import Penalties
from mtlsim.lssvm.right_hand_sides import RightHandSideBasis
from mtlsim.lssvm.spectral import SpectralScatters
from mtlsim.problem import DEFAULT_LABEL_GAP, Hyperparameters, compute_mean_labels
from mtlsim.problem.fits import Fits


class Scatters(Protocol):
    """Regularised linear solves with the tasks' within-class scatter matrices."""

    def apply_resolvent(
        self, penalties: Penalties, vectors: Array, task_indices: IntegerArray
    ) -> Array:
        """Apply the resolvent G, the inverse of all tasks' joint penalised scatter matrix.

        Each row of `vectors` [..., vector, coordinate] is placed in the block of its task, with
        zeros for the other tasks. `task_indices` [vector] gives those tasks, and is sorted.
        The row is first multiplied by its task's loss weight in `penalties`. The result is
        [..., task, (lambda, gamma) pair, vector, coordinate].
        """

    def solve_stacked(self, penalties: Penalties, vectors: Array) -> Array:
        """Return `apply_resolvent` for `vectors` [..., vector, task, coordinate] of all tasks."""

    def solve_ridge(self, task: int, penalties: Array, vectors: Array) -> Array:
        """Return (W + penalty I)^-1 v, where W is the within-class scatter matrix of `task`.

        The result is [..., penalty, vector, coordinate], for each of `penalties` and each row v of
        `vectors` [..., vector, coordinate].
        """


@dataclass(frozen=True)
class Solver:
    """One training sample, factorised once and then solved for any (lambda, gamma) pairs."""

    scatters: Scatters
    # The difference of each task's class means, [..., variant (value of beta), task, coordinate].
    mean_differences: Array
    task_means: Array  # each task's mean row, [..., variant, task, coordinate]
    counts: IntegerArray  # [task, label]
    # The original feature count, which scales the ridge penalties even if the data is stored in a
    # basis with fewer coordinates.
    p: int
    # The orthonormal basis in which the means and scatter matrices are expressed,
    # [..., coordinate, feature]; None if they are in the original feature coordinates.
    basis: Array | None
    centred_labels: bool = False  # whether intercepts exclude each task's mean label
    # Whether `scatters` already includes rho_i d_i d_i', which is possible if there is one variant.
    has_total_scatters: bool = False

    @classmethod
    def from_class_means(
        cls,
        scatters: Scatters,
        class_means: Array,
        counts: IntegerArray,
        p: int,
        basis: Array | None,
    ) -> Self:
        """Build a solver from a sample's `scatters`, `class_means` and class sizes `counts`.

        `class_means` is [..., variant (value of beta), task, label, feature], and `p` is the
        feature count. `basis`, unless None, holds as rows the basis in which `scatters` is
        expressed.
        """
        mean_differences: Array = class_means[..., 0, :] - class_means[..., 1, :]
        task_means: Array = np.vecmat(counts / counts.sum(axis=1, keepdims=True), class_means)
        if basis is not None:
            mean_differences = multiply_flattened(mean_differences, basis.mT)
            task_means = multiply_flattened(task_means, basis.mT)
        return cls(scatters, mean_differences, task_means, counts, p, basis)

    def with_centred_labels(self) -> Self:
        return replace(self, centred_labels=True)

    def solve(self, pairs: Hyperparameters, label_gaps: Array | float = DEFAULT_LABEL_GAP) -> Fits:
        """Train the classifiers of every variant (value of beta) at each of `pairs`.

        `pairs` must be a subset of those for which the solver was prepared.

        Parameters
        ----------
        pairs : Hyperparameters
            The values of lambda and gamma.
        label_gaps : float or ndarray
            The difference between each task's two labels, which are `label_gaps / 2` and
            `-label_gaps / 2`. It broadcasts to (pairs, variants, tasks).

        Returns
        -------
        Fits

        Examples
        --------
        >>> solver = lssvm.prepare(sample, pairs)
        >>> np.allclose(solver.solve(pairs, 4.0).weights, 2 * solver.solve(pairs).weights)
        True
        """
        variant_count, task_count, _ = self.mean_differences.shape[-3:]
        dy = np.broadcast_to(label_gaps, (len(pairs), variant_count, task_count))
        penalties = Penalties.from_pairs(pairs, task_count, self.p)
        if self.has_total_scatters and not np.ndim(label_gaps):
            rhs = self.mean_differences * (label_gaps / self._inverse_rho)[:, None]
            return self._build_fits(self.scatters.solve_stacked(penalties, rhs), dy)
        if isinstance(self.scatters, SpectralScatters) and (
            variant_count <= task_count or variant_count <= len(self._difference_basis.task_indices)
        ):
            weights = self.scatters.solve_weights(
                penalties, self.mean_differences, self._inverse_rho, dy
            )
            return self._build_fits(weights, dy)
        difference_basis = self._difference_basis
        vectors = self.scatters.apply_resolvent(
            penalties, difference_basis.vectors, difference_basis.task_indices
        )
        if self.has_total_scatters:
            return self._build_fits(vectors, dy, (dy / self._inverse_rho)[None])
        form_rows = [
            np.vecdot(vectors[..., task, :, :, :], difference_basis.vectors[..., j, None, None, :])
            for j, task in enumerate(difference_basis.task_indices)
        ]
        coefficients = difference_basis.coefficients[..., None, :, :, :]
        system = coefficients.mT @ np.stack(form_rows, axis=-2)[..., None, :, :] @ coefficients
        a = np.linalg.solve(system + np.diag(self._inverse_rho), dy[..., None])
        return self._build_fits(vectors, dy, np.matvec(coefficients, a[..., 0])[..., None, :, :, :])

    def solve_single_task(self, penalties: Array) -> Fits:
        """Fit ridge regression to each task separately.

        `penalties` is [variant (value of beta), task]. No (lambda, gamma) pair is involved, so the
        pair axis of the result has length 1.
        """
        *batch_shape, variant_count, task_count, q = self.mean_differences.shape
        weights = np.empty((*batch_shape, task_count, 1, variant_count, q))
        for task, task_penalties in enumerate(penalties.T):
            for penalty in set(task_penalties):
                d = self.mean_differences[..., task, :].compress(task_penalties == penalty, axis=-2)
                solutions = self.scatters.solve_ridge(task, np.array([penalty]), d)[..., 0, :, :]
                a = self._compute_single_task_scale(task, np.vecdot(d, solutions))
                weights[..., task, 0, :, :][..., task_penalties == penalty, :] = (
                    a[..., None] * solutions
                )
        return self._build_fits(weights, DEFAULT_LABEL_GAP)

    def solve_matched_single_task(self, pairs: Hyperparameters) -> Fits:
        """Train each task at each (lambda, gamma) in `pairs` as if the others had no samples."""
        difference_basis = self._difference_basis
        penalties = pairs.compute_matched_penalties(len(self.counts), self.p)
        *batch_shape, variant_count, task_count, q = self.mean_differences.shape
        shape, max_rank = (*batch_shape, task_count, len(pairs)), difference_basis.max_rank
        solutions = np.zeros((*shape, max_rank, q))
        coefficients = np.zeros((*shape, variant_count, max_rank))
        for task, (vectors, task_coefficients) in enumerate(difference_basis.iter_tasks()):
            rank = vectors.shape[-2]
            solutions[..., task, :, :rank, :] = task_solutions = self.scatters.solve_ridge(
                task, penalties[task], vectors
            )
            quadratic_forms = np.vecdot(
                task_coefficients @ multiply_flattened(task_solutions, vectors.mT),
                task_coefficients,
            )
            a = self._compute_single_task_scale(task, quadratic_forms)
            coefficients[..., task, :, :, :rank] = a[..., None] * task_coefficients
        return self._build_fits(solutions, DEFAULT_LABEL_GAP, coefficients)

    def _compute_single_task_scale(self, task: int, quadratic_forms: Array) -> Array:
        """Return the coefficient a of `task` alone, from the `quadratic_forms` d' G d."""
        update = np.zeros_like(quadratic_forms) if self.has_total_scatters else quadratic_forms
        return DEFAULT_LABEL_GAP / (self._inverse_rho[task] + update)

    @cached_property
    def _difference_basis(self) -> RightHandSideBasis:
        return RightHandSideBasis.from_vectors(self.mean_differences)

    @cached_property
    def _inverse_rho(self) -> Array:
        return (1 / self.counts).sum(axis=1)

    def _build_fits(
        self, vectors: Array, label_gaps: Array | float, coefficients: Array | None = None
    ) -> Fits:
        """Return `Fits.from_combinations` with the least-squares intercepts.

        `label_gaps` is the difference between each task's two labels.
        """
        fits = Fits.from_combinations(vectors, coefficients, self.basis)
        offset = 0 if self.centred_labels else compute_mean_labels(self.counts) * label_gaps / 2
        return replace(fits, intercepts=offset - fits.compute_dot_products(self.task_means))
