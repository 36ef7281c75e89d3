"""The result type of the finite-size corrections."""

from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from mtlsim.core.arrays import Array


class FailureReason(IntEnum):
    """Why a grid cell has no finite-size correction. Results store it as `refined_reason`."""

    NONE = 0
    EXPANSION = 1  # the error's series expansion in 1 / (feature count) is too inaccurate
    NUMERICS = 2  # an iteration did not converge, or the scores are lost in rounding


class RefinedPrediction(NamedTuple):
    """The balanced error predicted with a finite-size correction, and its diagnostics.

    Every field is [pair, variant, task]. A pair is one (lambda, gamma), and a variant is one set of
    class means (one value of beta).
    """

    error: Array
    shape_correction: Array  # the part of `error` that is due to non-Gaussian scores
    error_std: Array  # across seeds; NaN if the correction does not predict it
    reason: Array  # values of FailureReason

    @classmethod
    def make_missing(cls, shape: tuple[int, ...]) -> Self:
        """Return a prediction of `shape` that is all NaN, with the reason `NUMERICS`."""
        error, shape_correction, error_std = np.full((3, *shape), np.nan)
        return cls(
            error, shape_correction, error_std, np.full(shape, float(FailureReason.NUMERICS))
        )
