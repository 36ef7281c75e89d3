"""The shape, chunks and codecs of a zarr array. Planning reads them without importing zarr."""

import itertools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mtlsim.core.chunks import Tile

METADATA_FILE_NAME = "zarr.json"
TEXT_DTYPE = "string"
# zarr pads an array's last chunks to full size. This level removes that padding, and passes over
# the incompressible results almost at the speed of a copy.
ZSTD_OPTIONS = {"level": -10, "checksum": False}


@dataclass(frozen=True)
class ArrayLayout:
    """The metadata of one array in a store."""

    sizes: dict[str, int]  # by dimension, in the order of the array's axes
    chunk_shape: tuple[int, ...]
    # The number of CRC-32C codecs applied to each chunk. See `store/generations.py`.
    codec_count: int
    attrs: Mapping[str, Any]
    dtype: str = "float64"
    is_compressed: bool = True

    @classmethod
    def from_chunk_sizes(
        cls,
        sizes: Mapping[str, int],
        chunk_sizes: Mapping[str, int],
        codec_count: int,
        attrs: Mapping[str, Any],
        dtype: str = "float64",
    ) -> Self:
        """Return a layout in which a dimension that `chunk_sizes` omits has a single chunk."""
        chunk_shape = tuple(min(chunk_sizes.get(dim, size), size) for dim, size in sizes.items())
        return cls(dict(sizes), chunk_shape, codec_count, attrs, dtype)

    @classmethod
    def from_json(cls, content: bytes) -> Self:
        return cls.from_metadata(json.loads(content))

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> Self:
        """Parse the content of an array's zarr.json, as any release of mtlsim wrote it."""
        codec_names = [codec["name"] for codec in metadata["codecs"]]
        return cls(
            sizes=dict(zip(metadata.get("dimension_names", ()), metadata["shape"], strict=True)),
            chunk_shape=tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"]),
            codec_count=codec_names.count("crc32c"),
            attrs=metadata["attributes"],
            dtype=metadata["data_type"],
            is_compressed="zstd" in codec_names,
        )

    @property
    def numpy_dtype(self) -> np.dtype:
        return np.dtype(object if self.dtype == TEXT_DTYPE else self.dtype).newbyteorder("<")

    @property
    def fill_value(self) -> Any:
        if self.dtype.startswith("float"):
            return np.nan
        return {TEXT_DTYPE: "", "bool": False}.get(self.dtype, 0)

    def to_metadata(self) -> dict[str, Any]:
        """Return the content of the array's zarr.json, in version 3 of zarr's specification."""
        codecs: list[Any] = [{"name": "bytes", "configuration": {"endian": "little"}}]
        if self.dtype == TEXT_DTYPE:
            codecs = [{"name": "vlen-utf8", "configuration": {}}]
        if self.is_compressed:
            codecs.append({"name": "zstd", "configuration": ZSTD_OPTIONS})
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": list(self.sizes.values()),
            "data_type": self.dtype,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": self.chunk_shape}},
            # The default separator, "/", would create a directory level for each dimension.
            "chunk_key_encoding": {"name": "v2", "configuration": {"separator": "."}},
            "fill_value": "NaN" if self.dtype.startswith("float") else self.fill_value,
            "codecs": codecs + [{"name": "crc32c"}] * self.codec_count,
            "attributes": dict(self.attrs),
            "dimension_names": list(self.sizes),
        }

    def to_json(self) -> bytes:
        return json.dumps(self.to_metadata()).encode()

    def make_selection(self, indices_by_dim: Mapping[str, Any]) -> tuple[Any, ...]:
        """Return a positional index into the array, which takes all of any unlisted dimension."""
        return tuple(indices_by_dim.get(dim, slice(None)) for dim in self.sizes)

    def select_results(
        self, indices_by_dim: Mapping[str, Any], trailing_shape: tuple[int, ...]
    ) -> tuple[Any, ...]:
        """Return `make_selection`, restricted to `trailing_shape` on the last dimensions.

        That removes the NaN padding of a setting that has fewer tasks than the store.
        """
        leading = self.make_selection(indices_by_dim)[: len(self.sizes) - len(trailing_shape)]
        return *leading, *map(slice, trailing_shape), ...

    def get_tile_shape(self, tile: Tile) -> tuple[int, ...]:
        return tuple(map(len, self._list_ranges(tile)))

    def list_chunk_names(self, array_name: str, tile: Tile) -> list[str]:
        """Return the paths, relative to the store, of the chunks that `tile` overlaps."""
        chunk_indices = (
            map(str, range(indices.start // size, -(-indices.stop // size)))
            for indices, size in zip(self._list_ranges(tile), self.chunk_shape, strict=True)
        )
        return [
            f"{array_name}/{'.'.join(index) or '0'}" for index in itertools.product(*chunk_indices)
        ]

    def iter_chunks(self, array_name: str, tile: Tile) -> Iterator[tuple[str, Any, Any]]:
        """Yield each chunk's path, and its overlap with `tile` as an index into either of them."""
        in_tile, in_chunk = [], []
        for indices, size in zip(self._list_ranges(tile), self.chunk_shape, strict=True):
            start, stop = indices.start, indices.stop
            offsets = range(start // size * size, stop, size)
            in_tile.append([slice(max(i - start, 0), i + size - start) for i in offsets])
            in_chunk.append([slice(max(start - i, 0), stop - i) for i in offsets])
        return zip(
            self.list_chunk_names(array_name, tile),
            itertools.product(*in_tile, [...]),
            itertools.product(*in_chunk, [...]),
            strict=True,
        )

    def _list_ranges(self, tile: Tile) -> list[range]:
        return [range(size)[tile.get(dim, slice(None))] for dim, size in self.sizes.items()]
