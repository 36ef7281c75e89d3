"""Training and thresholds with per-task scales, several classes and noisy labels."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

from mtlsim import lssvm
from mtlsim.core.errors import BatchMismatchError, InputError
from mtlsim.lssvm.implicit import make_joint_target, make_matched_single_task_target
from mtlsim.measures.thresholds import SingleTaskTrainingThresholds, TrainingThresholds
from mtlsim.measures.trial import Replicate, Trial
from mtlsim.problem import Hyperparameters, Sample
from mtlsim.problem.hyperparameters import TaskScales
from mtlsim.tuning.tuner import tune

SAMPLE_OPTIONS = st.fixed_dictionaries(
    {
        "p": st.sampled_from([3, 12, 70]),
        "task_count": st.integers(1, 3),
        "class_count": st.integers(1, 4),  # 1 is regression
        "variant_count": st.sampled_from([1, 2, 9]),
        "is_noisy": st.booleans(),
    }
)


def draw_sample(rng, p, task_count, class_count, variant_count, is_noisy, batch_shape=()):
    counts = rng.integers(2, 8, (task_count, class_count))
    rows = rng.normal(size=(*batch_shape, counts.sum(), p))
    if class_count == 1:
        targets = rng.normal(size=(*batch_shape, variant_count, counts.sum()))
        return Sample.from_sorted_rows(rows, counts, targets)
    sample = Sample(rows, counts, rng.normal(size=(variant_count, *counts.shape, 2)))
    if not is_noisy:
        return sample
    random_labels = rng.integers(class_count, size=rows.shape[:-1])
    labels = np.where(rng.random(rows.shape[:-1]) < 0.4, random_labels, sample.label_indices)
    return replace(sample, observed_labels=labels)


def draw_pairs(rng, pair_count, task_count, max_exponent):
    lam, gamma = 10 ** rng.uniform(-max_exponent, max_exponent, (2, pair_count))
    scales = 10 ** rng.uniform(-max_exponent, max_exponent, (2, task_count))
    return Hyperparameters(lam, gamma, TaskScales(*scales))


def build_targets(sample, variant):
    """Return the targets [row, score]."""
    if sample.counts.shape[1] <= 2:
        return sample.get_targets(variant)[:, None]
    return 2 * np.eye(sample.counts.shape[1])[sample.label_indices] - 1


def build_design(X, task, pairs, index, loss_weights):
    """Return the weighted rows, and the map to the stacked weights from unit-penalty parameters."""
    k, p = len(loss_weights), X.shape[1]
    task_std = (p * pairs.lam[index] / pairs.gamma[index] * pairs.scales.lam) ** -0.5
    shared_std = np.full(k, (k * p / pairs.gamma[index]) ** -0.5)
    root = np.kron(np.column_stack([np.diag(task_std), shared_std]), np.eye(p))
    blocks = [np.sqrt(weight) * X[task == i] for i, weight in enumerate(loss_weights)]
    return block_diag(*blocks) @ root, root


def subtract_group_means(values, groups):
    return values - np.array([values[groups == group].mean(axis=0) for group in groups])


def solve_directly(sample, variant, pairs, index, loss_weights):
    """Return the weights [task, score, feature] and intercepts, by one dense least squares."""
    X, Y, task = sample.build_feature_matrix(variant), build_targets(sample, variant), sample.task
    design, root = build_design(subtract_group_means(X, task), task, pairs, index, loss_weights)
    targets = np.sqrt(loss_weights)[task, None] * subtract_group_means(Y, task)
    size = design.shape[1]
    q, r = np.linalg.qr(np.vstack([design, np.eye(size)]))
    parameters = np.linalg.solve(r, q[:-size].T @ targets)
    weights = (root @ parameters).reshape(len(loss_weights), X.shape[1], -1).mT
    return weights, np.array([(Y - X @ w.T)[task == i].mean(0) for i, w in enumerate(weights)])


def assert_fit_equal(fits, index, task, weights, intercepts):
    tolerance = 1e-8 * np.linalg.norm(weights[task]) + 1e-14
    assert_allclose(fits.weights[*index, task].ravel(), weights[task].ravel(), 0, tolerance)
    assert_allclose(fits.intercepts[*index, task], intercepts[task], 1e-8, 10 * tolerance)


@settings(max_examples=60)
@given(st.integers(0, 9999), SAMPLE_OPTIONS, st.sampled_from([1, 14]))
def test_training_matches_direct_weighted_solve(seed, options, pair_count):
    rng, k = np.random.default_rng(seed), options["task_count"]
    sample, pairs = draw_sample(rng, **options), draw_pairs(rng, pair_count, k, 3)
    solver, omega = lssvm.prepare(sample, pairs), pairs.scales.gamma
    index, variant, task = rng.integers([pair_count, options["variant_count"], k])
    expected = solve_directly(sample, variant, pairs, index, omega)
    assert_fit_equal(solver.solve(pairs), (index, variant), task, *expected)
    expected = solve_directly(sample, variant, pairs, index, omega * (np.arange(k) == task))
    assert_fit_equal(solver.solve_matched_single_task(pairs), (index, variant), task, *expected)
    penalties = rng.random((options["variant_count"], k)) + 0.1
    penalties[variant] = pairs.compute_matched_penalties(k, options["p"])[:, index]
    assert_fit_equal(solver.solve_single_task(penalties), (0, variant), task, *expected)


@pytest.mark.parametrize("class_count", [1, 2, 3])
@pytest.mark.parametrize("batch_shape", [(), (2,)])
def test_large_scaled_lambda_stays_accurate(class_count, batch_shape):
    sample = draw_sample(np.random.default_rng(0), 50, 3, class_count, 2, False, batch_shape)
    scales = TaskScales(np.array([1e3, 1e3, 1e-3]), np.array([1e-3, 1e3, 1e-3]))
    pairs = replace(Hyperparameters.grid([0.1, 1e3], 1e3), scales=scales)
    fits = lssvm.fit(sample, pairs)
    if batch_shape:
        targets = None if sample.targets is None else sample.targets[1]
        fits, sample = (
            fits.select_replicate(1),
            replace(sample, rows=sample.rows[1], targets=targets),
        )
    assert_fit_equal(fits, (1, 0), 0, *solve_directly(sample, 0, pairs, 1, scales.gamma))


@settings(max_examples=25)
@given(st.integers(0, 9999), SAMPLE_OPTIONS, st.sampled_from([1, 14]))
def test_seed_batch_matches_single_seed(seed, options, pair_count):
    rng, k = np.random.default_rng(seed), options["task_count"]
    batch = draw_sample(rng, **options, batch_shape=(2,))
    arrays = {name: getattr(batch, name) for name in ("rows", "targets", "observed_labels")}
    sample = replace(batch, **{name: a[1] for name, a in arrays.items() if a is not None})
    pairs, penalties = draw_pairs(rng, pair_count, k, 1), rng.random((len(batch.shifts), k)) + 1
    solvers = [lssvm.prepare(data, pairs) for data in (batch, sample)]
    methods = {"solve": pairs, "solve_matched_single_task": pairs, "solve_single_task": penalties}
    for name, argument in methods.items():
        try:
            actual, expected = (getattr(solver, name)(argument) for solver in solvers)
        except BatchMismatchError:  # the engine then computes each seed separately
            assume(False)
        assert_allclose(actual.select_replicate(1).weights, expected.weights, atol=1e-9)
        assert_allclose(actual.intercepts[1], expected.intercepts, atol=1e-9)


def compute_thresholds_by_deletion(sample, variant, pairs, index, loss_weights, task):
    """Return the thresholds of `task`, by removing each row from its class's mean and scatter."""
    X, Y = sample.build_feature_matrix(variant), build_targets(sample, variant)
    weights, intercepts = solve_directly(sample, variant, pairs, index, loss_weights)
    scores = X @ weights[task].T + intercepts[task]
    groups, p = sample.task * sample.counts.shape[1] + sample.label_indices, X.shape[1]
    rows_by_class = [np.flatnonzero(groups == g) for g in np.unique(groups[sample.task == task])]
    odds = {}
    for rows in rows_by_class:
        for row in rows if len(rows) > 1 else []:
            kept = np.arange(len(X)) != row
            centred = subtract_group_means(X[kept], groups[kept])
            design, root = build_design(centred, sample.task[kept], pairs, index, loss_weights)
            x = (X[row] - X[rows[rows != row]].mean(axis=0)) @ root[task * p : (task + 1) * p]
            form = x @ np.linalg.solve(design.T @ design + np.eye(len(x)), x)
            odds[row] = loss_weights[task] * form * (1 - 1 / len(rows))
    class_odds = [np.mean([odds[row] for row in rows]) for rows in rows_by_class if len(rows) > 1]
    default = np.mean(class_odds) if class_odds else 0
    means = [
        np.mean([scores[row] - (Y - scores)[row] * odds.get(row, default) for row in rows], axis=0)
        for rows in rows_by_class
    ]
    return np.mean(means, axis=0) - Y[sample.task == task].mean(axis=0)


def build_trial(sample, pairs):
    context = SimpleNamespace(
        counts=sample.counts, target_type=sample.target_type, is_implicit=False, scales=None
    )
    replicate = Replicate(context, pairs, 0, {})
    vars(replicate)["data"] = sample, None
    return Trial(replicate, slice(None))


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize("labels", ["clean", "noisy", "empty class", "single sample"])
@pytest.mark.parametrize(("p", "variant_count", "lam_count"), [(4, 2, 40), (30, 1, 2)])
def test_thresholds_match_explicit_deletion(class_count, labels, p, variant_count, lam_count):
    rng = np.random.default_rng(p + class_count)
    sample = draw_sample(rng, p, 2, class_count, variant_count, labels != "clean")
    if labels in ("empty class", "single sample"):
        sample.observed_labels[(sample.task == 0) & (sample.observed_labels == 0)] = 1
        sample.observed_labels[0] = labels == "empty class"
    pairs = replace(draw_pairs(rng, lam_count, 2, 1), gamma=np.full(lam_count, 3.0))
    trial, omega = build_trial(sample, pairs), pairs.scales.gamma
    fits = trial.solver.solve(pairs)
    for rule in TrainingThresholds, SingleTaskTrainingThresholds:
        thresholds = rule(midpoint=True).compute_thresholds(trial, fits)
        assert thresholds.shape == fits.intercepts.shape
        for task in range(2):
            weights = omega if rule is TrainingThresholds else omega * (np.arange(2) == task)
            expected = compute_thresholds_by_deletion(sample, -1, pairs, 1, weights, task)
            assert_allclose(thresholds[1, -1, task], expected, rtol=1e-7, atol=1e-9)
    zero = TrainingThresholds(midpoint=False).compute_thresholds(trial, fits)
    assert_allclose(fits.subtract_thresholds(zero).intercepts, lssvm.fit(sample, pairs).intercepts)


def test_min_penalty_bounds_smallest_eigenvalue():
    pairs = draw_pairs(np.random.default_rng(0), 1, 3, 2)
    _, root = build_design(np.zeros((3, 5)), np.arange(3), pairs, 0, np.ones(3))
    weighted = np.repeat(np.sqrt(pairs.scales.gamma), 5)[:, None] * root
    assert 0.5 <= pairs.compute_min_penalty(3, 5) * np.linalg.norm(weighted, 2) ** 2 <= 1


@pytest.mark.parametrize("make_target", [make_joint_target, make_matched_single_task_target])
def test_implicit_sampler_rejects_scales(make_target):
    with pytest.raises(InputError, match="Use sampler: dense"):
        make_target(draw_pairs(np.random.default_rng(0), 1, 2, 1))


def test_tuning_rejects_observed_labels():
    with pytest.raises(InputError, match="group_by_observed_labels"):
        tune(draw_sample(np.random.default_rng(0), 5, 2, 2, 1, True))


def test_from_arrays_accepts_class_indices():
    sample = Sample.from_arrays(np.eye(4), [2, 0, 2, 1], [0, 0, 0, 0], class_count=3)
    assert sample.rows.argmax(axis=1).tolist() == [1, 3, 0, 2]
    assert sample.compute_label_offsets().tolist() == [[-0.5, -0.5, 0]]
    with pytest.raises(InputError, match=r"y\[0\] is 3, but y must be from 0 to 2"):
        Sample.from_arrays(np.eye(1), [3], [0], class_count=3)
