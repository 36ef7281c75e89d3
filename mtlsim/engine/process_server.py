"""The child's side of a `ChildProcess`: answering method calls over a connection."""

import atexit
import gc
import io
import mmap
import multiprocessing.util
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import cloudpickle

from mtlsim.core.errors import MtlsimError
from mtlsim.user_code import deserialise
from mtlsim.user_code.call_monitor import CALL_BUFFER_BYTES, CallMonitor, install_monitor
from mtlsim.user_code.importer import import_from_source
from mtlsim.user_code.recorder import record_environment_reads

# The interval at which finished results are sent to the parent. A crash loses those not yet sent.
_BATCH_SECONDS = 0.05


class MessageCodec:
    """Pickles messages, with an index in place of each object that both processes have."""

    def __init__(self, shared_objects: Sequence[Any]) -> None:
        self._shared_objects = shared_objects
        self._indices = {value: index for index, value in enumerate(shared_objects)}
        self._types = {type(value) for value in shared_objects}

    def encode(self, message: Any) -> bytes:
        pickler = cloudpickle.Pickler(stream := io.BytesIO())
        pickler.persistent_id = self._find_index
        pickler.dump(message)
        return stream.getvalue()

    def decode(self, content: bytes) -> Any:
        unpickler = pickle.Unpickler(io.BytesIO(content))
        unpickler.persistent_load = self._shared_objects.__getitem__  # type: ignore[method-assign]
        return unpickler.load()

    def _find_index(self, value: Any) -> int | None:
        return self._indices.get(value) if type(value) in self._types else None


def serve_spawned_process() -> NoReturn:
    """Answer the parent's method calls in a new interpreter.

    `sys.argv` has the file descriptors of the connection and of the shared memory in which this
    process records its running call.
    """
    connection = Connection(int(sys.argv[1]))
    call_buffer = mmap.mmap(int(sys.argv[2]), CALL_BUFFER_BYTES)
    del sys.argv[1:]  # a user's module may parse `sys.argv` on import
    serve_calls(connection, call_buffer, lambda: deserialise(connection.recv_bytes()))


def serve_calls(
    connection: Connection, call_buffer: mmap.mmap, load: Callable[[], Any]
) -> NoReturn:
    """Answer method calls on `connection` until an empty message arrives, and then exit.

    `load` returns the type of the object whose methods are called, and the objects that messages
    refer to by index. `call_buffer` is shared memory from which the parent reads the running call.
    """
    exit_code = 1
    try:
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, signal.SIG_DFL)
        with import_from_source():
            _Server(connection).answer_calls(call_buffer, load)
        # Shut down as multiprocessing does, so that processes started by user code end too.
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        multiprocessing.util._run_finalizers()  # type: ignore[attr-defined]
        flush_files()
        exit_code = 0
    finally:
        _flush_output()
        os._exit(exit_code)  # a fork must not return into its parent's code


class _Server:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._codec = connection, MessageCodec(())
        self._lock = threading.RLock()  # a user's threads may report dependencies too
        self._items: list[Any] = []
        self._reported: set[Any] = set()

    def answer_calls(self, call_buffer: mmap.mmap, load: Callable[[], Any]) -> None:
        threading.Thread(target=self._send_batches, args=[os.getppid()], daemon=True).start()
        record_environment_reads()
        install_monitor(monitor := CallMonitor(call_buffer, self._report_dependency))
        try:
            target_type, shared_objects = load()
        except MtlsimError as error:
            self._connection.recv_bytes()
            self._send_message("error", error)
            return
        self._codec, target = MessageCodec(shared_objects), target_type(monitor)
        while request := self._connection.recv_bytes():
            self._reported.clear()
            try:
                method, arguments = self._codec.decode(request)
                reply = "result", self._collect_items(getattr(target, method)(*arguments))
            except BaseException as error:
                reply = "error", _make_portable(error)
            _flush_output()
            self._send_items()
            self._send_message(*reply)

    def _collect_items(self, result: Any) -> Any:
        """Return `result`. If it is an iterator, queue its items for sending and return None."""
        if not isinstance(result, Iterator):
            return result
        for item in result:
            with self._lock:
                self._items.append(item)
        return None

    def _send_batches(self, parent_pid: int) -> None:
        """Send the queued results periodically, and exit when the process `parent_pid` has ended.

        This runs in its own thread, so it continues while the main thread hangs in a user's code.
        """
        with suppress(OSError):
            while os.getppid() == parent_pid:
                time.sleep(_BATCH_SECONDS)
                self._send_items()
        os._exit(1)

    def _send_items(self) -> None:
        with self._lock:
            if self._items:
                self._send_message("items", self._items)
                self._items.clear()
                self._reported.clear()

    def _report_dependency(self, *dependency: Any) -> None:
        """Tell the parent that a user's code has read `dependency`, such as a file.

        The message is not queued, because the current call may be about to crash.
        """
        if dependency not in self._reported:
            self._reported.add(dependency)
            self._send_message("dependency", dependency)

    def _send_message(self, kind: str, value: Any) -> None:
        with self._lock:
            self._connection.send_bytes(self._codec.encode((kind, value)))


def _make_portable(error: BaseException) -> Exception:
    """Return an equivalent of `error` whose type the parent can always unpickle."""
    is_known = isinstance(error, MtlsimError | MemoryError) or type(error) is OSError
    portable = error if is_known else MtlsimError(f"{type(error).__name__}: {error}")
    assert isinstance(portable, Exception)
    portable.add_note("".join(traceback.format_exception(error)))
    return portable


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):  # the stream is None or closed
            stream.flush()


def flush_files() -> None:
    """Flush every open file, such as a user's log.

    Otherwise `os._exit` would discard buffered output, and a fork would write it twice.
    """
    file_types = io.TextIOWrapper, io.BufferedWriter
    # Find all file objects: every instance holds a reference to its type.
    for stream in gc.get_referrers(*file_types):
        if type(stream) in file_types:
            with suppress(OSError, ValueError):  # the stream is closed
                stream.flush()
