"""The normal equations of `solver`'s objective for real targets.

W_i is task i's centred scatter matrix, and h_i is its centred X' y. With the resolvent G of
`solver`, the stacked weights are w = G h. The task relatedness beta changes only h, so one
factorisation serves every beta, lambda and gamma.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mtlsim.core.arrays import Array
from mtlsim.lssvm.penalties import Penalties
from mtlsim.lssvm.right_hand_sides import RightHandSideBasis
from mtlsim.lssvm.solver import Scatters
from mtlsim.lssvm.spectral import SpectralScatters
from mtlsim.lssvm.tridiagonal import TridiagonalScatters
from mtlsim.problem import Hyperparameters
from mtlsim.problem.fits import Fits


@dataclass(frozen=True)
class RegressionSolver:
    """One training sample with real targets, factorised once for any (lambda, gamma) pairs.

    Its methods are those of `Solver`. A variant is one value of beta.
    """

    scatters: Scatters
    cross_products: Array  # the centred X' y, [..., variant, task, coordinate]
    task_means: Array  # each task's mean row, [..., variant, task, coordinate]
    target_means: Array  # [..., variant, task]
    p: int  # the feature count, which scales the penalties
    basis: Array | None  # of the coordinates, [..., coordinate, feature]; None for the features

    @classmethod
    def from_cross_products(
        cls,
        scatters: Scatters,
        cross_products: Array,
        task_means: Array,
        target_means: Array,
        p: int,
        basis: Array | None,
    ) -> Self:
        """Return a solver that relies on `cross_products` being in the range of `scatters`."""
        if isinstance(scatters, SpectralScatters | TridiagonalScatters):
            scatters = replace(scatters, has_right_hand_sides_in_range=True)
        return cls(scatters, cross_products, task_means, target_means, p, basis)

    def with_centred_labels(self) -> Self:
        """Return this solver, as only class labels are centred."""
        return self

    def solve(self, pairs: Hyperparameters) -> Fits:
        """Train every variant at each of `pairs`."""
        variant_count, task_count, _ = self.cross_products.shape[-3:]
        penalties = Penalties.from_pairs(pairs, task_count, self.p)
        if variant_count <= task_count or variant_count <= len(self._product_basis.task_indices):
            return self._build_fits(self.scatters.solve_stacked(penalties, self.cross_products))
        basis = self._product_basis
        vectors = self.scatters.apply_resolvent(penalties, basis.vectors, basis.task_indices)
        coefficients = basis.coefficients.sum(axis=-1)[..., None, None, :, :]
        shape = (*coefficients.shape[:-3], len(pairs), *coefficients.shape[-2:])
        return self._build_fits(vectors, np.broadcast_to(coefficients, shape))

    def solve_single_task(self, penalties: Array) -> Fits:
        """Fit ridge regression to each task separately, with the `penalties` [variant, task]."""
        *batch_shape, variant_count, task_count, q = self.cross_products.shape
        weights = np.empty((*batch_shape, task_count, 1, variant_count, q))
        for task, task_penalties in enumerate(penalties.T):
            for penalty in set(task_penalties):
                is_selected = task_penalties == penalty
                products = self.cross_products[..., task, :].compress(is_selected, axis=-2)
                solutions = self.scatters.solve_ridge(task, np.array([penalty]), products)
                weights[..., task, :, :, :][..., is_selected, :] = solutions
        return self._build_fits(weights)

    def solve_matched_single_task(self, pairs: Hyperparameters) -> Fits:
        """Train each task at each of `pairs` as if the others had no samples."""
        *batch_shape, variant_count, task_count, q = self.cross_products.shape
        penalties = pairs.compute_matched_penalties(task_count, self.p)
        shape, max_rank = (*batch_shape, task_count, len(pairs)), self._product_basis.max_rank
        solutions = np.zeros((*shape, max_rank, q))
        coefficients = np.zeros((*shape, variant_count, max_rank))
        for task, (vectors, task_coefficients) in enumerate(self._product_basis.iter_tasks()):
            rank = vectors.shape[-2]
            solutions[..., task, :, :rank, :] = self.scatters.solve_ridge(
                task, penalties[task], vectors
            )
            coefficients[..., task, :, :, :rank] = task_coefficients
        return self._build_fits(solutions, coefficients)

    @cached_property
    def _product_basis(self) -> RightHandSideBasis:
        return RightHandSideBasis.from_vectors(self.cross_products)

    def _build_fits(self, vectors: Array, coefficients: Array | None = None) -> Fits:
        """Return `Fits.from_combinations` with the least-squares intercepts."""
        fits = Fits.from_combinations(vectors, coefficients, self.basis)
        mean_scores = fits.compute_dot_products(self.task_means)
        return replace(fits, intercepts=self.target_means[..., None, :, :] - mean_scores)
