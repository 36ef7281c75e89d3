"""MultiTaskLSSVR against three ridge baselines on School and wine, and its error estimates.

    python benchmarks/regression_estimator.py [--seeds 10]

MTLSIM_DATA must name a directory with school.npz and wine.npz, each with the arrays X, target and
task. A result is marked if it misses its target.
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from mtlsim import MultiTaskLSSVR

MAX_MSE_RATIO = 1.02
MAX_FIT_SECONDS = 3
PENALTIES = np.logspace(-2, 5, 15)
FOLD_COUNT = 10
# (data set, training size of each task: a fraction of its rows, or a number of rows)
PROBLEMS = [("school", 0.2), ("school", 0.75), ("wine", 30), ("wine", 200), ("wine", 0.75)]


def load_data(name):
    with np.load(Path(os.environ["MTLSIM_DATA"]) / f"{name}.npz") as arrays:
        return arrays["X"].astype(float), arrays["target"].astype(float), arrays["task"].astype(int)


def iter_task_rows(task):
    return (np.flatnonzero(task == index) for index in range(task.max() + 1))


def select_training_rows(task, size, rng):
    """Return each task's training rows in turn, shuffled within the task."""
    return np.concatenate(
        [
            rng.permutation(rows)[: round(size * len(rows)) if size < 1 else size]
            for rows in iter_task_rows(task)
        ]
    )


def fit_per_task(X, y, task):
    """Return the weights and intercepts of ridge on each task, tuned by its own leave-one-out."""
    models = [RidgeCV(PENALTIES).fit(X[rows], y[rows]) for rows in iter_task_rows(task)]
    return np.array([m.coef_ for m in models]), np.array([m.intercept_ for m in models])


def fit_pooled(X, y, task):
    """Return the weights and intercepts of one ridge regression on all rows."""
    model, task_count = RidgeCV(PENALTIES).fit(X, y), task.max() + 1
    return np.tile(model.coef_, (task_count, 1)), np.full(task_count, model.intercept_)


def solve_shared_plus_own(X, y, task):
    """Yield weights and intercepts for each pair of a shared and a task-specific penalty.

    A task's own part has weights and an intercept. Both are penalised, so, unlike in the estimator,
    the tasks' intercepts are shrunk towards a shared one.
    """
    design = np.column_stack([X, np.ones(len(X))])
    grams = np.array([design[rows].T @ design[rows] for rows in iter_task_rows(task)])
    moments = np.array([y[rows] @ design[rows] for rows in iter_task_rows(task)])
    identity = np.eye(design.shape[1])
    for own_penalty in PENALTIES:
        inverses = np.linalg.inv(grams + own_penalty * identity)
        system = own_penalty * (inverses @ grams).sum(axis=0)
        right_hand_side = own_penalty * np.matvec(inverses, moments).sum(axis=0)
        for shared_penalty in PENALTIES:
            penalty = shared_penalty * np.diag([1] * X.shape[1] + [0])
            shared = np.linalg.solve(system + penalty, right_hand_side)
            coefficients = np.matvec(inverses, moments + own_penalty * shared)
            yield coefficients[:, :-1], coefficients[:, -1]


def fit_shared_plus_own(X, y, task):
    """Return the solution of `solve_shared_plus_own` with the least cross-validation error."""
    folds, errors = np.arange(len(y)) % FOLD_COUNT, 0
    for is_test in (folds == fold for fold in range(FOLD_COUNT)):
        fits = solve_shared_plus_own(X[~is_test], y[~is_test], task[~is_test])
        test = X[is_test], y[is_test], task[is_test]
        errors += np.array([compute_squared_errors(fit, *test).sum() for fit in fits])
    return list(solve_shared_plus_own(X, y, task))[errors.argmin()]


def compute_squared_errors(fit, X, y, task):
    weights, intercepts = fit
    return (y - np.vecdot(X, weights[task]) - intercepts[task]) ** 2


def evaluate_split(X, y, task, size, seed):
    """Return the test MSE of the estimator and each baseline, then two leave-one-out MSEs."""
    train = select_training_rows(task, size, np.random.default_rng(seed))
    test = np.setdiff1d(np.arange(len(y)), train)
    X = StandardScaler().fit(X[train]).transform(X)
    training = X[train], y[train], task[train]
    model = MultiTaskLSSVR().fit(*training)
    fits = [(model.coef_, model.intercept_)]
    fits += [fit(*training) for fit in (fit_per_task, fit_pooled, fit_shared_plus_own)]
    errors = [compute_squared_errors(fit, X[test], y[test], task[test]) for fit in fits]
    task_means = [np.bincount(task[test], error) / np.bincount(task[test]) for error in errors]
    return np.mean([*task_means, model.loo_mse_, model.single_task_loo_mse_], axis=1)


def format_miss(value, limit):
    return f" (misses the target of {limit})" if value > limit else ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10, help="the number of random splits")
    seed_count = parser.parse_args().seeds
    threadpool_limits(1)
    print("problem: estimator, per-task, pooled, shared-plus-own | ratio | leave-one-out / test")
    for name, size in PROBLEMS:
        data = load_data(name)
        results = np.array([evaluate_split(*data, size, seed) for seed in range(seed_count)])
        means = results.mean(axis=0)
        best = 1 + means[1:4].argmin()
        ratio = means[0] / means[best]
        ratio_std = (results[:, 0] - results[:, best]).std(ddof=1) / seed_count**0.5 / means[best]
        print(
            f"{name} {size}: {', '.join(f'{mse:.4g}' for mse in means[:4])} | {ratio:.3f} ± "
            f"{ratio_std:.3f} | {means[4] / means[0]:.2f}, single-task {means[5] / means[1]:.2f}"
            + format_miss(ratio, MAX_MSE_RATIO)
        )
    X, y, task = load_data("school")
    start = time.process_time()
    MultiTaskLSSVR().fit(StandardScaler().fit_transform(X), y, task)
    seconds = time.process_time() - start
    print(
        f"All {task.max() + 1} schools: {seconds:.2f} s of CPU time"
        + format_miss(seconds, MAX_FIT_SECONDS)
    )


if __name__ == "__main__":
    main()
