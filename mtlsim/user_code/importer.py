"""Importing a user's modules from source, regardless of cached bytecode and timestamps."""

import importlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType

from threadpoolctl import threadpool_limits

from mtlsim.user_code.fingerprint import is_in_library, is_user_module


class _SourceLoader(SourceFileLoader):
    """A loader that always compiles from source, and keeps the bytes that it read.

    Python would reuse a stale .pyc after an edit that leaves the file's size and mtime unchanged.
    """

    source = b""

    def get_code(self, fullname: str) -> CodeType:
        self.source = self.get_data(self.path)
        return compile(self.source, self.path, "exec", dont_inherit=True)


class _SourceFinder:
    """A meta path finder that loads the user's modules with `_SourceLoader`."""

    @classmethod
    def find_spec(
        cls, fullname: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(fullname, path)
        if spec and type(spec.loader) is SourceFileLoader and not is_in_library(spec.loader.path):
            spec.loader = _SourceLoader(fullname, spec.loader.path)
        return spec


@contextmanager
def import_from_source() -> Iterator[None]:
    """Within this context, compile each of the user's modules from its file."""
    importlib.invalidate_caches()
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _SourceFinder)
    try:
        with threadpool_limits(1):  # values computed at import must not depend on the core count
            yield
    finally:
        sys.meta_path.remove(_SourceFinder)


def find_user_modules() -> dict[str, Path]:
    """Return the source file of each imported module that is the user's, by module name."""
    files = {
        name: Path(getattr(module, "__file__", None) or "")
        for name, module in list(sys.modules.items())
        if is_user_module(module) and "main__" not in name  # __main__ and __mp_main__
    }
    return {name: file for name, file in files.items() if file.suffix == ".py"}


def unload_outdated_modules() -> None:
    """Unload each user module that mtlsim imported, if a new import would read different source.

    A module that the user imported stays, because their own calls use that copy.
    """
    importlib.invalidate_caches()
    for name, file in find_user_modules().items():
        loader = getattr(sys.modules[name], "__loader__", None)
        if isinstance(loader, _SourceLoader):
            package = PathFinder.find_spec(name.partition(".")[0])
            roots = package and (package.submodule_search_locations or [str(package.origin)])
            is_importable = file.is_file() and any(map(file.is_relative_to, roots or ()))
            if not is_importable or file.read_bytes() != loader.source:
                del sys.modules[name]
