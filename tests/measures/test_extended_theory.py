"""The theory's measures with several classes, label noise, test shift and per-task scales."""

import pytest

from mtlsim.core.errors import InputError
from mtlsim.study import load_study
from tests.support.studies import compute_study_results, write_study_file

pytestmark = pytest.mark.usefixtures("working_directory")
GRID = {"p": 64, "n": 400, "beta": 0.8, "lambda": 1, "gamma": 1, "seed": 20}


def test_scales_disable_the_binary_correction_only_where_they_are_not_1():
    grid = GRID | {"gamma_scale_0": [0.1, 1], "lambda_scale_1": 1}
    results = compute_study_results(data={"model": "gaussian"}, grid=grid, optimal_labels=True)
    assert results.error_refined.sel(gamma_scale_0=0.1).isnull().all()
    assert results.error_refined.sel(gamma_scale_0=1).notnull().all()
    for name in ("error", "error_matched", "error_optimal"):
        assert abs(results[name].mean("seed") - results[f"{name}_theory"]).max() < 0.01
    with pytest.raises(InputError, match=r"refined: .* grid\.gamma_scale_i"):
        load_study(write_study_file(data={"model": "gaussian"}, grid=grid, refined=True))


@pytest.mark.parametrize("threshold", ["midpoint", "zero"])
@pytest.mark.parametrize("class_count", [2, 4])
def test_theory_predicts_a_study_with_noise_shift_and_scales(class_count, threshold):
    data = {"model": "gaussian", "classes": class_count, "mean_norm": 2.5, "test": {"mean_norm": 2}}
    data |= {"label_noise": [0.2, 0.1], "shares": [list(range(2, 2 + class_count))] * 2}
    grid = GRID | {"gamma_scale_0": 0.5, "lambda_scale_1": 3}
    results = compute_study_results(data=data, grid=grid, threshold=threshold)
    for name in ("error", "error_matched", "error_alone"):
        assert abs(results[name].mean("seed") - results[f"{name}_theory"]).max() < 0.02
    assert "error_refined" not in results
    assert ("error_bayes" in results) == (class_count == 2)
    assert (
        ("class_error_theory" in results)
        == ("label" in results.threshold.dims)
        == (class_count > 2)
    )


@pytest.mark.parametrize("option", ["refined", "optimal_labels"])
@pytest.mark.parametrize(
    ("key", "value", "reason"),
    [
        ("label_noise", 0.1, "label_noise"),
        ("test", {"mean_norm": 0.7}, "test"),
        ("classes", 3, "multiclass"),
    ],
)
def test_options_are_refused_where_their_theory_does_not_apply(option, key, value, reason):
    data = {"model": "gaussian", key: value}
    with pytest.raises(InputError, match=f"{option}: .*{reason}"):
        load_study(write_study_file(data=data, grid=GRID, **{option: True}))
