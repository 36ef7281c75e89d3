"""The user's source code is saved in the version only, and never in published files."""

import hashlib
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from mtlsim.store.sources import hash_sources, write_sources
from tests.support.published_files import (
    MEASURE_SOURCE_TEMPLATE,
    find_files_containing,
    write_single_cell_study,
)
from tests.support.studies import (
    load_plan,
    run_in_process,
    run_snakemake,
)

pytestmark = pytest.mark.usefixtures("working_directory")


def write_study_with_password():
    source = MEASURE_SOURCE_TEMPLATE.format(store="results.zarr")
    Path("norms.py").write_text(source)
    return source, write_single_cell_study(
        measures=["norms:Norms"], learners={"alone": {"use": "own_ridge"}}
    )


@pytest.mark.long
def test_source_is_only_in_version():
    source, study = write_study_with_password()
    results = run_in_process(study, report=True)
    results.isel(seed=0).to_zarr("results/selection.zarr", consolidated=False)
    digest = hashlib.sha256(source.encode()).hexdigest()
    assert json.loads(results.attrs["user_code"]) == {"norms": f"sha256:{digest}"}
    path = load_plan().version_directory / f"user_code/norms.{digest[:8]}.py"
    assert find_files_containing("hunter2") == [path]
    assert path.read_text() == source
    shutil.rmtree(path.parent)
    assert load_plan().is_published


def test_source_files_have_safe_and_distinct_names():
    names = ["../../escape", "__main__:<lambda>", "__main__:<lambda>", "a" * 400]
    study = SimpleNamespace(
        user_code=[SimpleNamespace(sources={name: str(index)}) for index, name in enumerate(names)]
    )
    write_sources(study, Path("sources"))
    stems = {path.read_text(): path.name[:-12] for path in Path("sources").iterdir()}
    assert stems == {
        "0": "_._.._escape",
        "1": "__main____lambda_",
        "2": "__main____lambda__2",
        "3": "a" * 100,
    }
    assert len(hash_sources(study)) == 4


@pytest.mark.long
def test_snakemake_report_has_no_source():
    _, study = write_study_with_password()
    run_snakemake(study)
    run_snakemake(study, "--report", "page.zip")
    shutil.unpack_archive("page.zip", "page")
    assert len(list(Path("page").rglob("report.html"))) == 2
    assert not find_files_containing("hunter2", "page")
    assert not find_files_containing("hunter2", ".snakemake")
