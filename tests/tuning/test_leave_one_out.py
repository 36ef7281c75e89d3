"""Closed-form leave-one-out scores, compared with explicit refits."""

import numpy as np
import pytest

from mtlsim.problem import Hyperparameters
from mtlsim.tuning import leave_one_out
from mtlsim.tuning.groups import SampleGroups
from tests.support.oracles import solve_dual_system
from tests.support.tuning import (
    MEAN_NORM,
    build_leave_one_out,
    compute_centre_offset,
    compute_row_weights,
    draw_sample,
    solve_weighted_least_squares,
)


def build_penalty_matrix(k, p, lam, gamma):
    return np.kron(k * p / gamma * np.linalg.inv(k / lam * np.eye(k) + 1), np.eye(p))


def build_dense_system(X, y, task, weights, lam, gamma):
    """Return G^-1 as a kp x kp matrix, and U."""
    k, p = task.max() + 1, X.shape[1]
    matrix, U = build_penalty_matrix(k, p, lam, gamma), np.zeros((k, p, k))
    for i in range(k):
        for label in (1, -1):
            rows = (task == i) & (y == label)
            U[i, :, i] += label * X[rows].mean(axis=0)
            centred = (X[rows] - X[rows].mean(axis=0)) * np.sqrt(weights[rows, None])
            matrix[i * p : (i + 1) * p, i * p : (i + 1) * p] += centred.T @ centred
    return matrix, U.reshape(-1, k)


def compute_dense_directions(*problem):
    """Return G U as [task, p, source], and U' G U."""
    matrix, U = build_dense_system(*problem)
    directions = np.linalg.solve(matrix, U)
    return directions.reshape(U.shape[1], -1, U.shape[1]), U.T @ directions


@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize(
    ("counts", "p", "group_count"),
    [
        ([[5, 8]], 4, None),
        ([[3, 4], [12, 9]], 20, None),  # a low-rank update
        ([[9, 4], [6, 6], [3, 7]], 5, None),  # a full-rank update
        ([[3, 5], [7, 6]], 45, None),  # more features than rows
        ([[9, 7], [6, 12], [8, 7]], 5, 22),  # groups within and across classes and tasks
        ([[9, 7], [6, 12]], 60, 16),
        ([[4, 5]] * 11, 2, 80),  # two directions for each of many tasks
    ],
)
def test_loo_scores_match_refits(counts, p, group_count, balanced):
    sample, pairs = draw_sample(0, counts, p), Hyperparameters.grid([0.01, 30], [0.05, 200])
    X, y, task, weights = sample.rows, sample.y, sample.task, compute_row_weights(sample, balanced)
    ids = (
        np.random.default_rng(0).integers(group_count, size=len(y))
        if group_count
        else np.arange(len(y))
    )
    signs = np.resize([1.0, -1.0], len(counts))
    loo = build_leave_one_out(sample, pairs, balanced, ids, signs)
    is_representative = np.concatenate(SampleGroups.from_ids(ids, sample.counts).is_representative)
    inverse_counts = np.diag(
        (1 / np.bincount(2 * task + (y < 0), weights).reshape(-1, 2)).sum(axis=1)
    )
    for i in range(min(len(counts), 3)):
        loo_scores = loo.compute_scores(i)
        for pair, values in enumerate(zip(pairs.lam, pairs.gamma, strict=True)):
            directions, gram = compute_dense_directions(X, y, task, weights, *values)
            coefficients = np.linalg.solve(gram + inverse_counts, 2 * signs * signs[i])
            w, b = solve_weighted_least_squares(
                sample, y * signs[task] * signs[i], weights, *values
            )
            np.testing.assert_allclose(directions @ coefficients, w, atol=1e-9)
            expected = []
            for row in np.flatnonzero(is_representative & (task == i)):
                rest, mean = ids != ids[row], X[(task == i) & (y == y[row])].mean(axis=0)
                refit = compute_dense_directions(
                    X[rest], y[rest], task[rest], weights[rest], *values
                )[0]
                expected.append(w[i] @ mean + b[i] + refit[i] @ coefficients @ (X[row] - mean))
            scores = (
                loo_scores.scores[pair] + loo_scores.centre_scores[pair]
            ) @ loo_scores.default_coefficients[pair]
            np.testing.assert_allclose(scores, expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("p", [4, 60])
def test_anchored_scores_match_refits(p):
    sample, pairs = draw_sample(1, [[4, 7], [9, 6], [5, 5]], p), Hyperparameters.grid(30, [0.5, 20])
    X, y, task, weights = (
        sample.rows,
        sample.y,
        sample.task,
        compute_row_weights(sample, balanced=True),
    )
    loo, shares = build_leave_one_out(sample, pairs, True, anchored=True), sample.counts.sum(axis=1)
    loo_scores = loo.compute_scores(0)

    def compute_directions(rows, values):
        """Return task 0's blocks of G U and of G (e_0 kron o), and o."""
        matrix, U = build_dense_system(X[rows], y[rows], task[rows], weights[rows], *values)
        o = compute_centre_offset(X[rows], y[rows], task[rows], 0, shares)
        return np.linalg.solve(matrix, U)[:p], np.linalg.solve(matrix, np.pad(o, (0, 2 * p)))[:p], o

    for pair, values in enumerate(zip(pairs.lam, pairs.gamma, strict=True)):
        (v, offset_direction, o), m = (
            compute_directions(slice(None), values),
            loo.anchor_penalty.weights[pair, 0],
        )
        rho = m * o @ v / (1 + m * o @ offset_direction)
        assert m * o @ offset_direction > 0.01
        means = [X[(task == 0) & (y == label)].mean(axis=0) for label in (1, -1)]
        for row in np.flatnonzero(task == 0):
            refit, refit_offset_direction, _ = compute_directions(np.arange(len(y)) != row, values)
            mean = means[int(y[row] < 0)]
            expected = (mean - np.mean(means, axis=0)) @ (v - np.outer(offset_direction, rho))
            expected += (X[row] - mean) @ (refit - np.outer(refit_offset_direction, rho))
            np.testing.assert_allclose(
                loo_scores.scores[pair, row], expected, rtol=1e-7, atol=1e-12
            )


@pytest.mark.parametrize("p", [5, 40])
def test_loo_scores_are_independent_of_batch_size(p, monkeypatch):
    sample, ids = draw_sample(0, [[4, 4], [9, 12]], p), np.arange(29) % 25
    batched = build_leave_one_out(sample, None, ids=ids).compute_scores(0).scores
    monkeypatch.setattr(leave_one_out, "_FLOATS_PER_BATCH", 1)
    unbatched = build_leave_one_out(sample, None, ids=ids).compute_scores(0).scores
    np.testing.assert_allclose(unbatched, batched, rtol=1e-7)


def test_loo_class_means_are_unbiased_for_rare_class():
    pairs, biases = Hyperparameters.grid(1, 0.1), []
    for seed in range(300):
        sample = draw_sample(seed, [[3, 30]], 40)
        loo_scores = build_leave_one_out(sample, pairs).compute_scores(0)
        (w,), (b,) = solve_dual_system(sample.rows, sample.y, sample.task, 1, 0.1)
        class_means = [scores.mean() for scores in np.split(loo_scores.scores.ravel(), [3])]
        truth = np.array([MEAN_NORM, -MEAN_NORM]) * w[0] + b
        biases.append(
            (
                (class_means + loo_scores.centre_scores[0]) * loo_scores.default_coefficients[0]
                - truth
            )
            / np.linalg.norm(w)
        )
    assert (np.abs(np.mean(biases, axis=0)) < 3 * np.std(biases, axis=0) / np.sqrt(300)).all()


def test_denominators_are_accurate_at_smallest_penalty():
    """Some features vary only in the target, so each of its rows is almost interpolated."""
    sample, penalty = draw_sample(0, [[4, 4], [40, 40]], 40), 1e-9
    sample.rows[sample.task == 1, 20:] = 0
    pair = Hyperparameters.grid(1e18, 2 * 40 / penalty)
    classes, expected = 2 * sample.task + (sample.y < 0), []
    for row in range(8):
        rest = [np.setdiff1d(np.flatnonzero(classes == c), row) for c in range(4)]
        means = [sample.rows[rows].mean(axis=0) for rows in rest]
        centred = np.vstack([sample.rows[r] - mean for r, mean in zip(rest, means, strict=True)])
        _, singular, axes = np.linalg.svd(centred)
        coordinates = axes @ (sample.rows[row] - means[classes[row]])
        expected.append(1 / (1 + 3 / 4 * coordinates**2 @ (1 / (singular**2 + penalty))))
    np.testing.assert_allclose(
        build_leave_one_out(sample, pair).compute_denominators(0)[0], expected, rtol=1e-3
    )
