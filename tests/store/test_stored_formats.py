"""tests/stored/ has a file of every store and model format, up to the one that is written now."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mtlsim
from tests.support.console_script import run_console_script

pytestmark = [
    pytest.mark.usefixtures("working_directory"),
    pytest.mark.filterwarnings("ignore:Consolidated"),
]
STORED = Path(__file__).parents[1] / "stored"


def read_model_format(path):
    with np.load(path, allow_pickle=False) as arrays:
        return arrays["format"].item()


def test_every_store_format_has_a_stored_file():
    grid = {"p": 4, "n": 40, "beta": 0.5, "lambda": 1, "gamma": 1}
    theory = mtlsim.predict({"data": {"model": "gaussian"}, "grid": grid})
    for version in range(1, theory.attrs["format_version"] + 1):
        directory = Path(f"format-{version}")
        shutil.unpack_archive(STORED / f"{directory}.zip", directory)
        assert mtlsim.open_results(directory).attrs["format_version"] == version


def test_every_model_format_has_a_stored_file():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 2))).add_prefix("x")
    frame.assign(task="a", label=[0, 1] * 10).to_csv("table.csv", index=False)
    run_console_script("tune", "table.csv", "--save", "classifier.npz")
    run_console_script("tune", "table.csv", "--target-column", "x0", "--save", "regressor.npz")
    frame.assign(task="a", label=np.arange(20) % 3).to_csv("table.csv", index=False)
    run_console_script("tune", "table.csv", "--save", "multiclass.npz")
    for version in range(1, max(map(read_model_format, Path().glob("*.npz"))) + 1):
        assert read_model_format(STORED / f"model-{version}.npz") == version
        assert (STORED / f"model-{version}.csv").is_file()


def test_format_3_model_predicts_stored_values():
    """The model has a categorical column, and two label columns with different spellings."""
    expected = pd.read_csv(STORED / "model-3.csv")
    features = ["age", "dose", "smoker", "region"]
    expected[features].to_csv("new.csv", index=False)
    output = run_console_script("predict", STORED / "model-3.npz", "new.csv")
    actual = pd.read_csv(io.StringIO(output))
    pd.testing.assert_frame_equal(actual, expected.drop(columns=features), rtol=1e-12)


def test_format_4_model_predicts_stored_values():
    """The model is a regressor, with standardised features and a categorical column."""
    output = run_console_script("predict", STORED / "model-4.npz", STORED / "model-4.csv")
    expected = pd.read_csv(STORED / "model-4.csv")[["task", "prediction"]]
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(output)), expected, rtol=1e-12)


def test_format_5_model_predicts_stored_values():
    """The model has three classes, standardised features and a categorical column."""
    output = run_console_script("predict", STORED / "model-5.npz", STORED / "model-5.csv")
    expected = pd.read_csv(STORED / "model-5.csv").drop(columns=["height", "girth", "soil"])
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(output)), expected, rtol=1e-12)
