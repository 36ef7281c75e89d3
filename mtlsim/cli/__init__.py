"""The `mtlsim` command. Its modules import lazily, so that each command starts quickly."""

import atexit
import gc
import sys

import typer

from mtlsim.cli import inspection_commands, predict_command, run_commands, tune_command
from mtlsim.core.errors import MtlsimError
from mtlsim.core.terminal import escape_unencodable_output

app = typer.Typer(
    help="Simulation studies of multi-task learning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_PASS_THROUGH_OPTIONS = {"allow_extra_args": True, "ignore_unknown_options": True}

app.command("init")(run_commands.write_example_study)
app.command("run", context_settings=_PASS_THROUGH_OPTIONS)(run_commands.run_study)
app.command("plan")(inspection_commands.show_plan)
app.command("status")(inspection_commands.show_status)
app.command("partial")(inspection_commands.write_partial_results)
app.command("clean")(inspection_commands.clean_output_directory)
app.command("tune")(tune_command.tune)
app.command("predict")(predict_command.predict)
app.command("job")(run_commands.run_job_file)
app.command("publish")(run_commands.publish_results)


def main() -> None:
    # Garbage collection during the imports and at exit takes a fifth of a short command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    escape_unencodable_output()
    try:
        app(prog_name="mtlsim")
    except (MtlsimError, OSError) as error:
        sys.exit(f"Error: {error}")
