"""What a scikit-learn learner costs through mtlsim, against a bare loop of the same draws and fits.

The learner is added to a finished study, and the whole second run counts as its cost: loading,
starting a worker, preflight checks, drawing, fitting, testing, and writing the stores, the summary
and the comparison. The study already has one learner, because thresholds.py times the LS-SVM
thresholds that a first learner adds.
"""

import contextlib
import os
import sys
import tempfile

import harness  # noqa: F401  (for one BLAS thread)
import numpy as np
from scipy.special import ndtr
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

import mtlsim

TARGET_RATIO, ROUND_COUNT, TEST_SIZE, BETAS = 1.15, 2, 500, [0, 0.5, 0.9]
CASES = [  # (classifier, p, grid of its penalty, seed count)
    (LogisticRegression, 64, {"alpha": [0.1, 1, 10, 100, 1000]}, 200),
    (LogisticRegression, 256, {"alpha": [0.1, 1, 10, 100, 1000]}, 120),
    (SVC, 128, {"C": [0.1, 1, 10]}, 40),
]


def run_bare_loop(classifier_class, p, penalties, seed_count):
    """Return the mean test error: exact for a linear classifier, and otherwise on new samples."""
    errors, ((name, values),) = [], penalties.items()
    for seed in range(seed_count):
        rng = np.random.default_rng(seed)
        for task, class_size in enumerate((2 * p, p // 4)):
            y, noise = np.repeat([1, -1], class_size), rng.standard_normal((2 * class_size, p))
            if classifier_class is SVC:
                y_test, test_noise = (
                    np.repeat([1, -1], TEST_SIZE),
                    rng.standard_normal((2 * TEST_SIZE, p)),
                )
            for beta in BETAS:
                mean = np.zeros(p)
                mean[:4] = np.sqrt(2) * np.repeat(
                    [beta, np.sqrt(1 - beta**2)] if task else [1, 0], 2
                )
                X = noise + y[:, None] * mean
                X_test = test_noise + y_test[:, None] * mean if classifier_class is SVC else None
                for value in values:
                    model = classifier_class(**{name: value}, random_state=seed).fit(X, y)
                    if classifier_class is SVC:
                        errors.append(np.mean(model.predict(X_test) != y_test))
                    else:
                        w, b = model.coef_[0], model.intercept_[0]
                        errors.append(ndtr(-(w @ mean + [b, -b]) / np.linalg.norm(w)).mean())
    return np.mean(errors)


def time_call(function, *arguments, **options):
    start = sum(os.times()[:4])  # CPU time, with that of the worker processes
    result = function(*arguments, **options)
    return sum(os.times()[:4]) - start, result


def fit_mean_difference(X, y, task, rng):
    return np.array([y @ X] * 2), np.zeros(2)


def time_mtlsim_run(classifier_class, p, penalties, seed_count):
    study = {
        "data": {"model": "gaussian", "shares": [[8, 8], [1, 1]], "test_size": TEST_SIZE},
        "grid": {
            "p": p,
            "n_over_p": 4.5,
            "beta": BETAS,
            "lambda": 1,
            "gamma": 1,
            "seed": seed_count,
        },
        "bounds": False,
    }
    study["learners"] = {"first": fit_mean_difference}
    learners = study["learners"] | {"timed": {"use": classifier_class, "grid": penalties}}
    quiet = {"progress": False}
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        mtlsim.run(study, cores=1, report=False, **quiet)
        seconds, _ = time_call(mtlsim.run, study | {"learners": learners}, 1, report=False, **quiet)
        return seconds, float(mtlsim.open_results("study", learner="timed").error.mean())


if __name__ == "__main__":
    print("| Learner | p | Fits | Bare loop | mtlsim | Ratio | Mean errors |")
    max_ratio = 0.0
    for case in [CASES[int(index)] for index in sys.argv[1:]] or CASES:
        rounds = [
            (time_call(run_bare_loop, *case), time_mtlsim_run(*case)) for _ in range(ROUND_COUNT)
        ]
        (loop_seconds, loop_error), (mtlsim_seconds, mtlsim_error) = map(
            min, zip(*rounds, strict=True)
        )
        classifier_class, p, penalties, seed_count = case
        fit_count = 2 * len(BETAS) * len(*penalties.values()) * seed_count
        print(
            f"| `{classifier_class.__name__}` | {p} | {fit_count:,} | {loop_seconds:.1f} s"
            f" | {mtlsim_seconds:.1f} s | {mtlsim_seconds / loop_seconds:.2f}"
            f" | {loop_error:.4f}, {mtlsim_error:.4f} |",
            flush=True,
        )
        max_ratio = max(max_ratio, mtlsim_seconds / loop_seconds)
    sys.exit(
        f"The largest ratio is {max_ratio:.2f}; the target is {TARGET_RATIO}."
        if max_ratio > TARGET_RATIO
        else 0
    )
