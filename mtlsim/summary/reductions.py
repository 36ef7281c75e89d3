"""The statistics of the task mean and of the worst task, in a summary or a comparison.

The statistic `x` of each reduction is stored as `reduced_x`, along the dimension `task_reduction`.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
lazy import xarray as xr

from mtlsim.core.errors import InputError
from mtlsim.statistics.task_reduction import (
    TASK_REDUCTIONS,
    describe_name_conflict,
    is_task_reduction,
)
from mtlsim.study.metadata import StudyMetadata
lazy from mtlsim.statistics.sampling_error import INDEPENDENT_TASK_COUNT

REDUCED_PREFIX = "reduced_"
REDUCTION_DIMENSION = "task_reduction"
# The attribute of a selected reduction that has the lowest and the highest number of tasks.
TASK_COUNT_ATTRIBUTE = "reduced_task_counts"
# The attribute that marks tables whose duplicate rows and groups each lie within one task.
DISJOINT_TASKS_ATTRIBUTE = "disjoint_tasks"
_STORED_TASK_COUNT = f"{REDUCED_PREFIX}n_tasks"


def make_reduction_coordinate() -> dict[str, xr.Variable[Any, Any]]:
    attrs = {"long_name": "Reduction over the tasks within each seed: the mean, or the worst task"}
    return {REDUCTION_DIMENSION: xr.Variable(REDUCTION_DIMENSION, list(TASK_REDUCTIONS), attrs)}


def to_stored_reductions(
    variables: Mapping[str, xr.Variable[Any, Any]],
) -> dict[str, xr.Variable[Any, Any]]:
    """Return `variables`, which have `TASK_REDUCTIONS` along `task`, as a store has them."""
    return {
        REDUCED_PREFIX + name: xr.Variable(
            [REDUCTION_DIMENSION if dim == "task" else dim for dim in variable.dims],
            variable.values,
            {"long_name": f"{variable.attrs.get('long_name', name)}, for a reduction over tasks"},
        )
        for name, variable in variables.items()
        if "task" in variable.dims
    }


def count_reduced_tasks(n_samples: xr.DataArray) -> dict[str, xr.Variable[Any, Any]]:
    """Return the variable that records how many tasks each stored reduction covers."""
    counts = _count_tasks(n_samples).variable.astype(float)
    counts = xr.Variable.concat([counts] * len(TASK_REDUCTIONS), "task").transpose(..., "task")
    counts.attrs = {"long_name": "Number of tasks"}
    return to_stored_reductions({_STORED_TASK_COUNT.removeprefix(REDUCED_PREFIX): counts})


def drop_reductions(dataset: xr.Dataset) -> xr.Dataset:
    return dataset.drop_dims(REDUCTION_DIMENSION, errors="ignore")


def has_reductions(dataset: xr.Dataset) -> bool:
    """Return whether `dataset` has the reductions, and all the tasks that they cover."""
    if _STORED_TASK_COUNT not in dataset or not {"task", REDUCTION_DIMENSION} <= {*dataset.dims}:
        return False
    return bool((dataset[_STORED_TASK_COUNT] == _count_tasks(dataset.n_samples)).all())


def has_disjoint_tasks(attrs: Mapping[Any, Any]) -> bool:
    """Return whether the study with `attrs` is known to have no sample in two of its tasks."""
    metadata = StudyMetadata.from_attrs(attrs)
    if not metadata.has_pool or attrs.get(DISJOINT_TASKS_ATTRIBUTE):
        return True
    grid = metadata.study.get("grid", {})
    sources = [grid | metadata.data | keys for keys in (metadata.scenarios or {"": {}}).values()]
    return not any(metadata.duplicate_row_counts) and all(
        keys.get("model") == "file"
        and not keys.get("group_column")
        and not keys.get("label_columns")
        for keys in sources
    )


def reduce_tasks(dataset: xr.Dataset, task: str = "mean") -> xr.Dataset:
    """Return the statistics of the task mean or of the worst task, under their usual names.

    The reduction is made within each seed, so standard errors are paired.

    Parameters
    ----------
    dataset : xarray.Dataset
        A summary or a comparison, or a selection from it that keeps every task.
    task : "mean" or "max"
        With ``"max"``, a metric for which larger is better, such as AUC, has its minimum.

    Returns
    -------
    xarray.Dataset
        Its dimension ``task`` has the one value `task`. Tables and figures accept it.

    Examples
    --------
    >>> from mtlsim.summary import reduce_tasks
    >>> reduce_tasks(mtlsim.open_summary("small"), "max").error_mean.task.item()
    'max'
    """
    if not is_task_reduction(task):
        raise InputError(f"task is {task!r}; use 'mean' or 'max', or sel(task=...) for one task.")
    if "task_name" in dataset.coords and (is_named := dataset.task_name == task).any():
        index = int(dataset.task.where(is_named).min())
        raise InputError(describe_name_conflict("task", task, index))
    if has_reductions(dataset):
        return select_reduction(dataset, task)
    if _STORED_TASK_COUNT in dataset:
        raise InputError(
            f"task is {task!r}, but the data set is a selection of the tasks, and the stored "
            "reduction covers them all. Keep every task, or use mtlsim.summarise on the results "
            "of the selected tasks."
        )
    if dataset.sizes.get("task") == 1:
        return dataset.assign_coords(task=[task]).assign_attrs({TASK_COUNT_ATTRIBUTE: "[1, 1]"})
    raise InputError(
        f"task is {task!r}, but the data set has no variable {_STORED_TASK_COUNT}, as it has one "
        "task or an older mtlsim stored it. Run the study again, which reuses its results."
    )


def select_reduction(dataset: xr.Dataset, reduction: str) -> xr.Dataset:
    """Return `reduce_tasks(dataset, reduction)`, without validating the arguments."""
    index = TASK_REDUCTIONS.index(reduction)
    variables = {}
    for name, variable in dataset.variables.items():
        if REDUCTION_DIMENSION in variable.dims and name != REDUCTION_DIMENSION:
            # A shallow copy with new dimension names, which leaves a lazy variable unread.
            selected = variable.isel({REDUCTION_DIMENSION: slice(index, index + 1)})
            selected.dims = tuple("task" if d == REDUCTION_DIMENSION else d for d in selected.dims)
            variables[str(name).removeprefix(REDUCED_PREFIX)] = selected
    counts = _count_tasks(dataset.n_samples)
    for name in {"n_samples", "n_pool"} & {*dataset}:
        # The sampling error of a mean depends on the mean of the reciprocals of these counts.
        reciprocals = 1 / dataset.variables[name].compute()
        reduce_reciprocals = reciprocals.mean if reduction == "mean" else reciprocals.max
        with np.errstate(divide="ignore"):
            sizes = 1 / reduce_reciprocals("task")
        variables[name] = sizes.set_dims(reciprocals.dims)
    if reduction == "mean" and has_disjoint_tasks(dataset.attrs):
        variables[INDEPENDENT_TASK_COUNT] = counts.variable
    if "error_spread_refined" in dataset and "error_theory" in variables:
        # The theory does not predict the correlation between the tasks' errors.
        theory = variables["error_theory"]
        unknown = np.broadcast_to(np.nan, theory.shape)
        variables["error_spread_refined"] = xr.Variable(theory.dims, unknown)
    count_range = json.dumps([int(counts.min()), int(counts.max())])
    return (
        dataset.drop_dims(["task", REDUCTION_DIMENSION])
        .assign(variables | {"task": [reduction]})
        .assign_attrs({TASK_COUNT_ATTRIBUTE: count_range})
    )


def _count_tasks(n_samples: xr.DataArray) -> xr.DataArray:
    return n_samples.isel(label=0, drop=True, missing_dims="ignore").count("task")
