"""Trained linear classifiers, for every (lambda, gamma) pair, variant (beta) and task."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mtlsim.core.arrays import Array, iter_slices, pad_features
from mtlsim.core.linalg import multiply_flattened
from mtlsim.problem.covariances import Covariance, Isotropic

_SCORES_PER_PRODUCT = 2**21  # scores computed by one matrix product; enough to make it efficient
_SCORES_PER_CHUNK = 2**16  # scores yielded at a time; few enough to stay in the CPU cache


@dataclass(frozen=True)
class Fits:
    """Trained linear classifiers, each of which scores a sample x as weights . x + intercept.

    There is one for each (lambda, gamma) pair, variant (value of beta) and task. To make scoring
    cheaper, the weights are stored in factorised form: `mixtures` @ `vectors` @ `basis`. `basis`
    has orthonormal rows, and `mixtures` holds coefficients. Either is omitted if it is None.

    Attributes
    ----------
    weights : ndarray of shape (pairs, variants, tasks, p)
        The weights in feature coordinates.
    intercepts : ndarray of shape (pairs, variants, tasks)
        The intercepts, before any threshold is subtracted.
    """

    # Axes: a pair is one (lambda, gamma), a variant is one value of beta, q counts the vectors in
    # `basis`, and p the features. If `mixtures` is set, each variant's weights are a linear
    # combination of stored vectors, and their index j replaces the variant axis of `vectors`.
    vectors: Array  # [..., task, pair, variant, q]
    intercepts: Array  # [..., pair, variant, task]
    basis: Array | None = None  # [..., q, p]
    mixtures: Array | None = None  # coefficients of `vectors`, [..., task or 1, pair, variant, j]

    @classmethod
    def from_weights(cls, weights: Array, intercepts: Array, basis: Array | None = None) -> Fits:
        """Return classifiers with explicit `weights` [..., pair, variant, task, coordinate].

        The coordinates are along the rows of `basis`, or are the features if it is None. A pair is
        one (lambda, gamma), and a variant is one set of class means (one value of beta).
        """
        return cls(np.moveaxis(weights, -2, -4), intercepts, basis)

    @classmethod
    def from_combinations(
        cls, vectors: Array, coefficients: Array | None, basis: Array | None
    ) -> Fits:
        """Return models without intercepts, whose weights are `coefficients @ vectors @ basis`.

        `vectors` [..., task, pair, vector, coordinate] holds one weight vector per variant (value
        of beta), unless `coefficients` [..., task or 1, pair, variant, vector] combines them.
        """
        if coefficients is not None and coefficients.shape[-1] >= coefficients.shape[-2]:
            # Compute the product now, as the factored form is no smaller: it has at least one
            # vector per variant. NumPy's matmul is slow for 1 x 1 matrices.
            vectors = (
                coefficients * vectors if coefficients.shape[-1] == 1 else coefficients @ vectors
            )
            coefficients = None
        return cls(vectors, np.zeros(()), basis, coefficients)

    @cached_property
    def coordinates(self) -> Array:
        """The weights along the rows of `basis`, [..., pair, variant, task, basis vector].

        A pair is one (lambda, gamma), and a variant is one set of class means (one value of beta).
        """
        return np.moveaxis(self._combine_vectors(self.vectors), -4, -2)

    @cached_property
    def weights(self) -> Array:
        """The weights in feature coordinates, [..., pair, variant, task, feature].

        A pair is one (lambda, gamma), and a variant is one set of class means (one value of beta).
        """
        return np.moveaxis(self._combine_vectors(self.to_feature_coordinates()), -4, -2)

    def select_replicate(self, index: int) -> Fits:
        """Return the classifiers of the seed at `index` in a batch of seeds."""
        basis, mixtures = (None if a is None else a[index] for a in (self.basis, self.mixtures))
        return Fits(self.vectors[index], self.intercepts[index], basis, mixtures)

    def subtract_thresholds(self, thresholds: Array | float) -> Fits:
        """Return a copy with each classifier's decision threshold subtracted from its intercept."""
        return replace(self, intercepts=self.intercepts - thresholds)

    def score_class_means(self, means: Array) -> Array:
        """Return each classifier's score of its task's two class means.

        `means` [variant, task, label, m] holds their first m coordinates, for each variant (value
        of beta); the rest are zero. The result is [..., pair, variant, task, label], for each
        (lambda, gamma) pair.
        """
        return self.project_class_means(means) + self.intercepts[..., None]

    def project_class_means(self, means: Array) -> Array:
        """Return `score_class_means(means)` without the intercepts."""
        leading_weights = self._combine_vectors(self.to_feature_coordinates(means.shape[-1]))
        # Make the (lambda, gamma) axis the matrix rows, so that there is only one matrix product
        # for each variant (value of beta) and task.
        scores = np.moveaxis(leading_weights, -2, -4) @ means.mT
        return np.moveaxis(scores, -2, -4)

    def project_vectors(self, vectors: Array) -> Array:
        """Return `compute_dot_products` for `vectors` [..., variant, task, m] of leading features.

        The other features of `vectors` are zero.
        """
        m, q = vectors.shape[-1], self.vectors.shape[-1]
        if self.basis is None:
            return self.compute_dot_products(pad_features(vectors, q))
        return self.compute_dot_products(vectors @ self.basis[..., None, :, :m].mT)

    def compute_dot_products(self, vectors: Array) -> Array:
        """Return the dot product of each classifier's weights with its entry in `vectors`.

        `vectors` [..., variant, task, coordinate] is in the coordinates of `basis`. The result is
        [..., pair, variant, task]. A pair is one (lambda, gamma), and a variant is one set of class
        means (one value of beta).
        """
        by_task = vectors.swapaxes(-2, -3)
        if self.mixtures is None:
            return _move_task_axis_last(np.vecdot(self.vectors, by_task[..., None, :, :]))
        products = multiply_flattened(self.vectors, by_task.mT)
        return _move_task_axis_last(np.einsum("...jv,...vj->...v", products, self.mixtures))

    def compute_weight_products(
        self, first: slice = slice(None), second: slice = slice(None)
    ) -> Array:
        """Return the dot product of two tasks' weights, for each task in the slice `first`.

        The other task is at the same index in `second`, so the defaults give squared norms. Both
        must have the same combination coefficients (`mixtures`), as tasks trained together do.
        """
        return self._compute_combined_products(
            self.vectors[..., first, :, :, :], self.vectors[..., second, :, :, :]
        )

    def compute_score_variances(self, covariance: Covariance) -> Array:
        """Return the variance of each class's score, w' Sigma w for the task's weights w.

        Sigma is the class's matrix in `covariance`. The result is [..., pair, variant, task,
        label]. A pair is one (lambda, gamma), and a variant is one set of class means (one value of
        beta).
        """
        if isinstance(covariance, Isotropic):
            return np.maximum(self.compute_weight_products(), 0)[..., None] * covariance.variance
        vectors = self.to_feature_coordinates()
        left, right_by_label = covariance.factorise_quadratic_form(
            vectors.reshape(*vectors.shape[:-3], -1, vectors.shape[-1])
        )
        variances = [
            self._compute_combined_products(
                left.reshape(vectors.shape), right.reshape(vectors.shape)
            )
            for right in right_by_label
        ]
        return np.maximum(np.stack(variances, axis=-1), 0)

    def factorise_projection(self, task: int, rows: Array) -> tuple[Array, Array]:
        """Return `task`'s entry of `self.vectors`, and the samples `rows`, in the same coordinates.

        Their dot products are the scores, before the linear combination by `mixtures` and without
        intercepts. `rows` is [..., row, feature]. The results are [..., (lambda, gamma) pair,
        vector, coordinate] and [..., row, coordinate]. Only the smaller array is transformed.
        """
        vectors = self.vectors[..., task, :, :, :]
        if self.basis is None:
            return vectors, rows
        if rows.shape[-2] < vectors.shape[-3] * vectors.shape[-2]:
            return vectors, rows @ self.basis.mT
        return multiply_flattened(vectors, self.basis), rows

    def iter_projections(self, task: int, rows: Array) -> Iterator[tuple[slice, Array]]:
        """Yield the scores of `rows` under the weights of `task`, without the intercepts.

        Each item is a cache-sized chunk: a slice of the (lambda, gamma) pairs, and a new array
        [..., pair, variant, row], where a variant is one value of beta.
        """
        vectors, rows = self.factorise_projection(task, rows)
        pair_count, vector_count, _ = vectors.shape[-3:]
        row_count, variant_count = rows.shape[-2], self.intercepts.shape[-2]
        pairs_per_chunk = _SCORES_PER_CHUNK / (variant_count * row_count)
        for batch in iter_slices(pair_count, _SCORES_PER_PRODUCT / (vector_count * row_count)):
            batch_scores = multiply_flattened(vectors[..., batch, :, :], rows.mT)
            for chunk in iter_slices(batch_scores.shape[-3], pairs_per_chunk):
                pair_slice = slice(batch.start + chunk.start, batch.start + chunk.stop)
                scores = batch_scores[..., chunk, :, :]
                if self.mixtures is not None:
                    # If all tasks share the coefficients `mixtures`, its task axis has length 1.
                    task_index = task % self.mixtures.shape[-4]
                    scores = self.mixtures[..., task_index, pair_slice, :, :] @ scores
                yield pair_slice, scores

    def to_feature_coordinates(self, feature_count: int | None = None) -> Array:
        """Return `vectors` in feature coordinates, truncated to the first `feature_count`."""
        if self.basis is None:
            return self.vectors[..., :feature_count]
        return multiply_flattened(self.vectors, self.basis[..., :feature_count])

    def _combine_vectors(self, vectors: Array) -> Array:
        """Return the linear combinations of `vectors` with the coefficients in `mixtures`."""
        return vectors if self.mixtures is None else self.mixtures @ vectors

    def _compute_combined_products(self, left: Array, right: Array) -> Array:
        """Return the dot products of `_combine_vectors(left)` with `_combine_vectors(right)`.

        Both arguments are shaped like `self.vectors`, and the result like `self.intercepts`.
        """
        if self.mixtures is None:
            return _move_task_axis_last(np.vecdot(left, right))
        gram = np.vecdot(left[..., None, :], right[..., None, :, :])
        return _move_task_axis_last(
            np.einsum("...j,...j->...", self.mixtures @ gram, self.mixtures)
        )


def _move_task_axis_last(values: Array) -> Array:
    """Return `values` [..., task, pair, variant] as contiguous [..., pair, variant, task]."""
    return np.ascontiguousarray(np.moveaxis(values, -3, -1))
