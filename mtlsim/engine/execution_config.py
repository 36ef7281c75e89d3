"""The part of a study that is needed to compute and save its work units."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from mtlsim.core import paths
from mtlsim.core.errors import CorruptStoreError
from mtlsim.engine.computation import Failure, WorkRequest, load_context
from mtlsim.engine.cost_model import CostModel, PluginTimings
from mtlsim.engine.dependency_log import DependencyLog
from mtlsim.engine.shard_builder import ShardUpdate, apply_shard_update
from mtlsim.engine.work_units import WorkUnit
from mtlsim.engine.worker_checks import DependencyReport, WorkerCheck
from mtlsim.engine.workers import SettingContextLoader
from mtlsim.measures import Measure
from mtlsim.measures.subgrid import Subgrid
from mtlsim.problem.targets import TargetType
from mtlsim.store.manifest import REPAIR_ADVICE
from mtlsim.store.result_reader import ResultReader
from mtlsim.store.stored_measure import describe_measures
from mtlsim.study import Study
from mtlsim.study.tracked_code import depends_on_user_code, get_data_function_key


@dataclass(frozen=True)
class ExecutionConfig:
    shard_directory: Path
    measure_keys: dict[Measure, str]
    is_implicit: bool
    target_type: TargetType
    is_tiny: bool
    # These two are None for a study without user code.
    worker_check: WorkerCheck | None = None
    dependency_log: DependencyLog | None = None
    plugin_timings: PluginTimings = field(default_factory=dict)

    @classmethod
    def from_study(
        cls,
        study: Study,
        worker_check: WorkerCheck | None = None,
        dependency_log: DependencyLog | None = None,
    ) -> Self:
        """Return the config of `study`.

        By default, workers need not reproduce any reference result before they run a user's code.
        """
        shard_directory = (study.output_directory / paths.SHARDS_DIRECTORY).absolute()
        config = cls(
            shard_directory, study.measure_keys, study.is_implicit, study.target_type, study.is_tiny
        )
        if not study.revisions:
            return config
        if worker_check is None:
            codes = {revision.code.key: revision.code for revision in study.revisions}
            shared_objects = list_shared_objects(study)
            worker_check = WorkerCheck(codes, {}, {}, shared_objects, study.file.timeout_seconds)
        dependency_log = dependency_log or DependencyLog(study, {})
        return replace(config, worker_check=worker_check, dependency_log=dependency_log)

    @cached_property
    def cost_model(self) -> CostModel:
        return CostModel(self.is_implicit, self.plugin_timings)

    def exclude_user_code(self) -> Self:
        """Return a copy without the user's code, to send with work units that never call it."""
        # Under `sampler: implicit`, keep every measure: the random numbers that are drawn depend on
        # the study's full set of measures.
        measure_keys = {
            measure: key
            for measure, key in self.measure_keys.items()
            if self.is_implicit or not depends_on_user_code(measure)
        }
        return replace(self, measure_keys=measure_keys, worker_check=None, dependency_log=None)

    def select_code_keys(self, work_unit: WorkUnit) -> tuple[str, ...]:
        """Return the keys of the user code that computing `work_unit` calls."""
        if self.worker_check is None:
            return ()
        keys = [get_data_function_key(work_unit.setting)]
        for measure in work_unit.measures:
            keys += map(self._code_keys.get, (*measure.dependencies, measure))
        return tuple(dict.fromkeys(filter(None, keys)))

    @cached_property
    def _code_keys(self) -> dict[Measure, str]:
        """Maps each measure that calls a user's code to that code's `TrackedCode.key`.

        A user's function that generates the data is not included.
        """
        codes = self.worker_check.codes.values() if self.worker_check else ()
        return {
            measure: code.key
            for code in codes
            if not code.setting_indices
            for measure in code.measures
        }

    def get_context_loader(self, work_unit: WorkUnit) -> SettingContextLoader:
        setting, variant_values = work_unit.setting, work_unit.subgrid.variant_values
        measures = tuple(self.measure_keys)
        load = partial(
            load_context, setting, variant_values, self.is_implicit, measures, self.is_tiny
        )
        return SettingContextLoader((setting.key, variant_values), load)

    def iter_requests(self, work_units: list[WorkUnit]) -> Iterator[WorkRequest | Failure]:
        """Yield each of `work_units` as a request that includes the stored theory results it reads.

        Yield a Failure instead if those results are missing or corrupt.
        """
        reader = ResultReader(self.shard_directory.parent)
        theory_measures = {
            measure: stored
            for measure, stored in describe_measures(self.measure_keys, self.target_type).items()
            if not measure.seeded
        }
        for work_unit in work_units:
            setting, inputs = work_unit.setting, theory_measures if work_unit.seeded else {}
            try:
                stored = reader.read_results(
                    setting.key,
                    setting.dimensions.task_count,
                    list(inputs.values()),
                    work_unit.subgrid,
                ).arrays
            except CorruptStoreError:
                yield Failure(
                    f"No seed ran at {setting}, because the theory's results are missing. If the "
                    f"theory did not fail, they are corrupt. {REPAIR_ADVICE}"
                )
                continue
            precomputed_results = {
                measure.key: {
                    name: Subgrid.to_compute_order(values, measure)
                    for name, values in stored[inputs[measure].key].items()
                }
                for measure in inputs
            }
            yield WorkRequest.from_work_unit(work_unit, self.measure_keys, precomputed_results)

    def save_outcome(self, outcome: DependencyReport | ShardUpdate | Failure) -> list[Failure]:
        """Write `outcome` to disk and return [], or return `[outcome]` if it is a Failure."""
        if isinstance(outcome, Failure):
            return [outcome]
        if isinstance(outcome, DependencyReport):
            assert self.dependency_log
            self.dependency_log.record_dependencies(*outcome)
        else:
            apply_shard_update(outcome, self.shard_directory)
        return []


def list_shared_objects(study: Study) -> tuple[Any, ...]:
    """Return the objects that may contain user code, which a worker process receives only once."""
    return (*study.measures, *study.user_code, *(revision.code for revision in study.revisions))
