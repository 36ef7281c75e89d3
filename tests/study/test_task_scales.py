"""The keys `lambda_scale_i` and `gamma_scale_i`."""

import numpy as np
import pytest

import mtlsim
from mtlsim.core.errors import InputError
from mtlsim.engine.computation import create_trial, load_context
from mtlsim.study import load_study
from tests.support.studies import write_study_file

pytestmark = pytest.mark.usefixtures("working_directory")


def test_scales_change_key_but_not_draw_and_reach_pairs():
    (plain,) = load_study(write_study_file()).settings
    study = load_study(write_study_file(grid={"gamma_scale_1": [0.1, 1], "Lambda_Scale_0": [1, 4]}))
    assert len({setting.key for setting in study.settings}) == 4
    scaled, unscaled = study.settings[1:3]
    assert (unscaled.scales, unscaled.key) == (None, plain.key)
    scaled_trial, plain_trial = (
        create_trial(load_context(setting, (0.5,), False, ()), study.subgrid.pairs, 3)
        for setting in (scaled, plain)
    )
    np.testing.assert_array_equal(scaled_trial.sample.rows, plain_trial.sample.rows)
    scales = scaled_trial.replicate.get_trial(slice(1, 3)).pairs.scales
    assert (scales.lam.tolist(), scales.gamma.tolist()) == ([4, 1], [1, 0.1])
    assert plain_trial.pairs.scales is None


def test_scenario_scales_survive_resolved_mapping():
    study = load_study(write_study_file(grid={"scenario": {"a": {}, "b": {"gamma_scale_0": 0.5}}}))
    assert study.settings[1].scales.gamma.tolist() == [0.5, 1]
    reloaded = load_study(study.to_resolved_mapping())
    assert [s.key for s in reloaded.settings] == [s.key for s in study.settings]


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"gamma_scale_2": 1}, {}, "grid.gamma_scale_2: there is no task 2"),
        ({"tasks": [2, 3], "lambda_scale_3": 2}, {}, "grid.lambda_scale_3: there is no task 3"),
        ({"scenario": {"a": {"gamma_scale_5": 2}}}, {}, "scenario.a.gamma_scale_5: there is no"),
        ({"gamma_scale_0": 0}, {}, "grid.gamma_scale_0: 0 is not allowed"),
        ({"gamma": [[1, 2]]}, {}, "give gamma_scale_0, gamma_scale_1"),
        ({"gamma": None, "gamma_0": 1}, {}, "give gamma_scale_0, gamma_scale_1"),
        ({"lambda_scale": [1, 2]}, {}, "give lambda_scale_0, lambda_scale_1"),
        ({}, {"data": {"model": "gaussian", "gamma_scale_1": 2}}, "Move it under grid"),
        ({"gamma_scale_0": 2}, {"sampler": "implicit"}, "gamma_scale_i other than 1"),
    ],
)
def test_invalid_scale_is_rejected(grid, options, message):
    with pytest.raises(InputError, match=message):
        load_study(write_study_file(grid=grid, **options))


def test_optimum_searches_over_scale_axis():
    data = {"model": "gaussian", "beta": 0.9, "label_noise": [0.35, 0]}
    grid = {"p": [20, 30], "n": 200, "lambda": 10, "gamma": 1, "gamma_scale_0": [0.01, 10]}
    result = mtlsim.optimum({"data": data, "grid": grid}).sel(task=1, p=30).squeeze()
    assert "gamma_scale_0" not in result.coords
    fine_grid = grid | {"p": 30, "gamma_scale_0": {"logspace": [-2, 1, 40]}}
    curve = mtlsim.predict({"data": data, "grid": fine_grid}).error_theory.sel(task=1).squeeze()
    assert 0 <= curve.min() - result.error_theory < 1e-4
    assert 0.01 < result.gamma_scale_0_optimal < 1
    assert result.gamma_scale_0_optimal == pytest.approx(curve.idxmin().item(), rel=0.1)
