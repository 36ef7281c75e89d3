"""Errors whose message is written for the user, and shown without a traceback."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager


class MtlsimError(Exception):
    """Base class of errors that are shown to the user as a message, without a traceback."""


class InputError(MtlsimError, ValueError):
    """A study file, data file or argument that cannot be used. The message names the fix."""


class NumericalError(MtlsimError, ArithmeticError):
    """A computation that failed numerically, such as by overflow or by not converging."""


class BatchMismatchError(Exception):
    """The seeds of a batch need different solvers, so the engine must split the batch."""

    def __init__(self, values: list[object]) -> None:
        super().__init__(f"values must be equal for all seeds in a batch; got {values}.")
        self.values = values  # one for each seed


class CorruptStoreError(MtlsimError, OSError):
    """A stored result that fails its checksum."""


class RunSupersededError(MtlsimError):
    """Raised in a job when a newer run of the same study has replaced the job's own run."""


INPUTS_CHANGED_MESSAGE = "The data or the code changed after this run started. Run the study again."


@contextmanager
def reject_system_exit(subject: str = "") -> Iterator[None]:
    """Turn a `sys.exit` in the user's code into an error, so that it cannot look like success.

    The message names `subject`, or by default the function and line that made the call.
    """
    try:
        yield
    except SystemExit as error:
        frames = traceback.extract_tb(error.__traceback__)
        # The builtins exit() and quit() raise from a frozen module.
        caller = next(f for f in reversed(frames) if not f.filename.startswith("<frozen"))
        subject = subject or f"{caller.name} ({caller.filename}, line {caller.lineno})"
        argument = "" if error.code is None else repr(error.code)
        failure = MtlsimError(f"{subject} called sys.exit({argument})")
        raise failure.with_traceback(error.__traceback__) from None
