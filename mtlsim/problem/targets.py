"""The kinds of target that a study can predict: two classes, more, or a real number.

A task's samples are divided into strata, whose training sizes are fixed: its classes, or a single
stratum for a continuous target. Arrays call this axis `label`. A task's test error is the
unweighted mean over its strata of their mean loss.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray

LABELS = np.array([1.0, -1.0])
DEFAULT_LABEL_GAP = 2.0  # the difference between the class labels +1 and -1


@dataclass(frozen=True)
class TargetType(ABC):
    """How targets are encoded and scored. Errors may be NumPy or xarray arrays."""

    name: ClassVar[str]  # as in the study key `target_type`
    error_name: ClassVar[str]  # for figures and findings

    @property
    @abstractmethod
    def labels(self) -> tuple[int, ...]:
        """The coordinate of each stratum in the results."""

    def __reduce__(self) -> tuple[Any, ...]:
        return get_target_type, (self.stratum_count,)  # so that a copy is the same object

    @property
    def stratum_count(self) -> int:
        return len(self.labels)

    @property
    def score_shape(self) -> tuple[int, ...]:
        """The shape of one sample's score: a single number, or one for each class."""
        return ()

    @property
    def score_count(self) -> int:
        return math.prod(self.score_shape)

    @property
    def chance_level(self) -> float | None:
        """The error of random predictions, or None if it depends on the units of the target."""
        return None

    @abstractmethod
    def compute_losses(self, y: Array, scores: Array) -> Array:
        """Return the loss of `scores` [..., row] on each row, whose targets are `y`."""

    def compute_loss_variance(self, error: Any) -> Any:
        """Return the variance of one sample's loss, if its mean is `error`."""
        return error * (1 - error)

    def get_error_unit(self, error: Any) -> Any:
        """Return the unit of tolerances near `error`: 1 for a rate, or else `error` itself."""
        return 1.0


class Binary(TargetType):
    """Labels of +1 and -1, predicted by the sign of a score."""

    name = "binary"
    error_name = "balanced error"

    @property
    def labels(self) -> tuple[int, ...]:
        return 1, -1

    @property
    def chance_level(self) -> float:
        return 0.5

    def compute_losses(self, y: Array, scores: Array) -> Array:
        return (1 - np.sign(y * scores)) / 2  # a score of zero counts as half an error


class Continuous(TargetType):
    """Real targets, under the squared loss."""

    name = "continuous"
    error_name = "mean squared error"

    @property
    def labels(self) -> tuple[int, ...]:
        return (0,)

    def compute_losses(self, y: Array, scores: Array) -> Array:
        return np.square(scores - y)

    def compute_loss_variance(self, error: Any) -> Any:
        return 2 * error**2  # for Gaussian residuals

    def get_error_unit(self, error: Any) -> Any:
        return error


@dataclass(frozen=True)
class Multiclass(TargetType):
    """Three or more classes, counted from 0, and predicted by the largest of one score for each."""

    class_count: int

    name = "multiclass"
    error_name = "balanced error"

    @property
    def labels(self) -> tuple[int, ...]:
        return tuple(range(self.class_count))

    @property
    def score_shape(self) -> tuple[int, ...]:
        return (self.class_count,)

    @property
    def chance_level(self) -> float:
        return 1 - 1 / self.class_count

    def compute_losses(self, y: Array, scores: Array) -> Array:
        """Return the loss of `scores` [..., row, class]. Classes that tie share the prediction."""
        is_largest = scores == scores.max(axis=-1, keepdims=True)
        is_true_class = y[..., None] == np.arange(self.class_count)
        return 1 - (is_largest & is_true_class).sum(axis=-1) / is_largest.sum(axis=-1)


BINARY, CONTINUOUS = Binary(), Continuous()
TARGET_TYPE_NAMES = (BINARY.name, CONTINUOUS.name, Multiclass.name)


@cache
def get_target_type(stratum_count: int) -> TargetType:
    """Return the target type whose tasks have `stratum_count` strata."""
    return {1: CONTINUOUS, 2: BINARY}.get(stratum_count) or Multiclass(stratum_count)


def read_target_type(attrs: Mapping[Any, Any]) -> TargetType:
    """Return the target type of a Dataset with the attributes `attrs`. Older ones are binary."""
    if attrs.get("target_type") == CONTINUOUS.name:
        return CONTINUOUS
    return get_target_type(attrs.get("class_count", 2))


def compute_mean_labels(counts: IntegerArray) -> Array:
    """Return each task's mean of the labels +1 and -1, from the class `counts` [task, label].

    This mean is added to every score of the task. Under strong regularisation the rest of the score
    is so small that the sum would lose it to rounding, so studies use centred labels.
    """
    return counts @ LABELS / counts.sum(axis=-1)


def average_strata(values: Array) -> Array:
    """Return the mean of `values` over its last axis, `label`."""
    # `mean` is several times slower over so short an axis.
    first, *others = np.moveaxis(values, -1, 0)
    return sum(others, first) / values.shape[-1]
