"""Formatting numbers, axes and tasks as text, for findings, tables and figures."""

import json
import math
import re
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from mtlsim.statistics.task_reduction import is_task_reduction
from mtlsim.study.metadata import StudyMetadata
from mtlsim.summary.reductions import TASK_COUNT_ATTRIBUTE

_MAX_TASK_NAME_LENGTH = 30
_GAMMA = "\N{GREEK SMALL LETTER GAMMA}"
_SYMBOLS = {
    "lam": "λ",
    "beta": "β",
    "gamma": _GAMMA,
    "n_over_p": "n/p",
    "n_per_task": "n per task",
}
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_AXIS_LABELS = {
    "p": "Features, p",
    "n": "Samples, n",
    "n_over_p": "Samples per feature, n/p",
    "n_per_task": "Samples per task",
    "beta": "Similarity, β",
    "lam": "λ",
    "gamma": _GAMMA,
    "df": "Degrees of freedom",
    "toeplitz": "Correlation of neighbouring features",
    "label_noise": "Rate of label noise",
    "train_fraction": "Fraction of samples for training",
    "rank": "Rank of the tasks' directions",
    "noise_std": "Standard deviation of the noise",
    "coef_norm": "Norm of the coefficients",
}
# The symbol and the label of each axis whose name matches a pattern. {task} is the matched index.
_TASK_AXES = {
    r"n_(\d+)": ("n{task}", "Samples of task {task}"),
    r"n_(\d+)_over_p": ("n{task}/p", "Samples of task {task} per feature"),
    r"gamma_scale_(\d+)": (f"{_GAMMA}{{task}}/{_GAMMA}", f"Scale of task {{task}}'s {_GAMMA}"),
    r"lambda_scale_(\d+)": ("λ{task}/λ", "Scale of task {task}'s λ"),
}
BOUND_LABELS = {
    "independent": "independent",
    "hs_sample": "HS norm, sample",
    "quartic_sample": "quartic, sample",
    "hs_population": "HS norm, population",
    "quartic_population": "quartic, population",
}
SLACK_LABELS = {
    "margin_loss": "margin loss",
    "uniformity": "uniformity",
    "theorem5": "Theorem 5",
    "confidence": "confidence",
}


def get_axis_symbol(axis: str) -> str:
    for pattern, (symbol, _) in _TASK_AXES.items():
        if match := re.fullmatch(pattern, axis):
            return symbol.format(task=match[1].translate(_SUBSCRIPTS))
    return _SYMBOLS.get(axis, axis)


def format_axis_name(axis: str) -> str:
    """Return the display name of `axis`, such as "λ" for "lam" or "mean norm" for "mean_norm"."""
    return get_axis_symbol(axis).replace("_", " ")


def format_axis_label(axis: str) -> str:
    """Return the label of `axis` in a figure."""
    for pattern, (_, label) in _TASK_AXES.items():
        if match := re.fullmatch(pattern, axis):
            return label.format(task=match[1])
    name = format_axis_name(axis)
    return _AXIS_LABELS.get(axis, name if len(name) < 3 else name[0].upper() + name[1:])


def format_number(value: Any, digits: int = 3) -> str:
    """Format the scalar `value` with `digits` significant digits, or in full if it is large.

    Only an integer is written in full with more than twice that many digits.
    """
    value = np.asarray(value).item()
    if isinstance(value, str | bool):
        return str(value)
    if math.isnan(value):
        return "n/a"
    if 10**digits <= abs(value) < (1e13 if value % 1 == 0 else 10 ** (2 * digits)):
        return f"{value:,.0f}"
    return f"{value + 0.0:.{digits}g}"  # adding 0.0 turns -0.0 into 0.0


def format_estimate(mean: Any, standard_error: Any) -> str:
    """Return "mean ± standard error", both rounded to the latter's second significant digit."""
    mean, error = float(mean), float(standard_error)
    if not 1e-13 * abs(mean) < error < math.inf:  # a tinier error is only rounding noise
        return format_number(mean, 2 if math.isnan(error) else 3)
    decimals = max(0, 1 - math.floor(math.log10(float(f"{error:.1e}"))))
    if decimals > 8 or error >= 1e4:
        mantissa_decimals = min(8, round(math.log10(abs(mean) / error + 1)) + 1)
        return f"{mean:.{mantissa_decimals}e} ± {error:.1e}"
    return f"{round(mean, decimals) + 0.0:.{decimals}f} ± {error:.{decimals}f}"


def format_count(count: Any, noun: str) -> str:
    """Return text such as "1 cell" or "1,200 cells"."""
    return f"{int(count):,} {noun}{'' if count == 1 else 's'}"


def format_coordinates(coordinates: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{format_axis_name(axis)} = {format_number(value, 4)}"
        for axis, value in coordinates.items()
    )


def format_task_label(task_data: xr.Dataset) -> str:
    """Return text such as "task 1 (oak)", for `task_data` with a scalar `task` coordinate."""
    if is_task_reduction(reduction := task_data.task.item()):
        min_count, max_count = json.loads(task_data.attrs[TASK_COUNT_ATTRIBUTE])
        tasks = format_count(max_count, "task") if min_count == max_count else "all tasks"
        return f"the mean over {tasks}" if reduction == "mean" else f"the worst of {tasks}"
    label = f"task {int(task_data.task)}"
    if "task_name" in task_data.coords and not task_data.task_name.ndim:
        name = task_data.task_name.item()
        if name not in ("", str(int(task_data.task))):
            if len(name) > _MAX_TASK_NAME_LENGTH:
                name = name[: _MAX_TASK_NAME_LENGTH - 1] + "…"
            label += f" ({name})"
    return label


def format_learner_file_stem(learner: str, content: str) -> str:
    """Return the name, without a suffix, of the file with the figure or table `content`.

    It is safe in a path, a shell and LaTeX. If a character of `learner` has to be replaced, a
    checksum keeps the name distinct from other learners'.
    """
    safe_name = re.sub(r"[^A-Za-z0-9_-]", "_", learner)
    if safe_name != learner:
        safe_name += f"_{zlib.crc32(learner.encode()):08x}"
    return f"learner_{safe_name}_{content}"


def describe_seed_counts(summary: xr.Dataset) -> str:
    """Return text such as "40 seeds", "32 to 300 seeds" or "theory only"."""
    if "n_seeds" not in summary:
        return "theory only"
    counts = summary.n_seeds.where(summary.n_samples.notnull().all("label"))
    if not StudyMetadata.from_attrs(summary.attrs).is_partial:
        # In a finished run, 0 seeds means a learner with no result, so exclude it from the range.
        counts = counts.where(counts > 0)
    min_count, max_count = counts.min().fillna(0).item(), counts.max().fillna(0).item()
    if min_count == max_count:
        return format_count(max_count, "seed")
    return f"{min_count:,.0f} to {max_count:,.0f} seeds"
