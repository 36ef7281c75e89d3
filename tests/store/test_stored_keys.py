"""The keys in stored files are part of the format, and do not follow Python names."""

import hashlib
import json
import sys
from pathlib import Path

import numpy as np
import pytest

import mtlsim
from mtlsim.cli import app
from mtlsim.engine.plan import Plan
from mtlsim.study import load_study
from tests.support.studies import compute_shards

STUDY = {
    "name": "keys",
    "data": {"model": "gaussian", "beta": 0.5},
    "grid": {"p": 4, "n": 40, "lambda": [0.1, 1], "gamma": 1, "seed": 2},
    "refined": False,
    "bounds": False,
    "alone": False,
    "metrics": ["stored_keys_metric:margin"],
}
METRIC_MODULE = """
def margin(y, score):
    return (y * score).mean() * float(open("scale.txt").read())
"""


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored_keys")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory)
        monkeypatch.delenv("DASK_SCHEDULER_ADDRESS", raising=False)
        monkeypatch.setattr(sys, "path", sys.path.copy())
        monkeypatch.setattr("mtlsim.engine.workers.is_single_threaded", lambda: True)
        Path("scale.txt").write_text("2")
        Path("stored_keys_metric.py").write_text(METRIC_MODULE)
        mtlsim.run(STUDY, cores=1, report=False, progress=False)
    sys.modules.pop("stored_keys_metric", None)
    return directory / "results" / "keys"


def read_json(path):
    return json.loads(path.read_bytes())


def test_store_index_keys(output_directory):
    content = read_json(output_directory / "results.zarr" / ".contents.json")
    assert len(content["measures"]) == 4
    content["measures"] = content["measures"][:3]  # the metric's has a random revision
    content["places"] = list(content["places"].values())
    assert content == {
        "settings": ["8080d93fc1f4f243e9df"],
        "measures": ["ba1e1175a136e8ac3d8c", "58f3756f95e04763e9bc", "23cd202da19d8655dde0"],
        "box": [[0.5], [0.1, 1.0], [1.0], {"from": 0, "to": 1}],
        "sizes": {"p": 1, "n": 1, "seed": 2},
        "chunks": {"p": 1, "n": 1, "seed": 2},
        "checksums": 1,
        "warnings": {},
        "counts": {},
        "places": [{}, {}, {}, {}],
        "inherited_checksums": {},
    }


def test_manifest_keys(output_directory):
    content = read_json(output_directory / "results.zarr" / ".manifest.json")
    assert list(content) == ["digest", "files"]
    size, _ = content["files"]["zarr.json"]
    assert size == (output_directory / "results.zarr" / "zarr.json").stat().st_size


def test_store_attributes(output_directory):
    attributes = read_json(output_directory / "results.zarr" / "zarr.json")["attributes"]
    assert sorted(attributes) == [
        "coordinates",
        "created",
        "format_version",
        "moments",
        "name",
        "numerics_version",
        "partial",
        "pool",
        "population_overlaps",
        "study",
        "study_folder",
        "target_type",
        "test_errors",
        "user_code",
        "versions",
        "warnings",
    ]
    assert attributes["numerics_version"] == "595ecd986829d7b8d7ba"
    assert json.loads(attributes["study"]) == {
        "name": "keys",
        "data": {
            "model": "gaussian",
            "beta": 0.5,
            "mean_norm": [2.0],
            "variance": [[1.0, 1.0]],
            "toeplitz": [[0.0, 0.0]],
            "decay": 0.0,
            "test_size": 2000,
        },
        "grid": {"p": [4], "n": [40], "lambda": [0.1, 1.0], "gamma": [1.0], "seed": 2},
        "focus": {},
        "sampler": "dense",
        "measures": [],
        "learners": {},
        "metrics": ["stored_keys_metric:margin"],
        "on_failure": "stop",
        "max_memory_gib": 16.0,
        "threshold": "midpoint",
        "refined": False,
        "bounds": False,
        "optimal_labels": False,
        "alone": False,
        "self_tuning": False,
    }


def test_shard_name_and_header(working_directory):
    compute_shards(Plan(load_study(STUDY | {"metrics": []})))
    output_directory = working_directory / "results/keys"
    (path,) = output_directory.glob("shards/80.theory/*.theory.*.shard")
    stem, checksum, _ = path.name.rsplit(".", 2)
    assert stem == "8080d93fc1f4f243e9df.theory"
    assert checksum == hashlib.sha256(stem.encode() + path.read_bytes()).hexdigest()[:16]
    assert json.loads(path.read_bytes().partition(b"\n")[0]) == {
        "box": [[0.5], [0.1, 1.0], [1.0], {"from": 0, "to": 0}],
        "measures": {
            "ba1e1175a136e8ac3d8c": {
                "error_theory": [1, 2, 1, 1, 2],
                "score_mean_theory": [1, 2, 1, 1, 2, 2],
                "score_std_theory": [1, 2, 1, 1, 2, 2],
                "threshold": [1, 2, 1, 1, 2],
                "threshold_centred": [1, 2, 1, 1, 2],
            },
            "23cd202da19d8655dde0": {"error_bayes": [1, 1, 1, 1, 2]},
        },
        "warnings": {},
    }
    assert list(
        output_directory.glob(f"shards/80.0-4095/{stem.split('.')[0]}.seeds-0-[01].*.shard")
    )


def test_dependency_record(output_directory):
    paths = list(output_directory.glob("dependencies/*.json"))
    code_key, revision, _, _ = paths[0].name.split(".")
    assert (output_directory / "dependencies" / f"{code_key}.latest").read_text() == revision
    states, settings, measures = zip(*map(read_json, paths), strict=True)
    assert (
        dict(pair for pairs in states for pair in pairs)["file scale.txt"]
        == "d4735e3a265e16eee03f59718b9b5d03019c07d8b6c51f90da3a666eec13ab35"
    )
    assert settings[0] == ["8080d93fc1f4f243e9df"]
    assert len(measures[0]) == 1


def test_saved_model_keys(tmp_path):
    rng = np.random.default_rng(0)
    y = np.tile([1, -1], 20)
    data_path, model_path = tmp_path / "data.npz", tmp_path / "model.npz"
    np.savez(data_path, X=rng.normal(size=(40, 3)) + y[:, None], y=y, task=np.arange(40) // 20)
    app(["tune", str(data_path), "--save", str(model_path)], standalone_mode=False)
    with np.load(model_path) as arrays:
        assert sorted(arrays) == [
            "base_odds",
            "category_columns",
            "category_names",
            "curves",
            "extremes",
            "features",
            "format",
            "intercepts",
            "labels",
            "means",
            "missing_values",
            "scales",
            "spreads",
            "task_column",
            "task_labels",
            "tasks",
            "weights",
        ]
