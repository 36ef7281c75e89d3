"""The `mnist` model and its download."""

import socket
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest

from mtlsim import open_results, summarise
from mtlsim.core.errors import MtlsimError
from mtlsim.data import mnist_files
from mtlsim.study import load_study
from tests.support.data_models import NO_GEOMETRY_AXES, write_idx
from tests.support.oracles import load_reference_cases
from tests.support.studies import (
    compute_study_results,
    run_in_process,
    run_mtlsim,
    write_study_file,
)

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.fixture
def mirror(working_directory, monkeypatch):
    """Serve working_directory/served on 127.0.0.1, and yield the list of requested paths."""
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    with HTTPServer(
        ("127.0.0.1", 0), partial(Handler, directory=working_directory / "served")
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        monkeypatch.setenv("MTLSIM_MNIST_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(mnist_files, "_RETRY_DELAY_SECONDS", 0.001)
        yield requests
        server.shutdown()


def test_edited_idx_files_are_read_again():
    images, digits = np.zeros((200, 2, 2)), np.arange(200) % 10
    data = {"model": "mnist", "source": "7v9", "path": "idx"}
    study = {"data": data, "grid": {"n": 16, "lambda": 1, "gamma": 1, "seed": 1}}
    keys = set()
    for pixel in (1, 2):
        write_idx(Path("idx"), images + pixel, digits)
        (setting,) = load_study(study).settings
        assert (setting.model.load_images()[0] == pixel).all()
        keys.add(setting.key)
    assert len(keys) == 2


def test_download_verifies_checksum_and_names_directory(working_directory, mirror, monkeypatch):
    with pytest.raises(
        MtlsimError, match=f"Could not download .* in {working_directory}/resources/mnist"
    ):
        mnist_files.download_training_set()
    write_idx(working_directory / "served", np.zeros((4, 2, 2)), np.arange(4))
    with pytest.raises(MtlsimError, match="is not MNIST: its MD5 is"):
        mnist_files.download_training_set()
    assert not Path("resources").exists()
    monkeypatch.setattr(
        mnist_files, "EXPECTED_MD5", mnist_files.compute_checksums(working_directory / "served")
    )
    mnist_files.download_training_set()
    assert mnist_files.is_downloaded()


def test_download_retries_after_timeout(monkeypatch):
    monkeypatch.setattr(mnist_files, "_TIMEOUT_SECONDS", 0.05)
    monkeypatch.setattr(mnist_files, "_RETRY_DELAY_SECONDS", 0.001)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    # The kernel accepts the connections, but nothing responds.
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("MTLSIM_MNIST_URL", f"http://127.0.0.1:{server.getsockname()[1]}")
        with pytest.raises(MtlsimError, match=r"Could not download .*timed out"):
            mnist_files.download_training_set()
        server.settimeout(1)
        for _ in range(1 + mnist_files._RETRY_COUNT):
            server.accept()[0].close()
    assert socket.getdefaulttimeout() is None
    assert not Path("resources").exists()


@pytest.mark.long
def test_workflow_downloads_mnist_once(working_directory, mirror, real_data):
    (working_directory / "served").symlink_to(real_data / "mnist")
    grid = NO_GEOMETRY_AXES | {"lambda": 1, "gamma": 1, "seed": 1}
    keys = {"data": {"model": "mnist", "source": "7v9"}, "bounds": False, "alone": False}
    path = write_study_file(grid=grid, **keys)
    assert "preparing the data" in run_mtlsim("run", path, "--retries", 0).stdout
    run_in_process(write_study_file(grid=grid | {"seed": 2}, **keys))
    assert len(mirror) == 2
    assert open_results("small").error.notnull().all()


@pytest.mark.parametrize("case", load_reference_cases("fig3"), ids=lambda case: case["source"])
@pytest.mark.long
def test_mnist_reproduces_figure_3(case, real_data):
    data = {
        "model": "mnist",
        "source": case["source"],
        "path": str(real_data / "mnist"),
        "shares": [[1, 1], [9, 9]],
    }
    grid = NO_GEOMETRY_AXES | {"n": 1000, "lambda": case["lam"], "gamma": 1, "seed": 8}
    summary = (
        summarise(compute_study_results(data=data, grid=grid, bounds=False, alone=False))
        .sel(task=0)
        .squeeze()
    )
    np.testing.assert_allclose(summary.error_theory, case["error_theory"], atol=5e-4)
    assert (
        abs(summary.error_mean - case["error"])
        < 4 * np.hypot(summary.error_mcse.values, case["error_mcse"])
    ).all()
