"""The base classes of the data models that call a user's function."""

import inspect
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from pydantic import ConfigDict, PrivateAttr

from mtlsim.core.arrays import Array, IntegerArray, compute_checksum
from mtlsim.core.errors import InputError
from mtlsim.core.field_types import Section
from mtlsim.core.files import replace_paths_with_hashes
from mtlsim.data.label_noise import LabelNoise
from mtlsim.data.model import ClassCount, SyntheticModel
from mtlsim.data.parameters import convert_argument, get_declared_types
from mtlsim.problem.targets import TargetType, get_target_type
from mtlsim.user_code import UserCode, get_signature
from mtlsim.user_code.call_monitor import run_user_code
from mtlsim.user_code.fingerprint import compute_fingerprint

FIXED_SEED_HINT = (
    "Draw it from a generator with a fixed seed, such as np.random.default_rng(population), and "
    "make `population` a parameter if the study should vary it."
)


@dataclass(frozen=True)
class UserFunction:
    """A user's data function with its keyword arguments, which can be sent to any worker."""

    name: str
    digest: str
    function: Callable[..., Any]
    arguments: dict[str, Any]

    def __call__(self, *leading_arguments: Any) -> Any:
        with run_user_code(self.digest, f"data function {self.name!r}"):
            return self.function(*leading_arguments, **self.arguments)

    @contextmanager
    def translate_errors(self, call_text: str) -> Iterator[None]:
        """Turn an exception in this context into an InputError that starts with `call_text`."""
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:
            raise InputError(f"{call_text} raised {type(error).__name__}: {error}") from error


def validate_finite(call_text: str, values: Array, axis_names: tuple[str, ...]) -> None:
    """Raise InputError if `values`, which `call_text` returned, has NaN or infinity."""
    if not np.isfinite(values).all():
        index = np.argwhere(~np.isfinite(values))[0]
        location = ", ".join(f"{name} {i}" for name, i in zip(axis_names, index, strict=True))
        raise InputError(
            f"{call_text} returned NaN or infinity: {location} is {values[*index]}. Return finite "
            "numbers."
        )


class CallableModel(SyntheticModel):
    """The base of the models that call a user's function, with extra `data` keys as arguments."""

    model_config = ConfigDict(extra="allow")

    function_key: ClassVar[str]  # the study key that names the function
    # The function's positional parameters, which precede the keyword arguments from the study.
    leading_parameters: ClassVar[tuple[str, ...]] = ()
    _code: UserCode = PrivateAttr()

    def model_post_init(self, context: Any) -> None:
        self._code = context["code"]

    def get_identity(self) -> dict[str, Any]:
        argument_hash = compute_fingerprint(
            replace_paths_with_hashes(self.bind_arguments(), self._code.study_directory)
        )
        probe_checksum = f"{compute_checksum(self.get_probe_values()):.9g}"
        return {"code": self._code.digest, "parameters": argument_hash, "gives": probe_checksum}

    def bind_arguments(self) -> dict[str, Any]:
        """Return every argument of the function by name, defaults included."""
        arguments = get_signature(self._code.load()).bind(
            *self.leading_parameters, **self.arguments
        )
        arguments.apply_defaults()
        return dict(arguments.arguments)

    @property
    def code(self) -> UserCode:
        return self._code

    def bind_function(self, function: Callable[..., Any]) -> UserFunction:
        """Return `function`, an imported copy of the user's, with the study's arguments."""
        name = getattr(self, self.function_key)
        return UserFunction(name, self._code.digest, function, self.arguments)

    @abstractmethod
    def get_probe_values(self) -> Array:
        """Return a numeric checksum of what the user's function returned when the study was loaded.

        It is hashed into the cache key, so that a change in the output invalidates stored results.
        """

    def get_provenance(self) -> dict[str, str]:
        return {"data_hash": f"sha256:{compute_fingerprint(self.get_identity())}"}

    def should_pass_task_count(self, parameter: inspect.Parameter) -> bool:
        """Return whether the user's function gets the task count in its `tasks` `parameter`."""
        return True

    def get_raw_arguments(self) -> dict[str, Any]:
        """Return the study keys that are arguments of the function, before type conversion."""
        return dict(self.model_extra or {})

    @property
    def arguments(self) -> dict[str, Any]:
        """The function's keyword arguments, converted to the types in its signature."""
        function = self._code.load()
        signature, arguments = get_signature(function), self.get_raw_arguments()
        if "tasks" in signature.parameters and self.should_pass_task_count(
            signature.parameters["tasks"]
        ):
            arguments["tasks"] = self.task_count
        try:
            signature.bind(*self.leading_parameters, **arguments)
        except TypeError as error:
            call_form = ""
            if self.leading_parameters:
                call_form = f"as ({', '.join(self.leading_parameters)}) "
            raise InputError(
                f"data.{self.function_key}: {self._code.name}{signature} cannot be called "
                f"{call_form}with the keys {', '.join(arguments) or 'given'}: {error}."
            ) from error
        declared_types, study_directory = get_declared_types(function), self._code.study_directory
        return {
            name: convert_argument(name, value, declared_types.get(name), study_directory)
            for name, value in sorted(arguments.items())
        }


class _ClassKeys(Section):
    classes: ClassCount | None = None
    label_noise: LabelNoise = None


class LabelledCallableModel(CallableModel):
    """A model of classes from a user's function, with the keys `classes` and `label_noise`.

    They are not fields, because the function may have parameters of those names. It then gets
    `classes` as well, and `label_noise` instead, so that no label is corrupted twice.
    """

    # The keys of `_ClassKeys` that apply to the model.
    class_key_names: ClassVar[tuple[str, ...]] = ("classes", "label_noise")
    # Whether the function got this key before mtlsim could add label noise, and so may use it.
    may_read_label_noise: ClassVar[bool] = True

    @property
    def _takes_any_key(self) -> bool:
        parameters = get_signature(self._code.load()).parameters
        return any(item.kind is item.VAR_KEYWORD for item in parameters.values())

    @cached_property
    def class_keys(self) -> _ClassKeys:
        extra, parameters = self.model_extra or {}, get_signature(self._code.load()).parameters
        values = {key: extra[key] for key in self.class_key_names if key in extra}
        if "label_noise" in parameters:
            values.pop("label_noise", None)
        elif "label_noise" in values and self._takes_any_key and self.may_read_label_noise:
            raise InputError(
                f"data.label_noise: {values['label_noise']} is ambiguous, because "
                f"{self._code.name} takes any keyword, and so may add that noise itself. Give it a "
                "parameter label_noise if it does. Otherwise remove its ** parameter."
            )
        if "classes" in parameters and not str(values.get("classes")).isdecimal():
            values.pop("classes", None)  # not a count, but a list of digits, for example
        return _ClassKeys.model_validate(values)

    def get_target_type(self) -> TargetType:
        return get_target_type(self.class_keys.classes or 2)

    def get_label_noise(self) -> list[float]:
        return self.class_keys.label_noise or [0.0]

    def get_raw_arguments(self) -> dict[str, Any]:
        parameters = get_signature(self._code.load()).parameters
        return {
            key: value
            for key, value in super().get_raw_arguments().items()
            if key not in self.class_key_names
            or key in parameters
            or (key == "classes" and self._takes_any_key)
        }


class SeededCallableModel(CallableModel):
    """A model whose function is called once for each seed, with that seed's `rng`."""

    @abstractmethod
    def draw_probe(self, function: UserFunction, seed: int) -> Array:
        """Return a small output of `function` at `seed`, for validation and the cache key."""

    def get_probe_values(self) -> Array:
        return self._reference_probe

    def validate_data(self, counts: IntegerArray) -> None:
        self.load_verified_function()
        self._validate_reproducible(self._code.load_independent_copy(), "two imports of its module")

    def load_verified_function(self) -> UserFunction:
        """Return the function. Raise InputError unless it repeats its output at study load time."""
        self._validate_reproducible(self._code.load(), "two calls")
        return self.bind_function(self._code.load())

    def draw_quiet_probe(self, function: Callable[..., Any], seed: int = 0) -> Array:
        """Return `draw_probe` without warnings, which the simulation's own calls report."""
        with warnings.catch_warnings(action="ignore"):
            return self.draw_probe(self.bind_function(function), seed)

    @cached_property
    def _reference_probe(self) -> Array:
        return self.draw_quiet_probe(self._code.load())

    def _validate_reproducible(self, function: Callable[..., Any], comparison: str) -> None:
        expected, actual = self._reference_probe, self.draw_quiet_probe(function)
        tolerance = 1e-6 * np.abs(expected).max(axis=0)
        if actual.shape != expected.shape or (np.abs(actual - expected) > tolerance).any():
            raise InputError(
                f"data.{self.function_key}: {self._code.name} must depend on `rng` and on nothing "
                f"else random, but at seed 0, {comparison} give different arrays. Draw from `rng`, "
                "not from np.random or a generator of your own."
            )
