"""The CSV files of the summary stages, and the summary methods of a user's measure."""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mtlsim
from mtlsim import open_summary
from mtlsim.engine import local_tasks
from mtlsim.engine.postprocess import summary as summary_stage
from mtlsim.engine.postprocess import tables
from mtlsim.summary import tidy
from tests.support.partitions import OUTPUT_DIRECTORY, make_study, set_partition_size
from tests.support.studies import run_in_process

pytestmark = pytest.mark.usefixtures("working_directory")
CELL_COLUMNS = ["p", "n", "tasks", "beta", "lam", "gamma"]
VALUE_COLUMNS = {
    "discrepancy.csv": [
        *("error_theory", "error_mean", "error_mcse", "discrepancy", "discrepancy_z", "verdict"),
    ],
    "tightness.csv": [
        *("bound_mean", "bounded_error_mean", "tightness", "violation_rate", "vacuous_rate"),
    ],
    "summary.csv": ["error_mean", "error_theory", "lam_best", "regret"],
}


def read_table(name):
    return pd.read_csv(OUTPUT_DIRECTORY / name)


@pytest.mark.parametrize("is_batched", [False, True])
def test_tables_have_one_row_per_cell_with_summary_values(monkeypatch, is_batched):
    if is_batched:
        set_partition_size(monkeypatch, 2)
        monkeypatch.setattr(tables, "_MAX_BATCH_ROW_COUNT", 6)
        monkeypatch.setattr(summary_stage, "_MAX_CHUNK_ROW_COUNT", 12)
    run_in_process(make_study({"tasks": [1, 3]}, bounds=True))
    summary = open_summary("small").load()
    for name, columns in VALUE_COLUMNS.items():
        table, row_dim = read_table(name), "bound" if name == "tightness.csv" else "task"
        index_columns = [*CELL_COLUMNS, row_dim]
        if name != "summary.csv":
            assert table.columns[0] == "learner"
            assert (table.pop("learner") == "lssvm").all()
        assert list(table)[: len(index_columns)] == index_columns
        expected = summary[columns].to_dataframe(index_columns).reset_index()
        if row_dim == "task":
            expected = expected[expected.task < expected.tasks].reset_index(drop=True)
        assert len(table) == 2 * 2 * (1 + 3 if row_dim == "task" else 2 * 5)
        columns = [*index_columns, *columns]
        pd.testing.assert_frame_equal(
            table[columns], expected[columns], check_dtype=False, check_exact=True
        )
    assert set(read_table("summary.csv")) == set(tidy(summary))
    assert {path.name for path in OUTPUT_DIRECTORY.glob("[dst]*.*")} == {
        *VALUE_COLUMNS,
        "summary.zarr",
    }


@pytest.mark.long
def test_tables_are_removed_with_bounds_and_seeds():
    def list_tables():
        return {path.stem for path in OUTPUT_DIRECTORY.glob("*.csv")}

    run_in_process(make_study({"p": 4}, bounds=True))
    assert list_tables() == {"summary", "discrepancy", "tightness"}
    run_in_process(make_study({"p": 4}))
    assert list_tables() == {"summary", "discrepancy"}
    run_in_process(make_study({"p": 4, "seed": 0}, bounds=True))
    assert list_tables() == {"summary"}
    assert read_table("summary.csv").error_theory.notna().all()


MEASURE_SOURCE = """
import os
import numpy as np
import xarray as xr
from mtlsim.measures import Measure, Variable

class Norms(Measure):
    variables = {{"norm": Variable("task", "Norm of the task's weights")}}
    summaries = {{
        "power_mean": "Mean power of the norm",
        "power_mcse": "Standard error of power_mean",
        "share_above": "Share of seeds whose power is above its mean",
        "power_relative": "power_mean over its maximum on the grid",
        "process_id": "The process that summarised the block",
    }}

    @classmethod
    def of(cls, options):
        return cls()

    def compute(self, trial):
        return {{"norm": np.linalg.norm(trial.solver.solve(trial.pairs).weights, axis=-1)}}

    @classmethod
    def iter_seed_statistics(cls, seeds):
        yield "power", raise_to_power(seeds.norm) * seeds.n_features + seeds.error_theory

    @classmethod
    def summarise(cls, results, over_seeds):
        power = over_seeds(cls.iter_seed_statistics)["power"]
        yield from power.iter_mean_and_mcse("power_mean")

        def iter_comparisons(seeds):
            yield "above", dict(cls.iter_seed_statistics(seeds))["power"] > power.mean

        yield "share_above", over_seeds(iter_comparisons)["above"].mean
        yield "process_id", xr.full_like(power.mean, os.getpid())

    @classmethod
    def finalise_summary(cls, summary):
        yield "power_relative", summary.power_mean / summary.power_mean.max()

def raise_to_power(values):
    return values ** {exponent}
"""


@pytest.mark.usefixtures("isolated_imports")
@pytest.mark.parametrize("core_count", [1, pytest.param(2, marks=pytest.mark.long)])
@pytest.mark.long
def test_user_measure_summarises_itself_and_is_not_stale_after_edit(monkeypatch, core_count):
    set_partition_size(monkeypatch, 2)
    monkeypatch.setattr(local_tasks, "MIN_PROCESS_POOL_SECONDS", 0)
    for exponent in (2, 3):
        # The class keeps its name and its results, so only its code identifies the moments.
        Path("norms.py").write_text(MEASURE_SOURCE.format(exponent=exponent) + "#" * exponent)
        sys.modules.pop("norms", None)
        study = make_study({"seed": 5}, measures=["norms:Norms"])
        results = mtlsim.run(study, core_count, report=False, progress=False).load()
        summary = open_summary("small").load()
        power = results.norm**exponent * results.p + results.error_theory
        mean = power.mean("seed")
        xr.testing.assert_allclose(summary.power_mean, mean)
        xr.testing.assert_allclose(summary.power_mcse, power.std("seed", ddof=1) / np.sqrt(5))
        xr.testing.assert_allclose(summary.share_above, (power > mean).mean("seed"))
        xr.testing.assert_allclose(summary.power_relative, mean / mean.max())
        assert summary.power_relative.long_name == "power_mean over its maximum on the grid"
        assert (summary.process_id == os.getpid()).all() == (core_count == 1)
        np.testing.assert_allclose(read_table("summary.csv").power_mean, mean.values.ravel())
