"""Argument validation for the bounds, which rejects input outside the paper's hypotheses.

Each function raises `InputError`, and uses `name` for the argument in its message.
"""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.errors import InputError

# A family is a constraint on the preprocessor matrix T that the tasks share: a Hilbert-Schmidt norm
# of at most 1 for T (hs) or for T^2 (quartic), or T = I (independent).
InteractingFamily = Literal["hs", "quartic"]
Family = Literal["independent", "hs", "quartic"]

# The relative error allowed when validating a norm, so that rows normalised in float32 pass.
ROUNDING_TOLERANCE = 1e-6


def require(condition: object, message: str) -> None:
    """Raise `InputError(message)` unless `condition` is true."""
    if not condition:
        raise InputError(message)


def validate_choice(name: str, value: str, *choices: str) -> None:
    require(value in choices, f"{name} is {value!r}; use one of {', '.join(choices)}.")


def validate_probability(name: str, value: float) -> None:
    require(0 < value < 1, f"{name} is {value}; it must lie strictly between 0 and 1.")


def validate_positive(name: str, value: float) -> None:
    require(0 < value < np.inf, f"{name} is {value}; it must be positive and finite.")


def validate_count(name: str, value: float) -> None:
    require(value >= 1 and value % 1 == 0, f"{name} is {value}; it must be a positive integer.")


def validate_finite_array(name: str, values: ArrayLike, dimension_count: int) -> Array:
    """Return `values` as a finite, non-empty float array with `dimension_count` axes."""
    array = np.asarray(values, float)
    require(
        array.ndim == dimension_count,
        f"{name} has shape {array.shape}; it must be {dimension_count}-dimensional.",
    )
    require(array.size, f"{name} has shape {array.shape}; it must not be empty.")
    is_finite = np.isfinite(array)
    if not is_finite.all():
        raise InputError(
            f"{_describe_first_invalid(name, array, ~is_finite)}; remove NaN and infinity."
        )
    return array


def validate_unit_ball_norms(name: str, squared_norms: Array) -> None:
    """Raise unless all `squared_norms` are at most 1.

    `name` is the subject of the message. Any `{index}` in it becomes the index of the largest norm.
    """
    index = int(squared_norms.argmax())
    if not squared_norms[index] <= 1 + ROUNDING_TOLERANCE:
        raise InputError(
            f"{name.format(index=index)} has a norm of {np.sqrt(squared_norms[index]):.7g}; the "
            "bounds need at most 1. Rescale by a constant chosen before seeing the data, or use "
            "bounds.embed."
        )


def validate_unit_ball_rows(values: ArrayLike) -> Array:
    """Return `values` as a float matrix, and raise if a row has a norm above 1.

    Error messages call the argument Z, as the public functions do.
    """
    rows = validate_finite_array("Z", values, 2)
    validate_unit_ball_norms("Row {index} of Z", np.vecdot(rows, rows))
    return rows


def validate_symmetric_matrix(name: str, values: ArrayLike, size: int | None = None) -> Array:
    """Return `values` as a symmetric float matrix, with `size` rows if that is given."""
    matrix = validate_finite_array(name, values, 2)
    size = size or len(matrix)
    require(
        matrix.shape == (size, size), f"{name} has shape {matrix.shape}; expected {(size, size)}."
    )
    asymmetry = np.abs(matrix - matrix.T)
    if asymmetry.max() > ROUNDING_TOLERANCE * np.abs(matrix).max():
        row, column = divmod(int(asymmetry.argmax()), size)
        raise InputError(
            f"{name} must be symmetric, but entry [{row}, {column}] is {matrix[row, column]:.7g} "
            f"and entry [{column}, {row}] is {matrix[column, row]:.7g}."
        )
    return matrix


def validate_semidefinite_matrix(name: str, values: ArrayLike) -> Array:
    """Return `values` as a symmetric positive semidefinite float matrix."""
    matrix = validate_symmetric_matrix(name, values)
    eigenvalues = np.linalg.eigvalsh(matrix)
    require(
        eigenvalues[0] >= -ROUNDING_TOLERANCE * eigenvalues[-1],
        f"{name} must be positive semidefinite, but has the eigenvalue {eigenvalues[0]:.4g}.",
    )
    return matrix


def validate_task_indices(task: ArrayLike, row_count: int) -> tuple[IntegerArray, IntegerArray]:
    """Return `task` as an integer index for each of `row_count` rows, and each task's size."""
    values = np.asarray(task)
    require(
        values.shape == (row_count,),
        f"task has shape {values.shape}; expected ({row_count},), with one task index per row.",
    )
    distinct_values, task_indices, sizes = np.unique(
        values, return_inverse=True, return_counts=True
    )
    if not np.array_equal(distinct_values, np.arange(len(distinct_values))):
        listed = np.array2string(distinct_values, separator=", ", threshold=10)
        raise InputError(
            f"task has the values {listed}. Number the tasks 0, 1, 2, ... with at least one row "
            "each."
        )
    return task_indices, sizes


def validate_signs(name: str, values: ArrayLike, row_count: int) -> Array:
    """Return `values` as a float array of +1 and -1 whose last axis has length `row_count`."""
    array = np.asarray(values)
    require(
        array.ndim and array.shape[-1] == row_count,
        f"{name} has shape {array.shape}; it must hold +1 or -1 for each of {row_count} rows.",
    )
    is_sign = np.isin(array, (-1, 1))
    if not is_sign.all():
        raise InputError(f"{_describe_first_invalid(name, array, ~is_sign)}; it must be +1 or -1.")
    return array.astype(float)


def _describe_first_invalid(name: str, array: Array, is_invalid: NDArray[np.bool]) -> str:
    """Return "name[index] is value" for the first entry of `array` where `is_invalid` is true."""
    index = np.argwhere(is_invalid)[0].tolist()
    return f"{name}{index} is {array.item(*index)!r}"
