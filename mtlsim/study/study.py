"""The `Study` class: a study file with its axes expanded and its settings validated."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from mtlsim import __version__
from mtlsim.core.hashing import hash_json
from mtlsim.core.paths import FORMAT_VERSION, RESULTS_DIRECTORY
from mtlsim.core.scalars import parse_data_value
from mtlsim.data.setting import Coordinate, Setting
from mtlsim.measures import Dimension, Measure, Variable
from mtlsim.measures.measure import collect_dimensions
from mtlsim.measures.plugin import count_families
from mtlsim.measures.subgrid import Subgrid, normalise_seeds
from mtlsim.problem.targets import TargetType
from mtlsim.study.applicability import list_inapplicable_keys
from mtlsim.study.revisions import Revision
from mtlsim.study.spec import Precision, StudyFile, to_axis_key
from mtlsim.user_code import UserCode, get_qualified_name

# The most that cells x seeded measures x (samples + weights) can be in a tiny study. Interpreting
# that many takes about as long as importing numba and loading its cached kernels.
_MAX_TINY_SIZE = 100_000


@dataclass(frozen=True)
class Study:
    """The settings, hyperparameters, seeds and measures of a validated study."""

    file: StudyFile
    study_directory: Path  # the file's paths are relative to this
    setting_axes: dict[str, tuple[Coordinate, ...]]
    # The axis, if any, of the data parameter that only moves the class means, such as `beta`.
    variant_axes: dict[str, tuple[Any, ...]]
    lam: tuple[Any, ...]
    gamma: tuple[Any, ...]
    seeds: Sequence[Any]  # sorted; a `range` if the study file gives a count
    settings: list[Setting]  # in the row-major order of setting_axes
    measures: tuple[Measure, ...]  # ordered so that each follows the measures that it needs
    user_code: list[UserCode]
    # The data keys and sample sizes that each scenario sets, by the scenario's name.
    scenarios: dict[str, dict[str, Any]] = field(default_factory=dict)
    # The rule that stops adding seeds at a target standard error. If set, `seeds` is an upper
    # limit.
    precision: Precision | None = None
    # One for each learner, metric or other piece of user code: a snapshot of the files, packages
    # and environment variables that it reads. Its identifier is part of the results' cache keys.
    revisions: tuple[Revision, ...] = ()

    @property
    def name(self) -> str:
        return self.file.name

    @property
    def output_directory(self) -> Path:
        return RESULTS_DIRECTORY / self.name

    @property
    def target_type(self) -> TargetType:
        return self.file.target_type

    @property
    def is_implicit(self) -> bool:
        return self.file.sampler == "implicit"

    @property
    def axes(self) -> dict[str, Sequence[Coordinate]]:
        """The coordinates of each dimension of the store, in storage order."""
        axes = self.setting_axes | self.variant_axes
        if self.file.has_lssvm:
            axes |= {"lam": self.lam, "gamma": self.gamma}
        return {**axes, "seed": self.seeds} if self.seeds else {**axes}

    def with_revision(self, revision: Revision) -> Study:
        """Return a copy of the study whose cache keys include the identifier of `revision`.

        `revision` is a snapshot of the files, packages and environment variables that one piece of
        user code reads. It replaces any earlier snapshot for that code.
        """
        revisions = {selected.code.key: selected for selected in (*self.revisions, revision)}
        settings = list(self.settings)
        for index in revision.code.setting_indices:
            settings[index] = settings[index].apply_revision(revision.identifier)
        return replace(self, settings=settings, revisions=tuple(revisions.values()))

    @cached_property
    def subgrid(self) -> Subgrid:
        """The (beta, lambda, gamma, seed) grid that is evaluated for each data setting.

        The first axis is the data parameter that only moves the class means, usually `beta`. If the
        model has no such parameter, that axis has the single value 0.
        """
        setting = self.settings[0]
        if self.variant_axes:
            (variant_values,) = self.variant_axes.values()
        elif setting.has_variants:
            variant_values = (getattr(setting.model, setting.model.variant_parameter or "") or 0.0,)
        else:
            variant_values = (0.0,)
        return Subgrid(variant_values, self.lam, self.gamma, normalise_seeds(self.seeds))

    @property
    def cell_count(self) -> int:
        """The number of grid points over all axes, including `seed`."""
        return math.prod(map(len, self.axes.values()))

    @cached_property
    def is_tiny(self) -> bool:
        """Whether the study takes less time with its kernels interpreted than compiled.

        It depends only on the study, so that neither the executor nor numba's cache affects
        rounding. The implicit sampler and the integrals of several classes always need compiling.
        """
        if self.is_implicit or self.target_type.score_count > 1:
            return False
        width = max(
            setting.counts.sum() + setting.dimensions.task_count * setting.dimensions.p
            for setting in self.settings
        )
        seeded_count = sum(measure.seeded for measure in self.measures)
        cell_count: float = self.cell_count
        if self.task_count > 2:
            # The bounds then diagonalise a matrix of order `task_count`, for 32 cells at a time.
            cell_count = max(cell_count, 32 * len(self.settings)) * (self.task_count / 2) ** 3
        return cell_count * seeded_count * int(width) <= _MAX_TINY_SIZE

    @cached_property
    def task_count(self) -> int:
        """The largest number of tasks in any setting."""
        return max(setting.dimensions.task_count for setting in self.settings)

    @cached_property
    def has_pool(self) -> bool:
        """Whether the seeds of any setting resample a finite data set."""
        return any(setting.dimensions.pool_sizes for setting in self.settings)

    @cached_property
    def dimensions(self) -> dict[str, Dimension]:
        """The non-grid dimensions of the result variables, such as `task`, by name."""
        return collect_dimensions(self.measures, self.target_type)

    @cached_property
    def family_sizes(self) -> dict[Measure, int]:
        """The result of `count_families` for `measures`, for loops that run once per setting."""
        return count_families(self.measures)

    def get_variable_shape(self, variable: Variable, task_count: int) -> tuple[int, ...]:
        return variable.get_shape(self.dimensions, task_count)

    @cached_property
    def measure_keys(self) -> dict[Measure, str]:
        """The cache key under which each measure is stored within a setting."""
        identifiers = {
            measure: revision.identifier
            for revision in self.revisions
            for measure in revision.code.measures
            # Skip data functions: the settings' cache keys already include this identifier.
            if not revision.code.setting_indices
        }
        keys = {}
        for measure in self.measures:
            revision_ids = [
                identifiers[required]
                for required in (*measure.dependencies, measure)
                if required in identifiers
            ]
            keys[measure] = hash_json([measure.key, revision_ids]) if revision_ids else measure.key
        if not self.is_implicit:
            return keys
        # The implicit sampler's random draw depends on every linear system that it must solve, and
        # so on the other measures and on the whole grid. Add those to each seeded measure's key.
        target_keys = [key for measure, key in keys.items() if measure.has_solve_targets]
        draw_key = hash_json([target_keys, self.subgrid.variant_values, self.lam, self.gamma])
        return {
            measure: hash_json([key, draw_key]) if measure.seeded else key
            for measure, key in keys.items()
        }

    @cached_property
    def digest(self) -> str:
        """A hash that changes whenever the stores or the report could change."""
        cache_keys = [setting.key for setting in self.settings], list(self.measure_keys.values())
        content = self.to_resolved_mapping()
        parts = [content, self.relative_study_directory, cache_keys, __version__, FORMAT_VERSION]
        return hash_json(parts)[:12]

    @cached_property
    def relative_study_directory(self) -> str:
        """The study file's directory, relative to the directory that contains `results`."""
        return os.path.relpath(self.study_directory)

    def to_resolved_mapping(self) -> dict[str, Any]:
        """Return the content of an equivalent study file, with defaults and axes written out."""
        grid = self._resolve_grid()
        scenario_keys = {key for scenario in self.scenarios.values() for key in scenario}
        # If scenarios set data keys, omit the first model's defaults: other models may differ.
        data = self.settings[0].model.model_dump(
            by_alias=True, exclude_none=True, exclude_unset=bool(scenario_keys)
        )
        data = {key: value for key, value in data.items() if key not in {*scenario_keys, *grid}}
        options = self.file.model_dump(
            exclude={"name", "data", "grid", *list_inapplicable_keys(self.file)}
        )
        if options["timeout_seconds"] is None:
            del options["timeout_seconds"]
        options = {key: False if value is None else value for key, value in options.items()}
        return self._make_portable({"name": self.name, "data": data, "grid": grid} | options)

    def _resolve_grid(self) -> dict[str, Any]:
        grid: dict[str, Any] = {
            to_axis_key(axis): [
                parse_data_value(value) if isinstance(value, str) else value for value in values
            ]
            for axis, values in self.axes.items()
            if axis != "seed"
        }
        if not self.seeds or self.seeds[-1] == len(self.seeds) - 1:
            grid["seed"] = self.precision.model_dump() if self.precision else len(self.seeds)
        else:
            grid["seed"] = list(self.seeds)
        if self.scenarios:
            grid["scenario"] = self.scenarios
        return grid

    def _make_portable(self, value: Any) -> Any:
        """Return `value` in JSON's types, with relative paths and with names for objects."""
        if isinstance(value, dict):
            return {key: self._make_portable(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._make_portable(item) for item in value]
        if isinstance(value, Path) or (isinstance(value, str) and _is_existing_path(value)):
            return os.path.relpath(value, self.study_directory)
        return value if isinstance(value, str | int | float | None) else get_qualified_name(value)


def _is_existing_path(text: str) -> bool:
    """Return whether `text` is the absolute path of an existing file or directory."""
    return text.startswith("/") and os.path.exists(text)  # noqa: PTH110
