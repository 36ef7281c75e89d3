"""The results of tuning."""

from dataclasses import dataclass, field

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.tuning.out_of_fold import OutOfFoldMargins
from mtlsim.tuning.scorer import KNOTS, Scorer, make_missing_scores_error


@dataclass(frozen=True)
class TuningPath:
    """The statistics of one task's candidates, with one array entry per (lambda, gamma) pair."""

    lam: Array
    gamma: Array
    # The balanced error of Gaussian scores with the leave-one-out means and variances. Its minimum
    # over the candidates underestimates the test error.
    error: Array
    weight: Array  # each candidate's posterior probability


@dataclass(frozen=True)
class TaskResult:
    """One task's classifier, which predicts sign(weights . x + intercept), and its estimates.

    It equals this task's classifier in the LS-SVM trained at `lam` and `gamma`, with the labels
    +-label_gaps[j] / 2 for each task j, and with `threshold` subtracted from the intercept. Unless
    the labels are plain, that training weights each task's classes equally and includes the anchor
    penalty with the weight `anchor`. Errors are balanced errors. The estimates are NaN if all
    parameters were fixed and leave-one-out scores could not be computed.
    """

    weights: Array
    intercept: float
    lam: float
    gamma: float
    label_gaps: Array
    threshold: float
    path: TuningPath
    predicted_error: float = np.nan
    predicted_error_std: float = np.nan
    predicted_gain: float = np.nan  # the single-task baseline's error minus predicted_error
    predicted_gain_std: float = np.nan
    out_of_fold: OutOfFoldMargins | None = None
    score_std: float = np.nan  # within a class
    calibration_curve: Array = field(default_factory=lambda: np.full(len(KNOTS), np.nan))
    anchor: float = 0.0
    baseline_out_of_fold: OutOfFoldMargins | None = None  # of the tuned single-task baseline

    def estimate_false_alarm_threshold(self, rate: float) -> float:
        """Return the score that a new sample of class -1 exceeds with probability `rate`."""
        if self.out_of_fold is None:
            raise make_missing_scores_error("false_alarm_threshold")
        return self.score_std * self.out_of_fold.estimate_false_alarm_margin(rate)


class TuningResult:
    """The result of tuning, with each field of the per-task results `tasks` as an array [task]."""

    def __init__(
        self,
        tasks: list[TaskResult],
        signs: Array,
        overall_gain: tuple[float, float],
        prior_log_odds: Array,
        representative_rows: list[IntegerArray],
    ) -> None:
        self.tasks = tasks
        self.signs = signs  # -1 for a task whose labels are reversed relative to the majority
        # For each task, the indices of the training rows that have an out-of-fold margin.
        self._representative_rows = representative_rows
        self.overall_gain, self.overall_gain_std = overall_gain

        def stack_field(name: str) -> Array:
            return np.array([getattr(task, name) for task in tasks])

        self.weights = stack_field("weights")
        self.intercepts = stack_field("intercept")
        self.lam = stack_field("lam")
        self.gamma = stack_field("gamma")
        self.anchor = stack_field("anchor")
        self.label_gaps = stack_field("label_gaps")
        self.threshold = stack_field("threshold")
        self.predicted_error = stack_field("predicted_error")
        self.predicted_error_std = stack_field("predicted_error_std")
        self.predicted_gain = stack_field("predicted_gain")
        self.predicted_gain_std = stack_field("predicted_gain_std")
        self.scorer = Scorer.from_tasks(
            self.weights,
            self.intercepts,
            stack_field("score_std"),
            stack_field("calibration_curve"),
            prior_log_odds,
            signs,
            sample_counts=np.array([*map(len, representative_rows)]),
        )

    def estimate_false_alarm_thresholds(self, rate: float) -> Array:
        return np.array([task.estimate_false_alarm_threshold(rate) for task in self.tasks])

    def collect_margins(self, row_count: int, of_baseline: bool = False) -> Array:
        """Return the out-of-fold margins of the `row_count` training rows, or NaN where missing.

        They are those of the single-task baselines if `of_baseline`.
        """
        margins = np.full(row_count, np.nan)
        for task, rows in zip(self.tasks, self._representative_rows, strict=True):
            out_of_fold = task.baseline_out_of_fold if of_baseline else task.out_of_fold
            if out_of_fold is not None:
                margins[rows] = np.concatenate(out_of_fold.margins)
        return margins
