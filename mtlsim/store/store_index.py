"""The index of the results that a store contains, by the same cache keys as the shards.

A *partition* is one chunk of the setting axes and of the seeds, with every beta, lambda and gamma.
All stores of a version have the same partitions.
"""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from mtlsim.core import paths
from mtlsim.core.chunks import Tile, iter_tiles
from mtlsim.measures.subgrid import Subgrid
from mtlsim.store.warning_counts import SerialisedWarnings

INDEX_FILE_NAME = ".contents.json"
_UNPUBLISHED_DIRECTORIES = {
    paths.SHARDS_DIRECTORY,
    paths.STAGING_DIRECTORY,
    paths.MOMENTS_DIRECTORY,
    paths.VERSIONS_DIRECTORY,
    paths.JOBS_DIRECTORY,
    paths.PARTIAL_DIRECTORY,
}


def find_indexed_stores(version_directory: Path) -> list[Path]:
    """Return the stores in `version_directory` that are built from shards, results.zarr first."""
    stores = [
        store for store in find_stores(version_directory) if (store / INDEX_FILE_NAME).exists()
    ]
    return sorted(
        stores, key=lambda store: (store != version_directory / paths.RESULTS_STORE, store)
    )


def find_stores(directory: Path) -> Iterator[Path]:
    """Yield the zarr stores under `directory`, skipping versions/, shards and work files."""
    for parent, subdirectories, files in directory.walk():
        if parent == directory:
            subdirectories[:] = set(subdirectories) - _UNPUBLISHED_DIRECTORIES
        elif parent.suffix == ".zarr" or {INDEX_FILE_NAME, "zarr.json"} & set(files):
            subdirectories.clear()
            yield parent


@dataclass(frozen=True)
class StoreIndex:
    """A store's .contents.json, which lets a later run reuse the store's results."""

    setting_keys: list[str]  # in the row-major order of the store's leading dimensions
    measure_keys: list[str]
    subgrid: Subgrid
    dimension_sizes: dict[str, int]  # the length of each setting axis and of `seed`
    chunk_sizes: dict[str, int]  # of the same dimensions, and of `beta` if that is split
    # The number of CRC codecs of the arrays that are new in this version. See `generations.py`.
    checksum_codec_count: int
    warnings: dict[str, SerialisedWarnings]  # by setting key
    # The number of seeds by setting key, if a stopping rule chose it. Empty if the seeds are fixed.
    seed_counts: dict[str, int]
    # Locates a learner's results for one combination of arguments in the store's arrays: {measure's
    # cache key: {argument name: index on that argument's axis}}.
    measure_indices: dict[str, dict[str, int]] = field(default_factory=dict)
    # The number of CRC codecs of each array that kept those of an earlier version, by its name.
    inherited_codec_counts: dict[str, int] = field(default_factory=dict)

    @classmethod
    def from_store(cls, store_path: Path) -> Self | None:
        """Return the index of `store_path`, or None if unreadable or, as in old stores, absent."""
        try:
            content = json.loads((store_path / INDEX_FILE_NAME).read_bytes())
            index = cls(
                setting_keys=content["settings"],
                measure_keys=content["measures"],
                subgrid=Subgrid.from_json(content["box"]),
                dimension_sizes=content["sizes"],
                chunk_sizes=content["chunks"],
                checksum_codec_count=content["checksums"],
                warnings=content["warnings"],
                seed_counts=content["counts"],
                measure_indices=content.get("places", {}),
                inherited_codec_counts=content.get("inherited_checksums", {}),
            )
            # Callers use the sizes before they verify the file's checksum, which takes longer.
            has_chunks = all(index.chunk_sizes[dim] > 0 for dim in index.dimension_sizes)
            setting_count = math.prod(index.setting_sizes.values())
            return index if has_chunks and setting_count == len(index.setting_keys) else None
        except OSError, ValueError, TypeError, KeyError:
            return None

    @classmethod
    def from_version(cls, version_directory: Path) -> Self | None:
        """Return the index of results.zarr in `version_directory`, or None if it is unreadable.

        Its `measure_keys` also lists the measures of the directory's other stores, which have the
        same settings and grid.
        """
        if (results_index := cls.from_store(version_directory / paths.RESULTS_STORE)) is None:
            return None
        indices = filter(None, map(cls.from_store, find_indexed_stores(version_directory)))
        measure_keys = [key for index in indices for key in index.measure_keys]
        return replace(results_index, measure_keys=measure_keys)

    def to_json(self) -> bytes:
        content = {
            "settings": self.setting_keys,
            "measures": self.measure_keys,
            "box": self.subgrid.to_json(),
            "sizes": self.dimension_sizes,
            "chunks": self.chunk_sizes,
            "checksums": self.checksum_codec_count,
            "warnings": self.warnings,
            "counts": self.seed_counts,
            "places": self.measure_indices,
            "inherited_checksums": self.inherited_codec_counts,
        }
        return json.dumps(content).encode()

    def contains(self, other: StoreIndex) -> bool:
        """Return whether this store has every setting, measure, cell and seed of `other`."""
        keys = {*self.setting_keys, *self.measure_keys}
        if not keys.issuperset([*other.setting_keys, *other.measure_keys]):
            return False
        subgrid_pairs = {
            (self.get_subgrid(key), other.get_subgrid(key)) for key in other.setting_keys
        }
        # The subgrid of a seedless store has a placeholder seed, which has no results.
        return all(
            subgrid.contains(other_subgrid.with_seeds(()) if other.is_seedless else other_subgrid)
            for subgrid, other_subgrid in subgrid_pairs
        )

    def extends(self, other: StoreIndex) -> bool:
        """Return whether this index only appends settings or seeds to the axes of `other`.

        Each position in an array of `other` then means the same cell and seed in both.
        """
        if list(self.setting_sizes) != list(other.setting_sizes):
            return False
        leading_keys = self._key_array[tuple(map(slice, other.setting_sizes.values()))]
        other_seeds = other.subgrid.seeds
        return (
            np.array_equal(leading_keys, other._key_array)
            and self.subgrid.with_seeds(self.subgrid.seeds[: len(other_seeds)]) == other.subgrid
            and all(self.count_seeds(key) >= other.count_seeds(key) for key in other.setting_keys)
        )

    @property
    def is_seedless(self) -> bool:
        return not self.dimension_sizes["seed"]

    @property
    def setting_sizes(self) -> dict[str, int]:
        return {dim: size for dim, size in self.dimension_sizes.items() if dim != "seed"}

    @property
    def codec_counts(self) -> set[int]:
        """The numbers of CRC codecs that the store's arrays use."""
        return {self.checksum_codec_count, *self.inherited_codec_counts.values()}

    def count_seeds(self, setting_key: str) -> int:
        return self.seed_counts.get(setting_key, self.dimension_sizes["seed"])

    def get_subgrid(self, setting_key: str) -> Subgrid:
        """Return the store's (beta, lambda, gamma, seed) grid, with the seeds of `setting_key`."""
        return self.subgrid.with_seeds(self.subgrid.seeds[: self.seed_counts.get(setting_key)])

    def iter_setting_tiles(self) -> Iterator[Tile]:
        """Yield the slices of each chunk of the setting axes."""
        return iter_tiles(self.setting_sizes, self.chunk_sizes)

    def list_setting_keys(self, tile: Tile) -> list[str]:
        """Return the cache keys of the settings in `tile`, in row-major order."""
        return self._key_array[*(tile[dim] for dim in self.setting_sizes), ...].ravel().tolist()

    def iter_setting_positions(self, setting_key: str) -> Iterator[dict[str, int]]:
        """Yield the index on each setting axis of every combination that gives this setting."""
        for flat_index in self._flat_indices.get(setting_key, ()):
            indices = np.unravel_index(flat_index, self._key_array.shape)
            yield dict(zip(self.setting_sizes, map(int, indices), strict=True))

    def count_seed_chunks(self, setting_keys: Sequence[str]) -> int:
        """Return the number of partitions along `seed` that these settings occupy: at least 1."""
        return max(1, -(-max(map(self.count_seeds, setting_keys)) // self.chunk_sizes["seed"]))

    def count_full_seed_chunks(self, setting_keys: Sequence[str]) -> int:
        """Return how many leading partitions of these settings no further seed would change."""
        return min(map(self.count_seeds, setting_keys)) // self.chunk_sizes["seed"]

    def get_seed_slice(self, seed_chunks: range) -> slice:
        """Return the positions on the axis `seed` of the partitions with indices `seed_chunks`."""
        chunk_size = self.chunk_sizes["seed"]
        return slice(seed_chunks.start * chunk_size, seed_chunks.stop * chunk_size)

    def get_partition_tile(self, setting_tile: Tile, seed_chunk: int) -> Tile:
        return setting_tile | {"seed": self.get_seed_slice(range(seed_chunk, seed_chunk + 1))}

    @cached_property
    def _key_array(self) -> Any:
        return np.array(self.setting_keys).reshape(list(self.setting_sizes.values()))

    @cached_property
    def _flat_indices(self) -> dict[str, list[int]]:
        indices = defaultdict(list)
        for index, key in enumerate(self.setting_keys):
            indices[key].append(index)
        return indices
