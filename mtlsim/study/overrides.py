"""Applying `--config` entries to the content of a study file."""

from collections.abc import Iterable
from typing import Any

from mtlsim.data import MODELS
from mtlsim.data.setting import is_scale_axis, is_size_axis
from mtlsim.study.axes import is_range
from mtlsim.study.error_messages import get_model_keys
from mtlsim.study.spec import Grid
from mtlsim.study.yaml_parser import parse_override

KeyPath = tuple[str, ...]  # the lower-case keys that lead to a value in the study file
_BUILT_IN_KEYS = {"moments", *get_model_keys(Grid)}.union(*map(get_model_keys, MODELS.values()))


def apply_overrides(content: dict[str, Any], entries: Iterable[str]) -> dict[str, Any]:
    """Return the study file's `content` with the `--config` `entries` applied in order.

    A dotted entry, such as `grid.scenario.b=...`, replaces that key's value. An undotted entry,
    such as `grid={...}`, is merged recursively, since Snakemake's own CLI rejects dotted keys.
    """
    for entry in entries:
        keys, value = parse_override(entry)
        for key in reversed(keys):
            value = {key: value}
        content = _merge_values(content, value, (), len(keys) if len(keys) > 1 else None)
    return content


def is_argument_path(key_path: KeyPath) -> bool:
    """Return whether `key_path` leads to or into an argument of a data model or a learner."""
    match key_path:
        case ("data", _, *_) | ("grid", "scenario", _, _, *_):
            return True
        case ("learners", _, "with" | "grid", _, *_):
            return True
    return False


def _merge_values(base: Any, override: Any, key_path: KeyPath, replace_depth: int | None) -> Any:
    """Return `base` updated recursively with `override`, both of which are at `key_path`.

    A value whose key path has length `replace_depth` is replaced, not merged.
    """
    if len(key_path) == replace_depth or not isinstance(override, dict):
        return override
    if len(key_path) == 2 and key_path[0] == "learners" and base and isinstance(base, str):
        base = {"use": base}
    if not isinstance(base, dict) or is_range(base) or is_range(override):
        return override
    merged = dict(base)
    for key, value in override.items():
        depth = replace_depth
        if depth:
            key, value, dot_count = _join_dotted_name(base, key, value, depth - len(key_path) - 1)
            depth -= dot_count
        child_path = (*key_path, key.lower())
        if key not in base and _is_case_insensitive(child_path):
            key = next((name for name in base if name.lower() == key.lower()), key)
        merged[key] = _merge_values(base.get(key), value, child_path, depth)
    return merged


def _join_dotted_name(
    mapping: dict[str, Any], key: str, value: Any, max_dot_count: int
) -> tuple[str, Any, int]:
    """Rejoin a key of `mapping`, such as `beta0.5`, that a `--config` entry split at its dots.

    For example, `key="beta0"` and `value={"5": x}` give ("beta0.5", x, 1), where 1 is the number of
    dots. Return (`key`, `value`, 0) if `mapping` has no such key.
    """
    names, joined_key, inner_value = {name.lower() for name in mapping}, key, value
    for dot_count in range(1, max_dot_count + 1):
        ((inner_key, inner_value),) = inner_value.items()
        joined_key = f"{joined_key}.{inner_key}"
        if joined_key.lower() in names:
            return joined_key, inner_value, dot_count
    return key, value, 0


def _is_case_insensitive(key_path: KeyPath) -> bool:
    """Return whether an override may match the key at `key_path` in any letter case.

    False for a parameter of a user's function, where `k` and `K` can be different parameters.
    """
    match key_path:
        case ("data" | "grid", key) | ("grid", "scenario", _, key):
            return key in _BUILT_IN_KEYS or is_size_axis(key) or is_scale_axis(key)
    return not is_argument_path(key_path)
