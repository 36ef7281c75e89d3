"""Choosing the number of CRC codecs of a version's new arrays, which acts as a generation number.

A process may keep a store open with plain xarray while a run replaces it. It would then decode the
new chunks with the old metadata, and return other cells' values. A chunk with another number of
checksums fails to decode instead. An array keeps its number only while it grows at the end of its
axes, as every position then keeps its meaning.
"""

from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from mtlsim.core import paths
from mtlsim.store.json_lists import read_json_list, write_json_list
from mtlsim.store.store_index import StoreIndex

_RECENT_VERSION_COUNT = 8  # each codec costs time, so the numbers of older versions are reused
_LEGACY_RECORD_NAME = ".recent.json"  # where mtlsim up to 0.5 listed the numbers


def find_unused_codec_count(output_directory: Path, indices: Iterable[StoreIndex]) -> int:
    """Return the smallest number of codecs that no store in `indices`, or recent version, uses."""
    used = set(read_json_list(output_directory / _LEGACY_RECORD_NAME))
    used.update(*(entry["counts"] for entry in _read_record(output_directory)))
    used.update(*(index.codec_counts for index in indices))
    return next(codec_count for codec_count in count(1) if codec_count not in used)


def find_diverged_codec_counts(output_directory: Path, extended: Sequence[StoreIndex]) -> set[int]:
    """Return the numbers of codecs that a store may not keep, if it extends the stores `extended`.

    A recent version, which may be deleted by now, used such a number on longer axes than any of
    `extended` did. Its further positions may mean other cells in the new store.
    """
    return {
        codec_count
        for entry in _read_record(output_directory)
        for codec_count in entry["counts"]
        if not any(
            codec_count in index.codec_counts
            and all(index.dimension_sizes.get(dim, 0) >= n for dim, n in entry["sizes"].items())
            for index in extended
        )
    }


def record_codec_counts(output_directory: Path, indices: Sequence[StoreIndex]) -> None:
    """Record that the stores with `indices` are being published in `output_directory`."""
    counts = sorted(set[int]().union(*(index.codec_counts for index in indices)))
    entry = {"counts": counts, "sizes": indices[0].dimension_sizes}
    if (entries := _read_record(output_directory))[:1] != [entry]:
        entries = [entry, *entries][:_RECENT_VERSION_COUNT]
        write_json_list(_get_record_path(output_directory), entries)


def _read_record(output_directory: Path) -> list[dict[str, Any]]:
    """Return the numbers of codecs and the axis lengths of each recent version, newest first."""
    entries = read_json_list(_get_record_path(output_directory))
    return [x for x in entries if isinstance(x, dict) and x.keys() == {"counts", "sizes"}]


def _get_record_path(output_directory: Path) -> Path:
    # The record is outside `output_directory`, so that it outlives the deletion of a study.
    return output_directory.parent / paths.GENERATIONS_DIRECTORY / f"{output_directory.name}.json"
