"""The embedding z = (x, c) / |(x, c)| of rows x on the unit sphere, where c is a constant feature.

The variants (values of beta) of a sample differ only in the first m features, called the head.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from mtlsim.bounds import validation
from mtlsim.bounds.embedding_kernel import scale_rows
from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.problem import Sample


def embed(X: ArrayLike, c: float = 1.0) -> Array:
    """Return the unit-norm row (x, c) / |(x, c)| for each row x of `X`.

    Parameters
    ----------
    X : array of shape (n, p)
        The rows.
    c : float
        The constant feature. Choose it before seeing the data.

    Returns
    -------
    ndarray of shape (n, p + 1)

    Examples
    --------
    >>> bounds.embed([[3, 0]], c=4)
    array([[0.6, 0. , 0.8]])
    """
    validation.validate_positive("c", c)
    rows = validation.validate_finite_array("X", X, 2)
    Z = np.empty((len(rows), rows.shape[1] + 1))
    inverse_lengths = 1 / np.sqrt(np.vecdot(rows, rows) + c**2)[:, None]
    np.multiply(rows, inverse_lengths, out=Z[:, :-1])
    Z[:, -1:] = c * inverse_lengths
    return Z


class EmbeddedSample:
    """The embedded rows of a batch of samples, at every variant, in the type `dtype`.

    The rows are stored once. A variant replaces their heads, and rescales the other features.

    Attributes
    ----------
    lengths : [replicate, variant, row]
        The norm of (x, c).
    min_lengths : [replicate, row]
        Its minimum over the variants.
    is_fixed : [task]
        Whether the task's rows are the same at all variants.
    scaled_rows : [replicate, row, p + 1]
        (x, c) / `min_lengths`, which is z for a fixed task. For other tasks, x is not shifted.
    remaining_shifts : [variant, task, label, m]
        The shifts that `scaled_rows` omits.
    """

    def __init__(self, sample: Sample, c: float, dtype: type) -> None:
        *batch_shape, row_count, p = sample.rows.shape
        rows = sample.rows.reshape(math.prod(batch_shape), row_count, p)
        self.sample, self.c, self.dtype = Sample(rows, sample.counts, sample.shifts), c, dtype
        shifts = np.array(sample.shifts, float, order="C")
        self.is_fixed = (shifts == shifts[0]).all(axis=(0, 2, 3))
        fixed_shifts = shifts[0] * self.is_fixed[:, None, None]
        self.remaining_shifts = shifts - fixed_shifts
        self.scaled_rows: Array = np.empty((len(rows), row_count, p + 1), dtype)
        self.lengths = np.empty((len(rows), len(shifts), row_count))
        self.min_lengths = np.empty((len(rows), row_count))
        class_count, m = sample.counts.size, shifts.shape[-1]
        self._row_classes = np.repeat(np.arange(class_count), sample.counts.ravel())
        self._class_shifts = shifts.reshape(len(shifts), class_count, m)
        scale_rows(
            self.scaled_rows,
            self.lengths,
            self.min_lengths,
            np.require(rows, float, ("C", "W")),
            self._row_classes,
            self._class_shifts,
            fixed_shifts.reshape(class_count, m),
            float(c),
        )

    def recompute_in_float64(self, replicates: IntegerArray) -> EmbeddedSample:
        """Return the float64 embedding of the replicates at the ascending indices `replicates`."""
        sample = self.sample
        if len(replicates) < len(sample.rows):  # a large sample is a batch of one; do not copy it
            sample = replace(sample, rows=sample.rows[replicates])
        return EmbeddedSample(sample, self.c, np.float64)

    def build_heads(self, variants: slice, rows: slice) -> Array:
        """Return the heads [replicate, variant, row, m] of z, for the `variants` and `rows`."""
        shifts = self._class_shifts[variants].take(self._row_classes[rows], axis=1)
        heads = self.sample.rows[:, None, rows, : shifts.shape[-1]] + shifts
        return (heads / self.lengths[:, variants, rows, None]).astype(self.dtype, copy=False)

    def compute_tail_factors(self, variants: slice, rows: slice) -> Array:
        """Return the factors [replicate, variant, row] that scale the other features to z."""
        factors = self.min_lengths[:, None, rows] / self.lengths[:, variants, rows]
        return factors.astype(self.dtype, copy=False)

    def build_rows(self, variant: int, rows: slice) -> Array:
        """Return z [replicate, row, p + 1] for the `rows` at `variant`. It may be a view."""
        if self.is_fixed[self.sample.task[rows]].all():
            return self.scaled_rows[:, rows]
        variants = slice(variant, variant + 1)
        Z = self.scaled_rows[:, rows] * self.compute_tail_factors(variants, rows)[:, 0, :, None]
        Z[..., : self._class_shifts.shape[-1]] = self.build_heads(variants, rows)[:, 0]
        return Z
