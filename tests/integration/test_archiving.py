"""Earlier results are archived when a study changes, and only `mtlsim clean` deletes them."""

import os
from pathlib import Path

import pytest
import xarray as xr

from mtlsim import open_results, open_summary
from mtlsim.engine.postprocess.pipeline import Postprocessing
from mtlsim.store.archive import archive_published_results
from mtlsim.store.versions import list_archived_versions
from tests.support.console_script import run_console_script
from tests.support.studies import (
    assemble_results,
    assert_xarray_close,
    compute_shards,
    compute_study_results,
    load_plan,
    run_in_process,
    run_mtlsim,
    write_study_file,
)

pytestmark = [pytest.mark.usefixtures("working_directory"), pytest.mark.long]
OUTPUT_DIRECTORY = Path("results/small")


def list_archives():
    return list_archived_versions(OUTPUT_DIRECTORY)


def test_version_is_deleted_only_if_successor_contains_it(capsys):
    run_in_process(write_study_file(grid={"seed": 2}))
    expected = run_in_process(write_study_file()).load()
    assert not list_archives()
    for change in ({"grid": {"seed": 3}}, {"bounds": False}, {"data": {"model": "sphere"}}):
        run_in_process(write_study_file(**change))
        assert_xarray_close(open_results(list_archives()[-1]).load(), expected)
        assert str(list_archives()[0]) in capsys.readouterr().err
        assert_xarray_close(run_in_process(write_study_file()).load(), expected)
    assert len(list_archives()) == 1  # the results of the sphere model


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("name", "open_dataset"), [("results", open_results), ("summary", open_summary)]
)
def test_user_appended_variable_is_archived(name, open_dataset):
    run_in_process(write_study_file())
    path = OUTPUT_DIRECTORY / f"{name}.zarr"
    xr.Dataset({"appended": ("lam", [7.0, 8, 9])}).to_zarr(path, mode="a")
    run_in_process(write_study_file())
    assert open_dataset("small").appended.values.tolist() == [7, 8, 9]
    run_in_process(write_study_file(grid={"seed": 6}))
    (archive,) = list_archives()
    assert open_dataset(archive).appended.values.tolist() == [7, 8, 9]
    assert "appended" not in open_dataset("small")
    theory = open_dataset("small").error_theory.load()
    (2 * theory).to_dataset().to_zarr(path, mode="a")
    run_in_process("small.yaml")
    assert_xarray_close(open_dataset("small").error_theory.load(), theory)
    archive, _ = list_archives()
    assert_xarray_close(xr.open_zarr(archive / path.name).error_theory.load(), 2 * theory)


def test_edits_with_equal_size_and_mtime_are_both_archived():
    for text in ("first", "other"):
        run_in_process(write_study_file())
        note_path = OUTPUT_DIRECTORY / "results.zarr/note.txt"
        note_path.write_text(text)
        for path in note_path.parent.rglob("*"):
            os.utime(path, (0, 0))
        archive_published_results(OUTPUT_DIRECTORY)
    notes = {(archive / "results.zarr/note.txt").read_text() for archive in list_archives()}
    assert notes == {"first", "other"}


def test_clean_lists_files_and_requires_confirmation():
    run_in_process(write_study_file(grid={"p": 6}))
    compute_shards(load_plan(write_study_file(grid={"p": 7})))
    run_in_process(write_study_file())
    user_file = OUTPUT_DIRECTORY / "shards/notes.txt"
    user_file.write_text("a user's notes")
    original_paths = set(OUTPUT_DIRECTORY.rglob("*"))
    for options, answer in ((["--dry-run"], "y"), ([], "n"), ([], "")):
        output = run_mtlsim("clean", "small.yaml", *options, stdin_text=answer, check=False).stdout
        assert "Would delete 2 unused files" in output
        assert set(OUTPUT_DIRECTORY.rglob("*")) == original_paths
    run_mtlsim("clean", "small.yaml", stdin_text="y")
    assert len(original_paths - set(OUTPUT_DIRECTORY.rglob("*"))) == 2
    run_mtlsim("clean", "small.yaml", "--versions", "--yes")
    assert not list_archives()
    assert not load_plan(write_study_file(grid={"seed": 3})).work_units
    assert user_file.exists()


def test_clean_keeps_versions_and_staged_chunks_that_unfinished_study_needs():
    def stage_partitions(path):
        compute_shards(plan := load_plan(path))
        postprocessing = Postprocessing(plan)
        postprocessing.assembler.run_tasks(postprocessing.assembly.tasks)
        return postprocessing.assembly.target.staging_directory

    def write_study(**grid):
        return write_study_file(grid=grid, bounds=False, alone=False)

    compute_study_results(grid={"p": 5}, bounds=False, alone=False)
    unused_paths = [load_plan().version_directory, stage_partitions(write_study(p=6))]
    compute_study_results(grid={"p": 7}, bounds=False, alone=False)
    used_paths = [load_plan().version_directory, stage_partitions(write_study(p=8))]
    compute_shards(load_plan(write_study(p=[7, 8, 9])))
    run_console_script("clean", "small.yaml", "--versions", "--yes")
    assert [path.exists() for path in unused_paths + used_paths] == [False, False, True, True]
    assert not load_plan().work_units
    assert assemble_results(load_plan()).error.notnull().all()
