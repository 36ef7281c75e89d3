"""Run the `mtlsim` command in this process, through its installed entry point."""

import io
from contextlib import redirect_stdout
from importlib.metadata import entry_points
from unittest.mock import patch

import pytest


def run_console_script(*arguments):
    """Assert that the exit status is 0, and return the standard output."""
    main = entry_points(group="console_scripts")["mtlsim"].load()
    with (
        patch("sys.argv", ["mtlsim", *map(str, arguments)]),
        redirect_stdout(io.StringIO()) as stdout,
        pytest.raises(SystemExit) as exit_info,
    ):
        main()
    assert not exit_info.value.code, exit_info.value.code
    return stdout.getvalue()
