"""Work units: the measures that are missing in a subgrid of one setting, and share its samples."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mtlsim.data.setting import Setting
from mtlsim.measures import Measure, Plugin
from mtlsim.measures.seed_ranges import join_ranges, merge_ranges, split_into_ranges
from mtlsim.measures.subgrid import SEED_AXIS, Subgrid, normalise_seeds

# The approximate memory of one batch of seeds, in floats. It is at most `_MAX_WEIGHT_FLOATS`, so
# that `compute_replicate` never splits a batch's (lambda, gamma) pairs into slices.
_SEED_BATCH_FLOATS = 2**21

ShardCoverage = tuple[frozenset[str], Subgrid]
"""The keys of some measures, and a subgrid in which their results are stored."""


class SeedBatch(NamedTuple):
    """How many seeds to compute in one vectorised call, and which measures to compute in it."""

    seed_count: int
    measures: tuple[Measure, ...]


@dataclass(frozen=True)
class WorkUnit:
    """The measures (quantities) to compute in part of one setting's parameter grid.

    Either all of them depend on the seed (simulations), or none does (theory).
    """

    setting: Setting
    subgrid: Subgrid
    measures: tuple[Measure, ...]

    @property
    def seeded(self) -> bool:
        return self.measures[0].seeded

    @property
    def executed_measures(self) -> tuple[Measure, ...]:
        """`measures`, plus the plugins (such as learners) whose output they need.

        Those plugins run again even if their own results are already stored.
        """
        dependencies = (other for measure in self.measures for other in measure.dependencies)
        plugins = (measure for measure in dependencies if isinstance(measure, Plugin))
        return tuple(dict.fromkeys((*self.measures, *plugins)))

    @cached_property
    def seed_batch(self) -> SeedBatch:
        """How many seeds to compute in one vectorised call, and for which measures.

        Batches save time on small problems, where Python's overhead dominates the time of a seed.
        """
        setting, dimensions = self.setting, self.setting.dimensions
        sample_count = int(setting.counts.sum())
        score_count = setting.model.get_target_type().score_count
        floats_per_cell = (
            dimensions.task_count * (dimensions.p + 16 * score_count) + sample_count // 4
        )
        floats_per_cell *= score_count
        floats_per_seed = sample_count * dimensions.p + dimensions.test_row_count
        floats_per_seed += self.subgrid.cell_count * floats_per_cell
        batch_size = _SEED_BATCH_FLOATS // floats_per_seed
        batchable_measures = tuple(measure for measure in self.measures if measure.stacks(setting))
        # A measure that cannot be vectorised over seeds recomputes its inputs for each seed.
        # Drawing the sample again is cheap, but training again is not. So disable batching if such
        # a measure needs the output of a vectorised one.
        would_train_again = any(
            dependency in batchable_measures
            for measure in self.measures
            if measure not in batchable_measures
            for dependency in measure.dependencies
        )
        if batch_size > 1 and setting.model.supports_seed_batches and not would_train_again:
            return SeedBatch(batch_size, batchable_measures)
        return SeedBatch(1, ())


def find_missing_subgrids(
    full_grid: Subgrid, measure_keys: dict[Measure, str], coverages: Sequence[ShardCoverage]
) -> list[tuple[Subgrid, tuple[Measure, ...]]]:
    """Return the results in `full_grid` that are not stored, as disjoint (subgrid, measures) parts.

    `coverages` lists what is stored, as (measure keys, subgrid) tuples.
    """
    table = _CoverageTable(full_grid, coverages)
    parts: list[tuple[Subgrid, list[Measure]]] = []
    # Measures with fewer grid axes come last, so that they can join an earlier part with the same
    # seeds and share its samples.
    for axis_mask in sorted({measure.axis_mask for measure in measure_keys}, reverse=True):
        # Measures that are in the same stored subgrids are missing together. A learner has one
        # measure for each of its grid points, so handle each such group once.
        groups: dict[tuple[int, ...], list[Measure]] = defaultdict(list)
        for measure, key in measure_keys.items():
            if measure.axis_mask == axis_mask:
                groups[table.get_subgrid_indices(key)].append(measure)
        is_missing = np.stack(
            [~table.get_stored_mask(indices, axis_mask) for indices in groups], axis=-1
        )
        for pattern in np.unique(is_missing[is_missing.any(axis=-1)], axis=0):
            measures = list(itertools.chain(*itertools.compress(groups.values(), pattern)))
            for class_indices in _iter_rectangles((is_missing == pattern).all(axis=-1)):
                _add_part(parts, table.build_subgrid(class_indices, axis_mask), measures)
    get_position = {measure: index for index, measure in enumerate(measure_keys)}.__getitem__
    return [(subgrid, tuple(sorted(measures, key=get_position))) for subgrid, measures in parts]


def _add_part(
    parts: list[tuple[Subgrid, list[Measure]]], subgrid: Subgrid, measures: list[Measure]
) -> None:
    """Add `measures`, which are missing in `subgrid`, to the (subgrid, measures) list `parts`.

    If an existing part varies over more grid axes, and has the same values as `subgrid` on every
    axis that `measures` depend on, append `measures` to it. Otherwise append a new part.
    """
    measure = measures[0]
    projection = measure.project_subgrid(subgrid)
    for part_subgrid, part_measures in parts:
        part_measure = part_measures[0]
        is_wider = part_measure.seeded == measure.seeded and part_measure.scope > measure.scope
        if is_wider and measure.project_subgrid(part_subgrid) == projection:
            part_measures.extend(measures)
            return
    parts.append((subgrid, list(measures)))


class _CoverageTable:
    """A compact table of where in `full_grid` each measure of one setting is stored.

    The values of each axis are grouped into equivalence classes: two values are in one class if
    every stored subgrid in `coverages` contains either both or neither. On the seed axis, a value
    is a whole range of seeds within which no stored range starts or stops.
    """

    def __init__(self, full_grid: Subgrid, coverages: Sequence[ShardCoverage]) -> None:
        # Merge the records of stored results that have the same measures, beta, lambda and gamma,
        # and differ only in their seeds.
        seed_ranges: dict[tuple[frozenset[str], Any], list[range]] = defaultdict(list)
        for keys, subgrid in coverages:
            seed_ranges[keys, subgrid[:SEED_AXIS]] += split_into_ranges(subgrid.seeds)
        self._full_grid = full_grid
        self._subgrid_indices: dict[str, list[int]] = defaultdict(list)  # by measure key
        for index, (keys, _) in enumerate(seed_ranges):
            for key in keys:
                self._subgrid_indices[key].append(index)
        # For each axis, a boolean array [value, stored subgrid]: whether the subgrid has the value.
        matrices = [
            _stack_columns([np.isin(values, axes[axis]) for _, axes in seed_ranges], len(values))
            for axis, values in enumerate(map(np.array, full_grid[:SEED_AXIS]))
        ]
        self._seed_bounds, seed_matrix = _segment_seeds(
            split_into_ranges(full_grid.seeds), list(map(merge_ranges, seed_ranges.values()))
        )
        # For each axis, a boolean array [stored subgrid, equivalence class]: whether the subgrid
        # contains the values of the class.
        self._memberships = []
        self._value_classes = []  # for each axis, the equivalence class of each value
        for matrix in (*matrices, seed_matrix):
            membership, value_classes = np.unique(matrix, axis=0, return_inverse=True)
            self._memberships.append(membership[:, 1:].T)
            self._value_classes.append(value_classes.ravel())

    def get_subgrid_indices(self, measure_key: str) -> tuple[int, ...]:
        """Return the indices of the stored subgrids that have results of `measure_key`."""
        return tuple(self._subgrid_indices.get(measure_key, ()))

    def get_stored_mask(self, subgrid_indices: tuple[int, ...], axis_mask: tuple[bool, ...]) -> Any:
        """Return the union of the stored subgrids `subgrid_indices`, as a boolean array.

        It has one axis per grid axis, on which an index is an equivalence class of values that are
        always stored together. An axis that is False in `axis_mask` has length 1.
        """
        axes = list(zip(self._memberships, axis_mask, strict=True))
        is_stored = np.zeros(
            [members.shape[1] if is_used else 1 for members, is_used in axes], bool
        )
        for index in subgrid_indices:
            selection = (members[index] if is_used else [True] for members, is_used in axes)
            is_stored[np.ix_(*selection)] = True
        return is_stored

    def build_subgrid(self, class_indices: tuple[Any, ...], axis_mask: tuple[bool, ...]) -> Subgrid:
        """Return the subgrid with each axis's values in the equivalence classes `class_indices`.

        A class is a set of values that are always stored together. An axis that is False in
        `axis_mask` keeps all its values, or for the seed axis gets one placeholder seed.
        """
        masks = list(map(np.isin, self._value_classes, class_indices, strict=True))
        variant_values, lam, gamma = (
            tuple(itertools.compress(values, masks[axis])) if axis_mask[axis] else tuple(values)
            for axis, values in enumerate(self._full_grid[:SEED_AXIS])
        )
        if not axis_mask[SEED_AXIS]:
            return Subgrid(variant_values, lam, gamma, normalise_seeds(()))
        ranges = itertools.starmap(range, self._seed_bounds[masks[SEED_AXIS]].tolist())
        return Subgrid(variant_values, lam, gamma, join_ranges(ranges))


def _stack_columns(columns: list[Any], row_count: int) -> Any:
    """Return a matrix of `columns` after a column of False, which keeps it non-empty."""
    return np.stack([np.zeros(row_count, bool), *columns], axis=1)


def _segment_seeds(
    requested: Sequence[range], stored: Sequence[Sequence[range]]
) -> tuple[Any, Any]:
    """Cut the seeds `requested` into segments, wherever a range in `stored` starts or stops.

    Each sequence of ranges is sorted and disjoint. Return the segments' bounds as [segment, (start,
    stop)], and the result of `_stack_columns` for whether each item of `stored` has each segment.
    """
    all_bounds = [
        np.array([bound for seeds in ranges for bound in (seeds.start, seeds.stop)], np.int64)
        for ranges in (requested, *stored)
    ]
    cuts = np.unique(np.concatenate(all_bounds))
    # A seed is in one of the ranges if an odd number of their bounds are at or before it.
    is_requested, *is_stored = (
        np.searchsorted(bounds, cuts[:-1], side="right") % 2 == 1 for bounds in all_bounds
    )
    segments = np.stack([cuts[:-1], cuts[1:]], axis=1)
    return segments[is_requested], _stack_columns(is_stored, len(segments))[is_requested]


def _iter_rectangles(mask: Any) -> Iterator[tuple[Any, ...]]:
    """Partition the true entries of the boolean array `mask` into Cartesian products.

    Yield each product as a tuple of index arrays, one per axis.
    """
    if mask.ndim == 0:
        if mask:
            yield ()
        return
    unique_slices, slice_labels = np.unique(np.moveaxis(mask, -1, 0), axis=0, return_inverse=True)
    for label, mask_slice in enumerate(unique_slices):
        for indices in _iter_rectangles(mask_slice):
            yield *indices, np.flatnonzero(slice_labels == label)
