"""The predicted error, the predicted gain and the false-alarm thresholds."""

import numpy as np
import pytest
from scipy.stats import norm

from mtlsim.problem import Sample
from mtlsim.tuning import tune
from mtlsim.tuning.out_of_fold import OutOfFoldMargins
from tests.support.tuning import UNTUNED_OPTIONS, compute_class_errors, draw_sample, replace_rows


def simulate_estimates(counts, p, options):
    """Return predicted minus true errors, their standard errors, and the mean false-alarm rate."""
    fits = [tune(draw_sample(seed, [counts, [60, 60]], p), **options) for seed in range(60)]
    biases = np.array(
        [result.predicted_error[0] - compute_class_errors(result).mean() for result in fits]
    )
    stds = np.array([result.predicted_error_std[0] for result in fits])
    false_alarm_rates = [
        compute_class_errors(result, threshold=result.estimate_false_alarm_thresholds(0.1)[0])
        for result in fits
    ]
    return biases, stds, np.mean(false_alarm_rates, axis=0)[1]


@pytest.mark.parametrize(
    ("counts", "p", "options"),
    [
        ([25, 25], 40, {}),
        ([12, 70], 40, {}),
        ([12, 70], 40, {"lam": 1.0, "gamma": 10.0, **UNTUNED_OPTIONS}),
        ([25, 25], 100, {"lam": 0.1, "gamma": 1e3, **UNTUNED_OPTIONS}),
    ],
)
@pytest.mark.long
def test_error_estimates_are_calibrated(counts, p, options):
    biases, stds, false_alarm_rate = simulate_estimates(counts, p, options)
    assert abs(biases.mean()) < 0.03
    assert 0.6 < (biases / stds).std() < 1.4
    assert false_alarm_rate == pytest.approx(0.1, abs=0.03)


def test_error_estimates_are_conservative_at_interpolation_threshold():
    biases, _, false_alarm_rate = simulate_estimates(
        [25, 25], 48, {"lam": 0.01, "gamma": 1e4, **UNTUNED_OPTIONS}
    )
    assert 0 < biases.mean() < 0.1
    assert false_alarm_rate < 0.1


def test_predicted_error_is_chance_level_on_noise():
    counts, rng = np.array([[30, 30], [30, 30]]), np.random.default_rng(4)
    fits = [tune(Sample.from_sorted_rows(rng.normal(size=(120, 50)), counts)) for _ in range(15)]
    errors = np.array([result.predicted_error for result in fits])
    assert errors.mean() > 0.45
    assert errors.max() <= 0.5


@pytest.mark.parametrize("rate", [0.005, 0.2, 0.99])
def test_false_alarm_margin_has_requested_mean_rate(rate):
    margins = np.random.default_rng(5).normal(size=(1500, 20))
    limits = [OutOfFoldMargins((draw, draw)).estimate_false_alarm_margin(rate) for draw in margins]
    assert norm.sf(limits).mean() == pytest.approx(rate, abs=0.4 * min(rate, 1 - rate, 0.03))


def test_overall_gain_is_significant_for_weak_signal_but_not_noise():
    counts, rng = np.full((16, 2), 10), np.random.default_rng(0)
    noise = Sample.from_sorted_rows(rng.normal(size=(320, 20)), counts)
    similar = tune(replace_rows(noise, noise.rows + 0.2 * noise.y[:, None]))
    assert similar.overall_gain == pytest.approx(similar.predicted_gain.mean())
    assert similar.overall_gain > 2 * similar.overall_gain_std
    assert np.mean(similar.predicted_gain > 2 * similar.predicted_gain_std) < 0.2
    for _ in range(4):
        result = tune(replace_rows(noise, rng.normal(size=(320, 20))))
        assert result.overall_gain < 2 * result.overall_gain_std


def test_predicted_error_is_accurate_if_one_fold_is_separable():
    """The fold that omits a task's only mislabelled row has almost no within-class variance."""
    rng, task = np.random.default_rng(22), np.repeat([0, 1], 200)
    X = np.column_stack([rng.normal(size=(400, 4)), rng.integers(2, size=400)])
    is_mislabelled = np.arange(400) == 5
    y = np.where(is_mislabelled, -1, 1) * (2 * X[:, -1] - 1)
    expected = np.bincount(task, is_mislabelled) / 200
    result = tune(Sample.from_arrays(X, y, task))
    np.testing.assert_allclose(result.predicted_error, expected, atol=0.005)
