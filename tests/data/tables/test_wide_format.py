"""Tables with one label column per task."""

import numpy as np
import pytest
from pydantic import ValidationError

from mtlsim.core.errors import InputError
from mtlsim.data.file import File
from tests.support.tables import (
    LABEL_OPTIONS,
    make_wide_table,
    melt_labels,
    read_frame,
    run_predict,
    run_tune,
)

pytestmark = pytest.mark.usefixtures("working_directory")


def test_label_columns_equal_long_table():
    wide_frame = make_wide_table()
    wide_frame["cough"] = wide_frame.cough.where(
        wide_frame.index % 5 > 0
    )  # saved as 1.0, beside fever's 1
    long_frame = melt_labels(wide_frame).astype({"label": int})
    expected = run_tune(long_frame, "--save model.npz")["tasks"]
    scores = run_predict(long_frame).score
    report = run_tune(wide_frame, f"{LABEL_OPTIONS} --save model.npz")
    assert report["tasks"] == expected
    assert [task["samples"] for task in expected] == [40, 32]
    assert (report["copied_rows"], report["dropped_rows"]) == (0, 0)
    for name in ("new.csv", "new.xlsx", "new.parquet", "new.npz"):
        output = run_predict(wide_frame[["x2", "x0", "x1"]], name=name)
        assert output.columns[:4].tolist() == [
            *("fever_label", "fever_score", "fever_probability", "cough_label")
        ]
        np.testing.assert_allclose(output.fever_score, scores[:40])
        np.testing.assert_allclose(output.cough_score[wide_frame.cough.notna()], scores[40:])
    np.testing.assert_allclose(run_predict(long_frame, "--task-column task").score, scores)


def test_label_columns_share_sample_ids_with_coarse_features():
    wide_frame = make_wide_table()
    wide_frame[["x0", "x1", "x2"]] = wide_frame[["x0", "x1", "x2"]] > 0
    wide_frame["cough"] = np.where(wide_frame.cough, "yes", "no")
    table = read_frame(wide_frame, label_columns=("fever", "cough"))
    assert table.sample_ids.tolist() == [*range(40)] * 2
    assert (table.y > 0).tolist() == [*(wide_frame.fever == 1), *(wide_frame.cough == "yes")]


def test_label_columns_errors_name_column():
    wide_frame, options = make_wide_table(), {"label_columns": ("fever", "cough")}
    with pytest.raises(InputError, match="column 'cough' has no labels"):
        read_frame(wide_frame.assign(cough=None), **options)
    with pytest.raises(InputError, match="first at line 5, column 'cough'"):
        read_frame(
            wide_frame.assign(cough=wide_frame.cough.where(wide_frame.index != 3, 2)), **options
        )
    with pytest.raises(ValidationError, match="remove task_column and label_column"):
        File(model="file", path="data.csv", task_column="site", **options)
    with pytest.raises(InputError, match="--task-column site cannot be combined"):
        run_tune(wide_frame, f"{LABEL_OPTIONS} --task-column site")
