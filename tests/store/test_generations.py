"""A store that plain xarray opened before a run never returns the values of another cell."""

import shutil

import pytest
import xarray as xr

from mtlsim.store.versions import list_archived_versions
from tests.support.partitions import OUTPUT_DIRECTORY, make_study, set_partition_size
from tests.support.studies import assert_xarray_close, run_in_process

pytestmark = pytest.mark.usefixtures("working_directory", "without_summary")
DECODING_ERROR_PATTERN = r"checksum|reshape|size|Zstd"


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    set_partition_size(monkeypatch, 2)


def run_and_open(study):
    run_in_process(study)
    return xr.open_dataset(OUTPUT_DIRECTORY / "results.zarr", engine="zarr", cache=False).error


def test_reader_keeps_its_values_while_store_grows():
    error = run_and_open(make_study({"seed": 3}))
    expected = error.compute()
    run_in_process(make_study({"seed": 6, "p": [4, 6, 8]}))
    assert_xarray_close(error.compute(), expected)


def test_reader_raises_after_study_is_deleted_and_edited():
    error = run_and_open(make_study())
    shutil.rmtree(OUTPUT_DIRECTORY)
    run_in_process(make_study({"p": [5, 7]}))
    with pytest.raises((ValueError, RuntimeError), match=DECODING_ERROR_PATTERN):
        error.compute()


@pytest.mark.parametrize("is_deleted", [False, True])
def test_reader_raises_after_earlier_version_is_extended_differently(is_deleted):
    # The second version lacks a measure of the first, so that it does not supersede the first.
    first_study = make_study({"p": [4]}, optimal_labels=True)
    run_in_process(first_study)
    error = run_and_open(make_study({"p": [4, 6]}))
    run_in_process(first_study)
    if is_deleted:  # as by `mtlsim clean --versions`
        shutil.rmtree(*list_archived_versions(OUTPUT_DIRECTORY))
    run_in_process(make_study({"p": [4, 8]}))
    with pytest.raises((ValueError, RuntimeError), match=DECODING_ERROR_PATTERN):
        error.compute()
