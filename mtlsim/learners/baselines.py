"""The built-in learners. Each selects its penalties and thresholds from the training data alone."""

from typing import Any

import numpy as np
lazy from sklearn.linear_model import RidgeCV

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.problem import Sample
from mtlsim.problem.targets import BINARY, CONTINUOUS, Multiclass, TargetType
from mtlsim.tuning import tune, tune_regression
from mtlsim.user_code.fingerprint import set_cache_name


@set_cache_name("own_ridge")
def own_ridge(
    X: Array, y: Array, task: IntegerArray, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the weights and intercepts of ridge classifiers fitted to each task separately."""
    return fit_ridge_by_task(X, y, task, BINARY)


@set_cache_name("pooled_ridge")
def pooled_ridge(
    X: Array, y: Array, task: IntegerArray, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Fit one ridge classifier to all samples. Return its weights and intercept once per task."""
    return _fit_pooled_ridge(X, y, task, BINARY)


@set_cache_name("own_ridge_regression")
def own_ridge_regression(
    X: Array, y: Array, task: IntegerArray, rng: np.random.Generator
) -> tuple[Array, Array]:
    return fit_ridge_by_task(X, y, task, CONTINUOUS)


@set_cache_name("pooled_ridge_regression")
def pooled_ridge_regression(
    X: Array, y: Array, task: IntegerArray, rng: np.random.Generator
) -> tuple[Array, Array]:
    return _fit_pooled_ridge(X, y, task, CONTINUOUS)


@set_cache_name("own_ridge_multiclass")
def own_ridge_multiclass(
    X: Array, y: Array, task: IntegerArray, rng: np.random.Generator
) -> tuple[Array, Array]:
    return fit_ridge_by_task(X, y, task, Multiclass(int(y.max()) + 1))


@set_cache_name("pooled_ridge_multiclass")
def pooled_ridge_multiclass(
    X: Array, y: Array, task: IntegerArray, rng: np.random.Generator
) -> tuple[Array, Array]:
    return _fit_pooled_ridge(X, y, task, Multiclass(int(y.max()) + 1))


def fit_ridge_by_task(
    X: Array, y: Array, task: IntegerArray, target_type: TargetType
) -> tuple[Array, Array]:
    """Return the weights [task, p] and intercepts [task] of a tuned ridge fit to each task."""
    fits = [_fit_ridge(X[task == i], y[task == i], target_type) for i in range(task.max() + 1)]
    weights, intercepts = zip(*fits, strict=True)
    return np.array(weights), np.array(intercepts)


def _fit_pooled_ridge(
    X: Array, y: Array, task: IntegerArray, target_type: TargetType
) -> tuple[Array, Array]:
    weights, intercept = _fit_ridge(X, y, target_type)
    task_count = int(task.max()) + 1
    return np.array([weights] * task_count), np.array([intercept] * task_count)


def _fit_ridge(X: Array, y: Array, target_type: TargetType) -> tuple[Array, Any]:
    """Return the weights [p] and the intercept of a tuned ridge fit to `X` and `y`.

    The LS-SVM of one task is ridge regression, so this uses the same tuning as the `tuned` learner.
    """
    if target_type.score_shape:
        return _fit_class_ridge(X, y, target_type)
    task = np.zeros(len(y), int)
    if target_type is CONTINUOUS:
        regression = tune_regression(X, y, task)
        return regression.weights[0], regression.intercepts[0]
    # `tune` treats rows with equal `ids` as duplicates, and a study's training sample has none.
    tuned = tune(Sample.from_arrays(X, y, task), ids=np.arange(len(y)))
    return tuned.weights[0], tuned.intercepts[0]


def _fit_class_ridge(X: Array, y: Array, target_type: TargetType) -> tuple[Array, Array]:
    """Return one-against-the-rest weights [class, p] and intercepts, with one ridge penalty.

    The classes have equal total weights, as in the test error. The penalty minimises the
    leave-one-out squared error.
    """
    is_class = y[:, None] == target_type.labels
    sample_weights = is_class @ (len(y) / is_class.shape[1] / is_class.sum(axis=0).clip(min=1))
    mean_eigenvalue = len(X) * X.var(axis=0).mean() or 1.0
    model = RidgeCV(mean_eigenvalue * np.logspace(-4, 4, 33))
    model.fit(X, 2.0 * is_class - 1, sample_weight=sample_weights)
    return model.coef_, model.intercept_


# The import path for each built-in value of a learner's `use` key, by the name of the target type.
BASELINES = {
    "own_ridge": {
        BINARY.name: f"{__name__}:{own_ridge.__name__}",
        CONTINUOUS.name: f"{__name__}:{own_ridge_regression.__name__}",
        Multiclass.name: f"{__name__}:{own_ridge_multiclass.__name__}",
    },
    "pooled_ridge": {
        BINARY.name: f"{__name__}:{pooled_ridge.__name__}",
        CONTINUOUS.name: f"{__name__}:{pooled_ridge_regression.__name__}",
        Multiclass.name: f"{__name__}:{pooled_ridge_multiclass.__name__}",
    },
    "tuned": {
        BINARY.name: "mtlsim:MultiTaskLSSVM",
        Multiclass.name: "mtlsim:MultiTaskLSSVM",
        CONTINUOUS.name: "mtlsim:MultiTaskLSSVR",
    },
    **{
        name: {BINARY.name: f"mtlsim.learners.{name}:{name}"}
        for name in ("multitask_logistic", "multitask_svm")
    },
    **{
        name: dict.fromkeys(
            (BINARY.name, CONTINUOUS.name), f"mtlsim.learners.shared_representation:{name}"
        )
        for name in ("trace_norm", "group_lasso")
    },
}
# The import path of the `theory` that a built-in learner brings, for Gaussian classes.
THEORIES = {
    "multitask_logistic": "mtlsim.learners.loss_theories:predict_logistic_error",
    "multitask_svm": "mtlsim.learners.loss_theories:predict_svm_error",
}
