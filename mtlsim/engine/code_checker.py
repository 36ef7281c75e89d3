"""Probing a study's code: computing one measure at one seed, before the run.

The coordinator (the process that plans the run) does this. Workers must reproduce its results.
"""

import time
from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress
from typing import Self

from threadpoolctl import threadpool_limits

from mtlsim.core.errors import MtlsimError
from mtlsim.data.setting import Setting
from mtlsim.engine.computation import WorkRequest
from mtlsim.engine.dependency_log import DependencyLog
from mtlsim.engine.execution_config import ExecutionConfig, list_shared_objects
from mtlsim.engine.probes import ProbeResult, are_results_equal, run_probe
from mtlsim.engine.work_units import WorkUnit
from mtlsim.engine.worker_checks import (
    ReferenceResult,
    WorkerCheck,
    describe_nondeterminism,
    is_reproducible,
)
from mtlsim.engine.workers import CodeIdentity, SettingContextLoader, Worker, WorkerPool
from mtlsim.measures import Measure
from mtlsim.measures.subgrid import Subgrid
from mtlsim.measures.trial import SettingContext
from mtlsim.study import Study
from mtlsim.study.revisions import TrackedCode
from mtlsim.user_code.fingerprint import ReferenceGraph, compute_fingerprint
from mtlsim.user_code.serialisation import register_module_by_value


class CodeChecker:
    """Makes test calls of a user's code, each at one seed, and owns the worker processes.

    A study without user code starts no process. Workers are normally new interpreters. They are
    forks of this process if the code in memory differs from what a new interpreter would import, as
    after an assignment in a notebook.
    """

    def __init__(self, study: Study, compare_with_memory: bool = False) -> None:
        """Set `compare_with_memory` if the user's script may have modified its code in memory.

        The first test call of each piece of code is then repeated in a fork of this process, to
        detect whether a new interpreter gives a different result.
        """
        self.pool = WorkerPool(list_shared_objects(study), study.file.timeout_seconds)
        self.references: dict[str, ReferenceResult] = {}
        self._compare_with_memory = compare_with_memory
        self._config = ExecutionConfig.from_study(study)
        self._codes = {revision.code.key: revision.code for revision in study.revisions}
        self._measures = {key: frozenset(code.measures) for key, code in self._codes.items()}
        self._identities: dict[str, CodeIdentity] = {}
        self._identified_keys: set[str] = set()
        self._compared_keys: set[str] = set()
        self._nondeterministic_keys: set[str] = set()
        self._states: dict[str, set[tuple[str, str]]] = defaultdict(set)
        self._probes: dict[Hashable, ProbeResult] = {}
        self._contexts: dict[Hashable, SettingContext] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.pool.close()
        self._contexts.clear()

    def create_config(self, study: Study) -> ExecutionConfig:
        """Return a config whose workers must first reproduce the results computed here so far."""
        references = dict(self.references)
        check = WorkerCheck(
            self._codes,
            references,
            self._identities,
            self.pool.shared_objects,
            self.pool.timeout_seconds,
        )
        return ExecutionConfig.from_study(study, check, DependencyLog(study, self._states))

    def probe_measure(
        self, setting: Setting, subgrid: Subgrid, measure: Measure, repeat_seconds: float = 0
    ) -> ProbeResult:
        """Compute `measure` in `subgrid`, which has one seed, and return its results and time.

        It is computed twice if it takes less than `repeat_seconds`. User code runs in a worker.
        """
        cache_key = setting.base_key or setting.key, subgrid, measure
        cached = self._probes.get(cache_key)
        if cached and (len(cached.results) != 1 or cached.seconds >= repeat_seconds):
            return cached
        work_unit, loader, request = self._prepare_probe(setting, subgrid, measure)
        if not (code_keys := self._config.select_code_keys(work_unit)):
            with threadpool_limits(1):
                if loader.key not in self._contexts:
                    self._contexts[loader.key] = loader.load()
                return run_probe(self._contexts[loader.key], request, repeat_seconds)
        for key in code_keys:
            self._identify_code(self._codes[key])
        probe = self._probes[cache_key] = self._probe_code(
            code_keys, loader, request, repeat_seconds
        )
        for code in (self._codes[key] for key in code_keys if measure in self._measures[key]):
            self._add_reference(code, ReferenceResult(loader, request, probe))
        return probe

    def is_reproducible(
        self, code: TrackedCode, setting: Setting, subgrid: Subgrid, measure: Measure
    ) -> bool:
        """Return whether repeated calls of `code` give equal results, and print a warning if not.

        Each call computes `measure` at `setting` and the single seed of `subgrid`.
        """
        if code.key not in self._nondeterministic_keys:
            _, loader, request = self._prepare_probe(setting, subgrid, measure)
            probe = self.probe_measure(setting, subgrid, measure)
            with self.pool.acquire_worker() as worker:
                if not is_reproducible(worker, ReferenceResult(loader, request, probe)):
                    self._mark_nondeterministic(code, request)
        return code.key not in self._nondeterministic_keys

    def _prepare_probe(
        self, setting: Setting, subgrid: Subgrid, measure: Measure
    ) -> tuple[WorkUnit, SettingContextLoader, WorkRequest]:
        work_unit = WorkUnit(setting, subgrid, (measure,))
        return (
            work_unit,
            self._config.get_context_loader(work_unit),
            WorkRequest.from_work_unit(work_unit, self._config.measure_keys, {}),
        )

    def _identify_code(self, code: TrackedCode) -> None:
        """Record the hashes and package versions that `code` has in a new interpreter.

        If `code` cannot be pickled, or has other hashes or versions after unpickling, make all
        workers forks of this process instead.
        """
        if self.pool.use_fork or code.key in self._identified_keys:
            return
        self._identified_keys.add(code.key)
        with suppress(MtlsimError), self.pool.acquire_worker() as worker:
            identity = worker.identify_code(code)
            is_unchanged = identity.fingerprint == compute_fingerprint(code.values)
            if is_unchanged and identity.package_states <= code.states:
                self._identities[code.key] = identity
        if code.key not in self._identities:
            self._switch_to_fork()

    def _switch_to_fork(self) -> None:
        self.pool.stop_idle_workers()
        self.pool.use_fork = True
        self._identities.clear()
        # A worker on another host cannot be a fork, so pickle the user's modules by value: it then
        # gets them as they are in this process's memory.
        references = ReferenceGraph([code.values for code in self._codes.values()])
        for module in references.find_user_modules():
            register_module_by_value(module)

    def _probe_code(
        self,
        code_keys: tuple[str, ...],
        loader: SettingContextLoader,
        request: WorkRequest,
        repeat_seconds: float,
    ) -> ProbeResult:
        """Compute the one measure and seed of `request` in a worker process.

        Under `compare_with_memory`, repeat it in a fork of this process. If deterministic code
        gives another result there, make all workers forks and compute it again.
        """
        start_time = time.monotonic()
        with self.pool.acquire_worker() as worker:
            probe = worker.probe_measure(loader, request, repeat_seconds)
            # This worker produces the reference result, so it needs no check against it.
            worker.checked_keys.update(code_keys)
            for tag, states in worker.pop_dependency_states().items():
                self._states[tag] |= states
            must_compare = self._compare_with_memory and not self.pool.use_fork
            if not must_compare or self._compared_keys.issuperset(code_keys):
                return probe
            self._compared_keys.update(code_keys)
            expected = self._probe_in_fork(loader, request, time.monotonic() - start_time)
            if expected is None or are_results_equal(expected.result, probe.result):
                return probe
            if not is_reproducible(worker, ReferenceResult(loader, request, probe)):
                return probe._replace(results=probe.results + expected.results)
        self._switch_to_fork()
        return self._probe_code(code_keys, loader, request, repeat_seconds)

    def _probe_in_fork(
        self, loader: SettingContextLoader, request: WorkRequest, expected_seconds: float
    ) -> ProbeResult | None:
        """Compute `request` in a fork of this process, and return its results and duration.

        Return None if the fork fails or hangs, as code that uses a GPU library does.
        """
        fork = Worker(self.pool, use_fork=True)
        try:
            probe = fork.probe_measure(loader, request, timeout_seconds=2 + 3 * expected_seconds)
        except MtlsimError, OSError:
            fork.kill_process()
            return None
        finally:
            fork.stop_process()
        return probe if probe.results else None

    def _add_reference(self, code: TrackedCode, reference: ReferenceResult) -> None:
        """Store `reference` as the result of `code` that workers must reproduce.

        Keep the previous reference instead if it is faster to compute, as every worker recomputes
        it.
        """
        if not reference.probe.is_repeatable:
            self._mark_nondeterministic(code, reference.request)
        if reference.probe.results and code.key not in self._nondeterministic_keys:
            candidates = reference, self.references.get(code.key, reference)
            self.references[code.key] = min(candidates, key=lambda item: item.probe.seconds)

    def _mark_nondeterministic(self, code: TrackedCode, request: WorkRequest) -> None:
        if code.key not in self._nondeterministic_keys:
            self._nondeterministic_keys.add(code.key)
            self.references.pop(code.key, None)
            self.pool.notify(describe_nondeterminism(code, request))
