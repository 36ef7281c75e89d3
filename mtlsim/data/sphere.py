"""The `sphere` data model."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc

from mtlsim.core.arrays import Array
from mtlsim.data.mixture import Mixture


class Sphere(Mixture):
    """As `gaussian`, with noise uniform on the sphere of radius sqrt(p). Test errors are exact."""

    def fill_white_noise(self, rng: np.random.Generator, rows: NDArray[np.float64]) -> None:
        rng.standard_normal(out=rows)
        rows *= np.sqrt(self.p / np.vecdot(rows, rows))[:, None]

    def compute_tail_probability(self, distance: Array) -> Array:
        shape = (self.p - 1) / 2
        return betainc(shape, shape, np.clip((1 - distance / np.sqrt(self.p)) / 2, 0, 1))

    def compute_squared_norm_quantiles(self, levels: Array) -> Array:
        return np.full_like(levels, self.p)
