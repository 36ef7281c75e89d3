"""Array type aliases, and functions that check, slice and reorder arrays."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mtlsim.core.errors import BatchMismatchError, InputError

Array = NDArray[np.floating[Any]]  # always float64; NumPy's stubs often cannot tell
IntegerArray = NDArray[np.int64]


def get_common_value(values: ArrayLike) -> Any:
    """Return the value shared by all seeds in a batch, or raise BatchMismatchError."""
    first, *others = np.ravel(values).tolist()
    if others.count(first) < len(others):
        raise BatchMismatchError([first, *others])
    return first


def validate_shape(name: str, values: ArrayLike, *axes: int | str) -> None:
    """Raise InputError unless `values`, the argument `name`, has the shape `axes`.

    An axis given as a string may have any length. NumPy would broadcast a wrong shape silently.
    """
    shape = np.shape(values)
    if len(shape) != len(axes) or any(
        isinstance(axis, int) and axis != size for axis, size in zip(axes, shape, strict=True)
    ):
        raise InputError(f"{name} has shape {shape}; it needs [{', '.join(map(str, axes))}].")


def reverse_leading_axes(rows: Array) -> Array:
    """Return a copy of the float64 array `rows` with all axes but the last in reverse order."""
    # Viewing each row as one item copies its values together, which is several times faster.
    items = np.ascontiguousarray(rows).view(f"V{8 * rows.shape[-1]}")[..., 0].T
    return items.copy()[..., None].view(float)


def pad_features(vectors: Array, p: int) -> Array:
    """Return `vectors` [..., m], the first m features, extended with zeros to `p` features."""
    if (m := vectors.shape[-1]) == p:
        return vectors
    padded = np.zeros((*vectors.shape[:-1], p))
    padded[..., :m] = vectors
    return padded


def iter_slices(count: int, max_size: float) -> Iterator[slice]:
    """Yield nearly equal slices that cover range(`count`), of length at most max(1, `max_size`)."""
    slice_count = -(-count // max(1, int(max_size)))
    for index in range(slice_count):
        yield slice(index * count // slice_count, (index + 1) * count // slice_count)


def compute_checksum(values: Array) -> float:
    """Return a weighted sum that depends on the sign, magnitude and index of all `values`.

    Its terms are all positive, so rounding errors are not amplified by cancellation.
    """
    flat = np.ravel(values)
    phases = np.arange(1.0, flat.size + 1)
    return float(np.abs(flat) @ (3 + np.sin(phases) + np.sign(flat) * np.cos(phases)))
