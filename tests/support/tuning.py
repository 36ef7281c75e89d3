"""Gaussian samples and reference computations for the tests of `mtlsim.tuning`."""

import numpy as np

from mtlsim.problem import Sample
from mtlsim.tuning import tune
from mtlsim.tuning.grid import build_candidates
from mtlsim.tuning.groups import SampleGroups
from mtlsim.tuning.leave_one_out import LeaveOneOut
from mtlsim.tuning.scatter import decompose_sample
from tests.support.oracles import compute_gaussian_class_errors

MEAN_NORM = 1.5
UNTUNED_OPTIONS = {"plain_labels": True, "zero_threshold": True}


def draw_sample(seed, counts, p, betas=None):
    """Return classes N(+-MEAN_NORM u, I), with u = e_0 for task 0 and cosines `betas` otherwise."""
    counts = np.array(counts)
    betas = np.array([1, *(betas or [0.8] * (len(counts) - 1))])
    sample = Sample.from_sorted_rows(
        np.random.default_rng(seed).normal(size=(counts.sum(), p)), counts
    )
    sample.rows[:, 0] += MEAN_NORM * sample.y * betas[sample.task]
    sample.rows[:, -1] += MEAN_NORM * sample.y * np.sqrt(1 - betas**2)[sample.task]
    return sample


def replace_rows(sample, rows):
    return Sample.from_sorted_rows(rows, sample.counts)


def select_target_task(sample):
    return Sample.from_sorted_rows(sample.rows[sample.get_task_slice(0)], sample.counts[:1])


def compute_class_errors(result, units=1.0, threshold=0.0):
    w = result.weights[0] * units
    means = np.array([MEAN_NORM, -MEAN_NORM]) * w[0] + result.intercepts[0]
    return compute_gaussian_class_errors(means, np.linalg.norm(w), np.array(threshold))


def compute_mean_error(samples, **options):
    return np.mean([compute_class_errors(tune(sample, **options)) for sample in samples])


def compute_row_weights(sample, balanced):
    halves = sample.counts.mean(axis=1, keepdims=True) / sample.counts
    return np.repeat(halves if balanced else np.ones_like(halves), sample.counts.ravel())


def compute_centre_offset(X, y, task, i, shares):
    """Return task `i`'s midpoint minus the other tasks' midpoint, weighted by `shares`."""
    means = [[X[(task == j) & (y == label)].mean(axis=0) for label in (1, -1)] for j in set(task)]
    midpoints, others = np.mean(means, axis=1), np.arange(len(means)) != i
    return midpoints[i] - np.average(midpoints, axis=0, weights=shares * others + 1e-300)


def solve_weighted_least_squares(sample, labels, weights, lam, gamma, anchor=(0, 0)):
    """Return the weights and intercepts that minimise the weighted objective, by least squares.

    `anchor` is a task index and the weight of its anchor penalty.
    """
    k, p = len(sample.counts), sample.rows.shape[1]
    tasks = np.eye(k)[sample.task]
    design = np.hstack([(tasks[..., None] * sample.rows[:, None]).reshape(-1, k * p), tasks])
    task_scale, shared_scale = np.sqrt(p * lam / gamma), np.sqrt(k * p / gamma)
    # The last p unknowns are the shared weights.
    deviations = np.hstack([np.eye(k * p, k * p + k), -np.tile(np.eye(p), (k, 1))])
    common = np.eye(p, k * p + k + p, k * p + k)
    loss_rows = np.pad(design, [(0, 0), (0, p)]) * np.sqrt(weights)[:, None]
    o = compute_centre_offset(
        sample.rows, sample.y, sample.task, anchor[0], sample.counts.sum(axis=1)
    )
    anchor_row = np.pad(np.kron(np.eye(k)[anchor[0]], o), (0, k + p)) * np.sqrt(anchor[1])
    targets = np.pad(labels * np.sqrt(weights), (0, k * p + p + 1))
    solution = np.linalg.lstsq(
        np.vstack([loss_rows, task_scale * deviations, shared_scale * common, anchor_row]), targets
    )[0]
    return solution[: k * p].reshape(k, p), solution[k * p : k * p + k]


def build_leave_one_out(sample, pairs, balanced=False, ids=None, signs=None, anchored=False):
    ids = np.arange(len(sample.rows)) if ids is None else ids
    signs = np.ones(len(sample.counts)) if signs is None else signs
    scatter = decompose_sample(sample, balanced)[0]
    pairs = build_candidates(scatter, None, None) if pairs is None else pairs
    return LeaveOneOut(scatter, pairs, SampleGroups.from_ids(ids, sample.counts), signs, anchored)
