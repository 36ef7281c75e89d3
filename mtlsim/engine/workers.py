"""Workers that run a user's code in a child process, and survive its exit, crash or hang."""

import signal
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from mtlsim.core.errors import MtlsimError
from mtlsim.core.terminal import STILL_RUNNING_PREFIX
from mtlsim.engine.computation import WorkRequest
from mtlsim.engine.probes import ProbeResult, run_probe
from mtlsim.engine.processes import CallProgress, ChildProcess, ProcessDiedError, is_single_threaded
from mtlsim.engine.steps import StepCursor, StepOutcome, iter_outcomes
from mtlsim.measures.learners import LearnerFit
from mtlsim.measures.trial import SettingContext
from mtlsim.study.revisions import TrackedCode
from mtlsim.user_code.call_monitor import Call, CallMonitor, Crash, KilledError, begin_step
from mtlsim.user_code.dependencies import DependencyStates, read_state
from mtlsim.user_code.fingerprint import ReferenceGraph

# Dependencies are recorded under a tag that identifies the code that read them. This tag is for
# everything that any code in the process has read.
ANY_TAG = "*"
# When a call of a user's code takes longer, print a notice and save the results so far.
NOTICE_SECONDS = 5.0
_EXTERNAL_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class SettingContextLoader(NamedTuple):
    """A picklable function that loads a `SettingContext`, with a key for caching its result."""

    key: Hashable  # equal for loaders of equal contexts
    load: Callable[[], SettingContext]


class CodeIdentity(NamedTuple):
    """The hashes and package versions by which two processes compare a `TrackedCode`."""

    fingerprint: str
    module_digests: list[tuple[str, str]]  # see `ReferenceGraph.list_module_digests`
    package_states: DependencyStates


def compute_code_identity(code: TrackedCode) -> CodeIdentity:
    """Return the hashes and package versions that `code` has in this process."""
    references = ReferenceGraph(code.values)
    packages = [dependency for dependency, _ in code.states if dependency.startswith("package ")]
    return CodeIdentity(
        references.compute_fingerprint(),
        references.list_module_digests(),
        frozenset((package, read_state(package)) for package in packages),
    )


def print_notice(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


class WorkerSession:
    """The object in a worker's child process. `Worker` calls its methods by name."""

    def __init__(self, monitor: CallMonitor) -> None:
        self._monitor = monitor

    def open_request(
        self,
        load: Callable[[], SettingContext] | None,
        request: WorkRequest,
        crashes: dict[str, Crash],
    ) -> None:
        """Make `request` the one that later method calls compute, and call `load` for its data.

        If `load` is None, keep the previous data. `crashes` identifies the calls of a user's code
        that ended an earlier process: each raises an exception instead of running again.
        """
        self._monitor.crashes, self._request = crashes, request
        if load:
            begin_step("load", request.setting_label)
            self._context = load()

    def iter_outcomes(self, cursor: StepCursor) -> Iterator[tuple[StepOutcome, StepCursor]]:
        """Compute the request given to `open_request`, starting at the position `cursor`.

        Yield the outcome of each step (a batch of seeds, or some measures of one seed) with a copy
        of the cursor, from which a new process can resume after a crash.
        """
        for outcome in iter_outcomes(self._context, self._request, cursor):
            failure_counts = cursor.consecutive_failure_counts.copy()
            yield outcome, replace(cursor, consecutive_failure_counts=failure_counts)

    def probe_measure(self, repeat_seconds: float) -> ProbeResult:
        # Import a learner's module before the timing starts. One timing stands for every point of
        # its grid, and importing scikit-learn takes as long as hundreds of small fits.
        (measure,) = self._request.measure_keys
        if isinstance(measure, LearnerFit):
            with suppress(MtlsimError):  # `run_probe` raises it again, and reports it
                measure.learner.code.load_cached()
        return run_probe(self._context, self._request, repeat_seconds)

    def identify_code(self, code: TrackedCode) -> CodeIdentity:
        return compute_code_identity(code)


class Worker:
    """A supervisor of one child process, which it starts on demand and again after a crash."""

    def __init__(self, pool: WorkerPool, use_fork: bool) -> None:
        # The keys of the user code whose reference results this worker has reproduced.
        self.checked_keys: set[str] = set()
        self._pool, self._use_fork = pool, use_fork
        self._process: ChildProcess | None = None
        self._context_key: Hashable = None
        self._states: dict[str, set[tuple[str, str]]] = defaultdict(set)
        self._process_states: set[tuple[str, str]] = set()
        self._notice_seconds = NOTICE_SECONDS

    def notify(self, message: str) -> None:
        self._pool.notify(message)

    def start_process(self) -> ChildProcess:
        if self._pool.is_closing:
            raise MtlsimError("Cannot start a worker process: the run was interrupted.")
        if self._process is None:
            self._process = ChildProcess(
                WorkerSession, self._pool.shared_objects, self._use_fork, self._record_dependency
            )
        return self._process

    def stop_process(self) -> None:
        process, self._process, self._context_key = self._process, None, None
        if process:
            process.close()

    def kill_process(self) -> None:
        """Kill the child process. Another thread may be waiting for it."""
        if process := self._process:
            process.kill_process_tree()

    def pop_dependency_states(self) -> dict[str, set[tuple[str, str]]]:
        """Return and clear the record of the files, packages and variables that user code read.

        It maps an identifier of the reading code to (dependency, hash or version) tuples. `ANY_TAG`
        maps to everything that the process has ever read, since a cache can pass one piece of
        code's input on to another.
        """
        states, self._states = self._states, defaultdict(set)
        return states | {ANY_TAG: set(self._process_states)}

    def iter_outcomes(
        self, loader: SettingContextLoader, request: WorkRequest
    ) -> Iterator[StepOutcome | None]:
        """Compute `request` in the child process, and yield the outcome of each step.

        A step is a batch of seeds, or some measures of one seed. While a call of the user's code
        runs for over `NOTICE_SECONDS`, yield None, which tells the caller to save the results so
        far.
        """
        return self._invoke_method(_Invocation(loader, request, "iter_outcomes", StepCursor()))

    def probe_measure(
        self,
        loader: SettingContextLoader,
        request: WorkRequest,
        repeat_seconds: float = 0,
        timeout_seconds: float | None = None,
    ) -> ProbeResult:
        """Call `run_probe` in the child process. Raise TimeoutError after `timeout_seconds`."""
        deadline = time.monotonic() + timeout_seconds if timeout_seconds else None
        invocation = _Invocation(
            loader, request, "probe_measure", repeat_seconds, deadline, timeout_seconds
        )
        return _exhaust_generator(self._invoke_method(invocation))

    def identify_code(self, code: TrackedCode) -> CodeIdentity:
        """Return the hashes and package versions that `code` has in the child process."""
        try:
            return _exhaust_generator(self.start_process().call_method("identify_code", code))
        except ProcessDiedError as error:
            self.stop_process()
            cause = _describe_exit(error.exit_code).cause
            raise MtlsimError(f"A worker process {cause} while loading {code.title}.") from None

    def _record_dependency(self, tag: str, dependency_state: tuple[str, str]) -> None:
        self._states[tag].add(dependency_state)
        self._process_states.add(dependency_state)

    def _invoke_method(self, invocation: _Invocation) -> Generator[StepOutcome | None, None, Any]:
        """Run `invocation` in the child process, yield its outcomes and return its result.

        If a call of the user's code crashes or times out, resume in a new process, in which that
        call raises an exception instead of running.
        """
        loader, request, crashes = invocation.loader, invocation.request, invocation.crashes
        while True:
            try:
                process = self.start_process()
                load = None if self._context_key == loader.key else loader.load
                self._context_key = None
                progress = process.call_method("open_request", load, request, crashes)
                yield from self._supervise_call(invocation, progress)
                self._context_key = loader.key
                progress = process.call_method(invocation.method_name, invocation.argument)
                return (yield from self._supervise_call(invocation, progress))
            except ProcessDiedError as error:
                self.stop_process()
                crash = _describe_exit(error.exit_code)
                if error.call is None:
                    raise MtlsimError(
                        f"A worker process {crash.cause} at {request.setting_label}."
                    ) from None
                crashes[error.call.identifier] = crash
            except _CallTimeoutError as error:
                self.stop_process()
                cause = f"ran for longer than timeout_seconds = {self._pool.timeout_seconds:g}"
                crashes[error.call.identifier] = Crash(cause)

    def _supervise_call(
        self, invocation: _Invocation, progress: Generator[CallProgress, None, Any]
    ) -> Generator[StepOutcome | None, None, Any]:
        """Yield the outcomes in `progress` and return its result, while enforcing timeouts."""
        while True:
            try:
                items, call = next(progress)
            except StopIteration as stop:
                return stop.value
            for outcome, cursor in items:
                invocation.argument = cursor  # so that a new process resumes after this outcome
                yield outcome
            if invocation.deadline and time.monotonic() > invocation.deadline:
                raise TimeoutError(
                    f"{invocation.method_name} at {invocation.request.setting_label} did not "
                    f"finish within timeout_seconds={invocation.timeout_seconds:g}."
                )
            if call is None:
                continue
            seconds = time.monotonic() - call.start_time
            if self._pool.timeout_seconds and seconds > self._pool.timeout_seconds:
                raise _CallTimeoutError(call)
            if seconds > self._notice_seconds and not invocation.deadline:
                self.notify(f"{STILL_RUNNING_PREFIX}{call.description}, for {seconds:.0f} s.")
                self._notice_seconds = 2 * seconds  # so that not every slow call is reported
            if seconds > NOTICE_SECONDS:
                yield None


@dataclass
class _Invocation:
    """A call of a `WorkerSession` method, with the state that resumes it after a crash."""

    loader: SettingContextLoader
    request: WorkRequest
    method_name: str  # of `WorkerSession`
    argument: Any
    deadline: float | None = None
    timeout_seconds: float | None = None  # from the start of the call to `deadline`
    crashes: dict[str, Crash] = field(default_factory=dict)  # by call identifier


class _CallTimeoutError(Exception):
    def __init__(self, call: Call) -> None:
        self.call = call


def _describe_exit(exit_code: int) -> Crash:
    if exit_code >= 0:
        return Crash(f"ended its process with exit status {exit_code}")
    name = f"signal {-exit_code} ({signal.strsignal(-exit_code)})"
    if -exit_code in _EXTERNAL_SIGNALS:
        return Crash(f"was killed by {name}, as happens when memory runs out", KilledError)
    return Crash(f"crashed with {name}")


def _exhaust_generator(generator: Generator[Any, None, Any]) -> Any:
    """Run `generator` to its end, and return its return value."""
    try:
        while True:
            next(generator)
    except StopIteration as stop:
        return stop.value


class WorkerPool:
    """The workers of one run. No later run reuses them, as their imports and caches go stale."""

    def __init__(
        self,
        shared_objects: Sequence[Any],
        timeout_seconds: float | None,
        notify: Callable[[str], None] = print_notice,
    ) -> None:
        """Give workers the user's code in `shared_objects`. `timeout_seconds` limits each call."""
        self.shared_objects = shared_objects
        self.timeout_seconds = timeout_seconds
        self.notify = notify
        self.use_fork = is_single_threaded()  # a fork saves about a second of imports
        self.is_closing = False
        self._idle_workers: list[Worker] = []
        self._busy_workers: set[Worker] = set()
        self._lock = threading.Lock()

    def start_workers(self, worker_count: int) -> None:
        """Start the processes of at least `worker_count` idle workers now.

        Call this before starting threads: a fork would inherit any lock that another thread holds.
        """
        self._idle_workers[:0] = [
            Worker(self, self.use_fork) for _ in range(worker_count - len(self._idle_workers))
        ]
        for worker in self._idle_workers:
            worker.start_process()

    @contextmanager
    def acquire_worker(self) -> Iterator[Worker]:
        """Lend an idle or new worker. If the block raises, kill the worker's process."""
        with self._lock:
            worker = self._idle_workers.pop() if self._idle_workers else Worker(self, self.use_fork)
            self._busy_workers.add(worker)
        try:
            yield worker
        except BaseException:
            worker.kill_process()  # it may be in the middle of a call
            worker.stop_process()
            raise
        finally:
            with self._lock:
                self._busy_workers.remove(worker)
                self._idle_workers.append(worker)

    def stop_idle_workers(self) -> None:
        with self._lock:
            workers, self._idle_workers = self._idle_workers, []
        for worker in workers:
            worker.stop_process()

    def close(self) -> None:
        """End every process. The pool starts new ones if it is used again."""
        self.is_closing = True
        # A worker is still busy here only if the thread that used it was interrupted.
        while busy_workers := list(self._busy_workers):
            for worker in busy_workers:
                worker.kill_process()
            time.sleep(0.01)
        self.stop_idle_workers()
        self.is_closing = False
