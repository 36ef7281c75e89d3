"""The implicit sampler, which draws each scatter matrix only along the directions that matter.

Each round solves with the undrawn part of every scatter matrix replaced by its mean, and then draws
that part along the resulting weights. Rounds stop when the undrawn part can no longer change the
weights. p is the feature count, and q is the dimension of the subspace drawn so far. alpha, a0, the
shrinkage F and the resolvent G are as in `lssvm.spectral`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.errors import InputError, NumericalError
from mtlsim.core.random_streams import StreamPurpose, make_rng
from mtlsim.lssvm import Solver
from mtlsim.lssvm.implicit.wishart import LazyWishart, SampledSubspace, pad_vectors
from mtlsim.lssvm.spectral import SpectralScatters
from mtlsim.problem import DEFAULT_LABEL_GAP, Hyperparameters, Population

MAX_TASK_DIRECTIONS = 400
MAX_DIRECTIONS = 8000
_DIRECTION_LIMIT_ADVICE = (
    "Some cells have almost no regularisation. Lower the largest gamma, raise the smallest lambda, "
    "or use sampler: dense."
)
# The sampler draws training data incrementally, and stops once the remaining data can change the
# trained weights by at most this fraction of their norm. The resulting error in the score
# statistics is of the order of this tolerance squared.
TOLERANCE = 1e-4
# A component of the weights below this fraction of their norm is treated as rounding error.
_ROUNDING_TOLERANCE = 1e-12
# The sampler draws a random scatter matrix a few directions at a time. The candidates are the
# singular vectors of the trained weights, projected off the directions already drawn. A candidate
# is skipped if its singular value is below this fraction of the largest.
_MIN_SINGULAR_VALUE_RATIO = 0.03

SolveTarget = Callable[[Solver, Array], Array]
"""A solve for which the sampler must be exact.

It maps a solver and the smallest eigenvalue of each task's scatter matrix to the trained weights
[grid cell, task, coordinate], each rescaled so that its norm is its sensitivity to undrawn data.
"""


def validate_no_scales(pairs: Hyperparameters) -> None:
    """Raise InputError if `pairs` has per-task scales, which the stopping rule does not cover."""
    if pairs.scales is not None:
        raise InputError(
            f"lambda_scale is {pairs.scales.lam.tolist()} and gamma_scale is "
            f"{pairs.scales.gamma.tolist()}, but sampler: implicit has one lambda and one gamma "
            "for all tasks. Use sampler: dense."
        )


def make_joint_target(
    pairs: Hyperparameters, label_gaps: Array | float = DEFAULT_LABEL_GAP
) -> SolveTarget:
    """Return a `SolveTarget` for multi-task training at the (lambda, gamma) `pairs`.

    The implicit sampler calls it to find the directions along which it must draw data. `label_gaps`
    is the difference between each task's two labels.
    """
    validate_no_scales(pairs)

    def compute_scaled_weights(solver: Solver, min_eigenvalues: Array) -> Array:
        alpha = pairs.compute_task_penalty(solver.p)
        a0 = pairs.compute_shared_penalty(len(min_eigenvalues), solver.p)
        sensitivity = _estimate_sensitivity(min_eigenvalues, alpha, a0)[:, None]
        return _scale_weights(solver.solve(pairs, label_gaps).weights, sensitivity)

    return compute_scaled_weights


def make_single_task_target(penalties: Array) -> SolveTarget:
    """Return a `SolveTarget` for ridge regression on each task separately.

    The implicit sampler calls it to find the directions along which it must draw data. `penalties`
    is [variant (value of beta), task].
    """

    def compute_scaled_weights(solver: Solver, min_eigenvalues: Array) -> Array:
        return _scale_weights(
            solver.solve_single_task(penalties).weights, 1 / (penalties + min_eigenvalues)
        )

    return compute_scaled_weights


def make_matched_single_task_target(pairs: Hyperparameters) -> SolveTarget:
    """Return a `SolveTarget` for training each task separately at the (lambda, gamma) `pairs`.

    The implicit sampler calls it to find the directions along which it must draw data.
    """
    validate_no_scales(pairs)

    def compute_scaled_weights(solver: Solver, min_eigenvalues: Array) -> Array:
        penalties = pairs.compute_single_task_penalty(len(min_eigenvalues), solver.p)[:, None, None]
        return _scale_weights(
            solver.solve_matched_single_task(pairs).weights, 1 / (penalties + min_eigenvalues)
        )

    return compute_scaled_weights


class ImplicitReplicate:
    """One seed's training data, drawn only along directions that affect the weights.

    `population` must be Gaussian with identity covariance, and `counts` [task, label] holds the
    class sizes. The leading coordinates of the weights are the coordinates of `population.means`.
    """

    def __init__(self, population: Population, counts: IntegerArray, seed: int) -> None:
        # Include the feature count p and the class sizes in the random stream's key. Otherwise one
        # seed would reuse the same random numbers at every p, and correlate those results.
        rng = make_rng(StreamPurpose.IMPLICIT, seed, population.p, *counts.ravel().tolist())
        subspace = SampledSubspace(population.p, population.means.shape[-1], rng)
        noise = [subspace.draw_gaussian_vector() / np.sqrt(count) for count in counts.flat]
        means = pad_vectors(population.means, subspace.dimension)
        self._means = means + np.reshape(
            [pad_vectors(vector, subspace.dimension) for vector in noise], means.shape[1:]
        )
        self._subspace, self._counts = subspace, counts
        self._scatters = [LazyWishart(subspace, n - 2) for n in counts.sum(axis=1)]
        # Estimate each scatter matrix's smallest eigenvalue from below, by the lower edge of the
        # Marchenko-Pastur distribution with a safety margin.
        self._min_eigenvalues = (
            np.maximum(np.sqrt(counts.sum(axis=1) - 2) - np.sqrt(subspace.p) - 1, 0) ** 2
        )

    def build_solver(self, targets: Sequence[SolveTarget], tolerance: float = TOLERANCE) -> Solver:
        """Draw data until the solves in `targets` are accurate, and return a solver for them.

        Each target trains classifiers at some hyperparameters, and `tolerance` is the relative
        error allowed in their weights. At other hyperparameters the solver can be inaccurate. It
        uses centred labels. A later call keeps the data drawn so far, and extends it.
        """
        while True:
            dimension, p = self._subspace.dimension, self._subspace.p
            expected_scatters = SpectralScatters(
                [scatter.compute_expected_spectrum() for scatter in self._scatters], dimension
            )
            solver = Solver.from_class_means(
                expected_scatters, pad_vectors(self._means, dimension), self._counts, p, None
            )
            scaled_weights = np.vstack(
                [target(solver, self._min_eigenvalues) for target in targets]
            )
            task_directions = [
                _find_unresolved_directions(scatter, scaled_weights[:, task], tolerance)
                for task, scatter in enumerate(self._scatters)
            ]
            if not any(map(len, task_directions)):
                return replace(solver, centred_labels=True)
            for scatter, directions in zip(self._scatters, task_directions, strict=True):
                self._query_directions(scatter, directions)

    def _query_directions(self, scatter: LazyWishart, directions: Array) -> None:
        """Draw the product of the random matrix `scatter` with each vector in `directions`.

        Raise `NumericalError` if the number of directions drawn exceeds `MAX_TASK_DIRECTIONS` for
        this task, or `MAX_DIRECTIONS` for all tasks.
        """
        for direction in directions:
            scatter.query_direction(direction)
        if len(scatter) > MAX_TASK_DIRECTIONS:
            raise NumericalError(
                f"sampler: implicit drew {len(scatter)} directions for one task, above the limit "
                f"of {MAX_TASK_DIRECTIONS} directions per task. {_DIRECTION_LIMIT_ADVICE}"
            )
        if self._subspace.dimension > MAX_DIRECTIONS:
            raise NumericalError(
                f"sampler: implicit drew {self._subspace.dimension} directions for all tasks, "
                f"above the limit of {MAX_DIRECTIONS} directions. {_DIRECTION_LIMIT_ADVICE}"
            )


def _estimate_sensitivity(min_eigenvalues: Array, alpha: Array, a0: Array) -> Array:
    """Estimate how far a unit change in a task's right-hand side moves its weights.

    The result [pair, task] is the task's diagonal entry in the inverse of the normal equations,
    with each scatter matrix replaced by its entry of `min_eigenvalues` [task]. `alpha` and `a0` are
    the task penalty and the shared penalty of each (lambda, gamma) pair.
    """
    F = alpha[:, None] / (min_eigenvalues + alpha[:, None])
    return F / alpha[:, None] + F**2 / (a0 + F @ min_eigenvalues)[:, None]


def _scale_weights(weights: Array, sensitivity: Array) -> Array:
    """Rescale each vector in `weights` so that its norm is its entry of `sensitivity`.

    The two leading axes are merged, which gives [grid cell, task, coordinate].
    """
    lengths = np.maximum(np.linalg.norm(weights, axis=-1), 1e-200)
    return (weights * (sensitivity / lengths)[..., None]).reshape(-1, *weights.shape[2:])


def _find_unresolved_directions(
    scatter: LazyWishart, scaled_weights: Array, tolerance: float
) -> Array:
    """Return the directions along which the random matrix `scatter` must be drawn next.

    Along them, its undrawn part could change the trained weights by more than the relative
    `tolerance`. `scaled_weights` [grid cell, coordinate] holds those weights, each rescaled so that
    its norm is its sensitivity to undrawn data.
    """
    unqueried = scatter.project_onto_unqueried(scaled_weights)
    squared_norms = np.vecdot(unqueried, unqueried)
    above_rounding = squared_norms > _ROUNDING_TOLERANCE**2 * np.vecdot(
        scaled_weights, scaled_weights
    )
    above_tolerance = scatter.residual_std**2 * squared_norms > tolerance**2
    unqueried = scatter.residual_std * unqueried[above_rounding & above_tolerance]
    if not len(unqueried):
        return unqueried
    _, singular_values, directions = np.linalg.svd(unqueried, full_matrices=False)
    return directions[
        singular_values > max(tolerance, _MIN_SINGULAR_VALUE_RATIO * singular_values[0])
    ]
