"""The convex learners against general solvers, and their cost and their theory's along a grid.

scikit-learn fits the same objective on stacked features. Each of its solvers gets the loosest
tolerance that reaches `ACCURACY`, and the fastest is the baseline. Its time excludes the stacking.
"""

import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from harness import time_call
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from mtlsim.learners.multitask_logistic import multitask_logistic
from mtlsim.learners.multitask_svm import multitask_svm
from mtlsim.learners.shared_representation import group_lasso, trace_norm
from mtlsim.problem import Hyperparameters, Isotropic, Population
from mtlsim.theory import losses

sys.path.append(str(Path(__file__).parents[1]))
from tests.support.convex import compute_margin_objective, draw_problem, solve_margin_problem

TARGET_SPEEDUP, TASK_COUNT, P = 2, 8, 128
ACCURACY = 1e-7  # the relative error of the objective that multitask_logistic certifies
# scikit-learn has one intercept, so each task's is a constant feature. Its penalty biases the
# objective unless the feature is large, which slows the solver, so the scale is searched too.
INTERCEPT_SCALES = [1000, 300, 100, 30]
SHAPES = [(2, 128, 144), (8, 128, 128), (4, 1000, 25), (139, 27, 55)]  # (tasks, p, class size)
measure_seconds = partial(time_call, min_total_seconds=0.1)


def fit_stacked(features, y, solver, tolerance):
    model = LogisticRegression(
        alpha=1, fit_intercept=False, solver=solver, tol=tolerance, max_iter=2000
    )
    return model.fit(features, y).coef_[0]


def find_fastest_baseline(X, y, task, lam, gamma, optimum):
    """Return the fastest scikit-learn fit that reaches `ACCURACY`, and its solver's name."""
    indicators, min_seconds, fastest = np.eye(TASK_COUNT)[task], np.inf, None
    shared_scale, task_scale = np.sqrt(gamma / P / np.array([TASK_COUNT, lam]))
    blocks = [shared_scale * X, *(task_scale * X * column[:, None] for column in indicators.T)]
    for solver in ("liblinear", "newton-cg", "lbfgs", "newton-cholesky"):
        for scale in INTERCEPT_SCALES:
            features = sparse.csr_array(np.hstack([*blocks, scale * indicators]))
            for tolerance in 10.0 ** -np.arange(2, 9):
                fit = partial(fit_stacked, features, y, solver, tolerance)
                start = time.process_time()
                weights, intercepts = np.split(fit(), [-TASK_COUNT])
                if time.process_time() - start > 2 * min_seconds:
                    break  # a tighter tolerance is slower still
                weights = weights.reshape(-1, P)
                model = shared_scale * weights[0] + task_scale * weights[1:], scale * intercepts
                objective = compute_margin_objective(X, y, task, model, lam, gamma, "logistic")
                if objective <= optimum * (1 + ACCURACY):
                    if (seconds := measure_seconds(fit)) < min_seconds:
                        min_seconds, fastest = seconds, (fit, solver)
                    break
    return fastest


def time_alternately(*functions):
    """Return each function's median seconds, in rounds that expose all to the same machine load."""
    rounds = [[measure_seconds(function) for function in functions] for _ in range(5)]
    return np.median(rounds, axis=0)


def compare_with_general_solvers():
    """Print the speedups at lambda = 1, and return the least one of `multitask_logistic`."""
    speedups = []
    print(
        "| Learner | Samples per task | gamma | mtlsim | Baseline | Speedup |\n" + "|---" * 6 + "|"
    )
    for class_size, gamma in [(32, 1), (128, 1), (128, 100)]:
        data = draw_problem([[class_size] * 2] * TASK_COUNT, P)
        fit = partial(multitask_logistic, *data, None, 1, gamma)
        optimum = compute_margin_objective(*data, fit(), 1, gamma, "logistic")
        baseline_fit, solver = find_fastest_baseline(*data, 1, gamma, optimum)
        seconds, baseline = time_alternately(fit, baseline_fit)
        speedups.append(baseline / seconds)
        print_comparison("multitask_logistic", 2 * class_size, gamma, seconds, baseline, solver)
    data = draw_problem([[32, 32]] * TASK_COUNT, P)
    seconds = measure_seconds(partial(multitask_svm, *data, None, 1, 1))
    baseline = measure_seconds(partial(solve_margin_problem, *data, 1, 1, "hinge"))
    print_comparison("multitask_svm", 64, 1, seconds, baseline, "Clarabel")
    return min(speedups)


def print_comparison(learner, sample_count, gamma, seconds, baseline, solver):
    print(
        f"| `{learner}` | {sample_count} | {gamma} | {1e3 * seconds:.1f} ms | "
        f"{1e3 * baseline:.0f} ms ({solver}) | {baseline / seconds:.1f} |"
    )


def print_grid_times():
    strengths = [1e-6, 1e-2, 1, 1e2, 1e6]
    print(f"\nms per call at gamma (lambda = 1), or 1 / alpha, of {strengths}")
    for task_count, p, class_size in SHAPES:
        counts = np.full((task_count, 2), class_size)
        data = draw_problem(counts, p)
        means = np.tile([[1.0], [-1.0]], (1, task_count, 1, 1))
        population = Population(p, means, Isotropic(np.ones((task_count, 2))))
        calls = {
            fit.__name__: [partial(fit, *data, None, 1, gamma) for gamma in strengths]
            for fit in (multitask_logistic, multitask_svm)
        }
        for fit in (trace_norm, group_lasso):
            calls[fit.__name__] = [partial(fit, *data, None, 1 / gamma) for gamma in strengths]
        for loss in ("logistic", "hinge"):
            calls[f"{loss} theory"] = [
                partial(losses.predict, population, counts, Hyperparameters.grid(1, gamma), loss)
                for gamma in strengths
            ]
        print(f"{task_count} tasks of {2 * class_size} samples, p = {p}")
        for name, row in calls.items():
            print(f"  {name:20}", *(f"{1e3 * measure_seconds(call):7.1f}" for call in row))


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # scikit-learn's ConvergenceWarning at tight tolerances
    min_speedup = compare_with_general_solvers()
    print_grid_times()
    if min_speedup < TARGET_SPEEDUP:
        sys.exit(
            f"multitask_logistic's least speedup is {min_speedup:.1f}, below {TARGET_SPEEDUP}."
        )
