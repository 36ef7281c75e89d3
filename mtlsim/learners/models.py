"""Fitted linear and nonlinear models, and validation of the arrays that a learner returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.errors import InputError
from mtlsim.problem import Sample
from mtlsim.problem.targets import BINARY, TargetType

ScoreFunction = Callable[[Array, IntegerArray], Any]  # (X, task) -> one value for each row


@dataclass(frozen=True)
class LinearModel:
    """One linear model per task, whose score is weights[task] . x + intercepts[task]."""

    weights: Array  # [task, p], for p features. With more than two classes, [task, class, p]
    intercepts: Array  # [task] or [task, class]

    @classmethod
    def from_coefficients(cls, weights: Any, intercepts: Any, sample: Sample) -> LinearModel:
        """Return a model of `sample` with validated copies of `weights` and `intercepts`."""
        shape = len(sample.counts), *sample.target_type.score_shape
        owner = "each task and class" if len(shape) > 1 else "each task"
        p = sample.rows.shape[1]
        return cls(
            validate_learner_output("weights", weights, (*shape, p), f"p weights for {owner}"),
            validate_learner_output("intercepts", intercepts, shape, f"one intercept for {owner}"),
        )

    def compute_scores(self, X: Array, task: IntegerArray) -> Array:
        rows = X if self.intercepts.ndim == 1 else X[:, None]
        return np.vecdot(rows, self.weights[task]) + self.intercepts[task]


@dataclass(frozen=True)
class NonlinearModel:
    """A model that can be evaluated only by calling it on test samples."""

    target_type: TargetType
    score_function: ScoreFunction
    # If set, the error is computed from these labels instead of the scores' signs, as a
    # classifier's `predict` may use a nonzero threshold.
    predict_function: ScoreFunction | None = None

    def compute_scores(self, X: Array, task: IntegerArray) -> Array:
        shape = len(X), *self.target_type.score_shape
        description = f"one score for each row of X{' and each class' if len(shape) > 1 else ''}"
        return validate_learner_output("scores", self.score_function(X, task), shape, description)

    def predict_labels(self, X: Array, task: IntegerArray) -> Array:
        """Return the predicted labels as scores: ±1, or one-hot rows for more than two classes."""
        assert self.predict_function
        labels = validate_learner_output(
            "predictions", self.predict_function(X, task), (len(X),), "one label for each row of X"
        )
        is_class = labels[:, None] == self.target_type.labels
        if (is_invalid := ~is_class.any(axis=1)).any():
            names = "+1 and -1" if self.target_type is BINARY else f"0 to {is_class.shape[1] - 1}"
            raise InputError(
                f"predict returned {labels[is_invalid][0]:g} for row {is_invalid.argmax()} of X, "
                f"but the labels are {names}. Use a classifier."
            )
        return labels if self.target_type is BINARY else is_class.astype(float)


FittedModel = LinearModel | NonlinearModel


def validate_learner_output(
    name: str, values: Any, expected_shape: tuple[int, ...], shape_description: str
) -> Array:
    """Return a float copy of `values`. Raise `InputError` unless finite and of `expected_shape`.

    `name` and `shape_description` are for the error message. The copy is needed because the
    learner may overwrite its array on its next call.
    """
    array = np.array(values)
    if array.dtype.kind not in "iuf":
        raise InputError(f"the returned {name} are of type {array.dtype}. Return real numbers.")
    if array.shape != expected_shape:
        raise InputError(
            f"the returned {name} have shape {array.shape}. Return {expected_shape}: "
            f"{shape_description}."
        )
    if (is_invalid := ~np.isfinite(array)).any():
        raise InputError(
            f"the returned {name} contain NaN or infinity, in {is_invalid.sum()} of {array.size} "
            f"entries: {name}{np.argwhere(is_invalid)[0].tolist()} is {array[is_invalid][0]}. "
            "Return finite numbers."
        )
    return array.astype(float, copy=False)
