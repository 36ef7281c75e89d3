"""End-to-end runs through the `snakemake` and `mtlsim` commands."""

import json
import re
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from mtlsim import open_results
from tests.support.studies import (
    SNAKEMAKE_COMMAND,
    assert_xarray_close,
    run_in_process,
    run_mtlsim,
    run_snakemake,
    run_subprocess,
    write_study_file,
)
from tests.support.workflows import ONE_CELL, list_rules, start_snakemake, wait_until

pytestmark = [pytest.mark.usefixtures("working_directory"), pytest.mark.long]
OUTPUT_DIRECTORY = Path("results/small")


def test_snakemake_locks_publishes_and_skips_finished_study():
    study = write_study_file(
        grid=ONE_CELL | {"n": None, "n_over_p": 5, "beta": None},
        data={"model": "gaussian", "tasks": 1},
    )
    for option in ("--dry-run", "--dag", "--summary"):
        assert "publish" in run_snakemake(study, option).stdout or option == "--summary"
    assert not Path("results").exists()
    with start_snakemake(study) as first_run:
        wait_until(lambda: list(OUTPUT_DIRECTORY.glob("jobs/*/*/requests.json")), first_run)
        first_run.suspend()
        try:
            second_run = run_snakemake(study, check=False)
            assert "summary.csv" in run_snakemake(study, "--summary").stdout
            assert "running" in run_mtlsim("status", study).stdout
            other_stdout = run_snakemake(
                write_study_file("other", grid=ONE_CELL), env={"PYTHONIOENCODING": "ascii"}
            ).stdout
        finally:
            first_run.resume()
        assert second_run.returncode
        assert "Error: Study 'small' is already running" in second_run.stdout
        assert "Does the theory hold" in other_stdout
        assert "results/other/report.html" in other_stdout
        assert first_run.wait() == 0

    # No key of config/config.yaml leaks into the study.
    resolved = json.loads(open_results("small").attrs["study"])
    assert resolved["grid"] == {"p": [12], "n_over_p": [5], "lambda": [1], "gamma": [1], "seed": 4}
    assert "shares" not in resolved["data"]
    assert resolved["focus"] == {}

    mtimes = {path: path.stat().st_mtime_ns for path in OUTPUT_DIRECTORY.rglob("*")}
    assert "Nothing to be done" in run_snakemake(study).stdout
    run_snakemake(study, "--report", "snakemake.html")
    assert "report.html" in Path("snakemake.html").read_text()
    shutil.rmtree(".snakemake")
    assert "Nothing to be done" in run_mtlsim("run", study, "--retries", 0).stdout
    assert mtimes == {path: path.stat().st_mtime_ns for path in OUTPUT_DIRECTORY.rglob("*")}
    xr.Dataset({"user_variable": 7}).to_zarr(
        OUTPUT_DIRECTORY / "results.zarr", mode="a", consolidated=False
    )
    run_snakemake(study, "--delete-all")
    assert list(OUTPUT_DIRECTORY.glob("versions/kept-*/results.zarr/user_variable"))
    assert not (OUTPUT_DIRECTORY / "results.zarr").exists()
    rules = list_rules(run_snakemake(study, "--forceall").stdout)
    assert rules == {"summarise_discrepancy", "summarise_tightness", "publish", "report"}
    (version_directory,) = {path.parent for path in mtimes if path.name == ".assemble.json"}
    assert all(
        path.stat().st_mtime_ns == mtime
        for path, mtime in mtimes.items()
        if version_directory in path.parents
    )
    assert "finished" in run_mtlsim("status", study).stdout


@pytest.mark.parametrize(
    "run_command", [run_snakemake, partial(run_mtlsim, "run")], ids=["snakemake", "mtlsim"]
)
def test_invalid_study_writes_nothing_and_shows_no_traceback(run_command):
    process = run_command(write_study_file(grid={"lambda": [1, -1]}), check=False)
    assert process.returncode
    assert process.stdout.splitlines()[-1].endswith(
        "grid.lambda: -1 is not allowed; use a value of at least 1e-08."
    )
    assert "Traceback" not in process.stdout
    assert not Path("results").exists()


def test_config_overrides_are_applied_and_validated():
    assert (
        "results/2027_01/"
        in run_snakemake(write_study_file(), "-n", "--config", "name=2027_01").stdout
    )
    stdout = run_mtlsim(
        "run", write_study_file(), "-n", "--config", "grid.seed=5", "grid.p=7"
    ).stdout
    assert "training at p=7+n=60+seeds=0-4" in stdout
    assert (
        "unknown key 'sed'"
        in run_snakemake(write_study_file(), "-n", "--config", "sed=3", check=False).stdout
    )


def test_abandoned_run_does_not_publish_or_print_old_findings():
    run_in_process(write_study_file(grid=ONE_CELL), report=True)
    expected = open_results("small").load()
    assert (
        "Does the theory"
        not in run_snakemake(
            write_study_file(grid=ONE_CELL | {"p": 5}), "--until", "simulate"
        ).stdout
    )
    stale_jobs = [*OUTPUT_DIRECTORY.glob("jobs/*/assemble/*.job")]
    stale_jobs.append(OUTPUT_DIRECTORY / "jobs/postprocess/consolidate.job")
    assert len(stale_jobs) == 2
    run_snakemake(write_study_file(grid=ONE_CELL))
    for path in stale_jobs:
        run_mtlsim("job", path)
    assert_xarray_close(open_results("small").load(), expected)


def test_failed_seed_is_reported_not_retried_and_other_seeds_are_kept():
    Path("flaky.py").write_text(
        "import pathlib, warnings\n"
        "def draw(rng, task, label, count):\n"
        "    seed = rng.bit_generator.seed_seq.entropy\n"
        "    if (count, task, label) == (15, 0, 1):\n"
        "        print(seed, file=open('calls', 'a'), flush=True)\n"
        "        warnings.warn('test warning')\n"
        "        if seed == 1 and pathlib.Path('broken').exists():\n"
        "            raise RuntimeError('test failure')\n"
        "    return rng.normal(label, 1, (count, 3))\n"
    )
    study = write_study_file(
        data={"model": "flaky:draw"}, grid=ONE_CELL | {"p": None, "beta": None}
    )
    Path("broken").touch()
    failed, status = run_snakemake(study, check=False), run_mtlsim("status", study).stdout
    assert failed.returncode
    for output in (failed.stdout, status):
        assert re.search("Seed 1 failed at n = 60: .* test failure", output)
    assert "flaky.py" in Path(status.split("Log: ")[1].strip()).read_text()
    assert "3 of 4 cells" in status
    Path("broken").unlink()
    assert run_snakemake(study).stdout.count('4 times: "test warning"') == 1
    assert Path("calls").read_text().split() == ["0", "1", "2", "3", "1"]


def test_user_profile_overrides_bundled_profiles(working_directory):
    profile = working_directory / "config/snakemake/slurm/config.yaml"
    profile.parent.mkdir(parents=True)
    profile.write_text("cores: 1\nretries: 0\nquiet: [host]\nuntil: [simulate]")
    write_study_file().rename("study.yaml")
    environment = {"XDG_CONFIG_HOME": str(working_directory / "config")}
    assert "Provided cores: 1" in run_mtlsim("run", "--profile", "slurm", env=environment).stdout
    assert list_rules(run_mtlsim("run", "-n", "--profile", profile).stdout) <= {"simulate"}


SNAKEFILE = """
import mtlsim

def make_study(name, seeds):
    grid = {"p": 6, "n": 40, "beta": 0.5, "lambda": 1, "gamma": 1, "seed": seeds}
    return {"name": name, "data": {"model": "gaussian"}, "grid": grid, "bounds": False}

rule copy_summary:
    input: "results/one/summary.csv", "results/two/results.zarr"
    output: "copy.csv"
    shell: "cp {input[0]} {output}"

module one:
    snakefile: mtlsim.SNAKEFILE
    config: make_study("one", config["seeds"])

module two:
    snakefile: mtlsim.SNAKEFILE
    config: {"study": "two.yaml"}

use rule * from one as one_*
use rule * from two as two_*
"""


def test_user_rule_tracks_two_study_modules():
    Path("Snakefile").write_text(SNAKEFILE)
    write_study_file("two", grid=ONE_CELL, bounds=False)

    def run_workflow(seed_count):
        output = run_subprocess(
            *SNAKEMAKE_COMMAND[:3], "copy.csv", "-c2", "--config", f"seeds={seed_count}"
        ).stdout
        assert (pd.read_csv("copy.csv").n_seeds == seed_count).all()
        return output

    run_workflow(2)
    assert "Nothing to be done" in run_workflow(2)
    assert "two: " not in run_workflow(3)
    shutil.rmtree(".snakemake")
    assert "training" not in run_workflow(2)
    assert "training" not in run_workflow(3)
    shutil.rmtree(".snakemake")
    assert "Nothing to be done" in run_workflow(3)


def test_lint_asks_only_for_conda_environments():
    lints = re.findall(r"\* (.*):", run_snakemake(write_study_file(), "--lint", check=False).stdout)
    assert set(lints) == {"Specify a conda environment or container for each rule."}


def test_init_writes_example_and_plan_estimates_large_study():
    run_mtlsim("init")
    assert "already exists" in run_mtlsim("init", check=False).stdout
    assert (
        "1,560 = 2 p x 1 n_over_p x 3 beta x 13 lam x 1 gamma x 20 seed"
        in run_mtlsim("plan").stdout
    )
    large_study = write_study_file(
        grid={"p": 256, "n": 1152, "lambda": {"logspace": [-3, 3, 250]}, "seed": 10_000}
    )
    plan = run_mtlsim("plan", large_study).stdout
    assert "0 of 10,000,000 cells" in plan
    assert all(row in plan for row in ("To do", "CPU time", "Peak memory", "Disk"))
    assert "training" in run_snakemake(large_study, "--dry-run").stdout
    assert not Path("results").exists()


def test_tune_reports_transfer_and_rejects_small_task():
    rng, task = np.random.default_rng(0), np.repeat(["[b]ig", "NA"], [600, 100])
    y = np.resize([1, -1], len(task))
    frame = pd.DataFrame(rng.normal(size=(len(y), 1000)) + 0.05 * y[:, None]).assign(
        task=task, label=y
    )
    frame.to_csv("data.csv", index=False, sep=";")
    big, small = json.loads(run_mtlsim("tune", "data.csv", "--json").stdout)["tasks"]
    assert (big["task"], small["task"], small["samples"]) == ("[b]ig", "NA", 100)
    assert small["predicted_gain"] > 0.02
    assert small["others_help"] in ("yes", "probably")
    assert small["label_gaps"]["[b]ig"] > 0
    assert (
        f"{big['predicted_error']:.3f}" in run_mtlsim("tune", "data.csv").stdout.split("[b]ig")[1]
    )
    frame[:602].to_csv("data.csv", index=False)
    stdout = run_mtlsim("tune", "data.csv", "--task", "NA", check=False).stdout
    assert stdout.startswith("Error: ")
    assert "'NA'" in stdout


def test_import_does_not_load_heavy_libraries():
    script = (
        "import sys, mtlsim, mtlsim.workflow.jobs; print({'sklearn', 'xarray', 'matplotlib'} & "
        "set(sys.modules))"
    )
    assert run_subprocess(sys.executable, "-c", script).stdout == "set()\n"
