"""Publishing a version: copying or hard-linking it to the documented names in results/<name>/.

Snakemake may delete the published files, so each version has its own copy. A version is deleted
only once the published version contains all of its results.
"""

from collections.abc import Collection, Iterable
from pathlib import Path

from mtlsim.core import paths
from mtlsim.core.errors import MtlsimError
from mtlsim.store import generations, versions
from mtlsim.store.archive import archive_published_results, format_archive_message
from mtlsim.store.manifest import (
    STORE_MANIFEST_NAME,
    FileChecker,
    Manifest,
    list_files,
    strip_store_manifest_name,
)
from mtlsim.store.store_index import StoreIndex, find_indexed_stores, find_stores
from mtlsim.store.temporary_directories import (
    create_temporary_directory,
    discard_path,
    replace_path,
)


def publish_version(output_directory: Path, digest: str) -> None:
    """Make the results in versions/`digest` the current ones, at the top of `output_directory`.

    Then delete each older version whose results are all contained in the new one.
    """
    version_directory = versions.get_version_directory(output_directory, digest)
    manifest = versions.read_version_manifest(version_directory)
    index = _read_complete_index(version_directory, manifest)
    archive_published_results(output_directory, manifest)
    indices = filter(None, map(StoreIndex.from_store, find_indexed_stores(version_directory)))
    generations.record_codec_counts(output_directory, list(indices))
    with create_temporary_directory(output_directory) as temporary_directory:
        _copy_outputs(version_directory, manifest, output_directory, temporary_directory)
        # Delete the previous version's output files that the new version lacks. The user's own
        # files are kept, because no manifest lists them.
        previous_names = {
            *versions.list_published_files(output_directory),
            *versions.FORMAT_1_MANIFEST_NAMES,
            *paths.SUMMARY_RULE_TABLES,
        }
        for name in previous_names - manifest.files.keys():
            discard_path(output_directory / strip_store_manifest_name(name), temporary_directory)
        manifest.write_to_file(output_directory / versions.PUBLISHED_MANIFEST_NAME)
        versions.record_in_history(output_directory, version_directory)
        for archived_directory in versions.list_archived_versions(output_directory):
            if _is_superseded(archived_directory, index):
                discard_path(archived_directory, temporary_directory)


def publish_stage_outputs(output_directory: Path, digest: str, stage: str) -> None:
    """Copy only the outputs of `stage` from versions/`digest` to `output_directory`.

    The caller must have archived any edits of the files that this replaces.
    """
    version_directory = versions.get_version_directory(output_directory, digest)
    manifest = versions.read_version_manifest(version_directory, [stage])
    with create_temporary_directory(output_directory) as temporary_directory:
        _copy_outputs(version_directory, manifest, output_directory, temporary_directory)


def _read_complete_index(version_directory: Path, manifest: Manifest) -> StoreIndex:
    """Return the version's index. Raise `MtlsimError` if `manifest` lacks any store or table."""
    index = StoreIndex.from_version(version_directory)
    stages = ["assemble", "summarise"]
    if any(name.startswith(f"{paths.LEARNERS_DIRECTORY}/") for name in manifest.store_names):
        stages.append("compare_learners")
    causes = [
        f"the stage {stage} has not finished"
        for stage in stages
        if not versions.get_stage_manifest_path(version_directory, stage).exists()
    ]
    if causes or not index:
        cause = causes[0] if causes else f"{paths.RESULTS_STORE} has no readable index"
        raise MtlsimError(
            f"Version {version_directory} is incomplete, so it was not published: {cause}. "
            "Run the study again."
        )
    return index


def _copy_outputs(
    version_directory: Path, manifest: Manifest, output_directory: Path, temporary_directory: Path
) -> None:
    """Copy the stores and files in `manifest` that `output_directory` does not already have."""
    outdated_names = FileChecker().find_corrupt_files(output_directory, manifest.files)
    file_names = [name for name in manifest.non_store_file_names if name in outdated_names]
    store_names = [
        store
        for store in manifest.store_names
        if f"{store}/{STORE_MANIFEST_NAME}" in outdated_names
        or versions.list_files_without_copy(version_directory / store, output_directory / store)
    ]
    store_files = [
        f"{store}/{name}" for store in store_names for name in list_files(version_directory / store)
    ]
    versions.link_or_copy_files(version_directory, file_names + store_files, temporary_directory)
    for name in (*store_names, *file_names):
        replace_path(temporary_directory / name, output_directory / name, temporary_directory)


def _is_superseded(version_directory: Path, successor: StoreIndex) -> bool:
    """Return whether `successor` contains every result in `version_directory`."""
    index = StoreIndex.from_version(version_directory)
    if not (index and successor.contains(index)):
        return False
    # Keep the version if the user added or changed a file in one of its stores, because `successor`
    # does not have that change.
    for store in find_stores(version_directory):
        manifest = Manifest.from_file(store / STORE_MANIFEST_NAME)
        names = set(list_files(store)) - {STORE_MANIFEST_NAME}
        if not manifest or not names <= manifest.files.keys():
            return False
        if FileChecker().find_corrupt_files(store, {name: manifest.files[name] for name in names}):
            return False
    return True


def is_published(output_directory: Path, digest: str, checker: FileChecker) -> bool:
    """Return whether `output_directory` has an intact published copy of versions/`digest`.

    The caller must have checked versions/`digest` itself, with `is_stage_complete`.
    """
    version_directory = versions.get_version_directory(output_directory, digest)
    manifest = versions.read_version_manifest(version_directory)
    if versions.read_published_manifest(output_directory) != manifest:
        return False
    # A rule may have published its table for another state of the study.
    other_tables = set(paths.SUMMARY_RULE_TABLES) - manifest.files.keys()
    if any((output_directory / name).exists() for name in other_tables):
        return False
    return versions.is_intact(output_directory, manifest, checker)


def find_outdated_outputs(
    output_directory: Path, digest: str, names: Iterable[str], checker: FileChecker
) -> list[str]:
    """Return those of the stores or files `names` that differ from those in versions/`digest`."""
    version_directory = versions.get_version_directory(output_directory, digest)
    manifests = {
        strip_store_manifest_name(name): Manifest(digest, {name: entry})
        for name, entry in versions.read_version_manifest(version_directory).files.items()
    }
    return [
        name
        for name in names
        if name not in manifests
        or not versions.is_intact(output_directory, manifests[name], checker)
    ]


def require_published(output_directory: Path, digest: str, names: Collection[str]) -> None:
    """Raise `MtlsimError` unless the outputs `names` are intact copies from versions/`digest`."""
    checker = FileChecker()
    outdated_names = find_outdated_outputs(output_directory, digest, names, checker)
    # The other files of a version are published together with its stores.
    if paths.RESULTS_STORE in names and not is_published(output_directory, digest, checker):
        outdated_names = outdated_names or [versions.PUBLISHED_MANIFEST_NAME]
    if outdated_names:
        raise MtlsimError(
            f"The results in {output_directory} ({', '.join(outdated_names)}) are not those of "
            f"this study (version {digest}): they were not published, or another process changed "
            "them. Run the study again."
        )


def read_output_signatures(output_directory: Path, digest: str) -> dict[str, list[int]]:
    """Return the size and checksum of each file or store that versions/`digest` publishes."""
    manifest = versions.read_version_manifest(
        versions.get_version_directory(output_directory, digest)
    )
    return {strip_store_manifest_name(name): entry for name, entry in manifest.files.items()}


def format_completion_message(output_directory: Path) -> str:
    """Return the terminal output that ends a run: its findings and the paths of its outputs."""
    has_report, lines = (output_directory / paths.FINDINGS_FILE).exists(), [""]
    if has_report:
        lines.append((output_directory / paths.FINDINGS_FILE).read_text(encoding="utf-8"))
        lines.append(f"Report   {output_directory / paths.REPORT_FILE}")
    lines.append(f"Data     {output_directory}/{', '.join(paths.STORES)}, {paths.SUMMARY_TABLE}")
    if tables := [name for name in paths.SUMMARY_RULE_TABLES if (output_directory / name).exists()]:
        lines.append(f"Tables   {output_directory}/{', '.join(tables)}")
    if (output_directory / paths.COMPARISON_TABLE).exists():
        names = [paths.COMPARISON_STORE, paths.COMPARISON_TABLE]
        names += [f"{paths.TABLES_DIRECTORY}/learners.tex"] if has_report else []
        lines.append(f"Learners {output_directory}/{', '.join(names)}")
    if has_report:
        lines.append(f"Figures  {output_directory / paths.FIGURES_DIRECTORY}")
    return "\n".join([*lines, format_archive_message(output_directory)])
