"""Combination of the one-vs-rest fits into one likelihood for each class.

A linear score cannot separate a class that lies between other classes, but its neighbours' scores
can. So a class's log likelihood is its one-vs-rest log ratio plus a linear correction in all
classes' margins. The correction is fitted by multinomial regression on the out-of-fold margins.
Each coefficient is the sum of a shared and a task-specific part, both with standard normal priors.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_expit, log_softmax, logsumexp, softmax

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.tuning.scorer import UNSEEN_TASK, Scorer


@dataclass(frozen=True)
class MulticlassScorer:
    """Scores and probabilities for more than two classes."""

    scorers: Sequence[Scorer]  # [class], one-vs-rest
    # [task, regressor, class], of the multinomial regression on the one-vs-rest margins. The last
    # task entry is for tasks that were not in the training data.
    coefficients: Array

    @classmethod
    def fit(
        cls, scorers: Sequence[Scorer], margins: Array, labels: IntegerArray, task: IntegerArray
    ) -> Self:
        """Fit the correction to the out-of-fold `margins` [row, class], skipping rows with NaN.

        The correction is a multinomial regression that is added to the log likelihood ratios of the
        one-vs-rest `scorers`. `labels` and `task` have each row's class index and task index.
        """
        class_count, has_margins = len(scorers), ~np.isnan(margins).any(axis=1)
        shape = (len(scorers[0].intercepts), class_count + 1, class_count)
        task = task[has_margins]
        offsets, regressors = _build_regression_inputs(scorers, margins[has_margins], task)
        one_hot, task_rows = np.eye(class_count)[labels[has_margins]], _group_rows_by_task(task)
        for rows in task_rows.values():
            with np.errstate(divide="ignore"):
                offsets[rows] += np.log(one_hot[rows].mean(axis=0))

        # A task's coefficients are a task-specific part plus a part that all tasks share. During
        # the fit, the shared part is stored at the index UNSEEN_TASK.
        def compute_loss_and_gradient(parameters: Array) -> tuple[float, Array]:
            parts, gradient = parameters.reshape(shape), np.zeros(shape)
            corrections = _compute_corrections(parts + parts[UNSEEN_TASK], regressors, task_rows)
            log_probabilities = log_softmax(offsets + corrections, axis=1)
            residuals = np.exp(log_probabilities) - one_hot
            for index, rows in task_rows.items():
                gradient[index] = regressors[rows].T @ residuals[rows]
            gradient[UNSEEN_TASK] = gradient.sum(axis=0)
            loss = parameters @ parameters / 2 - log_probabilities[one_hot > 0].sum()
            return loss, parameters + gradient.ravel()

        initial = np.zeros(shape).ravel()
        solution = minimize(compute_loss_and_gradient, initial, jac=True, method="L-BFGS-B")
        coefficients = solution.x.reshape(shape)
        coefficients[:UNSEEN_TASK] += coefficients[UNSEEN_TASK]
        # The regression was fitted to margins. A task that was not in training is scored by a mean
        # log likelihood ratio instead, so the coefficients do not apply to it.
        coefficients[UNSEEN_TASK] = 0
        return cls(scorers, coefficients)

    def reorder_tasks(self, indices: list[int]) -> Self:
        """Return a scorer whose task i is task `indices[i]` of this scorer."""
        scorers = [scorer.reorder_tasks(indices) for scorer in self.scorers]
        return type(self)(scorers, self.coefficients[[*indices, UNSEEN_TASK]])

    def compute_scores(self, X: Array, task: IntegerArray) -> Array:
        """Return log likelihood ratios [row, class] against a uniform mixture of other classes."""
        log_likelihoods, class_count = self._compute_log_likelihoods(X, task), len(self.scorers)
        rest = [
            logsumexp(np.delete(log_likelihoods, index, axis=1), axis=1)
            for index in range(class_count)
        ]
        log_ratios = log_likelihoods - np.column_stack(rest) + np.log(class_count - 1)
        # An untuned fit may have no calibration curves. Its raw scores are comparable between
        # classes, because they are all in the units of the labels.
        raw_scores = np.column_stack([scorer.compute_scores(X, task) for scorer in self.scorers])
        return np.where(np.isnan(log_ratios), raw_scores, log_ratios)

    def compute_probabilities(self, X: Array, task: IntegerArray) -> Array:
        """Return probabilities [row, class], with each task's training frequencies as the prior."""
        log_odds = np.column_stack([scorer.get_prior_log_odds(task) for scorer in self.scorers])
        return softmax(self._compute_log_likelihoods(X, task) + log_expit(log_odds), axis=1)

    def _compute_log_likelihoods(self, X: Array, task: IntegerArray) -> Array:
        margins = np.column_stack([scorer.compute_margins(X, task) for scorer in self.scorers])
        return self.combine_margins(margins, task)

    def combine_margins(self, margins: Array, task: IntegerArray) -> Array:
        """Return log likelihoods [row, class] from the one-vs-rest `margins` [row, class]."""
        offsets, regressors = _build_regression_inputs(self.scorers, margins, task)
        task_rows = _group_rows_by_task(task)
        return offsets + _compute_corrections(self.coefficients, regressors, task_rows)


def _build_regression_inputs(
    scorers: Sequence[Scorer], margins: Array, task: IntegerArray
) -> tuple[Array, Array]:
    """Return the offsets [row, class] and regressors [row, regressor] of a multinomial regression.

    With m classes, the offsets are 1 - 1/m times the log likelihood ratios of the one-vs-rest
    `scorers` at `margins` [row, class]. The regressors are `margins` / m and a constant.
    """
    log_ratios = [
        scorer.interpolate_log_ratios(class_margins, task)
        for scorer, class_margins in zip(scorers, margins.T, strict=True)
    ]
    class_count = len(scorers)
    # A one-vs-rest ratio also counts the decrease in the other classes' likelihoods, which the
    # softmax would count again. This factor removes the double counting, exactly for two classes.
    offsets = np.column_stack(log_ratios) * (1 - 1 / class_count)
    return offsets, np.column_stack([margins / class_count, np.ones(len(margins))])


def _compute_corrections(
    coefficients: Array, regressors: Array, task_rows: dict[int, IntegerArray]
) -> Array:
    """Return each row of `regressors` times its task's `coefficients`, as [row, class]."""
    corrections = np.empty((len(regressors), coefficients.shape[-1]))
    for task, rows in task_rows.items():
        corrections[rows] = regressors[rows] @ coefficients[task]
    return corrections


def _group_rows_by_task(task: IntegerArray) -> dict[int, IntegerArray]:
    return {index: np.flatnonzero(task == index) for index in np.unique(task).tolist()}
