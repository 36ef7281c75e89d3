"""Pydantic types for the study file's fields, whose scalars arrive as text."""

import os
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo

from mtlsim.core.arrays import Array
from mtlsim.core.scalars import parse_scalar

T = TypeVar("T")


class Section(BaseModel):
    """An immutable mapping in the study file, which rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def _parse_float_text(value: Any) -> Any:
    """Return `value` as a float if it is the text of one, and otherwise unchanged.

    pydantic rejects the text "1e6" for an integer field, but accepts the float 1e6.
    """
    parsed_value = parse_scalar(value) if isinstance(value, str) else None
    return parsed_value if isinstance(parsed_value, float) else value


def _resolve_study_path(path: Path, info: ValidationInfo) -> Path:
    study_directory = info.context["study_directory"] if info.context else Path.cwd()
    return Path(os.path.normpath(study_directory / path.expanduser()))


def validate_class_rows(rows: Any, class_count: int | None = None) -> Any:
    """Return `rows`, or raise ValueError unless it is a non-empty list of lists.

    Each must have `class_count` entries, if that is given. `translate_validation_error` prefixes
    each message with the study key and its value.
    """
    count = class_count or 2
    fix = (
        f"give a row for each task, of {'two' if count == 2 else count} entries each, one for "
        f"each class, such as {[[8] * count, [1] * count]}"
    )
    if not isinstance(rows, list):
        raise ValueError(f"the value {rows!r} is not a list of rows; {fix}")
    if not rows:
        raise ValueError(f"the list of rows is empty; {fix}")
    for index, row in enumerate(rows):
        if not isinstance(row, list | tuple):
            raise ValueError(f"the row at index {index} is {row}, not a list; {fix}")
        if class_count and len(row) != class_count:
            raise ValueError(f"the row at index {index} has length {len(row)}; {fix}")
    return rows


def _broadcast_to_classes(value: Any, info: ValidationInfo) -> Any:
    """Return `value` as rows with an entry for each class.

    The class count is the model's earlier field `classes`, or that entry of the context.
    """
    class_count = (info.data or {}).get("classes") or (info.context or {}).get("classes") or 2
    return validate_class_rows(
        value if isinstance(value, list) else [[value] * class_count], class_count
    )


def _wrap_in_list(value: Any) -> Any:
    if isinstance(value, list) and any(isinstance(item, list) for item in value):
        raise ValueError("it is a nested list; give a flat list with an entry for each task")
    return value if isinstance(value, list) else [value]


# Adding 0.0 turns -0.0 into 0.0, so that both give one cache key.
Number = Annotated[float, Field(allow_inf_nan=False), AfterValidator(lambda value: value + 0.0)]
Integer = Annotated[int, BeforeValidator(_parse_float_text)]
StudyPath = Annotated[Path, AfterValidator(_resolve_study_path)]
PerClass = Annotated[list[list[T]], BeforeValidator(lambda rows: validate_class_rows(rows))]
OneOrPerClass = Annotated[list[list[T]], BeforeValidator(_broadcast_to_classes)]
OneOrPerTask = Annotated[list[T], Field(min_length=1), BeforeValidator(_wrap_in_list)]
Lowercase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


def broadcast_to_tasks(rows: list[Any], task_count: int) -> Array:
    """Return `rows` as an array with exactly `task_count` rows, one for each task.

    Extra rows are dropped. If there are too few, the last row is repeated.
    """
    return np.array(rows, float)[np.minimum(np.arange(task_count), len(rows) - 1)]
