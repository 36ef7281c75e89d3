"""Capturing the standard error of this process and its children, line by line."""

import os
import select
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_POLL_SECONDS = 0.05
_READ_BYTES = 2**20  # at least a pipe's capacity


@contextmanager
def relay_stderr(write_line: Callable[[str], None]) -> Iterator[None]:
    """Pass each line that is written to file descriptor 2 to `write_line`, in another thread."""
    read_descriptor, write_descriptor = os.pipe()
    is_closed = threading.Event()

    def relay_lines() -> None:
        partial_line, is_last_read = b"", False
        # A child that outlives the block keeps the pipe open, so do not wait for its end.
        while not is_last_read:
            is_last_read = is_closed.is_set()
            if select.select([read_descriptor], [], [], 0 if is_last_read else _POLL_SECONDS)[0]:
                data = partial_line + os.read(read_descriptor, _READ_BYTES)
                lines, newline, partial_line = data.rpartition(b"\n")
                if newline:
                    write_line(lines.decode(errors="replace"))
        if partial_line:
            write_line(partial_line.decode(errors="replace"))

    thread = threading.Thread(target=relay_lines, daemon=True)
    sys.stderr.flush()
    original_descriptor = os.dup(2)
    thread.start()
    try:
        os.dup2(write_descriptor, 2)
        yield
    finally:
        sys.stderr.flush()
        os.dup2(original_descriptor, 2)
        is_closed.set()
        thread.join()
        for descriptor in (original_descriptor, read_descriptor, write_descriptor):
            os.close(descriptor)
