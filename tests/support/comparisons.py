"""Comparisons of learners, built from given test errors without running a study."""

import json

import numpy as np
import xarray as xr

from mtlsim.summary.comparison import LearnerComparison


def make_learner_results(errors, grid_axis):
    """Return results from `errors` [beta, `grid_axis`, seed, task]. NaN marks a failed fit."""
    dims = ["beta", grid_axis, "seed", "task"]
    coords = {dim: np.arange(size) for dim, size in zip(dims, errors.shape, strict=True)}
    results = xr.Dataset({"error": (dims, errors, {"long_name": "Error"})}, coords)
    results["auc"] = (1 - results.error**2).assign_attrs(long_name="AUC")
    results["failed"] = 1.0 * results.error.isnull().any("task")
    results["fit_seconds"] = xr.ones_like(results.failed)
    results["n_samples"] = ("task", "label"), np.full((errors.shape[-1], 2), 50.0)
    return results.assign_coords(label=[1, -1]).assign_attrs(study=json.dumps({}))


def compare_learners(learners):
    """Return the content of comparison.zarr, given each learner's results by name."""
    comparison = LearnerComparison(learners)
    statistics, batches = comparison.compute_statistics(lambda tile, values: (tile, values))
    sizes = comparison.value_sizes
    for name, attrs in comparison.value_attrs.items():
        array = np.full(list(sizes.values()), np.nan)
        for tile, values in batches:
            array[*(tile.get(dim, slice(None)) for dim in sizes)] = values[name]
        statistics[name] = list(sizes), array, attrs
    return statistics


def make_comparison(lssvm_errors, **learner_errors):
    """Return the comparison of the LS-SVM with other learners, from the errors of each."""
    stores = {name: make_learner_results(errors, "C") for name, errors in learner_errors.items()}
    return compare_learners({"lssvm": make_learner_results(lssvm_errors, "lam")} | stores)
