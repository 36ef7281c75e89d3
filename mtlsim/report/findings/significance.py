"""Testing a mean over cells that share their seeds."""

import xarray as xr


def is_mean_significant(values: xr.DataArray, half_widths: xr.DataArray) -> bool:
    """Return whether the mean of `values` differs significantly from zero.

    `half_widths` are those of each value's confidence interval. Their mean is an upper bound on the
    half-width for the mean of `values`, under any correlation. A missing half-width gives False.
    """
    if (values.notnull() & half_widths.isnull()).any():
        return False
    return bool(abs(values.mean()) > half_widths.where(values.notnull()).mean())
