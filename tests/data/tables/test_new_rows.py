"""New rows, through `mtlsim predict`."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mtlsim import MultiTaskLSSVM
from mtlsim.core.errors import InputError
from tests.support.tables import (
    LABEL_OPTIONS,
    make_visits,
    make_wide_table,
    melt_labels,
    run_predict,
    run_tune,
)

pytestmark = pytest.mark.usefixtures("working_directory")


def test_saved_model_encodes_new_categories_as_in_training():
    frame = make_visits(40, 1).drop(columns="subject")
    frame["region"] = np.resize(["urban", "coastal", "rural"], 40)
    run_tune(frame, "--categorical-column region --save model.npz")
    X = pd.get_dummies(frame.drop(columns=["task", "label"]))
    expected = MultiTaskLSSVM().fit(X, frame.label, frame.task).decision_function(X, frame.task)
    new_rows = frame[:3].assign(region=["URBAN", "alpine", "rural"])
    with pytest.raises(InputError, match=r"line 3, column 'region' contains 'alpine'.*'coastal'"):
        run_predict(new_rows)
    scores = run_predict(new_rows, "--unseen-category drop").score
    np.testing.assert_allclose(scores, [expected[0], np.nan, expected[2]], atol=1e-9)


def test_format_2_model_predicts_stored_values():
    stored_directory = Path(__file__).parents[2] / "stored"
    shutil.copy(stored_directory / "model-2.npz", "model.npz")
    expected = pd.read_csv(stored_directory / "model-2.csv")
    actual = run_predict(expected[["task", "x0", "x1", "x2"]])
    pd.testing.assert_frame_equal(actual, expected[actual.columns], rtol=1e-12)


def test_predict_keeps_blank_rows_aligned():
    frame = melt_labels(make_wide_table())
    run_tune(frame, "--save model.npz")
    new_rows = frame[:3].assign(note=["two\nlines", "x", "y"])
    expected = run_predict(new_rows).reindex([-1, 0, -1, -1, 1, 2]).reset_index(drop=True)
    for name in ("new.csv", "new.xlsx"):
        actual = run_predict(new_rows.reindex([-1, 0, -1, -1, 1, 2, -1]), name=name)
        pd.testing.assert_frame_equal(actual, expected)


def test_predict_keeps_spelling_of_each_label_column():
    wide_frame = make_wide_table()
    run_tune(wide_frame, f"{LABEL_OPTIONS} --save model.npz")
    expected = run_predict(wide_frame)
    expected["fever_label"] = np.where(expected.fever_label, "yes", "no")
    wide_frame["fever"] = np.where(wide_frame.fever, "yes", "no")
    run_tune(wide_frame, f"{LABEL_OPTIONS} --task cough --task fever --save model.npz")
    pd.testing.assert_frame_equal(run_predict(wide_frame), expected, check_like=True)
