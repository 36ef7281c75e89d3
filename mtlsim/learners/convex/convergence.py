"""The stopping rule of the convex solvers, which depends only on relative duality gaps."""

from dataclasses import dataclass

import numpy as np

from mtlsim.core.arrays import Array
from mtlsim.core.errors import NumericalError

# The gap at which a solver stops, relative to the scale in `DualityGap.from_objective`.
_TOLERANCE = 1e-9
# The least target, relative to the objective. Rounding error dominates smaller gaps.
_MIN_RELATIVE_TARGET = 1e-14
# If a solver cannot reach its target, a gap up to this fraction of the objective is accepted.
_MAX_RELATIVE_GAP = 1e-7


@dataclass(frozen=True)
class DualityGap:
    """The terms of a duality gap, each with its part of the objective and its target value."""

    values: Array
    objectives: Array
    targets: Array

    @staticmethod
    def from_objective(
        values: Array, losses: Array, penalties: Array, null_losses: Array
    ) -> DualityGap:
        """Return the gap `values` of the objective `losses` + `penalties`.

        `null_losses` is the least loss at zero weights. Under strong regularisation the weights
        barely change the objective, so the target is relative to the decrease from `null_losses`
        if that is smaller than the objective.
        """
        objectives = losses + penalties
        scale = np.minimum(objectives, np.maximum(null_losses - objectives, penalties))
        targets = np.maximum(_TOLERANCE * scale, _MIN_RELATIVE_TARGET * objectives)
        return DualityGap(values, objectives, targets)


class ConvergenceMonitor:
    """The best iterate of a solver, and the decision to stop.

    A solver stops at its target gap, or at an acceptable gap that has not decreased in
    `stall_limit` updates.
    """

    def __init__(self, stall_limit: int) -> None:
        self._stall_limit, self._stall_count = stall_limit, 0
        self._best_iterate: Array = np.empty(0)
        self._best_rank = (True, np.inf)  # (whether the gap is unacceptable, gap / target)
        self._relative_gap = np.nan

    def record_iterate(self, iterate: Array, gap: DualityGap) -> bool:
        """Keep `iterate` if its `gap` is the best so far, and return whether to stop."""
        ratio, relative_gap = np.max(gap.values / gap.targets), np.max(gap.values / gap.objectives)
        self._stall_count += 1
        if not np.isfinite(ratio):
            return True
        if (rank := (bool(relative_gap > _MAX_RELATIVE_GAP), float(ratio))) < self._best_rank:
            self._best_iterate, self._best_rank, self._stall_count = iterate, rank, 0
            self._relative_gap = relative_gap
        has_stalled = self._stall_count >= self._stall_limit and not self._best_rank[0]
        return bool(ratio <= 1) or has_stalled

    def get_certified_iterate(self, learner: str, arguments: str, remedy: str) -> Array:
        """Return the best iterate, or raise NumericalError if its gap is not acceptable."""
        if not self._relative_gap <= _MAX_RELATIVE_GAP:
            raise NumericalError(
                f"{learner} did not converge at {arguments}: the relative duality gap is "
                f"{self._relative_gap:.2g}, and the limit is {_MAX_RELATIVE_GAP:g}. Standardise "
                f"the features, or {remedy}."
            )
        return self._best_iterate
