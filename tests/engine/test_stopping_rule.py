"""The stopping rule, which chooses each setting's seed count from a target precision."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mtlsim import open_comparison, open_results, open_summary
from mtlsim.core.errors import InputError
from mtlsim.engine.plan import Plan
from mtlsim.engine.stopping_rule import (
    LearnerErrors,
    estimate_seed_count,
    iter_candidate_seed_counts,
)
from mtlsim.statistics.precision import MIN_PRECISION_SEED_COUNT
from mtlsim.study import load_study
from mtlsim.study.spec import Precision
from tests.support.comparisons import compare_learners
from tests.support.studies import (
    assert_xarray_close,
    compute_study_results,
    load_plan,
    run_in_process,
    run_mtlsim,
    write_study_file,
)

pytestmark = pytest.mark.usefixtures("working_directory")
GRID = {"p": [4, 16], "n": [24, 400], "beta": 0.5, "lambda": [0.1, 1], "gamma": 0.1}
OPTIONS = {"data": {"model": "gaussian"}, "bounds": False, "alone": False}


def write_precision_study(precision, max_seed_count=300, name="small"):
    return write_study_file(
        name, grid=GRID | {"seed": {"precision": precision, "most": max_seed_count}}, **OPTIONS
    )


def read_seed_counts(name="small"):
    return open_summary(name).n_seeds.max(["beta", "lam", "gamma", "task"]).load()


def test_each_setting_stops_at_first_sufficient_count():
    all_errors = compute_study_results("fixed", grid=GRID | {"seed": 300}, **OPTIONS).error
    stored_errors = run_in_process(write_precision_study(0.0012)).error.load()
    seed_counts = read_seed_counts()
    assert len(np.unique(seed_counts)) >= 3
    for index in np.ndindex(2, 2):
        errors, seed_count = all_errors[index], int(seed_counts[index])
        sufficient_counts = (
            count
            for count in iter_candidate_seed_counts(300)
            if errors[..., :count, :].std("seed", ddof=1).max() <= 0.0012 * count**0.5
        )
        assert seed_count == next(sufficient_counts, 300)
        assert_xarray_close(stored_errors[index][..., :seed_count, :], errors[..., :seed_count, :])
        assert stored_errors[index][..., seed_count:, :].isnull().all()


@pytest.mark.long
def test_seed_counts_are_independent_of_run_history(computed_units):
    expected = run_in_process(write_precision_study(0.0012, name="reference")).load()
    run_in_process(write_precision_study(0.002))
    assert "final in 2 of 4 settings" in run_mtlsim("plan", write_precision_study(0.0012)).stdout
    coarse_counts = read_seed_counts()
    for work_unit in load_plan().work_units:
        assert work_unit.subgrid.seeds[0] >= coarse_counts.sel(work_unit.setting.coordinates)
    shutil.copytree("results/small", "results/copy")
    computed_units.clear()
    run_in_process(write_precision_study(0.0012, name="copy"))
    assert computed_units
    for work_unit in computed_units:
        assert work_unit.subgrid.seeds[0] >= coarse_counts.sel(work_unit.setting.coordinates)
    assert "checking the standard errors" in run_mtlsim("run", "small.yaml", "--retries", 0).stdout
    assert_xarray_close(open_results("small").load(), expected)

    computed_units.clear()
    run_in_process(write_precision_study(0.002))
    assert not computed_units
    assert_xarray_close(read_seed_counts(), coarse_counts)
    run_in_process(write_study_file("many", grid=GRID | {"seed": 300}, **OPTIONS))
    assert_xarray_close(run_in_process(write_precision_study(0.0012, name="many")).load(), expected)


def test_unused_seeds_use_no_disk_space():
    results = run_in_process(write_precision_study(0.001, max_seed_count=200))
    stored_bytes = sum(
        path.stat().st_size for path in Path("results/small/results.zarr/error").glob("0*")
    )
    assert stored_bytes < 1.1 * 8 * results.error.count() < 0.8 * results.error.nbytes


@pytest.mark.parametrize("required_count", [10, 60, 600])
def test_stopping_on_skewed_errors_keeps_coverage_with_few_extra_seeds(required_count):
    target = Precision(precision=0.5 / required_count**0.5, most=2000)
    used_counts, computed_counts, covered_count = [], [], 0
    for errors in np.random.default_rng(0).gamma(4, 1 / 4, (400, 2000, 1)):
        stored_count = 0
        while True:
            estimate = estimate_seed_count(target, stored_count, errors.__getitem__)
            if estimate.converged:
                break
            stored_count = estimate.seed_count
        sample = errors[: estimate.seed_count]
        covered_count += abs(sample.mean() - 1) < 2 * sample.std(ddof=1) / len(sample) ** 0.5
        used_counts.append(estimate.seed_count)
        computed_counts.append(stored_count)
    assert covered_count >= 0.93 * 400
    assert np.mean(used_counts) <= np.mean(computed_counts) <= max(33, 1.2 * required_count)


@settings(max_examples=40)
@given(st.integers(0, 99), st.sampled_from([0, 0.2, 0.97, 1]), *[st.integers(0, 200)] * 2)
def test_estimate_seed_count_ignores_stored_counts_and_failed_fits(
    seed, failure_rate, stored_count, learner_seed_count
):
    rng, target = np.random.default_rng(seed), Precision(precision=0.12, most=200)
    monitored, errors = rng.normal(size=(2, 200, 2)) * rng.uniform(0.3, 1.5, (2, 1, 2))
    errors[rng.random(200) < failure_rate] = np.nan

    def is_sufficient(count):
        frame = pd.DataFrame(np.hstack([monitored, errors])[:count]).dropna(axis=1, how="all")
        has_enough_values = (frame.count() >= MIN_PRECISION_SEED_COUNT).all()
        return has_enough_values and (frame.sem() <= target.precision).all()

    while True:
        stored_errors = errors[:learner_seed_count]
        learner_errors = LearnerErrors(
            learner_seed_count,
            lambda count, stored=stored_errors: [np.array_split(stored[:count], 3)],
        )
        read_values = monitored[:stored_count].__getitem__
        estimate = estimate_seed_count(target, stored_count, read_values, learner_errors)
        if estimate.converged:
            break
        # Otherwise the rounds would never end.
        assert estimate.seed_count > min(stored_count, learner_seed_count)
        stored_count = max(stored_count, estimate.seed_count)
        learner_seed_count = max(learner_seed_count, estimate.seed_count)
    assert estimate.seed_count == next(filter(is_sufficient, iter_candidate_seed_counts(200)), 200)


def fit_with_noise(X, y, task, rng, scale=1.0):
    if len(X) == 28:
        raise FloatingPointError("the fit diverged")
    weights = np.array([y[task == t] @ X[task == t] / (task == t).sum() for t in (0, 1)])
    return weights + scale * rng.normal(size=weights.shape), np.zeros(2)


@pytest.mark.parametrize("model", ["gaussian", "file"])
@pytest.mark.long
def test_precision_holds_for_every_learner(model, monkeypatch):
    labels = np.resize([0, 1], 200)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)) + 2 * labels[:, None] - 1)
    frame.assign(task=np.repeat([0, 1], 100), label=labels).to_csv("t.csv", index=False)
    keys = {"path": "t.csv"} if model == "file" else {"p": 2, "beta": 0.5, "mean_norm": 1}
    target = {"precision": 0.015, "most": 300}
    content = OPTIONS | {
        "data": {"model": model} | keys,
        "grid": {"n": [24, 28], "lambda": [0.1, 1], "gamma": 1, "seed": target},
        "learners": {"noisy": {"use": fit_with_noise, "grid": {"scale": [0.7, 0.8]}}},
        "on_failure": "nan",
        "refined": False,
    }
    run_in_process(content)
    comparison = open_comparison("study").load()
    assert comparison.error_mcse.max() <= 0.015
    seed_count, failing_count = comparison.n_seeds.sel(learner="lssvm", task=0).values.astype(int)
    assert failing_count == MIN_PRECISION_SEED_COUNT < seed_count < 300
    stores = {
        name: open_results(f"results/study/learners/{name}.zarr") for name in ("lssvm", "noisy")
    }
    sizes = comparison[[name for name in ("n_samples", "n_pool") if name in comparison]]
    previous_count = max(count for count in iter_candidate_seed_counts(300) if count < seed_count)
    smaller_comparison = compare_learners(
        {
            name: store.isel(seed=slice(previous_count)).assign(sizes)
            for name, store in stores.items()
        }
    )
    assert smaller_comparison.error_mcse.max() > 0.015
    monkeypatch.setattr("mtlsim.engine.stored_seeds._BATCH_FLOATS", 100)
    seed_counts = Plan(load_study(content)).seed_counts
    assert list(seed_counts.values()) == [seed_count, MIN_PRECISION_SEED_COUNT]


PARITY_MEASURE_SOURCE = """
import numpy as np
from mtlsim.measures import Measure, Scope, Variable

class Parity(Measure):
    scope, monitored_variable = Scope.SETTING, "{variable}"
    variables = {{"parity": Variable("task label", "Parity of the seed")}}

    @classmethod
    def of(cls, options):
        return cls()

    def compute(self, trial):
        return {{"parity": np.full((2, 2), trial.seed % 2)}}
"""


def test_precision_holds_for_monitored_variable_of_user_measure():
    def write_study(variable, max_seed_count):
        Path(f"{variable}.py").write_text(PARITY_MEASURE_SOURCE.format(variable=variable))
        grid = GRID | {"p": 4, "n": 24, "seed": {"precision": 0.07, "most": max_seed_count}}
        measures = [f"{variable}:Parity"]
        return write_study_file(grid=grid, measures=measures, refined=False, **OPTIONS)

    run_in_process(write_study("parity", 50))
    assert open_summary("small").n_seeds.max() == 50
    # The standard error is about 0.5 / sqrt(seeds - 1), which is 0.07 at 52 seeds.
    assert list(load_plan(write_study("parity", 300)).seed_counts.values()) == [58]
    with pytest.raises(InputError, match=r"Parity\.monitored_variable is 'typo', but must name"):
        run_in_process(write_study("typo", 50))
