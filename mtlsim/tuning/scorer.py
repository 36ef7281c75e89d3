"""The part of a tuned model that computes scores, probabilities or predictions for new samples."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, logit

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.errors import InputError

UNSEEN_TASK = -1  # the index of any task that was not in the training data
# The margins (scores in within-class standard deviations) at which the piecewise linear calibration
# curves are stored. Changing them changes the format of saved models.
KNOTS = np.sinh(np.arange(-24, 25) / 8)


@dataclass(frozen=True)
class Scorer:
    """Linear classifiers with calibration curves: one per task, and a last one for `UNSEEN_TASK`.

    In the methods, `X` has the shape [row, p] and `task` [row] has each row's task index.
    """

    weights: Array  # [task, p]
    intercepts: Array
    # [task], the within-class standard deviation of the scores. A margin is a score divided by it.
    score_stds: Array
    calibration_curves: Array  # [task, knot], log likelihood ratios at KNOTS, or NaN if unknown
    prior_log_odds: Array  # of class +1, from the training counts

    @classmethod
    def from_tasks(
        cls,
        weights: Array,
        intercepts: Array,
        score_stds: Array,
        calibration_curves: Array,
        prior_log_odds: Array,
        signs: Array,
        sample_counts: IntegerArray,
    ) -> Self:
        """Return a scorer for the training tasks, with an added classifier for `UNSEEN_TASK`.

        That classifier averages the tasks' log likelihood ratios, each linearised between the
        margins -1 and 1 and multiplied by its entry in `signs` (-1 for reversed labels). Its
        probabilities assume that a new task has reversed labels as often as a training sample does,
        according to `sample_counts` [task].
        """
        chord_ends = np.array([np.interp([-1, 1], KNOTS, curve) for curve in calibration_curves])
        slopes = (chord_ends[:, 1] - chord_ends[:, 0]) / (2 * score_stds)
        mean_sign = np.average(signs, weights=sample_counts)
        unseen_curve = logit(0.5 + abs(mean_sign) * (expit(KNOTS) - 0.5))
        if np.isnan(slopes).any():
            slopes, unseen_curve = np.ones(len(signs)), np.full(len(KNOTS), np.nan)
        coefficients = np.sign(mean_sign) * signs * slopes / len(signs)
        return cls(
            np.vstack([weights, coefficients @ weights]),
            np.append(intercepts, coefficients @ intercepts),
            np.append(score_stds, 1),
            np.vstack([calibration_curves, unseen_curve]),
            np.append(prior_log_odds, prior_log_odds.mean()),
        )

    def reorder_tasks(self, indices: list[int]) -> Self:
        """Return a scorer whose task i is task `indices[i]` of this scorer."""
        return type(self)(*(values[[*indices, UNSEEN_TASK]] for values in vars(self).values()))

    def compute_scores(self, X: Array, task: IntegerArray) -> Array:
        return np.vecdot(X, self.weights[task]) + self.intercepts[task]

    def compute_margins(self, X: Array, task: IntegerArray) -> Array:
        return self.compute_scores(X, task) / self.score_stds[task]

    def interpolate_log_ratios(self, margins: Array, task: IntegerArray) -> Array:
        """Return the log likelihood ratios of class +1 to class -1 at `margins`, or NaN.

        A margin is a score in within-class standard deviations. NaN means that the task is
        uncalibrated.
        """
        # Curves are linear between knots, and are extrapolated linearly beyond the outer knots.
        left = np.searchsorted(KNOTS[1:-1], margins)
        low, high = self.calibration_curves[task, left], self.calibration_curves[task, left + 1]
        return low + (high - low) * (margins - KNOTS[left]) / np.diff(KNOTS)[left]

    def get_prior_log_odds(self, task: IntegerArray) -> Array:
        """Return `prior_log_odds[task]`. Raise InputError if a task has no calibration curve."""
        if np.isnan(self.calibration_curves[task, 0]).any():
            raise make_missing_scores_error("predict_proba")
        return self.prior_log_odds[task]

    def compute_log_odds(self, X: Array, task: IntegerArray) -> Array:
        """Return the posterior log odds [row] of class +1."""
        margins = self.compute_margins(X, task)
        return self.get_prior_log_odds(task) + self.interpolate_log_ratios(margins, task)


@dataclass(frozen=True)
class Predictor:
    """Linear regressors, one per task. `UNSEEN_TASK` gets the mean of their predictions."""

    weights: Array  # [task, p]
    intercepts: Array

    def predict(self, X: Array, task: IntegerArray) -> Array:
        """Return the predictions for the rows of `X`, whose task indices are `task`."""
        weights = np.vstack([self.weights, self.weights.mean(axis=0)])
        intercepts = np.append(self.intercepts, self.intercepts.mean())
        return np.vecdot(X, weights[task]) + intercepts[task]


def make_missing_scores_error(method_name: str) -> InputError:
    return InputError(
        f"This fit has no leave-one-out scores, which {method_name} needs. Add samples to the "
        "smallest classes, remove duplicate rows, or lower gamma."
    )
