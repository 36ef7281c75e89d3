"""Loading a user's function or class, named as `module:name` or given as an object."""

import importlib
import inspect
import re
import sys
import threading
from annotationlib import Format
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from mtlsim.core.errors import INPUTS_CHANGED_MESSAGE, InputError, MtlsimError, reject_system_exit
from mtlsim.user_code.dependencies import HINT_PREFIX, DependencyStates, select_hints, select_inputs
from mtlsim.user_code.fingerprint import ReferenceGraph, compute_fingerprint, find_public_module
from mtlsim.user_code.importer import find_user_modules, import_from_source, unload_outdated_modules
from mtlsim.user_code.recorder import DependencyRecorder
from mtlsim.user_code.serialisation import register_by_value, register_module_by_value

_CACHE_ATTRIBUTE = "_cached_object"
_PATH_DEPENDENCY = re.compile(f"({HINT_PREFIX})?(file|directory) ")


@dataclass(frozen=True)
class UserCode:
    """A picklable reference to a user's code, with its fingerprint in `digest`.

    Code given as `module:name` is imported again by each job, as not every module can be pickled.
    """

    name: str
    digest: str
    # Searched before `sys.path` when the user's module is imported.
    study_directory: Path = field(compare=False)
    sources: dict[str, str] = field(compare=False)  # the text of the user's modules, by name
    # The code itself, if it was given as an object. None if it was given as `module:name`.
    provided_object: Any = field(default=None, compare=False)
    # The files of the user's modules that were loaded when the code was imported.
    source_files: tuple[Path, ...] = field(default=(), compare=False)
    # (dependency, hash) for each file and directory that was read while the code was imported.
    import_states: DependencyStates = field(default=frozenset(), compare=False)

    @classmethod
    def from_reference(cls, key_path: str, reference: Any, study_directory: Path) -> Self:
        """Load `reference`, an object or `module:name`. Errors name the study key `key_path`."""
        if is_callable_or_estimator(reference):
            return cls._from_object(reference, study_directory)
        try:
            # A file that the module reads at import may have changed, so always import again.
            _IMPORT_CACHE.pop((reference, study_directory), None)
            imported = _import_cached(reference, study_directory)
        except Exception as error:
            raise InputError(
                f"{key_path}: cannot load {reference!r} ({type(error).__name__}: {error}). "
                "Name it as module:function, with the module installed or beside the study file."
            ) from error
        if not is_callable_or_estimator(imported.value):
            raise InputError(
                f"{key_path}: {reference!r} is not a function; its type is "
                f"{type(imported.value).__name__}."
            )
        return cls(
            reference,
            imported.digest,
            study_directory,
            imported.sources,
            source_files=tuple(imported.files.values()),
            import_states=imported.states,
        )

    @classmethod
    def _from_object(cls, value: Any, study_directory: Path) -> Self:
        name, sources = get_qualified_name(value), {}
        with suppress(OSError, TypeError):  # code typed at a prompt has no source file
            sources[name] = inspect.getsource(value)
        register_by_value(value)
        unload_outdated_modules()
        with import_from_source():
            # A `functools.cache` in the user's code may still have a file's old content.
            ReferenceGraph(value).clear_function_caches()
            digest = compute_fingerprint(value, study_directory)
        return cls(name, digest, study_directory, sources, value)

    @property
    def is_builtin(self) -> bool:
        """Whether the code is part of mtlsim, such as a baseline learner, and not the user's."""
        return self.name.startswith(("mtlsim:", "mtlsim."))

    def load(self) -> Any:
        """Return the user's function, class or estimator, importing it if necessary.

        Raise MtlsimError if its source, or a file read on import, changed since `from_reference`.
        """
        if self.provided_object is not None:
            return self.provided_object
        imported = _import_cached(self.name, self.study_directory)
        expected = self.sources | dict(self.import_states)
        actual = [*imported.sources.items(), *select_inputs(imported.states)]
        for name, content in actual:
            if expected.get(name, content) != content:
                raise MtlsimError(f"{self.name}: {name} differs. {INPUTS_CHANGED_MESSAGE}")
        return imported.value

    def load_cached(self) -> Any:
        """Return the result of the first `load`, so that an edit does not affect a running job."""
        if _CACHE_ATTRIBUTE not in vars(self):
            vars(self)[_CACHE_ATTRIBUTE] = self.load()
        return vars(self)[_CACHE_ATTRIBUTE]

    def load_independent_copy(self) -> Any:
        """Return the object from a separate import, as another process would get it."""
        if self.provided_object is not None:
            return self.provided_object
        return _import_cached(self.name, self.study_directory).independent_copy

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != _CACHE_ATTRIBUTE}

    def reduce_with_code(self) -> tuple[Any, ...]:
        """Return a pickle reduction that includes the loaded object, for `serialise_with_code`."""
        return UserCode, tuple(vars(replace(self, provided_object=self.load_cached())).values())


def is_callable_or_estimator(value: Any) -> bool:
    """Return whether `value` is a function, a class, or an estimator such as a pipeline."""
    return callable(value) or hasattr(value, "fit")


def get_signature(function: Any) -> inspect.Signature:
    """Return the signature of `function`, with undefined annotations as forward references."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def get_qualified_name(value: Any) -> str:
    """Return `module:name` for a function or class `value`, or for the class of an instance."""
    definition = value if hasattr(value, "__qualname__") else type(value)
    return f"{find_public_module(definition)}:{definition.__qualname__}"


@dataclass(frozen=True)
class _ImportedObject:
    value: Any
    digest: str
    # The source file of each of the user's modules that the import loaded, by module name.
    files: dict[str, Path]
    sources: dict[str, str]  # the text of `files`, by module name
    states: DependencyStates  # the hashes of the files and directories that the import read
    independent_copy: Any = None  # the same object from a second, separate import


_IMPORT_CACHE: dict[tuple[str, Path], _ImportedObject] = {}


def _import_cached(reference: str, directory: Path) -> _ImportedObject:
    """Return the cached import of `reference`, or import it again if a source file was edited."""
    imported = _IMPORT_CACHE.get((reference, directory))
    if imported is None or _read_sources(imported.files) != imported.sources:
        independent_copy = _import_object(reference, directory).value
        imported = replace(_import_object(reference, directory), independent_copy=independent_copy)
        _IMPORT_CACHE[reference, directory] = imported
    return imported


def _read_sources(files: dict[str, Path]) -> dict[str, str]:
    return {
        name: path.read_text("utf-8", "backslashreplace")
        for name, path in files.items()
        if path.is_file()
    }


def _import_object(reference: str, directory: Path) -> _ImportedObject:
    """Import `reference` with new copies of the user's modules, searching `directory` first."""
    module_name, _, attribute = reference.replace(":", ".").rpartition(".")
    sys.path[:] = [str(directory), *(entry for entry in sys.path if entry != str(directory))]
    unload_outdated_modules()
    previous_modules = {name: sys.modules.pop(name) for name in find_user_modules()}
    recorded_states: set[tuple[str, str]] = set()
    recorder = DependencyRecorder(recorded_states.add, threading.get_ident())
    try:
        with import_from_source(), reject_system_exit(), recorder.record():
            value = getattr(importlib.import_module(module_name.removesuffix(".py")), attribute)
            digest = compute_fingerprint(value, directory)
        files = find_user_modules()
    finally:
        sys.modules.update(previous_modules | sys.modules)
    for name in files:
        register_module_by_value(sys.modules[name])
    states = frozenset(recorded_states)
    # Keep only the files and directories that were read. An imported module or package matters only
    # if the object uses it, and the fingerprint already covers that.
    path_states = frozenset(
        (dependency, state)
        for dependency, state in select_inputs(states) | select_hints(states)
        if _PATH_DEPENDENCY.match(dependency)
    )
    return _ImportedObject(value, digest, files, _read_sources(files), path_states)
