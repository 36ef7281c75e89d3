"""The commands `init` and `run`, and `job` and `publish`, which the workflow's rules call.

A command's docstring is its help text.
"""

import argparse
import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer
lazy from snakemake import cli
lazy from snakemake.settings.enums import Quietness

from mtlsim import SNAKEFILE, WORKFLOW
from mtlsim.core import paths
from mtlsim.core.errors import InputError, MtlsimError, reject_system_exit
from mtlsim.core.threads import SINGLE_THREAD_ENVIRONMENT, count_available_cores
lazy from mtlsim.cli.in_process_run import run_in_process, should_run_in_process
lazy from mtlsim.store.publishing import publish_version
lazy from mtlsim.study import load_study
lazy from mtlsim.study.yaml_parser import encode_override
lazy from mtlsim.workflow.first_round import PLANNED_ROUND, VERIFY_VARIABLE, plan_first_round
lazy from mtlsim.workflow.job_actions import run_job
lazy from mtlsim.workflow.job_logging import log_failure
lazy from mtlsim.workflow.progress import SHOW_PROGRESS

DEFAULT_STUDY_PATHS = (Path("study.yaml"), Path("config/config.yaml"))
_STUDY_SUFFIXES = (".yaml", ".yml", ".json")
_SNAKEMAKE_VARIABLES = ("DASK_SCHEDULER_ADDRESS", "SNAKEMAKE_PROFILE")  # each needs the workflow
# Snakemake cannot take these rules as targets, as their outputs have wildcards.
_RULE_TARGETS = {
    "summarise_discrepancy": paths.DISCREPANCY_TABLE,
    "summarise_tightness": paths.TIGHTNESS_TABLE,
    "report": paths.REPORT_FILE,
}
_SLURM_PROFILE = "workflow/profiles/slurm"


def resolve_study_path(requested_path: Path | None) -> Path:
    """Return `requested_path`, or if it is None the first of `DEFAULT_STUDY_PATHS` that exists."""
    if requested_path:
        return requested_path
    for path in DEFAULT_STUDY_PATHS:
        if path.is_file():
            return path
    raise InputError(
        f"No study file was given, and {Path.cwd()} has no "
        f"{' or '.join(map(str, DEFAULT_STUDY_PATHS))}. Give the path of one, or write an example "
        "with `mtlsim init`."
    )


def write_example_study(
    path: Annotated[Path, typer.Argument(help="The file to create.")] = DEFAULT_STUDY_PATHS[0],
    example: Annotated[
        str, typer.Option(help="The example's name, such as fig2, fig3 or many-tasks.")
    ] = "starter",
) -> None:
    """Write an example study file."""
    examples = {file.stem: file for file in sorted((WORKFLOW / "config").glob("*.yaml"))}
    if example not in examples:
        raise InputError(f"--example is {example!r}. Use one of {', '.join(examples)}.")
    if path.exists():
        raise InputError(f"{path} already exists. Give another path, or move that file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(examples[example].read_bytes())
    print(f"Wrote {path}. Run it with: mtlsim run {path} --cores {os.cpu_count()}")


def run_study(
    context: typer.Context,
    verify: Annotated[
        bool,
        typer.Option("--verify", help="Verify every stored checksum, and repair what is corrupt."),
    ] = False,
) -> None:
    """Run a study: mtlsim run STUDY.yaml --cores N

    To build only one output, name it after the study: discrepancy.csv, tightness.csv, summary.csv
    or report.html.

    Other options are passed to Snakemake. `--profile slurm` submits the jobs to a Slurm cluster,
    and `--config grid.seed=5` overrides a key of the study file. Without any, a study with under
    80 s of work left runs in this process instead.

    On a terminal, a progress bar replaces Snakemake's messages about each job. `--verbose` shows
    them too, and `--quiet all` hides both.
    """
    if verify:
        os.environ[VERIFY_VARIABLE] = "1"
    first_round = None
    if local_options := _parse_local_options(context.args):
        os.environ.update(SINGLE_THREAD_ENVIRONMENT)  # before a lazy import loads NumPy
        path = resolve_study_path(local_options.study)
        with reject_system_exit():
            first_round = plan_first_round(lambda: load_study(path))
        core_count = local_options.core_count or count_available_cores()
        if should_run_in_process(first_round, core_count):
            run_in_process(first_round, core_count)
            return
    with PLANNED_ROUND.set(first_round):
        _run_snakemake(context.args)


class _LocalOptions(NamedTuple):
    study: Path | None
    core_count: int | None  # None for all cores


def _parse_local_options(arguments: list[str]) -> _LocalOptions | None:
    """Return the study file and the cores, or None if the run needs any feature of Snakemake."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("study", nargs="?", type=Path)
    parser.add_argument("--cores", "-c", default="all")
    try:
        options = parser.parse_args(arguments)
        core_count = None if options.cores == "all" else int(options.cores)
    except argparse.ArgumentError, ValueError:
        return None
    has_target = options.study and options.study.suffix.lower() not in _STUDY_SUFFIXES
    has_invalid_cores = core_count is not None and core_count < 1
    if has_target or has_invalid_cores or any(map(os.environ.get, _SNAKEMAKE_VARIABLES)):
        return None
    return _LocalOptions(options.study, core_count)


def _run_snakemake(arguments: list[str]) -> None:
    """Run the workflow with the command line `arguments`, and exit with its status."""
    user_options = cli.get_argument_parser().parse_args(arguments)
    study_argument = _find_study_argument(arguments, user_options)
    path = resolve_study_path(Path(study_argument) if study_argument else None)
    if first_round := PLANNED_ROUND.get():
        study = first_round.postprocessing.plan.study
    else:
        with reject_system_exit():  # validate the study before Snakemake writes anything
            study = load_study(path, user_options.config or ())

    # Later profiles take precedence, so the user's profiles override mtlsim's default profile.
    profiles = [WORKFLOW / "profiles/default", *map(_resolve_profile, user_options.profile or ())]
    parser = cli.get_argument_parser(profiles=[str(name) for name in profiles if name != "none"])
    options = parser.parse_args(arguments)
    options.snakefile, options.configfile = Path(SNAKEFILE), [path.absolute()]
    options.targets = [
        _resolve_target(target, study.output_directory)
        for target in options.targets
        if target != study_argument
    ]
    options.config = list(map(_encode_config_override, options.config or ()))
    if options.cores is None and options.jobs is None:
        options.cores = cli.parse_cores("all")
    is_silent = options.dryrun or Quietness.ALL in (options.quiet or ())
    try:
        with SHOW_PROGRESS.set(sys.stderr.isatty() and not is_silent):
            succeeded = cli.args_to_api(options, parser)
    except Exception as error:
        raise MtlsimError(str(error)) from error
    sys.exit(0 if succeeded else 1)


def _find_study_argument(arguments: list[str], options: Any) -> Any:
    """Return the study file in `arguments`, which Snakemake parsed as `options`, or None."""
    if options.configfile:
        return options.configfile[0]
    for target in options.targets:
        if Path(target).suffix.lower() in _STUDY_SUFFIXES:
            return target
    first = arguments[0] if arguments else "-"
    is_target = first.startswith("results/") or first in (*_RULE_TARGETS, *paths.RULE_OUTPUTS)
    return None if is_target or first.startswith("-") else first


def _resolve_target(target: str, output_directory: Path) -> str:
    """Return the path of a published output if `target` is its name or its rule's name."""
    name = _RULE_TARGETS.get(target, target)
    return str(output_directory / name) if name in paths.RULE_OUTPUTS else target


def _resolve_profile(name: Any) -> Any:
    """Return the path of mtlsim's Slurm profile if `name` refers to it, or else `name`.

    A profile of the user's with the same name takes precedence.
    """
    if name in ("slurm", _SLURM_PROFILE) and not cli.get_profile_dir(name):
        return WORKFLOW / _SLURM_PROFILE
    return name


def _encode_config_override(entry: str) -> str:
    """Rewrite the --config `entry`, such as grid.seed=5, without the dots in its key.

    Snakemake rejects a dotted key, so the nesting moves into a JSON value.
    """
    key, value = encode_override(entry)
    return f"{key}={json.dumps(value)}"


def run_job_file(
    file: Annotated[Path, typer.Argument(help="A .job file under results/NAME/jobs.")],
    thread_count: Annotated[int, typer.Option("--threads", help="Cores that the job may use.")] = 1,
) -> None:
    """Run one job of a study. The workflow's rules call this."""
    # Limit BLAS to one thread. It reads these environment variables only as it loads, so set them
    # before the first use of `run_job` triggers that lazy import.
    os.environ.update(SINGLE_THREAD_ENVIRONMENT)
    with log_failure():
        run_job(file, thread_count)
    # Write the empty .done file that marks the job as complete. If Snakemake wrote it on exit
    # status 0, a job that a user's code ended early with that status would count as complete.
    with suppress(FileNotFoundError):  # a newer run has deleted the directory
        file.with_suffix(".done").touch()


def publish_results(
    output_directory: Annotated[Path, typer.Argument(help="The study's results/NAME.")],
    digest: Annotated[str, typer.Argument(help="The name of a directory under its versions/.")],
) -> None:
    """Copy a complete version of a study to results/NAME. The workflow's rules call this."""
    publish_version(output_directory, digest)
