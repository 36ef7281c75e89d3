"""Writing a store in zarr's format 3, which plain xarray and other zarr readers open."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mtlsim.core.chunks import compute_chunk_sizes
from mtlsim.core.files import write_atomically
from mtlsim.store.array_layout import METADATA_FILE_NAME, TEXT_DTYPE, ArrayLayout
from mtlsim.store.chunk_files import read_store_signatures, read_verified_file, write_chunks
from mtlsim.store.manifest import (
    STORE_MANIFEST_NAME,
    Manifest,
    Signatures,
    compute_signature,
)
from mtlsim.store.versions import link_or_copy_files

_MAX_CHUNK_ELEMENT_COUNT = 2**21


class StoreWriter:
    """Builds the store at `path` from chunks that it writes, that it links, or that tasks wrote.

    New arrays get `codec_count` CRC-32C codecs. With `sync`, the files survive a power failure.
    """

    def __init__(self, path: Path, codec_count: int, sync: bool = False) -> None:
        self.path, self.codec_count, self._sync = path, codec_count, sync
        self._layouts: dict[str, ArrayLayout] = {}
        self._files: Signatures = {}

    def write_array(
        self, name: str, dims: Sequence[Any], values: Any, attrs: Mapping[str, Any]
    ) -> None:
        """Create the array `name` with dimensions `dims`, and write all of `values` to it."""
        values = np.asarray(values)
        sizes = dict(zip(dims, values.shape, strict=True))
        chunk_sizes = compute_chunk_sizes(sizes, _MAX_CHUNK_ELEMENT_COUNT)
        layout = ArrayLayout.from_chunk_sizes(
            sizes, chunk_sizes, self.codec_count, attrs, get_dtype_name(values)
        )
        self.add_arrays({name: layout}, write_chunks(self.path, name, layout, {}, values))

    def write_variables(self, variables: Mapping[Any, Any]) -> None:
        """Write each of `variables`, which are xarray's, as an array under its name."""
        for name, variable in variables.items():
            self.write_array(name, variable.dims, variable.values, variable.attrs)

    def add_arrays(self, layouts: Mapping[str, ArrayLayout], chunks: Signatures) -> None:
        """Declare the arrays with `layouts`, and record `chunks`, which are already written."""
        self._files |= chunks
        for name, layout in layouts.items():
            if self._layouts.get(name) != layout:
                self._layouts[name] = layout
                self.write_file(f"{name}/{METADATA_FILE_NAME}", layout.to_json())

    def link_chunks(self, source_path: Path, chunks: Signatures) -> None:
        """Add `chunks` of the store `source_path`, as hard links if the file system has them."""

        def copy_chunk(name: str) -> None:
            # The source may be deleted next, so the copy must be intact and on the disk.
            content = read_verified_file(source_path, name, chunks)
            write_atomically(self.path / name, content, self._sync)

        link_or_copy_files(source_path, chunks, self.path, copy_chunk)
        self._files |= chunks

    def link_arrays(self, source_path: Path) -> None:
        """Add each array of the complete store `source_path` that this store does not have yet."""
        files = read_store_signatures(source_path)
        layouts, chunks = {}, {}
        for name, signature in files.items():
            array_name, separator, file_name = name.partition("/")
            if not separator or array_name in self._layouts:
                continue
            if file_name == METADATA_FILE_NAME:
                content = read_verified_file(source_path, name, files)
                layouts[array_name] = ArrayLayout.from_json(content)
            else:
                chunks[name] = signature
        self.add_arrays(layouts, {})
        self.link_chunks(source_path, chunks)

    def write_file(self, name: str, content: bytes) -> None:
        write_atomically(self.path / name, content, self._sync)
        self._files[name] = compute_signature(content)

    def finalise_store(self, digest: str, attrs: Mapping[str, Any], coords: Sequence[Any]) -> None:
        """Write the attributes `attrs`, and the manifest for the study whose hash is `digest`.

        `coords` names the arrays that are coordinates. More arrays may be added after this call,
        if it is then repeated.
        """
        # xarray reads the attribute `coordinates` to find the coordinates that are not dimensions.
        auxiliary_names = [name for name in coords if list(self._layouts[name].sizes) != [name]]
        arrays = {name: self._layouts[name].to_metadata() for name in sorted(self._layouts)}
        metadata = {
            "zarr_format": 3,
            "node_type": "group",
            "attributes": {**attrs, "coordinates": " ".join(auxiliary_names)},
            # Readers that do not support consolidated metadata ignore it. xarray warns without it.
            "consolidated_metadata": {
                "kind": "inline",
                "must_understand": False,
                "metadata": arrays,
            },
        }
        self.write_file(METADATA_FILE_NAME, json.dumps(metadata).encode())
        Manifest(digest, self._files).write_to_file(self.path / STORE_MANIFEST_NAME)


def get_dtype_name(values: Any) -> str:
    """Return zarr's name for the data type of the array `values`."""
    return TEXT_DTYPE if values.dtype.kind in "OTU" else values.dtype.name
