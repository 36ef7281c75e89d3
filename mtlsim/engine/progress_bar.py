"""Drawing a run's progress as one bar, which a thread redraws so that its clock keeps ticking."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TextIO

from tqdm import tqdm

from mtlsim.core.stderr_relay import relay_stderr
from mtlsim.engine.progress import STAGE_LABELS, Progress

_REFRESH_SECONDS = 0.5
_LABEL_WIDTH = max(map(len, STAGE_LABELS.values()))
_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {elapsed} elapsed{postfix}"
_WIDTH = 79  # of a notebook, a file or a terminal whose size is unknown


class _Bar(tqdm):
    monitor_interval = 0  # tqdm's own thread would outlive the run


_LOCK = threading.RLock()
_Bar.set_lock(_LOCK)
# A worker that is forked during a redraw would inherit the locked buffer of `sys.stderr`.
os.register_at_fork(
    before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release
)


@contextmanager
def show_progress_bar(
    progress: Progress, capture_stderr: bool, poll: Callable[[], None] = lambda: None
) -> Iterator[Callable[[str], None]]:
    """Show `progress` on standard error, and yield a function that prints a line above the bar.

    If `capture_stderr`, all standard error of this process and its new children is printed that
    way. `poll` is called before each redraw, in the drawing thread.
    """
    with ExitStack() as stack:
        file = stack.enter_context(_duplicate_stderr()) if capture_stderr else sys.stderr
        bar = _Bar(
            desc=progress.label.ljust(_LABEL_WIDTH),
            total=1,
            file=file,
            bar_format=_FORMAT,
            dynamic_ncols=_has_size(file),
            ncols=_WIDTH,
            nrows=24,
        )
        stack.callback(bar.close)
        is_closed = threading.Event()

        def update_bar(label: str, fraction: float, time_left: str = "") -> None:
            bar.n, bar.desc, bar.postfix = fraction, label.ljust(_LABEL_WIDTH), time_left
            bar.refresh()

        def redraw_until_closed() -> None:
            while not is_closed.is_set():
                poll()
                # Rounding must not show 100% before the end.
                fraction = min(progress.compute_fraction(), 0.99)
                update_bar(progress.label, fraction, _format_time_left(progress))
                is_closed.wait(_REFRESH_SECONDS)

        def write_line(text: str) -> None:
            with _LOCK, suppress(OSError):  # a run continues if its terminal is closed
                bar.clear()
                print(text, file=file, flush=True)
                bar.refresh()

        if capture_stderr:
            stack.enter_context(relay_stderr(write_line))
        thread = threading.Thread(target=redraw_until_closed, daemon=True)
        thread.start()
        has_succeeded = False
        try:
            yield write_line
            has_succeeded = True
        finally:
            is_closed.set()
            thread.join()
            update_bar(*("Done", 1) if has_succeeded else ("Stopped", bar.n))


@contextmanager
def _duplicate_stderr() -> Iterator[TextIO]:
    file = os.fdopen(os.dup(2), "w", errors="backslashreplace")
    try:
        yield file
    finally:
        with suppress(OSError):  # the terminal is closed
            file.close()


def _has_size(file: TextIO) -> bool:
    with suppress(AttributeError, OSError, ValueError):
        return file.isatty() and all(os.get_terminal_size(file.fileno()))
    return False


def _format_time_left(progress: Progress) -> str:
    duration = tqdm.format_interval(max(1, round(progress.estimate_remaining_seconds())))
    return f"{duration} left, or more" if progress.may_grow else f"{duration} left"
