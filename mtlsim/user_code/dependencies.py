"""Dependencies of a user's code, and their current states.

A dependency is a kind and a name, such as "file data/prior.csv" or "package sklearn". Its state is
a content hash or a version.

A hint, such as "hint file table.parquet", is a dependency that may or may not be an input. A change
to a hint invalidates no result, but makes the next run verify one stored seed at every setting and
grid point.
"""

import ast
import glob
import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.metadata import distributions
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

from mtlsim.core.files import hash_file
from mtlsim.core.hashing import hash_json

HINT_PREFIX = "hint "
MISSING = "missing"
# Recorded instead of a hash for a path that user code writes. Such a path is an output, so a change
# to it invalidates no results.
WRITTEN = "written"
_MAX_GLOB_MATCHES = 10_000
_MAX_HASHED_HINT_BYTES = 2**18

type DependencyStates = frozenset[tuple[str, str]]
"""Tuples (dependency, its hash or version). One that changed while in use appears repeatedly."""


def read_state(dependency: str, environment: Mapping[str, str] | None = None) -> str:
    """Return the current hash or version of `dependency`, such as "file a.csv", or `MISSING`.

    `environment` is a result of `hash_environment`, to use instead of this process's variables.
    """
    kind, _, name = dependency.removeprefix(HINT_PREFIX).partition(" ")
    try:
        match kind:
            case "file" if dependency.startswith(HINT_PREFIX):
                return _read_hint_file_state(Path(name)) if Path(name).is_file() else MISSING
            case "file":
                return hash_file(Path(name)) if Path(name).is_file() else MISSING
            case "module":
                return _hash_syntax(Path(name).read_bytes())
            case "directory":
                return hash_json(sorted(path.name for path in Path(name).iterdir()))
            case "glob":
                paths = islice(glob.iglob(name, recursive=True), _MAX_GLOB_MATCHES)  # noqa: PTH207
                files = sorted(path for path in map(Path, paths) if path.is_file())
                return hash_json([(file.name, _read_hint_file_state(file)) for file in files])
            case "package":
                return _read_package_state(name)
            case _:
                if environment is not None:
                    return environment.get(name, MISSING)
                return hash_json(os.environ[name]) if name in os.environ else MISSING
    except OSError:
        return MISSING


def hash_environment() -> dict[str, str]:
    """Return a hash of each environment variable by name, so that no secret value is stored."""
    return {name: hash_json(value) for name, value in os.environ.items()}


def find_changed_dependencies(
    states: DependencyStates, environment: Mapping[str, str] | None = None
) -> list[str]:
    """Return the files, packages and other inputs that changed since `states` was recorded.

    `states` has (dependency, hash or version) tuples. `environment` is as for `read_state`.
    """
    inputs = select_inputs(states)
    current = {dependency: read_state(dependency, environment) for dependency, _ in inputs}
    return sorted({dependency for dependency, state in inputs if state != current[dependency]})


def select_inputs(states: DependencyStates) -> DependencyStates:
    """Return the definite inputs in `states`, a set of (dependency, hash or version).

    Omit the paths that the code writes, and hints (dependencies that are only possible inputs).
    """
    outputs = {dependency for dependency, state in states if state == WRITTEN}
    return frozenset(
        (dependency, state)
        for dependency, state in states
        if dependency not in outputs and not dependency.startswith(HINT_PREFIX)
    )


def select_hints(states: DependencyStates) -> DependencyStates:
    """Return the entries of `states` that are only possible inputs of the user's code.

    These have `HINT_PREFIX`. Omit one that `states` also lists as a definite input or an output.
    """
    redundant_hints = {HINT_PREFIX + dependency for dependency, _ in states}
    return frozenset(
        (dependency, state)
        for dependency, state in states
        if dependency.startswith(HINT_PREFIX) and dependency not in redundant_hints
    )


def relativise_paths(states: Iterable[tuple[str, str]], roots: Iterable[Path]) -> DependencyStates:
    """Make paths under `roots` relative to the working directory, so that a project can move."""
    roots, relativised = list(roots), set()
    for dependency, state in states:
        *_, name = dependency.removeprefix(HINT_PREFIX).partition(" ")
        if any(Path(name).is_relative_to(root) for root in roots):
            dependency = dependency.removesuffix(name) + os.path.relpath(name)
        relativised.add((dependency, state))
    return frozenset(relativised)


def describe_dependency(dependency: str) -> str:
    """Format `dependency` for a message: "variable X" becomes "environment variable X".

    `HINT_PREFIX`, which marks a possible input, is removed.
    """
    return re.sub("^variable", "environment variable", dependency.removeprefix(HINT_PREFIX))


def clear_package_cache() -> None:
    _read_package_state.cache_clear()


def _read_hint_file_state(path: Path) -> str:
    """Return the hash of a small file, or the size and `st_ctime` of a large one.

    The file is only a possible input of the user's code, so hashing a large one is not worth the
    time. Any write changes `st_ctime`.
    """
    status = path.stat()
    is_large = status.st_size > _MAX_HASHED_HINT_BYTES
    return f"{status.st_size} {status.st_ctime_ns}" if is_large else hash_file(path)


@cache
def _hash_syntax(source: bytes) -> str:
    """Return a hash of the syntax tree of `source`, which ignores comments and formatting."""
    try:
        return hash_json(ast.dump(ast.parse(source)))
    except SyntaxError, ValueError:
        return hashlib.sha256(source).hexdigest()


@cache
def _read_package_state(name: str) -> str:
    """Return the version of the package `name`, or `MISSING` if it cannot be found.

    For an editable, local or URL install, return a hash of the source files instead, because they
    can change while the version stays the same.
    """
    try:
        spec = find_spec(name)
    except ValueError:  # a module that was created at run time
        spec = None
    if spec is None:
        return MISSING
    locations = [Path(path) for path in spec.submodule_search_locations or [spec.origin or name]]
    record_entry = re.compile(rf"^{re.escape(name)}[/.]", re.MULTILINE)
    installed = distributions(path=[str(path.parent) for path in locations])
    owners = [owner for owner in installed if record_entry.search(owner.read_text("RECORD") or "")]
    if owners and not any(owner.read_text("direct_url.json") for owner in owners):
        return ", ".join(sorted(owner.version for owner in owners))
    files = [file for path in locations for file in [path, *sorted(path.rglob("*.py"))]]
    return hash_json([hash_file(file) for file in files if file.is_file()])
