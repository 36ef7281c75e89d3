"""A plan contains only the results that are not stored yet."""

import itertools
import math
import os
import shutil
import time
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mtlsim.engine.work_units import find_missing_subgrids
from mtlsim.measures.subgrid import Subgrid
from mtlsim.study import load_study
from tests.support.studies import (
    GAUSSIAN_DATA,
    ROOT,
    assert_xarray_close,
    compute_study_results,
    load_plan,
    run_in_process,
    run_mtlsim,
    write_study_file,
)

pytestmark = pytest.mark.usefixtures("working_directory")
LAMBDAS = [10 ** (index / 4 - 3) for index in range(25)]


def count_missing_results(**study):
    """Return the number of missing (cell, seed) combinations, by the measure's class name."""
    counts = Counter()
    for work_unit in load_plan(write_study_file(**study)).work_units:
        for measure in work_unit.measures:
            shape = measure.project_subgrid(work_unit.subgrid).shape
            counts[type(measure).__name__] += math.prod(shape)
    return dict(counts)


@pytest.mark.parametrize(
    ("extension", "new_count"),
    [
        ({"lambda": [*LAMBDAS, 0.07]}, 400 // 25),
        ({"gamma": [0.01, 0.1, 1]}, 200),
        ({"beta": [-0.5, 0, 0.8]}, 200),
        ({"seed": 5}, 100),
        ({"p": [6, 12]}, 400),
        ({"lambda": [*LAMBDAS, 0.07], "beta": [0, 0.3, 0.8], "seed": 6}, 26 * 2 * 3 * 6 - 400),
    ],
)
def test_extended_grid_computes_only_new_cells(extension, new_count):
    original = compute_study_results(grid={"lambda": LAMBDAS})
    grid = {"lambda": LAMBDAS} | extension
    counts = count_missing_results(grid=grid)
    assert counts["Errors"] == counts["Bounds"] == counts["SingleTaskMatched"] == new_count
    extended = compute_study_results(grid=grid)
    assert_xarray_close(extended.sel(original.indexes), original)
    assert_xarray_close(extended, compute_study_results("fresh", grid=grid), 1e-8)
    assert not count_missing_results(grid={"lambda": LAMBDAS[::2], "seed": [1, 3]})


def test_new_option_computes_only_its_measures():
    original = compute_study_results(alone=False)
    assert count_missing_results(alone=False, self_tuning=True) == {"SelfTuning": 8}
    counts = count_missing_results(alone=False, bounds={"delta": 0.1})
    assert counts == {"BoundConfidence": 1, "Bounds": 48}
    assert count_missing_results().keys() == {
        "SingleTaskTuned",
        "SingleTaskTunedTheory",
        "SingleTaskMatched",
        "SingleTaskMatchedTheory",
    }
    options = {"bounds": {"rademacher": 4, "delta": 0.1}, "optimal_labels": True}
    work_units = load_plan(write_study_file(**options)).work_units
    assert sum(work_unit.seeded for work_unit in work_units) == 1
    extended = compute_study_results(**options)
    assert_xarray_close(extended.error, original.error)
    assert_xarray_close(extended, compute_study_results("fresh", **options), 1e-8)


def test_moving_parameter_from_grid_to_data_computes_nothing():
    compute_study_results(grid={"mean_norm": 2**0.5})
    parameters = {"p": 12, "beta": 0.8, "mean_norm": 2**0.5}
    assert not count_missing_results(
        data=GAUSSIAN_DATA | parameters, grid=dict.fromkeys(parameters)
    )


def test_package_edit_invalidates_only_measure_with_new_version():
    run_in_process(write_study_file())
    shutil.copytree(ROOT / "mtlsim", "mtlsim")  # the working directory is first on sys.path
    solver_source = Path("mtlsim/lssvm/solver.py")
    solver_source.write_text(solver_source.read_text() + "# A comment.\n")
    assert "To do        report, publish" in run_mtlsim("status", "small.yaml").stdout
    measure_source = Path("mtlsim/measures/single_task_tuned.py")
    measure_source.write_text(measure_source.read_text() + "SingleTaskTuned.version += 1\n")
    assert "compute (error_alone), assemble" in run_mtlsim("status", "small.yaml").stdout


def generate_axis(max_value):
    """Return a strategy for sorted, non-empty tuples of distinct integers up to `max_value`."""
    return st.sets(st.integers(0, max_value), min_size=1).map(sorted).map(tuple)


def list_cells(measure, subgrids):
    projections = map(measure.project_subgrid, subgrids)
    return [cell for projection in projections for cell in itertools.product(*projection)]


@given(data=st.data())
def test_find_missing_subgrids_covers_each_missing_cell_once(data):
    grid = {"p": 8, "n": 40, "beta": 0, "lambda": 1, "gamma": 1, "seed": 1}
    measure_keys = load_study({"data": {"model": "gaussian"}, "grid": grid}).measure_keys
    subgrids = st.builds(Subgrid, *[generate_axis(2)] * 3, generate_axis(4))
    key_sets = st.frozensets(st.sampled_from(sorted(measure_keys.values())), min_size=3)
    full_grid = data.draw(subgrids)
    coverages = data.draw(st.lists(st.tuples(key_sets, subgrids), max_size=4))
    parts = find_missing_subgrids(full_grid, measure_keys, coverages)
    for measure, key in measure_keys.items():
        stored = list_cells(measure, [subgrid for keys, subgrid in coverages if key in keys])
        planned = list_cells(
            measure, [subgrid for subgrid, measures in parts if measure in measures]
        )
        assert sorted(planned) == sorted(set(list_cells(measure, [full_grid])) - set(stored))


@pytest.mark.parametrize("deleted_directories", [[], ["versions"]])
def test_results_are_reused_from_version_or_published_store(deleted_directories):
    grid = {"tasks": [1, 3], "p": [8, 12]}
    original = run_in_process(write_study_file(grid=grid)).load()
    for name in deleted_directories:
        shutil.rmtree(Path("results/small", name))
    assert not count_missing_results(grid=grid)
    new_grid = grid | {"lambda": [0.1, 0.5, 1, 10], "p": [12]}
    assert count_missing_results(grid=new_grid)["Errors"] == 2 * 16
    results = run_in_process(write_study_file(grid=new_grid)).load()
    assert_xarray_close(results.sel(lam=original.lam), original.sel(p=[12]))
    assert_xarray_close(results, compute_study_results("fresh", grid=new_grid), 1e-8)


def test_compute_progress_counts_measure_without_lambda_axis():
    run_in_process(write_study_file(grid={"seed": 3}, self_tuning=False, alone=False))
    assert load_plan(write_study_file(alone=False)).compute_progress() == (36, 48)
    assert load_plan(write_study_file(alone=False, self_tuning=True)).compute_progress() == (0, 48)


def test_setting_key_detects_data_edit_with_equal_size_and_mtime():
    timestamp, keys, grid = int(time.time()), set(), {"p": None, "beta": None, "n": 12}
    for digit in (1, 2):
        rows = (f"{'ab'[i % 2]},{i // 2 % 2},{i}.5,{i * i % 7}.{digit}" for i in range(40))
        Path("t.csv").write_text("\n".join(["task,label,x,z", *rows]))
        os.utime("t.csv", (timestamp, timestamp))
        path = write_study_file(data={"model": "file", "path": "t.csv"}, grid=grid)
        keys.add(load_study(path).settings[0].key)
    assert len(keys) == 2
