"""A child process that answers method calls, so that its crash cannot end the caller."""

import atexit
import json
import mmap
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NamedTuple

lazy import psutil

from mtlsim.core.threads import SINGLE_THREAD_ENVIRONMENT
from mtlsim.engine.process_server import MessageCodec, flush_files, serve_calls
from mtlsim.user_code import serialise
from mtlsim.user_code.call_monitor import CALL_BUFFER_BYTES, Call, CallMonitor, read_call

_POLL_SECONDS = 0.1
_BOOTSTRAP = (
    "import json, sys; sys.path[:] = json.loads(sys.argv.pop());"
    f"from {serve_calls.__module__} import serve_spawned_process; serve_spawned_process()"
)

type DependencyCallback = Callable[[str, tuple[str, str]], None]


class CallProgress(NamedTuple):
    """An update from a method call that is still running."""

    items: list[Any]  # yielded since the last update, if the method is a generator
    call: Call | None  # the running call of user code


class ProcessDiedError(Exception):
    def __init__(self, exit_code: int, call: Call | None) -> None:
        """Store how the child process died.

        A negative `exit_code` is minus the signal number. `call` is the call of a user's code that
        was running, if any.
        """
        self.exit_code, self.call = exit_code, call


class ChildProcess:
    """A child process that creates one `target_type` object, and calls its methods on request.

    The object is given the `CallMonitor` that tracks calls of a user's code. `shared_objects` are
    sent once, and later messages refer to them by index.
    """

    def __init__(
        self,
        target_type: Callable[[CallMonitor], Any],
        shared_objects: Sequence[Any],
        use_fork: bool,
        on_dependency: DependencyCallback,
    ) -> None:
        """Start a fork if `use_fork`, or else a new interpreter, which gets pickled objects."""
        self._codec, self._on_dependency = MessageCodec(shared_objects), on_dependency
        self._payload = b"" if use_fork else serialise((target_type, shared_objects))
        self._connection, child_connection = Pipe()
        self._popen: subprocess.Popen[bytes] | None = None
        self._exit_code: int | None = None
        with tempfile.TemporaryFile() as file, child_connection:
            file.truncate(CALL_BUFFER_BYTES)
            self._call_buffer = mmap.mmap(file.fileno(), CALL_BUFFER_BYTES)
            if use_fork:
                self._pid = _fork_process(
                    child_connection, self._call_buffer, lambda: (target_type, shared_objects)
                )
            else:
                self._popen = _spawn_process(child_connection.fileno(), file.fileno())
                self._pid = self._popen.pid

    def call_method(self, method: str, *arguments: Any) -> Generator[CallProgress, None, Any]:
        """Call `method` in the child. Yield its progress while it runs, and return its result."""
        with suppress(ConnectionError):  # the child died; the loop below reports its exit code
            if self._payload:
                self._connection.send_bytes(self._payload)
                self._payload = b""
            self._connection.send_bytes(self._codec.encode((method, arguments)))
        poll_time = time.monotonic() + _POLL_SECONDS
        while True:
            match self._receive_message():
                case "result", value:
                    return value
                case "error", error:
                    raise error
                case "items", items:
                    yield CallProgress(items, None)
                case "dependency", (tag, dependency_state):
                    self._on_dependency(tag, dependency_state)
                case None if (exit_code := self._poll_exit_code()) is not None:
                    raise ProcessDiedError(exit_code, read_call(self._call_buffer))
            if time.monotonic() > poll_time:
                yield CallProgress([], read_call(self._call_buffer))
                poll_time = time.monotonic() + _POLL_SECONDS

    def kill_process_tree(self) -> None:
        """Kill the process, and any that the user's code started from it."""
        if self._poll_exit_code() is None:
            with suppress(psutil.NoSuchProcess):
                child = psutil.Process(self._pid)
                for process in (child, *child.children(recursive=True)):
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
            self._poll_exit_code(block=True)

    def close(self) -> None:
        """Let an idle process flush its output and exit, and kill it if it does not."""
        if not read_call(self._call_buffer) and not self._payload:
            with suppress(OSError):
                self._connection.send_bytes(b"")
                self._connection.poll(10 * _POLL_SECONDS)
        self.kill_process_tree()
        self._connection.close()

    def _receive_message(self) -> Any:
        try:
            if self._connection.poll(_POLL_SECONDS):
                return self._codec.decode(self._connection.recv_bytes())
        except EOFError, OSError:
            time.sleep(_POLL_SECONDS / 100)  # the process is exiting
        return None

    def _poll_exit_code(self, block: bool = False) -> int | None:
        if self._popen:
            return self._popen.wait() if block else self._popen.poll()
        if self._exit_code is None:
            with suppress(ChildProcessError):  # another thread has just reaped the process
                pid, status = os.waitpid(self._pid, 0 if block else os.WNOHANG)
                self._exit_code = os.waitstatus_to_exitcode(status) if pid else None
        return self._exit_code


def is_single_threaded() -> bool:
    """Return whether this process has one thread, so that a fork cannot inherit a held lock."""
    thread_directory = Path("/proc/self/task")
    return thread_directory.is_dir() and len(list(thread_directory.iterdir())) == 1


def _spawn_process(*descriptors: int) -> subprocess.Popen[bytes]:
    arguments = [*map(str, descriptors), json.dumps(list(map(str, sys.path)))]
    return subprocess.Popen(
        [sys.executable, "-c", _BOOTSTRAP, *arguments],
        pass_fds=descriptors,
        env=os.environ | SINGLE_THREAD_ENVIRONMENT,
    )


def _fork_process(connection: Connection, call_buffer: mmap.mmap, load: Callable[[], Any]) -> int:
    flush_files()
    # Python warns about forking with threads. The caller chose a fork despite that risk.
    with warnings.catch_warnings(action="ignore"):
        pid = os.fork()
    if not pid:
        atexit._clear()  # these handlers belong to the parent
        serve_calls(connection, call_buffer, load)
    return pid
