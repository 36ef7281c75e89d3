"""Terminal output."""

import io
import sys

# Starts the progress line that is printed when a call to the user's code takes a long time.
STILL_RUNNING_PREFIX = "Still running: "


def escape_unencodable_output() -> None:
    """Make stdout escape characters that its encoding lacks, such as λ, instead of raising."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def format_bytes(byte_count: int) -> str:
    if byte_count >= 2**30:
        return f"{byte_count / 2**30:,.1f} GiB"
    return f"{byte_count / 2**20:,.1f} MiB"
