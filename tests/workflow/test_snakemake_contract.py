"""The behaviour of Snakemake's undocumented methods and attributes that mtlsim.workflow uses.

A failure here names what a new release of Snakemake or of its Slurm plugin has changed.
"""

import inspect
import json
import os
import sys
import time
from pathlib import Path

import pytest

from tests.support.studies import run_subprocess

pytestmark = [pytest.mark.usefixtures("working_directory"), pytest.mark.long]
SNAKEFILE = """
import json, logging
from mtlsim.workflow import hooks

def record(name, value=True):
    print("EVENT", json.dumps([name, value]), flush=True)

def execute(original, executor_plugin, **options):
    record("executor", [executor_plugin.name, isinstance(executor_plugin.executor, type)])
    handlers, output = logging.getLogger("snakemake.logging").handlers, workflow.output_settings
    record("has_stream_handler", "DefaultStreamHandler" in [handler.name for handler in handlers])
    record("verbosity", [output.verbose, output.printshellcmds, output.debug_dag])
    original(executor_plugin=executor_plugin, **options)
    record("outputs", sorted(str(path) for job in workflow.dag.jobs for path in job.output))

def delete_output(original, only_temp=False, dryrun=False):
    record("before_delete", [os.path.exists("forced"), dryrun, workflow.execution_settings])
    original(only_temp=only_temp, dryrun=dryrun)

def configure_dag(dag):
    async def update_needrun(original, **options):
        for file in (file for job in dag.jobs for file in job.input):
            if file == "marked":
                record("user_ancient_flag", file.flags["ancient"])
            elif file == "newer":
                file.flags["ancient"] = "unchanged"
        await original(**options)

    async def check_output_mtime(original, job, outputs):
        record("mtime_check", list(map(str, job.input)))

    def register_running(original, jobs):
        original(jobs)
        if "force" in [job.rule.name for job in jobs]:
            record("unfinished", sorted(job.rule.name for job in dag.needrun_jobs()))

    hooks.wrap_method(dag, "register_running", register_running)
    record("initial_job_count", len(list(dag.jobs)))
    record("mode", [workflow.execution_settings is not None, workflow.dryrun, workflow.touch])
    dag.forcefiles.update(["forced", "masked"])
    hooks.check_every_job(dag)
    hooks.wrap_method(dag, "update_needrun", update_needrun)
    hooks.wrap_method(dag, "check_output_mtime", check_output_mtime)
    hooks.register_job_finished_callback(dag, lambda job: record("finished " + job.name))

settings, resources = workflow.config_settings, workflow.resource_settings
record("main", [workflow.is_main_process, workflow.modifier.is_main_snakefile()])
record("config", [[path.name for path in settings.configfiles], list(settings.config_args)])
record("slots", [resources.nodes, resources.cores])
record("early_dryrun", workflow.output_settings.dryrun)
record("storage", workflow.storage_settings.default_storage_provider)
record("job_options", "--configfiles" in workflow.spawned_job_args_factory.get_configfiles_arg())
settings.configfiles = []
record("cleared_job_options", workflow.spawned_job_args_factory.get_configfiles_arg())
hooks.register_dag_created_callback(workflow, configure_dag)
hooks.wrap_method(workflow, "execute", execute)
hooks.wrap_method(workflow, "delete_output", delete_output)

rule all:
    input: "forced", "skipped", "masked"

rule mask:
    input: ancient("forced")
    output: touch("masked")

rule force:
    input: ancient("marked")
    output: touch("forced")

rule skip:
    input: "newer"
    output: touch("skipped")
"""


def record_events(*options):
    """Run `SNAKEFILE` on existing outputs, and return the last value of each event."""
    Path("Snakefile").write_text(SNAKEFILE)
    Path("study.yaml").write_text("name: small")
    for name in ("marked", "forced", "masked", "skipped", "newer"):
        Path(name).touch()
    os.utime("skipped", (time.time() - 600,) * 2)
    arguments = "--cores", 2, "--configfile", "study.yaml", "--config", "rate=1e-3", *options
    lines = run_subprocess(sys.executable, "-m", "snakemake", *arguments).stdout.splitlines()
    return dict(json.loads(line[6:]) for line in lines if line.startswith("EVENT "))


def test_run_calls_wrapped_methods_and_obeys_dag_changes():
    events = record_events()
    assert events.pop("mtime_check")
    assert events == {
        "main": [True, True],
        "config": [["study.yaml"], ["rate=1e-3"]],
        "slots": [None, 2],
        "early_dryrun": False,
        "storage": None,
        "job_options": True,
        "cleared_job_options": "",
        "executor": ["local", True],
        "has_stream_handler": True,
        "verbosity": [False, False, False],
        "unfinished": ["all", "force", "mask"],
        "initial_job_count": 0,
        "mode": [True, False, False],
        "user_ancient_flag": True,
        "finished force": True,
        "finished mask": True,
        "finished all": True,
        "outputs": ["forced", "masked", "skipped"],
    }


def test_dry_run_is_known_while_snakefile_is_read():
    events = record_events("--dry-run")
    assert events["early_dryrun"]
    assert events["mode"] == [True, True, False]


def test_delete_all_output_calls_wrapper_first():
    assert record_events("--delete-all-output")["before_delete"] == [True, False, None]
    assert not Path("forced").exists()


@pytest.mark.skipif(not os.environ.get("MTLSIM_TEST_SLURM"), reason="needs MTLSIM_TEST_SLURM=1")
def test_slurm_plugin_gets_states_from_query_job_status():
    import snakemake_executor_plugin_slurm as plugin

    executor_class = plugin.Executor
    assert executor_class.__module__ == plugin.__name__
    assert inspect.isasyncgenfunction(executor_class.check_active_jobs)
    assert inspect.iscoroutinefunction(plugin.query_job_status)
    assert "query_job_status" in executor_class.check_active_jobs.__code__.co_names
    assert "run_uuid" in executor_class.__static_attributes__
    assert list(inspect.signature(executor_class.get_status_command).parameters) == ["self"]
