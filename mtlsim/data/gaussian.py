"""The `gaussian` data model."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri, ndtr

from mtlsim.core.arrays import Array
from mtlsim.data.mixture import Mixture


class Gaussian(Mixture):
    """Class y = ±1 of task i is Gaussian with mean y μᵢ and covariance Σ. Test errors are exact."""

    @property
    def is_gaussian(self) -> bool:
        return True

    @property
    def has_bayes_error(self) -> bool:
        model = self.build_test_model() or self
        differences = np.diff(model.variances) != 0, np.diff(model.correlations) != 0
        return self.class_count == 2 and not np.logical_or(*differences).all()

    @property
    def supports_implicit_sampler(self) -> bool:
        return self.covariance_kind == "isotropic" and bool((self.variances == 1).all())

    def fill_white_noise(self, rng: np.random.Generator, rows: NDArray[np.float64]) -> None:
        rng.standard_normal(out=rows)

    def compute_tail_probability(self, distance: Array) -> Array:
        return ndtr(-distance)

    def compute_squared_norm_quantiles(self, levels: Array) -> Array:
        return chdtri(self.p, 1 - levels)
