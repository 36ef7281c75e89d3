"""Stored results are reused by version, so a measure's values may change only with its version.

After incrementing a version, record the new values with `python -m tests.measures.test_measures`.
"""

import json
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mtlsim.data import MODELS
from mtlsim.measures import MEASURES
from mtlsim.study import load_study
from tests.support.studies import compute_study_results

pytestmark = pytest.mark.usefixtures("working_directory")
RECORD_PATH = Path(__file__).absolute().parents[1] / "stored" / "values.json"
RECORD_COMMAND = "python -m tests.measures.test_measures"
SMALL_GRID = {"p": 6, "beta": 0.6, "lambda": [0.1, 10], "gamma": 1, "seed": 2}
GRID_WITHOUT_P = SMALL_GRID | {"p": None, "beta": None}
ALL_OPTIONS = {"bounds": {"rademacher": 4}, "optimal_labels": True, "self_tuning": True}
STUDIES = {
    "gaussian": {"data": {"model": "gaussian", "shares": [[3, 5], [1, 1]]}, "grid": SMALL_GRID}
    | ALL_OPTIONS,
    "implicit": {
        "data": {"model": "gaussian"},
        "grid": SMALL_GRID | {"p": 40},
        "sampler": "implicit",
    },
    "sphere": {"data": {"model": "sphere", "tasks": 3}, "grid": SMALL_GRID},
    "student": {"data": {"model": "student", "toeplitz": 0.5}, "grid": SMALL_GRID},
    "network": {"data": {"model": "network"}, "grid": SMALL_GRID},
    "digits": {"data": {"model": "digits", "source": "1v7"}, "grid": GRID_WITHOUT_P},
    "custom": {"data": {"model": "uniform:draw"}, "grid": GRID_WITHOUT_P, "bounds": False},
    "file": {
        "data": {"model": "file", "path": "t.csv", "standardise": True},
        "grid": GRID_WITHOUT_P,
    },
    "regression": {
        "data": {"model": "regression", "coefficients": "random", "toeplitz": [0.5, 0]},
        "grid": SMALL_GRID,
        "self_tuning": True,
    },
    "regression file": {
        "data": {"model": "file", "path": "t.csv", "target_column": "3"},
        "grid": GRID_WITHOUT_P,
    },
    "classes": {
        "data": {"model": "gaussian", "classes": 3, "label_noise": 0.1, "test": {"variance": 2}},
        "grid": SMALL_GRID | {"gamma_scale_0": 0.5},
    },
    "generator": {
        "data": {"generator": "uniform:generate", "target_type": "binary", "test_size": 50},
        "grid": GRID_WITHOUT_P,
    },
}


def compute_weighted_sum(values):
    return float(np.linspace(1, 2, values.size) @ abs(values.ravel()))


def compute_record(name):
    """Return, for each measure of `STUDIES[name]`, its versions and a sum of each variable."""
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 4)))
    frame.assign(task=["a", "b"] * 100, label=np.repeat([0, 1], 100)).to_csv("t.csv", index=False)
    Path("uniform.py").write_text(
        "def draw(rng, task, y, n):\n    return rng.random((n, 2)) + y / 4\n"
        "def generate(rng, counts):\n    y = rng.integers(2, size=sum(counts))\n"
        "    return draw(rng, 0, y[:, None], len(y)), y, [0] * counts[0] + [1] * counts[1]"
    )
    results, study = compute_study_results(**STUDIES[name]), load_study("small.yaml")
    return {
        measure.cache_name: {
            "versions": [
                study.settings[0].model.version,
                *(used.version for used in (*measure.dependencies, measure)),
            ],
            "sums": [
                compute_weighted_sum(results[variable].values) for variable in measure.variables
            ],
        }
        for measure in study.measures
    }


def has_equal_sums(actual, recorded):
    # A variable that is exactly zero in theory has a sum of rounding errors.
    return np.allclose(actual["sums"], recorded["sums"], rtol=1e-7, atol=1e-14, equal_nan=True)


@pytest.mark.parametrize("name", STUDIES)
def test_values_change_only_with_version(name):
    record = json.loads(RECORD_PATH.read_text())[name]
    for measure, actual in compute_record(name).items():
        assert actual["versions"] == record[measure]["versions"], f"run {RECORD_COMMAND}"
        assert has_equal_sums(actual, record[measure]), (
            f"increment the version of {measure} or of its data model"
        )


def test_record_covers_every_measure_and_model():
    record = json.loads(RECORD_PATH.read_text())
    assert {measure.cache_name for measure in MEASURES} == set().union(*record.values())
    assert MODELS.keys() - record.keys() == {"mnist"}  # it shares its code with digits


if __name__ == "__main__":
    record = json.loads(RECORD_PATH.read_text()) if RECORD_PATH.exists() else {}
    for name in STUDIES:
        os.chdir(tempfile.mkdtemp())
        actual = compute_record(name)
        for measure, old in record.get(name, {}).items():
            new = actual.get(measure, old)
            assert new["versions"] != old["versions"] or has_equal_sums(new, old), (
                f"{name}: {measure}"
            )
        record[name] = actual
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in record.items())
    RECORD_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
