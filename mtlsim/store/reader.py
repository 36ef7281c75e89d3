"""Opening a study's stores, with checks for missing and corrupt files."""

import asyncio
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from zarr.storage import LocalStore, WrapperStore

from mtlsim.core.errors import CorruptStoreError, InputError
from mtlsim.core.paths import (
    COMPARISON_STORE,
    FORMAT_VERSION,
    LSSVM_LEARNER_NAME,
    RESULTS_DIRECTORY,
    RESULTS_STORE,
    get_learner_store_path,
)
from mtlsim.store.manifest import (
    REPAIR_ADVICE,
    STORE_MANIFEST_NAME,
    FileChecker,
    Manifest,
    compute_signature,
    is_chunk_name,
)
from mtlsim.study.metadata import StudyMetadata


class _VerifiedStore(WrapperStore[LocalStore]):
    """A zarr store that returns only the chunks that its manifest listed when it was opened."""

    def __init__(self, store: LocalStore) -> None:
        super().__init__(store)
        self._manifest_path = store.root / STORE_MANIFEST_NAME
        self._manifest = Manifest.from_file(self._manifest_path) or Manifest("", {})
        self._manifest_start = self._read_manifest_start()

    async def get(self, key: str, *arguments: Any, **options: Any) -> Any:
        content = await super().get(key, *arguments, **options)
        await asyncio.to_thread(self._verify_content, key, content)
        return content

    def get_sync(self, key: str, **options: Any) -> Any:
        content = super().get_sync(key, **options)
        self._verify_content(key, content)
        return content

    def _verify_content(self, key: str, content: Any) -> None:
        if is_chunk_name(key) and (expected := self._manifest.files.get(key)):
            if content is not None and compute_signature(content.as_numpy_array().data) == expected:
                return
            if Manifest.from_file(self._manifest_path) == self._manifest:
                raise CorruptStoreError(
                    f"{self._store.root / key} is missing or fails its checksum. {REPAIR_ADVICE}"
                )
        # No checksum applies to metadata, an appended variable, or seeds that a setting lacks.
        elif self._read_manifest_start() == self._manifest_start:
            return
        raise CorruptStoreError(
            f"{self._store.root} has changed since it was opened. Open it again."
        )

    def _read_manifest_start(self) -> bytes:
        """Return the first entry of the store's manifest, which is the study's digest."""
        with suppress(FileNotFoundError), self._manifest_path.open("rb") as manifest:
            return manifest.read(64).partition(b",")[0]
        return b""


def open_results(name: str | PathLike[str], learner: str | None = None) -> xr.Dataset:
    """Open the per-seed results of a study. Values are read lazily.

    Parameters
    ----------
    name : str or path
        A study's name under ``results/``, its output directory, or the path of a store.
    learner : str, optional
        A name under the study's `learners`. By default the results are the LS-SVM's.

    Returns
    -------
    xarray.Dataset
        The variables of ``results.zarr``, over the grid's axes, ``seed`` and ``task``.

    Examples
    --------
    >>> mtlsim.open_results("small").error.dims
    ('p', 'n', 'tasks', 'beta', 'lam', 'gamma', 'seed', 'task')
    """
    results = open_store(path := find_store(name, RESULTS_STORE))
    if learner is None:
        return results
    validate_learner_name(str(name), results, learner)
    if learner == LSSVM_LEARNER_NAME:
        return results
    return open_store(path.parent / get_learner_store_path(learner))


def validate_learner_name(study_name: str, results: xr.Dataset, learner: str) -> None:
    """Raise InputError unless the study with `results` has the `learner`."""
    metadata = StudyMetadata.from_attrs(results.attrs)
    names = [LSSVM_LEARNER_NAME] if metadata.has_lssvm else []
    if learner not in (names := names + metadata.learner_names):
        raise InputError(
            f"Study {study_name!r} has no learner {learner!r}. Use one of {', '.join(names)}."
        )


def open_comparison(name: str | PathLike[str]) -> xr.Dataset:
    """Open the comparison of a study's learners. Values are read lazily.

    Parameters
    ----------
    name : str or path
        As for `open_results`. The study must have `learners`.

    Returns
    -------
    xarray.Dataset
        The variables of ``comparison.zarr``, over the data axes, ``learner`` and ``task``.

    Examples
    --------
    >>> mtlsim.open_comparison("small").learner.values.tolist()
    ['lssvm', 'alone']
    """
    path = find_store(name, RESULTS_STORE).parent / COMPARISON_STORE
    if not path.exists():
        raise InputError(
            f"Study {str(name)!r} has no comparison: {path} does not exist. "
            "Add `learners` to the study file, and run it."
        )
    return open_store(path)


def open_store(path: Path, is_checked: bool = False) -> xr.Dataset:
    """Open the zarr store at `path` lazily.

    Raise `CorruptStoreError` if a chunk is missing, which `xarray.open_zarr` would read as NaN.
    If the store `is_checked` already, that happens only once the chunk is read.
    """
    if not is_checked and (corrupt_file := FileChecker().find_corrupt_store_file(path)):
        raise CorruptStoreError(f"{path / corrupt_file} is missing or corrupt. {REPAIR_ADVICE}")
    store = _VerifiedStore(LocalStore(path.absolute(), read_only=True))
    dataset = xr.open_zarr(store, chunks=None)
    # Read the attribute directly, since `StudyMetadata` may fail to parse a newer format.
    format_version = dataset.attrs.get("format_version", FORMAT_VERSION)
    if format_version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format_version {format_version}, but this mtlsim reads formats up to "
            f"{FORMAT_VERSION}. Upgrade mtlsim."
        )
    if format_version == 1:
        # These old stores use a codec that can no longer be written. Drop it from each variable's
        # encoding, or saving a slice of the dataset with `to_zarr` would fail.
        for variable in dataset.variables.values():
            variable.encoding = {"preferred_chunks": variable.encoding.get("preferred_chunks", {})}
    # xarray cannot yet compare or join NumPy's variable-length strings, so use fixed-length ones.
    text_coordinates = {
        name: (coord.dims, np.array(coord.values.tolist()), coord.attrs, {"dtype": coord.dtype})
        for name, coord in dataset.coords.items()
        if coord.dtype.kind == "T"
    }
    return dataset.assign_coords(text_coordinates)


def find_store(name: str | PathLike[str], store_name: str) -> Path:
    """Return the path of `store_name` for `name`: a study's name, output directory or store."""
    for path in (RESULTS_DIRECTORY / name / store_name, Path(name) / store_name):
        if path.exists():
            return path
    if Path(name).suffix == ".zarr" and Path(name).exists():
        return Path(name)
    study_names = sorted(path.parent.name for path in RESULTS_DIRECTORY.glob(f"*/{RESULTS_STORE}"))
    raise InputError(
        f"There are no results for {str(name)!r} in {RESULTS_DIRECTORY.absolute()}. "
        "Run the study first, or give its output directory. "
        f"Finished here: {', '.join(study_names) or 'none'}."
    )
