"""The accuracy and CPU time of the leave-one-out threshold that lssvm has in a comparison."""

import time
from dataclasses import replace

import numpy as np
from scipy.special import ndtr
from threadpoolctl import threadpool_limits

from mtlsim import lssvm
from mtlsim.lssvm.centred_sample import centre_sample
from mtlsim.lssvm.thresholds import LeaveOneOutThresholds
from mtlsim.problem import Hyperparameters, Sample, compute_mean_labels

MEAN_NORM = 1.5


def draw_sample(seed, p, counts):
    means = np.tile([[MEAN_NORM], [-MEAN_NORM]], (1, len(counts), 1, 1))
    rows = np.random.default_rng(seed).normal(size=(np.sum(counts), p))
    return Sample(rows, np.array(counts), means)


def fit_with_thresholds(sample, pairs):
    """Return the fits, the thresholds, and the CPU seconds of each."""
    start = time.process_time()
    solver = replace(lssvm.prepare(sample, pairs), centred_labels=True)
    fits, fit_end = solver.solve(pairs), time.process_time()
    thresholds = LeaveOneOutThresholds(sample, solver).compute_thresholds(fits, pairs)
    return fits, thresholds, (fit_end - start, time.process_time() - fit_end)


def compute_threshold_errors(p, counts, seed):
    sample = draw_sample(seed, p, counts)
    fits, thresholds, _ = fit_with_thresholds(sample, Hyperparameters.grid(1, 1))
    intercepts = [
        0 * thresholds,
        fits.intercepts - thresholds,
        -np.vecdot(fits.weights, centre_sample(sample).class_means.mean(axis=-2)),
        fits.intercepts + compute_mean_labels(sample.counts),
    ]
    margins = MEAN_NORM * fits.weights[..., 0] + np.multiply.outer([1, -1], intercepts)
    return ndtr(-margins / np.linalg.norm(fits.weights, axis=-1)).mean(axis=(0, 2, 3, 4))


with threadpool_limits(1):
    print("p, class sizes: error with the oracle, leave-one-out, in-sample and zero thresholds")
    for p, counts in [(20, [[6, 6], [6, 6]]), (60, [[8, 40], [4, 12]]), (60, [[1, 20], [2, 12]])]:
        errors = np.mean([compute_threshold_errors(p, counts, seed) for seed in range(400)], axis=0)
        print(f"{p}, {counts}: {errors.round(3)}")
    print("p, lambdas, gammas, at n = 4.5 p: milliseconds to train, and to find the thresholds")
    for p, lam_count, gamma_count in [(32, 41, 3), (128, 50, 50), (256, 41, 3), (256, 200, 3)]:
        sample = draw_sample(0, p, [[2 * p] * 2, [p // 4] * 2])
        pairs = Hyperparameters.grid(np.logspace(-3, 3, lam_count), np.logspace(-2, 2, gamma_count))
        seconds = np.min([fit_with_thresholds(sample, pairs)[2] for _ in range(3)], axis=0)
        print(f"{p}, {lam_count}, {gamma_count}: {(1e3 * seconds).round(1)}")
