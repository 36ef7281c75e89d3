"""Scoring a learner at a grid point that was selected without the samples that score it.

With generated data, a seed's point is selected on the other seeds. On a finite data set the other
seeds also use this seed's test samples, so each half of those samples selects for the other half.

Arrays are [..., point, seed, task], with a last axis of two halves where their names say so. A
failed fit and a missing seed are NaN.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mtlsim.core.arrays import Array

# Errors within this relative tolerance count as tied. Errors counted on a test set are often
# exactly equal, and floating-point rounding must not decide between them.
_TIE_TOLERANCE = 1e-13

type Selector = Callable[[Array], Array]
"""Maps values [..., point, seed, task] to those at each seed's selected hyperparameter point."""


@dataclass(frozen=True)
class ErrorTotals:
    """Sums over seeds, each [..., point, 1, task], from which `make_selector` selects points."""

    error: Any
    seed_count: Any
    # What a failed fit counts as. None, for an MSE, means the seed's largest error on the grid.
    chance_level: float | None

    @classmethod
    def from_errors(cls, errors: Array, chance_level: float | None) -> ErrorTotals:
        """Return the totals of `errors`, which is [..., point, seed, task]."""
        return cls(
            _fill_failures(errors, chance_level).sum(axis=-2, keepdims=True),
            _is_present(errors).sum(axis=-2, keepdims=True),
            chance_level,
        )

    def __add__(self, other: ErrorTotals) -> ErrorTotals:
        seed_count = self.seed_count + other.seed_count
        return ErrorTotals(self.error + other.error, seed_count, self.chance_level)

    def make_selector(self, errors: Array) -> Selector:
        """Return a function that selects the grid point of each seed in the batch `errors`.

        A seed's point is the hyperparameter combination with the lowest total error on all other
        seeds. `errors` is [..., point, seed, task], and must be among those summed here.
        """
        other_seeds_total = self.error - _fill_failures(errors, self.chance_level)
        # A seed's hyperparameters must depend only on the other seeds. `other_seeds_total` has a
        # rounding error from subtracting this seed's error, so ties need a tolerance.
        minimum = other_seeds_total.min(axis=-3, keepdims=True)
        is_best = other_seeds_total <= minimum + _TIE_TOLERANCE * self.error
        can_select = (self.seed_count > 1) | (errors.shape[-3] == 1)
        best_index = is_best.argmax(axis=-3, keepdims=True)

        def select_values(values: Array) -> Array:
            selected = np.take_along_axis(values, best_index, axis=-3)
            return np.where(can_select, selected, np.nan)[..., 0, :, :]

        return select_values


def sum_errors(batches: Iterable[Array], chance_level: float | None) -> ErrorTotals:
    """Return the totals over `batches` of seeds, each of which is [..., point, seed, task]."""
    totals = (ErrorTotals.from_errors(errors, chance_level) for errors in batches)
    return sum(totals, ErrorTotals(0, 0, chance_level))


def cross_fit_halves(errors_by_half: Array, values_by_half: Array) -> Array:
    """Select a grid point on each half of the test set, and average the other half's values.

    Both arrays are [..., point, seed, task, half], where a point is a hyperparameter combination.
    The point with the lowest error is selected. Points that tie are averaged, so the grid's order
    has no effect. A failed fit is never selected.
    """
    other_errors = np.where(np.isnan(errors_by_half), np.inf, errors_by_half)[..., ::-1]
    is_best = other_errors <= other_errors.min(axis=-4, keepdims=True) * (1 + _TIE_TOLERANCE)
    total = np.where(is_best, values_by_half, 0).sum(axis=-4)
    return (total / is_best.sum(axis=-4)).mean(axis=-1)


def _is_present(errors: Array) -> Any:
    """Return whether each seed has a non-NaN error at any grid point, as [..., 1, seed, task]."""
    return ~np.isnan(errors).all(axis=-3, keepdims=True)


def _fill_failures(errors: Array, chance_level: float | None) -> Array:
    """Return `errors` with `chance_level` for a failed fit, and 0 for a missing seed."""
    if chance_level is None:
        replacement = np.fmax.reduce(errors, axis=-3, keepdims=True, initial=0)
    else:
        replacement = chance_level * _is_present(errors)
    return np.where(np.isnan(errors), replacement, errors)
