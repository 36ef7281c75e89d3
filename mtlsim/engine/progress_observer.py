"""The progress bar of a run in one process."""

from contextlib import ExitStack
from typing import Any, Self

from mtlsim.engine.execution_config import ExecutionConfig
from mtlsim.engine.later_rounds import estimate_later_round_seconds
from mtlsim.engine.postprocess.pipeline import Postprocessing
from mtlsim.engine.progress import Progress
from mtlsim.engine.run_observer import RunObserver
from mtlsim.engine.work_units import WorkUnit
from mtlsim.engine.workers import WorkerPool
lazy from mtlsim.engine.progress_bar import show_progress_bar


class ProgressObserver(RunObserver):
    """Shows one bar for the work on `slot_count` cores, and for the report if `has_report`.

    The bar prints the notices of `pool` above itself. Without a pool, it captures standard error.
    """

    def __init__(self, slot_count: int, has_report: bool, pool: WorkerPool | None = None) -> None:
        self._slot_count, self._has_report, self._pool = slot_count, has_report, pool
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        self._progress, self._stage = Progress(), "predict"
        write_line = self._stack.enter_context(show_progress_bar(self._progress, not self._pool))
        if self._pool:
            self._stack.callback(setattr, self._pool, "notify", self._pool.notify)
            self._pool.notify = write_line
        return self

    def __exit__(self, *exception_info: Any) -> None:
        self._stack.__exit__(*exception_info)

    def begin_round(self, postprocessing: Postprocessing, config: ExecutionConfig) -> None:
        plan, progress, self._cost_model = postprocessing.plan, self._progress, config.cost_model
        progress.complete_stage(self._stage)
        for stage, seeded in (("predict", False), ("simulate", True)):
            units = [unit for unit in plan.work_units if unit.seeded == seeded]
            progress.plan_stage(stage, self._estimate_seconds(units))
        later_seconds = estimate_later_round_seconds(plan, config.cost_model, assume_most=False)
        progress.plan_later_rounds(plan.needs_more_seeds, later_seconds / self._slot_count)
        for stage in plan.pending_stages:
            if self._has_report or stage != "report":
                progress.plan_stage(stage, postprocessing.estimate_seconds(stage))

    def record_units(self, completed_units: list[WorkUnit]) -> None:
        self._progress.advance_stage(self._stage, self._estimate_seconds(completed_units))

    def begin_stage(self, stage: str) -> None:
        if stage != self._stage:
            self._progress.complete_stage(self._stage)
        self._stage = stage
        self._progress.begin_stage(stage)

    def _estimate_seconds(self, units: list[WorkUnit]) -> float:
        return sum(map(self._cost_model.estimate_seconds, units)) / self._slot_count
