"""The steps from per-seed results to their statistics, for one block of the grid at a time.

A block has every lambda, gamma, seed and task, because statistics such as the best lambda need all
their values.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
lazy import xarray as xr

from mtlsim.core.chunks import Tile
from mtlsim.measures import Measure
from mtlsim.measures.measure import SeedReducer
from mtlsim.statistics.moments import MomentsByName, NamedArrays, SeedFunction
from mtlsim.statistics.task_reduction import TASK_REDUCTIONS
from mtlsim.summary import reductions
lazy from mtlsim.statistics.agreement import reduce_allowance
lazy from mtlsim.summary.reduced_results import has_reducible_tasks, is_reducible, reduce_results

UNTILED_DIMS = ("lam", "gamma", "seed", "task")  # never split between blocks
_REDUCED_MOMENT_PREFIX = "reduced "  # no variable's name has a space

type Variables = dict[str, xr.Variable[Any, Any]]


@dataclass(frozen=True)
class SeedPass:
    """The values that are averaged over seeds, and that one seed's results determine.

    Their moments over any ranges of seeds can therefore be computed separately, and merged.
    """

    functions: dict[str, SeedFunction]  # by a prefix that makes their arrays' names unique
    variable_names: list[str]  # the variables that are averaged as they are
    # If set, the pass also has this summariser's values for the task mean and the worst task.
    summariser: Summariser | None = None

    @property
    def is_empty(self) -> bool:
        return not (self.functions or self.variable_names)

    def __call__(self, seeds: xr.Dataset) -> NamedArrays:
        for prefix, function in self.functions.items():
            yield from ((prefix + name, values) for name, values in function(seeds))
        yield from ((name, seeds[name]) for name in self.variable_names)
        if reduced_pass := self._get_reduced_pass(seeds):
            for name, values in reduced_pass(reduce_results(seeds)):
                yield _REDUCED_MOMENT_PREFIX + name, values

    def is_complete(self, results: xr.Dataset, moments: MomentsByName) -> bool:
        """Return False if an older mtlsim cached `moments`, without the reductions over tasks."""
        has_reduced_moments = any(name.startswith(_REDUCED_MOMENT_PREFIX) for name in moments)
        return has_reduced_moments or not self._get_reduced_pass(results)

    def _get_reduced_pass(self, results: xr.Dataset) -> SeedPass | None:
        if not self.summariser or not has_reducible_tasks(results):
            return None
        seed_pass = replace(self.summariser.select_reducible(results).seed_pass, summariser=None)
        return None if seed_pass.is_empty else seed_pass

    def select_moments(
        self, function: SeedFunction, moments: MomentsByName
    ) -> MomentsByName | None:
        """Return the part of this pass's `moments` that is from `function`, if it is included."""
        for prefix, included_function in self.functions.items():
            if function == included_function:
                names = (name for name in moments if name.startswith(prefix))
                return {name.removeprefix(prefix): moments[name] for name in names}
        return None


@dataclass(frozen=True)
class Summariser:
    """Computes the statistics of `measures`, and averages or copies some other variables."""

    measures: list[type[Measure]]
    averaged_names: list[str]
    copied_names: list[str]

    @classmethod
    def from_variables(cls, measures: Sequence[type[Measure]], seeded: Mapping[str, bool]) -> Self:
        """Return the summariser for variables whose names are the keys of `seeded`.

        Its values say which of them have seeds. A variable is averaged or copied unless one of
        `measures` summarises it itself, or excludes it.
        """
        handled_names = {
            name
            for measure in measures
            for name, variable in measure.variables.items()
            if (measure.seeded and measure.summaries) or not variable.summarised
        }
        names = [name for name in seeded if name not in handled_names]
        return cls(
            list(measures),
            [name for name in names if seeded[name]],
            [name for name in names if not seeded[name]],
        )

    @property
    def seed_pass(self) -> SeedPass:
        default = vars(Measure)["iter_seed_statistics"].__func__
        functions = {
            f"{index} ": measure.iter_seed_statistics
            for index, measure in enumerate(self.measures)
            if getattr(measure.iter_seed_statistics, "__func__", None) is not default
        }
        return SeedPass(dict(functions), self.averaged_names, self)

    def select_reducible(self, results: xr.Dataset) -> Summariser:
        """Return the summariser for the variables of `reduce_results(results)`."""
        # A user's own statistics may depend on which task is which, so they are not reduced.
        measures = [m for m in self.measures if m.__module__.startswith("mtlsim.")]
        return Summariser(
            [m for m in measures if is_reducible(results, next(iter(m.variables)))],
            [name for name in self.averaged_names if is_reducible(results, name)],
            [name for name in self.copied_names if is_reducible(results, name)],
        )

    def summarise_block(
        self, results: xr.Dataset, moments: MomentsByName, reduce_seeds: SeedReducer
    ) -> Variables:
        """Return the statistics of `results`, one block of the grid.

        `moments` are those of `seed_pass` over all seeds. `reduce_seeds` makes any further pass
        over the seeds, as a statistic that depends on the best lambda needs.
        """
        variables = self._summarise_tasks(results, moments, reduce_seeds)
        if not has_reducible_tasks(results):
            return variables
        reduced_moments = {
            name.removeprefix(_REDUCED_MOMENT_PREFIX): value
            for name, value in moments.items()
            if name.startswith(_REDUCED_MOMENT_PREFIX)
        }
        reduced_variables = self.select_reducible(results)._summarise_tasks(
            reduce_results(results),
            reduced_moments,
            lambda function: reduce_seeds(lambda seeds: function(reduce_results(seeds))),
        )
        if "n_samples" in variables:
            variables |= reductions.count_reduced_tasks(results.n_samples)
        return variables | reductions.to_stored_reductions(reduced_variables)

    def _summarise_tasks(
        self, results: xr.Dataset, moments: MomentsByName, reduce_seeds: SeedReducer
    ) -> Variables:
        def over_seeds(function: SeedFunction) -> MomentsByName:
            selected = self.seed_pass.select_moments(function, moments)
            return reduce_seeds(function) if selected is None else selected

        statistics: list[tuple[str, xr.DataArray]] = []
        for measure in self.measures:
            statistics += measure.summarise(results, over_seeds)
        for name in self.averaged_names:
            statistics += moments[name].iter_mean_and_mcse(f"{name}_mean")
        copies = {name: results[name].variable.compute() for name in self.copied_names}
        return self._label_statistics(statistics, results) | copies

    def finalise_statistics(self, summary: xr.Dataset, results: xr.Dataset) -> Variables:
        """Return the statistics that need the whole grid, from the joined blocks in `summary`."""
        variables = self._finalise_tasks(summary, results)
        if not variables or "n_samples" not in summary or not reductions.has_reductions(summary):
            return variables
        summariser, parts = self.select_reducible(results), []
        # Each reduction is its own family of tests, so it leaves the tasks' verdicts unchanged.
        for reduction in TASK_REDUCTIONS:
            reduced = reductions.select_reduction(summary, reduction)
            if "discrepancy_allowance" in variables:
                allowance = reduce_allowance(summary.assign(variables), reduced)
                reduced["discrepancy_allowance"] = allowance.variable
            parts.append(summariser._finalise_tasks(reduced, results))
        joined = {name: xr.Variable.concat([p[name] for p in parts], "task") for name in parts[0]}
        return variables | reductions.to_stored_reductions(joined)

    def _finalise_tasks(self, summary: xr.Dataset, results: xr.Dataset) -> Variables:
        statistics = (item for m in self.measures for item in m.finalise_summary(summary))
        return self._label_statistics(statistics, results)

    def _label_statistics(
        self, statistics: Iterable[tuple[str, xr.DataArray]], results: xr.Dataset
    ) -> Variables:
        """Give each of `statistics` its `long_name`, and the dimension order of `results`."""
        long_names = {}
        for name, values in results.variables.items():
            long_names[f"{name}_mean"] = f"{values.attrs.get('long_name', name)}, mean over seeds"
            long_names[f"{name}_mcse"] = f"Monte Carlo standard error of {name}_mean"
        for measure in self.measures:
            long_names |= measure.summaries
        dims, variables = get_widest_variable(results).dims, {}
        for name, array in statistics:
            ordered = array.variable.transpose(*[dim for dim in dims if dim in array.dims], ...)
            attrs = {"long_name": long_names[name]} if name in long_names else {}
            variables[name] = xr.Variable(ordered.dims, ordered.values, attrs)
        return variables


def get_summary_coords(results: xr.Dataset) -> dict[Any, xr.Variable[Any, Any]]:
    """Return the coordinates of the summary of `results`."""
    coords = dict(results.drop_dims("seed", errors="ignore").coords.variables)
    return coords | (reductions.make_reduction_coordinate() if has_reducible_tasks(results) else {})


def get_widest_variable(results: xr.Dataset) -> xr.Variable[Any, Any]:
    """Return a variable of `results` that has the dimensions `seed` and `lam`, if any does."""
    variables = (results.variables[name] for name in results)
    return max(variables, key=lambda values: ("seed" in values.dims, "lam" in values.dims))


def get_block_sizes(results: xr.Dataset) -> tuple[dict[str, int], dict[str, int]]:
    """Return the sizes of the dimensions that blocks split, and every dimension's chunk size."""
    variable = get_widest_variable(results)
    sizes = {str(dim): size for dim, size in variable.sizes.items()}
    chunk_sizes = sizes | variable.encoding.get("preferred_chunks", {})
    return {dim: size for dim, size in sizes.items() if dim not in UNTILED_DIMS}, chunk_sizes


def join_blocks(blocks: Iterable[tuple[Tile, Variables]], region: Tile) -> Variables:
    """Return the variables over `region`, from those of the `blocks` that tile it."""
    joined: Variables = {}
    for tile, variables in blocks:
        if tile == region:
            return variables
        for name, values in variables.items():
            shape, selection = [], []
            for dim, size in zip(map(str, values.dims), values.shape, strict=True):
                outer, inner = region.get(dim, slice(0, size)), tile.get(dim, slice(0, size))
                shape.append(outer.stop - outer.start)
                selection.append(slice(inner.start - outer.start, inner.stop - outer.start))
            if name not in joined:
                joined[name] = xr.Variable(values.dims, np.empty(shape, values.dtype), values.attrs)
            joined[name].data[*selection] = values.data
    return joined
