"""Writing small studies and running them, through Snakemake or in this process."""

import os
import subprocess
import sys
from pathlib import Path

import xarray as xr
import yaml

from mtlsim import run
from mtlsim.core import paths
from mtlsim.engine.execution_config import ExecutionConfig
from mtlsim.engine.local_executor import LocalExecutor
from mtlsim.engine.plan import Plan
from mtlsim.engine.postprocess.pipeline import Postprocessing
from mtlsim.engine.run import download_missing_data
from mtlsim.store.reader import open_store
from mtlsim.study import load_study

ROOT = Path(__file__).parents[2]
SNAKEMAKE_COMMAND = [sys.executable, "-m", "snakemake", "--snakefile", str(ROOT / "Snakefile")]
GAUSSIAN_DATA = {"model": "gaussian", "shares": [[3, 5], [1, 1]]}
DEFAULT_GRID = {
    "p": 12,
    "n": 60,
    "beta": [0, 0.8],
    "lambda": [0.1, 1, 10],
    "gamma": [0.01, 1],
    "seed": 4,
}


def write_study_file(name="small", data=GAUSSIAN_DATA, grid=None, **options):
    """Write `name`.yaml in the working directory. An axis of `grid` that is None is omitted."""
    grid = {key: value for key, value in (DEFAULT_GRID | (grid or {})).items() if value is not None}
    path = Path(f"{name}.yaml")
    path.write_text(yaml.safe_dump({"name": name, "data": data, "grid": grid, **options}))
    return path


def run_in_process(path, report=False):
    return run(path, cores=1, report=report, progress=False)


def load_plan(path="small.yaml"):
    return Plan(load_study(path))


def compute_shards(plan):
    """Compute the work units of `plan`, and leave their results in shards."""
    if plan.work_units:
        download_missing_data(plan.study)
    with LocalExecutor() as executor:
        failures = executor.execute(ExecutionConfig.from_study(plan.study), plan.work_units)
    assert not failures, failures[0].traceback_text


def assemble_results(plan):
    """Build the stores of `plan` without a summary, and return the LS-SVM's results."""
    if "assemble" in plan.pending_stages:
        plan.study.output_directory.mkdir(parents=True, exist_ok=True)
        Postprocessing(plan).run_stages(["assemble"], LocalExecutor())
    return open_store(plan.version_directory / paths.RESULTS_STORE).load()


def compute_study_results(name="small", **study):
    """Run `study` and return its results, skipping the summary and publishing to save time."""
    plan = load_plan(write_study_file(name, **study))
    compute_shards(plan)
    return assemble_results(plan)


def run_subprocess(*arguments, check=True, env=None, stdin_text=""):
    process = subprocess.run(
        list(map(str, arguments)),
        input=stdin_text,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=280,
        env=os.environ | (env or {}),
    )
    assert not check or process.returncode == 0, process.stdout
    return process


def run_mtlsim(*arguments, **options):
    return run_subprocess(sys.executable, "-m", "mtlsim", *arguments, **options)


def run_snakemake(study, *arguments, **options):
    return run_subprocess(
        *SNAKEMAKE_COMMAND, "--configfile", study, "--cores", 2, *arguments, **options
    )


def get_shard_mtimes(name="small", shard_kind=""):
    """Return each shard's mtime by file name. `shard_kind` is "seeds", "theory" or "" for both."""
    shards = Path("results", name).glob(f"shards/*/*.{shard_kind}*.shard")
    return {path.name: path.stat().st_mtime_ns for path in shards}


def assert_xarray_close(actual, expected, tolerance=0):
    xr.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
