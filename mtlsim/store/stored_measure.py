"""What storage needs to know of a measure, without its code, so that any job can unpickle it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from mtlsim.measures import Arrays, Measure
from mtlsim.measures.measure import collect_dimensions
from mtlsim.measures.subgrid import SEED_AXIS, Subgrid
from mtlsim.problem.targets import TargetType
from mtlsim.store.warning_counts import WarningCounts


@dataclass(frozen=True)
class StoredMeasure:
    key: str  # the cache key
    title: str
    axis_mask: tuple[bool, ...]  # whether it depends on beta, lambda, gamma and the seed
    # Each variable's shape after the grid's axes. None stands for the number of tasks.
    shapes: dict[str, tuple[int | None, ...]]
    store_name: str
    indices: dict[str, int]  # its position on the store's extra axes, such as a learner's grid

    @property
    def seeded(self) -> bool:
        return self.axis_mask[SEED_AXIS]

    def get_shape(self, variable_name: str, task_count: int) -> tuple[int, ...]:
        """Return a variable's shape after the grid's axes, in a setting of `task_count` tasks."""
        return tuple(size or task_count for size in self.shapes[variable_name])

    def select_variable(self, name: str) -> Self:
        """Return a copy with only the variable `name`, so that no other is read."""
        return replace(self, shapes={name: self.shapes[name]})


class StoredResults(NamedTuple):
    # By the measure's cache key. Each array has shape [beta, lam, gamma, seed, ...].
    arrays: dict[str, Arrays]
    warnings: WarningCounts

    @property
    def nbytes(self) -> int:
        return sum(values.nbytes for arrays in self.arrays.values() for values in arrays.values())


class StoredPart(NamedTuple):
    """The results that one shard, or one partition of a store, has for one setting."""

    measure_keys: frozenset[str]
    subgrid: Subgrid
    # Reads some of the part's measures. It omits those whose files are missing or corrupt.
    load: Callable[[Sequence[StoredMeasure]], StoredResults]


def describe_measures(
    measure_keys: Mapping[Measure, str], target_type: TargetType
) -> dict[Measure, StoredMeasure]:
    """Return the `StoredMeasure` for each measure of a study, given their cache keys."""
    sizes = {
        name: len(dimension.values or ()) or None
        for name, dimension in collect_dimensions(measure_keys, target_type).items()
    }
    return {
        measure: StoredMeasure(
            key,
            measure.title,
            measure.axis_mask,
            {
                name: tuple(sizes[dim] for dim in variable.dims.split())
                for name, variable in measure.variables.items()
            },
            measure.home.store,
            measure.home.indices,
        )
        for measure, key in measure_keys.items()
    }
