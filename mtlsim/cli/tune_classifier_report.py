"""The JSON records and the printed table of `mtlsim tune` for a classifier."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mtlsim.cli.tune_common import (
    MAX_PENALTY,
    format_penalty,
    grade_gain,
    print_penalty_notes,
    print_task_rows,
)
from mtlsim.core.arrays import IntegerArray
from mtlsim.tuning import TaskResult
from mtlsim.tuning.multiclass_error import MulticlassEstimate
from mtlsim.tuning.one_vs_rest import ClassifierFit

type Record = dict[str, Any]


def build_binary_records(
    fit: ClassifierFit, indices: dict[str, int]
) -> tuple[list[Record], Record]:
    """Return the JSON records of the tasks and of their mean gain.

    `indices` maps each task's name to its index in `fit`, in the order of the output.
    """
    (result,), records = fit.results, []
    for name, index in indices.items():
        task = result.tasks[index]
        records.append(
            {
                "task": name,
                "samples": _count_samples(task),
                **_build_parameter_record(task, indices),
                **_build_error_record(task.predicted_error, task.predicted_error_std),
                **_build_gain_record(task.predicted_gain, task.predicted_gain_std),
            }
        )
    return records, _build_gain_record(result.overall_gain, result.overall_gain_std)


def build_multiclass_records(
    fit: ClassifierFit,
    indices: dict[str, int],
    label_names: Sequence[str],
    estimates: list[MulticlassEstimate],
    overall_gain: tuple[float, float],
) -> tuple[list[Record], Record]:
    """Return `build_binary_records` for the classes `label_names`, with a record for each class."""
    records = []
    for name, index in indices.items():
        tasks, estimate = [result.tasks[index] for result in fit.results], estimates[index]
        class_records = [
            {
                "label": label,
                "predicted_error": _encode_number(error),
                **_build_parameter_record(task, indices),
            }
            for label, task, error in zip(label_names, tasks, estimate.class_errors, strict=True)
        ]
        records.append(
            {
                "task": name,
                "samples": _count_samples(tasks[0]),
                **_build_error_record(*estimate.error),
                **_build_gain_record(*estimate.gain),
                "classes": class_records,
            }
        )
    return records, _build_gain_record(*overall_gain)


def print_binary_report(records: list[Record], overall: Record) -> None:
    """Print the result of `build_binary_records`."""
    lambdas = ["pooled" if task["pooled"] else format_penalty(task["lam"]) for task in records]
    gammas = [task["gamma"] for task in records]
    _print_task_table(
        records, overall, {"lambda": lambdas, "gamma": [*map(format_penalty, gammas)]}
    )
    print_penalty_notes(any(task["pooled"] for task in records), gammas)


def print_multiclass_report(
    records: list[Record], overall: Record, label_names: Sequence[str], row_counts: IntegerArray
) -> None:
    """Print the result of `build_multiclass_records`, and the `row_counts` of each class."""
    _print_task_table(records, overall, {"worst class": [*map(_format_worst_class, records)]})
    classes = [f"{name!r} ({count:,})" for name, count in zip(label_names, row_counts, strict=True)]
    print(f"\n{len(classes)} classes, with their row counts: {', '.join(classes)}")
    print(
        f"The error is the mean over classes, and chance level is {1 - 1 / len(classes):.3f}. "
        "--json gives each class's error, lambda and gamma."
    )


def _count_samples(task: TaskResult) -> int:
    return sum(map(len, task.out_of_fold.margins)) if task.out_of_fold else 0


def _encode_number(value: float) -> float | None:
    """Return `value` for JSON, which has no NaN."""
    return None if np.isnan(value) else float(value)


def _build_parameter_record(task: TaskResult, indices: dict[str, int]) -> Record:
    return {
        "lam": float(task.lam),
        "pooled": bool(task.lam > MAX_PENALTY),
        "gamma": float(task.gamma),
        "label_gaps": {name: float(task.label_gaps[index]) for name, index in indices.items()},
        "anchor": float(task.anchor),
        "threshold": float(task.threshold),
    }


def _build_error_record(error: float, standard_error: float) -> Record:
    return {
        "predicted_error": _encode_number(error),
        "predicted_error_std": _encode_number(standard_error),
    }


def _build_gain_record(gain: float, standard_error: float) -> Record:
    """Return the JSON fields for `gain`, the predicted error reduction from using other tasks."""
    return {
        "predicted_gain": _encode_number(gain),
        "predicted_gain_std": _encode_number(standard_error),
        "others_help": grade_gain(gain, standard_error),
    }


def _format_estimate(record: Record, key: str, sign: str = "") -> str:
    """Format `record[key]` with its standard error, which is 0 for the gain of a single task."""
    value, standard_error = record[key], record[f"{key}_std"]
    if value is None:
        return "unknown"
    return f"{value:{sign}.3f} ± {standard_error:.3f}" if standard_error else ""


def _format_worst_class(record: Record) -> str:
    if record["predicted_error"] is None:
        return "unknown"
    worst = max(record["classes"], key=lambda class_record: class_record["predicted_error"])
    error = worst["predicted_error"]
    return f"{worst['label'][:40]!r}: {error:.3f}" if error else ""


def _print_task_table(
    records: list[Record], overall: Record, extra_columns: dict[str, list[str]]
) -> None:
    columns = {
        "task": [task["task"] for task in records],
        "samples": [f"{task['samples']:,}" for task in records],
        **extra_columns,
        "predicted error": [_format_estimate(task, "predicted_error") for task in records],
        "gain over single-task": [
            _format_estimate(task, "predicted_gain", "+") for task in records
        ],
        "positive transfer": [task["others_help"] for task in records],
    }
    print_task_rows(list(columns), zip(*columns.values(), strict=True))
    if len(records) > 1:
        gain = _format_estimate(overall, "predicted_gain", "+")
        print(
            f"\nOver all tasks, the mean gain is {gain}. "
            f"Positive transfer: {overall['others_help']}."
        )
