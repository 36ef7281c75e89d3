"""Moments over all seeds of a block of the grid, from cached files or else from its cells."""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import xarray as xr

from mtlsim.core.chunks import Tile
from mtlsim.core.tasks import TaskRunner, split_into_groups
from mtlsim.statistics.moments import (
    MomentsByName,
    SeedFunction,
    accumulate_seed_moments,
    merge_moments,
)
from mtlsim.store.moment_cache import (
    MIN_CACHED_SEED_COUNT,
    MomentCache,
    load_moments,
    save_moments,
    should_cache_moments,
)
from mtlsim.summary.summariser import SeedPass


class _SeedRange(NamedTuple):
    seeds: slice  # positions on the axis `seed`
    path: Path | None  # the file that has or may get their moments; None if they are too few


@dataclass(frozen=True)
class BlockMoments:
    """How to reduce the seeds of the block `tile`, which is one chunk of every other axis."""

    tile: Tile
    batch_size: int  # the seeds of one partition
    # These cover the partitions that no further seed would change. Their moments are merged into
    # `checkpoint`, which is all that a later version needs of them.
    full_ranges: list[_SeedRange]
    checkpoint: Path | None
    remaining_seeds: slice
    seed_groups: list[slice]  # cover all seeds, one for each task of an uncached pass

    @classmethod
    def from_cache(cls, cache: MomentCache, tile: Tile) -> Self:
        index = cache.index
        keys, batch_size = index.list_setting_keys(tile), index.chunk_sizes["seed"]
        chunk_count, full_count = index.count_seed_chunks(keys), index.count_full_seed_chunks(keys)

        def get_path(seed_chunks: range) -> Path | None:
            return (
                cache.get_path(tile, seed_chunks)
                if should_cache_moments(index, seed_chunks)
                else None
            )

        def split_chunks(start: int, stop: int) -> list[range]:
            min_size = math.ceil(MIN_CACHED_SEED_COUNT / batch_size)
            return [range(g[0], g[-1] + 1) for g in split_into_groups(range(start, stop), min_size)]

        ranges, position = [], 0
        for cached in cache.iter_cached_ranges(tile, full_count):
            ranges += [*split_chunks(position, cached.start), cached]
            position = cached.stop
        ranges += split_chunks(position, full_count)
        return cls(
            tile,
            batch_size,
            [_SeedRange(index.get_seed_slice(chunks), get_path(chunks)) for chunks in ranges],
            get_path(range(full_count)),
            index.get_seed_slice(range(full_count, chunk_count)),
            list(map(index.get_seed_slice, split_chunks(0, chunk_count))),
        )

    def merge_cached(
        self, results: xr.Dataset, runner: TaskRunner, function: SeedPass
    ) -> MomentsByName:
        """Return the moments of `function`, which the cache is for, on the block `results`."""
        compute = partial(accumulate_seed_moments, results, self.batch_size, function)

        def load_or_compute(seed_range: _SeedRange) -> MomentsByName:
            if (path := seed_range.path) and (moments := load_moments(path)):
                if function.is_complete(results, moments):
                    return moments
                path.unlink(missing_ok=True)
            return compute(seed_range.seeds)

        missing = [(path, seeds) for seeds, path in self.full_ranges if path and not path.exists()]
        if len(missing) > 1 and runner.slot_count > 1:
            runner.map_tasks(lambda item: save_moments(item[0], compute(item[1])), missing)
        moments = merge_moments(map(load_or_compute, self.full_ranges))
        if self.checkpoint and not self.checkpoint.exists():
            save_moments(self.checkpoint, moments)
        return merge_moments([moments, compute(self.remaining_seeds)])

    def reduce_seeds(
        self, results: xr.Dataset, runner: TaskRunner, function: SeedFunction
    ) -> MomentsByName:
        """Return the moments of any `function`, by reading every seed of the block `results`."""
        compute = partial(accumulate_seed_moments, results, self.batch_size, function)
        return merge_moments(runner.map_tasks(compute, self.seed_groups))
