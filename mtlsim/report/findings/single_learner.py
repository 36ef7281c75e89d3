"""The results of a study with one learner and no LS-SVM, which has nothing to compare."""

from dataclasses import dataclass

import pandas as pd
import xarray as xr

from mtlsim.report.comparison import comparison_table, get_metric_label, to_summary_layout
from mtlsim.report.findings.values import Estimate, Location
from mtlsim.report.slices import select_argmax_cell


@dataclass(frozen=True)
class MetricRange:
    name: str  # of the learner
    metric_label: str
    case_count: int  # (task, setting) pairs with a result
    extremes: list[tuple[Estimate, Location]]  # the lowest and the highest mean, if there are any
    failed_fit_count: int
    table: pd.DataFrame


def describe_single_learner(comparison: xr.Dataset, metric: str) -> MetricRange:
    """Return the range of `metric` over the tasks and settings of `comparison`."""
    layout, variable = to_summary_layout(comparison), f"{metric}_mean"
    case_count = int(layout[variable].count())
    cells = [select_argmax_cell(layout, sign * layout[variable]) for sign in (-1, 1) if case_count]
    return MetricRange(
        name=comparison.learner.item(),
        metric_label=get_metric_label(comparison, metric),
        case_count=case_count,
        extremes=[
            (Estimate.from_cell(cell, variable), Location.from_cell(layout, cell)) for cell in cells
        ],
        failed_fit_count=int(comparison.n_failed.sum()),
        table=comparison_table(comparison, metric),
    )
