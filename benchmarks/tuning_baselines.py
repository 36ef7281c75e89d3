"""Three ridge classifiers, tuned by leave-one-out with the classes weighted equally.

Each returns weights [task, p] and intercepts [task] for the scored tasks of a `Dataset`.
"""

import numpy as np
from sklearn.linear_model import RidgeClassifierCV


def fit_tuned_ridge(X, y):
    alphas = np.logspace(-8, 3, 23) * len(X) * X.var(axis=0).mean()
    model = RidgeClassifierCV(alphas, class_weight="balanced").fit(X, y)
    return model.coef_.ravel(), model.intercept_[0]


def fit_single_task_ridge(dataset):
    masks = (dataset.task == task for task in range(len(dataset.test_sets)))
    weights, intercepts = zip(
        *(fit_tuned_ridge(dataset.X[mask], dataset.y[mask]) for mask in masks), strict=True
    )
    return np.array(weights), np.array(intercepts)


def fit_pooled_ridge(dataset):
    weights, intercept = fit_tuned_ridge(dataset.X, dataset.y)
    return np.tile(weights, (len(dataset.test_sets), 1)), np.full(len(dataset.test_sets), intercept)


def fit_augmented_ridge(dataset):
    """Fit ridge with each row's features in both shared and task-specific columns."""
    blocks = [dataset.X * (dataset.task == task)[:, None] for task in range(dataset.task.max() + 1)]
    weights, intercept = fit_tuned_ridge(np.hstack([dataset.X, *blocks]), dataset.y)
    shared, *task_weights = weights.reshape(-1, dataset.X.shape[1])
    return shared + task_weights[: len(dataset.test_sets)], np.full(
        len(dataset.test_sets), intercept
    )


BASELINES = {
    "single_task": fit_single_task_ridge,
    "pooled": fit_pooled_ridge,
    "augmented": fit_augmented_ridge,
}
