"""The verdicts on the theory, and the fitted convergence rates."""

import numpy as np
import pytest
import xarray as xr
from scipy.stats import sem

from mtlsim import summarise
from mtlsim.statistics.agreement import AgreementVerdict, iter_agreement_verdicts, rates
from mtlsim.statistics.sampling_error import compute_t_half_width
from tests.support.studies import compute_study_results

pytestmark = pytest.mark.usefixtures("working_directory")


FIGURE_2_DATA = {"model": "gaussian", "shares": [[8, 8], [1, 1]]}


def test_verdict_separates_bias_sampling_error_and_wrong_theory():
    grid = {"p": 32, "n": 144, "beta": 0.5, "gamma": 1e-3, "seed": 1500}
    results = compute_study_results(data=FIGURE_2_DATA, grid=grid, bounds=False, alone=False)
    assert (summarise(results).verdict == AgreementVerdict.FINITE_SIZE_BIAS).all()
    assert (
        summarise(results.isel(seed=slice(10))).verdict == AgreementVerdict.NOT_SIGNIFICANT
    ).all()

    grid |= {"p": 256, "n": 1152, "seed": 40}
    results = compute_study_results(data=FIGURE_2_DATA, grid=grid, bounds=False, alone=False)
    assert (summarise(results).verdict < AgreementVerdict.THEORY_FAILS).all()
    for wrong_theory in (results.error_theory + 0.01, results.error_theory * 0.8):
        assert (
            summarise(results.assign(error_theory=wrong_theory)).verdict.sel(lam=0.1)
            == AgreementVerdict.THEORY_FAILS
        ).all()


def test_verdict_fails_large_discrepancy_at_small_p():
    grid = {"p": 4, "n": 2000, "lambda": 1, "gamma": 1, "seed": 20}
    summary = summarise(
        compute_study_results(data={"model": "student", "df": 2.2}, grid=grid, bounds=False)
    )
    assert (summary.verdict == AgreementVerdict.THEORY_FAILS).all()


def test_verdict_controls_familywise_error_rate():
    noise = np.random.default_rng(0).normal(0, 0.01, (200, 500, 5))
    verdict_count = outside_interval_count = 0
    for errors in noise:
        summary = xr.Dataset(
            {
                "discrepancy": ("cell", errors.mean(1)),
                "error_mean": ("cell", 0.1 + errors.mean(1)),
                "error_mcse": ("cell", sem(errors, 1)),
                "n_seeds": ("cell", np.full(500, 5)),
                "n_samples": ("label", [50, 50]),
                "n_features": 100,
                "error_theory": 0.1,
            }
        )
        verdict_count += bool(dict(iter_agreement_verdicts(summary))["verdict"].any())
        half_width = compute_t_half_width(summary.error_mcse, summary.n_seeds, 500)
        outside_interval_count += bool((abs(summary.discrepancy) > half_width).any())
    # The t interval is exact for this noise. The verdict also allows for skewness, so is rarer.
    assert 2 <= outside_interval_count <= 18
    assert 1 <= verdict_count <= outside_interval_count


def test_rates_ignore_insignificant_discrepancies():
    p = xr.DataArray([10, 20, 40, 80, 10**6], dims="p")
    summary = xr.Dataset(
        {
            "discrepancy": (1 / p).where(p < 100, 1e-4),
            "error_spread": p**-0.5,
            "n_seeds": 0 * p + 50,
        },
        {"p": p, "n_over_p": 2},
    )
    exponents = dict(rates(summary.assign(discrepancy_z=xr.where(p < 100, 9, 1))))
    assert (exponents["discrepancy_rate"], exponents["spread_rate"]) == pytest.approx((-1, -0.5))
    assert dict(rates(summary.assign(discrepancy_z=0 * p + 1)))["discrepancy_rate"].isnull()
