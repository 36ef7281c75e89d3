"""Jobs, targets and readers in an unusual order never publish or lose a wrong part of a study."""

import errno
import json
import os
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from mtlsim.cli.inspection_commands import show_status
from mtlsim.core.errors import CorruptStoreError, InputError, MtlsimError
from mtlsim.engine.disk_space import estimate_disk_bytes
from mtlsim.engine.local_executor import LocalExecutor
from mtlsim.engine.postprocess.pipeline import Postprocessing
from mtlsim.store import manifest, publishing
from mtlsim.store.result_reader import ResultReader
from mtlsim.store.stored_measure import describe_measures
from tests.support.partitions import (
    OUTPUT_DIRECTORY,
    build_results,
    flip_bit,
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

pytestmark = [pytest.mark.usefixtures("working_directory"), pytest.mark.long]


@pytest.fixture
def without_hard_links(monkeypatch):
    def reject_link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", reject_link)


def run_stages(study, *stages):
    Postprocessing(plan_study(study)).run_stages(stages, LocalExecutor())


def corrupt_first_chunk(study):
    flip_bit(min((plan_study(study).version_directory / "results.zarr/error").glob("0.*")))


def test_stage_is_refused_before_its_dependency():
    build_results(study := make_study(bounds=True))
    with pytest.raises(MtlsimError, match="summarise needs the stage summarise_tightness"):
        run_stages(study, "summarise_discrepancy", "summarise")
    assert "summarise" in plan_study(study).pending_stages


def test_run_removes_table_of_another_study_state():
    run_in_process(make_study())
    build_results(other := make_study({"seed": [7]}, bounds=True))
    run_stages(other, "summarise_tightness")
    digest = plan_study(other).study.digest
    publishing.publish_stage_outputs(OUTPUT_DIRECTORY, digest, "summarise_tightness")
    assert (OUTPUT_DIRECTORY / "tightness.csv").exists()
    run_in_process(make_study())
    assert not (OUTPUT_DIRECTORY / "tightness.csv").exists()


def test_partial_read_finds_results_that_moved_to_a_store():
    compute_shards(plan := plan_study(make_study()))
    study, reader = plan.study, ResultReader(OUTPUT_DIRECTORY)
    expected = assemble_results(plan).error.isel(p=0).values.ravel()
    measures = [
        m for m in describe_measures(study.measure_keys, study.target_type).values() if m.seeded
    ]
    stored = reader.read_results(study.settings[0].key, 2, measures, study.subgrid, True)
    assert stored.arrays[measures[0].key]["error"].ravel().tolist() == expected.tolist()


def test_upgrade_repairs_corrupt_chunk_from_legacy_shards(monkeypatch):
    set_partition_size(monkeypatch, 2)
    compute_shards(plan := plan_study(make_study()))
    shards = {path.name: path.read_bytes() for path in OUTPUT_DIRECTORY.glob("shards/*/*")}
    expected = assemble_results(plan)
    for name, content in shards.items():
        (OUTPUT_DIRECTORY / "shards" / name).write_bytes(content)
    corrupt_first_chunk(make_study())
    monkeypatch.setattr(manifest, "QUICK_CHECK_BYTES", -1)
    monkeypatch.setattr("mtlsim.study.study.__version__", "next")
    plan = plan_study(make_study())
    assert not plan.work_units
    assert_xarray_close(assemble_results(plan), expected)
    assert not list(OUTPUT_DIRECTORY.glob("shards/*"))


@pytest.mark.usefixtures("without_hard_links")
def test_corrupt_chunk_is_not_copied_to_new_version(monkeypatch):
    set_partition_size(monkeypatch, 2)
    build_results(make_study())
    corrupt_first_chunk(make_study())
    monkeypatch.setattr(manifest, "QUICK_CHECK_BYTES", -1)
    with pytest.raises(CorruptStoreError, match="--verify"):
        build_results(larger := make_study({"seed": 6}))
    assert "assemble" in plan_study(larger).pending_stages


@pytest.mark.usefixtures("without_hard_links")
def test_disk_check_counts_copies_without_hard_links(monkeypatch):
    free_bytes = estimate_disk_bytes(Postprocessing(plan_study(make_study())), slot_count=1)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free_bytes))
    with pytest.raises(InputError, match="more disk space"):
        run_in_process(make_study())


def test_status_names_corrupt_file_and_not_own_version_as_earlier(capsys):
    build_results(study := make_study())
    Path("small.yaml").write_text(json.dumps(study))
    show_status(Path("small.yaml"))
    assert not re.search("Kept|Corrupt", capsys.readouterr().out)
    corrupt_first_chunk(study)
    show_status(Path("small.yaml"))
    assert re.search(r"Corrupt .*results.zarr/error/0\.", capsys.readouterr().out)
    run_in_process(study)
    assert re.search(r"results.zarr/error/0\.\S+ is missing or corrupt", capsys.readouterr().err)
