"""The class errors of Gaussian score vectors, which are orthant probabilities.

They are integrated over Sobol points by `orthant_kernel`.
"""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri
lazy from scipy.stats import qmc

from mtlsim.core.arrays import Array
from mtlsim.problem.orthant_kernel import integrate_class_errors

# The theory integrates once per cell, and a simulation once per seed, where errors average out.
_FIXED_POINT_COUNT = 2048
_FEW_CLASSES_POINT_COUNT = 8192  # affordable up to `_MAX_FEW_CLASSES`
_MAX_FEW_CLASSES = 5
_SCRAMBLED_POINT_COUNT = 128
_BIT_COUNT = 30
# The common factor is importance-sampled from a normal distribution with this standard deviation.
# The integrand then vanishes at both ends of the unit interval, which speeds up convergence.
_FACTOR_PROPOSAL_STD = 1.5

type Seed = int | list[int] | np.random.SeedSequence | np.random.Generator


def compute_class_errors(
    means: Array, covariances: Array, true_class: ArrayLike, seed: Seed | None = None
) -> Array:
    """Return the probability that `true_class` does not have the largest of Gaussian scores.

    `means` [..., class], `covariances` [..., class, class] and the indices `true_class` [...]
    broadcast to the shape of the result. Covariances may be singular, and classes that tie share
    the prediction. Without `seed`, the points are fixed. With it, they are fewer and scrambled,
    and the result is an unbiased estimate. No entry depends on the other entries.
    """
    class_count = means.shape[-1]
    shape = np.broadcast_shapes(means.shape[:-1], covariances.shape[:-2], np.shape(true_class))

    def flatten_batch(values: ArrayLike, dtype: type, *axes: int) -> NDArray[np.generic]:
        broadcast = np.broadcast_to(values, (*shape, *axes))
        return np.array(broadcast, dtype, order="C").reshape(-1, *axes)

    true_classes = flatten_batch(true_class, np.int64)
    if not np.isin(true_class, np.arange(class_count)).all():
        raise ValueError(f"true_class must be in range({class_count}); got {true_class!r}.")
    points = _make_points(class_count - 1, seed)
    factors = _FACTOR_PROPOSAL_STD * ndtri(points[0])
    weights = np.exp(factors**2 * (_FACTOR_PROPOSAL_STD**-2 - 1) / 2)
    errors: Array = integrate_class_errors(
        flatten_batch(means, float, class_count),
        flatten_batch(covariances, float, class_count, class_count),
        true_classes,
        factors,
        weights / weights.sum(),
        points[1:],
    )
    return errors.reshape(shape)


def _make_points(dimension: int, seed: Seed | None) -> Array:
    """Return Sobol points [dimension, point] in the open unit cube, digitally shifted by `seed`."""
    if seed is None:
        has_few_classes = dimension < _MAX_FEW_CLASSES
        point_count = _FEW_CLASSES_POINT_COUNT if has_few_classes else _FIXED_POINT_COUNT
        return _generate_sobol_integers(dimension, point_count) / 2**_BIT_COUNT + 0.5 / point_count
    shifts = np.random.default_rng(seed).integers(2**_BIT_COUNT, size=(dimension, 1))
    integers = _generate_sobol_integers(dimension, _SCRAMBLED_POINT_COUNT) ^ shifts
    return (integers + 0.5) / 2**_BIT_COUNT


@cache
def _generate_sobol_integers(dimension: int, point_count: int) -> NDArray[np.int64]:
    points = qmc.Sobol(dimension, scramble=False, bits=_BIT_COUNT).random(point_count)
    return np.ascontiguousarray(points.T * 2**_BIT_COUNT, np.int64)
