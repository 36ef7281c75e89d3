"""Slices of a comparison of learners, and its table."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mtlsim.core.errors import InputError
from mtlsim.core.paths import LSSVM_LEARNER_NAME
from mtlsim.report.labels import format_metric_label, mark_oracle
from mtlsim.report.latex import mark_best_cells
from mtlsim.report.slices import (
    DatasetSlice,
    list_varying_axes,
    select_main_task,
    select_requested_reduction,
    select_slice,
    select_table_rows,
    uses_oracle_threshold,
)
from mtlsim.report.text_format import (
    describe_seed_counts,
    format_estimate,
    format_number,
    format_task_label,
    get_axis_symbol,
)
from mtlsim.statistics.task_reduction import LARGER_IS_BETTER_METRICS
from mtlsim.study.metadata import StudyMetadata
from mtlsim.summary.comparison import get_difference_name
from mtlsim.summary.reductions import REDUCED_PREFIX, drop_reductions

_MAX_AXIS_VALUES = 5
# Whether a metric's lowest or highest value is best, and so is bold in a table. Nothing is bold for
# the training error, or for a user's metric, which does not declare whether higher is better.
_BEST_DIRECTIONS = dict.fromkeys(
    ("error", "excess_risk", "estimation_error"), "min"
) | dict.fromkeys(LARGER_IS_BETTER_METRICS, "max")


def list_metrics(comparison: xr.Dataset) -> list[str]:
    return ["error", *StudyMetadata.from_attrs(comparison.attrs).metrics]


def get_metric_label(comparison: xr.Dataset, metric: str) -> str:
    """Return the display name of `metric`. Raise InputError if `comparison` lacks it."""
    if metric not in (metrics := list_metrics(comparison)):
        raise InputError(f"The comparison has no metric {metric!r}. Use {', '.join(metrics)}.")
    return format_metric_label(comparison, metric)


def describe_worst_task(data: xr.Dataset, metrics: Collection[str]) -> str:
    """Return a caption's note on the direction of `metrics`, if `data` is for the worst task.

    A user's metric does not declare whether larger is better, so its maximum may be the best task.
    """
    if data.task.values.tolist() not in ("max", ["max"]):
        return ""
    notes = [
        f"{'lowest' if metric in LARGER_IS_BETTER_METRICS else 'highest'} "
        + format_metric_label(data, metric)
        for metric in metrics
        if metric != "error"
    ]
    return f" ({' and '.join(notes)} over the tasks)" if notes else ""


def get_learner_labels(comparison: xr.Dataset) -> dict[str, str]:
    """Return the display name of each learner in `comparison`, by its name."""
    labels = {name: mark_oracle(comparison, name) for name in comparison.learner.values.tolist()}
    # Comparisons stored before 0.4.0 gave the LS-SVM a threshold from the true moments.
    if LSSVM_LEARNER_NAME in labels and uses_oracle_threshold(comparison):
        labels[LSSVM_LEARNER_NAME] = f"{LSSVM_LEARNER_NAME} (oracle threshold)"
    return labels


def drop_seeds(comparison: xr.Dataset) -> xr.Dataset:
    """Return `comparison` without any per-seed variables, which may be too large for memory."""
    return comparison.drop_dims("seed", errors="ignore")


def to_summary_layout(comparison: xr.Dataset) -> xr.Dataset:
    """Return the first learner's results, laid out as the summary Dataset of `select_slice`."""
    first_learner = drop_seeds(comparison).drop_dims("versus").isel(learner=0, drop=True)
    prefixes = [prefix for prefix in ("", REDUCED_PREFIX) if f"{prefix}error_mean" in first_learner]
    return first_learner.assign(
        {f"{prefix}error_theory": first_learner[f"{prefix}error_mean"] for prefix in prefixes}
    )


def list_varying_data_axes(comparison: xr.Dataset) -> list[str]:
    """Return the data axes of `comparison` that have several values, longest first."""
    dims = list_varying_axes(to_summary_layout(comparison))
    return sorted(dims, key=lambda dim: -comparison.sizes[dim])


def select_comparison_slice(
    comparison: xr.Dataset, keep_dims: Collection[str], selection: Mapping[str, Any]
) -> DatasetSlice:
    """Fix the task and every data axis but `keep_dims`, at `selection` or at the default values."""
    summary_slice = select_slice(to_summary_layout(comparison), keep_dims, selection)
    task = select_main_task(summary_slice.data)
    coordinates = {
        dim: task[dim].item()
        for dim in comparison.dims
        if dim in task.coords and not task[dim].ndim
    }
    comparison = select_requested_reduction(drop_seeds(comparison), selection.get("task"))
    data = drop_reductions(comparison).sel(coordinates).compute()
    caption = ", ".join(filter(None, [format_task_label(task), summary_slice.caption]))
    return DatasetSlice(data, caption)


def choose_reference_learner(comparison: xr.Dataset, versus: str = LSSVM_LEARNER_NAME) -> str:
    """Return `versus`. In a `comparison` without the LS-SVM, its first learner replaces that."""
    if versus in (learners := comparison.versus.values.tolist()):
        return versus
    if versus == LSSVM_LEARNER_NAME:
        return learners[0]
    raise InputError(f"versus is {versus!r}; use one of {', '.join(learners)}.")


def comparison_table(
    comparison: xr.Dataset,
    metrics: Sequence[str] | str | None = None,
    along: str | None = None,
    versus: str = LSSVM_LEARNER_NAME,
    **at: Any,
) -> pd.DataFrame:
    """Tabulate each learner at each value of one axis, as mean ± standard error.

    Parameters
    ----------
    comparison : xarray.Dataset
        From `mtlsim.open_comparison`, or a selection from it that keeps its dimensions.
    metrics : sequence of str, optional
        By default ``"error"`` and all the study's metrics. The first also gets a column of paired
        differences.
    along : str, optional
        The axis, shown with all its values. The default is the longest axis, shown with at most
        five values if it is numeric. The caption then states the omission.
    versus : str
        The reference learner, which is subtracted from the others. In a study without the LS-SVM,
        the default is its first learner.
    **at
        The task (an index, ``"mean"`` or ``"max"``) and the values of the other axes. The default
        is the study's `focus`.

    Returns
    -------
    pandas.DataFrame
        Text for `latex_table`. ``attrs["caption"]`` describes the slice, and ``attrs["best"]``
        lists the best mean of each built-in test metric at each value of the axis.

    Examples
    --------
    >>> table = report.comparison_table(comparison, along="beta", task=1)
    >>> table.columns.tolist()
    ['learner', 'β', 'test error', 'minus lssvm', 'fit time (ms)']
    """
    metrics = [metrics] if isinstance(metrics, str) else metrics or list_metrics(comparison)
    metric_labels = {metric: get_metric_label(comparison, metric) for metric in metrics}
    dims = list_varying_data_axes(comparison)
    if along is not None and along not in dims:
        raise InputError(f"along is {along!r}; use an axis that varies: {', '.join(dims)}.")
    row_dim = along or next((dim for dim in dims if dim not in at), None)
    row_dims = [row_dim] if row_dim else []
    selected = select_comparison_slice(comparison, row_dims, at)
    versus = choose_reference_learner(comparison, versus)
    data, omission = selected.data.sel(versus=versus), ""
    has_differences = data.learner.values.tolist() != [versus]
    if row_dim and not along:
        indices, omission = select_table_rows(data[row_dim], _MAX_AXIS_VALUES)
        data = data.isel({row_dim: indices})
    rows = data.drop_dims("label").to_dataframe([*row_dims, "learner"]).reset_index()

    table = pd.DataFrame({"learner": rows.learner.map(get_learner_labels(comparison))})
    if row_dim:
        table[get_axis_symbol(row_dim)] = [format_number(value, 4) for value in rows[row_dim]]
    for metric, label in metric_labels.items():
        table[label] = _format_estimates(rows, f"{metric}_mean")
        if data.sizes["learner"] > 1 and (direction := _BEST_DIRECTIONS.get(metric)):
            means = rows[f"{metric}_mean"]
            best_means = means.groupby(rows.index // data.sizes["learner"]).transform(direction)
            mark_best_cells(table, label, rows.index[means == best_means].tolist())
        if has_differences and metric == metrics[0]:
            differences = _format_estimates(rows, get_difference_name(metric))
            table[f"minus {mark_oracle(comparison, versus)}"] = np.where(
                rows.learner == versus, "", differences
            )
    table["fit time (ms)"] = [format_number(1e3 * seconds, 2) for seconds in rows.fit_seconds]
    if rows.n_failed.any():
        table["failed fits"] = list(map(format_number, rows.n_failed))
    table.attrs["caption"] = (
        f"Means over {describe_seed_counts(data)} ± one standard error, for "
        f"{selected.caption}{describe_worst_task(data, metrics)}{omission}. "
        f"{'Differences are paired by seed. ' if has_differences else ''}Fit times are CPU times."
    )
    if table.attrs.get("best"):
        table.attrs["caption"] += (
            " Bold marks the best mean, whether or not its lead is significant."
        )
    return table


def _format_estimates(rows: pd.DataFrame, mean_name: str) -> list[str]:
    """Return the column `mean_name` of `rows` as text, each value with its standard error."""
    standard_errors = rows[f"{mean_name.removesuffix('_mean')}_mcse"]
    return list(map(format_estimate, rows[mean_name], standard_errors, strict=True))
