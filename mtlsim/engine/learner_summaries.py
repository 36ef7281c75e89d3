"""A learner's summary, which the LS-SVM's code computes from that learner's results.

It is not stored: reading a learner's results takes far less time than fitting it did.
"""

from collections.abc import Callable
from os import PathLike
from pathlib import Path

import xarray as xr

from mtlsim.core import paths
from mtlsim.measures.halves import HALF_DIMENSION
from mtlsim.store.reader import find_store, open_store, validate_learner_name
from mtlsim.store.stage_reader import open_stage_store
from mtlsim.study.metadata import SIZE_VARIABLES, StudyMetadata
from mtlsim.summary import summarise


def open_summary(name: str | PathLike[str], learner: str | None = None) -> xr.Dataset:
    """Open a study's statistics over seeds. Values are read lazily.

    Parameters
    ----------
    name : str or path
        As for `open_results`.
    learner : str, optional
        A name under the study's `learners`. Its summary has its own grid's axes instead of the
        LS-SVM's, and the discrepancies and verdicts if it has a `theory`.

    Returns
    -------
    xarray.Dataset
        The variables of ``summary.zarr``, over ``task`` and the grid's axes other than ``seed``.

    Examples
    --------
    >>> mtlsim.open_summary("small").error_mean.dims
    ('p', 'n', 'tasks', 'beta', 'lam', 'gamma', 'task')
    """
    if learner is not None:
        results = open_store(path := find_store(name, paths.RESULTS_STORE))
        validate_learner_name(str(name), results, learner)
        if learner != paths.LSSVM_LEARNER_NAME:
            learner_results = open_learner_results(path.parent, results, learner, open_store)
            return _summarise_learner(learner_results)
    return open_store(find_store(name, paths.SUMMARY_STORE))


def summarise_learners(
    directory: Path, results: xr.Dataset, *variable_names: str
) -> dict[str, xr.Dataset]:
    """Return the summary of each learner in `directory` that has any of `variable_names`."""
    learners = {
        name: open_learner_results(directory, results, name)
        for name in StudyMetadata.from_attrs(results.attrs).learner_names
    }
    return {
        name: _summarise_learner(learner_results)
        for name, learner_results in learners.items()
        if any(variable_name in learner_results for variable_name in variable_names)
    }


def open_learner_results(
    directory: Path,
    results: xr.Dataset,
    learner: str,
    open_dataset: Callable[[Path], xr.Dataset] = open_stage_store,
) -> xr.Dataset:
    """Return the store of `learner` in `directory`, with the sample counts in `results`."""
    store = open_dataset(directory / paths.get_learner_store_path(learner))
    shared_names = [name for name in (*SIZE_VARIABLES, "error_bayes") if name in results]
    return store.assign({name: results[name] for name in shared_names}).assign_attrs(
        learner=learner
    )


def _summarise_learner(results: xr.Dataset) -> xr.Dataset:
    internal_names = [
        "checksum",
        *(name for name in results if HALF_DIMENSION in results[name].dims),
    ]
    return summarise(results.drop_vars([*internal_names, HALF_DIMENSION], errors="ignore"))
