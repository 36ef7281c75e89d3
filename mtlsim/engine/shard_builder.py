"""Collecting computed results into shards, the serialised files in which they are cached."""

import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mtlsim.core.arrays import Array
from mtlsim.engine.computation import Failure, WorkRequest
from mtlsim.engine.steps import StepCursor, StepOutcome, iter_outcomes
from mtlsim.measures import Measure
from mtlsim.measures.subgrid import normalise_seeds
from mtlsim.measures.trial import SettingContext
from mtlsim.store.shards import SerialisedShard, serialise_shard
from mtlsim.store.warning_counts import WarningCounts, merge_warnings

MAX_SHARD_SECONDS = 10  # limits the work that is lost when a process is killed
MAX_SHARD_BYTES = 12 * 2**20  # limits memory, and the bytes that each checkpoint writes again


class SupersededShard(NamedTuple):
    """A shard to delete, because the shard just before this in the stream has all its results."""

    name: str


type ShardUpdate = SerialisedShard | SupersededShard


def apply_shard_update(update: ShardUpdate, shard_directory: Path) -> None:
    """Save or delete a shard. Updates must be applied in order, or a kill could lose results."""
    if isinstance(update, SupersededShard):
        (shard_directory / update.name).unlink(missing_ok=True)
    else:
        update.save_to_directory(shard_directory)


def compute_shards(
    context: SettingContext, request: WorkRequest
) -> Iterator[ShardUpdate | Failure]:
    """Compute `request`, and yield its failures and its shards (serialised groups of results).

    A failed seed does not affect other seeds, and a failed plugin does not affect other measures.
    """
    return serialise_outcomes(request, iter_outcomes(context, request, StepCursor()))


def serialise_outcomes(
    request: WorkRequest, outcomes: Iterable[StepOutcome | None]
) -> Iterator[ShardUpdate | Failure]:
    """Yield the failures in `outcomes`, and their results serialised as shards.

    A checkpoint is yielded every `MAX_SHARD_SECONDS`, and whenever `outcomes` yields None. Each
    contains and supersedes the previous one, until the results reach `MAX_SHARD_BYTES`.
    """
    buffer: list[StepOutcome] = []  # the outcomes since the last checkpoint
    open_shards = _OpenShards(request)
    deadline, byte_count, previous_byte_count = time.monotonic() + MAX_SHARD_SECONDS, 0, 0
    for outcome in outcomes:
        if outcome is not None:
            yield from outcome.failures
            for arrays in outcome.results.values():
                byte_count += sum(values.nbytes for values in arrays.values())
            if buffer and not buffer[-1].is_last_step:  # merge the steps of one seed
                previous_step = buffer.pop()
                merge_warnings(outcome.warnings, previous_step.warnings)
                previous_step.results.update(outcome.results)
                outcome = outcome._replace(results=previous_step.results)
            buffer.append(outcome)
            if not outcome.is_last_step:
                continue
        # Predict the size after one more outcome, assuming that it is as large as this one.
        is_full = 2 * byte_count - previous_byte_count > MAX_SHARD_BYTES
        if outcome is None or is_full or time.monotonic() > deadline:
            yield from open_shards.append_outcomes(buffer)
            if is_full:
                open_shards, byte_count = _OpenShards(request), 0
            else:
                open_shards.compact_outcomes()
            buffer, deadline = [], time.monotonic() + MAX_SHARD_SECONDS
        previous_byte_count = byte_count
    yield from open_shards.append_outcomes(buffer)


class _OpenShards:
    """The shards of `request` that can still grow: one for each distinct set of measures."""

    def __init__(self, request: WorkRequest) -> None:
        self._request = request
        self._outcomes: dict[tuple[Measure, ...], list[StepOutcome]] = {}
        self._names: dict[tuple[Measure, ...], str] = {}

    def append_outcomes(self, outcomes: list[StepOutcome]) -> Iterator[ShardUpdate]:
        """Yield each shard to which `outcomes` add results, and then its previous version."""
        outcomes = [outcome for outcome in outcomes if outcome.results]
        for outcome in outcomes:
            self._outcomes.setdefault(tuple(outcome.results), []).append(outcome)
        for measures in dict.fromkeys(tuple(outcome.results) for outcome in outcomes):
            shard = _build_shard(self._request, self._outcomes[measures])
            yield shard
            if measures in self._names:
                yield SupersededShard(self._names[measures])
            self._names[measures] = shard.name

    def compact_outcomes(self) -> None:
        """Join each shard's outcomes into one, as many small arrays use far more memory."""
        for measures, outcomes in self._outcomes.items():
            if len(outcomes) > 1:
                results = {
                    measure: {
                        name: np.concatenate(_list_batches(outcomes, measure, name), dtype=float)
                        for name in measure.variables
                    }
                    for measure in measures
                }
                outcomes[:] = [
                    StepOutcome(_join_seeds(outcomes), results, _join_warnings(outcomes))
                ]


def _build_shard(request: WorkRequest, outcomes: list[StepOutcome]) -> SerialisedShard:
    """Serialise `outcomes`, which have the same measures and ascending seeds."""
    measures, subgrid = list(outcomes[0].results), request.subgrid.with_seeds(_join_seeds(outcomes))
    results = {
        request.measure_keys[measure]: {
            name: subgrid.to_storage_order(_list_batches(outcomes, measure, name), measure)
            for name in measure.variables
        }
        for measure in measures
    }
    seeded = measures[0].seeded
    return serialise_shard(request.setting_key, subgrid, seeded, results, _join_warnings(outcomes))


def _list_batches(outcomes: list[StepOutcome], measure: Measure, name: str) -> list[Array]:
    return [outcome.results[measure][name] for outcome in outcomes]


def _join_seeds(outcomes: list[StepOutcome]) -> Sequence[int]:
    return normalise_seeds([seed for outcome in outcomes for seed in outcome.seeds])


def _join_warnings(outcomes: list[StepOutcome]) -> WarningCounts:
    warning_counts: WarningCounts = {}
    for outcome in outcomes:
        merge_warnings(warning_counts, outcome.warnings)
    return warning_counts
