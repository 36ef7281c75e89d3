"""Calibration of probabilities, for two classes and for more."""

import itertools

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logit, softmax
from scipy.stats import norm

from mtlsim.problem import Sample
from mtlsim.tuning import calibration, tune
from mtlsim.tuning.multiclass import MulticlassScorer
from mtlsim.tuning.out_of_fold import OutOfFoldMargins
from mtlsim.tuning.scorer import KNOTS, Scorer
from tests.support.tuning import (
    MEAN_NORM,
    draw_sample,
    replace_rows,
)


@pytest.mark.parametrize(("slope", "width"), [(None, 1), (2.0, 1), (2.0, 1.6)])
def test_calibration_curve_matches_enumeration(slope, width, monkeypatch):
    monkeypatch.setattr(calibration, "_SLOPES", slopes := np.array([0.1, 0.3, 1.0, 4.0]))
    positive, negative = (
        width * np.array([1.5, 0.2, -0.4]),
        width * np.array([-2, -0.7, -1.1, 0.3, -0.1]),
    )
    variance_ratio = max((positive.var(ddof=1) + negative.var(ddof=1)) / 2, 1)
    priors, likelihoods, probabilities = [], [], []
    for compression in (1e-9, 3, 16):
        for a, b in itertools.product(slopes, repeat=2):
            at_positive, at_negative, at_knots = (
                expit(
                    np.where(m > 0, a, b) * np.arcsinh(compression * m) / np.arcsinh(compression)
                    + np.log(3 / 5)
                )
                for m in (positive, negative, KNOTS)
            )
            peak = (
                np.exp(-(np.log(a * b * variance_ratio / slope**2) ** 2) / 0.98) + 0.05
                if slope
                else 1
            )
            signal, noise = peak * np.sqrt(a * b / (9 + a**2) / (9 + b**2)), np.exp(-a * b / 0.04)
            priors.append(norm.pdf(np.log(a / b) / 0.8) * np.array([signal, noise]))
            likelihoods.append(at_positive.prod() * (1 - at_negative).prod())
            probabilities.append(at_knots)
    (curve,) = calibration.fit_calibration_curves(
        [OutOfFoldMargins((positive, negative))], slope and np.array([slope])
    )
    weights = priors / np.sum(priors, axis=0) @ [1, 0.15] * likelihoods
    expected = np.average(probabilities, axis=0, weights=weights)
    np.testing.assert_allclose(curve, logit(expected) - np.log(3 / 5), atol=1e-6)


def test_compressed_link_improves_calibration_of_heavy_tails(monkeypatch):
    rng, errors = np.random.default_rng(0), []
    margins = (rng.standard_t(3, (2, 3000)) + np.array([[1], [-1]])) / np.sqrt(3)
    for compressions in (calibration._COMPRESSIONS, ()):
        monkeypatch.setattr(calibration, "_COMPRESSIONS", compressions)
        (curve,) = calibration.fit_calibration_curves([OutOfFoldMargins(tuple(margins))], None)
        probabilities = expit(np.interp(margins, KNOTS, curve)).ravel()
        quintiles = np.argsort(probabilities).reshape(5, -1)
        errors.append(np.abs((probabilities[quintiles] - (quintiles < 3000)).mean(axis=1)).max())
    assert errors[0] < 0.7 * errors[1]


def test_strong_compression_lowers_log_loss_on_very_heavy_tails(monkeypatch):
    labels = np.array([[1], [-1]])
    train, test = np.random.default_rng(0).standard_t(2, (2, 2, 1000)) + labels
    sample = Sample.from_sorted_rows(train.reshape(-1, 1), np.array([[1000, 1000]]))

    def compute_log_loss():
        log_odds = tune(sample).scorer.compute_log_odds(test.reshape(-1, 1), sample.task)
        return np.logaddexp(0, -sample.y * log_odds).mean()

    log_loss = compute_log_loss()
    monkeypatch.setattr(calibration, "_COMPRESSIONS", calibration._COMPRESSIONS[:1])
    assert log_loss < compute_log_loss() - 0.005


def test_noise_prior_lowers_log_loss_on_pure_noise(monkeypatch):
    rng, counts = np.random.default_rng(0), np.array([[10, 10]])
    samples = [Sample.from_sorted_rows(rng.normal(size=(20, 20)), counts) for _ in range(20)]
    X, task = rng.normal(size=(500, 20)), np.zeros(500, int)

    def compute_log_loss():
        log_odds = np.array([tune(sample).scorer.compute_log_odds(X, task) for sample in samples])
        return np.logaddexp(0, [log_odds, -log_odds]).mean()

    log_loss = compute_log_loss()
    monkeypatch.setattr(calibration, "_NOISE_ODDS", 1e-300)
    assert log_loss < compute_log_loss() - 0.005


def test_multiclass_coefficients_match_gradient_free_fit():
    rng, task, label = np.random.default_rng(0), np.arange(60) // 30, np.arange(60) % 3
    margins = rng.normal(size=(60, 3)) + np.eye(3)[label] * [3, 1, 2] - 1
    scorer = Scorer(np.zeros((3, 1)), np.zeros(3), np.ones(3), np.tile(KNOTS, (3, 1)), np.zeros(3))

    regressors = np.column_stack([margins / 3, np.ones(60)])

    def compute_loss(parameters):
        coefficients = parameters[:12].reshape(4, 3) + parameters[12:].reshape(2, 4, 3)[task]
        probabilities = softmax(2 / 3 * margins + np.vecmat(regressors, coefficients), axis=1)
        return parameters @ parameters / 2 - np.log(probabilities[np.arange(60), label]).sum()

    common, *specific = minimize(compute_loss, np.zeros(36)).x.reshape(3, 4, 3)
    actual = MulticlassScorer.fit([scorer] * 3, margins, label, task).coefficients
    np.testing.assert_allclose(actual, [*(common + specific), 0 * common], atol=1e-3)


def test_probabilities_are_unbiased_for_unequal_class_variances():
    def draw_heteroscedastic(seed, count):
        sample = draw_sample(seed, [[count, count]] * 6, 1, [1.0] * 5)
        noise = (sample.rows[:, 0] - MEAN_NORM * sample.y) * np.where(sample.y > 0, 1.4, 0.6)
        return replace_rows(sample, (noise + 1.75 * sample.y)[:, None])

    test_sample = draw_heteroscedastic(100, 500)
    odds = [
        tune(draw_heteroscedastic(seed, 12)).scorer.compute_log_odds(
            test_sample.rows, test_sample.task
        )
        for seed in range(30)
    ]
    residuals = (expit(odds) - (test_sample.y > 0)).ravel()
    quintiles = np.argsort(odds, axis=None).reshape(5, -1)
    np.testing.assert_allclose(residuals[quintiles].mean(axis=1), 0, atol=0.05)
