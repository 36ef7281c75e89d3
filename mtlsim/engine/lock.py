"""A file lock that allows one run of a study at a time, and is released when its process exits.

The lock only saves work: concurrent runs would compute the same shards, but corrupt nothing.
"""

import errno
import fcntl
import os
import time
from pathlib import Path
from typing import IO

from mtlsim.core.errors import MtlsimError

_LOCK_FILE_NAME = ".lock"
_ENOTSUPP = 524  # internal to Linux, so `errno` lacks it, but Cray DVS returns it
_UNSUPPORTED_ERRNOS = (
    errno.ENOSYS,
    errno.ENOLCK,
    errno.EOPNOTSUPP,
    errno.ENOTSUP,
    errno.EINVAL,
    _ENOTSUPP,
)


def acquire_lock(output_directory: Path) -> IO[str]:
    """Lock `output_directory` until the returned file is closed.

    Raise `MtlsimError` if the directory is read-only or already locked. On a file system without
    `flock`, nothing is locked.
    """
    if is_read_only(output_directory):
        raise MtlsimError(
            f"{output_directory} is read-only for this user. Make it writable, or copy it to "
            "a writable directory and run the study there."
        )
    output_directory.mkdir(parents=True, exist_ok=True)
    file = (output_directory / _LOCK_FILE_NAME).open("a+")
    # Retry, because `mtlsim status` holds the lock briefly to test whether a run is active.
    for _ in range(5):
        if _try_lock(file, fcntl.LOCK_EX) is not False:
            return file
        time.sleep(0.05)
    file.close()
    raise MtlsimError(
        f"Study {output_directory.name!r} is already running: another process holds the lock on "
        f"{output_directory}. Wait for it to finish, or give this study another name."
    )


def is_locked(output_directory: Path) -> bool | None:
    """Return whether any run, including this one, has locked `output_directory`.

    Return None if the file system has no locks.
    """
    if not (output_directory / _LOCK_FILE_NAME).exists():
        return False
    with (output_directory / _LOCK_FILE_NAME).open() as file:
        acquired = _try_lock(file, fcntl.LOCK_SH)
    return None if acquired is None else not acquired


def is_read_only(output_directory: Path) -> bool:
    """Return whether `output_directory` or its lock file exists but is not writable."""
    return any(
        path.exists() and not os.access(path, os.W_OK)
        for path in (output_directory, output_directory / _LOCK_FILE_NAME)
    )


def _try_lock(file: IO[str], operation: int) -> bool | None:
    """Return whether the lock was acquired, or None if the file system has no locks."""
    try:
        fcntl.flock(file, operation | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in _UNSUPPORTED_ERRNOS:
            raise
        return None
    return True
