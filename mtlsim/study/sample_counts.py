"""Splitting a setting's sample sizes among its tasks and classes."""

import math
from collections.abc import Collection, Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from mtlsim.core.arrays import IntegerArray
from mtlsim.core.errors import InputError
from mtlsim.core.field_types import broadcast_to_tasks
from mtlsim.data.model import DataDimensions, DataModel
from mtlsim.data.pool import MIN_TEST_ROWS
from mtlsim.data.setting import TOTAL_SIZE_AXES, parse_sized_task

MAX_SAMPLES = 10**12
Shares = list[list[float]]  # [task, class]; the last row repeats


def validate_size_keys(keys: list[str], key_path: str) -> None:
    """Raise InputError unless `keys` specify the training sample size in exactly one way.

    Valid keys are one of `TOTAL_SIZE_AXES`, or else `n_i` or `n_i_over_p` for i = 0, 1, ...
    """
    is_total = len(keys) == 1 and keys[0] in TOTAL_SIZE_AXES
    is_per_task = bool(keys) and set(map(parse_sized_task, keys)) == set(range(len(keys)))
    if not (is_total or is_per_task):
        raise InputError(
            f"{key_path} has {' and '.join(keys) or 'no sample size'}. Give exactly one of "
            f"{', '.join(TOTAL_SIZE_AXES)}, or else n_0, n_1 and so on with none left out. "
            "n_0_over_p may replace n_0, and so on."
        )


def compute_class_counts(
    sizes: Mapping[str, Any], shares: Shares, p: int, task_count: int
) -> IntegerArray:
    """Return the training sample counts [task, class], split in proportion to `shares`.

    `sizes` has one of the keys `n`, `n_over_p` and `n_per_task`, or else one for each task.
    `p` is the number of features.
    """

    def count_samples(task: int) -> int:
        axis = get_size_key(sizes, task)
        multiplier = p if axis.endswith("_over_p") else task_count if axis == "n_per_task" else 1
        if (sample_count := _round_product(sizes[axis], multiplier)) > MAX_SAMPLES:
            raise InputError(
                f"grid: n = {sample_count:,} is past the limit of {MAX_SAMPLES:,}. Lower {axis}, "
                f"which is {sizes[axis]}."
            )
        return sample_count

    if get_size_key(sizes, 0) in TOTAL_SIZE_AXES:
        return allocate_samples(count_samples(0), shares, task_count)
    task_shares = broadcast_to_tasks(shares, task_count).tolist()
    return np.vstack(
        [
            allocate_samples(count_samples(task), [class_shares], 1)
            for task, class_shares in enumerate(task_shares)
        ]
    )


def get_size_key(keys: Collection[str], task: int) -> str:
    """Return the one of the valid size `keys` that determines the sample size of `task`."""
    index = min(task, len(keys) - 1)
    return next(key for key in keys if parse_sized_task(key) in (None, index))


def compute_fraction_counts(
    fraction: float, model: DataModel, dimensions: DataDimensions
) -> IntegerArray:
    """Return the training counts [task, class] that are `fraction` of a finite data set."""
    if dimensions.pool_sizes is None:
        raise InputError(
            f"grid.train_fraction: {fraction:g} needs a finite data set, such as model: file, "
            f"mnist or digits, but model: {model.model} generates its samples. Give n instead."
        )
    if model.shares:
        raise InputError(
            f"grid.train_fraction: {fraction:g} keeps the data set's proportions, but data.shares "
            f"is {model.shares}. Remove shares, or give n instead."
        )
    counts = [[_round_product(fraction, size) for size in row] for row in dimensions.pool_sizes]
    return np.maximum(np.minimum(counts, np.array(dimensions.pool_sizes) - MIN_TEST_ROWS), 2)


def _round_product(value: float, multiplier: int) -> int:
    """Return `value` times `multiplier`, in rational arithmetic and with halves rounded up."""
    return math.floor(Fraction(str(value)) * multiplier + Fraction(1, 2))


def allocate_samples(sample_count: int, shares: Shares, task_count: int) -> IntegerArray:
    """Split `sample_count` into counts [task, class] in proportion to `shares`.

    Round by largest remainder, with ties to the earlier class. The arithmetic is rational, so that
    rounding error breaks no tie.
    """
    weights = broadcast_to_tasks(shares, task_count).ravel().tolist()
    fractions = {weight: Fraction(str(weight)) for weight in set(weights)}
    total = sum(fraction * weights.count(weight) for weight, fraction in fractions.items())
    quotas = {
        weight: divmod(sample_count * fraction, total) for weight, fraction in fractions.items()
    }
    counts = np.array([quotas[weight][0] for weight in weights], np.int64)
    remainders = [quotas[weight][1] for weight in weights]
    order = sorted(range(len(weights)), key=remainders.__getitem__, reverse=True)
    counts[order[: sample_count - counts.sum()]] += 1
    return counts.reshape(task_count, -1)
