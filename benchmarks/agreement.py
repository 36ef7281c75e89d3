"""The largest discrepancy for each data model, with and without the finite-size correction.

Arguments choose the rows whose names contain them. Real data comes from MTLSIM_DATA.
"""

import contextlib
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import make_log_axis
from scipy.io import loadmat

import mtlsim

SHARES = {"shares": [[8, 8], [1, 1]]}
SYNTHETIC_GRID = {"p": 128, "n": 576, "beta": 0.5, "seed": 1000}
DATA_DIRECTORY = Path(os.environ["MTLSIM_DATA"]).resolve() if "MTLSIM_DATA" in os.environ else None


def write_reviews_table(path, copy_count=1):
    """Save the book and DVD reviews to `path`, and return the `data` section that reads them.

    If `copy_count` exceeds 1, noise is added so that the copies are not removed as duplicates.
    """
    files = [
        loadmat(DATA_DIRECTORY / "amazon-review" / f"{name}_400.mat") for name in ("books", "dvd")
    ]
    X, label = (np.vstack([file[key] for file in files] * copy_count) for key in ("fts", "labels"))
    task = np.tile(np.repeat([0, 1], [len(file["fts"]) for file in files]), copy_count)
    jitter = 1e-3 * np.random.default_rng(0).standard_normal(X.shape) if copy_count > 1 else 0
    np.savez(path, X=X + jitter, task=task, label=label.ravel())
    return {"model": "file", "path": Path(path).absolute(), **SHARES}


def iter_cases():
    yield "`gaussian`", {"model": "gaussian", **SHARES}, SYNTHETIC_GRID
    covariances = {"variance": [[1, 2], [0.5, 2]], "toeplitz": [[0.5, 0], [-0.3, 0.6]]}
    yield (
        "`gaussian`, unequal covariances",
        {"model": "gaussian", **SHARES, **covariances},
        SYNTHETIC_GRID,
    )
    for df in (3, 5):
        yield f"`student`, `df: {df}`", {"model": "student", "df": df, **SHARES}, SYNTHETIC_GRID
    for model in ("sphere", "network"):
        yield f"`{model}`", {"model": model, **SHARES}, SYNTHETIC_GRID | {"seed": 400}
    digits = {"model": "digits", "target": "3v8", "noise": 0.5, "shares": [[1, 1], [6, 6]]}
    yield "`digits`", digits, {"n": 210, "source": ["3v8", "9v8", "1v7", "8v3"], "seed": 400}
    opposed = {"n": 210, "source": "8v3", "gamma": 10, "seed": 2000}
    yield "`digits`, opposed source, `gamma: 10`", digits, opposed
    noiseless = {"model": "digits", "target": "4v9", "noise": 0, "shares": [[1, 2], [6, 6]]}
    opposed = {"n": 150, "source": "9v4", "gamma": 30, "seed": 2000}
    yield "`digits`, opposed source, no noise, `gamma: 30`", noiseless, opposed
    if DATA_DIRECTORY:
        mnist = {"model": "mnist", "path": DATA_DIRECTORY / "mnist", "shares": [[1, 1], [9, 9]]}
        yield (
            "`mnist`",
            mnist,
            {"n": 1000, "source": "7v9", "lambda": make_log_axis(3), "seed": 100},
        )
        yield "`file`: Amazon reviews", write_reviews_table("reviews.npz"), {"n": 900, "seed": 200}
        landmine = {"model": "file", "path": DATA_DIRECTORY / "landmine.npz", "standardise": True}
        landmine, grid = landmine | {"shares": [[1, 3]]}, {"n_per_task": 40, "seed": 2000}
        yield "`file`: Landmine", landmine, grid
        yield "`file`: Landmine, `gamma: 1e-6`", landmine, grid | {"gamma": 1e-6}


def run_and_summarise(data, grid, **options):
    study = {"data": data, "grid": grid, "bounds": False, "alone": False, **options}
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        mtlsim.run(study, cores=1, report=False, progress=False)
        return mtlsim.open_summary("study").load()


def format_largest(summary, name):
    if name not in summary:
        return "not available"
    worst_cell = summary.isel(abs(summary[name]).argmax(...))
    return f"{worst_cell[name]:+.4f} ± {worst_cell.error_mcse:.4f}"


if __name__ == "__main__":
    print("| Model | Theorem 1 | Corrected | Regret |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for name, data, grid in iter_cases():
            if any(pattern in name for pattern in sys.argv[1:] or [""]):
                refined = "auto" if data["model"] in ("sphere", "network") else True
                summary = run_and_summarise(
                    data, {"lambda": make_log_axis(13), "gamma": 1} | grid, refined=refined
                )
                discrepancies = (
                    format_largest(summary, variable)
                    for variable in ("discrepancy", "discrepancy_refined")
                )
                print(
                    f"| {name} | {' | '.join(discrepancies)} | {summary.regret.max():.4f} |",
                    flush=True,
                )
