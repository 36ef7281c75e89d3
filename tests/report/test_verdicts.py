"""Sampling error alone rarely produces a verdict, and real effects do."""

import json

import numpy as np
import pytest
import xarray as xr
import yaml

from mtlsim import summarise
from mtlsim.report.findings.agreement import assess_agreement
from mtlsim.statistics import sampling_error
from mtlsim.statistics.agreement import AgreementVerdict
from tests.support.findings import (
    NO_SYNTHETIC_AXES,
    render_sections,
    simulate_identical_tasks,
    simulate_table,
)
from tests.support.studies import ROOT, compute_study_results

pytestmark = pytest.mark.usefixtures("working_directory")


def compute_verdict_rates(results, monkeypatch):
    """Return the shares of studies along `study` with a verdict on the theory, and on transfer."""
    with monkeypatch.context() as patch:
        # Bonferroni's correction over all the studies then leaves each study its own level.
        level = sampling_error.FAMILYWISE_ERROR_RATE * results.sizes["study"]
        patch.setattr(sampling_error, "FAMILYWISE_ERROR_RATE", level)
        summary = summarise(results.drop_encoding())
    verdicts = summary.verdict, summary.sharing_verdict
    assert all(verdict.notnull().all() for verdict in verdicts)
    return [float((verdict != 0).any(set(verdict.dims) - {"study"}).mean()) for verdict in verdicts]


@pytest.mark.parametrize(
    ("mean_norm", "p", "n", "test_size"),
    [(3, 8, 12, None), (4, 16, 40, None), (1, 2, 12, None), (2.6, 4, 80, 50)],
    ids=["three per class", "near zero", "two features", "counted and tied"],
)
def test_false_alarm_rate_over_seeds_is_within_level(mean_norm, p, n, test_size, monkeypatch):
    grid = {"p": p, "n": n, "beta": 0.9, "lambda": [0.03, 30], "gamma": [0.01, 10], "seed": 400}
    data = {"model": "gaussian", "mean_norm": mean_norm}
    results = compute_study_results(data=data, grid=grid, bounds=False)
    # Make the theory exact and the transfer zero, keeping the errors' skew and pairing.
    mean, baseline = results.error.mean("seed"), results.error_matched
    results = results.assign(
        error_theory=mean,
        error_matched_theory=mean,
        error_matched=baseline * mean / baseline.mean("seed"),
    )
    if test_size:
        rng, row_count = np.random.default_rng(0), 2 * test_size
        for name in ("error", "error_matched"):
            results[name].data = rng.binomial(row_count, results[name].clip(max=1)) / row_count
        results.attrs["study"] = json.dumps({"data": {"test_size": test_size}})
        results.attrs["test_errors"] = "fresh rows for each seed"
    for seed_count in (4, 10, 20):
        draws = np.random.default_rng(seed_count).integers(400, size=(400, seed_count))
        studies = results.drop_vars("seed").isel(seed=xr.DataArray(draws, dims=("study", "seed")))
        assert max(compute_verdict_rates(studies, monkeypatch)) <= 0.05


@pytest.mark.long
def test_false_alarm_rate_over_noise_tables_is_within_level(monkeypatch):
    grid = {"n": 24, "lambda": [0.01, 100], "gamma": 0.01, "seed": 60}
    pools = xr.concat([simulate_table(index, 8, 2, 0, **grid) for index in range(20)], "study")
    assert max(compute_verdict_rates(pools, monkeypatch)) <= 0.05
    # The standard error over seeds is too small by itself for these tables.
    seeds_only = pools.drop_vars("n_pool").assign_attrs(pool=0)
    assert min(compute_verdict_rates(seeds_only, monkeypatch)) > 0.05
    summary = summarise(pools.isel(study=0))
    assert assess_agreement(summary).verdict == "pool_too_small"
    text = render_sections(summary)
    assert text["agreement"].startswith("Inconclusive: the data set is too small")
    assert "the sampling error of the seeds and of the finite data set" in text["sharing"]
    assert "test samples included" in text["error"]


def test_verdicts_detect_transfer_and_wrong_theory_on_digits():
    study = yaml.safe_load((ROOT / "config/digits.yaml").read_text())
    grid = NO_SYNTHETIC_AXES | study["grid"] | {"lambda": [1e-3, 1, 1e3]}
    results = compute_study_results(data=study["data"], grid=grid, bounds=False)
    summary = summarise(results)
    assert summary.sharing_verdict.sel(source="3v8", task=0) == 1
    assert "The two digits of task 1. Here: 3v8, 9v8" in render_sections(summary)["design"]
    wrong = summarise(results.assign(error_theory=results.error_theory + 0.1))
    assert (wrong.verdict == AgreementVerdict.THEORY_FAILS).mean() > 0.5


@pytest.mark.parametrize("seed_count", [2, 3])
def test_too_few_seeds_give_no_verdict_even_if_tied(seed_count):
    results = simulate_table(0, 100, 4, 2.5, n=100, seed=seed_count)
    tied = results.assign(error=results.error.isel(seed=0).broadcast_like(results.error))
    summary = summarise(tied)
    assert summary.error_mcse.max() < 1e-12
    assert summary.verdict.isnull().all()
    assert summary.sharing_verdict.isnull().all()
    text = render_sections(summary)
    assert text["agreement"].startswith("Too few seeds")
    assert text["sharing"].startswith("Too few seeds")
    assert text["precision"].startswith("Unknown: the errors are equal")


def test_poorly_selected_baseline_gives_no_transfer_verdict():
    results = simulate_identical_tasks()
    summary = summarise(
        results.assign(error_matched=results.error, error_matched_theory=-results.error_theory)
    )
    assert (summary.gain_best > 5 * summary.gain_best_mcse).all()
    assert (summary.sharing_verdict == 0).all()


def test_older_results_give_no_unsupported_verdict():
    results = simulate_table(0, 30, 4, 1, n=40)
    older = results.drop_vars(["error_matched", "error_matched_theory", "n_pool"])
    text = render_sections(summarise(older))
    assert text["sharing"].startswith("Not tested")
    assert "do not record the size of the data set" in text["agreement"]
