"""Revisions of a user's code: one for each state of the inputs that its cache key does not cover.

The identifier of the revision is part of its results' keys, so two revisions never mix. Before a
job saves a shard, it saves a record of what the code read, in results/<name>/dependencies/. Records
are immutable and named by their content, so jobs need no lock.
"""

import json
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from mtlsim.core.files import write_atomically
from mtlsim.core.hashing import hash_json
from mtlsim.measures import Measure
from mtlsim.user_code.dependencies import (
    DependencyStates,
    describe_dependency,
    find_changed_dependencies,
    read_state,
    select_hints,
)

DEPENDENCIES_DIRECTORY = "dependencies"
_MAX_NAMES_SHOWN = 3


@dataclass(frozen=True)
class TrackedCode:
    """A piece of user code whose dependencies are tracked, to detect when its results are stale.

    It is a learner with its fixed arguments, a metric, a measure or a data function.
    """

    key: str
    title: str = field(compare=False)
    # The measures that this code computes. Recomputing some of their stored results checks that the
    # code still gives the same values.
    measures: tuple[Measure, ...] = field(compare=False)
    # Workers label each file or package that user code reads with a tag. These are the tags of this
    # code: its measures' cache keys, or the code's hash.
    tags: tuple[str, ...] = field(compare=False)
    # The code object and its arguments, which must reach a worker unchanged by pickling.
    values: tuple[Any, ...] = field(compare=False)
    # (dependency, version or hash) for each package that the code references, and for each file
    # that was read while the code was imported.
    states: DependencyStates = field(compare=False)
    # (file, hash) for each path among the code's arguments. The cache key has these hashes too.
    keyed_states: DependencyStates = field(compare=False)
    # The source files of the user's modules, whose code is already hashed into the cache key.
    source_files: frozenset[Path] = field(compare=False)
    # Paths and globs guessed from the strings in the code, which may or may not be inputs.
    path_hints: frozenset[str] = field(compare=False)
    # For a data function, the indices of the settings that use it. Empty for other code.
    setting_indices: tuple[int, ...] = field(default=(), compare=False)


class RunCoverage(NamedTuple):
    """The cache keys of the settings and measures for which one run used a piece of user code."""

    setting_keys: frozenset[str]
    measure_keys: frozenset[str]


class VerificationRecord(NamedTuple):
    """The inputs of user code when its stored results were last checked by recomputation.

    `states` maps each possible input, such as a file that the code names, to its hash or version.
    """

    states: dict[str, str]
    # A hash of the settings and measures whose stored results were last all checked by
    # recomputation, or "". A run with other settings or measures must repeat the check, because
    # their results may have been computed before an input changed.
    coverage_key: str = ""


@dataclass(frozen=True)
class Revision:
    """One state of the files, packages and environment variables that the user's `code` reads.

    `identifier` is part of the results' cache keys, so results from different states never mix.
    """

    code: TrackedCode
    identifier: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    # The (dependency, hash or version) of each file, package or environment variable that any job
    # saw the code read.
    states: DependencyStates = frozenset()
    # For each run that stored results under `identifier`, its settings' and measures' cache keys.
    coverages: frozenset[RunCoverage] = frozenset()
    # Set once this run has recomputed some stored results and found them unchanged.
    verification: VerificationRecord | None = None
    # Why the last run's results cannot be reused, such as "file prior.csv changed", or "".
    reason: str = ""

    def save_record(self, directory: Path, states: DependencyStates, coverage: RunCoverage) -> None:
        """Save a JSON record of what the code read in `directory`, named by its content's hash.

        `states` has each (dependency, hash or version). `coverage` has the cache keys of the
        settings and measures for which the code ran.
        """
        content = [sorted(states), *map(sorted, coverage)]
        path = directory / f"{self.code.key}.{self.identifier}.{hash_json(content)}.json"
        if not path.exists():
            write_atomically(path, json.dumps(content).encode())

    def mark_latest(self, directory: Path) -> None:
        """Record in `directory` that the latest run used this snapshot of the code's dependencies.

        Also save `self.verification`, the outcome of a check by recomputation, if it is new.
        """
        if _read_latest_identifier(directory, self.code) != self.identifier:
            write_atomically(directory / f"{self.code.key}.latest", self.identifier.encode())
        if self.verification and self.verification != self._read_verification(directory):
            write_atomically(
                self._get_verification_path(directory), json.dumps(self.verification).encode()
            )

    def read_hints(self) -> dict[str, str]:
        """Return the current hash or version of each hint (possible input of the code)."""
        return {name: read_state(name) for name in dict(self._list_hints())}

    def find_changed_hints(self, directory: Path) -> list[str]:
        """Return the possible inputs of the code, such as files that it names, that have changed.

        Compare each with its hash or version when the stored results were last checked by
        recomputation or, if they never were, when they were first computed.
        """
        verified_states, current_states = (
            self._read_verification(directory).states,
            self.read_hints(),
        )
        return sorted(
            {
                name
                for name, recorded_state in self._list_hints()
                if verified_states.get(name, recorded_state) != current_states[name]
            }
        )

    def read_verified_coverage(self, directory: Path) -> str:
        """Return a hash of the settings and measures last checked by recomputing stored results.

        The hash is read from `directory`. It is "" if no complete check has been recorded.
        """
        return self._read_verification(directory).coverage_key

    def _list_hints(self) -> DependencyStates:
        path_hints = {(name, "") for name in self.code.path_hints}
        return select_hints(self.states | self.code.states | path_hints)

    def _get_verification_path(self, directory: Path) -> Path:
        return directory / f"{self.code.key}.{self.identifier}.verified"

    def _read_verification(self, directory: Path) -> VerificationRecord:
        with suppress(FileNotFoundError, ValueError, TypeError):
            return VerificationRecord(
                *json.loads(self._get_verification_path(directory).read_bytes())
            )
        return VerificationRecord({})


def iter_revisions(directory: Path, code: TrackedCode) -> Iterator[Revision]:
    """Yield each saved snapshot of the dependencies of `code` that matches their current state.

    The last run's snapshot comes first. A new, empty one with no stored results always comes last.
    """
    latest_identifier, reason = _read_latest_identifier(directory, code), ""
    identifiers = {path.name.split(".")[1] for path in directory.glob(f"{code.key}.*.json")}
    for identifier in sorted(identifiers, key=lambda name: (name != latest_identifier, name)):
        try:
            states, coverages = read_records(directory, code, identifier)
        except ValueError:
            reason = reason or f"a record in {directory} is corrupt"
            continue
        if changed := find_changed_dependencies(states):
            reason = reason or f"{format_dependencies(changed)} changed"
        else:
            yield Revision(code, identifier, states, coverages, reason=reason)
    yield Revision(code, reason=reason)


def read_records(
    directory: Path, code: TrackedCode, identifier: str
) -> tuple[DependencyStates, frozenset[RunCoverage]]:
    """Merge the dependency records that jobs saved in `directory` for `code` and `identifier`.

    Return all (dependency, state) tuples, and the settings and measures of each run. Raise
    ValueError if a record fails its checksum.
    """
    states, coverages = set[tuple[str, str]](), set()
    for path in directory.glob(f"{code.key}.{identifier}.*.json"):
        content = json.loads(path.read_bytes())
        if hash_json(content) != path.name.split(".")[2]:
            raise ValueError(f"Dependency record {path} fails its checksum. Run the study again.")
        record_states, setting_keys, measure_keys = content
        states.update(map(tuple, record_states))
        coverages.add(RunCoverage(frozenset(setting_keys), frozenset(measure_keys)))
    return frozenset(states), frozenset(coverages)


def format_dependencies(dependencies: list[str]) -> str:
    """Return the first few `dependencies` and the count of the others, for a message."""
    names = ", ".join(map(describe_dependency, dependencies[:_MAX_NAMES_SHOWN]))
    hidden_count = len(dependencies) - _MAX_NAMES_SHOWN
    return f"{names} and {hidden_count:,} more" if hidden_count > 0 else names


def _read_latest_identifier(directory: Path, code: TrackedCode) -> str:
    with suppress(FileNotFoundError):
        return (directory / f"{code.key}.latest").read_text(errors="replace")
    return ""
