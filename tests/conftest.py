"""Settings and fixtures for all tests."""

import gc
import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from mtlsim.core.paths import RESULTS_STORE
from mtlsim.engine.local_executor import LocalExecutor

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# With so many libraries loaded, garbage collection would take much of the test time.
gc.set_threshold(100_000)
# A shell's background job ignores SIGINT, and the subprocesses that tests interrupt would too.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def one_blas_thread():
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def real_data():
    if "MTLSIM_DATA" not in os.environ:
        pytest.skip("needs data: set MTLSIM_DATA to a directory with mnist/ and amazon-review/")
    return Path(os.environ["MTLSIM_DATA"]).resolve()


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Change to an empty directory, and hide any dask scheduler in the environment."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DASK_SCHEDULER_ADDRESS", raising=False)
    return tmp_path


@pytest.fixture(autouse=True)
def worker_start_method(request, monkeypatch):
    """Fork worker processes, which saves a second per worker, unless a test is marked `spawn`."""
    use_fork = request.node.get_closest_marker("spawn") is None
    monkeypatch.setattr("mtlsim.engine.workers.is_single_threaded", lambda: use_fork)


@pytest.fixture
def isolated_imports(tmp_path_factory, monkeypatch):
    """Unload the modules that a test wrote, as the next test may write others with their names."""
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(
            str(tmp_path_factory.getbasetemp())
        ):
            del sys.modules[name]


@pytest.fixture
def without_summary(request, monkeypatch):
    """Make `mtlsim.run` assemble the results only, which halves its time. Not in long tests."""
    if request.node.get_closest_marker("long") is None:
        monkeypatch.setattr(
            "mtlsim.engine.postprocess.stages.Stage._build_outputs", lambda *_: None
        )
        monkeypatch.setattr("mtlsim.core.paths.STORES", (RESULTS_STORE,))


@pytest.fixture
def computed_units(monkeypatch):
    """A list that receives every work unit that this process computes or gives to a worker."""
    units, execute = [], LocalExecutor.execute

    def record_and_execute(self, config, work_units, *arguments):
        units.extend(work_units)
        return execute(self, config, work_units, *arguments)

    monkeypatch.setattr(LocalExecutor, "execute", record_and_execute)
    return units
