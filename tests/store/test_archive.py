"""Edited files and superseded stores are archived in versions/ before a run replaces them."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from mtlsim.store import archive, publishing, versions
from mtlsim.store.manifest import Manifest
from tests.support.published_files import (
    MEASURE_SOURCE_TEMPLATE,
    OUTPUT_DIRECTORY,
    find_files_containing,
    set_mtimes,
    write_single_cell_study,
)
from tests.support.studies import (
    load_plan,
    run_in_process,
    run_mtlsim,
)

pytestmark = pytest.mark.usefixtures("working_directory")


def test_list_archived_versions_ignores_mtimes():
    digests = []
    for seed in ([0], [1], [2]):
        run_in_process(write_single_cell_study(seed))
        digests.append(load_plan().study.digest)
    for timestamps in ((1, 2), (2, 1)):
        for digest, timestamp in zip(digests, timestamps, strict=False):
            set_mtimes(OUTPUT_DIRECTORY / "versions" / digest, timestamp)
        archived = versions.list_archived_versions(OUTPUT_DIRECTORY)
        assert [path.name for path in archived] == digests[1::-1]


def test_run_archives_edited_files_once_and_reports_them(capsys):
    run_in_process(write_single_cell_study(), report=True)
    figure, table = (next(OUTPUT_DIRECTORY.glob(f"{name}/*")) for name in ("figures", "tables"))
    paths = [OUTPUT_DIRECTORY / name for name in ("summary.csv", "report.html", "findings.txt")]
    originals = {path: path.read_bytes() for path in [*paths, figure, table]}
    for path, content in originals.items():
        path.write_bytes(b"MY-EDIT" + content[7:])
    run_in_process(write_single_cell_study(), report=True)
    (archived,) = versions.list_archived_versions(OUTPUT_DIRECTORY)
    assert f"summary.csv, tables/{table.name}: {archived}\n" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in originals} == originals

    run_in_process(write_single_cell_study(seed=3))
    assert versions.list_archived_versions(OUTPUT_DIRECTORY) == [archived]
    expected = sorted(archived / path.relative_to(OUTPUT_DIRECTORY) for path in originals)
    assert find_files_containing("MY-EDIT") == expected

    # The user's own file, at a path that the next version publishes.
    figure.write_text("MY-FIGURE")
    publishing.publish_version(OUTPUT_DIRECTORY, load_plan().study.digest)
    assert figure.read_text() == "MY-FIGURE"
    incoming = Manifest("", {f"figures/{figure.name}": [0, 0]})
    archive.archive_published_results(OUTPUT_DIRECTORY, incoming)
    assert len(find_files_containing("MY-FIGURE", OUTPUT_DIRECTORY / "versions")) == 1


def test_run_archives_edited_table_without_published_manifest():
    run_in_process(write_single_cell_study())
    (OUTPUT_DIRECTORY / ".published.json").unlink()
    (OUTPUT_DIRECTORY / "summary.csv").write_text("MY-EDIT")
    run_in_process(write_single_cell_study())
    (copy,) = find_files_containing("MY-EDIT")
    assert copy.parent.parent == OUTPUT_DIRECTORY / "versions"


@pytest.mark.long
def test_snakemake_archives_edited_files_and_prints_path():
    run_in_process(write_single_cell_study(), report=True)
    for name in ("summary.csv", "findings.txt"):
        (OUTPUT_DIRECTORY / name).write_text("MY-EDIT")
    stdout = run_mtlsim("run", write_single_cell_study(seed=3)).stdout
    findings, table = find_files_containing("MY-EDIT")
    assert findings.parent == table.parent
    assert f"your edits to findings.txt, summary.csv: {table.parent}\n" in stdout


@pytest.mark.parametrize(
    "store", [pytest.param("norms.zarr", marks=pytest.mark.long), "custom/norms"]
)
@pytest.mark.long
def test_store_of_user_measure_is_archived_and_reused(store):
    Path("norms.py").write_text(MEASURE_SOURCE_TEMPLATE.format(store=store))
    run_in_process(write_single_cell_study(measures=["norms:Norms"]))
    expected = xr.open_zarr(OUTPUT_DIRECTORY / store).weight_norm.values
    assert (expected > 0).all()
    run_in_process(write_single_cell_study())
    assert not (OUTPUT_DIRECTORY / store).exists()
    (archived,) = versions.list_archived_versions(OUTPUT_DIRECTORY)
    np.testing.assert_array_equal(xr.open_zarr(archived / store).weight_norm, expected)

    assert not load_plan(write_single_cell_study(seed=[1], measures=["norms:Norms"])).work_units
    run_in_process("small.yaml")
    reused = xr.open_zarr(OUTPUT_DIRECTORY / store).weight_norm
    np.testing.assert_array_equal(reused, expected[..., 1:, :])
