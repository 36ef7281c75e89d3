"""The size of a source task at which transfer to the target task turns negative."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import xarray as xr

from mtlsim.core.arrays import Array
from mtlsim.report.findings.values import Estimate
from mtlsim.report.slices import is_categorical, list_varying_axes
from mtlsim.report.text_format import format_task_label
from mtlsim.statistics.transfer import TransferVerdict

_MAX_LISTED_COUNT = 4


@dataclass(frozen=True)
class SignChange:
    """Adjacent sizes on `axis` between which the gain goes from positive to negative."""

    axis: str
    coordinates: dict[str, Any]  # on the other axes that vary
    sizes: tuple[float, float]
    gains: tuple[Estimate, Estimate]
    significant_size: float | None  # the first size after the change with significant transfer


@dataclass(frozen=True)
class NegativeTransferOnset:
    task_label: str
    is_matched: bool  # the baseline has the same lambda and gamma, instead of its best ones
    changes: list[SignChange]
    has_omitted_changes: bool


def find_negative_transfer_onset(
    task: xr.Dataset, gain_name: str, verdict: xr.DataArray
) -> NegativeTransferOnset | None:
    """Return where the variable `gain_name` of `task` turns negative as another task grows.

    `verdict` has the gain's `TransferVerdict`. The result is None if there is no such size.
    """
    changes = (
        change
        for axis in list_source_size_axes(task)
        for change in _iter_sign_changes(task, gain_name, verdict, axis)
    )
    if not (listed := list(islice(changes, _MAX_LISTED_COUNT + 1))):
        return None
    return NegativeTransferOnset(
        task_label=format_task_label(task),
        is_matched=gain_name == "gain_matched",
        changes=listed[:_MAX_LISTED_COUNT],
        has_omitted_changes=len(listed) > _MAX_LISTED_COUNT,
    )


def list_source_size_axes(task: xr.Dataset) -> list[str]:
    """Return the varying axes that set the sample count of one task other than `task`."""
    if is_categorical(task.task):  # a reduction over all tasks has no source task
        return []
    matches = (re.fullmatch(r"n_(\d+)(_over_p)?", axis) for axis in list_varying_axes(task))
    return [match[0] for match in matches if match and int(match[1]) != int(task.task)]


def _iter_sign_changes(
    task: xr.Dataset, gain_name: str, verdict: xr.DataArray, axis: str
) -> Iterator[SignChange]:
    """Yield the first sign change along `axis`, for each combination of the other axes."""
    gain = task[gain_name].sortby(axis).transpose(..., axis)
    gains, sizes = gain.values, gain[axis].values.tolist()
    standard_errors, verdicts = (
        values.sortby(axis).transpose(*gain.dims).values
        for values in (task[f"{gain_name}_mcse"], verdict)
    )
    has_both_signs = (gains > 0).any(axis=-1) & (gains < 0).any(axis=-1)
    for index in map(tuple, np.argwhere(has_both_signs)):
        if not (positions := _locate_sign_change(gains[index], verdicts[index])):
            continue
        start, significant_index = positions
        before, after = (
            Estimate(float(gains[index][i]), float(standard_errors[index][i]))
            for i in (start - 1, start)
        )
        yield SignChange(
            axis=axis,
            coordinates={
                str(dim): gain[dim].values[i].item()
                for dim, i in zip(gain.dims, index, strict=False)
                if gain.sizes[dim] > 1
            },
            sizes=(sizes[start - 1], sizes[start]),
            gains=(before, after),
            significant_size=None if significant_index is None else sizes[significant_index],
        )


def _locate_sign_change(gains: Array, verdicts: Array) -> tuple[int, int | None] | None:
    """Return the index at which `gains` turn negative, and that of the first significant one.

    A change between gains that are all within sampling error of zero is ignored. So the negative
    run must have a significant gain, or else end the axis and follow a significant positive gain.
    """
    for start in (np.flatnonzero((gains[:-1] > 0) & (gains[1:] < 0)) + 1).tolist():
        stop = next((i for i in range(start, len(gains)) if not gains[i] < 0), len(gains))
        if len(significant := np.flatnonzero(verdicts[start:stop] == TransferVerdict.NEGATIVE)):
            return start, start + int(significant[0])
        if stop == len(gains) and (verdicts[:start] == TransferVerdict.POSITIVE).any():
            return start, None
    return None
