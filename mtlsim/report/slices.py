"""Choosing the slice of a study that a figure or a finding shows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from mtlsim.core.errors import InputError
from mtlsim.data.setting import is_size_axis
from mtlsim.report.hyperparameters import (
    describe_selection_error,
    get_main_hyperparameter,
    get_selection_error,
    list_hyperparameters,
    select_lowest_error,
)
from mtlsim.report.text_format import format_axis_name, format_coordinates
from mtlsim.statistics.task_reduction import is_task_reduction
from mtlsim.study.metadata import StudyMetadata
from mtlsim.study.spec import to_dimension_name
from mtlsim.summary.reductions import (
    drop_reductions,
    has_reductions,
    reduce_tasks,
    select_reduction,
)
from mtlsim.summary.tables import get_cell_dims

MAX_DISPLAYED_TASKS = 4
_MATCH_TOLERANCE = 1e-3  # relative; lets a rounded value from a caption match its grid value


class NotApplicableError(InputError):
    """The study lacks a variable or an axis that a figure or a finding needs."""


@dataclass(frozen=True)
class DatasetSlice:
    data: xr.Dataset
    caption: str  # the fixed coordinates as text, such as "p = 64, β = 0.5"


def require_errors(summary: xr.Dataset) -> None:
    has_errors = "error_mean" in summary or "error_theory" in summary
    require_condition(has_errors, "lambda and gamma, or a learner's summary", "no LS-SVM")


def require_seeds(summary: xr.Dataset) -> None:
    require_errors(summary)
    require_condition("error_mean" in summary, "seeds", actual="only the theory's predictions")


def require_theory(summary: xr.Dataset) -> None:
    require_errors(summary)
    require_condition("error_theory" in summary, "a theory", "no error_theory")


def require_condition(condition: object, requirement: str, actual: str = "") -> None:
    """Raise NotApplicableError unless `condition` is true.

    In the message, `requirement` names what the study needs, and `actual` what it has instead.
    """
    if not condition:
        suffix = f"; this study has {actual}" if actual else ""
        raise NotApplicableError(f"The figure or finding needs a study with {requirement}{suffix}.")


def describe_varying_axes(summary: xr.Dataset) -> str:
    """Return text such as "3 values of p, 5 values of beta", for `require_condition`."""
    counts = [f"{summary.sizes[dim]} values of {dim}" for dim in list_varying_axes(summary)]
    return ", ".join(counts) or "one value on every axis"


def uses_oracle_threshold(dataset: xr.Dataset) -> bool:
    """Return whether the LS-SVM's errors in `dataset` are at the oracle threshold.

    That threshold is midway between the two classes' predicted mean scores. A comparison of
    learners uses it only if stored by an older mtlsim, which recorded no `lssvm_threshold`.
    """
    metadata = StudyMetadata.from_attrs(dataset.attrs)
    return metadata.lssvm_threshold is None and metadata.threshold == "midpoint"


def list_varying_axes(summary: xr.Dataset) -> list[str]:
    return [dim for dim in get_cell_dims(summary) if summary.sizes[dim] > 1]


def choose_main_axis(summary: xr.Dataset, requested: str | None = None) -> str:
    """Return the `requested` axis. The default is lambda if it varies, or else the longest axis.

    In a learner's summary, its main hyperparameter takes the role of lambda.
    """
    dims, main_dim = get_cell_dims(summary), get_main_hyperparameter(summary)
    if requested is not None:
        if (dim := to_dimension_name(requested)) not in dims:
            raise InputError(f"x is {requested!r}; use an axis of the grid: {', '.join(dims)}.")
        return dim
    if main_dim and (main_dim in (axes := list_varying_axes(summary)) or not axes):
        return main_dim
    require_condition(dims, "an axis to draw", "been selected on every axis")
    return max(dims, key=lambda dim: summary.sizes[dim])


def is_categorical(axis: xr.DataArray) -> bool:
    return axis.dtype.kind not in "iuf"


def select_slice(
    summary: xr.Dataset,
    keep_dims: Collection[str],
    selection: Mapping[str, Any],
    pointwise_best_lambda: bool = False,
) -> DatasetSlice:
    """Select one value on every axis of `summary` except `keep_dims`.

    Each value comes from `selection`, or else the study's `focus` key, or else the axis's default.
    Hyperparameters default to the values with the lowest `get_selection_error`. With
    `pointwise_best_lambda`, the main one is chosen separately at each point of `keep_dims`.

    The slice of a lazily opened `summary` is lazy too, so only the variables in use are read.
    """
    dims = get_cell_dims(summary)
    if unknown := selection.keys() - {*dims, "task"}:
        raise InputError(
            f"{', '.join(sorted(unknown))} is not an axis. Use {', '.join(dims)} or task."
        )
    if "task" not in summary.coords:
        raise InputError(
            "The data set has no `task` coordinate, as after mean('task') or drop=True. Keep "
            "the coordinate, and pass task= with an index, 'mean' or 'max'."
        )
    focus = StudyMetadata.from_attrs(summary.attrs).focus
    requested = {to_dimension_name(key): value for key, value in focus.items()} | dict(selection)
    main_dim = get_main_hyperparameter(summary)
    data = select_requested_reduction(summary, selection.get("task"))
    data = data if "task" in data.dims else _expand_task_dim(data)
    # The default target task has the fewest samples over the whole grid. Record it before slicing,
    # as another task may have the fewest within the slice.
    data = data.assign_attrs(main_task=_find_main_task(data))
    if "task" in selection:
        tasks = np.atleast_1d(selection["task"])
        data = data.isel(task=[find_index(data.task, task) for task in tasks])
    fixed_dims = [dim for dim in dims if dim not in keep_dims]
    tuned_dims = [
        dim for dim in list_hyperparameters(summary) if dim in {*fixed_dims} - {*requested}
    ]
    data = data.isel(
        {
            dim: _choose_index(summary[dim], requested.get(dim), is_exact=dim in selection)
            for dim in fixed_dims
            if dim not in tuned_dims
        }
    )
    is_pointwise = pointwise_best_lambda and main_dim in tuned_dims and data.sizes[main_dim] > 1
    if tuned_dims:
        error = get_selection_error(select_main_task(data) if "task" in focus else data)
        if "task" in error.dims:
            error = error.where(np.isfinite(error)).mean("task").fillna(np.inf)
        data = select_lowest_error(data, error, tuned_dims, main_dim if is_pointwise else None)

    scalars = [str(name) for name, values in data.coords.items() if not values.ndim]
    # The grid's axes come first, then derived coordinates such as n.
    names = [dim for dim in dims if dim in scalars]
    names += [name for name in scalars if name not in dims and name != "task_name"]
    caption = format_coordinates({name: data[name] for name in names})
    if is_pointwise and data[main_dim].ndim:
        caption += (
            f", {format_axis_name(main_dim)} best {describe_selection_error(data)} at each point"
        )
    return DatasetSlice(data, caption)


def select_requested_reduction(dataset: xr.Dataset, task: Any = None) -> xr.Dataset:
    """Return the reduction of `dataset` that `task` names, or `dataset` if it names none.

    If `task` is None, it is the target task, provided that `dataset` has that reduction.
    """
    if task is None:
        target = _get_target_task(dataset)
        is_reduced = is_task_reduction(target) and has_reductions(dataset)
        return select_reduction(dataset, target) if is_reduced else dataset
    if is_task_reduction(task) and not is_categorical(dataset.task):
        return reduce_tasks(dataset, task)
    return dataset


def choose_leading_reduction(dataset: xr.Dataset) -> str | None:
    """Return the reduction that the findings on learners and on transfer lead with, if any."""
    default = "mean" if dataset.sizes.get("task", 0) > 2 else None
    task = StudyMetadata.from_attrs(dataset.attrs).focus.get("task", default)
    return task if is_task_reduction(task) and has_reductions(dataset) else None


def _expand_task_dim(data: xr.Dataset) -> xr.Dataset:
    return drop_reductions(data).expand_dims("task")


def load_variables(data: xr.Dataset, *names: str) -> xr.Dataset:
    """Return `data` with those of `names` that it has in memory.

    Call it before taking many selections of a lazy Dataset, as each would read its chunks again.
    """
    return data.assign({name: data.variables[name].compute() for name in names if name in data})


def _choose_index(axis: xr.DataArray, requested: Any, is_exact: bool) -> int:
    """Return the index on `axis` of `requested`, or of the nearest number unless `is_exact`.

    If `requested` is None, the default depends on the axis: the first category, the largest sample
    or feature count, the beta nearest to 0.5, and otherwise the middle value.
    """
    values = axis.values
    if requested is not None and (is_exact or is_categorical(axis)):
        return find_index(axis, requested)
    if is_categorical(axis):
        return 0
    if requested is None and (axis.name in ("p", "tasks") or is_size_axis(axis.name)):
        return len(values) - 1
    if requested is None:
        requested = 0.5 if axis.name == "beta" else values[len(values) // 2]
    return int(np.abs(values - float(requested)).argmin())


def find_index(axis: xr.DataArray, requested: Any) -> int:
    """Return the index of `requested` on `axis`. Raise InputError if it is not on the grid."""
    values = axis.values
    if is_categorical(axis):
        distances, tolerance = values != requested, 0.0
    elif isinstance(plain_value := np.asarray(requested).tolist(), int | float):
        distances, tolerance = np.abs(values - requested), _MATCH_TOLERANCE * abs(requested)
    else:
        raise InputError(
            f"{axis.name} = {plain_value!r} is not a number. Use one of {values.tolist()}"
            + (", or 'mean' or 'max' alone." if axis.name == "task" else ".")
        )
    if distances.min() > tolerance:
        raise InputError(
            f"{axis.name} = {requested} is not on the grid. Use one of {values.tolist()}."
        )
    return int(distances.argmin())


def select_main_task(data: xr.Dataset) -> xr.Dataset:
    """Return the target task of `data`: the one in the study's `focus`, or else the smallest.

    The smallest task has the fewest training samples, so it has the most to gain from the others.
    """
    if "task" not in data.dims:
        return data
    data = select_requested_reduction(data)
    return data.sel(task=_find_main_task(data))


def _get_target_task(data: xr.Dataset) -> Any:
    return data.attrs.get("main_task", StudyMetadata.from_attrs(data.attrs).focus.get("task"))


def _find_main_task(data: xr.Dataset) -> Any:
    """Return the `task` coordinate of the target of `data`, or else of its smallest task."""
    tasks, target = data.task.values.tolist(), _get_target_task(data)
    if target in tasks:
        return tasks[tasks.index(target)]
    sizes = data.n_samples.sum([dim for dim in data.n_samples.dims if dim != "task"], skipna=False)
    return tasks[sizes.fillna(np.inf).values.argmin()]


def select_displayed_tasks(data: xr.Dataset) -> list[xr.Dataset]:
    """Return the target task of `data` and the first few others, sorted by task index."""
    is_present = data.n_samples.notnull().any([dim for dim in data.n_samples.dims if dim != "task"])
    target = _find_main_task(data)
    others = [task for task in data.task[is_present].values.tolist() if task != target]
    return [data.sel(task=task) for task in sorted([*others[: MAX_DISPLAYED_TASKS - 1], target])]


def describe_omitted_tasks(data: xr.Dataset) -> str:
    """Return a caption's note that `select_displayed_tasks` omits tasks of `data`, or ""."""
    task_count = int(data.n_samples.isel(label=0).count("task").max())
    if task_count <= MAX_DISPLAYED_TASKS:
        return ""
    return f", for {MAX_DISPLAYED_TASKS} of {task_count} tasks"


def select_evenly_spaced_indices(size: int, max_count: int) -> list[int]:
    """Return at most `max_count` indices from 0 to `size` - 1, with both ends."""
    return np.linspace(0, size - 1, min(size, max_count)).round().astype(int).tolist()


def select_table_rows(axis: xr.DataArray, max_count: int) -> tuple[list[int], str]:
    """Return the indices that a table shows along `axis`, and a caption's note of any omission.

    A text axis has no order to interpolate along, so all its values are shown.
    """
    if is_categorical(axis) or axis.size <= max_count:
        return list(range(axis.size)), ""
    note = f", at {max_count} of the {axis.size:,} values of {format_axis_name(str(axis.name))}"
    return select_evenly_spaced_indices(axis.size, max_count), note


def select_argmax_cell(summary: xr.Dataset, values: xr.DataArray) -> xr.Dataset:
    """Return `summary` at the position of the largest of `values`, ignoring NaN."""
    index = np.unravel_index(values.fillna(-np.inf).values.argmax(), values.shape)
    return summary.isel(dict(zip(values.dims, index, strict=True)))


def get_cell_coordinates(summary: xr.Dataset, cell: xr.Dataset) -> dict[str, Any]:
    """Return the coordinates of `cell` on the axes that vary in `summary`, or on all if none do."""
    fixed_dims = [dim for dim in get_cell_dims(summary) if not cell[dim].ndim]
    varying_dims = [dim for dim in fixed_dims if summary.sizes[dim] > 1]
    return {dim: cell[dim].item() for dim in varying_dims or fixed_dims}
