"""Trained linear classifiers of three or more classes, with one score for each class."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mtlsim.core.arrays import Array
from mtlsim.problem.covariances import Commuting, Covariance, Dense, Isotropic
from mtlsim.problem.fits import Fits


@dataclass(frozen=True)
class ClassFits:
    """One-against-the-rest classifiers, which predict the class with the largest score.

    There is one for each (lambda, gamma) pair, variant (value of beta) and task.
    """

    # Every score of every variant: its variant axis has the index variant * class_count + class.
    scores: Fits
    class_count: int

    @classmethod
    def from_weights(cls, weights: Array, intercepts: Array) -> ClassFits:
        """Return classifiers with explicit `weights` [..., pair, variant, task, class, p]."""
        *leading_shape, _, task_count, class_count, p = weights.shape
        scores = Fits.from_weights(
            weights.swapaxes(-2, -3).reshape(*leading_shape, -1, task_count, p),
            intercepts.swapaxes(-1, -2).reshape(*leading_shape, -1, task_count),
        )
        return cls(scores, class_count)

    @cached_property
    def intercepts(self) -> Array:
        """The intercepts, [..., pair, variant, task, class]."""
        return self.split_classes(self.scores.intercepts)

    @cached_property
    def weights(self) -> Array:
        """The weights in feature coordinates, [..., pair, variant, task, class, feature]."""
        *leading_shape, _, task_count, p = self.scores.weights.shape
        shape = (*leading_shape, -1, self.class_count, task_count, p)
        return self.scores.weights.reshape(shape).swapaxes(-2, -3)

    def split_classes(self, values: Array) -> Array:
        """Return `values`, like `scores.intercepts`, as [..., pair, variant, task, class]."""
        shape = (*values.shape[:-2], -1, self.class_count, values.shape[-1])
        return values.reshape(shape).swapaxes(-1, -2)

    def select_replicate(self, index: int) -> ClassFits:
        """Return the classifiers of the seed at `index` in a batch of seeds."""
        return replace(self, scores=self.scores.select_replicate(index))

    def subtract_thresholds(self, thresholds: Array | float) -> ClassFits:
        """Return a copy with `thresholds`, broadcast to `intercepts`, subtracted from them."""
        by_score = np.broadcast_to(thresholds, self.intercepts.shape).swapaxes(-1, -2)
        scores = self.scores.subtract_thresholds(by_score.reshape(self.scores.intercepts.shape))
        return replace(self, scores=scores)

    def score_class_means(self, means: Array) -> Array:
        """Return every score of each class mean, [..., pair, variant, task, label, class].

        `means` [variant, task, label, leading feature] omits trailing features that are zero.
        """
        return self.project_class_means(means) + self.intercepts[..., None, :]

    def project_class_means(self, means: Array) -> Array:
        """Return `score_class_means(means)` without the intercepts."""
        scores = self.scores.project_class_means(np.repeat(means, self.class_count, axis=0))
        shape = (*scores.shape[:-3], -1, self.class_count, *scores.shape[-2:])
        return np.moveaxis(scores.reshape(shape), -3, -1)

    def compute_score_covariances(self, covariance: Covariance) -> Array:
        """Return the covariance between the scores of a sample of each class.

        The result is [..., pair, variant, task, label, class, class]. Its `label` axis has length 1
        if, in every task, all classes have the same `covariance`.
        """
        covariance = _merge_equal_classes(covariance)
        if isinstance(covariance, Isotropic):
            gram = self._compute_score_products(self.scores.vectors, self.scores.vectors)
            return gram[..., None, :, :] * covariance.variance[..., None, None]
        vectors = self.scores.to_feature_coordinates()
        left, right_by_label = covariance.factorise_quadratic_form(
            vectors.reshape(*vectors.shape[:-3], -1, vectors.shape[-1])
        )
        products = [
            self._compute_score_products(left.reshape(vectors.shape), right.reshape(vectors.shape))
            for right in right_by_label
        ]
        return np.stack(products, axis=-3)

    def iter_projections(self, task: int, rows: Array) -> Iterator[tuple[slice, Array]]:
        """Yield the scores of `rows` [..., row, feature] in `task`, without the intercepts.

        Each item is a cache-sized chunk: a slice of the (lambda, gamma) pairs, and a new array
        [..., pair, variant, class, row].
        """
        for pair_slice, scores in self.scores.iter_projections(task, rows):
            shape = (*scores.shape[:-2], -1, self.class_count, scores.shape[-1])
            yield pair_slice, scores.reshape(shape)

    def _compute_score_products(self, left: Array, right: Array) -> Array:
        """Return the dot products [..., pair, variant, task, class, class] within each variant.

        `left` and `right` are shaped like `scores.vectors`.
        """
        if (mixtures := self.scores.mixtures) is not None:
            left, right = mixtures @ (left @ right.mT), mixtures
        left, right = (
            a.reshape(*a.shape[:-2], -1, self.class_count, a.shape[-1]) for a in (left, right)
        )
        return np.moveaxis(left @ right.mT, -5, -3)


def _merge_equal_classes(covariance: Covariance) -> Covariance:
    """Return `covariance` with one class per task, if each task's classes have the same matrix."""
    match covariance:
        case Isotropic(variance) if (variance == variance[:, :1]).all():
            return Isotropic(variance[:, :1])
        case Commuting(spectrum, basis) if (spectrum == spectrum[:, :1]).all():
            return Commuting(spectrum[:, :1], basis)
        case Dense(matrices) if (matrices == matrices[:, :1]).all():
            return Dense(matrices[:, :1])
    return covariance


type AnyFits = Fits | ClassFits


def make_fits(weights: Array, intercepts: Array) -> AnyFits:
    """Return the models with `weights` [variant, task, p] or [variant, task, class, p].

    Their (lambda, gamma) axis has length 1.
    """
    fits_class = Fits if weights.ndim == 3 else ClassFits
    return fits_class.from_weights(weights[None], intercepts[None])
