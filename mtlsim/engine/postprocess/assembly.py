"""The stage `assemble`: tasks write partitions and their moments, and one step joins them."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
lazy import xarray as xr

from mtlsim.core import paths
from mtlsim.core.chunks import Tile
from mtlsim.core.tasks import TaskRunner
from mtlsim.engine.postprocess.version import Version
from mtlsim.measures import Arrays
from mtlsim.statistics.moments import MomentsByName, compute_moments, merge_moments
from mtlsim.store import generations, schema
from mtlsim.store.assembly import PartitionAssembler, iter_task_tiles
from mtlsim.store.assembly_plan import AssemblyPlan, AssemblyTarget, AssemblyTask
from mtlsim.store.consolidation import consolidate_stores, delete_consolidated_files
from mtlsim.store.moment_cache import MomentCache, save_moments, should_cache_moments
from mtlsim.store.result_reader import ResultReader
from mtlsim.store.sources import write_sources
from mtlsim.store.temporary_directories import create_temporary_directory, replace_path
from mtlsim.study import Study
from mtlsim.summary.summariser import SeedPass, Summariser

_GROUPS_PER_SLOT = 8  # a group lists the stored files once, but smaller groups balance the load


@dataclass(frozen=True)
class Assembler:
    """Runs assembly tasks. While a partition is in memory, it also computes its moments."""

    target: AssemblyTarget
    moments_directory: Path
    seed_passes: dict[str, SeedPass]  # by the summary stage that merges their moments
    # The sample counts, and the coordinates of each dimension of results.zarr but `seed`.
    static_arrays: dict[str, schema.LabelledArray]

    @classmethod
    def from_study(
        cls,
        study: Study,
        version: Version,
        target: AssemblyTarget,
        summarisers: dict[str, Summariser],
    ) -> Self:
        passes = {stage: summariser.seed_pass for stage, summariser in summarisers.items()}
        static_arrays = dict(schema.iter_size_variables(study)) | {
            name: (dims, values, attrs)
            for name, (dims, values, attrs) in schema.iter_coordinates(study, seed_count=0)
            if dims == [name] and name != "seed"
        }
        used_passes = {stage: passes[stage] for stage in passes if not passes[stage].is_empty}
        return cls(target, version.moments_directory, used_passes, static_arrays)

    def map_tasks(self, tasks: Sequence[AssemblyTask], runner: TaskRunner) -> None:
        runner.map_tasks(self.run_tasks, group_tasks(tasks, _GROUPS_PER_SLOT * runner.slot_count))

    def run_tasks(self, tasks: Sequence[AssemblyTask]) -> None:
        reader = ResultReader(self.target.output_directory)
        for task in tasks:
            assembler = PartitionAssembler(self.target, task, reader)
            if not assembler.is_committed:
                assembler.write_metadata()
                self._write_partitions(task, assembler)
                assembler.write_commit_records()
            assembler.delete_shards()

    def _write_partitions(self, task: AssemblyTask, assembler: PartitionAssembler) -> None:
        index, layouts = self.target.index, self.target.stores[paths.RESULTS_STORE].arrays
        seeded_names = [name for name in layouts if "seed" in layouts[name].sizes]
        moment_chunks, theory = self._select_moment_chunks(task), {}
        if moment_chunks:
            theory_names = [name for name in layouts if name not in seeded_names]
            tile = index.get_partition_tile(task.setting_tile, 0)
            theory = assembler.read_arrays(paths.RESULTS_STORE, theory_names, tile)
        moments: dict[str, MomentsByName] = {stage: {} for stage in self.seed_passes}
        for (seed_chunk, tile), (store_name, names) in itertools.product(
            iter_task_tiles(self.target, task), task.array_names.items()
        ):
            has_moments = store_name == paths.RESULTS_STORE and seed_chunk in moment_chunks
            arrays = assembler.read_arrays(store_name, seeded_names if has_moments else names, tile)
            assembler.write_arrays(store_name, arrays, tile)
            if has_moments:
                seeds = self._create_dataset(theory | arrays, tile)
                for stage, seed_pass in self.seed_passes.items():
                    moments[stage] = merge_moments(
                        [moments[stage], compute_moments(seed_pass(seeds))]
                    )
        for stage in moments if moment_chunks else ():
            chunks = task.linked_chunks | assembler.chunks[paths.RESULTS_STORE]
            cache = MomentCache(self.moments_directory / stage, index, layouts, chunks)
            save_moments(cache.get_path(task.setting_tile, moment_chunks), moments[stage])

    def _select_moment_chunks(self, task: AssemblyTask) -> range:
        """Return the partitions of `task` whose moments to save: those with all their seeds."""
        index = self.target.index
        full_count = index.count_full_seed_chunks(index.list_setting_keys(task.setting_tile))
        seed_chunks = range(task.seed_chunks.start, min(task.seed_chunks.stop, full_count))
        has_results = task.seeded and paths.RESULTS_STORE in task.array_names
        return seed_chunks if has_results and should_cache_moments(index, seed_chunks) else range(0)

    def _create_dataset(self, arrays: Arrays, tile: Tile) -> xr.Dataset:
        index, layouts = self.target.index, self.target.stores[paths.RESULTS_STORE].arrays
        static = xr.Dataset(self.static_arrays).isel(tile, missing_dims="ignore")
        variables = {name: (list(layouts[name].sizes), arrays[name]) for name in arrays}
        seeds = np.array(index.subgrid.seeds[tile["seed"]])
        return xr.Dataset({**static.variables, **variables}, {"seed": seeds})


def group_tasks(tasks: Sequence[AssemblyTask], group_count: int) -> list[list[AssemblyTask]]:
    """Split `tasks` into at most `group_count` runs of consecutive tasks, of about equal size."""
    byte_counts = np.array([task.byte_count for task in tasks])
    midpoints = np.cumsum(byte_counts) - byte_counts / 2
    labels = (group_count * midpoints / byte_counts.sum()).astype(int)
    groups = itertools.groupby(zip(labels, tasks, strict=True), key=lambda item: item[0])
    return [[task for _, task in group] for _, group in groups]


def consolidate_version(study: Study, version: Version, plan: AssemblyPlan) -> None:
    """Put the stores in `version` after the tasks of `plan`, and delete the other copies."""
    target = plan.target
    indices = [store.index for store in target.stores.values()]
    if target.is_partial:  # other versions are recorded when they are published
        generations.record_codec_counts(version.directory, indices)
    else:
        _save_user_code(study, version)
    version.write_stage("assemble", partial(consolidate_stores, study, plan))
    delete_consolidated_files(target)


def _save_user_code(study: Study, version: Version) -> None:
    """Copy the source of the user's modules into `version`.

    No manifest lists these files, so they are not published and the user may delete them.
    """
    with create_temporary_directory(version.output_directory) as temporary_directory:
        source_directory = temporary_directory / paths.USER_CODE_DIRECTORY
        write_sources(study, source_directory)
        if source_directory.exists():
            target = version.directory / paths.USER_CODE_DIRECTORY
            replace_path(source_directory, target, temporary_directory)
