"""One-line validation errors that name the key, its value and the fix."""

import difflib
import re
import reprlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from mtlsim.core.errors import InputError
from mtlsim.data import DataModel
from mtlsim.data.setting import is_scale_axis, is_size_axis
from mtlsim.study.spec import Grid, StudyFile

_FIXES_BY_ERROR_TYPE = {
    "greater_than": "use a value above {gt:g}",
    "greater_than_equal": "use a value of at least {ge:g}",
    "less_than": "use a value below {lt:g}",
    "less_than_equal": "use a value of at most {le:g}",
    "finite_number": "use a finite number",
    "float_parsing": "use a finite number, such as 0.5 or 1e-3",
    "float_type": "use one number",
    "int_parsing": "use an integer",
    "int_from_float": "use an integer",
    "int_type": "use one integer",
    "bool_parsing": "use true or false",
    "literal_error": "use {expected}",
    "list_type": "use a list in square brackets",
    "dict_type": "put `key: value` lines under it, indented",
    "value_error": "{error}",
}


def format_value(value: Any) -> str:
    """Return `value` for a message: abbreviated, and without quotes as in a study file."""
    return "an empty value" if value == "" else reprlib.repr(value).replace("'", "")


def get_model_keys(model: type[BaseModel]) -> list[str]:
    """Return the study-file keys of the fields of `model`."""
    return [field.alias or name for name, field in model.model_fields.items()]


def get_section_models() -> dict[str, type[BaseModel]]:
    """Return the pydantic model of each study-file section with fixed keys, such as `bounds`."""
    return {
        key: member_type
        for key, field in StudyFile.model_fields.items()
        for member_type in get_args(field.annotation)
        if isinstance(member_type, type) and issubclass(member_type, BaseModel)
    }


_KEY_LOCATIONS = {
    **dict.fromkeys(get_model_keys(StudyFile), "to the top level, with no indent"),
    **{
        key: f"under {name}"
        for name, section in get_section_models().items()
        for key in get_model_keys(section)
    },
    **dict.fromkeys(get_model_keys(Grid), "under grid"),
    **dict.fromkeys(get_model_keys(DataModel), "under data"),
}


def zero_task_index(key: str) -> str:
    """Return the field name of `key`, such as `n_0` for `n_3`. Other keys are unchanged."""
    return re.sub(r"\d+", "0", key) if is_size_axis(key) or is_scale_axis(key) else key


def make_unknown_name_error(
    key_path: str, kind: str, name: str, valid_names: Collection[str]
) -> InputError:
    """Return an error for the unknown `name` at `key_path`, suggesting one of `valid_names`.

    `kind` says what `name` is in the message, such as "key" or "model".
    """
    matches = difflib.get_close_matches(name.lower(), valid_names, 1)
    fix = f"Did you mean {matches[0]}?" if matches else f"Use one of {', '.join(valid_names)}."
    return InputError(f"{key_path}: unknown {kind} {name[:60]!r}. {fix}")


def normalise_keys(
    key_path: str, mapping: dict[str, Any], valid_keys: Collection[str], allow_unknown: bool = False
) -> dict[str, Any]:
    """Return `mapping` with each key in lower case if that makes it one of `valid_keys`.

    Raise InputError for a repeated key, and for an unknown key unless `allow_unknown`.
    """
    normalised: dict[str, Any] = {}
    for raw_key, value in mapping.items():
        key = raw_key.lower() if raw_key.lower() in valid_keys else raw_key
        if key not in valid_keys and not allow_unknown:
            if location := _KEY_LOCATIONS.get(zero_task_index(raw_key.lower())):
                raise InputError(
                    f"{key_path}: key {raw_key!r} does not belong here. Move it {location}."
                )
            raise make_unknown_name_error(key_path, "key", raw_key, valid_keys)
        if key in normalised:
            raise InputError(
                f"{key_path}: key {key!r} is repeated, as {raw_key!r}. Keep one of them."
            )
        normalised[key] = value
    return normalised


@contextmanager
def translate_validation_error(*key_path: str) -> Iterator[None]:
    """Raise pydantic's first error as an InputError, with its key prefixed by `key_path`."""
    try:
        yield
    except ValidationError as error:
        details = error.errors()[0]
        field_names = [part for part in details["loc"] if isinstance(part, str)]
        key = ".".join([*key_path, *field_names[:2]])
        template = _FIXES_BY_ERROR_TYPE.get(details["type"], details["msg"])
        fix = template.format(**details.get("ctx", {}))
        if details["type"] == "missing":
            message = f"{key} is missing. Add it; `mtlsim init` writes an example."
        elif details["loc"]:
            message = f"{key}: {format_value(details['input'])} is not allowed; {fix}."
        else:
            message = f"{key}: {fix}."
        raise InputError(message) from None
