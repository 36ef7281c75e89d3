"""Opening the stores that postprocessing reads, several times faster than zarr and xarray do.

They are as `StoreWriter` wrote them. A published store may have a user's variables or an older
format, and so needs `open_store`.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from mtlsim.core.errors import CorruptStoreError
from mtlsim.store.array_layout import METADATA_FILE_NAME, TEXT_DTYPE, ArrayLayout
from mtlsim.store.chunk_files import read_chunks, read_store_signatures, read_verified_file
from mtlsim.store.manifest import Signatures
from mtlsim.store.reader import open_store


def open_stage_store(path: Path) -> xr.Dataset:
    """Open the store at `path` lazily. Reading a chunk verifies it against the present manifest."""
    path, files = path.absolute(), read_store_signatures(path)
    try:
        metadata = json.loads(read_verified_file(path, METADATA_FILE_NAME, files))
    except CorruptStoreError:  # or the version was archived with a variable that the user appended
        return open_store(path)
    attrs = metadata["attributes"]
    auxiliary_names = attrs.pop("coordinates").split()
    variables, coords = dict[str, Any](), dict[str, Any]()
    for name, array_metadata in metadata["consolidated_metadata"]["metadata"].items():
        layout = ArrayLayout.from_metadata(array_metadata)
        is_coordinate = name in auxiliary_names or name in layout.sizes
        if is_coordinate:
            values = read_chunks(path, name, layout, {}, files)
            if layout.dtype == TEXT_DTYPE:  # as fixed-length strings, like `open_store`
                values = np.array(values.tolist())
        else:
            array = _StoredArray(path, name, layout, files)
            values = indexing.MemoryCachedArray(indexing.LazilyIndexedArray(array))
        encoding = {"preferred_chunks": dict(zip(layout.sizes, layout.chunk_shape, strict=True))}
        variable = xr.Variable(tuple(layout.sizes), values, layout.attrs, encoding)
        (coords if is_coordinate else variables)[name] = variable
    return xr.Dataset(variables, coords, attrs)


class _StoredArray(BackendArray):
    """The array `name` of the store at `path`, whose files have the signatures `files`."""

    def __init__(self, path: Path, name: str, layout: ArrayLayout, files: Signatures) -> None:
        self.shape, self.dtype = tuple(layout.sizes.values()), layout.numpy_dtype
        self._path, self._name, self._layout, self._files = path, name, layout, files

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.BASIC, self._read_values
        )

    def _read_values(self, key: tuple[int | slice, ...]) -> Any:
        tile, selection = {}, list[int | slice]()
        for dim, index in zip(self._layout.sizes, key, strict=True):
            if isinstance(index, slice):
                tile[dim] = slice(index.start, index.stop)
                selection.append(slice(None, None, index.step))
            else:
                tile[dim] = slice(index, index + 1 or None)
                selection.append(0)
        # The manifest has no chunk for seeds that a setting lacks.
        values = read_chunks(
            self._path, self._name, self._layout, tile, self._files, fill_unlisted=True
        )
        return values[*selection, ...]
