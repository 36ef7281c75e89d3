"""Running studies on a real dask cluster and a real Slurm cluster, both on 127.0.0.1."""

import os
import re
import shutil
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

from mtlsim import open_results
from mtlsim import run as run_study
from mtlsim.engine.cluster_executor import connect_to_scheduler
from tests.support.dask_clusters import start_dask_cluster, start_process
from tests.support.studies import (
    ROOT,
    SNAKEMAKE_COMMAND,
    assert_xarray_close,
    compute_study_results,
    run_in_process,
    run_mtlsim,
    run_snakemake,
    run_subprocess,
    write_study_file,
)
from tests.support.tracing import Tracer, shrink_partitions, shrink_summary_chunks
from tests.support.workflows import (
    POSTPROCESS_RULES,
    assert_outputs_equal,
    load_outputs,
    wait_until,
    write_learner_study,
)

pytestmark = pytest.mark.usefixtures("working_directory")
GRID = {"p": [64, 96], "n": 400, "seed": 400}


@pytest.mark.long
def test_dask_cluster_survives_killed_worker(tmp_path_factory):
    expected = compute_study_results("local", grid=GRID)
    with start_dask_cluster(tmp_path_factory) as (address, workers):
        env = os.environ | {"DASK_SCHEDULER_ADDRESS": address}
        with start_process(
            *SNAKEMAKE_COMMAND,
            "--configfile",
            write_study_file(grid=GRID),
            "--cores",
            1,
            "--retries",
            0,
            env=env,
        ) as run:
            wait_until(lambda: list(Path().glob("results/small/jobs/*/simulate/*.log")), run)
            idle_cpu_seconds = workers[0].cpu_times().user
            wait_until(lambda: workers[0].cpu_times().user > idle_cpu_seconds + 0.3, run)
            workers[0].kill()
            assert run.wait(200) == 0
    assert_xarray_close(open_results("small").load(), expected)


@pytest.fixture
def local_outputs(monkeypatch, isolated_imports):
    """The outputs of a local run of small.yaml, which has a learner and several partitions."""
    shrink_partitions(monkeypatch.setattr)
    shrink_summary_chunks(monkeypatch.setattr)
    run_in_process(write_learner_study(seed_count=24))
    outputs = load_outputs()
    shutil.rmtree("results")
    return outputs


@pytest.mark.long
@pytest.mark.parametrize(
    ("entry_point", "is_shared"), [("python", True), ("snakemake", True), ("python", False)]
)
def test_dask_workers_postprocess_if_they_share_the_directory(
    entry_point, is_shared, local_outputs, tmp_path_factory, working_directory
):
    tracer = Tracer(tmp_path_factory.mktemp("trace"))
    hidden_directories = [None if is_shared else working_directory]
    with start_dask_cluster(tmp_path_factory, "tcp", tracer.env, hidden_directories) as started:
        address, (worker,) = started
        if entry_point == "snakemake":
            env = tracer.env | {"DASK_SCHEDULER_ADDRESS": address}
            run_snakemake("small.yaml", "--retries", 0, env=env)
        else:
            with connect_to_scheduler(address) as client:
                run_study("small.yaml", client=client)
    assert_outputs_equal(load_outputs(), local_outputs)
    assert Path("results/small/report.html").exists()
    paths = "\n".join(write.path for write in tracer.list_writes() if write.pid == worker.pid)
    assert bool(paths) == is_shared
    for pattern in (
        r"staging/.*/results.zarr/error/\d",
        r"summarise_discrepancy.zarr/\w+/\d",
        r"summarise_tightness.zarr/\w+/\d",
        r"summary.zarr/\w+/\d",
        r"comparison.zarr/\w+/\d",
        r"figures/",
    ):
        assert bool(re.search(pattern, paths)) == is_shared, pattern


@pytest.mark.long
def test_tls_workers_need_no_data_file_or_model_source(tmp_path_factory, working_directory):
    import dask
    from distributed import Security

    security, pem_paths = Security.temporary(), {}
    for name, content in (("cert", security.tls_ca_file), ("key", security.tls_client_key)):
        pem_paths[name] = str(tmp_path_factory.mktemp("tls") / f"{name}.pem")
        Path(pem_paths[name]).write_text(content)
    env = {
        "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True",
        "DASK_DISTRIBUTED__COMM__TLS__CA_FILE": pem_paths["cert"],
    }
    for role in ("CLIENT", "SCHEDULER", "WORKER"):
        env |= {
            f"DASK_DISTRIBUTED__COMM__TLS__{role}__{name.upper()}": path
            for name, path in pem_paths.items()
        }

    y = np.resize([0, 1], 300)
    pd.DataFrame(np.random.default_rng(0).normal(size=(300, 4)) + y[:, None]).assign(
        label=y, task=np.repeat(["a", "b"], 150)
    ).to_csv("t.csv")
    Path("remote_helper.py").write_text(
        "def noise(rng, count):\n    return rng.laplace(size=(count, 3))"
    )
    Path("remote_model.py").write_text(
        "import remote_helper\ndef draw(rng, task, label, count):\n"
        "    return remote_helper.noise(rng, count) + label"
    )
    models = {
        "file": {"model": "file", "path": "t.csv"},
        "function": {"model": "remote_model:draw"},
    }
    grid = {"p": None, "beta": None}
    expected = {
        name: compute_study_results(name, data=data, grid=grid) for name, data in models.items()
    }
    with (
        start_dask_cluster(tmp_path_factory, "tls", env, [working_directory]) as (address, _),
        dask.config.set(flatten_config(dask.config.collect_env(env))),
        connect_to_scheduler(address) as client,
    ):
        assert address.startswith("tls://127.0.0.1:")
        Path("results").rename("local")
        for name in models:
            assert_xarray_close(
                run_study(f"{name}.yaml", client=client, report=False).load(), expected[name]
            )


@pytest.mark.long
def test_adaptive_cluster_starts_after_no_worker_notice(monkeypatch, capsys):
    from distributed import Client, LocalCluster

    monkeypatch.setattr("mtlsim.engine.cluster.NO_WORKER_NOTICE_SECONDS", 0.1)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False}
    with (
        LocalCluster(n_workers=0, threads_per_worker=1, protocol="tcp", **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        cluster.adapt(minimum=0, maximum=1, interval="500ms")
        results = run_study(write_study_file(), client=client, report=False)
    assert "Waiting for workers" in capsys.readouterr().err
    assert_xarray_close(results.load(), compute_study_results("local"))


def flatten_config(config, prefix=""):
    flat_config = {}
    for key, value in config.items():
        flat_config |= (
            flatten_config(value, f"{prefix}{key}.")
            if isinstance(value, dict)
            else {prefix + key: value}
        )
    return flat_config


@pytest.mark.long
def test_local_run_opens_no_port():
    with start_process(
        *SNAKEMAKE_COMMAND,
        "--configfile",
        write_study_file(grid={"beta": 0, "gamma": 1}),
        "--cores",
        2,
        "--set-threads",
        "simulate=2",
    ) as run:
        seen_pids = set()
        while run.poll() is None:
            try:
                for process in [run, *run.children(recursive=True)]:
                    assert not process.net_connections("inet")
                    seen_pids.add(process.pid)
            except psutil.NoSuchProcess:
                pass
            time.sleep(0.1)
    assert run.returncode == 0
    assert len(seen_pids) > 4


requires_slurm = pytest.mark.skipif(
    not (shutil.which("sbatch") and os.environ.get("MTLSIM_TEST_SLURM")),
    reason="needs Slurm: install it and the slurm extra, and set MTLSIM_TEST_SLURM=1 to allow jobs",
)


@requires_slurm
@pytest.mark.long
def test_slurm_run_ends_if_squeue_forgets_finished_jobs(
    working_directory, local_outputs, tmp_path_factory
):
    squeue = working_directory / "bin/squeue"
    squeue.parent.mkdir()
    squeue.write_text(f'#!/bin/sh\nexec {shutil.which("squeue")} "$@" --states=PENDING,RUNNING\n')
    squeue.chmod(0o755)
    options = ["--profile", "slurm", "--slurm-init-seconds-before-status-checks", 1, "--retries", 0]
    env = Tracer(tmp_path_factory.mktemp("trace")).env  # for the partitions of `local_outputs`
    env["PATH"] = f"{squeue.parent}:{os.environ['PATH']}"
    options += ["--seconds-between-status-checks", 1]
    stdout = run_mtlsim("run", "small.yaml", *options, env=env).stdout
    submitted_rules = set(re.findall(r"SLURM jobid \d+ \(log: \S*rule_(\w+)", stdout))
    assert submitted_rules >= {"simulate", *POSTPROCESS_RULES} - {"consolidate", "publish"}
    assert_outputs_equal(load_outputs(), local_outputs)


@requires_slurm
@pytest.mark.long
def test_slurm_survives_cancelled_job():
    expected, log = compute_study_results("local", grid=GRID), Path("run.log")
    arguments = [
        "--configfile",
        write_study_file(grid=GRID),
        "--profile",
        ROOT / "workflow/profiles/slurm",
    ]
    polling_options = [
        "--slurm-init-seconds-before-status-checks",
        1,
        "--seconds-between-status-checks",
        1,
    ]

    def list_submitted_jobs():
        return re.findall(r"SLURM jobid (\d+) \(log: \S*rule_simulate", log.read_text())

    def get_limits(job):
        """Return the memory limit in MB and the time limit in minutes of the Slurm `job`."""
        description = run_subprocess("scontrol", "show", "job", job).stdout
        hours, minutes = re.search(r"TimeLimit=(\d+):(\d+)", description).groups()
        megabytes = re.search(r"MinMemoryNode=(\d+)M", description)[1]
        return int(megabytes), 60 * int(hours) + int(minutes)

    with (
        log.open("w") as output,
        start_process(*SNAKEMAKE_COMMAND, *arguments, *polling_options, stderr=output) as run,
    ):
        job = wait_until(list_submitted_jobs, run)[0]
        Path("small.yaml").rename("moved.yaml")  # a queued job must not need the study file
        wait_until(lambda: list(Path().glob("results/small/jobs/*/simulate/*.log")), run)
        run_subprocess("scancel", job)
        assert run.wait(240) == 0, log.read_text()
    assert get_limits(list_submitted_jobs()[-1]) == tuple(2 * limit for limit in get_limits(job))
    assert_xarray_close(open_results("small").load(), expected)
