"""Sets of seeds as ranges of consecutive integers, whose cost does not grow with the seed count."""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any

_get_start = attrgetter("start")


@dataclass(frozen=True)
class SeedRanges(Sequence[int]):
    """A sorted sequence of seeds with gaps, such as those that an interrupted run left to do."""

    ranges: tuple[range, ...]  # as `merge_ranges` returns them

    @cached_property
    def _offsets(self) -> list[int]:
        """The index of each range's first seed, and then the seed count."""
        return [0, *itertools.accumulate(map(len, self.ranges))]

    def __len__(self) -> int:
        return self._offsets[-1]

    def __iter__(self) -> Iterator[int]:
        return itertools.chain.from_iterable(self.ranges)

    def __contains__(self, seed: Any) -> bool:
        return _contains_range(self.ranges, range(seed, seed + 1))

    def __getitem__(self, index: Any) -> Any:
        indices, offsets = range(len(self))[index], self._offsets
        if isinstance(indices, int):
            range_index = bisect.bisect_right(offsets, indices) - 1
            return self.ranges[range_index][indices - offsets[range_index]]
        if indices.step != 1:
            return tuple(self[seed_index] for seed_index in indices)
        start, stop = indices.start, indices.stop
        return join_ranges(
            self.ranges[i][max(0, start - offsets[i]) : stop - offsets[i]]
            for i in range(bisect.bisect(offsets, start) - 1, bisect.bisect_left(offsets, stop))
        )


def split_into_ranges(seeds: Sequence[int]) -> Sequence[range]:
    """Return the sorted `seeds` as ranges of consecutive seeds, with a gap between any two."""
    if isinstance(seeds, SeedRanges):
        return seeds.ranges
    if isinstance(seeds, range) and seeds.step == 1:
        return (seeds,) if seeds else ()
    return merge_ranges(range(seed, seed + 1) for seed in seeds)


def merge_ranges(ranges: Iterable[range]) -> tuple[range, ...]:
    """Return the union of `ranges`, as sorted non-empty ranges with a gap between any two."""
    merged: list[range] = []
    for seeds in sorted(filter(None, ranges), key=_get_start):
        if not merged or seeds.start > merged[-1].stop:
            merged.append(seeds)
        elif seeds.stop > merged[-1].stop:
            merged[-1] = range(merged[-1].start, seeds.stop)
    return tuple(merged)


def join_ranges(ranges: Iterable[range]) -> Sequence[int]:
    """Return the sorted seeds in any of `ranges`: a `range` if they are consecutive."""
    merged = merge_ranges(ranges) or (range(0),)
    return merged[0] if len(merged) == 1 else SeedRanges(merged)


def contains_seeds(seeds: Sequence[int], subset: Sequence[int]) -> bool:
    """Return whether every seed of `subset` is in `seeds`. Both must be sorted."""
    ranges = split_into_ranges(seeds)
    return all(_contains_range(ranges, part) for part in split_into_ranges(subset))


def _contains_range(ranges: Sequence[range], subset: range) -> bool:
    index = bisect.bisect_right(ranges, subset.start, key=_get_start) - 1
    return index >= 0 and subset.stop <= ranges[index].stop
