"""Running a command in a pseudo-terminal."""

import os
import pty
import subprocess
import termios
from contextlib import suppress
from typing import NamedTuple


class TerminalOutput(NamedTuple):
    exit_status: int
    text: str  # with every redraw and control character

    @property
    def lines(self):
        """The lines that remain on the screen, where a carriage return overwrites a line."""
        lines = []
        for line in self.text.split("\n"):
            visible = ""
            for part in line.split("\r"):
                visible = part + visible[len(part) :]
            lines.append(visible.rstrip())
        return lines


def run_in_terminal(*arguments, size=(24, 80)):
    """Run a command whose standard output and error are a terminal of `size` (rows, columns)."""
    controller, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, size)
    with subprocess.Popen(
        list(map(str, arguments)), stdin=subprocess.DEVNULL, stdout=terminal, stderr=terminal
    ) as process:
        os.close(terminal)
        output = b""
        with suppress(OSError):  # Linux raises EIO once every process has closed the terminal
            while data := os.read(controller, 65536):
                output += data
    os.close(controller)
    return TerminalOutput(process.returncode, output.decode())
