"""The warnings that computing the results raised, which are stored with those results."""

from collections.abc import Container
from typing import NamedTuple

SEEDLESS = -1  # the seed of a warning from a measure that has no seeds


class WarningOrigin(NamedTuple):
    """The seed at which a warning was raised, and the cache key of the plug-in that raised it.

    A plug-in is a learner or a metric. Its key lets its warnings be dropped when its code changes.
    """

    seed: int
    plugin_key: str = ""


WarningCounts = dict[str, dict[WarningOrigin, int]]
"""Counts by warning text, then by seed and plug-in, so that a recomputed seed is counted once."""

# Counts by warning text, then by "<seed>" or "<seed> <cache key of the learner or metric>".
type SerialisedWarnings = dict[str, dict[str, int]]


def serialise_warnings(warnings: WarningCounts) -> SerialisedWarnings:
    """Return `warnings` in the JSON form that shards and store indices contain."""
    return {
        text: {f"{seed} {key}".rstrip(): count for (seed, key), count in counts.items()}
        for text, counts in warnings.items()
    }


def parse_warnings(serialised: SerialisedWarnings) -> WarningCounts:
    """Return the warning counts that `serialise_warnings` converted to `serialised`."""

    def parse_origin(origin: str) -> WarningOrigin:
        seed, _, plugin_key = origin.partition(" ")
        return WarningOrigin(int(seed), plugin_key)

    return {
        text: {parse_origin(origin): count for origin, count in counts.items()}
        for text, counts in serialised.items()
    }


def merge_warnings(
    target: WarningCounts,
    source: WarningCounts,
    seeds: Container[int] | None = None,
    plugin_keys: Container[str] | None = None,
) -> None:
    """Merge the warning counts `source` into `target`, in place.

    Two counts with the same text, seed and plug-in (learner or metric) come from recomputing one
    result, so keep the larger. Given `seeds`, skip the warnings of other seeds. Given
    `plugin_keys`, skip those of other plug-ins.
    """
    for text, counts in source.items():
        for origin, count in counts.items():
            key = origin.plugin_key
            if key and plugin_keys is not None and key not in plugin_keys:
                continue
            if seeds is None or origin.seed in seeds:
                target_counts = target.setdefault(text, {})
                target_counts[origin] = max(count, target_counts.get(origin, 0))
