"""Corruption that the quick check misses is detected when it is read, and `verify` repairs it."""

import os
import shutil

import pytest

import mtlsim
from mtlsim.core.errors import CorruptStoreError
from mtlsim.engine.plan import Plan
from mtlsim.engine.postprocess.pipeline import Postprocessing
from mtlsim.store import manifest
from tests.support.partitions import (
    OUTPUT_DIRECTORY,
    build_results,
    flip_bit,
    get_chunk_inodes,
    list_cells,
    list_intermediate_paths,
    make_study,
    plan_study,
    set_partition_size,
)
from tests.support.studies import (
    assemble_results,
    assert_xarray_close,
    compute_shards,
    run_in_process,
)

pytestmark = pytest.mark.usefixtures("working_directory")
STORE_PATH = OUTPUT_DIRECTORY / "results.zarr"
CHUNK_NAME = "error/1.0.0.0.0.1.0"  # p = 6, and seeds 2 and 3


@pytest.fixture(autouse=True)
def small_partitions_and_quick_check(monkeypatch):
    set_partition_size(monkeypatch, 2)
    monkeypatch.setattr(manifest, "QUICK_CHECK_BYTES", 0)  # so only the newest file is read


def corrupt_as_oldest(path):
    flip_bit(path, index=path.stat().st_size - 12)
    os.utime(path, (0, 0))


def describe_units(work_units):
    return [(unit.setting.coordinates["p"], list(unit.subgrid.seeds)) for unit in work_units]


def test_reader_raises_and_verify_recomputes_one_partition(computed_units):
    expected, old_inodes = run_in_process(make_study()).load(), get_chunk_inodes(STORE_PATH)
    corrupt_as_oldest(STORE_PATH / CHUNK_NAME)
    computed_units.clear()
    results = run_in_process(make_study())
    assert_xarray_close(results.sel(p=4).load(), expected.sel(p=4))
    with pytest.raises(CorruptStoreError, match=f"{CHUNK_NAME} .*`mtlsim run --verify`"):
        results.error.load()

    repaired = mtlsim.run(make_study(), 1, report=False, progress=False, verify=True)
    assert_xarray_close(repaired.load(), expected)
    assert describe_units(computed_units) == [(6, [2, 3])]
    inodes = get_chunk_inodes(STORE_PATH)
    names = [name for name in inodes if name.startswith(("error", "score"))]
    assert [name for name in names if inodes[name] != old_inodes[name]] == [CHUNK_NAME]
    assert plan_study(make_study(), verify=True).has_published_stores


@pytest.mark.parametrize("seeds", [5, [1, 2, 3, 4]], ids=["linked", "copied"])
def test_run_repairs_corrupt_chunk_that_it_reads(computed_units, seeds):
    expected = build_results(make_study({"seed": seeds}, name="reference"))
    build_results(make_study())
    corrupt_as_oldest(plan_study(make_study()).version_directory / "results.zarr" / CHUNK_NAME)
    computed_units.clear()
    assert_xarray_close(run_in_process(make_study({"seed": seeds})).load(), expected)
    assert describe_units(computed_units) == [(4, [4]), (6, [4]), (6, [2, 3])]
    assert not list_intermediate_paths()


def test_run_repairs_corrupt_shard_that_it_reads(computed_units):
    expected = build_results(make_study(name="reference"))
    compute_shards(plan := plan_study(make_study()))
    corrupt_as_oldest(next(OUTPUT_DIRECTORY.glob(f"shards/*/{plan.study.settings[1].key}.seeds*")))
    assert not plan_study(make_study()).work_units
    computed_units.clear()
    assert_xarray_close(run_in_process(make_study()).load(), expected)
    assert describe_units(computed_units) == [(6, [0, 1, 2, 3])]
    assert not list_intermediate_paths()


@pytest.mark.parametrize("file_name", [".contents.json", ".manifest.json", "error/zarr.json"])
def test_corrupt_metadata_is_restored_from_published_copy(file_name):
    expected = build_results(make_study({"seed": 3}, name="reference"))
    build_results(make_study())
    store_path = plan_study(make_study()).version_directory / "results.zarr"
    shutil.copytree(store_path, STORE_PATH)
    flip_bit(store_path / file_name, mask=1)
    plan = plan_study(make_study({"seed": 3}))
    assert not plan.work_units
    assert_xarray_close(assemble_results(plan), expected)
    assert "assemble" in plan_study(make_study()).pending_stages


def test_store_with_any_corrupt_index_byte_is_not_reused():
    build_results(make_study())
    index_path = plan_study(make_study()).version_directory / "results.zarr/.contents.json"
    content, study = index_path.read_bytes(), plan_study(make_study({"seed": 5})).study
    cell_count = len(list_cells(plan_study(make_study({"seed": 5}, name="new")).work_units))
    for index in range(len(content)):
        index_path.write_bytes(content)
        flip_bit(index_path, index, mask=1)
        postprocessing = Postprocessing(plan := Plan(study))
        assert len(list_cells(plan.work_units)) == cell_count
        assert not postprocessing.assembly.links
