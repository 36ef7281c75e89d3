"""Seeds are computed in batches, and a seed's results must not depend on its batch."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mtlsim.core.arrays import get_common_value
from mtlsim.data.gaussian import Gaussian
from mtlsim.data.mixture import MixtureSource
from mtlsim.engine.computation import WorkRequest, compute_measures, load_context
from mtlsim.engine.shard_builder import compute_shards
from mtlsim.engine.steps import StepCursor, iter_outcomes
from mtlsim.engine.work_units import SeedBatch, WorkUnit
from mtlsim.study import load_study

pytestmark = pytest.mark.usefixtures("working_directory")
SMALL_DATA = {"model": "gaussian", "p": 4, "beta": 0.5}
SMALL_GRID = {"n": 20, "lambda": 1, "gamma": 1}


def create_request(data, grid, **keys):
    """Return the context of a study's first setting, and the request for its five seeds."""
    study = load_study({"data": data, "grid": {"seed": 5} | grid, "refined": False, **keys})
    setting, subgrid = study.settings[0], study.subgrid
    theory_measures = [measure for measure in study.measures if not measure.seeded]
    theory_results = compute_measures(study, setting, subgrid, theory_measures)
    request = WorkRequest.from_work_unit(
        WorkUnit(setting, subgrid, tuple(measure for measure in study.measures if measure.seeded)),
        study.measure_keys,
        {measure.key: arrays for measure, arrays in theory_results.items()},
    )
    return load_context(setting, subgrid.variant_values, False, study.measures), request


def list_step_seed_counts(context, request):
    return [len(outcome.seeds) for outcome in iter_outcomes(context, request, StepCursor())]


def assert_shards_are_independent_of_batch_size(context, request):
    assert list_step_seed_counts(context, request) == [5]
    batches = request.seed_batch, request.seed_batch._replace(seed_count=2), SeedBatch(1, ())
    expected, *smaller_batch_shards = (
        list(compute_shards(context, replace(request, seed_batch=batch))) for batch in batches
    )
    assert smaller_batch_shards == [expected, expected]  # compares the shards' names and bytes


@pytest.mark.long
@settings(max_examples=30)
@given(
    noise=st.sampled_from(
        [{}, {"decay": 1}, {"toeplitz": 0.5}, {"toeplitz": [[0.5, 0.2]]}, {"model": "student"}]
    ),
    task_count=st.sampled_from([1, 2, 3, 10]),
    p=st.sampled_from([11, 12, 40]),
    n_per_task=st.sampled_from([4, 9, 30]),
    beta_count=st.sampled_from([1, 2, 11]),
    lam_count=st.sampled_from([1, 13]),
)
def test_batch_results_are_bitwise_equal_to_single_seeds(
    noise, task_count, p, n_per_task, beta_count, lam_count
):
    data = {"model": "gaussian", "tasks": task_count, "p": p} | noise
    grid = {
        "beta": np.linspace(0.3, 0.9, beta_count),
        "lambda": np.logspace(-1, 2, lam_count),
        "gamma": 2,
        "n_per_task": n_per_task,
    }
    metrics = ["train_error", "auc"] if data["model"] == "gaussian" else ["train_error"]
    context, request = create_request(data, grid, optimal_labels=task_count < 4, metrics=metrics)
    assert_shards_are_independent_of_batch_size(context, request)


@pytest.mark.parametrize("n", [24, 100])
def test_pool_seeds_are_batched(n):
    grid = {"n": n, "lambda": np.logspace(-1, 2, 13), "gamma": 2}
    context, request = create_request({"model": "digits", "source": "1v7"}, grid)
    assert_shards_are_independent_of_batch_size(context, request)


def test_learner_runs_per_seed_after_batched_measures():
    context, request = create_request(SMALL_DATA, SMALL_GRID, learners={"ridge": "own_ridge"})
    outcomes = iter_outcomes(context, request, StepCursor())
    sizes = [(len(outcome.seeds), len(outcome.results)) for outcome in outcomes]
    assert sizes == [(5, 4)] + [(1, 1)] * 10


def test_failure_and_warning_in_batch_are_attributed_to_their_seeds(monkeypatch):
    context, request = create_request(SMALL_DATA, SMALL_GRID)

    def fill_white_noise(self, rng, rows):
        seed = rng.bit_generator.seed_seq.entropy[0]
        if seed == 2:
            raise RuntimeError("injected failure")
        rows[:] = rng.standard_normal(rows.shape) + np.isinf(np.float64(1) / (seed - 4))

    monkeypatch.setattr(Gaussian, "fill_white_noise", fill_white_noise)
    request = replace(request, seed_batch=request.seed_batch._replace(seed_count=2))
    failure, shard = compute_shards(context, request)
    assert failure.message.startswith("Seed 2 failed") and "injected failure" in failure.message
    header = shard.content.partition(b"\n")[0].decode()
    assert "[0, 1, 3, 4]" in header and '"divide by zero' in header and '{"4": 4}' in header


def test_batch_is_split_where_seeds_need_different_solvers(monkeypatch, caplog):
    context, request = create_request(SMALL_DATA, SMALL_GRID)
    draw_seed_batch, drawn_batches = MixtureSource.draw_seed_batch, []

    def draw_seeds_of_equal_parity(self, seeds, counts):
        get_common_value([seed % 2 for seed in seeds])
        drawn_batches.append(list(seeds))
        return draw_seed_batch(self, seeds, counts)

    monkeypatch.setattr(MixtureSource, "draw_seed_batch", draw_seeds_of_equal_parity)
    assert_shards_are_independent_of_batch_size(context, request)
    assert drawn_batches[:2] == [[0, 2, 4], [1, 3]] and not caplog.records


def test_unexpected_batch_error_is_logged_before_retry(monkeypatch, caplog):
    context, request = create_request(SMALL_DATA, SMALL_GRID)
    monkeypatch.setattr(MixtureSource, "draw_seed_batch", lambda *_: 1 / 0)
    assert list_step_seed_counts(context, request) == [1] * 5
    assert "seeds 0 to 4 failed at n = 20" in caplog.text and "ZeroDivisionError" in caplog.text
