"""What `mtlsim tune` does for both classifiers and regressors: scaling, saving and printing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table as TerminalTable

from mtlsim.core.arrays import IntegerArray
from mtlsim.data.tables import BaseTable, TableOptions
from mtlsim.data.tables.scales import compute_standardisation
from mtlsim.tuning.saved_model import SavedInputs

# The range of lambda and gamma that a study accepts.
MIN_PENALTY, MAX_PENALTY = 1e-8, 1e8


@dataclass(frozen=True)
class TuneRequest:
    """The arguments of `mtlsim tune`."""

    path: Path
    options: TableOptions
    tasks: list[str]
    standardise: bool
    save_path: Path | None
    as_json: bool


def build_inputs(
    request: TuneRequest, table: BaseTable, rows: IntegerArray, task_names: list[str]
) -> SavedInputs:
    """Return the encoding of the features for a model that is trained on `rows` of `table`."""
    means, scales = np.zeros_like(table.X[0]), np.ones_like(table.X[0])
    if request.standardise:
        means, scales = compute_standardisation(table.X[rows])
    options, values = request.options, table.values[rows]
    return SavedInputs(
        means=means,
        scales=scales,
        column_ranges=np.array([values.min(axis=0), values.max(axis=0)]),
        task_names=task_names,
        column_names=table.column_names,
        task_column="" if options.label_columns else options.task_column or "",
        missing_values=list(options.missing_values or ()),
        categories=table.categories,
    )


def build_table_record(table: BaseTable) -> dict[str, Any]:
    """Return the JSON fields that describe `table`."""
    return {
        "features": table.feature_names,
        "copied_rows": table.duplicate_row_count,
        "dropped_rows": table.dropped_row_count,
    }


def grade_gain(gain: float, standard_error: float) -> str:
    """Return the strength of the evidence that `gain`, from using other tasks, is positive."""
    if np.isnan(standard_error):
        return "unknown"
    if not standard_error:
        return "no others"
    if gain > 2 * standard_error:
        return "yes"
    return "probably" if gain > standard_error else "no sign"


def format_penalty(value: float) -> str:
    """Format a lambda or gamma `value`, as "tiny" or "huge" if a study file would reject it."""
    if value > MAX_PENALTY:
        return "huge"
    return "tiny" if value < MIN_PENALTY else f"{value:.3g}"


def print_task_rows(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table whose `rows` each start with a task's name."""
    table = TerminalTable(*headers, box=None, pad_edge=False)
    for name, *cells in rows:
        table.add_row(name if name.isprintable() else repr(name), *cells)
    Console(markup=False, emoji=False, highlight=False, width=200).print(table)


def print_penalty_notes(is_pooled: bool, gammas: Iterable[float]) -> None:
    """Explain the printed values that a study file would reject."""
    if is_pooled:
        print(
            f"Pooled: all tasks share one weight vector. In a study, use lambda: {MAX_PENALTY:g}."
        )
    if not all(MIN_PENALTY <= gamma <= MAX_PENALTY for gamma in gammas):
        print(
            f"A tiny or huge gamma is outside a study's range, {MIN_PENALTY:g} to "
            f"{MAX_PENALTY:g}. It depends on the features' units, so try --standardise. "
            "--json gives its value."
        )


def print_data_notes(
    request: TuneRequest, table: BaseTable, rows: IntegerArray, warnings: list[str]
) -> None:
    """Print the features and counts of `table`, of which `rows` were used, and the `warnings`."""
    print(f"\nFeatures: {table.describe_features()}")
    if request.options.group_column:
        row_count = len(np.unique(table.file_row_numbers[rows]))
        group_count = len(np.unique(table.sample_ids[rows]))
        print(f"Each group is one sample: {row_count:,} rows are in {group_count:,} groups.")
    if table.duplicate_row_count:
        print(f"Duplicate rows, within or across tasks: {table.duplicate_row_count:,}")
    if table.dropped_row_count:
        print(f"Rows dropped for a missing value: {table.dropped_row_count:,}")
    for warning in warnings:
        print(f"Warning: {warning}")
    if request.save_path:
        print(f"Saved the model to {request.save_path}")
