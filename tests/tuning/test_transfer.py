"""Positive and negative transfer between the tasks of a tuned model."""

import numpy as np
import pytest
from scipy.io import loadmat
from scipy.stats import norm
from sklearn.datasets import load_digits

from mtlsim.problem import Sample
from mtlsim.tuning import anchors, tune
from tests.support.tuning import (
    MEAN_NORM,
    compute_class_errors,
    compute_mean_error,
    draw_sample,
    select_target_task,
)


def test_opposed_source_gives_same_weights_as_similar_source():
    sample = draw_sample(3, [[15, 15], [100, 100]], 60, [0.9])
    swapped = np.where(sample.task == 1, -sample.y, sample.y)
    similar, opposed = tune(sample), tune(Sample.from_arrays(sample.rows, swapped, sample.task))
    np.testing.assert_allclose(opposed.weights[0], similar.weights[0])
    assert similar.label_gaps[0, 1] > 0 > opposed.label_gaps[0, 1]


@pytest.mark.parametrize(
    ("betas", "min_gain"), [([0.9], 0.05), ([0.0], -0.01), ([0.9, -0.9, 0.0, 0.0], 0.05)]
)
@pytest.mark.long
def test_tune_avoids_negative_transfer(betas, min_gain):
    draws = [
        draw_sample(seed, [[15, 15]] + [[150, 150]] * len(betas), 80, betas) for seed in range(20)
    ]
    assert compute_mean_error(map(select_target_task, draws)) - compute_mean_error(draws) > min_gain


def test_easier_source_gives_positive_transfer():
    draws = [draw_sample(seed, [[10, 10], [100, 100]], 40, [0.9]) for seed in range(20)]
    for sample in draws:
        sample.rows[20:, 0] += 2 * MEAN_NORM * sample.y[20:]
    assert compute_mean_error(draws) < compute_mean_error(map(select_target_task, draws)) - 0.03


def test_uninformative_source_is_ignored():
    draws = [draw_sample(seed, [[12, 12], [150, 150]], 60) for seed in range(20)]
    rng = np.random.default_rng(0)
    for sample in draws:
        sample.rows[24:] = rng.normal(size=(300, 60))
    assert compute_mean_error(draws) < compute_mean_error(map(select_target_task, draws)) + 0.005


@pytest.mark.parametrize(("centre_offset", "min_gain"), [(0, 0.004), (4, -0.001)])
@pytest.mark.long
def test_anchor_penalty_helps_for_equal_centres_and_decays_otherwise(
    centre_offset, min_gain, monkeypatch
):
    """Class -1 is rare and has high variance, so the source's centre helps to estimate its mean."""
    draws = [draw_sample(seed, [[40, 8], [150, 150]], 60, [0.7]) for seed in range(16)]
    for sample in draws:
        sample.rows[sample.y < 0, 1:-1] *= 2
        sample.rows[48:, 0] += centre_offset

    def compute_error():
        weights = np.array([tune(sample).weights[0] for sample in draws])
        stds = np.linalg.norm(weights * np.r_[1, [1.6] * 58, 1], axis=1)
        return norm.sf(MEAN_NORM * weights[:, 0] / stds).mean()

    anchored = compute_error()
    monkeypatch.setattr(anchors, "_MAX_SHARING_ODDS", 1e-12)
    assert compute_error() - anchored > min_gain


@pytest.mark.parametrize("jitter", [0, 1e-7])
@pytest.mark.parametrize("grouped", [False, True])
def test_tasks_with_disjoint_columns_have_no_negative_transfer(grouped, jitter):
    errors = []
    for seed in range(6):
        sample = draw_sample(seed, [[30, 30]] * 2, 10, [0.0])
        sample.rows[:60, 5:] *= jitter
        sample.rows[60:, :5] *= jitter
        result = tune(sample, ids=np.minimum(np.arange(120), 119 - grouped))
        errors.append(compute_class_errors(result, np.repeat([1, max(jitter, 1e-9)], 5)))
    assert np.mean(errors) < norm.sf(MEAN_NORM) + 0.02


def test_label_sign_is_not_reversed_by_sampling_error():
    sample = draw_sample(0, [[3, 37]] * 20, 5, [1.0] * 19)
    sample.rows[:, 0] -= (MEAN_NORM - 0.5) * sample.y
    sample.rows[:3, 0] = [-1.0, -1.4, -1.8]
    assert tune(select_target_task(sample)).weights[0, 0] < 0
    assert (tune(sample).weights[:, 0] > 0).all()


def test_label_signs_are_found_among_many_tasks():
    betas = [0.9, -0.9, 0.9] * 4
    result = tune(draw_sample(0, [[20, 20]] * 13, 20, betas))
    np.testing.assert_array_equal(result.signs, np.sign([1, *betas]))
    np.testing.assert_array_equal(np.sign(result.label_gaps[0]), result.signs)
    np.testing.assert_array_equal(np.sign(result.weights[:, 0]), result.signs)


def test_landmine_error_is_close_to_pooling(real_data):
    with np.load(real_data / "landmine.npz") as file:
        X, y = file["X"] / file["X"].std(axis=0), 2.0 * file["label"] - 1
        task = np.unique(file["task"], return_inverse=True)[1]
    rng, classes = np.random.default_rng(0), 2 * task + (y < 0)
    rows = [rng.permutation(np.flatnonzero(classes == c))[: [3, 37][c % 2]] for c in range(58)]
    train = np.isin(np.arange(len(y)), np.concatenate(rows))
    fits = [tune(Sample.from_arrays(X[train], y[train], t[train])) for t in (task, 0 * task)]
    errors = []
    for fit, index in zip(fits, (task, 0 * task), strict=True):
        wrong = (np.sign(fit.scorer.compute_scores(X, index)) != y)[~train]
        errors.append(np.mean(np.bincount(classes[~train], wrong) / np.bincount(classes[~train])))
    assert errors[0] < errors[1] + 0.015


def test_related_review_domain_gives_positive_transfer(real_data):
    files = [
        loadmat(real_data / "amazon-review" / f"{name}_400.mat") for name in ("elec", "kitchen")
    ]
    X = np.vstack([file["fts"] for file in files])
    y = np.concatenate([2.0 * file["labels"].ravel() - 1 for file in files])
    task = np.repeat([0, 1], [len(file["fts"]) for file in files])
    train = np.random.default_rng(0).random(len(y)) < np.array([0.03, 0.3])[task]
    sample, test = Sample.from_arrays(X[train], y[train], task[train]), ~train & (task == 0)
    multi_task, single_task = (
        np.mean(np.sign(X[test] @ result.weights[0] + result.intercepts[0]) != y[test])
        for result in (tune(sample), tune(select_target_task(sample)))
    )
    assert multi_task < single_task - 0.04


@pytest.mark.long
def test_tune_avoids_negative_transfer_to_noisy_target():
    images, digits = load_digits(return_X_y=True)
    units, excess = np.random.default_rng(1).permutation(np.logspace(0, 3, 64)), []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        eights, nines, threes = (rng.permutation(images[digits == digit]) for digit in (8, 9, 3))
        target = units * rng.normal([eights[:90], nines[:90]], 3)
        rows = np.vstack([*target[:, :12], units * threes[:80], units * nines[-80:]])
        multi_task = tune(Sample.from_sorted_rows(rows, np.array([[12, 12], [80, 80]])))
        single_task = tune(Sample.from_sorted_rows(rows[:24], np.array([[12, 12]])))
        scores = [
            target[:, 12:] @ one.weights[0] + one.intercepts[0] for one in (multi_task, single_task)
        ]
        excess.append(np.subtract(*(np.mean((one > 0) != [[True], [False]]) for one in scores)))
    assert np.mean(excess) < 0.01
