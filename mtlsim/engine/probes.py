"""Computing one measure at one seed, to check it, time it or compare its results."""

import sys
import time
import traceback
import warnings
from typing import NamedTuple

import numpy as np

from mtlsim.engine.computation import Failure, WorkRequest, create_trial, validate_result_shapes
from mtlsim.measures import Arrays, Measure, Plugin, Trial
from mtlsim.measures.plugin import get_recorded_errors
from mtlsim.measures.trial import SettingContext
from mtlsim.user_code.call_monitor import begin_step

# Two computations of one result count as equal within this relative tolerance. It is above the
# rounding differences between CPUs, which are largest in the bounds, and below any standard error.
_RELATIVE_TOLERANCE = 2e-6
_IGNORED_VARIABLES = ("fit_seconds", "failed")


class ProbeResult(NamedTuple):
    results: list[Arrays]  # one for each successful call
    # The duration of the fastest call. It is wall-clock time, because a job's time limit is too.
    seconds: float = 0.0
    failure: Failure | None = None  # set if a plugin's code failed

    @property
    def result(self) -> Arrays | None:
        return self.results[0] if self.results else None

    @property
    def is_repeatable(self) -> bool:
        return all(are_results_equal(self.result, result) for result in self.results[1:])


def run_probe(context: SettingContext, request: WorkRequest, repeat_seconds: float) -> ProbeResult:
    """Compute and time the one measure and seed of `request`, twice if under `repeat_seconds`.

    A plugin's exception is returned in `failure`, even under `on_failure: nan`. Any other exception
    gives an empty result, and is reported when the run itself computes that seed.
    """
    (measure,), (seed,) = request.measure_keys, request.subgrid.seeds
    replicate = create_trial(context, request.subgrid.pairs, seed).replicate
    results: list[Arrays] = []
    durations: list[float] = []
    is_in_plugin, is_cold, module_count = False, False, len(sys.modules)
    try:
        while not durations or (len(durations) < 2 and (durations[0] < repeat_seconds or is_cold)):
            begin_step(f"probe-{len(durations)}", f"{request.setting_label}, seed {seed}")
            replicate.cache.clear()  # or the second call would reuse the results of the first
            with warnings.catch_warnings(action="ignore"):
                if measure.seeded:
                    _ = replicate.data
                trial = replicate.get_trial(slice(None))
                for dependency in measure.dependencies:
                    is_in_plugin = isinstance(dependency, Plugin)
                    _compute_or_raise(trial, dependency)
                is_in_plugin, start_time = True, time.perf_counter()
                arrays = _compute_or_raise(trial, measure)
                validate_result_shapes(measure, arrays, replicate)
            results.append({name: np.array(arrays[name], float) for name in measure.variables})
            durations.append(time.perf_counter() - start_time)
            # A call that imports a library, and perhaps compiles a kernel, is not a typical one.
            is_cold = repeat_seconds > 0 and len(sys.modules) > module_count
    except MemoryError:
        raise
    except Exception as error:
        if not (is_in_plugin and isinstance(measure, Plugin)):
            return ProbeResult([])
        message = measure.format_failure(error, request.setting_label, seed)
        return ProbeResult([], failure=Failure(message, traceback.format_exc()))
    finally:
        replicate.cache.clear()
    return ProbeResult(results, min(durations))


def _compute_or_raise(trial: Trial, measure: Measure) -> Arrays:
    """Return the results of `measure` on `trial`, and raise PluginError if its code failed.

    The error is raised even under `on_failure: nan`, which would otherwise give a NaN result.
    """
    arrays = trial[measure]
    if errors := get_recorded_errors(trial):
        raise errors[0]
    return arrays


def are_results_equal(first: Arrays | None, second: Arrays | None) -> bool:
    """Return whether two results of one measure agree up to rounding.

    None stands for a failure, and equals a result that is all NaN.
    """
    names = [name for name in first or second or () if name not in _IGNORED_VARIABLES]
    for name in names:
        left, right = (np.ravel(arrays[name] if arrays else np.nan) for arrays in (first, second))
        tolerance = _RELATIVE_TOLERANCE * np.abs(left[np.isfinite(left)]).max(initial=0) + 1e-14
        if not np.allclose(left, right, rtol=0, atol=tolerance, equal_nan=True):
            return False
    return True
