"""Normalisation of log probabilities, against SciPy."""

import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp, softmax

from mtlsim.tuning import log_space


@pytest.mark.parametrize("axis", [0, (1, 2)])
def test_log_space_functions_match_scipy(axis):
    values = 1000 * np.random.default_rng(0).normal(size=(3, 4, 5))
    values[0, 0, 0] = -np.inf
    expected_sums = logsumexp(values, axis, keepdims=True)
    np.testing.assert_allclose(log_space.compute_log_sum(values, axis), expected_sums)
    np.testing.assert_allclose(log_space.compute_softmax(values, axis), softmax(values, axis))
    np.testing.assert_allclose(
        log_space.compute_log_softmax(values, axis), log_softmax(values, axis)
    )
