"""The interface through which postprocessing runs independent tasks in parallel."""

from collections.abc import Callable, Sequence
from itertools import pairwise

_MIN_OUTER_TASK_COUNT = 8
_MIN_GROUP_SIZE = 4
_MAX_GROUP_COUNT = 32  # the results of all groups are in memory together


class TaskRunner:
    """Runs tasks one by one in this thread. Subclasses use threads, processes or a dask cluster.

    A task may run on another machine that shares the results directory. So it must be picklable,
    use absolute paths, be safe to repeat, and return little data.
    """

    slot_count = 1  # how many tasks can run at once

    def map_tasks[T, R](
        self, function: Callable[[T], R], items: Sequence[T], *, allow_threads: bool = True
    ) -> list[R]:
        """Return `function(item)` for each of `items`, in order.

        `function` is sent once to each process, so it should carry any large input. If a task
        raises, its exception is raised here after the other running tasks have ended. Set
        `allow_threads` to False if the tasks hold the GIL or are not thread-safe: no two of them
        then run at once in one process.
        """
        return list(map(function, items))


SERIAL_RUNNER = TaskRunner()


def map_nested[T, R](
    runner: TaskRunner, function: Callable[[T, TaskRunner], R], items: Sequence[T]
) -> list[R]:
    """Return `function(item, inner_runner)` for each of `items`, in parallel at one level.

    If there are enough `items` they are the tasks of `runner`. Otherwise each call is given
    `runner` for tasks of its own.
    """
    if len(items) > 1 and len(items) >= min(runner.slot_count, _MIN_OUTER_TASK_COUNT):
        return runner.map_tasks(lambda item: function(item, SERIAL_RUNNER), items)
    return [function(item, runner) for item in items]


def split_into_groups[T](items: Sequence[T], min_size: int = 1) -> list[Sequence[T]]:
    """Split `items` into at most `_MAX_GROUP_COUNT` groups of consecutive items.

    A group has at least `min_size` and `_MIN_GROUP_SIZE` items, if there are that many. The split
    depends on no runner, so sums over the groups have the same rounding on any number of cores.
    """
    group_count = min(max(1, len(items) // max(min_size, _MIN_GROUP_SIZE)), _MAX_GROUP_COUNT)
    bounds = [index * len(items) // group_count for index in range(group_count + 1)]
    return [items[start:stop] for start, stop in pairwise(bounds) if start < stop]
