"""Recording the files, modules, libraries and environment variables that a user's code reads.

Python's audit events show what Python opens, but not what compiled code or a subprocess opens.
Those files, and any whose event is ambiguous, are recorded as hints: possible inputs, a change to
which makes the next run verify stored results instead of discarding them.
"""

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from mtlsim.user_code.dependencies import HINT_PREFIX, MISSING, WRITTEN, read_state
from mtlsim.user_code.fingerprint import is_in_library, is_user_module, select_packages

# These paths and environment variables are not recorded as dependencies. They describe the machine,
# so they differ between workers that give the same results.
_SYSTEM_DIRECTORIES = tuple(
    f"{directory}/"
    for directory in (
        *("/dev", "/etc", "/proc", "/sys", "/lib", "/lib64", "/System", "/Library"),
        *(f"{root}/{name}" for root in ("/usr", sys.prefix) for name in ("lib", "lib64", "share")),
    )
)
_MACHINE_VARIABLES = re.compile(
    r"(SLURM|PBS|LSB|SGE|DASK|SNAKEMAKE)_.*|.*_THREADS|.*_VISIBLE_DEVICES|"
    r"TMP|TEMP|TMPDIR|HOME|HOSTNAME|USER|PATH|PWD"
)
_WRITE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
_PATH_EVENTS = ("open", "ctypes.dlopen", "sqlite3.connect", "os.listdir", "os.scandir")
_EVENTS = frozenset((*_PATH_EVENTS, "os.mkdir", "os.rename", "subprocess.Popen", "import"))
# Stop reporting newly created files after this many, as user code may create one in every call.
_MAX_REPORTED_OUTPUTS = 20
# Subtracted from the start time, because file timestamps use a coarser clock and can lag behind it.
_TIMESTAMP_SLACK_NS = 20_000_000

_active_recorders: list[DependencyRecorder] = []  # a stack, as calls of user code can nest
_in_hook = threading.local()


class DependencyRecorder:
    """Records the dependencies of one piece of code, over all its calls in this process."""

    def __init__(
        self, report: Callable[[tuple[str, str]], None], thread_id: int | None = None
    ) -> None:
        """Call `report` with (dependency, hash or version) for each input that the code reads.

        Given `thread_id`, ignore the reads of other threads.
        """
        self._report, self._thread_id = report, thread_id
        self._initial_directory = Path.cwd()
        self._read_paths: set[Path] = set()
        self._written_paths: set[Path] = set()
        self._hints: set[str] = set()
        self._requested_modules: set[str] = set()
        self._start_time_ns = time.time_ns() - _TIMESTAMP_SLACK_NS
        self.copied_environment = False

    @contextmanager
    def record(self) -> Iterator[None]:
        """Attribute the audit events and imports within this context to this recorder."""
        _install_audit_hook()
        self.copied_environment, module_count = False, len(sys.modules)
        _active_recorders.append(self)
        try:
            yield
        finally:
            _active_recorders.remove(self)
            if self._requested_modules or len(sys.modules) > module_count:
                self._add_imports(list(sys.modules.items())[module_count:])

    def add_variable(self, name: str) -> None:
        """Record a read of the environment variable `name`."""
        # Copying `os.environ` reads every variable, used or not. After such a copy, record a read
        # only as a possible input, whose change does not by itself invalidate results.
        if not _MACHINE_VARIABLES.fullmatch(name):
            self._add_state(f"variable {name}", is_hint=self.copied_environment)

    def handle_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._thread_id not in (None, threading.get_ident()):
            return
        if event == "import":
            self._requested_modules.add(arguments[0].partition(".")[0])
        elif event == "subprocess.Popen":
            command = arguments[1] if isinstance(arguments[1], list | tuple) else [arguments[1]]
            words = (word for part in command for word in os.fsdecode(part).split())
            for path in (Path(word) for word in words if os.path.isfile(word)):  # noqa: PTH113
                self._add_input("file", path, is_hint=True)
        else:
            raw_path = arguments[1] if event == "os.rename" else arguments[0]
            if isinstance(raw_path, str | bytes | os.PathLike):  # skip file descriptors
                flags = arguments[2] if event == "open" else 0
                self._handle_path(event, Path(os.fsdecode(raw_path)), flags)

    def _handle_path(self, event: str, path: Path, flags: int) -> None:
        if event == "os.rename" or (event == "os.mkdir" and not path.exists()):
            self._add_output(path)
        elif event in ("os.listdir", "os.scandir"):
            # The working directory and the import path often gain unrelated files, so a listing of
            # one is only a hint (a possible input), which does not invalidate results.
            is_shared = _normalise_path(path) in map(_normalise_path, map(Path, ("", *sys.path)))
            self._add_input("directory", path, is_hint=is_shared)
        elif path.is_dir():  # `tempfile` opens its directory by name
            return
        elif flags & _WRITE_FLAGS:
            self._add_output(path)
        elif path.suffix in (".py", ".pyc"):
            is_cached = path.parent.name == "__pycache__"
            self._add_input("module", Path(source_from_cache(str(path))) if is_cached else path)
        else:
            may_write = bool(flags & os.O_RDWR) or event == "sqlite3.connect"
            self._add_input("file", path, is_hint=may_write)

    def _add_imports(self, modules: list[tuple[str, Any]]) -> None:
        for package in select_packages(name for name, _ in modules):
            self._add_state(f"package {package}")
        for _, module in modules:
            file = vars(module).get("__file__") if is_user_module(module) else None
            if file and not file.endswith(".py"):  # a compiled module raises no "open" event
                self._add_state(self._format_dependency("file", Path(file)))
        for name in self._requested_modules - sys.modules.keys() - sys.stdlib_module_names:
            self._report((f"{HINT_PREFIX}package {name}", MISSING))
        self._requested_modules.clear()

    def _add_input(self, kind: str, path: Path, is_hint: bool = False) -> None:
        absolute_path = _normalise_path(path)
        if self._is_ignored(absolute_path) or (kind != "module" and _is_importing()):
            return
        # A file changed since recording began may be the output of a subprocess or of compiled
        # code, so record it only as a hint (a possible input). If it is a real input, the next run
        # detects a change by recomputing a stored seed.
        is_recent = path.exists() and path.stat().st_ctime_ns > self._start_time_ns
        self._read_paths.add(absolute_path)
        self._add_state(self._format_dependency(kind, path), is_hint or is_recent)

    def _add_output(self, path: Path) -> None:
        absolute_path = _normalise_path(path)
        if self._is_ignored(absolute_path):
            return
        self._written_paths.add(absolute_path)
        self._report((self._format_dependency("directory", path.parent), WRITTEN))
        is_relevant = absolute_path in self._read_paths or path.exists()
        if is_relevant or len(self._written_paths) <= _MAX_REPORTED_OUTPUTS:
            for kind in ("file", "module", "directory"):
                self._report((self._format_dependency(kind, path), WRITTEN))

    def _is_ignored(self, path: Path) -> bool:
        name = str(path)
        if name.startswith(_SYSTEM_DIRECTORIES) and not name.startswith("/dev/shm/"):
            return True
        return is_in_library(name) or not self._written_paths.isdisjoint([path, *path.parents])

    def _format_dependency(self, kind: str, path: Path) -> str:
        """Return the dependency name "<kind> <path>", such as "file data/prior.csv".

        A relative `path` stays relative, as workers may have different working directories, unless
        the user's code has changed directory.
        """
        is_portable = not path.is_absolute() and Path.cwd() == self._initial_directory
        return f"{kind} {os.path.normpath(path) if is_portable else _normalise_path(path)}"

    def _add_state(self, dependency: str, is_hint: bool = False) -> None:
        if not is_hint:
            self._report((dependency, read_state(dependency)))
        elif dependency not in self._hints:
            # Report a possible input only on its first read. It may in fact be a file that the code
            # writes, whose hash would differ in every call.
            self._hints.add(dependency)
            self._report((HINT_PREFIX + dependency, read_state(HINT_PREFIX + dependency)))


def _normalise_path(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))


def _is_importing() -> bool:
    """Return whether the import system, or a library being imported, caused the current event."""
    frame = sys._getframe().f_back
    while frame:
        file = frame.f_code.co_filename
        if file.startswith("<frozen importlib._bootstrap"):
            return True
        if _is_user_file(file):
            return False
        frame = frame.f_back
    return False


def _is_user_file(file: str) -> bool:
    return not (file.startswith("<frozen") or is_in_library(file))


def _handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _EVENTS and _active_recorders and not getattr(_in_hook, "is_set", False):
        # Prevent recursion: the handler hashes files, which raises further "open" events.
        _in_hook.is_set = True
        try:
            _active_recorders[-1].handle_event(event, arguments)
        except OSError, ValueError:
            # Ignore an invalid path here. The user's own call will raise the error.
            pass
        finally:
            _in_hook.is_set = False


@cache
def _install_audit_hook() -> None:
    """Install the audit hook. It cannot be removed, so only a study with user code calls this."""
    sys.addaudithook(_handle_audit_event)


def record_environment_reads() -> None:
    """Record the environment variables that user code reads, for which there is no audit event.

    This changes the class of `os.environ` permanently, so it is for worker processes only.
    """

    class RecordingEnvironment(type(os.environ)):  # type: ignore[misc]
        def __getitem__(self, name: str) -> str:
            frame = sys._getframe(1)
            while frame.f_back and frame.f_code.co_filename.startswith("<frozen"):
                frame = frame.f_back  # skip the frames of `get` and `getenv`
            if _active_recorders and _is_user_file(frame.f_code.co_filename):
                _active_recorders[-1].add_variable(name)
            return super().__getitem__(name)

        def __iter__(self) -> Iterator[str]:
            if _active_recorders:
                _active_recorders[-1].copied_environment = True
            return super().__iter__()

    os.environ.__class__ = RecordingEnvironment
