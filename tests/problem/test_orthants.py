"""Class errors of Gaussian scores, against SciPy's distribution function and Monte Carlo."""

import numpy as np
import pytest
from scipy.special import ndtr, ndtri
from scipy.stats import multivariate_normal

from mtlsim.problem.orthants import compute_class_errors
lazy from mtlsim.problem import orthant_kernel


def draw_score_moments(class_count, rank):
    """Return means [label, class] and a covariance of scores that sum to a constant."""
    rng = np.random.default_rng(class_count)
    weights = rng.normal(size=(class_count, rank)) / np.sqrt(rank)
    weights -= weights.mean(axis=0)
    return 2 * np.eye(class_count) + 0.3 * rng.normal(size=class_count), weights @ weights.T


@pytest.mark.parametrize("class_count", [3, 4, 7])
def test_fixed_points_match_scipy(class_count):
    means, covariance = draw_score_moments(class_count, 60)
    contrasts = np.delete(np.eye(class_count) - np.eye(class_count)[1], 1, axis=0)
    accuracy = multivariate_normal.cdf(
        -contrasts @ means[1], cov=contrasts @ covariance @ contrasts.T, abseps=1e-5, rng=0
    )
    assert compute_class_errors(means[1], covariance, 1) == pytest.approx(1 - accuracy, abs=4e-5)


def test_two_classes_have_the_closed_form():
    error = compute_class_errors(np.array([1.0, -1]), np.array([[4.0, -4], [-4, 4]]), [0, 1])
    np.testing.assert_allclose(error, ndtr([-0.5, 0.5]), rtol=1e-12)


def test_normal_cdf_matches_scipy_in_both_tails():
    margins = np.r_[np.linspace(-9, 9, 181), -1e100, 1e100]
    errors = compute_class_errors(np.outer(margins, [1, 0]), np.eye(2) / 2, 0, seed=0)
    np.testing.assert_allclose(errors, ndtr(-margins), rtol=1e-11, atol=3e-16)


def test_normal_quantiles_match_scipy_in_both_tails():
    tail = np.geomspace(1e-15, 0.5, 200)
    probabilities = np.random.default_rng(0).permutation(np.r_[tail, 1 - tail, 1e-200])
    quantiles, scratch = np.empty_like(probabilities), np.empty(len(probabilities), np.int64)
    orthant_kernel._invert_normal_cdf(probabilities, quantiles, scratch)
    np.testing.assert_allclose(quantiles, ndtri(probabilities), rtol=2e-9)


@pytest.mark.parametrize("rank", [1, 2, 60])
def test_scrambled_points_are_unbiased_at_any_rank(rank):
    means, covariance = draw_score_moments(5, rank)
    noise = np.random.default_rng(0).multivariate_normal(np.zeros(5), covariance, 200_000)
    expected = [np.mean((means[label] + noise).argmax(axis=1) != label) for label in range(5)]
    errors = [compute_class_errors(means, covariance, np.arange(5), seed) for seed in range(100)]
    fixed = compute_class_errors(means, covariance, np.arange(5))
    np.testing.assert_allclose(fixed, expected, atol=0.004)
    standard_error = np.std(errors, axis=0) / 10
    assert (np.abs(np.mean(errors, axis=0) - fixed) < 4 * standard_error + 3e-4).all()


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_errors_do_not_depend_on_scale_or_batch(scale):
    means, covariance = draw_score_moments(4, 10)
    errors = compute_class_errors(scale * means, scale**2 * covariance, np.arange(4), seed=1)
    assert errors[2] == pytest.approx(compute_class_errors(means[2], covariance, 2, seed=1))


def test_constant_scores_share_ties_and_nan_propagates():
    means = np.array([[0, 0, 0], [1, 1, 0], [1, 0, 0], [0, 1, 0], [np.nan, 0, 0]])
    errors = compute_class_errors(means, np.zeros((3, 3)), 0)
    np.testing.assert_allclose(errors, [2 / 3, 1 / 2, 0, 1, np.nan], atol=1e-5)
