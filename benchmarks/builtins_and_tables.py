"""Each built-in learner along its grid, and the table reader, against other code for the same job.

python benchmarks/builtins_and_tables.py [learners] [tables]

A ratio is mtlsim's CPU time over the baseline's, so below 1 is faster. The baselines' features are
stacked before timing. The tuned learners also estimate their errors, and the reader also validates
the table, which the baselines do not.
"""

import sys
import tempfile
import time
import warnings
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

import harness  # noqa: F401  (for one BLAS thread)
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import LogisticRegression, MultiTaskLasso, RidgeCV
from sklearn.svm import SVC

from mtlsim import MultiTaskLSSVM, MultiTaskLSSVR
from mtlsim.data.tables import TableOptions, read_table
from mtlsim.learners.baselines import own_ridge, pooled_ridge
from mtlsim.learners.multitask_logistic import multitask_logistic
from mtlsim.learners.multitask_svm import multitask_svm
from mtlsim.learners.shared_representation import group_lasso, trace_norm

SHAPES = [(2, 80, 30), (3, 300, 100)]  # (tasks, samples per task, p)
PAIRS = list(product([0.1, 10], [0.1, 3, 100]))  # (lambda, gamma)
ALPHAS = [1, 3, 10, 30, 100]
# As many candidates as `MultiTaskLSSVM` has.
RIDGE_LAMBDAS, RIDGE_PENALTIES = np.logspace(-3, 3, 7), np.logspace(-3, 4, 21)
ACCURACY = 1e-7  # the relative error of the objective that the convex learners certify
INTERCEPT_SCALE = 30  # of a task's constant feature, whose weight stands for its intercept
TABLES = [  # (file name, rows, features)
    ("small.csv", 200, 10),
    ("long.csv", 100_000, 20),
    ("wide.csv", 300, 5000),
    ("long.xlsx", 3000, 20),
    ("long.npz", 100_000, 20),
]


class Problem(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    task: np.ndarray


def draw_classes(task_count, sample_count, p):
    rng, task = np.random.default_rng(0), np.repeat(np.arange(task_count), sample_count)
    means = (rng.normal(size=p) + rng.normal(size=(task_count, p)) / 2) / np.sqrt(p)
    y = np.resize([1.0, -1.0], len(task))
    return Problem(rng.normal(size=(len(task), p)) + y[:, None] * means[task], y, task)


def draw_regression(task_count, sample_count, p):
    """Return tasks with sparse coefficients and the same features, as `MultiTaskLasso` needs."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(sample_count, p))
    targets = rng.normal(size=(task_count, 10)) @ X.T[:10] + rng.normal(size=(task_count, len(X)))
    task = np.repeat(np.arange(task_count), sample_count)
    return Problem(np.tile(X, (task_count, 1)), targets.ravel(), task)


def stack_features(problem, lam, gamma):
    """Return features on which a unit ridge penalty is the LS-SVM's at `lam` and `gamma`."""
    indicators = np.eye(problem.task.max() + 1)[problem.task]
    scales = np.sqrt(gamma / problem.X.shape[1] / np.array([indicators.shape[1], lam]))
    blocks = [scales[1] * problem.X * column[:, None] for column in indicators.T]
    return np.hstack([scales[0] * problem.X, *blocks, INTERCEPT_SCALE * indicators])


def split_tasks(problem):
    return [values.reshape(problem.task.max() + 1, -1, *values.shape[1:]) for values in problem[:2]]


def fit_ridges(designs, targets):
    return [RidgeCV(RIDGE_PENALTIES).fit(X, y) for X, y in zip(designs, targets, strict=True)]


def fit_logistic_regressions(designs, y):
    model = LogisticRegression(alpha=1, fit_intercept=False, solver="liblinear", tol=1e-5)
    return [model.fit(X, y).coef_ for X in designs]


def fit_kernel_svms(problem):
    """Fit the multi-task kernel at each of `PAIRS`, with one intercept for all tasks."""
    gram, is_same_task = problem.X @ problem.X.T, problem.task[:, None] == problem.task
    for lam, gamma in PAIRS:
        kernel = gram * (1 / (problem.task.max() + 1) + is_same_task / lam)
        SVC(C=gamma / problem.X.shape[1], kernel="precomputed", tol=1e-6).fit(kernel, problem.y)


def fit_multitask_lassos(problem):
    designs, targets = split_tasks(problem)
    for alpha in ALPHAS:
        MultiTaskLasso(alpha / targets.shape[1], tol=ACCURACY / 100).fit(designs[0], targets.T)


def iter_fista_weights(problem, alpha):
    """Yield the iterates of accelerated proximal gradient descent with the trace norm."""
    X, y = (values - values.mean(axis=1, keepdims=True) for values in split_tasks(problem))
    grams, correlations = X.mT @ X, np.vecmat(y, X)
    step_size = 1 / np.linalg.eigvalsh(grams).max()
    weights = point = np.zeros_like(correlations)
    for iteration in range(1, 100_000):
        descended = point + step_size * (correlations - np.matvec(grams, point))
        left, values, right = np.linalg.svd(descended, full_matrices=False)
        previous, weights = weights, left * np.maximum(values - step_size * alpha, 0) @ right
        point = weights + (iteration - 1) / (iteration + 2) * (weights - previous)
        yield weights


def count_fista_iterations(problem, alpha):
    """Return the iterations that reach `ACCURACY`, so that the timed loop needs no test."""

    def compute_objective(weights):
        X, y = split_tasks(problem)
        squared_error = (y - np.matvec(X, weights)).var(axis=1).sum() * y.shape[1]
        return squared_error / 2 + alpha * np.linalg.svdvals(weights).sum()

    limit = compute_objective(trace_norm(*problem, None, alpha)[0]) * (1 + ACCURACY)
    objectives = map(compute_objective, iter_fista_weights(problem, alpha))
    return next(count for count, objective in enumerate(objectives, 1) if objective <= limit)


def run_fista(problem, iteration_counts):
    for alpha, count in zip(ALPHAS, iteration_counts, strict=True):
        list(islice(iter_fista_weights(problem, alpha), count))


def fit_grid(learner, problem, grid):
    return [learner(*problem, None, *np.atleast_1d(point).tolist()) for point in grid]


def iter_learner_cases(shape):
    """Yield each learner's name and function, and its baseline's name and function."""
    classes, regression = draw_classes(*shape), draw_regression(*shape)
    baseline = partial(fit_ridges, *split_tasks(classes))
    yield "own_ridge", partial(own_ridge, *classes, None), "`RidgeCV` for each task", baseline
    baseline = partial(fit_ridges, [classes.X], [classes.y])
    yield "pooled_ridge", partial(pooled_ridge, *classes, None), "`RidgeCV`", baseline
    for estimator, problem in ((MultiTaskLSSVM(), classes), (MultiTaskLSSVR(), regression)):
        designs = [stack_features(problem, lam, shape[2]) for lam in RIDGE_LAMBDAS]
        baseline = partial(fit_ridges, designs, [problem.y] * len(designs))
        name = type(estimator).__name__
        yield name, partial(estimator.fit, *problem), "`RidgeCV` on stacked features", baseline
    designs = [sparse.csr_array(stack_features(classes, *pair)) for pair in PAIRS]
    fit_logistic = partial(fit_logistic_regressions, designs, classes.y)
    iteration_counts = [count_fista_iterations(regression, alpha) for alpha in ALPHAS]
    for learner, problem, grid, baseline_name, baseline in [
        (multitask_logistic, classes, PAIRS, "liblinear on stacked features", fit_logistic),
        (multitask_svm, classes, PAIRS, "`SVC`", partial(fit_kernel_svms, classes)),
        (trace_norm, regression, ALPHAS, "FISTA", partial(run_fista, regression, iteration_counts)),
        (
            group_lasso,
            regression,
            ALPHAS,
            "`MultiTaskLasso`",
            partial(fit_multitask_lassos, regression),
        ),
    ]:
        yield learner.__name__, partial(fit_grid, learner, problem, grid), baseline_name, baseline


def measure_seconds(function):
    """Return the mean CPU seconds of `function()`, over at least one call and 0.1 seconds."""
    start, call_count = time.process_time(), 0
    while not call_count or time.process_time() - start < 0.1:
        function()
        call_count += 1
    return (time.process_time() - start) / call_count


def format_times(function, baseline):
    """Return table cells with both times and their ratio, from rounds that alternate the two."""
    rounds = [[measure_seconds(function), measure_seconds(baseline)] for _ in range(3)]
    mtlsim_ms, baseline_ms = 1e3 * np.min(rounds, axis=0)
    return f"{mtlsim_ms:.0f} ms | {baseline_ms:.1f} ms | {mtlsim_ms / baseline_ms:.2f}"


def report_learners():
    print("| Learner | Tasks, samples, p | Baseline | mtlsim | Its time | Ratio |")
    print("|---|---|---|--:|--:|--:|")
    for shape in SHAPES:
        for name, function, baseline_name, baseline in iter_learner_cases(shape):
            times = format_times(function, baseline)
            print(
                f"| `{name}` | {', '.join(map(str, shape))} | {baseline_name} | {times} |",
                flush=True,
            )


def write_table(path, row_count, feature_count):
    """Write a table to `path`, and return the baseline function that reads it."""
    X, y, task = draw_classes(2, row_count // 2, feature_count)
    if path.suffix == ".npz":
        np.savez(path, X=X, label=y, task=task)
        return lambda: dict(np.load(path))
    frame = pd.DataFrame(X.round(5)).add_prefix("x").assign(task=task, label=y)
    if path.suffix == ".xlsx":
        frame.to_excel(path, index=False)
        return partial(pd.read_excel, path)
    frame.to_csv(path, index=False)
    return partial(pd.read_csv, path)


def report_tables():
    print("| Format | Rows, features | `read_table` | pandas or NumPy | Ratio |")
    print("|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as directory:
        for name, row_count, feature_count in TABLES:
            baseline = write_table(path := Path(directory, name), row_count, feature_count)
            times = format_times(partial(read_table, path, TableOptions()), baseline)
            print(f"| `{path.suffix}` | {row_count:,}, {feature_count:,} | {times} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # scikit-learn's ConvergenceWarning
    reports = {"learners": report_learners, "tables": report_tables}
    for name in sys.argv[1:] or reports:
        reports[name]()
