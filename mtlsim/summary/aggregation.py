"""Computing the summary of a Dataset in memory, one chunk of the results at a time."""

from collections.abc import Sequence

import xarray as xr

from mtlsim.core.chunks import Tile, iter_tiles
from mtlsim.core.threads import map_in_threads
from mtlsim.measures import MEASURES, Measure
from mtlsim.problem.targets import read_target_type
from mtlsim.statistics.moments import MomentsByName, SeedFunction, compute_moments, merge_moments
from mtlsim.summary.summariser import (
    Summariser,
    Variables,
    get_block_sizes,
    get_summary_coords,
    join_blocks,
)
from mtlsim.summary.validation import (
    validate_averaged_dtypes,
    validate_results,
    validate_summary_names,
)


def summarise(
    results: xr.Dataset, measures: Sequence[type[Measure]] = MEASURES, threads: int = 1
) -> xr.Dataset:
    """Return statistics over the seeds of a study's results, or of a selection from them.

    A variable that you added gets ``<name>_mean`` and ``<name>_mcse``, or is copied if it has no
    seeds.

    Parameters
    ----------
    results : xarray.Dataset
        From `open_results`. A selection must keep ``lam`` and ``seed`` as dimensions.
    measures : sequence of Measure classes
        The measures to summarise. One whose variables are not in `results` is skipped.
    threads : int
        The number of batches of seeds to read in parallel.

    Returns
    -------
    xarray.Dataset
        The variables of ``summary.zarr``.

    Examples
    --------
    >>> int(mtlsim.summarise(results.sel(seed=[0, 1, 2])).n_seeds.max())
    3
    """
    target_type = read_target_type(results.attrs)
    present_measures = [
        measure
        for measure in measures
        if target_type.name in measure.target_types and next(iter(measure.variables)) in results
    ]
    results = validate_results(results, present_measures)
    seeded = {str(name): "seed" in values.dims for name, values in results.items()}
    summariser = Summariser.from_variables(present_measures, seeded)
    validate_averaged_dtypes(results, summariser.averaged_names)
    validate_summary_names([summariser], results.coords)
    sizes, chunk_sizes = get_block_sizes(results)
    seed_sizes = {"seed": results.sizes["seed"]} if "seed" in chunk_sizes else {}

    def summarise_block(tile: Tile) -> tuple[Tile, Variables]:
        block = results.isel(tile).reset_coords(drop=True)

        def reduce_seeds(function: SeedFunction) -> MomentsByName:
            batches = map(block.isel, iter_tiles(seed_sizes, chunk_sizes) if seed_sizes else ())
            return merge_moments(
                map_in_threads(lambda batch: compute_moments(function(batch)), batches, threads)
            )

        moments = reduce_seeds(summariser.seed_pass)
        return tile, summariser.summarise_block(block, moments, reduce_seeds)

    region = {dim: slice(0, size) for dim, size in sizes.items()}
    variables = join_blocks(map(summarise_block, iter_tiles(sizes, chunk_sizes)), region)
    coords = {name: coord.compute() for name, coord in get_summary_coords(results).items()}
    variables |= summariser.finalise_statistics(
        xr.Dataset(variables, coords, results.attrs), results
    )
    return xr.Dataset(variables, coords, results.attrs).drop_encoding()
