"""Compare the errors and gains that `mtlsim tune` estimates for several classes with test values.

Each problem has 3 tasks of Gaussian classes with 20 features, whose means lie on orthogonal axes.
"""

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.tuning.multiclass_error import estimate_multiclass_errors
from mtlsim.tuning.one_vs_rest import tune_one_vs_rest

TASK_COUNT, FEATURE_COUNT, TEST_CLASS_SIZE, DRAW_COUNT = 3, 20, 500, 30
# The class count, the class size, the norm of the class means, and whether the tasks share them.
PROBLEMS = {
    "equal tasks": (3, 10, 1.8, True),
    "equal tasks, larger": (3, 50, 1.8, True),
    "unrelated tasks": (3, 10, 1.8, False),
    "noise": (3, 10, 0.0, True),
    "noise, larger": (3, 50, 0.0, True),
}


def measure_draw(
    seed: int, class_count: int, size: int, norm: float, is_shared: bool
) -> list[float]:
    """Return the estimated and test values of the error and of the gain, averaged over tasks."""
    rng, classes = np.random.default_rng(seed), np.arange(class_count)

    def draw_rows(class_size: int) -> tuple[Array, IntegerArray, IntegerArray]:
        task = np.repeat(np.arange(TASK_COUNT), class_size * class_count)
        labels = np.resize(classes, len(task))
        means = norm * np.eye(FEATURE_COUNT)[labels if is_shared else labels + class_count * task]
        return means + rng.normal(size=means.shape), labels, task

    (X, labels, task), (X_test, test_labels, test_task) = map(draw_rows, (size, TEST_CLASS_SIZE))
    ids = np.arange(len(X))
    fit = tune_one_vs_rest(X, labels, task, classes, ids)
    estimates, (gain, _) = estimate_multiclass_errors(fit, labels, task, ids)
    error = np.mean(fit.scorer.compute_scores(X_test, test_task).argmax(axis=1) != test_labels)
    baseline_errors = []
    for index in range(TASK_COUNT):
        rows, test_rows = task == index, test_task == index
        scorer = tune_one_vs_rest(X[rows], labels[rows], 0 * task[rows], classes, None).scorer
        scores = scorer.compute_scores(X_test[test_rows], 0 * test_task[test_rows])
        baseline_errors.append(np.mean(scores.argmax(axis=1) != test_labels[test_rows]))
    estimated_error = np.mean([estimate.error[0] for estimate in estimates])
    return [
        float(value) for value in (estimated_error, error, gain, np.mean(baseline_errors) - error)
    ]


def main() -> None:
    print("problem | estimated error | test error | estimated gain | test gain")
    for name, problem in PROBLEMS.items():
        draws = np.array([measure_draw(seed, *problem) for seed in range(DRAW_COUNT)])
        means, stds = draws.mean(axis=0), draws.std(axis=0, ddof=1) / np.sqrt(DRAW_COUNT)
        cells = [f"{mean:.3f} ± {std:.3f}" for mean, std in zip(means, stds, strict=True)]
        print(" | ".join([name, *cells]), flush=True)


if __name__ == "__main__":
    main()
