"""Splitting work units and distributing them over groups of equal estimated cost."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import replace

from mtlsim.core.arrays import iter_slices
from mtlsim.engine.cost_model import CostModel
from mtlsim.engine.work_units import WorkUnit
from mtlsim.measures import Dimension, Measure, Plugin, Scope

_MAX_GROUP_SECONDS = 600
# Snakemake takes about 2 ms to plan each job. Beyond this many groups, each takes longer
# than _MAX_GROUP_SECONDS instead.
MAX_GROUP_COUNT = 5_000
# Work units are split into about this many parts per group, so that the groups can be balanced.
_PARTS_PER_GROUP = 10
# The limit on the parts that splitting adds in total. Each part writes at least one shard file.
_MAX_PART_COUNT = 2 * MAX_GROUP_COUNT
# The maximum number of groups of work units per core or concurrent job. It is exceeded only to keep
# each group under _MAX_GROUP_SECONDS. Progress is reported as each group ends.
_MAX_PROGRESS_STEPS = 20
# A plugin that takes longer per seed may get its own work unit. That work unit draws the seed's
# sample again, which costs little in comparison.
_SLOW_PLUGIN_SECONDS = 1


def partition_work(
    work_units: list[WorkUnit],
    cost_model: CostModel,
    slot_count: int,
    min_seconds: float,
    target_seconds: float,
) -> list[list[WorkUnit]]:
    """Split `work_units` into groups of equal estimated time, to run `slot_count` at a time.

    A slot is a core or a concurrent job. Fewer slots are used if each would get less than
    `min_seconds` of work. Every slot gets the same number of groups, and a group takes about
    `target_seconds`. There are at most `MAX_GROUP_COUNT` groups, however long each then takes.
    """
    costs = [cost_model.estimate_seconds(work_unit) for work_unit in work_units]
    total_seconds = sum(costs)
    busy_slot_count = min(slot_count, math.ceil(total_seconds / min_seconds), MAX_GROUP_COUNT)
    if not busy_slot_count:
        return []
    slot_seconds = total_seconds / busy_slot_count
    groups_per_slot = max(
        math.ceil(slot_seconds / _MAX_GROUP_SECONDS),
        min(round(slot_seconds / target_seconds), _MAX_PROGRESS_STEPS),
    )
    group_count = busy_slot_count * min(groups_per_slot, MAX_GROUP_COUNT // busy_slot_count)
    total_part_count = min(_PARTS_PER_GROUP * group_count, _MAX_PART_COUNT)
    costed_parts = []
    for work_unit, seconds in zip(work_units, costs, strict=True):
        max_part_count = math.ceil(total_part_count * seconds / total_seconds)
        # Split the work unit evenly across groups, so that an error in its cost estimate affects
        # all groups equally.
        part_count = min(group_count, max_part_count)
        if work_unit.seeded:
            parts = _split_by_seed(work_unit, part_count, max_part_count, cost_model)
        else:
            parts = _split_by_pair(work_unit, part_count)
        costed_parts += [
            (cost_model.estimate_seconds(part) if len(parts) > 1 else seconds, part)
            for part in parts
        ]
    groups: list[list[WorkUnit]] = [[] for _ in range(min(group_count, len(costed_parts)))]
    loads = [(0.0, index) for index in range(len(groups))]
    # Give each part, longest first, to the least loaded group. Times are rounded to two digits, so
    # that parts of similar cost keep the order of the grid.
    for seconds, part in sorted(costed_parts, key=lambda item: -float(f"{item[0]:.2g}")):
        load, index = loads[0]
        groups[index].append(part)
        heapq.heapreplace(loads, (load + seconds, index))
    return groups


def iter_bounded_parts(
    work_unit: WorkUnit, cost_model: CostModel, dimensions: dict[str, Dimension], max_bytes: int
) -> Iterator[WorkUnit]:
    """Split `work_unit` by seed, for tasks that keep all their results in memory until they end.

    A part has one seed, or at most `max_bytes` of results and about `_MAX_GROUP_SECONDS` of work.
    `dimensions` are those of the study's variables.
    """
    subgrid, seeds = work_unit.subgrid, work_unit.subgrid.seeds
    task_count = work_unit.setting.dimensions.task_count
    byte_count = sum(
        measure.count_stored_bytes(subgrid, dimensions, task_count)
        for measure in work_unit.measures
    )
    seconds = cost_model.estimate_seconds(work_unit)
    max_seed_count = len(seeds) / max(byte_count / max_bytes, seconds / _MAX_GROUP_SECONDS)
    for seed_slice in iter_slices(len(seeds), max_seed_count):
        yield replace(work_unit, subgrid=subgrid.with_seeds(seeds[seed_slice]))


def _split_by_seed(
    work_unit: WorkUnit, part_count: int, max_part_count: int, cost_model: CostModel
) -> list[WorkUnit]:
    """Split `work_unit` by seed into at most `part_count` parts.

    If it has fewer seeds, split it by slow plugin too, into about `max_part_count` parts at most.
    """
    subgrid, seeds = work_unit.subgrid, work_unit.subgrid.seeds
    measure_groups = [work_unit.measures]
    if part_count > len(seeds):
        measure_groups = _separate_slow_plugins(
            work_unit, math.ceil(max_part_count / len(seeds)), cost_model
        )
    return [
        WorkUnit(work_unit.setting, subgrid.with_seeds(seeds[seed_slice]), measures)
        for seed_slice in iter_slices(len(seeds), math.ceil(len(seeds) / part_count))
        for measures in measure_groups
    ]


def _separate_slow_plugins(
    work_unit: WorkUnit, max_group_count: int, cost_model: CostModel
) -> list[tuple[Measure, ...]]:
    """Partition the measures of `work_unit`, so that slow plugins can run separately.

    A plugin, such as a user's learner, is slow if one seed takes over `_SLOW_PLUGIN_SECONDS`. Those
    are dealt in turn to at most `max_group_count` groups, each with the measures that depend on it.
    All other measures form one more group.
    """

    def is_slow_plugin(measure: Measure) -> bool:
        if not isinstance(measure, Plugin):
            return False
        seconds = cost_model.estimate_measure_seconds(measure, work_unit.setting, work_unit.subgrid)
        return seconds > _SLOW_PLUGIN_SECONDS

    slow_plugins = filter(is_slow_plugin, work_unit.executed_measures)
    group_indices = {plugin: index % max_group_count for index, plugin in enumerate(slow_plugins)}
    groups: dict[int | None, list[Measure]] = {}
    for measure in work_unit.measures:
        required = (*measure.dependencies, measure)
        index = next((group_indices[other] for other in required if other in group_indices), None)
        groups.setdefault(index, []).append(measure)
    return list(map(tuple, groups.values()))


def _split_by_pair(work_unit: WorkUnit, part_count: int) -> list[WorkUnit]:
    """Split `work_unit` along gamma and lambda. Measures without these axes form an extra part."""
    subgrid = work_unit.subgrid
    cell_measures = tuple(measure for measure in work_unit.measures if measure.scope == Scope.CELL)
    if part_count == 1 or not cell_measures:
        return [work_unit]
    # Split gamma first. With dense covariances, the theory's iteration at each lambda starts from
    # the solutions at the previous ones, so splitting lambda would slow it down.
    gamma_count, lam_count = len(subgrid.gamma), len(subgrid.lam)
    gamma_slices = list(iter_slices(gamma_count, math.ceil(gamma_count / part_count)))
    lam_slices = list(iter_slices(lam_count, math.ceil(lam_count * len(gamma_slices) / part_count)))
    subgrids = (
        subgrid._replace(lam=subgrid.lam[lam_slice], gamma=subgrid.gamma[gamma_slice])
        for gamma_slice in gamma_slices
        for lam_slice in lam_slices
    )
    parts = [WorkUnit(work_unit.setting, part, cell_measures) for part in subgrids]
    if other_measures := tuple(m for m in work_unit.measures if m not in cell_measures):
        parts.append(replace(work_unit, measures=other_measures))
    return parts
