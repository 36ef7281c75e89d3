"""Planning a version's stores: which chunks are linked from earlier stores, and which are written.

A partition is one chunk of the setting axes and of the seeds, with every beta, lambda and gamma.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from mtlsim.core import paths
from mtlsim.core.chunks import Tile
from mtlsim.store import generations, partitioning, schema
from mtlsim.store.array_layout import ArrayLayout
from mtlsim.store.indexed_store import IndexedStore
from mtlsim.store.manifest import Signatures
from mtlsim.store.store_index import StoreIndex
from mtlsim.store.stored_measure import StoredMeasure, describe_measures
from mtlsim.store.warning_counts import WarningCounts, merge_warnings
from mtlsim.study import Study

# A task assembles up to this many consecutive partitions, and merges their moments into one file.
MAX_TASK_PARTITIONS = 8


@dataclass(frozen=True)
class StoreLayout:
    """One store of a version: its index, its measures, and its arrays other than coordinates."""

    index: StoreIndex
    measures: list[StoredMeasure]
    arrays: dict[str, ArrayLayout]


@dataclass(frozen=True)
class AssemblyTarget:
    """What all assembly tasks of a run share. Its paths are absolute, and it has no user code."""

    output_directory: Path  # has the shards and the earlier stores
    staging_directory: Path
    stores: dict[str, StoreLayout]  # by path relative to a version
    # True for `mtlsim partial`: a missing result is NaN, and every shard is kept.
    is_partial: bool

    @property
    def index(self) -> StoreIndex:
        """The index of results.zarr, whose settings, grid and partitions all stores share."""
        return self.stores[paths.RESULTS_STORE].index


@dataclass(frozen=True)
class AssemblyTask:
    """The arrays to write in consecutive partitions of one chunk of the setting axes."""

    setting_tile: Tile
    task_counts: list[int]  # each setting's number of tasks in the learning problem
    seed_chunks: range  # the partitions' indices along `seed`
    seeded: bool  # if False, the task writes the arrays that have no seeds
    array_names: dict[str, list[str]]  # by store
    linked_chunks: Signatures  # the other chunks of results.zarr in these partitions
    byte_count: int  # of the uncompressed results that it writes


@dataclass
class AssemblyPlan:
    target: AssemblyTarget
    tasks: list[AssemblyTask] = field(default_factory=list)
    # The chunks to link, by the store that gets them and then by the earlier store that has them.
    links: dict[str, dict[Path, Signatures]] = field(default_factory=dict)
    linked_warnings: dict[str, WarningCounts] = field(default_factory=dict)  # by setting key


def plan_assembly(
    study: Study,
    seed_counts: dict[str, int],
    earlier_stores: Sequence[IndexedStore],
    partial_directory: Path | None = None,
) -> AssemblyPlan:
    """Plan the stores of `study`, reusing the unchanged chunks of `earlier_stores`.

    `seed_counts` maps each setting's cache key to its number of seeds, and is empty if the study
    fixes the seeds. With `partial_directory`, plan those of `mtlsim partial`, which go there.
    """
    directory = (partial_directory or study.output_directory).absolute()
    index = _build_shared_index(study, seed_counts, directory, earlier_stores)
    layouts, sources = {}, {}
    for name, layout in _iter_store_layouts(study, index):
        same_name_stores = [store for store in earlier_stores if store.name == name]
        layouts[name], sources[name] = _inherit_encodings(layout, same_name_stores, directory)
    target = AssemblyTarget(
        study.output_directory.absolute(),
        directory / paths.STAGING_DIRECTORY / paths.make_run_id(),
        layouts,
        is_partial=partial_directory is not None,
    )
    planner = _ChunkPlanner(study, AssemblyPlan(target), sources)
    for setting_tile in index.iter_setting_tiles():
        planner.add_setting_tile(setting_tile)
    return planner.plan


def _build_shared_index(
    study: Study, seed_counts: dict[str, int], directory: Path, earlier: Sequence[IndexedStore]
) -> StoreIndex:
    """Return the index that all stores of `study` share, with no measures or warnings yet."""
    setting_sizes = {dim: len(values) for dim, values in study.setting_axes.items()}
    # `subgrid.seeds` has one placeholder seed if the study has none.
    seeds = study.subgrid.seeds[: max(seed_counts.values(), default=None)]
    index = StoreIndex(
        setting_keys=[setting.key for setting in study.settings],
        measure_keys=[],
        subgrid=study.subgrid.with_seeds(seeds),
        dimension_sizes=setting_sizes | {"seed": len(seeds) if study.seeds else 0},
        chunk_sizes=partitioning.choose_chunk_sizes(study, seed_counts),
        checksum_codec_count=generations.find_unused_codec_count(
            directory, (store.index for store in earlier)
        ),
        warnings={},
        seed_counts=seed_counts,
    )
    results_indices = (store.index for store in earlier if store.name == paths.RESULTS_STORE)
    chunk_sizes = partitioning.inherit_chunk_sizes(study, index, results_indices)
    return replace(index, chunk_sizes=chunk_sizes)


def _iter_store_layouts(study: Study, index: StoreIndex) -> Iterator[tuple[str, StoreLayout]]:
    measures: dict[str, list[StoredMeasure]] = defaultdict(list)
    arrays: dict[str, dict[str, ArrayLayout]] = defaultdict(dict)
    for measure, stored in describe_measures(study.measure_keys, study.target_type).items():
        measures[stored.store_name].append(stored)
        for name, variable in measure.variables.items():
            if name not in arrays[stored.store_name]:
                arrays[stored.store_name][name] = ArrayLayout.from_chunk_sizes(
                    schema.get_dimension_sizes(
                        study, measure, variable, index.dimension_sizes["seed"]
                    ),
                    index.chunk_sizes,
                    index.checksum_codec_count,
                    {"long_name": variable.long_name},
                )
    for name, store_measures in measures.items():
        indices = {measure.key: measure.indices for measure in store_measures}
        store_index = replace(index, measure_keys=list(indices), measure_indices=indices)
        yield name, StoreLayout(store_index, store_measures, arrays[name])


def _inherit_encodings(
    layout: StoreLayout, earlier_stores: Sequence[IndexedStore], output_directory: Path
) -> tuple[StoreLayout, dict[str, list[IndexedStore]]]:
    """Give each array of `layout` the codecs of an earlier array that it extends, if there is one.

    Also return, by array name, the stores among `earlier_stores` whose chunks it can then link.
    """
    extended = [store for store in earlier_stores if layout.index.extends(store.index)]
    diverged_counts = generations.find_diverged_codec_counts(
        output_directory, [store.index for store in extended]
    )
    arrays, inherited_counts, sources = dict(layout.arrays), {}, {}
    for name, array in layout.arrays.items():
        indices = {m.key: m.indices for m in layout.measures if name in m.shapes}
        compatible = {
            store: earlier
            for store in extended
            if indices.keys() <= store.measure_keys
            and all(store.index.measure_indices.get(key, {}) == indices[key] for key in indices)
            and (earlier := store.get_layout(name))
            and (list(earlier.sizes), earlier.chunk_shape) == (list(array.sizes), array.chunk_shape)
        }
        # An open reader of any array with the same number of codecs would decode the new chunks,
        # so the new array must extend all of those.
        excluded_counts = diverged_counts | {
            store.index.inherited_codec_counts.get(name, store.index.checksum_codec_count)
            for store in earlier_stores
            if store not in compatible and not store.is_staged and store.get_layout(name)
        }
        encodings = {
            store: (earlier.codec_count, earlier.is_compressed)
            for store, earlier in compatible.items()
            if earlier.codec_count not in excluded_counts
        }
        if encoding := next(iter(encodings.values()), None):
            arrays[name] = replace(array, codec_count=encoding[0], is_compressed=encoding[1])
            inherited_counts[name] = encoding[0]
            sources[name] = [store for store in encodings if encodings[store] == encoding]
    index = replace(layout.index, inherited_codec_counts=inherited_counts)
    return StoreLayout(index, layout.measures, arrays), sources


class _ChunkPlanner:
    """Adds links and tasks to `plan`. `sources` has each array's earlier stores, by store name."""

    def __init__(
        self, study: Study, plan: AssemblyPlan, sources: dict[str, dict[str, list[IndexedStore]]]
    ) -> None:
        self.plan, self._sources, self._index = plan, sources, plan.target.index
        self._task_counts = {s.key: s.dimensions.task_count for s in study.settings}
        self._measure_keys = set(study.measure_keys.values())
        seed_bytes = partitioning.compute_seed_bytes(study)
        partition_bytes = seed_bytes * partitioning.count_partition_seeds(self._index)
        max_task_bytes = MAX_TASK_PARTITIONS * partitioning.MAX_PARTITION_BYTES
        self._task_length = max(1, min(MAX_TASK_PARTITIONS, max_task_bytes // partition_bytes))

    def add_setting_tile(self, setting_tile: Tile) -> None:
        """Plan every partition of the settings in `setting_tile`."""
        keys = self._index.list_setting_keys(setting_tile)
        unchanged_counts = {
            store: self._count_unchanged_chunks(store.index, setting_tile)
            for sources in self._sources.values()
            for store in set().union(*sources.values())
        }
        used_sources: set[IndexedStore] = set()
        for seeded in (False, True):
            seed_chunks = range(self._index.count_seed_chunks(keys) if seeded else 1)
            partitions = [
                self._link_partition(setting_tile, chunk, seeded, unchanged_counts, used_sources)
                for chunk in seed_chunks
            ]
            names_by_chunk = [array_names for array_names, _ in partitions]
            for array_names, chunks in itertools.groupby(seed_chunks, names_by_chunk.__getitem__):
                for batch in itertools.batched(chunks, self._task_length, strict=False):
                    if array_names:
                        linked = {k: v for chunk in batch for k, v in partitions[chunk][1].items()}
                        self._add_task(setting_tile, batch, seeded, array_names, linked)
        for store, key in itertools.product(used_sources, keys):
            if warnings := store.get_warnings(key):
                merged = self.plan.linked_warnings.setdefault(key, {})
                merge_warnings(merged, warnings, plugin_keys=self._measure_keys)

    def _count_unchanged_chunks(self, earlier: StoreIndex, setting_tile: Tile) -> float:
        """Return how many leading partitions of `setting_tile` have the same seeds in `earlier`."""
        index, keys = self._index, self._index.list_setting_keys(setting_tile)
        if earlier.list_setting_keys(setting_tile) != keys:
            return -1  # not even the arrays without seeds are unchanged
        grown_keys = [key for key in keys if earlier.count_seeds(key) != index.count_seeds(key)]
        return earlier.count_full_seed_chunks(grown_keys) if grown_keys else math.inf

    def _link_partition(
        self,
        setting_tile: Tile,
        seed_chunk: int,
        seeded: bool,
        unchanged_counts: dict[IndexedStore, float],
        used_sources: set[IndexedStore],
    ) -> tuple[dict[str, list[str]], Signatures]:
        """Link what is unchanged of one partition's arrays with seeds, or of those without.

        Return the other arrays' names by store, and the linked chunks of results.zarr.
        """
        tile = self._index.get_partition_tile(setting_tile, seed_chunk)
        min_unchanged_count = seed_chunk + 1 if seeded else 0
        array_names = defaultdict(list)
        results_chunks: Signatures = {}
        for store_name, layout in self.plan.target.stores.items():
            for name, array in layout.arrays.items():
                if ("seed" in array.sizes) != seeded:
                    continue
                for source in self._sources[store_name].get(name, ()):
                    if unchanged_counts[source] >= min_unchanged_count and (
                        chunks := source.find_intact_chunks(name, tile)
                    ):
                        links = self.plan.links.setdefault(store_name, {})
                        links.setdefault(source.path, {}).update(chunks)
                        used_sources.add(source)
                        if store_name == paths.RESULTS_STORE:
                            results_chunks |= chunks
                        break
                else:
                    array_names[store_name].append(name)
        return dict(array_names), results_chunks

    def _add_task(
        self,
        setting_tile: Tile,
        seed_chunks: Sequence[int],
        seeded: bool,
        array_names: dict[str, list[str]],
        linked_chunks: Signatures,
    ) -> None:
        chunk_range, stores = range(seed_chunks[0], seed_chunks[-1] + 1), self.plan.target.stores
        keys = self._index.list_setting_keys(setting_tile)
        tile = setting_tile | {"seed": self._index.get_seed_slice(chunk_range)}
        element_count = sum(
            math.prod(stores[store_name].arrays[name].get_tile_shape(tile))
            for store_name, names in array_names.items()
            for name in names
        )
        task_counts = [self._task_counts[key] for key in keys]
        self.plan.tasks.append(
            AssemblyTask(
                setting_tile,
                task_counts,
                chunk_range,
                seeded,
                array_names,
                linked_chunks,
                8 * element_count,
            )
        )
