"""Testing whether a process on another machine shares a directory with this one."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from mtlsim.core.files import TEMPORARY_SUFFIX, write_atomically


class DirectoryToken(NamedTuple):
    """A file with random content, which only a process that shares its directory can read."""

    path: Path
    content: bytes

    def is_directory_shared(self) -> bool:
        """Return whether this process can read the token, and write beside it as the same user.

        The token's owner could not replace or delete the directories of another user.
        """
        try:
            if self.path.read_bytes() != self.content:
                return False
            with tempfile.TemporaryFile(
                dir=self.path.parent, prefix=".", suffix=TEMPORARY_SUFFIX
            ) as probe:
                return os.fstat(probe.fileno()).st_uid == self.path.stat().st_uid
        except OSError:
            return False


@contextmanager
def create_directory_token(directory: Path) -> Iterator[DirectoryToken]:
    """Write a token into `directory`, and delete it on exit."""
    path = directory.absolute() / f".{uuid.uuid4().hex}{TEMPORARY_SUFFIX}"
    token = DirectoryToken(path, uuid.uuid4().bytes)
    try:
        write_atomically(path, token.content)
        yield token
    finally:
        path.unlink(missing_ok=True)
