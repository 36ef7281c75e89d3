"""Mapping postprocessing tasks over threads, processes and dask workers."""

import os
import threading
import time
from contextlib import contextmanager
from functools import partial

import numpy as np
import psutil
import pytest
from threadpoolctl import threadpool_info

from mtlsim.core.errors import CorruptStoreError, MtlsimError
from mtlsim.engine.cluster_executor import ClusterExecutor
from mtlsim.engine.local_executor import LocalExecutor
from tests.support.dask_clusters import start_threaded_cluster

LONG_SECONDS = 1000
BACKENDS = ["threads", pytest.param("processes", marks=pytest.mark.long), "cluster"]


@contextmanager
def open_runner(backend, directory):
    if backend == "cluster":
        with start_threaded_cluster() as client, ClusterExecutor(client) as executor:
            yield executor.create_task_runner(directory, 0)
    else:
        with LocalExecutor(2) as executor:
            yield executor.create_task_runner(directory, LONG_SECONDS * (backend == "processes"))


def get_location(_):
    return os.getpid(), threading.get_ident()


@pytest.mark.parametrize("backend", BACKENDS)
def test_map_tasks_keeps_order_and_limits_blas(backend, tmp_path):
    offsets = np.arange(3)
    items = ["0", (len, "abc"), *range(40)]  # dask would read the first two as a key and a task
    with open_runner(backend, tmp_path) as runner:
        assert runner.slot_count == 2
        assert runner.map_tasks(lambda item: item, items) == items
        assert runner.map_tasks(lambda index: offsets[index] + 1, [2, 0]) == [3, 1]
        assert runner.map_tasks(str, []) == []
        assert get_location(0) not in runner.map_tasks(get_location, range(4))
        for libraries in runner.map_tasks(lambda _: threadpool_info(), range(2)):
            assert {library["num_threads"] for library in libraries} == {1}
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("backend", BACKENDS)
def test_exception_keeps_type_and_leaves_no_task_running(backend, tmp_path):
    def run_task(error):
        if error:
            while not (tmp_path / "started").exists():
                time.sleep(0.01)
            raise error
        (tmp_path / "pid").write_text(str(os.getpid()))
        (tmp_path / "started").touch()
        time.sleep(0.2)
        (tmp_path / "finished").touch()

    with open_runner(backend, tmp_path) as runner:
        for error in (CorruptStoreError("checksum"), OSError(28, "full"), MtlsimError("failed")):
            with pytest.raises(type(error)) as raised:
                runner.map_tasks(run_task, [None, error])
            assert (type(raised.value), raised.value.args) == (type(error), error.args)
            pid = int((tmp_path / "pid").read_text())
            assert (tmp_path / "finished").exists() or not psutil.pid_exists(pid)
            for path in list(tmp_path.iterdir()):
                path.unlink()


@pytest.mark.parametrize("backend", BACKENDS)
def test_tasks_without_threads_never_overlap_in_one_process(backend, tmp_path):
    def run_task(_):
        (path := tmp_path / str(os.getpid())).touch(exist_ok=False)
        time.sleep(0.02)
        path.unlink()

    with open_runner(backend, tmp_path) as runner:
        assert runner.map_tasks(run_task, range(6), allow_threads=False) == [None] * 6


@pytest.mark.parametrize(("core_count", "item_count"), [(1, 3), (2, 1)])
def test_one_core_or_one_item_runs_inline(core_count, item_count, tmp_path):
    runner = LocalExecutor(core_count).create_task_runner(tmp_path, LONG_SECONDS)
    assert set(runner.map_tasks(get_location, range(item_count))) == {get_location(0)}


def test_unpicklable_function_runs_in_threads(tmp_path):
    with open_runner("processes", tmp_path) as runner:
        function = partial(lambda lock, item: item, threading.Lock())
        assert runner.map_tasks(function, range(3)) == [0, 1, 2]


@pytest.mark.long
def test_processes_are_reused_and_load_function_once(tmp_path):
    def record_load():
        with (tmp_path / "loads").open("a") as file:
            print(os.getpid(), file=file)
        return lambda _: os.getpid()

    class Function:
        def __reduce__(self):
            return record_load, ()

    with open_runner("processes", tmp_path) as runner:
        pids = set(runner.map_tasks(Function(), range(50)))
        assert sorted(map(int, (tmp_path / "loads").read_text().split())) == sorted(pids)
        assert len(pids.union(runner.map_tasks(Function(), range(50)))) <= 2
        with pytest.raises(MtlsimError, match="worker processes ended unexpectedly"):
            runner.map_tasks(os._exit, [1, 1])
