"""Archiving files in results/<name>/ that have no copy in versions/, before a run replaces them.

Files that the user edited go to versions/edited-<hash>/. Stores that the user changed, and stores
with `format_version` 1, which predate versions/, go to versions/kept-<hash>/.
"""

from collections.abc import Iterable
from itertools import count
from pathlib import Path

from mtlsim.core import paths
from mtlsim.core.hashing import hash_json
from mtlsim.store import versions
from mtlsim.store.manifest import Manifest, compute_size_and_crc, list_files
from mtlsim.store.store_index import StoreIndex
from mtlsim.store.temporary_directories import create_temporary_directory, replace_path

_EDITED_FILES_PREFIX = "edited-"
_CHANGED_STORES_PREFIX = "kept-"
_MAX_LISTED_EDIT_COUNT = 3
# A run replaces these files even if no manifest lists them.
_ALWAYS_REPLACED_FILES = (paths.SUMMARY_TABLE, paths.REPORT_FILE, *paths.SUMMARY_RULE_TABLES)


def archive_published_results(
    output_directory: Path, incoming_manifest: Manifest | None = None
) -> None:
    """Back up to versions/ the results in `output_directory` that have no copy there.

    `incoming_manifest` lists the files about to be published, which may overwrite the user's files.
    """
    published = versions.read_published_manifest(output_directory)
    version_manifests = [
        versions.read_version_manifest(path) for path in versions.list_versions(output_directory)
    ]
    # The manifests of every path that the run may replace or delete.
    replaced = [published] if published else list(version_manifests)
    if incoming_manifest:
        replaced.append(incoming_manifest)
    store_names = {name for manifest in replaced for name in manifest.store_names}
    _archive_changed_stores(output_directory, published, store_names)

    format_1_manifests = [
        manifest
        for name in versions.FORMAT_1_MANIFEST_NAMES
        if (manifest := Manifest.from_file(output_directory / name))
    ]
    file_names = {name for manifest in replaced for name in manifest.non_store_file_names}
    file_names.update(_ALWAYS_REPLACED_FILES)
    _archive_edited_files(
        output_directory,
        filter(versions.is_contained_path, file_names),
        [*version_manifests, *replaced, *format_1_manifests],
    )


def _archive_changed_stores(
    output_directory: Path, published: Manifest | None, store_names: set[str]
) -> None:
    """Back up all results in `output_directory` if a store differs from its copy in versions/.

    `published` is the manifest of that copy. A store differs if the user changed it. A store with
    `format_version` 1 was written before versions/ existed, so it has no copy and also differs.
    """
    version_directory = versions.get_version_directory(
        output_directory, published.digest if published else "none"
    )
    stores = sorted(filter(versions.is_contained_path, {*paths.STORES, *store_names}))
    changed_names = [
        f"{store}/{name}"
        for store in stores
        for name in versions.list_files_without_copy(
            output_directory / store, version_directory / store
        )
    ]
    if not changed_names:
        return
    names = [f"{store}/{name}" for store in stores for name in list_files(output_directory / store)]
    # Identify each change by its CRC: two edits within one second can have equal sizes and mtimes.
    signatures = [(name, *compute_size_and_crc(output_directory / name)) for name in changed_names]
    other_names = (*versions.list_published_files(output_directory), *_ALWAYS_REPLACED_FILES)
    names += [name for name in other_names if (output_directory / name).exists()]
    archive_name = _CHANGED_STORES_PREFIX + hash_json([version_directory.name, signatures])[:8]
    _copy_to_version(
        output_directory, names, versions.get_version_directory(output_directory, archive_name)
    )


def _archive_edited_files(
    output_directory: Path, names: Iterable[str], original_manifests: list[Manifest]
) -> None:
    """Back up the files in `names` that the user edited, unless an identical backup exists.

    A file counts as edited if its size and checksum match none of `original_manifests`.
    """
    # A version directory with no `StoreIndex` is a backup of the user's edits or of a store in the
    # old format. It is never deleted automatically, so a file in it needs no second backup.
    permanent_versions = [
        path
        for path in versions.list_archived_versions(output_directory)
        if not StoreIndex.from_version(path)
    ]
    edited_signatures = {}
    for name in sorted(name for name in names if (output_directory / name).is_file()):
        signature = compute_size_and_crc(output_directory / name)
        if any(manifest.files.get(name) == signature for manifest in original_manifests):
            continue
        for version_directory in permanent_versions:
            copy = version_directory / name
            if copy.is_file() and compute_size_and_crc(copy) == signature:
                versions.record_in_history(output_directory, version_directory)
                break
        else:
            edited_signatures[name] = signature
    if not edited_signatures:
        return
    # The backup is named by a hash of the edited files. The user may have modified an earlier
    # backup with that name, so vary `attempt` until the name is unused.
    for attempt in count():
        archive_name = _EDITED_FILES_PREFIX + hash_json([edited_signatures, attempt])[:8]
        version_directory = versions.get_version_directory(output_directory, archive_name)
        if not version_directory.exists():
            _copy_to_version(output_directory, edited_signatures, version_directory)
            return


def _copy_to_version(output_directory: Path, names: Iterable[str], version_directory: Path) -> None:
    """Create `version_directory` atomically from the files `names`, unless it already exists."""
    if not version_directory.exists():
        with create_temporary_directory(output_directory) as temporary_directory:
            staging_directory = temporary_directory / "staging"
            versions.link_or_copy_files(output_directory, set(names), staging_directory)
            replace_path(staging_directory, version_directory, temporary_directory)
    versions.record_in_history(output_directory, version_directory)


def format_archive_message(output_directory: Path, current_digest: str = "") -> str:
    """Return lines that tell the user where their edited files and earlier results were saved.

    The version `current_digest` is the study's own, which is omitted even if it is unpublished.
    """
    archived = versions.list_archived_versions(output_directory)
    archived = [path for path in archived if path.name != current_digest]
    edits = [path for path in archived if path.name.startswith(_EDITED_FILES_PREFIX)]
    lines = [
        f"your edits to {', '.join(list_files(path))}: {path}"
        for path in edits[:_MAX_LISTED_EDIT_COUNT]
    ]
    if len(edits) > _MAX_LISTED_EDIT_COUNT:
        lines[-1] += f", and {len(edits) - _MAX_LISTED_EDIT_COUNT} older in the same directory"
    if results := [path for path in archived if path not in edits]:
        lines.append(f"earlier results that the current ones do not contain: {results[0]}")
        if len(results) > 1:
            lines[-1] += f", and {len(results) - 1} older in the same directory"
    return "".join(f"Kept     {line}\n" for line in lines)
