"""`mtlsim tune` for a table with two or more classes."""

import json
from contextlib import suppress
from itertools import cycle

import numpy as np
from tqdm import tqdm

from mtlsim.cli.tune_classifier_report import (
    build_binary_records,
    build_multiclass_records,
    print_binary_report,
    print_multiclass_report,
)
from mtlsim.cli.tune_common import (
    TuneRequest,
    build_inputs,
    build_table_record,
    print_data_notes,
)
from mtlsim.core.arrays import IntegerArray
from mtlsim.core.errors import InputError
from mtlsim.data.tables import Table, read_table
from mtlsim.data.tables.labels import list_label_warnings
from mtlsim.data.tables.scales import validate_feature_scales
from mtlsim.tuning import (
    MIN_CLASS_SIZE,
)
from mtlsim.tuning.groups import select_representative_rows
from mtlsim.tuning.multiclass_error import estimate_multiclass_errors
from mtlsim.tuning.one_vs_rest import tune_one_vs_rest
from mtlsim.tuning.saved_model import SavedClassifier


def tune_classifier(request: TuneRequest) -> None:
    """Tune, save and print the classifier that `request` describes."""
    table = read_table(request.path, request.options, request.tasks, allows_multiclass=True)
    rows, skipped_tasks = _select_tunable_rows(table)
    if skipped_tasks and (request.tasks or not len(rows)):
        reason = next(iter(skipped_tasks.values()))
        raise InputError(
            f"{request.path}: {reason} Add samples, or choose other tasks with --task."
        )
    names = [name for name in table.task_names if name not in skipped_tasks]
    inputs = build_inputs(request, table, rows, names)
    # The cross-validation folds depend on the order of tasks and rows. Order them as
    # `MultiTaskLSSVM.fit` does, so that the command and the estimator give the same result.
    sorted_names = _sort_task_names(names)
    task_indices = {name: index for index, name in enumerate(sorted_names)}
    task = np.array([task_indices.get(name, -1) for name in table.task_names])[table.task]
    is_tuned = task >= 0
    X, task = (table.X[is_tuned] - inputs.means) / inputs.scales, task[is_tuned]
    validate_feature_scales(X, table.feature_names, "Use --standardise.")
    is_binary, ids = len(table.label_names) == 2, table.sample_ids[is_tuned]
    labels = (table.y > 0 if is_binary else table.y).astype(int)[is_tuned]
    fit = tune_one_vs_rest(
        X,
        labels,
        task,
        np.array(table.label_names[::-1] if is_binary else table.label_names, object),
        ids,
        task_names=sorted_names,
        progress=lambda steps, description: tqdm(steps, description, leave=False, disable=None),
    )
    indices = {name: task_indices[name] for name in names}
    if is_binary:
        records, overall = build_binary_records(fit, indices)
    else:
        estimates = estimate_multiclass_errors(fit, labels, task, ids)
        records, overall = build_multiclass_records(fit, indices, table.label_names, *estimates)
    if request.save_path:
        label_names = dict(zip(table.task_names, table.task_label_names, strict=True))
        SavedClassifier(
            inputs,
            fit.scorer.reorder_tasks(list(indices.values())),
            label_names=list(table.label_names),
            task_label_names=[list(label_names[name]) for name in names],
        ).write(request.save_path)
    warnings = [f"{reason} The task was skipped." for reason in skipped_tasks.values()]
    warnings += list_label_warnings(table.label_names, np.bincount(labels), request.options)
    warnings += [
        f"The error of task {record['task']!r} is unknown: too few of its groups have a single "
        "label. Add groups."
        for record in records
        if record["predicted_error"] is None
    ]
    if request.as_json:
        names_record = (
            {"positive_label": table.label_names[0]} if is_binary else {"labels": table.label_names}
        )
        report = {
            **names_record,
            **build_table_record(table),
            "tasks": records,
            "overall": overall,
            "left_out_tasks": list(skipped_tasks),
            "warnings": warnings,
        }
        print(json.dumps(report, indent=2))
        return
    if is_binary:
        print_binary_report(records, overall)
    else:
        print_multiclass_report(records, overall, table.label_names, np.bincount(labels))
    print_data_notes(request, table, rows, warnings)


def _select_tunable_rows(table: Table) -> tuple[IntegerArray, dict[str, str]]:
    """Return the row indices of the tasks with enough samples, and why each other task is skipped.

    Duplicate rows of `table` are omitted, unless the user gave --group-column.
    """
    is_binary, skipped_tasks = len(table.label_names) == 2, {}
    # Each one-vs-rest fit selects its own representatives, which can differ within a group.
    signs = (
        [table.y]
        if is_binary
        else [np.where(table.y == label, 1.0, -1.0) for label in table.target_type.labels]
    )
    masks = [select_representative_rows(table.sample_ids, y, table.task) for y in signs]
    counts = [mask[rows].sum() for rows, mask in zip(table.iter_class_indices(), cycle(masks))]
    task_counts = np.reshape(counts, (len(table.task_names), -1))
    tasks = zip(table.task_names, table.task_label_names, task_counts, strict=True)
    for name, labels, class_counts in tasks:
        if class_counts.min() < MIN_CLASS_SIZE:
            skipped_tasks[name] = (
                f"Task {name!r} has too few samples labelled {labels[class_counts.argmin()]!r}: "
                f"{class_counts.min()}, where tuning needs {MIN_CLASS_SIZE}."
            )
    is_selected = (task_counts.min(axis=1) >= MIN_CLASS_SIZE)[table.task]
    if table.group is None:
        is_selected &= masks[0]
    return np.flatnonzero(is_selected), skipped_tasks


def _sort_task_names(names: list[str]) -> list[str]:
    """Sort `names` numerically if all are numbers, or else as text, like `MultiTaskLSSVM.fit`."""
    with suppress(ValueError):
        return sorted(names, key=float)
    return sorted(names)
