"""Joining the assembled and the reused chunks into a version's stores, with their metadata."""

import json
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from mtlsim.core import paths
from mtlsim.core.errors import CorruptStoreError
from mtlsim.measures import Plugin
from mtlsim.store import schema, staging
from mtlsim.store.assembly import delete_stored_shards, iter_task_tiles
from mtlsim.store.assembly_plan import AssemblyPlan, AssemblyTarget
from mtlsim.store.indexed_store import open_indexed_stores
from mtlsim.store.manifest import Signatures
from mtlsim.store.shards import ShardDirectory
from mtlsim.store.store_index import INDEX_FILE_NAME
from mtlsim.store.warning_counts import (
    WarningCounts,
    merge_warnings,
    parse_warnings,
    serialise_warnings,
)
from mtlsim.store.writer import StoreWriter
from mtlsim.study import Study

_MAX_WARNING_TEXT_COUNT = 20


def consolidate_stores(study: Study, plan: AssemblyPlan, directory: Path) -> None:
    """Create the stores of `study` in `directory`, once every task of `plan` has run."""
    target, staged_files = plan.target, {}
    warnings_by_setting: dict[str, WarningCounts] = {}
    for key, warnings in plan.linked_warnings.items():
        merge_warnings(warnings_by_setting.setdefault(key, {}), warnings)
    for name in target.stores:
        staged_files[name], staged_warnings = staging.read_commit_records(
            target.staging_directory / name
        )
        for key, serialised in staged_warnings.items():
            merge_warnings(warnings_by_setting.setdefault(key, {}), parse_warnings(serialised))
    attrs = _build_attributes(study, warnings_by_setting, target.is_partial)
    all_warnings = {key: serialise_warnings(counts) for key, counts in warnings_by_setting.items()}

    for name, store in target.stores.items():
        index = store.index
        writer = StoreWriter(directory / name, index.checksum_codec_count, sync=True)
        measures = [measure for measure in study.measures if measure.home.store == name]
        coordinates = schema.build_store_coordinates(study, measures, index.dimension_sizes["seed"])
        size_variables = schema.iter_size_variables(study) if name == paths.RESULTS_STORE else ()
        for array_name, labelled_array in (*coordinates.items(), *size_variables):
            writer.write_array(array_name, *labelled_array)
        writer.add_arrays(store.arrays, {})
        for source_path, chunks in plan.links.get(name, {}).items():
            writer.link_chunks(source_path, chunks)
        staged_chunks = _select_staged_chunks(plan, name, staged_files[name])
        writer.link_chunks(target.staging_directory / name, staged_chunks)
        writer.write_file(INDEX_FILE_NAME, replace(index, warnings=all_warnings).to_json())
        writer.finalise_store(study.digest, attrs, list(coordinates))


def delete_consolidated_files(target: AssemblyTarget) -> None:
    """Delete the shards and staged stores whose results are all in the stores of `target`.

    Call this once those stores are in their version.
    """
    index = target.index
    shards = ShardDirectory(target.output_directory / paths.SHARDS_DIRECTORY)
    for seed_slice in (None, slice(None)):
        delete_stored_shards(target, shards, index.setting_keys, seed_slice)
    if not target.is_partial:
        shards.remove_empty_directories()
    keys = [measure.key for store in target.stores.values() for measure in store.measures]
    version_index = replace(index, measure_keys=keys)
    for directory in target.staging_directory.parent.glob("*/"):
        stores = open_indexed_stores(directory)
        if target.is_partial or (stores and all(version_index.contains(s.index) for s in stores)):
            shutil.rmtree(directory, ignore_errors=True)


def _select_staged_chunks(plan: AssemblyPlan, store_name: str, files: Signatures) -> Signatures:
    """Return the chunks that the tasks of `plan` wrote to a store, and committed as `files`."""
    arrays = plan.target.stores[store_name].arrays
    chunk_names = [
        chunk_name
        for task in plan.tasks
        for _, tile in iter_task_tiles(plan.target, task)
        for name in task.array_names.get(store_name, ())
        for chunk_name in arrays[name].list_chunk_names(name, tile)
    ]
    if missing_names := [name for name in chunk_names if name not in files]:
        raise CorruptStoreError(
            f"{len(missing_names):,} chunks, such as {missing_names[0]}, were not assembled in "
            f"{plan.target.staging_directory / store_name}. Run the study again."
        )
    return {name: files[name] for name in chunk_names}


def _build_attributes(
    study: Study, warnings_by_setting: dict[str, WarningCounts], is_partial: bool
) -> dict[str, Any]:
    attrs = schema.build_attributes(study) | {
        "partial": int(is_partial),
        "warnings": json.dumps(_count_warnings(study, warnings_by_setting)),
    }
    if study.precision:
        monitored = [measure.monitored_variable for measure in study.measures]
        attrs["tracked"] = json.dumps([name for name in monitored if name])
    return attrs


def _count_warnings(study: Study, warnings_by_setting: dict[str, WarningCounts]) -> dict[str, int]:
    """Return the count of each frequent warning text, summed over all settings and seeds.

    The less frequent texts are summed under "Other warnings". The text of a warning from a learner
    or a metric is prefixed with that learner's or metric's title.
    """
    prefixes = {
        key: f"{measure.title}: "
        for measure, key in study.measure_keys.items()
        if isinstance(measure, Plugin)
    }
    totals: Counter[str] = Counter()
    for warnings in warnings_by_setting.values():
        for text, counts in warnings.items():
            for origin, count in counts.items():
                totals[prefixes.get(origin.plugin_key, "") + text] += count
    most_frequent = dict(totals.most_common(_MAX_WARNING_TEXT_COUNT))
    if other_count := totals.total() - sum(most_frequent.values()):
        most_frequent["Other warnings"] = other_count
    return most_frequent
