"""The invariances, edge cases and input validation of `tune`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mtlsim.core.errors import InputError
from mtlsim.problem import Sample
from mtlsim.tuning import MIN_CLASS_SIZE, grid, tune
from tests.support.tuning import (
    UNTUNED_OPTIONS,
    compute_class_errors,
    compute_mean_error,
    compute_row_weights,
    draw_sample,
    replace_rows,
    select_target_task,
    solve_weighted_least_squares,
)


def compute_scores(result, sample, rows=None):
    rows = sample.rows if rows is None else rows
    return np.vecdot(rows, result.weights[sample.task]) + result.intercepts[sample.task]


@st.composite
def generate_samples(draw_value):
    size = st.integers(MIN_CLASS_SIZE, 12)
    counts = draw_value(st.lists(st.tuples(size, size), min_size=1, max_size=4))
    p = draw_value(st.sampled_from([1, 2, 7, 20, 60]))
    return draw_sample(draw_value(st.integers(0, 999)), counts, p)


@settings(max_examples=25)
@given(sample=generate_samples(), plain_labels=st.booleans(), zero_threshold=st.booleans())
def test_reported_hyperparameters_reproduce_weights(sample, plain_labels, zero_threshold):
    result = tune(sample, plain_labels=plain_labels, zero_threshold=zero_threshold)
    for i, label_gaps in enumerate(result.label_gaps):
        y = sample.y * label_gaps[sample.task] / 2
        weights = compute_row_weights(sample, balanced=not plain_labels)
        w, b = solve_weighted_least_squares(
            sample, y, weights, result.lam[i], result.gamma[i], (i, result.anchor[i])
        )
        tolerance = 1e-7 * np.abs(w[i]).max()
        np.testing.assert_allclose(result.weights[i], w[i], rtol=0, atol=tolerance)
        np.testing.assert_allclose(
            result.intercepts[i] + result.threshold[i], b[i], atol=10 * tolerance
        )
    assert (np.abs(result.label_gaps).max(axis=1) == 2).all()
    assert not plain_labels or (result.label_gaps == 2).all()
    assert not plain_labels or not result.anchor.any()
    assert not zero_threshold or not result.threshold.any()


@pytest.mark.parametrize("counts", [[[8, 8], [100, 100]], [[8, 8]] * 12])
def test_pooled_selection_reproduces_weights_with_mixed_units(counts):
    sample, units = draw_sample(0, counts, 30, [1] * (len(counts) - 1)), np.geomspace(1, 1e5, 30)
    sample = replace_rows(sample, sample.rows * units)
    result = tune(sample, **UNTUNED_OPTIONS)
    assert result.lam[0] == len(counts) * grid.SHARING_ODDS[-1]
    w, _ = solve_weighted_least_squares(
        sample, sample.y, np.ones(len(sample.y)), result.lam[0], result.gamma[0]
    )
    refit = tune(sample, lam=result.lam[0], gamma=result.gamma[0], **UNTUNED_OPTIONS)
    for fit in (result, refit):
        np.testing.assert_allclose(fit.weights[0] * units, w[0] * units, atol=1e-6)


@settings(max_examples=25)
@given(sample=generate_samples(), decades=st.integers(-12, 12))
def test_tune_is_invariant_to_shift_scale_and_rotation(sample, decades):
    rng, p = np.random.default_rng(0), sample.rows.shape[1]
    rotation = np.linalg.qr(rng.normal(size=(p, p)))[0]
    rows = (sample.rows @ rotation + 100 * rng.normal(size=p)) * 10.0**decades
    before, after = tune(sample), tune(replace_rows(sample, rows))
    expected = compute_scores(before, sample)
    tolerance = 1e-6 * np.abs(expected).max()
    np.testing.assert_allclose(
        compute_scores(after, sample, rows), expected, rtol=0, atol=tolerance
    )
    np.testing.assert_allclose(after.predicted_error, before.predicted_error, atol=1e-6)
    np.testing.assert_allclose(after.predicted_gain, before.predicted_gain, atol=1e-6)


@settings(max_examples=20)
@given(sample=generate_samples())
def test_tune_is_invariant_to_row_and_task_order(sample):
    reverse = Sample.from_arrays(
        sample.rows[::-1], sample.y[::-1], sample.task.max() - sample.task[::-1]
    )
    before, after = tune(sample), tune(reverse)
    tolerance = 1e-6 * np.abs(before.weights).max()
    np.testing.assert_allclose(after.weights[::-1], before.weights, rtol=0, atol=tolerance)
    np.testing.assert_allclose(
        after.intercepts[::-1], before.intercepts, rtol=0, atol=10 * tolerance
    )


@pytest.mark.parametrize("p", [6, 80])
def test_predicted_gain_is_relative_to_single_task_baseline(p):
    sample = draw_sample(2, [[10, 14], [40, 40]], p)
    multi_task, single_task = tune(sample), tune(select_target_task(sample))
    gain = single_task.predicted_error[0] - multi_task.predicted_error[0]
    assert multi_task.predicted_gain[0] == pytest.approx(gain, abs=1e-9)
    assert single_task.predicted_gain[0] == single_task.predicted_gain_std[0] == 0


def test_tune_keeps_error_of_rare_class_low():
    errors = [compute_class_errors(tune(draw_sample(seed, [[4, 200]], 20))) for seed in range(30)]
    assert (np.mean(errors, axis=0) < 0.2).all()


@pytest.mark.parametrize("fixed", [{"lam": 0.3}, {"gamma": 1e-5}, {"gamma": 3.0}])
def test_tune_keeps_fixed_value_and_tunes_other(fixed):
    draws = [draw_sample(seed, [[15, 15], [80, 80]], 40, [0.9]) for seed in range(8)]
    ((name, value),), result = fixed.items(), tune(draws[0])
    assert (getattr(tune(draws[0], **fixed), name) == value).all()
    assert not (getattr(result, name) == value).any()
    assert compute_mean_error(draws, **fixed) < compute_mean_error(draws) + 0.02


def test_tune_ignores_constant_and_duplicated_features():
    sample = draw_sample(6, [[10, 12], [30, 30]], 5)
    rows = np.hstack([sample.rows, np.full((82, 2), 0.1), sample.rows])
    expected = compute_scores(tune(sample), sample)
    np.testing.assert_allclose(
        compute_scores(tune(replace_rows(sample, rows)), sample, rows), expected
    )


def test_tune_is_finite_for_degenerate_tasks():
    sample = draw_sample(7, [[6, 6], [5, 7], [8, 8]], 3)
    sample.rows[sample.task == 1] = 0.1
    sample.rows[sample.task == 2] = sample.y[sample.task == 2, None]
    with np.errstate(divide="raise", invalid="raise", over="raise"):
        result = tune(sample, ids=np.arange(40))
        flat = tune(replace_rows(sample, np.ones((40, 3))))
    assert np.isfinite(result.weights).all()
    np.testing.assert_allclose(result.predicted_error[1:], [0.5, 0], atol=1e-9)
    assert (np.sign(compute_scores(result, sample)) == sample.y)[sample.task == 2].all()
    np.testing.assert_allclose(flat.predicted_error, 0.5)


@pytest.mark.filterwarnings("error")
def test_tune_handles_noiseless_task_with_pure_noise_task():
    sample = draw_sample(0, [[12, 12]] * 2, 26)
    sample.rows[:24] *= 1e-3 * (np.arange(26) < 2)
    sample.rows[:24, 0] += sample.y[:24]
    sample.rows[24:] = np.eye(26)[2:]
    result = tune(sample)
    assert (np.sign(compute_scores(result, sample)) == sample.y)[:24].all()
    np.testing.assert_allclose(result.predicted_error, [0, 0.5], atol=1e-9)


@pytest.mark.parametrize(
    ("counts", "p"),
    [([[10, 10], [15, 15]], 20_000), ([[20, 20], [10_000] * 2], 4), ([[6, 6]] * 30, 5)],
)
def test_tune_handles_extreme_shapes(counts, p):
    sample = draw_sample(8, counts, p)
    sample.rows[:, 0] += p**0.25 * sample.y
    result = tune(sample)
    assert result.weights[0].argmax() == 0
    assert result.predicted_error[0] < 0.1


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        (draw_sample(0, [[5, 5], [MIN_CLASS_SIZE - 1, 9]], 3), "Task 1 has too few samples"),
        (draw_sample(0, [[5, 0], [5, 5]], 3), "Task 0 has only one class: 0 of its 5 .* label -1"),
        (replace_rows(draw_sample(0, [[3, 3]], 1), np.full((6, 1), np.nan)), "NaN"),
        (replace_rows(draw_sample(0, [[3, 3]], 1), 1e90 * np.eye(6)), "Rescale"),
        (replace_rows(draw_sample(0, [[3, 3]], 1), 1e-200 * np.eye(6)), "out of range"),
        (
            replace_rows(draw_sample(0, [[3, 3]], 1), np.eye(6) * [1, 1, 1e8, 1, 1, 1]),
            "column 2 .* scaler",
        ),
        (
            replace_rows(
                draw_sample(0, [[3, 3]], 1), draw_sample(0, [[2, 3]], 9).rows[[0, *range(5)]]
            ),
            "count once",
        ),
        (Sample(np.eye(6), np.array([[3, 3]]), np.zeros((2, 1, 2, 1))), "one variant"),
    ],
)
def test_tune_rejects_invalid_sample(sample, message):
    with pytest.raises(InputError, match=message):
        tune(sample)
