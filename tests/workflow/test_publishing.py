"""A run succeeds only if the study's own results are published, whatever the files' mtimes."""

import shutil
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from mtlsim import open_results
from mtlsim.core.errors import MtlsimError
from mtlsim.engine import run as engine_run
from mtlsim.workflow.run import WorkflowRun
from tests.support.published_files import (
    OUTPUT_DIRECTORY,
    set_mtimes,
    write_single_cell_study,
)
from tests.support.studies import (
    SNAKEMAKE_COMMAND,
    assert_xarray_close,
    run_in_process,
    run_mtlsim,
    run_snakemake,
    run_subprocess,
)
from tests.support.tracing import make_startup_environment
from tests.support.workflows import patch_jobs

pytestmark = [pytest.mark.usefixtures("working_directory"), pytest.mark.long]
PRECISION = {"precision": 0.01, "most": 40}


def count_published_seeds():
    return open_results("small").sizes["seed"]


@pytest.mark.parametrize("offset_seconds", [600, None], ids=["future", "1970"])
def test_snakemake_ignores_mtimes_of_published_files(offset_seconds):
    timestamp = time.time() + offset_seconds if offset_seconds else 0
    run_in_process(write_single_cell_study(), report=True)
    set_mtimes("results", timestamp)
    assert "Nothing to be done" in run_snakemake(write_single_cell_study()).stdout
    run_snakemake(write_single_cell_study(seed=3))
    assert count_published_seeds() == 3


DOWNSTREAM_SNAKEFILE = """
import mtlsim

rule copy_summary:
    input: "results/small/summary.csv", lambda wildcards: "results/small/results.zarr"
    output: "copy.csv"
    shell: "cp {input[0]} {output}; echo run >> calls"

module study:
    snakefile: mtlsim.SNAKEFILE
    config: {"study": "small.yaml"}

use rule * from study as study_*
"""


def test_downstream_rule_reruns_only_if_results_change():
    def run_workflow():
        run_subprocess(*SNAKEMAKE_COMMAND[:3], "copy.csv", "--cores", 2)
        return pd.read_csv("copy.csv").n_seeds[0], len(Path("calls").read_text().split())

    Path("Snakefile").write_text(DOWNSTREAM_SNAKEFILE)
    future = time.time() + 600
    run_in_process(write_single_cell_study(), report=True)
    set_mtimes("results", future)
    assert run_workflow() == (2, 1)
    assert run_workflow() == (2, 1)

    (OUTPUT_DIRECTORY / "report.html").write_text("edited")
    assert run_workflow() == (2, 1)

    write_single_cell_study(seed=3)
    set_mtimes(".", future)
    assert run_workflow() == (3, 2)

    run_in_process(write_single_cell_study(seed=4), report=True)
    set_mtimes("results", 0)
    shutil.rmtree(".snakemake")
    assert run_workflow() == (4, 3)


def test_run_raises_if_round_stores_nothing(monkeypatch):
    monkeypatch.setattr(engine_run.LocalExecutor, "execute", lambda *arguments, **options: [])
    with pytest.raises(MtlsimError, match="stored no results at p = 12, n = 60"):
        run_in_process(write_single_cell_study(PRECISION))


@pytest.mark.parametrize(
    ("statement", "seed", "expected"),
    [
        ("None", PRECISION, "Error: A round of seeds ended without an error, but stored no"),
        ("os._exit(0)", 3, "exited with status 0 before the job was complete"),
        ("sys.exit()", 3, ") called sys.exit()"),
    ],
)
def test_snakemake_fails_if_job_succeeds_without_results(statement, seed, expected):
    run_in_process(write_single_cell_study())
    failed = run_snakemake(
        write_single_cell_study(seed), "--retries", 0, check=False, env=patch_jobs(statement)
    )
    assert failed.returncode == 1
    assert expected in failed.stdout
    assert count_published_seeds() == 2


def test_snakemake_fails_if_publish_is_skipped():
    run_in_process(write_single_cell_study(), report=True)
    failed = run_snakemake(write_single_cell_study(seed=3), "--allowed-rules", "all", check=False)
    assert failed.returncode == 1
    assert "are not those of this study" in failed.stdout


def test_run_raises_if_summary_calls_exit(monkeypatch):
    def exit_process(*_):
        raise SystemExit(0)

    monkeypatch.setattr("mtlsim.engine.postprocess.stages.build_summary", exit_process)
    with pytest.raises(MtlsimError, match=r"exit_process \(.*\) called sys.exit\(0\)"):
        run_in_process(write_single_cell_study())


def test_touch_is_rejected_unless_results_are_current():
    run_in_process(write_single_cell_study(), report=True)
    run_snakemake(write_single_cell_study(), "--touch", "--forceall")
    assert "State        finished" in run_mtlsim("status", "small.yaml").stdout
    rejected = run_snakemake(write_single_cell_study(seed=3), "--touch", check=False)
    assert rejected.returncode == 1
    assert "Error: --touch cannot mark results/small as current" in rejected.stdout
    assert "State        unfinished" in run_mtlsim("status", "small.yaml").stdout


def test_verify_repairs_chunk_that_planning_trusts():
    run_in_process(study := write_single_cell_study(), report=True)
    expected = open_results("small").load()
    chunk = next(OUTPUT_DIRECTORY.glob("results.zarr/error/0.*"))
    chunk.write_bytes(bytes(byte ^ 1 for byte in chunk.read_bytes()))  # and its hard links
    source = "from mtlsim.store import manifest\nmanifest.QUICK_CHECK_BYTES = -1\n"
    env = make_startup_environment(Path("site"), source)
    assert "Nothing to be done" in run_snakemake(study, "--dry-run", env=env).stdout
    run_snakemake(study, "--", OUTPUT_DIRECTORY / "results.zarr", env=env | {"MTLSIM_VERIFY": "1"})
    assert_xarray_close(open_results("small").load(), expected)


def test_read_only_results_are_used_but_not_extended(small_disk):
    run_in_process(write_single_cell_study(), report=True)
    assert small_disk.mount("remount,ro")
    Path("Snakefile").write_text(DOWNSTREAM_SNAKEFILE)
    assert "Nothing to be done" in run_snakemake("small.yaml").stdout
    run_subprocess(*SNAKEMAKE_COMMAND[:3], "copy.csv", "--cores", 2)
    assert Path("copy.csv").read_text() == (OUTPUT_DIRECTORY / "summary.csv").read_text()
    failed = run_snakemake(write_single_cell_study(seed=3), check=False)
    assert "Error: results/small is read-only for this user" in failed.stdout


def test_precision_rounds_match_run_in_process():
    seed = {"precision": 0.001, "most": 60}
    expected = run_in_process(write_single_cell_study(seed)).load()
    shutil.rmtree("results")
    target = OUTPUT_DIRECTORY / "results.zarr"
    run_snakemake("small.yaml", "--retries", 0, "--", target)
    assert list(OUTPUT_DIRECTORY.glob("jobs/*-round2/simulate"))
    assert_xarray_close(open_results("small").load(), expected)
    assert "Nothing to be done" in run_snakemake("small.yaml", "--", target).stdout


def test_default_storage_provider_is_rejected():
    workflow = SimpleNamespace(
        is_main_process=True,
        _prepare_dag=print,
        modifier=SimpleNamespace(is_main_snakefile=lambda: False),
        storage_settings=SimpleNamespace(default_storage_provider="s3"),
    )
    with pytest.raises(SystemExit, match="Error: --default-storage-provider is 's3', but"):
        WorkflowRun(workflow, {"study": str(write_single_cell_study())})
    assert not Path("results").exists()


def test_publishing_imports_no_scipy():
    code = "import sys, mtlsim.cli, mtlsim.store.publishing; print('scipy' in sys.modules)"
    assert run_subprocess(sys.executable, "-c", code).stdout == "False\n"
