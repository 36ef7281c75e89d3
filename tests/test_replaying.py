"""`mtlsim.replay` on a study mapping: the population moments, and invalid coordinates."""

import numpy as np
import pytest

from mtlsim import replay
from mtlsim.core.errors import InputError

pytestmark = pytest.mark.usefixtures("working_directory")
DATA = {"model": "gaussian", "shares": [[3, 5], [2, 2]], "test_size": 20_000}
GRID = {"p": 6, "n": 60, "beta": [0, 0.8], "lambda": 1, "gamma": 1, "seed": 2}


@pytest.mark.parametrize("keys", [{"toeplitz": 0.6}, {"decay": 1}, {"toeplitz": [[0.5, -0.5]]}])
def test_replay_moments_match_test_samples(keys):
    replayed = replay({"data": DATA | keys, "grid": GRID}, beta=0.8, seed=0)
    samples = replayed.X_test[(replayed.task_test == 1) & (replayed.y_test == -1)]
    np.testing.assert_allclose(samples.mean(axis=0), replayed.means[1, 1], atol=0.05)
    np.testing.assert_allclose(np.cov(samples.T), replayed.covariances[1, 1], atol=0.1)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ({"seed": 0}, r"beta is missing, and has 2 values on the grid. Give one of 0.0, 0.8"),
        ({"seed": 0, "beta": 0.3}, r"beta = 0.3 is not on the grid. Give one of 0.0, 0.8"),
        ({"seed": 0, "beta": 0, "rho": 1}, "rho is not an axis. Use p, n, beta"),
    ],
)
def test_replay_rejects_invalid_coordinates(cell, message):
    with pytest.raises(InputError, match=message):
        replay({"data": DATA, "grid": GRID}, **cell)
