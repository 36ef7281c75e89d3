"""Manifests: lists of files with their checksums, which detect corrupt or stale outputs."""

import json
import os
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from mtlsim.core.files import write_atomically
from mtlsim.core.threads import count_available_cores, map_in_threads

STORE_MANIFEST_NAME = ".manifest.json"
REPAIR_ADVICE = "Run the study again with `mtlsim run --verify`, which repairs it."
# A quick check reads this many bytes of a directory's data files, and only the sizes of the rest.
QUICK_CHECK_BYTES = 64 * 2**20
_IGNORED_FILE_NAMES = (".snakemake_timestamp", ".DS_Store")
_READ_BLOCK_BYTES = 2**22
_MAX_CHECKSUM_THREADS = 8

type Signatures = dict[str, list[int]]  # each file's size and CRC-32, by its relative path


@dataclass(frozen=True)
class Manifest:
    """The sizes and checksums of the files of a zarr store, or of a directory in versions/.

    For a directory in versions/, each store in it has a single entry: the store's manifest file.
    """

    digest: str  # the hash of the study that the files were made from
    files: Signatures  # by path relative to the manifest

    @classmethod
    def from_file(cls, path: Path) -> Self | None:
        """Return the manifest at `path`, or None if the file is missing or invalid."""
        try:
            content = json.loads(path.read_bytes())
            return cls(content["digest"], content["files"])
        except OSError, ValueError, TypeError, KeyError:
            return None

    def write_to_file(self, path: Path) -> None:
        content = {"digest": self.digest, "files": self.files}
        write_atomically(path, json.dumps(content, sort_keys=True).encode())

    @property
    def store_names(self) -> list[str]:
        """The relative paths of the listed stores."""
        return [
            strip_store_manifest_name(name) for name in self.files if STORE_MANIFEST_NAME in name
        ]

    @property
    def non_store_file_names(self) -> list[str]:
        """The relative paths of the listed files that belong to no store, such as figures."""
        return [name for name in self.files if STORE_MANIFEST_NAME not in name]


class FileChecker:
    """Compares files with their signatures, and reads each file or hard link at most once.

    It checks every size, and the checksum of every file but a zarr chunk. Chunks are checksummed
    only up to `QUICK_CHECK_BYTES`, unless `is_exhaustive`. Reading a chunk verifies it in any case.
    """

    def __init__(self, is_exhaustive: bool = False) -> None:
        self.is_exhaustive = is_exhaustive
        cpu_count = count_available_cores()
        self.thread_count = min(cpu_count, _MAX_CHECKSUM_THREADS) if is_exhaustive else 1
        self._crcs: dict[tuple[int, ...], int] = {}  # by device, inode, size and mtime

    def select_files_to_read[T](self, statuses: Mapping[T, os.stat_result]) -> list[T]:
        """Return the data files, among the keys of `statuses`, whose checksums to verify.

        The most recently modified come first, as a file that was overwritten is among those.
        """
        names, byte_count = [], 0
        for name in sorted(statuses, key=lambda name: -statuses[name].st_mtime_ns):
            if byte_count > QUICK_CHECK_BYTES and not self.is_exhaustive:
                break
            names.append(name)
            byte_count += statuses[name].st_size
        return names

    def find_corrupt_files(self, directory: Path, files: Signatures) -> list[str]:
        """Return the names in `files` that are missing or corrupt in `directory`."""
        statuses = {}
        for name, (size, _) in files.items():
            # A store may have a million files, and `Path` would take longer than the system call.
            try:
                if (status := os.stat(f"{directory}/{name}")).st_size == size:  # noqa: PTH116
                    statuses[name] = status
            except FileNotFoundError, NotADirectoryError:
                continue

        def has_wrong_checksum(name: str) -> bool:
            status = statuses[name]
            key = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
            try:
                if key not in self._crcs:
                    self._crcs[key] = _compute_crc(directory / name)
            except FileNotFoundError:  # a running job has just replaced it
                return True
            return self._crcs[key] != files[name][1]

        chunks = {name: status for name, status in statuses.items() if is_chunk_name(name)}
        names = [*(statuses.keys() - chunks.keys()), *self.select_files_to_read(chunks)]
        results = map_in_threads(has_wrong_checksum, names, self.thread_count)
        corrupt_names = [name for name, is_wrong in zip(names, results, strict=True) if is_wrong]
        return sorted([*(files.keys() - statuses.keys()), *corrupt_names])

    def find_corrupt_store_file(self, store_path: Path) -> str | None:
        """Return the relative path of a missing or corrupt file of the store, or None."""
        if (manifest := Manifest.from_file(store_path / STORE_MANIFEST_NAME)) is None:
            return STORE_MANIFEST_NAME
        files = manifest.files
        array_names = {name.partition("/")[0] for name in files}
        if not all(path.name in array_names for path in store_path.iterdir() if path.is_dir()):
            # The store has an array that is not in the manifest, so the user appended a variable.
            # That rewrites the zarr.json files, so check only the other files.
            files = {name: entry for name, entry in files.items() if "zarr.json" not in name}
        return next(iter(self.find_corrupt_files(store_path, files)), None)


def write_manifest(path: Path, digest: str, files: Iterable[Path]) -> None:
    """Write a manifest of `files`, which must be under the parent directory of `path`."""
    entries = {
        file.relative_to(path.parent).as_posix(): compute_size_and_crc(file) for file in files
    }
    Manifest(digest, entries).write_to_file(path)


def strip_store_manifest_name(name: str) -> str:
    """Return the store's path if `name` is the path of a store's manifest, and otherwise `name`."""
    return name.removesuffix(f"/{STORE_MANIFEST_NAME}")


def is_chunk_name(name: str) -> bool:
    """Return whether the relative path `name` is that of a zarr chunk, such as error/0.2.0."""
    return name.rpartition("/")[2].replace(".", "").isdigit()


def compute_signature(content: bytes | memoryview) -> list[int]:
    return [len(content), zlib.crc32(content)]


def compute_size_and_crc(path: Path) -> list[int]:
    return [path.stat().st_size, _compute_crc(path)]


def list_files(directory: Path) -> list[str]:
    """Return the sorted relative paths of the files under `directory`.

    The hidden files that Snakemake and file browsers create are omitted.
    """
    names = []
    for parent, _, file_names in directory.walk():
        prefix = "".join(f"{part}/" for part in parent.parts[len(directory.parts) :])
        names += [prefix + name for name in file_names if name not in _IGNORED_FILE_NAMES]
    return sorted(names)


def _compute_crc(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(_READ_BLOCK_BYTES):
            crc = zlib.crc32(block, crc)
    return crc
