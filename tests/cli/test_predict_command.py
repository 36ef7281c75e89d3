"""`mtlsim tune --save` and `mtlsim predict`."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import StandardScaler
from typer.testing import CliRunner

from mtlsim import MultiTaskLSSVM
from mtlsim.cli import app
from mtlsim.core.errors import InputError

FEATURES = ["age", "dose", "mass"]


def make_table(seed, row_count=90):
    rng = np.random.default_rng(seed)
    label = rng.choice(["ill", "well"], row_count)
    X = (rng.normal(size=(row_count, 3)) + (label == "well")[:, None]) * [1, 1e3, 1e-2] + 50
    site = rng.choice(["north, upper", "caf\u00e9", "NA"], row_count)
    return pd.DataFrame(X, columns=FEATURES).assign(site=site, label=label)


def run_command(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def read_output(source):
    return pd.read_csv(source, keep_default_na=False, na_values=[""])


def run_predict(frame, *options):
    frame.to_csv("new.csv", index=False)
    return read_output(io.StringIO(run_command("predict", "model.npz", "new.csv", *options)))


@pytest.fixture(autouse=True)
def tune_output(working_directory):
    make_table(0).to_csv("data.csv", index=False)
    options = "--task-column site --standardise --missing-value -1 --save model.npz"
    return run_command("tune", "data.csv", *options.split())


def test_predict_matches_estimator_for_any_column_order():
    training, new_rows = make_table(0), make_table(1, 20)
    scaler = StandardScaler().fit(training[FEATURES])
    model = MultiTaskLSSVM().fit(
        scaler.transform(training[FEATURES]), training.label, training.site
    )
    new_rows.assign(note="a remark")[["mass", "note", "site", "dose", "age"]].to_csv("new.csv")
    assert "'well'" in run_command("predict", "model.npz", "new.csv", "--out", "scores.csv")
    output, X = read_output("scores.csv"), scaler.transform(new_rows[FEATURES])
    assert list(output) == ["task", "label", "score", "probability"]
    assert output.task.tolist() == new_rows.site.tolist()
    assert output.label.tolist() == model.predict(X, new_rows.site).tolist()
    np.testing.assert_allclose(output.score, model.decision_function(X, new_rows.site), atol=1e-6)
    np.testing.assert_allclose(
        output.probability, model.predict_proba(X, new_rows.site)[:, 1], atol=1e-6
    )
    pd.testing.assert_frame_equal(run_predict(new_rows[:1]), output[:1])


@pytest.mark.parametrize("name", ["new.xlsx", "new.parquet"])
def test_predict_reads_unlabelled_xlsx_and_parquet(name):
    new_rows = make_table(1, 5).drop(columns="label")
    (new_rows.to_excel if name.endswith("xlsx") else new_rows.to_parquet)(name)
    output = read_output(io.StringIO(run_command("predict", "model.npz", name)))
    pd.testing.assert_frame_equal(output, run_predict(new_rows))


def test_predict_rejects_array_with_different_column_count():
    training = make_table(0)
    X, task = training[FEATURES].to_numpy(), training.site.to_numpy(str)
    np.savez("data.npz", X=X, task=task, y=training.label.to_numpy(str))
    run_command("tune", "data.npz", "--standardise", "--save", "arrays.npz")
    np.savez("new.npz", X=X, task=task)
    output = read_output(io.StringIO(run_command("predict", "arrays.npz", "new.npz")))
    pd.testing.assert_frame_equal(output, run_predict(training))
    np.savez("new.npz", X=X[:, :2], task=task)
    with pytest.raises(InputError, match="columns that it had in training"):
        run_command("predict", "arrays.npz", "new.npz")


def test_predict_rejects_unseen_task_and_missing_value_by_default():
    new_rows = make_table(1, 4).assign(site=["NA", "south", "NA", "NA"])
    new_rows.loc[2, "dose"] = -1
    with pytest.raises(InputError, match="line 4, column 'dose' has a missing value"):
        run_predict(new_rows)
    with pytest.raises(InputError, match=r"line 3, column 'site' contains 'south'.*--unseen-task"):
        run_predict(new_rows, "--incomplete-rows", "drop")
    output = run_predict(new_rows, "--incomplete-rows", "drop", "--unseen-task", "shared")
    assert output.score.isna().tolist() == [False, False, True, False]
    assert output.score[3] == run_predict(new_rows[3:]).score[0]
    with pytest.raises(InputError, match=r"no column 'dose'.*trained on it"):
        run_predict(new_rows.drop(columns="dose"))


@pytest.mark.parametrize("spelling", ["Caf\u00e9", "na"])
def test_predict_rejects_respelled_task_name(spelling):
    with pytest.raises(InputError, match=f"Task '{spelling}' was not seen in training, but"):
        run_predict(make_table(1, 4).assign(site=spelling), "--unseen-task", "shared")


def test_predict_counts_rows_of_unseen_tasks():
    make_table(1, 3).assign(site=["south", "NA", "east"]).to_csv("new.csv")
    options = "--unseen-task", "shared", "--out", "scores.csv"
    assert "shared weights: 2" in run_command("predict", "model.npz", "new.csv", *options)


@pytest.mark.parametrize("row_count", [1, 5])
def test_predict_treats_empty_column_as_missing_values(row_count):
    new_rows = make_table(1, row_count).assign(dose=np.nan)
    with pytest.raises(InputError, match="line 2, column 'dose' has a missing value"):
        run_predict(new_rows)
    output = run_predict(new_rows, "--incomplete-rows", "drop")
    assert output.task.tolist() == new_rows.site.tolist()
    assert output.score.isna().all()


@pytest.mark.parametrize("row_count", [1, 5])
def test_predict_detects_missing_value_code_from_training_range(row_count):
    run_command("tune", "data.csv", "--task-column", "site", "--save", "model.npz")
    with pytest.raises(InputError, match="column 'age' contains -9999, which looks like a code"):
        run_predict(make_table(1, row_count).assign(age=-9999))
    new_rows = make_table(1, row_count + 1).assign(dose=[999] + [1000] * row_count)
    assert run_predict(new_rows).score.notna().all()


def test_predict_reproduces_scores_of_format_1_model():
    stored = Path(__file__).parents[1] / "stored"
    expected = read_output(stored / "model-1.csv")
    shutil.copy(stored / "model-1.npz", "model.npz")
    pd.testing.assert_frame_equal(run_predict(make_table(1, 5)), expected)
    with pytest.raises(InputError, match="looks like a code"):
        run_predict(make_table(1, 1).assign(age=-9999))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 6}, "model format 6"),
        ({"weights": np.zeros((2, 2))}, "not a valid mtlsim model"),
        ({"tasks": np.array([{}], object)}, "not a valid mtlsim model"),
    ],
)
def test_predict_rejects_invalid_or_newer_model(changes, message):
    with np.load("model.npz", allow_pickle=False) as file:
        arrays = dict(file)
    np.savez("model.npz", **arrays | changes)
    with pytest.raises(InputError, match=message):
        run_predict(make_table(1))


def test_commands_reject_overwritten_or_swapped_inputs():
    before = Path("data.csv").read_bytes()
    for line, message in [
        ("tune data.csv --save ./data.csv", "overwrite"),
        ("predict model.npz data.csv --out data.csv", "overwrite"),
        ("predict data.csv model.npz", "not a valid mtlsim model"),
    ]:
        with pytest.raises(InputError, match=message):
            run_command(*line.split())
    assert Path("data.csv").read_bytes() == before


def test_tune_reports_overall_gain(tune_output):
    options = "--task-column", "site", "--standardise", "--json"
    report = json.loads(run_command("tune", "data.csv", *options))
    gain = report["overall"]["predicted_gain"]
    assert gain == pytest.approx(np.mean([task["predicted_gain"] for task in report["tasks"]]))
    assert f"Over all tasks, the mean gain is {gain:+.3f}" in tune_output
    assert "no others" in run_command("tune", "data.csv", *options[:2], "--task", "NA")
