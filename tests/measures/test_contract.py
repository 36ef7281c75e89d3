"""The `Measure` contract: validation, cache keys, and work that measures share."""

from pathlib import Path

import numpy as np
import pytest

from mtlsim.core.errors import InputError
from mtlsim.lssvm import Solver
from mtlsim.measures import Measure
from mtlsim.measures.errors import Errors
from mtlsim.measures.trial import Replicate, SettingContext
from mtlsim.study import load_study
from tests.support.studies import compute_study_results, write_study_file

pytestmark = pytest.mark.usefixtures("working_directory")
USER_MODULE = """
import numpy as np
from mtlsim.measures import Measure, Variable

class Zeros(Measure):
    variables = {{"{name}": Variable("task", "Zeros")}}

    @classmethod
    def of(cls, options):
        return cls()

    def compute(self, trial):
        return {{"{name}": np.zeros({shape})}}
"""


def test_invalid_user_measure_is_rejected():
    Path("user_measure.py").write_text(USER_MODULE.format(name="error", shape=()))
    with pytest.raises(InputError, match="measures: the results use the name 'error'"):
        load_study(write_study_file(measures=["user_measure:Zeros"]))
    with pytest.raises(InputError, match="must be a subclass"):
        load_study(write_study_file(measures=["math:sqrt"]))
    Path("user_measure.py").write_text(USER_MODULE.format(name="zeros", shape=(2, 6, 2)))
    with pytest.raises(AssertionError, match=r"shape \(2, 6, 2\); expected \(6, 2, 2\)"):
        compute_study_results(measures=["user_measure:Zeros"])


def test_key_includes_attributes_set_by_init():
    class SizedMeasure(Measure):
        def __init__(self, size):
            self.size = size

        def compute(self, trial):
            return {}

    assert SizedMeasure(1).key == SizedMeasure(1).key != SizedMeasure(2).key


def test_measures_share_one_solve_per_seed(monkeypatch):
    calls, solve = [], Solver.solve
    monkeypatch.setattr(Solver, "solve", lambda *arguments: calls.append(1) or solve(*arguments))
    assert compute_study_results(bounds={"rademacher": 2}).sizes["seed"] == len(calls)


def make_context(study):
    (setting,) = study.settings
    source = setting.model.build_source(study.subgrid.variant_values)
    variant_count = len(study.subgrid.variant_values)
    return SettingContext(source, setting.counts, variant_count, study.is_implicit, study.measures)


def test_solve_targets_are_built_once_for_all_seeds(monkeypatch):
    calls, get_targets = [], Errors.get_solve_targets
    monkeypatch.setattr(
        Errors, "get_solve_targets", lambda *arguments: calls.append(1) or get_targets(*arguments)
    )
    study = load_study(write_study_file(sampler="implicit", bounds=False))
    context, pairs = make_context(study), study.subgrid.pairs

    def solve_weights(context, pairs, seed):
        return Replicate(context, pairs, seed, {}).solver.solve(pairs).weights

    solve_weights(context, pairs, 0)
    cached_weights = solve_weights(context, pairs, 1)
    assert len(calls) == 1
    np.testing.assert_array_equal(cached_weights, solve_weights(make_context(study), pairs, 1))
    np.testing.assert_array_equal(
        solve_weights(context, pairs[:2], 1), solve_weights(make_context(study), pairs[:2], 1)
    )


@pytest.mark.parametrize("model", ["gaussian", "network"])
def test_evaluator_applies_thresholds_to_errors_only(model):
    study = load_study(write_study_file(data={"model": model, "beta": 0.5}, grid={"beta": None}))
    trial = Replicate(make_context(study), study.subgrid.pairs, 0, {}).get_trial(slice(None))
    fits = trial.solver.solve(trial.pairs)
    thresholds = np.full(fits.intercepts.shape, 0.1)
    actual, unshifted = trial.evaluator(fits, thresholds), trial.evaluator(fits)
    shifted = trial.evaluator(fits.subtract_thresholds(thresholds))
    np.testing.assert_array_equal(actual.error, shifted.error)
    np.testing.assert_array_equal(actual.mean, unshifted.mean)
    np.testing.assert_allclose(actual.std, unshifted.std)
