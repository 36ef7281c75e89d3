"""Tests of `mtlsim tune` and `mtlsim predict` with more than two labels."""

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import StandardScaler

from mtlsim import MultiTaskLSSVM
from mtlsim.core.errors import InputError
from tests.support.tables import run_command, run_predict, run_tune, write_frame

pytestmark = pytest.mark.usefixtures("working_directory")
LABELS = np.array(["oak", "Pine", "birch"])


def make_frame(row_count=60, seed=0, mean_norm=2):
    """Return a table whose tasks and labels are not in sorted order."""
    rng, labels = np.random.default_rng(seed), np.arange(row_count) % 3
    X = rng.normal(size=(row_count, 4)) + mean_norm * np.eye(4)[labels]
    task = np.where(np.arange(row_count) < 0.7 * row_count, "west", "east")
    return pd.DataFrame(X.round(4)).add_prefix("x").assign(task=task, label=LABELS[labels])


@pytest.mark.parametrize("has_groups", [False, True])
def test_commands_equal_the_estimator(has_groups):
    frame, group = make_frame(), np.arange(60) // 6 * 3 + np.arange(60) % 3 if has_groups else None
    scaler = StandardScaler().fit(frame.filter(like="x"))
    X = scaler.transform(frame.filter(like="x"))
    model = MultiTaskLSSVM(unseen_task="shared").fit(X, frame.label, frame.task, group)
    options = "--standardise --save model.npz" + " --group-column id" * has_groups
    report = run_tune(frame.assign(id=group) if has_groups else frame, options)
    assert report["labels"] == ["birch", "oak", "Pine"]
    for record, task in zip(report["tasks"], [1, 0], strict=True):
        classes = pd.DataFrame(record["classes"]).set_index("label").loc[model.classes_]
        np.testing.assert_allclose(classes.gamma, model.gamma_[:, task])
        assert record["predicted_error"] == pytest.approx(classes.predicted_error.mean())

    new_frame = make_frame(seed=1, mean_norm=0.5)
    new_frame.loc[::7, "task"] = "south"
    output = run_predict(new_frame, "--unseen-task shared")
    X = scaler.transform(new_frame.filter(like="x"))
    assert list(output) == ["task", "label", *(f"probability_{name}" for name in report["labels"])]
    assert output.label.tolist() == model.predict(X, new_frame.task).tolist()
    probabilities = output[[f"probability_{name}" for name in model.classes_]]
    np.testing.assert_allclose(probabilities, model.predict_proba(X, new_frame.task), atol=1e-8)


def test_report_lists_classes_and_skips_a_task_of_duplicates():
    frame = make_frame()
    duplicates = make_frame(3, seed=1).loc[[0, 1, 2] * 3].assign(task="south")
    output = run_command(f"tune {write_frame(pd.concat([frame, duplicates]))}")
    assert "3 classes, with their row counts: 'birch' (20), 'oak' (20), 'Pine' (20)" in output
    assert "Over all tasks" in output
    assert "Task 'south' has too few samples labelled 'birch': 1" in output


def test_label_columns_keep_their_spellings():
    frame = make_frame(30).drop(columns="task")
    frame["other"] = np.roll(frame.label.str.upper(), 1)
    frame.loc[:2, "other"] = frame.other[:3].tolist()[::-1]
    run_tune(frame, "--label-column label --label-column other --save model.npz")
    output = run_predict(frame)
    assert list(output)[4:6] == ["other_label", "other_probability_BIRCH"]
    assert set(output.label_label) == set(LABELS)
    assert set(output.other_label) == set(frame.other)


def test_unscored_rows_get_empty_fields():
    frame = make_frame(30).assign(task="a", soil=["clay", "sand"] * 15)
    report = run_tune(frame, "--categorical-column soil --save model.npz")
    assert report["overall"]["others_help"] == "no others"
    frame.loc[0, "x0"], frame.loc[1, "soil"] = np.nan, "peat"
    options = "--incomplete-rows drop --unseen-category drop"
    assert run_predict(frame[:3], options).label.isna().tolist() == [True, True, False]
    assert run_predict(frame[:2], options).label.isna().all()


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["yes", "no"] * 29 + ["yse", "no"], "The rarest is 'yse', in 1 of 60 rows"),
        (["oak", "pine", "Oak"] * 20, "one spelling"),
        (["none", "mild", "severe"] * 20, "If 'none' is a class, rename it"),
        (np.arange(60) % 6 / 4, "--target-column label"),
        (np.arange(60) // 2, "--target-column label"),
    ],
)
def test_typos_and_continuous_targets_are_rejected(labels, message):
    with pytest.raises(InputError, match=message):
        run_tune(make_frame().assign(label=labels))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["yes", "no"] * 30 + ["yse"] * 3, "'yse' (3 rows) is treated as a class"),
        (np.arange(63) % 5, "`--target-column label`"),
    ],
)
def test_valid_but_suspicious_classes_give_a_warning(labels, message):
    (warning,) = run_tune(make_frame(63).assign(task="a", label=labels))["warnings"]
    assert message in warning


def test_truncated_coefficients_are_rejected():
    run_tune(make_frame(30).assign(task="a"), "--save model.npz")
    with np.load("model.npz") as archive:
        arrays = dict(archive)
    np.savez("model.npz", **arrays | {"coefficients": arrays["coefficients"][1:]})
    with pytest.raises(InputError, match="not a valid mtlsim model"):
        run_predict(make_frame())
