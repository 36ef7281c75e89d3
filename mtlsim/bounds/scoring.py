"""The scores of the training rows under many classifiers, in float32 or float64."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from mtlsim.bounds.embedding import EmbeddedSample
from mtlsim.bounds.factorisation import compute_family_scales
from mtlsim.core.arrays import Array, IntegerArray, iter_slices
from mtlsim.core.linalg import multiply_flattened
from mtlsim.problem.fits import Fits

# The number of scores held in memory at a time, per replicate.
_BATCH_FLOATS = 2**20
# Each matrix product repacks the rows. For this many weight vectors, that cost is small.
_MIN_BATCH_VECTORS = 256


class Classifiers(NamedTuple):
    """The arrays that the margins of `Fits` depend on, with exactly one replicate axis.

    A cell is one [replicate, (lambda, gamma) pair, variant (value of beta)].
    """

    vectors: Array  # [replicate, task, pair, vector, coordinate]
    basis: Array | None  # [replicate, coordinate, feature]
    coefficients: Array  # of `vectors`, [cell, vector]; empty if there is one vector per variant
    offsets: Array  # the intercept plus the score of each class's remaining shift, [cell, class]
    scales: Array  # from `compute_family_scales`, [cell, family, task]

    @classmethod
    def from_fits(cls, fits: Fits, embedded: EmbeddedSample) -> Self:
        """Return the arrays of `fits`, for scoring the rows of `embedded`."""
        *batch_shape, pair_count, variant_count, task_count = fits.intercepts.shape
        replicate_count = math.prod(batch_shape)
        cell_shape = replicate_count, pair_count, variant_count
        basis, mixtures = fits.basis, fits.mixtures
        offsets = np.repeat(fits.intercepts[..., None], 2, axis=-1)
        if not embedded.is_fixed.all():
            tasks = slice(embedded.is_fixed.argmin(), None)  # earlier tasks have no remaining shift
            shifted_fits = replace(fits, vectors=fits.vectors[..., tasks, :, :, :])
            shifts = embedded.remaining_shifts[:, tasks]
            offsets[..., tasks, :] += shifted_fits.project_class_means(shifts)
        return cls(
            fits.vectors.reshape(replicate_count, *fits.vectors.shape[-4:]),
            None if basis is None else basis.reshape(replicate_count, *basis.shape[-2:]),
            np.empty((*cell_shape, 0)) if mixtures is None else mixtures.reshape(*cell_shape, -1),
            offsets.reshape(*cell_shape, -1),
            compute_family_scales(fits, embedded.c).reshape(*cell_shape, -1, task_count),
        )

    def select(self, replicates: IntegerArray, pairs: slice) -> Classifiers:
        """Return the classifiers at the indices `replicates` and `pairs`."""
        return Classifiers(
            self.vectors[:, :, pairs][replicates],
            None if self.basis is None else self.basis[replicates],
            *(values[replicates, pairs] for values in self[2:]),
        )


def iter_scores(
    embedded: EmbeddedSample, classifiers: Classifiers
) -> Iterator[tuple[slice, Array]]:
    """Yield the dot product of each of `embedded.scaled_rows` with its task's weight vectors.

    Each item is a slice of the (lambda, gamma) pairs, and its products [replicate, pair, vector,
    row] in `embedded.dtype`.
    """
    replicate_count, task_count, pair_count, vector_count, _ = classifiers.vectors.shape
    features = embedded.scaled_rows[..., :-1]
    _, row_count, p = features.shape
    task_slices = [embedded.sample.get_task_slice(task) for task in range(task_count)]
    factors = [
        _match_coordinates(classifiers.vectors[:, task], features[:, rows], classifiers.basis)
        for task, rows in enumerate(task_slices)
    ]
    batch_size = max(min(_MIN_BATCH_VECTORS, p), _BATCH_FLOATS / row_count) / vector_count
    for pairs in iter_slices(pair_count, batch_size):
        batch = slice(pairs.start * vector_count, pairs.stop * vector_count)
        scores = np.empty((replicate_count, batch.stop - batch.start, row_count), features.dtype)
        for task_slice, (vectors, rows) in zip(task_slices, factors, strict=True):
            np.matmul(vectors[:, batch], rows.mT, out=scores[..., task_slice])
        yield pairs, scores.reshape(replicate_count, -1, vector_count, row_count)


def _match_coordinates(vectors: Array, rows: Array, basis: Array | None) -> tuple[Array, Array]:
    """Return `vectors`, in `basis`, and `rows` as [replicate, item, coordinate] in the same basis.

    Both results have the type of `rows`. `vectors` is always transformed in float64, because its
    error is the same for every row and does not average out.
    """
    vectors = vectors.reshape(len(vectors), -1, vectors.shape[-1])
    if basis is not None:
        # The time of a matrix product is proportional to the size of its type.
        if rows.shape[1] * rows.itemsize < vectors.shape[1] * vectors.itemsize:
            rows = rows @ basis.astype(rows.dtype, copy=False).mT
        else:
            vectors = multiply_flattened(vectors, basis)
    return vectors.astype(rows.dtype, copy=False), rows
