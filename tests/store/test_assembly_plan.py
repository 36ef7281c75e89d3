"""A study that grows writes only its new chunks, and links the others."""

import numpy as np
import pytest

from mtlsim.engine.postprocess.pipeline import Postprocessing
from tests.support.partitions import (
    OUTPUT_DIRECTORY,
    build_results,
    get_chunk_inodes,
    list_intermediate_paths,
    make_study,
    plan_study,
    set_partition_size,
)
from tests.support.studies import assert_xarray_close, run_in_process

pytestmark = pytest.mark.usefixtures("working_directory")


def get_result_inodes(study):
    return get_chunk_inodes(plan_study(study).version_directory / "results.zarr")


@pytest.mark.parametrize(
    ("edit", "expected_chunks"),
    [
        ({"grid": {"seed": 6}}, {(0, 2), (1, 2)}),
        ({"grid": {"seed": 7}}, {(0, 2), (1, 2), (0, 3), (1, 3)}),
        ({"grid": {"seed": 5, "p": [4, 6, 8]}}, {(2, 0), (2, 1), (2, 2)}),
        ({"grid": {"seed": 5}, "optimal_labels": True}, set()),
    ],
    ids=["last_partition", "new_partition", "appended_setting", "new_measure"],
)
def test_growth_writes_only_changed_chunks(monkeypatch, edit, expected_chunks):
    set_partition_size(monkeypatch, 2)
    original = build_results(study := make_study({"seed": 5}))
    old_inodes = get_result_inodes(study)
    grown = build_results(study := make_study(**edit))
    new_inodes = get_result_inodes(study)
    written_names = {name for name in new_inodes if new_inodes[name] != old_inodes.get(name)}
    # A chunk's name has its index on p, n, beta, lam, gamma, seed and task.
    assert {name for name in written_names if name.startswith("error/")} == {
        f"error/{p_index}.0.0.0.0.{seed_index}.0" for p_index, seed_index in expected_chunks
    }
    assert "error_theory/0.0.0.0.0.0" in new_inodes.keys() - written_names
    assert_xarray_close(grown.error.sel(p=original.p, seed=original.seed), original.error)
    assert not list_intermediate_paths()


def test_default_partitions_are_inherited_by_one_more_seed():
    build_results(make_study())
    tasks = Postprocessing(plan_study(make_study({"seed": 5}))).assembly.tasks
    assert [(task.seeded, task.seed_chunks) for task in tasks] == [(True, range(1, 2))]


def make_learner(scale):
    def fit_mean(X, y, task, rng):
        return np.array([scale * y @ X] * 2), np.zeros(2)

    return {"use": fit_mean}


@pytest.mark.long
def test_learner_edits_keep_one_copy_of_lssvm_results():
    for scale in (1, 2, 3):
        run_in_process(make_study(learners={"mean": make_learner(scale)}))
    stores = list(OUTPUT_DIRECTORY.rglob("results.zarr"))
    assert len(stores) == 4  # the published store, and that of each version
    for pattern in ("results.zarr/error/0*", "results.zarr/score_std/0*", "lssvm.zarr/error/0*"):
        assert len({path.stat().st_ino for path in OUTPUT_DIRECTORY.rglob(pattern)}) == 1
