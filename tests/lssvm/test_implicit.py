"""The implicit sampler, compared with dense training and with Theorem 1."""

import tracemalloc

import numpy as np
import pytest
from scipy.stats import ks_2samp

from mtlsim import lssvm
from mtlsim.core.errors import MtlsimError
from mtlsim.data.gaussian import Gaussian
from mtlsim.lssvm.implicit import ImplicitReplicate, make_joint_target, sampler
from mtlsim.lssvm.implicit.wishart import LazyWishart, SampledSubspace
from mtlsim.problem import Hyperparameters, compute_mean_labels
from tests.support.studies import compute_study_results, run_in_process, write_study_file

pytestmark = pytest.mark.usefixtures("working_directory")


def fit_implicitly(source, counts, pairs, seed):
    """Return the fits for labels +1 and -1 on the implicit data of `seed`."""
    solver = ImplicitReplicate(source.compute_population(), counts, seed).build_solver(
        [make_joint_target(pairs)]
    )
    return solver.solve(pairs).subtract_thresholds(-compute_mean_labels(counts))


@pytest.mark.parametrize(
    ("p", "counts", "gamma"),
    [
        (6, [[9, 14], [3, 4]], 100),  # the basis fills the space
        (30, [[3, 4], [2, 2], [5, 3]], 100),  # the degrees of freedom run out
        (80, [[100, 60], [20, 12]], 0.05),
    ],
)
@pytest.mark.long
def test_implicit_sampler_matches_dense_distribution(p, counts, gamma):
    counts, pairs = np.array(counts), Hyperparameters.grid([0.1, 10], gamma)
    source = Gaussian(model="gaussian", p=p, tasks=len(counts), beta=0.6).build_source(())

    def compute_statistics(fits):
        scores = source.evaluate_fits(fits)
        parts = scores.mean, scores.std[..., 0], scores.error, np.diff(scores.error, axis=0)
        return np.concatenate([part.ravel() for part in parts])

    dense = np.array(
        [
            compute_statistics(lssvm.fit(source.draw_split(seed, counts).sample, pairs))
            for seed in range(2000)
        ]
    )
    implicit = np.array(
        [compute_statistics(fit_implicitly(source, counts, pairs, seed)) for seed in range(500)]
    )
    assert ks_2samp(dense, implicit).pvalue.min() > 0.01 / dense.shape[1]


def test_lazy_wishart_has_wishart_moments_under_adaptive_queries():
    rng, matrices = np.random.default_rng(0), []
    for _ in range(1500):
        subspace = SampledSubspace(3, 3, rng)
        wishart, direction = LazyWishart(subspace, 5), np.eye(3)[0]
        for _ in range(3):
            wishart.query_direction(direction)
            spectrum = wishart.compute_expected_spectrum()
            matrix = (spectrum.eigenvectors.T * spectrum.eigenvalues) @ spectrum.eigenvectors
            direction = matrix @ direction
        matrices.append(matrix)
    np.testing.assert_allclose(np.mean(matrices, axis=0), 5 * np.eye(3), atol=0.3)
    np.testing.assert_allclose(np.var(matrices, axis=0), 5 * (1 + np.eye(3)), rtol=0.2)


@pytest.mark.parametrize(("p", "gamma"), [(200, 1e-3), (200, 1e3), (10**6, 1e-3), (10**6, 1)])
def test_tighter_tolerance_leaves_errors_unchanged(p, gamma):
    source = Gaussian(model="gaussian", p=p, beta=0.5).build_source(())
    counts, pairs = np.array([[8, 8], [1, 1]]) * p // 4, Hyperparameters.grid([0.01, 10], gamma)
    replicate = ImplicitReplicate(source.compute_population(), counts, 0)
    default_fits, accurate_fits = (
        replicate.build_solver([make_joint_target(pairs)], tolerance=tolerance).solve(pairs)
        for tolerance in (sampler.TOLERANCE, 1e-7)
    )
    assert accurate_fits.weights.shape[-1] > default_fits.weights.shape[-1]
    np.testing.assert_allclose(
        source.evaluate_fits(default_fits).error,
        source.evaluate_fits(accurate_fits).error,
        atol=1e-6,
    )


def test_billion_features_match_theory_in_bounded_memory():
    grid = {"p": 10**9, "n": None, "n_over_p": 4.5, "gamma": 1e-3, "tasks": [1, 2, 5]}
    compute_study_results("warm", grid={"seed": 1}, sampler="implicit")  # imports and compiles
    tracemalloc.start()
    results = compute_study_results(grid=grid, sampler="implicit", optimal_labels=True)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 50e6
    assert "bound_value" not in results
    for name in ("error", "error_alone", "error_optimal"):
        assert abs(results[name] - results[f"{name}_theory"]).max() < 3e-5


def test_sampling_errors_are_uncorrelated_across_p():
    grid = {"p": [10**4, 10**5], "n": None, "n_over_p": 4, "lambda": 1, "gamma": 1e-3, "seed": 60}
    error = compute_study_results(grid=grid, sampler="implicit").error.sel(task=1, beta=0).squeeze()
    assert abs(np.corrcoef(error)[0, 1]) < 0.4


def test_sampler_raises_above_direction_limit(monkeypatch):
    monkeypatch.setattr(sampler, "MAX_TASK_DIRECTIONS", 30)
    with pytest.raises(MtlsimError, match=r"limit of 30 directions.*use sampler: dense"):
        run_in_process(
            write_study_file(grid={"p": 1000, "n": 2000, "gamma": 1e4}, sampler="implicit")
        )
