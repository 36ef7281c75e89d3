"""Whole studies of regression and of generators: metrics, verdicts and growth."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mtlsim
from mtlsim.engine.computation import compute_measures
from mtlsim.statistics.agreement import AgreementVerdict
from mtlsim.study import load_study
from tests.data.test_generator import generate_labels, generate_linear
from tests.support.studies import compute_study_results, run_in_process

pytestmark = pytest.mark.usefixtures("working_directory")
GRID = {"p": 8, "n_0": 40, "n_1": 12, "lambda": [0.3, 30], "gamma": [0.5, 5], "seed": 40}
METRICS = ["r2", "excess_risk", "estimation_error", "train_error"]


def make_study(grid=None, options=None, **data):
    return {"data": {"model": "regression", **data}, "grid": GRID | (grid or {})} | (options or {})


def compute_first_seed(study):
    """Return the variables of the first seed of `study`, by store name and variable name."""
    study = load_study(study)
    results = compute_measures(study, study.settings[0], study.subgrid, study.measures)
    return {
        (measure.home.store, name): values
        for measure, arrays in results.items()
        for name, values in arrays.items()
    }


def test_metrics_equal_their_definitions():
    learners = {"ridge": {"use": "sklearn.linear_model:Ridge", "with": {"alpha": 3}}}
    study = make_study(
        {"beta": [0, 0.7]},
        {"learners": learners, "metrics": METRICS},
        coefficients="random",
        toeplitz=[0, 0.6],
        noise_std=0.5,
    )
    values, cell = (
        compute_first_seed(study),
        mtlsim.replay(study, beta=0.7, lam=0.3, gamma=0.5, seed=0),
    )
    X, y, theta, sigma = cell.X[40:], cell.y[40:], cell.coef[1], cell.covariances[1, 0]
    centred = X - X.mean(axis=0)
    ridge = np.linalg.solve(centred.T @ centred + 3 * np.eye(8), centred.T @ y)
    for store, index, w in (
        ("results.zarr", (0, 1, 1), cell.weights[1]),
        ("learners/lssvm.zarr", (0, 1, 1), cell.weights[1]),
        ("learners/ridge.zarr", (1, 1), ridge),
    ):
        b = y.mean() - X.mean(axis=0) @ w
        mse = 0.25 + (w - theta) @ sigma @ (w - theta) + b**2
        expected = {
            "error": mse,
            "r2": 1 - mse / (0.25 + theta @ sigma @ theta),
            "excess_risk": mse - 0.25,
            "estimation_error": np.sum((w - theta) ** 2),
            "train_error": np.mean((X @ w + b - y) ** 2),
        }
        assert {name: values[store, name][index] for name in expected} == pytest.approx(expected)


def test_bias_variance_and_bayes_error_sum_to_predicted_error():
    theory = mtlsim.predict(make_study(beta=0.5, noise_std=[0.5, 2]))
    total = theory.squared_bias_theory + theory.variance_theory + theory.error_bayes
    xr.testing.assert_allclose(total, theory.error_theory)
    assert theory.error_bayes.squeeze().values.tolist() == [0.25, 4]


def test_optimum_of_one_task_has_ridge_of_noise_to_signal_ratio():
    grid = {"p": 50, "n": 100, "lambda": 1, "gamma": [1e-3, 1e3]}
    data = {"model": "regression", "tasks": 1, "coefficients": "random", "noise_std": 0.5}
    gamma = mtlsim.optimum({"data": data, "grid": grid}).gamma_optimal.item()
    # The Bayes-optimal penalty is p noise_std^2 / coef_norm^2, and the LS-SVM's is p / (2 gamma).
    assert gamma == pytest.approx(2, rel=1e-3)


def test_generator_thresholds_and_baselines_use_training_samples_only():
    data = {"generator": generate_labels, "target_type": "binary", "rate": 0.25, "tasks": 1}
    grid = {"n": 40, "lambda": 2, "gamma": 3, "seed": 1}
    values = compute_first_seed({"data": data, "grid": grid, "learners": {"own": "own_ridge"}})
    for name, store in (("error", "lssvm"), ("error_matched", "lssvm"), ("error_alone", "own")):
        expected = values[f"learners/{store}.zarr", "error"].item()
        assert values["results.zarr", name].item() == pytest.approx(expected)


@pytest.mark.long
def test_verdicts_do_not_depend_on_units_of_y():
    grid = {"n": None, "beta": [-0.5, 1], **GRID}
    verdicts = []
    for scale in (1e-5, 1, 1e5):
        data = {"model": "regression", "coef_norm": scale, "noise_std": scale / 2}
        summary = mtlsim.summarise(compute_study_results(f"s{scale}", data=data, grid=grid))
        verdicts.append(summary[["verdict", "sharing_verdict", "lam_best"]].drop_attrs())
    xr.testing.assert_equal(verdicts[0], verdicts[1])
    xr.testing.assert_equal(verdicts[2], verdicts[1])
    assert verdicts[1].sharing_verdict.sel(beta=1, task=1).item() == 1


@pytest.mark.long
def test_wrong_theory_is_flagged_and_noise_rarely_is():
    grid = GRID | {"n": None, "beta": 0.8, "p": 32, "n_0": 128, "n_1": 24, "seed": 1200}
    results = compute_study_results(data={"model": "regression"}, grid=grid, alone=False)
    wrong = mtlsim.summarise(results.assign(error_theory=1.06 * results.error_theory))
    assert (wrong.verdict == AgreementVerdict.THEORY_FAILS).all()
    # With the corrected theory as the prediction, every verdict is a false positive.
    exact = results.assign(error_theory=results.error_refined)
    flagged = [
        mtlsim.summarise(exact.isel(seed=slice(start, start + 30))).verdict.any()
        for start in range(0, 1200, 30)
    ]
    assert sum(flagged) <= 2


@pytest.mark.long
def test_generator_study_reuses_seeds_and_has_no_discrepancy_table(computed_units):
    data = {"generator": generate_linear, "target_type": "continuous", "test_size": 200}
    grid = {key: value for key, value in GRID.items() if key != "p"} | {"seed": 20}
    study = {"name": "g", "data": data, "grid": grid, "metrics": METRICS}
    run_in_process(study)
    computed_units.clear()
    results = run_in_process(study | {"grid": grid | {"seed": 30}})
    assert {seed for unit in computed_units for seed in unit.subgrid.seeds} == set(range(20, 30))
    summary = mtlsim.open_summary("g").squeeze()
    assert summary.sharing_verdict.sel(task=1) == 1
    np.testing.assert_allclose(summary.error_mean - summary.excess_risk_mean, 1, atol=0.06)
    assert "error_theory" not in results
    assert "error_mean" in pd.read_csv("results/g/summary.csv")
    with pytest.raises(FileNotFoundError):
        pd.read_csv("results/g/discrepancy.csv")


@pytest.mark.long
def test_table_theory_holds_on_wine_and_precision_is_in_units_of_mse(real_data):
    data = {"model": "file", "path": real_data / "wine.npz", "target_column": "target"}
    grid = {"n_0": 200, "n_1": 25, "lambda": 1, "gamma": [0.1, 3]}
    grid["seed"] = {"precision": 0.008, "most": 1000}
    run_in_process({"name": "wine", "data": data | {"standardise": True}, "grid": grid})
    summary = mtlsim.open_summary("wine")
    assert summary.error_mcse.max() <= 0.008
    assert (summary.verdict <= AgreementVerdict.FINITE_SIZE_BIAS).all()
