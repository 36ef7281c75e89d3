"""Tests of the regressor, against a direct solve of its objective and against refitting."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

from mtlsim import MultiTaskLSSVR
from mtlsim.core.errors import InputError
from mtlsim.tuning import tune_regression

SHAPES = [((12,), 4), ((5,), 9), ((20, 7, 2), 5), ((6, 4, 5), 30), ((9, 1, 8), 3)]


def make_data(counts=(30, 12, 8), p=5, seed=0):
    rng = np.random.default_rng(seed)
    task = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    X = rng.normal(size=(len(task), p)) * rng.uniform(0.5, 2, p) + task[:, None]
    weights = rng.normal(size=p) + 0.4 * rng.normal(size=(len(counts), p))
    return X, np.vecdot(X, weights[task]) + 3 * task + rng.normal(size=len(task)), task


def solve_directly(X, y, task, k, lam, gamma):
    """Minimise the objective by least squares over shared weights, offsets and intercepts."""
    p, indicators = X.shape[1], np.eye(k)[task]
    design = np.hstack([X, *(X * indicators[:, [i]] for i in range(k)), indicators])
    penalties = np.repeat([k * p / gamma, p * lam / gamma, 0], [p, k * p, k])
    stacked = np.vstack([design, np.diag(np.sqrt(penalties))])
    norms = np.linalg.norm(stacked, axis=0).clip(min=1)  # a pooling penalty is ill-conditioned
    solution = np.linalg.lstsq(stacked / norms, np.append(y, 0 * penalties))[0] / norms
    return solution[:p] + solution[p:-k].reshape(k, p), solution[-k:]


def refit_squared_errors(X, y, task, ids, lam, gamma):
    errors = np.empty(len(y))
    for rows in (ids == sample_id for sample_id in np.unique(ids)):
        w, b = solve_directly(X[~rows], y[~rows], task[~rows], task.max() + 1, lam, gamma)
        errors[rows] = (y[rows] - np.vecdot(X[rows], w[task[rows]]) - b[task[rows]]) ** 2
    return errors


@pytest.mark.parametrize(("counts", "p"), SHAPES)
@pytest.mark.parametrize(
    ("lam", "gamma"), [(1, 1), (1e-3, 50), (1e4, 1e3), (None, None), (2, None), (None, 3)]
)
def test_training_equals_direct_solve(counts, p, lam, gamma):
    X, y, task = make_data(counts, p)
    X[:, 1], X[:, 2] = X[:, 0], 7  # a collinear and a constant feature
    model = MultiTaskLSSVR(lam, gamma).fit(X, y, task)
    assert (model.lam_, model.gamma_) == (lam or model.lam_, gamma or model.gamma_)
    weights, intercepts = solve_directly(X, y, task, len(counts), model.lam_, model.gamma_)
    np.testing.assert_allclose(model.coef_, weights, rtol=1e-8, atol=1e-8)
    np.testing.assert_allclose(model.intercept_, intercepts, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize(("counts", "p"), [*SHAPES, ((60, 40), 2)])
@pytest.mark.parametrize("group_count", [None, 3, 8])
def test_leave_one_out_equals_refitting(counts, p, group_count):
    X, y, task = make_data(counts, p)
    ids = np.arange(len(y)) % (group_count or len(y))
    errors = refit_squared_errors(X, y, task, ids, 0.7, 20)
    expected = [
        errors[task == i].mean() if np.ptp(ids[task == i]) else np.nan for i in range(len(counts))
    ]
    model = MultiTaskLSSVR(0.7, 20).fit(X, y, task, group=ids)
    np.testing.assert_allclose(model.loo_mse_, expected, rtol=1e-8)


def test_gain_and_standard_errors_equal_those_of_refitting():
    X, y, task = make_data()
    model, ids = MultiTaskLSSVR().fit(X, y, task), np.arange(len(y))
    errors = refit_squared_errors(X, y, task, ids, model.lam_, model.gamma_)
    for index, rows in enumerate(task == i for i in range(3)):
        ridge = MultiTaskLSSVR().fit(X[rows], y[rows])
        arrays = X[rows], y[rows], 0 * task[rows], ids[rows]
        gains = pd.Series(refit_squared_errors(*arrays, ridge.lam_, ridge.gamma_) - errors[rows])
        assert model.loo_mse_std_[index] == pytest.approx(pd.Series(errors[rows]).sem())
        assert model.loo_gain_[index] == pytest.approx(gains.mean())
        assert model.loo_gain_std_[index] == pytest.approx(gains.sem())
    assert model.overall_gain_std_ == pytest.approx(np.linalg.norm(model.loo_gain_std_) / 3)


@pytest.mark.parametrize("fixed", [{}, {"lam": 1e9}, {"lam": 1e-4}, {"gamma": 5}])
def test_selection_minimises_leave_one_out_error(fixed):
    X, y, task = make_data()

    def compute_error(**parameters):
        return tune_regression(X, y, task, **parameters).loo_mse @ np.bincount(task)

    grid = np.logspace(-3, 4, 11)
    pairs = {(fixed.get("lam", a), fixed.get("gamma", b)) for a in grid for b in grid}
    min_error = min(compute_error(lam=lam, gamma=gamma) for lam, gamma in pairs)
    assert compute_error(**fixed) < 1.005 * min_error


def test_one_task_equals_ridge_cv():
    X, y, _ = make_data((25,), 12)
    ridge = RidgeCV(np.logspace(-3, 4, 200)).fit(X, y)
    assert tune_regression(X, y).loo_mse[0] == pytest.approx(-ridge.best_score_, rel=0.01)


def test_infinite_lambda_pools_the_weights():
    X, y, task = make_data()
    result = tune_regression(X, y, task, lam=np.inf)
    expected = solve_directly(X, y, task, 3, 1e12, result.gamma)[0]
    np.testing.assert_allclose(result.weights, expected, atol=1e-7)
    assert result.is_pooled


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("x_unit", "y_unit"), [(1, 1e-12), (1, -3e9), (7e-9, 1), (1e11, 0.3)])
def test_predictions_are_independent_of_units(seed, x_unit, y_unit):
    X, y, task = make_data(seed=seed)
    model = MultiTaskLSSVR().fit(X, y, task)
    scaled = MultiTaskLSSVR().fit((X + 100) * x_unit, (y + 50) * y_unit, task)
    assert (scaled.lam_, scaled.gamma_ * x_unit**2) == pytest.approx((model.lam_, model.gamma_))
    predictions = scaled.predict((X + 100) * x_unit, task) / y_unit - 50
    np.testing.assert_allclose(predictions, model.predict(X, task), atol=1e-7)


def test_feature_with_small_scale_is_used():
    X, y, task = make_data((200, 100))
    expected = MultiTaskLSSVR().fit(X, y, task).loo_mse_
    scaled = MultiTaskLSSVR().fit(X * [1e5, 1, 1, 1e2, 1], y, task)
    np.testing.assert_allclose(scaled.loo_mse_, expected, rtol=0.05)


def test_duplicates_are_left_out_together():
    X, y, task = make_data()
    rows = np.arange(100) % 50
    model = MultiTaskLSSVR(1, 1).fit(X[rows], y[rows], task[rows])
    np.testing.assert_allclose(model.loo_mse_, MultiTaskLSSVR(1, 2).fit(X, y, task).loo_mse_)


def test_constant_features_predict_task_means():
    _, y, task = make_data()
    model = MultiTaskLSSVR().fit(np.full((50, 2), 0.1), y, task)
    np.testing.assert_allclose(model.intercept_, [y[task == i].mean() for i in range(3)])


def test_task_column_routing_and_unseen_tasks():
    X, y, task = make_data()
    names = np.array(["c", "b", "a"])[task]
    frame = pd.DataFrame(X, columns=list("vwxyz")).assign(site=names)
    model, folds = MultiTaskLSSVR(task_column="site"), KFold(2)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = cross_val_score(MultiTaskLSSVR(), X, y, cv=folds, params={"task": task})
    np.testing.assert_allclose(cross_val_score(model, frame, y, cv=folds), routed)
    with pytest.raises(InputError, match="'d' was not seen"):
        model.fit(frame, y).predict(frame.assign(site="d"))
    expected = np.mean([model.predict(frame.assign(site=name)) for name in "abc"], axis=0)
    model.set_params(unseen_task="shared")
    np.testing.assert_allclose(model.predict(frame.assign(site="d")), expected)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["low", "high"], "'low' in y at row 0.*MultiTaskLSSVM"),
        ([1, None], "None in y at row 1"),
        ([1, np.inf], "y contains infinity"),
        ([2.5], "y is 2.5 in every row"),
    ],
)
def test_invalid_targets_are_rejected(y, message):
    X, _, task = make_data()
    with pytest.raises(ValueError, match=message):
        MultiTaskLSSVR().fit(X, np.resize(y, 50), task)


@pytest.mark.long
def test_check_estimator():
    results = check_estimator(MultiTaskLSSVR(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40
