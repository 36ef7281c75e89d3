"""The figures of docs/speed.md, as ratios to baselines that are timed in the same run.

python benchmarks/speed.py [everyday] [grids] [features] [dense_theory] [estimator] [whole_runs]
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import baselines
import numpy as np
import pandas as pd
from harness import (
    make_log_axis,
    make_reference_study,
    measure_command,
    run_study,
    set_seed_count,
    time_call,
    time_cholesky_baseline,
    write_study,
)

from mtlsim import MultiTaskLSSVM, open_summary, predict, theory
from mtlsim.data.gaussian import Gaussian
from mtlsim.engine.cost_model import CostModel
from mtlsim.engine.plan import Plan
from mtlsim.engine.postprocess.pipeline import Postprocessing
from mtlsim.engine.work_units import WorkUnit
from mtlsim.problem import Hyperparameters
from mtlsim.report.text_format import format_number
from mtlsim.study import load_study
from mtlsim.workflow.jobs import plan_jobs

EQUAL_SHARES = {"shares": [[1, 1], [1, 1]]}
UNEQUAL_COVARIANCES = {"variance": [[1, 2], [0.5, 2]], "toeplitz": [[0.5, 0], [-0.3, 0.6]]}
THREE_BETA = {"beta": [0, 0.5, 0.9]}
FIG2 = {"beta": 0.5, "gamma": 1e-3}
GRIDS = {
    **{
        f"Reference grid, p = {p}{'' if bounds else ', no bounds'}": make_reference_study(
            grid={"p": p}, bounds=bounds
        )
        for p in (64, 256, 1024)
        for bounds in (True, False)
    },
    "Balanced tasks, p = 256": make_reference_study(EQUAL_SHARES),
    "Balanced tasks, p = 128, 1 beta, 500 pairs": make_reference_study(
        EQUAL_SHARES, {"p": 128, "beta": 0.3, "gamma": make_log_axis(20)}
    ),
    "1 task, p = 128": make_reference_study({"shares": [[1, 1]]}, {"p": 128}),
    "3 tasks, p = 192": make_reference_study(grid={"p": 192, "tasks": 3}),
    "3 balanced tasks, p = 128, 5 beta, 100 pairs": make_reference_study(
        EQUAL_SHARES,
        {"p": 128, "tasks": 3, "n_over_p": 6, "beta": {"linspace": [0.1, 0.9, 5]}}
        | {"lambda": make_log_axis(20), "gamma": make_log_axis(5)},
    ),
    "3 tasks, p = 240, n = 3 p, 6 beta, 60 pairs": make_reference_study(
        {"shares": [[3, 5], [2, 1], [1, 1]]},
        {"p": 240, "n_over_p": 3, "beta": {"linspace": [0, 1, 6]}}
        | {"lambda": make_log_axis(12), "gamma": make_log_axis(5)},
    ),
    "8 tasks, p = 160, n = 8 p, 3 beta": make_reference_study(
        EQUAL_SHARES, {"p": 160, "tasks": 8, "n_over_p": 8} | THREE_BETA
    ),
    "32 tasks, p = 128, n = 32 p, 3 beta": make_reference_study(
        EQUAL_SHARES, {"p": 128, "tasks": 32, "n_over_p": 32} | THREE_BETA
    ),
    "n = p / 5, p = 1024": make_reference_study(grid={"p": 1024, "n_over_p": 0.2}),
    "n = 50 p, p = 256": make_reference_study(grid={"n_over_p": 50}),
    "n = 50 p, p = 256, no bounds": make_reference_study(grid={"n_over_p": 50}, bounds=False),
    "Dense covariances, p = 256": make_reference_study(UNEQUAL_COVARIANCES),
}


def make_everyday_study(p, data=(), grid=(), **options):
    """Return the everyday study at `p`, updated with `data`, `grid` and `options`."""
    return make_reference_study(data, {"p": p, "beta": 0.5, "gamma": 1} | dict(grid), **options)


def measure_extra_cell(study, target_seconds=20):
    """Return CPU seconds per extra cell of `study` through `mtlsim run`, and the peak GiB."""
    parsed = load_study(set_seed_count(study, 1))
    (setting,) = parsed.settings
    work_unit = WorkUnit(
        setting,
        parsed.subgrid.with_seeds(range(1000)),
        tuple(m for m in parsed.measures if m.seeded),
    )
    seconds_per_seed = CostModel(parsed.is_implicit).estimate_seconds(work_unit) / 1000
    extra_seed_count = max(4, round(target_seconds / seconds_per_seed))
    small, large = (run_study(set_seed_count(study, count)) for count in (4, 4 + extra_seed_count))
    cell_seconds = (large.cpu_seconds - small.cpu_seconds) / (extra_seed_count * parsed.cell_count)
    return cell_seconds, large.peak_gib


def report_grids():
    print("| Workload | Per extra cell | Times the baseline | Peak memory |\n|---|--:|--:|--:|")
    for name, study in GRIDS.items():
        dimensions = load_study(set_seed_count(study, 1)).settings[0].dimensions
        time_baseline = partial(time_cholesky_baseline, dimensions.task_count * dimensions.p)
        initial_baseline_seconds = time_baseline()
        cell_seconds, peak_gib = measure_extra_cell(study)
        speedup = (initial_baseline_seconds + time_baseline()) / 2 / cell_seconds
        microseconds = format_number(cell_seconds * 1e6)
        print(f"| {name} | {microseconds} µs | {speedup:,.1f} | {peak_gib:.2f} GiB |")
    rng, gammas = np.random.default_rng(0), np.logspace(-3, 3, 7)
    for p in (64, 256, 1024):
        cell_seconds = time_call(partial(baselines.fit_stacked_ridge, p, rng, gammas)) / len(gammas)
        baseline_seconds = time_cholesky_baseline(2 * p)
        print(
            f"p = {p}: the baseline is {baseline_seconds * 1e6:,.0f} µs; scikit-learn's ridge "
            f"takes {cell_seconds / baseline_seconds:.1f} times that"
        )


def report_everyday():
    print("| Study | Per extra seed | Times the plain loop |\n|---|--:|--:|")
    for lams, sizes in ((np.logspace(-3, 3, 25).tolist(), (16, 48, 128, 256)), ([1.0], (64, 256))):
        for p in sizes:
            loop = baselines.make_plain_loop(p, lams)
            initial_loop_seconds = time_call(loop)
            cell_seconds, _ = measure_extra_cell(make_everyday_study(p, grid={"lambda": lams}))
            seed_seconds = len(lams) * cell_seconds
            speedup = (initial_loop_seconds + time_call(loop)) / 2 / seed_seconds
            milliseconds = format_number(seed_seconds * 1e3)
            print(f"| {len(lams)} λ, p = {p} | {milliseconds} ms | {speedup:.2f} |")


def report_features():
    """Print the CPU time and memory of whole runs, with their reports."""
    print("| Study | `mtlsim run` | `mtlsim.run` | Peak memory | Requested memory |")
    print("|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as directory:
        for name, study in make_feature_studies(Path(directory)).items():
            command_usage, api_usage = run_study(study), run_study(study, use_python_api=True)
            requested_mb = max(
                job.compute_resources()["mem_mb"]
                for job in plan_jobs(Postprocessing(Plan(load_study(study))), 1, False)
            )
            print(
                f"| {name} | {command_usage.cpu_seconds:.0f} s | {api_usage.cpu_seconds:.0f} s "
                f"| {command_usage.peak_gib:.2f} GiB | {requested_mb * 1e6 / 2**30:.2f} GiB |"
            )


def make_feature_studies(directory):
    rng = np.random.default_rng(0)
    label = rng.integers(2, size=4000)
    table = pd.DataFrame((rng.normal(size=(4000, 1000)) + label[:, None] / 16).round(4))
    table.assign(task=rng.choice(["a", "b"], 4000), label=label).to_csv(
        directory / "t.csv", index=False
    )
    many_seeds, lambda_curve = {"seed": 1000}, {"lambda": make_log_axis(25), "gamma": 1}
    ridge = {"ridge": {"use": "sklearn.linear_model:RidgeClassifier"}}
    sizes = {"p": list(range(8, 58)), "n": list(range(40, 280, 4))}
    return {
        "The everyday study at p = 48, 1,000 seeds": make_everyday_study(48, grid=many_seeds),
        "With `auc` and `train_error`": make_everyday_study(
            48, grid=many_seeds, metrics=["auc", "train_error"]
        ),
        "With scikit-learn's `RidgeClassifier`": make_everyday_study(
            48, grid=many_seeds, learners=ridge
        ),
        "On Student-t data": make_everyday_study(48, {"model": "student"}, many_seeds),
        "On digits, n = 100": {
            "data": {"model": "digits", "source": "1v7"},
            "grid": lambda_curve | many_seeds | {"n": 100},
        },
        "256 tasks of 20 rows, p = 32, 20 seeds": make_everyday_study(
            32, {"shares": [[1, 1]]}, {"tasks": 256, "n_over_p": 160, "seed": 20}
        ),
        "3,000 settings, 3 λ, 4 seeds": {
            "data": {"model": "gaussian", "beta": 0.5},
            "grid": sizes | {"lambda": make_log_axis(3), "gamma": 1, "seed": 4},
        },
        "A table of 1,000 columns, n = 1,000, 7 λ, 20 seeds": {
            "data": {"model": "file", "path": str(directory / "t.csv")},
            "grid": lambda_curve | {"n": 1000, "lambda": make_log_axis(7), "seed": 20},
        },
    }


def report_dense_theory():
    population = (
        Gaussian(model="gaussian", p=256, beta=0.5, **UNEQUAL_COVARIANCES)
        .build_source(())
        .compute_population()
    )
    counts = np.array([[512, 512], [64, 64]])
    for gamma in (1e-3, 1, 1e3):
        pairs = Hyperparameters.grid(np.logspace(-3, 3, 25), gamma)
        cell_seconds = time_call(lambda pairs=pairs: theory.predict(population, counts, pairs)) / 25
        ratio = cell_seconds / time_cholesky_baseline(512)
        print(f"Dense theory, p = 256, gamma = {gamma:g}: {ratio:.0f} baselines per cell")


def report_estimator():
    for p in (64, 256, 1024):
        counts = np.array([[2 * p, 2 * p], [p // 4, p // 4]])
        sample = (
            Gaussian(model="gaussian", p=p, beta=0.5).build_source(()).draw_split(0, counts).sample
        )
        data = sample.build_feature_matrix(), sample.y, sample.task
        fit_seconds = time_call(lambda data=data: MultiTaskLSSVM().fit(*data[:2], task=data[2]))
        ratio = fit_seconds / time_cholesky_baseline(2 * p)
        print(f"Self-tuned fit, p = {p}: {fit_seconds:.2f} s, or {ratio:,.0f} baselines")


def report_whole_runs():
    tiny = make_reference_study(
        grid={"p": 8, "beta": 0.5, "lambda": [0.1, 1], "gamma": 1, "seed": 2}
    )
    everyday = make_everyday_study(48, grid={"seed": 100})
    for name, study in {"A tiny study": tiny, "The everyday study, 100 seeds": everyday}.items():
        with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, NUMBA_CACHE_DIR=cache):
            first, second = (run_study(study, 2).wall_seconds for _ in range(2))
        print(f"{name}: {first:.1f} s with no compiled kernels, and {second:.1f} s the next time")
    grid = {
        "p": 100,
        "lambda": make_log_axis(100),
        "gamma": make_log_axis(10),
        "beta": {"linspace": [0, 1, 10]},
    }
    theory_time = time_call(lambda: predict(make_reference_study(grid=grid)))
    print(f"A warm mtlsim.predict of 10,000 cells: {theory_time:.2f} s")
    with tempfile.TemporaryDirectory() as directory:
        study = make_reference_study(grid={"p": 10**6, "seed": 200} | FIG2, sampler="implicit")
        wall_seconds = measure_command(
            directory, "run", write_study(directory, study), "--cores", 2
        ).wall_seconds
        discrepancy = abs(open_summary(Path(directory, "results/bench")).discrepancy).max()
        print(
            f"Fig. 2 at p = 1,000,000, 200 seeds: {wall_seconds:.0f} s, "
            f"within {float(discrepancy):.1e} of the theory"
        )


if __name__ == "__main__":
    reports = {
        report.__name__.removeprefix("report_"): report
        for report in (
            report_everyday,
            report_grids,
            report_features,
            report_dense_theory,
            report_estimator,
            report_whole_runs,
        )
    }
    # Compile the kernels before anything is timed.
    run_study(make_everyday_study(8, grid={"tasks": [2, 3], "seed": 100}))
    for name in sys.argv[1:] or reports:
        reports[name]()
