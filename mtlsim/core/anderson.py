"""Anderson acceleration of a fixed-point iteration x = f(x)."""

import numpy as np
from scipy.linalg import lapack

from mtlsim.core.arrays import Array

_MIN_PENALTY = float(np.finfo(float).tiny)


class AndersonHistory:
    """The last `depth` differences of the images f(x) and residuals f(x) - x of an iteration.

    `regularisation` is the ridge penalty of the least-squares problem, relative to the trace of its
    Gram matrix.
    """

    def __init__(self, depth: int, regularisation: float = 1e-10) -> None:
        self._depth, self._regularisation, self._step_count = depth, regularisation, 0
        self._previous: tuple[Array, Array]
        self._differences: Array  # ring buffers of the images and the residuals, [2, depth, size]
        self._gram = np.empty((depth, depth))  # of the residuals' differences

    def __len__(self) -> int:
        return min(self._step_count, self._depth + 1)

    def clear(self) -> None:
        self._step_count = 0

    def extrapolate_iterate(self, image: Array, residual: Array) -> Array:
        """Record a step, and return the affine combination of images with the least residual."""
        count, slot = min(self._step_count, self._depth), (self._step_count - 1) % self._depth
        self._step_count += 1
        flat_image, flat_residual = image.ravel(), residual.ravel()
        if not count:
            self._previous = flat_image, flat_residual
            self._differences = np.empty((2, self._depth, image.size))
            return image.copy()
        images, residuals = self._differences[0, :count], self._differences[1, :count]
        np.subtract(flat_image, self._previous[0], out=images[slot])
        np.subtract(flat_residual, self._previous[1], out=residuals[slot])
        self._previous = flat_image, flat_residual
        self._gram[slot, :count] = self._gram[:count, slot] = residuals @ residuals[slot]
        gram = self._gram[:count, :count].copy()
        gram.flat[:: count + 1] += self._regularisation * gram.trace() + _MIN_PENALTY
        coefficients = lapack.dgesv(gram, residuals @ flat_residual)[2]
        return image - (coefficients @ images).reshape(image.shape)
