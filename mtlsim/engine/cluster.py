"""Sending values and tasks to a dask cluster, and waiting for them."""

import sys
import time
from collections.abc import Callable, Collection
from typing import Any

lazy import dask.config
lazy import distributed

from mtlsim.engine.payload import BufferStore, Payload

NO_WORKER_NOTICE_SECONDS = 10


class Cluster:
    """The operations on a dask `client` that computing and postprocessing share."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._buffer_futures: dict[str, Any] = {}  # a `BufferStore` for each buffer's digest

    def release_tables(self) -> None:
        """Let the cluster free the arrays that `send_value` kept."""
        self._buffer_futures.clear()

    def get_thread_counts(self) -> dict[str, int]:
        """Return the number of threads of each current worker, by its address."""
        return self._client.nthreads()

    def count_slots(self) -> int:
        """Return how many dask tasks to keep submitted: three per worker thread, at least 16."""
        # An adaptive cluster has no workers until it has tasks, and grows with their number.
        return max(16, 3 * sum(self.get_thread_counts().values()))

    def submit_task(
        self, function: Callable[..., Any], *arguments: Any, workers: Collection[str] = ()
    ) -> Any:
        """Return a future for `function(*arguments)`, run on one of `workers` if any are given."""
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            return self._client.submit(
                function, *arguments, pure=False, workers=list(workers) or None
            )

    def send_value(self, value: Any, has_table: bool = False) -> list[Any]:
        """Send `value`, and return a task argument from which `receive_value` recovers it.

        With `has_table`, its arrays stay on the cluster until `release_tables`, and no later value
        with `has_table` sends an equal array again.
        """
        buffers: BufferStore = {}
        payload = Payload(value, buffers if has_table else None)
        unsent = {key: data for key, data in buffers.items() if key not in self._buffer_futures}
        if unsent:
            self._buffer_futures |= dict.fromkeys(unsent, self._create_future(unsent))
        return [self._create_future(payload), *{self._buffer_futures[key] for key in buffers}]

    def _create_future(self, value: Any) -> Any:
        # Use a task and not `client.scatter`: if the worker that has the value dies, the scheduler
        # can rerun a task, but cannot recover scattered data.
        return self.submit_task(_return_value, value)

    def wait_for_any(
        self, futures: Collection[Any], should_stop: Callable[[], bool] = lambda: False
    ) -> set[Any]:
        """Return the first of `futures` to finish. Print notices while there are no workers.

        Return an empty set once `should_stop`, which is polled, returns True.
        """
        client, start_time = self._client, time.monotonic()
        notice_seconds: float = NO_WORKER_NOTICE_SECONDS
        while True:
            try:
                with client.as_current():
                    return distributed.wait(
                        list(futures), NO_WORKER_NOTICE_SECONDS, "FIRST_COMPLETED"
                    ).done
            except TimeoutError:
                if should_stop():
                    return set()
                seconds = time.monotonic() - start_time
                if seconds >= notice_seconds and not self.get_thread_counts():
                    notice_seconds = 2 * seconds
                    print(
                        f"Waiting for workers: the dask cluster at {client.scheduler.address} has "
                        f"none after {seconds:.0f} s.",
                        file=sys.stderr,
                        flush=True,
                    )


def receive_value(argument: list[Any]) -> Any:
    """Return, in a task, the value for which `Cluster.send_value` returned `argument`."""
    payload, *buffer_stores = argument
    return payload.load_value(*buffer_stores)


def _return_value(value: Any) -> Any:
    return value
