"""Choosing the size of a version's partitions, which are also the chunks of its stores."""

import math
from collections.abc import Iterable, Mapping

from mtlsim.core.chunks import compute_chunk_sizes
from mtlsim.store.store_index import StoreIndex
from mtlsim.study import Study
from mtlsim.study.memory import compute_stored_bytes

MIN_PARTITION_BYTES = 16 * 2**20  # below this, the cost of each file dominates
MAX_PARTITION_BYTES = 48 * 2**20  # limits a task's memory; one seed of one setting may exceed it
_MIN_PARTITION_COUNT = 32  # so that a study of moderate size is assembled in parallel
# One more seed rewrites the last partition of every setting, so split each setting's seeds into
# this many partitions, unless one setting's share of a partition would be under `_MIN_READ_BYTES`.
_MIN_SEED_CHUNK_COUNT = 8
_MIN_READ_BYTES = 2**20
# An earlier version's partitions are kept unless they are this many times too small.
_MAX_UNDERSIZE_FACTOR = 8


def compute_seed_bytes(study: Study) -> int:
    """Return the size of one seed's results in one setting, or of its theory if that is larger."""
    subgrid = study.subgrid.with_seeds(range(1))
    groups = ([m for m in study.measures if m.seeded == seeded] for seeded in (False, True))
    return max(compute_stored_bytes(study, group, subgrid, study.task_count) for group in groups)


def choose_chunk_sizes(study: Study, seed_counts: Mapping[str, int]) -> dict[str, int]:
    """Return the length of a partition on each setting axis and on `seed`.

    `seed_counts` maps each setting's key to its number of seeds, or is empty if all have the
    study's seeds. If one seed exceeds `MAX_PARTITION_BYTES`, the result also splits `beta`, which
    divides the chunks but not the partitions.
    """
    seed_bytes, setting_count = compute_seed_bytes(study), len(study.settings)
    counts = list(seed_counts.values()) or [len(study.subgrid.seeds)]
    mean_count = sum(counts) / len(counts)
    total_bytes = seed_bytes * setting_count * mean_count
    partition_bytes = min(
        max(total_bytes / _MIN_PARTITION_COUNT, MIN_PARTITION_BYTES), MAX_PARTITION_BYTES
    )
    capacity = partition_bytes / seed_bytes  # in seeds of one setting
    preferred_length = max(
        mean_count / _MIN_SEED_CHUNK_COUNT, _MIN_READ_BYTES / seed_bytes, capacity / setting_count
    )
    chunk_sizes = compute_chunk_sizes({"seed": max(counts)}, min(capacity, preferred_length))
    setting_sizes = {dim: len(values) for dim, values in study.setting_axes.items()}
    chunk_sizes = compute_chunk_sizes(setting_sizes, capacity / chunk_sizes["seed"]) | chunk_sizes
    if seed_bytes > MAX_PARTITION_BYTES:
        variant_sizes = {dim: len(values) for dim, values in study.variant_axes.items()}
        variant_count = study.subgrid.variant_count * MAX_PARTITION_BYTES / seed_bytes
        chunk_sizes |= compute_chunk_sizes(variant_sizes, variant_count)
    return chunk_sizes


def inherit_chunk_sizes(
    study: Study, index: StoreIndex, earlier_indices: Iterable[StoreIndex]
) -> dict[str, int]:
    """Return the chunk sizes of the first of `earlier_indices` whose chunks `index` can reuse.

    Return those of `index` if there is none, or if `study` has outgrown them.
    """
    seed_bytes = compute_seed_bytes(study)
    preferred_bytes = seed_bytes * count_partition_seeds(index)
    for earlier in earlier_indices:
        partition_bytes = seed_bytes * count_partition_seeds(earlier)
        if (
            earlier.chunk_sizes["seed"] * _MAX_UNDERSIZE_FACTOR >= index.chunk_sizes["seed"]
            and partition_bytes * _MAX_UNDERSIZE_FACTOR >= preferred_bytes
            and partition_bytes <= max(preferred_bytes, 2 * MAX_PARTITION_BYTES)
            and not set(earlier.measure_keys).isdisjoint(study.measure_keys.values())
            and index.extends(earlier)
        ):
            return earlier.chunk_sizes
    return index.chunk_sizes


def count_partition_seeds(index: StoreIndex) -> int:
    """Return the number of seeds in a full partition, summed over its settings."""
    return math.prod(index.chunk_sizes[dim] for dim in index.dimension_sizes)
