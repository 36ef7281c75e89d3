"""Writing one stage's outputs to a version, so that a failure leaves no partial output."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from mtlsim.core import paths
from mtlsim.store import versions
from mtlsim.store.manifest import (
    STORE_MANIFEST_NAME,
    FileChecker,
    Manifest,
    list_files,
    strip_store_manifest_name,
    write_manifest,
)
from mtlsim.store.store_index import find_stores
from mtlsim.store.temporary_directories import (
    create_temporary_directory,
    replace_path,
    require_temporary_directory,
)
from mtlsim.study import Study


@dataclass(frozen=True)
class Version:
    """Where the stages of one state of a study write. The paths are absolute."""

    output_directory: Path
    directory: Path
    moments_directory: Path
    digest: str

    @classmethod
    def from_study(cls, study: Study, is_partial: bool = False) -> Self:
        """Return the version of `study`, or if `is_partial` that of `mtlsim partial`."""
        output_directory = study.output_directory.absolute()
        directory = versions.get_version_directory(output_directory, study.digest)
        moments_directory = output_directory / paths.MOMENTS_DIRECTORY
        if is_partial:
            directory = output_directory / paths.PARTIAL_DIRECTORY
            moments_directory = directory / paths.MOMENTS_DIRECTORY
        return cls(output_directory, directory, moments_directory, study.digest)

    def write_stage(self, stage: str, build_outputs: Callable[[Path], None]) -> None:
        """Call `build_outputs` with an empty directory, and move its files into the version."""
        manifest_path = versions.get_stage_manifest_path(self.directory, stage)
        with create_temporary_directory(self.output_directory) as temporary_directory:
            new_directory = temporary_directory / "outputs"
            new_directory.mkdir()
            initial_manifest = Manifest.from_file(manifest_path)
            build_outputs(new_directory)
            names = _list_outputs(new_directory)
            require_temporary_directory(temporary_directory)
            # On a file system without locks, a concurrent run may have completed this stage
            # meanwhile. Keep its files, because it may be reading them.
            if Manifest.from_file(manifest_path) != initial_manifest and self.is_complete(stage):
                return
            versions.remove_stage_outputs(self.directory, stage, kept_names=names)
            for name in map(strip_store_manifest_name, names):
                replace_path(new_directory / name, self.directory / name, temporary_directory)
            write_manifest(manifest_path, self.digest, [self.directory / name for name in names])

    def is_complete(self, stage: str) -> bool:
        return versions.is_stage_complete(self.directory, stage, FileChecker())


def _list_outputs(directory: Path) -> list[str]:
    """Return the relative paths of the files in `directory`.

    A zarr store is represented by its manifest (its list of checksums) alone.
    """
    store_prefixes = tuple(
        f"{store.relative_to(directory).as_posix()}/" for store in find_stores(directory)
    )
    return [
        name
        for name in list_files(directory)
        if not name.startswith(store_prefixes) or STORE_MANIFEST_NAME in name
    ]
