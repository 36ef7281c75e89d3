"""Checking that a selection or a concatenation of results can be summarised."""

from collections.abc import Collection, Iterable
from typing import Any

lazy import xarray as xr

from mtlsim.core.errors import InputError
from mtlsim.measures import Measure
from mtlsim.problem.targets import read_target_type
from mtlsim.study.metadata import SIZE_VARIABLES, StudyMetadata
from mtlsim.summary.reductions import REDUCED_PREFIX
from mtlsim.summary.summariser import Summariser

# Predictions from two runs of one study may differ by this much, through rounding.
_THEORY_TOLERANCE = 1e-6


def validate_results(results: xr.Dataset, measures: list[type[Measure]]) -> xr.Dataset:
    """Return `results` with the dimension `seed` removed from the variables that have no seeds.

    Raise `InputError` if `results` lacks a dimension that `measures` need, or repeats a seed.
    """
    if empty_dims := [str(dim) for dim, size in results.sizes.items() if not size]:
        raise InputError(
            f"results has no {' and no '.join(empty_dims)} (size 0). Select at least one value."
        )
    # The required size of each dimension. 0 means any size, and is used for dimensions that have
    # one entry per task.
    expected_sizes = {"label": read_target_type(results.attrs).stratum_count} | {
        name: len(dimension.values or ())
        for measure in measures
        for name, dimension in measure.dimensions.items()
    }
    has_lam = "learner" not in results.attrs and StudyMetadata.from_attrs(results.attrs).has_lssvm
    for dim, is_required in (("lam", has_lam), ("seed", "seed" in results.coords)):
        if is_required and dim not in results.dims:
            raise InputError(
                f"results lacks the dimension {dim!r}, and has {dict(results.sizes)}. Select with "
                f"a list, such as sel({dim}=[1]), which keeps the dimension."
            )
    for dim, expected_size in expected_sizes.items():
        if expected_size and results.sizes.get(dim) != expected_size:
            raise InputError(
                f"results must keep all {expected_size} values of the dimension {dim!r}, but has "
                f"{dict(results.sizes)}. Summarise first, and then select a {dim}."
            )
    if "seed" not in results.dims:  # a study of the theory alone
        return results
    seeds = results.get_index("seed")
    if not seeds.is_unique:
        raise InputError(
            f"Seed {seeds[seeds.duplicated()][0]} appears more than once. A seed gives the same "
            "data in every run, so it would count twice and shrink the standard errors. Use "
            'drop_duplicates("seed"), or give each run its own seeds.'
        )
    # Concatenating along `seed` also adds that dimension to the variables that had none.
    seedless_names = [*SIZE_VARIABLES]
    seedless_names += [
        name for measure in measures if not measure.seeded for name in measure.variables
    ]
    return results.assign(
        {
            name: _collapse_seed_dim(results[name])
            for name in seedless_names
            if name in results and "seed" in results[name].dims
        }
    )


def validate_averaged_dtypes(results: xr.Dataset, names: Iterable[str]) -> None:
    """Raise `InputError` if one of the variables `names` of `results` cannot be averaged."""
    for name in names:
        if results[name].dtype.kind not in "biuf":
            raise InputError(
                f"Variable {name!r} has dtype {results[name].dtype}, which is not a real number "
                "and has no mean. Drop the variable first."
            )


def validate_summary_names(summarisers: Collection[Summariser], coords: Iterable[Any]) -> None:
    """Raise `InputError` if the summary of a variable would have a name that is already in use.

    `coords` are the names of the summary's coordinates.
    """
    used_names = set(coords)
    used_names.update(*(m.summaries for summariser in summarisers for m in summariser.measures))
    used_names |= {f"{REDUCED_PREFIX}{name}" for name in used_names}
    for summariser in summarisers:
        output_names = {
            name: (f"{name}_mean", f"{name}_mcse") for name in summariser.averaged_names
        }
        for name in (*summariser.averaged_names, *summariser.copied_names):
            for output_name in output_names.get(name, (name,)):
                if output_name in used_names:
                    raise InputError(
                        f"The summary already has {output_name!r}. Rename your variable {name!r}."
                    )
                used_names.add(output_name)


def _collapse_seed_dim(values: xr.DataArray) -> xr.DataArray:
    """Return `values` without the dimension `seed`. Raise `InputError` if they vary along it."""
    maximum = values.max("seed", keep_attrs=True)
    value_range = maximum - values.min("seed")
    if (value_range > _THEORY_TOLERANCE * (1 + abs(maximum))).any():
        raise InputError(
            f"{values.name} differs between seeds by up to {float(value_range.max()):.3g}, so "
            "they come from different studies. Summarise each separately, or concatenate them "
            "along a new dimension."
        )
    return maximum
