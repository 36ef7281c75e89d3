"""The difference between what a study requires and what is on disk. Planning writes nothing."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np

from mtlsim.core import paths
from mtlsim.core.arrays import Array
from mtlsim.core.errors import MtlsimError
from mtlsim.data.setting import Setting
from mtlsim.engine.postprocess.stages import list_stages
from mtlsim.engine.stopping_rule import LearnerErrors, SeedCountEstimate, estimate_seed_count
from mtlsim.engine.stored_seeds import StoredSeeds, get_learner_grids, get_monitored_measures
from mtlsim.engine.work_units import ShardCoverage, WorkUnit, find_missing_subgrids
from mtlsim.measures import Measure
from mtlsim.measures.subgrid import Subgrid
from mtlsim.store import publishing, versions
from mtlsim.store.inventory import Inventory
from mtlsim.store.manifest import FileChecker
from mtlsim.store.result_reader import ResultReader
from mtlsim.store.shards import Shard, ShardDirectory
from mtlsim.store.store_index import StoreIndex
from mtlsim.store.stored_measure import StoredMeasure, describe_measures
from mtlsim.study import Study


@dataclass(frozen=True)
class Plan:
    """The remaining work of `study`. Each property reads the disk once, when it is first used.

    It trusts most large files of the right size, unless `verify` has it read every checksum.
    """

    study: Study
    verify: bool = False

    @property
    def version_directory(self) -> Path:
        return versions.get_version_directory(self.study.output_directory, self.study.digest)

    @cached_property
    def stages(self) -> tuple[str, ...]:
        return list_stages(self.study)

    @cached_property
    def pending_stages(self) -> tuple[str, ...]:
        """The postprocessing stages that are incomplete, or that depend on one that is."""
        pending: list[str] = []
        for stage in self.stages:
            is_outdated = any(name in pending for name in versions.STAGE_DEPENDENCIES[stage])
            if is_outdated or not versions.is_stage_complete(
                self.version_directory, stage, self.checker
            ):
                pending.append(stage)
        return tuple(pending)

    def find_corrupt_file(self) -> Path | None:
        """Return a missing or corrupt file that a finished stage of this version wrote, if any."""
        manifest = versions.read_version_manifest(self.version_directory, self.pending_stages)
        return versions.find_corrupt_output(self.version_directory, manifest, self.checker)

    @cached_property
    def is_published(self) -> bool:
        return not self.pending_stages and self.has_published_stores

    @cached_property
    def has_published_stores(self) -> bool:
        """Whether the results are complete and published, though perhaps without a report."""
        return set(self.pending_stages) <= {"report"} and publishing.is_published(
            self.study.output_directory, self.study.digest, self.checker
        )

    @cached_property
    def work_units(self) -> list[WorkUnit]:
        """The work units (a setting, a subgrid and measures) whose results are not stored yet."""
        if "assemble" not in self.pending_stages:
            return []

        @cache  # most settings have the same subgrids stored, so they share one result
        def find_missing_parts(
            subgrid: Subgrid, coverages: frozenset[ShardCoverage]
        ) -> list[tuple[Subgrid, tuple[Measure, ...]]]:
            return find_missing_subgrids(subgrid, self.study.measure_keys, list(coverages))

        return [
            WorkUnit(setting, *part)
            for key, setting in self.settings_by_key.items()
            for part in find_missing_parts(
                self.get_subgrid(setting), frozenset(self._inventory.coverages[key])
            )
        ]

    @cached_property
    def checker(self) -> FileChecker:
        # A new version replaces an earlier release's shards by links to its chunks, so those must
        # be intact.
        shards = ShardDirectory(self.study.output_directory / paths.SHARDS_DIRECTORY)
        manifest_path = versions.get_stage_manifest_path(self.version_directory, "assemble")
        is_upgrade = not manifest_path.exists() and shards.has_legacy_shards()
        return FileChecker(self.verify or is_upgrade)

    @cached_property
    def reader(self) -> ResultReader:
        return ResultReader(self.study.output_directory.absolute(), self.checker)

    @cached_property
    def settings_by_key(self) -> dict[str, Setting]:
        """The distinct settings (combinations of the data axes), by their hash.

        Two combinations can give one setting, as when two values of n_over_p round to the same n.
        """
        return {setting.key: setting for setting in self.study.settings}

    @cached_property
    def seed_count_estimates(self) -> dict[str, SeedCountEstimate]:
        """Each setting's required seed count so far, and whether it is final, by setting key.

        Empty if the study has a fixed seed count instead of a `precision` (a target standard
        error).
        """
        if self.study.precision is None:
            return {}
        return {
            key: self._estimate_seed_count(setting) for key, setting in self.settings_by_key.items()
        }

    @cached_property
    def seed_counts(self) -> dict[str, int]:
        """The seed count that the study's `precision` requires so far, by setting key.

        Empty if the study has a fixed seed count instead of that target standard error.
        """
        is_final = self.study.precision and "assemble" not in self.pending_stages
        store_path = self.version_directory / paths.RESULTS_STORE
        if is_final and (index := StoreIndex.from_store(store_path)):
            return index.seed_counts
        return {key: estimate.seed_count for key, estimate in self.seed_count_estimates.items()}

    @cached_property
    def subgrid(self) -> Subgrid:
        """The grid of beta, lambda, gamma and seeds, up to the last seed required so far."""
        subgrid = self.study.subgrid
        return subgrid.with_seeds(subgrid.seeds[: max(self.seed_counts.values(), default=None)])

    def get_subgrid(self, setting: Setting) -> Subgrid:
        """Return the grid of beta, lambda, gamma and the seeds that `setting` requires so far."""
        return self.subgrid.with_seeds(self.subgrid.seeds[: self.seed_counts.get(setting.key)])

    @property
    def needs_more_seeds(self) -> bool:
        """Whether the target standard error may need more seeds after `work_units` are done."""
        return "assemble" in self.pending_stages and not all(
            estimate.converged for estimate in self.seed_count_estimates.values()
        )

    def compute_progress(self) -> tuple[int, int]:
        """Return the finished and the total number of (grid cell, seed) combinations.

        Each (grid cell, seed) has several measures (computed quantities, such as the test error).
        In each setting, the finished number is that of the measure with the fewest stored results.
        """

        @cache  # most settings lack the same results, and a learner may have a thousand measures
        def count_missing_cells(parts: tuple[tuple[Subgrid, tuple[Measure, ...]], ...]) -> int:
            counts = Counter[Measure]()
            for subgrid, measures in parts:
                for measure in measures:
                    # A result that does not depend on an axis, such as lambda, is missing at every
                    # value of that axis, so count the axis at its full length.
                    axes = zip(subgrid.shape, self.subgrid.shape, measure.axis_mask, strict=True)
                    counts[measure] += math.prod(
                        size if has_axis else full_size for size, full_size, has_axis in axes
                    )
            return max(counts.values(), default=0)

        missing_parts = defaultdict(list)
        for unit in self.work_units:
            if unit.seeded == bool(self.study.seeds):
                missing_parts[unit.setting.key].append((unit.subgrid, unit.measures))
        settings = self.study.settings
        total_count = sum(math.prod(self.get_subgrid(setting).shape) for setting in settings)
        missing_count = sum(count_missing_cells(tuple(missing_parts[s.key])) for s in settings)
        return total_count - missing_count, total_count

    def find_used_shards(self) -> set[Shard]:
        """Return the shards (result files) from which the next run would take any result."""
        if "assemble" not in self.pending_stages:
            return set()
        return {
            shard
            for shards in self._inventory.shards.values()
            for shard in shards
            if shard.coverage and self._has_any_result(shard.coverage)
        }

    def find_used_stores(self) -> list[Path]:
        """Return the stores from which the next run would take results of the study."""
        if "assemble" not in self.pending_stages:
            return []
        return [
            store.path
            for store in self._inventory.stores
            if self._has_any_result((store.measure_keys, store.index.subgrid))
        ]

    def _has_any_result(self, coverage: ShardCoverage) -> bool:
        """Return whether `coverage`, some measure keys and a subgrid, has a result of the study."""
        stored_keys, stored_subgrid = coverage
        axis_overlaps = [
            any(value in axis for value in stored_axis)
            for axis, stored_axis in zip(self.study.subgrid, stored_subgrid, strict=True)
        ]
        return any(
            key in stored_keys and all(itertools.compress(axis_overlaps, measure.axis_mask))
            for measure, key in self.study.measure_keys.items()
        )

    def _estimate_seed_count(self, setting: Setting) -> SeedCountEstimate:
        study = self.study
        assert study.precision
        coverages = self._inventory.coverages[setting.key]
        stored = StoredSeeds(study, setting, self.reader, self._stored_measures, coverages)
        monitored_measures, learner_errors = get_monitored_measures(study), None
        if grids := get_learner_grids(study):
            stored_count = stored.count_stored_seeds(measure for grid in grids for measure in grid)

            def iter_learner_errors(seed_count: int) -> Iterator[Iterator[Array]]:
                for grid in grids:
                    yield stored.iter_compared_errors(grid, stored_count, seed_count)

            learner_errors = LearnerErrors(stored_count, iter_learner_errors)
            if not monitored_measures:  # a study without the LS-SVM
                return estimate_seed_count(
                    study.precision, stored_count, lambda s: np.empty((len(s), 0)), learner_errors
                )
        return estimate_seed_count(
            study.precision,
            stored.count_stored_seeds(monitored_measures),
            partial(stored.read_monitored_variables, monitored_measures),
            learner_errors,
        )

    @cached_property
    def _stored_measures(self) -> dict[Measure, StoredMeasure]:
        return describe_measures(self.study.measure_keys, self.study.target_type)

    @cached_property
    def _inventory(self) -> Inventory:
        measures = list(self._stored_measures.values())
        return Inventory(self.reader, self.checker, self.settings_by_key, measures)


def require_progress(previous: Plan, current: Plan) -> None:
    """Raise MtlsimError if executing the plan `previous` left the same work in plan `current`.

    A study with a `precision` plans and executes repeatedly until it has enough seeds, so without
    this check it would loop forever.
    """
    if current.needs_more_seeds and _list_work(current) == _list_work(previous):
        location = f" at {current.work_units[0].setting}" if current.work_units else ""
        raise MtlsimError(
            f"A round of seeds ended without an error, but stored no results{location} in "
            f"{current.reader.shards.path}. Check that no code of yours ends its process, and that "
            "every job writes to this file system."
        )


def _list_work(plan: Plan) -> list[object]:
    return [(unit.setting.key, unit.subgrid, unit.measures) for unit in plan.work_units]
