"""The priors and posteriors that select the labels and the (lambda, gamma) pair."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import multivariate_normal, norm

from mtlsim.problem import Hyperparameters, Sample
from mtlsim.tuning import hierarchical_prior, search, selection, stacking
from mtlsim.tuning.grid import build_candidates
from mtlsim.tuning.groups import SampleGroups
from mtlsim.tuning.hierarchical_prior import compute_leverage_similarities
from mtlsim.tuning.leave_one_out import LeaveOneOut
from mtlsim.tuning.scatter import decompose_sample
from mtlsim.tuning.signal_noise import SignalNoiseEstimate, SignalNoiseEstimator
from tests.support.tuning import (
    MEAN_NORM,
    build_leave_one_out,
    compute_mean_error,
    draw_sample,
)


def test_signal_noise_estimates_match_true_values():
    counts, p, estimates = np.array([[20, 20], [60, 30]]), 100, []
    for seed in range(40):
        loo = build_leave_one_out(draw_sample(seed, counts, p), Hyperparameters.grid(0.01, 1e-6))
        estimates.append(
            SignalNoiseEstimator(
                map(loo.compute_scores, range(2)), has_groups=False
            ).estimate_for_task(0, 2)
        )
    signal, noise, quality = (
        np.mean([values[0] for values in field]) for field in zip(*estimates, strict=True)
    )
    target_noise, source_noise = p * (1 / counts).sum(axis=1)
    assert signal == pytest.approx((2 * MEAN_NORM) ** 2, rel=0.06)
    assert noise == pytest.approx(target_noise, rel=0.06)
    assert quality == pytest.approx(
        2 * MEAN_NORM / np.hypot(2 * MEAN_NORM, source_noise**0.5), rel=0.02
    )


@pytest.mark.parametrize("size", [2, 3])
def test_stacking_matches_gaussian_conditioning(size):
    z, sampling, default = np.array([1.2, -0.7, 0.2])[:size], 0.1, np.array([1, 0.3, 0.1])[:size]
    correlation = np.array([[1, -0.4, 0.1], [-0.4, 1, -0.2], [0.1, -0.2, 1]])[:size, :size]
    estimate = SignalNoiseEstimate(
        np.full((1, 1), 2), np.full((1, 1), 5), np.full((1, 1, size - 1), 0.6)
    )
    posterior = stacking.stack_directions(
        z[None, None], correlation[None, None], default[None, None], np.full(1, sampling), estimate
    )
    noise, target_indicator = posterior.noise_variance.item(), np.diag(np.eye(size)[0])
    R = np.eye(size) + (correlation - np.eye(size)) / (1 + (size - 2) * sampling)
    scale = 2 * np.sqrt(noise / sampling - 1)
    means, variances = stacking._compute_coefficient_priors(estimate, scale)
    cases = [
        (
            z,
            R,
            R + target_indicator * stacking._LOO_DEPENDENCE,
            mean[0, 0],
            np.diag(variance[0, 0]),
            np.eye(size),
        )
        for mean, variance in zip(means, variances, strict=True)
    ]
    # The default relation has one direction, whose length is limited to that for similar tasks.
    default = default / np.sqrt(default @ correlation @ default)
    length = np.minimum(np.sqrt(means[1, 0] @ R @ means[1, 0].T), scale)
    dependent = np.eye(1) + default[0] ** 2 * stacking._LOO_DEPENDENCE
    cases.append(
        (z[None] @ default, np.eye(1), dependent, length[0], 0.09 * length**2, default[None])
    )
    for relation, (z, R, C, mean, prior, directions) in enumerate(cases):
        covariance = R @ prior @ R + noise * C
        null = multivariate_normal.logpdf(z, cov=noise * C)
        ratio = multivariate_normal.logpdf(z, R @ mean, covariance) - null
        assert posterior.log_evidence[relation].item() == pytest.approx(ratio)
        expected = mean + prior @ R @ np.linalg.solve(covariance, z - R @ mean)
        np.testing.assert_allclose(
            posterior.coefficients[relation, 0, 0], expected @ directions, atol=1e-9
        )


@pytest.mark.parametrize("cosine", [0.1, 0.9, -0.6])
def test_coefficient_prior_is_centred_on_optimal_coefficients(cosine, monkeypatch):
    monkeypatch.setattr(stacking, "_RELATION_COSINES", np.array([[cosine, 0]]))
    truth, axes, quality = np.array([2.0, 0, 0, 0]), np.eye(4), 0.8
    target = (truth + 3 * axes[1]) / np.hypot(2, 3)
    source = quality * (cosine * axes[0] + np.sqrt(1 - cosine**2) * axes[2]) + 0.6 * axes[3]
    estimate = SignalNoiseEstimate(
        np.full((1, 1), 4), np.full((1, 1), 9), np.full((1, 1, 1), quality)
    )
    mean, _ = stacking._compute_coefficient_priors(estimate, 10.0)
    best = np.linalg.lstsq(np.column_stack([target, source]), truth)[0]
    np.testing.assert_allclose(mean.ravel(), best, atol=1e-12)


@pytest.mark.parametrize("similarity", [1, 0.5])
def test_hierarchical_priors_match_enumeration(similarity):
    rng = np.random.default_rng(0)
    independence = hierarchical_prior.compute_independence_probability(3) / similarity
    prior, evidence = softmax(rng.normal(size=4)), np.exp(3 * rng.normal(size=(3, 4)))
    transition = (1 - independence) * np.eye(4) + independence * prior
    joint = np.einsum("s,sa,sb,sc,b,c->a", prior, *[transition] * 3, *evidence[1:])
    log_priors = hierarchical_prior.compute_hierarchical_priors(
        np.log([prior] * 3), np.log(evidence), similarity
    )
    np.testing.assert_allclose(np.exp(log_priors[0]), joint / joint.sum())


def test_hierarchical_prior_lowers_error_of_small_target(monkeypatch):
    draws = [draw_sample(seed, [[8, 8], [100, 100]], 60, [0.9]) for seed in range(15)]
    error = compute_mean_error(draws)
    monkeypatch.setattr(search, "compute_hierarchical_priors", lambda log_priors, *_: log_priors)
    assert error < compute_mean_error(draws) - 0.001


def test_selection_ignores_test_samples_of_fold():
    loo = build_leave_one_out(draw_sample(1, [[12, 9], [20, 20]], 10), None)
    target = replace(loo.compute_scores(0), fold_masks=np.arange(21) % 3 != np.arange(2)[:, None])
    source = replace(loo.compute_scores(1), fold_masks=np.ones((2, 40), bool))
    prior = np.zeros((len(stacking.RELATION_ODDS), 2, len(target.scores)))

    def select_target():
        estimate = SignalNoiseEstimator([target, source], has_groups=False).estimate_for_task(0, 2)
        return selection.select_per_fold(target, prior, estimate, selection.FixedParameters())

    before = select_target()
    target.scores[:, ~target.fold_masks[0]] *= -50
    after = select_target()
    np.testing.assert_allclose(after[0].posterior, before[0].posterior)
    np.testing.assert_allclose(after[0].coefficients, before[0].coefficients)
    assert not np.allclose(after[1].posterior, before[1].posterior)


def compute_similarities(seed, counts, stds, lam=None):
    counts = np.array(counts)
    sample = Sample.from_sorted_rows(
        np.random.default_rng(seed).normal(size=(counts.sum(), 30)), counts
    )
    sample.rows[:] *= np.array(stds)[sample.task, None]
    scatter = decompose_sample(sample, balance_classes=True)[0]
    pairs = build_candidates(scatter, lam, None)
    groups = SampleGroups.from_ids(np.arange(counts.sum()), counts)
    loo = LeaveOneOut(scatter, pairs, groups, np.ones(len(counts)))
    return compute_leverage_similarities(
        [loo.compute_leverage_odds(task) for task in range(len(counts))], pairs
    )


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(5, 80), st.integers(5, 80)), min_size=1, max_size=5))
def test_leverage_similarity_is_high_for_one_distribution(counts):
    assert compute_similarities(0, counts, [1] * len(counts)).min() > 0.8


def test_leverage_similarity_is_low_only_for_noisier_task():
    noisy, clean = compute_similarities(1, [[8, 8], [60, 60]], [3, 1])
    assert noisy < 0.05
    assert clean == 1


def test_leverage_similarity_ignores_constant_task():
    assert compute_similarities(2, [[20, 20]] * 5, [0, 1, 1, 1, 1]).min() > 0.9


def test_leverage_similarity_is_one_without_pooled_candidates():
    assert (compute_similarities(3, [[5, 5], [80, 80]], [1, 1], lam=0.01) == 1).all()


def test_hierarchical_priors_use_similarity_of_each_task():
    rng, similarity = np.random.default_rng(0), np.array([0.6, 0.0, 0.3])
    prior, evidence = softmax(rng.normal(size=4)), np.exp(3 * rng.normal(size=(3, 4)))
    transitions = [
        (1 - independence) * np.eye(4) + independence * prior
        for independence in (1 / 5.4, 1, 1 / 2.7)
    ]
    joint = np.einsum("s,sa,sb,sc,b,c->a", prior, *transitions, *evidence[1:])
    priors = np.exp(
        hierarchical_prior.compute_hierarchical_priors(
            np.log([prior] * 3), np.log(evidence), similarity
        )
    )
    np.testing.assert_allclose(priors[0], joint / joint.sum())
    np.testing.assert_allclose(priors[1], prior)


@pytest.mark.parametrize("relation", [0, 1, 2])
def test_log_agreement_matches_simulated_directions(relation):
    """The expected densities come from simulated mean differences and scores, not the formula."""
    rng, draw_count, p, row_count = np.random.default_rng(4), 3000, 400, 100
    signal, noise, quality = 4, 9, 0.8
    axes, densities, observed = np.eye(p), [], [0.0, 0.35, -0.35][relation]
    for mean, std in [*stacking._RELATION_COSINES, stacking._RELATION_COSINES[1]]:
        cosine = rng.normal(mean, std, draw_count)
        target = np.sqrt(signal) * axes[0] + rng.normal(size=(draw_count, p)) * np.sqrt(noise / p)
        r = quality * cosine * target[:, 0] / np.linalg.norm(target, axis=1)
        first, second = rng.normal(size=(2, draw_count, row_count))
        second = r[:, None] * first + np.sqrt(1 - r**2)[:, None] * second
        r = np.vecdot(first, second) / np.sqrt(np.vecdot(first, first) * np.vecdot(second, second))
        densities.append(norm.pdf(observed, r.mean(), r.std()))
    expected = densities / np.average(densities, weights=stacking.RELATION_ODDS)
    expected += stacking._OUTLIER_ODDS

    estimate = SignalNoiseEstimate(
        np.full((1, 1), signal), np.full((1, 1), noise), np.full((1, 1, 1), quality)
    )
    R = np.array([[[[1, observed], [observed, 1]]]])
    actual = np.exp(
        stacking._compute_log_agreement(estimate, R, np.full((1, 1), 4 / row_count))
    ).ravel()
    np.testing.assert_allclose(actual, expected, rtol=0.1)
    assert actual.argmax() == relation
