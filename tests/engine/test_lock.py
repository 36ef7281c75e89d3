"""Runs on file systems without locks, and on read-only results."""

import errno
import fcntl
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from mtlsim.cli import inspection_commands
from mtlsim.core.errors import MtlsimError
from mtlsim.engine import run as engine_run
from mtlsim.engine.lock import acquire_lock
from mtlsim.engine.postprocess import assembly
from mtlsim.store import temporary_directories
from mtlsim.workflow.logs import iter_job_failures
from tests.support.published_files import (
    OUTPUT_DIRECTORY,
    set_mtimes,
    write_single_cell_study,
)
from tests.support.studies import (
    assemble_results,
    load_plan,
    run_in_process,
)

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.ENOTSUP, 524])
def test_run_without_locks_leaves_files_of_another_run(monkeypatch, capsys, error_number):
    def reject_lock(*_):
        raise OSError(error_number, "Not supported")

    monkeypatch.setattr(fcntl, "flock", reject_lock)
    job = OUTPUT_DIRECTORY / "jobs/first/simulate/all.job"
    plan = load_plan(write_single_cell_study())
    with (
        acquire_lock(OUTPUT_DIRECTORY),
        temporary_directories.create_temporary_directory(OUTPUT_DIRECTORY) as temporary_directory,
    ):
        engine_run.begin_run(plan, run_id="first")
        job.parent.mkdir(parents=True)
        job.touch()
        job.with_suffix(".log").touch()
        inspection_commands.show_status(Path("small.yaml"))
        assert "State        unfinished, or running" in capsys.readouterr().out
        assert run_in_process("small.yaml").error.notnull().all()
        temporary_directories.require_temporary_directory(temporary_directory)
    assert job.exists()
    assert not list(iter_job_failures(OUTPUT_DIRECTORY))
    assert len(list(iter_job_failures(OUTPUT_DIRECTORY, run_id="first"))) == 1


def test_stage_completed_by_concurrent_run_is_not_replaced(monkeypatch):
    run_in_process(write_single_cell_study())
    plan, build_outputs, inodes = load_plan(), assembly.consolidate_stores, []
    shutil.rmtree(plan.version_directory)

    def build_after_other_run(*arguments):
        monkeypatch.setattr(assembly, "consolidate_stores", build_outputs)
        assemble_results(load_plan())
        inodes.append((plan.version_directory / "results.zarr").stat().st_ino)
        build_outputs(*arguments)

    monkeypatch.setattr(assembly, "consolidate_stores", build_after_other_run)
    assemble_results(load_plan())
    assert inodes == [(plan.version_directory / "results.zarr").stat().st_ino]


def test_run_opens_finished_read_only_results(monkeypatch):
    expected = run_in_process(write_single_cell_study()).error.values
    (OUTPUT_DIRECTORY / ".lock").unlink()
    set_mtimes("results", 0)
    # Permission bits do not apply to root, so the mtimes show that nothing is written.
    monkeypatch.setattr(os, "access", lambda path, mode: not mode & os.W_OK)
    np.testing.assert_array_equal(run_in_process("small.yaml").error, expected)
    with pytest.raises(MtlsimError, match="results/small is read-only"):
        run_in_process(write_single_cell_study(seed=3))
    assert {path.stat().st_mtime for path in Path("results").rglob("*")} == {0}
