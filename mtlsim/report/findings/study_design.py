"""What a study simulates: its data, its grid and its target task."""

from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np
import xarray as xr

from mtlsim.problem.targets import BINARY, read_target_type
from mtlsim.report.slices import select_displayed_tasks, select_main_task
from mtlsim.report.text_format import format_task_label
from mtlsim.study.metadata import StudyMetadata
from mtlsim.summary.tables import get_cell_dims


@dataclass(frozen=True)
class DataSource:
    model: str  # a key of `data.MODELS`, or the name of the user's function
    moments_function: str | None  # the user's function that gives the means and covariances
    generator: str | None  # the user's function that draws all tasks' samples
    file_name: str | None
    scenarios: tuple[str, ...]  # the scenarios that use this data source; empty if all do


@dataclass(frozen=True)
class TaskSize:
    task_label: str
    sample_count_range: tuple[int, int]
    # The share of class +1 in the training samples, or None unless there are two classes.
    positive_share_range: tuple[float, float] | None


@dataclass(frozen=True)
class StudyDesign:
    sources: list[DataSource]
    task_count_range: tuple[int, int]
    feature_count_range: tuple[int, int]
    task_sizes: list[TaskSize]  # sample counts of the tasks that the report lists
    target_task_label: str
    axes: dict[str, list[Any]]  # the values of each axis of the grid
    fixed_parameters: dict[str, Any]  # the study's `data`; a list of equal values becomes a scalar
    has_exact_test_errors: bool  # every setting computes test errors from the data's distribution
    has_correction: bool  # the summary has the finite-size correction
    coefficient_draw_count: int  # over which the theory averages, or 0 if it needs no draws


def describe_study(summary: xr.Dataset) -> StudyDesign:
    metadata = StudyMetadata.from_attrs(summary.attrs)
    sizes = summary[["n_samples"]]
    task_counts = sizes.n_samples.isel(label=0).count("task")
    return StudyDesign(
        sources=_list_sources(metadata),
        task_count_range=_get_count_range(task_counts),
        feature_count_range=_get_count_range(summary.n_features),
        task_sizes=[_measure_task(task) for task in select_displayed_tasks(sizes)],
        target_task_label=format_task_label(select_main_task(summary)),
        axes={dim: summary[dim].values.tolist() for dim in list_grid_axes(summary)},
        fixed_parameters={key: _reduce_uniform(value) for key, value in metadata.data.items()},
        has_exact_test_errors=summary.attrs.get("test_errors") == "exact",
        has_correction="error_refined" in summary,
        coefficient_draw_count=int(summary.attrs.get("coefficient_draws", 0)),
    )


def list_grid_axes(summary: xr.Dataset) -> list[str]:
    """Return the grid's axes. Without the LS-SVM, `summary` needs the comparison's `n_seeds`."""
    if "n_seeds" in summary:
        return [str(dim) for dim in summary.n_seeds.dims if dim != "task"]
    return get_cell_dims(summary)


def _list_sources(metadata: StudyMetadata) -> list[DataSource]:
    """Return each distinct source of data in the study that `metadata` describes."""
    scenarios_by_source: dict[tuple[str, str | None, str | None, str | None], list[str]] = {}
    for scenario, scenario_keys in (metadata.scenarios or {"": {}}).items():
        keys = metadata.data | scenario_keys
        file_name = PurePath(path).name if isinstance(path := keys.get("path"), str) else None
        source = keys.get("model", ""), keys.get("moments"), keys.get("generator"), file_name
        scenarios_by_source.setdefault(source, []).append(scenario)
    is_shared = len(scenarios_by_source) == 1
    return [
        DataSource(*source, scenarios=() if is_shared else tuple(scenarios))
        for source, scenarios in scenarios_by_source.items()
    ]


def _measure_task(task: xr.Dataset) -> TaskSize:
    sample_counts = task.n_samples.sum("label", skipna=False)
    share_range = None
    if read_target_type(task.attrs) is BINARY:
        positive_shares = task.n_samples.sel(label=1) / sample_counts
        share_range = float(positive_shares.min()), float(positive_shares.max())
    return TaskSize(format_task_label(task), _get_count_range(sample_counts), share_range)


def _get_count_range(counts: xr.DataArray) -> tuple[int, int]:
    return int(counts.min()), int(counts.max())


def _reduce_uniform(value: Any) -> Any:
    """Return the common entry of the nested list `value`, or `value` if its entries differ."""
    if isinstance(value, dict):
        return {key: _reduce_uniform(entry) for key, entry in value.items()}
    if not isinstance(value, list):
        return value
    entries = np.array(value, dtype=object).ravel().tolist()
    return entries[0] if entries and entries.count(entries[0]) == len(entries) else value
