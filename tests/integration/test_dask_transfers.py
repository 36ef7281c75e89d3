"""What a dask client sends and receives, and which process writes the results."""

import os
import pickle
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mtlsim import run as run_study
from mtlsim.core.errors import MtlsimError
from mtlsim.engine import cluster, cluster_executor, cluster_worker, payload
from mtlsim.engine.cluster_executor import ClusterExecutor, connect_to_scheduler
from mtlsim.engine.directory_token import DirectoryToken, create_directory_token
from mtlsim.engine.execution_config import ExecutionConfig
from mtlsim.engine.worker_checks import DependencyReport
from mtlsim.store.shards import SerialisedShard
from tests.support.dask_clusters import start_dask_cluster, start_threaded_cluster
from tests.support.studies import (
    assert_xarray_close,
    compute_study_results,
    load_plan,
    write_study_file,
)

pytestmark = [pytest.mark.usefixtures("working_directory"), pytest.mark.long]


@pytest.fixture
def client_outcomes(monkeypatch):
    """The outcomes that the client saves."""
    outcomes, save_outcome = [], ExecutionConfig.save_outcome

    def record_outcome(config, outcome):
        outcomes.append(outcome)
        return save_outcome(config, outcome)

    monkeypatch.setattr(ExecutionConfig, "save_outcome", record_outcome)
    return outcomes


def execute_study(client, path):
    plan, finished_units = load_plan(path), []
    with ClusterExecutor(client) as executor:
        config = ExecutionConfig.from_study(plan.study)
        assert not executor.execute(config, plan.work_units, finished_units.extend)
    assert not load_plan(path).work_units
    return finished_units


def map_to_writer_pids(runner, directory):
    """Return the IDs of the processes in which `runner` writes 20 files into `directory`."""

    def write_file(index):
        (directory / str(index)).write_text(str(index))
        return index, os.getpid()

    indices, pids = zip(*runner.map_tasks(write_file, range(20)), strict=True)
    assert indices == tuple(range(20))
    assert sorted(int(path.read_text()) for path in directory.iterdir()) == list(indices)
    return set(pids)


@pytest.mark.parametrize("is_shared", [True, False])
def test_workers_write_only_if_they_share_the_directory(
    is_shared, tmp_path_factory, working_directory, client_outcomes
):
    expected = compute_study_results("local")
    client_outcomes.clear()
    (directory := working_directory / "tasks").mkdir()
    hidden_directories = [None if is_shared else working_directory]
    with (
        start_dask_cluster(tmp_path_factory, hidden_directories=hidden_directories) as started,
        connect_to_scheduler(started[0]) as client,
        ClusterExecutor(client) as executor,
    ):
        results = run_study(write_study_file(), client=client, report=False)
        runner = executor.create_task_runner(directory, 0)
        for _ in range(2):
            expected_pid = started[1][0].pid if is_shared else os.getpid()
            assert map_to_writer_pids(runner, directory) == {expected_pid}
    assert bool(client_outcomes) != is_shared
    assert_xarray_close(results.load(), expected)
    assert not list(Path("results").rglob("*.tmp"))


def test_mixed_cluster_uses_sharing_worker_until_it_dies(
    tmp_path_factory, working_directory, monkeypatch
):
    monkeypatch.setattr(cluster, "NO_WORKER_NOTICE_SECONDS", 0.2)
    expected = compute_study_results("local", grid={"p": [8, 10, 12]})
    (directory := working_directory / "tasks").mkdir()
    client_pid, hidden_directories = os.getpid(), [None, working_directory]

    def exit_on_worker(index):
        return index if os.getpid() == client_pid else os._exit(1)

    with (
        start_dask_cluster(tmp_path_factory, hidden_directories=hidden_directories) as started,
        connect_to_scheduler(started[0]) as client,
        ClusterExecutor(client) as executor,
    ):
        client.wait_for_workers(2)
        path = write_study_file(grid={"p": [8, 10, 12]})
        assert_xarray_close(run_study(path, client=client, report=False).load(), expected)
        runner = executor.create_task_runner(directory, 0)
        assert map_to_writer_pids(runner, directory) == {started[1][0].pid}
        assert runner.map_tasks(exit_on_worker, range(3)) == [0, 1, 2]


def test_token_rejects_other_content_and_is_deleted(tmp_path):
    with create_directory_token(tmp_path / "new") as token:
        assert token.is_directory_shared()
        assert not token._replace(content=b"other").is_directory_shared()
    assert not token.is_directory_shared()
    assert not list((tmp_path / "new").iterdir())


def test_worker_stops_writing_after_client_error(monkeypatch):
    def iter_shards(*_):
        started.set()
        while list(Path("results").rglob("*.tmp")):  # the token, which the client deletes
            time.sleep(0.01)
        late_shards.append(SerialisedShard("late.shard", b""))
        yield late_shards[-1]

    def raise_error(*_):
        assert started.wait(60)
        raise KeyboardInterrupt

    late_shards, started = [], threading.Event()
    monkeypatch.setattr(cluster_worker, "compute_shards", iter_shards)
    monkeypatch.setattr(cluster.Cluster, "wait_for_any", raise_error)
    with start_threaded_cluster() as client, pytest.raises(KeyboardInterrupt):
        execute_study(client, write_study_file())
    assert late_shards
    assert not list(Path("results").rglob("late.shard"))


def test_returned_results_are_bounded(monkeypatch, client_outcomes):
    monkeypatch.setattr(DirectoryToken, "is_directory_shared", lambda _: False)
    monkeypatch.setattr(cluster_executor, "MAX_RETURNED_BYTES", 10_000)
    monkeypatch.setattr("mtlsim.engine.shard_builder.MAX_SHARD_SECONDS", -1)
    grid = {"seed": [*range(20), 25, 30]}
    with start_threaded_cluster() as client:
        finished_units = execute_study(client, write_study_file(grid=grid))
    seed_lists = [unit.subgrid.seeds for unit in finished_units if unit.seeded]
    assert sorted(seed for seeds in seed_lists for seed in seeds) == grid["seed"]
    seeded_shards = [shard for shard in client_outcomes if "seeds" in shard.name]
    assert 1 < len(seeded_shards) == len(seed_lists) < len(grid["seed"])
    assert all(len(shard.content.partition(b"\n")[2]) <= 10_000 for shard in seeded_shards)
    assert_xarray_close(
        compute_study_results(grid=grid), compute_study_results("local", grid=grid), 1e-11
    )


def test_user_code_results_reach_client_after_dependency_report(client_outcomes):
    Path("first_feature.py").write_text(
        "def fit(X, y, task, rng):\n    return lambda X, task: X[:, 0]"
    )
    with start_threaded_cluster() as client:
        execute_study(client, write_study_file(learners={"mine": "first_feature:fit"}))
    outcome_types = list(map(type, client_outcomes))
    assert outcome_types
    assert outcome_types == [DependencyReport, SerialisedShard] * (len(outcome_types) // 2)


def test_table_and_theory_are_sent_once(monkeypatch):
    def count_bytes(self, function, *arguments, **options):
        byte_counts.append((function, len(pickle.dumps(arguments))))
        return submit_task(self, function, *arguments, **options)

    byte_counts, submit_task = [], cluster.Cluster.submit_task
    monkeypatch.setattr(cluster.Cluster, "submit_task", count_bytes)
    monkeypatch.setattr("mtlsim.engine.cost_model._WORK_UNIT_OVERHEAD_SECONDS", 0.3)
    features = np.random.default_rng(0).normal(size=(4000, 10))
    frame = pd.DataFrame(features.round(3))
    frame.assign(task=["a", "b"] * 2000, label=np.repeat([0, 1], 2000)).to_csv("t.csv", index=False)
    study = {
        "data": {"model": "file", "path": "t.csv"},
        "grid": {"p": None, "beta": None, "n": [40, 60, 80], "lambda": {"logspace": [-1, 1, 20]}},
    }
    with start_threaded_cluster() as client:
        execute_study(client, write_study_file(**study))
    assert features.nbytes < sum(size for _, size in byte_counts) < 1.8 * features.nbytes
    task_sizes = [size for function, size in byte_counts if function is cluster_worker.compute_task]
    assert len(task_sizes) > 6
    assert max(task_sizes) < 4000
    assert_xarray_close(
        compute_study_results(**study), compute_study_results("local", **study), 1e-11
    )


def test_worker_with_other_software_runs_no_task(monkeypatch, tmp_path):
    client_thread = threading.current_thread()
    monkeypatch.setattr(
        payload, "_hash_source", lambda: str(threading.current_thread() is client_thread)
    )
    with start_threaded_cluster() as client, ClusterExecutor(client) as executor:
        runner = executor.create_task_runner(tmp_path, 0)
        with pytest.raises(MtlsimError, match="A dask worker has another version of mtlsim"):
            runner.map_tasks(Path.touch, [tmp_path / "output"])
    assert not (tmp_path / "output").exists()
