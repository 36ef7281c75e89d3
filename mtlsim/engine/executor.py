"""The interface through which a run or a job has its work units computed and saved."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Self

from mtlsim.core.tasks import TaskRunner
from mtlsim.engine.computation import Failure
from mtlsim.engine.execution_config import ExecutionConfig
from mtlsim.engine.work_units import WorkUnit
from mtlsim.study.tracked_code import depends_on_user_learner

type CompletionCallback = Callable[[list[WorkUnit]], None]


def ignore_completion(_: list[WorkUnit]) -> None:
    pass


class Executor(ABC):
    """A context manager that owns the processes that it starts, and stops them on exit.

    The stages of one run share an executor. The next run needs a new one, because processes keep
    their imported modules and cached files.
    """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:  # noqa: B027
        """Stop the processes that this executor started."""

    def execute(
        self,
        config: ExecutionConfig,
        work_units: list[WorkUnit],
        on_done: CompletionCallback = ignore_completion,
    ) -> list[Failure]:
        """Compute and save `work_units`, call `on_done` as they finish, and return the failures."""
        failures, builtin_config = [], config.exclude_user_code()
        # The theory (no seeds) comes first, because the simulations read its decision thresholds.
        for seeded in (False, True):
            stage_units = (unit for unit in work_units if unit.seeded == seeded)
            parts = [part for unit in stage_units for part in _separate_user_learners(unit)]
            builtin_units = [part for part in parts if not config.select_code_keys(part)]
            user_units = [part for part in parts if config.select_code_keys(part)]
            # Built-in measures come first, so that a learner that hangs delays none of them.
            if builtin_units:
                failures += self._execute_stage(builtin_config, builtin_units, on_done)
            if user_units:
                failures += self._execute_stage(config, user_units, on_done)
        return failures

    @abstractmethod
    def create_task_runner(self, directory: Path, estimated_seconds: float) -> TaskRunner:
        """Return a runner for tasks that use the files in `directory`, which must exist.

        The tasks take about `estimated_seconds` of CPU time in total.
        """

    @abstractmethod
    def _execute_stage(
        self, config: ExecutionConfig, work_units: list[WorkUnit], on_done: CompletionCallback
    ) -> list[Failure]:
        """Execute independent `work_units`. They call user code if `config.worker_check` is set."""


def _separate_user_learners(work_unit: WorkUnit) -> Iterator[WorkUnit]:
    """Yield the part of `work_unit` that depends on no user-defined learner, and then the rest."""
    for is_learner in (False, True):
        measures = tuple(m for m in work_unit.measures if depends_on_user_learner(m) == is_learner)
        if measures:
            yield replace(work_unit, measures=measures)
