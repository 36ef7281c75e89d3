"""Loading a study file or mapping into a validated `Study`."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from mtlsim.core.errors import InputError
from mtlsim.core.files import clear_hash_cache
from mtlsim.core.scalars import mark_quoted
from mtlsim.data.setting import Coordinate, Setting, is_scale_axis, is_size_axis
from mtlsim.measures import MEASURES
from mtlsim.study import limits
from mtlsim.study.applicability import bind_options_to_data, validate_seeds
from mtlsim.study.axes import is_range
from mtlsim.study.error_messages import (
    format_value,
    get_model_keys,
    get_section_models,
    normalise_keys,
    translate_validation_error,
)
from mtlsim.study.focus import resolve_focus
from mtlsim.study.learners import add_learners_and_metrics
from mtlsim.study.measure_selection import select_measures
from mtlsim.study.model_selection import reject_inapplicable_keys
from mtlsim.study.overrides import apply_overrides, is_argument_path
from mtlsim.study.scenarios import SCENARIO_AXIS, Scenario, get_grid_field, parse_scenarios
from mtlsim.study.spec import REQUIRED_AXES, Grid, Precision, StudyFile
from mtlsim.study.study import Study
from mtlsim.study.tracked_code import select_revisions
from mtlsim.study.yaml_parser import read_study_file
from mtlsim.user_code import UserCode

# The data keys that cannot be axes, with the fix.
_FIXED_KEYS = {
    "classes": "Move one value under data, and make a study for each number of classes.",
    "test": "Move it under data, or give each test distribution a scenario.",
}
Axes = dict[str, tuple[Coordinate, ...]]
StudySource = str | PathLike[str] | Mapping[str, Any]
"""A study file's path, or a mapping with its keys."""


def load_study(study: StudySource, overrides: Iterable[str] = (), seeded: bool = True) -> Study:
    """Load and validate `study`. `overrides` are `--config` entries, and apply only to a file.

    If `seeded` is false, `grid.seed` is ignored, and only the measures that need no simulation,
    such as the theory, are kept.
    """
    if isinstance(study, Mapping):
        return parse_study(_add_default_name(convert_mapping(study), "study"), Path.cwd(), seeded)
    path = Path(study)
    with _prefix_errors_with_path(path):
        content = read_study_file(path)
    # An error in an override names the `--config` entry, so it gets no path prefix.
    content = _add_default_name(apply_overrides(content, overrides), path.stem)
    with _prefix_errors_with_path(path):
        return parse_study(content, path.absolute().parent, seeded)


@contextmanager
def _prefix_errors_with_path(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def parse_study(content: dict[str, Any], study_directory: Path, seeded: bool = True) -> Study:
    """Return the study that `content` describes, with paths relative to `study_directory`.

    Each string in `content` is read as unquoted YAML, unless it is `QuotedText`.
    """
    clear_hash_cache()
    file = _parse_top_level(content)
    per_task_axes = [
        key for key in map(str.lower, file.grid) if is_size_axis(key) or is_scale_axis(key)
    ]
    built_in_axes = [*get_model_keys(Grid), *per_task_axes]
    grid = normalise_keys("grid", file.grid, built_in_axes, allow_unknown=True)
    if not seeded:
        grid["seed"] = 0
    if not file.has_lssvm:  # placeholders, as no measure then depends on these axes
        grid |= {"lambda": 1, "gamma": 1}
    if precision := _parse_precision(grid.get("seed")):
        grid["seed"] = precision.most
    scenarios = parse_scenarios(file, grid, study_directory)
    # The axes must be valid for the model of every scenario.
    axes, *_ = [_parse_axes(grid, scenario) for scenario in scenarios.values()]
    lam, gamma, seeds = (axes.pop(key) for key in REQUIRED_AXES)
    setting_axes = {key: tuple(values) for key, values in axes.items()}
    variant_parameter = _find_variant_parameter(list(scenarios.values()))
    variant_axes: Axes = {}
    if variant_parameter in setting_axes:
        variant_axes[variant_parameter] = setting_axes.pop(variant_parameter)
    limits.validate_grid_size(
        setting_count=math.prod(map(len, setting_axes.values())),
        cells_per_setting=math.prod(map(len, (lam, gamma, *variant_axes.values()))),
        seed_count=len(seeds),
    )
    settings = _build_settings(scenarios, setting_axes, variant_axes if variant_parameter else None)
    file = bind_options_to_data(file, settings)
    validate_seeds(file, len(seeds), precision)

    measure_codes = [
        UserCode.from_reference("measures", reference, study_directory)
        for reference in file.measures
    ]
    file = file.model_copy(update={"measures": [code.name for code in measure_codes]})
    study = Study(
        file=file,
        study_directory=study_directory,
        setting_axes=setting_axes,
        variant_axes=variant_axes,
        lam=tuple(lam),
        gamma=tuple(gamma),
        seeds=seeds,
        settings=settings,
        measures=select_measures(file, measure_codes, bool(seeds), settings),
        user_code=[scenario.code for scenario in scenarios.values() if scenario.code]
        + measure_codes,
        scenarios={
            name: scenario.local_data | scenario.sizes | scenario.scales
            for name, scenario in scenarios.items()
            if name is not None
        },
        precision=precision,
    )
    study = add_learners_and_metrics(study)
    limits.validate_study(study)
    return select_revisions(resolve_focus(study))


def convert_mapping(value: Any, key_path: tuple[str, ...] = ()) -> Any:
    """Convert `value`, part of a study given as a Python mapping, to the YAML parser's form.

    Arrays and tuples become lists, and strings are marked as quoted so that they stay text.
    `key_path` is the location of `value` in the study.
    """
    if len(key_path) == 4 and (key_path[0], key_path[2]) == ("learners", "with"):
        # A learner's fixed argument keeps its Python type, so an array is not converted to a list.
        return mark_quoted(value)
    if isinstance(value, Mapping):
        convert_key = mark_quoted if is_argument_path(key_path) else str
        return {
            convert_key(key): convert_mapping(item, (*key_path, str(key).lower()))
            for key, item in value.items()
        }
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return mark_quoted(array.tolist()) if array.dtype.kind in "OTU" else array.tolist()
    if isinstance(value, list | tuple | range):
        return [convert_mapping(item, key_path) for item in value]
    return mark_quoted(str(value) if isinstance(value, PathLike) else value)


def _add_default_name(content: dict[str, Any], default_name: str) -> dict[str, Any]:
    """Return `content` with a `name` key. Invalid characters of `default_name` become "_"."""
    if any(key.lower() == "name" for key in content):
        return content
    return content | {"name": re.sub(r"^\W|[^\w.+-]", "_", default_name)[:80]}


def _parse_top_level(content: dict[str, Any]) -> StudyFile:
    content = normalise_keys("top level", content, get_model_keys(StudyFile))
    for key, section in get_section_models().items():
        if isinstance(content.get(key), dict):
            content[key] = normalise_keys(key, content[key], get_model_keys(section))
    if str(content.get("sampler")).lower() == "implicit":
        # The implicit sampler simulates the classifier without drawing training samples, so the
        # measures that need those samples are disabled by default.
        defaults = {
            key: False
            for measure_class in MEASURES
            if measure_class.needs_rows
            for key in measure_class.option_fields
        }
        content = defaults | content
    with translate_validation_error():
        return StudyFile.model_validate(content)


def _parse_precision(raw_seed: Any) -> Precision | None:
    """Return the stopping rule in the value of `grid.seed`, or None if the seeds are fixed."""
    if not isinstance(raw_seed, dict) or is_range(raw_seed):
        return None
    with translate_validation_error("grid.seed"):
        return Precision.model_validate(
            normalise_keys("grid.seed", raw_seed, get_model_keys(Precision))
        )


def _parse_axes(grid: dict[str, Any], scenario: Scenario) -> dict[str, Sequence[Coordinate]]:
    """Validate the axes of `grid` for `scenario`, and return them in the stores' dimension order.

    That order is `p`, the sample sizes, the other axes alphabetically, and `beta` last.
    """
    scenario.reject_per_task_keys("grid", grid)
    reject_inapplicable_keys("grid", grid, scenario.model_class)
    for key, raw_value in grid.items():
        if key.lower() in _FIXED_KEYS.keys() & scenario.model_class.model_fields.keys():
            raise InputError(
                f"grid.{key}: {format_value(raw_value)} cannot be an axis. "
                + _FIXED_KEYS[key.lower()]
            )
    fields = scenario.get_axis_fields() | {
        key: get_grid_field(key) for key in grid if is_size_axis(key) or is_scale_axis(key)
    }
    grid = normalise_keys(
        "grid", grid, [*fields, SCENARIO_AXIS], allow_unknown=scenario.code is not None
    )
    for key in grid:
        if key in scenario.data:
            raise InputError(f"{key} is under both data and grid. Keep one of them.")
        if key == "lam":
            raise InputError(
                "grid: 'lam' cannot name an axis, because the results use that name for lambda. "
                "Rename the parameter."
            )
        if not key.isidentifier():
            raise InputError(
                f"grid: {key!r} cannot name an axis, because it is not a Python identifier. "
                "Rename the parameter."
            )
    for key in REQUIRED_AXES:
        if key not in grid:
            raise InputError(f"grid.{key} is missing. Add it, such as `{key}: 10`.")
    axes: dict[str, Sequence[Coordinate]] = {}
    for key in sorted(
        grid, key=lambda key: (key != "p", not is_size_axis(key), key == "beta", key)
    ):
        if key == SCENARIO_AXIS:
            axes[key] = tuple(grid[key])
        else:
            axes[key] = scenario.parse_axis(key, grid[key], fields.get(key))
    return axes


def _find_variant_parameter(scenarios: list[Scenario]) -> str | None:
    """Return the name of the data parameter that only moves the class means, such as `beta`.

    One random draw serves all of its values. Return None unless the models of all `scenarios` have
    the same such parameter and no scenario sets it.
    """
    names = {scenario.model_class.variant_parameter for scenario in scenarios}
    is_set_by_scenario = any(names & scenario.local_data.keys() for scenario in scenarios)
    return None if len(names) > 1 or is_set_by_scenario else names.pop()


def _build_settings(
    scenarios: dict[Any, Scenario], setting_axes: Axes, variant_axes: Axes | None
) -> list[Setting]:
    """Return a `Setting` for each combination of the data axes `setting_axes`, in row-major order.

    `variant_axes` has the axis, if any, of the parameter that only moves the class means, such as
    `beta`. It is None if the scenarios share no such parameter.
    """
    first_variant = None
    if variant_axes is not None:
        first_variant = {key: values[0] for key, values in variant_axes.items()}
    settings = []
    for values in itertools.product(*setting_axes.values()):
        coordinates = dict(zip(setting_axes, values, strict=True))
        scenario = scenarios[coordinates.get(SCENARIO_AXIS)]
        settings.append(scenario.build_setting(coordinates, first_variant))
    return settings
