"""Theorem 1 where the training and test rows come from one finite pool."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mtlsim import theory
from mtlsim.data.pool import PoolClass, PoolSource
from mtlsim.problem import Hyperparameters
from tests.support.oracles import evaluate_dense_pool_theory, load_reference_cases
from tests.support.studies import compute_study_results

pytestmark = pytest.mark.usefixtures("working_directory")
WITHOUT_P_AND_BETA = {"p": None, "beta": None}


@pytest.mark.parametrize("case", load_reference_cases("pools"))
def test_pool_theory_matches_reference_cases(case):
    data = {"model": "digits", "target": "3v8", "source": "9v1", "noise": case["noise_std"][0]}
    grid = WITHOUT_P_AND_BETA | {"n": 180, "lambda": case["lam"], "gamma": case["gamma"], "seed": 1}
    results = compute_study_results(
        data=data | {"shares": case["counts"]}, grid=grid, bounds=False
    ).squeeze()
    for name in ("error_theory", "score_mean_theory", "score_std_theory", "threshold"):
        np.testing.assert_allclose(results[name], case[name], rtol=1e-6, atol=1e-9)


@settings(max_examples=40)
@given(
    seed=st.integers(0, 999),
    task_count=st.integers(1, 3),
    p=st.sampled_from([2, 6, 20]),
    test_row_count=st.sampled_from([1, 3, 30]),
    exponents=st.tuples(st.floats(-2, 4), st.floats(-2, 3)),
)
def test_pool_theory_matches_literal_form(seed, task_count, p, test_row_count, exponents):
    rng, (lam, gamma) = np.random.default_rng(seed), 10.0 ** np.array(exponents)
    counts = rng.integers(2, 20, (task_count, 2))
    rows = [rng.normal(size=(n + test_row_count, p)) + rng.normal(size=p) for n in counts.flat]
    population = PoolSource([PoolClass(X, np.arange(len(X))) for X in rows]).compute_population()
    pairs = Hyperparameters.grid(lam * np.array([0.01, 0.1, 0.3, 1]), gamma)
    prediction = theory.predict(population, counts, pairs)
    mean, std = evaluate_dense_pool_theory(rows, counts, lam, gamma)
    np.testing.assert_allclose(prediction.mean[-1, 0], mean, rtol=1e-6, atol=1e-8)
    np.testing.assert_allclose(prediction.std[-1, 0], std, rtol=1e-6)


@pytest.mark.parametrize(("class_size", "mean_norm"), [(50, 0), (50, 1.5), (100, 1.5)])
def test_pool_theory_matches_simulation_on_small_pools(class_size, mean_norm):
    task, label = np.repeat([0, 1], 2 * class_size), np.tile([1, -1], 2 * class_size)
    X = (
        np.random.default_rng(0).normal(size=(4 * class_size, 100))
        + label[:, None] * mean_norm / 10
    )
    np.savez("pool.npz", X=X, task=task, label=label)
    grid = WITHOUT_P_AND_BETA | {"n": 100, "lambda": [0.01, 1, 100], "seed": 100}
    results = compute_study_results(
        data={"model": "file", "path": "pool.npz"}, grid=grid, bounds=False
    )
    for name in ("error", "error_alone", "error_matched"):
        assert abs(results[name].mean("seed") - results[f"{name}_theory"]).max() < 0.02
    assert (results.n_pool == class_size).all()


def test_duplicate_rows_leave_pool_theory_unchanged():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 20)))
    frame = frame.assign(task=np.repeat(["a", "b"], 60), label=[0, 1] * 60)
    frame.to_csv("unique.csv", index=False)
    pd.concat([frame, frame[::3]]).to_csv("duplicated.csv", index=False)
    unique, duplicated = (
        compute_study_results(
            name, data={"model": "file", "path": f"{name}.csv"}, grid=WITHOUT_P_AND_BETA
        )
        for name in ("unique", "duplicated")
    )
    np.testing.assert_allclose(duplicated.error_theory, unique.error_theory)
