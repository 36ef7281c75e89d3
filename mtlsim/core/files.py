"""Atomic file writes, and hashes of file contents."""

import hashlib
import os
import uuid
from functools import cache
from pathlib import Path
from typing import Any

TEMPORARY_SUFFIX = ".tmp"
_ALWAYS_HASHED_BYTES = 2**16
_MAX_PATH_LENGTH = 250  # a string of this length or more is never treated as a file path


def write_atomically(path: Path, content: bytes | memoryview, sync: bool = True) -> None:
    """Write `content` to `path`, so that a crash leaves either the old content or the new.

    Without `sync`, which waits for the disk, that does not hold for a power failure.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}{TEMPORARY_SUFFIX}")
    try:
        with temporary.open("wb") as file:
            file.write(content)
            file.flush()
            if sync:
                os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def hash_file(path: Path) -> str:
    """Return the SHA-256 of the content of the file at `path`.

    A large file is read again only if its `stat` result changes, or after `clear_hash_cache`.
    """
    status = path.stat()
    if status.st_size <= _ALWAYS_HASHED_BYTES:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    signature = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return _hash_large_file(path.absolute(), signature)


@cache
def _hash_large_file(path: Path, signature: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def clear_hash_cache() -> None:
    """Clear the cached content hashes of large files.

    An edit that preserves a file's size and timestamps would otherwise go undetected, so this is
    called whenever a study is loaded.
    """
    _hash_large_file.cache_clear()


def replace_paths_with_hashes(value: Any, directory: Path, paths: set[Path] | None = None) -> Any:
    """Return `value` with each file or directory that it names replaced by content hashes.

    A relative path is tried in the working directory and in `directory`. The hashed files are added
    to `paths`.
    """
    if isinstance(value, list | tuple):
        return [replace_paths_with_hashes(item, directory, paths) for item in value]
    if isinstance(value, dict):
        return {
            str(key): replace_paths_with_hashes(item, directory, paths)
            for key, item in value.items()
        }
    if isinstance(value, Path) and value.is_dir():
        files = sorted(path for path in value.rglob("*") if path.is_file())
        files_by_name = {file.relative_to(value).as_posix(): file for file in files}
        return replace_paths_with_hashes(files_by_name, directory, paths)
    if isinstance(value, Path) or (isinstance(value, str) and len(value) < _MAX_PATH_LENGTH):
        for path in (Path(value), directory / value):
            if path.is_file():
                if paths is not None:
                    paths.add(path.absolute())
                return hash_file(path)
    return value
