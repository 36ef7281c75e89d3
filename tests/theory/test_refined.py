"""The finite-size corrections: their values, their failure reasons, and when they are enabled."""

import json
import re
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import sem
from sklearn.datasets import load_digits

import mtlsim
from mtlsim import report, summarise, theory
from mtlsim.cli.inspection_commands import show_plan
from mtlsim.core.errors import InputError, NumericalError
from mtlsim.data.pool import PoolClass, PoolSource
from mtlsim.measures.refined import FiniteSizeCorrection
from mtlsim.problem import (
    Commuting,
    Dense,
    Hyperparameters,
    Isotropic,
    Population,
    compute_mean_labels,
)
from mtlsim.statistics.agreement import AgreementVerdict
from mtlsim.study import load_study
from mtlsim.theory import refined
from tests.support.oracles import (
    compute_dense_cavity_error,
    compute_gaussian_cavity_error,
    simulate_pool_errors,
)
from tests.support.studies import ROOT, compute_study_results, write_study_file

pytestmark = pytest.mark.usefixtures("working_directory")
REFERENCE = json.loads((ROOT / "tests/reference/refined.json").read_text())
# The reference values for pools use the basic cavity method, which gives a class's scatter one
# degree of freedom too many. In these cases, that biases task 0 by more than the tolerance.
BASIC_METHOD_BIASED_CASES = [
    case for case in REFERENCE["pool"] if case["noise_std"][0] and case["lam"] >= 1
]
FIG2 = {"model": "gaussian", "shares": [[8, 8], [1, 1]]}
CELL = {"n": None, "n_over_p": 4.5, "beta": 0.5, "lambda": 0.1, "gamma": 1e-3}
THEORY_AND_ERROR_ONLY = {"bounds": False, "alone": False}
WITHOUT_P_AND_BETA = {"p": None, "beta": None}


def predict_study(data, grid, **keys):
    """Return `mtlsim.predict` of a study, omitting the axes of `grid` that are None."""
    grid = {key: value for key, value in grid.items() if value is not None}
    return mtlsim.predict({"data": data, "grid": grid} | THEORY_AND_ERROR_ONLY | keys)


def predict_reference_case(case, data):
    grid = {"n": int(np.sum(case["counts"])), "lambda": case["lam"], "gamma": case["gamma"]}
    return predict_study(data | {"shares": case["counts"]}, grid).squeeze()


@cache
def simulate_small_p():
    return compute_study_results(
        data=FIG2, grid=CELL | {"p": [32, 64], "seed": 600}, **THEORY_AND_ERROR_ONLY
    )


@pytest.mark.parametrize("case", REFERENCE["gaussian"])
def test_refine_gaussian_matches_reference_cases(case):
    prediction = predict_reference_case(case, case["data"] | {"model": "gaussian"})
    np.testing.assert_allclose(prediction.error_refined, case["error_refined"], rtol=0, atol=1e-5)
    np.testing.assert_allclose(
        prediction.error_spread_refined, case["error_spread_refined"], rtol=1e-4
    )


@pytest.mark.parametrize("case", REFERENCE["student"])
def test_refine_student_matches_reference_cases(case):
    prediction = predict_reference_case(case, case["data"] | {"model": "student", "df": case["df"]})
    np.testing.assert_allclose(prediction.error_refined, case["error_refined"], rtol=0, atol=1e-9)


def load_digit_classes(*digits):
    images, labels = load_digits(return_X_y=True)
    return [images[labels == digit] / 16 for digit in digits]


def predict_pool_error(case):
    data = {"model": "digits", "target": "3v8", "source": "9v1", "noise": case["noise_std"][0]}
    return predict_reference_case(case, data).error_refined.to_numpy()


@pytest.mark.parametrize("case", REFERENCE["pool"])
def test_refine_pool_matches_reference_cases(case):
    error, expected = predict_pool_error(case), np.array(case["error_refined"])
    np.testing.assert_allclose(error, case["error_simulated"], rtol=0, atol=1.6e-3)
    if case in BASIC_METHOD_BIASED_CASES:
        expected[0] = case["error_simulated"][0]
        assert abs(error[0] - expected[0]) < 4e-4
    np.testing.assert_allclose(error, expected, rtol=0, atol=1e-3)


@pytest.mark.long
@pytest.mark.parametrize("case", BASIC_METHOD_BIASED_CASES)
def test_refine_pool_matches_simulation_where_basic_method_is_biased(case):
    rows = load_digit_classes(3, 8, 9, 1)
    noise = np.square(case["noise_std"])
    counts = np.array(case["counts"])
    pair, threshold = (case["lam"], case["gamma"]), np.array(case["threshold"])
    basic_error = compute_gaussian_cavity_error(rows, noise, counts, *pair, threshold)
    np.testing.assert_allclose(basic_error, case["error_refined"], rtol=0, atol=1e-9)
    errors = simulate_pool_errors(rows, noise[0], counts, *pair, threshold[0], draw_count=20_000)
    assert basic_error[0] - errors.mean() > 5 * sem(errors)
    assert abs(predict_pool_error(case)[0] - errors.mean()) < 3 * sem(errors)


def test_refine_pool_predicts_small_task_with_opposed_source():
    data = {"model": "digits", "target": "3v8", "source": "8v3", "noise": 0.5}
    grid = {"n": 210, "lambda": [3, 10], "gamma": 10}
    prediction = predict_study(data | {"shares": [[1, 1], [6, 6]]}, grid).squeeze()
    simulated = [0.4364, 0.6607]  # over 10,000 seeds, to 0.0005
    np.testing.assert_allclose(prediction.error_refined.sel(task=0), simulated, rtol=0, atol=0.003)
    pool = load_digit_classes(3, 8, 8, 3), np.array([0.25, 0]), np.array([[15, 15], [90, 90]])
    basic_error = compute_gaussian_cavity_error(
        *pool, 10, 10, prediction.threshold_centred.sel(lam=10).to_numpy()
    )
    assert basic_error[0] - simulated[1] > 0.015


@settings(max_examples=20)
@given(
    seed=st.integers(0, 999),
    task_count=st.integers(1, 3),
    exponents=st.tuples(st.floats(-4, 4), st.floats(-6, 3)),
)
def test_refine_gaussian_agrees_across_covariance_algebras(seed, task_count, exponents):
    rng, p = np.random.default_rng(seed), 7
    counts, means = rng.integers(3, 30, (task_count, 2)), rng.normal(size=(2, task_count, 2, 3))
    variance, basis = rng.uniform(0.5, 2, (task_count, 2)), np.linalg.qr(rng.normal(size=(p, p)))[0]
    pairs = Hyperparameters.grid(10 ** exponents[0] * np.array([1, 3]), 10 ** exponents[1])
    for covariance in (
        Isotropic(variance),
        Commuting(spectrum := variance[..., None] * rng.uniform(0.2, 2, (task_count, 2, p)), basis),
    ):
        values = spectrum if isinstance(covariance, Commuting) else variance[..., None]
        dense = Population(p, means, Dense(basis * values[..., None, :] @ basis.T))
        threshold = theory.predict(dense, counts, pairs, centred_labels=True).midpoint
        actual, expected = (
            refined.refine_gaussian(population, counts, pairs, threshold)
            for population in (Population(p, means, covariance), dense)
        )
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-9)


@settings(max_examples=10)
@given(
    seed=st.integers(0, 999),
    task_count=st.integers(1, 3),
    p=st.sampled_from([3, 12]),
    exponents=st.tuples(st.floats(-1, 2), st.floats(-1, 1)),
)
def test_refine_pool_matches_literal_form(seed, task_count, p, exponents):
    rng, (lam, gamma) = np.random.default_rng(seed), 10.0 ** np.array(exponents)
    counts, noise = rng.integers(8, 16, (task_count, 2)), rng.choice([0, 0.5], task_count)
    rows = [rng.standard_t(4, (n + 20, p)) + rng.normal(size=p) / 2 for n in counts.flat]
    ids = [100 * group + np.arange(len(X)) for group, X in enumerate(rows)]
    for group in range(
        1, 2 * task_count, 2
    ):  # some samples are in two classes, of one task or of two
        other_group = rng.integers(group)
        rows[group][:5], ids[group][:5] = rows[other_group][-5:], ids[other_group][-5:]
    population = PoolSource(
        list(map(PoolClass, rows, ids, np.repeat(noise, 2), strict=True))
    ).compute_population()
    pool, pairs = refined.Pool(rows, ids, noise**2, counts), Hyperparameters.grid(lam, gamma)
    prediction = refined.refine_pool(population, pool, pairs, np.zeros((1, 1, task_count)))
    expected = compute_dense_cavity_error(
        rows, ids, noise**2, counts, lam, gamma, compute_mean_labels(counts)
    )
    np.testing.assert_allclose(prediction.error[0, 0], expected, rtol=0, atol=5e-4)
    with mock.patch.object(refined.pool, "_TOLERANCE", 1e-8):
        converged = refined.refine_pool(population, pool, pairs, np.zeros((1, 1, task_count)))
    np.testing.assert_allclose(converged.error[0, 0], expected, rtol=1e-6)


def test_correction_predicts_discrepancy_and_std_at_small_p():
    summary = summarise(simulate_small_p())
    assert summary.discrepancy_z.sel(p=32, task=1) > 10
    assert (abs(summary.discrepancy_refined) < 3 * summary.error_mcse).all()
    np.testing.assert_allclose(summary.error_spread_refined, summary.error_spread, rtol=0.1)


def test_correction_scales_as_inverse_p():
    prediction = predict_study(FIG2, CELL | {"p": [1e4, 1e5, 1e6], "gamma": [1e-3, 1, 1e4]})
    scaled = prediction.p * (prediction.error_refined - prediction.error_theory)
    assert abs(scaled).min() > 1e-3
    assert (abs(scaled / scaled.sel(p=1e6) - 1) < 20 / prediction.p).all()


def test_refine_student_predicts_heavy_tails_and_gaussian_limit():
    data, grid = FIG2 | {"model": "student"}, CELL | {"p": 64, "gamma": 1}
    summary = summarise(
        compute_study_results(
            data=data, grid=grid | {"df": 3, "seed": 200}, **THEORY_AND_ERROR_ONLY
        )
    )
    assert abs(summary.discrepancy).max() > 0.05
    assert abs(summary.discrepancy_refined).max() < 0.005
    light_tailed = predict_study(data, grid | {"df": [1e8, 1e300]})
    np.testing.assert_allclose(light_tailed.error_refined, light_tailed.error_theory, rtol=1e-6)


def measure_pool_discrepancy(X, task, label, grid, **data):
    """Return the largest |simulated - corrected error| for a pool with the given rows."""
    np.savez("pool.npz", X=X, task=task, label=label)
    results = compute_study_results(
        data={"model": "file", "path": "pool.npz"} | data,
        grid=WITHOUT_P_AND_BETA | grid,
        **THEORY_AND_ERROR_ONLY,
    )
    return abs(results.error.mean("seed") - results.error_refined).max(skipna=False)


def test_refine_pool_handles_rare_class_under_strong_regularisation():
    label = np.repeat([1, -1], [40, 400])
    X = np.random.default_rng(0).normal(size=(440, 5)) + label[:, None] / 2
    grid = {"n": 40, "lambda": 1, "gamma": [1e-8, 1e-4, 1], "seed": 200}
    assert measure_pool_discrepancy(X, 0 * label, label, grid) < 0.008


def test_refine_pool_handles_outliers_under_strong_regularisation():
    """Strong regularisation makes w proportional to the mean difference, so draws are cheap."""
    rng, counts = np.random.default_rng(0), [10, 30]
    rows = [rng.normal(size=(20, 3)) + np.array([1, 0, 0]), rng.normal(size=(200, 3))]
    rows[1][:2] = [[40, 10, 0], [25, -20, 5]]
    np.savez("pool.npz", X=np.vstack(rows), task=np.zeros(220), label=np.repeat([1, -1], [20, 200]))
    data = {"model": "file", "path": "pool.npz", "shares": [counts]}
    prediction = predict_study(data, {"n": 40, "lambda": 1, "gamma": 1e-8}).squeeze()
    is_drawn = [
        rng.random((8000, len(X))).argsort(axis=1) < n for X, n in zip(rows, counts, strict=True)
    ]
    first_mean, second_mean = (
        mask @ X / n for mask, X, n in zip(is_drawn, rows, counts, strict=True)
    )
    w = 15 * (first_mean - second_mean) / (3 / 2e-8)
    threshold = (
        np.vecdot(w, (first_mean + 3 * second_mean) / 4)[:, None]
        + prediction.threshold_centred.item()
    )
    error_sum = (w @ rows[0].T < threshold)[~is_drawn[0]].mean() + (w @ rows[1].T > threshold)[
        ~is_drawn[1]
    ].mean()
    assert abs(prediction.error_refined - error_sum / 2) < 0.005


def test_refine_pool_holds_out_shared_rows_from_all_tasks():
    X = np.tile(np.random.default_rng(0).normal(size=(160, 60)), (2, 1))
    task, label = np.repeat([0, 1], 160), np.tile([1, -1], 160)
    grid = {"n": 80, "lambda": 1000, "gamma": 1, "seed": 200}
    assert measure_pool_discrepancy(X, task, label, grid) < 0.02


@pytest.mark.parametrize(
    "data",
    [
        {"model": "gaussian", "p": 2, "beta": 0.5},
        {"model": "gaussian", "p": 6, "beta": 1, "mean_norm": 0, "variance": 1e12},
        {"model": "gaussian", "p": 3, "beta": 0, "mean_norm": 1e6, "toeplitz": [[0.5, 0.9]]},
        {"model": "student", "p": 6, "beta": 0.5, "df": 2.0001},
    ],
)
@pytest.mark.parametrize("threshold", ["midpoint", "zero"])
@pytest.mark.filterwarnings("error")
def test_corrected_error_is_probability_or_has_failure_reason(data, threshold):
    grid = {"n": [8, 12, 50], "lambda": [1e-6, 1, 1e6], "gamma": [1e-8, 1, 1e4]}
    prediction = predict_study(data, grid, threshold=threshold)
    valid = (prediction.error_refined >= 0) & (prediction.error_refined <= 1)
    assert valid.any()
    assert (valid == (prediction.refined_reason == 0)).all()
    assert (prediction.error_refined.isnull() == (prediction.refined_reason > 0)).all()


def test_summary_records_failed_expansion_and_keeps_allowance():
    grid = {"p": 2, "n": 8, "beta": 0.5, "lambda": 1, "gamma": 1e4}
    summary = summarise(
        compute_study_results(
            data={"model": "gaussian", "mean_norm": 0.5}, grid=grid, **THEORY_AND_ERROR_ONLY
        )
    )
    assert (summary.refined_reason == 1).all()
    assert summary.discrepancy_allowance.notnull().all()


def test_failed_pair_leaves_other_pairs_unchanged(monkeypatch):
    def refine_or_raise(
        population, counts, pairs, threshold, refine_gaussian=refined.refine_gaussian
    ):
        if 1 in pairs.lam:
            raise NumericalError("too hard")
        return refine_gaussian(population, counts, pairs, threshold)

    grid = CELL | {"p": 32, "lambda": [0.1, 1, 10]}
    expected = predict_study(FIG2, grid).error_refined
    monkeypatch.setattr(refined, "refine_gaussian", refine_or_raise)
    prediction = predict_study(FIG2, grid)
    np.testing.assert_allclose(prediction.error_refined, expected.where(expected.lam != 1))
    assert (prediction.refined_reason.sel(lam=1) == 2).all()


def test_refined_option_defaults_to_cheap_settings():
    data, grid = {"model": "gaussian"}, {"p": 20, "n_per_task": 40, "lambda": 1, "gamma": 1}
    grid |= {"beta": 0.5, "tasks": [2, 9]}
    auto, forced = predict_study(data, grid), predict_study(data, grid, refined="true")
    np.testing.assert_array_equal(
        auto.error_refined.sel(tasks=2), forced.error_refined.sel(tasks=2)
    )
    assert auto.error_refined.sel(tasks=9).isnull().all()
    assert forced.error_refined.sel(tasks=9).notnull().all()
    assert "error_refined" not in predict_study(data, grid | {"tasks": 9})
    assert "error_refined" not in predict_study(data, grid, refined=False)
    assert "error_refined" not in predict_study({"model": "sphere"}, grid)
    forced_key, auto_key = (
        FiniteSizeCorrection.of(load_study(write_study_file(refined=option)).file).key
        for option in (True, "auto")
    )
    assert forced_key != auto_key
    with pytest.raises(
        InputError, match="refined: no finite-size correction is known for the model 'sphere'"
    ):
        load_study(write_study_file(data={"model": "sphere"}, refined=True))
    with pytest.raises(InputError, match=r"refined.*use true, false or auto"):
        load_study(write_study_file(refined="sometimes"))


def test_derived_allowance_accepts_theory_and_rejects_small_offset():
    results = simulate_small_p()
    assert (summarise(results).verdict.sel(p=32) == AgreementVerdict.FINITE_SIZE_BIAS).all()
    wrong = results.assign(error_theory=results.error_theory - 0.002)
    assert (summarise(wrong).verdict.sel(task=0) == AgreementVerdict.THEORY_FAILS).all()
    heuristic_summary = summarise(wrong.drop_vars(list(FiniteSizeCorrection.variables)))
    assert (heuristic_summary.verdict.sel(task=0) == AgreementVerdict.FINITE_SIZE_BIAS).all()


def test_plots_draw_corrected_error_and_std():
    summary = summarise(simulate_small_p())

    def has_line(ax, values):
        lines = (line.get_ydata() for line in ax.lines)
        return any(np.shape(y) == (2,) and np.allclose(y, values.squeeze(), atol=0) for y in lines)

    task = summary.sel(task=1)
    assert has_line(report.plot_error(summary).axes[1], task.error_refined)
    left, right = report.plot_convergence(summary).axes
    assert has_line(left, task.error_refined - task.error_theory)
    assert has_line(right, task.error_spread_refined)


@pytest.mark.parametrize("model", ["gaussian", "student"])
def test_correction_agrees_for_user_moments_and_built_in_model(model):
    Path("given.py").write_text(
        "import numpy as np\n"
        "def moments():\n"
        "    mean, spectrum = np.repeat([2**0.5, 0], [2, 10]), 1 / np.arange(1, 13)\n"
        "    return [[mean, -mean]], [[np.diag(spectrum / spectrum.mean())] * 2]\n"
    )
    grid = {"n": 60, "lambda": 1, "gamma": 1}
    given = predict_study({"model": model, "moments": "given:moments"}, grid)
    built_in = predict_study({"model": model, "p": 12, "tasks": 1, "decay": 1}, grid)
    np.testing.assert_allclose(given.error_refined, built_in.error_refined, equal_nan=False)


def test_correction_is_nan_for_unsupported_scenario():
    scenarios = {name: {"model": name} for name in ("gaussian", "sphere", "student")}
    grid = CELL | {"p": 32, "gamma": 1, "scenario": scenarios, "seed": 4}
    summary = summarise(
        compute_study_results(data={"shares": FIG2["shares"]}, grid=grid, **THEORY_AND_ERROR_ONLY)
    )
    assert summary.error_refined.sel(scenario="sphere").isnull().all()


def test_plan_estimates_seed_count_for_precision(capsys):
    stopping_rule = {"precision": 1e-3, "most": 5000}
    show_plan(
        write_study_file(
            data=FIG2, grid=CELL | {"p": [32, 64], "seed": stopping_rule}, **THEORY_AND_ERROR_ONLY
        ),
        cores=1,
    )
    counts = re.search(r"2 of 2 settings imply (\d+) to (\d+)", capsys.readouterr().out).groups()
    measured = (
        simulate_small_p().error.std("seed").max("task").squeeze() / stopping_rule["precision"]
    ) ** 2
    np.testing.assert_allclose(np.array(counts, int), measured[::-1], rtol=0.25)
