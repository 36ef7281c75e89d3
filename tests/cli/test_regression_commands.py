"""Tests of `mtlsim tune --target-column`, and of `mtlsim predict` with its model."""

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import StandardScaler

from mtlsim import MultiTaskLSSVR
from mtlsim.core.errors import InputError
from tests.support.tables import run_command, run_predict, run_tune, write_frame

pytestmark = pytest.mark.usefixtures("working_directory")
OPTIONS = "--target-column price --save model.npz"


def make_frame():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 6)).round(3)
    frame = pd.DataFrame(X * np.arange(1, 7) + 5).add_prefix("x")
    price = X.sum(axis=1) + rng.normal(size=60)
    return frame.assign(task=np.repeat(["west", "east"], [52, 8]), price=price)


@pytest.mark.parametrize("has_groups", [False, True])
def test_commands_equal_the_estimator(has_groups):
    frame, group = make_frame(), np.arange(60) // 2 if has_groups else None
    X = StandardScaler().fit_transform(frame.filter(like="x"))
    model = MultiTaskLSSVR().fit(X, frame.price, frame.task, group)
    if has_groups:
        report = run_tune(frame.assign(id=group), f"{OPTIONS} --standardise --group-column id")
    else:
        report = run_tune(frame, f"{OPTIONS} --standardise")
    assert (report["lam"], report["gamma"]) == pytest.approx((model.lam_, model.gamma_))
    tasks = pd.DataFrame(report["tasks"]).set_index("task").loc[model.tasks_]
    for key in ("loo_mse", "loo_mse_std", "single_task_loo_mse", "loo_gain", "loo_gain_std"):
        np.testing.assert_allclose(tasks[key], getattr(model, f"{key}_"))
    output = run_predict(frame.iloc[:, ::-1])
    assert list(output) == ["task", "prediction"]
    np.testing.assert_allclose(output.prediction, model.predict(X, frame.task))


def test_report_compares_only_if_there_are_other_tasks():
    command = f"tune {write_frame(make_frame())} {OPTIONS}"
    output = run_command(command)
    assert "single-task MSE" in output
    assert "optimistic" in output
    assert "single-task MSE" not in run_command(f"{command} --task west")


def test_row_of_totals_is_skipped_and_changes_no_result():
    frame, options = make_frame(), f"{OPTIONS} --standardise"
    totals = pd.DataFrame([frame.sum(numeric_only=True)]).assign(task="Total")
    report = run_tune(pd.concat([totals, frame]), options)
    assert report["left_out_tasks"] == ["Total"]
    assert report["tasks"] == run_tune(frame, options)["tasks"]


def test_predict_handles_unseen_tasks_and_incomplete_rows():
    frame = make_frame()
    run_tune(frame, OPTIONS)
    new_rows = frame.iloc[[0] * 4].assign(task=["west", "east", "north", "west"])
    new_rows.iloc[3, 0] = np.nan
    with pytest.raises(InputError, match="--unseen-task shared"):
        run_predict(new_rows, "--incomplete-rows drop")
    predictions = run_predict(new_rows, "--incomplete-rows drop --unseen-task shared").prediction
    assert predictions[2] == pytest.approx(predictions[:2].mean())
    assert np.isnan(predictions[3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (f"{OPTIONS} --label-column label", "`--target-column price` is for regression"),
        ("--label-column price", "use `--target-column price` instead"),
        ("--target-column task", "named twice, by --task-column and --target-column"),
        (f"{OPTIONS} --group-column site", "'west' has only 1 sample"),
        (f"{OPTIONS} --target-column x0", "both 'price' and 'x0'"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    frame = make_frame()
    with pytest.raises(InputError, match=message):
        run_tune(frame.assign(site=frame.task) if "site" in options else frame, options)
