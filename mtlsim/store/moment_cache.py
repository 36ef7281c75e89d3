"""Files of mergeable moments over ranges of seeds, so that a summary need not read the cells again.

A *block* is one chunk of every axis but `seed`. A file's name has a hash of the chunks that it was
computed from, so it is never used for other results. A missing file only costs time.
"""

import io
import json
import math
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mtlsim import __version__
from mtlsim.core.chunks import Tile
from mtlsim.core.files import write_atomically
from mtlsim.core.hashing import hash_json
from mtlsim.statistics.moments import Moments, MomentsByName
from mtlsim.store.array_layout import ArrayLayout
from mtlsim.store.manifest import Signatures
from mtlsim.store.store_index import StoreIndex

# The moments are as large as about four seeds, so for fewer than this the cells are read instead.
MIN_CACHED_SEED_COUNT = 32
_FILE_NAME_PATTERN = re.compile(r"(?P<block>\w+)\.(?P<start>\d+)-(?P<stop>\d+)\.\w+\.npz")


@dataclass(frozen=True)
class MomentCache:
    """The files in `directory`, for the results.zarr that has `index`, `arrays` and `chunks`."""

    directory: Path
    index: StoreIndex
    arrays: Mapping[str, ArrayLayout]
    chunks: Signatures

    def get_path(self, block: Tile, seed_chunks: range) -> Path:
        """Return the file for `block`, in the partitions with the indices `seed_chunks`."""
        tile = block | {"seed": self.index.get_seed_slice(seed_chunks)}
        signatures = [
            self.chunks[chunk_name]
            for name, layout in sorted(self.arrays.items())
            if "seed" in layout.sizes
            for chunk_name in layout.list_chunk_names(name, tile)
        ]
        key = hash_json([__version__, self.index.measure_keys, signatures])
        label = f"{_label_block(block)}.{seed_chunks.start}-{seed_chunks.stop}"
        return self.directory / f"{label}.{key}.npz"

    def iter_cached_ranges(self, block: Tile, seed_chunk_count: int) -> Iterator[range]:
        """Yield disjoint ranges among the first `seed_chunk_count` partitions that have a file."""
        position = 0
        for seed_chunks, path in self._files_by_block[_label_block(block)]:
            is_in_range = position <= seed_chunks.start and seed_chunks.stop <= seed_chunk_count
            if is_in_range and path == self.get_path(block, seed_chunks):
                position = seed_chunks.stop
                yield seed_chunks

    def delete_other_files(self, kept_paths: Collection[Path | None]) -> None:
        for path in self.directory.glob("*.npz"):
            if path not in kept_paths:
                path.unlink(missing_ok=True)

    @cached_property
    def _files_by_block(self) -> dict[str, list[tuple[range, Path]]]:
        """Each block's files, sorted by their first partition and then longest first."""
        files = defaultdict(list)
        for path in self.directory.glob("*.npz"):
            if match := _FILE_NAME_PATTERN.fullmatch(path.name):
                files[match["block"]].append((range(int(match["start"]), int(match["stop"])), path))
        for entries in files.values():
            entries.sort(key=lambda entry: (entry[0].start, -entry[0].stop))
        return files


def should_cache_moments(index: StoreIndex, seed_chunks: range) -> bool:
    return len(seed_chunks) * index.chunk_sizes["seed"] >= MIN_CACHED_SEED_COUNT


def save_moments(path: Path, moments_by_name: MomentsByName) -> None:
    header, arrays = {}, [np.empty(0)]
    for name, moments in moments_by_name.items():
        parts = moments.to_arrays()
        header[name] = moments.dims, [part.shape for part in parts]
        arrays += map(np.ravel, parts)
    np.savez(file := io.BytesIO(), header=json.dumps(header), values=np.concatenate(arrays))
    write_atomically(path, file.getbuffer(), sync=False)


def load_moments(path: Path) -> MomentsByName | None:
    """Return what `save_moments` wrote, or None if the file is missing. Delete a corrupt one."""
    try:
        with zipfile.ZipFile(path) as archive:
            header, remaining = (
                np.load(io.BytesIO(archive.read(f"{name}.npy"))) for name in ("header", "values")
            )
    except OSError, zipfile.BadZipFile, KeyError, EOFError, RuntimeError, zlib.error:
        path.unlink(missing_ok=True)
        return None
    moments_by_name = {}
    for name, (dims, shapes) in json.loads(str(header)).items():
        parts: list[Any] = []
        for shape in shapes:
            part, remaining = np.split(remaining, [math.prod(shape)])
            parts.append(part.reshape(shape))
        moments_by_name[name] = Moments.from_arrays(tuple(dims), *parts)
    return moments_by_name


def _label_block(block: Tile) -> str:
    return hash_json({dim: part.start for dim, part in block.items() if part.start})
