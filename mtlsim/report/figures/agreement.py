"""Figures of simulated against predicted values: errors, and the scores of each class."""

import math
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
lazy from matplotlib.figure import Figure

from mtlsim.report.figures.marks import (
    compute_half_width,
    draw_error_bars,
    draw_identity_line,
    has_values,
)
from mtlsim.report.figures.panel_layout import AxesArgument, FigureSize, PanelLayout
from mtlsim.report.figures.scales import needs_log_scale, widen_degenerate_x_axis
from mtlsim.report.figures.style import GREY, escape_mathtext, get_series_style, use_paper_style
from mtlsim.report.labels import get_error_noun, is_regression
from mtlsim.report.slices import (
    choose_main_axis,
    describe_omitted_tasks,
    require_condition,
    require_seeds,
    require_theory,
    select_displayed_tasks,
    select_slice,
)
from mtlsim.report.text_format import format_axis_name, format_task_label
from mtlsim.statistics.agreement import AgreementVerdict, compute_finite_size_correction
from mtlsim.summary.reductions import has_reductions
from mtlsim.summary.tables import get_cell_dims

_MAX_POINTS_PER_VERDICT = 1500
_MAX_VECTOR_POINTS = 200  # above this point count, markers are smaller and are rasterised
_NO_VERDICT = -1
_DISCREPANCY_LABEL = "Simulated \N{MINUS SIGN} predicted"
# For each legend label: the agreement verdict of its points, and its colour and marker index.
_VERDICT_SERIES = {
    "not tested": (_NO_VERDICT, 3),
    "not significant": (AgreementVerdict.NOT_SIGNIFICANT, 0),
    "finite-size bias": (AgreementVerdict.FINITE_SIZE_BIAS, 2),
    "inconclusive": (AgreementVerdict.INCONCLUSIVE, 4),
    "theory fails": (AgreementVerdict.THEORY_FAILS, 1),
}


class _Scatter(NamedTuple):
    x: xr.DataArray
    y: xr.DataArray
    x_label: str
    y_label: str
    y_unit: xr.DataArray | float = 1.0  # divides `y` and its interval


@use_paper_style
def plot_agreement(
    summary: xr.Dataset, *, ax: AxesArgument = None, figsize: FigureSize = None
) -> Figure:
    """Simulated against predicted test error, their difference, and any finite-size correction.

    The main panel has the two errors, and the second has the discrepancy. With a finite-size
    correction, two more panels show the correction and the residual. To plot fewer cells, pass a
    selection from the summary. At most 1,500 points are drawn for each verdict. For a regression,
    each difference is a fraction of the predicted MSE.

    Parameters
    ----------
    summary, ax, figsize
        As for `plot_error`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> figure = report.plot_agreement(summary.sel(beta=[0.9]))
    >>> figure.axes[0].get_xlabel()
    'Predicted error'
    """
    require_theory(summary)
    require_seeds(summary)
    require_condition(has_values(summary, "discrepancy"), "predictions", "only NaN as discrepancy")
    scatters = _list_scatters(summary)
    layout = PanelLayout(ax, figsize, len(scatters))
    if len(scatters) > 2 and layout.owns_figure:
        layout.axes[3].sharey(layout.axes[1])
    magnitudes = np.abs(np.ravel(summary.discrepancy / scatters[1].y_unit))
    half_widths = compute_half_width(summary, summary.error_mcse)
    verdicts = np.where(np.isnan(magnitudes), np.nan, np.ravel(summary.verdict.fillna(_NO_VERDICT)))
    is_dense, drawn_count = len(magnitudes) > _MAX_VECTOR_POINTS, 0
    for label, (verdict, series_index) in _VERDICT_SERIES.items():
        indices = np.flatnonzero(verdicts == verdict)
        if not len(indices):
            continue
        style = get_series_style(series_index) | {
            "label": f"{label} ({len(indices):,})",
            "markersize": 1.5 if is_dense else 3,
            "rasterized": is_dense,
        }
        stride = math.ceil(len(indices) / _MAX_POINTS_PER_VERDICT)
        indices = indices[np.argsort(-magnitudes[indices])][::stride]
        drawn_count += len(indices)
        for panel, scatter in zip(layout.axes, scatters, strict=True):
            arrays = scatter.x, scatter.y / scatter.y_unit, half_widths / scatter.y_unit
            values = (np.ravel(array)[indices] for array in arrays)
            _, _, (bars,) = draw_error_bars(panel, *values, **style)
            bars.set_alpha(0.15 if is_dense else 0.6)
    for panel, scatter in zip(layout.axes, scatters, strict=True):
        panel.set(xlabel=scatter.x_label, ylabel=scatter.y_label)
        widen_degenerate_x_axis(panel)
    if needs_log_scale(summary, summary.error_theory):
        layout.axes[0].set_yscale("log")
        for panel in (*layout.axes[:2], *layout.axes[3:]):
            panel.set_xscale("log")
    for value_panel, difference_panel in zip(layout.axes[::2], layout.axes[1::2], strict=True):
        draw_identity_line(value_panel)
        difference_panel.axhline(0, color=GREY, linewidth=0.8)
    caption = "One point for each cell and task"
    if drawn_count < (total_count := int(summary.discrepancy.count())):
        caption = f"{drawn_count:,} of {total_count:,} predictions, including the worst"
    title = "Theory against simulation (significance is Bonferroni-corrected)"
    return layout.finalise_figure(title, caption, summary)


def _list_scatters(summary: xr.Dataset) -> list[_Scatter]:
    """Return the values and labels of each panel of `plot_agreement`."""
    predicted, discrepancy = summary.error_theory, summary.discrepancy
    noun = get_error_noun(summary)
    unit, suffix = (predicted, ", relative") if is_regression(summary) else (1.0, "")
    discrepancy_label = _DISCREPANCY_LABEL + suffix
    scatters = [
        _Scatter(predicted, summary.error_mean, f"Predicted {noun}", f"Simulated {noun}"),
        _Scatter(predicted, discrepancy, f"Predicted {noun}", discrepancy_label, unit),
    ]
    if has_values(summary, "discrepancy_refined"):
        correction = compute_finite_size_correction(summary) / unit
        corrected, residual = summary.error_refined, summary.discrepancy_refined
        scatters += [
            _Scatter(
                correction, discrepancy, f"Finite-size correction{suffix}", discrepancy_label, unit
            ),
            _Scatter(corrected, residual, "Corrected prediction", f"Residual{suffix}", unit),
        ]
    return scatters


@use_paper_style
def plot_scores(
    summary: xr.Dataset, *, ax: AxesArgument = None, figsize: FigureSize = None, **at: Any
) -> Figure:
    """Mean and standard deviation of the classifier's score on each class, simulated and predicted.

    The main panel has the means, and the second has the standard deviations. With
    ``task="max"``, they are those of the task with the highest predicted error.

    Parameters
    ----------
    summary, ax, figsize, **at
        As for `plot_error`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> figure = report.plot_scores(summary, beta=0.9)
    >>> figure.axes[0].get_ylabel()
    'Simulated mean'
    """
    require_seeds(summary)
    require_condition(
        "score_mean_theory" in summary, "the LS-SVM's theory of two classes", "no score_mean_theory"
    )
    varied_dim = choose_main_axis(summary)
    selected, layout = select_slice(summary, [varied_dim], at), PanelLayout(ax, figsize, 2)
    if selected.data.task.values.tolist() == ["max"] and has_reductions(summary):
        # Scores have no worst value, so show those of the task with the highest predicted error.
        cell = {
            dim: selected.data[dim].item() for dim in get_cell_dims(summary) if dim != varied_dim
        }
        worst_task = summary.error_theory.sel(cell).mean(varied_dim).idxmax("task")
        selected = select_slice(summary, [varied_dim], cell | {"task": int(worst_task)})
    tasks = select_displayed_tasks(selected.data)
    moment_labels = {"score_mean": "mean", "score_std": "std. deviation"}
    for panel, (name, moment_label) in zip(layout.axes, moment_labels.items(), strict=True):
        for series_index, task in enumerate(tasks):
            draw_error_bars(
                panel,
                task[f"{name}_theory"],
                task[f"{name}_simulated"],
                compute_half_width(task, task[f"{name}_mcse"]),
                label=escape_mathtext(format_task_label(task)),
                **get_series_style(series_index),
            )
        draw_identity_line(panel)
        panel.set(xlabel=f"Predicted {moment_label}", ylabel=f"Simulated {moment_label}")
    title = (
        f"Scores of each class, one point for each {format_axis_name(varied_dim)}"
        f"{describe_omitted_tasks(selected.data)}"
    )
    return layout.finalise_figure(title, selected.caption, selected.data)
