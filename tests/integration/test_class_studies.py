"""Studies with several classes, per-task scales, label noise and test shift."""

import numpy as np
import pytest
from sklearn.linear_model import RidgeClassifier

import mtlsim
from mtlsim.statistics.agreement import AgreementVerdict
from tests.integration.test_regression_studies import compute_first_seed
from tests.support.studies import run_in_process

pytestmark = pytest.mark.usefixtures("working_directory")
GRID = {"p": 12, "n_0": 90, "n_1": 30, "beta": [0.2, 0.8], "lambda": [1, 5], "gamma": 1, "seed": 2}


def fit_ridge(X, y, task, rng):
    models = [RidgeClassifier().fit(X[task == i], y[task == i]) for i in (0, 1)]
    weights, intercepts = np.array([m.coef_ for m in models]), [m.intercept_ for m in models]
    return weights.squeeze(), np.squeeze(intercepts)


def fit_ridge_scorer(X, y, task, rng):
    weights, intercepts = fit_ridge(X, y, task, rng)
    return lambda X, task: np.einsum("n...p,np->n...", weights[task], X) + intercepts[task]


def first_score(y, score):
    return score.reshape(len(y), -1)[y == 1, 0].mean()


def compute_balanced_error(y, scores):
    predictions = scores.argmax(axis=1) if scores.ndim == 2 else np.sign(scores)
    return np.mean([np.mean(predictions[y == label] != label) for label in np.unique(y)])


@pytest.mark.parametrize("class_count", [2, 3])
def test_learners_get_noisy_labels_and_shifted_test_samples(class_count):
    data = {"model": "gaussian", "classes": class_count, "label_noise": [0.3, 0.1]}
    data |= {"test": {"toeplitz": 0.5, "mean_norm": 1.5}, "test_size": 4000}
    learners = {"weights": fit_ridge, "scores": fit_ridge_scorer, "class": RidgeClassifier}
    study = {"data": data, "grid": GRID | {"gamma_scale_0": 0.5}, "learners": learners}
    values = compute_first_seed(study | {"metrics": ["train_error", first_score]})
    cell = mtlsim.replay(study, beta=0.8, lam=5, seed=0)
    assert len(set(np.unique_counts(cell.y[cell.task == 0]).counts)) > 1
    X, y = cell.X_test[cell.task_test == 1], cell.y_test[cell.task_test == 1]
    weights, intercepts = (array[1] for array in fit_ridge(cell.X, cell.y, cell.task, None))
    models = [(f"learners/{name}.zarr", (1, 1), weights, intercepts) for name in learners]
    lssvm = cell.weights[1], cell.intercepts[1] - cell.threshold[1]
    for store, index, w, b in (*models, ("results.zarr", (1, 1, 1), *lssvm)):
        error = compute_balanced_error(y, X @ w.T + b)
        assert values[store, "error"][index] == pytest.approx(error, abs=0.015)
        assert values[store, "first_score"][index] == pytest.approx(first_score(y, X @ w.T + b))
        training_scores, is_in_task = cell.X @ w.T + b, cell.task == 1
        assert values[store, "train_error"][index] == pytest.approx(
            compute_balanced_error(cell.y[is_in_task], training_scores[is_in_task])
        )
        if class_count > 2:
            assert values[store, "class_error"][index].mean() == pytest.approx(
                values[store, "error"][index]
            )


@pytest.mark.long
def test_theory_agrees_with_simulation_under_noise_shift_and_scales():
    data = {"model": "gaussian", "classes": 4, "beta": 0.8, "label_noise": [0.2, 0]}
    grid = {"p": 128, "n_0": 800, "n_1": 240, "gamma_scale_0": [0.1, 1], "lambda_scale_1": 4}
    grid |= {"lambda": [0.1, 10], "gamma": 1, "seed": 60}
    data["test"] = {"toeplitz": 0.5, "mean_norm": 1.5}
    run_in_process({"name": "s", "data": data, "grid": grid}, report=True)
    summary = mtlsim.open_summary("s")
    assert abs(summary.discrepancy).max() < 0.005
    assert abs(summary.class_error_mean - summary.class_error_theory).max() < 0.015
    assert summary.verdict.max() <= AgreementVerdict.FINITE_SIZE_BIAS


def generate_clusters(rng, counts, classes=3):
    task = np.repeat(np.arange(len(counts)), counts)
    y = rng.integers(classes, size=len(task))
    return 3 * np.eye(classes, 5)[y] + rng.normal(size=(len(task), 5)), y, task


@pytest.mark.long
@pytest.mark.parametrize(
    "data",
    [
        {"model": "digits", "target": "1v4v7", "sources": ["1v9v7", "2v4v7"], "noise": 0},
        {"generator": generate_clusters, "target_type": "multiclass", "test_size": 100},
    ],
    ids=["digits", "generator"],
)
def test_every_kind_of_learner_classifies_several_classes(data):
    learners = {name: name for name in ("own_ridge", "pooled_ridge", "tuned")}
    learners["svm"] = {"use": "sklearn.svm:SVC", "grid": {"C": [1, 10]}}
    grid = {"n_per_task": 30, "lambda": [0.1, 10], "gamma": 1, "seed": 4}
    run_in_process({"name": "s", "data": data, "grid": grid, "learners": learners}, report=True)
    errors = mtlsim.open_comparison("s").error_mean
    assert errors.notnull().all()
    assert errors.mean("task").max() < 0.15
