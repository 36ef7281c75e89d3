"""Checking and saving what a user's code read, before any of its results are saved."""

from collections.abc import Collection, Mapping
from pathlib import Path

from mtlsim.core.errors import MtlsimError
from mtlsim.engine.workers import ANY_TAG
from mtlsim.study import Study
from mtlsim.study.revisions import (
    DEPENDENCIES_DIRECTORY,
    Revision,
    RunCoverage,
    TrackedCode,
    format_dependencies,
    read_records,
)
from mtlsim.user_code.dependencies import (
    HINT_PREFIX,
    WRITTEN,
    DependencyStates,
    find_changed_dependencies,
    hash_environment,
    read_state,
    relativise_paths,
    select_inputs,
)

type StatesByTag = Mapping[str, Collection[tuple[str, str]]]


class DependencyLog:
    """Records the files, packages and variables that a user's code reads, and rejects changes.

    Each job that saves results has a copy, with the states (hashes or versions) that it expects.
    """

    def __init__(self, study: Study, preflight_states: StatesByTag) -> None:
        self._directory = (study.output_directory / DEPENDENCIES_DIRECTORY).absolute()
        self._roots = [Path.cwd(), study.study_directory]
        self._environment = hash_environment()
        self._revisions = {revision.code.key: revision for revision in study.revisions}
        self._coverages = {
            key: get_coverage(study, revision.code) for key, revision in self._revisions.items()
        }
        self._expected_states = {
            key: revision.states
            | revision.code.states
            | self._select_states(revision, preflight_states)
            for key, revision in self._revisions.items()
        }
        # The files whose hashes are in a cache key, because the code's arguments name them. Omit
        # any that changed during the preflight calls: it is an output, such as a log.
        self._keyed_states = {
            key: frozenset(
                (dependency, state)
                for dependency, state in revision.code.keyed_states
                if state == read_state(dependency)
            )
            for key, revision in self._revisions.items()
        }
        self._saved_states: dict[str, DependencyStates] = {}

    def record_dependencies(self, code_keys: Collection[str], states: StatesByTag) -> None:
        """Save the files, packages and variables that the user's code with `code_keys` has read.

        `states` is a worker's report: it maps an identifier of the calling code to (dependency,
        hash or version) tuples. Raise MtlsimError if a dependency has changed since the run began.
        """
        for key in code_keys:
            revision, expected = self._revisions[key], self._expected_states[key]
            reported, keyed = self._select_states(revision, states), self._keyed_states[key]
            names = {name.removeprefix(HINT_PREFIX) for name, _ in reported}
            relevant = {
                (name, state) for name, state in expected if name in names or state == WRITTEN
            }
            self._require_unchanged(revision, reported | relevant | keyed)
            self._expected_states[key] = current = expected | reported
            if current != self._saved_states.get(key):
                unsaved = current - self._saved_states.get(key, revision.states) - keyed
                revision.save_record(self._directory, unsaved, self._coverages[key])
                self._saved_states[key] = current
                # Compare with the hashes that all jobs have recorded, since another job may have
                # read a different version of the same file.
                recorded, _ = read_records(self._directory, revision.code, revision.identifier)
                self._require_unchanged(revision, recorded | current)

    def _select_states(self, revision: Revision, states: StatesByTag) -> DependencyStates:
        """Return the (dependency, hash or version) tuples in `states` that `revision.code` read.

        Dependencies that other code in the same process read are included too, because a shared
        cache may have passed their content on. `HINT_PREFIX` marks their names as possible inputs.
        """
        code = revision.code
        selected_states = {entry for tag in code.tags for entry in states.get(tag, ())}
        other_inputs = select_inputs(frozenset(states.get(ANY_TAG, ()))) - selected_states
        selected_states |= {(HINT_PREFIX + name, state) for name, state in other_inputs}
        # Omit the code's own source files, which a compiler such as numba reads. Their bytecode is
        # already hashed into the cache key.
        keyed_modules = relativise_paths(
            ((f"module {file}", "") for file in code.source_files), self._roots
        )
        return frozenset(
            (name, state)
            for name, state in relativise_paths(selected_states, self._roots)
            if (name.removeprefix(HINT_PREFIX), "") not in keyed_modules
        )

    def _require_unchanged(self, revision: Revision, states: DependencyStates) -> None:
        if changed := find_changed_dependencies(states, self._environment):
            raise MtlsimError(
                f"{revision.code.title} depends on {format_dependencies(changed)}, which changed "
                "after this run started, or differs on a worker. No result from another copy "
                "was saved. Make every copy the same, and run the study again."
            )


def get_coverage(study: Study, code: TrackedCode) -> RunCoverage:
    """Return the keys of the settings and measures for which `study` calls `code`."""
    settings = [study.settings[index] for index in code.setting_indices] or study.settings
    setting_keys = frozenset(setting.key for setting in settings)
    return RunCoverage(setting_keys, frozenset(measure.key for measure in code.measures))
