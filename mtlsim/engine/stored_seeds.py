"""Reading one setting's stored results for the stopping rule."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from mtlsim.core.arrays import Array
from mtlsim.core.errors import InputError
from mtlsim.data.setting import Setting
from mtlsim.engine.work_units import ShardCoverage, find_missing_subgrids
from mtlsim.measures import Measure
from mtlsim.measures.compared_lssvm import ComparedLssvm
from mtlsim.measures.halves import get_half_variable_name
from mtlsim.measures.learners import LearnerFit
from mtlsim.measures.subgrid import SEED_AXIS
from mtlsim.statistics.selection import cross_fit_halves, sum_errors
from mtlsim.store.result_reader import ResultReader
from mtlsim.store.stored_measure import StoredMeasure
from mtlsim.study import Study

_BATCH_FLOATS = 2**21


def get_monitored_measures(study: Study) -> list[Measure]:
    """Return the measures whose `monitored_variable` must reach the precision of `study`."""
    monitored = [measure for measure in study.measures if measure.monitored_variable]
    for measure in monitored:
        class_name, variable_name = type(measure).__name__, measure.monitored_variable
        if not measure.seeded:
            raise InputError(
                f"measures: {class_name}.monitored_variable is {variable_name!r}, but "
                f"{class_name}.seeded is {measure.seeded}, so it has no standard error across "
                "seeds. Remove monitored_variable."
            )
        if variable_name not in measure.variables:
            raise InputError(
                f"measures: {class_name}.monitored_variable is {variable_name!r}, but must name "
                f"one of its variables: {', '.join(measure.variables)}. Change "
                "monitored_variable, or remove it."
            )
    return monitored


def get_learner_grids(study: Study) -> list[list[Measure]]:
    """Return one list per compared learner, with a measure for each parameter combination."""
    grids: dict[str, list[Measure]] = defaultdict(list)
    for measure in study.measures:
        if isinstance(measure, LearnerFit | ComparedLssvm):
            grids[measure.home.store].append(measure)
    return list(grids.values())


@dataclass
class StoredSeeds:
    """Reads the stored per-seed results of `setting` with `reader`.

    `coverages` has the measure keys and the subgrid of each stored part of this setting.
    """

    study: Study
    setting: Setting
    reader: ResultReader
    stored_measures: dict[Measure, StoredMeasure]
    coverages: Sequence[ShardCoverage]
    # The stopping rule tries increasing seed counts and rereads the same seeds, so cache them.
    _cache: dict[tuple[Measure, range], Array] = field(default_factory=dict)

    def count_stored_seeds(self, measures: Iterable[Measure]) -> int:
        """Return the index of the first seed that is missing for any of `measures`."""
        subgrid = self.study.subgrid
        keys = {measure: self.study.measure_keys[measure] for measure in measures}
        last_seed = max((stored.seeds[-1] for _, stored in self.coverages), default=0)
        seeds = subgrid.seeds[: last_seed + 1]
        missing_parts = find_missing_subgrids(subgrid.with_seeds(seeds), keys, self.coverages)
        return min([len(seeds), *(part.seeds[0] for part, _ in missing_parts)])

    def read_monitored_variables(self, measures: list[Measure], seeds: range) -> Array:
        """Return the results at `seeds` whose standard errors determine the seed count.

        They are the `monitored_variable` of each of `measures`, flattened and joined to [seed,
        quantity].
        """
        arrays = self._read_variables(
            {measure: measure.monitored_variable for measure in measures}, seeds
        )
        return np.hstack(
            [np.moveaxis(array, SEED_AXIS, 0).reshape(len(seeds), -1) for array in arrays]
        )

    def iter_compared_errors(
        self, grid: list[Measure], stored_seed_count: int, seed_count: int
    ) -> Iterator[Array]:
        """Yield one learner's test errors at its selected parameters, for `seed_count` seeds.

        `grid` has one measure for each combination of the learner's parameters. To avoid selection
        bias, the combination used for a seed is the best one on other seeds, or on the other half
        of that seed's test samples. Each batch has the shape [seed, values of beta * tasks].
        """
        subgrid = grid[0].project_subgrid(self.study.subgrid)
        variant_count, point_count = subgrid.variant_count, len(grid) * subgrid.pair_count
        by_half = bool(self.setting.dimensions.pool_sizes) and point_count > 1
        name = get_half_variable_name("error") if by_half else "error"
        floats_per_seed = variant_count * point_count * self.setting.dimensions.task_count
        if by_half:
            floats_per_seed *= 2
        batch_size = max(1, _BATCH_FLOATS // floats_per_seed)

        def read_errors(start: int) -> Array:
            """Return the errors of the batch of seeds that begins at `start`.

            The axes are [value of beta, parameter combination, seed, task], and if `by_half` a last
            one for the two halves of the test samples.
            """
            seeds = range(start, min(start + batch_size, stored_seed_count))
            if (errors := self._cache.get((grid[0], seeds))) is None:
                errors = np.stack(self._read_variables(dict.fromkeys(grid, name), seeds), axis=1)
                errors = errors.reshape(variant_count, point_count, *errors.shape[SEED_AXIS + 1 :])
                if sum(array.size for array in self._cache.values()) < 4 * _BATCH_FLOATS:
                    self._cache[grid[0], seeds] = errors
            return errors[:, :, : seed_count - start]

        starts = range(0, seed_count, batch_size)
        if by_half:
            batches = (cross_fit_halves(errors, errors) for errors in map(read_errors, starts))
        else:
            totals = sum_errors(map(read_errors, starts), self.study.target_type.chance_level)
            batches = (totals.make_selector(errors)(errors) for errors in map(read_errors, starts))
        for errors in batches:
            yield errors.swapaxes(0, 1).reshape(-1, math.prod(errors.shape[::2]))

    def _read_variables(self, names: dict[Measure, str], seeds: range) -> list[Array]:
        """Read the variable `names[measure]` of each measure, at `seeds`.

        Each array has the axes [variant (value of beta), lambda, gamma, seed, ...].
        """
        measures = [self.stored_measures[m].select_variable(name) for m, name in names.items()]
        arrays = self.reader.read_results(
            self.setting.key,
            self.setting.dimensions.task_count,
            measures,
            self.study.subgrid.with_seeds(seeds),
        ).arrays
        return [arrays[measure.key][name] for measure in measures for name in measure.shapes]
