"""Fingerprints: hashes of a user's bytecode and of every value and function that it references.

Comments, the location of the source file and the file's other functions do not affect the hash.
"""

import ctypes
import dis
import hashlib
import re
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, LazyImportType, ModuleType
from typing import Any, TypeAliasType, TypeVar

import numpy as np

from mtlsim import PACKAGE_ROOT

_LIBRARY_DIRECTORIES = [
    *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")),
    PACKAGE_ROOT,
]
# Excluded from fingerprints: SciPy's distributions reference NumPy's global generator, whose state
# differs in every process.
_GLOBAL_RANDOM_STATE = getattr(np.random.random, "__self__", None)
# Code that uses any of these names can reach every global of its module, so all are hashed.
_REFLECTION_NAMES = {"globals", "eval", "exec", "modules"}
# Attributes excluded from fingerprints. They document a class or module, say where it was defined,
# or are caches of the interpreter.
_IGNORED_ATTRIBUTES = {
    *("__builtins__", "__cached__", "__file__", "__loader__", "__name__", "__package__"),
    *("__path__", "__spec__", "__warningregistry__", "__doc__", "__module__", "__dict__"),
    *("__weakref__", "__firstlineno__", "__slotnames__", "__dataclass_fields__", "_abc_impl"),
    "__annotations_cache__",
}


def is_user_module(module: object) -> bool:
    """Return whether `module` is the user's, and not an installed library or mtlsim."""
    attributes = getattr(module, "__dict__", {})
    if attributes.get("__name__") == "__main__":
        return True
    # A namespace package has directories but no file.
    file = attributes.get("__file__") or next(iter(attributes.get("__path__") or ()), None)
    return isinstance(file, str) and not is_in_library(file)


@cache
def is_in_library(file: str) -> bool:
    """Return whether `file` belongs to the standard library, an installed package or mtlsim."""
    path = Path(file)
    return "site-packages" in path.parts or any(map(path.is_relative_to, _LIBRARY_DIRECTORIES))


_CACHED_FUNCTION_TYPE = type(is_in_library)  # functools has no public name for it


def compute_fingerprint(value: Any, root: Path | None = None) -> str:
    """Return a hash of `value` and of everything that it references.

    A library's function or class contributes only its name. If `value` itself is one, the source of
    its package is hashed too. Paths under `root` are hashed relative to `root`, so that a project
    can move.
    """
    return ReferenceGraph(value, root).compute_fingerprint()


def set_cache_name[F](name: str) -> Callable[[F], F]:
    """Return a decorator that makes fingerprints identify an mtlsim function by `name`.

    The function can then be renamed or moved without invalidating stored results.
    """

    def decorate(function: F) -> F:
        vars(function)["cache_name"] = name
        return function

    return decorate


def find_public_module(definition: Any) -> str:
    """Return the mtlsim package that exports the class or function `definition`, by `__all__`.

    If none does, or if `definition` is not mtlsim's, return the module that defines it.
    """
    module_name, name = definition.__module__, definition.__qualname__.partition(".")[0]
    if not _is_in_mtlsim(definition):
        return module_name
    parts = module_name.split(".")
    # Search the top-level `mtlsim` package last: reading its lazy exports imports modules.
    for length in (*range(2, len(parts)), 1):
        package = sys.modules[".".join(parts[:length])]
        exported = getattr(package, name) if name in getattr(package, "__all__", ()) else None
        if getattr(exported, "__module__", None) == module_name:
            return package.__name__
    return module_name


def select_packages(module_names: Iterable[str]) -> set[str]:
    """Return the top-level packages of `module_names` that are imported third-party libraries."""
    names = {name.partition(".")[0] for name in module_names} - sys.stdlib_module_names - {"mtlsim"}
    namespaces = {name: getattr(sys.modules.get(name), "__dict__", {}) for name in names}
    return {
        name
        for name, namespace in namespaces.items()
        if (namespace.get("__file__") or namespace.get("__path__"))
        and not is_user_module(sys.modules[name])
    }


class ReferenceGraph:
    """The objects reachable from `value`, each with its digest, from one depth-first traversal."""

    def __init__(self, value: Any, root: Path | None = None) -> None:
        """Traverse `value`. Paths under `root` are hashed relative to `root`."""
        self._value = value
        self._root_prefix = f"{root}/" if root else None
        self._strings: set[str] = set()
        # Maps an id to the object and its digest, in post-order. Storing the object keeps it
        # alive, so that its id is not reused.
        self._visited: dict[int, tuple[Any, str]] = {}
        self._digest = self._visit_value(value)

    def compute_fingerprint(self) -> str:
        """Return a hash of the traversed value and of every object reachable from it.

        If the value is an installed library's function or class, also hash that library's source.
        """
        package_digest = ""
        if callable(self._value) and _is_installed(self._value):
            package_digest = _hash_package(self._value.__module__.partition(".")[0])
        return _hash_parts([self._digest, package_digest])

    def list_module_digests(self) -> list[tuple[str, str]]:
        """Return (module name, hash) for each reachable module, class and function.

        Each object is listed after those that it references. When two graphs' lists are compared,
        the first differing entry therefore names the module that changed.
        """
        module_digests = []
        for value, digest in self._visited.values():
            if isinstance(value, ModuleType):
                module_digests.append((value.__name__, digest))
            elif isinstance(value, type | FunctionType):
                module_name = getattr(value, "__module__", None)
                if isinstance(module_name, str):
                    module_digests.append((module_name, digest))
        return module_digests

    def find_packages(self) -> set[str]:
        """Return the names of the reachable third-party packages."""
        return select_packages(name for name, _ in self.list_module_digests())

    def find_strings(self) -> set[str]:
        """Return the reachable strings and paths."""
        return self._strings | set(map(str, self._find_instances(Path)))

    def find_user_modules(self) -> list[ModuleType]:
        """Return the user's modules that are reachable, or that define reachable code."""
        definitions = self._find_instances(type | FunctionType)
        modules = [sys.modules.get(definition.__module__) for definition in definitions]
        modules += self._find_instances(ModuleType)
        return [module for module in modules if module and is_user_module(module)]

    def clear_function_caches(self) -> None:
        """Clear the `functools.cache` of each reachable function of the user's."""
        for function in self._find_instances(_CACHED_FUNCTION_TYPE):
            if not _is_installed(function):
                function.cache_clear()

    def _find_instances(self, value_type: Any) -> list[Any]:
        return [value for value, _ in self._visited.values() if isinstance(value, value_type)]

    def _visit_value(self, value: Any) -> str:
        """Return the digest of `value`, and record every object that it references."""
        if type(value) is str:
            self._strings.add(value)
            value = self._make_portable(value)
        if value is None or type(value) in (bool, int, float, complex, str, bytes):
            return repr(value)
        if id(value) not in self._visited:
            self._visited[id(value)] = value, "a cycle"
            parts = [_get_type_name(value), *map(self._visit_value, self._iter_parts(value))]
            # Reinsert the entry for `value`, so that it follows the objects that it references.
            del self._visited[id(value)]
            self._visited[id(value)] = value, _hash_parts(parts)
        return self._visited[id(value)][1]

    def _make_portable(self, text: str) -> str:
        """Remove the parts of `text` that vary between machines or processes, before it is hashed.

        These are the project directory at the start of a path, and a trailing ":<memory address>".
        """
        if self._root_prefix and f"{text}/".startswith(self._root_prefix):
            return f"<root>/{text[len(self._root_prefix) :]}"
        # pydantic names a class by its address, which differs in every process.
        name, _, address = text.rpartition(":")
        is_address = address.isdecimal() and len(address) < 20 and int(address) in self._visited
        return name if name and is_address else text

    def _iter_parts(self, value: Any) -> Iterator[Any]:
        """Yield the values that determine the digest of `value`."""
        if type(value) in (list, tuple):
            yield from value
        elif type(value) is dict:
            yield from value.items()
        elif type(value) in (set, frozenset):
            yield from sorted(map(self._visit_value, value))
        elif type(value) is np.ndarray and not value.dtype.hasobject:
            yield from (value.shape, value.dtype.str, hashlib.sha256(value.tobytes()).digest())
        elif isinstance(value, ModuleType):
            yield _get_module_members(value) if is_user_module(value) else value.__name__
        elif isinstance(value, CodeType):
            yield from (value.co_code, value.co_consts, value.co_names, value.co_varnames)
            yield from (value.co_argcount, value.co_exceptiontable)
        elif isinstance(value, FunctionType):
            yield from _iter_function_parts(value)
        elif isinstance(value, type) and not _is_installed(value):
            yield from (value.__bases__, _get_members(value))
        elif isinstance(value, type):
            yield from _identify_definition(value)
        elif isinstance(value, property):
            yield from (value.fget, value.fset, value.fdel)
        elif isinstance(value, TypeAliasType):
            yield from (value.__type_params__, _evaluate_attribute(value, "__value__"))
        elif isinstance(value, TypeVar):
            for attribute in ("__name__", "__bound__", "__constraints__", "__default__"):
                yield _evaluate_attribute(value, attribute)
        elif isinstance(value, ctypes.CDLL):
            # Hash a shared library by its file name, because its handle differs in every process.
            yield Path(value._name or "").name
        elif hasattr(value, "__wrapped__"):  # a cached, compiled, static or partial function
            yield from (value.__wrapped__, type(value), _get_wrapper_state(value))
        else:
            yield _get_pickle_state(value)


def _hash_parts(parts: list[Any]) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@cache
def _hash_package(name: str) -> str:
    """Return a hash of the Python source files of the imported package `name`."""
    if name == "mtlsim":
        # mtlsim's own code enters cache keys through explicit version numbers, not its source.
        return ""
    file = Path(getattr(sys.modules[name], "__file__", None) or name)
    files = sorted(file.parent.rglob("*.py")) if file.stem == "__init__" else [file]
    return _hash_parts([path.read_bytes() for path in files if path.is_file()])


def _is_in_mtlsim(definition: Any) -> bool:
    return str(definition.__module__).startswith("mtlsim.")


def _is_installed(definition: Any) -> bool:
    module = sys.modules.get(getattr(definition, "__module__", None) or "")
    return module is not None and not is_user_module(module)


def _identify_definition(definition: Any) -> tuple[str, str]:
    """Return the module and name by which an installed class or function is fingerprinted.

    For mtlsim's own code, use the exporting package and any name given by `set_cache_name`, so that
    moving or renaming the definition does not invalidate stored results.
    """
    if _is_in_mtlsim(definition) and "cache_name" in vars(definition):
        return "mtlsim", definition.cache_name
    return find_public_module(definition), definition.__qualname__


def _get_type_name(value: Any) -> str:
    value_type = type(value)
    return _identify_definition(value_type)[1] if _is_in_mtlsim(value_type) else value_type.__name__


def _get_members(owner: Any) -> dict[str, Any]:
    """Return the attributes of `owner` that enter its fingerprint, sorted by name.

    cloudpickle reorders a class's attributes, so sorting keeps the hash the same on a worker.
    """
    members = [(str(name), value) for name, value in getattr(owner, "__dict__", {}).items()]
    return {
        name: value
        for name, value in sorted(members, key=lambda member: member[0])
        if name not in _IGNORED_ATTRIBUTES
    }


def _get_module_members(module: ModuleType) -> dict[str, Any]:
    """Return the attributes of `module`, with its lazy imports resolved."""
    # After `lazy import package.part`, the package gains the attribute only on first access.
    prefix = f"{module.__name__}."
    for name in sorted(name for name in sys.lazy_modules.copy() if name.startswith(prefix)):
        with suppress(ImportError):
            getattr(module, name.removeprefix(prefix).partition(".")[0], None)
    return {name: _resolve_name(vars(module), name) for name in _get_members(module)}


def _resolve_name(scope: dict[str, Any], name: str) -> Any:
    """Return `scope[name]`, or None. A lazy import is resolved, so that its target is hashed."""
    if isinstance(scope.get(name), LazyImportType):
        with suppress(ImportError):  # the import may be optional
            scope[name] = scope[name].resolve()
    return scope.get(name)


def _evaluate_attribute(owner: Any, attribute: str) -> Any:
    """Return the lazily evaluated `attribute` of `owner`, or None if it cannot be evaluated."""
    with suppress(NameError, ImportError):
        # The expression may name a type that is imported only under `TYPE_CHECKING`.
        return getattr(owner, attribute)
    return None


def _iter_function_parts(function: FunctionType) -> Iterator[Any]:
    """Yield the closure of `function` and, if it is the user's, its code, globals and imports."""
    # Hash the closure even of a library's function: it may be a decorator's wrapper, with the
    # user's function in its closure.
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        # Skip `__classdict__`, which a class's annotation function closes over. It has the class's
        # line number, so moving the class would change the hash.
        if name != "__classdict__":
            with suppress(ValueError):  # the cell is not yet assigned
                yield cell.cell_contents
    scope = function.__globals__
    if is_in_library(scope.get("__file__") or ""):
        yield from _identify_definition(function)
        return
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__, vars(function))
    instructions = list(_iter_instructions(function.__code__))
    for index, instruction in enumerate(instructions):
        if instruction.opname == "IMPORT_NAME":
            level, from_names = (operand.argval for operand in instructions[index - 2 : index])
            yield _import_user_module(instruction.argval, scope, from_names, level)
        elif instruction.opcode in dis.hasname and instruction.argval in _REFLECTION_NAMES:
            names = [name for name in scope if not name.startswith("__")]
            yield {name: _resolve_name(scope, name) for name in names}
        elif instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
            yield _resolve_name(scope, instruction.argval)


def _iter_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield the instructions of `code` and of its nested functions and classes."""
    for instruction in dis.get_instructions(code):
        if instruction.opname != "EXTENDED_ARG":
            yield instruction
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_instructions(constant)


def _import_user_module(
    name: str, scope: dict[str, Any], from_names: Any, level: int
) -> ModuleType | None:
    """Import and return the module `name` if it is the user's, or else return None.

    This replays an import statement inside a function whose globals are `scope`, so that the module
    can be hashed. `from_names` and `level` are the `fromlist` and `level` of `__import__`.
    """
    with suppress(ImportError, ValueError):  # the import may be optional
        spec = None if level else find_spec(name.partition(".")[0])
        locations = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
        if level or any(
            location and Path(location).exists() and not is_in_library(location)
            for location in locations
        ):
            return __import__(name, scope, None, from_names, level)
    return None


def _get_pickle_state(value: Any) -> Any:
    """Return what pickle would save of `value`, or its items or repr if it cannot be pickled."""
    if value is _GLOBAL_RANDOM_STATE:
        return None
    try:
        state = value.__reduce_ex__(4)
    except Exception:
        text = re.sub(r"0x[0-9a-f]+", "", repr(value))  # without memory addresses
        return dict(value) if isinstance(value, Mapping) else (text, _get_members(value))
    if isinstance(state, str):  # pickle would save only this global name
        return state if _is_installed(value) else (state, _get_members(value))
    return [list(part) if isinstance(part, Iterator) else part for part in state]


def _get_wrapper_state(wrapper: Any) -> Any:
    """Return the pickle state of `wrapper`, without private attributes if a library defines it.

    A library's wrapper stores caches and line numbers in those attributes.
    """
    if hasattr(wrapper, "py_func"):  # the state of a numba dispatcher has a random identifier
        return None
    state = _get_pickle_state(wrapper)
    if isinstance(state, list) and _is_installed(type(wrapper)):
        for index, part in enumerate(state):
            if isinstance(part, dict):
                state[index] = {
                    name: value for name, value in part.items() if not str(name).startswith("_")
                }
    return state
