"""The task mean and the worst task, against their definitions on each seed's results."""

import contextlib
import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import sem

from mtlsim import open_comparison, open_results, open_summary, summarise
from mtlsim.core.errors import InputError
from mtlsim.engine.postprocess.shared_samples import describe_shared_samples
from mtlsim.statistics.sampling_error import compute_pool_half_width
from mtlsim.store.moment_cache import load_moments, save_moments
from mtlsim.study import load_study
from mtlsim.summary import reduce_tasks
from tests.support.comparisons import compare_learners, make_learner_results
from tests.support.findings import NO_SYNTHETIC_AXES
from tests.support.studies import compute_study_results, run_in_process, write_study_file

pytestmark = pytest.mark.usefixtures("working_directory")
REDUCERS = {"mean": (np.mean, np.mean), "max": (np.max, np.min)}  # for the error, and for AUC


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    grid = {"p": 6, "tasks": [2, 3], "beta": 0.8, "seed": 5}
    with contextlib.chdir(tmp_path_factory.mktemp("reductions")):
        data = {"model": "gaussian"}
        return compute_study_results(data=data, grid=grid, bounds=False, metrics=["auc"])


@pytest.fixture(scope="module")
def summary(results):
    return summarise(results)


@pytest.mark.parametrize("task_count", [2, 3])
@pytest.mark.parametrize("reduction", REDUCERS)
def test_reduced_summary_matches_definitions(results, summary, reduction, task_count):
    reduce_error, reduce_auc = REDUCERS[reduction]
    cell = results.sel(tasks=task_count, task=range(task_count)).squeeze()
    error, theory, matched, matched_theory = (
        reduce_error(cell[name].values, axis=-1)
        for name in ("error", "error_theory", "error_matched", "error_matched_theory")
    )
    auc = reduce_auc(cell.auc.values, axis=-1)
    gain = matched.reshape(6, 5)[matched_theory.argmin()] - error.reshape(6, 5)[theory.argmin()]
    expected = {
        "error_mean": error.mean(-1),
        "error_mcse": sem(error, -1),
        "auc_mean": auc.mean(-1),
        "discrepancy": error.mean(-1) - theory,
        "gain_matched_mcse": sem(matched - error, -1),
        "gain_best": gain.mean(),
        "gain_best_mcse": sem(gain),
        "lam_best": cell.lam.values[error.mean(-1).argmin(0)],
    }
    actual = reduce_tasks(summary, reduction).sel(tasks=task_count).squeeze()
    for name, value in expected.items():
        np.testing.assert_allclose(actual[name], value, atol=1e-14, err_msg=name)
    assert actual.verdict.isin([0, 1]).all()
    assert actual.sharing_verdict.notnull()


def test_reduced_verdicts_detect_wrong_theory(results):
    wrong = summarise(results.assign(error=results.error / 100 + 0.45))
    for reduction in REDUCERS:
        assert (reduce_tasks(wrong, reduction).verdict == 2).all()


def test_reduction_omits_seed_with_missing_task(results):
    error = results.error.where((results.seed != 0) | (results.task != 1))
    assert (reduce_tasks(summarise(results.assign(error=error))).n_seeds == 4).all()


def test_reduce_tasks_rejects_bad_input(summary):
    with pytest.raises(InputError, match="task is 'median'; use 'mean' or 'max'"):
        reduce_tasks(summary, "median")
    for tasks in (1, [1], [0, 1]):
        with pytest.raises(InputError, match="a selection of the tasks"):
            reduce_tasks(summary.sel(task=tasks))
    with pytest.raises(InputError, match="older mtlsim"):
        reduce_tasks(summary.drop_dims("task_reduction"))
    with pytest.raises(InputError, match="both the name of task 1 and a reduction"):
        reduce_tasks(summary.assign_coords(task_name=("task", ["a", "mean", "b"])))


def test_task_mean_has_smaller_data_set_error_only_for_disjoint_tasks(summary):
    pooled = summary.sel(tasks=[3])
    pooled = pooled.assign(n_pool=xr.full_like(pooled.n_samples, 200))
    one_task = compute_pool_half_width(pooled.isel(task=0), 0.25, 1).item()
    for model, divisor in (("file", 3**0.5), ("digits", 1)):
        study = json.dumps({"data": {"model": model}})
        reduced = reduce_tasks(pooled.assign_attrs(pool=1, study=study))
        assert compute_pool_half_width(reduced, 0.25, 1).item() == pytest.approx(one_task / divisor)


@settings(max_examples=6)
@given(st.integers(0, 99), st.sampled_from(list(REDUCERS)), st.integers(1, 5))
def test_comparison_selects_reduced_error_on_other_seeds(seed, reduction, chunk_size):
    reduce_error, reduce_auc = REDUCERS[reduction]
    errors = np.random.default_rng(seed).uniform(0, 3, (2, 1, 4, 5, 3))
    learners = {"lssvm": make_learner_results(errors[0], "lam")}
    learners["other"] = make_learner_results(errors[1], "C")
    learners["other"].error.encoding["preferred_chunks"] = {"seed": chunk_size}
    selected = np.empty((2, 5, 3))
    for learner, index in np.ndindex(2, 5):
        other_seeds = np.delete(reduce_error(errors[learner, 0], axis=-1), index, axis=1)
        selected[learner, index] = errors[learner, 0, other_seeds.mean(1).argmin(), index]
    actual = reduce_tasks(compare_learners(learners), reduction).sel(
        learner="other", versus="lssvm"
    )
    for name, values in (
        ("difference", reduce_error(selected, axis=-1)),
        ("auc_difference", reduce_auc(1 - selected**2, axis=-1)),
    ):
        difference = values[1] - values[0]
        assert actual[name].item() == pytest.approx(difference.mean())
        assert actual[f"{name}_mcse"].item() == pytest.approx(sem(difference))


@pytest.mark.parametrize("model", ["file", "digits"])
@pytest.mark.parametrize("reduction", REDUCERS)
def test_comparison_selects_reduced_error_on_other_half(reduction, model):
    reduce_error, _ = REDUCERS[reduction]
    halves = np.random.default_rng(0).uniform(size=(1, 4, 5, 3, 2))
    results = make_learner_results(halves.mean(-1), "lam").drop_vars("auc")
    results["error_by_half"] = (*results.error.dims, "test_half"), halves
    results["n_pool"] = 4 * results.n_samples
    results.attrs = {"pool": 1, "study": json.dumps({"data": {"model": model}})}
    by_task = np.zeros((5, 3))
    for seed, task, half in np.ndindex(5, 3, 2):
        other = halves[0, :, seed, :, 1 - half]
        # Digit pairs share images, so there a task selects on its own samples alone.
        criterion = reduce_error(other, axis=-1) if model == "file" else other[:, task]
        by_task[seed, task] += halves[0, criterion.argmin(), seed, task, half] / 2
    actual = reduce_tasks(compare_learners({"lssvm": results, "other": results}), reduction)
    np.testing.assert_allclose(actual.error_mean, reduce_error(by_task, axis=-1).mean())


def write_table_study(task_names, copied_row=None, **options):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 4))).add_prefix("x")
    if copied_row:
        frame.iloc[copied_row] = frame.iloc[0]
    frame.assign(task=np.repeat(task_names, 40), label=[1, -1] * 40).to_csv("t.csv", index=False)
    grid = NO_SYNTHETIC_AXES | {"n": 20}
    return write_study_file(data={"model": "file", "path": "t.csv"}, grid=grid, **options)


@pytest.mark.parametrize(("copied_row", "expected"), [(2, {"disjoint_tasks": 1}), (40, {})])
def test_duplicate_row_is_shared_only_across_tasks(copied_row, expected):
    assert (
        describe_shared_samples(load_study(write_table_study(["a", "b"], copied_row))) == expected
    )


def test_focus_accepts_reduction_unless_task_has_its_name():
    study = load_study(write_table_study(["a", "mean"], focus={"task": "max"}))
    assert study.file.focus == {"task": "max"}
    with pytest.raises(
        InputError, match=r"focus\.task is 'mean', which is both the name of task 1"
    ):
        load_study(write_table_study(["a", "mean"], focus={"task": "mean"}))


@pytest.mark.long
def test_stored_reductions_ignore_moments_cached_without_them(working_directory, monkeypatch):
    monkeypatch.setattr("mtlsim.engine.postprocess.assembly.save_moments", save_task_moments)
    grid = {"p": 4, "seed": 300}
    run_in_process(write_study_file(grid=grid, bounds=False, refined=False))
    assert SAVED_PATHS
    xr.testing.assert_allclose(open_summary("small"), summarise(open_results("small")))
    for path in working_directory.glob("results/small/**/summarise_discrepancy/*.npz"):
        assert any(name.startswith("reduced ") for name in load_moments(path))


SAVED_PATHS = []


def save_task_moments(path, moments):
    SAVED_PATHS.append(path)
    save_moments(path, {name: x for name, x in moments.items() if not name.startswith("reduced ")})


@pytest.mark.long
def test_landmine_report_states_mean_auc_difference(real_data, working_directory, monkeypatch):
    monkeypatch.setattr("mtlsim.report.writer.FIGURES", {})  # other tests draw these
    data = {"model": "file", "path": str(real_data / "landmine.npz"), "standardise": True}
    penalties = {"logspace": [-2, 2, 5]}
    grid = {"n": None, "n_per_task": 40, "lambda": penalties, "gamma": penalties, "seed": 20}
    path = write_study_file(
        data=data | {"shares": [[1, 3]]},
        grid=NO_SYNTHETIC_AXES | grid,
        learners={"own_ridge": "own_ridge"},
        metrics=["auc"],
        bounds=False,
        refined=False,
    )
    run_in_process(path, report=True)

    # Evaluate each half of the test samples at the point with the lowest mean error on the other.
    lssvm = xr.load_dataset("results/small/learners/lssvm.zarr", engine="zarr").squeeze()
    other_half = lssvm.error_by_half.mean("task").roll(test_half=1)
    auc = lssvm.auc_by_half.isel(other_half.argmin(["lam", "gamma"])).mean(["task", "test_half"])
    difference = (auc - open_results("small", "own_ridge").auc.squeeze().mean("task")).values
    actual = reduce_tasks(open_comparison("small")).sel(learner="lssvm", versus="own_ridge")
    assert actual.auc_difference.item() == pytest.approx(difference.mean())
    assert difference.mean() > 3 * sem(difference)
    findings = " ".join((working_directory / "results/small/findings.txt").read_text().split())
    assert (
        f"For the mean over 29 tasks, the AUC of lssvm is {difference.mean():.4f} ± "
        f"{sem(difference):.4f} higher than that of own_ridge."
    ) in findings
