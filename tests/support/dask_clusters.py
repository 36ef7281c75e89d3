"""Dask clusters on 127.0.0.1."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import psutil

# dask's command-line tools also open HTTP ports. This script binds those to 127.0.0.1 too.
DASK_SERVER_SCRIPT = """
import asyncio, sys, distributed
local = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
async def serve(role, argument):
    if role == "scheduler":
        server = distributed.Scheduler(port=0, protocol=argument, **local)
    else:
        server = distributed.Worker(argument, nthreads=1, **local)
    async with server:
        print(server.address, flush=True)
        await server.finished()
asyncio.run(serve(*sys.argv[1:]))
"""
HIDE_DIRECTORY_SCRIPT = """
import sys
def reject_access(event, arguments):
    if event in ("open", "os.mkdir", "os.listdir") and str(arguments[0]).startswith({!r}):
        raise FileNotFoundError(arguments[0])
sys.addaudithook(reject_access)
"""


@contextmanager
def start_process(*arguments, **options):
    with psutil.Popen(list(map(str, arguments)), text=True, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                process.terminate()


def make_server_command(hidden_directory=None):
    """Return the command for a dask server that cannot see the files in `hidden_directory`."""
    command = [sys.executable, "-c", DASK_SERVER_SCRIPT]
    if hidden_directory is None:
        return command
    # In a private mount namespace, the path is another, empty directory, as on another machine.
    mount_script = 'mount -t tmpfs none "$0" && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount_script, hidden_directory]
    if shutil.which("unshare") and subprocess.run([*prefix, "true"]).returncode == 0:
        return prefix + command
    return [*command[:2], HIDE_DIRECTORY_SCRIPT.format(str(hidden_directory)) + DASK_SERVER_SCRIPT]


@contextmanager
def start_dask_cluster(tmp_path_factory, protocol="tcp", env=None, hidden_directories=(None, None)):
    """Yield the scheduler's address and the workers, whose working directory is empty.

    There is one worker for each of `hidden_directories`, the directory that it cannot see, if any.
    """
    options = {
        "cwd": tmp_path_factory.mktemp("remote"),
        "env": os.environ | (env or {}),
        "stderr": subprocess.DEVNULL,
    }
    with ExitStack() as stack:
        scheduler = stack.enter_context(
            start_process(
                *make_server_command(), "scheduler", protocol, stdout=subprocess.PIPE, **options
            )
        )
        address = scheduler.stdout.readline().strip()
        workers = [
            stack.enter_context(start_process(*command, "worker", address, **options))
            for command in map(make_server_command, hidden_directories)
        ]
        yield address, workers


@contextmanager
def start_threaded_cluster(worker_count=1):
    """Yield a client of workers that run in this process, with two threads each."""
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False}
    with (
        LocalCluster(
            n_workers=worker_count, threads_per_worker=2, protocol="tcp", **options
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
