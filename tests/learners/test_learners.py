"""Learners and metrics in a study: their stored values, their reuse and their failures."""

import json
import pickle
import shutil
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import average_precision_score, balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import mtlsim
from mtlsim import MultiTaskLSSVM, tuning
from mtlsim.core import paths
from mtlsim.core.errors import InputError, MtlsimError
from mtlsim.engine.code_checker import CodeChecker
from mtlsim.engine.load_balancer import partition_work
from mtlsim.engine.plan import Plan
from mtlsim.engine.preflight import run_preflight_checks
from mtlsim.measures.builtin_metrics import Auc, TrainError
from mtlsim.measures.learners import LearnerFit
from mtlsim.store.reader import open_store
from mtlsim.study import load_study
from mtlsim.user_code import serialise_with_code
from tests.support.oracles import solve_dual_system
from tests.support.studies import (
    assemble_results,
    assert_xarray_close,
    compute_shards,
    load_plan,
    run_in_process,
    write_study_file,
)

pytestmark = pytest.mark.usefixtures("working_directory")
DATA = {"model": "gaussian", "shares": [[3, 5], [2, 2]], "test_size": 100}
GRID = {"p": 6, "n": 60, "beta": [0, 0.8], "lambda": 1, "gamma": 1, "seed": 2}
MINIMAL_OPTIONS = {"bounds": False, "alone": False}
USER_MODULE = """
import warnings
import numpy as np

def fit_means(X, y, task, rng, shift=0.0):
    tasks = range(task.max() + 1)
    return np.array([y[task == i] @ X[task == i] for i in tasks]), np.full(len(tasks), shift)

def fit_with_warning(X, y, task, rng):
    warnings.warn("slow convergence")
    return fit_means(X, y, task, rng)
"""


def make_study(learners, data=DATA, grid=(), **keys):
    return {"data": data, "grid": GRID | dict(grid), "learners": learners} | MINIMAL_OPTIONS | keys


def compute_stores(study):
    """Return the results of `study` by learner name, skipping the slow summary and publishing."""
    plan = Plan(load_study(study))
    compute_shards(plan)
    assemble_results(plan)
    store_paths = {name: paths.get_learner_store_path(name) for name in study["learners"]}
    store_paths["lssvm"] = paths.RESULTS_STORE
    return {
        name: open_store(plan.version_directory / path).load() for name, path in store_paths.items()
    }


def get_pending_measures(study):
    """Return the title and suffix of each measure that a run of `study` would compute."""
    work_units = Plan(load_study(study)).work_units
    return {
        (measure.title, measure.title_suffix) for unit in work_units for measure in unit.measures
    }


def fit_dual(X, y, task, rng, lam, gamma):
    return solve_dual_system(X, y, task, lam, gamma)


def fit_nearest_mean(X, y, task, rng):
    mean_differences = np.array([y[task == i] @ X[task == i] for i in range(task.max() + 1)])
    X[:] = 0  # must not affect any other learner

    def compute_scores(X_test, task_test):
        scores = np.tanh(np.vecdot(X_test, mean_differences[task_test]) / 99)
        X_test[:] = 0
        return scores

    return compute_scores


def write_table():
    """Write a data file, and return the study keys that use it."""
    rng, y = np.random.default_rng(0), np.repeat([1, 0], 100)
    frame = pd.DataFrame(rng.normal(size=(200, 4)) + y[:, None])
    frame.assign(task=["a", "b"] * 100, label=y).to_csv("t.csv", index=False)
    return {
        "data": {"model": "file", "path": "t.csv"},
        "grid": {"n": 60} | {key: GRID[key] for key in ("lambda", "gamma", "seed")},
    }


@pytest.mark.parametrize("model", ["gaussian", "student", "digits"])
def test_dual_solver_as_learner_matches_lssvm_results(model):
    penalties = {"gamma": [0.01, 1]}
    learners = {"dual": {"use": fit_dual, "grid": {"lam": [0.1, 10]} | penalties}}
    study = make_study(learners, DATA | {"model": model}, {"lambda": [0.1, 10]} | penalties)
    if model == "digits":  # a finite data set with added noise
        study["data"] = {"model": "digits", "source": "1v7"}
        del study["grid"]["p"], study["grid"]["beta"]
    stores = compute_stores(study | {"threshold": "zero", "metrics": ["auc", "train_error"]})
    for name in ("error", "auc", "train_error"):
        assert_xarray_close(stores["dual"][name], stores["lssvm"][name], 1e-8)


@pytest.mark.parametrize("uses_file", [False, True], ids=["gaussian", "table"])
def test_learner_results_match_direct_fits(uses_file):
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    shifted = FixedThresholdClassifier(RidgeClassifier(), threshold=0.3)
    learners = {
        "function": {"use": fit_nearest_mean},
        "own": {"use": "own_ridge"},
        "pooled": {"use": "pooled_ridge"},
        "tuned": {"use": "tuned"},
        "linear": {"use": "sklearn.linear_model:RidgeClassifier", "with": {"alpha": "3e1"}},
        "kernel": {"use": SVC, "train_on": "pooled", "grid": {"gamma": [0.1]}},
        "pipeline": {"use": pipeline, "with": {"logisticregression__alpha": 10}},
        "shifted": {"use": shifted},
    }
    study = make_study(learners, metrics=["auc", "train_error", average_precision_score])
    study |= write_table() if uses_file else {}
    cell = {"seed": 1} | ({} if uses_file else {"beta": 0.8})
    stores, replayed = compute_stores(study), mtlsim.replay(study, **cell)
    assert not set(map(bytes, replayed.X)) & set(map(bytes, replayed.X_test))
    for task in range(2):
        is_train, is_test = replayed.task == task, replayed.task_test == task
        task_X, task_y = replayed.X[is_train], replayed.y[is_train]
        X, y = replayed.X_test[is_test], replayed.y_test[is_test]
        direct_fits = {
            "function": None,
            "own": MultiTaskLSSVM().fit(task_X, task_y),
            "pooled": MultiTaskLSSVM().fit(replayed.X, replayed.y),
            "tuned": MultiTaskLSSVM().fit(replayed.X, replayed.y, task=replayed.task),
            "linear": RidgeClassifier(30).fit(task_X, task_y),
            "kernel": SVC(gamma=0.1).fit(replayed.X, replayed.y),
            "pipeline": clone(pipeline)
            .set_params(logisticregression__alpha=10)
            .fit(task_X, task_y),
            "shifted": clone(shifted).fit(task_X, task_y),
        }
        for name, model in direct_fits.items():
            keywords = {"task": task} if name == "tuned" else {}
            if model is None:
                weights = task_y @ task_X
                score, training_predictions = X @ weights, np.sign(task_X @ weights)
                labels = np.sign(score)
            else:
                score = model.decision_function(X, **keywords)
                labels = model.predict(X, **keywords)
                training_predictions = model.predict(task_X, **keywords)
            expected = {
                "error": 1 - balanced_accuracy_score(y, labels),
                "auc": roc_auc_score(y, score),
                "train_error": 1 - balanced_accuracy_score(task_y, training_predictions),
                "average_precision_score": average_precision_score(y, score),
            }
            if name in ("own", "pooled", "tuned", "linear") and not uses_file:
                row = keywords.get("task", 0)
                w, b = np.atleast_2d(model.coef_)[row], np.atleast_1d(model.intercept_)[row]
                mean, std = (
                    replayed.means[task] @ w + b,
                    np.sqrt(w @ replayed.covariances[task] @ w),
                )
                expected["error"] = norm.cdf([-1, 1] * mean / std).mean()
                expected["auc"] = norm.cdf((mean[0] - mean[1]) / np.hypot(*std))
            stored = stores[name].sel(cell | {"task": task})
            assert {key: stored[key].item() for key in expected} == pytest.approx(expected), name
            assert stored.fit_seconds > 0
        score = X @ replayed.weights[task]
        stored = stores["lssvm"].average_precision_score.sel(cell | {"task": task}).item()
        assert stored == pytest.approx(average_precision_score(y, score))


def test_auc_has_closed_form_with_implicit_sampler():
    study = make_study({}, grid={"p": 10**6}, metrics=["auc"], sampler="implicit")
    results = compute_stores(study)["lssvm"]
    mean_difference = -results.score_mean.diff("label").squeeze("label")
    std = np.sqrt((results.score_std**2).sum("label"))
    np.testing.assert_allclose(results.auc, norm.cdf(mean_difference / std))


def test_learner_values_change_only_with_version():
    """The built-in learners depend on `tuning.VERSION` instead, which other tests cover."""

    def fit_random(X, y, task, rng):
        weights = rng.normal(size=X.shape[1]) + np.random.normal(size=X.shape[1])  # noqa: NPY002
        return lambda X_test, task_test: X_test @ weights

    study = make_study({"method": {"use": fit_random}}, metrics=["auc", "train_error"])
    results = compute_stores(study)["method"]
    sums = [float(results[name].sum()) for name in ("error", "auc", "train_error")]
    assert (LearnerFit.version, Auc.version, TrainError.version) == (2, 1, 1)
    assert sums == pytest.approx([4.735, 3.177, 4.23])


def test_tuning_version_invalidates_user_learner(monkeypatch):
    def fit_estimator(X, y, task, rng):
        model = mtlsim.MultiTaskLSSVM().fit(X, y, task)
        return model.coef_, model.intercept_

    run_in_process(study := make_study({"method": {"use": fit_estimator}}))
    assert not get_pending_measures(study)
    monkeypatch.setattr(tuning, "VERSION", tuning.VERSION + 1)
    assert get_pending_measures(study) == {("learner 'method'", "")}


def test_run_computes_only_changed_learners_and_reuses_store_without_shards():
    Path("methods.py").write_text(USER_MODULE)
    learners = {
        "a/b": {"use": "methods:fit_means", "grid": {"shift": [0, 9]}},
        "old": "methods:fit_with_warning",
    }
    warnings = json.loads(run_in_process(make_study(learners)).attrs["warnings"])
    assert warnings == {"learner 'old': slow convergence": 4}
    before = mtlsim.open_results("study", learner="a/b").load()
    assert before.error.dims == ("p", "n", "beta", "shift", "seed", "task")

    assert not get_pending_measures(make_study({"renamed": learners["a/b"]}))
    assert get_pending_measures(make_study(learners | {"new": "own_ridge"})) == {
        ("learner 'new'", "")
    }
    assert all(
        "'auc'" in title for title, _ in get_pending_measures(make_study(learners, metrics=["auc"]))
    )
    shutil.rmtree("results/study/shards")
    Path("methods.py").write_text(
        USER_MODULE.replace('warnings.warn("slow convergence")', "X = 2 * X")
    )
    learners["a/b"]["grid"]["shift"] += [0.5]
    assert get_pending_measures(make_study(learners)) == {
        ("learner 'old'", ""),
        ("learner 'a/b'", " with shift = 0.5"),
    }
    assert json.loads(run_in_process(make_study(learners)).attrs["warnings"]) == {}
    after = mtlsim.open_results("study", learner="a/b").sel(shift=[0, 9])
    assert_xarray_close(after.load(), before)  # equal fit times show that nothing was refitted

    # A removed learner is no longer published, but its results remain available for reuse.
    run_in_process(make_study({}))
    assert not [*Path("results/study").glob("comparison*"), *Path("results/study").glob("l*/*")]
    shutil.rmtree("results/study/shards")
    assert not get_pending_measures(make_study(learners))


def test_serialised_learner_needs_no_source_file():
    Path("remote.py").write_text(USER_MODULE)
    fit = load_study(make_study({"method": "remote:fit_means"})).measures[-1]
    serialised = serialise_with_code(fit)
    Path("remote.py").unlink()
    weights, _ = pickle.loads(serialised).learner.code.load()(
        np.eye(2), np.ones(2), np.arange(2), None
    )
    assert np.array_equal(weights, np.eye(2))


def test_learner_failure_is_isolated_and_reported():
    failing_value = mtlsim.replay(make_study({}), beta=0.8, seed=1).X[-1, 0]

    def fit_or_fail(X, y, task, rng, size=1):
        if X[-1, 0] == failing_value:
            raise FloatingPointError("it diverged")
        return np.ones((2, X.shape[1])), np.zeros(2)

    learners = {"method": {"use": fit_or_fail, "grid": {"size": [2]}}, "other": fit_nearest_mean}
    study = make_study(learners, grid={"seed": 3}, metrics=["train_error"])
    message = (
        r"Seed 1 failed for learner 'method' with size = 2 at p = 6, n = 60, beta = 0.8: Floating"
    )
    with pytest.raises(MtlsimError, match=message + r".* \(test_learners.py, line \d+\)"):
        run_in_process(study)
    (work_unit,) = Plan(load_study(study)).work_units
    assert list(work_unit.subgrid.seeds) == [1]
    assert all("'method'" in measure.title for measure in work_unit.measures)

    warnings = json.loads(run_in_process(study | {"on_failure": "nan"}).attrs["warnings"])
    assert [("it diverged" in text, count) for text, count in warnings.items()] == [(True, 1)]
    comparison = mtlsim.open_comparison("study").squeeze().sel(task=0, learner="method")
    assert comparison.n_failed.values.tolist() == [0, 1]
    assert comparison.n_seeds.values.tolist() == [3, 2]
    assert comparison.train_error.isnull().sum() == 1


def make_constant_learner(result):
    return {"use": lambda X, y, task, rng: result}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"use": "nowhere:fit"}, "learners.method.use: cannot load 'nowhere:fit'"),
        ({"use": "own_rigde"}, "Did you mean own_ridge"),
        ({"with": {"C": 1}}, "learners.method.use is missing"),
        ({"use": SVC, "with": {"c": 1}}, "learners.method: unknown argument 'c'"),
        ({"use": SVC, "grid": {"C": [1, -1]}}, "learners.method: The 'C' parameter"),
        ({"use": SVC, "grid": {"C": []}}, "learners.method.grid.C: .* is not an axis"),
        ({"use": SVC, "with": {"C": 1}, "grid": {"C": 2}}, "both with and grid"),
        ({"use": SVC, "train_on": "all"}, "learners.method.train_on: unknown value"),
        ({"use": "tuned", "train_on": "own"}, "is given every task's samples"),
        ({"use": fit_nearest_mean, "with": {"k": 1}}, "unexpected keyword argument 'k'"),
        ({"use": fit_nearest_mean, "grid": {"beta": 1}}, "another axis named 'beta'"),
        ({"use": "sklearn.linear_model:Ridge"}, "learner 'method' .* Use a classifier"),
        (
            make_constant_learner((np.ones(6), 0)),
            r"learner 'method' .* shape \(6,\). Return \(2, 6\)",
        ),
        (
            make_constant_learner(lambda X, task: X),
            r"learner 'method' .* shape \(400, 6\). Return \(400,\)",
        ),
        (
            make_constant_learner(lambda X, task: np.nan * task),
            "learner 'method' .* NaN or infinity",
        ),
        (make_constant_learner(lambda X, task: X[:, 0] > 0), "of type bool. Return real numbers"),
        (make_constant_learner(None), r"Return \(weights, intercepts\)"),
    ],
)
def test_invalid_learner_is_rejected_before_any_work(keys, message):
    with pytest.raises(InputError, match=message):
        run_in_process(make_study({"method": keys}, on_failure="nan"))
    assert not Path("results/study/shards").exists()


def gain(y, score):
    """A metric whose name collides with a summary variable."""
    return score


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"learners": {"method": "tuned"}, "sampler": "implicit"}, "learner 'method' needs them"),
        ({"learners": {"LSSVM": "tuned"}}, "'LSSVM' is taken by the built-in"),
        ({"learners": {"a\nb": "tuned"}}, "cannot be a name. Remove the unprintable"),
        ({"metrics": ["aux"]}, "Did you mean auc"),
        ({"metrics": ["auc", "AUC"]}, "already have 'auc'"),
        ({"metrics": [gain]}, "already have 'gain'"),
        ({"metrics": [lambda y, score: 0]}, "no name of its own"),
        ({"metrics": [fit_nearest_mean]}, r"cannot be called as \(y, score\)"),
        ({"metrics": ["numpy:add"]}, "metric 'add' .* Return one finite number"),
    ],
)
def test_invalid_name_or_metric_is_rejected_before_any_work(keys, message):
    with pytest.raises(InputError, match=message):
        run_in_process(make_study({}) | keys)
    assert not Path("results/study/shards").exists()


def test_slow_learner_is_timed_once_and_balanced_across_jobs(monkeypatch):
    Path("slow.py").write_text(
        USER_MODULE
        + "def slow(*data, size):\n    open('clock', 'a').write('.' * 60)\n"
        + "    return fit_means(*data)"
    )
    Path("clock").touch()
    monkeypatch.setattr(time, "perf_counter", lambda: Path("clock").stat().st_size)
    learners = {"method": {"use": "slow:slow", "grid": {"size": [1, 2, 3, 4]}}}
    plan = load_plan(write_study_file(data=DATA, grid=GRID, learners=learners, **MINIMAL_OPTIONS))
    with CodeChecker(plan.study) as checker:
        cost_model = run_preflight_checks(plan, checker).cost_model
    assert time.perf_counter() == 60
    groups = partition_work(
        [unit for unit in plan.work_units if unit.seeded], cost_model, 8, 1, 1000
    )
    seconds = [sum(map(cost_model.estimate_seconds, group)) for group in groups]
    assert seconds == pytest.approx([2 * 60] * 8, rel=0.01)


def test_learner_annotations_may_name_undefined_types():
    Path("plain.py").write_text(USER_MODULE)
    Path("typed.py").write_text(
        USER_MODULE.replace("def fit_means(X, y,", "def fit_means(X: Tensor, y,")
    )
    stores = compute_stores(
        make_study({name: {"use": f"{name}:fit_means"} for name in ("plain", "typed")})
    )
    assert np.array_equal(stores["plain"].error, stores["typed"].error)
