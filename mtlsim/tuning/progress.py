"""The callback through which a caller displays the progress of tuning."""

from collections.abc import Callable, Iterable

# Takes a loop's steps and its description, and returns an iterable over the same steps.
ProgressCallback = Callable[[range, str], Iterable[int]]


def ignore_progress(steps: range, description: str) -> Iterable[int]:
    return steps
