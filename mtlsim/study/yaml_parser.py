"""Parsing a study file or a `--config` entry into nested lists and dicts of strings.

YAML's own typing would make `1e-3` text, `no` false and `010` eight, so scalars stay text until
their key is known (see `mtlsim.core.scalars`). Quoted scalars are marked as `QuotedText`.
"""

from pathlib import Path
from typing import Any

import yaml

from mtlsim.core.errors import InputError
from mtlsim.core.scalars import mark_quoted

MAX_STUDY_FILE_BYTES = 2**20
_MAX_NODE_COUNT = 2**20
_WRAPPED_ENTRY_KEY = "mtlsim_config_entry"


class _TextLoader(yaml.BaseLoader):
    """A loader that keeps scalars as text, and rejects repeated keys and oversized aliases."""

    def resolve(self, kind: type, value: Any, implicit: Any) -> Any:
        """Tag unquoted scalars "!unquoted", so that only quoted ones get the default tag !!str."""
        is_unquoted = kind is yaml.ScalarNode and implicit[0]
        return "!unquoted" if is_unquoted else super().resolve(kind, value, implicit)

    def construct_scalar(self, node: Any) -> Any:
        text = super().construct_scalar(node)
        return mark_quoted(text) if node.tag == self.DEFAULT_SCALAR_TAG else text

    def construct_document(self, node: yaml.Node) -> Any:
        # An alias can name a list of aliases, so a few lines can expand to billions of values.
        pending_nodes, node_count = [node], 0
        while pending_nodes:
            node_count += 1
            if node_count > _MAX_NODE_COUNT:
                raise InputError(
                    f"the YAML aliases (*name) expand to over {_MAX_NODE_COUNT:,} values. "
                    "Replace them with their values."
                )
            children = pending_nodes.pop().value
            if isinstance(children, list):
                for child in children:  # a mapping's children are (key, value) tuples
                    pending_nodes += child if isinstance(child, tuple) else [child]
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        line_numbers: dict[str, int] = {}
        for key_node, _ in node.value:
            key, line_number = key_node.value, key_node.start_mark.line + 1
            if key in line_numbers:
                raise InputError(
                    f"key {key!r} is repeated, on lines {line_numbers[key]} and {line_number}. "
                    "Keep one of them."
                )
            line_numbers[key] = line_number
        return mapping


def read_study_file(path: Path) -> dict[str, Any]:
    """Return the top-level mapping of the file. The caller adds `path` to any error message."""
    try:
        if (byte_count := path.stat().st_size) > MAX_STUDY_FILE_BYTES:
            raise InputError(
                f"the file has {byte_count:,} bytes, which is over the limit of 1 MiB. Write long "
                "axes as linspace or logspace."
            )
        content = _parse_yaml(path.read_bytes(), "the file")
    except OSError as error:
        raise InputError(f"{error.strerror}. `mtlsim init` writes an example study.") from error
    if not isinstance(content, dict):
        actual = "empty" if content is None else "a list" if isinstance(content, list) else "text"
        raise InputError(
            f"the top level is {actual}, but the file needs the keys `data` and `grid`. "
            "`mtlsim init` writes an example."
        )
    return content


def encode_override(entry: str) -> tuple[str, Any]:
    """Convert the `--config` `entry` to a (top-level key, value) for Snakemake's JSON config.

    JSON would lose which keys were dotted and which scalars were quoted. So for a dotted key or a
    list or mapping, the value is a dict that wraps the text of `entry`, for `parse_override`.
    """
    (key, *inner_keys), value = parse_override(entry)
    if isinstance(value, str) and not inner_keys:
        return key, value
    return key, {_WRAPPED_ENTRY_KEY: entry}


def parse_override(entry: str) -> tuple[list[str], Any]:
    """Return the key path and the value of a `--config` entry such as `grid.seed=5`."""
    dotted_key, separator, text = entry.partition("=")
    if not separator:
        raise InputError(f"--config {entry}: write it as key=value, such as grid.seed=5.")
    try:
        value = _parse_yaml(text, "the value")
    except InputError as error:
        raise InputError(f"--config {entry}: {error}") from error
    if isinstance(value, dict) and _WRAPPED_ENTRY_KEY in value:
        return parse_override(value[_WRAPPED_ENTRY_KEY])
    return dotted_key.split("."), "" if value is None else value


def _parse_yaml(text: bytes | str, source_name: str) -> Any:
    """Parse `text`, keeping scalars as strings. Error messages refer to it as `source_name`."""
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        mark, is_multiline = error.problem_mark, len(text.splitlines()) > 1
        location = f"line {mark.line + 1}" if mark and is_multiline else source_name
        raise InputError(
            f"{location} is not valid YAML: {error.problem}. Check its brackets, and use plain "
            "spaces, not tabs or no-break spaces."
        ) from error
    except yaml.YAMLError as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"{source_name} cannot be read as text ({reason}). Use UTF-8 with no control codes."
        ) from error
    except RecursionError as error:
        raise InputError(
            f"{source_name} nests lists or mappings too deeply to parse. Check its brackets."
        ) from error
