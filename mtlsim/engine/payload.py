"""Pickling values for dask workers, which must have the same software as the client."""

import hashlib
import pickle
from collections import ChainMap
from functools import cache
from typing import Any

from mtlsim import PACKAGE_ROOT
from mtlsim.core.errors import MtlsimError
from mtlsim.core.hashing import hash_json
from mtlsim.data.setting import sample_random_streams
from mtlsim.user_code import deserialise, serialise_with_code

type BufferStore = dict[str, bytearray]  # the data of arrays, by its SHA-256

_MIN_EXTERNAL_BYTES = 1024  # a smaller array costs less to send again than a dask task does


class Payload[T]:
    """A value pickled with the user's code.

    dask moves it between workers as bytes, and each worker unpickles it once.
    """

    def __init__(self, value: T, external_buffers: BufferStore | None = None) -> None:
        """Given `external_buffers`, put the arrays of `value` there and not in the payload."""
        self._digests: list[str] = []

        def keep_in_band(buffer: pickle.PickleBuffer) -> bool:
            if external_buffers is None or len(data := buffer.raw()) < _MIN_EXTERNAL_BYTES:
                return True
            self._digests.append(hashlib.sha256(data).hexdigest())
            external_buffers[self._digests[-1]] = bytearray(data)
            return False

        self._content = serialise_with_code(value, keep_in_band)
        self._signature = _get_signature()

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("_content", "_digests", "_signature")}

    def load_value(self, *buffer_stores: BufferStore) -> T:
        """Return the value, or raise MtlsimError if this process has other software.

        `buffer_stores` must contain the value's external buffers.
        """
        if not hasattr(self, "_value"):
            _require_signature(self._signature)
            buffers = ChainMap(*buffer_stores)
            self._value: T = deserialise(self._content, [buffers[key] for key in self._digests])
        return self._value


def _require_signature(expected: dict[str, str]) -> None:
    for difference, digest in _get_signature().items():
        if digest != expected[difference]:
            raise MtlsimError(
                f"A dask worker has {difference}: its hash is {digest[:12]}, and the client's is "
                f"{expected[difference][:12]}. Install the same packages on every worker."
            )


def _get_signature() -> dict[str, str]:
    """Return the hashes of mtlsim's source and of NumPy's random streams in this process.

    Each key is the phrase that an error message uses if a worker's hash differs from the client's.
    """
    return {
        "another version of mtlsim": _hash_source(),
        "a NumPy with other random streams": hash_json(sample_random_streams()),
    }


@cache
def _hash_source() -> str:
    files = sorted(PACKAGE_ROOT.rglob("*.py"))
    return hash_json([path.read_text(encoding="utf-8") for path in files])
