"""The source of the user's modules. It may contain secrets, so stores contain only its hashes."""

import hashlib
import re
from itertools import count
from pathlib import Path

from mtlsim.study import Study

_MAX_STEM_LENGTH = 100


def hash_sources(study: Study) -> dict[str, str]:
    """Return {module name: SHA-256} for the user's code, for the store attribute `user_code`."""
    return {
        name: f"sha256:{_hash_source(source)}" for name, source in _collect_sources(study).items()
    }


def write_sources(study: Study, directory: Path) -> None:
    """Write each of the user's modules to `directory` as <name>.<first 8 digits of its hash>.py.

    `directory` is not created if `study` has no user code.
    """
    for name, source in _collect_sources(study).items():
        stem = re.sub(r"^\.|[^\w.-]", "_", name, flags=re.ASCII)[:_MAX_STEM_LENGTH]
        directory.mkdir(exist_ok=True)
        (directory / f"{stem}.{_hash_source(source)[:8]}.py").write_bytes(source)


def _collect_sources(study: Study) -> dict[str, bytes]:
    """Return the source of each of the user's modules by its name.

    Different sources with the same name, such as two lambdas, get the suffixes #2, #3 and so on.
    """
    sources: dict[str, bytes] = {}
    for code in study.user_code:
        for name, text in code.sources.items():
            source = text.encode("utf-8", "backslashreplace")
            key, suffixes = name, count(2)
            while sources.setdefault(key, source) != source:
                key = f"{name}#{next(suffixes)}"
    return sources


def _hash_source(source: bytes) -> str:
    return hashlib.sha256(source).hexdigest()
