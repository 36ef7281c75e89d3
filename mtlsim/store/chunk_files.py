"""Reading and writing the chunks of a zarr array, together with their signatures.

They are encoded and decoded in memory, so that a file's signature is of the very bytes that are
written or decoded. The codecs are called directly, as zarr takes milliseconds for each array.
"""

from pathlib import Path
from typing import Any

import numpy as np
lazy import numcodecs

from mtlsim.core.chunks import Tile
from mtlsim.core.errors import CorruptStoreError
from mtlsim.core.files import write_atomically
from mtlsim.store.array_layout import TEXT_DTYPE, ZSTD_OPTIONS, ArrayLayout
from mtlsim.store.manifest import (
    REPAIR_ADVICE,
    STORE_MANIFEST_NAME,
    Manifest,
    Signatures,
    compute_signature,
)


def write_chunks(
    store_path: Path, name: str, layout: ArrayLayout, tile: Tile, values: Any, sync: bool = False
) -> Signatures:
    """Write `values` to `tile` of the array `name`. `tile` must consist of whole chunks.

    With `sync`, the chunks survive a power failure, so their other copy may be deleted.
    """
    values, signatures = np.broadcast_to(values, layout.get_tile_shape(tile)), {}
    for chunk_name, in_tile, in_chunk in layout.iter_chunks(name, tile):
        content = values[in_tile]
        if content.shape != layout.chunk_shape:
            content = np.full(layout.chunk_shape, layout.fill_value, layout.numpy_dtype)
            content[in_chunk] = values[in_tile]
        content = np.ascontiguousarray(content, layout.numpy_dtype)
        for codec in _list_codecs(layout):
            content = codec.encode(content)
        content = memoryview(content).cast("B")
        write_atomically(store_path / chunk_name, content, sync)
        signatures[chunk_name] = compute_signature(content)
    return signatures


def read_chunks(
    store_path: Path,
    name: str,
    layout: ArrayLayout,
    tile: Tile,
    signatures: Signatures,
    fill_unlisted: bool = False,
) -> Any:
    """Return `tile` of the array `name`. Raise `CorruptStoreError` unless it has `signatures`.

    With `fill_unlisted`, a chunk that is not in `signatures` has the fill value instead.
    """
    values = np.empty(layout.get_tile_shape(tile), layout.numpy_dtype)
    for chunk_name, in_tile, in_chunk in layout.iter_chunks(name, tile):
        if fill_unlisted and chunk_name not in signatures:
            values[in_tile] = layout.fill_value
            continue
        content: Any = read_verified_file(store_path, chunk_name, signatures)
        for codec in reversed(_list_codecs(layout)):
            content = codec.decode(content)
        if layout.dtype != TEXT_DTYPE:
            content = np.frombuffer(content, layout.numpy_dtype)
        values[in_tile] = content.reshape(layout.chunk_shape)[in_chunk]
    return values


def read_verified_file(directory: Path, name: str, signatures: Signatures) -> bytes:
    """Return the file `name`. Raise `CorruptStoreError` unless it has its entry in `signatures`."""
    try:
        content = (directory / name).read_bytes()
    except FileNotFoundError:
        content = b""
    if compute_signature(content) != signatures.get(name):
        raise CorruptStoreError(f"{directory / name} is missing or corrupt. {REPAIR_ADVICE}")
    return content


def read_store_signatures(path: Path) -> Signatures:
    """Return the signatures in the manifest of the store at `path`."""
    if (manifest := Manifest.from_file(path / STORE_MANIFEST_NAME)) is None:
        raise CorruptStoreError(f"{path} has no intact manifest. {REPAIR_ADVICE}")
    return manifest.files


def _list_codecs(layout: ArrayLayout) -> list[Any]:
    """Return the codecs in `layout.to_metadata()`, in the order of encoding."""
    codecs = [numcodecs.VLenUTF8()] if layout.dtype == TEXT_DTYPE else []
    codecs += [numcodecs.Zstd(**ZSTD_OPTIONS)] if layout.is_compressed else []
    return codecs + [numcodecs.CRC32C()] * layout.codec_count
