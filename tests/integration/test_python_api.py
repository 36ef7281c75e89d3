"""Running studies and the theory from Python."""

import sys
from pathlib import Path

import numpy as np
import pytest

import mtlsim
from mtlsim.core.errors import InputError, MtlsimError
from tests.support.studies import (
    DEFAULT_GRID,
    GAUSSIAN_DATA,
    assert_xarray_close,
    compute_study_results,
    get_shard_mtimes,
    load_plan,
    run_subprocess,
    write_study_file,
)

pytestmark = pytest.mark.usefixtures("working_directory")
FIGURE_2_DATA = {"model": "gaussian", "shares": [[8, 8], [1, 1]]}
SCRIPT = """
import numpy as np, psutil, mtlsim

SHIFT = np.linspace(0, 1, 30)

def draw_samples(rng, task, label, count):
    assert not psutil.Process().net_connections("inet")
    open(f"{psutil.Process().pid}.pid", "w").close()
    return rng.normal(size=(count, 30)) + label * SHIFT

print("started")
grid = {"n": 100, "lambda": np.logspace(-1, 1, 3), "gamma": 1, "seed": 300}
study = {"data": {"model": draw_samples}, "grid": grid}
print(mtlsim.run(study, cores=2, report=False).error.shape)
"""


def test_mapping_and_study_file_share_results():
    grid = DEFAULT_GRID | {
        "lambda": np.logspace(-1, 1, 3),
        "beta": (0, np.float64(0.8)),
        "seed": range(4),
    }
    results = mtlsim.run({"name": "small", "data": GAUSSIAN_DATA, "grid": grid}, report=False)
    assert load_plan(write_study_file()).pending_stages == ("report",)
    assert_xarray_close(results.load(), compute_study_results("reference"))


@pytest.mark.long
def test_unguarded_script_runs_once_on_several_processes_with_progress_bar():
    Path("script.py").write_text(SCRIPT)
    output = run_subprocess(sys.executable, "script.py").stdout
    assert output.count("started") == 1
    assert "Done        100%" in output
    assert output.endswith("(1, 3, 1, 300, 2)\n")
    assert len(list(Path().glob("*.pid"))) >= 3


def test_run_raises_failed_seed_with_traceback_and_saves_other_seeds():
    def draw_samples(rng, task, label, count):
        return rng.normal(size=(count, 2)) + 1 // (count != 15 or rng.random() > 0.1)

    grid = {"n": 60, "lambda": 1, "gamma": 1, "seed": 10}
    with pytest.raises(MtlsimError, match=r"Seed \d failed at n = 60: .*ZeroDivision") as error:
        mtlsim.run({"data": {"model": draw_samples}, "grid": grid}, cores=1)
    assert "in draw_samples" in error.value.__notes__[0]
    assert get_shard_mtimes("study", "seeds")
    with pytest.raises(InputError, match="cores is 0"):
        mtlsim.run(write_study_file(), cores=0)


def test_predict_matches_stored_theory_and_writes_nothing():
    path = write_study_file(grid={"tasks": [1, 3]}, optimal_labels=True)
    theory = mtlsim.predict(path)
    assert not Path("results").exists()
    assert {"error_theory", "error_matched_theory", "optimal_label_gap"} < set(theory)
    assert_xarray_close(
        theory, compute_study_results(grid={"tasks": [1, 3]}, optimal_labels=True)[list(theory)]
    )
    grid = {"p": 10**8, "n_over_p": 4.5, "beta": 0.5, "lambda": 0.1, "gamma": 1e-3}
    high_dimensional = mtlsim.predict({"data": FIGURE_2_DATA, "grid": grid})
    np.testing.assert_allclose(
        high_dimensional.error_theory.squeeze(), [0.0261759759, 0.0474197805]
    )


@pytest.mark.parametrize("gamma", [[1e-3], [1e-2, 1e3]])
@pytest.mark.parametrize("toeplitz", [0, 0.7])
def test_optimum_is_below_fine_grid_minimum(gamma, toeplitz):
    data = FIGURE_2_DATA | {"toeplitz": toeplitz}
    grid = {"p": 32, "n": 144, "beta": [-0.5, 0.5, 1], "lambda": [1e-3, 1e3], "gamma": gamma}
    optimum = mtlsim.optimum({"data": data, "grid": grid})
    fine_grid = {"lambda": np.logspace(-3, 3, 100), "gamma": np.geomspace(gamma[0], gamma[-1], 50)}
    grid_errors = mtlsim.predict(
        {"data": data, "grid": grid | fine_grid, "alone": False}
    ).error_theory
    assert optimum.error_theory.dims == ("p", "n", "beta", "task")
    assert (optimum.error_theory <= grid_errors.min(["lam", "gamma"]) * (1 + 1e-6)).all()
    cell = optimum.sel(beta=0.5, task=1).squeeze()
    assert gamma[0] <= cell.gamma_optimal <= gamma[-1]
    optimum_grid = grid | {"beta": 0.5, "lambda": cell.lam_optimal, "gamma": cell.gamma_optimal}
    error = mtlsim.predict({"data": data, "grid": optimum_grid}).error_theory.sel(task=1).item()
    assert error == pytest.approx(cell.error_theory.item())


def test_optimum_with_optimal_labels_minimises_their_error():
    grid = {"p": 50, "n_0": 400, "n_1": 30, "lambda": {"logspace": [-3, 3, 61]}, "gamma": 1e-3}
    study = {"data": {"model": "gaussian", "beta": -0.8}, "grid": grid, "refined": False}
    with_labels = study | {"optimal_labels": True}
    optimum = mtlsim.optimum(with_labels).sel(task=1).squeeze()
    curve = mtlsim.predict(with_labels).error_optimal_theory.sel(task=1).squeeze()
    assert -1e-8 < curve.min() - optimum.error_optimal_theory < 1e-5
    study_at_optimum = with_labels | {"grid": grid | {"lambda": optimum.lam_optimal_labels.item()}}
    expected = mtlsim.predict(study_at_optimum).error_optimal_theory.sel(task=1).item()
    assert optimum.error_optimal_theory.item() == pytest.approx(expected, rel=1e-6)
    assert optimum.error_optimal_theory < optimum.error_theory - 0.005
    assert optimum.error_theory == mtlsim.optimum(study).error_theory.sel(task=1).item()
