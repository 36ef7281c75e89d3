"""Versions: the stores and the report of each state of a study, in versions/<digest>/.

`publishing` copies one version to the documented names in results/<name>/, and `archive` saves
what that would overwrite. Every other version is called archived.
"""

import filecmp
import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from mtlsim.core import paths
from mtlsim.store.json_lists import read_json_list, write_json_list
from mtlsim.store.manifest import (
    FileChecker,
    Manifest,
    is_chunk_name,
    list_files,
    strip_store_manifest_name,
)

# The stages that build a version, in order, each with the stages whose outputs it reads.
STAGE_DEPENDENCIES = {
    "assemble": (),
    "summarise_discrepancy": ("assemble",),
    "summarise_tightness": ("assemble",),
    "compare_learners": ("assemble",),
    "summarise": ("assemble", "summarise_discrepancy", "summarise_tightness"),
    "report": ("summarise", "compare_learners"),
}
PUBLISHED_MANIFEST_NAME = ".published.json"
FORMAT_1_MANIFEST_NAMES = (".summarise.json", ".report.json")
_HISTORY_NAME = ".history.json"  # the versions' names, most recently published or archived first


def get_version_directory(output_directory: Path, digest: str) -> Path:
    return output_directory / paths.VERSIONS_DIRECTORY / digest


def get_stage_manifest_path(version_directory: Path, stage: str) -> Path:
    """Return the path of the list of output files of `stage`, a key of `STAGE_DEPENDENCIES`."""
    return version_directory / f".{stage}.json"


def is_stage_complete(version_directory: Path, stage: str, checker: FileChecker) -> bool:
    """Return whether every output of `stage`, such as "summarise", exists and is intact."""
    manifest = Manifest.from_file(get_stage_manifest_path(version_directory, stage))
    return manifest is not None and is_intact(version_directory, manifest, checker)


def remove_stage_outputs(
    version_directory: Path, stage: str, kept_names: Iterable[str] = ()
) -> None:
    """Delete the manifest of `stage`, and its files and stores other than `kept_names`."""
    manifest_path = get_stage_manifest_path(version_directory, stage)
    manifest = Manifest.from_file(manifest_path)
    manifest_path.unlink(missing_ok=True)
    for name in manifest.files.keys() - set(kept_names) if manifest else ():
        (version_directory / name).unlink(missing_ok=True)
        if (store_name := strip_store_manifest_name(name)) != name:
            shutil.rmtree(version_directory / store_name, ignore_errors=True)


def is_intact(directory: Path, manifest: Manifest, checker: FileChecker) -> bool:
    """Return whether `directory` has the files and the whole stores that `manifest` lists."""
    return find_corrupt_output(directory, manifest, checker) is None


def find_corrupt_output(directory: Path, manifest: Manifest, checker: FileChecker) -> Path | None:
    """Return a missing or corrupt file among the files and stores of `manifest`, if any."""
    if names := checker.find_corrupt_files(directory, manifest.files):
        return directory / names[0]
    for store in manifest.store_names:
        if name := checker.find_corrupt_store_file(directory / store):
            return directory / store / name
    return None


def read_version_manifest(
    version_directory: Path, stages: Iterable[str] = STAGE_DEPENDENCIES
) -> Manifest:
    """Return the files to publish from those of `stages` that have run in `version_directory`."""
    files: dict[str, list[int]] = {}
    for stage in stages:
        if manifest := Manifest.from_file(get_stage_manifest_path(version_directory, stage)):
            files |= manifest.files
    prefix = f"{paths.SUMMARY_PARTS_DIRECTORY}/"
    files = {name: entry for name, entry in files.items() if not name.startswith(prefix)}
    return Manifest(version_directory.name, files)


def read_published_manifest(output_directory: Path) -> Manifest | None:
    """Return the manifest of the version last published in `output_directory`, if there is one."""
    return Manifest.from_file(output_directory / PUBLISHED_MANIFEST_NAME)


def list_published_files(output_directory: Path) -> list[str]:
    """Return the relative paths that mtlsim, and not the user, put in `output_directory`."""
    return [
        name
        for manifest_name in (PUBLISHED_MANIFEST_NAME, *FORMAT_1_MANIFEST_NAMES)
        if (manifest := Manifest.from_file(output_directory / manifest_name))
        for name in manifest.files
        if is_contained_path(name)
    ]


def list_versions(output_directory: Path) -> list[Path]:
    """Return every version directory under `output_directory`, in arbitrary order."""
    return list((output_directory / paths.VERSIONS_DIRECTORY).glob("[!.]*/"))


def list_recent_versions(output_directory: Path) -> list[Path]:
    """Return every version directory, most recently published or archived first."""
    history = read_json_list(output_directory / _HISTORY_NAME)
    ranks = {name: rank for rank, name in enumerate(history)}
    return sorted(
        list_versions(output_directory),
        key=lambda path: (ranks.get(path.name, len(ranks)), path.name),
    )


def list_archived_versions(output_directory: Path) -> list[Path]:
    """Return every version but the published one, most recently published or archived first."""
    published = read_published_manifest(output_directory)
    return [
        path
        for path in list_recent_versions(output_directory)
        if not published or path.name != published.digest
    ]


def record_in_history(output_directory: Path, version_directory: Path) -> None:
    """Make `version_directory` the most recent version in the history of `output_directory`."""
    history = read_json_list(output_directory / _HISTORY_NAME)
    if history[:1] != [version_directory.name]:
        names = [name for name in history if get_version_directory(output_directory, name).exists()]
        unique_names = list(dict.fromkeys([version_directory.name, *names]))
        write_json_list(output_directory / _HISTORY_NAME, unique_names)


def is_contained_path(name: str) -> bool:
    """Return whether the path `name`, from a manifest, stays inside the manifest's directory."""
    return not Path(name).is_absolute() and ".." not in Path(name).parts


def list_files_without_copy(source_directory: Path, directory: Path) -> list[str]:
    """Return the files of `source_directory` that `directory` lacks, or has with other content."""
    filecmp.clear_cache()

    def has_copy(name: str) -> bool:
        source, copy = f"{source_directory}/{name}", f"{directory}/{name}"
        try:
            return os.path.samefile(source, copy) or filecmp.cmp(source, copy, shallow=False)  # noqa: PTH121
        except FileNotFoundError, NotADirectoryError:
            return False

    return [name for name in list_files(source_directory) if not has_copy(name)]


def link_or_copy_files(
    source_directory: Path,
    names: Iterable[str],
    directory: Path,
    copy_file: Callable[[str], None] | None = None,
) -> None:
    """Put the files `names` of `source_directory` in `directory`, under the same relative paths.

    A zarr chunk is hard-linked. Other files are copied, because an editor may modify them in place.
    `copy_file`, if given, is called with the name of each file to copy.
    """
    names = list(names)
    for parent_name in {name.rpartition("/")[0] for name in names}:
        (directory / parent_name).mkdir(parents=True, exist_ok=True)
    for name in names:
        source, target = f"{source_directory}/{name}", f"{directory}/{name}"
        if is_chunk_name(name):
            with suppress(OSError):  # the file system has no hard links
                os.link(source, target)
                continue
        if copy_file:
            copy_file(name)
        else:
            shutil.copyfile(source, target)
