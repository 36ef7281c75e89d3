"""A run's progress and its remaining time, from each stage's estimated and completed work."""

import time
from collections.abc import Callable
from dataclasses import dataclass

# The label of each stage, in order, by the name of its rule.
STAGE_LABELS = {
    "prepare": "Download",
    "predict": "Theory",
    "simulate": "Seeds",
    "assemble": "Assembly",
    "consolidate": "Assembly",
    "summarise_discrepancy": "Discrepancy",
    "summarise_tightness": "Tightness",
    "compare_learners": "Comparison",
    "summarise": "Summary",
    "report": "Report",
}
COMPUTE_STAGES = ("predict", "simulate")  # these report their work units as they complete
# A speed that was measured on little work is mostly start-up. So it is averaged with the expected
# speed, which has the weight of this much work.
_PRIOR_SECONDS = 2


@dataclass
class _Stage:
    """All durations are estimated wall times. `start_time` and `update_time` are clock readings."""

    planned_seconds: float = 0
    completed_seconds: float = 0
    start_time: float | None = None
    update_time: float = 0

    @property
    def measured_seconds(self) -> float:
        """The time that the completed work took."""
        return 0 if self.start_time is None else max(0, self.update_time - self.start_time)


class Progress:
    """One thread may update it while another reads it."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.label = "Starting"
        # True while a `precision` may need more rounds, so that the remaining time is uncertain.
        self.may_grow = False
        self._clock = clock
        self._stages = {name: _Stage() for name in STAGE_LABELS}
        self._later_round_seconds = 0.0

    def plan_stage(self, name: str, seconds: float) -> None:
        """Set the estimated wall time of the work that the stage `name` has not completed yet."""
        stage = self._stages[name]
        stage.planned_seconds = stage.completed_seconds + seconds

    def plan_later_rounds(self, may_grow: bool, seconds: float) -> None:
        """Set the estimated wall time of the seeds that are expected but not planned yet."""
        self.may_grow, self._later_round_seconds = may_grow, seconds

    def begin_stage(self, name: str) -> None:
        self.label, stage = STAGE_LABELS[name], self._stages[name]
        if stage.start_time is None:
            stage.start_time = self._clock()

    def advance_stage(self, name: str, seconds: float) -> None:
        """Record that the stage `name` has completed work that was estimated at `seconds`."""
        stage = self._stages[name]
        stage.update_time = self._clock()
        stage.completed_seconds = min(stage.completed_seconds + seconds, stage.planned_seconds)

    def complete_stage(self, name: str) -> None:
        stage = self._stages[name]
        if stage.completed_seconds < stage.planned_seconds:
            self.advance_stage(name, stage.planned_seconds)

    def compute_fraction(self) -> float:
        """Return the completed share of the estimated time."""
        planned_seconds = sum(stage.planned_seconds for stage in self._stages.values())
        total_seconds = planned_seconds + self._later_round_seconds
        return sum(map(self._get_completed_seconds, self._stages)) / (total_seconds or 1)

    def estimate_remaining_seconds(self) -> float:
        """Return the remaining estimates, each scaled by its stage's speed so far."""
        seconds = self._later_round_seconds * self._compute_slowdown("simulate")
        for name, stage in self._stages.items():
            remaining_seconds = stage.planned_seconds - self._get_completed_seconds(name)
            seconds += remaining_seconds * self._compute_slowdown(name)
        return seconds

    def _get_completed_seconds(self, name: str) -> float:
        """Return the reported work, or the elapsed time of a stage that reports only its end."""
        stage = self._stages[name]
        if stage.completed_seconds or stage.start_time is None or name in COMPUTE_STAGES:
            return stage.completed_seconds
        return min(
            (self._clock() - stage.start_time) / self._compute_slowdown(name), stage.planned_seconds
        )

    def _compute_slowdown(self, name: str) -> float:
        """Return the expected ratio of actual to estimated time in the stage `name`.

        It starts as that of the whole run so far, and approaches the stage's own.
        """
        run_slowdown = _average_slowdown(list(self._stages.values()), 1)
        return _average_slowdown([self._stages[name]], run_slowdown)


def _average_slowdown(stages: list[_Stage], prior_slowdown: float) -> float:
    measured_seconds = sum(stage.measured_seconds for stage in stages)
    completed_seconds = sum(stage.completed_seconds for stage in stages)
    return (measured_seconds + _PRIOR_SECONDS * prior_slowdown) / (
        completed_seconds + _PRIOR_SECONDS
    )
