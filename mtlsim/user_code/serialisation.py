"""Pickling a user's code for another process."""

import io
import pickle
import sys
from collections.abc import Buffer, Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import cloudpickle

from mtlsim.core.errors import MtlsimError
from mtlsim.user_code.fingerprint import is_user_module


def register_by_value(value: Any) -> None:
    """Make cloudpickle serialise the code of the user's module that defines `value`."""
    definition = value.func if isinstance(value, partial) else value
    register_module_by_value(sys.modules.get(getattr(definition, "__module__", "")))


def register_module_by_value(module: Any) -> None:
    """Make cloudpickle serialise a user's `module` as code, since a worker may lack its file."""
    if is_user_module(module) and module.__name__ in sys.modules:
        cloudpickle.register_pickle_by_value(module)


@contextmanager
def _translate_pickling_errors() -> Iterator[None]:
    try:
        yield
    except MtlsimError:
        raise
    except Exception as error:
        raise MtlsimError(
            f"User code cannot be sent to a worker ({type(error).__name__}: {error}). Give the "
            "learner, metric or data function that uses that object as module:name. For a dask "
            "cluster, also install that module here and on the workers."
        ) from error


@_translate_pickling_errors()
def serialise(value: Any) -> bytes:
    """Pickle `value` for a process that can import the user's `module:name` code itself."""
    return cloudpickle.dumps(value)


@_translate_pickling_errors()
def deserialise(payload: bytes, buffers: Iterable[Buffer] = ()) -> Any:
    return pickle.loads(payload, buffers=buffers)


@_translate_pickling_errors()
def serialise_with_code(
    value: Any, buffer_callback: Callable[[pickle.PickleBuffer], bool] | None = None
) -> bytes:
    """Pickle `value` with the user's code, for a process that lacks the user's files.

    An array buffer for which `buffer_callback` returns False is omitted, as in `pickle.dumps`.
    """
    _CodePickler(stream := io.BytesIO(), buffer_callback=buffer_callback).dump(value)
    return stream.getvalue()


class _CodePickler(cloudpickle.Pickler):
    """A pickler that uses an object's `reduce_with_code` method, if it has one."""

    def reducer_override(self, value: Any) -> Any:
        if reduce := getattr(type(value), "reduce_with_code", None):
            return reduce(value)
        return super().reducer_override(value)
