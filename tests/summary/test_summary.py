"""The summary's statistics against their definitions, for whole studies and selections."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.stats import sem

from mtlsim import open_results, open_summary, summarise
from mtlsim.core.errors import InputError
from mtlsim.summary import tidy
from tests.support.studies import compute_study_results, run_in_process, write_study_file

pytestmark = pytest.mark.usefixtures("working_directory")


def test_summarise_matches_definitions():
    grid = {"p": 8, "n": [40, 400, 4000], "lambda": {"logspace": [-3, 3, 9]}, "seed": 6}
    results = compute_study_results(grid=grid)
    # Seed 1 is missing, and seed 2's bounds are made to fail.
    results["bound_value"] = results.bound_value.where(results.seed != 2, 0.001)
    with_missing_seed = results.assign(
        {
            name: values.where(results.seed != 1)
            for name, values in results.items()
            if "seed" in values.dims
        }
    )
    coordinates = {"p": 8, "n": 40, "beta": 0.8, "gamma": 1}
    actual, cell = (
        summarise(with_missing_seed).sel(coordinates).sel(task=1),
        results.drop_sel(seed=1).sel(coordinates),
    )
    error, theory = cell.error.values[..., 1], cell.error_theory.values[:, 1]
    bound, bounded = cell.bound_value.values, cell.bounded_error.values
    best, predicted = error.mean(1).argmin(), theory.argmin()
    gain = cell.error_alone.values[:, 1] - error
    matched = cell.error_matched.values[..., 1]
    expected = {
        "n_seeds": 5,
        "error_mean": error.mean(1),
        "error_mcse": sem(error, 1),
        "discrepancy_z": (error.mean(1) - theory) / sem(error, 1),
        "lam_best": cell.lam[best],
        "lam_best_theory": cell.lam[predicted],
        "excess_mcse": sem(error - error[best], 1),
        "regret": np.mean(error[predicted] - error[best]),
        "regret_mcse": sem(error[predicted] - error[best]),
        "gain": gain.mean(1),
        "gain_mcse": sem(gain, 1),
        "error_matched_mean": matched.mean(1),
        "error_matched_mcse": sem(matched, 1),
        "gain_matched": (matched - error).mean(1),
        "gain_matched_mcse": sem(matched - error, 1),
        "bound_mean": bound.mean(1),
        "tightness": bound.mean(1) / bounded.mean(1)[:, None],
        "violation_rate": 0.2,
        "vacuous_rate": (bound >= 1).mean(1),
        "bound_gain": (bound[..., :1] - bound).mean(1),
        "bound_regret": bounded[bound.argmin(0), np.arange(5)[:, None]].mean(0)
        - bounded.mean(1).min(),
    }
    for name, value in expected.items():
        np.testing.assert_allclose(actual[name], value, atol=1e-14, err_msg=name)

    setting = results.drop_sel(seed=1).sel(p=8, n=40, beta=0.8, task=1)
    single_task_error = setting.error_matched.isel(setting.error_matched_theory.argmin(...)).values
    gain = single_task_error - setting.error.isel(setting.error_theory.argmin(...)).values
    assert (actual.gain_best, actual.gain_best_mcse) == pytest.approx((gain.mean(), sem(gain)))

    summary = summarise(results.drop_sel(seed=2)).sel(p=8, beta=0.8, gamma=1, lam=1)
    for name, level in (("n_below_one", 1), ("n_below_half", 0.5)):
        for means, size in zip(summary.bound_mean.T, summary[name], strict=True):
            below = [n for n in (40, 400, 4000) if (means.sel(n=slice(n, None)) < level).all()]
            np.testing.assert_equal(size.item(), min(below, default=np.nan))


def test_summarise_gives_nan_standard_errors_for_one_seed():
    summary = summarise(compute_study_results(grid={"seed": 1}))
    assert summary.error_mean.notnull().all()
    for name in (
        "error_mcse",
        "discrepancy_z",
        "verdict",
        "regret_mcse",
        "gain_mcse",
        "bound_mcse",
    ):
        assert summary[name].isnull().all()


def test_summary_csv_matches_summary_store():
    run_in_process(write_study_file())
    summary, table = (
        open_summary("small"),
        pd.read_csv("results/small/summary.csv"),
    )
    assert list(table)[:7] == ["p", "n", "beta", "lam", "gamma", "task", "error_mean"]
    restored = table.set_index(list(table)[:6]).to_xarray()
    np.testing.assert_array_equal(restored.error_mean, summary.error_mean)
    np.testing.assert_array_equal(
        restored.bound_mean_hs_sample[..., 1], summary.bound_mean.sel(bound="hs_sample")
    )
    assert (table.delta == 0.05).all()
    assert (
        tidy(summary.sel(beta=0), "bound").bound_mean.tolist()
        == summary.bound_mean.sel(beta=0).values.ravel().tolist()
    )


def test_summarise_commutes_with_selection():
    run_in_process(write_study_file())
    coordinates = {"beta": 0.8, "gamma": 1, "task": 1}
    actual, expected = (
        summarise(open_results("small").sel(coordinates)),
        open_summary("small").sel(coordinates).drop_dims("task_reduction"),
    )
    # These depend on the rest of the grid.
    grid_dependent_names = ["verdict", "sharing_verdict", "gain_best", "gain_best_mcse"]
    xr.testing.assert_allclose(
        actual.drop_vars(grid_dependent_names), expected.drop_vars(grid_dependent_names)
    )


def test_summarise_validates_concatenated_runs():
    results = compute_study_results()
    first, second = results.isel(seed=[0, 1]), results.isel(seed=[2, 3])
    with pytest.raises(InputError, match="Seed 2 appears more than once"):
        summarise(xr.concat([results, second], "seed", data_vars="minimal"))
    joined = xr.concat([first, second], "seed", data_vars="all")
    xr.testing.assert_allclose(summarise(joined), summarise(results))
    other = second.assign(error_theory=second.error_theory + 0.01)
    with pytest.raises(InputError, match="error_theory differs between seeds"):
        summarise(xr.concat([first, other], "seed", data_vars="all"))


def test_summarise_includes_added_variables():
    results = compute_study_results()
    results = results.assign(
        poor=results.error > 0.1,
        hours=("seed", [1, 2, 3, np.nan]),
        cost=(2 * results.lam).assign_attrs(units="s"),
        folds=(("seed", "fold"), np.arange(8).reshape(4, 2)),
    )
    summary = summarise(results)
    xr.testing.assert_allclose(summary.poor_mean, results.poor.mean("seed"))
    assert (summary.hours_mean, summary.hours_mcse) == pytest.approx((2, sem([1, 2, 3])))
    xr.testing.assert_identical(summary.cost, results.cost)
    assert summary.folds_mean.values.tolist() == [3, 4]
    assert {"poor_mean", "poor_mcse", "cost"} <= set(tidy(summary))
    with pytest.raises(InputError, match="has no lam"):
        summarise(results.isel(lam=[]))
    with pytest.raises(InputError, match="lacks the dimension 'seed'"):
        summarise(results.isel(seed=0))
    with pytest.raises(InputError, match="must keep all 2 values of the dimension 'label'"):
        summarise(results.isel(label=[0]))
    with pytest.raises(InputError, match="rows is 'task', but summary has only the coordinates"):
        tidy(summary.isel(task=0, drop=True))
    with pytest.raises(InputError, match="already has 'gain_mcse'"):
        summarise(results.assign(gain=results.error))
    with pytest.raises(InputError, match="'host' has dtype <U1, which is not a real number"):
        summarise(results.assign(host=("seed", list("abcd"))))
