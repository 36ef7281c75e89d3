"""The accuracy and cost of the finite-size correction, at the sample sizes of Fig. 2."""

import contextlib
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import yaml
from agreement import DATA_DIRECTORY, SHARES, run_and_summarise, write_reviews_table
from harness import make_log_axis, time_call

import mtlsim
from mtlsim.engine.computation import compute_replicate, create_trial, load_context
from mtlsim.measures.refined import FiniteSizeCorrection
from mtlsim.measures.trial import Replicate
from mtlsim.study import load_study

FIG2 = {"model": "gaussian", "beta": 0.5, **SHARES}
CELL = {"n_over_p": 4.5, "lambda": 0.1, "gamma": 1e-3}
CURVES = {"lambda": make_log_axis(25), "gamma": make_log_axis(4)}
GRIDS = {  # each of 10,000 cells
    "100 lambda by 100 gamma": {
        "beta": 0.5,
        "lambda": make_log_axis(100),
        "gamma": make_log_axis(100),
    },
    "100 beta by 100 pairs": {"beta": np.linspace(-1, 1, 100), **CURVES},
    "20 settings of 5 beta by 100 pairs": CURVES
    | {"p": [32, 64, 128, 256], "n": 180 * np.arange(1, 6), "beta": np.linspace(0, 1, 5)},
    "100 settings of 100 pairs": CURVES
    | {"p": 50 * np.arange(1, 11), "n": 180 * np.arange(1, 11), "beta": 0.5},
}
DEFAULT_STUDY_PATH = Path(__file__).absolute().parents[1] / "config" / "config.yaml"


def report_convergence():
    summary = (
        run_and_summarise(FIG2, CELL | {"p": [32, 64, 128, 256], "seed": 2000})
        .sel(task=1)
        .squeeze()
    )
    print("| p | Discrepancy | Residual | Std | Predicted std |\n|--:|--:|--:|--:|--:|")
    for row in (summary.sel(p=p) for p in summary.p):
        print(
            f"| {int(row.p)} | {row.discrepancy:+.5f} ± {row.error_mcse:.5f} "
            f"| {row.discrepancy_refined:+.5f} | {row.error_spread:.5f} "
            f"| {row.error_spread_refined:.5f} |"
        )
    theory = mtlsim.predict({"data": FIG2, "grid": CELL | {"p": [32, 256, 1e4, 1e5, 1e6]}})
    scaled = (theory.p * (theory.error_refined - theory.error_theory)).sel(task=1).squeeze()
    print("p times the correction:", *(f"{int(x.p):,}: {x:.5f};" for x in scaled))


def make_timed_function(study):
    """Return a function that computes only the correction of `study`, and the cell count."""
    study = load_study(study | {"refined": True}, seeded=False)
    measure, (setting,), subgrid = (
        FiniteSizeCorrection.of(study.file),
        study.settings,
        study.subgrid,
    )
    context = load_context(setting, subgrid.variant_values, study.is_implicit, study.measures)
    theory_results = {measure.theory.key: create_trial(context, subgrid.pairs)[measure.theory]}

    def compute_correction():
        replicate = Replicate(context, subgrid.pairs, 0, theory_results)
        return compute_replicate(replicate, [measure], setting.dimensions.p)

    return compute_correction, subgrid.cell_count


def report_cost():
    for p in (32, 1e3, 1e6):
        grid = CELL | {"p": p, "lambda": make_log_axis(25)}
        call, cell_count = make_timed_function({"data": FIG2, "grid": grid})
        milliseconds = 1e3 * time_call(call) / cell_count
        print(f"Isotropic, two tasks, p = {p:,.0f}: {milliseconds:.2f} ms per cell")
    for name, grid in GRIDS.items():
        study = {"data": {"model": "gaussian", **SHARES}, "grid": {"p": 256, "n": 1152} | grid}
        on, off = (
            time_call(partial(mtlsim.predict, study | {"refined": on})) for on in (True, False)
        )
        print(f"predict at {name}: {on:.2f} s, or {off:.2f} s without the correction")
    default = yaml.safe_load(DEFAULT_STUDY_PATH.read_text())
    start = time.process_time()
    mtlsim.run(default | {"refined": False}, cores=1, progress=False)
    total_seconds = time.process_time() - start
    on, off = (
        time_call(lambda on=on: mtlsim.predict(default | {"refined": on})) for on in (True, False)
    )
    print(f"The default study: {on - off:.2f} s of computing on top of {total_seconds:.1f} s")
    for copy_count in (1, 2, 4) if DATA_DIRECTORY else ():
        grid = {"n": 900, "lambda": [0.01, 1, 100], "gamma": 1}
        call, cell_count = make_timed_function(
            {"data": write_reviews_table(f"reviews{copy_count}.npz", copy_count), "grid": grid}
        )
        start = time.process_time()
        tracemalloc.start()
        call()
        cell_seconds = (time.process_time() - start) / cell_count
        peak_mib = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        print(f"Amazon reviews x {copy_count}: {cell_seconds:.2f} s per cell, {peak_mib:.0f} MiB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        report_convergence()
        report_cost()
