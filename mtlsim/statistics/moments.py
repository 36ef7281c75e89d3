"""Means and variances over seeds, accumulated in batches so that memory use stays constant."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
lazy import xarray as xr

from mtlsim.core.arrays import Array, reverse_leading_axes

type NamedArrays = Iterator[tuple[str, xr.DataArray]]
type SeedFunction = Callable[[xr.Dataset], NamedArrays]  # from a batch of seeds to values per seed
type MomentsByName = dict[str, Moments]


@dataclass(frozen=True)
class Moments:
    """The count, mean and variance over seeds of an array with the remaining dimensions `dims`.

    A missing seed lowers the count and does not bias the other moments.
    """

    dims: tuple[str, ...]
    _count: Array
    _total: Array
    _squared_deviations: Array  # the sum over seeds of (value - mean) ** 2

    @classmethod
    def from_seed_values(cls, values: xr.DataArray) -> Moments:
        """Return the moments of `values` along its dimension `seed`, skipping NaN."""
        # Load first, as zarr would read a transposed array one element at a time.
        variable = values.load().variable
        seed_axis = variable.get_axis_num("seed")
        shape = variable.shape[:seed_axis] + variable.shape[seed_axis + 1 :]
        blocks = np.asarray(variable, float).reshape(
            math.prod(shape[:seed_axis]), variable.shape[seed_axis], -1
        )
        by_seed = reverse_leading_axes(blocks).reshape(-1, *shape)  # a copy, [seed, ...]
        count, total = np.full(shape, len(by_seed), float), by_seed.sum(axis=0)
        is_missing = np.isnan(by_seed) if np.isnan(total).any() else None
        if is_missing is not None:
            by_seed[is_missing] = 0
            count, total = count - is_missing.sum(axis=0), by_seed.sum(axis=0)
        with np.errstate(invalid="ignore"):  # `bound_vacuity` can be infinite; its variance is NaN
            by_seed -= total / np.maximum(count, 1)
        if is_missing is not None:
            by_seed[is_missing] = 0
        dims = tuple(str(dim) for dim in variable.dims if dim != "seed")
        return cls(dims, count, total, np.einsum("i...,i...->...", by_seed, by_seed))

    @classmethod
    def from_arrays(
        cls, dims: tuple[str, ...], count: Array, total: Array, squared_deviations: Array
    ) -> Moments:
        """Return the moments for which `to_arrays` gave these arrays."""
        return cls(dims, np.broadcast_to(count, total.shape), total, squared_deviations)

    def to_arrays(self) -> tuple[Array, Array, Array]:
        """Return the count, sum and sum of squared deviations. A uniform count is a scalar."""
        first_count = np.asarray(self._count.flat[0])
        count = first_count if (self._count == first_count).all() else self._count
        return count, self._total, self._squared_deviations

    def __add__(self, other: Moments) -> Moments:
        """Return the moments of both sets of seeds, by the update of Chan, Golub and LeVeque."""
        count = self._count + other._count
        with np.errstate(invalid="ignore"):
            mean = self._total / np.maximum(self._count, 1)
            other_mean = other._total / np.maximum(other._count, 1)
            between = (other_mean - mean) ** 2 * self._count * other._count / np.maximum(count, 1)
        squared_deviations = self._squared_deviations + other._squared_deviations + between
        return Moments(self.dims, count, self._total + other._total, squared_deviations)

    @property
    def count(self) -> xr.DataArray:
        return self._divide_or_nan(self._count, 1.0)

    @property
    def mean(self) -> xr.DataArray:
        return self._divide_or_nan(self._total, self._count)

    @property
    def std(self) -> xr.DataArray:
        """The sample standard deviation, which is NaN for a single seed."""
        return self._divide_or_nan(self._squared_deviations, self._count - 1) ** 0.5

    @property
    def mcse(self) -> xr.DataArray:
        """The Monte Carlo standard error of the mean, which is NaN for a single seed."""
        return self._divide_or_nan(self._squared_deviations, (self._count - 1) * self._count) ** 0.5

    def iter_mean_and_mcse(self, name: str) -> NamedArrays:
        """Yield (`name`, mean), then the standard error, named `x_mcse` for `x` or `x_mean`."""
        yield name, self.mean
        yield f"{name.removesuffix('_mean')}_mcse", self.mcse

    def _divide_or_nan(self, values: Array, divisor: Array | float) -> xr.DataArray:
        """Return `values / divisor` with this object's `dims`, and NaN where `divisor` <= 0."""
        return xr.DataArray(values / np.where(divisor > 0, divisor, np.nan), dims=self.dims)


def compute_moments(arrays: NamedArrays) -> MomentsByName:
    """Return the moments of each of `arrays` along its dimension `seed`."""
    return {name: Moments.from_seed_values(values) for name, values in arrays}


def merge_moments(batches: Iterable[MomentsByName]) -> MomentsByName:
    """Return the moments over all of `batches`, which are those of disjoint sets of seeds."""
    totals: MomentsByName = {}
    for batch in batches:
        for name, moments in batch.items():
            totals[name] = totals[name] + moments if name in totals else moments
    return totals


def accumulate_seed_moments(
    results: xr.Dataset, seed_batch_size: int, function: SeedFunction, seeds: slice = slice(None)
) -> MomentsByName:
    """Return the moments of each array that `function` yields, over the positions `seeds`.

    `function` is called on `seed_batch_size` seeds of `results` at a time.
    """
    start, stop, _ = seeds.indices(results.sizes.get("seed", 0))
    return merge_moments(
        compute_moments(function(results.isel(seed=slice(i, min(i + seed_batch_size, stop)))))
        for i in range(start, stop, seed_batch_size)
    )


def get_penalty_dims(data: xr.Dataset) -> list[str]:
    """Return those of "lam" and "gamma", the regularisation axes, that `data` still has."""
    return [dim for dim in ("lam", "gamma") if dim in data.dims]


def select_at_argmin(
    values: xr.DataArray, criterion: xr.DataArray, dims: Sequence[str] = ("lam",)
) -> xr.DataArray:
    """Return `values` at the minimum of `criterion` along `dims`, or NaN if that is all NaN."""
    variable = criterion.variable.load()
    if has_missing := np.isnan(variable.values).any():
        variable = variable.fillna(np.inf)
    indices = variable.argmin(dims, skipna=False)
    assert isinstance(indices, dict)
    selected = values.drop_vars(dims, errors="ignore").isel(indices)
    if has_missing:
        return selected.where(criterion.notnull().any(dims))
    return selected.copy(deep=False, data=selected.values.astype(float))
