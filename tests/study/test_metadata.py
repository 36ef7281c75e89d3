"""`StudyMetadata.from_attrs` on stores of every format, on selections and on missing attributes."""

import json
import zipfile
from pathlib import Path

import pytest
import xarray as xr

import mtlsim
from mtlsim.study.metadata import PrecisionGoal, StudyMetadata

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("version", [1, 2])
def test_from_attrs_reads_stored_format_and_selection(version, tmp_path):
    with zipfile.ZipFile(STORED_DIRECTORY / f"format-{version}.zip") as archive:
        archive.extractall(tmp_path / "stored")
    results = mtlsim.open_results(tmp_path / "stored")
    metadata = StudyMetadata.from_attrs(results.attrs)
    assert (metadata.name, metadata.format_version) == ("format-1", version)
    assert metadata.package_versions["mtlsim"] == f"0.{version}.0"
    assert (metadata.get_data_model(), metadata.threshold) == ("gaussian", "midpoint")
    assert (metadata.learner_names, metadata.warning_counts) == ([], {})
    assert not (metadata.has_pool or metadata.is_partial or metadata.precision_goal)
    assert StudyMetadata.from_attrs(results.isel(p=0, seed=[0]).attrs) == metadata


def test_from_attrs_uses_defaults_for_missing_attributes():
    metadata = StudyMetadata.from_attrs({})
    assert (metadata.focus, metadata.refined, metadata.metrics) == ({}, False, ())
    assert (metadata.dropped_row_counts, metadata.lssvm_threshold) == ((0,), None)


def test_from_attrs_parses_row_counts_and_precision_goal():
    study = json.dumps({"grid": {"seed": {"precision": 0.01, "most": 50}}})
    attrs = {"study": study, "copied_rows": "1200", "dropped_rows": "0; 3"}
    metadata = StudyMetadata.from_attrs(attrs)
    assert (metadata.duplicate_row_counts, metadata.dropped_row_counts) == ((1200,), (0, 3))
    assert metadata.precision_goal == PrecisionGoal(0.01, 50)


def test_get_data_models_follows_selected_scenarios():
    scenarios = {"heavy": {"model": "student"}, "default": {}}
    study = {"data": {"model": "gaussian"}, "grid": {"scenario": scenarios}}
    metadata = StudyMetadata.from_attrs({"study": json.dumps(study)})
    dataset = xr.Dataset(coords={"scenario": list(scenarios)})
    assert metadata.get_data_models(dataset).values.tolist() == ["student", "gaussian"]
    assert metadata.get_data_models(dataset.sel(scenario="heavy")).item() == "student"
    assert metadata.get_data_models(xr.Dataset()).item() == "gaussian"
