"""`WorkflowRun`, which gives the Snakefile's rules their inputs, outputs and resources.

Snakemake deletes a job's outputs before the job runs, and cannot detect a corrupt file. So the
engine decides what is missing, and no rule declares the only copy of a result. The rules that write
shards, chunks and stores declare flag files. The others declare published copies, and are forced to
run when the checksums of those are not the study's.
"""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

lazy from snakemake.io import ancient, directory

from mtlsim import WORKFLOW
from mtlsim.core import paths
from mtlsim.core.errors import InputError, MtlsimError, reject_system_exit
from mtlsim.core.terminal import escape_unencodable_output
from mtlsim.workflow import hooks
from mtlsim.workflow.first_round import PLANNED_ROUND, plan_first_round
from mtlsim.workflow.job_files import JobFiles
from mtlsim.workflow.logs import RESUME_MESSAGE, iter_job_failures
from mtlsim.workflow.outputs import RuleOutputs
from mtlsim.workflow.progress import SHOW_PROGRESS, WorkflowProgress
lazy from mtlsim.engine.disk_space import require_disk_space
lazy from mtlsim.engine.execution_config import ExecutionConfig
lazy from mtlsim.engine.lock import acquire_lock, is_read_only
lazy from mtlsim.engine.plan import Plan, require_progress
lazy from mtlsim.engine.postprocess.pipeline import Postprocessing
lazy from mtlsim.engine.preflight import run_preflight_checks
lazy from mtlsim.engine.progress import COMPUTE_STAGES
lazy from mtlsim.engine.run import begin_run
lazy from mtlsim.store import publishing
lazy from mtlsim.store.archive import archive_published_results
lazy from mtlsim.study import Study, load_study
lazy from mtlsim.workflow.jobs import STAGE_JOB_NAMES, plan_jobs, plan_stage_job
lazy from mtlsim.workflow.slurm import patch_status_query

_CHECK_RULE = "check_failed_seeds"
_ANY_NAME_PATTERN, _NEVER_MATCHING_PATTERN = "[^/]+", "(?!)"


class WorkflowRun:
    """One Snakemake run of the study that `config` or the command line names.

    A cluster job parses the Snakefile again. There the study is not loaded or planned, and only
    the job's resource requests are read, from a file.
    """

    def __init__(self, workflow: Any, config: dict[str, Any]) -> None:
        self.python_executable = sys.executable
        self.name = str(config.get("name", "study"))
        # The study's hash. It stays empty in a cluster job, which loads no study.
        self.digest = ""
        self.name_pattern = _ANY_NAME_PATTERN
        self.jobs = JobFiles()
        self._workflow = workflow
        # A study with a `precision` (a target standard error) runs in rounds, each of which adds
        # seeds. Any other study has one round. A round's ID is its directory under jobs/, and the
        # rules' wildcard `run`.
        self._round_ids: list[str] = []
        self._config: ExecutionConfig | None = None  # from the latest preflight checks
        self._latest_plan: Any = None
        self._has_published = False
        self._deferred_error: Exception | None = None
        self._lock: IO[str] | None = None
        self._run_id = paths.make_run_id()
        hooks.register_dag_created_callback(workflow, hooks.allow_clock_skew)
        if workflow.is_main_process:
            escape_unencodable_output()
            with _exit_without_traceback():
                self._plan_first_round(config)
            hooks.register_dag_created_callback(workflow, self._configure_dag)
            if SHOW_PROGRESS.get():
                WorkflowProgress(
                    workflow, self.jobs, lambda: (self._latest_plan, self._config, self._slot_count)
                )
            hooks.wrap_method(workflow, "execute", self._execute_workflow)
            hooks.wrap_method(workflow, "delete_output", self._delete_output)

    @property
    def output_directory(self) -> Path:
        return paths.RESULTS_DIRECTORY / self.name

    @property
    def targets(self) -> list[str]:
        """The published files and stores of the study that are outputs of a rule."""
        return self._outputs.list_published_paths(*self._initial_plan.stages) if self.digest else []

    @property
    def comparison_outputs(self) -> list[Any]:
        """The additional outputs of the rule `publish` for a study with learners."""
        if not (self.digest and self._study.file.learners):
            return []
        directory_pattern = paths.RESULTS_DIRECTORY / "{name}"
        return [
            directory(f"{directory_pattern}/{paths.COMPARISON_STORE}"),
            f"{directory_pattern}/{paths.COMPARISON_TABLE}",
        ]

    @property
    def _is_executing(self) -> bool:
        # Snakemake has execution settings only when it runs jobs, or does a dry run.
        return self._workflow.execution_settings is not None and not self._workflow.dryrun

    def _plan_first_round(self, config: dict[str, Any]) -> None:
        """Load and validate the study in `config`, and plan its first round of jobs.

        Only a study with a `precision` has later rounds, which add seeds.
        """
        if provider := self._workflow.storage_settings.default_storage_provider:
            raise InputError(
                f"--default-storage-provider is {provider!r}, but a study's jobs read and write "
                f"{self.output_directory} on a shared file system. Remove the option, and upload "
                "the results with a rule of your own whose output is storage(...)."
            )
        first_round = PLANNED_ROUND.get() or plan_first_round(
            lambda: _load_workflow_study(self._workflow, config),
            self._workflow.output_settings.dryrun,
        )
        self._checker, self._config = first_round.checker, first_round.config
        self._load_seconds = first_round.load_seconds
        self._initial_plan = plan = first_round.postprocessing.plan
        self._study = study = plan.study
        self.name, self.digest, self.name_pattern = study.name, study.digest, re.escape(study.name)
        digests_by_name = vars(self._workflow).setdefault("mtlsim_studies", {})
        if digests_by_name.setdefault(study.name, study.digest) != study.digest:
            raise InputError(
                f"Two Snakemake modules load different studies with name: {study.name!r}. "
                "Give each study its own name."
            )
        self._add_round(first_round.postprocessing)
        self._outputs = RuleOutputs(plan)
        self._outputs.write_completion_flags()

    def _configure_dag(self, dag: Any) -> None:
        """Make `dag` rebuild the study's outputs if their checksums show that they are outdated.

        This overrides Snakemake's own metadata and modification times.
        """
        dag.forcefiles.update(self._outputs.find_outdated_paths())
        hooks.check_every_job(dag)
        pending_paths = self._outputs.list_published_paths(*self._initial_plan.pending_stages)
        tracker = hooks.DownstreamJobTracker(dag, self.output_directory, self.digest, pending_paths)
        if self._is_executing:
            hooks.register_job_finished_callback(dag, tracker.record_job)
            hooks.register_job_finished_callback(dag, self._handle_finished_job)

    def _handle_finished_job(self, job: Any) -> None:
        """Archive the user's edits to the published files, if the next job may replace them.

        Snakemake deletes those files before that job starts, as they are its outputs.
        """
        outputs = set(map(str, job.output))
        if outputs.intersection(self._outputs.list_stage_paths(*self._initial_plan.stages)):
            archive_published_results(self.output_directory)
        final_paths = self._outputs.list_published_paths("assemble", "report")
        self._has_published |= not outputs.isdisjoint(final_paths)

    def _delete_output(self, original: Any, only_temp: bool = False, dryrun: bool = False) -> None:
        """Archive the published files, then call `original`, Snakemake's --delete-all-output."""
        if not dryrun:
            archive_published_results(self.output_directory)
        original(only_temp=only_temp, dryrun=dryrun)

    def _execute_workflow(self, original: Any, executor_plugin: Any, **options: Any) -> Any:
        """Call Snakemake's `original` execute method, then check that the results are published.

        Unlike an `onsuccess` handler, this also runs in a module, with --no-hooks or with no jobs.
        """
        if executor_plugin.name == "slurm":
            patch_status_query(executor_plugin.executor)
        try:
            result = original(executor_plugin=executor_plugin, **options)
        except Exception:
            if self._deferred_error:
                sys.exit(f"Error: {self._deferred_error}")
            raise
        # The DAG has only the rules that the targets need, less any that --until removes.
        outputs = {str(path) for job in self._workflow.dag.jobs for path in job.output}
        names = [Path(path).name for path in self.targets if path in outputs]
        if self._is_executing and names:
            with _exit_without_traceback():
                publishing.require_published(self.output_directory, self.digest, names)
        if self._has_published:
            print(publishing.format_completion_message(self.output_directory))
        elif self._is_executing and names and set(names) <= set(paths.SUMMARY_RULE_TABLES):
            print(f"Tables   {self.output_directory}/{', '.join(names)}")
        return result

    @contextmanager
    def _defer_error(self) -> Iterator[None]:
        """Save an error for `_execute_workflow` to print, and re-raise it.

        Calling `sys.exit` here would not work, as Snakemake's scheduler treats it as Ctrl-C.
        """
        try:
            with reject_system_exit():
                yield
        except (MtlsimError, OSError) as error:
            self._deferred_error = error
            raise

    def get_pending_pattern(self, stage: str) -> str:
        """Return the constraint on the wildcard `job` of the rule that writes the flag of `stage`.

        It matches nothing if the stage is complete, so not even --forceall repeats the stage.
        """
        if not self.digest:
            return _ANY_NAME_PATTERN
        is_pending = stage in self._initial_plan.pending_stages
        return STAGE_JOB_NAMES[stage] if is_pending else _NEVER_MATCHING_PATTERN

    def make_stage_input_function(self, *stages: str) -> Callable[[Any], list[str]]:
        """Return a Snakemake input function that lists the outputs of the study's `stages`.

        Snakemake calls it only if its targets need the study's results, so it also starts the run.
        """

        def list_inputs(wildcards: Any) -> list[str]:
            if not self.digest:
                return []
            with _exit_without_traceback():
                self._outputs.require_output(wildcards.get("job"))
                if self._is_executing and not self._lock:
                    self._start_run()
            return [ancient(path) for path in self._outputs.list_stage_paths(*stages)]

        return list_inputs

    def get_report_inputs(self, _: Any) -> list[str]:
        """Return the inputs of the rule `report`: the published stores of statistics."""
        names = paths.SUMMARY_STORE, paths.COMPARISON_STORE
        return [ancient(path) for path in self.targets if Path(path).name in names]

    def _start_run(self) -> None:
        """Lock the output directory, and write the files of the jobs planned so far."""
        plan = self._initial_plan
        if self._workflow.touch and not plan.is_published:
            raise InputError(
                f"--touch cannot mark {self.output_directory} as current: its checksums are not "
                "this study's. Run without --touch, which computes only what is missing."
            )
        if plan.is_published and is_read_only(self.output_directory):
            return
        require_disk_space(self._postprocessing, self._slot_count)
        self._lock = acquire_lock(self.output_directory)
        begin_run(plan, self._run_id)
        # --touch creates the jobs' logs, so with their files they would count as interrupted.
        if not self._workflow.touch:
            self.jobs.write_files(self.name, self._round_ids[-1])

    @property
    def _slot_count(self) -> int:
        settings = self._workflow.resource_settings
        return settings.nodes or settings.cores or 1

    def _add_round(self, postprocessing: Postprocessing) -> None:
        """Split a plan into jobs, and add them as a new round (a set of jobs planned together)."""
        # Snakemake sets `nodes` only for an executor that submits its jobs to a cluster.
        is_queued = bool(self._workflow.resource_settings.nodes)
        round_number = len(self._round_ids) + 1
        round_id = self._run_id if round_number == 1 else f"{self._run_id}-round{round_number}"
        plan, slot_count = postprocessing.plan, self._slot_count
        # A complete stage has a job too, which Snakemake runs if its published output is missing.
        planned_stages = () if plan.needs_more_seeds else plan.pending_stages
        jobs = [
            plan_stage_job(postprocessing, stage, slot_count, is_queued)
            for stage in plan.stages
            if stage not in planned_stages
        ]
        jobs += plan_jobs(postprocessing, slot_count, is_queued, self._config, self._load_seconds)
        self.jobs.add_jobs(round_id, jobs)
        self._round_ids.append(round_id)
        self._latest_plan, self._postprocessing = plan, postprocessing

    def make_job_input_function(self, *stages: str) -> Callable[[Any], list[str]]:
        """Return a Snakemake input function that lists the .done files of the jobs of `stages`.

        It lists only jobs that were planned together with the requesting job (the wildcard `run`).
        """
        return lambda wildcards: self._list_flag_files(wildcards.run, stages)

    def _list_flag_files(self, round_id: str, stages: tuple[str, ...]) -> list[str]:
        flag_files = self.jobs.list_flag_files(self.name, round_id, stages)
        if _CHECK_RULE in stages and self.jobs.list_flag_files(self.name, round_id, COMPUTE_STAGES):
            round_directory = self.output_directory / paths.JOBS_DIRECTORY / round_id
            flag_files.append(f"{round_directory}/{_CHECK_RULE}/all.done")
        return flag_files

    def make_consolidation_input_function(self, checkpoints: Any) -> Callable[[Any], list[str]]:
        """Return a Snakemake input function that lists the .done files of the `assemble` jobs.

        While the study's `precision` needs more seeds, the function plans another round of jobs
        each time the checkpoint `end_seed_round` completes.
        """

        def list_inputs(wildcards: Any) -> list[str]:
            if not self.digest:
                return []
            while self._latest_plan.needs_more_seeds:
                # `get` raises until the latest jobs have ended. Snakemake then calls this function
                # again.
                checkpoints.end_seed_round.get(name=self.name, run=self._round_ids[-1])
                with self._defer_error():
                    plan = Plan(self._study, self._latest_plan.verify)
                    require_progress(self._latest_plan, plan)
                    with self._checker:
                        self._config = run_preflight_checks(plan, self._checker, self._config)
                    self._add_round(Postprocessing(plan))
                    require_disk_space(self._postprocessing, self._slot_count)
                    self.jobs.write_files(self.name, self._round_ids[-1])
            return self._list_flag_files(self._round_ids[-1], ("assemble",))

        return list_inputs

    def report_failures(self) -> None:
        """Print the cause and log path of each failed job of this run."""
        for failure in iter_job_failures(self.output_directory, run_id=self._run_id):
            print(failure, file=sys.stderr)
        print(RESUME_MESSAGE, file=sys.stderr)


def _load_workflow_study(workflow: Any, config: dict[str, Any]) -> Study:
    """Load the study from the file in --configfile, with the overrides in --config.

    If this workflow is imported as a Snakemake module, load it from the mapping `config` instead.
    """
    if not workflow.modifier.is_main_snakefile():
        return load_study(config["study"] if config.keys() == {"study"} else config)
    settings = workflow.config_settings
    files, overrides = list(settings.configfiles), settings.config_args or ()
    if len(files) > 1:
        raise InputError(
            f"--configfile names {len(files)} files: {', '.join(map(str, files))}. "
            "Give one, as study files are not merged."
        )
    # Clear the option, or Snakemake would pass it to each cluster job, which would fail if the
    # study file had moved.
    settings.configfiles = []
    # Snakemake parses 1e-3 as text and 2027_01 as a number, so parse the file and overrides again.
    return load_study(files[0] if files else WORKFLOW / "config" / "config.yaml", overrides)


@contextmanager
def _exit_without_traceback() -> Iterator[None]:
    """On an `MtlsimError` or `OSError`, print only its message and exit with status 1."""
    try:
        with reject_system_exit():
            yield
    except (MtlsimError, OSError) as error:
        sys.exit(f"Error: {error}")
