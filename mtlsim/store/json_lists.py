"""Small records that are lists in JSON files, and that may be lost without harm to any result."""

import json
from pathlib import Path
from typing import Any

from mtlsim.core.files import write_atomically


def read_json_list(path: Path) -> list[Any]:
    """Return the list in the JSON file `path`, or an empty list if the file is unreadable."""
    try:
        return json.loads(path.read_bytes())
    except OSError, ValueError:
        return []


def write_json_list(path: Path, items: list[Any]) -> None:
    write_atomically(path, json.dumps(items).encode())
