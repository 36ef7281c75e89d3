"""When the bounds may use float32, which halves the time of their products over the rows.

A float32 result is kept only if its estimated error is at most `_TOLERANCE`. The estimates are
first-order, and pessimistic. Every test fails on NaN, and so after an overflow.
"""

import numpy as np
from numpy.typing import NDArray

from mtlsim.bounds.complexity import theorem5
from mtlsim.bounds.embedding import EmbeddedSample
from mtlsim.bounds.overlaps import Overlaps
from mtlsim.bounds.scoring import Classifiers
from mtlsim.core.arrays import Array, IntegerArray

# With fewer features, the error estimates take as long as float32 saves.
MIN_FEATURE_COUNT = 32

_TOLERANCE = 1e-6  # absolute for the margin loss, and relative for the complexity and the vacuity
_ROUNDOFF = 2.0**-24
# Products of two magnitudes between this and its inverse neither overflow nor underflow.
_MAX_MAGNITUDE = 1e15
# BLAS adds about this many terms in sequence, and then adds up those sums.
_BLAS_BLOCK_SIZE = 256


def check_overlaps(embedded: EmbeddedSample, K: Array) -> NDArray[np.bool]:
    """Return whether each replicate's float32 overlaps `K` give accurate complexities.

    `K` is [replicate, variant, task, task], computed from `embedded`.
    """
    n, p = embedded.sample.counts.sum(axis=1), embedded.sample.rows.shape[-1]
    # A sum of j equal terms has a relative error of up to j / 4 roundoffs, and an overlap is the
    # inner product of two matrices of such sums.
    relative_error = min(max(int(n.max()), p), _BLAS_BLOCK_SIZE) / 2 * _ROUNDOFF
    norms = np.sqrt(np.einsum("...ll->...l", K))
    perturbed_K = K + relative_error * norms[..., None] * norms[..., None, :]
    overlaps = Overlaps(np.stack([K, perturbed_K]), np.ones(len(n)), n, empirical=True)
    is_accurate = np.ones(K.shape[:2], bool)
    for family in ("hs", "quartic"):
        value, perturbed_value = np.asarray(theorem5(overlaps, family).value)
        is_accurate &= perturbed_value <= value * (1 + _TOLERANCE)
    return is_accurate.all(axis=1)


def check_margins(
    embedded: EmbeddedSample,
    K: Array,
    classifiers: Classifiers,
    families: IntegerArray,
    margins: Array,
) -> NDArray[np.bool]:
    """Return whether each [replicate, pair] has accurate float32 margins at all variants.

    `K` holds the overlaps of `embedded`, and `families` each bound's family index. `margins` [cell,
    bound] is the smaller of the best margin and the mean margin, by which the loss and the vacuity
    divide the errors.
    """
    score_errors = _estimate_score_errors(embedded, K)
    vectors, _, coefficients, _, scales = classifiers
    norms = np.sqrt(np.einsum("rtpvq,rtpvq->rpvt", vectors, vectors)) + 1 / _MAX_MAGNITUDE
    # Errors are relative to the terms of a score, which may be much larger than their sum. The
    # norm of the whole classifier covers the intercept.
    magnitudes = np.abs(coefficients) @ norms if coefficients.size else norms
    magnitudes = np.maximum(magnitudes, 1 / scales[..., 0, :])
    errors = np.einsum("...ft,...t->...f", scales, magnitudes * score_errors[:, None])
    is_accurate = errors[..., families] <= _TOLERANCE * scales.shape[-1] * margins
    is_in_range = np.maximum(norms.max(axis=(2, 3)), magnitudes.max(axis=(2, 3))) < _MAX_MAGNITUDE
    return is_accurate.all(axis=(2, 3)) & is_in_range


def _estimate_score_errors(embedded: EmbeddedSample, K: Array) -> Array:
    """Return the float32 error [replicate, variant, task] of a mean margin, for unit weights."""
    n, p = embedded.sample.counts.sum(axis=1), embedded.sample.rows.shape[-1]
    # Rounding the weights by d moves the mean of d . z over any rows by at most |d| K_ll^(1/4).
    # Each addition in a dot product errs by up to half as much, independently for each row.
    errors = np.einsum("...ll->...l", K) ** 0.25 * np.sqrt(1 + min(p, _BLAS_BLOCK_SIZE) / (4 * n))
    is_in_range = embedded.lengths.max(axis=-1, keepdims=True) < _MAX_MAGNITUDE
    return np.where(is_in_range, _ROUNDOFF * errors, np.inf)
