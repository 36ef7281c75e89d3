"""The cost of regression and of several classes, over the same binary grid without bounds.

python benchmarks/targets.py [regression] [classes]

Each figure is the CPU time of one more seed through `mtlsim.run`, with storage and summaries.
"""

import sys
import tempfile
import time
from contextlib import chdir

from harness import make_log_axis, make_reference_study, set_seed_count

import mtlsim

CURVE = {"beta": 0.5, "gamma": 1}
GRIDS = {
    "Reference grid, p = 64": {"p": 64},
    "Reference grid, p = 256": {"p": 256},
    "One λ curve, p = 48": CURVE | {"p": 48},
    "8 tasks, p = 96, 3 β": {"p": 96, "tasks": 8, "beta": [0, 0.5, 0.9]},
}


def time_run(study, seed_count):
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        start = time.process_time()
        mtlsim.run(set_seed_count(study, seed_count), cores=1, report=False, progress=False)
        return time.process_time() - start


def time_extra_seed(study, target_seconds=4):
    """Return the CPU seconds of one more seed of `study`, from about `target_seconds` of seeds."""
    time_run(study, 2)  # imports and compiles
    base_seconds, seed_count = time_run(study, 2), 10
    while (extra_seconds := time_run(study, 2 + seed_count) - base_seconds) < target_seconds / 2:
        seed_count = round(seed_count * min(8, target_seconds / max(extra_seconds, 1e-3)))
    return extra_seconds / seed_count


def report_regression():
    print("| Grid | Binary | Regression, fixed | Random |\n|---|--:|--:|--:|")
    for name, grid in GRIDS.items():
        binary = time_extra_seed(make_reference_study(grid=grid, bounds=False))
        data = {"model": "regression", "shares": [8, 1]}
        ratios = [
            time_extra_seed(make_reference_study(data | {"coefficients": kind}, grid)) / binary
            for kind in ("fixed", "random")
        ]
        print(f"| {name} | {1e3 * binary:.2f} ms | {ratios[0]:.2f} | {ratios[1]:.2f} |")


def report_classes():
    print("| Grid | Classes | Times the binary grid | Per task and cell |\n|---|--:|--:|--:|")
    for p in (64, 256):
        grid = {"p": p, "beta": [0, 0.5, 0.9], "lambda": make_log_axis(10), "gamma": [0.1, 10]}
        binary = time_extra_seed(make_reference_study(grid=grid, bounds=False))
        for class_count in (3, 10):
            data = {"classes": class_count, "shares": [[8] * class_count, [1] * class_count]}
            seconds = time_extra_seed(make_reference_study(data, grid))
            # Each cell evaluates two tasks for the LS-SVM, and two for the matched baseline.
            milliseconds = 1e3 * seconds / (60 * 4)
            print(f"| p = {p} | {class_count} | {seconds / binary:.1f} | {milliseconds:.2f} ms |")


if __name__ == "__main__":
    reports = {"regression": report_regression, "classes": report_classes}
    for name in sys.argv[1:] or reports:
        reports[name]()
