"""Computing a request step by step, so that a failure loses only the results of its own step.

A step is a batch of seeds, the non-plugin measures of one seed, or one plugin of one seed together
with the plugins that depend on it.
"""

import logging
import traceback
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from mtlsim.core.arrays import iter_slices
from mtlsim.core.errors import BatchMismatchError, MtlsimError
from mtlsim.engine.computation import Failure, WorkRequest, compute_replicate
from mtlsim.measures import Arrays, Measure, Plugin
from mtlsim.measures.plugin import PluginError
from mtlsim.measures.trial import Replicate, SettingContext
from mtlsim.store.warning_counts import SEEDLESS, WarningCounts, WarningOrigin
from mtlsim.user_code.call_monitor import KilledError, begin_step

_IGNORED_WARNINGS = (DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning)
_MAX_WARNING_LENGTH = 300
# After this many seeds fail in a row, the remaining seeds would most likely fail too.
_MAX_CONSECUTIVE_FAILURES = 5

_logger = logging.getLogger(__name__)


class StepOutcome(NamedTuple):
    """The results of one step: a batch of seeds, or some of the measures of one seed.

    The arrays have the `seeds` on their leading axis.
    """

    seeds: Sequence[int]
    results: dict[Measure, Arrays]
    warnings: WarningCounts
    failures: tuple[Failure, ...] = ()
    is_last_step: bool = True  # whether this outcome is the last one for its `seeds`


@dataclass
class StepCursor:
    """The next seed and step to compute in a `WorkRequest`.

    After a crash, a new process resumes from a copy.
    """

    batched_seed_count: int = 0  # the leading seeds that were computed in batches
    is_batching: bool = True
    seed_index: int = 0
    step_index: int = 0  # the next group of measures to compute for the current seed
    # How many seeds in a row have failed, by plugin. The key None is for all other measures.
    consecutive_failure_counts: Counter[Measure | None] = field(default_factory=Counter)


def iter_outcomes(
    context: SettingContext, request: WorkRequest, cursor: StepCursor
) -> Iterator[StepOutcome]:
    """Compute `request` in batches of seeds until one fails or warns, and then seed by seed.

    `cursor` is updated before each outcome is yielded.
    """
    # Allocate and free 31 MiB, which raises glibc's mmap threshold to that size. Smaller arrays
    # then reuse heap memory, instead of being mapped and page-faulted in again for every seed.
    np.empty(31 * 2**20, np.uint8)
    seeds, pairs = request.subgrid.seeds, request.subgrid.pairs
    batched_measures = () if context.is_implicit else request.seed_batch.measures
    if batched_measures:
        yield from _iter_batch_outcomes(context, request.select_measures(batched_measures), cursor)

    unbatched_measures = [m for m in request.measure_keys if m not in batched_measures]
    all_steps = _split_into_steps(request.measure_keys)
    unbatched_steps = _split_into_steps(unbatched_measures)
    if not unbatched_measures:
        cursor.seed_index = max(cursor.seed_index, cursor.batched_seed_count)
    while (
        cursor.seed_index < len(seeds)
        and cursor.consecutive_failure_counts[None] < _MAX_CONSECUTIVE_FAILURES
    ):
        steps = unbatched_steps if cursor.seed_index < cursor.batched_seed_count else all_steps
        replicate = Replicate(context, pairs, seeds[cursor.seed_index], request.precomputed_results)
        yield from _iter_seed_outcomes(replicate, request, steps, cursor)
        replicate.cache.clear()  # breaks a reference cycle, so that the arrays are freed at once


def _split_into_steps(measures: Iterable[Measure]) -> list[list[Any]]:
    """Group `measures` into steps, each of which can fail without affecting the next.

    The first step has all measures that are not plugins (such as a user's learner). Each later step
    has one plugin and the measures that depend on it.
    """
    steps: dict[Measure | None, list[Measure]] = {None: []}
    for measure in measures:
        plugins = (m for m in (*measure.dependencies, measure) if isinstance(m, Plugin))
        steps.setdefault(next(plugins) if isinstance(measure, Plugin) else None, []).append(measure)
    return list(steps.values())


def _iter_batch_outcomes(
    context: SettingContext, request: WorkRequest, cursor: StepCursor
) -> Iterator[StepOutcome]:
    """Yield an outcome for each batch of seeds from `cursor` on, until a batch fails or warns."""
    seeds, pairs = request.subgrid.seeds, request.subgrid.pairs
    for seed_slice in iter_slices(len(seeds), request.seed_batch.seed_count):
        if not cursor.is_batching or seed_slice.start != cursor.batched_seed_count:
            continue
        batch = seeds[seed_slice]
        begin_step(f"batch-{seed_slice.start}", f"{request.setting_label}, seeds from {batch[0]}")
        replicate = Replicate(context, pairs, 0, request.precomputed_results, seed_batch=batch)
        results = _compute_batch(replicate, request)
        cursor.is_batching = results is not None
        if results is not None:
            cursor.batched_seed_count = seed_slice.stop
            yield StepOutcome(batch, results, {})


def _compute_batch(replicate: Replicate, request: WorkRequest) -> dict[Measure, Arrays] | None:
    """Return the results of a batch of seeds, or None if they must be computed seed by seed.

    That is so after any exception or warning, since it has to be attributed to one seed.
    """
    warning_counts: WarningCounts = {}
    try:
        with _count_warnings(warning_counts, WarningOrigin(SEEDLESS)):
            results = _compute_in_groups(replicate, request)
    except Exception:
        _logger.warning(
            "The batch of seeds %d to %d failed at %s. Retrying seed by seed.",
            replicate.seed_batch[0],
            replicate.seed_batch[-1],
            request.setting_label,
            exc_info=True,
        )
        return None
    return None if warning_counts else results


def _compute_in_groups(replicate: Replicate, request: WorkRequest) -> dict[Measure, Arrays]:
    """Compute a batch of seeds, in separate groups if they need different solvers."""
    try:
        return compute_replicate(replicate, request.measure_keys, request.feature_count)
    except BatchMismatchError as error:
        values = np.array(error.values)
    finally:
        replicate.cache.clear()
    seeds = np.array(replicate.seed_batch, object)
    assert len(values) == len(seeds)
    groups = [np.flatnonzero(values == value) for value in np.unique(values)]
    parts = [
        _compute_in_groups(replace(replicate, seed_batch=seeds[group].tolist()), request)
        for group in groups
    ]
    order = np.argsort(np.concatenate(groups))
    return {
        measure: {
            name: np.concatenate([part[measure][name] for part in parts])[order]
            for name in measure.variables
        }
        for measure in request.measure_keys
    }


def _iter_seed_outcomes(
    replicate: Replicate, request: WorkRequest, steps: list[list[Any]], cursor: StepCursor
) -> Iterator[StepOutcome]:
    """Compute one seed's `steps` (lists of measures) from `cursor` on, and yield their outcomes.

    If the first step, which draws the data and has the non-plugin measures, fails, skip the rest.
    """
    seed, failure_counts = replicate.seed, cursor.consecutive_failure_counts
    for index in range(cursor.step_index, len(steps)):
        begin_step(f"seed-{seed}-{index}", f"{request.setting_label}, seed {seed}")
        if index:
            outcome = _compute_plugin_step(replicate, request, steps[index], failure_counts)
        else:
            outcome = _compute_base_step(replicate, request, steps[0], len(steps) > 1)
            failure_counts[None] = failure_counts[None] + 1 if outcome.failures else 0
        is_last_step = index == len(steps) - 1 or failure_counts[None] > 0
        if is_last_step:
            cursor.seed_index, cursor.step_index = cursor.seed_index + 1, 0
        else:
            cursor.step_index = index + 1
        results = {
            measure: {name: np.asarray(arrays[name])[None] for name in measure.variables}
            for measure, arrays in outcome.results.items()
        }
        if results or outcome.warnings or is_last_step or outcome.failures:
            yield outcome._replace(results=results, is_last_step=is_last_step)
        if is_last_step:
            return


def _compute_base_step(
    replicate: Replicate, request: WorkRequest, measures: list[Measure], has_plugins: bool
) -> StepOutcome:
    """Compute the non-plugin `measures` of one seed, which succeed or fail together."""
    seed, seeded = replicate.seed, next(iter(request.measure_keys)).seeded
    warning_counts: WarningCounts = {}
    try:
        with _count_warnings(warning_counts, WarningOrigin(seed if seeded else SEEDLESS)):
            results = compute_replicate(replicate, measures, request.feature_count)
            if has_plugins and seeded:
                # Draw the data now, so that an error in it is not attributed to a plugin.
                _ = replicate.data
    except MemoryError, OSError:
        raise
    except Exception as error:
        cause = error if isinstance(error, MtlsimError) else f"{type(error).__name__}: {error}"
        subject = f"Seed {seed}" if seeded else "The theory"
        failure = _create_failure(f"{subject} failed at {request.setting_label}: {cause}", error)
        return StepOutcome([seed], {}, {}, (failure,))
    return StepOutcome([seed], results, warning_counts)


def _compute_plugin_step(
    replicate: Replicate,
    request: WorkRequest,
    plugins: list[Plugin],
    failure_counts: Counter[Measure | None],
) -> StepOutcome:
    """Compute `plugins` at one seed, and update their consecutive `failure_counts`.

    Skip a plugin that has failed too often, or that depends on a failed one.
    """
    seed = replicate.seed
    results: dict[Measure, Arrays] = {}
    warning_counts, failures = WarningCounts(), list[Failure]()
    failed_plugins: set[Measure] = {
        plugin for plugin in plugins if failure_counts[plugin] >= _MAX_CONSECUTIVE_FAILURES
    }
    for plugin in plugins:
        if not failed_plugins.isdisjoint([plugin, *plugin.dependencies]):
            continue
        try:
            origin = WarningOrigin(
                seed if plugin.seeded else SEEDLESS, request.measure_keys[plugin]
            )
            with _count_warnings(warning_counts, origin):
                results |= compute_replicate(replicate, [plugin], request.feature_count)
            failure_counts.pop(plugin, None)
        except MemoryError:
            raise
        except Exception as error:
            message = plugin.format_failure(error, request.setting_label, seed)
            failures.append(_create_failure(message, error))
            failed_plugins.add(plugin)
            failure_counts[plugin] += 1
    return StepOutcome([seed], results, warning_counts, tuple(failures))


def _create_failure(message: str, error: Exception) -> Failure:
    cause = (isinstance(error, PluginError) and error.__cause__) or error
    traceback_text = "".join(traceback.format_exception(cause))
    return Failure(message, traceback_text, is_transient=isinstance(cause, KilledError))


@contextmanager
def _count_warnings(warning_counts: WarningCounts, origin: WarningOrigin) -> Iterator[None]:
    """Add the warnings raised in this context to `warning_counts`, under the key `origin`."""
    with warnings.catch_warnings(record=True, action="always") as records:
        yield
    messages = Counter(
        str(record.message)[:_MAX_WARNING_LENGTH]
        for record in records
        if not issubclass(record.category, _IGNORED_WARNINGS)
    )
    for message, count in messages.items():
        warning_counts.setdefault(message, {})[origin] = count
