"""The contents of the stores: their layout, and their values against independent references."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from mtlsim import bounds, open_results, open_summary, replay, run, summarise
from mtlsim.core.errors import InputError
from mtlsim.data.gaussian import Gaussian
from mtlsim.engine import cost_model, shard_builder, work_units
from mtlsim.measures import MEASURES
from mtlsim.problem.targets import BINARY
from mtlsim.store import partitioning
from tests.support.oracles import (
    compute_gaussian_class_errors,
    load_reference_cases,
    solve_dual_system,
)
from tests.support.studies import (
    DEFAULT_GRID,
    assert_xarray_close,
    compute_shards,
    compute_study_results,
    get_shard_mtimes,
    load_plan,
    run_in_process,
    run_subprocess,
    write_study_file,
)

pytestmark = pytest.mark.usefixtures("working_directory")
CELL_DIMS = ("p", "n", "beta", "lam", "gamma")
ALL_OPTIONS = {"bounds": {"rademacher": 8}, "optimal_labels": True, "self_tuning": True}


def test_stores_have_documented_names_dimensions_and_attributes():
    run_in_process(
        write_study_file(
            grid={"n": None, "n_over_p": 8, "p": [10, 12, 14], "seed": 2}, **ALL_OPTIONS
        )
    )
    results, summary = open_results("small"), open_summary("results/small")
    cell_dims = ("p", "n_over_p", "beta", "lam", "gamma")
    assert results.error.dims == (*cell_dims, "seed", "task")
    assert results.score_std.dims == (*cell_dims, "seed", "task", "label")
    assert results.score_mean_theory.dims == (*cell_dims, "task", "label")
    assert results.bound_value.dims == (*cell_dims, "seed", "bound")
    assert results.bounded_error.dims == (*cell_dims, "seed")
    assert results.n_samples.dims == ("p", "n_over_p", "task", "label")
    assert summary.discrepancy_z.dims == (*cell_dims, "task")
    assert summary.regret.dims == ("p", "n_over_p", "beta", "gamma", "task")
    assert summary.tightness.dims == (*cell_dims, "bound")
    assert results.label.values.tolist() == [1, -1]
    assert tuple(results.bound.values) == bounds.BOUNDS
    measures = [measure for measure in MEASURES if measure.supports_data(BINARY, has_theory=True)]
    declared = {name for measure in measures for name in measure.variables}
    assert set(results) == declared - {"data_checksum"} | {
        "n_samples",
        "n_features",
    }
    summaries = {name for measure in measures for name in measure.summaries}
    assert set(summary) > summaries - {"error_selected_mean"}  # which replaces a missing theory
    assert {"error_optimal_mean", "rademacher_mcse", "slack_mean", "error_theory"} < set(summary)
    assert all(values.dtype == np.float64 for values in results.values())
    for dataset in (results, summary):
        assert dataset.coords["n"].values.tolist() == [[80], [96], [112]]
        assert all(variable.attrs["long_name"] for variable in dataset.variables.values())
        assert dataset.attrs["format_version"] == 2
        assert json.loads(dataset.attrs["study"])["grid"]["lambda"] == [0.1, 1, 10]
        assert json.loads(dataset.attrs["versions"])["numpy"] == np.__version__


@pytest.mark.long
def test_xarray_opens_stores_without_mtlsim_or_warnings():
    run_in_process(write_study_file(bounds=False, alone=False))
    script = (
        "import sys, xarray as xr\n"
        "for name in ('results', 'summary'):\n"
        "    data = xr.open_zarr(f'results/small/{name}.zarr').sel(beta=0.8, lam=0.1).load()\n"
        "    assert 'bound' not in data.dims and not any('bound' in v for v in data)\n"
        "assert 'mtlsim' not in sys.modules"
    )
    run_subprocess(sys.executable, "-W", "error", "-c", script)


@pytest.mark.parametrize("threshold", ["midpoint", "zero"])
def test_stored_cell_equals_dual_solution_on_replayed_data(threshold):
    coordinates = {"beta": 0.8, "lam": 10, "gamma": 0.01, "seed": 3}
    cell = compute_study_results(threshold=threshold).sel(coordinates).squeeze()
    replayed = replay("small.yaml", **coordinates)
    w, b = solve_dual_system(replayed.X, replayed.y, replayed.task, 10, 0.01)
    np.testing.assert_allclose(replayed.weights, w, atol=1e-11)
    population = Gaussian(model="gaussian", p=12, beta=0.8).build_source(()).compute_population()
    mean = np.matvec(population.means[0], w[:, :4]) + b[:, None]
    std = np.linalg.norm(w, axis=1, keepdims=True) * [1, 1]
    expected_threshold = cell.score_mean_theory.mean("label").values * (threshold == "midpoint")
    errors = compute_gaussian_class_errors(mean, std, expected_threshold)
    counts = cell.n_samples.values.astype(int)
    np.testing.assert_allclose(replayed.intercepts, b, atol=1e-11)
    np.testing.assert_allclose(cell.score_mean, mean)
    np.testing.assert_allclose(cell.score_std, std)
    np.testing.assert_allclose(cell.error, errors.mean(axis=1))
    np.testing.assert_allclose(
        cell.bounded_error, np.mean((errors * counts).sum(1) / counts.sum(1))
    )
    problem = replayed.X, replayed.y, replayed.task, w, b - expected_threshold
    overlaps = bounds.gaussian_overlaps(population, counts)
    reported_bounds = bounds.five_bounds(*problem, population=overlaps).values()
    np.testing.assert_allclose(cell.bound_value, [bound.value for bound in reported_bounds])
    np.testing.assert_allclose(cell.bound_margin, [bound.margin for bound in reported_bounds])
    corrected_bounds = bounds.five_bounds(*problem, population=overlaps, delta=0.01).values()
    np.testing.assert_allclose(cell.bound_best, min(bound.value for bound in corrected_bounds))
    with pytest.raises(InputError, match="lam = 3 is not on the grid"):
        replay("small.yaml", **coordinates | {"lam": 3})


@pytest.mark.parametrize("lam_values", [[10], [0.1, 1, 10, 100]], ids=["joint", "spectral"])
def test_matched_baseline_equals_lssvm_without_other_tasks_samples(lam_values):
    coordinates = {"beta": 0.8, "lam": 10, "gamma": 1, "seed": 3}
    cell = (
        compute_study_results(grid={"lambda": lam_values}, threshold="zero")
        .sel(coordinates)
        .squeeze()
    )
    replayed = replay("small.yaml", **coordinates)
    means = Gaussian(model="gaussian", p=12, beta=0.8).compute_class_means(())[0]
    for task in (0, 1):
        # Samples that are all zeros do not affect any weight.
        X = replayed.X * (replayed.task == task)[:, None]
        w, b = (part[task] for part in solve_dual_system(X, replayed.y, replayed.task, 10, 1))
        errors = compute_gaussian_class_errors(
            means[task] @ w[:4] + b, np.linalg.norm(w), np.zeros(())
        )
        np.testing.assert_allclose(cell.error_matched[task], errors.mean())


@pytest.mark.parametrize("sampler", ["dense", "implicit"])
@pytest.mark.long
def test_matched_baseline_agrees_with_theory(sampler):
    grid = {"p": 100, "n": 500, "beta": 0.8, "gamma": 1, "seed": 30}
    results = compute_study_results(grid=grid, sampler=sampler, bounds=False)
    assert abs(results.error_matched.mean("seed") - results.error_matched_theory).max() < 0.01


@pytest.mark.parametrize(
    "data",
    [
        {"model": "gaussian", "shares": [[3, 5], [1, 1]]},
        {"model": "gaussian", "tasks": 3},
        {"model": "student", "toeplitz": [[0.5, 0], [-0.3, 0.2]]},
    ],
)
@pytest.mark.long
def test_cell_is_independent_of_other_grid_values(data):
    full_grid = {
        "p": [12, 70],
        "n": [60, 300],
        "beta": {"linspace": [-1, 1, 11]},
        "lambda": {"logspace": [-3, 3, 7]},
        "gamma": [1e-3, 1e3],
    }
    options = {"data": data, "bounds": {"rademacher": 4}, "optimal_labels": True}
    full_results = compute_study_results("full", grid=full_grid, **options)
    for p, n, lam, gamma in [(70, 300, 10, 1e3), (70, 60, 1e-3, 1e-3)]:
        grid = {"p": p, "n": n, "beta": 0.4, "lambda": lam, "gamma": gamma, "seed": [2]}
        cell_results = compute_study_results("cell", grid=grid, **options)
        selected = full_results.sel({dim: cell_results[dim] for dim in (*CELL_DIMS, "seed")})
        # These use float32, and have a documented accuracy of 1e-6.
        bounds = [name for name in cell_results if name.startswith(("bound_", "slack"))]
        assert_xarray_close(selected[bounds], cell_results[bounds], 1e-6)
        assert_xarray_close(selected.drop_vars(bounds), cell_results.drop_vars(bounds), 1e-8)


@pytest.mark.long
def test_values_do_not_depend_on_cores_threads_shards_or_chunks(monkeypatch):
    grid = {"p": [8, 12], "tasks": [1, 3], "seed": [0, 1, 2, 3, 4, 9, 11, 12]}
    compute_shards(load_plan(write_study_file("unsplit", grid=grid)))
    unsplit_shard_count = len(get_shard_mtimes("unsplit"))
    run_in_process("unsplit.yaml")
    monkeypatch.setattr(shard_builder, "MAX_SHARD_BYTES", 8000)
    monkeypatch.setattr(work_units, "_SEED_BATCH_FLOATS", 4000)
    monkeypatch.setattr(cost_model, "_WORK_UNIT_OVERHEAD_SECONDS", 0.3)
    seed_bytes = partitioning.compute_seed_bytes(load_plan("unsplit.yaml").study)
    monkeypatch.setattr(partitioning, "MAX_PARTITION_BYTES", 3 * seed_bytes)
    compute_shards(load_plan(write_study_file("split1", grid=grid)))
    assert len(get_shard_mtimes("split1")) > 2 * unsplit_shard_count
    for cores in (1, 2):
        split = run(write_study_file(f"split{cores}", grid=grid), cores, report=False)
        assert split.error.encoding["preferred_chunks"]["seed"] == 3
        assert_xarray_close(split.load(), open_results("unsplit").load(), 1e-11)
        xr.testing.assert_allclose(
            open_summary(f"split{cores}"), open_summary("unsplit"), atol=1e-9
        )


def test_small_feature_scale_loses_no_precision_to_mean_label():
    def compute_errors(name, scale, gamma):
        data = {
            "model": "gaussian",
            "shares": [[3, 1]] * 2,
            "variance": scale**2,
            "mean_norm": 2 * scale,
        }
        results = compute_study_results(name, data=data, grid={"gamma": gamma})
        return results[["error", "error_theory", "error_alone"]].isel(gamma=0, drop=True)

    assert_xarray_close(
        compute_errors("tiny", 1e-6, 1e-8), compute_errors("moderate", 1e-1, 1e-8), 1e-6
    )


def test_absent_tasks_are_nan():
    run_in_process(write_study_file(grid={"tasks": [1, 3], "n": None, "n_per_task": 30}))
    results, summary = open_results("small"), open_summary("small")
    absent = results.task >= results.tasks
    for values in (
        results.error,
        results.error_theory,
        results.n_samples,
        summary.lam_best,
        summary.regret,
    ):
        assert (values.isnull() == absent).all()
    assert (summary.n_seeds == 4 * ~absent).all()
    assert results.n.values.tolist() == [[30, 90]]
    assert len(Path("results/small/summary.csv").read_text().splitlines()) == 1 + 12 * (1 + 3)


def test_scalar_data_parameter_can_be_axis():
    grid = {"mean_norm": [1, 3], "variance": [1, 4], "beta": None}
    results = compute_study_results(data={"model": "gaussian", "beta": 0.3}, grid=grid)
    assert results.error.dims == ("p", "n", "mean_norm", "variance", "lam", "gamma", "seed", "task")
    fixed = {"model": "gaussian", "beta": 0.3, "mean_norm": 3, "variance": 4}
    assert_xarray_close(
        results.sel(mean_norm=3, variance=4, drop=True),
        compute_study_results("fixed", data=fixed, grid={"beta": None}),
    )


def test_bound_terms_and_slack_components_sum_to_totals():
    results = compute_study_results(grid={"tasks": [1, 2, 5], "n": 400}, bounds={"rademacher": 32})
    total = results.bound_loss + results.bound_complexity + results.bound_confidence
    xr.testing.assert_allclose(total, results.bound_value)
    xr.testing.assert_allclose(
        results.slack.sum("part"), results.bound_value - results.bounded_error
    )
    complexity = results.bound_complexity * results.bound_margin
    assert (results.rademacher < complexity + 4 * results.rademacher_se).all()
    assert (results.bound_value.where(results.bound_vacuity >= 1, 1) >= 1).all()


def test_fig2_matches_reference_simulation():
    cases = load_reference_cases("fig2")
    grid = {
        "p": 256,
        "n": 1152,
        "beta": 0.5,
        "lambda": [case["lam"] for case in cases],
        "gamma": 1e-3,
        "seed": 80,
    }
    summary = summarise(
        compute_study_results(data={"model": "gaussian", "shares": [[8, 8], [1, 1]]}, grid=grid)
    ).squeeze()
    expected = {name: np.array([case[name] for case in cases]) for name in cases[0]}
    np.testing.assert_allclose(summary.error_theory, expected["error_theory"], rtol=1e-7)
    assert (
        abs(summary.error_mean - expected["error"])
        < 3.5 * np.hypot(summary.error_mcse, expected["error_mcse"])
    ).all()
    assert summary.lam_best.values.tolist() == [1, 0.1]
    np.testing.assert_allclose(
        summary.bound_mean.sel(lam=0.1), [1.018, 1.225, 1.264, 1.053, 1.106], atol=0.005
    )


@pytest.mark.parametrize(
    ("task_count", "task_size", "beta", "lam", "expected"),
    [
        (2, 1024, 0.9, 10, [0.025, 0.348, 0.396, 0.433, 0.315, 0.370]),
        (1, 256, 0, 1000, [0.024, 0.569, 0.797, 0.855, 0.569, 0.659]),
        (8, 256, 0.99, 1000, [0.024, 0.502, 0.477, 0.517, 0.396, 0.454]),
        (8, 256, 0, 0.01, [0.025, 0.494, 0.743, 0.649, 0.662, 0.596]),
    ],
)
def test_mean_bounds_match_reference_values(task_count, task_size, beta, lam, expected):
    grid = DEFAULT_GRID | {
        "p": 16,
        "n": task_count * task_size,
        "beta": beta,
        "lambda": lam,
        "gamma": 1e-3,
        "seed": 150,
    }
    summary = summarise(
        compute_study_results(data={"model": "gaussian", "tasks": task_count}, grid=grid)
    ).squeeze()
    np.testing.assert_allclose(
        [summary.bounded_error_mean, *summary.bound_mean], expected, atol=0.005
    )


def test_slack_components_match_reference_values():
    grid = {"p": 256, "n": 1152, "beta": 0.5, "lambda": 0.3, "gamma": 1e-3, "seed": 20}
    data = {"model": "gaussian", "shares": [[8, 8], [1, 1]]}
    summary = summarise(compute_study_results(data=data, grid=grid, bounds={"rademacher": True}))
    parts = summary.slack_mean.sel(bound="hs_population").squeeze()
    assert (abs(parts - [0.44, 0.48, 0.003, 0.086]) < [0.02, 0.02, 0.002, 0.001]).all()


def test_optimal_labels_and_self_tuning_exploit_anticorrelated_source():
    grid = {"p": 60, "n": 400, "beta": -0.95, "lambda": [0.01, 1, 100], "gamma": 0.01, "seed": 12}
    data = {"model": "gaussian", "shares": [[9, 9], [1, 1]]}
    summary = (
        summarise(compute_study_results(data=data, grid=grid, **ALL_OPTIONS)).sel(task=1).squeeze()
    )
    assert abs(summary.error_optimal_mean - summary.error_optimal_theory).max() < 0.01
    assert summary.error_optimal_mean.min() < summary.error_mean.min() - 0.01
    assert summary.error_tuned_mean < summary.error_hindsight_mean
