"""Shards: immutable files that hold some measures' results for one subgrid of one setting.

A shard exists from when a job computes the results until a store contains them. It is a JSON header
line followed by its arrays as float64. Its file name has the setting's key, the seed range and a
checksum of the rest. If two jobs write the same results, either file is valid.
"""

import bisect
import hashlib
import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mtlsim.core.files import write_atomically
from mtlsim.measures import Arrays
from mtlsim.measures.subgrid import Subgrid
from mtlsim.store.stored_measure import StoredResults
from mtlsim.store.warning_counts import WarningCounts, parse_warnings, serialise_warnings

_FILE_NAME_PATTERN = re.compile(
    r"(?P<setting>\w+)\.(theory|seeds-(?P<first>\d+)-(?P<last>\d+))\.\w{16}\.shard"
)
# Shards are spread over subdirectories by the start of their setting's key, and by ranges of this
# many seeds. No directory is then large, and a job lists only those that concern it.
_SEEDS_PER_DIRECTORY = 4096
_KEY_PREFIX_LENGTH = 2
_DIRECTORY_NAME_PATTERN = re.compile(r"(?P<prefix>\w\w)\.(theory|(?P<first>\d+)-(?P<last>\d+))")

type SeedBounds = tuple[int, int] | None  # the first and last seed, or None for results without any


class SerialisedShard(NamedTuple):
    """The relative path and bytes of a shard, a file of results that a worker has computed."""

    name: str
    content: bytes

    def save_to_directory(self, shard_directory: Path) -> None:
        write_atomically(shard_directory / self.name, self.content)


def serialise_shard(
    setting_key: str,
    subgrid: Subgrid,
    seeded: bool,
    results: Mapping[str, Arrays],
    warnings: WarningCounts,
) -> SerialisedShard:
    """Serialise one setting's `results` and `warnings` as a shard, a checksummed results file.

    `results` maps a measure's cache key to its arrays over `subgrid`, the (beta, lambda, gamma,
    seed) grid. `seeded` is false for results that do not depend on the seed, such as the theory's.
    """
    shapes = {
        key: {name: array.shape for name, array in arrays.items()}
        for key, arrays in results.items()
    }
    header = json.dumps(
        {"box": subgrid.to_json(), "measures": shapes, "warnings": serialise_warnings(warnings)}
    )
    padding = " " * (-(len(header) + 1) % 8)  # aligns the arrays to 8 bytes
    buffers: list[Any] = [f"{header}{padding}\n".encode()]
    buffers += [
        np.ascontiguousarray(array, "<f8")
        for arrays in results.values()
        for array in arrays.values()
    ]
    content = b"".join(buffers)
    file_label = directory_label = "theory"
    if seeded:
        first, last = subgrid.seeds[0], subgrid.seeds[-1]
        file_label = f"seeds-{first}-{last}"
        directory_label = (
            f"{first - first % _SEEDS_PER_DIRECTORY}-{last | (_SEEDS_PER_DIRECTORY - 1)}"
        )
    file_name = _make_file_name(f"{setting_key}.{file_label}", content)
    directory_name = f"{setting_key[:_KEY_PREFIX_LENGTH]}.{directory_label}"
    return SerialisedShard(f"{directory_name}/{file_name}", content)


def _make_file_name(stem: str, content: bytes) -> str:
    checksum = hashlib.sha256(stem.encode())
    checksum.update(content)
    return f"{stem}.{checksum.hexdigest()[:16]}.shard"


@dataclass(frozen=True)
class Shard:
    """A file with part of one setting's results, which is read and verified only on demand."""

    path: Path
    seed_bounds: SeedBounds

    @cached_property
    def coverage(self) -> tuple[frozenset[str], Subgrid] | None:
        """The cache keys of the file's measures, and the (beta, lambda, gamma, seed) grid it spans.

        Only the header is read. It is None if the file is missing, or its size does not match.
        """
        try:
            with self.path.open("rb") as file:
                line, size = file.readline(), os.fstat(file.fileno()).st_size
            header = json.loads(line)
            shapes = (shape for arrays in header["measures"].values() for shape in arrays.values())
            if size == len(line) + 8 * sum(map(math.prod, shapes)):
                return frozenset(header["measures"]), Subgrid.from_json(header["box"])
        except FileNotFoundError, ValueError, TypeError, KeyError:
            pass
        return None

    @property
    def size(self) -> int:
        """The file's size in bytes, or 0 if it has been deleted."""
        try:
            return self.path.stat().st_size
        except FileNotFoundError:
            return 0

    def read_results(self) -> StoredResults | None:
        """Return all results in the file, or None if it is missing or fails its checksum."""
        try:
            content = self.path.read_bytes()
        except FileNotFoundError:
            return None
        if self.path.name != _make_file_name(self.path.name.rsplit(".", 2)[0], content):
            return None
        header_size = content.index(b"\n") + 1
        header = json.loads(content[:header_size])
        remaining = np.frombuffer(content, "<f8", offset=header_size)
        arrays: dict[str, Arrays] = {key: {} for key in header["measures"]}
        for key, shapes in header["measures"].items():
            for name, shape in shapes.items():
                size = math.prod(shape)
                arrays[key][name], remaining = remaining[:size].reshape(shape), remaining[size:]
        return StoredResults(arrays, parse_warnings(header["warnings"]))


class ShardDirectory:
    """The shards under `path`. Each subdirectory is listed once, when it is first needed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._listings: dict[Path, dict[str, list[Shard]]] = {}

    def list_shards(self, setting_key: str) -> list[Shard]:
        """Return every shard of the setting with the cache key `setting_key`."""
        return list(self._iter_shards(setting_key, lambda _: True))

    def find_shards(self, setting_key: str, seeds: Sequence[int] | None) -> list[Shard]:
        """Return the setting's shards whose seed range has any of the sorted `seeds`.

        `seeds=None` selects the shards of results without seeds, such as the theory's.
        """

        def has_any_seed(bounds: SeedBounds) -> bool:
            if bounds is None or seeds is None:
                return bounds is None and seeds is None
            return bisect.bisect_left(seeds, bounds[0]) < bisect.bisect_right(seeds, bounds[1])

        return list(self._iter_shards(setting_key, has_any_seed))

    def has_legacy_shards(self) -> bool:
        """Return whether mtlsim 0.5 or earlier left shards, which duplicate its stores."""
        return bool(_match_names(self.path, _FILE_NAME_PATTERN))

    def remove_empty_directories(self) -> None:
        for directories in self._directories.values():
            for directory, _ in directories:
                with suppress(OSError):  # it is not empty
                    directory.rmdir()

    def _iter_shards(self, setting_key: str, is_selected: Any) -> Iterator[Shard]:
        directories = self._directories.get(setting_key[:_KEY_PREFIX_LENGTH], ())
        # mtlsim up to 0.5 wrote every shard directly to `path`.
        for directory in (
            self.path,
            *(path for path, bounds in directories if is_selected(bounds)),
        ):
            if directory not in self._listings:
                self._listings[directory] = _list_directory(directory)
            for shard in self._listings[directory].get(setting_key, ()):
                if is_selected(shard.seed_bounds):
                    yield shard

    @cached_property
    def _directories(self) -> dict[str, list[tuple[Path, SeedBounds]]]:
        """The subdirectories and their seed ranges, by the start of their settings' keys."""
        directories = defaultdict(list)
        for match in _match_names(self.path, _DIRECTORY_NAME_PATTERN):
            directories[match["prefix"]].append((self.path / match[0], _parse_bounds(match)))
        return directories


def _list_directory(directory: Path) -> dict[str, list[Shard]]:
    shards = defaultdict(list)
    for match in _match_names(directory, _FILE_NAME_PATTERN):
        shards[match["setting"]].append(Shard(directory / match[0], _parse_bounds(match)))
    return shards


def _match_names(directory: Path, pattern: re.Pattern[str]) -> list[re.Match[str]]:
    try:
        names = sorted(os.listdir(directory))  # noqa: PTH208
    except FileNotFoundError:
        return []
    return list(filter(None, map(pattern.fullmatch, names)))


def _parse_bounds(match: re.Match[str]) -> SeedBounds:
    return (int(match["first"]), int(match["last"])) if match["first"] else None
