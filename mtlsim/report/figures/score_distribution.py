"""The figure of one fit's test scores, against the distribution that the theory predicts."""

from typing import Any

import numpy as np
import xarray as xr
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from mtlsim.core.arrays import Array
from mtlsim.core.errors import InputError
from mtlsim.measures.theory import Theory
from mtlsim.problem.targets import BINARY
from mtlsim.report.figures.panel_layout import AxesArgument, FigureSize, PanelLayout
from mtlsim.report.figures.style import COLOURS, GREY, use_paper_style
from mtlsim.report.slices import MAX_DISPLAYED_TASKS, require_condition
from mtlsim.report.text_format import format_coordinates

_CLASS_LABELS = {1: "class +1", -1: "class \N{MINUS SIGN}1"}
_MAX_BIN_COUNT = 40


@use_paper_style
def plot_score_distribution(
    replay: Any, *, task: int | None = None, ax: AxesArgument = None, figsize: FigureSize = None
) -> Figure:
    """One fit's test scores by class (histograms), and their predicted densities (lines).

    There is one panel for each of up to four tasks. The main panel shows the task with the fewest
    training samples. The densities are the normal ones of the asymptotic theory, so the study
    must have two classes and a theory.

    Parameters
    ----------
    replay : Replay
        From `mtlsim.replay`.
    task : int, optional
        The one task to draw.
    ax, figsize
        As for `plot_error`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> cell = mtlsim.replay("small", p=8, n=60, tasks=2, beta=0.9, lam=1, seed=3)
    >>> report.plot_score_distribution(cell, task=1).axes[0].get_xlabel()
    'Score'
    """
    if isinstance(replay, xr.Dataset) or not hasattr(replay, "X_test"):
        raise InputError(f"replay is a {type(replay).__name__}; pass the result of mtlsim.replay.")
    trial = replay._trial
    target_type = trial.context.target_type
    require_condition(target_type is BINARY, "two classes", f"a {target_type.name} target")
    require_condition(trial.context.known_population, "a theory", "a generator, which has none")
    sample_counts = np.bincount(replay.task)
    task_count = len(sample_counts)
    if task is not None and task not in range(task_count):
        raise InputError(
            f"task is {task!r}; use an index from 0 to {task_count - 1}, as each task's scores "
            "have their own distribution."
        )
    main_task = int(sample_counts.argmin() if task is None else task)
    others = [index for index in range(task_count) if index != main_task and task is None]
    tasks = sorted([*others[: MAX_DISPLAYED_TASKS - 1], main_task])
    # The predicted scores do not depend on the threshold.
    predicted = Theory(midpoint=True).compute(trial)
    means, stds = predicted["score_mean_theory"][0, 0], predicted["score_std_theory"][0, 0]
    layout = PanelLayout(ax, figsize, len(tasks), tasks.index(main_task))
    for panel, index in zip(layout.axes, tasks, strict=True):
        is_task = replay.task_test == index
        scores = replay.X_test[is_task] @ replay.weights[index] + replay.intercepts[index]
        _draw_classes(panel, scores, replay.y_test[is_task], means[index], stds[index])
        panel.axvline(replay.threshold[index], color=GREY, ls="--", lw=0.8, label="threshold")
        panel.set_title(f"task {index}: {sample_counts[index]:,} samples")
    title = "Test scores of one fit (histograms), and the predicted densities (lines)"
    if task is None and len(tasks) < task_count:
        title += f", for {len(tasks)} of {task_count} tasks"
    pairs = trial.pairs
    caption = format_coordinates({"lam": pairs.lam[0], "gamma": pairs.gamma[0], "seed": trial.seed})
    return layout.finalise_figure(title, caption, None)


def _draw_classes(ax: Axes, scores: Array, y: Array, means: Array, stds: Array) -> None:
    """Draw each class's `scores`, and the normal density with its entry of `means` and `stds`."""
    for (label, name), mean, std, colour in zip(
        _CLASS_LABELS.items(), means, stds, COLOURS, strict=False
    ):
        class_scores = scores[y == label]
        bin_count = min(_MAX_BIN_COUNT, int(np.ceil(len(class_scores) ** 0.5)))
        style: dict[str, Any] = {"color": colour, "label": name}
        ax.hist(class_scores, bin_count, density=True, histtype="stepfilled", alpha=0.35, **style)
        if std > 0:
            z = np.linspace(-4, 4, 201)
            density = np.exp(-(z**2) / 2) / (std * np.sqrt(2 * np.pi))
            ax.plot(mean + std * z, density, linewidth=1.1, **style)
    ax.set(xlabel="Score", ylabel="Density")
