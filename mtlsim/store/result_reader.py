"""Reading one setting's results from wherever they are: in stores, in shards, or partly in each."""

import bisect
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from mtlsim.core import paths
from mtlsim.core.errors import CorruptStoreError
from mtlsim.measures import Arrays
from mtlsim.measures.subgrid import Subgrid
from mtlsim.store.array_cache import ArrayCache
from mtlsim.store.indexed_store import IndexedStore, list_store_directories, open_indexed_stores
from mtlsim.store.manifest import REPAIR_ADVICE, FileChecker
from mtlsim.store.shards import Shard, ShardDirectory
from mtlsim.store.stored_measure import StoredMeasure, StoredPart, StoredResults
from mtlsim.store.warning_counts import SEEDLESS, WarningCounts, merge_warnings


class ResultReader:
    """Reads the results under `output_directory`, and verifies the checksum of every file read."""

    def __init__(self, output_directory: Path, checker: FileChecker | None = None) -> None:
        self.output_directory = output_directory
        self._checker, self._cache = checker or FileChecker(), ArrayCache()
        self.stores: list[IndexedStore] = []
        self._directories: list[Path] = []
        self._list_sources()

    def _list_sources(self) -> None:
        self.shards = ShardDirectory(self.output_directory / paths.SHARDS_DIRECTORY)
        directories = list_store_directories(self.output_directory)
        # Complete stores do not change, but staged ones gain partitions.
        if directories != self._directories or directories[-1] != self.output_directory:
            self._directories = directories
            self.stores = [
                store for path in directories for store in open_indexed_stores(path, self._checker)
            ]

    def iter_parts(
        self, setting_key: str, task_count: int, seeds: Sequence[int] | None
    ) -> Iterator[StoredPart]:
        """Yield the setting's stored parts that may have any of the sorted `seeds`, unread.

        `seeds=None` selects the results without seeds. Complete stores come first, so that a
        published value is never replaced by one that was computed again.
        """
        for store in self.stores:
            if not store.is_staged:
                yield from store.iter_parts(setting_key, task_count, seeds, self._cache)
        for shard in self.shards.find_shards(setting_key, seeds):
            if shard.coverage:
                yield StoredPart(*shard.coverage, partial(self._load_shard, shard, seeds))
        for store in self.stores:
            if store.is_staged:
                yield from store.iter_parts(setting_key, task_count, seeds, self._cache)

    def read_results(
        self,
        setting_key: str,
        task_count: int,
        measures: Sequence[StoredMeasure],
        subgrid: Subgrid,
        allow_missing: bool = False,
    ) -> StoredResults:
        """Return `measures` in `subgrid` of the setting `setting_key`, of `task_count` tasks.

        The measures must be all seeded or all unseeded. A result that no intact file has is NaN if
        `allow_missing`, and otherwise raises `CorruptStoreError`.
        """
        merger = _PartMerger(measures, subgrid)
        merger.add_parts(self.iter_parts(setting_key, task_count, merger.seeds))
        if merger.incomplete_measures:
            # A job may have moved results to another shard or to a store since the last listing.
            self._list_sources()
            merger.add_parts(self.iter_parts(setting_key, task_count, merger.seeds))
        if merger.incomplete_measures and not allow_missing:
            measure = merger.incomplete_measures[0]
            is_filled = merger.is_filled[measure.key]
            raise CorruptStoreError(
                f"{np.count_nonzero(~is_filled)} of {is_filled.size} results of {measure.title} "
                f"for setting {setting_key} in {self.output_directory} are missing or corrupt. "
                f"{REPAIR_ADVICE}"
            )
        return StoredResults(merger.arrays, merger.warnings)

    def _load_shard(
        self, shard: Shard, seeds: Sequence[int] | None, _: Sequence[StoredMeasure]
    ) -> StoredResults:
        results = self._cache.get_or_load(
            shard.path, lambda: shard.read_results() or StoredResults({}, {})
        )
        # Callers read seeds in ascending order, so none needs this shard again.
        if seeds and shard.seed_bounds and shard.seed_bounds[1] <= seeds[-1]:
            self._cache.discard(shard.path)
        return results


class _PartMerger:
    """Fills arrays for `measures` over `subgrid`, each cell from the first part that has it."""

    def __init__(self, measures: Sequence[StoredMeasure], subgrid: Subgrid) -> None:
        self.seeds = subgrid.seeds if any(measure.seeded for measure in measures) else None
        self.incomplete_measures = list(measures)
        self.is_filled = {
            measure.key: np.zeros(subgrid.project(measure.axis_mask).shape, bool)
            for measure in measures
        }
        self.arrays: dict[str, Arrays] = {}
        self.warnings: WarningCounts = {}
        self._subgrid = subgrid

    def add_parts(self, parts: Iterator[StoredPart]) -> None:
        while self.incomplete_measures and (part := next(parts, None)):
            self._add_part(part)
            self.incomplete_measures = [
                measure
                for measure in self.incomplete_measures
                if not self.is_filled[measure.key].all()
            ]

    def _add_part(self, part: StoredPart) -> None:
        @cache
        def find_overlap(axis_mask: tuple[bool, ...]) -> Any:
            return _find_overlap(self._subgrid.project(axis_mask), part.subgrid.project(axis_mask))

        measures = [
            measure
            for measure in self.incomplete_measures
            if measure.key in part.measure_keys
            and (overlap := find_overlap(measure.axis_mask))
            and not self.is_filled[measure.key][overlap[0]].all()
        ]
        if not measures:
            return
        stored = part.load(measures)
        measures = [measure for measure in measures if measure.key in stored.arrays]
        for measure in measures:
            self._copy_values(measure, stored.arrays[measure.key], *find_overlap(measure.axis_mask))
        if measures:
            keys = {measure.key for measure in measures}
            merge_warnings(self.warnings, stored.warnings, self.seeds or [SEEDLESS], keys)

    def _copy_values(
        self, measure: StoredMeasure, source: Arrays, target_index: Any, source_index: Any
    ) -> None:
        is_filled, arrays = self.is_filled[measure.key], self.arrays.setdefault(measure.key, {})
        was_filled = is_filled[target_index]
        for name in measure.shapes:
            values = source[name][source_index]
            if name not in arrays:
                arrays[name] = np.full(is_filled.shape + values.shape[is_filled.ndim :], np.nan)
            elif was_filled.any():
                mask = np.expand_dims(was_filled, tuple(range(was_filled.ndim, values.ndim)))
                values = np.where(mask, arrays[name][target_index], values)
            arrays[name][target_index] = values
        is_filled[target_index] = True


def _find_overlap(requested: Subgrid, stored: Subgrid) -> tuple[Any, Any] | None:
    """Return two NumPy indices that select the grid points common to `requested` and `stored`.

    The first indexes an array over `requested`, and the second an array over `stored`. Return None
    if the grids have no common point.
    """
    matches = [_match_axis_values(*axes) for axes in zip(requested, stored, strict=True)]
    requested_indices, stored_indices = zip(*matches, strict=True)
    if not all(len(indices) for indices in requested_indices):
        return None
    return _make_array_index(requested_indices), _make_array_index(stored_indices)


def _make_array_index(indices_by_axis: Sequence[Sequence[int]]) -> Any:
    """Return an index of the outer product of `indices_by_axis`: slices if possible, for speed."""
    if all(indices[-1] - indices[0] == len(indices) - 1 for indices in indices_by_axis):
        return tuple(slice(indices[0], indices[-1] + 1) for indices in indices_by_axis)
    return np.ix_(*indices_by_axis)


def _match_axis_values(
    left: Sequence[Any], right: Sequence[Any]
) -> tuple[Sequence[int], Sequence[int]]:
    """Return the indices in `left` and in `right` of their common values. Both must be sorted."""
    if left == right:
        return range(len(left)), range(len(left))
    if isinstance(left, range) and isinstance(right, range):
        start, stop = max(left.start, right.start), min(left.stop, right.stop)
        return (
            range(start - left.start, stop - left.start),
            range(start - right.start, stop - right.start),
        )
    left_indices, right_indices = [], []
    for right_index, value in enumerate(right):
        left_index = bisect.bisect_left(left, value)
        if left_index < len(left) and left[left_index] == value:
            left_indices.append(left_index)
            right_indices.append(right_index)
    return left_indices, right_indices
