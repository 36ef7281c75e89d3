"""Interrupted and repeated assembly loses no result, and computes none again."""

import errno
import itertools
import os
import shutil
from contextlib import contextmanager

import pytest

from mtlsim.core.errors import CorruptStoreError
from mtlsim.engine.postprocess.assembly import consolidate_version
from mtlsim.engine.postprocess.pipeline import Postprocessing
from mtlsim.store import assembly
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


class Interruption(BaseException):
    pass


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    set_partition_size(monkeypatch, 2)


@contextmanager
def interrupt_file_operation(call_index, is_killed):
    """Raise from the rename, link or deletion number `call_index`, and yield the calls so far.

    If `is_killed`, every later one raises too, because a killed process does not clean up.
    """
    calls = []

    def wrap_operation(operation):
        def call_or_raise(path, *arguments, **options):
            if os.path.lexists(path):
                calls.append(path)
                if len(calls) == call_index + 1 or (is_killed and len(calls) > call_index):
                    raise Interruption
            return operation(path, *arguments, **options)

        return call_or_raise

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "rename", "link", "unlink", "rmdir"):
            patch.setattr(os, name, wrap_operation(getattr(os, name)))
        yield calls


@pytest.mark.parametrize(
    ("is_killed", "step"),
    [
        (True, 29),
        pytest.param(True, 1, marks=pytest.mark.long),
        pytest.param(False, 1, marks=pytest.mark.long),
    ],
)
def test_interrupted_assembly_loses_no_result(is_killed, step):
    # The first partition is linked, the second is from a store and a shard, and the third is new.
    study = make_study({"p": 4, "seed": 5})
    edited_study = make_study({"p": 4, "seed": [1, 2, 3, 4]})
    build_results(make_study({"p": 4, "seed": 3}))
    compute_shards(plan_study(study))
    shutil.copytree("results", "initial")
    expected = assemble_results(plan_study(study))
    for call_index in itertools.count(step=step):
        shutil.rmtree("results")
        shutil.copytree("initial", "results", copy_function=os.link)
        try:
            with interrupt_file_operation(call_index, is_killed):
                assemble_results(plan_study(study))
            break
        except Interruption:
            pass
        plan = plan_study(study)
        assert not plan.work_units, call_index
        if is_killed:
            edited_results = assemble_results(plan_study(edited_study))
            assert_xarray_close(edited_results, expected.sel(seed=[1, 2, 3, 4]))
            assert not plan_study(study).work_units, call_index  # seed 0 is still stored
        else:
            assert_xarray_close(assemble_results(plan), expected)
    assert call_index > 40


@pytest.mark.parametrize(
    "patched_function",
    [
        "mtlsim.store.staging.write_commit_record",
        "mtlsim.engine.postprocess.assembly.consolidate_stores",
    ],
)
@pytest.mark.usefixtures("without_summary")
def test_run_after_interruption_leaves_no_intermediate_file(monkeypatch, patched_function):
    def raise_interruption(*_):
        raise Interruption

    with monkeypatch.context() as patch, pytest.raises(Interruption):
        patch.setattr(patched_function, raise_interruption)
        run_in_process(make_study())
    assert list(OUTPUT_DIRECTORY.glob("staging/*"))
    run_in_process(make_study())
    assert not list_intermediate_paths()


def stage_partitions(study):
    """Compute `study` and run its assembly tasks, but do not consolidate their chunks."""
    compute_shards(plan := plan_study(study))
    postprocessing = Postprocessing(plan)
    postprocessing.assembler.run_tasks(postprocessing.assembly.tasks)
    return postprocessing


def test_retried_task_writes_nothing_and_second_consolidation_keeps_results(monkeypatch):
    expected = build_results(make_study(name="reference"))
    postprocessing = stage_partitions(make_study())
    assert not list(OUTPUT_DIRECTORY.glob("shards/*/*.seeds*"))
    with monkeypatch.context() as patch:
        patch.delattr(assembly, "write_chunks")
        postprocessing.assembler.run_tasks(postprocessing.assembly.tasks)
    arguments = postprocessing.plan.study, postprocessing.version, postprocessing.assembly
    consolidate_version(*arguments)
    # A task of a superseded job may run after its staged chunks were consolidated and deleted.
    postprocessing.assembler.run_tasks(postprocessing.assembly.tasks)
    consolidate_version(*arguments)
    assert not list_intermediate_paths()
    assert_xarray_close(assemble_results(plan_study(make_study())), expected)


def test_consolidation_rejects_missing_task():
    compute_shards(plan := plan_study(make_study()))
    postprocessing = Postprocessing(plan)
    postprocessing.assembler.run_tasks(postprocessing.assembly.tasks[:-1])
    with pytest.raises(CorruptStoreError, match=r"6 chunks, such as .* were not assembled"):
        consolidate_version(plan.study, postprocessing.version, postprocessing.assembly)
    assert "assemble" in plan_study(make_study()).pending_stages
    assert not plan_study(make_study()).work_units


@pytest.mark.parametrize(
    "corrupt_file",
    [os.unlink, lambda path: flip_bit(path, index=15), lambda path: os.truncate(path, 20)],
    ids=["missing", "flipped", "truncated"],
)
def test_corrupt_commit_record_recomputes_only_its_task(corrupt_file):
    expected = build_results(make_study(name="reference"))
    postprocessing = stage_partitions(make_study())
    corrupt_file(next(OUTPUT_DIRECTORY.glob("staging/*/results.zarr/.commits/1-0-0.json")))
    cells = list_cells(plan_study(make_study()).work_units)
    assert {cell[0] for cell in cells} == {postprocessing.plan.study.settings[1].key}
    assert_xarray_close(build_results(make_study()), expected)


def test_duplicate_settings_in_two_partitions_are_computed_once(computed_units):
    study = make_study({"p": 4, "n_over_p": [12, 12.01]})
    del study["grid"]["n"]
    error = build_results(study).error
    assert len({unit.setting.key for unit in computed_units}) == 1
    assert error.notnull().all()
    assert_xarray_close(error.isel(n_over_p=0, drop=True), error.isel(n_over_p=1, drop=True))


@pytest.mark.long
def test_file_system_without_hard_links(monkeypatch, computed_units):
    def reject_link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    expected = build_results(make_study({"seed": 5}, name="reference"))
    monkeypatch.setattr(os, "link", reject_link)
    run_in_process(make_study())
    computed_units.clear()
    assert_xarray_close(run_in_process(make_study({"seed": 5})).load(), expected)
    assert {cell[-1] for cell in list_cells(computed_units)} == {4}
    store_path = OUTPUT_DIRECTORY / "results.zarr"
    assert {(store_path / name).stat().st_nlink for name in get_chunk_inodes(store_path)} == {1}
    assert len(list(OUTPUT_DIRECTORY.glob("versions/*"))) == 1
    assert not list_intermediate_paths()
