"""A user's table, through `mtlsim tune` and through a study."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pydantic import TypeAdapter
from sklearn.datasets import load_breast_cancer
from typer.testing import CliRunner

from mtlsim import MultiTaskLSSVM
from mtlsim.cli import app
from mtlsim.core.errors import InputError
from mtlsim.data.file import File
from mtlsim.study import load_study
from mtlsim.study.spec import Penalty
from tests.support.studies import compute_study_results, write_study_file
from tests.support.tables import make_wide_table, melt_labels, run_command, run_tune, write_frame

pytestmark = pytest.mark.usefixtures("working_directory")
SMALL_GRID = {"p": None, "beta": None, "n": 80, "lambda": 1, "gamma": 1, "seed": 10}


def make_frame(class_size=100, p=4, mean_shift=0.6):
    """Return a table of two tasks, with `class_size` rows in each class."""
    label = np.resize([1, -1], 4 * class_size)
    X = np.random.default_rng(0).normal(size=(4 * class_size, p)) + mean_shift * label[:, None]
    return (
        pd.DataFrame(X)
        .add_prefix("x")
        .assign(task=np.repeat(["a", "b"], 2 * class_size), label=label)
    )


def write_csv(frame):
    frame.to_csv("data.csv", index=False)
    return "data.csv"


def get_tune_output(*arguments):
    return CliRunner().invoke(app, ["tune", *arguments], catch_exceptions=False).stdout


def get_tune_report(*arguments):
    return json.loads(get_tune_output(*arguments, "--json"))


def get_predicted_errors(*arguments):
    return [task["predicted_error"] for task in get_tune_report(*arguments)["tasks"]]


def compute_file_results(path, **keys):
    return compute_study_results(
        data={"model": "file", "path": path, **keys}, grid=SMALL_GRID, bounds=False
    )


def load_file_study(path, **keys):
    return load_study(
        write_study_file(data={"model": "file", "path": path, **keys}, grid=SMALL_GRID)
    )


def test_tune_and_provenance_list_features():
    path = write_csv(make_frame(p=12))
    description = "12 columns: x0, x1, x2, x3, x4, x5, x6, x7 and 4 more"
    assert f"Features: {description}" in get_tune_output(path)
    assert File(model="file", path=path).get_provenance()["features"] == description
    report = get_tune_report(path, "--feature-column", "x3", "--feature-column", "x1")
    assert report["features"] == ["x3", "x1"]


def test_tune_result_is_independent_of_format():
    frame = make_frame(class_size=10).round(6).replace({"a": "caf\u00e9"})
    expected = get_tune_report(write_csv(frame))
    frame.to_csv("data.csv.gz")
    frame.to_csv("excel.csv", sep=";", decimal=",", encoding="cp1252")
    with pd.ExcelWriter("data.xlsx") as writer:
        frame[:5].to_excel(writer, sheet_name="Draft")
        frame.to_excel(writer, sheet_name="2026")
    assert get_tune_report("data.csv.gz") == expected
    assert get_tune_report("excel.csv", "--encoding", "cp1252") == expected
    assert get_tune_report("data.xlsx", "--sheet", "2026") == expected
    for keys in ({"path": "excel.csv", "encoding": "cp1252"}, {"path": "data.xlsx", "sheet": 2026}):
        np.testing.assert_array_equal(File(model="file", **keys).load_table().X, frame.iloc[:, :4])


def test_small_task_is_skipped_by_tune_and_rejected_by_study():
    frame = make_frame()
    expected = get_predicted_errors(write_csv(frame), "--standardise")
    path = write_csv(pd.concat([make_frame(mean_shift=9)[:1].assign(task="c"), frame]))
    assert get_predicted_errors(path, "--standardise") == expected
    assert get_tune_report(path)["left_out_tasks"] == ["c"]
    assert "Task 'c' has too few samples labelled '-1'" in get_tune_output(path)
    with pytest.raises(InputError, match="Task 'c' has too few"):
        get_tune_output(path, "--task", "a", "--task", "c")
    with pytest.raises(InputError, match="task 'c' has no row labelled '-1'"):
        load_file_study(path)


def test_declared_missing_value_code_gives_complete_row_result():
    frame = make_frame()
    expected, complete_results = (
        get_predicted_errors(write_csv(frame)),
        compute_file_results("data.csv"),
    )
    path = write_csv(pd.concat([frame, frame[:1].assign(x1=-9999)]))
    assert (
        get_predicted_errors(path, "--missing-value", "-9999", "--incomplete-rows", "drop")
        == expected
    )
    results = compute_file_results(path, missing_values=[-9999], incomplete_rows="drop")
    np.testing.assert_array_equal(results.error, complete_results.error)
    assert (results.attrs["dropped_rows"], complete_results.attrs["dropped_rows"]) == ("1", "0")


@pytest.mark.parametrize(
    ("extra", "option", "key"),
    [
        (np.resize(["f", "m", "m"], 400), "--ignore-column", "ignore_columns"),
        (np.resize([1, 2, np.nan], 400), "--incomplete-rows drop", "incomplete_rows: drop"),
        (np.resize([1, 2, -9999], 400), "--missing-value -9999", "missing_values: [-9999]"),
        (np.arange(400) % 200 // 2, "--feature-column", "feature_columns"),
        (1.7e9 + 3e7 * np.random.default_rng(1).random(400), "--standardise", "standardise: true"),
    ],
)
def test_error_uses_option_syntax_of_caller(extra, option, key):
    path = write_csv(make_frame().assign(extra=extra))
    for read_file, expected_text, unexpected_text in [
        (get_tune_output, option, key),
        (load_file_study, key, option),
    ]:
        with pytest.raises(InputError, match="column 'extra'") as error:
            read_file(path)
        assert expected_text in str(error.value)
        assert unexpected_text not in str(error.value)


def test_identity_depends_on_table_options():
    path = write_csv(make_frame().assign(person=np.arange(400) // 2))
    key_variants = [
        {},
        {"feature_columns": ["x0"]},
        {"group_column": "person"},
        {"missing_values": [5], "incomplete_rows": "drop"},
        {"missing_values": [6], "incomplete_rows": "drop"},
        {"encoding": "cp1252"},
    ]
    base_keys = {"model": "file", "path": path, "ignore_columns": ["person"]}
    identities = {json.dumps(File(**base_keys, **keys).get_identity()) for keys in key_variants}
    assert len(identities) == len(key_variants)
    assert not any(path in text or str(Path.cwd()) in text for text in identities)


def test_oversampled_noise_gives_chance_level():
    noise = make_frame(class_size=150, p=30, mean_shift=0)
    path = write_csv(pd.concat([noise[noise.label < 0], *[noise[noise.label > 0][::5]] * 5]))
    results = compute_file_results(path)
    assert results.attrs["copied_rows"] == "240"
    assert results.error.mean() == pytest.approx(0.5, abs=0.04)
    assert get_tune_report(path)["copied_rows"] == 240
    assert min(get_predicted_errors(path)) > 0.42


def test_group_column_prevents_leakage():
    people = make_frame(class_size=40, p=60, mean_shift=0).assign(
        person=[f"p{i}" for i in range(160)]
    )
    visits = pd.concat([people] * 4, ignore_index=True)
    visits.iloc[:, :60] += 0.1 * np.random.default_rng(1).normal(size=(640, 60))
    path = write_csv(visits)
    assert compute_file_results(path, ignore_columns=["person"]).error.mean() < 0.4
    assert compute_file_results(path, group_column="person").error.mean() == pytest.approx(
        0.5, abs=0.05
    )
    assert max(get_predicted_errors(path, "--ignore-column", "person")) < 0.2
    assert min(get_predicted_errors(path, "--group-column", "person")) > 0.4


def test_unique_groups_keep_equal_rows_separate():
    path = write_csv(pd.concat([make_frame(class_size=10)] * 2).assign(row=range(80)))
    assert get_tune_report(path, "--ignore-column", "row")["tasks"][0]["samples"] == 20
    assert get_tune_report(path, "--group-column", "row")["tasks"][0]["samples"] == 40


@pytest.mark.parametrize("units", [[1, 1, 1, 1e10], [1e-100] * 4, [1e-200, 1, 1, 1]])
def test_extreme_scales_require_standardise(units):
    frame = make_frame()
    expected = get_predicted_errors(write_csv(frame), "--standardise")
    rows = File(model="file", path="data.csv", standardise=True).build_source(()).classes[0].rows
    frame.iloc[:, :4] *= units
    path = write_csv(frame)
    for read_file in (get_tune_output, load_file_study):
        with pytest.raises(InputError, match=r"column 'x\d' .*standardise"):
            read_file(path)
    np.testing.assert_allclose(get_predicted_errors(path, "--standardise"), expected, atol=1e-9)
    (setting,) = load_file_study(path, standardise=True).settings
    np.testing.assert_allclose(setting.model.build_source(()).classes[0].rows, rows, atol=1e-12)


def test_large_constant_column_does_not_change_errors():
    small, huge = (
        compute_file_results(write_csv(make_frame().assign(timestamp=timestamp)))
        for timestamp in (1, 1.7123456789e18)
    )
    for name in ("error", "error_theory", "error_alone"):
        np.testing.assert_allclose(huge[name], small[name], atol=1e-9)


def test_unscaled_breast_cancer_data_has_low_error():
    path = write_csv(load_breast_cancer(as_frame=True).frame.assign(task="all"))
    assert get_predicted_errors(path, "--label-column", "target")[0] < 0.08
    assert compute_file_results(path, label_column="target").error_alone.mean() < 0.12


@pytest.mark.parametrize("task_names", [("fever", "cough"), (10, 9)])
def test_tune_equals_fit_on_shared_and_duplicate_rows(task_names):
    frame = melt_labels(make_wide_table())
    frame["task"] = np.where(frame.task == "fever", *task_names)
    frame = pd.concat([frame[:1], pd.concat([frame, frame[::7]]).sample(frac=1, random_state=0)])
    model = MultiTaskLSSVM().fit(frame[["x0", "x1", "x2"]], frame.label, frame.task)
    records = pd.DataFrame(run_tune(frame)["tasks"]).set_index("task")
    assert records.index.tolist() == list(map(str, task_names))
    for name in ("lam", "gamma", "threshold", "predicted_error", "predicted_gain"):
        actual = records[name][model.tasks_.astype(str)]
        np.testing.assert_allclose(actual, getattr(model, f"{name}_"), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("mislabelled_rows", [[5, 205], [5], []])
def test_predicted_error_is_near_zero_on_separable_table(mislabelled_rows):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(400, 4))).add_prefix("x")
    frame = frame.assign(flag=rng.integers(2, size=400), task=np.repeat([0, 1], 200))
    label = frame.flag ^ frame.index.isin(mislabelled_rows)
    model = MultiTaskLSSVM().fit(frame.drop(columns="task"), label, frame.task)
    expected = np.bincount(frame.task, label != frame.flag) / 200
    np.testing.assert_allclose(model.predicted_error_, expected, atol=0.005)
    assert (abs(model.predicted_gain_) < model.predicted_gain_std_).all()


@pytest.mark.parametrize(("scale", "word"), [(1, "pooled"), (1e-11, "huge"), (1e7, "tiny")])
def test_tune_prints_penalties_valid_in_study(scale, word):
    rng, label = np.random.default_rng(0), np.resize([0, 1], 60)
    X = (rng.normal(size=(60, 8)) + label[:, None]) * np.logspace(0, 4, 8) * scale
    frame = pd.DataFrame(X).add_prefix("x").assign(task=np.repeat(range(6), 10), label=label)
    lines = run_command(f"tune {write_frame(frame)}").splitlines()[1:7]
    cells = {cell for line in lines for cell in line.split()[2:4]}
    assert word in cells
    TypeAdapter(list[Penalty]).validate_python(cells - {"pooled", "huge", "tiny"})
