"""The stores are standard zarr, and those of every released format still open."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorstore
import xarray as xr

from mtlsim import open_results, open_summary, replay
from mtlsim.store.versions import list_archived_versions
from tests.support.findings import build_findings
from tests.support.partitions import build_results, list_cells, plan_study
from tests.support.studies import (
    assert_xarray_close,
    run_in_process,
    run_snakemake,
    write_study_file,
)

pytestmark = [
    pytest.mark.usefixtures("working_directory"),
    pytest.mark.filterwarnings("ignore:Consolidated"),
]
STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("version", [1, 2])
def test_released_format_opens_with_all_variables(version):
    shutil.unpack_archive(STORED_DIRECTORY / f"format-{version}.zip", "old")
    results, summary = open_results("old").load(), open_summary("old").load()
    assert results.attrs["format_version"] == version
    for name, dataset in (("results", results), ("summary", summary)):
        assert set(dataset.variables) == {path.name for path in Path(f"old/{name}.zarr").glob("*/")}
    assert all(np.isfinite(values).all() for values in results.values())
    xr.testing.assert_allclose(summary.error_mean, results.error.mean("seed"))
    table = pd.read_csv("old/summary.csv")
    np.testing.assert_array_equal(summary.error_mean.values.ravel(), table.error_mean)
    assert "agreement" in build_findings(summary)
    open_results("old").isel(lam=0).to_zarr("part.zarr")
    assert_xarray_close(xr.open_zarr("part.zarr").error.load(), results.error.isel(lam=0))


@pytest.mark.long
def test_upgrade_archives_format_1_store_and_reproduces_its_values():
    shutil.unpack_archive(STORED_DIRECTORY / "format-1.zip", "results/old")
    old = open_results("old").load()
    Path("old.yaml").write_text(json.dumps(json.loads(old.attrs["study"]) | {"name": "old"}))
    Path("results/old/stale.png").touch()
    Path("results/old/.report.json").write_text('{"digest": "", "files": {"stale.png": [0, 0]}}')
    stdout = run_snakemake("old.yaml").stdout
    (archived,) = list_archived_versions(Path("results/old"))
    assert str(archived) in stdout
    assert list(Path().rglob("stale.png")) == [archived / "stale.png"]
    assert_xarray_close(open_results(archived).load(), old)
    # The self-tuning estimator may change between versions.
    names = [name for name in old if "tuned" not in name]
    assert_xarray_close(open_results("old")[names].load(), old[names], 1e-8)


@pytest.mark.long
def test_selection_round_trips_and_tensorstore_reads_store():
    run_in_process(write_study_file(grid={"seed": 2}))
    results = run_in_process(write_study_file())
    for index, store in enumerate(("results", "summary")):
        selection = xr.open_zarr(f"results/small/{store}.zarr").sel(lam=[0.1, 10], task=1)
        selection.to_zarr(f"{index}.zarr")
        assert_xarray_close(xr.open_zarr(f"{index}.zarr").load(), selection.load())
    kvstore = {"driver": "file", "path": "results/small/results.zarr/error"}
    error = tensorstore.open({"driver": "zarr3", "kvstore": kvstore}).result()
    assert error.domain.labels == results.error.dims
    np.testing.assert_array_equal(error.read().result(), results.error)


def test_store_records_date_and_code_hash_but_no_absolute_path(working_directory, tmp_path_factory):
    source = (
        "def draw(rng, task, label, count, shift):\n    return rng.normal(label, 1, (count, 3))"
    )
    Path("models").mkdir()
    Path("models/recorded.py").write_text(source)
    data = {"model": "recorded:draw", "shift": str(working_directory / "models/recorded.py")}
    study = write_study_file(data=data, grid={"p": None, "beta": None}, bounds=False).rename(
        "models/s.yaml"
    )
    results = run_in_process(study).load()
    assert json.loads(results.attrs["user_code"]) == {
        "recorded": f"sha256:{hashlib.sha256(source.encode()).hexdigest()}"
    }
    assert abs(pd.Timestamp(results.attrs["created"]) - pd.Timestamp.now("UTC")).days == 0
    for path in Path("results").rglob("*"):
        assert not path.is_file() or str(working_directory).encode() not in path.read_bytes()
    moved = shutil.copytree(working_directory, tmp_path_factory.mktemp("elsewhere") / "project")
    cell = {"lam": 1, "gamma": 1, "seed": 2}
    replayed = replay(moved / "results/small", **cell)
    np.testing.assert_allclose(replayed.error, results.error.sel(cell).squeeze())


@pytest.mark.parametrize("deleted_name", ["shards", "results.zarr"])
def test_results_of_earlier_release_are_reused(deleted_name):
    """The archive has the store of release 0.3.4, and its shards, which are in one directory."""
    shutil.unpack_archive(STORED_DIRECTORY / "release-0.3.4.zip", "results/old")
    old = open_results("old").load()
    shutil.rmtree(Path("results/old", deleted_name))
    grid = {"p": [6, 8], "n": 48, "beta": [0, 0.6], "lambda": [0.1, 10], "gamma": 1, "seed": 4}
    study = {"name": "old", "data": {"model": "gaussian"}, "grid": grid}
    work_units = plan_study(study).work_units
    assert {cell[-1] for cell in list_cells([unit for unit in work_units if unit.seeded])} == {3}
    seedless = {
        measure.title for unit in work_units if not unit.seeded for measure in unit.measures
    }
    assert seedless == {"error_bayes"}  # which that release did not record
    results = build_results(study)
    assert_xarray_close(results.sel(seed=old.seed).drop_vars("error_bayes"), old)
    assert_xarray_close(results, build_results(study | {"name": "new"}), 1e-8)
    assert not list(Path("results/old").rglob("*.shard"))
