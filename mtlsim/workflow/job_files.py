"""The files in results/<name>/jobs/ through which Snakemake's rules find their jobs."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

lazy import cloudpickle

from mtlsim.core import paths
from mtlsim.core.files import write_atomically
from mtlsim.workflow.logs import ERROR_PREFIX
lazy from mtlsim.workflow.job_actions import Job

# The shell command of a job. It fails if the job's empty .done file is missing: `mtlsim job` writes
# that file last, so the process must have exited early.
JOB_COMMAND = (
    "rm -f {params.job:q}.done;"
    " {params.python:q} -m mtlsim job {params.job:q}.job --threads {threads} > {log:q}"
    " && (test -e {params.job:q}.done || ! echo '"
    + ERROR_PREFIX
    + "its process exited with status 0 before the job was complete' >> {log:q})"
)
_RESOURCE_REQUESTS_NAME = "requests.json"


class JobFiles:
    """The jobs of a run, by their directory under jobs/: <round>/<rule>, or postprocess.

    In a cluster job, which plans nothing, it is empty and reads the resource requests from files.
    """

    def __init__(self) -> None:
        self._jobs: dict[str, dict[str, Job]] = defaultdict(dict)  # then by name

    def add_jobs(self, round_id: str, jobs: Iterable[Job]) -> None:
        for job in jobs:
            is_postprocess = job.directory_name == paths.POSTPROCESS_JOBS_DIRECTORY
            self._jobs[
                job.directory_name if is_postprocess else f"{round_id}/{job.directory_name}"
            ][job.name] = job

    def list_flag_files(self, study_name: str, round_id: str, stages: Collection[str]) -> list[str]:
        """Return the .done file of each job of `stages` in the round `round_id`."""
        return [
            f"{_get_jobs_directory(study_name)}/{round_id}/{stage}/{name}.done"
            for stage in stages
            for name in self._jobs.get(f"{round_id}/{stage}", ())
        ]

    def write_files(self, study_name: str, round_id: str) -> None:
        """Write the .job files and resource requests of `round_id`, and those of postprocessing."""
        for directory_name, jobs in self._jobs.items():
            if directory_name.partition("/")[0] in (round_id, paths.POSTPROCESS_JOBS_DIRECTORY):
                directory = _get_jobs_directory(study_name) / directory_name
                for name, job in jobs.items():
                    if job.action:
                        _update_file(directory / f"{name}.job", cloudpickle.dumps(job))
                requests = {name: job.compute_resources() for name, job in jobs.items()}
                _update_file(directory / _RESOURCE_REQUESTS_NAME, json.dumps(requests).encode())

    def get_job(self, wildcards: Any) -> Job:
        return self._jobs[_get_directory_name(wildcards)][wildcards.job]

    # Snakemake calls the following methods, and passes `threads` and `attempt` by name.

    def get_path_stem(self, wildcards: Any) -> str:
        """Return the path of the job's files, without a suffix."""
        directory = _get_jobs_directory(wildcards.name) / _get_directory_name(wildcards)
        return f"{directory}/{wildcards.job}"

    def get_thread_count(self, wildcards: Any) -> int:
        return self._get_request(wildcards)["threads"]

    def compute_memory_mb(self, wildcards: Any, threads: int, attempt: int) -> int:
        """Return the request, doubled for each retry, and scaled for any further `threads`."""
        request = self._get_request(wildcards)
        return request["mem_mb"] * max(1, threads // request["threads"]) * 2 ** (attempt - 1)

    def compute_runtime(self, wildcards: Any, attempt: int) -> int:
        """Return the requested minutes, doubled for each retry."""
        return self._get_request(wildcards)["runtime"] * 2 ** (attempt - 1)

    def _get_request(self, wildcards: Any) -> dict[str, int]:
        if jobs := self._jobs.get(directory_name := _get_directory_name(wildcards)):
            return jobs[wildcards.job].compute_resources()
        return _read_requests(_get_jobs_directory(wildcards.name) / directory_name)[wildcards.job]


def _get_jobs_directory(study_name: str) -> Path:
    return paths.RESULTS_DIRECTORY / study_name / paths.JOBS_DIRECTORY


def _get_directory_name(wildcards: Any) -> str:
    if wildcards.get("run"):
        return f"{wildcards.run}/{wildcards.stage}"
    return paths.POSTPROCESS_JOBS_DIRECTORY


@cache
def _read_requests(directory: Path) -> dict[str, dict[str, int]]:
    return json.loads((directory / _RESOURCE_REQUESTS_NAME).read_bytes())


def _update_file(path: Path, content: bytes) -> None:
    """Write `content` to `path` unless it is there, so that a finished study stays untouched."""
    with suppress(FileNotFoundError):
        if path.read_bytes() == content:
            return
    write_atomically(path, content, sync=False)
