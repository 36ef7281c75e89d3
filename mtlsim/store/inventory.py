"""Finding which results of a study are stored intact, from indices, headers and file sizes."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from mtlsim.core.threads import map_in_threads
from mtlsim.store.indexed_store import Coverage, IndexedStore
from mtlsim.store.manifest import FileChecker
from mtlsim.store.result_reader import ResultReader
from mtlsim.store.shards import Shard
from mtlsim.store.stored_measure import StoredMeasure


class Inventory:
    """What the sources of `reader` have of `measures`, in the settings `setting_keys`."""

    def __init__(
        self,
        reader: ResultReader,
        checker: FileChecker,
        setting_keys: Collection[str],
        measures: Sequence[StoredMeasure],
    ) -> None:
        self._reader, self._checker = reader, checker
        self._setting_keys, self._measures = setting_keys, measures

    @cached_property
    def coverages(self) -> dict[str, list[Coverage]]:
        """The measure keys and the subgrid of each stored part, by setting key."""
        coverages = defaultdict(list)
        for key, shards in self.shards.items():
            coverages[key] = [shard.coverage for shard in shards if shard.coverage]
        for store in self.stores:
            for key, coverage in store.iter_coverages(self._measures, self._setting_keys):
                coverages[key].append(coverage)
        return coverages

    @cached_property
    def shards(self) -> dict[str, list[Shard]]:
        """Each setting's shards, without those that the checker finds corrupt."""
        listed = {key: self._reader.shards.list_shards(key) for key in self._setting_keys}
        statuses = {}
        for shard in (shard for shards in listed.values() for shard in shards):
            with suppress(FileNotFoundError):  # a running job has just replaced it
                statuses[shard] = shard.path.stat()
        selected = self._checker.select_files_to_read(statuses)
        results = map_in_threads(Shard.read_results, selected, self._checker.thread_count)
        corrupt = {shard for shard, stored in zip(selected, results, strict=True) if not stored}
        return {
            key: [shard for shard in shards if shard not in corrupt]
            for key, shards in listed.items()
        }

    @cached_property
    def stores(self) -> list[IndexedStore]:
        """The stores that have any of the measures and settings.

        A store is omitted if an earlier, intact one has all of those results. Most versions repeat
        each other's, and checking a store takes time for each of its files.
        """
        measure_keys = {measure.key for measure in self._measures}
        stores: list[IndexedStore] = []
        for store in self._reader.stores:
            relevant = replace(
                store.index,
                setting_keys=[key for key in store.index.setting_keys if key in self._setting_keys],
                measure_keys=list(store.measure_keys & measure_keys),
            )
            if (
                relevant.setting_keys
                and relevant.measure_keys
                and not any(other.index.contains(relevant) and other.is_intact for other in stores)
            ):
                stores.append(store)
        return stores
