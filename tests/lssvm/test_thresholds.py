"""The leave-one-out thresholds that the LS-SVM uses in a comparison of learners."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import ndtr

from mtlsim import lssvm
from mtlsim.lssvm.centred_sample import centre_sample
from mtlsim.lssvm.leverages import Leverages
from mtlsim.lssvm.thresholds import LeaveOneOutThresholds
from mtlsim.problem import Hyperparameters, Sample
from tests.support.oracles import build_equations, compute_thresholds_by_refitting

CLASS_COUNTS = st.lists(st.tuples(st.integers(2, 7), st.integers(2, 7)), min_size=1, max_size=3)


def draw_sample(rng, p, counts, distances=(1.5,)):
    shifts = np.multiply.outer(distances, np.tile([[1.0], [-1.0]], (len(counts), 1, 1)))
    return Sample(rng.normal(size=(np.sum(counts), p)), np.array(counts), shifts)


def fit_with_thresholds(sample, pairs):
    solver = replace(lssvm.prepare(sample, pairs), centred_labels=True)
    fits = solver.solve(pairs)
    return fits, LeaveOneOutThresholds(sample, solver).compute_thresholds(fits, pairs)


@settings(max_examples=12)
@given(st.integers(0, 99), st.sampled_from([2, 6, 25]), CLASS_COUNTS, st.sampled_from([2, 30]))
def test_thresholds_match_explicit_leave_one_out(seed, p, counts, lam_count):
    rng = np.random.default_rng(seed)
    sample = draw_sample(rng, p, counts, distances=(0.3, 1.5))
    sample.rows[:, -1] = np.arange(len(sample.rows)) == 1  # an indicator of a single sample
    pairs = Hyperparameters.grid(np.logspace(-2, 2, lam_count), [0.01, 30])
    _, thresholds = fit_with_thresholds(sample, pairs)
    for variant, index in enumerate(rng.choice(len(pairs), 2)):
        pair = pairs.lam[index], pairs.gamma[index]
        expected = compute_thresholds_by_refitting(sample, variant, *pair)
        np.testing.assert_allclose(thresholds[index, variant], expected, rtol=1e-6, atol=1e-9)


@settings(max_examples=20)
@given(st.integers(0, 99), st.sampled_from([2, 6, 25]), CLASS_COUNTS, st.floats(-3, 3))
def test_leverage_methods_match_hat_matrix_diagonal(seed, p, counts, log_gamma):
    sample = draw_sample(np.random.default_rng(seed), p, counts)
    sample.rows[1] = sample.rows[0]  # which lowers the rank
    pairs, indices = Hyperparameters.grid([0.01, 1, 100], 10**log_gamma), np.arange(3)
    leverages = Leverages(centre_sample(sample).blocks, sample.counts, p)
    alpha, a0 = pairs.compute_task_penalty(p), pairs.compute_shared_penalty(len(counts), p)
    max_leverage = 1 - 1 / np.repeat(sample.counts, sample.counts.ravel())
    expected = []
    for lam in pairs.lam:
        G, _, centred = build_equations(
            sample.build_feature_matrix(), sample.y, sample.task, lam, 10**log_gamma
        )
        expected.append(np.vecdot(centred @ G, centred))
    methods = [leverages.iter_eigendecomposition_batches(indices, alpha, a0[0])]
    methods.append(leverages.iter_cholesky_batches(indices, alpha, a0))
    if not np.any(expected):  # every centred row is zero, so there is nothing to factorise
        return
    for batches in map(list, methods):
        leverage = np.hstack([batch.leverage for batch in batches])
        denominator = np.hstack([batch.loo_denominator for batch in batches])
        np.testing.assert_allclose(leverage, expected, rtol=1e-7, atol=1e-13)
        np.testing.assert_allclose(denominator, max_leverage - expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("counts", [[[8, 40], [4, 12]], [[1, 20], [2, 12]]])
def test_threshold_approaches_oracle_for_unbalanced_classes(counts):
    rng, pairs, errors = np.random.default_rng(0), Hyperparameters.grid(1, [0.01, 1]), []
    for _ in range(20):
        fits, thresholds = fit_with_thresholds(sample := draw_sample(rng, 60, counts), pairs)
        midpoints = centre_sample(sample).class_means.mean(axis=-2)
        biases = [0 * thresholds, fits.intercepts - thresholds, -np.vecdot(fits.weights, midpoints)]
        margins = 1.5 * fits.weights[..., 0] + np.multiply.outer([1, -1], biases)
        errors.append(ndtr(-margins / np.linalg.norm(fits.weights, axis=-1)).mean((0, 2, 3, 4)))
    oracle, leave_one_out, in_sample = np.mean(errors, axis=0)
    assert 0 < leave_one_out - oracle < (in_sample - oracle) / 3


def test_thresholds_converge_or_warn_as_regularisation_vanishes():
    sample = draw_sample(np.random.default_rng(0), 60, [[4, 14], [9, 3]])
    for lam, gamma in [([1e6, 1e7, 1e8], [1e6, 1e8]), ([1e-8, 1e-7], [0.1, 100])]:
        _, thresholds = fit_with_thresholds(sample, Hyperparameters.grid(lam, gamma))
        assert np.ptp(thresholds, axis=0).max() < 1e-4
    with pytest.warns(UserWarning, match=r"lambda = 1e-08, gamma = 1e\+08 uses training scores"):
        _, thresholds = fit_with_thresholds(sample, Hyperparameters.grid(1e-8, 1e8))
    assert np.isfinite(thresholds).all()


def test_threshold_is_midpoint_with_one_sample_per_class():
    sample = draw_sample(np.random.default_rng(0), 3, [[1, 1], [1, 1]])
    assert not fit_with_thresholds(sample, Hyperparameters.grid(1, 1))[1].any()
