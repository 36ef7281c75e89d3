"""Checkpoints: each new shard of a work unit contains and supersedes the previous one."""

from dataclasses import replace

import numpy as np
import pytest

from mtlsim.data.gaussian import Gaussian
from mtlsim.engine import shard_builder
from mtlsim.engine.computation import Failure, WorkRequest
from mtlsim.engine.execution_config import ExecutionConfig
from mtlsim.engine.shard_builder import SupersededShard, compute_shards, serialise_outcomes
from mtlsim.engine.steps import StepCursor, iter_outcomes
from mtlsim.engine.work_units import SeedBatch
from mtlsim.store.shards import SerialisedShard
from tests.support.studies import load_plan, write_study_file

pytestmark = pytest.mark.usefixtures("working_directory")


def create_request(seed_count):
    """Return a config, a context and a request whose seeds are computed one by one."""
    plan = load_plan(write_study_file(grid={"seed": seed_count}))
    config = ExecutionConfig.from_study(plan.study)
    (work_unit,) = (work_unit for work_unit in plan.work_units if work_unit.seeded)
    request = WorkRequest.from_work_unit(work_unit, config.measure_keys, {})
    context = config.get_context_loader(work_unit).load()
    return config, context, replace(request, seed_batch=SeedBatch(1, ()))


def read_files(config):
    return {path.read_bytes() for path in config.shard_directory.rglob("*") if path.is_file()}


def get_contents(updates):
    return {update.content for update in updates if isinstance(update, SerialisedShard)}


def test_every_seed_so_far_is_on_disk_after_each_update(monkeypatch):
    config, context, request = create_request(4)
    outcomes = list(iter_outcomes(context, request, StepCursor()))
    prefixes = [get_contents(serialise_outcomes(request, outcomes[:stop])) for stop in range(1, 5)]
    monkeypatch.setattr(shard_builder, "MAX_SHARD_SECONDS", -1)
    states = []
    for update in serialise_outcomes(request, outcomes):
        config.save_outcome(update)
        states.append(read_files(config))
    a, b, c, d = prefixes
    assert states == [a, a | b, b, b | c, c, c | d, d]


def test_full_shard_is_not_superseded(monkeypatch):
    config, context, request = create_request(8)
    outcomes = list(iter_outcomes(context, request, StepCursor()))
    arrays = (values for result in outcomes[0].results.values() for values in result.values())
    monkeypatch.setattr(shard_builder, "MAX_SHARD_BYTES", 3 * sum(a.nbytes for a in arrays))
    expected = get_contents(serialise_outcomes(request, outcomes))
    monkeypatch.setattr(shard_builder, "MAX_SHARD_SECONDS", -1)
    for update in serialise_outcomes(request, outcomes):
        config.save_outcome(update)
    assert len(expected) == 3
    assert read_files(config) == expected


def test_checkpoints_keep_warnings_and_skip_failed_seed(monkeypatch):
    def fill_white_noise(self, rng, rows):
        seed = rng.bit_generator.seed_seq.entropy[0]
        if seed == 2:
            raise RuntimeError("injected failure")
        rows[:] = rng.standard_normal(rows.shape) + np.isinf(np.float64(1) / (seed - 1))

    config, context, request = create_request(5)
    monkeypatch.setattr(Gaussian, "fill_white_noise", fill_white_noise)
    failure, shard = compute_shards(context, request)
    assert b"divide by zero" in shard.content
    monkeypatch.setattr(shard_builder, "MAX_SHARD_SECONDS", -1)
    updates = list(compute_shards(context, request))
    failures = [failure for update in updates for failure in config.save_outcome(update)]
    assert [failure.message for failure in failures] == [failure.message]
    assert read_files(config) == {shard.content}


def test_each_measure_set_has_one_shard_if_seeds_are_interrupted():
    config, context, request = create_request(3)
    first, *others = request.measure_keys
    steps = []
    for outcome in iter_outcomes(context, request, StepCursor()):
        first_step = outcome._replace(results={first: outcome.results[first]}, is_last_step=False)
        last_step = outcome._replace(results={m: outcome.results[m] for m in others})
        steps += [first_step, None, None, last_step, None]
    updates = list(serialise_outcomes(request, steps))
    for update in updates:
        assert not isinstance(update, Failure)
        config.save_outcome(update)
    assert sum(isinstance(update, SupersededShard) for update in updates) == 4
    assert read_files(config) == {
        shard.content
        for measures in ([first], others)
        for shard in compute_shards(context, request.select_measures(measures))
    }
