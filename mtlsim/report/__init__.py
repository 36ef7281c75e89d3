"""Figures and tables, from a study's summary or from its comparison of learners.

A plot function raises `ValueError` if the study lacks the variables or axes that it draws.
`FIGURES` maps the name of each file in ``figures/`` to the function that draws it from the summary.

Examples
--------
>>> from mtlsim import report
>>> summary = mtlsim.open_summary("small").load()
>>> comparison = mtlsim.open_comparison("small").load()
"""

from collections.abc import Callable

lazy from matplotlib.figure import Figure

from mtlsim.report.comparison import comparison_table
from mtlsim.report.figures.agreement import plot_agreement, plot_scores
from mtlsim.report.figures.bounds import (
    plot_bounds,
    plot_bounds_by_samples,
    plot_bounds_by_tasks,
    plot_slack,
)
from mtlsim.report.figures.class_errors import plot_class_errors
from mtlsim.report.figures.comparison import plot_comparison
from mtlsim.report.figures.convergence import plot_convergence
from mtlsim.report.figures.error import plot_bias_variance, plot_error, plot_other_axes
from mtlsim.report.figures.heatmap import plot_heatmap
from mtlsim.report.figures.score_distribution import plot_score_distribution
from mtlsim.report.figures.theories import plot_theories
from mtlsim.report.figures.transfer import plot_gain, plot_transfer
from mtlsim.report.latex import latex_table

FIGURES: dict[str, Callable[..., Figure]] = {
    "error": plot_error,
    "bias_variance": plot_bias_variance,
    "class_errors": plot_class_errors,
    "transfer": plot_transfer,
    "gain": plot_gain,
    "other_axes": plot_other_axes,
    "agreement": plot_agreement,
    "convergence": plot_convergence,
    "scores": plot_scores,
    "bounds": plot_bounds,
    "bounds_by_samples": plot_bounds_by_samples,
    "bounds_by_tasks": plot_bounds_by_tasks,
    "slack": plot_slack,
}

__all__ = [
    "FIGURES",
    "comparison_table",
    "latex_table",
    "plot_agreement",
    "plot_bias_variance",
    "plot_bounds",
    "plot_bounds_by_samples",
    "plot_bounds_by_tasks",
    "plot_class_errors",
    "plot_comparison",
    "plot_convergence",
    "plot_error",
    "plot_gain",
    "plot_heatmap",
    "plot_other_axes",
    "plot_score_distribution",
    "plot_scores",
    "plot_slack",
    "plot_theories",
    "plot_transfer",
]
