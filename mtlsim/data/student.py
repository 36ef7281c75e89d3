"""The `student` data model."""

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.special import fdtri, stdtr

from mtlsim.core.arrays import Array
from mtlsim.core.field_types import Number
from mtlsim.data.mixture import Mixture


class Student(Mixture):
    """As `gaussian`, with multivariate Student-t noise of the same covariance.

    A sample's features share one random scale, so its norm does not concentrate, which violates an
    assumption of the asymptotic theory. Test errors are exact.
    """

    df: Number = Field(5.0, gt=2, description="Degrees of freedom.")

    @property
    def student_df(self) -> float:
        return self.df

    def fill_white_noise(self, rng: np.random.Generator, rows: NDArray[np.float64]) -> None:
        rng.standard_normal(out=rows)
        rows *= np.sqrt((self.df - 2) / rng.chisquare(self.df, len(rows)))[:, None]

    def compute_tail_probability(self, distance: Array) -> Array:
        return stdtr(self.df, -distance * np.sqrt(self.df / (self.df - 2)))

    def compute_squared_norm_quantiles(self, levels: Array) -> Array:
        return self.p * (self.df - 2) / self.df * fdtri(self.p, self.df, levels)
