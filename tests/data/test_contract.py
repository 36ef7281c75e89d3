"""The contract that every data model with classes satisfies."""

import pickle

import cloudpickle
import numpy as np
import pandas as pd
import pytest

from mtlsim import lssvm, replay
from mtlsim.core.errors import InputError
from mtlsim.data import MODELS
from mtlsim.problem import Hyperparameters
from mtlsim.study import load_study
from tests.support.data_models import (
    NO_GEOMETRY_AXES,
    write_idx,
    write_two_task_csv,
    write_user_model,
)
from tests.support.studies import compute_study_results, write_study_file

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.fixture(params=[*(name for name in MODELS if name != "regression"), "custom"])
def study_keys(request, working_directory):
    """The `data` and `grid` sections of a study, for each data model."""
    name = request.param
    covariance_keys = {"variance": [[1, 2], [0.5, 1]], "toeplitz": [[0.5, 0], [-0.3, 0.2]]}
    if name in ("gaussian", "sphere", "student", "network"):
        return {"data": {"model": name, **covariance_keys}, "grid": {"p": 6, "beta": 0.6}}
    if name == "file":
        write_two_task_csv()
        return {"data": {"model": name, "path": "data.csv"}, "grid": NO_GEOMETRY_AXES}
    if name == "custom":
        return {
            "data": {"model": write_user_model(working_directory), "shift": 0.8},
            "grid": NO_GEOMETRY_AXES,
        }
    if name == "digits":
        return {"data": {"model": name, "source": "1v7", "noise": 0.3}, "grid": NO_GEOMETRY_AXES}
    digits = np.arange(4000) % 10
    write_idx(
        working_directory / "idx",
        np.random.default_rng(0).integers(0, 200, (4000, 3, 3)) + 6 * digits[:, None, None],
        digits,
    )
    return {
        "data": {"model": name, "source": "1v7", "noise": 0.3, "path": "idx"},
        "grid": NO_GEOMETRY_AXES,
    }


def test_source_is_reproducible_and_matches_its_moments(study_keys):
    study = load_study(write_study_file(**study_keys))
    (setting,) = study.settings
    source = setting.model.build_source(study.subgrid.variant_values)
    counts, p = setting.counts, setting.dimensions.p
    split = source.draw_split(3, counts)
    X = split.sample.build_feature_matrix()
    assert X.shape == (60, p)
    unpickled = pickle.loads(cloudpickle.dumps(source))
    np.testing.assert_array_equal(unpickled.draw_split(3, counts).sample.build_feature_matrix(), X)
    assert len(np.unique(X, axis=0)) == len(X)
    assert not np.array_equal(source.draw_split(4, counts).sample.build_feature_matrix(), X)

    fits = lssvm.fit(split.sample, Hyperparameters.grid(1, 1))
    scores, population = split.evaluator(fits), source.compute_population()
    for task, label in np.ndindex(2, 2):
        rows = np.vstack(list(source.iter_class_rows(0, task, label, 40_000)))
        score = rows @ fits.weights[0, 0, task] + fits.intercepts[0, 0, task]
        cell, tolerance = (0, 0, task, label), 4 / np.sqrt(min(len(rows), 2000))
        assert scores.mean[cell] == pytest.approx(score.mean(), abs=tolerance * score.std())
        assert scores.std[cell] == pytest.approx(score.std(), rel=tolerance)
        assert scores.error[cell] == pytest.approx(
            np.mean((1 - 2 * label) * score < 0), abs=tolerance / 3
        )
        assert fits.score_class_means(population.means)[cell] == pytest.approx(
            score.mean(), abs=tolerance * score.std()
        )
        assert fits.compute_score_variances(population.covariance)[cell] == pytest.approx(
            score.var(), rel=2 * tolerance
        )


def test_model_supports_theory_bounds_and_replay(study_keys):
    results = compute_study_results(**study_keys)
    if study_keys["data"]["model"] in ("student", "file", "digits", "mnist"):
        # Their refined theory predicts the mean error, but not its standard deviation.
        assert results.error_spread_refined.isnull().all()
        results = results.drop_vars("error_spread_refined")
    assert all(np.isfinite(values).all() for values in results.data_vars.values())
    assert (results.bound_value > results.bounded_error).all()
    assert abs(results.error.mean("seed") - results.error_theory).max() < 0.09
    assert results.attrs["moments"] in ("exact", "a large sample", "the whole pool")
    cell = {"lam": 1, "gamma": 0.01, "seed": 2}
    np.testing.assert_allclose(
        replay("small.yaml", **cell).error, results.error.sel(cell).squeeze(), atol=1e-9
    )


def test_test_rows_exclude_training_rows_of_all_tasks():
    frame = write_two_task_csv(row_count=240)
    shared = frame[frame.task == "left"].head(50)
    pd.concat([frame, shared.assign(task="right"), shared]).to_csv("data.csv", index=False)
    for data in (
        {"model": "file", "path": "data.csv"},
        {"model": "digits", "source": "4v7", "noise": 0},
    ):
        (setting,) = load_study(write_study_file(data=data, grid=NO_GEOMETRY_AXES)).settings
        split = setting.model.build_source(()).draw_split(0, setting.counts)
        training_rows = {row.tobytes() for row in split.sample.rows}
        assert len(training_rows) == 60
        for test_class in split.evaluator.args[0]:
            assert {row.tobytes() for row in test_class.rows[test_class.selection]} == {
                row.tobytes() for row in test_class.rows
            } - training_rows


def test_load_study_rejects_n_above_pool_size():
    write_two_task_csv(row_count=50)
    with pytest.raises(InputError, match=r"data.csv: task 'left' has \d+ distinct rows .* Lower n"):
        load_study(
            write_study_file(data={"model": "file", "path": "data.csv"}, grid=NO_GEOMETRY_AXES)
        )
    with pytest.raises(InputError, match="trains on 7000 images of digit 1, but there are 6742"):
        load_study(
            write_study_file(
                data={"model": "mnist", "source": "1v7"}, grid=NO_GEOMETRY_AXES | {"n": 14_000}
            )
        )
