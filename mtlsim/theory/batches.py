"""The fixed point at every (lambda, gamma) pair, in batches, for classification and regression."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mtlsim.core.arrays import Array, iter_slices, pad_features, validate_shape
from mtlsim.core.errors import InputError, NumericalError
from mtlsim.problem import Covariance, Dense, Hyperparameters
from mtlsim.theory.algebra import CovarianceAlgebra, Resolvent
from mtlsim.theory.continuation import iter_dense_fixed_points
from mtlsim.theory.dense import DenseAlgebra
from mtlsim.theory.diagonal import build_diagonal_algebra
from mtlsim.theory.eigenbasis import EigenbasisAlgebra
from mtlsim.theory.fixed_point import FixedPointEquation, solve_fixed_point
from mtlsim.theory.loads import Loads

# A score's variance scales as the fourth power of the features, so smaller features risk underflow.
_MIN_FEATURE_SCALE = 1e-60
# Target size of the largest array when several (lambda, gamma) pairs are solved together.
BATCH_FLOATS = 2**20


class FixedPointBatch(NamedTuple):
    """The solution of the theory's fixed-point equation, for a slice of the (lambda, gamma) pairs.

    `delta` is the trace of each class's covariance times `resolvent`.
    """

    pair_slice: slice
    delta: Array  # [pair, task, label]
    resolvent: Resolvent


def validate_feature_scale(scale: float | np.floating) -> None:
    """Raise NumericalError if features of magnitude `scale` would underflow in the theory."""
    if 0 < scale < _MIN_FEATURE_SCALE:
        raise NumericalError(
            f"The feature scale of population is out of range: {scale:.0e} is below "
            f"{_MIN_FEATURE_SCALE:g}. Rescale the features."
        )


def validate_pairs(pairs: Hyperparameters, task_count: int) -> None:
    """Raise InputError unless `pairs`, and its scales for `task_count` tasks, are positive."""
    for name, scales in vars(pairs.scales).items() if pairs.scales else ():
        validate_shape(f"pairs.scales.{name}", scales, task_count)
        if not ((scales > 0) & np.isfinite(scales)).all():
            raise InputError(
                f"pairs.scales.{name} is {scales.tolist()}; every scale must be finite and above 0."
            )
    is_positive = np.minimum(pairs.lam, pairs.gamma) > 0
    if not is_positive.all():
        index = int(np.argmin(is_positive))
        raise InputError(
            f"pairs.lam and pairs.gamma must be positive; got lam={pairs.lam[index]:g}, "
            f"gamma={pairs.gamma[index]:g} at index {index}."
        )


def compute_task_penalties(pairs: Hyperparameters, p: int) -> Array:
    """Return the task penalties for `p` features: [pair], or [pair, task] if `pairs` has scales."""
    alpha = pairs.compute_task_penalty(p)
    return alpha if pairs.scales is None else np.outer(alpha, pairs.scales.lam)


def build_algebra(
    covariance: Covariance, p: int, mean_differences: Array | None = None
) -> CovarianceAlgebra:
    """Return the algebra of `covariance`, for `p` features.

    `mean_differences` [variant, task, m] holds each task's class-mean difference. The default is
    zero, for regression.
    """
    if mean_differences is None:
        mean_differences = np.zeros((1, len(covariance.compute_mean_variance()), 1))
    if isinstance(covariance, Dense):
        return DenseAlgebra(covariance.matrices, pad_features(mean_differences, p))
    return build_diagonal_algebra(covariance, mean_differences, p)


def iter_batches(
    algebra: CovarianceAlgebra,
    covariance: Covariance,
    p: int,
    loads: Loads,
    pairs: Hyperparameters,
    floats_per_pair: int,
    rotated: EigenbasisAlgebra | None = None,
) -> Iterator[FixedPointBatch]:
    """Solve the fixed point at each (lambda, gamma) in `pairs`, with the `algebra` of `covariance`.

    `floats_per_pair` is the size of the caller's largest array for one pair, which sets the batch
    size. With a dense covariance, each batch is a single pair. `loads` must have the gamma scales
    of `pairs` as its loss weights. If `rotated` is `algebra` in its eigenbasis, a resolvent may
    belong to either.
    """
    validate_pairs(pairs, len(loads.counts))
    assert pairs.scales is None or (pairs.scales.gamma[:, None] == loads.loss_weights).all()
    if not len(pairs):
        return
    equation = FixedPointEquation.from_variances(
        covariance.compute_mean_variance(),
        p,
        loads,
        compute_task_penalties(pairs, p),
        pairs.compute_shared_penalty(len(loads.counts), p),
    )
    if isinstance(algebra, DenseAlgebra):
        solutions = iter_dense_fixed_points(algebra, equation, pairs, rotated)
        for index, solution in enumerate(solutions):
            yield FixedPointBatch(slice(index, index + 1), *solution)
        return
    for batch in iter_slices(len(pairs), BATCH_FLOATS / floats_per_pair):
        batch_equation = equation.select_pairs(batch)
        yield FixedPointBatch(
            batch, *solve_fixed_point(algebra, batch_equation, batch_equation.estimate)
        )
