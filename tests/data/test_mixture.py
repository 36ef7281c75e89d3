"""The `gaussian`, `sphere` and `student` models."""

import tracemalloc

import numpy as np
import pytest

from mtlsim import bounds
from mtlsim.bounds.population import compute_spherical_overlaps
from mtlsim.data import MODELS
from mtlsim.data.gaussian import Gaussian
from mtlsim.problem import Isotropic
from tests.support.studies import compute_study_results

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.mark.parametrize("name", ["gaussian", "sphere", "student"])
def test_tail_probability_matches_sampled_noise(name):
    model, rows = MODELS[name](model=name, p=4, tasks=1), np.empty((400_000, 4))
    model.fill_white_noise(np.random.default_rng(0), rows)
    distances = np.array([-1, 0.3, 1.8, 2.5])
    np.testing.assert_allclose(
        model.compute_tail_probability(distances), np.mean(rows[:, :1] > distances, 0), atol=2e-3
    )


@pytest.mark.parametrize("p", [2, 9])
@pytest.mark.parametrize("name", ["gaussian", "sphere", "student"])
def test_exact_overlaps_match_large_sample(name, p):
    model = MODELS[name](model=name, p=p, beta=0.4, variance=[[1, 3], [0.2, 1]])
    source, counts = model.build_source(()), np.array([[1, 3], [2, 2]])
    rng = np.random.default_rng(0)
    rows = [
        source.draw_rows(rng, *class_index, 50_000 * counts[class_index])
        for class_index in np.ndindex(2, 2)
    ]
    sampled = bounds.Overlaps.of_sample(bounds.embed(np.vstack(rows)), np.repeat([0, 1], 200_000))
    population = source.compute_population()
    quantile_function = model.compute_squared_norm_quantiles
    exact = compute_spherical_overlaps(population, counts, quantile_function).K[0]
    np.testing.assert_allclose(exact, sampled.K, rtol=5e-3)
    if name == "gaussian":
        closed_form = bounds.gaussian_overlaps(population, counts).K[0]
        np.testing.assert_allclose(exact, closed_form, rtol=1e-6)


def test_large_p_allocates_no_square_matrix():
    grid = {"p": 50_000, "n": 20, "beta": 0.5, "lambda": 1, "gamma": 1, "seed": 1}
    tracemalloc.start()
    results = compute_study_results(data={"model": "sphere"}, grid=grid)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert results.bound_value.notnull().all()
    assert peak < 2**27


@pytest.mark.parametrize(("p", "tasks"), [(8, 4), (2, 3), (5, 9)])
def test_gaussian_means_have_requested_norm_and_cosine(p, tasks):
    population = (
        Gaussian(model="gaussian", p=p, tasks=tasks, beta=-0.6, mean_norm=3)
        .build_source(())
        .compute_population()
    )
    mu = population.means[0, :, 0]
    np.testing.assert_array_equal(population.means[0, :, 1], -mu)
    np.testing.assert_allclose(mu[0, :2], 3 / np.sqrt(2))
    np.testing.assert_allclose(np.linalg.norm(mu, axis=1), 3)
    np.testing.assert_allclose(mu[1:] @ mu[0], -0.6 * 9)
    assert isinstance(population.covariance, Isotropic)


def test_noise_differs_across_seeds_tasks_and_classes():
    source = Gaussian(model="gaussian", p=7, beta=0).build_source(())
    noise = [
        source.draw_split(seed, np.full((2, 2), 9)).sample.rows
        for seed in (*range(30), 2**32, 2**32 + 1)
    ]
    assert len(np.unique(noise)) == np.size(noise)
