"""Fixtures for the tests of the workflow."""

import shlex
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.tracing import Tracer

_PRIVATE_SHELL = ["unshare", "--map-root-user", "--mount", "sh"]


class SmallDisk:
    """A tmpfs at `mount_point`, in the private mount namespace of the process `shell`."""

    def __init__(self, shell, mount_point):
        self._shell, self._mount_point = shell, mount_point
        self.path = Path(f"/proc/{shell.pid}/root{mount_point}")

    def mount(self, options):
        """Mount the disk with `options`, and return whether that succeeded."""
        command = ["mount", "-t", "tmpfs", "-o", options, "none", str(self._mount_point)]
        print(shlex.join(command), "; echo $?", file=self._shell.stdin, flush=True)
        return self._shell.stdout.readline() == "0\n"

    @contextmanager
    def fill(self):
        """Use all the free space until the context exits."""
        filler = self.path / "filler"
        with filler.open("wb", buffering=0) as file, pytest.raises(OSError, match="No space"):
            while True:
                file.write(bytes(2**20))
        yield
        filler.unlink()


@pytest.fixture
def small_disk(working_directory, tmp_path_factory):
    """Make results/ a link to a `SmallDisk`, which only this test can see."""
    if not shutil.which("unshare") or subprocess.run([*_PRIVATE_SHELL, "-c", ":"]).returncode:
        pytest.skip("needs `unshare` and permission to create a mount namespace")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(_PRIVATE_SHELL, text=True, **pipes) as shell:
        disk = SmallDisk(shell, tmp_path_factory.mktemp("disk"))
        if not disk.mount("size=48m"):
            pytest.skip("needs permission to mount a tmpfs")
        (working_directory / "results").symlink_to(disk.path)
        yield disk


@pytest.fixture
def tracer(tmp_path_factory):
    return Tracer(tmp_path_factory.mktemp("trace"))
