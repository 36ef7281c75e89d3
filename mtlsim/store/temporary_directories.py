"""Temporary directories under versions/, in which outputs are built and then renamed into place."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mtlsim.core import paths
from mtlsim.core.errors import RunSupersededError

_DIRECTORY_PREFIX = ".scratch-"
_SENTINEL_NAME = ".in-use"


@contextmanager
def create_temporary_directory(output_directory: Path) -> Iterator[Path]:
    """Yield a new directory on the file system of `output_directory`, and delete it on exit."""
    parent = output_directory / paths.VERSIONS_DIRECTORY
    parent.mkdir(parents=True, exist_ok=True)
    temporary_directory = Path(tempfile.mkdtemp(prefix=_DIRECTORY_PREFIX, dir=parent))
    try:
        (temporary_directory / _SENTINEL_NAME).touch()
        yield temporary_directory
    except FileNotFoundError:
        require_temporary_directory(temporary_directory)  # its removal would be the cause
        raise
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def require_temporary_directory(temporary_directory: Path) -> None:
    """Raise `RunSupersededError` if a newer run has removed `temporary_directory`.

    Check the sentinel file that was created with the directory. The directory itself may exist
    again, because a job of the older run recreates it by writing to it.
    """
    if not (temporary_directory / _SENTINEL_NAME).exists():
        raise RunSupersededError(f"A newer run of this study has deleted {temporary_directory}.")


def replace_path(source: Path, target: Path, temporary_directory: Path) -> None:
    """Rename the file or directory `source` to `target`, discarding any existing `target`."""
    require_temporary_directory(temporary_directory)
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        discard_path(target, temporary_directory)
    source.replace(target)


def discard_path(path: Path, temporary_directory: Path) -> None:
    """Move `path`, if it exists, into `temporary_directory`, with which it will be deleted.

    The rename is atomic, so a killed process never leaves a half-deleted directory at `path`.
    """
    if path.exists():
        path.rename(Path(tempfile.mkdtemp(dir=temporary_directory)) / path.name)


def find_temporary_directories(output_directory: Path) -> list[Path]:
    return sorted((output_directory / paths.VERSIONS_DIRECTORY).glob(f"{_DIRECTORY_PREFIX}*"))


def remove_temporary_directories(output_directory: Path) -> None:
    """Delete the `versions/.scratch-*` directories that earlier jobs left in `output_directory`.

    Each is renamed first, because its job may still be writing.
    """
    if stale_directories := find_temporary_directories(output_directory):
        with create_temporary_directory(output_directory) as temporary_directory:
            for path in stale_directories:
                with suppress(FileNotFoundError):  # its job has just ended and deleted it
                    discard_path(path, temporary_directory)
