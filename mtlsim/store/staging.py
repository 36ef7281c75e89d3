"""Staged stores: the partitions that the assembly tasks of one run have written so far.

They are in staging/<run>/, under the same paths as in a version. A task writes its chunks and then
a *commit record* that lists them, and only then deletes their shards. A later run therefore finds
each result in a shard or under a commit record, whenever this run is killed.
"""

import json
from collections.abc import Mapping
from pathlib import Path

from mtlsim.core.files import write_atomically
from mtlsim.store.manifest import Signatures, compute_signature
from mtlsim.store.warning_counts import (
    SerialisedWarnings,
    WarningCounts,
    merge_warnings,
    parse_warnings,
    serialise_warnings,
)

_COMMITS_DIRECTORY = ".commits"


def write_metadata(store_path: Path, metadata: Mapping[str, bytes]) -> Signatures:
    """Write the index and zarr.json files that the staged store lacks, and return all signatures.

    `metadata` has their content by relative path, and is the same for every task.
    """
    for name, content in metadata.items():
        if not (store_path / name).exists():
            write_atomically(store_path / name, content)
    return {name: compute_signature(content) for name, content in metadata.items()}


def write_commit_record(
    store_path: Path, record_name: str, files: Signatures, warnings: Mapping[str, WarningCounts]
) -> None:
    """Record that `files` are in the staged store, with `warnings` by setting key."""
    record = {
        "files": files,
        "warnings": {key: serialise_warnings(counts) for key, counts in warnings.items()},
    }
    write_atomically(_get_record_path(store_path, record_name), json.dumps(record).encode())


def has_commit_record(store_path: Path, record_name: str) -> bool:
    return _get_record_path(store_path, record_name).exists()


def _get_record_path(store_path: Path, record_name: str) -> Path:
    return store_path / _COMMITS_DIRECTORY / f"{record_name}.json"


def read_commit_records(store_path: Path) -> tuple[Signatures, dict[str, SerialisedWarnings]]:
    """Return the files that a store's readable commit records list, and the warnings by setting."""
    files: Signatures = {}
    warnings: dict[str, WarningCounts] = {}
    for path in sorted((store_path / _COMMITS_DIRECTORY).glob("*.json")):
        try:
            record = json.loads(path.read_bytes())
            for key, counts in record["warnings"].items():
                merge_warnings(warnings.setdefault(key, {}), parse_warnings(counts))
            files |= record["files"]
        except OSError, ValueError, KeyError:
            continue
    return files, {key: serialise_warnings(counts) for key, counts in warnings.items()}
