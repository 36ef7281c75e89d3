"""Calling each plugin, such as a learner, before any job starts, to find errors and time it."""

import itertools
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from mtlsim.core.errors import InputError
from mtlsim.data.gaussian import Gaussian
from mtlsim.data.setting import Setting
from mtlsim.engine.code_checker import CodeChecker
from mtlsim.engine.computation import Failure
from mtlsim.engine.cost_model import PluginTimings, compute_problem_size
from mtlsim.engine.execution_config import ExecutionConfig
from mtlsim.engine.plan import Plan
from mtlsim.engine.work_units import WorkUnit
from mtlsim.measures import Measure, Plugin
from mtlsim.measures.subgrid import Subgrid
from mtlsim.study import Study
from mtlsim.study.memory import estimate_job_bytes

# The memory limit for test calls before the run, as this process may be on a cluster's login node.
MAX_PROBE_BYTES = 2 * 2**30
# The time budget for checking one family: the plugins that run one code with different arguments.
_FAMILY_SECONDS = 0.5
_SEARCH_SECONDS = 5  # the time budget for finding a successful call, under `on_failure: nan`
_SEED_COUNT = 3  # failures on this many seeds indicate an error in the code, not in one sample


def run_preflight_checks(
    plan: Plan, checker: CodeChecker, previous_config: ExecutionConfig | None = None
) -> ExecutionConfig:
    """Test each plugin (such as a learner) with work in `plan`, and return a config with timings.

    Raise InputError for a plugin that always fails. A plugin is skipped if it has timings in
    `previous_config`, which this function returned for an earlier plan of the same run.
    """
    # Most settings lack the same measures, so visit each distinct tuple of measures only once.
    units_by_measures: dict[tuple[Measure, ...], list[WorkUnit]] = defaultdict(list)
    for work_unit in plan.work_units:
        units_by_measures[work_unit.measures].append(work_unit)
    pending_units: dict[Measure, list[list[WorkUnit]]] = defaultdict(list)
    for work_units in units_by_measures.values():
        for measure in work_units[0].executed_measures:
            pending_units[measure].append(work_units)
    families: dict[str, list[Plugin]] = defaultdict(list)
    for measure in plan.study.measures:
        if isinstance(measure, Plugin):
            families[measure.title].append(measure)
    timings = dict(previous_config.plugin_timings) if previous_config else {}
    preflight = _Preflight(plan.study, checker, timings)
    for family in families.values():
        if untimed_plugins := {
            plugin: pending_units[plugin]
            for plugin in family
            if plugin in pending_units and not timings.get(plugin.key)
        }:
            preflight.check_family(family, untimed_plugins)
    if plan.work_units:
        preflight.record_other_references()
    return replace(checker.create_config(plan.study), plugin_timings=timings)


@dataclass
class _Preflight:
    """Tests and times the plugins of `study`, such as its learners, before any job starts.

    A family is the plugins with one title, which run the same code with different arguments.
    """

    study: Study
    checker: CodeChecker
    timings: PluginTimings

    def check_family(
        self, family: list[Plugin], units_by_plugin: dict[Plugin, list[list[WorkUnit]]]
    ) -> None:
        """Call and time the plugins in `units_by_plugin`, until the time budget is used up.

        Each has lists of the work units that call it. They are among `family`, the plugins that run
        one code with different arguments. Raise InputError if that code fails on each of the first
        few seeds, unless `on_failure: nan` tolerates it.
        """
        # The ends of a parameter grid come first, as they are the likeliest to be slow or wrong.
        *other_plugins, last_plugin = units_by_plugin
        candidates = (
            (plugin, setting)
            for plugin in (last_plugin, *other_plugins)
            for setting in self._select_extreme_settings(itertools.chain(*units_by_plugin[plugin]))
        )
        start_time, failure = time.perf_counter(), None
        for plugin, setting in candidates:
            failure_here = self._find_persistent_failure(plugin, setting)
            failure = failure or failure_here
            budget_seconds = _SEARCH_SECONDS if failure else _FAMILY_SECONDS
            is_over_budget = time.perf_counter() - start_time > budget_seconds
            if is_over_budget or (failure and not plugin.record_failure_as_nan):
                break
        # Under `on_failure: nan`, only code that fails everywhere in the study is rejected.
        if failure and (
            not last_plugin.record_failure_as_nan or self._is_failing_everywhere(family)
        ):
            error = InputError(failure.message)
            error.add_note(failure.traceback_text)
            raise error
        # For a plugin (such as a learner) that was not timed, assume the longest time measured for
        # the same code with other arguments, at each size of the training matrix.
        slowest_timings = dict(
            sorted(item for plugin in family for item in self.timings.get(plugin.key, {}).items())
        )
        for plugin in units_by_plugin:
            self.timings[plugin.key] = self.timings.get(plugin.key) or dict(slowest_timings)

    def record_other_references(self) -> None:
        """Compute one result of each user-defined measure and data function that has none yet.

        Each worker must reproduce these reference results before it computes.
        """
        all_settings = self.study.settings
        for revision in self.study.revisions:
            code, measure = revision.code, revision.code.measures[0]
            if code.key in self.checker.references or isinstance(measure, Plugin):
                continue
            settings = [all_settings[index] for index in code.setting_indices] or all_settings
            enabled_settings = filter(measure.is_enabled, settings)
            setting = min(enabled_settings, key=compute_problem_size, default=settings[0])
            self.checker.probe_measure(
                _substitute_missing_data(setting), self._select_cell(), measure
            )

    def _select_cell(self, seed_index: int = 0, variant_index: int = 0) -> Subgrid:
        subgrid = self.study.subgrid
        return Subgrid(
            subgrid.variant_values[variant_index : variant_index + 1],
            subgrid.lam[:1],
            subgrid.gamma[:1],
            subgrid.seeds[seed_index : seed_index + 1],
        )

    def _find_persistent_failure(self, plugin: Plugin, setting: Setting) -> Failure | None:
        """Return the first failure of `plugin` if it fails on each of the first few seeds."""
        failures = []
        for seed_index in range(min(_SEED_COUNT, len(self.study.subgrid.seeds))):
            if not (failure := self._probe_plugin(plugin, setting, self._select_cell(seed_index))):
                return None
            failures.append(failure)
        return failures[0]

    def _is_failing_everywhere(self, family: Sequence[Plugin]) -> bool:
        """Return whether every plugin in `family` fails at every seed, value of beta and setting.

        Return False after `_SEARCH_SECONDS`. The study then runs, and its report counts the
        failures.
        """
        if any(self.timings.get(plugin.key) for plugin in family):
            return False
        subgrid, deadline = self.study.subgrid, time.perf_counter() + _SEARCH_SECONDS
        settings = list(filter(self._can_fit_in_memory, self.study.settings))
        axes = range(subgrid.variant_count), settings, family
        return all(
            time.perf_counter() < deadline
            and self._probe_plugin(plugin, setting, self._select_cell(seed_index, variant_index))
            for seed_index in range(len(subgrid.seeds))
            for variant_index, setting, plugin in itertools.product(*axes)
        )

    def _can_fit_in_memory(self, setting: Setting) -> bool:
        return estimate_job_bytes(self.study, setting) <= MAX_PROBE_BYTES

    def _select_extreme_settings(self, work_units: Iterable[WorkUnit]) -> list[Setting]:
        """Return the largest setting of `work_units` that fits in memory, and the smallest.

        Size is the number of entries in the training matrix.
        """
        settings = sorted((unit.setting for unit in work_units), key=compute_problem_size)
        smallest = settings[0]
        largest = next(filter(self._can_fit_in_memory, reversed(settings)), smallest)
        return [smallest] if largest.key == smallest.key else [largest, smallest]

    def _probe_plugin(self, plugin: Plugin, setting: Setting, cell: Subgrid) -> Failure | None:
        """Call `plugin` at `cell`. Record its time if it succeeds, or else return the failure."""
        probe = self.checker.probe_measure(
            _substitute_missing_data(setting), cell, plugin, _FAMILY_SECONDS
        )
        if probe.results:
            self.timings.setdefault(plugin.key, {})[compute_problem_size(setting)] = probe.seconds
        return probe.failure


def _substitute_missing_data(setting: Setting) -> Setting:
    """Return `setting`, or a Gaussian setting of the same size if its data is not downloaded."""
    if not setting.model.needs_download():
        return setting
    dimensions = setting.dimensions
    model = Gaussian.model_validate(
        {"model": "gaussian", "p": dimensions.p, "tasks": dimensions.task_count, "beta": 0.5}
        | {"classes": setting.counts.shape[1]}
    )
    return Setting.from_model(
        setting.coordinates, model, model.get_dimensions(), setting.counts, False
    )
