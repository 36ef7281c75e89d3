"""The conversion of a study file's text to numbers, booleans and None.

The YAML parser leaves every scalar as text, because the type depends on the key: `007` is a number
as a function's argument, but a name as a column. `parse_scalar` is the only rule for typing that
text. A plain `str` stands for an unquoted scalar, and `QuotedText` for one that must stay text.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

_KEYWORDS = {
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
    **dict.fromkeys(("null", "none", "~"), None),
}


class QuotedText(str):
    """A string such as "3" or "true" that must stay text, not be parsed as a number, bool or None.

    It comes from a quoted YAML scalar, or from a `str` passed from Python.
    """

    __slots__ = ()


def parse_scalar(text: str) -> int | float | bool | str | None:
    """Return the number, boolean or None that `text` spells, or else `text` itself.

    Unlike in YAML 1.1, `1e-3` is a number and `010` is ten.
    """
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(text)
    return _KEYWORDS.get(text.lower(), text)


def parse_learner_argument(value: Any) -> Any:
    """Return `value` with `parse_scalar` applied to its nested strings, including dict keys.

    `QuotedText` stays text. `1` and `1.0` stay distinct, because scikit-learn can read them as a
    count and a fraction.
    """
    return map_strings(
        value, lambda text: str(text) if isinstance(text, QuotedText) else parse_scalar(text)
    )


def parse_data_value(value: Any) -> Any:
    """Return `value` with `parse_scalar` applied to its nested strings, and integral floats as int.

    So `3` and `3.0` give the same cache key. Dict keys and `QuotedText` are unchanged.
    """
    if isinstance(value, list):
        return [parse_data_value(item) for item in value]
    if isinstance(value, dict):
        return {key: parse_data_value(item) for key, item in value.items()}
    if isinstance(value, str) and not isinstance(value, QuotedText):
        value = parse_scalar(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def mark_quoted(value: Any) -> Any:
    """Return `value` with each string that looks like a number, bool or None as a `QuotedText`.

    `parse_data_value` and `parse_learner_argument` then leave those strings as text.
    """
    return map_strings(value, lambda text: text if parse_scalar(text) is text else QuotedText(text))


def unmark_quoted(value: Any) -> Any:
    """Return `value` with each `QuotedText` made a plain `str`."""
    return map_strings(value, lambda text: str(text) if isinstance(text, QuotedText) else text)


def map_strings(value: Any, function: Callable[[str], Any]) -> Any:
    """Return `value` with `function` applied to each string in its nested lists and dicts."""
    if isinstance(value, list):
        return [map_strings(item, function) for item in value]
    if isinstance(value, dict):
        return {
            map_strings(key, function): map_strings(item, function) for key, item in value.items()
        }
    return function(value) if isinstance(value, str) else value
