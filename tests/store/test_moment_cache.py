"""Cached moments save reading the cells again, and never change a summary."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from mtlsim import open_summary, summarise
from mtlsim.statistics.moments import compute_moments
from mtlsim.store import stage_reader
from mtlsim.store.chunk_files import read_chunks
from mtlsim.store.moment_cache import load_moments, save_moments
from tests.support.partitions import OUTPUT_DIRECTORY, flip_bit, make_study, set_partition_size
from tests.support.studies import assert_xarray_close, run_in_process

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.fixture
def read_chunk_names(monkeypatch):
    """A list that receives the name of each chunk that is read from an opened results.zarr."""
    names = []

    def record_and_read(store_path, name, layout, tile, *arguments, **options):
        if store_path.name == "results.zarr":
            names.extend(layout.list_chunk_names(name, tile))
        return read_chunks(store_path, name, layout, tile, *arguments, **options)

    monkeypatch.setattr(stage_reader, "read_chunks", record_and_read)
    return names


def test_summary_reads_only_seeds_without_cached_moments(monkeypatch, read_chunk_names):
    def find_read_seed_chunks():
        names = [name for name in read_chunk_names if name.startswith("score_mean/")]
        read_chunk_names.clear()
        return {int(name.split(".")[-3]) for name in names}

    set_partition_size(monkeypatch, 2)
    run_in_process(make_study({"p": 4, "seed": 6}))
    assert not find_read_seed_chunks()  # assembly computed the moments
    run_in_process(make_study({"p": 4, "seed": 7}))
    assert find_read_seed_chunks() == {3}
    (moments_path,) = OUTPUT_DIRECTORY.glob("moments/summarise_discrepancy/*")
    flip_bit(moments_path)
    results = run_in_process(make_study({"p": 4, "seed": 8}))
    assert find_read_seed_chunks() == {0, 1, 2}
    assert len(list(moments_path.parent.iterdir())) == 1
    assert_xarray_close(open_summary("small").load(), summarise(results.load()), 1e-10)


@pytest.mark.parametrize("mask", [1, 8, 128])
def test_load_moments_never_returns_corrupt_values(mask):
    values = xr.DataArray([[1.0, 2, np.nan], [3, 5, 9]], dims=["task", "seed"])
    save_moments(path := Path("moments.npz"), compute_moments([("error", values)]))
    content = path.read_bytes()
    for index in range(len(content)):
        path.write_bytes(content)
        flip_bit(path, index, mask)
        if (moments := load_moments(path)) is None:
            assert not path.exists()
        else:  # the byte is in a field that is not read, such as a timestamp
            count, total, squared_deviations = moments["error"].to_arrays()
            assert (count.tolist(), total.tolist()) == ([2, 3], [3, 17])
            assert squared_deviations == pytest.approx([0.5, 56 / 3])
