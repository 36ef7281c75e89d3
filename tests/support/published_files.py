"""Small studies and file helpers for the tests of publishing, archiving and locking."""

import os
from pathlib import Path

from tests.support.studies import (
    write_study_file,
)

OUTPUT_DIRECTORY = Path("results/small")


MEASURE_SOURCE_TEMPLATE = """
import os, sys
import numpy as np
from mtlsim.measures import Measure, Variable
from mtlsim.measures.measure import Home

PASSWORD = "hunter2-secret"

class Norms(Measure):
    variables = {{"weight_norm": Variable("task", "Length of the task's weights")}}

    @classmethod
    def of(cls, options):
        return cls()

    @property
    def home(self):
        return Home({store!r}, {{}}, {{}})

    def compute(self, trial):
        return {{"weight_norm": np.linalg.norm(trial.solver.solve(trial.pairs).weights, axis=-1)}}
"""


def write_single_cell_study(seed=2, **keys):
    grid = {"beta": 0.5, "lambda": 1, "gamma": 1, "seed": seed}
    return write_study_file(grid=grid, bounds=False, alone=False, **keys)


def set_mtimes(path, timestamp):
    for entry in [Path(path), *Path(path).rglob("*")]:
        os.utime(entry, (timestamp, timestamp))


def find_files_containing(text, directory="results"):
    files = (path for path in Path(directory).rglob("*") if path.is_file())
    return sorted(path for path in files if text.encode() in path.read_bytes())
