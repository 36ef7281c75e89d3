"""The summary stages. Each writes its statistics as a store, and a table of them as a CSV file.

The last one joins the others' stores into summary.zarr, by linking their chunks.
"""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import xarray as xr

from mtlsim.core import paths
from mtlsim.core.chunks import Tile, compute_chunk_sizes, iter_tiles
from mtlsim.core.errors import CorruptStoreError
from mtlsim.core.tasks import TaskRunner, map_nested
from mtlsim.engine.learner_summaries import summarise_learners
from mtlsim.engine.postprocess.block_moments import BlockMoments
from mtlsim.engine.postprocess.tables import write_summary_table
from mtlsim.engine.postprocess.version import Version
from mtlsim.store.array_layout import ArrayLayout
from mtlsim.store.chunk_files import write_chunks
from mtlsim.store.indexed_store import open_indexed_stores
from mtlsim.store.manifest import REPAIR_ADVICE, Signatures
from mtlsim.store.moment_cache import MomentCache
from mtlsim.store.stage_reader import open_stage_store
from mtlsim.store.writer import StoreWriter, get_dtype_name
from mtlsim.summary import tables
from mtlsim.summary.parts import FINAL_STAGE
from mtlsim.summary.reductions import drop_reductions
from mtlsim.summary.summariser import (
    Summariser,
    Variables,
    get_block_sizes,
    get_summary_coords,
    get_widest_variable,
    join_blocks,
)

# A chunk of the summary joins blocks of the results up to this many (cell, task) combinations.
_MAX_CHUNK_ROW_COUNT = 2**16
_TABLES = {
    "summarise_discrepancy": (paths.DISCREPANCY_TABLE, tables.tabulate_discrepancy),
    "summarise_tightness": (paths.TIGHTNESS_TABLE, tables.tabulate_tightness),
    FINAL_STAGE: (paths.SUMMARY_TABLE, tables.tabulate_summary),
}
# The table of each of these stages has the rows of every learner whose results have the variable.
_LEARNER_VARIABLES = {"summarise_discrepancy": "error_theory", "summarise_tightness": "bound_value"}


def build_summary(
    stage: str,
    summariser: Summariser,
    version: Version,
    runner: TaskRunner,
    directory: Path,
    attrs: dict[str, int],
) -> None:
    """Write the store and the table of the summary `stage` to `directory`."""
    results = open_stage_store(version.directory / paths.RESULTS_STORE)
    results.attrs |= attrs
    cache = _open_moment_cache(version, stage, results)
    store_name = f"{paths.SUMMARY_PARTS_DIRECTORY}/{stage}.zarr"
    if stage == FINAL_STAGE:
        store_name = paths.SUMMARY_STORE
    writer = StoreWriter(directory / store_name, cache.index.checksum_codec_count)
    coords = get_summary_coords(results)
    writer.write_variables(coords)
    if stage == FINAL_STAGE:
        for path in sorted((version.directory / paths.SUMMARY_PARTS_DIRECTORY).glob("*.zarr")):
            writer.link_arrays(path)

    chunk_sizes, chunks = _plan_chunks(results, cache)
    chunk_writer = _ChunkWriter(results, summariser, writer.path, chunk_sizes, writer.codec_count)
    for layouts, files in map_nested(runner, chunk_writer.write_chunk, chunks):
        writer.add_arrays(layouts, files)
    cache.delete_other_files({block.checkpoint for chunk in chunks for block in chunk.blocks})
    writer.finalise_store(version.digest, results.attrs, list(coords))
    summary = open_stage_store(writer.path)
    if statistics := summariser.finalise_statistics(summary, results):
        writer.write_variables(statistics)
        writer.finalise_store(version.digest, results.attrs, list(coords))
        # `summary` now has some variables in memory, which are too large to send if it is chunked.
        is_small = len(chunks) == 1
        summary = summary.assign(statistics) if is_small else open_stage_store(writer.path)
    table_name, tabulate = _TABLES[stage]
    summaries: dict[str | None, xr.Dataset] = {None: summary}
    if variable_name := _LEARNER_VARIABLES.get(stage):
        summaries = {paths.LSSVM_LEARNER_NAME: summary} if variable_name in results else {}
        summaries.update(summarise_learners(version.directory, results, variable_name).items())
    summaries = {learner: drop_reductions(dataset) for learner, dataset in summaries.items()}
    write_summary_table(summaries, tabulate, directory / table_name, runner)


class _SummaryChunk(NamedTuple):
    tile: Tile
    blocks: list[BlockMoments]  # the blocks of the results that `tile` consists of


@dataclass(frozen=True)
class _ChunkWriter:
    """Computes the statistics of `summariser`, and writes them to the store `store_path`."""

    results: xr.Dataset
    summariser: Summariser
    store_path: Path
    chunk_sizes: dict[str, int]
    codec_count: int

    def write_chunk(
        self, chunk: _SummaryChunk, runner: TaskRunner
    ) -> tuple[dict[str, ArrayLayout], Signatures]:
        """Write `chunk` of every statistic, and return their layouts and the files written."""
        layouts, files = {}, dict[str, list[int]]()
        blocks = map_nested(runner, self._summarise_block, chunk.blocks)
        for name, variable in join_blocks(blocks, chunk.tile).items():
            sizes = {
                str(dim): self.results.sizes[dim] if dim in chunk.tile else size
                for dim, size in variable.sizes.items()
            }
            layouts[name] = layout = ArrayLayout.from_chunk_sizes(
                sizes, self.chunk_sizes, self.codec_count, variable.attrs, get_dtype_name(variable)
            )
            files |= write_chunks(self.store_path, name, layout, chunk.tile, variable.values)
        return layouts, files

    def _summarise_block(self, block: BlockMoments, runner: TaskRunner) -> tuple[Tile, Variables]:
        results = self.results.isel(block.tile).reset_coords(drop=True)
        seed_pass = self.summariser.seed_pass
        moments = {} if seed_pass.is_empty else block.merge_cached(results, runner, seed_pass)
        reduce_seeds = partial(block.reduce_seeds, results, runner)
        return block.tile, self.summariser.summarise_block(results, moments, reduce_seeds)


def _open_moment_cache(version: Version, stage: str, results: xr.Dataset) -> MomentCache:
    """Return the cache of the moments of `stage`, for the version's results.zarr, `results`."""
    stores = open_indexed_stores(version.directory)
    store = next((store for store in stores if store.name == paths.RESULTS_STORE), None)
    if not (store and store.files):
        raise CorruptStoreError(
            f"{version.directory / paths.RESULTS_STORE} has no intact index. {REPAIR_ADVICE}"
        )
    layouts = {str(name): layout for name in results if (layout := store.get_layout(str(name)))}
    return MomentCache(version.moments_directory / stage, store.index, layouts, store.files)


def _plan_chunks(
    results: xr.Dataset, cache: MomentCache
) -> tuple[dict[str, int], list[_SummaryChunk]]:
    """Return the summary's chunk sizes and its chunks, each a whole number of blocks."""
    sizes, block_sizes = get_block_sizes(results)
    row_sizes = get_widest_variable(results).sizes
    block_row_count = math.prod(block_sizes[str(dim)] for dim in row_sizes if dim != "seed")
    block_counts = {dim: math.ceil(size / block_sizes[dim]) for dim, size in sizes.items()}
    blocks_per_chunk = compute_chunk_sizes(block_counts, _MAX_CHUNK_ROW_COUNT / block_row_count)
    chunk_sizes = {dim: blocks_per_chunk[dim] * block_sizes[dim] for dim in sizes}
    chunks = [
        _SummaryChunk(
            tile,
            [
                BlockMoments.from_cache(cache, block)
                for block in iter_tiles(sizes, block_sizes, tile)
            ],
        )
        for tile in iter_tiles(sizes, chunk_sizes)
    ]
    return chunk_sizes, chunks
