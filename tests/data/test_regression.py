"""The `regression` model, with fixed, random and user-defined coefficients."""

import numpy as np
import pandas as pd
import pytest

from mtlsim import lssvm
from mtlsim.core.errors import InputError
from mtlsim.problem import Hyperparameters
from mtlsim.problem.covariances import build_covariance_matrices
from mtlsim.study import load_study

pytestmark = pytest.mark.usefixtures("working_directory")
GRID = {"p": 6, "n_0": 30, "n_1": 10, "lambda": 1, "gamma": 10, "seed": 2}


def load_regression(grid=None, options=None, **data):
    axes = {key: value for key, value in (GRID | (grid or {})).items() if value is not None}
    return load_study({"data": {"model": "regression", **data}, "grid": axes} | (options or {}))


def build_source(**keys):
    study = load_regression(**keys)
    setting = study.settings[0]
    return setting.model.build_source(study.subgrid.variant_values), setting.counts


def draw_sparse(rng, tasks, p, scale=1.0):
    return scale * rng.normal(size=(tasks, p)) * (np.arange(p) < 2)


@pytest.mark.parametrize(
    "keys",
    [
        {"beta": 0.5, "coef_norm": [2, 1], "variance": [1, 3]},
        {"beta": 0.5, "toeplitz": [0.7, -0.3], "coefficients": "random"},
        {"beta": -0.2, "toeplitz": [0.6, 0], "variance": 2},
        {"rank": 3, "decay": 1},
        {"coefficients": draw_sparse, "scale": 2, "toeplitz": 0.5},
    ],
)
def test_exact_mse_equals_mean_over_test_samples(keys):
    source, counts = build_source(noise_std=[0.5, 1], test_size=50_000, **keys)
    split = source.draw_split(3, counts)
    fits, test = lssvm.fit(split.sample, Hyperparameters.grid(1, 3)), split.build_test_sample()
    covariances = build_covariance_matrices(source.compute_regression_population().covariance, 6)
    for task, _, rows in test.iter_class_slices():
        X, y = test.rows[rows], test.y[rows]
        losses = (X @ fits.weights[0, 0, task] + fits.intercepts[0, 0, task] - y) ** 2
        assert split.evaluator(fits).error[0, 0, task, 0] == pytest.approx(losses.mean(), rel=0.025)
        assert source.compute_target_variance(test)[0, task] == pytest.approx(y.var(), rel=0.025)
        np.testing.assert_allclose(np.cov(X.T), covariances[task, 0], atol=0.08)


@pytest.mark.parametrize("coefficients", ["fixed", "random"])
def test_seed_batch_equals_single_seeds(coefficients):
    source, counts = build_source(grid={"beta": [0, 0.5, 1]}, coefficients=coefficients)
    sample, evaluate = source.draw_seed_batch([4, 9], counts)
    pairs = Hyperparameters.grid([1, 2], 3)
    split = source.draw_split(9, counts)
    np.testing.assert_array_equal(sample.rows[1], split.sample.rows)
    np.testing.assert_allclose(
        evaluate(lssvm.fit(sample, pairs)).error[1],
        split.evaluator(lssvm.fit(split.sample, pairs)).error,
    )


def test_larger_sample_extends_smaller_sample():
    source, counts = build_source(beta=0.3, coefficients="random")
    small, large = (source.draw_split(1, size * counts).sample for size in (1, 2))
    np.testing.assert_allclose(large.y[60:70], small.y[30:])


def test_random_coefficients_have_gram_matrix_of_fixed_ones():
    source, _ = build_source(grid={"p": 50}, beta=0.6, coef_norm=[2, 1], coefficients="random")
    draws = np.array([source.coefficients.draw_values(seed)[0] for seed in range(400)])
    np.testing.assert_allclose((draws @ draws.mT).mean(axis=0), [[4, 1.2], [1.2, 1]], rtol=0.05)


def test_theory_moments_of_user_coefficients_match_their_distribution():
    source, _ = build_source(coefficients=draw_sparse, scale=3)
    (draws,) = source.compute_regression_population().coefficients.values
    moments = np.einsum("dia,djb->iajb", draws, draws).reshape(12, 12) / len(draws)
    np.testing.assert_allclose(moments, np.diag(np.tile([9, 9, 0, 0, 0, 0], 2)), atol=0.9)


def test_direction_at_rank_is_independent_of_task_count():
    few, many = (build_source(rank=3, tasks=tasks)[0].coefficients.values[0] for tasks in (2, 9))
    np.testing.assert_array_equal(few, many[:2])
    assert many.shape == (9, 3)
    np.testing.assert_allclose(np.linalg.norm(many, axis=1), 1)


def test_shares_divide_samples_among_tasks():
    study = load_regression(grid={"n": 50, "n_0": None, "n_1": None}, beta=0.5, shares=[3, 1, 1])
    assert study.settings[0].counts.tolist() == [[30], [10], [10]]


def draw_transposed(rng, tasks, p):
    return rng.normal(size=(p, tasks))


def draw_globally(rng, tasks, p):
    return np.random.default_rng().normal(size=(tasks, p))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"coefficients": draw_transposed},
            r"data.coefficients: .* shape \(6, 2\). Return \(2, 6\)",
        ),
        ({"coefficients": draw_globally}, "must depend on `rng` and on nothing else"),
        ({"coefficients": draw_sparse, "beta": 0.5}, "cannot be called .* beta"),
        ({"coefficients": "sparse", "beta": 0}, "data.coefficients: .*sparse"),
        ({"coefficients": [[1, 2]], "beta": 0}, "use fixed, random, or module:function"),
        ({"beta": 0, "grid": {"gamma": {0: 1, 1: 0.1}}}, "is not an axis; .*gamma_scale_0"),
        ({"beta": 0, "rank": 2}, "rank is 2, and beta also sets the directions"),
        ({"rank": 7}, "rank is 7, but p is only 6"),
        ({"beta": 0, "noise_std": [1, 1, 1]}, "data.noise_std has 3 values for 2 tasks"),
        ({"beta": 0, "shares": [[1, 1], [1, 1]]}, "data.shares.* an entry for each task"),
        ({"beta": 0, "mean_norm": 1}, "mean_norm"),
        ({"beta": 0, "grid": {"n_1": 1}}, "for task 1, and a task needs at least 2"),
        ({"beta": 0, "options": {"bounds": True}}, "bounds: true does not apply .* Remove the key"),
        ({"beta": 0, "options": {"optimal_labels": True}}, "optimal_labels: true does not apply"),
        ({"beta": 0, "options": {"threshold": "zero"}}, "threshold: .*zero.* does not apply"),
        ({"beta": 0, "options": {"sampler": "implicit"}}, "sampler: implicit supports only"),
        ({"beta": 0, "options": {"metrics": ["auc"]}}, "auc does not apply to a continuous target"),
        (
            {"beta": 0, "options": {"learners": {"svm": "sklearn.svm:SVC"}}},
            "learners.svm.use: sklearn.svm:SVC is a classifier.* Name a regressor",
        ),
    ],
)
def test_load_rejects_invalid_regression_study(keys, message):
    with pytest.raises(InputError, match=message):
        load_regression(**keys)


def test_load_rejects_table_whose_target_is_constant_in_one_task():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 3)), columns=["a", "b", "y"])
    frame["task"] = np.repeat(["west", "east"], 50)
    frame.loc[frame.task == "east", "y"] = 3
    frame.to_csv("t.csv", index=False)
    data = {"model": "file", "path": "t.csv", "target_column": "y"}
    with pytest.raises(InputError, match=r"'y' is 3 in every row of task 'east'.* data.tasks"):
        load_study({"data": data, "grid": {"n": 20, "lambda": 1, "gamma": 1, "seed": 1}})
