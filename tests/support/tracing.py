"""Tracing and pausing the writes of subprocesses to results/small/.

A subprocess imports this module from `sitecustomize`, so it imports only the standard library.
"""

import itertools
import math
import os
import sys
import time
from pathlib import Path
from typing import NamedTuple

PARTITION_SEED_COUNT = 8
_TRACED_DIRECTORY = "results/small/"
_TARGET_INDEX_BY_EVENT = {"open": 0, "os.remove": 0, "os.rename": 1, "os.link": 1}
_RULES_BY_JOB_NAME = {
    "discrepancy.csv": "summarise_discrepancy",
    "tightness.csv": "summarise_tightness",
    "report.html": "report",
}


class Write(NamedTuple):
    pid: int
    rule: str  # empty outside a job
    event: str
    path: str


def make_startup_environment(directory, source):
    """Return environment variables with which each Python process first runs `source`."""
    directory.mkdir(exist_ok=True)
    (directory / "sitecustomize.py").write_text(source)
    entries = [directory.absolute(), Path(__file__).parents[2], os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(map(str, filter(None, entries)))}


class Tracer:
    """Traces the processes that have the variables `env`, with its own files in `directory`.

    Their studies have small partitions, so that a small study has many.
    """

    def __init__(self, directory):
        self._directory = directory
        source = f"import {__name__}\n{__name__}.trace_process({str(directory)!r})\n"
        self.env = make_startup_environment(directory, source)

    def set_breakpoint(self, rule, write_index=0):
        """Pause one job of `rule` before its write number `write_index`, until `resume_job`."""
        (self._directory / f"{rule}.{write_index}.breakpoint").touch()

    def get_paused_pid(self, rule):
        """Return the ID of the process that is paused in `rule`, or None."""
        paths = self._directory.glob(f"{rule}.*.paused")
        return next((int(path.name.split(".")[1]) for path in paths), None)

    def resume_job(self, rule):
        for path in self._directory.glob(f"{rule}.*.paused"):
            path.unlink()

    def list_writes(self):
        return [
            Write(int(path.stem), *line.split("\t"))
            for path in self._directory.glob("*.trace")
            for line in path.read_text().split("\n")[:-1]
        ]


def shrink_partitions(set_attribute=setattr):
    """Give each partition one setting and few seeds, and make it seem worth a job of its own."""
    from mtlsim.store import partitioning
    from mtlsim.workflow import jobs

    def choose_chunk_sizes(study, _):
        return dict.fromkeys(study.setting_axes, 1) | {"seed": PARTITION_SEED_COUNT}

    set_attribute(partitioning, "choose_chunk_sizes", choose_chunk_sizes)
    set_attribute(jobs, "estimate_assembly_seconds", len)


def shrink_summary_chunks(set_attribute=setattr):
    """Give each setting its own chunk of the summary, and so its own task."""
    from mtlsim.engine.postprocess import summary

    set_attribute(summary, "_MAX_CHUNK_ROW_COUNT", 1)


def trace_process(directory):
    """Record this process's writes in `directory`, and pause it at any breakpoint there."""
    rule, write_indices = _get_rule(), itertools.count()
    if sys.orig_argv[1:3] == ["-m", "snakemake"] or sys.orig_argv[2:4] == ["mtlsim", "run"]:
        shrink_partitions()
    elif rule.startswith("summarise"):
        shrink_summary_chunks()
    elif rule == "simulate":
        from mtlsim.engine import shard_builder

        shard_builder.MAX_SHARD_SECONDS = math.inf  # so that no checkpoint writes a seed again

    def trace_write(event, arguments):
        if event not in _TARGET_INDEX_BY_EVENT:
            return
        path = str(arguments[_TARGET_INDEX_BY_EVENT[event]])
        is_read = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if _TRACED_DIRECTORY not in path or is_read:
            return
        breakpoint_path = Path(directory, f"{rule}.{next(write_indices)}.breakpoint")
        _wait_at_breakpoint(breakpoint_path, Path(directory, f"{rule}.{os.getpid()}.paused"))
        with Path(directory, f"{os.getpid()}.trace").open("a") as file:
            file.write(f"{rule}\t{event}\t{path.partition(_TRACED_DIRECTORY)[2]}\n")

    sys.addaudithook(trace_write)


def _get_rule():
    """Return the rule whose job this process runs, or ""."""
    match sys.orig_argv[1:]:
        case ["-m", "mtlsim", "publish", *_]:
            return "publish"
        case ["-m", "mtlsim", "job", job_file, *_]:
            path = Path(job_file)
            name = path.stem if path.parent.name == "postprocess" else path.parent.name
            return _RULES_BY_JOB_NAME.get(name, name)
    return ""


def _wait_at_breakpoint(breakpoint_path, paused_path):
    try:
        breakpoint_path.rename(paused_path)  # atomic, so only one job pauses
    except FileNotFoundError:
        return
    deadline = time.monotonic() + 280  # so that no process outlives a failed test for long
    while paused_path.exists() and time.monotonic() < deadline:
        time.sleep(0.02)
