"""A regression's leave-group-out residuals (I - H_EE)^-1 r_E, at many shared penalties.

`regression_path` defines the symbols. For a group of rows E, I - H_EE is a matrix that does not
depend on the shared penalty, minus Z_E diag(1 / (b + a0)) Z_E'.
"""

import numpy as np

from mtlsim.core.arrays import Array, iter_slices
from mtlsim.core.linalg import multiply_flattened
from mtlsim.tuning.small_systems import solve_small_systems

# Up to this many rows in a group, eliminating all systems at once is faster than LAPACK.
_MAX_SMALL_GROUP_SIZE = 16
_FLOATS_PER_BATCH = 2**18


def solve_groups(
    base: Array, Z: Array, inverse: Array, residuals: Array, min_eigenvalues: Array
) -> Array:
    """Return the leave-group-out residuals from the training `residuals` [group, row, penalty].

    A system is `base` [group, row, row] minus Z diag(`inverse`) Z', for `Z` [group, row, rank] and
    `inverse` [rank, penalty]. At a penalty where any system has an eigenvalue below its entry of
    `min_eigenvalues`, all results are NaN.
    """
    solutions, is_solved = np.empty_like(residuals), np.zeros(len(min_eigenvalues), bool)
    if (size := Z.shape[1]) <= _MAX_SMALL_GROUP_SIZE:
        is_solved[:] = True
        for batch in iter_slices(len(Z), _FLOATS_PER_BATCH / (size**2 * len(is_solved))):
            systems = _build_small_systems(base[batch], Z[batch], inverse)
            # Gershgorin's lower bound on the eigenvalues shows where elimination is accurate.
            bounds = 2 * np.einsum("ii...->i...", systems) - np.abs(systems).sum(axis=1)
            is_solved &= bounds.min(axis=(0, 1)) > min_eigenvalues
            with np.errstate(all="ignore"):  # the other results are replaced below
                solved, _ = solve_small_systems(systems.transpose(2, 3, 0, 1), residuals[batch].mT)
            solutions[batch] = solved.mT
    for index in np.flatnonzero(~is_solved):
        systems = base - (Z * inverse[:, index]) @ Z.mT
        solutions[..., index] = _solve_checked(
            systems, residuals[..., index], min_eigenvalues[index]
        )
    return solutions


def _build_small_systems(base: Array, Z: Array, inverse: Array) -> Array:
    """Return the matrices of `solve_groups` at every penalty, as [row, row, group, penalty]."""
    rows = Z.swapaxes(0, 1)
    systems = np.empty((len(rows), len(rows), len(Z), inverse.shape[1]))
    for index, row in enumerate(rows):
        shared = multiply_flattened(np.multiply(row, rows[index:], order="C"), inverse)
        systems[index, index:] = systems[index:, index] = base.T[index:, index, :, None] - shared
    return systems


def _solve_checked(systems: Array, residuals: Array, min_eigenvalue: float) -> Array:
    """Solve `systems` [group, row, row]. Return NaN if an eigenvalue is below `min_eigenvalue`."""
    try:
        np.linalg.cholesky(systems - min_eigenvalue * np.eye(systems.shape[-1]))
    except np.linalg.LinAlgError:
        return np.full_like(residuals, np.nan)
    return np.linalg.solve(systems, residuals[..., None])[..., 0]
