"""`MultiTaskLSSVM` as a scikit-learn classifier."""

import doctest
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from mtlsim.tuning.estimator import MultiTaskLSSVM
from tests.support.oracles import load_reference_cases

UNTUNED_OPTIONS = {"labels": "plain", "threshold": "zero"}


def make_data(seed=0, row_count=120):
    """Return two interleaved tasks with opposed labels, so that using the wrong task fails."""
    rng = np.random.default_rng(seed)
    task = rng.choice(["books", "apps"], row_count, p=[0.7, 0.3])
    y = rng.choice(["bad", "good"], row_count)
    X = rng.normal(size=(row_count, 6))
    X[:, 0] += np.where((y == "good") == (task == "books"), 2, -2)
    return X, y, task


@pytest.fixture(scope="module")
def model():
    return MultiTaskLSSVM().fit(*make_data())


@parametrize_with_checks([MultiTaskLSSVM()])
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("case", load_reference_cases("fit"))
def test_untuned_fit_matches_reference_solution(case):
    model = MultiTaskLSSVM(case["lam"], case["gamma"], **UNTUNED_OPTIONS)
    model.fit(case["X"], case["y"], task=case["task"])
    np.testing.assert_allclose(model.coef_, case["w"], rtol=0, atol=1e-10)
    np.testing.assert_allclose(model.intercept_, case["b"], rtol=0, atol=1e-10)


@pytest.mark.parametrize(("y", "gamma"), [([0, 0, 0, 0, 1, 1], 1.0), ([0, 0, 0, 1, 1, 1], 1e18)])
def test_untuned_fit_trains_without_error_estimates(y, gamma):
    model = MultiTaskLSSVM(1.0, gamma, **UNTUNED_OPTIONS).fit(np.eye(6), y)
    assert model.decision_function(np.eye(6))[[0, -1]].argmax() == 1
    assert np.isnan(model.predicted_error_).all()
    with pytest.raises(ValueError, match="no leave-one-out scores"):
        model.false_alarm_threshold(0.1)
    with pytest.raises(ValueError, match="no leave-one-out scores"):
        model.predict_proba(np.eye(6))


def test_docstring_example_passes():
    failed, attempted = doctest.testmod(sys.modules[MultiTaskLSSVM.__module__])
    assert failed == 0 < attempted


def test_fitted_attributes_are_consistent(model):
    assert model.tasks_.tolist() == ["apps", "books"]
    assert model.classes_.tolist() == ["bad", "good"]
    assert np.sign(model.coef_[:, 0]).tolist() == [-1, 1]
    assert model.label_gaps_[0, 1] < 0 < model.label_gaps_[0, 0]
    # The smaller task's estimates have larger standard errors.
    assert model.predicted_error_std_[0] > model.predicted_error_std_[1] > 0
    assert model.predicted_gain_std_[0] > model.predicted_gain_std_[1] > 0
    for i, (name, path) in enumerate(model.tuning_path_.groupby("task")):
        chosen = path[(path["lam"] == model.lam_[i]) & (path["gamma"] == model.gamma_[i])]
        assert name == model.tasks_[i]
        assert chosen["error"].item() == pytest.approx(model.predicted_error_[i], abs=0.05)
        assert path["weight"].sum() == pytest.approx(1)


def test_predict_uses_task_of_each_row(model):
    X, y, task = make_data(1, 2000)
    assert model.score(X, y, task=task) > 0.95
    apps = task == "apps"
    np.testing.assert_array_equal(model.predict(X[apps], "apps"), model.predict(X, task)[apps])
    assert model.score(X, y, task, sample_weight=apps) == model.score(X[apps], y[apps], "apps")


def test_false_alarm_threshold_applies_to_first_class():
    model = MultiTaskLSSVM().fit(*make_data(row_count=3000))
    X, y, task = make_data(1, 20_000)
    for name, threshold in zip(model.tasks_, model.false_alarm_threshold(0.2), strict=True):
        scores = model.decision_function(X[(task == name) & (y == "bad")], name)
        assert np.mean(scores > threshold) == pytest.approx(0.2, abs=0.05)


@pytest.mark.parametrize("labels", [(0, 1), (-1, 1), (False, True), (0.5, 1.5)])
@pytest.mark.parametrize("names", [(7, 30), (2.5, "b"), (("a", 1), ("a", 2))])
def test_fit_accepts_any_label_and_task_types(model, labels, names):
    X, y, task = make_data()
    frame = pd.DataFrame(X, columns=list("abcdef"), index=np.arange(len(X))[::-1])
    y = pd.Series([labels[label == "good"] for label in y.tolist()])
    task = pd.Series([names[name == "books"] for name in task.tolist()], dtype="category")
    other = MultiTaskLSSVM().fit(frame, y, task=task)
    np.testing.assert_allclose(other.coef_, model.coef_)
    assert (other.tasks_.tolist(), other.classes_.tolist()) == (list(names), list(labels))
    assert other.score(frame, y, task=task) == model.score(*make_data())


def test_clone_and_pickle_preserve_predictions(model):
    X, _, task = make_data(1)
    for copy in (clone(model).fit(*make_data()), pickle.loads(pickle.dumps(model))):
        assert (copy.decision_function(X, task) == model.decision_function(X, task)).all()
        assert (copy.false_alarm_threshold(0.1) == model.false_alarm_threshold(0.1)).all()


def test_task_is_routed_through_pipelines_and_searches():
    X, y, task = make_data()
    expected = []
    for train, test in KFold(3).split(X):
        scaler = StandardScaler().fit(X[train])
        model = MultiTaskLSSVM(lam=0.1).fit(scaler.transform(X[train]), y[train], task[train])
        expected.append(model.score(scaler.transform(X[test]), y[test], task[test]))
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), MultiTaskLSSVM(lam=0.1))
        actual = cross_val_score(pipeline, X, y, cv=KFold(3), params={"task": task})
        grid = {"multitasklssvm__lam": [0.1, 1e4], "multitasklssvm__labels": ["auto", "plain"]}
        search = GridSearchCV(pipeline, grid, cv=KFold(3)).fit(X, y, task=task)
        best = search.best_estimator_
        assert search.score(X, y, task=task) == np.mean(best.predict(X, task=task) == y) > 0.9
    np.testing.assert_allclose(actual, expected)
    assert search.cv_results_["mean_test_score"][0] == pytest.approx(np.mean(expected))


def add_task_column(X, task):
    return pd.DataFrame(X).add_prefix("x").assign(site=task)


def test_task_column_is_found_by_name_or_index(model):
    X, y, task = make_data()
    frame, numbers = add_task_column(X, task), np.column_stack([task == "books", X])
    lists = frame.to_numpy().tolist()
    for table, column in [(frame, "site"), (frame, 6), (lists, -1), (numbers, 0)]:
        other = MultiTaskLSSVM(task_column=column).fit(table, y)
        np.testing.assert_allclose(other.decision_function(table), model.decision_function(X, task))
        assert other.n_features_in_ == 7
    for column in ("region", 7, True):
        with pytest.raises(ValueError, match=r"task_column=.* not among the columns"):
            MultiTaskLSSVM(task_column=column).fit(frame, y)
    with pytest.raises(ValueError, match="omit task="):
        MultiTaskLSSVM(task_column="site").fit(frame, y, task)


@pytest.mark.parametrize("routing", [False, True])
def test_scikit_learn_tools_accept_task_column(routing):
    X, y, task = make_data()
    frame, model = add_task_column(X, task), MultiTaskLSSVM(task_column="site")
    with sklearn.config_context(enable_metadata_routing=routing):
        fixed = MultiTaskLSSVM(1e6, 1.0, task_column="site")
        for scoring in ("roc_auc", "balanced_accuracy", "neg_log_loss"):
            grid = {"labels": ["plain", "auto"]}
            search = GridSearchCV(fixed, grid, scoring=scoring, cv=2, error_score="raise")
            assert search.fit(frame, y).best_params_ == {"labels": "auto"}
        assert np.mean(cross_val_predict(model, frame, y, cv=2) == y) > 0.9
        for wrapper in (CalibratedClassifierCV(model, cv=2), OneVsRestClassifier(model)):
            assert wrapper.fit(frame, y).score(frame, y) > 0.9


def make_multiclass_data(seed, row_count, shares, std=1):
    """Return classes with means at 0 and on distinct axes. Task 1 negates the means."""
    rng = np.random.default_rng(seed)
    y, task = rng.choice(len(shares), row_count, p=shares), rng.choice(2, row_count)
    X = rng.normal(size=(row_count, 5)) * np.where(y > 0, std, 1)[:, None]
    return X + 2 * np.eye(len(shares), 5, -1)[y] * (1 - 2 * task)[:, None], y, task


@pytest.mark.parametrize(
    ("shares", "std"),
    [([0.5, 0.5], 1), ([0.9, 0.1], 1), ([0.3, 0.7], 0.6), ([0.5, 0.3, 0.2], 1)],
)
def test_probabilities_match_observed_frequencies(shares, std):
    model = MultiTaskLSSVM().fit(*make_multiclass_data(0, 1500, shares, std))
    X, y, task = make_multiclass_data(1, 20_000, shares, std)
    for label, probabilities in enumerate(model.predict_proba(X, task).T):
        for rows in np.array_split(np.argsort(probabilities), 5):
            assert probabilities[rows].mean() == pytest.approx(np.mean(y[rows] == label), abs=0.05)


@pytest.mark.parametrize("group_size", [1, 3])
def test_probabilities_are_calibrated_for_collinear_classes(group_size):
    def draw_collinear_classes(seed, sample_count, group_size):
        rng = np.random.default_rng(seed)
        y = rng.choice(4, sample_count, p=[0.4, 0.3, 0.2, 0.1]).repeat(group_size)
        return rng.normal(size=(len(y), 2)) + 1.5 * y[:, None] * [1, 0], y

    group = np.arange(8000).repeat(group_size)
    model = MultiTaskLSSVM(1.0, 1.0).fit(*draw_collinear_classes(0, 8000, group_size), group=group)
    X, y = draw_collinear_classes(1, 10_000, 1)
    for label, probabilities in enumerate(model.predict_proba(X).T):
        for rows in np.array_split(np.argsort(probabilities), 5):
            assert probabilities[rows].mean() == pytest.approx(np.mean(y[rows] == label), abs=0.05)


@pytest.mark.filterwarnings("error")
def test_multiclass_fit_handles_separable_and_tiny_classes():
    y = np.arange(30) % 3
    X = np.eye(3)[y] + 1e-9 * np.random.default_rng(0).normal(size=(30, 3))
    model = MultiTaskLSSVM().fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X), np.eye(3)[y], atol=1e-3)
    untuned = MultiTaskLSSVM(1.0, 1.0, **UNTUNED_OPTIONS).fit(X[:6], y[:6])
    assert untuned.score(X, y) == 1
    with pytest.raises(ValueError, match="no leave-one-out scores"):
        untuned.predict_proba(X)


def test_multiclass_fit_is_one_vs_rest():
    X, y, task = make_multiclass_data(0, 200, [0.4, 0.3, 0.3])
    model = MultiTaskLSSVM().fit(X, y, task)
    for label in range(3):
        binary_model = MultiTaskLSSVM().fit(X, y == label, task)
        np.testing.assert_array_equal(model.coef_[label], binary_model.coef_)
        path = model.tuning_path_[model.tuning_path_["class"] == label]
        np.testing.assert_array_equal(path["weight"], binary_model.tuning_path_["weight"])
    assert model.score(*make_multiclass_data(1, 2000, [0.4, 0.3, 0.3])) > 0.72
    with pytest.raises(ValueError, match="two classes"):
        model.false_alarm_threshold(0.1)


def test_unseen_task_uses_majority_label_sign():
    model = MultiTaskLSSVM(unseen_task="shared").fit(*make_data())
    X, y, task = make_data(1, 1000)
    assert model.score(X, y, np.where(task == "books", "films", task)) > 0.95


@pytest.mark.parametrize("opposed_count", [40, 100])
@pytest.mark.parametrize("name", ["apps", "zines"])
def test_unseen_task_probability_matches_share_of_label_sign(opposed_count, name):
    task, y = (
        np.repeat(["books", name], [100, opposed_count]),
        np.resize([1, -1], 100 + opposed_count),
    )
    X = np.random.default_rng(0).normal(size=(len(y), 2))
    X[:, 0] += np.where(task == "books", 2, -2) * y
    model = MultiTaskLSSVM(unseen_task="shared").fit(X, y, task)
    probabilities = model.predict_proba([[5, 0], [-5, 0]], "films")[:, 1]
    np.testing.assert_allclose(probabilities, np.array([100, opposed_count]) / len(y), atol=0.01)


@pytest.mark.parametrize(
    ("trained_name", "new_name"),
    [(1, "1"), ("1", 1), ("10", "10.0"), (7, "007"), ("a", " A"), ("a", b"a")],
)
def test_predict_rejects_respelled_task_name(trained_name, new_name):
    X, y, _ = make_data()
    model = MultiTaskLSSVM(unseen_task="shared").fit(X, y, trained_name)
    with pytest.raises(ValueError, match=f"not seen in training, but {trained_name!r} was"):
        model.predict(X, new_name)
    assert len(model.predict(X, "100")) == len(model.predict(X, "1.5")) == len(X)


def test_fit_rejects_sample_weight():
    with pytest.raises(ValueError, match="sample_weight is not supported"):
        MultiTaskLSSVM().fit(*make_data(), sample_weight=np.ones(120))
    with pytest.raises(TypeError, match="'tasks'"):
        MultiTaskLSSVM().fit(*make_data(), tasks=0)


def make_invalid_arguments(name, index, value):
    arguments = dict(zip(("X", "y", "task"), make_data(), strict=True))
    apps = np.flatnonzero(arguments["task"] == "apps")
    if name != "X":
        arguments[name] = arguments[name].astype(object)
    arguments[name][apps[index]] = value
    return arguments


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (make_invalid_arguments("X", 3, np.nan), "Task 'apps' has NaN .* Impute"),
        (make_invalid_arguments("X", 3, np.inf), "Task 'apps' has inf in X"),
        (
            make_invalid_arguments("y", slice(None), "bad"),
            "Task 'apps' has only one class: 0 of its 45 .* the label 'good'. Add",
        ),
        (
            {"X": np.eye(5), "y": [0, 0, 1, 1, 1], "task": "apps"},
            "'apps' has too few .* 2 with the label 0, .* Add",
        ),
        ({"X": np.eye(3), "y": ["bad"] * 3}, "only one class: .* a label other than 'bad'"),
        (make_invalid_arguments("y", 3, None), "Task 'apps' has no label"),
        (
            make_invalid_arguments("y", 3, "fair"),
            "class 'fair' against the rest: Task 'apps' has too few .* 1 with the label 'fair'",
        ),
        (make_invalid_arguments("task", 3, np.nan), "has no task name"),
        (make_invalid_arguments("X", 0, 0) | {"task": ["a", "b"]}, "one task name for each row"),
    ],
)
def test_fit_rejects_invalid_data(arguments, message):
    with pytest.raises(ValueError, match=message):
        MultiTaskLSSVM().fit(**arguments)


@pytest.mark.parametrize(
    "parameters",
    [
        {"lam": 0},
        {"lam": "best"},
        {"gamma": np.nan},
        {"gamma": True},
        {"labels": "x"},
        {"threshold": 0},
    ],
)
def test_fit_rejects_invalid_parameters(parameters):
    with pytest.raises(ValueError, match=f"{next(iter(parameters))} must be 'auto' or"):
        MultiTaskLSSVM(**parameters).fit(*make_data())


def test_fitted_model_rejects_invalid_arguments(model):
    X, y, task = make_data()
    with pytest.raises(ValueError, match=r"Task 'films' was not seen .* of 'apps', 'books', or"):
        model.predict(X, task="films")
    with pytest.raises(ValueError, match="pass task="):
        model.predict(X)
    with pytest.raises(ValueError, match="Task 'books' has NaN"):
        model.predict(np.full((1, 6), np.nan), task="books")
    with pytest.raises(ValueError, match="5 features"):
        model.predict(X[:, 1:], task=task)
    with pytest.raises(ValueError, match="labels that were not seen"):
        model.score(X, y == "good", task=task)
    with pytest.raises(ValueError, match="between 0 and 1"):
        model.false_alarm_threshold(5)
    with pytest.raises(NotFittedError):
        MultiTaskLSSVM().false_alarm_threshold(0.1)


def test_tuning_does_not_import_scikit_learn():
    code = "import sys, mtlsim, mtlsim.tuning; print('sklearn' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_groups_remove_optimism_of_predicted_error():
    errors = []
    for seed in range(6):
        rng, person = np.random.default_rng(seed), np.tile(np.arange(60), 4)
        X = rng.normal(size=(60, 80))[person] + 0.1 * rng.normal(size=(240, 80))
        task = np.repeat(["spring", "autumn"], 120)
        fits = [MultiTaskLSSVM().fit(X, person % 2, task, group) for group in (None, person)]
        errors.append([fit.predicted_error_.mean() for fit in fits])
    ungrouped_error, grouped_error = np.mean(errors, axis=0)
    assert ungrouped_error < 0.1
    assert grouped_error > 0.43


def test_rare_class_is_kept_in_groups_with_both_classes():
    rng, y = np.random.default_rng(0), np.resize([1] + [0] * 49, 2000)
    X = rng.normal(size=(2000, 3)) + 2 * y[:, None]
    assert MultiTaskLSSVM().fit(X, y, group=np.arange(2000) // 50).predicted_error_ < 0.15


def test_fit_rejects_extreme_scales_unless_standardised(model):
    X, y, task = make_data()
    frame = pd.DataFrame(X * [1e-100, 1, 1, 1, 1, 1e9], columns=list("abcdef"))
    with pytest.raises(ValueError, match=r"column 'f' .* column 'a'.* StandardScaler"):
        MultiTaskLSSVM().fit(frame, y, task)
    scaled, reference = (StandardScaler().fit_transform(rows) for rows in (frame, X))
    np.testing.assert_allclose(
        MultiTaskLSSVM().fit(scaled, y, task).coef_, MultiTaskLSSVM().fit(reference, y, task).coef_
    )
