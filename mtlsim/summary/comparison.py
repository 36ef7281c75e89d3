"""Comparing learners, each at grid points that were selected without its test samples.

A *block* is one chunk of the data axes, and a *batch* one chunk of a block's seeds. Only one batch
is in memory at a time.
"""

import json
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mtlsim.core.arrays import Array
from mtlsim.core.chunks import Tile, iter_tiles
from mtlsim.core.tasks import SERIAL_RUNNER, TaskRunner, map_nested, split_into_groups
from mtlsim.measures.bounds import Bounds
from mtlsim.measures.builtin_metrics import METRICS
from mtlsim.measures.halves import HALF_DIMENSION, get_half_variable_name
from mtlsim.measures.learners import LearnerFit
from mtlsim.problem.targets import read_target_type
from mtlsim.statistics.moments import MomentsByName, NamedArrays, compute_moments, merge_moments
from mtlsim.statistics.selection import ErrorTotals, cross_fit_halves, sum_errors
from mtlsim.statistics.task_reduction import TASK_REDUCTIONS, reduce_task_axis
from mtlsim.study.metadata import THRESHOLD_ATTRIBUTE, StudyMetadata
from mtlsim.summary import reductions
from mtlsim.summary.summariser import Variables, join_blocks
from mtlsim.summary.tables import drop_missing_tasks

type DescribedArrays = Iterator[tuple[str, xr.DataArray, str]]  # name, values and long name


class LearnerComparison:
    """Compares `learners`, which maps each learner's name to its results.

    The first is the reference, which has the sample counts: the LS-SVM, if the study trains it.

    A seed whose values are NaN counts as missing.
    """

    def __init__(self, learners: Mapping[str, xr.Dataset]) -> None:
        self._learners = dict(learners)
        (reference_name, self._reference), *_ = learners.items()
        metadata = StudyMetadata.from_attrs(self._reference.attrs)
        entry = metadata.study.get("learners", {}).get(reference_name)
        point_dims = entry.get("grid", {}) if entry else ("lam", "gamma")
        self._metrics = [
            str(name)
            for name, values in self._reference.items()
            if "seed" in values.dims
            and not {HALF_DIMENSION, "label"} & {*values.dims}
            and name not in LearnerFit.variables | Bounds.variables
        ]
        self._cell_sizes = {
            str(dim): size
            for dim, size in self._reference.error.sizes.items()
            if dim not in (*point_dims, "seed", "task")
        }
        self._has_pool = _find_pool_cells(self._reference, list(self._cell_sizes))
        self._task_count = self._reference.sizes["task"]
        self._reductions = TASK_REDUCTIONS if self._task_count > 1 else ()
        is_present = self._reference.n_samples.compute().notnull().all("label").variable
        self._has_task = is_present.set_dims(self._cell_sizes | {"task": self._task_count}).values
        self._has_disjoint_tasks = reductions.has_disjoint_tasks(self._reference.attrs)
        self.chunk_sizes = self.value_sizes
        for results in learners.values():
            self.chunk_sizes |= results.error.encoding.get("preferred_chunks", {})

    @property
    def value_sizes(self) -> dict[str, int]:
        """The sizes of the variables that hold each seed's value at the selected grid point."""
        sizes = {"learner": len(self._learners)}
        return (
            self._cell_sizes | sizes | {dim: self._reference.sizes[dim] for dim in ("seed", "task")}
        )

    @property
    def value_attrs(self) -> dict[str, dict[str, str]]:
        """The attributes of the variables with `value_sizes`, by name: `error` and the metrics."""
        return {
            name: {"long_name": f"{self._reference[name].long_name}, at the selected grid point"}
            for name in ("error", *self._metrics)
        }

    def compute_statistics[R](
        self, save_values: Callable[[Tile, dict[str, Array]], R], runner: TaskRunner = SERIAL_RUNNER
    ) -> tuple[xr.Dataset, list[R]]:
        """Return each learner's mean metrics and paired differences, and `save_values`'s results.

        Tasks call `save_values` with the tile of each batch, and its selected values by name. The
        returned Dataset has the coordinate `seed`, but none of those values.
        """
        blocks = list(iter_tiles(self._cell_sizes, self.chunk_sizes))
        outcomes = map_nested(runner, partial(self._compare_block, save_values), blocks)
        statistics, saved = zip(*outcomes, strict=True)
        region = {dim: slice(0, size) for dim, size in self._cell_sizes.items()}
        variables = join_blocks(zip(blocks, statistics, strict=True), region)
        return self._create_dataset(variables), [item for items in saved for item in items]

    def _compare_block[R](
        self, save_values: Callable[[Tile, dict[str, Array]], R], block: Tile, runner: TaskRunner
    ) -> tuple[Variables, list[R]]:
        seed_tiles = iter_tiles({"seed": self._reference.sizes["seed"]}, self.chunk_sizes)
        groups = split_into_groups([block | tile for tile in seed_tiles])
        # The first pass sums the errors, from which the second selects each seed's grid point.
        totals_by_group = runner.map_tasks(self._sum_batches, groups)
        totals = [reduce(operator.add, parts) for parts in zip(*totals_by_group, strict=True)]
        outcomes = runner.map_tasks(partial(self._select_batches, totals, save_values), groups)
        moments = merge_moments(moments for moments, _ in outcomes)
        variables = {}
        for name, values, long_name in (
            *self._iter_statistics(moments),
            *self._iter_fit_statistics(totals),
        ):
            dims = (*self._cell_sizes, "learner", "versus", "task")
            ordered = values.transpose(*dims, missing_dims="ignore")
            variables[name] = xr.Variable(ordered.dims, ordered.values, {"long_name": long_name})
        variables = _separate_reductions(variables, self._task_count)
        return variables, [item for _, saved in outcomes for item in saved]

    def _sum_batches(self, batches: Sequence[Tile]) -> list[_LearnerTotals]:
        """Return each learner's totals over `batches`, which are all in one block."""

        def sum_fits(results: xr.Dataset, batch: Tile) -> Array:
            if "failed" not in results:  # the LS-SVM
                return np.zeros((3, *self._has_pool[*map(batch.get, self._cell_sizes), ...].shape))
            seconds, failed = (
                self._read_values(results, n, batch) for n in ("fit_seconds", "failed")
            )
            return np.nansum([seconds, ~np.isnan(seconds), failed], axis=(-2, -1))

        return [
            _LearnerTotals(
                sum_errors(
                    (
                        self._append_reductions(self._read_values(results, "error", batch), batch)
                        for batch in batches
                    ),
                    read_target_type(self._reference.attrs).chance_level,
                ),
                sum(sum_fits(results, batch) for batch in batches),
            )
            for results in self._learners.values()
        ]

    def _select_batches[R](
        self,
        totals: list[_LearnerTotals],
        save_values: Callable[[Tile, dict[str, Array]], R],
        batches: Sequence[Tile],
    ) -> tuple[MomentsByName, list[R]]:
        """Select and save the values of `batches`. Return their moments, and what saving gave."""
        moments: MomentsByName = {}
        saved = []
        for batch in batches:
            by_learner = [
                self._select_values(results, learner_totals.errors, batch)
                for results, learner_totals in zip(self._learners.values(), totals, strict=True)
            ]
            values = {
                name: np.stack([selected[name] for selected in by_learner], axis=-3)
                for name in self.value_attrs
            }
            task_values = {name: array[..., : self._task_count] for name, array in values.items()}
            saved.append(save_values(batch, task_values))
            moments = merge_moments([moments, compute_moments(self._iter_differences(values))])
        return moments, saved

    def _select_values(
        self, results: xr.Dataset, totals: ErrorTotals, batch: Tile
    ) -> dict[str, Array]:
        """Return each metric in `batch`, [*cell, seed, task], at a learner's selected grid point.

        A seed's point is selected on the other seeds. On a finite data set, one half of the seed's
        test set selects it instead, and the other half gives the value. The task axis ends with
        the reductions over tasks, for each of which all tasks use the point selected for it.
        """
        names, cell_dims = list(self.value_attrs), list(self._cell_sizes)
        arrays = {name: self._read_values(results, name, batch) for name in names}
        arrays = {name: self._append_reductions(arrays[name], batch, name) for name in names}
        select = totals.make_selector(arrays["error"])
        values = {name: select(array) for name, array in arrays.items()}
        if _count_grid_points(results, cell_dims) == 1:
            # A custom metric may depend on the test sample count, so if any learner is tuned,
            # compute custom metrics on halves for all learners.
            is_tuned = any(_count_grid_points(r, cell_dims) > 1 for r in self._learners.values())
            names = [name for name in self._metrics if name not in METRICS and is_tuned]
        is_halved = self._has_pool[*map(batch.get, cell_dims), None, None]
        if names and is_halved.any():
            errors_by_half = self._read_values(results, get_half_variable_name("error"), batch)
            has_task = self._has_task[*map(batch.get, cell_dims), None, :]
            # Each task's halves are drawn separately. If tasks share samples, the errors of one
            # would include those that evaluate another, so each task selects its own point.
            criteria = {
                reduction: reduce_task_axis(
                    errors_by_half, has_task[..., None, :, :, None], reduction, axis=-2
                )
                if self._has_disjoint_tasks
                else errors_by_half
                for reduction in self._reductions
            }
            for name in names:
                values_by_half = self._read_values(results, get_half_variable_name(name), batch)
                parts = [cross_fit_halves(errors_by_half, values_by_half)]
                for reduction, criterion in criteria.items():
                    # Average the halves before reducing. The maximum on a half is biased upwards,
                    # which would favour a learner without a grid, as that uses all test samples.
                    by_task = cross_fit_halves(criterion, values_by_half)
                    parts.append(reduce_task_axis(by_task, has_task, reduction, name))
                values[name] = np.where(is_halved, np.concatenate(parts, axis=-1), values[name])
        return values

    def _append_reductions(self, values: Array, batch: Tile, name: str = "error") -> Array:
        """Return `values` [*cell, point, seed, task] with each reduction as a further task."""
        has_task = self._has_task[*map(batch.get, self._cell_sizes), None, None, :]
        parts = [reduce_task_axis(values, has_task, r, name) for r in self._reductions]
        return np.concatenate([values, *parts], axis=-1)

    def _read_values(self, results: xr.Dataset, name: str, batch: Tile) -> Array:
        """Return the variable `name` of one learner's `results` in `batch`.

        The result is [*cell, point, seed], then the task and the test half if it has those axes. A
        point is one hyperparameter combination.
        """
        variable = results.variables[name]
        values, seed_axis = variable.isel(batch).values, variable.get_axis_num("seed")
        return values.reshape(*values.shape[: len(self._cell_sizes)], -1, *values.shape[seed_axis:])

    def _iter_differences(self, values_by_metric: dict[str, Array]) -> NamedArrays:
        """Yield each metric's values, and their differences from those of each learner."""
        for metric, array in values_by_metric.items():
            values = xr.DataArray(array, dims=list(self.value_sizes))
            yield metric, values
            for index in range(len(self._learners)):
                yield f"{metric} {index}", values - values.isel(learner=index)

    def _iter_statistics(self, moments: MomentsByName) -> DescribedArrays:
        """Yield the means and paired differences over seeds, from `_iter_differences`'s moments."""
        for metric in self.value_attrs:
            values = moments[metric]
            yield f"{metric}_mean", values.mean, f"{metric}, mean over seeds"
            yield f"{metric}_mcse", values.mcse, f"Monte Carlo standard error of {metric}_mean"
            differences = [moments[f"{metric} {index}"] for index in range(len(self._learners))]
            name = get_difference_name(metric)
            mean = xr.concat([difference.mean for difference in differences], "versus")
            yield name, mean, f"The learner's {metric} minus that of `versus`, on the seeds of both"
            mcse = xr.concat([difference.mcse for difference in differences], "versus")
            yield f"{name}_mcse", mcse, f"Paired standard error of {name}"
            if metric == "error":
                yield "n_seeds", values.count, "Seeds counted"
                pair_count = xr.concat([difference.count for difference in differences], "versus")
                yield "n_pairs", pair_count, "Seeds that both learners have"

    def _iter_fit_statistics(self, totals: list[_LearnerTotals]) -> DescribedArrays:
        """Yield `fit_seconds` and `n_failed` for each learner.

        The LS-SVM's time is NaN, as its fits share one factorisation and cannot be timed apart.
        """
        seconds, timed_count, failure_count = (
            xr.DataArray(values, dims=[*self._cell_sizes, "learner"])
            for values in np.stack([learner.fits for learner in totals], axis=-1)
        )
        mean_seconds = seconds / timed_count.where(timed_count > 0)
        yield "fit_seconds", mean_seconds, "CPU time of one fit, mean over its grid"
        yield "n_failed", failure_count, "Fits that failed, over its grid and the seeds"

    def _create_dataset(self, statistics: Variables) -> xr.Dataset:
        reference = self._reference
        coords: dict[Any, Any] = {
            name: coord.variable.compute()
            for name, coord in reference.coords.items()
            if {*coord.dims} <= self.value_sizes.keys()
        }
        coords |= {"learner": list(self._learners), "versus": list(self._learners)}
        sample_counts = {
            name: reference.variables[name].compute()
            for name in ("n_samples", "n_pool")
            if name in reference
        }
        coords |= {"label": reference.label.variable} if sample_counts else {}
        if self._reductions:
            coords |= reductions.make_reduction_coordinate()
            statistics = statistics | reductions.count_reduced_tasks(reference.n_samples)
        metadata = StudyMetadata.from_attrs(reference.attrs)
        threshold = metadata.threshold
        if metadata.oracle_learners:
            is_oracle = [float(name in metadata.oracle_learners) for name in self._learners]
            long_name = "1 if the learner takes `setting`, and so knows the true distribution"
            oracle = xr.Variable("learner", is_oracle, {"long_name": long_name})
            statistics = statistics | {"oracle": oracle}
        attrs = {
            "metrics": json.dumps(self._metrics),
            THRESHOLD_ATTRIBUTE: "zero" if threshold == "zero" else "leave-one-out",
        }
        attrs |= {key: value for key, value in reference.attrs.items() if key != "learner"}
        return xr.Dataset(sample_counts | statistics, coords, attrs).drop_encoding()


@dataclass(frozen=True)
class _LearnerTotals:
    """One learner's sums over some seeds of a block."""

    errors: ErrorTotals
    fits: Any  # [3, *cell]: the fit times, the number of timed fits, and the number of failures

    def __add__(self, other: _LearnerTotals) -> _LearnerTotals:
        return _LearnerTotals(self.errors + other.errors, self.fits + other.fits)


def _separate_reductions(variables: Variables, task_count: int) -> Variables:
    """Return `variables` with the entries of `task` after `task_count` as stored reductions."""
    tasks, reduced = {}, {}
    for name, variable in variables.items():
        tasks[name] = variable.isel(task=slice(task_count), missing_dims="ignore")
        if variable.sizes.get("task", 0) > task_count:
            reduced[name] = variable.isel(task=slice(task_count, None))
    return tasks | reductions.to_stored_reductions(reduced)


def get_difference_name(metric: str) -> str:
    """Return the name of the comparison's variable with the paired differences of `metric`."""
    return "difference" if metric == "error" else f"{metric}_difference"


def _find_pool_cells(results: xr.Dataset, cell_dims: list[str]) -> Any:
    """Return a mask over `cell_dims`: True where the data is a finite set, not generated."""
    sizes = {dim: results.sizes[dim] for dim in cell_dims}
    if "n_pool" not in results:
        return np.zeros(list(sizes.values()), bool)
    has_pool = np.isfinite(results.n_pool.compute()).any(["task", "label"])
    return has_pool.variable.set_dims(sizes).values


def _count_grid_points(results: xr.Dataset, cell_dims: list[str]) -> int:
    """Return the number of hyperparameter combinations in one learner's `results`.

    `cell_dims` are the leading dimensions, which vary the data settings and are not counted.
    """
    return math.prod(results.error.shape[len(cell_dims) : -2])


def tabulate_comparison(comparison: xr.Dataset) -> pd.DataFrame:
    """Return a table with one row for each cell, learner and task of `comparison`.

    A cell is one combination of the data settings. The difference columns compare each learner with
    the first.
    """
    means = reductions.drop_reductions(comparison).drop_dims("seed").isel(versus=0)
    means = means.assign(n_samples=means.n_samples.sum("label", skipna=False)).drop_dims("label")
    dims = list(means.error_mean.dims)
    frame = means.to_dataframe(dims).reset_index()
    auxiliary_coordinates = [name for name in means.coords if name not in means.dims]
    statistics = [name for name in means if name != "n_samples"]
    return drop_missing_tasks(frame[[*dims, *auxiliary_coordinates, *statistics, "n_samples"]])
