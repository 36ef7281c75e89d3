"""Expanding an axis of the study file into its coordinates."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from mtlsim.core.errors import InputError
from mtlsim.core.field_types import Integer, Number
from mtlsim.core.scalars import QuotedText, mark_quoted, parse_data_value, unmark_quoted
from mtlsim.data.setting import Coordinate, is_scale_axis, is_size_axis
from mtlsim.study.error_messages import format_value, normalise_keys, translate_validation_error
from mtlsim.study.spec import REQUIRED_AXES
from mtlsim.study.task_scales import describe_scale_keys

MAX_AXIS_LENGTH = 10**6
# The limit on `seed` as a count. Opening a store loads its seed coordinate, at 8 bytes per seed.
MAX_SEED_COUNT = 10**7
RANGE_KEYS = ("linspace", "logspace")
_SIGNIFICANT_DIGITS = 12


def parse_axis(key: str, raw_value: Any, field: FieldInfo | None) -> Sequence[Coordinate]:
    """Return the unique coordinates of the axis `grid.<key>`, sorted if they are numbers.

    `field` validates each value. It is None for an untyped parameter of a user's function. The
    result is a tuple, except that a count of seeds gives a `range`.
    """
    key_path = f"grid.{key}"
    if field:
        raw_value = unmark_quoted(raw_value)
    if key == "seed" and raw_value != "" and not isinstance(raw_value, list | dict):
        if parse_data_value(raw_value) == 0:
            return ()
        return range(_parse_count(key_path, raw_value, MAX_SEED_COUNT))
    items = raw_value if isinstance(raw_value, list) else [raw_value]
    if any(isinstance(item, list) for item in items):
        raise _make_nested_list_error(key, raw_value)
    if key in ("lambda", "gamma") and isinstance(raw_value, dict) and "0" in raw_value:
        raise InputError(
            f"{key_path}: {format_value(raw_value)} is not an axis; {describe_scale_keys(key)}."
        )
    if not items or "" in items:
        raise _make_invalid_axis_error(key_path, raw_value)
    scalars = [item for item in items if not isinstance(item, dict)]
    coordinates = _convert_values(key_path, scalars, field, may_round=False)
    for raw_range in (item for item in items if isinstance(item, dict)):
        range_values = _expand_range(key_path, raw_range)
        coordinates += _convert_values(key_path, range_values, field, may_round=True)
        if len(coordinates) > MAX_AXIS_LENGTH:
            raise InputError(
                f"{key_path} has at least {len(coordinates):,} values, which is past the limit of "
                f"{MAX_AXIS_LENGTH:,}. Shorten the axis."
            )
    if any(isinstance(value, float) and not math.isfinite(value) for value in coordinates):
        raise InputError(
            f"{key_path}: {format_value(raw_value)} is not allowed; use finite numbers."
        )
    if any(isinstance(value, str) for value in coordinates):
        return _format_labels(key_path, mark_quoted(coordinates) if field else coordinates)
    return tuple(sorted(set(coordinates)))


def is_range(mapping: dict[str, Any]) -> bool:
    """Return whether `mapping` has the key `linspace` or `logspace`, in any letter case."""
    return any(key.lower() in RANGE_KEYS for key in mapping)


def round_to_axis_precision(value: Any) -> Any:
    """Round a float `value` to 12 significant digits, as axis values are. Return others unchanged.

    Values under `data` are rounded too, so that moving a key to `grid` changes no cache key.
    """
    number = parse_data_value(value) if isinstance(value, str | float) else None
    if isinstance(number, float) and math.isfinite(number) and _round_float(number) != number:
        return _round_float(number)
    return value


def _round_float(value: float) -> float:
    return float(f"{value:.{_SIGNIFICANT_DIGITS}g}") + 0.0


def _make_invalid_axis_error(key_path: str, raw_value: Any) -> InputError:
    return InputError(
        f"{key_path}: {format_value(raw_value)} is not an axis; give a value, a list, "
        "{linspace: [from, to, count]} or {logspace: [from, to, count]}."
    )


def _make_nested_list_error(key: str, raw_value: Any) -> InputError:
    if key in REQUIRED_AXES:
        fix = f"all tasks share one {key}, so give a flat list of the values to try"
        if key != "seed":
            fix += f"; {describe_scale_keys(key)}"
    elif is_scale_axis(key):
        fix = "it is the scale of one task, so give a flat list of the values to try"
    elif is_size_axis(key):
        fix = "for a size for each task, give n_0, n_1 and so on"
    else:
        fix = "move it under data, or into a scenario"
    return InputError(f"grid.{key}: {format_value(raw_value)} is a nested list; {fix}.")


def _format_labels(key_path: str, values: list[Coordinate]) -> tuple[str, ...]:
    """Convert the distinct `values` of the axis `key_path`, some of which are text, to strings.

    A number becomes a string that `parse_data_value` converts back. Raise InputError if a quoted
    value and an unquoted one, such as "1" and 1, would become the same string.
    """
    labels = [value if isinstance(value, str) else str(value) for value in values]
    quoted_labels = {label for label in labels if isinstance(label, QuotedText)}
    unquoted_labels = {label for label in labels if not isinstance(label, QuotedText)}
    if ambiguous_labels := quoted_labels & unquoted_labels:
        raise InputError(
            f"{key_path}: {min(ambiguous_labels)} is given both as text and as a value, and the "
            "two would have the same label. Remove one."
        )
    return tuple(dict.fromkeys(labels))


def _parse_count(key_path: str, raw_count: Any, max_count: int = MAX_AXIS_LENGTH) -> int:
    if "-" in str(raw_count):
        raise InputError(
            f"{key_path}: {format_value(raw_count)} is not allowed; give a count, or a list."
        )
    with translate_validation_error(key_path):
        (count,) = TypeAdapter(tuple[Integer]).validate_python([raw_count])
    if not 1 <= count <= max_count:
        raise InputError(
            f"{key_path}: a count of {count} is not allowed; use from 1 to the limit of "
            f"{max_count:,}."
        )
    return count


def _expand_range(key_path: str, raw_range: dict[str, Any]) -> list[float]:
    """Return the values of `raw_range`, such as `{linspace: [from, to, count]}`."""
    match list(normalise_keys(key_path, raw_range, RANGE_KEYS).items()):
        case [(spacing, list([*raw_ends, raw_count]))] if len(raw_ends) == 2:
            max_end = 30 if spacing == "logspace" else 1e30
        case _:
            raise _make_invalid_axis_error(key_path, raw_range)
    ends_adapter = TypeAdapter(list[Annotated[Number, Field(ge=-max_end, le=max_end)]])
    with translate_validation_error(key_path, spacing):
        start, stop = ends_adapter.validate_python(raw_ends)
    if spacing == "logspace" and 0 < min(start, stop) <= 0.01:
        raise InputError(
            f"{key_path}.logspace: {format_value(raw_ends)} looks like values, but the ends are "
            "exponents of 10. For 0.001 to 10, write [-3, 1, count]."
        )
    values = np.linspace(start, stop, _parse_count(f"{key_path}.{spacing}", raw_count))
    if spacing == "logspace":
        return (10**values).tolist()
    # Rounding error can turn an interior 0 into, say, 1e-17. Reset to 0 any value that is
    # negligible relative to the ends of the range.
    values[1:-1] *= np.abs(values[1:-1]) > 1e-14 * max(abs(start), abs(stop))
    return values.tolist()


def _convert_values(
    key_path: str, raw_values: list[Any], field: FieldInfo | None, may_round: bool
) -> list[Coordinate]:
    """Validate `raw_values` against the type `field`, if any, and return them as axis values.

    If `may_round` and `field` is an integer, round fractional values instead of rejecting them.
    """
    if field:
        values = _validate_values(key_path, raw_values, field, may_round)
    else:
        values = parse_data_value(raw_values)
    return list(map(_to_coordinate, values, raw_values, strict=True))


def _validate_values(
    key_path: str, raw_values: list[Any], field: FieldInfo, may_round: bool
) -> list[Any]:
    item_type = Annotated[field.annotation, Field(), *field.metadata]  # type: ignore[name-defined]
    adapter = TypeAdapter(list[item_type])
    values = [_round_float(value) if isinstance(value, float) else value for value in raw_values]
    with translate_validation_error(key_path):
        try:
            return adapter.validate_python(values)
        except ValidationError as error:
            error_type = error.errors()[0]["type"]
            if error_type == "list_type":
                raise InputError(
                    f"{key_path}: {format_value(raw_values)} cannot be an axis, because the key "
                    "is not a single value; move it under data."
                ) from None
            if error_type == "int_from_float" and may_round:
                return adapter.validate_python([math.floor(value + 0.5) for value in values])
            raise


def _to_coordinate(value: Any, raw_value: Any) -> Coordinate:
    while isinstance(value, list):
        # Validation may have expanded one number to a nested list [task][class]. Recover the
        # number.
        value = value[0]
    if isinstance(value, float):
        return _round_float(value)
    return value if isinstance(value, int | str) else str(raw_value)
