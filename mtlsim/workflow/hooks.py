"""Changes to Snakemake's behaviour for which a Snakefile has no directive.

Snakemake compares modification times, which a file server, an archive or a copy can set to any
value. These hooks make it compare checksums wherever a study's files are involved.
"""

import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from mtlsim.core import paths
from mtlsim.core.files import write_atomically
from mtlsim.core.hashing import hash_json
lazy from mtlsim.engine.lock import is_read_only
lazy from mtlsim.store.publishing import read_output_signatures

COMPLETION_FLAG_SUFFIX = (
    ".complete"  # of the flag file that marks a postprocessing stage as complete
)
# This directory has one file for each job of a user's rule that reads the study's results. The file
# contains the hash of the results that the job last read.
_DOWNSTREAM_DIRECTORY = ".downstream"
# Snakemake ignores the mtime of an input whose `ancient` flag is set. mtlsim sets that flag to this
# string on unchanged results. A user's `ancient()` sets it to True, so the two can be
# distinguished.
_ANCIENT_IF_UNCHANGED = "unchanged"
_FLAG_FILE_PATTERN = re.compile(
    rf"{paths.RESULTS_DIRECTORY}/[^/]+/{paths.JOBS_DIRECTORY}/.+\.done"
    rf"|.*mtlsim/.+{re.escape(COMPLETION_FLAG_SUFFIX)}"
)
_PUBLISHED_FILE_PATTERN = re.compile(
    rf"{paths.RESULTS_DIRECTORY}/[^/]+/({'|'.join(paths.RULE_OUTPUTS)})"
)


def wrap_method(instance: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Make `instance.name(...)` call `wrapper(original_method, ...)`."""
    setattr(instance, name, partial(wrapper, getattr(instance, name)))


def register_dag_created_callback(workflow: Any, callback: Callable[[Any], None]) -> None:
    """Call `callback(dag)` before the DAG has any job, in dry runs and cluster jobs too."""

    def prepare_dag(original: Callable[..., None], *arguments: Any, **options: Any) -> None:
        original(*arguments, **options)
        callback(workflow.dag)

    wrap_method(workflow, "_prepare_dag", prepare_dag)


def register_job_finished_callback(dag: Any, callback: Callable[[Any], None]) -> None:
    """Call `callback(job)` after each successful job of `dag`, before its dependants start."""

    async def finish_job(original: Callable[..., Any], job: Any, **options: Any) -> Any:
        for member in job if job.is_group() else [job]:
            callback(member)
        return await original(job, **options)

    wrap_method(dag, "finish", finish_job)


def is_mtlsim_output(path: str) -> bool:
    """Return whether `path` is an output of mtlsim's rules, which write it atomically."""
    return bool(_FLAG_FILE_PATTERN.fullmatch(path) or _PUBLISHED_FILE_PATTERN.fullmatch(path))


def allow_clock_skew(dag: Any) -> None:
    """Exempt the jobs of `dag` that read a study's files from Snakemake's mtime check.

    That check fails any job whose output is older than its input.
    """

    async def check_output_mtime(original: Callable[..., Any], job: Any, outputs: Any) -> None:
        if not any(map(is_mtlsim_output, job.input)):
            await original(job, outputs)

    wrap_method(dag, "check_output_mtime", check_output_mtime)


def check_every_job(dag: Any) -> None:
    """Make `dag` check whether each job must run, even if a job that it depends on must.

    Snakemake finds such jobs with `bfs` and skips their checks, assuming that they run anyway. But
    one with `ancient` inputs then does not run, even if it is forced or lacks an output.
    """

    async def update_needrun(original: Callable[..., Any], **options: Any) -> None:
        bfs, dag.bfs = dag.bfs, lambda *_: ()
        try:
            await original(**options)
        finally:
            dag.bfs = bfs

    wrap_method(dag, "update_needrun", update_needrun)


class DownstreamJobTracker:
    """Reruns a user's job that reads published results if and only if their content changed.

    `digest` names the study's version. `pending_paths` are the outputs of mtlsim's rules that this
    run will change.
    """

    def __init__(
        self, dag: Any, output_directory: Path, digest: str, pending_paths: Iterable[str]
    ) -> None:
        self._dag, self._output_directory, self._digest = dag, output_directory, digest
        self._pending_paths = set(pending_paths)
        self._published_paths = {str(output_directory / name) for name in paths.RULE_OUTPUTS}
        wrap_method(dag, "update_needrun", self._update_needrun)

    async def _update_needrun(self, original: Callable[..., Any], **options: Any) -> None:
        """Force each job that reads the study's results to rerun, unless their hash is unchanged.

        Then call `original`, Snakemake's `update_needrun`.
        """
        for job in self._dag.jobs:
            if not (inputs := self._select_published(job.input)) or not job.output:
                continue
            record_path = self._get_record_path(job)
            input_hash = self._hash_inputs(inputs)
            if input_hash and record_path.exists() and record_path.read_text() == input_hash:
                for file in inputs:
                    file.flags["ancient"] = _ANCIENT_IF_UNCHANGED
            # Force a rerun, unless the job has no recorded hash and the directory is read-only. No
            # hash could be recorded then, so Snakemake's own mtime check decides.
            elif record_path.exists() or not is_read_only(self._output_directory):
                self._dag.forcefiles.update(job.output)
        await original(**options)

    def record_job(self, job: Any) -> None:
        """Record the hash of the results that `job`, which has succeeded, has read."""
        self._pending_paths -= set(map(str, job.output))
        inputs = self._select_published(job.input)
        if inputs and not is_read_only(self._output_directory):
            write_atomically(self._get_record_path(job), self._hash_inputs(inputs).encode())

    def _hash_inputs(self, inputs: list[Any]) -> str:
        """Return a hash of the content that the study gives `inputs`, or "" if it is not known."""
        if not self._pending_paths.isdisjoint(map(str, inputs)):
            return ""
        signatures = read_output_signatures(self._output_directory, self._digest)
        return hash_json({str(path): signatures.get(Path(path).name) for path in inputs})

    def _select_published(self, files: Iterable[Any]) -> list[Any]:
        """Return the published results among `files`, except any that the user marked `ancient`."""
        return [
            file
            for file in files
            if file in self._published_paths and file.flags.get("ancient") is not True
        ]

    def _get_record_path(self, job: Any) -> Path:
        outputs_hash = hash_json(sorted(map(str, job.output)))
        return self._output_directory / _DOWNSTREAM_DIRECTORY / outputs_hash
