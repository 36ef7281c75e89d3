"""The command that scores new rows with a saved model."""

import csv
import io
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
lazy import numpy as np
lazy from scipy.special import expit

from mtlsim.cli.tune_command import EncodingOption, SheetOption, validate_output_path
from mtlsim.core.errors import InputError
from mtlsim.core.files import write_atomically
lazy from mtlsim.core.arrays import Array, IntegerArray
lazy from mtlsim.data.tables import TableOptions, read_new_rows
lazy from mtlsim.data.tables.columns import Columns
lazy from mtlsim.data.tables.options import format_names
lazy from mtlsim.tuning.multiclass import MulticlassScorer
lazy from mtlsim.tuning.saved_model import SavedClassifier, SavedRegressor, read_model
lazy from mtlsim.tuning.scorer import UNSEEN_TASK
lazy from mtlsim.tuning.task_names import find_task_indices


def predict(
    model: Annotated[Path, typer.Argument(help="A file from `mtlsim tune --save`.")],
    data: Annotated[Path, typer.Argument(help="New rows, in any format that `tune` reads.")],
    out: Annotated[Path | None, typer.Option(help="The CSV to write. Default: print it.")] = None,
    task_column: Annotated[
        str | None, typer.Option(help="The task column. Default: as in training.")
    ] = None,
    unseen_task: Annotated[
        Literal["refuse", "shared"],
        typer.Option(help="What to do with a task that is not in the model."),
    ] = "refuse",
    unseen_category: Annotated[
        Literal["refuse", "drop"],
        typer.Option(help="What to do with a new category. drop gives empty fields."),
    ] = "refuse",
    missing_values: Annotated[
        list[str] | None,
        typer.Option("--missing-value", help="An additional missing-value code; may repeat."),
    ] = None,
    incomplete_rows: Annotated[
        Literal["refuse", "drop"],
        typer.Option(help="What to do with missing values. drop gives empty fields."),
    ] = "refuse",
    encoding: EncodingOption = "utf-8",
    sheet: SheetOption = None,
) -> None:
    """Score new rows with a saved model: each row's label and probabilities, or its prediction."""
    if out:
        validate_output_path(out, "--out", model, data)
    saved = read_model(model)
    inputs = saved.inputs
    options = TableOptions(
        task_column or inputs.task_column or None,
        missing_values=(*inputs.missing_values, *(missing_values or ())) or None,
        incomplete_rows=incomplete_rows,
        encoding=encoding,
        sheet=sheet,
        is_from_command_line=True,
    )
    new_rows = read_new_rows(
        data,
        options,
        inputs.column_names,
        inputs.column_ranges,
        inputs.categories,
        unseen_category == "drop",
    )
    columns, rows, unseen_task_count = new_rows.columns, new_rows.rows, 0
    X = (new_rows.X - inputs.means) / inputs.scales
    if options.task_column is None:
        header = [
            f"{name}_{field}"
            for index, name in enumerate(inputs.task_names)
            for field in _list_fields(saved, index)
        ]
        output = np.full((len(columns.X), len(header)), "", object)
        tasks = [np.full(len(rows), task) for task in range(len(inputs.task_names))]
        output[rows] = np.hstack([_score_rows(saved, X, task) for task in tasks])
    else:
        (names,) = columns.key_columns
        task = find_task_indices(names[rows].tolist(), inputs.task_names)
        unseen_task_count = int(np.count_nonzero(task == UNSEEN_TASK))
        if unseen_task == "refuse" and unseen_task_count:
            row = rows[task.argmin()]
            raise InputError(
                f"{data}: {columns.describe_cell(row, options.task_column)} contains "
                f"{names[row][:40]!r}, but the model's tasks are "
                f"{format_names(inputs.task_names)}. Correct it, or use `--unseen-task shared`."
            )
        header = ["task", *_list_fields(saved)]
        output = np.full((len(names), len(header)), "", object)
        output[:, 0] = names
        output[rows, 1:] = _score_rows(saved, X, task)

    output = _insert_blank_rows(output, columns)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *output.tolist()])
    if out is None:
        print(text.getvalue(), end="")
        return
    write_atomically(out, text.getvalue().encode())
    print(f"Scored {len(rows):,} of {len(output):,} rows into {out}.")
    if unseen_task_count:
        print(f"Rows of unseen tasks, scored by the shared weights: {unseen_task_count:,}")
    if new_rows.unseen_category_count:
        print(f"Rows with an unseen category, not scored: {new_rows.unseen_category_count:,}")
    if isinstance(saved, SavedRegressor):
        print(f"The prediction is that of the column {saved.target_column!r}.")
    elif not isinstance(saved.scorer, MulticlassScorer):
        spellings = dict.fromkeys(repr(positive) for positive, _ in saved.task_label_names)
        print(f"The probability is that of the label {' or '.join(spellings)}.")


def _list_fields(saved: SavedClassifier | SavedRegressor, task: int | None = None) -> list[str]:
    """Return the names of the fields of `_score_rows`, with the label spellings of `task`."""
    if isinstance(saved, SavedRegressor):
        return ["prediction"]
    if not isinstance(saved.scorer, MulticlassScorer):
        return ["label", "score", "probability"]
    label_names = saved.label_names if task is None else saved.task_label_names[task]
    return ["label", *(f"probability_{name}" for name in label_names)]


def _score_rows(saved: SavedClassifier | SavedRegressor, X: Array, task: IntegerArray) -> Any:
    """Return an object array with the output fields of each row of `X`."""
    if isinstance(saved, SavedRegressor):
        return saved.predictor.predict(X, task)[:, None].astype(object)
    scores = saved.scorer.compute_scores(X, task)
    if isinstance(saved.scorer, MulticlassScorer):
        class_indices, values = scores.argmax(axis=1), saved.scorer.compute_probabilities(X, task)
    else:
        class_indices = np.where(scores > 0, 0, 1)
        values = np.column_stack([scores, expit(saved.scorer.compute_log_odds(X, task))])
    # A task that was not in the training data has the index -1, which selects the appended
    # `saved.label_names`.
    label_names = np.array([*saved.task_label_names, saved.label_names], object)
    return np.column_stack([label_names[task, class_indices], values])


def _insert_blank_rows(output: Any, columns: Columns) -> Any:
    """Return `output` with an empty row wherever the input file `columns` has a blank row.

    This aligns the predictions with the input. Blank rows at the end of the file are omitted.
    """
    indices = np.searchsorted(columns.row_numbers, columns.blank_row_numbers)
    return np.insert(output, indices[indices < len(output)], "", axis=0)
