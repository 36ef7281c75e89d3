"""After any sequence of edits, a study's outputs equal those of a first run of the edited study."""

import json
import shutil
import warnings
from contextlib import chdir, suppress
from typing import ClassVar

import numpy as np
import pytest
import xarray as xr
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from mtlsim.measures import Measure, Variable
from mtlsim.store import partitioning
from mtlsim.store.reader import open_store
from tests.support.partitions import (
    OUTPUT_DIRECTORY,
    cache_all_moments,
    list_cells,
    list_intermediate_paths,
    make_study,
    plan_study,
)
from tests.support.studies import run_in_process

READER_VARIABLES = ("error", "error_theory", "bound_value", "weight_norm", "error_mean")


def make_learner(scale, shifts):
    def fit_means(X, y, task, rng, shift):
        warnings.warn(f"scale is {scale}", stacklevel=1)
        weights = [scale * y[task == index] @ X[task == index] for index in range(task.max() + 1)]
        return np.array(weights), np.full(len(weights), shift)

    return {"use": fit_means, "grid": {"shift": shifts}}


def make_measure(scale):
    class Norms(Measure):
        variables: ClassVar = {"weight_norm": Variable("task", "Norm of the task's weights")}

        @classmethod
        def of(cls, options):
            return cls()

        def compute(self, trial):
            weights = trial.solver.solve(trial.pairs).weights
            return {"weight_norm": scale * np.linalg.norm(weights, axis=-1)}

    return Norms


INITIAL_STATE = {
    "seed": 4,
    "p": [4, 6],
    "tasks": 2,
    "n_over_p": 12,
    "beta": [0, 0.5],
    "lambda": [0.1, 10],
    "bounds": False,
    "alone": False,
    "measure": None,  # the argument of `make_measure`
    "learner": None,  # the arguments of `make_learner`
}
EDITS = {
    "seed": [1, 3, 5, 8, [0, 1, 2, 3, 7], [1, 2, 5, 9], {"precision": 0.009, "most": 40}],
    "p": [[4], [4, 6, 8], [4, 5, 6], [6, 8], [4, 8]],
    "tasks": [2, [2, 3], [1, 2]],
    "n_over_p": [12, [12, 12.01], [12, 15]],  # 12 and 12.01 round to the same n
    "beta": [[0.5], [0, 0.5, 0.9], [0, 0.2, 0.5]],
    "lambda": [[0.1, 1, 10], [0.1, 10, 100], [10]],
    "bounds": [False, True, {"delta": 0.1}],
    "alone": [False, True],
    "measure": [None, 1, 2],
    "learner": [None, (1, [0, 9]), (2, [0, 9]), (1, [0, 5, 9]), (1, [5, 9])],
    "delete": [True],  # deletes the output directory
}
EDIT_STRATEGY = st.one_of(
    st.tuples(st.just(key), st.sampled_from(values)) for key, values in EDITS.items()
)
# The number of (setting, seed) combinations in a partition. Below 1, chunks also split beta.
CAPACITIES = (0.6, 2, 4, 9)


def build_study(state):
    keys = {key: state[key] for key in ("bounds", "alone")}
    if state["measure"]:
        keys["measures"] = [make_measure(state["measure"])]
    if state["learner"]:
        keys["learners"] = {"means": make_learner(*state["learner"])}
    grid = {key: state[key] for key in ("seed", "p", "tasks", "n_over_p", "beta", "lambda")}
    study = make_study(grid, **keys)
    del study["grid"]["n"]
    return study


def load_stores():
    paths = [*OUTPUT_DIRECTORY.glob("*.zarr"), *OUTPUT_DIRECTORY.glob("learners/*.zarr")]
    return {str(path.relative_to(OUTPUT_DIRECTORY)): open_store(path).load() for path in paths}


def assert_stores_equal(stores, expected_stores, has_exact_counts):
    assert stores.keys() == expected_stores.keys()
    for name, expected in expected_stores.items():
        actual, expected = (
            store.drop_vars("fit_seconds", errors="ignore") for store in (stores[name], expected)
        )
        xr.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-9)
        counts, expected_counts = (json.loads(x.attrs["warnings"]) for x in (actual, expected))
        assert counts.keys() == expected_counts.keys()
        assert counts == expected_counts or not has_exact_counts


def assert_statistics_match_cells(stores):
    """Compare the main statistics with xarray's reductions of all seeds at once."""
    results, summary = stores["results.zarr"], stores["summary.zarr"]
    error, seed_count = results.error, results.error.count("seed")
    mean = error.mean("seed")
    expected = {
        "n_seeds": seed_count,
        "error_mean": mean,
        "error_mcse": error.std("seed", ddof=1) / np.sqrt(seed_count),
        "discrepancy": mean - results.error_theory,
        "excess": mean - mean.min("lam"),
        "score_std_simulated": results.score_std.mean("seed"),
    }
    if "bound_value" in results:
        expected["tightness"] = (results.bound_value.mean("seed")) / results.bounded_error.mean(
            "seed"
        )
    if "weight_norm" in results:
        expected["weight_norm_mean"] = results.weight_norm.mean("seed")
    for name, values in expected.items():
        np.testing.assert_allclose(summary[name], values, rtol=1e-9, atol=1e-12, err_msg=name)
    if comparison := stores.get("comparison.zarr"):
        np.testing.assert_allclose(comparison.error_mean, comparison.error.mean("seed"))


def assert_reader_is_not_stale(variable, original_values, has_precision):
    with suppress(ValueError, RuntimeError):  # a chunk fails to decode
        values = variable.values
        is_compared = ~np.isnan(values)
        if has_precision:  # a setting may have gained seeds, which were NaN
            is_compared &= ~np.isnan(original_values)
        np.testing.assert_allclose(values[is_compared], original_values[is_compared], atol=1e-9)


def check_edits(directory, computed_units, capacity, edits):
    """Run the initial study, and then the study after each of `edits`, which are dicts."""
    state, stored_cells, readers = dict(INITIAL_STATE), set(), []
    seed_bytes = partitioning.compute_seed_bytes(plan_study(build_study(state)).study)
    has_exact_counts = True
    for step, edit in enumerate([{}, *edits]):
        study = build_study(state := state | edit)
        # Warnings are stored by seed, so those of a seed's old and new cells cannot be told apart.
        has_exact_counts &= "beta" not in edit
        with chdir(directory), pytest.MonkeyPatch.context() as patch:
            if "delete" in edit:
                shutil.rmtree(OUTPUT_DIRECTORY)
                stored_cells.clear()
            if capacity > 1:
                seed_bytes = partitioning.compute_seed_bytes(plan_study(study).study)
            patch.setattr(partitioning, "MAX_PARTITION_BYTES", int(capacity * seed_bytes))
            patch.setattr(partitioning, "_MIN_READ_BYTES", 2 * seed_bytes)
            cache_all_moments(patch)
            computed_units.clear()
            run_in_process(study)
            stores = load_stores()
            assert not list_intermediate_paths()

        cells = list_cells(computed_units)
        assert len(cells) == len(set(cells) - stored_cells)
        stored_cells.update(cells)
        if edit:
            (reference_directory := directory / str(step)).mkdir()
            with chdir(reference_directory):
                run_in_process(study)
                assert_stores_equal(stores, load_stores(), has_exact_counts)
        with warnings.catch_warnings(action="ignore"):  # of reductions over too few seeds
            assert_statistics_match_cells(stores)
        for reader in readers:
            assert_reader_is_not_stale(*reader)
        for store_name, store in stores.items():
            dataset = xr.open_dataset(
                directory / OUTPUT_DIRECTORY / store_name, engine="zarr", cache=False
            )
            readers += [
                (dataset.variables[name], store[name].values, isinstance(state["seed"], dict))
                for name in READER_VARIABLES
                if name in store
            ]


@settings(
    max_examples=2,
    phases=[Phase.generate],  # shrinking would take many minutes
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    capacity=st.sampled_from(CAPACITIES),
    edits=st.lists(
        st.lists(EDIT_STRATEGY, min_size=1, max_size=2).map(dict), min_size=2, max_size=2
    ),
)
@pytest.mark.long
def test_random_edits(tmp_path_factory, computed_units, capacity, edits):
    check_edits(tmp_path_factory.mktemp("edits"), computed_units, capacity, edits)


@pytest.mark.long
@pytest.mark.parametrize(
    ("capacity", "edits"),
    [
        (2, [{"n_over_p": [12, 12.01]}, {"seed": 5}, {"p": [4, 6, 8]}, {"tasks": [2, 3]}]),
        (0.6, [{"seed": 5}, {"beta": [0, 0.2, 0.5]}, {"seed": [1, 2, 5, 9], "delete": True}]),
        (9, [{"seed": EDITS["seed"][-1]}, {"seed": {"precision": 0.007, "most": 48}}, {"seed": 8}]),
        (4, [{"bounds": True, "measure": 1}, {"bounds": {"delta": 0.1}, "measure": 2}]),
        (
            4,
            [
                {"learner": (1, [0, 9])},
                {"learner": (1, [5, 9]), "seed": 5},
                {"learner": (2, [0, 9])},
                {"beta": [0, 0.5, 0.9]},
            ],
        ),
    ],
    ids=["duplicate_settings", "split_beta", "precision", "measures", "learners"],
)
def test_listed_edits(tmp_path, computed_units, capacity, edits):
    check_edits(tmp_path, computed_units, capacity, edits)
