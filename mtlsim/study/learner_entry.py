"""Parsing one entry under `learners`: its code, fixed arguments and grid."""

import inspect
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from mtlsim import tuning
from mtlsim.core import paths
from mtlsim.core.errors import InputError
from mtlsim.core.files import replace_paths_with_hashes
from mtlsim.core.scalars import parse_learner_argument, unmark_quoted
from mtlsim.data.parameters import is_str_annotation, unmark_float_text
from mtlsim.learners import BASELINES, THEORIES, Learner, classifiers
from mtlsim.learners.learner import is_classifier
from mtlsim.learners.nested_estimators import iter_estimators, needs_routing
from mtlsim.learners.setting import SETTING_PARAMETER
from mtlsim.measures.learner_theory import LearnerTheory
from mtlsim.measures.learners import LearnerFit
from mtlsim.measures.measure import Home
from mtlsim.problem.targets import CONTINUOUS
from mtlsim.study.axes import parse_axis
from mtlsim.study.code_references import load_code, validate_signature
from mtlsim.study.error_messages import format_value, make_unknown_name_error, normalise_keys
from mtlsim.study.study import Study
from mtlsim.user_code import (
    UserCode,
    get_qualified_name,
    get_signature,
    register_by_value,
)
from mtlsim.user_code.fingerprint import compute_fingerprint
lazy from mtlsim.learners.task_router import find_routing_error

MAX_GRID_POINTS = 1000
_ENTRY_KEYS = ("use", "with", "grid", "train_on", "theory")
_TRAIN_ON_VALUES = ("own", "pooled")


class LearnerEntry:
    """A validated entry under `learners`: a learner's code, fixed arguments and argument grid."""

    def __init__(self, name: str, raw_entry: Any, study: Study, reserved_names: set[str]) -> None:
        """Parse `raw_entry`. No axis of its grid may have one of `reserved_names`."""
        self._name, self._key_path = name, f"learners.{name}"
        self._study_directory, self._target_type = study.study_directory, study.target_type
        entry = raw_entry if isinstance(raw_entry, dict) else {"use": raw_entry}
        entry = normalise_keys(self._key_path, entry, _ENTRY_KEYS)
        if (reference := entry.get("use", "")) == "":
            raise InputError(
                f"{self._key_path}.use is missing. Add module:name, or one of "
                f"{', '.join(BASELINES)}."
            )
        self._baseline_name = ""
        if isinstance(reference, str) and reference.lower() in BASELINES:
            self._baseline_name = reference.lower()
            references = BASELINES[self._baseline_name]
            if self._target_type.name not in references:
                raise InputError(
                    f"{self._key_path}.use: {self._baseline_name} needs a "
                    f"{' or '.join(references)} target, but the data's is "
                    f"{self._target_type.name}. Use another learner."
                )
            reference = references[self._target_type.name]
        self.code = load_code(f"{self._key_path}.use", reference, study, BASELINES)
        if any(_has_fingerprint_collision(self.code, other) for other in study.user_code):
            self.code = replace(self.code, digest=compute_fingerprint([self.code.digest, name]))
        self._implementation, self._train_on = self.code.load(), entry.get("train_on")
        raw_arguments, raw_grid = self._get_section(entry, "with"), self._get_section(entry, "grid")
        self._fixed_arguments = {
            key: self._convert_argument(key, value) for key, value in raw_arguments.items()
        }
        self._grid = self._parse_grid(raw_grid, reserved_names)
        self._is_oracle = self._takes_setting()
        self._has_user_theory = "theory" in entry
        self.theory = self._load_theory(entry.get("theory"), study)

    @property
    def _estimator_type(self) -> str:
        return "regressor" if self._target_type is CONTINUOUS else "classifier"

    def to_mapping(self) -> dict[str, Any]:
        """Return the entry in study-file form, with each range in its grid expanded to a list."""
        grid = {axis: list(values.values()) for axis, values in self._grid.items()}
        options = {"train_on": self._train_on, "with": self._fixed_arguments, "grid": grid}
        if self._has_user_theory and self.theory:
            options["theory"] = self.theory.name
        options = {key: value for key, value in options.items() if value}
        return {"use": self._baseline_name or self.code.name} | options

    def iter_measures(
        self, record_failure_as_nan: bool
    ) -> Iterator[tuple[LearnerFit, LearnerTheory | None]]:
        """Validate each combination of the learner's grid arguments, and yield its measures."""
        axes = {axis: tuple(values) for axis, values in self._grid.items()}
        is_pooled = str(self._train_on).lower() == "pooled"
        for point_indices in itertools.product(*(range(len(labels)) for labels in axes.values())):
            indices = dict(zip(axes, point_indices, strict=True))
            labels = {axis: axes[axis][index] for axis, index in indices.items()}
            grid_arguments = {axis: self._grid[axis][label] for axis, label in labels.items()}
            arguments = self._fixed_arguments | grid_arguments
            placeholder = {SETTING_PARAMETER: None} if self._is_oracle else {}
            classifier = self._validate_arguments(arguments | placeholder)
            parameters = {} if classifier is None else classifiers.get_parameters(classifier)
            for value in (
                self._implementation,
                *arguments.values(),
                *parameters.values(),
                *iter_estimators(classifier),
            ):
                register_by_value(value)
            fit = LearnerFit(
                record_failure_as_nan,
                self._name,
                ", ".join(f"{axis} = {label}" for axis, label in labels.items()),
                self._compute_digest(arguments, classifier, is_pooled),
                Learner(self.code, arguments, is_pooled, self._is_oracle),
                Home(paths.get_learner_store_path(self._name), axes, indices),
            )
            yield fit, self._make_theory_measure(self.theory, fit) if self.theory else None

    def _takes_setting(self) -> bool:
        """Return whether the learner has a parameter `setting` that the study file does not set."""
        parameter = self._get_parameters().get(SETTING_PARAMETER)
        if parameter is None or SETTING_PARAMETER in {*self._fixed_arguments, *self._grid}:
            return False
        return parameter.default is None or parameter.default is parameter.empty

    def _load_theory(self, reference: Any, study: Study) -> UserCode | None:
        if not self._has_user_theory:
            reference = THEORIES.get(self._baseline_name)
        return (
            None
            if reference is None
            else load_code(f"{self._key_path}.theory", reference, study, {})
        )

    def _make_theory_measure(self, code: UserCode, fit: LearnerFit) -> LearnerTheory:
        arguments = fit.learner.arguments
        validate_signature(f"{self._key_path}.theory", code, (SETTING_PARAMETER,), arguments)
        register_by_value(code.load())
        hashed_arguments = replace_paths_with_hashes(arguments, self._study_directory)
        key_parts = [
            code.digest,
            sorted(hashed_arguments.items()),
            list(_iter_ambiguous_keys(arguments)),
        ]
        return LearnerTheory(
            fit.record_failure_as_nan,
            self._name,
            fit.grid_point_label,
            compute_fingerprint(key_parts),
            code,
            arguments,
            fit.home,
            needs_gaussian_data=not self._has_user_theory,
        )

    def _compute_digest(self, arguments: dict[str, Any], classifier: Any, is_pooled: bool) -> str:
        """Return the cache-key hash of the learner's code with one combination of `arguments`.

        `is_pooled` is whether the learner is trained on all tasks' samples merged into one set.
        """
        hashed_arguments = replace_paths_with_hashes(arguments, self._study_directory)
        # Any learner may call mtlsim's tuned estimator. Fingerprints do not cover mtlsim's source,
        # so include `tuning.VERSION`, which changes when that estimator's results do.
        key_parts = [
            self.code.digest,
            sorted(hashed_arguments.items()),
            is_pooled,
            tuning.VERSION,
        ]
        # Append the markers for `task` metadata routing and for ambiguous dict keys only if they
        # apply. Otherwise every learner's cache key would change, invalidating stored results.
        if classifiers.is_routed(classifier):
            key_parts.append("routed task")
        if self._is_oracle:
            key_parts.append(SETTING_PARAMETER)
        if ambiguous_keys := list(_iter_ambiguous_keys(arguments)):
            key_parts.append(ambiguous_keys)
        return compute_fingerprint(key_parts)

    def _validate_arguments(self, arguments: dict[str, Any]) -> Any:
        """Raise InputError for any error in `arguments` that is detectable without data.

        Return the classifier built with `arguments`, or None if the learner is a function.
        """
        if str(self._train_on or "own").lower() not in _TRAIN_ON_VALUES:
            raise make_unknown_name_error(
                f"{self._key_path}.train_on", "value", str(self._train_on), _TRAIN_ON_VALUES
            )
        if not is_classifier(self._implementation):
            self._reject_train_on()
            validate_signature(self._key_path, self.code, ("X", "y", "task", "rng"), arguments)
            return None
        if not hasattr(self._implementation, "fit"):
            raise InputError(
                f"{self._key_path}.use: {self.code.name} has no `fit`. Name a "
                f"{self._estimator_type}."
            )
        try:
            classifier = classifiers.build_classifier(self._implementation, arguments)
            if hasattr(classifier, "_parameter_constraints"):
                classifier._validate_params()
            routing_error = needs_routing(classifier) and find_routing_error(classifier)
        except Exception as error:
            raise self._make_construction_error(error, arguments) from error
        declared_type = classifiers.get_estimator_type(classifier)
        if self._target_type is CONTINUOUS and declared_type == "classifier":
            raise InputError(
                f"{self._key_path}.use: {self.code.name} is a classifier, but the data has a "
                "continuous target. Name a regressor, such as sklearn.linear_model:Ridge."
            )
        if routing_error and not self._train_on:
            raise InputError(
                f"{self._key_path}: {routing_error}. To train it without `task`, set train_on to "
                "own or pooled."
            )
        if classifiers.is_multi_task(classifier):
            self._reject_train_on()
        return classifier

    def _make_construction_error(self, error: Exception, arguments: dict[str, Any]) -> InputError:
        """Return the InputError for `error`, which building the classifier raised."""
        valid_names = self._get_parameters()
        for name in arguments:
            if valid_names and name not in valid_names and name in str(error):
                return make_unknown_name_error(self._key_path, "argument", name, valid_names)
        return InputError(
            f"{self._key_path}: {str(error).rstrip('.')}. Change that under with or grid."
        )

    def _reject_train_on(self) -> None:
        if self._train_on:
            raise InputError(
                f"{self._key_path}.train_on: {self.code.name} is given every task's samples, "
                "because it or an estimator inside it takes `task`. Remove "
                f"`train_on: {self._train_on}`."
            )

    def _get_parameters(self) -> dict[str, inspect.Parameter]:
        """Return the learner's parameters by name, from its signature if it is callable.

        For an estimator instance, each parameter's current value is reported as its default.
        """
        if not callable(self._implementation):
            return {
                name: inspect.Parameter("_", inspect.Parameter.KEYWORD_ONLY, default=value)
                for name, value in classifiers.get_parameters(self._implementation).items()
            }
        try:
            return dict(get_signature(self._implementation).parameters)
        except ValueError:  # compiled code may have no signature
            return {}

    def _get_section(self, entry: dict[str, Any], key: str) -> dict[str, Any]:
        section = entry.get(key) or {}
        if not isinstance(section, dict):
            raise InputError(
                f"{self._key_path}.{key}: {format_value(section)} is not allowed; write "
                "{argument: value}."
            )
        return section

    def _convert_argument(self, name: str, raw_value: Any) -> Any:
        parameter = self._get_parameters().get(name)
        if parameter and is_str_annotation(parameter.annotation):
            return unmark_quoted(raw_value)
        return parse_learner_argument(unmark_float_text(raw_value, parameter))

    def _parse_grid(
        self, raw_grid: dict[str, Any], reserved_names: set[str]
    ) -> dict[str, dict[Any, Any]]:
        for axis in raw_grid:
            if axis in self._fixed_arguments:
                raise InputError(f"{self._key_path}: {axis} is under both with and grid. Keep one.")
            if not axis.isidentifier():
                raise InputError(
                    f"{self._key_path}.grid: {axis!r} cannot name an axis, because it is not a "
                    "Python identifier. Rename the argument, in a wrapper function if necessary."
                )
            if axis in reserved_names:
                raise InputError(
                    f"{self._key_path}.grid: the results cannot have another axis named {axis!r}. "
                    "Rename the argument, in a wrapper function if necessary."
                )
        grid = {axis: self._parse_axis(axis, raw_axis) for axis, raw_axis in raw_grid.items()}
        if (point_count := math.prod(map(len, grid.values()))) > MAX_GRID_POINTS:
            raise InputError(
                f"{self._key_path}.grid: {point_count:,} points is past the limit of "
                f"{MAX_GRID_POINTS:,}. Shorten an axis."
            )
        return grid

    def _parse_axis(self, name: str, raw_axis: Any) -> dict[Any, Any]:
        """Return the values of the grid argument `name`, keyed by their coordinate in the results.

        On a numeric axis the coordinates are the sorted values. Otherwise they are text labels.
        """
        values: list[Any] = []
        for item in raw_axis if isinstance(raw_axis, list) else [raw_axis]:
            # Any key with "space" counts, so that a misspelt linspace is reported.
            if isinstance(item, dict) and any("space" in str(key).lower() for key in item):
                values += self._expand_range(name, item)
            else:
                values.append(self._convert_argument(name, item))
        is_numeric = all(type(value) in (int, float) for value in values)
        error_prefix = f"{self._key_path}.grid.{name}: {format_value(raw_axis)} is not an axis"
        if not values:
            raise InputError(f"{error_prefix}; give a list of at least one value.")
        if "" in values:
            raise InputError(f"{error_prefix}; remove the empty value at index {values.index('')}.")
        if is_numeric and any(map(math.isnan, values)):
            raise InputError(f"{error_prefix}; remove the NaN.")
        labels = values if is_numeric else list(map(_format_label, values))
        if len(set(labels)) < len(set(map(compute_fingerprint, values))):
            raise InputError(
                f"{self._key_path}.grid.{name}: two different values in {format_value(labels)} "
                "have the same label. Remove or rename one."
            )
        values_by_label = dict(zip(labels, values, strict=True))
        return dict(sorted(values_by_label.items())) if is_numeric else values_by_label

    def _expand_range(self, name: str, raw_range: dict[str, Any]) -> list[Any]:
        """Expand `raw_range`, a linspace or logspace, into values of the learner's argument `name`.

        All values are floats if any one of them, or the argument's default value, is a float.
        """
        try:
            values = list(parse_axis(name, unmark_quoted(raw_range), None))
        except InputError as error:
            raise InputError(f"{self._key_path}.{error}") from None
        default = getattr(self._get_parameters().get(name), "default", None)
        if all(isinstance(value, int) for value in values) and not isinstance(default, float):
            return values
        return list(map(float, values))


def _has_fingerprint_collision(code: UserCode, other: UserCode) -> bool:
    """Return whether `code` and `other` are different objects with the same fingerprint.

    They may differ in state that the fingerprint cannot see, so they must not share results.
    """
    is_same_object = code.name == other.name and code.provided_object is other.provided_object
    return code.digest == other.digest and not is_same_object


def _iter_ambiguous_keys(value: Any, key_path: tuple[Any, ...] = ()) -> Iterator[tuple[Any, ...]]:
    """Yield the path of each nested string key in `value` that parses as another type, like "1".

    `replace_paths_with_hashes` converts the key 1 to "1", so without these paths the arguments
    {"1": x} and {1: x} would have the same cache key.
    """
    if isinstance(value, list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if key_path and isinstance(key, str) and parse_learner_argument(key) is not key:
                yield (*key_path, key)
            yield from _iter_ambiguous_keys(item, (*key_path, key))


def _format_label(value: Any) -> str:
    if hasattr(value, "__qualname__"):
        return get_qualified_name(value).partition(":")[2]
    return str(value)
