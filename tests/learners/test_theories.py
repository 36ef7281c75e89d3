"""A learner's `setting`, theory and bounds, metrics of weights, and studies without the LS-SVM."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

import mtlsim
from mtlsim.bounds import five_bounds
from mtlsim.core.errors import InputError, MtlsimError, NumericalError
from mtlsim.statistics.agreement import AgreementVerdict
from mtlsim.study import load_study
from tests.integration.test_regression_studies import compute_first_seed
from tests.support.studies import run_in_process

pytestmark = pytest.mark.usefixtures("working_directory", "isolated_imports")
GRID = {"p": 32, "n_0": 64, "n_1": 32, "beta": [0, 0.6], "seed": 40}
LSSVM_AXES = {"lambda": 1, "gamma": 1}


def make_study(learner, grid=None, data=None, **options):
    data = {"model": "gaussian", "mean_norm": 1.5} | (data or {})
    study = {"name": "s", "data": data, "grid": GRID | (grid or {}), "learners": {"mine": learner}}
    return study | options


def fit_centroids(X, y, task, rng, scale=1.0):
    weights = [y[task == i] @ X[task == i] for i in range(task.max() + 1)]
    return scale * np.array(weights), np.zeros(len(weights))


def predict_centroid_error(setting, scale=1.0):
    signal = setting.mean_norm**2
    return ndtr(-signal / np.sqrt(signal + setting.p / setting.counts.sum(axis=1)))


def predict_too_low(setting, scale=1.0):
    return predict_centroid_error(setting) / 2


def fit_bayes_classifier(X, y, task, rng, setting):
    differences = setting.means[:, 0] - setting.means[:, 1]
    weights = np.linalg.solve(setting.covariances[:, 0], differences[..., None])[..., 0]
    return weights, np.zeros(setting.tasks)


def fit_true_coefficients(X, y, task, rng, setting):
    return setting.coef, np.full(setting.tasks, setting.beta * setting.noise_std[1])


def cosine(weights, true_weights):
    return weights @ true_weights / np.linalg.norm(weights) / np.linalg.norm(true_weights)


def norm(weights):
    return np.linalg.norm(weights)


@pytest.mark.parametrize("toeplitz", [0, 0.5, [[0.5, 0.5], [-0.3, -0.3]]])
def test_oracle_reaches_bayes_error(toeplitz):
    study = make_study(fit_bayes_classifier, data={"toeplitz": toeplitz}, metrics=[cosine])
    values = compute_first_seed(study)
    np.testing.assert_allclose(
        values["learners/mine.zarr", "error"], values["results.zarr", "error_bayes"]
    )
    np.testing.assert_allclose(values["learners/mine.zarr", "cosine"], 1)


def test_setting_has_coefficients_of_seed_and_keys_of_cell():
    data = {"model": "regression", "coefficients": "random", "noise_std": [1, 2]}
    study = make_study(fit_true_coefficients) | {"data": data}
    errors = compute_first_seed(study)["learners/mine.zarr", "error"]
    np.testing.assert_allclose(errors, [[1, 4], [1 + 1.2**2, 4 + 1.2**2]])


def test_weight_metric_and_learner_bounds_equal_direct_calls():
    study = make_study(fit_centroids, LSSVM_AXES, metrics=[norm], bounds={"learners": True})
    values, cell = compute_first_seed(study), mtlsim.replay(study, beta=0.6, seed=0)
    weights, intercepts = fit_centroids(cell.X, cell.y, cell.task, None)
    np.testing.assert_allclose(
        values["results.zarr", "norm"][0, 1], np.linalg.norm(cell.weights, axis=1)
    )
    np.testing.assert_allclose(
        values["learners/mine.zarr", "norm"][1], np.linalg.norm(weights, axis=1)
    )
    bounds = five_bounds(cell.X, cell.y, cell.task, weights, intercepts)
    expected = [bound.value for bound in bounds.values()]
    np.testing.assert_allclose(values["learners/mine.zarr", "bound_value"][1, :3], expected)
    assert values["learners/mine.zarr", "bounded_error"][1] == pytest.approx(
        values["learners/mine.zarr", "error"][1].mean()
    )


def predict_badly(setting, scale=1.0):
    if scale == 0:
        raise NumericalError("the iteration did not converge")
    return {1: 0.1, 2: [0.1, 1.5], 3: [0.1, -1]}[scale] if scale < 4 else setting.coef


@pytest.mark.parametrize(
    ("scale", "message"),
    [
        (1, r"mine.theory: .* returned 0.1. Return shape \(2,\)"),
        (2, "returned 1.5 for task 1. Return an error rate from 0 to 1"),
        (3, "returned -1 for task 1"),
        (4, "setting.coef is unknown for this data"),
    ],
)
def test_invalid_prediction_is_refused(scale, message):
    study = make_study({"use": fit_centroids, "theory": predict_badly, "with": {"scale": scale}})
    with pytest.raises(MtlsimError, match=message):
        compute_first_seed(study)


def test_theory_that_does_not_converge_is_nan_with_reason():
    study = make_study({"use": fit_centroids, "theory": predict_badly, "with": {"scale": 0}})
    with pytest.warns(UserWarning, match="'mine' is NaN: the iteration did not converge"):
        assert np.isnan(compute_first_seed(study)["learners/mine.zarr", "error_theory"]).all()


@pytest.mark.parametrize(
    ("study", "message"),
    [
        (make_study({"use": fit_centroids, "theory": norm, "with": {"scale": 1}}), "mine.theory: "),
        (make_study(fit_centroids, alone=True), "alone: true applies to the LS-SVM"),
        (make_study(fit_centroids, bounds=True), r"use bounds: \{learners: true\}"),
        (make_study(fit_centroids, {"lambda": 1}), "grid.gamma is missing"),
        (make_study(fit_centroids, {"seed": 0}), "nothing to predict"),
        (make_study(fit_centroids, data={"model": "student"}, metrics=[cosine]), "true weights"),
        (make_study("multitask_svm") | {"data": {"model": "regression"}}, "needs a binary target"),
    ],
)
def test_load_rejects_invalid_learner_study(study, message):
    with pytest.raises(InputError, match=message):
        load_study(study)


@pytest.mark.long
@pytest.mark.parametrize("axes", [{}, LSSVM_AXES])
def test_learner_theories_get_verdicts_and_table_rows(axes):
    study = make_study(None, axes, bounds={"learners": True})
    study["learners"] = {
        "right": {
            "use": fit_centroids,
            "theory": predict_centroid_error,
            "grid": {"scale": [1, 2]},
        },
        "wrong": {"use": fit_centroids, "theory": predict_too_low},
        "logistic": {"use": "multitask_logistic", "with": {"lam": 1, "gamma": 1}},
        "oracle": fit_bayes_classifier,
    }
    run_in_process(study, report=True)
    summaries = {name: mtlsim.open_summary("s", learner=name) for name in study["learners"]}
    assert (summaries["wrong"].verdict == AgreementVerdict.THEORY_FAILS).all()
    for name in ("right", "logistic"):
        assert (summaries[name].verdict != AgreementVerdict.THEORY_FAILS).all()
    lssvm = ["lssvm"] if axes else []
    discrepancy = pd.read_csv("results/s/discrepancy.csv")
    assert discrepancy.learner.unique().tolist() == [*lssvm, "right", "wrong", "logistic"]
    rows = discrepancy.query("learner == 'right' and scale == 2 and beta == 0.6")
    expected = summaries["right"].discrepancy.sel(scale=2, beta=0.6).squeeze()
    np.testing.assert_allclose(rows.discrepancy, expected)
    tightness = pd.read_csv("results/s/tightness.csv")
    assert tightness.learner.unique().tolist() == [*lssvm, *study["learners"]]
    assert (tightness.tightness > 1).all()
    assert Path("results/s/figures/theories.pdf").exists()
    comparison = mtlsim.open_comparison("s")
    assert comparison.learner.values[comparison.oracle == 1].tolist() == ["oracle"]
    assert (mtlsim.replay("s", beta=0, seed=1).weights is None) == (not axes)


THEORY_MODULE = """
import numpy as np
def predict(setting, scale=1):
    return np.full(setting.tasks, float(open("value.txt").read()) * {factor})
"""


@pytest.mark.long
def test_editing_theory_or_its_input_recomputes_only_theory(computed_units):
    study = make_study({"use": "own_ridge", "theory": "my_theory:predict"}, {"seed": 2})
    for factor, value in ((1, 0.1), (1, 0.25), (0.5, 0.25)):
        Path("my_theory.py").write_text(THEORY_MODULE.format(factor=factor))
        Path("value.txt").write_text(str(value))
        computed_units.clear()
        run_in_process(study)
        assert (mtlsim.open_results("s", learner="mine").error_theory == factor * value).all()
        assert any(unit.seeded for unit in computed_units) == (value == 0.1)


@pytest.mark.long
def test_precision_applies_without_lssvm():
    run_in_process(make_study(fit_centroids, {"seed": {"precision": 0.001, "most": 2000}}))
    comparison = mtlsim.open_comparison("s")
    assert 0.0008 < comparison.error_mcse.max() <= 0.001
