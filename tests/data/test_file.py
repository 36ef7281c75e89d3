"""The `file` model in a study."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.io import loadmat

from mtlsim import replay, summarise
from mtlsim.core.errors import InputError
from mtlsim.data.file import File
from mtlsim.study import load_study
from tests.support.data_models import NO_GEOMETRY_AXES, write_two_task_csv
from tests.support.studies import (
    assert_xarray_close,
    compute_study_results,
    run_in_process,
    write_study_file,
)
from tests.support.tables import MIXED_FRAME, write_frame

pytestmark = pytest.mark.usefixtures("working_directory")


def test_rows_equal_by_chance_are_separate_samples():
    rng, y = np.random.default_rng(0), np.resize([0, 1], 2000)
    answers = rng.random((2000, 3)) < 0.3 + 0.4 * y[:, None]
    pd.DataFrame(answers * 1).assign(task="only", label=y).to_csv("data.csv", index=False)
    results = compute_study_results(
        data={"model": "file", "path": "data.csv"}, grid=NO_GEOMETRY_AXES | {"n": 400}
    )
    assert results.attrs["copied_rows"] == "0"
    majority_vote = np.mean((answers.sum(axis=1) >= 2) != y)
    np.testing.assert_allclose(results.error, majority_vote, atol=0.015)


def test_frequent_row_stays_in_test_set():
    frame = write_two_task_csv(row_count=2000)
    frame.loc[:799, list("abcde")] = 0
    frame.to_csv("data.csv", index=False)
    results = compute_study_results(
        data={"model": "file", "path": "data.csv"}, grid=NO_GEOMETRY_AXES
    )
    assert results.error.min() > 0.2


def test_single_task_baseline_tolerates_high_variance_feature():
    frame = write_two_task_csv()
    frame.assign(f=np.random.default_rng(1).normal(size=len(frame)) * 3e4).to_csv(
        "data.csv", index=False
    )
    data = {"model": "file", "path": "data.csv", "tasks": ["left"]}
    summary = summarise(compute_study_results(data=data, grid=NO_GEOMETRY_AXES))
    assert summary.gain_theory.max() < 0.002
    assert summary.error_alone_mean < 0.13


def test_optimal_labels_are_rejected_for_small_pool():
    write_two_task_csv(row_count=300)
    with pytest.raises(InputError, match="has 150 samples, and at least 200 are needed"):
        load_study(
            write_study_file(
                data={"model": "file", "path": "data.csv"},
                grid=NO_GEOMETRY_AXES,
                optimal_labels=True,
            )
        )


def test_setting_key_depends_on_content_and_not_path(computed_units):
    frame, data = (
        write_two_task_csv(),
        {"model": "file", "path": "data.csv", "tasks": ["right", "left"]},
    )
    results = run_in_process(write_study_file(data=data, grid=NO_GEOMETRY_AXES)).load()
    assert results.task_name.values.tolist() == ["right", "left"]
    assert results.attrs["positive_label"] == "yes"
    assert results.attrs["data_hash"].startswith("sha256:")
    assert "p" not in results.coords
    computed_units.clear()
    Path("data.csv").rename("moved.csv")
    assert_xarray_close(
        run_in_process(
            write_study_file(data=data | {"path": "moved.csv"}, grid=NO_GEOMETRY_AXES)
        ).load(),
        results,
    )
    assert not computed_units
    frame.assign(a=frame.a * 2).to_csv("moved.csv", index=False)
    with pytest.raises(InputError, match="data or the code has changed"):
        replay("small", lam=1, gamma=1, seed=0)
    assert not compute_study_results(
        data=data | {"path": "moved.csv"}, grid=NO_GEOMETRY_AXES
    ).error.equals(results.error)


def test_standardise_is_invariant_to_units():
    frame, data = write_two_task_csv(), {"model": "file", "path": "data.csv", "standardise": True}
    expected = compute_study_results(data=data, grid=NO_GEOMETRY_AXES)
    frame.assign(a=frame.a * 1e9 + 5e9, b=frame.b / 1e4).to_csv("data.csv", index=False)
    assert_xarray_close(compute_study_results(data=data, grid=NO_GEOMETRY_AXES), expected, 1e-8)


def test_identity_omits_unset_keys():
    path = write_frame(MIXED_FRAME[["task", "label", "grade"]])
    identity = File(model="file", path=path).get_identity()
    assert set(identity) == {
        *("model", "path", "task_column", "label_column", "tasks", "positive_label", "encoding"),
        *("feature_columns", "ignore_columns", "group_column", "missing_values", "sheet"),
        *("incomplete_rows", "standardise"),
    }
    encoded = File(model="file", path=path, categorical_columns=["grade"]).get_identity()
    assert encoded == identity | {"categorical_columns": ["grade"]}


@pytest.mark.long
def test_theory_matches_simulation_on_amazon_reviews(real_data):
    frames = []
    for name in ("books", "dvd"):
        content = loadmat(real_data / "amazon-review" / f"{name}_400.mat")
        frames.append(
            pd.DataFrame(content["fts"]).assign(task=name, label=content["labels"].ravel())
        )
    pd.concat(frames).to_csv("reviews.csv", index=False)
    data = {"model": "file", "path": "reviews.csv", "shares": [[8, 8], [1, 1]]}
    grid = NO_GEOMETRY_AXES | {"n": 900, "lambda": [0.01, 10], "gamma": 1}
    summary = (
        summarise(compute_study_results(data=data, grid=grid, alone=False)).sel(task=1).squeeze()
    )
    assert summary.lam_best == summary.lam_best_theory == 10
    assert abs(summary.discrepancy).max() < 0.05
