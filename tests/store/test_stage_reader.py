"""The direct encoding and decoding of chunks, against zarr's."""

import numpy as np
import pytest
import xarray as xr
import zarr

from mtlsim.core.errors import CorruptStoreError
from mtlsim.store.array_layout import ArrayLayout
from mtlsim.store.chunk_files import read_chunks, write_chunks
from mtlsim.store.reader import open_store
from mtlsim.store.stage_reader import open_stage_store
from mtlsim.store.writer import StoreWriter

VALUES = np.arange(35.0).reshape(5, 7)


def write_store(path, values=VALUES, tile=None):
    writer = StoreWriter(path, codec_count=1)
    layout = ArrayLayout({"n": 5, "seed": 7}, (2, 3), 1, {"long_name": "Error"})
    tile = tile or {}
    chunks = write_chunks(path, "error", layout, tile, values[layout.make_selection(tile)])
    writer.add_arrays({"error": layout}, chunks)
    writer.write_array("n", ["n"], range(5), {})
    writer.write_array("name", ["n"], ["a", "bé", "", "d", "e"], {})
    writer.write_array("scalar", [], 0.5, {})
    writer.finalise_store("digest", {"title": "A store"}, ["n", "name"])
    return path


@pytest.mark.parametrize("dtype", ["float64", "float32", "int64", "bool", "string"])
@pytest.mark.parametrize(("codec_count", "is_compressed"), [(0, True), (1, False), (3, True)])
def test_chunks_have_the_bytes_that_zarr_writes(tmp_path, dtype, codec_count, is_compressed):
    layout = ArrayLayout({"n": 5, "seed": 7}, (2, 3), codec_count, {}, dtype, is_compressed)
    values = np.asfortranarray(VALUES.astype(str if dtype == "string" else dtype))
    signatures = write_chunks(tmp_path, "actual", layout, {}, values)
    (tmp_path / "expected").mkdir()
    (tmp_path / "expected/zarr.json").write_bytes(layout.to_json())
    zarr.open_array(tmp_path / "expected").with_config({"write_empty_chunks": True})[:] = values
    assert len(signatures) == 9
    for name in signatures:
        expected = (tmp_path / name.replace("actual", "expected")).read_bytes()
        assert (tmp_path / name).read_bytes() == expected
    tile = {"n": slice(1, 4), "seed": slice(2, 9)}
    actual = read_chunks(tmp_path, "actual", layout, tile, signatures)
    assert actual.tolist() == values[1:4, 2:].tolist()


def test_selections_equal_those_of_open_store(tmp_path):
    path = write_store(tmp_path, tile={"seed": slice(0, 6)})  # the last seed has no chunks
    expected = open_store(path).load()
    xr.testing.assert_identical(open_stage_store(path), expected)
    rng = np.random.default_rng(0)

    def draw_index(size):
        start, stop = map(int, rng.integers(-size, size, 2))
        points = xr.DataArray([start, stop], dims="point")
        steps = [slice(start, stop, step) for step in (1, 2)]
        return [start, [start, stop], points, slice(None, None, -2), *steps][rng.integers(6)]

    for _ in range(100):
        indices = {"n": draw_index(5), "seed": draw_index(7)}
        actual = open_stage_store(path).error.isel(indices)
        xr.testing.assert_identical(actual, expected.error.isel(indices))


@pytest.mark.parametrize(
    "modify_store",
    [
        lambda path: (path / "error/1.1").unlink(),
        lambda path: (path / "error/0.0").copy(path / "error/1.1"),
        lambda path: write_store(path, VALUES + 1),
    ],
    ids=["missing", "corrupt", "stale"],
)
def test_reading_a_modified_chunk_raises(tmp_path, modify_store):
    dataset = open_stage_store(write_store(tmp_path))
    modify_store(tmp_path)
    with pytest.raises(CorruptStoreError, match="missing or corrupt"):
        dataset.error.load()


@pytest.mark.filterwarnings("ignore:Object at .manifest.json")
def test_modified_metadata_is_accepted_only_with_an_appended_variable(tmp_path):
    (write_store(tmp_path / "corrupt") / "zarr.json").write_text("{}")
    with pytest.raises(CorruptStoreError, match=r"zarr\.json"):
        open_stage_store(tmp_path / "corrupt")
    path = write_store(tmp_path / "appended")
    with pytest.warns(UserWarning, match="Consolidated"):
        xr.Dataset({"appended": ("n", np.ones(5))}).to_zarr(path, mode="a")
    np.testing.assert_array_equal(open_stage_store(path).error, VALUES)
