"""The CPU time and disk space of a plan, from timing a sample of its work on this machine."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from threadpoolctl import threadpool_limits

from mtlsim.engine.computation import Failure, WorkRequest, compute_measures
from mtlsim.engine.execution_config import ExecutionConfig
from mtlsim.engine.plan import Plan
from mtlsim.engine.postprocess.pipeline import Postprocessing
from mtlsim.engine.preflight import MAX_PROBE_BYTES
from mtlsim.engine.shard_builder import ShardUpdate, compute_shards, serialise_outcomes
from mtlsim.engine.stopping_rule import compute_required_seed_count
from mtlsim.engine.work_units import WorkUnit
from mtlsim.measures import Arrays, Scope
from mtlsim.store.shards import SerialisedShard
from mtlsim.study import Study
from mtlsim.study.memory import estimate_job_bytes

_TARGET_PROBE_SECONDS = 0.15
# Work that would take longer is not timed: matrix products dominate it, and the cost model's
# operation count is accurate for those.
_MAX_PROBE_SECONDS = 15
_PROCESS_START_SECONDS = 0.8
_SHARD_WRITE_SECONDS = 1e-3


def time_study_load(load: Callable[[], Study]) -> tuple[Study, float]:
    """Return the study that `load` returns and the seconds that it took.

    Every job spends about as long on loading the data. Only a process's first load shows that
    time, because the data files are cached afterwards.
    """
    start_time = time.perf_counter()
    study = load()
    return study, time.perf_counter() - start_time


@dataclass(frozen=True)
class CostEstimate:
    """Estimates the CPU time and disk space that the remaining work of `plan` needs.

    `config` is the result of `run_preflight_checks`, and has the timings of the user's code.
    """

    plan: Plan
    config: ExecutionConfig

    @cached_property
    def calibration_factors(self) -> dict[bool, list[float]]:
        """The ratios of measured time to the cost model's time, for a sample of the work units.

        The key is False for the work without seeds (the theory), and True for the simulations.
        """
        with threadpool_limits(1):
            return {seeded: self._sample_calibration_factors(seeded) for seeded in (False, True)}

    def estimate_cpu_seconds(self, job_count: int, load_seconds: float) -> float:
        """Return the total CPU time of the remaining work, if it is split into `job_count` jobs.

        Each job also spends `load_seconds` on loading the data.
        """
        plan = self.plan
        factors = {seeded: np.mean(ratios) for seeded, ratios in self.calibration_factors.items()}
        compute_seconds = sum(
            self._estimate_uncalibrated_seconds(work_unit) * float(factors[work_unit.seeded])
            for work_unit in plan.work_units
        )
        start_seconds = _PROCESS_START_SECONDS * job_count + load_seconds * max(1, job_count)
        postprocess_seconds = sum(map(Postprocessing(plan).estimate_seconds, plan.pending_stages))
        return compute_seconds + start_seconds + postprocess_seconds

    def predict_seed_counts(self) -> list[int]:
        """Return the seed count at which each setting would reach the target standard error.

        The count follows from the theory's prediction of the standard deviation across seeds. A
        setting is omitted if it has no such prediction, or if it and all cheaper settings would
        take over `_MAX_PROBE_SECONDS` to predict.
        """
        study = self.plan.study
        assert study.precision
        subgrid = study.subgrid.with_seeds(range(1))
        work_units = [
            WorkUnit(setting, subgrid, (measure,))
            for setting in self.plan.settings_by_key.values()
            for measure in study.measures
            if measure.get_predicted_std_variable(setting)
        ]
        seed_counts, total_seconds = [], 0.0
        # Ignore numerical errors here: the actual run reports them.
        with threadpool_limits(1), suppress(ArithmeticError):
            for work_unit in sorted(work_units, key=self._estimate_uncalibrated_seconds):
                total_seconds += self._estimate_uncalibrated_seconds(work_unit)
                if total_seconds > _MAX_PROBE_SECONDS:
                    break
                setting, (measure,) = work_unit.setting, work_unit.measures
                arrays = compute_measures(study, setting, subgrid, [measure])[measure]
                std = arrays[measure.get_predicted_std_variable(setting)]
                if np.isfinite(std).all():
                    variance = float(std.max()) ** 2
                    seed_counts.append(compute_required_seed_count(study.precision, variance))
        return seed_counts

    def _estimate_uncalibrated_seconds(self, work_unit: WorkUnit) -> float:
        return self.config.cost_model.estimate_seconds(work_unit)

    def _sample_calibration_factors(self, seeded: bool) -> list[float]:
        work_units = [unit for unit in self.plan.work_units if unit.seeded == seeded]
        if not work_units:
            return [1.0]
        work_units.sort(key=self._estimate_uncalibrated_seconds)
        # Divide the total modelled time into thirds, and sample the work unit at the middle of
        # each.
        cumulative_seconds = np.cumsum(list(map(self._estimate_uncalibrated_seconds, work_units)))
        quantiles = cumulative_seconds[-1] * np.array([1 / 6, 1 / 2, 5 / 6])
        sample = [work_units[index] for index in np.searchsorted(cumulative_seconds, quantiles)]
        by_setting = {work_unit.setting.key: work_unit for work_unit in sample}
        factors = {key: self._measure_calibration_factor(unit) for key, unit in by_setting.items()}
        return [factors[work_unit.setting.key] for work_unit in sample]

    def _measure_calibration_factor(self, work_unit: WorkUnit) -> float:
        """Time a part of `work_unit`, and return the ratio of that time to the cost model's.

        Return 1 if the part is too slow or too large to time, needs a download, or fails
        numerically.
        """
        study, setting, subgrid = self.plan.study, work_unit.setting, work_unit.subgrid
        theory_sample = WorkUnit(
            setting,
            subgrid._replace(lam=subgrid.lam[-3:], gamma=subgrid.gamma[:1], seeds=range(1)),
            tuple(measure for measure in study.measures if not measure.seeded),
        )
        if work_unit.seeded:
            seconds_per_seed = self._estimate_uncalibrated_seconds(work_unit) / len(subgrid.seeds)
            seeds = subgrid.seeds[: 1 + int(_TARGET_PROBE_SECONDS / seconds_per_seed)]
            work_unit = replace(work_unit, subgrid=subgrid.with_seeds(seeds))
        elif self._estimate_uncalibrated_seconds(work_unit) > 3 * _TARGET_PROBE_SECONDS:
            work_unit = replace(theory_sample, measures=work_unit.measures)
        modelled_seconds = self._estimate_uncalibrated_seconds(work_unit)
        if (
            self._estimate_uncalibrated_seconds(theory_sample) + modelled_seconds
            > _MAX_PROBE_SECONDS
            or estimate_job_bytes(study, setting) > MAX_PROBE_BYTES
            or setting.model.needs_download()
        ):
            return 1.0
        try:
            theory_results = {}
            if work_unit.seeded:
                theory_results = _compute_placeholder_theory(
                    study, theory_sample, subgrid.pair_count
                )
            return _time_work_unit(self.config, work_unit, theory_results) / modelled_seconds
        # The actual run reports this error, so leave the estimate uncalibrated.
        except ArithmeticError:
            return 1.0


def _compute_placeholder_theory(
    study: Study, sample: WorkUnit, pair_count: int
) -> dict[str, Arrays]:
    """Return placeholder theory results for `pair_count` (lambda, gamma) pairs, by measure key.

    The theory is computed for the few pairs of `sample` and repeated. That suffices for timing a
    simulation, which takes the same time whatever decision thresholds it reads from the theory.
    """
    results = compute_measures(study, sample.setting, sample.subgrid, sample.measures)
    pair_indices = np.arange(pair_count) % sample.subgrid.pair_count
    return {
        measure.key: {
            name: values[pair_indices] if measure.scope == Scope.CELL else values
            for name, values in arrays.items()
        }
        for measure, arrays in results.items()
    }


def _time_work_unit(
    config: ExecutionConfig, work_unit: WorkUnit, theory_results: dict[str, Arrays]
) -> float:
    """Return the shortest of up to two timings of `work_unit`, without saving its shards."""
    request = WorkRequest.from_work_unit(work_unit, config.measure_keys, theory_results)
    loader = config.get_context_loader(work_unit)
    if config.worker_check and config.select_code_keys(work_unit):
        with closing(config.worker_check.create_pool()) as pool, pool.acquire_worker() as worker:
            # Use wall-clock time, because the work runs in a child process. Time it twice, because
            # the first timing includes starting that process.
            return min(
                _time_shards(serialise_outcomes(request, outcomes), time.perf_counter)
                for outcomes in (worker.iter_outcomes(loader, request) for _ in range(2))
            )
    durations, module_count = list[float](), 0
    # The first call also pays for cold caches, and for imports, which may compile kernels.
    while len(durations) < 2 and (sum(durations) < 1 or len(sys.modules) > module_count):
        context, module_count = loader.load(), len(sys.modules)
        durations.append(_time_shards(compute_shards(context, request), time.process_time))
    return min(durations)


def _time_shards(shards: Iterator[ShardUpdate | Failure], clock: Callable[[], float]) -> float:
    """Return the seconds that generating all `shards` (result files) takes, measured by `clock`.

    A fixed time is added for each shard, as an estimate of writing it to disk.
    """
    start_time = clock()
    shard_count = sum(isinstance(shard, SerialisedShard) for shard in shards)
    return clock() - start_time + _SHARD_WRITE_SECONDS * shard_count
