"""Every algorithm that `prepare` can select, compared with eigendecompositions and LU solves."""

import itertools
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from mtlsim import lssvm
from mtlsim.core.jit import interpret_kernels
from mtlsim.lssvm import dual_iteration, solver_selection
from mtlsim.lssvm.cholesky import CholeskyScatters
from mtlsim.lssvm.eigendecomposition import diagonalise_scatters
from mtlsim.lssvm.spectral import SpectralScatters
from mtlsim.lssvm.tridiagonal import TridiagonalScatters
from mtlsim.problem import Hyperparameters, Sample
from mtlsim.problem.hyperparameters import TaskScales
from tests.lssvm.test_solver import draw_sample

FEATURE_TRANSFORMS = {
    "white": lambda rows, rng: rows,
    "scaled": lambda rows, rng: rows * 10 ** rng.uniform(-4, 4),
    "decaying": lambda rows, rng: rows * np.logspace(0, -rng.uniform(1, 5), rows.shape[1]),
    "correlated": lambda rows, rng: np.cumsum(rows, axis=1),
    "constant": lambda rows, rng: np.where(np.arange(rows.shape[1]) % 3 == 2, 0.7, rows),
    "duplicated": lambda rows, rng: rows[np.arange(len(rows)) // 2],
    "offset": lambda rows, rng: rows + 1e4,
}


def draw_problem(seed):
    """Return a sample whose task sizes are near or far from p, and its (lambda, gamma) pairs."""
    rng = np.random.default_rng(seed)
    p, task_count = rng.integers(4, 60), rng.choice([1, 2, 2, 2, 2, 2, 3, 5])
    class_count, variant_count = rng.choice([1, 2, 2, 2, 3]), rng.choice([1, 1, 2, 7])
    sizes = rng.choice([0.2, 0.5, 1, 1, 2.5, 6], (task_count, 1)) * p / class_count
    counts = np.maximum(sizes.astype(int) + rng.integers(0, 3, (task_count, class_count)), 2)
    rows = rng.choice(list(FEATURE_TRANSFORMS.values()))(rng.normal(size=(counts.sum(), p)), rng)
    scale, angles = rows[:, 0].std(), np.linspace(0, 1.5, variant_count)
    mixtures = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    if class_count == 1:
        targets = mixtures @ rng.normal(size=(2, p)) @ rows.T / scale + rng.normal(size=len(rows))
        sample = Sample.from_sorted_rows(rows, counts, targets)
    else:
        shifts = np.tensordot(mixtures, rng.normal(size=(2, *counts.shape, 3)), 1)
        sample = Sample(rows, counts, scale * rng.choice([0.3, 1, 30]) * shifts)
    pair_count, decades = rng.choice([1, 2, 9, 40]), rng.choice([1, 3, 3, 6])
    lam, gamma = 10 ** rng.uniform(-decades, decades, (2, pair_count))
    scales = TaskScales(*10 ** rng.uniform(-1, 1, (2, task_count))) if seed % 4 == 0 else None
    return sample, Hyperparameters(lam, gamma / scale**2, scales)


def prepare_direct_solver(sample, pairs):
    def factorise(centred, pairs, between_class_rows=None):
        # With no minimum penalty, an ill-conditioned task gets an SVD.
        scatters, basis = diagonalise_scatters(centred.blocks, 0, centred.counts.shape[1])
        return replace(scatters, use_conjugate_gradient=False), basis

    with mock.patch.object(solver_selection, "_factorise_scatters", factorise):
        return lssvm.prepare(sample, pairs)


def compute_max_error(sample, pairs, solver):
    """Return the largest relative error of any task's weights, over the solver's methods."""
    penalties = pairs.compute_matched_penalties(len(sample.counts), sample.rows.shape[-1])
    penalties = np.tile(penalties[:, 0], (len(sample.shifts), 1))
    actual, expected = (
        [s.solve(pairs), s.solve_matched_single_task(pairs), s.solve_single_task(penalties)]
        for s in (solver, prepare_direct_solver(sample, pairs))
    )
    return max(
        (np.linalg.norm(a.weights - e.weights, axis=-1) / np.linalg.norm(e.weights, axis=-1)).max()
        for a, e in zip(actual, expected, strict=True)
    )


def iter_solvers(scatter_type, count):
    """Yield the first `count` problems for which `prepare` selects `scatter_type`, with solvers."""
    problems = map(draw_problem, itertools.count())
    solvers = ((sample, pairs, lssvm.prepare(sample, pairs)) for sample, pairs in problems)
    return itertools.islice((x for x in solvers if isinstance(x[2].scatters, scatter_type)), count)


@pytest.mark.parametrize("scatter_type", [CholeskyScatters, TridiagonalScatters])
def test_weights_match_direct_solver_on_random_shapes(scatter_type):
    errors = [compute_max_error(*problem) for problem in iter_solvers(scatter_type, 100)]
    assert np.max(errors) < 1e-8


@pytest.mark.parametrize("max_iterations", [0, 1])
def test_unconverged_tridiagonal_pairs_are_solved_directly(max_iterations, monkeypatch):
    monkeypatch.setattr(dual_iteration, "_MAX_ITERATIONS", max_iterations)
    errors = [compute_max_error(*problem) for problem in iter_solvers(TridiagonalScatters, 15)]
    assert np.max(errors) < 1e-8


def test_tridiagonal_iteration_converges_without_fallback(monkeypatch):
    monkeypatch.delattr(TridiagonalScatters, "_diagonalise")
    for _, pairs, solver in iter_solvers(TridiagonalScatters, 30):
        assert np.isfinite(solver.solve(pairs).weights).all()


@pytest.mark.parametrize("task_count", [2, 3])
def test_interpreted_kernels_match_compiled_kernels(task_count):
    sample = draw_sample(0, [[12, 14], [3, 4], [5, 4]][:task_count], 6, variant_count=5)
    pairs = Hyperparameters.grid([1e-3, 1, 1e3], [0.1, 10])
    with interpret_kernels():
        interpreted = lssvm.fit(sample, pairs).weights
    np.testing.assert_allclose(interpreted, lssvm.fit(sample, pairs).weights, rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("counts", "pair_count", "gamma", "expected_type"),
    [
        ([[40, 40], [5, 5]], 2, 1, CholeskyScatters),
        ([[40, 40], [5, 5]], 40, 1, TridiagonalScatters),
        ([[40, 40], [5, 5]], 1, 1e12, TridiagonalScatters),
        ([[8, 8], [5, 5]], 9, 1, TridiagonalScatters),
        ([[8, 8], [5, 5]], 40, 1, SpectralScatters),
        ([[40, 40], [30, 30]], 40, 1, SpectralScatters),
        ([[8, 8], [5, 5]], 9, 1e12, SpectralScatters),
        ([[40, 40], [5, 5], [5, 5]], 9, 1, SpectralScatters),
    ],
)
def test_prepare_follows_documented_rule(counts, pair_count, gamma, expected_type):
    pairs = Hyperparameters.grid(np.arange(1, pair_count + 1), gamma)
    assert type(lssvm.prepare(draw_sample(0, counts, 20), pairs).scatters) is expected_type
