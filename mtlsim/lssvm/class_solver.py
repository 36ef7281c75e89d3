"""The normal equations of `solver`'s objective for any number of classes, and for noisy labels.

Each score is trained on the targets +1 for its class and -1 for the rest. A task's centred rows
split into their deviations from the true class means, with the scatter matrix W_i, and r = m - 1
orthonormal contrasts D_i of the m class means. The centred targets split likewise into deviations,
whose product with the rows is h_i, and contrasts T_i. With the resolvent G of `solver`, and with U
the matrix whose columns are e_i kron D_i,

    a = (I + U' G U)^-1 (T - U' G h),     w = G h + G U a

Only D_i differs between variants, and h is zero without label noise. The centred targets sum to
zero over the classes, and so do the weights: only the first m - 1 scores are solved for.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mtlsim.core.arrays import Array
from mtlsim.core.linalg import add_to_diagonal, multiply_flattened
from mtlsim.lssvm.penalties import Penalties
from mtlsim.lssvm.regression_solver import RegressionSolver
from mtlsim.lssvm.right_hand_sides import RightHandSideBasis
from mtlsim.lssvm.solver import Scatters
from mtlsim.lssvm.spectral import SpectralScatters
from mtlsim.problem import Hyperparameters
from mtlsim.problem.class_fits import ClassFits
from mtlsim.problem.fits import Fits


@dataclass(frozen=True)
class ClassSolver:
    """One training sample with general labels, factorised once for any (lambda, gamma) pairs.

    Its methods are those of `Solver`. They return `Fits` for two classes, and else `ClassFits`.
    """

    scatters: Scatters
    # D, [..., variant, task, contrast, coordinate]. With a single variant there are no contrasts:
    # `scatters` and `cross_products` are then centred on the task means instead.
    contrasts: Array
    contrast_targets: Array  # T, [..., task, contrast, score]
    cross_products: Array | None  # h, [..., score, task, coordinate]; None if it is zero
    task_means: Array  # each task's mean row, [..., variant, task, coordinate]
    target_means: Array  # [..., score, task]
    p: int  # the feature count, which scales the penalties
    basis: Array | None  # of the coordinates, [..., coordinate, feature]; None for the features
    centred_labels: bool = False  # whether intercepts exclude each task's mean targets

    def with_centred_labels(self) -> Self:
        return replace(self, centred_labels=True)

    def solve(self, pairs: Hyperparameters) -> Fits | ClassFits:
        """Train every variant at each of `pairs`."""
        variant_count, task_count, contrast_count, _ = self.contrasts.shape[-4:]
        penalties = Penalties.from_pairs(pairs, task_count, self.p)
        targets, within = self.contrast_targets[..., None, None, :, :, :], None
        if self._within_solver is not None:
            within = np.moveaxis(self._within_solver.solve(pairs).coordinates, -2, -4)
            if not contrast_count:
                return self._build_fits(within[..., None, :, :])
            by_pair = within.swapaxes(-3, -4)[..., None, :, :, :]
            targets = targets - self.contrasts[..., None, :, :, :, :] @ by_pair.mT
        if isinstance(self.scatters, SpectralScatters) and (
            variant_count <= task_count
            or variant_count * contrast_count <= len(self._contrast_basis.task_indices)
        ):
            weights = self.scatters.solve_contrast_weights(penalties, self.contrasts, targets)
            if within is not None:
                weights += within[..., None, :, :]
            return self._build_fits(weights)
        basis = self._contrast_basis
        vectors = self.scatters.apply_resolvent(penalties, basis.vectors, basis.task_indices)
        form_rows = [
            multiply_flattened(vectors[..., task, :, :, :], task_vectors.mT).mT
            for task, (task_vectors, _) in enumerate(basis.iter_tasks())
        ]
        # Merge the contrast and task axes, in that order, into the columns of U.
        shape = (*basis.vectors.shape[:-2], variant_count, contrast_count * task_count, -1)
        coefficients = _solve_coefficients(
            np.concatenate(form_rows, axis=-2),
            basis.coefficients.mT.reshape(shape),
            targets.swapaxes(-2, -3).reshape(*targets.shape[:-3], -1, targets.shape[-1]),
        )
        return self._build_fits(
            *_append_within(vectors, coefficients[..., None, :, :, :, :], within)
        )

    def solve_single_task(self, penalties: Array) -> Fits | ClassFits:
        """Fit ridge regression to each task separately, with the `penalties` [variant, task]."""
        weights = []
        for task, task_penalties in enumerate(penalties.T):
            distinct, indices = np.unique(task_penalties, return_inverse=True)
            vectors, coefficients = self._solve_ridge(task, distinct)
            selected = coefficients[..., indices, np.arange(len(indices)), :, :]
            weights.append(selected @ vectors[..., indices, :, :])
        return self._build_fits(np.stack(weights, axis=-4)[..., None, :, :, :])

    def solve_matched_single_task(self, pairs: Hyperparameters) -> Fits | ClassFits:
        """Train each task at each of `pairs` as if the others had no samples."""
        penalties = pairs.compute_matched_penalties(self.task_means.shape[-2], self.p)
        solutions = [self._solve_ridge(task, values) for task, values in enumerate(penalties)]
        max_rank = max(vectors.shape[-2] for vectors, _ in solutions)
        return self._build_fits(
            np.stack([_pad_axis(vectors, -2, max_rank) for vectors, _ in solutions], axis=-4),
            np.stack([_pad_axis(values, -1, max_rank) for _, values in solutions], axis=-5),
        )

    def _solve_ridge(self, task: int, penalties: Array) -> tuple[Array, Array]:
        """Return the ridge weights of `task` alone, as the two factors of a product.

        They are vectors [..., penalty, j, coordinate], and their coefficients [..., penalty,
        variant, score, j].
        """
        variant_count, _, contrast_count, _ = self.contrasts.shape[-4:]
        targets, within = self.contrast_targets[..., None, None, task, :, :], None
        if (solver := self._within_solver) is not None:
            within = solver.scatters.solve_ridge(
                task, penalties, solver.cross_products[..., task, :]
            )
            if not contrast_count:
                no_coefficients = np.empty((*within.shape[:-2], 1, within.shape[-2], 0))
                return _append_within(within[..., :0, :], no_coefficients, within)
            targets = (
                targets - self.contrasts[..., None, :, task, :, :] @ within[..., None, :, :].mT
            )
        basis_vectors, basis_coefficients = self._task_bases[task]
        vectors = self.scatters.solve_ridge(task, penalties, basis_vectors)
        shape = (*basis_coefficients.shape[:-3], variant_count, contrast_count, -1)
        coefficients = _solve_coefficients(
            multiply_flattened(vectors, basis_vectors.mT),
            basis_coefficients.reshape(shape),
            targets,
        )
        return _append_within(vectors, coefficients, within)

    @cached_property
    def _within_solver(self) -> RegressionSolver | None:
        """The solver for G h, with one variant for each score, or None if h is zero."""
        if self.cross_products is None:
            return None
        zeros = np.zeros_like(self.cross_products)
        return RegressionSolver.from_cross_products(
            self.scatters, self.cross_products, zeros, zeros[..., 0], self.p, None
        )

    @cached_property
    def _contrast_basis(self) -> RightHandSideBasis:
        """A basis whose variant axis has the index variant * contrast_count + contrast."""
        *batch_shape, _, task_count, _, q = self.contrasts.shape
        by_contrast = self.contrasts.swapaxes(-2, -3).reshape(*batch_shape, -1, task_count, q)
        return RightHandSideBasis.from_vectors(by_contrast)

    @cached_property
    def _task_bases(self) -> list[tuple[Array, Array]]:
        return list(self._contrast_basis.iter_tasks())

    def _build_fits(self, vectors: Array, coefficients: Array | None = None) -> Fits | ClassFits:
        """Return the classifiers of all scores, with the least-squares intercepts.

        `vectors` is [..., task, pair, variant, score, coordinate]. If `coefficients` [..., task or
        1, pair, variant, score, j] combines them, it is [..., task, pair, j, coordinate] instead.
        """
        if coefficients is None:
            fits = Fits.from_combinations(_complete_scores(vectors), None, self.basis)
        else:
            fits = Fits.from_combinations(vectors, _complete_scores(coefficients), self.basis)
        variant_count, solved_count = self.task_means.shape[-3], self.target_means.shape[-2]
        score_count = 1 if solved_count == 1 else solved_count + 1
        intercepts = -fits.compute_dot_products(np.repeat(self.task_means, score_count, axis=-3))
        if not self.centred_labels:
            # A row's targets sum to 2 - score_count, unless there is a single score.
            last_mean = 2 - score_count - self.target_means.sum(axis=-2, keepdims=True)
            means = np.concatenate([self.target_means, last_mean], axis=-2)[..., :score_count, :]
            intercepts += np.concatenate([means] * variant_count, axis=-2)[..., None, :, :]
        fits = replace(fits, intercepts=intercepts)
        return fits if score_count == 1 else ClassFits(fits, score_count)


def _solve_coefficients(form: Array, contrasts: Array, targets: Array) -> Array:
    """Return U a in a basis B of the columns of U, as [..., pair, variant, score, j].

    `form` [..., pair, j, j] is B' G B, and `contrasts` [..., variant, contrast, j] is U' in that
    basis. `targets` [..., pair or 1, variant or 1, contrast, score] is T - U' G h.
    """
    contrasts = contrasts[..., None, :, :, :]
    system = add_to_diagonal(contrasts @ form[..., None, :, :] @ contrasts.mT, 1.0)
    return np.linalg.solve(system, targets).mT @ contrasts


def _append_within(
    vectors: Array, coefficients: Array, within: Array | None
) -> tuple[Array, Array]:
    """Return the factors of `coefficients @ vectors` plus each score's vector in `within`."""
    if within is None:
        return vectors, coefficients
    score_count = within.shape[-2]
    identity = np.broadcast_to(np.eye(score_count), (*coefficients.shape[:-1], score_count))
    return (
        np.concatenate([vectors, within], axis=-2),
        np.concatenate([coefficients, identity], axis=-1),
    )


def _complete_scores(values: Array) -> Array:
    """Return `values` [..., variant, score, j] with the last class's score, and two axes merged.

    The result is [..., variant * score, j]. Two classes keep their single score.
    """
    if values.shape[-2] > 1:
        values = np.concatenate([values, -values.sum(axis=-2, keepdims=True)], axis=-2)
    return values.reshape(*values.shape[:-3], -1, values.shape[-1])


def _pad_axis(values: Array, axis: int, length: int) -> Array:
    """Return `values` with zeros appended along `axis`, up to `length`."""
    widths = [(0, 0)] * values.ndim
    widths[axis] = (0, length - values.shape[axis])
    return np.pad(values, widths)
