"""Simulation studies of multi-task learning.

Examples
--------
>>> import mtlsim
>>> grid = {"p": [8, 12], "n": [60, 120], "tasks": [1, 2], "beta": [0, 0.9]}
>>> grid |= {"lambda": [0.1, 1, 10], "gamma": 1, "seed": 4}
>>> study = {"name": "small", "data": {"model": "gaussian"}, "grid": grid}
>>> study |= {"bounds": {"rademacher": 4}, "learners": {"alone": {"use": "own_ridge"}}}
>>> results = mtlsim.run(study, cores=1, report=False, progress=False)
"""

from pathlib import Path

# Lazy, as scikit-learn and xarray would add seconds to every job.
lazy from mtlsim.engine.learner_summaries import open_summary
lazy from mtlsim.engine.predictions import optimum, predict
lazy from mtlsim.engine.run import run
lazy from mtlsim.replaying import replay
lazy from mtlsim.store.reader import open_comparison, open_results
lazy from mtlsim.summary import summarise
lazy from mtlsim.tuning.estimator import MultiTaskLSSVM
lazy from mtlsim.tuning.regressor import MultiTaskLSSVR

__all__ = [
    "MultiTaskLSSVM",
    "MultiTaskLSSVR",
    "open_comparison",
    "open_results",
    "open_summary",
    "optimum",
    "predict",
    "replay",
    "run",
    "summarise",
]

__version__ = "0.8.0"

PACKAGE_ROOT: Path = Path(__file__).parent
# A wheel carries the workflow inside the package, and a checkout beside it.
WORKFLOW = PACKAGE_ROOT / "bundled" if (PACKAGE_ROOT / "bundled").is_dir() else PACKAGE_ROOT.parent
SNAKEFILE = str(WORKFLOW / "Snakefile")
