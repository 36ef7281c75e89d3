"""Writing a job's log, which is its standard output. `logs.py` reads it."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from mtlsim.core.errors import MtlsimError, reject_system_exit
from mtlsim.workflow.logs import ERROR_PREFIX, format_completed_fraction
lazy from mtlsim.engine.work_units import WorkUnit
lazy from mtlsim.engine.workers import print_notice


def log_completed_units(completed_units: list[WorkUnit], fraction: float | None = None) -> None:
    """Log `completed_units`, and the `fraction` of the job that is now complete."""
    suffix = "" if fraction is None else format_completed_fraction(fraction)
    for unit in completed_units:
        seeds = unit.subgrid.seeds
        subject = f"seeds {seeds[0]} to {seeds[-1]}" if unit.seeded else "theory"
        print(f"{subject} at {unit.setting}{suffix}", flush=True)


def report_notice(message: str) -> None:
    print(message, flush=True)  # to the log, which `mtlsim status` reads
    print_notice(message)


@contextmanager
def log_failure() -> Iterator[None]:
    """Log an exception's traceback and then its cause, and raise that cause as `MtlsimError`."""
    try:
        with reject_system_exit():
            yield
    except Exception as error:
        cause = str(error) if isinstance(error, MtlsimError) else f"{type(error).__name__}: {error}"
        print(f"{traceback.format_exc()}{ERROR_PREFIX}{cause}", flush=True)
        if isinstance(error, MtlsimError):
            raise
        raise MtlsimError(cause) from error
