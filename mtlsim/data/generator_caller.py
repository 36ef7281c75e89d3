"""Calling a user's generator, and validating the arrays that it returns."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.errors import InputError
from mtlsim.core.random_streams import StreamPurpose, make_rng
from mtlsim.data.callable_model import (
    UserFunction,
    validate_finite,
)
from mtlsim.problem.targets import BINARY, TargetType

_PROBE_ROW_COUNT = 64  # per task
PROPORTION_ROW_COUNT = 512  # per task, in each call that measures the class proportions


class GeneratedSamples(NamedTuple):
    """The validated output of one call of a generator."""

    X: Array
    y: Array
    strata: IntegerArray  # task * stratum count + label
    coefficients: Array | None  # [task, p]


@dataclass(frozen=True)
class GeneratorCaller:
    """Calls a user's generator, and validates its output."""

    function: UserFunction
    task_count: int
    target_type: TargetType
    p: int = 0  # the feature count, or 0 until a first call has shown it
    has_coefficients: bool = False  # whether that call returned `coef`

    def draw_probe(self, seed: int) -> GeneratedSamples:
        counts = np.full(self.task_count, _PROBE_ROW_COUNT)
        return self.draw_samples(make_rng(StreamPurpose.TRAINING, seed), counts)

    def measure_proportions(self, call_index: int) -> Array:
        """Return the proportions of the classes [task, label] in one call."""
        counts = np.full(self.task_count, PROPORTION_ROW_COUNT)
        strata = self.draw_samples(make_rng(StreamPurpose.MOMENTS, call_index), counts).strata
        class_count = self.task_count * self.target_type.stratum_count
        class_sizes = np.bincount(strata, minlength=class_count).reshape(self.task_count, -1)
        return class_sizes / PROPORTION_ROW_COUNT

    def draw_samples(self, rng: np.random.Generator, counts: IntegerArray) -> GeneratedSamples:
        """Return `counts` [task] samples."""
        call_text = f"data.generator: {self.function.name}(rng, counts={_abbreviate(counts)})"
        with self.function.translate_errors(call_text):
            result = self.function(rng, counts.copy())
        if not isinstance(result, tuple | list) or len(result) not in (3, 4):
            length = f" and length {len(result)}" if isinstance(result, tuple | list) else ""
            raise InputError(
                f"{call_text} returned a value of type {type(result).__name__}{length}. Return "
                "(X, y, task), or (X, y, task, coef)."
            )
        if self.p and (len(result) == 4) != self.has_coefficients:
            raise InputError(f"{call_text} returns coef at some seeds only. Always return it.")
        n = int(counts.sum())
        X = _convert_array(call_text, "X", result[0], (n, self.p or "p"))
        y = _convert_array(call_text, "y", result[1], (n,))
        task = _convert_array(call_text, "task", result[2], (n,))
        coefficients = None
        if len(result) == 4:
            coefficients = _convert_array(call_text, "coef", result[3], (len(counts), X.shape[1]))
        if not np.array_equal(np.sort(task), np.repeat(np.arange(len(counts)), counts)):
            values, value_counts = np.unique(task, return_counts=True)
            raise InputError(
                f"{call_text} returned the task values {_abbreviate(values)} with "
                f"{_abbreviate(value_counts)} samples. Return counts[i] samples with task = i, "
                "counted from 0."
            )
        strata = task.astype(int) * self.target_type.stratum_count + self._index_labels(
            call_text, y
        )
        return GeneratedSamples(X, y, strata, coefficients)

    def _index_labels(self, call_text: str, y: Array) -> IntegerArray:
        """Return the index on the axis `label` of each of the targets `y`."""
        if self.target_type.stratum_count == 1:
            return np.zeros(len(y), int)
        if self.target_type is not BINARY:
            if not (is_valid := np.isin(y, self.target_type.labels)).all():
                raise InputError(
                    f"{call_text} returned y = {y[~is_valid][0]:g}, but data.target_type is "
                    f"multiclass. Return integers from 0, below data.classes or "
                    f"{self.target_type.stratum_count}."
                )
            return y.astype(int)
        if (values := {*np.unique(y).tolist()}) - {-1, 1} and values - {0, 1}:
            raise InputError(
                f"{call_text} returned the y values {_abbreviate(np.unique(y))}, but "
                "data.target_type is binary. Return +1 and -1, or 1 and 0, or use target_type: "
                "continuous or multiclass."
            )
        return (y <= 0).astype(int)


def _convert_array(call_text: str, name: str, value: Any, shape: tuple[int | str, ...]) -> Array:
    """Return the generator's output `name` as finite floats of `shape`, where "p" is any size."""
    try:
        array = np.asarray(value)
    except ValueError:  # rows of different lengths
        array = np.empty(0, object)
    if array.dtype.kind not in "biuf":
        raise InputError(
            f"{call_text} returned {name} of type {array.dtype}. Return an array of real numbers."
        )
    expected_shape = tuple(
        array.shape[-1] if size == "p" and array.ndim else size for size in shape
    )
    if array.shape != expected_shape or not array.size:
        raise InputError(
            f"{call_text} returned {name} of shape {array.shape}. Return "
            f"({', '.join(map(str, shape))}{',' if len(shape) == 1 else ''})."
        )
    axis_names = (f"{name} at row", "column")[: array.ndim]
    validate_finite(call_text, array, axis_names)
    return array.astype(float, copy=False)


def _abbreviate(values: Any) -> str:
    items = [f"{value:g}" for value in values[:6]]
    return f"[{', '.join(items)}{', ...' if len(values) > 6 else ''}]"
