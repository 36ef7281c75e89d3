"""The base class of measures that call a learner or a metric, which may be slow and may fail."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from traceback import walk_tb

from mtlsim.core.errors import MtlsimError
from mtlsim.core.random_streams import seed_global_generators
from mtlsim.measures.measure import Measure
from mtlsim.measures.trial import Trial
from mtlsim.user_code.call_monitor import KilledError, run_user_code
from mtlsim.user_code.fingerprint import is_in_library


class PluginError(MtlsimError):
    """A learner or metric raised the exception in `__cause__`, which the message describes."""

    def __init__(self, message: str, variant_name: str = "") -> None:
        super().__init__(message)
        self.variant_name = variant_name  # where it failed, such as "beta = 0.5"; may be empty


@dataclass(frozen=True)
class Plugin(Measure):
    """A measure that calls a learner or a metric. The engine tests and times it before any job.

    It is computed in a step of its own, so that its failure loses no other result and its warnings
    are attributed to it. Plugins with equal `title` are taken to run the same code with different
    arguments.
    """

    record_failure_as_nan: bool

    @property
    def title_suffix(self) -> str:
        """The text that distinguishes this plugin from others with the same `title`."""
        return ""

    def catch_failure[T](self, trial: Trial, variant: int, function: Callable[[], T]) -> T | None:
        """Return the result of `function`, which calls the learner or metric.

        If it fails, raise PluginError, naming the value of beta with index `variant`. With
        `record_failure_as_nan`, warn and return None instead, unless the process was killed from
        outside.
        """
        try:
            with run_user_code(self.key, self._label), seed_global_generators(trial.seed):
                return function()
        except MemoryError:
            raise
        except Exception as cause:
            variant_names = trial.context.variant_names
            variant_name = variant_names[variant] if variant_names else ""
            error = PluginError(self._describe_cause(cause), variant_name)
            error.__cause__ = cause
            if not self.record_failure_as_nan or isinstance(cause, KilledError):
                raise error from cause
            warnings.warn(f"recorded as NaN: {error}", stacklevel=1)
            # Keep only the seed's first error, as each traceback keeps its arrays in memory.
            if not (recorded_errors := get_recorded_errors(trial)):
                recorded_errors.append(error)
            return None

    def format_failure(self, error: Exception, location: str, seed: int) -> str:
        """Return the message for `error`, raised at `seed` in the setting named by `location`."""
        if isinstance(error, PluginError):
            cause = str(error)
            if error.variant_name:
                location = f"{location}, {error.variant_name}"
        else:
            cause = self._describe_cause(error)
        subject = f"Seed {seed}" if self.seeded else "The prediction"
        return f"{subject} failed for {self._label} at {location}: {cause}"

    def _describe_cause(self, error: Exception) -> str:
        """Return the message of `error`, with "it" replacing the learner's or metric's name."""
        return _describe_exception(error).replace(self._label, "it", 1)

    @cached_property
    def _label(self) -> str:
        return f"{self.title}{self.title_suffix}"


def count_families(measures: Iterable[Measure]) -> dict[Measure, int]:
    """Return the number of `measures` in each family, by the family's first member.

    A family is the plugins with one type and title, such as the grid points of a learner. They have
    the same variables and requirements. Any other measure is a family of one.
    """
    families: dict[Hashable, list[Measure]] = defaultdict(list)
    for measure in measures:
        key = (type(measure), measure.title) if isinstance(measure, Plugin) else measure
        families[key].append(measure)
    return {members[0]: len(members) for members in families.values()}


def get_recorded_errors(trial: Trial) -> list[PluginError]:
    """Return the mutable list of learner or metric errors for the seed of `trial`.

    It holds at most one: the first error for which NaN was stored instead of stopping the run.
    """
    return trial.get_cached(_create_error_list, per_replicate=True)


def _create_error_list(_: Trial) -> list[PluginError]:
    return []


def _is_user_file(file: str) -> bool:
    # Traceback frames of compiled libraries have relative paths, which are not user files.
    return Path(file).is_absolute() and not is_in_library(file)


def _describe_exception(error: Exception) -> str:
    """Return the message of `error`, with the last line of user code in its traceback."""
    message = str(error) if isinstance(error, MtlsimError) else f"{type(error).__name__}: {error}"
    frames = [(frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__)]
    for file, line in reversed(frames):
        if _is_user_file(file):
            return f"{message} ({Path(file).name}, line {line})"
    return message
