"""Recovery from corrupt files, full disks and interrupted or repeated jobs."""

import errno
import fcntl
import itertools
import os
import random
import shutil
import sys
from pathlib import Path

import cloudpickle
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from mtlsim import open_results, open_summary, summarise
from mtlsim.core.errors import CorruptStoreError, MtlsimError, RunSupersededError
from mtlsim.core.tasks import SERIAL_RUNNER
from mtlsim.data import file as file_model
from mtlsim.engine import computation
from mtlsim.engine.postprocess import stages, version
from mtlsim.engine.postprocess.pipeline import Postprocessing
from mtlsim.store import archive, publishing, temporary_directories, versions
from mtlsim.store.writer import StoreWriter
from mtlsim.workflow.job_actions import run_job
from mtlsim.workflow.jobs import plan_jobs
from tests.support.partitions import flip_bit
from tests.support.studies import (
    assert_xarray_close,
    compute_shards,
    compute_study_results,
    get_shard_mtimes,
    load_plan,
    run_in_process,
    run_mtlsim,
    run_subprocess,
    write_study_file,
)

pytestmark = [pytest.mark.usefixtures("working_directory"), pytest.mark.long]
OUTPUT_DIRECTORY = Path("results/small")
FILE_STUDY = {"data": {"model": "file", "path": "t.csv"}, "grid": {"p": None, "beta": None}}


def write_job_files(path):
    """Write one job file for each rule of the study at `path`, and return the paths by name."""
    files = {}
    for job in plan_jobs(Postprocessing(load_plan(path)), 1, is_queued=False):
        name = job.name if job.directory_name == "postprocess" else job.directory_name
        files[name] = Path(f"{name}.job")
        files[name].write_bytes(cloudpickle.dumps(job))
    return files


def write_table(seed=0):
    frame = pd.DataFrame(np.random.default_rng(seed).normal(size=(200, 4)))
    frame.assign(task=["a", "b"] * 100, label=np.repeat([0, 1], 100)).to_csv("t.csv", index=False)


CORRUPTIONS = pytest.mark.parametrize(
    "corrupt_file",
    [Path.unlink, flip_bit, lambda path: os.truncate(path, 20)],
    ids=["missing", "flipped", "truncated"],
)


@CORRUPTIONS
@pytest.mark.parametrize("shard_kind", ["seeds", "theory"])
def test_run_recomputes_corrupt_shard(corrupt_file, shard_kind):
    compute_shards(load_plan(write_study_file()))
    old_mtimes = get_shard_mtimes()
    shard_path = next(OUTPUT_DIRECTORY.glob(f"shards/*/*.{shard_kind}*"))
    corrupt_file(shard_path)
    compute_shards(load_plan())
    assert {name for name, mtime in get_shard_mtimes().items() if old_mtimes[name] != mtime} == {
        shard_path.name
    }
    assert_xarray_close(compute_study_results(), compute_study_results("reference"))


def test_checksums_detect_flipped_bit_in_shard_and_chunk():
    run_in_process(write_study_file())
    compute_shards(load_plan(write_study_file("unassembled")))
    shard, chunk = (
        next(Path("results/unassembled").glob("shards/*/*.seeds*")),
        next(OUTPUT_DIRECTORY.glob("results.zarr/error/0*")),
    )
    rng = random.Random(0)
    for _ in range(10):
        indices = {path: rng.randrange(path.stat().st_size) for path in (shard, chunk)}
        for path, index in indices.items():
            flip_bit(path, index)
        assert load_plan().work_units
        assert load_plan("unassembled.yaml").work_units
        with pytest.raises(ValueError, match="checksum"):
            xr.open_zarr(OUTPUT_DIRECTORY / "results.zarr", chunks=None).error.load()
        for path, index in indices.items():
            flip_bit(path, index)
    assert not load_plan().work_units
    assert not load_plan("unassembled.yaml").work_units


@CORRUPTIONS
@pytest.mark.parametrize(
    "file_pattern",
    [
        "results.zarr/error/0*",
        "results.zarr/zarr.json",
        "results.zarr/.manifest.json",
        "summary.zarr/lam/0",
    ],
)
def test_corrupt_store_raises_and_is_rebuilt(corrupt_file, file_pattern, computed_units):
    run_in_process(write_study_file(bounds=False, alone=False))
    open_dataset = open_results if file_pattern.startswith("results") else open_summary
    expected = open_dataset("small").load()
    computed_units.clear()
    corrupt_file(next(OUTPUT_DIRECTORY.glob(file_pattern)))
    with pytest.raises(CorruptStoreError, match="Run the study again"):
        open_dataset("small")
    run_in_process("small.yaml")
    assert_xarray_close(open_dataset("small").load(), expected)
    # A chunk's only other name is a hard link, so writing to it corrupts the only copy.
    is_lost = file_pattern.startswith("results.zarr/error") and corrupt_file != Path.unlink
    recomputed = [type(measure).__name__ for unit in computed_units for measure in unit.measures]
    assert recomputed == (["Errors"] if is_lost else [])


def test_open_zarr_reads_missing_chunk_as_nan():
    run_in_process(write_study_file())
    next(OUTPUT_DIRECTORY.glob("results.zarr/error/0*")).unlink()
    assert xr.open_zarr(OUTPUT_DIRECTORY / "results.zarr").error.isnull().all()


def test_open_zarr_dataset_raises_after_store_is_replaced():
    readers = []
    for lams in ([1, 2, 3], [2, 3, 4], [3, 4, 5], [1, 2, 3]):
        run_in_process(write_study_file(grid={"lambda": lams}, bounds=False, alone=False))
        for stale in readers[-2:]:
            with pytest.raises((ValueError, RuntimeError), match=r"checksum|reshape|size|Zstd"):
                stale.error.load()
        readers.append(xr.open_zarr(OUTPUT_DIRECTORY / "results.zarr", chunks=None))


def test_open_results_dataset_raises_after_variable_is_removed():
    stale = run_in_process(write_study_file(bounds=False))
    run_in_process(write_study_file(bounds=False, alone=False))
    with pytest.raises(CorruptStoreError, match="Open it again"):
        stale.error_alone.load()


@pytest.mark.parametrize(
    "patched_function",
    [
        (os, "fsync"),
        (StoreWriter, "write_array"),
        (computation, "validate_result_shapes"),
        (shutil, "copyfile"),
    ],
)
def test_full_disk_preserves_published_results(monkeypatch, patched_function):
    results, summary = run_in_process(write_study_file()).load(), open_summary("small").load()

    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(*patched_function, raise_disk_full)
        with pytest.raises(OSError, match="No space"):
            run_in_process(write_study_file(grid={"seed": 6}))
    assert_xarray_close(open_results("small").load(), results)
    assert_xarray_close(open_summary("small").load(), summary)
    assert not [*OUTPUT_DIRECTORY.rglob("*.tmp"), *OUTPUT_DIRECTORY.rglob(".scratch*")]
    assert run_in_process(write_study_file(grid={"seed": 6})).error.notnull().all()


def make_interrupted_replace(call_count):
    """Return a `replace_path` that raises `StopIteration` after `call_count` calls."""
    allowed_calls = iter(range(call_count))

    def replace_path(*arguments):
        next(allowed_calls)
        temporary_directories.replace_path(*arguments)

    return replace_path


def test_interrupted_publish_loses_no_results(monkeypatch, computed_units):
    studies = [{"grid": {"p": p}, "bounds": False, "alone": False} for p in (6, 8)]
    first, second = (run_in_process(write_study_file(**study)).load() for study in studies)
    computed_units.clear()
    for step_count in range(3):
        with monkeypatch.context() as patch:
            patch.setattr(publishing, "replace_path", make_interrupted_replace(step_count))
            with pytest.raises(StopIteration):
                run_in_process(write_study_file(**studies[0]))
        assert_xarray_close(run_in_process(write_study_file(**studies[1])).load(), second)
        assert open_summary("small").p == 8
        assert_xarray_close(
            open_results(load_plan(write_study_file(**studies[0])).version_directory).load(), first
        )
    assert not computed_units


@pytest.mark.parametrize(
    ("owner", "name"), [(stages.Stage, "_build_outputs"), (version, "list_files")]
)
def test_postprocess_raises_if_temporary_directory_is_removed(monkeypatch, owner, name):
    expected, plan = compute_study_results(), load_plan()
    original = getattr(owner, name)

    def remove_directories_and_call(*arguments):
        temporary_directories.remove_temporary_directories(OUTPUT_DIRECTORY)
        return original(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(owner, name, remove_directories_and_call)
        with pytest.raises(RunSupersededError):
            Postprocessing(plan).get_stage("summarise_discrepancy").write_outputs(SERIAL_RUNNER)
    assert load_plan().pending_stages == plan.stages[1:]
    assert not list(OUTPUT_DIRECTORY.glob("versions/.scratch*"))
    assert_xarray_close(run_in_process("small.yaml").load(), expected)


def test_archive_discards_copy_interrupted_by_newer_run(monkeypatch):
    run_in_process(write_study_file())
    xr.Dataset({"user_variable": 7}).to_zarr(
        OUTPUT_DIRECTORY / "results.zarr", mode="a", consolidated=False
    )
    original, call_indices = shutil.copyfile, itertools.count()

    def remove_directories_and_call(*arguments):
        if next(call_indices) == 5:
            temporary_directories.remove_temporary_directories(OUTPUT_DIRECTORY)
        original(*arguments)

    monkeypatch.setattr(shutil, "copyfile", remove_directories_and_call)
    with pytest.raises(RunSupersededError):
        archive.archive_published_results(OUTPUT_DIRECTORY)
    assert not versions.list_archived_versions(OUTPUT_DIRECTORY)


def test_run_job_is_idempotent():
    files = write_job_files(write_study_file())
    for file in files.values():
        for _ in range(2):
            run_job(file, 1)
        if file == files["simulate"]:
            assert len(get_shard_mtimes()) == 2
    assert not get_shard_mtimes()
    assert_xarray_close(
        open_results(load_plan().version_directory).load(), compute_study_results("reference")
    )


def test_retried_job_computes_only_missing_or_corrupt_shards():
    job_file = write_job_files(write_study_file(grid={"p": [6, 8, 10]}))["simulate"]
    run_job(job_file, 1)
    mtimes = get_shard_mtimes()
    deleted, corrupt, _ = Path("results").glob("small/shards/*/*.seeds*.shard")
    deleted.unlink()
    corrupt.write_bytes(corrupt.read_bytes()[:-8] + b"corrupt!")
    run_job(job_file, 1)
    rewritten_names = {name for name, _ in get_shard_mtimes().items() - mtimes.items()}
    assert rewritten_names == {deleted.name, corrupt.name}
    assert not load_plan().work_units


def test_run_job_raises_if_data_changed():
    write_table()
    files = write_job_files(write_study_file(**FILE_STUDY))
    write_table(seed=1)
    with pytest.raises(MtlsimError, match="changed after this run started"):
        run_job(files["simulate"], 1)


def test_postprocess_jobs_do_not_load_table(monkeypatch):
    write_table()
    files = write_job_files(write_study_file(**FILE_STUDY, bounds=False))
    for stage, file in files.items():
        if stage == "assemble":
            monkeypatch.delattr(file_model.File, "load_table")
        run_job(file, 1)
    assert list(OUTPUT_DIRECTORY.glob("versions/*/report.html"))


def test_run_succeeds_without_flock(monkeypatch):
    def reject_lock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", reject_lock)
    assert run_in_process(write_study_file()).error.notnull().all()


def test_partial_counts_only_finished_seeds():
    first = run_in_process(write_study_file()).load()
    path = write_study_file(grid={"seed": 9, "p": [12, 20]})
    assert "48 of 216 cells (22%)" in run_mtlsim("status", path).stdout
    assert "0 to 4 seeds (UNFINISHED RUN)" in run_mtlsim("partial", path).stdout
    partial = open_summary("small/partial").load()
    assert (partial.n_seeds == xr.where(partial.p == 12, 4, 0)).all()
    assert partial.error_mean.sel(p=20).isnull().all()
    assert_xarray_close(partial.sel(p=[12]), summarise(first), 1e-12)
    assert_xarray_close(open_results("small").load(), first)


def test_results_ignore_global_numpy_seed():
    first = compute_study_results("first")
    np.random.seed(1)  # noqa: NPY002
    assert_xarray_close(compute_study_results("second"), first)


def test_blas_uses_one_thread_despite_environment():
    Path("spy.py").write_text(
        "import threadpoolctl\n"
        "def draw(rng, task, label, count):\n"
        "    if count == 15:\n"
        "        print({pool['num_threads'] for pool in threadpoolctl.threadpool_info()})\n"
        "    return rng.normal(label, 1, (count, 3))\n"
    )
    write_study_file(data={"model": "spy:draw"}, grid=FILE_STUDY["grid"], bounds=False)
    script = "import mtlsim; mtlsim.run('small.yaml', 1, report=False, progress=False)"
    stdout = run_subprocess(sys.executable, "-c", script, env={"OPENBLAS_NUM_THREADS": "2"}).stdout
    assert set(stdout.split()) == {"{1}"}
