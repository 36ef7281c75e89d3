"""Scenarios: named sets of data keys and sample sizes, from which settings are built."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic.fields import FieldInfo

from mtlsim.core.arrays import IntegerArray
from mtlsim.core.errors import InputError
from mtlsim.core.scalars import unmark_quoted
from mtlsim.data import CustomModel, DataModel
from mtlsim.data.callable_model import CallableModel
from mtlsim.data.parameters import (
    get_declared_types,
    resolve_unquoted,
    unmark_float_text,
)
from mtlsim.data.setting import Coordinate, Setting, is_scale_axis, is_size_axis
from mtlsim.study import limits
from mtlsim.study.axes import parse_axis, round_to_axis_precision
from mtlsim.study.error_messages import (
    format_value,
    get_model_keys,
    normalise_keys,
    translate_validation_error,
    zero_task_index,
)
from mtlsim.study.model_selection import (
    SELECTION_KEYS,
    reject_inapplicable_keys,
    select_model_class,
)
from mtlsim.study.sample_counts import (
    compute_class_counts,
    compute_fraction_counts,
    get_size_key,
    validate_size_keys,
)
from mtlsim.study.spec import REQUIRED_AXES, Grid, StudyFile
from mtlsim.study.task_scales import (
    build_task_scales,
    describe_scale_keys,
    reject_per_task_key,
    validate_scaled_task,
)
from mtlsim.user_code import UserCode, get_signature

SCENARIO_AXIS = "scenario"


@dataclass(frozen=True)
class Scenario:
    """A data model with the keys and sample sizes that one entry of `grid.scenario` fixes.

    A study without `grid.scenario` has a single scenario, made from its `data` keys.
    """

    model_class: type[DataModel]
    # The study's `data` section, merged with this scenario's own keys in `local_data`.
    data: dict[str, Any]
    local_data: dict[str, Any]  # the data keys that this scenario sets
    sizes: dict[str, Coordinate]  # the sample sizes that this scenario sets
    code: UserCode | None  # the user's data function or moments function
    study_directory: Path
    scales: dict[str, Coordinate]  # the keys such as `gamma_scale_0` that this scenario sets

    def reject_per_task_keys(self, key_path: str, keys: Iterable[str]) -> None:
        """Raise InputError for a key such as `gamma_0`, unless `self.code` can take it."""
        parameters = get_signature(self.code.load()).parameters if self.code else {}
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            for key in keys:
                if key not in parameters:
                    reject_per_task_key(key_path, key)

    def get_axis_fields(self) -> dict[str, FieldInfo]:
        """Return the pydantic field of each key that can be an axis and has a declared type."""
        declared_types = get_declared_types(self.code.load()) if self.code else {}
        user_fields = {
            key: FieldInfo(annotation=declared_type)
            for key, declared_type in declared_types.items()
            if declared_type in (bool, int, float, str)
        }
        function_key = getattr(self.model_class, "function_key", None)
        return user_fields | {
            field.alias or name: field
            for name, field in (self.model_class.model_fields | Grid.model_fields).items()
            if name not in ("model", "shares", "n_0", SCENARIO_AXIS, function_key, "target_type")
        }

    def parse_axis(self, key: str, raw_value: Any, field: FieldInfo | None) -> Sequence[Any]:
        """Return the coordinates of the axis `key`, which may be a parameter of `self.code`."""
        parameter = get_signature(self.code.load()).parameters.get(key) if self.code else None
        return parse_axis(key, unmark_float_text(raw_value, parameter), field)

    def build_setting(
        self, coordinates: dict[str, Coordinate], variant: dict[str, Any] | None
    ) -> Setting:
        """Return the validated setting at `coordinates`, which has one value of each data axis.

        `variant` is {name: first value} for the axis that only moves the class means, such as
        `beta`, or {} if that parameter is not an axis. It is None if the scenarios share no such
        parameter, so that every parameter value needs its own random draw.
        """
        sizes = self.sizes | {key: value for key, value in coordinates.items() if is_size_axis(key)}
        scales = self.scales | {
            key: value for key, value in coordinates.items() if is_scale_axis(key)
        }
        axis_data = {
            key: value
            for key, value in coordinates.items()
            if key not in (*sizes, *scales, SCENARIO_AXIS)
        }
        is_named = SCENARIO_AXIS in coordinates
        key_path = f"grid.{SCENARIO_AXIS}.{coordinates[SCENARIO_AXIS]}" if is_named else "data"
        context = {
            "study_directory": self.study_directory,
            "code": self.code,
            "min_task_count": len(sizes),
        }
        with translate_validation_error(key_path):
            model = self.model_class.model_validate(
                self.data | axis_data | (variant or {}), context=context
            )
            dimensions = model.get_dimensions()
            task_count = dimensions.task_count
            limits.validate_task_count(task_count)
            model.validate_class_keys()
            if fraction := sizes.get("train_fraction"):
                counts = compute_fraction_counts(float(fraction), model, dimensions)
            else:
                counts = compute_class_counts(sizes, model.get_shares(), dimensions.p, task_count)
            setting = Setting.from_model(
                coordinates,
                model,
                dimensions,
                counts,
                variant is not None,
                build_task_scales(scales, task_count),
            )
        if "tasks" not in coordinates:
            if len(sizes) > task_count:
                raise InputError(
                    f"grid.{get_size_key(sizes, task_count)}: there is no task {task_count}, as "
                    f"the data has {task_count}, counted from 0. Remove it, or set data.tasks."
                )
            for key in scales:
                validate_scaled_task("grid" if key in coordinates else key_path, key, task_count)
        has_implied_single_task = model.has_implied_task_count and task_count == 1
        if is_named and has_implied_single_task and "beta" in model.model_fields_set:
            raise InputError(
                f"{key_path}: beta is set, but shares has one row, which means one task, and beta "
                "needs at least 2 tasks. Set data.tasks."
            )
        _validate_class_counts(counts, sizes, setting)
        try:
            model.validate_data(counts)
        except InputError as error:
            if not fraction:
                raise
            raise InputError(f"grid.train_fraction is {fraction}, which sets n. {error}") from None
        return setting


def parse_scenarios(
    file: StudyFile, grid: dict[str, Any], study_directory: Path
) -> dict[Any, Scenario]:
    """Return the scenarios in `grid` by name, or a single one under None if it has none."""
    shared_size_keys = [key for key in grid if is_size_axis(key)]
    axis_keys = [key.lower() for key in grid]
    if SCENARIO_AXIS not in grid:
        validate_size_keys(shared_size_keys, "grid")
        return {None: _build_scenario(file.data, {}, {}, {}, axis_keys, study_directory)}
    raw_scenarios = grid[SCENARIO_AXIS]
    if not (isinstance(raw_scenarios, dict) and raw_scenarios):
        raise InputError(
            f"grid.{SCENARIO_AXIS}: {format_value(raw_scenarios)} is not allowed; give each "
            "scenario a name and its keys, such as {rare: {shares: [[1, 9]]}}."
        )
    sections = {key.lower(): "data" for key in file.data} | {key.lower(): "grid" for key in grid}
    scenarios = {}
    for name, raw_scenario in raw_scenarios.items():
        key_path, entries = f"grid.{SCENARIO_AXIS}.{name}", raw_scenario or {}
        if not isinstance(entries, dict):
            raise InputError(
                f"{key_path}: {format_value(entries)} is not allowed; give keys, or {{}} for none."
            )
        raw_sizes, scales, local_data = {}, {}, {}
        for key, value in entries.items():
            if key.lower() in REQUIRED_AXES:
                advice = "" if key.lower() == "seed" else f"; {describe_scale_keys(key.lower())}"
                raise InputError(
                    f"{key_path}: all scenarios share {key}. Move it under grid{advice}."
                )
            if section := sections.get(key.lower()):
                raise InputError(f"{key} is under both {key_path} and {section}. Keep one of them.")
            if is_size_axis(key.lower()):
                raw_sizes[key.lower()] = value
            elif is_scale_axis(key.lower()):
                scales[key.lower()] = _parse_single_value(key_path, key.lower(), value)
            else:
                local_data[key] = value
        validate_size_keys([*shared_size_keys, *raw_sizes], key_path)
        sizes = {key: _parse_single_value(key_path, key, value) for key, value in raw_sizes.items()}
        scenarios[name] = _build_scenario(
            file.data, local_data, sizes, scales, axis_keys, study_directory
        )
    return scenarios


def get_grid_field(key: str) -> FieldInfo:
    """Return the field that validates the size or scale `key`, such as `n` or `gamma_scale_3`."""
    return Grid.model_fields[zero_task_index(key)]


def _parse_single_value(key_path: str, key: str, raw_value: Any) -> Coordinate:
    if isinstance(raw_value, list | dict):
        raise InputError(
            f"{key_path}.{key}: {format_value(raw_value)} is not allowed; a scenario takes one "
            "value. Move an axis under grid."
        )
    return parse_axis(key, raw_value, get_grid_field(key))[0]


def _validate_class_counts(
    counts: IntegerArray, sizes: dict[str, Coordinate], setting: Setting
) -> None:
    """Raise InputError if any class has under 2 samples in `counts` [task, class].

    The message names the key of `sizes`, such as `n`, that the user should increase.
    """
    if counts.min() >= 2:
        return
    task, class_index = np.argwhere(counts < 2)[0]
    axis = get_size_key(sizes, task)
    stratum = f"task {task}, and a task"
    if counts.shape[1] > 1:
        label = ("+1", "-1")[class_index] if counts.shape[1] == 2 else class_index
        stratum = f"class {label} of task {task}, and a class"
    raise InputError(
        f"grid.{axis}: {setting} leaves {counts[task, class_index]} of {counts.sum()} samples "
        f"for {stratum} needs at least 2. "
        f"Raise {axis}, or make data.shares more balanced."
    )


def _build_scenario(
    shared_data: dict[str, Any],
    local_data: dict[str, Any],
    sizes: dict[str, Coordinate],
    scales: dict[str, Coordinate],
    axis_keys: list[str],
    study_directory: Path,
) -> Scenario:
    data = normalise_keys("data", shared_data | local_data, SELECTION_KEYS, allow_unknown=True)
    model_class = select_model_class(data, axis_keys)
    reject_inapplicable_keys("data", data, model_class)
    model_keys = get_model_keys(model_class)
    if not issubclass(model_class, CallableModel):
        for key in data:
            reject_per_task_key("data", key)
    data = normalise_keys(
        "data", data, model_keys, allow_unknown=issubclass(model_class, CallableModel)
    )
    data |= {key: unmark_quoted(data[key]) for key in model_keys if key in data}
    if model_class is not CustomModel:
        data["model"] = data.get("model", "generator").lower()  # only a generator may omit it
    code = None
    if issubclass(model_class, CallableModel):
        function_key = model_class.function_key
        code = UserCode.from_reference(f"data.{function_key}", data[function_key], study_directory)
        data[function_key] = code.name
        arguments = {key: value for key, value in data.items() if key not in model_keys}
        data |= _resolve_arguments(code.load(), arguments)
    data = {key: round_to_axis_precision(value) for key, value in data.items()}
    local_keys = {key.lower() for key in local_data}
    local_data = {key: value for key, value in data.items() if key.lower() in local_keys}
    return Scenario(model_class, data, local_data, sizes, code, study_directory, scales)


def _resolve_arguments(function: Any, raw_arguments: dict[str, Any]) -> dict[str, Any]:
    """Convert unquoted YAML text in `raw_arguments` to the types that `function` declares.

    Convert now, because the study is later stored as JSON, which loses whether text was quoted.
    """
    parameters, declared_types = get_signature(function).parameters, get_declared_types(function)
    arguments = {}
    for key, raw_value in raw_arguments.items():
        value = unmark_float_text(raw_value, parameters.get(key))
        if declared_types.get(key) in (int, float):
            value = unmark_quoted(value)
        arguments[key] = resolve_unquoted(value, declared_types.get(key))
    return arguments
