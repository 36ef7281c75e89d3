"""The hyperparameter axes of a summary, and the values of them that a slice takes by default."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from mtlsim.report.text_format import format_axis_name
from mtlsim.study.metadata import StudyMetadata
from mtlsim.study.spec import to_dimension_name


def list_hyperparameters(summary: xr.Dataset) -> list[str]:
    """Return the axes of the grid of the LS-SVM, or of the learner that `summary` describes.

    The first is the main one: lambda, or else the one with the most values in `summary`.
    """
    names = ["lam", "gamma"]
    if learner := get_learner_name(summary):
        learners = StudyMetadata.from_attrs(summary.attrs).study["learners"]
        names = [to_dimension_name(key) for key in learners[learner].get("grid", {})]
    names = [name for name in names if name in summary.coords]
    return sorted(names, key=lambda name: (name != "lam", -summary.sizes.get(name, 0)))


def get_main_hyperparameter(summary: xr.Dataset) -> str:
    """Return the first of `list_hyperparameters`, or "" if `summary` has none."""
    return next(iter(list_hyperparameters(summary)), "")


def get_learner_name(summary: xr.Dataset) -> str | None:
    """Return the name of the learner that `summary` describes, or None for the LS-SVM."""
    return summary.attrs.get("learner")


def get_selection_error(summary: xr.Dataset) -> xr.DataArray:
    """Return the error that the best hyperparameters minimise, with infinity in place of NaN.

    It is the predicted error, or the simulated one if `summary` has no theory.
    """
    return summary["error_theory" if "error_theory" in summary else "error_mean"].fillna(np.inf)


def describe_selection_error(summary: xr.Dataset) -> str:
    """Return the source of `get_selection_error`, as in "λ best by theory"."""
    return "by theory" if "error_theory" in summary else "in simulation"


def describe_best_value(summary: xr.Dataset, dim: str) -> str:
    """Return the legend label of the value of `dim` that minimises `get_selection_error`."""
    name = format_axis_name(dim)
    return f"predicted best {name}" if "error_theory" in summary else f"best {name} in simulation"


def select_lowest_error(
    data: xr.Dataset, error: xr.DataArray, tuned_dims: Sequence[str], pointwise_dim: str | None
) -> xr.Dataset:
    """Fix `tuned_dims` of `data` at the lowest `error`, averaged over the other axes.

    They are chosen from last to first, each at the best values of the earlier hyperparameters.
    `pointwise_dim` is chosen separately at each point of the other axes.
    """
    hyperparameters = list_hyperparameters(data)
    for dim in reversed(tuned_dims):
        if dim == pointwise_dim:
            index = error.variable.argmin(dim)
        else:
            earlier_dims = hyperparameters[: hyperparameters.index(dim)]
            criterion = error.min([other for other in earlier_dims if other in error.dims])
            other_dims = [other for other in criterion.dims if other != dim]
            index = criterion.mean(other_dims).variable.argmin(dim)
        data, error = data.isel({dim: index}), error.isel({dim: index})
    return data
