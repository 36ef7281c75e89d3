"""Converting study-file values to the types that a user's function declares."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAliasType

from pydantic import TypeAdapter, ValidationError

from mtlsim.core.errors import InputError
from mtlsim.core.scalars import map_strings, parse_data_value, unmark_quoted
from mtlsim.user_code import get_signature

_SCIENTIFIC_NOTATION = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")


def get_declared_types(function: Callable[..., Any]) -> dict[str, Any]:
    """Return the parameter types of `function`, by name.

    A type comes from the annotation, or else from a str or bool default.
    """
    declared_types, signature = {}, get_signature(function)
    # If a string annotation names an undefined type, keep it: `convert_argument` reports it.
    with suppress(NameError):
        signature = inspect.signature(function, eval_str=True)
    for name, parameter in signature.parameters.items():
        if parameter.annotation is not parameter.empty:
            declared_types[name] = parameter.annotation
        elif isinstance(parameter.default, str | bool):
            declared_types[name] = type(parameter.default)
    return declared_types


def convert_argument(name: str, value: Any, declared_type: Any, study_directory: Path) -> Any:
    """Return `value` as `declared_type`, with its paths resolved against `study_directory`.

    If `declared_type` is None, the text of `value` decides its type. Errors name the key `name`.
    """
    if declared_type is None:
        return unmark_quoted(parse_data_value(value))
    adapter = TypeAdapter(declared_type)
    if not adapter.pydantic_complete:
        raise InputError(
            f"data.{name}: its annotation cannot be evaluated: {declared_type!r}. Import every "
            "type that the function's signature names, outside any `if TYPE_CHECKING`."
        )
    try:
        value = unmark_quoted(resolve_unquoted(value, declared_type))
        return _resolve_paths(adapter.validate_python(value), study_directory)
    except ValidationError as error:
        raise InputError(f"data.{name}: {value!r}: {error.errors()[0]['msg']}.") from error


def resolve_unquoted(value: Any, declared_type: Any) -> Any:
    """Return `value` with unquoted YAML text, such as 1.5, true or null, parsed to Python values.

    If the parameter has a `declared_type`, only null is parsed, and only if that type accepts None.
    Saving the result with all strings quoted then does not change the argument that
    `convert_argument` gives.
    """
    if declared_type is None:
        return parse_data_value(value)
    if parse_data_value(value) is None and not is_str_annotation(declared_type):
        adapter = TypeAdapter(declared_type)
        with suppress(ValidationError):
            if adapter.pydantic_complete:
                adapter.validate_python(None)
                return None
    return value


def unmark_float_text(value: Any, parameter: inspect.Parameter | None) -> Any:
    """Return `value` with strings such as "1e-3" as plain `str`, if `parameter` takes a float.

    `yaml.safe_load` reads an unquoted 1e-3 as a string. It then becomes `QuotedText`, a `str`
    subclass that is never parsed as a number, whereas a plain `str` is.
    """
    if parameter is None:
        return value
    has_float_default = parameter.annotation is parameter.empty and type(parameter.default) is float
    if not (has_float_default or parameter.annotation in (float, "float")):
        return value
    return map_strings(
        value, lambda text: str(text) if _SCIENTIFIC_NOTATION.fullmatch(text) else text
    )


def is_str_annotation(annotation: Any) -> bool:
    if isinstance(annotation, TypeAliasType):
        with suppress(NameError):
            return is_str_annotation(annotation.__value__)
    return annotation in (str, "str")


def _resolve_paths(value: Any, directory: Path) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_resolve_paths(item, directory) for item in value)
    if isinstance(value, dict):
        return {key: _resolve_paths(item, directory) for key, item in value.items()}
    return directory / value if isinstance(value, Path) else value
