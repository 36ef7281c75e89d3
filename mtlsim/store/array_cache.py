"""A cache of decoded shards and chunks, which several consecutive reads may share."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

MAX_CACHE_BYTES = 256 * 2**20


class ArrayCache:
    """Evicts its least recently used values beyond `MAX_CACHE_BYTES`, but never the latest."""

    def __init__(self) -> None:
        self._values: OrderedDict[Hashable, Any] = OrderedDict()
        self._byte_count = 0

    def get_or_load(self, key: Hashable, load: Callable[[], Any]) -> Any:
        """Return the value for `key`. If there is none, call `load`, whose result has `nbytes`."""
        if key not in self._values:
            value = load()
            self._byte_count += value.nbytes
            while self._values and self._byte_count > MAX_CACHE_BYTES:
                self.discard(next(iter(self._values)))
            self._values[key] = value
        self._values.move_to_end(key)
        return self._values[key]

    def discard(self, key: Hashable) -> None:
        if key in self._values:
            self._byte_count -= self._values.pop(key).nbytes
