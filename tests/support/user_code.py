"""A ridge learner in `method.py`, and small studies that run it."""

import os
from pathlib import Path

import numpy as np
from scipy.stats import norm

import mtlsim

DATA = {"model": "gaussian", "beta": 0.5, "test_size": 50}
GRID = {"p": 6, "n": 20, "lambda": 1, "gamma": 1, "seed": 2}
OPTIONS = {"bounds": False, "alone": False, "refined": False}
LEARNER_TEMPLATE = """
import ctypes, functools, importlib, os, random, subprocess, tempfile
from pathlib import Path
import numpy as np
{header}
def fit(X, y, task, rng, scale=1, path=None):
    with open("calls.log", "a") as log:
        log.write(".")
    alpha = scale * float({alpha})
    weights = np.linalg.solve(X.T @ X + alpha * np.eye(X.shape[1]), X.T @ y)
    return np.array([weights, weights]), np.zeros(2)
"""


def write_file(name, text):
    """Write `text` with a fixed timestamp, so that the timestamp cannot reveal an edit."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(str(text))
    os.utime(name, (1e9, 1e9))


def write_learner(alpha, header=""):
    """Write `method.py`, a ridge regression whose penalty is the expression `alpha`."""
    write_file("method.py", LEARNER_TEMPLATE.format(alpha=alpha, header=header))


def create_study(grid=(), learner=(), **keys):
    learners = {"mine": {"use": "method:fit"} | dict(learner)}
    return {"data": DATA, "grid": GRID | dict(grid), "learners": learners} | OPTIONS | keys


def run_study(study, learner="mine", **options):
    mtlsim.run(study, **{"cores": 1, "report": False, "progress": False} | options)
    results = mtlsim.open_results(study.get("name", "study"), learner)
    return results.drop_vars("fit_seconds", errors="ignore").load()


def compute_ridge_error(alpha, seed=0):
    """Return the learner's exact test error at penalty `alpha`, without any stored result."""
    cell = mtlsim.replay({"data": DATA, "grid": GRID}, seed=seed)
    weights = np.linalg.solve(cell.X.T @ cell.X + alpha * np.eye(6), cell.X.T @ cell.y)
    return norm.sf(cell.means[:, 0] @ weights / np.linalg.norm(weights))


def assert_error_matches_alpha(results, alpha):
    np.testing.assert_allclose(results.error.sel(seed=0).squeeze(), compute_ridge_error(alpha))
