"""Batches of small linear systems, against LAPACK."""

import numpy as np
import pytest

from mtlsim.tuning import group_residuals
from mtlsim.tuning.small_systems import solve_small_systems


@pytest.mark.parametrize("size", [1, 2, 3, 10])
def test_small_systems_match_lapack(size):
    rng = np.random.default_rng(size)
    factors = rng.normal(size=(3, 4, size + 1, size)) * 10 ** rng.uniform(-4, 4, size)
    matrices, vectors = factors.mT @ factors, rng.normal(size=(3, 4, size))
    solutions, pivots = solve_small_systems(matrices, vectors)
    np.testing.assert_allclose(solutions, np.linalg.solve(matrices, vectors[..., None])[..., 0])
    np.testing.assert_allclose(np.log(pivots).sum(axis=-1), np.linalg.slogdet(matrices)[1])


@pytest.mark.parametrize("rank", [0, 1, 30])
@pytest.mark.parametrize("size", [2, 5, 16, 17])
def test_group_residuals_match_lapack_until_a_system_is_singular(size, rank, monkeypatch):
    monkeypatch.setattr(group_residuals, "_FLOATS_PER_BATCH", 200)
    rng = np.random.default_rng(size)
    Z, residuals = rng.normal(size=(7, size, rank)), rng.normal(size=(7, size, 5))
    base = np.tile(np.eye(size) - 0.1 / size, (7, 1, 1))
    # The scale at which the first of the systems is singular.
    limit = 1 / max(np.linalg.eigvals(np.linalg.solve(base, Z @ Z.mT)).real.max(), 1e-9)
    inverse = np.tile(limit * np.array([1e-3, 0.3, 1 - 1e-5, 1, 2]), (rank, 1))
    solutions = group_residuals.solve_groups(base, Z, inverse, residuals, np.full(5, 1e-9))
    regular_count = 3 if rank else 5
    for index in range(regular_count):
        systems = base - (Z * inverse[:, index]) @ Z.mT
        expected = np.linalg.solve(systems, residuals[..., index, None])[..., 0]
        np.testing.assert_allclose(solutions[..., index], expected, rtol=1e-8)
    assert np.isnan(solutions[..., regular_count:]).all()
