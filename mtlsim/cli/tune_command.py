"""The command that tunes the estimator on a data file."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from mtlsim.core.errors import InputError
lazy from mtlsim.cli.tune_classifier import tune_classifier
lazy from mtlsim.cli.tune_common import TuneRequest
lazy from mtlsim.cli.tune_regressor import tune_regressor
lazy from mtlsim.data.tables import TableOptions

EncodingOption = Annotated[str, typer.Option(help="The encoding of a text file, such as cp1252.")]
SheetOption = Annotated[str | None, typer.Option(help="The sheet of a workbook to read.")]


def tune(
    data: Annotated[Path, typer.Argument(help="A CSV, TSV, .csv.gz, .xlsx, Parquet or .npz file.")],
    task_column: str = "task",
    label_columns: Annotated[
        list[str] | None,
        typer.Option(
            "--label-column", help="Default: label. Repeat it if each task has a label column."
        ),
    ] = None,
    target_columns: Annotated[
        list[str] | None,
        typer.Option("--target-column", help="A continuous target, instead of --label-column."),
    ] = None,
    tasks: Annotated[
        list[str] | None, typer.Option("--task", help="Use this task; may repeat.")
    ] = None,
    feature_columns: Annotated[
        list[str] | None,
        typer.Option("--feature-column", help="A feature; may repeat. Default: all other columns."),
    ] = None,
    ignore_columns: Annotated[
        list[str] | None, typer.Option("--ignore-column", help="Not a feature; may repeat.")
    ] = None,
    categorical_columns: Annotated[
        list[str] | None,
        typer.Option("--categorical-column", help="A feature to one-hot encode; may repeat."),
    ] = None,
    non_identifier_columns: Annotated[
        list[str] | None,
        typer.Option(
            "--non-identifier-column", help="A feature that is not a subject number; may repeat."
        ),
    ] = None,
    group_column: Annotated[
        str | None, typer.Option(help="Rows with the same value in this column are one sample.")
    ] = None,
    missing_values: Annotated[
        list[str] | None,
        typer.Option("--missing-value", help="A code for a missing value; may repeat."),
    ] = None,
    incomplete_rows: Annotated[
        Literal["refuse", "drop"],
        typer.Option(help="What to do with rows that have a missing value."),
    ] = "refuse",
    encoding: EncodingOption = "utf-8",
    sheet: SheetOption = None,
    standardise: Annotated[
        bool, typer.Option("--standardise", help="Give each feature variance 1.")
    ] = False,
    save: Annotated[
        Path | None, typer.Option(help="Write the model to this .npz file, for `mtlsim predict`.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
) -> None:
    """Tune on a data file: print each task's hyperparameters, predicted error and gain."""
    if save:
        validate_output_path(save, "--save", data)
    # The option is parsed as a list so that a repetition is rejected instead of overriding.
    target_column = target_columns[0] if target_columns else None
    if target_columns and len(target_columns) > 1:
        raise InputError(
            f"--target-column is given for both {target_column!r} and {target_columns[1]!r}, but "
            "takes one column. Reshape the table to one row per sample and task, as pandas.melt "
            "does."
        )
    if target_column is not None and label_columns:
        raise InputError(
            f"`--target-column {target_column}` is for regression, and `--label-column "
            f"{label_columns[0]}` is for classification. Remove one of them."
        )
    label_columns = label_columns or ["label"]
    has_label_per_task = len(label_columns) > 1
    if has_label_per_task and task_column != "task":
        raise InputError(
            f"--task-column {task_column} cannot be combined with several --label-column options, "
            "each of which is a task. Remove --task-column, or give one --label-column."
        )
    options = TableOptions(
        task_column,
        label_columns[0],
        tuple(ignore_columns or ()),
        tuple(feature_columns or ()),
        group_column,
        tuple(missing_values) if missing_values else None,
        incomplete_rows,
        encoding,
        sheet,
        is_from_command_line=True,
        categorical_columns=tuple(categorical_columns or ()),
        label_columns=tuple(label_columns) if has_label_per_task else (),
        non_identifier_columns=tuple(non_identifier_columns or ()),
        target_column=target_column,
    )
    request = TuneRequest(data, options, tasks or [], standardise, save, as_json)
    if target_column is None:
        tune_classifier(request)
    else:
        tune_regressor(request)


def validate_output_path(path: Path, option: str, *input_paths: Path) -> None:
    """Raise InputError if `path`, the value of `option`, is a directory or in `input_paths`."""
    if path.is_dir():
        raise InputError(f"{option} {path} is a directory. Name a file.")
    if path.exists() and any(other.exists() and path.samefile(other) for other in input_paths):
        raise InputError(f"{option} {path} would overwrite an input. Name another file.")
