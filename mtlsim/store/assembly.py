"""Assembling partitions: moving results from shards, or from earlier stores, into chunks."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mtlsim.core.chunks import Tile
from mtlsim.measures import Arrays
from mtlsim.store import staging
from mtlsim.store.array_layout import METADATA_FILE_NAME
from mtlsim.store.assembly_plan import AssemblyTarget, AssemblyTask
from mtlsim.store.chunk_files import write_chunks
from mtlsim.store.manifest import Signatures
from mtlsim.store.result_reader import ResultReader
from mtlsim.store.shards import ShardDirectory
from mtlsim.store.store_index import INDEX_FILE_NAME
from mtlsim.store.warning_counts import WarningCounts, merge_warnings


class PartitionAssembler:
    """Writes the partitions of `task` to the staged stores of `target`."""

    def __init__(self, target: AssemblyTarget, task: AssemblyTask, reader: ResultReader) -> None:
        self._target, self._task, self._reader = target, task, reader
        self._setting_keys = target.index.list_setting_keys(task.setting_tile)
        start_indices = (part.start for part in task.setting_tile.values())
        seed_label = task.seed_chunks.start if task.seeded else "theory"
        self._record_name = "-".join(map(str, [*start_indices, seed_label]))
        self._warnings: dict[str, WarningCounts] = {}  # by setting key
        self._metadata_files: dict[str, Signatures] = {}  # by store
        self.chunks: dict[str, Signatures] = {name: {} for name in task.array_names}  # by store

    @property
    def is_committed(self) -> bool:
        """Whether an earlier attempt at the task has written all its commit records."""
        return all(
            staging.has_commit_record(self._target.staging_directory / name, self._record_name)
            for name in self._task.array_names
        )

    def read_arrays(self, store_name: str, names: Sequence[str], tile: Tile) -> Arrays:
        """Return the arrays `names` of a store in the partition `tile`, with the store's axes.

        They must be all seeded or all unseeded. Missing seeds and tasks are NaN.
        """
        index, store = self._target.index, self._target.stores[store_name]
        layouts = {name: store.arrays[name] for name in names}
        arrays = {name: np.full(x.get_tile_shape(tile), np.nan) for name, x in layouts.items()}
        measures = [m for m in store.measures if not layouts.keys().isdisjoint(m.shapes)]
        positions = itertools.product(
            *(range(part.stop - part.start) for part in self._task.setting_tile.values())
        )
        for key, task_count, position in zip(
            self._setting_keys, self._task.task_counts, positions, strict=True
        ):
            subgrid = index.get_subgrid(key)
            subgrid = subgrid.with_seeds(subgrid.seeds[tile["seed"]])
            if not subgrid.seeds and measures[0].seeded:
                continue
            stored = self._reader.read_results(
                key, task_count, measures, subgrid, self._target.is_partial
            )
            if stored.warnings:
                merge_warnings(self._warnings.setdefault(key, {}), stored.warnings)
            indices: dict[str, Any] = dict(zip(self._task.setting_tile, position, strict=True))
            indices["seed"] = slice(len(subgrid.seeds))
            for measure in measures:
                for name in layouts.keys() & stored.arrays.get(measure.key, {}).keys():
                    shape = measure.get_shape(name, task_count)
                    view = arrays[name][
                        layouts[name].select_results(indices | measure.indices, shape)
                    ]
                    view[...] = stored.arrays[measure.key][name].reshape(view.shape)
        return arrays

    def write_arrays(self, store_name: str, arrays: Arrays, tile: Tile) -> None:
        """Write those of `arrays`, a result of `read_arrays`, that the task must write."""
        path, store = self._target.staging_directory / store_name, self._target.stores[store_name]
        for name in self._task.array_names[store_name]:
            self.chunks[store_name] |= write_chunks(
                path, name, store.arrays[name], tile, arrays[name], sync=True
            )

    def write_metadata(self) -> None:
        """Write the staged stores' metadata. Call this before `write_arrays`.

        If the task is then killed, the index tells a later run whether it may delete the chunks.
        """
        for store_name in self._task.array_names:
            store = self._target.stores[store_name]
            metadata = {INDEX_FILE_NAME: store.index.to_json()} | {
                f"{name}/{METADATA_FILE_NAME}": layout.to_json()
                for name, layout in store.arrays.items()
            }
            path = self._target.staging_directory / store_name
            self._metadata_files[store_name] = staging.write_metadata(path, metadata)

    def write_commit_records(self) -> None:
        for store_name, chunks in self.chunks.items():
            staging.write_commit_record(
                self._target.staging_directory / store_name,
                self._record_name,
                chunks | self._metadata_files[store_name],
                self._warnings,
            )

    def delete_shards(self) -> None:
        """Delete the shards that lie within the task's partitions. Call this after committing."""
        # Other tasks read the theory's shards to compute their moments, so those stay for now.
        if self._task.seeded:
            seed_slice = self._target.index.get_seed_slice(self._task.seed_chunks)
            delete_stored_shards(self._target, self._reader.shards, self._setting_keys, seed_slice)


def delete_stored_shards(
    target: AssemblyTarget,
    shards: ShardDirectory,
    setting_keys: Sequence[str],
    seed_slice: slice | None,
) -> None:
    """Delete each shard of `setting_keys` whose results are all in the stores of `target`.

    Only the seeds at the positions `seed_slice` count as stored. None selects the shards that have
    no seeds.
    """
    if target.is_partial or (seed_slice and target.index.is_seedless):
        return
    measure_keys = {measure.key for store in target.stores.values() for measure in store.measures}
    for key in setting_keys:
        subgrid = target.index.get_subgrid(key)
        seeds = subgrid.seeds[seed_slice] if seed_slice else None
        for shard in shards.find_shards(key, seeds):
            if shard.coverage:
                keys, stored = shard.coverage
                if keys <= measure_keys and subgrid.with_seeds(seeds or stored.seeds).contains(
                    stored
                ):
                    shard.path.unlink(missing_ok=True)


def iter_task_tiles(target: AssemblyTarget, task: AssemblyTask) -> Iterator[tuple[int, Tile]]:
    """Yield the index along `seed` and the tile of each partition of `task`."""
    for seed_chunk in task.seed_chunks:
        yield seed_chunk, target.index.get_partition_tile(task.setting_tile, seed_chunk)
