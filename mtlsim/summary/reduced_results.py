"""Results whose tasks are replaced by their mean and their worst value, within each seed.

The measures summarise these as they do any two tasks, so none needs code for the reductions.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from mtlsim.core.arrays import Array
from mtlsim.statistics.task_reduction import TASK_REDUCTIONS, reduce_task_axis

# The mean or the maximum of these variables over the tasks describes nothing.
_UNREDUCED_NAMES = frozenset(
    {"n_samples", "n_pool", "ridge_alone", "refined_reason", "error_spread_refined"}
    | {"threshold", "threshold_centred", "threshold_alone", "threshold_matched"}
    | {"threshold_optimal", "overlaps", "optimal_label_gap"}
)
# These have no value for the worst task. The finite-size correction lacks the term by which the
# expectation of a maximum exceeds the maximum of the expectations.
_MEAN_ONLY_NAMES = frozenset(
    {"error_refined", "correction_moments", "correction_shape"}
    | {"score_mean", "score_std", "score_mean_theory", "score_std_theory"}
)


def has_reducible_tasks(results: xr.Dataset) -> bool:
    return results.sizes.get("task", 0) > 1 and "n_samples" in results


def is_reducible(results: xr.Dataset, name: str) -> bool:
    """Return whether `reduce_results(results)` reduces the variable `name`."""
    variable = results.variables[name]
    return (
        name not in _UNREDUCED_NAMES and "task" in variable.dims and variable.dtype.kind in "biuf"
    )


def reduce_results(results: xr.Dataset) -> xr.Dataset:
    """Return `results` with `TASK_REDUCTIONS` along `task`, without the irreducible variables.

    A variable is read and reduced when it is first used.
    """

    @cache
    def find_present_tasks() -> xr.Variable[Any, Any]:
        counts = results.variables["n_samples"].load()
        counts = counts.isel(label=0, missing_dims="ignore")
        return xr.Variable(counts.dims, ~np.isnan(counts.values))

    def compute_values(name: str) -> Array:
        variable = results.variables[name].load()
        is_present = find_present_tasks().set_dims(variable.dims).values
        axis = variable.get_axis_num("task")
        parts: list[Array] = []
        for reduction in TASK_REDUCTIONS:
            if reduction != "mean" and name in _MEAN_ONLY_NAMES:
                parts.append(np.full_like(parts[0], np.nan))
            else:
                parts.append(reduce_task_axis(variable.values, is_present, reduction, name, axis))
        return np.concatenate(parts, axis)

    variables = {}
    for name in filter(partial(is_reducible, results), map(str, results)):
        variable = results.variables[name]
        shape = tuple((dict(variable.sizes) | {"task": len(TASK_REDUCTIONS)}).values())
        array = indexing.LazilyIndexedArray(_DeferredArray(shape, partial(compute_values, name)))
        variables[name] = xr.Variable(variable.dims, array, variable.attrs)
    return results.drop_dims("task").assign(variables)


class _DeferredArray(BackendArray):
    """An array of `shape` that calls `compute_values` once, when it is first indexed."""

    def __init__(self, shape: tuple[int, ...], compute_values: Callable[[], Array]) -> None:
        self.shape, self.dtype = shape, np.dtype(float)
        self._get_values = cache(compute_values)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.BASIC, self._get_values().__getitem__
        )
