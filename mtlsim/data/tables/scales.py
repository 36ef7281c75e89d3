"""Validation and standardisation of feature scales."""

from collections.abc import Sequence

import numpy as np

from mtlsim.core.arrays import Array
from mtlsim.core.errors import InputError

# The limit on the largest feature std over the smallest. All features share one regularisation
# strength, and X'X squares this ratio, so a larger one loses the small features to rounding.
MAX_STD_RATIO = 1e6
# The allowed range of the largest feature std, so that its fourth power fits in float64.
_MIN_STD, _MAX_STD = 1e-50, 1e50
# A column whose range is below this fraction of its magnitude varies only by rounding error.
_CONSTANT_RELATIVE_RANGE = 1e-12
STANDARDISE_HINT = "Rescale them: standardise with a scaler, like StandardScaler."


def validate_feature_scales(X: Array, names: Sequence[object] | None, hint: str) -> None:
    """Raise InputError if the column standard deviations of `X` are extreme or far apart.

    `X` must be finite. The largest std must be between 1e-50 and 1e50, and at most `MAX_STD_RATIO`
    times the smallest nonzero one. The message names columns by `names`, or by index if it is None,
    and ends with `hint`.
    """
    stds = _compute_stds(X)
    if not stds.any():
        return
    names = range(len(stds)) if names is None else names
    max_column, min_column = int(stds.argmax()), int(np.where(stds > 0, stds, np.inf).argmin())
    description = f"column {names[max_column]!r} has a standard deviation of {stds[max_column]:.2g}"
    if not _MIN_STD < stds[max_column] < _MAX_STD:
        raise InputError(
            f"The largest feature scale is out of range: {description}, outside {_MIN_STD:g} to "
            f"{_MAX_STD:g}. {hint}"
        )
    if stds[max_column] > MAX_STD_RATIO * stds[min_column]:
        raise InputError(
            f"The feature scales differ too much: {description}, over {MAX_STD_RATIO:,.0f} times "
            f"the {stds[min_column]:.2g} of column {names[min_column]!r}. {hint}"
        )


def standardise_columns(X: Array) -> Array:
    """Return `X` with each column scaled to mean 0 and variance 1, or zero if it is constant."""
    means, scales = compute_standardisation(X)
    centred = X - means
    centred /= scales
    return centred


def compute_standardisation(X: Array) -> tuple[Array, Array]:
    """Return the mean and the standard deviation of each column of `X`.

    A constant column gets infinity instead of 0, so that dividing by it gives zeros.
    """
    stds = _compute_stds(X)
    return X.mean(axis=0), np.where(stds > 0, stds, np.inf)


def clear_large_constant_columns(X: Array) -> Array:
    """Return `X` with zeros in each constant column that is far larger than every column's std.

    Centring such a column would leave rounding errors large enough to act as a feature.
    """
    stds = _compute_stds(X)
    is_large_constant = (stds == 0) & (np.abs(X[0]) > MAX_STD_RATIO * stds.max())
    return np.where(is_large_constant, 0, X) if is_large_constant.any() else X


def is_constant(values: Array) -> bool:
    """Return whether the 1-D `values` differ by no more than rounding error."""
    return bool(np.ptp(values) <= _CONSTANT_RELATIVE_RANGE * np.abs(values).max())


def _compute_stds(X: Array) -> Array:
    """Return the standard deviation of each column of `X`, or 0 for a constant column."""
    low, high = X.min(axis=0), X.max(axis=0)
    magnitude = np.maximum(-low, high)
    # Scaling by a power of two is exact, and prevents underflow in the squares of tiny values.
    exponents = np.frexp(magnitude)[1]
    centred = np.ldexp(X, -exponents)
    centred -= centred.mean(axis=0)
    stds = np.ldexp(np.sqrt(np.square(centred, out=centred).mean(axis=0)), exponents)
    return np.where(high - low > _CONSTANT_RELATIVE_RANGE * magnitude, stds, 0)
