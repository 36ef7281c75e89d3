"""Checking that a worker runs a user's code as the coordinator (the planning process) does."""

import socket
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mtlsim.core.errors import MtlsimError
from mtlsim.engine.computation import Failure, WorkRequest
from mtlsim.engine.dependency_log import StatesByTag
from mtlsim.engine.probes import ProbeResult, are_results_equal
from mtlsim.engine.shard_builder import ShardUpdate, serialise_outcomes
from mtlsim.engine.workers import (
    CodeIdentity,
    SettingContextLoader,
    Worker,
    WorkerPool,
    print_notice,
)
from mtlsim.study.revisions import TrackedCode

# A worker on the host that planned the run has the same files, so it does not recompute a reference
# result that takes longer than this.
_MAX_LOCAL_CHECK_SECONDS = 1


class ReferenceResult(NamedTuple):
    """A result computed while planning, which workers must reproduce, with its inputs."""

    loader: SettingContextLoader
    request: WorkRequest
    probe: ProbeResult


class DependencyReport(NamedTuple):
    """The files, packages and variables that a user's code read in a worker, with their hashes.

    The worker sends this before the results that depend on them.
    """

    code_keys: tuple[str, ...]
    states: StatesByTag


@dataclass(frozen=True)
class WorkerCheck:
    """A study's user code, with the reference values that a worker must reproduce."""

    codes: dict[str, TrackedCode]  # all three dicts are by `TrackedCode.key`
    references: dict[str, ReferenceResult]
    # The expected hashes and package versions, for code that has the same ones after pickling.
    identities: dict[str, CodeIdentity]
    # The objects that contain the user's code. A worker receives them only once.
    shared_objects: Sequence[Any]
    timeout_seconds: float | None
    hostname: str = field(default_factory=socket.gethostname)
    identifier: str = field(default_factory=lambda: uuid.uuid4().hex)

    def create_pool(self, notify: Callable[[str], None] = print_notice) -> WorkerPool:
        return WorkerPool(self.shared_objects, self.timeout_seconds, notify)

    def check_and_compute_shards(
        self,
        worker: Worker,
        loader: SettingContextLoader,
        request: WorkRequest,
        code_keys: tuple[str, ...],
    ) -> Iterator[DependencyReport | ShardUpdate | Failure]:
        """Compute `request` in `worker`, and yield its shards, failures and dependency reports.

        First check, once per worker, that it reproduces the results of the user code with
        `code_keys`.
        """
        for key in code_keys:
            if key not in worker.checked_keys:
                self._check_code(worker, self.codes[key])
                worker.checked_keys.add(key)
        for item in serialise_outcomes(request, worker.iter_outcomes(loader, request)):
            yield DependencyReport(code_keys, worker.pop_dependency_states())
            yield item

    def _check_code(self, worker: Worker, code: TrackedCode) -> None:
        """Raise MtlsimError unless `worker` runs `code` as the process that planned the run does.

        The package versions, the hash of the code and one recomputed result must all match.
        """
        identity = worker.identify_code(code)
        if changed_packages := identity.package_states - code.states:
            package, state = min(changed_packages)
            expected_state = dict(code.states)[package]
            raise _make_mismatch_error(code, f"its {package} is {state}, and not {expected_state}")
        expected_identity = self.identities.get(code.key, identity)
        if identity.fingerprint != expected_identity.fingerprint:
            raise _make_mismatch_error(code, _describe_changed_module(expected_identity, identity))
        if (reference := self.references.get(code.key)) is None:
            return
        is_local = socket.gethostname() == self.hostname
        if is_local and reference.probe.seconds > _MAX_LOCAL_CHECK_SECONDS:
            return
        probe = worker.probe_measure(reference.loader, reference.request)
        if are_results_equal(reference.probe.result, probe.result):
            return
        if not is_reproducible(worker, ReferenceResult(reference.loader, reference.request, probe)):
            worker.notify(describe_nondeterminism(code, reference.request))
            return
        if probe.failure:
            raise _make_mismatch_error(code, probe.failure.message)
        location = format_location(reference.request)
        raise _make_mismatch_error(code, f"{location} gives another result there")


def is_reproducible(worker: Worker, reference: ReferenceResult) -> bool:
    """Return whether `worker` reproduces `reference`, in its current process and in a new one."""
    loader, request, probe = reference
    if not are_results_equal(probe.result, worker.probe_measure(loader, request).result):
        return False
    worker.stop_process()
    return are_results_equal(probe.result, worker.probe_measure(loader, request).result)


def format_location(request: WorkRequest) -> str:
    return f"seed {request.subgrid.seeds[0]} at {request.setting_label}"


def describe_nondeterminism(code: TrackedCode, request: WorkRequest) -> str:
    return (
        f"Warning: {code.title} is not reproducible: two calls on {format_location(request)} "
        "gave different results. Its stored results are reused without being compared. Draw "
        "random numbers from `rng`, and keep no state between calls."
    )


def _describe_changed_module(expected: CodeIdentity, actual: CodeIdentity) -> str:
    """Return a clause that names the first module in which `actual` differs from `expected`."""
    actual_digests = set(actual.module_digests)
    for module_name, digest in expected.module_digests:
        if (module_name, digest) not in actual_digests:
            return f"module {module_name!r}, or a value that it imports, is different there"
    return "an argument or attribute of the code is different there"


def _make_mismatch_error(code: TrackedCode, cause: str) -> MtlsimError:
    return MtlsimError(
        f"A worker on {socket.gethostname()} does not run {code.title} as the coordinator does: "
        f"{cause.rstrip('.')}. Give every worker the same packages, files and environment "
        "variables, and run the study again."
    )
