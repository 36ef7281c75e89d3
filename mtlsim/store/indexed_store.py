"""A store as a source of results for later runs. Any of its chunks may be missing or corrupt."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from mtlsim.core import paths
from mtlsim.core.chunks import Tile
from mtlsim.core.errors import CorruptStoreError
from mtlsim.measures import Arrays
from mtlsim.measures.subgrid import Subgrid
from mtlsim.store import staging, versions
from mtlsim.store.array_cache import ArrayCache
from mtlsim.store.array_layout import METADATA_FILE_NAME, ArrayLayout
from mtlsim.store.chunk_files import read_chunks, read_verified_file
from mtlsim.store.manifest import STORE_MANIFEST_NAME, FileChecker, Manifest, Signatures
from mtlsim.store.store_index import INDEX_FILE_NAME, StoreIndex, find_indexed_stores
from mtlsim.store.stored_measure import StoredMeasure, StoredPart, StoredResults
from mtlsim.store.warning_counts import SerialisedWarnings, WarningCounts, parse_warnings

type Coverage = tuple[frozenset[str], Subgrid]  # measure keys, and where they are stored


class IndexedStore:
    """The store `name` in `directory`, whose index is `index`.

    It is `is_staged` if assembly tasks wrote some of its partitions, and it is not complete.
    """

    def __init__(
        self, directory: Path, name: str, index: StoreIndex, is_staged: bool, checker: FileChecker
    ) -> None:
        self.path, self.name, self.index, self.is_staged = directory / name, name, index, is_staged
        self.measure_keys = frozenset(index.measure_keys)
        self._checker = checker
        self._layouts: dict[str, ArrayLayout | None] = {}
        self._warnings: dict[str, WarningCounts] = {}

    @property
    def files(self) -> Signatures:
        """The signatures of the store's files. It is empty if the index cannot be trusted."""
        files, _ = self._contents
        return files

    @cached_property
    def intact_files(self) -> Signatures:
        corrupt_names = set(self._checker.find_corrupt_files(self.path, self.files))
        return {name: entry for name, entry in self.files.items() if name not in corrupt_names}

    @property
    def is_intact(self) -> bool:
        """Whether the store has everything that its index lists."""
        return not self.is_staged and 0 < len(self.files) == len(self.intact_files)

    def get_layout(self, array_name: str) -> ArrayLayout | None:
        """Return the metadata of the array `array_name`, or None if it is absent or corrupt."""
        if array_name not in self._layouts:
            self._layouts[array_name] = None
            with suppress(CorruptStoreError):
                name = f"{array_name}/{METADATA_FILE_NAME}"
                content = read_verified_file(self.path, name, self.files)
                self._layouts[array_name] = ArrayLayout.from_json(content)
        return self._layouts[array_name]

    def get_warnings(self, setting_key: str) -> WarningCounts:
        if setting_key not in self._warnings:
            _, warnings = self._contents
            self._warnings[setting_key] = parse_warnings(warnings.get(setting_key, {}))
        return self._warnings[setting_key]

    def find_intact_chunks(self, array_name: str, tile: Tile) -> Signatures:
        """Return the chunks of an array that `tile` overlaps, or none if any is not intact."""
        layout = self.get_layout(array_name)
        names = layout.list_chunk_names(array_name, tile) if layout else []
        if all(name in self.intact_files for name in names):
            return {name: self.intact_files[name] for name in names}
        return {}

    def iter_coverages(
        self, measures: Iterable[StoredMeasure], setting_keys: Container[str]
    ) -> Iterator[tuple[str, Coverage]]:
        """Yield (setting key, coverage) for the intact results of `measures` in `setting_keys`."""
        index = self.index
        if self.is_intact:
            for key in filter(setting_keys.__contains__, index.setting_keys):
                yield key, (self.measure_keys, index.get_subgrid(key))
            return
        # The measures of a learner's grid share their arrays, so they are intact together.
        keys_by_arrays = defaultdict(set)
        for measure in measures:
            if measure.key in self.measure_keys:
                keys_by_arrays[tuple(measure.shapes)].add(measure.key)
        for tile in index.iter_setting_tiles():
            tile_keys = index.list_setting_keys(tile)
            for array_names, measure_keys in keys_by_arrays.items():
                for seed_slice in self._iter_intact_seed_slices(array_names, tile):
                    for key in filter(setting_keys.__contains__, tile_keys):
                        subgrid = index.get_subgrid(key)
                        if seeds := subgrid.seeds[seed_slice]:
                            yield key, (frozenset(measure_keys), subgrid.with_seeds(seeds))

    def iter_parts(
        self, setting_key: str, task_count: int, seeds: Sequence[int] | None, cache: ArrayCache
    ) -> Iterator[StoredPart]:
        """Yield the setting's part of each partition that may have any of the sorted `seeds`.

        `seeds=None` selects the results without seeds. `task_count` is the setting's.
        """
        index = self.index
        # A setting may be at several positions, and an incomplete store may have only some of them.
        if not (positions := list(index.iter_setting_positions(setting_key))):
            return
        subgrid, chunk_size = index.get_subgrid(setting_key), index.chunk_sizes["seed"]
        start, stop = 0, 1
        if seeds is not None:
            start = bisect.bisect_left(subgrid.seeds, seeds[0])
            stop = bisect.bisect_right(subgrid.seeds, seeds[-1])
        seed_chunks = range(start // chunk_size, -(-stop // chunk_size) if start < stop else 0)
        for position, seed_chunk in itertools.product(positions, seed_chunks):
            tile = index.get_partition_tile({}, seed_chunk)
            for dim, offset in position.items():
                chunk_start = offset - offset % index.chunk_sizes[dim]
                tile[dim] = slice(chunk_start, chunk_start + index.chunk_sizes[dim])
            part = subgrid.with_seeds(subgrid.seeds[tile["seed"]])
            load = partial(self._load_part, setting_key, task_count, position, tile, part, cache)
            yield StoredPart(self.measure_keys, part, load)

    def _load_part(
        self,
        setting_key: str,
        task_count: int,
        position: dict[str, int],
        tile: Tile,
        subgrid: Subgrid,
        cache: ArrayCache,
        measures: Sequence[StoredMeasure],
    ) -> StoredResults:
        """Read `measures` for the setting at `position`, in the partition `tile`."""
        indices: dict[str, Any] = {dim: index - tile[dim].start for dim, index in position.items()}
        indices["seed"] = slice(len(subgrid.seeds))

        def read_variable(measure: StoredMeasure, name: str) -> Any:
            if (layout := self.get_layout(name)) is None:
                raise CorruptStoreError(f"{self.path / name} has no intact metadata.")
            values = cache.get_or_load(
                (self.path, name, *(part.start for part in tile.values())),
                partial(read_chunks, self.path, name, layout, tile, self.files),
            )
            shape = measure.get_shape(name, task_count)
            # The store may have another grid for the measure's learner than the study has now.
            measure_indices = self.index.measure_indices.get(measure.key, {})
            selected = values[layout.select_results(indices | measure_indices, shape)]
            return selected.reshape(*subgrid.project(measure.axis_mask).shape, *shape)

        arrays: dict[str, Arrays] = {}
        for measure in measures:
            with suppress(CorruptStoreError):
                arrays[measure.key] = {
                    name: read_variable(measure, name) for name in measure.shapes
                }
        return StoredResults(arrays, self.get_warnings(setting_key))

    def _iter_intact_seed_slices(self, array_names: Sequence[str], tile: Tile) -> Iterator[slice]:
        """Yield each maximal range of seeds in which all `array_names` are intact in `tile`."""
        index = self.index

        def is_intact(seed_chunk: int) -> bool:
            partition = index.get_partition_tile(tile, seed_chunk)
            return all(self.find_intact_chunks(name, partition) for name in array_names)

        seed_chunks = range(index.count_seed_chunks(index.list_setting_keys(tile)))
        for has_results, group in itertools.groupby(seed_chunks, is_intact):
            if has_results:
                chunks = list(group)
                yield index.get_seed_slice(range(chunks[0], chunks[-1] + 1))

    @cached_property
    def _contents(self) -> tuple[Signatures, dict[str, SerialisedWarnings]]:
        """The signatures of the store's files, and its warnings by setting key."""
        if self.is_staged:
            files, warnings = staging.read_commit_records(self.path)
        else:
            manifest = Manifest.from_file(self.path / STORE_MANIFEST_NAME)
            files, warnings = manifest.files if manifest else {}, self.index.warnings
        try:
            read_verified_file(self.path, INDEX_FILE_NAME, files)
        except CorruptStoreError:
            return {}, {}
        return files, warnings


def open_indexed_stores(directory: Path, checker: FileChecker | None = None) -> list[IndexedStore]:
    """Return the stores of per-seed results in `directory`, which holds one version."""
    return [
        IndexedStore(
            directory,
            path.relative_to(directory).as_posix(),
            index,
            is_staged=not (path / STORE_MANIFEST_NAME).exists(),
            checker=checker or FileChecker(),
        )
        for path in find_indexed_stores(directory)
        if (index := StoreIndex.from_store(path))
    ]


def list_store_directories(output_directory: Path) -> list[Path]:
    """Return every directory under `output_directory` that may have stores, most recent first.

    The published copies follow those in versions/, and the staged stores come last.
    """
    return [
        *versions.list_recent_versions(output_directory),
        output_directory,
        *sorted((output_directory / paths.STAGING_DIRECTORY).glob("*/"), reverse=True),
    ]
