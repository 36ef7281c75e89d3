"""Decorators that compile with numba, when a kernel is first called.

Every kernel is also valid Python, which `interpret_kernels` runs instead.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from threading import Lock
from types import FunctionType
from typing import Any

import numpy as np
lazy import llvmlite.binding
lazy import numba
lazy from numba.extending import register_jitable

from mtlsim.core.hashing import hash_json

type Function = Callable[..., Any]

# These fastmath flags let the compiler reorder sums, so that they vectorise. The flags that assume
# there is no NaN or infinity are omitted.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,  # saves compile time
}

_is_interpreting = ContextVar("is_interpreting", default=False)
_unregistered_helpers: list[Function] = []
# Without it, a thread could compile a kernel while another is still registering its helpers.
_compile_lock = Lock()


@contextmanager
def interpret_kernels(is_enabled: bool = True) -> Iterator[None]:
    """Run kernels as plain Python in this context, if `is_enabled`.

    That is hundreds of times slower, but needs no compilation. Results differ only by rounding.
    """
    with _is_interpreting.set(is_enabled):
        yield


def compile_helper(function: Function) -> Function:
    """Let kernels call `function`.

    Keep such a function in the kernels' file, because numba's cache detects changes only there.
    """
    _unregistered_helpers.append(function)
    return function


def compile_kernel(signature: str) -> Callable[[Function], Function]:
    """Return a decorator that compiles a function with numba for the type `signature`.

    In `signature`, `{dtype}` stands for the element type of the first argument. The machine code is
    cached on disk, separately for each CPU model.
    """

    def decorate(function: Function) -> Function:
        is_generic = "{dtype}" in signature

        @cache
        def compile_for_dtype(dtype: Any) -> Function:
            with _compile_lock:
                return _compile_function(function, signature.format(dtype=dtype))

        @wraps(function)
        def call_kernel(*arguments: Any) -> Any:
            if not _is_interpreting.get():
                return compile_for_dtype(arguments[0].dtype if is_generic else None)(*arguments)
            with np.errstate(all="ignore"):  # as in compiled code
                return function(*arguments)

        return call_kernel

    return decorate


def _compile_function(function: Function, signature: str) -> Function:
    while _unregistered_helpers:
        register_jitable(**_OPTIONS)(_unregistered_helpers.pop())
    # numba names its cache file after `__qualname__`. With this hash in it, processes with
    # different CPUs or signatures never load or overwrite each other's compiled code.
    cpu = [llvmlite.binding.get_host_cpu_name(), llvmlite.binding.get_host_cpu_features().flatten()]
    function = FunctionType(function.__code__, function.__globals__)
    function.__qualname__ += f"_{hash_json([cpu, signature])[:8]}"
    try:
        return numba.njit(signature, cache=True, nogil=True, **_OPTIONS)(function)
    except Exception:
        # The cache may be corrupt or read-only, so compile without it. An error with any other
        # cause occurs again here.
        return numba.njit(signature, nogil=True, **_OPTIONS)(function)
