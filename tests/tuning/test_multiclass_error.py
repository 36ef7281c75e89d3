"""The estimated error and gain of a classifier of more than two classes."""

from dataclasses import replace

import numpy as np
import pytest

from mtlsim.tuning.multiclass_error import estimate_multiclass_errors
from mtlsim.tuning.one_vs_rest import tune_one_vs_rest

CLASSES = np.arange(3)


def draw_rows(rng, row_count):
    """Return two equal tasks with unequal class sizes."""
    labels, task = np.resize([0, 0, 0, 1, 2], row_count), np.arange(row_count) * 2 // row_count
    return rng.normal(size=(row_count, 10)) + 1.5 * np.eye(10)[labels], labels, task


def test_baseline_error_equals_that_of_tuning_the_task_alone():
    (X, labels, task), ids = draw_rows(np.random.default_rng(0), 100), np.arange(100)
    fit = tune_one_vs_rest(X, labels, task, CLASSES, ids)
    estimates, (overall_gain, _) = estimate_multiclass_errors(fit, labels, task, ids)
    assert overall_gain == pytest.approx(np.mean([estimate.gain[0] for estimate in estimates]))
    arguments = labels[50:], task[:50]
    single_task_fit = tune_one_vs_rest(X[50:], *arguments, CLASSES, ids[:50])
    (expected,), _ = estimate_multiclass_errors(single_task_fit, *arguments, ids[:50])
    assert estimates[1].error[0] + estimates[1].gain[0] == pytest.approx(expected.error[0])

    margins = fit.margins.copy()
    margins[(task == 0) & (labels == 2), 0] = np.nan
    partial, overall = estimate_multiclass_errors(replace(fit, margins=margins), labels, task, ids)
    assert np.isnan([*partial[0].error, *overall]).all()
    assert np.isfinite([*partial[1].error, *partial[1].gain]).all()


@pytest.mark.long
def test_estimate_matches_the_balanced_test_error():
    rng, deviations = np.random.default_rng(0), []
    X_test, test_labels, test_task = draw_rows(rng, 10_000)
    for _ in range(20):
        (X, labels, task), ids = draw_rows(rng, 300), np.arange(300)
        fit = tune_one_vs_rest(X, labels, task, CLASSES, ids)
        losses = fit.scorer.compute_scores(X_test, test_task).argmax(axis=1) != test_labels
        for index, estimate in enumerate(estimate_multiclass_errors(fit, labels, task, ids)[0]):
            class_errors = [
                losses[(test_task == index) & (test_labels == c)].mean() for c in CLASSES
            ]
            deviations.append((estimate.error[0] - np.mean(class_errors)) / estimate.error[1])
    assert abs(np.mean(deviations)) < 0.5
    assert 0.7 < np.std(deviations) < 1.4
