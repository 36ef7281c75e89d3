"""The keys `lambda_scale_i` and `gamma_scale_i`, which multiply task i's lambda and gamma."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from mtlsim.core.errors import InputError
from mtlsim.data.setting import parse_scale_axis
from mtlsim.problem.hyperparameters import TaskScales


def build_task_scales(values: Mapping[str, Any], task_count: int) -> TaskScales | None:
    """Return the scales in `values`, by key, of the first `task_count` tasks. None if all are 1."""
    scales = {"lambda": np.ones(task_count), "gamma": np.ones(task_count)}
    for key, value in values.items():
        if (scale := parse_scale_axis(key)) and scale.task < task_count:
            scales[scale.hyperparameter][scale.task] = value
    if all((factors == 1).all() for factors in scales.values()):
        return None
    return TaskScales(lam=scales["lambda"], gamma=scales["gamma"])


def validate_scaled_task(key_path: str, key: str, task_count: int) -> None:
    """Raise InputError if `key` is the scale of a task beyond the first `task_count`."""
    if (scale := parse_scale_axis(key)) and scale.task >= task_count:
        raise InputError(
            f"{key_path}.{key}: there is no task {scale.task}, as the data has {task_count}, "
            "counted from 0. Remove it, or set data.tasks."
        )


def describe_scale_keys(hyperparameter: str) -> str:
    """Return the advice for a user who wants a `hyperparameter`, such as gamma, for each task."""
    return (
        f"for a {hyperparameter} for each task, give {hyperparameter}_scale_0, "
        f"{hyperparameter}_scale_1 and so on, which multiply {hyperparameter}"
    )


def reject_per_task_key(key_path: str, key: str) -> None:
    """Raise InputError if `key` is a guess at a scale's name, such as `gamma_0`."""
    pattern = r"(gamma|lam)(?:bda)?(?:_?(?:task_?)?\d+(?:_scale)?|_scales?_?\d*)"
    if (match := re.fullmatch(pattern, key.lower())) and not parse_scale_axis(key.lower()):
        advice = describe_scale_keys("gamma" if match[1] == "gamma" else "lambda")
        raise InputError(f"{key_path}: unknown key {key!r}; {advice}.")
