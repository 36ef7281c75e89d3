"""Validating a study's `focus`: the axis values and the task that its report shows."""

import math
from dataclasses import replace

from mtlsim.core.errors import InputError
from mtlsim.core.scalars import parse_data_value, unmark_quoted
from mtlsim.statistics.task_reduction import (
    TASK_REDUCTIONS,
    describe_name_conflict,
    is_task_reduction,
)
from mtlsim.study.error_messages import (
    format_value,
    make_unknown_name_error,
    normalise_keys,
)
from mtlsim.study.spec import to_axis_key
from mtlsim.study.study import Study

# The data keys that cannot be axes, with the fix.
_FIXED_KEYS = {
    "classes": "Move one value under data, and make a study for each number of classes.",
    "test": "Move it under data, or give each test distribution a scenario.",
}


def resolve_focus(study: Study) -> Study:
    """Return `study` with `focus`, the axis values and task that the report shows, validated.

    A task name in `focus` is replaced by the task's index.
    """
    axes = {to_axis_key(axis): values for axis, values in study.axes.items() if axis != "seed"}
    focus: dict[str, str | float] = {}
    for key, value in normalise_keys("focus", study.file.focus, [*axes, "task"]).items():
        value = unmark_quoted(value)
        if key == "task":
            focus[key] = _resolve_focus_task(study, value)
        elif isinstance(axes[key][0], str):
            if value not in axes[key]:
                raise make_unknown_name_error(
                    f"focus.{key}", "value", str(value), list(map(str, axes[key]))
                )
            focus[key] = value
        else:
            number = parse_data_value(value)
            if not isinstance(number, int | float) or not math.isfinite(number):
                raise InputError(
                    f"focus.{key}: {format_value(value)} is not allowed; use a number."
                )
            focus[key] = float(number)
    return replace(study, file=study.file.model_copy(update={"focus": focus}))


def _resolve_focus_task(study: Study, task: str | float) -> str | float:
    """Return `task` if it is "mean" or "max", and else the index of the task that it names."""
    if not is_task_reduction(task):
        return _find_task_index(study, task)
    for setting in study.settings:
        if task in (task_names := setting.task_names or []):
            index = task_names.index(str(task))
            raise InputError(describe_name_conflict("focus.task", str(task), index))
    return task


def _find_task_index(study: Study, task: str | float) -> float:
    """Return the index of `task`, a name or an index. A name takes priority, as it may be "1"."""
    task_names = study.settings[0].task_names or []
    if task in task_names:
        return float(task_names.index(str(task)))
    if parse_data_value(task) not in range(study.task_count):
        choices = ", ".join([f"0 to {study.task_count - 1}", *task_names[:8], *TASK_REDUCTIONS])
        raise InputError(f"focus.task: there is no task {format_value(task)}. Use {choices}.")
    return float(task)
