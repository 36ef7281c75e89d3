"""The dimensions, coordinates and attributes of a study's results."""

import json
import platform
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np

from mtlsim import __version__
from mtlsim.core.hashing import hash_json
from mtlsim.core.paths import FORMAT_VERSION
from mtlsim.data.setting import is_size_axis, parse_scale_axis, parse_sized_task
from mtlsim.measures import Measure, Variable
from mtlsim.measures.learners import LearnerFit
from mtlsim.problem.targets import Multiclass
from mtlsim.store.sources import hash_sources
from mtlsim.study import Study
from mtlsim.study.metadata import SETTING_VALUE_SEPARATOR, SIZE_VARIABLES

_RECORDED_PACKAGES = ("numpy", "scipy", "numba", "xarray", "zarr", "dask", "snakemake")
_AXIS_LONG_NAMES = {
    "p": "Number of features",
    "n": "Training samples of all tasks together",
    "n_over_p": "Training samples for each feature",
    "n_per_task": "Training samples for each task",
    "train_fraction": "Fraction of each class that is trained on",
    "tasks": "Number of tasks",
    "scenario": "Scenario",
    "beta": "Cosine between the tasks' directions",
    "lam": "Coupling of the tasks, lambda",
    "gamma": "Weight of the training error",
    "seed": "Random seed",
}
_TASK_NAME_VARIABLE = Variable("task", "Name of the task in the data file")

LabelledArray = tuple[list[str], Any, dict[str, str]]
"""The dimensions, values and attributes of a variable, in the form that xarray accepts."""


def get_dimension_sizes(
    study: Study, measure: Measure, variable: Variable, seed_count: int | None = None
) -> dict[str, int]:
    """Return {dimension: length} for the zarr array of `variable`, an output of `measure`.

    The keys are in the array's axis order. Given `seed_count`, only that many seeds are counted.
    """
    # The first name is that of the axis that only moves the class means, such as "beta", or "".
    subgrid_dims = (next(iter(study.variant_axes), ""), "lam", "gamma")
    used_dims = [
        dim
        for dim, is_used in zip(subgrid_dims, measure.axis_mask, strict=False)
        if dim and is_used
    ]
    axes = {dim: study.axes[dim] for dim in (*study.setting_axes, *used_dims)} | measure.home.axes
    if measure.seeded:
        axes["seed"] = study.seeds[:seed_count]
    trailing_shape = study.get_variable_shape(variable, study.task_count)
    trailing_sizes = dict(zip(variable.dims.split(), trailing_shape, strict=True))
    return {dim: len(values) for dim, values in axes.items()} | trailing_sizes


def build_store_coordinates(
    study: Study, measures: list[Measure], seed_count: int
) -> dict[str, LabelledArray]:
    """Return the coordinates, by name, of a store of `measures` with `seed_count` seeds."""
    store_dims = {
        dim
        for measure in measures
        for variable in measure.variables.values()
        for dim in get_dimension_sizes(study, measure, variable)
    }
    coordinates = {
        name: (dims, values, attrs)
        for name, (dims, values, attrs) in iter_coordinates(study, seed_count)
        if store_dims.issuperset(dims)
    }
    for axis, axis_values in measures[0].home.axes.items():
        coordinates[axis] = [axis], np.array(axis_values), {"long_name": axis}
    return coordinates


def iter_coordinates(
    study: Study, seed_count: int | None = None
) -> Iterator[tuple[str, LabelledArray]]:
    """Yield (name, array) for each xarray coordinate of the results of `study`.

    These are the grid's axes, dimensions such as `task`, the total sample count `n` and any task
    names. Given `seed_count`, only that many seeds are included.
    """
    for axis, all_values in study.axes.items():
        values = all_values[:seed_count] if axis == "seed" else all_values
        # NumPy would convert a range one element at a time.
        array = np.arange(len(values)) if values == range(len(values)) else np.array(values)
        yield axis, ([axis], array, {"long_name": _describe_axis(axis)})
    variable_dims = {
        dim
        for measure in study.measures
        for variable in measure.variables.values()
        for dim in variable.dims.split()
    } | {"label"}  # of the sample counts
    for name, dimension in study.dimensions.items():
        if name in variable_dims:
            labels = np.array(dimension.values or range(study.task_count))
            yield name, ([name], labels, {"long_name": dimension.long_name})
    if "n" not in study.axes:
        totals = [setting.counts.sum() for setting in study.settings]
        variable = Variable("", _AXIS_LONG_NAMES["n"])
        yield "n", _build_setting_array(study, totals, variable, _get_sample_size_axes(study))
    if any(setting.task_names for setting in study.settings):
        padding = [""] * study.task_count
        names = [
            [*(setting.task_names or ()), *padding][: study.task_count]
            for setting in study.settings
        ]
        yield "task_name", _build_setting_array(study, names, _TASK_NAME_VARIABLE, set())


def iter_size_variables(study: Study) -> Iterator[tuple[str, LabelledArray]]:
    """Yield (name, array) for `n_samples`, `n_features` and, for a finite data set, `n_pool`."""

    def pad_tasks(counts_by_setting: list[Any]) -> Any:
        """Stack the counts as [setting, task, class], with NaN for tasks that a setting lacks."""
        padded = np.full(
            (len(counts_by_setting), study.task_count, study.target_type.stratum_count), np.nan
        )
        for row, counts in zip(padded, counts_by_setting, strict=True):
            row[: len(counts)] = counts
        return padded

    def build_variable(name: str, values: Any, axes: set[str]) -> tuple[str, LabelledArray]:
        return name, _build_setting_array(study, values, SIZE_VARIABLES[name], axes)

    sample_counts = pad_tasks([setting.counts for setting in study.settings])
    yield build_variable("n_samples", sample_counts, {*_get_sample_size_axes(study), "tasks"})
    feature_counts = [float(setting.dimensions.p) for setting in study.settings]
    yield build_variable("n_features", feature_counts, {"p"})
    if study.has_pool:
        pool_sizes = [
            setting.dimensions.pool_sizes or setting.counts * np.inf for setting in study.settings
        ]
        yield build_variable("n_pool", pad_tasks(pool_sizes), set())


def _describe_axis(axis: str) -> str:
    if scale := parse_scale_axis(axis):
        return f"Factor on {scale.hyperparameter} in task {scale.task}"
    if (task := parse_sized_task(axis)) is not None:
        suffix = " for each feature" if axis.endswith("_over_p") else ""
        return f"Training samples of task {task}{suffix}"
    return _AXIS_LONG_NAMES.get(axis, axis)


def _get_sample_size_axes(study: Study) -> set[str]:
    """Return the names of the axes of `study` that determine the training sample count.

    A ratio to p also depends on the axis `p`, and `n_per_task` on `tasks`, so those are included.
    """
    size_axes = {axis for axis in study.axes if is_size_axis(axis)}
    reference_axes = {axis: "p" for axis in size_axes if axis.endswith("_over_p")}
    reference_axes["n_per_task"] = "tasks"
    return size_axes | {reference_axes[axis] for axis in size_axes if axis in reference_axes}


def _build_setting_array(
    study: Study, values: Any, variable: Variable, required_axes: set[str]
) -> LabelledArray:
    """Reshape `values` [setting, ...] so that each data axis of `study` is a dimension.

    An axis along which the values are constant is dropped, unless it is in `required_axes`.
    """
    dims, shape = list(study.setting_axes), map(len, study.setting_axes.values())
    array = np.reshape(values, [*shape, *np.shape(values)[1:]])
    for axis_index, axis in reversed(list(enumerate(study.setting_axes))):
        first = array.take([0], axis_index)
        both_nan = (array != array) & (first != first)  # np.isnan would reject text
        if axis not in required_axes and ((array == first) | both_nan).all():
            array = first.squeeze(axis_index)
            del dims[axis_index]
    return [*dims, *variable.dims.split()], array, {"long_name": variable.long_name}


@cache
def _serialise_package_versions() -> str:
    versions = {"mtlsim": __version__, "python": platform.python_version()}
    return json.dumps(versions | {package: version(package) for package in _RECORDED_PACKAGES})


def build_attributes(study: Study) -> dict[str, Any]:
    """Return the attributes of the stores of `study`, which `StudyMetadata.from_attrs` parses."""
    distinct_provenance: dict[str, dict[str, None]] = {}  # each inner dict is an ordered set
    for setting in study.settings:
        for key, text in setting.provenance.items():
            distinct_provenance.setdefault(key, {})[text] = None
    measure_versions = [(measure.get_cache_name(), measure.version) for measure in study.measures]
    attrs = {
        "format_version": FORMAT_VERSION,
        "name": study.name,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "study": json.dumps(study.to_resolved_mapping()),
        "study_folder": study.relative_study_directory,
        "user_code": json.dumps(hash_sources(study)),
        "versions": _serialise_package_versions(),
        "target_type": study.target_type.name,
        "pool": int(study.has_pool),
        "numerics_version": hash_json([measure_versions, study.settings[0].model.version]),
    }
    fits = (measure for measure in study.family_sizes if isinstance(measure, LearnerFit))
    if oracle_names := [fit.name for fit in fits if fit.learner.is_oracle]:
        attrs["oracle_learners"] = json.dumps(oracle_names)
    if study.target_type.name == Multiclass.name:
        attrs["class_count"] = study.target_type.stratum_count
    attrs |= {
        key: SETTING_VALUE_SEPARATOR.join(texts) for key, texts in distinct_provenance.items()
    }
    for measure in study.measures:
        attrs |= measure.get_store_attributes()
    return attrs
