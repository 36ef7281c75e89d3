"""Refusing a run whose results would not fit on the disk."""

import shutil
import tempfile
from pathlib import Path

from mtlsim.core.errors import InputError
from mtlsim.core.terminal import format_bytes
from mtlsim.engine.lock import is_read_only
from mtlsim.engine.postprocess.pipeline import Postprocessing
from mtlsim.engine.shard_builder import MAX_SHARD_BYTES
from mtlsim.store.assembly_plan import MAX_TASK_PARTITIONS
from mtlsim.store.partitioning import MAX_PARTITION_BYTES
from mtlsim.study.memory import compute_stored_bytes

_FILE_OVERHEAD_BYTES = 8192  # a shard's header, and the unused part of its last disk block


def estimate_disk_bytes(postprocessing: Postprocessing, slot_count: int) -> int:
    """Return the most disk space that the rest of a plan adds, with `slot_count` jobs at once."""
    plan = postprocessing.plan
    if not plan.pending_stages:
        return 0
    summary_bytes = postprocessing.resources.estimate_summary_disk_bytes()
    if "assemble" not in plan.pending_stages:
        return summary_bytes
    study, tasks = plan.study, postprocessing.assembly.tasks
    new_bytes = sum(
        compute_stored_bytes(study, unit.measures, unit.subgrid, unit.setting.dimensions.task_count)
        + _FILE_OVERHEAD_BYTES
        for unit in plan.work_units
    )
    existing_bytes = sum(shard.size for shard in plan.find_used_shards())
    # Assembly replaces the shards by chunks, and copies any stored results whose chunks change.
    chunk_bytes = sum(task.byte_count for task in tasks)
    # A task's shards exist twice until it ends, and those that span two tasks until all have ended.
    duplicate_bytes = (
        slot_count * MAX_TASK_PARTITIONS * MAX_PARTITION_BYTES
        + MAX_SHARD_BYTES * sum(len(task.task_counts) for task in tasks if task.seed_chunks.start)
    )
    duplicate_bytes = min(duplicate_bytes, new_bytes + existing_bytes)
    return max(new_bytes, chunk_bytes - existing_bytes) + duplicate_bytes + summary_bytes


def require_disk_space(postprocessing: Postprocessing, slot_count: int) -> None:
    """Raise `InputError` if the results directory has less free space than the plan needs."""
    required_bytes = estimate_disk_bytes(postprocessing, slot_count)
    directory = postprocessing.version.output_directory
    existing_directory = find_existing_directory(directory)
    if not required_bytes or is_read_only(existing_directory):  # `acquire_lock` reports the latter
        return
    free_bytes = shutil.disk_usage(existing_directory).free
    if required_bytes <= free_bytes and not _supports_hard_links(existing_directory):
        # The chunks are then copied into the version, and again when it is published.
        required_bytes += 2 * postprocessing.resources.estimate_result_bytes()
    if required_bytes > free_bytes:
        raise InputError(
            f"Study {directory.name!r} needs {format_bytes(required_bytes)} more disk space, but "
            f"{existing_directory} has {format_bytes(free_bytes)} free. Free some space, run it on "
            "a larger disk, or store less: use fewer seeds or cells, or set `bounds: false`."
        )


def find_existing_directory(directory: Path) -> Path:
    """Return `directory`, or its nearest parent if it does not exist yet."""
    return next(path for path in (directory, *directory.absolute().parents) if path.exists())


def _supports_hard_links(directory: Path) -> bool:
    with tempfile.TemporaryDirectory(prefix=".", dir=directory) as name:
        (source := Path(name, "source")).touch()
        try:
            Path(name, "link").hardlink_to(source)
        except OSError:
            return False
    return True
