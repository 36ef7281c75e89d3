"""`mtlsim tune` for a table with a continuous target."""

import json
from itertools import compress
from typing import Any

import numpy as np

from mtlsim.cli.tune_common import (
    TuneRequest,
    build_inputs,
    build_table_record,
    format_penalty,
    grade_gain,
    print_data_notes,
    print_penalty_notes,
    print_task_rows,
)
from mtlsim.core.arrays import IntegerArray
from mtlsim.core.errors import InputError
from mtlsim.data.tables import RegressionTable, read_regression_table
from mtlsim.data.tables.scales import validate_feature_scales
from mtlsim.tuning import (
    MIN_TASK_SIZE,
    tune_regression,
)
from mtlsim.tuning.regression_gain import compare_with_single_task
from mtlsim.tuning.saved_model import SavedRegressor
from mtlsim.tuning.scorer import Predictor


def tune_regressor(request: TuneRequest) -> None:
    """Tune, save and print the regressor that `request` describes."""
    table = read_regression_table(request.path, request.options, request.tasks)
    rows, skipped_tasks = _select_tunable_rows(table, request)
    task_indices, task = np.unique(table.task[rows], return_inverse=True)
    names = [table.task_names[index] for index in task_indices]
    inputs = build_inputs(request, table, rows, names)
    X, y, ids = (
        (table.X[rows] - inputs.means) / inputs.scales,
        table.y[rows],
        table.sample_ids[rows],
    )
    validate_feature_scales(X, table.feature_names, "Use --standardise.")
    result = tune_regression(X, y, task, ids=ids)
    comparison = compare_with_single_task(result, X, y, task, ids)
    target_column, has_others = request.options.target_column or "", len(names) > 1
    if request.save_path:
        predictor = Predictor(result.weights, result.intercepts)
        SavedRegressor(inputs, predictor, target_column).write(request.save_path)
    records = [
        {
            "task": name,
            "samples": len(np.unique(ids[task == index])),
            "target_variance": float(y[task == index].var(ddof=1)),
            "loo_mse": float(result.loo_mse[index]),
            "loo_mse_std": float(comparison.loo_mse_std[index]),
            "single_task_loo_mse": float(comparison.single_task_loo_mse[index]),
            **_build_gain_record(comparison.gain[index], comparison.gain_std[index], has_others),
        }
        for index, name in enumerate(names)
    ]
    warnings = [f"{reason} The task was skipped." for reason in skipped_tasks.values()]
    report = {
        "target_column": target_column,
        **build_table_record(table),
        "lam": result.lam,
        "pooled": result.is_pooled,
        "gamma": result.gamma,
        "tasks": records,
        "overall": _build_gain_record(
            comparison.overall_gain, comparison.overall_gain_std, has_others
        ),
        "left_out_tasks": list(skipped_tasks),
        "warnings": warnings,
    }
    if request.as_json:
        print(json.dumps(report, indent=2))
        return
    _print_report(report)
    print_data_notes(request, table, rows, warnings)


def _select_tunable_rows(
    table: RegressionTable, request: TuneRequest
) -> tuple[IntegerArray, dict[str, str]]:
    """Return the row indices of the tasks with enough samples, and why each other task is skipped.

    A task of one row is often a misspelt name or a row of totals, which would distort the scales.
    """
    is_tunable = np.array(
        [len(set(table.sample_ids[rows])) >= MIN_TASK_SIZE for rows in table.iter_task_indices()]
    )
    skipped_tasks = {
        name: f"Task {name!r} has only 1 sample, where tuning needs {MIN_TASK_SIZE}."
        for name in compress(table.task_names, ~is_tunable)
    }
    if skipped_tasks and (request.tasks or not is_tunable.any()):
        raise InputError(
            f"{request.path}: {next(iter(skipped_tasks.values()))} Duplicates or a group count "
            "once. Add samples, or choose other tasks with --task."
        )
    return np.flatnonzero(is_tunable[table.task]), skipped_tasks


def _build_gain_record(gain: float, standard_error: float, has_others: bool) -> dict[str, Any]:
    """Return the JSON fields for `gain`, the reduction in MSE from using other tasks."""
    if not has_others:
        evidence = "no others"
    else:
        evidence = grade_gain(gain, standard_error) if standard_error else "no sign"
    return {
        "loo_gain": float(gain),
        "loo_gain_std": float(standard_error),
        "others_help": evidence,
    }


def _format_estimate(record: dict[str, Any], key: str, sign: str = "") -> str:
    """Format `record[key]` with its standard error, if it has one."""
    text, standard_error = _format_number(record[key], 4, sign), record.get(f"{key}_std")
    return f"{text} ± {_format_number(standard_error, 2)}" if standard_error else text


def _format_number(value: float, digit_count: int, sign: str = "") -> str:
    """Round `value` to `digit_count` significant digits, and print 12,340 instead of 1.234e+04."""
    return format(float(f"{value:.{digit_count}g}"), f"{sign},.12g")


def _print_report(report: dict[str, Any]) -> None:
    headers = (
        "task",
        "samples",
        "target variance",
        "leave-one-out MSE",
        "single-task MSE",
        "gain",
        "positive transfer",
    )
    rows = [
        (
            record["task"],
            f"{record['samples']:,}",
            _format_estimate(record, "target_variance"),
            _format_estimate(record, "loo_mse"),
            _format_estimate(record, "single_task_loo_mse"),
            _format_estimate(record, "loo_gain", "+"),
            record["others_help"],
        )
        for record in report["tasks"]
    ]
    # A single task is its own baseline, so omit the comparison.
    column_count = len(headers) if len(rows) > 1 else headers.index("single-task MSE")
    print_task_rows(headers[:column_count], [row[:column_count] for row in rows])
    print()
    if len(rows) > 1:
        overall = report["overall"]
        print(
            f"Over all tasks, the mean gain is {_format_estimate(overall, 'loo_gain', '+')}. "
            f"Positive transfer: {overall['others_help']}."
        )
    lam = "pooled" if report["pooled"] else format_penalty(report["lam"])
    print(f"Lambda: {lam}. Gamma: {format_penalty(report['gamma'])}.")
    print_penalty_notes(report["pooled"], [report["gamma"]])
    print(
        "Tuning minimises the leave-one-out MSE, so it is optimistic, most of all for small tasks."
    )
