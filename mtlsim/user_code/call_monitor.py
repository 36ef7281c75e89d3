"""Tracking the current call of a user's code, so that a supervising process can report a crash.

A worker process writes the current call to shared memory. If the process dies, its supervisor
reads that call and starts a new process, which raises an exception instead of making the call.
"""

import mmap
import struct
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from mtlsim.core.errors import MtlsimError, reject_system_exit
from mtlsim.core.jit import interpret_kernels
from mtlsim.user_code.recorder import DependencyRecorder

_CALL_STRUCT = struct.Struct("d128s896s")  # a `Call`: start time, identifier, description
CALL_BUFFER_BYTES = _CALL_STRUCT.size


class KilledError(MtlsimError):
    """An external signal killed a call of user code. It is not stored, as a retry may succeed."""


class Call(NamedTuple):
    """A running call of a user's code."""

    start_time: float  # by `time.monotonic`, which all processes share
    # Identifies the call deterministically, so a restarted worker recognises a crashed call.
    identifier: str
    description: str


class Crash(NamedTuple):
    """How a call of user code killed its worker process, and the exception to raise for it."""

    cause: str  # such as "crashed with signal SIGSEGV"
    error_type: type[MtlsimError] = MtlsimError


def read_call(call_buffer: mmap.mmap) -> Call | None:
    """Return the running call that a worker wrote to its shared memory `call_buffer`, if any."""
    start_time, *fields = _CALL_STRUCT.unpack_from(call_buffer)
    identifier, description = (text.rstrip(b"\0").decode(errors="replace") for text in fields)
    return Call(start_time, identifier, description) if identifier else None


@dataclass
class CallMonitor:
    """A worker process's state for tracking calls of user code: their crashes and dependencies."""

    call_buffer: mmap.mmap
    # Called whenever user code reads a file, package or environment variable. The arguments are the
    # code's cache key and (dependency, hash or version).
    report: Callable[[str, tuple[str, str]], None]
    crashes: dict[str, Crash] = field(default_factory=dict)  # earlier crashes, by call identifier
    recorders: dict[str, DependencyRecorder] = field(
        default_factory=dict
    )  # by the code's cache key
    step: str = ""
    location: str = ""
    # The number of calls of each piece of user code, by cache key, in the current unit of work.
    call_counts: Counter[str] = field(default_factory=Counter)

    def get_recorder(self, tag: str) -> DependencyRecorder:
        if tag not in self.recorders:
            self.recorders[tag] = DependencyRecorder(partial(self.report, tag))
        return self.recorders[tag]


_monitor: CallMonitor | None = None


def install_monitor(monitor: CallMonitor) -> None:
    global _monitor
    _monitor = monitor


def begin_step(step: str, location: str) -> None:
    """Start the worker's next unit of work, `step`, and count calls of user code from zero.

    `step` and the count identify a call after a crash. `location` names the setting and seed in
    error messages.
    """
    if _monitor:
        _monitor.step, _monitor.location = step, location
        _monitor.call_counts.clear()


@contextmanager
def run_user_code(tag: str, title: str) -> Iterator[None]:
    """Wrap one call of user code, to attribute a crash to it and to record what it reads.

    `title` names the code in messages. `tag` is the key under which its reads are reported.
    """
    # User code may call mtlsim's solvers on data of any size, even in a tiny study.
    with reject_system_exit(title), interpret_kernels(False):
        if _monitor is None:
            yield
            return
        _monitor.call_counts[tag] += 1
        identifier = f"{_monitor.step} {tag[:20]} {_monitor.call_counts[tag]}"
        if crash := _monitor.crashes.get(identifier):
            raise crash.error_type(f"{title} {crash.cause}")
        description = f"{title} at {_monitor.location}".encode(errors="replace")
        outer_call = _monitor.call_buffer[:]
        _CALL_STRUCT.pack_into(
            _monitor.call_buffer, 0, time.monotonic(), identifier.encode(), description
        )
        try:
            with _monitor.get_recorder(tag).record():
                yield
        finally:
            _monitor.call_buffer[:] = outer_call
