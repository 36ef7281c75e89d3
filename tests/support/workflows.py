"""Running Snakemake in the background, and a study that needs every rule after `simulate`."""

import os
import re
import time
from pathlib import Path

import pandas as pd
import psutil
import xarray as xr

from mtlsim import open_comparison, open_results, open_summary
from tests.support.published_files import OUTPUT_DIRECTORY
from tests.support.studies import SNAKEMAKE_COMMAND, write_study_file
from tests.support.tracing import make_startup_environment

ONE_CELL = {"beta": 0.5, "lambda": 1, "gamma": 1}
POSTPROCESS_RULES = (
    "assemble",
    "consolidate",
    "summarise_discrepancy",
    "summarise_tightness",
    "compare_learners",
    "summarise",
    "publish",
    "report",
)
_TABLES = ("discrepancy.csv", "tightness.csv", "summary.csv", "comparison.csv")


def write_learner_study(seed_count=80):
    """Write small.yaml, with two settings, bounds and a learner."""
    Path("mean_feature.py").write_text(
        "def fit(X, y, task, rng):\n    return lambda X, task: X.mean(axis=1)\n"
    )
    grid = {"p": [6, 8], "n": 40, "beta": 0.5, "lambda": [0.1, 1], "gamma": 1, "seed": seed_count}
    return write_study_file(grid=grid, learners={"mine": "mean_feature:fit"})


def load_outputs():
    """Return the published stores and tables of `write_learner_study`, by name."""
    stores = {
        "results": open_results("small"),
        "learner": open_results("small", "mine"),
        "summary": open_summary("small"),
        "comparison": open_comparison("small"),
    }
    # The times of a learner's fits differ between runs.
    outputs = {
        name: store.drop_vars([key for key in store if "seconds" in key]).load()
        for name, store in stores.items()
    }
    for name in _TABLES:
        table = pd.read_csv(OUTPUT_DIRECTORY / name, dtype=str)
        outputs[name] = table.drop(columns="fit_seconds", errors="ignore").to_xarray()
    return outputs


def assert_outputs_equal(actual, expected):
    for name, dataset in expected.items():
        xr.testing.assert_equal(actual[name], dataset)


def read_published_files(*patterns):
    """Return the content of each published file, or of those in the outputs `patterns`."""
    patterns = patterns or ("*.zarr", "*.csv", "*.html", "figures", ".published.json")
    outputs = [path for pattern in patterns for path in OUTPUT_DIRECTORY.glob(pattern)]
    files = (path for output in outputs for path in (output, *output.rglob("*")))
    return {path: path.read_bytes() for path in files if path.is_file()}


def list_rules(stdout):
    """Return the rules in Snakemake's first table of job counts, except `all`."""
    table = stdout.partition("Job stats:")[2].partition("\ntotal")[0]
    return set(re.findall(r"^(\w+) +\d+$", table, re.MULTILINE)) - {"all"}


def start_snakemake(study, *arguments, env=None):
    """Start Snakemake, and append its output to snakemake.log."""
    command = [*SNAKEMAKE_COMMAND, "--configfile", study, "--cores", "2", *map(str, arguments)]
    with Path("snakemake.log").open("a") as log:
        return psutil.Popen(command, stdout=log, stderr=log, env=os.environ | (env or {}))


def patch_jobs(expression, job_path_part=""):
    """Return an environment in which `mtlsim job` evaluates `expression` instead of its work.

    Only the jobs with `job_path_part` in the path of their file are affected.
    """
    source = (
        "import os, sys\n"
        "match sys.orig_argv[1:]:\n"
        f"    case ['-m', 'mtlsim', 'job', path, *_] if {job_path_part!r} in path:\n"
        "        from mtlsim.workflow import job_actions\n"
        f"        job_actions.run_job = lambda *arguments: {expression}\n"
    )
    return make_startup_environment(Path("site"), source)


def wait_until(condition, process):
    """Return the first true result of `condition`. Fail if `process` exits first."""
    deadline = time.monotonic() + 240
    while not (result := condition()):
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result
