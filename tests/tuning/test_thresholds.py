"""Shrinkage and shift of the tuned threshold."""

import numpy as np
import pytest
from scipy.special import softmax

from mtlsim.problem import Sample
from mtlsim.tuning import hierarchical_prior, threshold_shrinkage, tune
from tests.support.tuning import MEAN_NORM, draw_sample, replace_rows


def test_shrunk_threshold_matches_gaussian_conditioning():
    counts, signs = np.array([[3, 30], [20, 8], [10, 10]]), np.array([1.0, -1, 1])
    means = np.array([[1.9, -0.6], [-0.7, 0.9], [1.2, -0.8]])
    observed, noise = (
        means[[0, 0, 1, 1, 2, 2], [0, 1, 1, 0, 0, 1]],
        1 / np.array([3, 30, 8, 20, 10, 10]),
    )
    evidence, source_evidence, midpoints = [], [], []
    for midpoint in threshold_shrinkage._BETWEEN_TASK_STDS:
        for difference in threshold_shrinkage._BETWEEN_TASK_STDS:
            between = midpoint**2 + difference**2 / 4 * np.array([[1, -1], [-1, 1]])
            truth = np.kron(np.eye(3), between) + 1e8 * np.kron(np.ones((3, 3)), np.eye(2))
            total = truth + np.diag(noise)
            for rows, log_densities in ((slice(6), evidence), (slice(2, 6), source_evidence)):
                covariance = total[rows, rows]
                square = observed[rows] @ np.linalg.solve(covariance, observed[rows])
                log_densities.append(-(square + np.linalg.slogdet(covariance)[1]) / 2)
            midpoints.append((truth @ np.linalg.solve(total, observed))[:2].mean())
    min_prior = hierarchical_prior.compute_independence_probability(3) / len(source_evidence)
    prior = softmax(source_evidence) + min_prior
    expected = softmax(np.log(prior) + evidence - source_evidence) @ midpoints
    actual = threshold_shrinkage.ThresholdShrinkage(counts, signs).compute_thresholds(
        0, means[None]
    )
    assert actual.item() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("is_reversed", [False, True])
def test_threshold_shifts_towards_equal_likelihood_for_skewed_classes(is_reversed):
    sample = Sample.from_sorted_rows(
        np.random.default_rng(0).gumbel(size=(4000, 1)), np.full((2, 2), 1000)
    )
    sample.rows[:, 0] += sample.y
    y = np.where(is_reversed & (sample.task == 1), -sample.y, sample.y)
    result = tune(Sample.from_arrays(sample.rows, y, sample.task))
    midpoint, equal = np.euler_gamma, np.log(np.sinh(1))
    thresholds = -result.intercepts / result.weights[:, 0]
    assert (abs(thresholds - equal) < (midpoint - equal) / 2).all()


def test_threshold_of_oppositely_skewed_task_stays_near_midpoint():
    thresholds = []
    for seed in range(6):
        sample = draw_sample(seed, [[25, 25]] * 12, 1, [1.0] * 11)
        is_wide_class = (sample.y > 0) == (sample.task > 0)
        noise = (sample.rows[:, 0] - MEAN_NORM * sample.y) * np.where(is_wide_class, 1.2, 0.25)
        result = tune(replace_rows(sample, (noise + 0.75 * sample.y)[:, None]))
        thresholds.append(-result.intercepts / result.weights[:, 0])
    target, *others = np.mean(thresholds, axis=0)
    assert np.mean(others) < -0.05 < target


def test_threshold_of_offset_task_is_not_shrunk():
    sample = draw_sample(0, [[10, 10]] * 12, 4, [1.0] * 11)
    sample.rows[:20, 0] += 5
    result = tune(sample)
    thresholds = -result.intercepts / result.weights[:, 0]
    assert thresholds[0] == pytest.approx(5, abs=0.6)
    assert thresholds[1:].std() < 0.3
