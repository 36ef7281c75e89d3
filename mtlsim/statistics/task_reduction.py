"""Reducing a quantity over the tasks, to their mean or to the worst task's value."""

from typing import Any

import numpy as np

from mtlsim.core.arrays import Array

TASK_REDUCTIONS = ("mean", "max")
# The worst task has the minimum of these metrics, and the maximum of any other variable.
LARGER_IS_BETTER_METRICS = frozenset({"auc", "r2"})


def is_task_reduction(task: object) -> bool:
    """Return whether `task`, as given in `focus` or to a figure, is "mean" or "max"."""
    return isinstance(task, str) and task in TASK_REDUCTIONS


def describe_name_conflict(key: str, reduction: str, task_index: int) -> str:
    """Return the error message for `key` = `reduction`, where a task also has that name."""
    return (
        f"{key} is {reduction!r}, which is both the name of task {task_index} and a reduction over "
        f"all tasks. Use {task_index} for that task, or rename it in the data to use the reduction."
    )


def reduce_task_axis(
    values: Array, is_present: Any, reduction: str, name: str = "error", axis: int = -1
) -> Array:
    """Return the `reduction` of the variable `name` along `axis`, which is kept with size 1.

    `is_present` broadcasts against `values`, and is False for a task that a setting lacks. If any
    other task's value is NaN the result is too, so it never describes only some of the tasks.
    """
    # NumPy reduces a short last axis slowly, so make the task axis the first of a contiguous copy.
    is_present = np.moveaxis(np.asarray(is_present), axis, 0)
    by_task = np.moveaxis(values, axis, 0).astype(float, order="C")
    function: np.ufunc
    if reduction == "mean":
        function, identity = np.add, 0.0
    elif name in LARGER_IS_BETTER_METRICS:
        function, identity = np.minimum, np.inf
    else:
        function, identity = np.maximum, -np.inf
    if not is_present.all():
        np.copyto(by_task, identity, where=~is_present)
    task_count = is_present.sum(axis=0)
    divisor = np.where(task_count > 0, task_count if reduction == "mean" else 1, np.nan)
    return np.expand_dims(function.reduce(by_task, axis=0) / divisor, axis)
