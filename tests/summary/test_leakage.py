"""In a comparison, no learner's threshold or grid point depends on the samples that score it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

import mtlsim
from mtlsim.data.halves import UNASSIGNED, assign_halves
from mtlsim.measures.compared_lssvm import ComparedLssvm
from mtlsim.measures.halves import get_halves
from mtlsim.measures.trial import Replicate, SettingContext
from mtlsim.problem import Sample
from mtlsim.statistics.selection import cross_fit_halves
from mtlsim.study import load_study
from tests.support.oracles import compute_thresholds_by_refitting
from tests.support.studies import run_in_process

CHEAP_OPTIONS = {"bounds": False, "refined": False, "alone": False}
IDS = st.lists(st.integers(0, 12), min_size=1, max_size=12).map(np.array)


def write_table(path, seed, row_count, p, distance=0.0):
    labels = np.resize([0, 1], row_count)
    features = np.random.default_rng(seed).normal(size=(row_count, p)) + distance * labels[:, None]
    frame = pd.DataFrame(features.round(6)).add_prefix("x")
    frame = frame.assign(task=np.repeat([0, 1], row_count // 2), label=labels)
    frame.to_csv(path, index=False)
    return frame


def make_study(learners, grid=(), **keys):
    grid = {"n": 24, "lambda": 1, "gamma": 1, "seed": 2} | dict(grid)
    data = {"model": "file", "path": "t.csv"}
    return {"data": data, "grid": grid, "learners": learners} | CHEAP_OPTIONS | keys


def make_trial(study, seed):
    loaded = load_study(study)
    (setting,) = loaded.settings
    context = SettingContext(
        setting.model.build_source(()), setting.counts, 1, False, loaded.measures
    )
    return Replicate(context, loaded.subgrid.pairs, seed, {}).get_trial(slice(None))


def fit_column(X, y, task, rng, column=0):
    weights = np.zeros((2, X.shape[1]))
    weights[:, column] = [y[task == t] @ X[task == t, column] for t in (0, 1)]
    return weights, np.zeros(2)


def count_positives(y, score):
    return np.count_nonzero(score > 0)


@settings(max_examples=100)
@given(IDS, IDS, st.integers(0, 9))
def test_assign_halves_keeps_ids_together_and_balances_classes(positive, negative, seed):
    halves = assign_halves([positive, negative], np.random.default_rng(seed))
    if min(len(set(positive)), len(set(negative))) < 2:
        assert set(np.concatenate(halves)) == {UNASSIGNED}
        return
    ids, indices = np.concatenate([positive, negative]), np.concatenate(halves)
    assert set(indices) == {0, 1}
    assert not set(ids[indices == 0]) & set(ids[indices == 1])
    for class_ids, class_halves in zip((positive, negative), halves, strict=True):
        first, second = (len(set(class_ids[class_halves == half])) for half in (0, 1))
        assert abs(first - second) <= 1


@settings(max_examples=30)
@given(st.integers(0, 99), st.integers(1, 5))
def test_cross_fit_halves_selects_on_other_half(seed, point_count):
    rng = np.random.default_rng(seed)
    errors = rng.integers(0, 4, (point_count, 4, 2, 2)) / 10  # counted errors, which tie
    errors[rng.random(errors.shape[:2]) < 0.3] = np.nan  # failed fits
    values = errors + rng.normal(size=errors.shape)
    expected = np.empty((4, 2, 2))
    for index, task, half in np.ndindex(expected.shape):
        other_half_errors = pd.Series(errors[:, index, task, 1 - half])
        expected[index, task, half] = pd.Series(values[:, index, task, half])[
            other_half_errors == other_half_errors.min()
        ].mean()
    np.testing.assert_allclose(cross_fit_halves(errors, values), expected.mean(axis=-1))


@pytest.mark.usefixtures("working_directory")
def test_compared_lssvm_is_independent_of_test_rows():
    frame, study = write_table("t.csv", 0, 120, 4, 1.0), make_study({"ridge": "own_ridge"})
    (measure,) = (
        measure for measure in load_study(study).measures if isinstance(measure, ComparedLssvm)
    )
    before, oracle = make_trial(study, 0), mtlsim.replay(study, seed=0).threshold
    frame.loc[~frame.x0.isin(before.sample.rows[:, 0]) & (frame.label == 1), "x0":"x3"] *= 3
    frame.to_csv("t.csv", index=False)
    after = make_trial(study, 0)
    assert not np.allclose(mtlsim.replay(study, seed=0).threshold, oracle, atol=0.01)
    old, new = measure.train_and_evaluate(before), measure.train_and_evaluate(after)
    np.testing.assert_array_equal(new.fits.weights, old.fits.weights)
    np.testing.assert_array_equal(new.fits.intercepts, old.fits.intercepts)
    np.testing.assert_array_equal(new.thresholds, old.thresholds)


@pytest.mark.usefixtures("working_directory")
def test_comparison_on_table_matches_reference_protocol():
    write_table("t.csv", 0, 124, 3, 0.7)
    learners = {
        "column": {"use": fit_column, "grid": {"column": [0, 1, 2]}},
        "neighbours": {"use": KNeighborsClassifier, "grid": {"n_neighbors": [1, 5]}},
        "fixed": fit_column,
    }
    metrics = ["auc", "train_error", count_positives]
    study = make_study(learners, {"lambda": [0.01, 100], "seed": [1]}, metrics=metrics)
    results = run_in_process(study)
    comparison = mtlsim.open_comparison("study").load().squeeze()
    assert results.identical(mtlsim.open_results("study", learner="lssvm"))
    replays = {lam: mtlsim.replay(study, lam=lam) for lam in (0.01, 100)}
    np.testing.assert_allclose(
        results.error.squeeze(), [replay.error for replay in replays.values()]
    )

    data, halves = replays[100], get_halves(make_trial(study, 1))
    sample = Sample.from_arrays(data.X, data.y, data.task)
    for task in range(2):
        X, y = data.X[data.task == task], data.y[data.task == task]
        X_test, y_test = data.X_test[data.task_test == task], data.y_test[data.task_test == task]
        rows, scores = np.vstack([X, X_test]), {"lssvm": []}
        for lam, replay in replays.items():
            threshold = compute_thresholds_by_refitting(sample, 0, lam, 1)[task]
            scores["lssvm"].append(
                rows @ replay.weights[task] + replay.intercepts[task] - threshold
            )
        scores["column"] = [rows[:, j] * (y @ X[:, j]) for j in range(3)]
        models = [KNeighborsClassifier(count).fit(X, y) for count in (1, 5)]
        scores["neighbours"] = [model.predict_proba(rows)[:, 1] - 0.5 for model in models]
        scores["fixed"] = scores["column"][:1]

        def compute_metrics(score, subset, y=y, y_test=y_test):
            train_scores, test_scores = score[: len(y)], score[len(y) :][subset]
            return {
                "error": 1 - balanced_accuracy_score(y_test[subset], np.sign(test_scores)),
                "auc": roc_auc_score(y_test[subset], test_scores),
                "train_error": 1 - balanced_accuracy_score(y, np.sign(train_scores)),
                "count_positives": count_positives(y_test[subset], test_scores),
            }

        indices = halves.get_task_indices(task)
        for name, grid in scores.items():
            first_half, second_half = (
                pd.DataFrame(compute_metrics(score, indices == half) for score in grid)
                for half in (0, 1)
            )
            best_on_first, best_on_second = (
                np.isclose(half.error, half.error.min()) for half in (first_half, second_half)
            )
            expected = dict(
                (first_half[best_on_second].mean() + second_half[best_on_first].mean()) / 2
            )
            if name == "fixed":  # only the user's metric is halved, as for the other learners
                halved = {"count_positives": expected["count_positives"]}
                expected = compute_metrics(grid[0], slice(None)) | halved
            stored = comparison.sel(learner=name, task=task)
            assert {key: stored[key].item() for key in expected} == pytest.approx(expected), name


@pytest.mark.usefixtures("working_directory")
def test_selection_protocol_depends_on_setting_data():
    write_table("t.csv", 0, 40, 3, 0.7)
    scenarios = {
        "one_test_row": {"model": "file", "path": "t.csv", "n": 36},
        "digits": {"model": "digits", "source": "1v7", "n": 36},
        "fresh": {"model": "gaussian", "p": 3, "beta": 0.5, "n": 36},
    }
    study = make_study({"ridge": "own_ridge"}, {"lambda": [0.01, 100], "scenario": scenarios})
    del study["grid"]["n"]
    errors = run_in_process(study | {"data": {}, "threshold": "zero"}).error.squeeze()
    comparison = mtlsim.open_comparison("study").load()
    compared = comparison.error.sel(learner="lssvm")
    stored = mtlsim.open_results("results/study/learners/lssvm.zarr").load().squeeze()
    np.testing.assert_allclose(stored.error, errors, atol=1e-12)

    fresh = errors.sel(scenario="fresh").values  # [lam, seed, task]
    expected = np.take_along_axis(fresh, fresh[:, ::-1].argmin(axis=0)[None], axis=0)[0]
    np.testing.assert_allclose(compared.sel(scenario="fresh"), expected, atol=1e-12)
    halves = stored.error_by_half.sel(scenario="digits")
    np.testing.assert_allclose(halves.mean("test_half"), errors.sel(scenario="digits"), atol=2e-3)
    np.testing.assert_array_equal(
        compared.sel(scenario="digits"), cross_fit_halves(*[halves.values] * 2)
    )
    assert compared.sel(scenario="one_test_row").isnull().all()
    assert comparison.error.sel(learner="ridge").notnull().all()


@pytest.mark.usefixtures("working_directory")
def test_study_without_learners_has_no_comparison_measures():
    write_table("t.csv", 0, 40, 3)
    without_learners = load_study(make_study({}, metrics=["auc"]))
    with_learners = load_study(make_study({"ridge": "own_ridge"}, metrics=["auc"]))
    assert without_learners.measure_keys.items() < with_learners.measure_keys.items()
    assert {measure.home.store for measure in without_learners.measures} == {"results.zarr"}
    assert not any(
        "half" in name for measure in without_learners.measures for name in measure.variables
    )


@pytest.mark.usefixtures("working_directory")
@pytest.mark.parametrize(
    ("table_count", "axis_size", "metrics"),
    [(10, 5, []), pytest.param(20, 10, ["auc"], marks=pytest.mark.long)],
)
def test_learners_are_at_chance_level_on_noise_tables(table_count, axis_size, metrics):
    paths, point_count = [f"noise{seed}.csv" for seed in range(table_count)], axis_size**2
    for seed, path in enumerate(paths):
        write_table(Path(path), seed, 120, point_count)
    learners = {"column": {"use": fit_column, "grid": {"column": list(range(point_count))}}}
    axis = np.logspace(-2, 2, axis_size)
    study = make_study(learners, {"path": paths, "lambda": axis, "gamma": axis}, metrics=metrics)
    study["grid"] |= {"n": 40, "seed": 4}
    run_in_process(study | {"data": {"model": "file"}})
    comparison = mtlsim.open_comparison("study").load().squeeze()
    for name in ("error", *metrics):
        by_table = comparison[f"{name}_mean"].mean("task")
        mean, mcse = by_table.mean("path"), by_table.std("path", ddof=1) / table_count**0.5
        print(f"{name} of {mean.learner.values}: {mean.values} +- {mcse.values}")
        assert (abs(mean - 0.5) < 3 * mcse).all()
    # This test has the power to detect the leakage from selecting on the other seeds.
    errors = mtlsim.open_results("study", learner="column").error.load()
    leaked = errors.isel(column=(errors.sum("seed") - errors).argmin("column")).mean(
        ["seed", "task"]
    )
    mean, mcse = leaked.mean().item(), leaked.std(ddof=1).item() / table_count**0.5
    print(f"error of 'column' if the other seeds select: {mean} +- {mcse}")
    assert mean < 0.5 - 3 * mcse
