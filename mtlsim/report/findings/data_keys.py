"""Which settings of a study have per-task penalties, label noise or a shifted test distribution.

A study may set a key under `data`, in a scenario or as an axis of the grid.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from mtlsim.study.metadata import StudyMetadata

_SCALE_KEY_PATTERN = r"(gamma|lambda)_scale_\d+"


def find_penalty_scales(dataset: xr.Dataset) -> xr.DataArray:
    """Return a mask of the settings in which some task's lambda or gamma is scaled."""
    return _find_settings(dataset, _SCALE_KEY_PATTERN, lambda scale: scale != 1)


def find_label_noise(dataset: xr.Dataset) -> xr.DataArray:
    """Return a mask of the settings in which some task has noisy training labels."""
    return _find_settings(dataset, "label_noise", lambda rates: bool(np.any(rates)))


def find_test_shift(dataset: xr.Dataset) -> xr.DataArray:
    """Return a mask of the settings that have the data key `test`."""
    return _find_settings(dataset, "test", bool)


def find_generators(dataset: xr.Dataset) -> xr.DataArray:
    """Return a mask of the settings whose data is from a generator, and so has no theory."""
    return _find_settings(dataset, "generator", bool)


def _find_settings(
    dataset: xr.Dataset, key_pattern: str, predicate: Callable[[Any], bool]
) -> xr.DataArray:
    """Return where a key that matches `key_pattern` has a value that satisfies `predicate`."""
    metadata = StudyMetadata.from_attrs(dataset.attrs)

    def has_match(keys: dict[str, Any]) -> bool:
        return any(re.fullmatch(key_pattern, key) and predicate(keys[key]) for key in keys)

    def has_scenario_match(name: str) -> bool:
        return has_match(metadata.data | metadata.scenarios.get(name, {}))

    if "scenario" in dataset.coords:
        mask = _map_coordinate(dataset.scenario, has_scenario_match)
    else:
        mask = xr.DataArray(has_match(metadata.data))
    for name in map(str, dataset.coords):
        if re.fullmatch(key_pattern, name):
            mask = mask | _map_coordinate(dataset[name], predicate)
    return mask


def _map_coordinate(coordinate: xr.DataArray, predicate: Callable[[Any], bool]) -> xr.DataArray:
    flags = [predicate(value) for value in coordinate.values.ravel().tolist()]
    return coordinate.copy(data=np.reshape(flags, coordinate.shape))
