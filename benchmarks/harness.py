"""The reference study, and timers for whole runs, single calls and the per-cell baseline."""

import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml
from scipy.linalg import lapack
from threadpoolctl import threadpool_limits

threadpool_limits(1)


def make_log_axis(count):
    """Return a grid axis of `count` log-spaced values from 1e-3 to 1e3."""
    return {"logspace": [-3, 3, count]}


REFERENCE_STUDY = {
    "data": {"model": "gaussian", "shares": [[8, 8], [1, 1]]},
    "grid": {
        "p": 256,
        "n_over_p": 4.5,
        "beta": {"linspace": [0, 1, 11]},
        "lambda": make_log_axis(25),
        "gamma": make_log_axis(7),
    },
}


def make_reference_study(data=(), grid=(), **options):
    """Return the reference study, updated with `data`, `grid` and the top-level `options`."""
    return {
        "name": "bench",
        "data": REFERENCE_STUDY["data"] | dict(data),
        "grid": REFERENCE_STUDY["grid"] | dict(grid),
        **options,
    }


def set_seed_count(study, seed_count):
    return study | {"grid": study["grid"] | {"seed": seed_count}}


@dataclass
class ResourceUsage:
    cpu_seconds: float
    wall_seconds: float
    peak_gib: float  # of the largest process
    output: str


# A process inherits its parent's peak memory, so this small process starts the measured one.
_METER_SCRIPT = """
import resource, subprocess, sys
code = subprocess.call(sys.argv[1:], stdout=sys.stderr)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(code)
"""


def measure_command(directory, *arguments):
    """Return the usage of `mtlsim` with `arguments`, including all the processes that it starts."""
    return _measure_python(directory, "-m", "mtlsim", *arguments)


def _measure_python(directory, *arguments):
    command = [sys.executable, "-c", _METER_SCRIPT, sys.executable, *map(str, arguments)]
    start = time.perf_counter()
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)
    cpu_seconds, peak_bytes = map(float, process.stdout.split())
    return ResourceUsage(
        cpu_seconds, time.perf_counter() - start, peak_bytes / 2**30, process.stderr
    )


def write_study(directory, study):
    path = Path(directory, "study.yaml")
    path.write_text(yaml.safe_dump(study))
    return path


def run_study(study, cores=1, use_python_api=False):
    """Return the usage of `mtlsim run` on `study`, or of `mtlsim.run` in a new interpreter."""
    with tempfile.TemporaryDirectory() as directory:
        path = write_study(directory, study)
        if use_python_api:
            return _measure_python(
                directory, "-c", f"import mtlsim; mtlsim.run('{path.name}', {cores})"
            )
        return measure_command(directory, "run", path, "--cores", cores)


def time_call(function, min_total_seconds=1.0):
    """Return the median CPU seconds of `function()`, over at least `min_total_seconds`."""
    times = []
    while len(times) < 3 or sum(times) < min_total_seconds:
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return float(np.median(times))


def time_cholesky_baseline(size):
    """Return the CPU seconds of one Cholesky solve of order `size`, the minimum for one cell."""
    rows = np.random.default_rng(0).standard_normal((size + 8, size))
    matrix, rhs = np.asfortranarray(rows.T @ rows), np.ones(size)
    return min(
        time_call(lambda lower=lower: lapack.dposv(matrix, rhs, lower=lower)) for lower in (0, 1)
    )
