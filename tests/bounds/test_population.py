"""The population overlaps of embedded Gaussian classes."""

import numpy as np
import pytest

from mtlsim import bounds
from mtlsim.data.gaussian import Gaussian
from mtlsim.problem import Dense, Isotropic, Population


@pytest.mark.parametrize("toeplitz", [0, 0.6, [[0.6, 0], [-0.4, 0.2]]])
def test_gaussian_overlaps_match_large_sample(toeplitz):
    model = Gaussian(
        model="gaussian", p=5, beta=0.3, variance=[[1, 3], [0.5, 2]], toeplitz=toeplitz
    )
    source, counts = model.build_source(()), np.array([[30_000, 90_000], [70_000, 40_000]])
    sample = source.draw_split(0, counts).sample
    sampled = bounds.Overlaps.of_sample(
        bounds.embed(sample.build_feature_matrix(), c=2), sample.task
    )
    exact = bounds.gaussian_overlaps(source.compute_population(), counts, c=2)
    np.testing.assert_allclose(exact.K[0], sampled.K, rtol=5e-3)


def test_isotropic_overlaps_match_general_form():
    means = np.random.default_rng(0).normal(size=(2, 2, 2, 3))
    variance = np.array([[1, 3], [0.5, 2]])
    counts, dense = np.array([[3, 9], [7, 4]]), Dense(variance[..., None, None] * np.eye(7))
    np.testing.assert_allclose(
        bounds.gaussian_overlaps(Population(7, means, Isotropic(variance)), counts).K,
        bounds.gaussian_overlaps(Population(7, means, dense), counts).K,
    )
