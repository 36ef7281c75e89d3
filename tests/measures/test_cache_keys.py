"""Cache keys have fixed values. If one changes, users' stored results are computed again.

Update an expected value only together with a `version` or an entry in the changelog.
"""

import sys
from inspect import isabstract
from pathlib import Path

import pytest

from mtlsim import MultiTaskLSSVM
from mtlsim.measures import MEASURES, Measure
from mtlsim.study import load_study

pytestmark = pytest.mark.usefixtures("working_directory", "isolated_imports")
requires_python_315 = pytest.mark.skipif(
    sys.version_info[:2] != (3, 15), reason="the key contains bytecode"
)

GRID = {"p": 4, "n": 40, "lambda": [0.1, 1], "gamma": 1, "seed": 2}
ALL_OPTIONS = {
    "refined": True,
    "bounds": {"rademacher": 4},
    "optimal_labels": True,
    "alone": True,
    "self_tuning": True,
}
USER_MODULE = """
from mtlsim import MultiTaskLSSVM
from mtlsim.bounds import five_bounds
from mtlsim.measures import Measure, Variable
from mtlsim.problem import Hyperparameters
from mtlsim.theory import predict

PAIRS = Hyperparameters.grid([1.0], [1.0])

def sample(rng, task, label, count):
    return rng.normal(size=(count, 4)) + label

def learner(X, y, task, rng):
    return [y @ X] * 2, [0, 0]

def learner_using_mtlsim(X, y, task, rng):
    return MultiTaskLSSVM, five_bounds, predict, PAIRS

def margin(y, score):
    return (y * score).mean()

class Norms(Measure):
    variables = {"norm": Variable("task", "Norm of the weights")}

    @classmethod
    def of(cls, options):
        return cls()

    def compute(self, trial):
        return {}
"""


def make_study(data=None, grid=GRID, **options):
    Path("plugins.py").write_text(USER_MODULE)
    data = data or {"model": "gaussian", "beta": 0.5}
    return load_study({"name": "keys", "data": data, "grid": grid, **options})


def get_measure_keys(study):
    return {measure.title: measure.key for measure in study.measures}


def test_builtin_measure_keys():
    assert get_measure_keys(make_study(**ALL_OPTIONS)) == {
        "error_theory": "ba1e1175a136e8ac3d8c",
        "error": "58f3756f95e04763e9bc",
        "error_refined": "93d5ab724451eb4b0380",
        "overlaps": "324411d945fafdacf6ea",
        "bound_confidence": "3a19c5f23bc4f9e85de8",
        "bound_value": "2a7ed9868993491a0806",
        "rademacher": "78ef85f4ca9274330c21",
        "slack": "5941d87a16d8f77aa284",
        "error_optimal_theory": "3c1a015915ced25a7daf",
        "error_optimal": "46a7b2fd672c2b47b57f",
        "error_alone_theory": "7ff2c117c8295519b992",
        "error_alone": "6cceae40881ee18b5a5a",
        "error_matched_theory": "a9e80b0eac6218579ab4",
        "error_matched": "1d8377009dedeb4b8e06",
        "error_tuned": "bdc7665b4d5f8f85f35d",
        "error_bayes": "23cd202da19d8655dde0",
    }


def test_builtin_measures_declare_distinct_cache_names():
    classes, names = [Measure], []
    while classes:
        measure_class = classes.pop()
        classes += measure_class.__subclasses__()
        if measure_class.__module__.startswith("mtlsim.") and not isabstract(measure_class):
            names.append(vars(measure_class)["cache_name"])
    assert len(set(names)) == len(names) > len(MEASURES)


def test_subclass_does_not_inherit_cache_name():
    class Derived(MEASURES[0]):
        pass

    assert Derived.get_cache_name() == "Derived"


def test_estimator_class_is_stored_by_public_name():
    study = make_study(learners={"other": {"use": MultiTaskLSSVM}})
    assert study.to_resolved_mapping()["learners"] == {"other": {"use": "mtlsim:MultiTaskLSSVM"}}


def test_implicit_sampler_keys():
    study = make_study(sampler="implicit", alone=True, optimal_labels=True)
    assert list(study.measure_keys.values()) == [
        "ba1e1175a136e8ac3d8c",
        "4992ff7132dca5f142d3",
        "2497f949b71f52ea609c",
        "3c1a015915ced25a7daf",
        "4ff7017f47a575dc7edd",
        "7ff2c117c8295519b992",
        "f23d1ab8cfd6078240df",
        "a9e80b0eac6218579ab4",
        "0f02babe876c5740fe12",
        "23cd202da19d8655dde0",
    ]


def test_study_digest(monkeypatch):
    study = make_study(**ALL_OPTIONS)
    monkeypatch.setattr(sys.modules[type(study).__module__], "__version__", "0.4.0")
    assert study.digest == "fc69b0d69187"


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ({"model": "gaussian", "p": 4, "beta": 0.5}, "8080d93fc1f4f243e9df"),
        ({"model": "sphere", "p": 4, "beta": 0.5}, "ff0af0ee983a2a1b8760"),
        ({"model": "student", "p": 4, "beta": 0.5, "df": 6}, "2df26d28ec3e07d2d4a2"),
        ({"model": "network", "p": 4, "beta": 0.5}, "036563eddc7e211d026f"),
        ({"model": "mnist", "target": "1v4", "source": "7v9"}, "4900bf85be97d7447954"),
        ({"model": "digits", "target": "1v4", "source": "7v9"}, "d14570f0fd5231512228"),
        ({"model": "file", "path": "table.csv"}, "d5d91d94e41a16acaba8"),
        pytest.param(
            {"model": "plugins:sample"}, "f0a276653d821e9ccea9", marks=requires_python_315
        ),
    ],
)
def test_setting_key(data, expected):
    rows = (f"{i % 2},{i // 2 % 2},{i * 37 % 101 / 8},{i * 53 % 103 / 8}\n" for i in range(100))
    Path("table.csv").write_text("task,label,x,z\n" + "".join(rows))
    study = make_study(data, {"n": 40, "lambda": 1, "gamma": 1, "seed": 2})
    setting = study.settings[0]
    # The key of a data function's setting also contains a random revision identifier.
    assert (setting.base_key or setting.key) == expected


@requires_python_315
def test_data_checksum_key():
    study = make_study({"model": "plugins:sample"}, {"n": 40, "lambda": 1, "gamma": 1, "seed": 2})
    assert get_measure_keys(study)["data_checksum"] == "a004dcefc0961a863982"


@pytest.mark.parametrize(
    ("learner", "expected"),
    [
        ("own_ridge", "c5a03c64536f94c415d8"),
        ("pooled_ridge", "65789b3be6f061b93d4d"),
        ("tuned", "cac0e650ee0ca1cedd42"),
        ("mtlsim:MultiTaskLSSVM", "cac0e650ee0ca1cedd42"),
        (MultiTaskLSSVM, "cac0e650ee0ca1cedd42"),
        pytest.param("plugins:learner", "d2e842d564ece65a80e7", marks=requires_python_315),
        pytest.param(
            "plugins:learner_using_mtlsim", "6f2582242e85b303f8a7", marks=requires_python_315
        ),
    ],
)
def test_learner_key(learner, expected):
    study = make_study(learners={"other": {"use": learner}})
    assert get_measure_keys(study)["learner 'other'"] == expected


@requires_python_315
def test_metric_keys():
    metrics = ["auc", "train_error", "plugins:margin"]
    study = make_study(learners={"other": "plugins:learner"}, metrics=metrics)
    assert [measure.key for measure in study.measures] == [
        "ba1e1175a136e8ac3d8c",
        "58f3756f95e04763e9bc",
        "2497f949b71f52ea609c",
        "324411d945fafdacf6ea",
        "3a19c5f23bc4f9e85de8",
        "2a7ed9868993491a0806",
        "7ff2c117c8295519b992",
        "6cceae40881ee18b5a5a",
        "a9e80b0eac6218579ab4",
        "1d8377009dedeb4b8e06",
        "23cd202da19d8655dde0",
        "155c264233802df160a0",
        "236da0ec3f68f21fe161",
        "3bf3e4a1a33fbef181da",
        "96ae27f9b1e83667f126",
        "d5c34ef857d79fc5b7cd",
        "a2f2d444f7d71bc52dd4",
        "164679d151925b16109f",
        "d2e842d564ece65a80e7",
        "51fd4db6ceff6f5bbf91",
        "58ae6f437fc631aa408d",
        "144d7e3d4fd7e4f6704b",
    ]


@requires_python_315
def test_revision_keys():
    study = make_study(learners={"other": "plugins:learner"}, metrics=["plugins:margin"])
    assert [revision.code.key for revision in study.revisions] == [
        "cf176e88cf285b1ae44c",
        "76df02ab4c942bba2117",
    ]


@requires_python_315
def test_user_measure_key():
    assert (
        get_measure_keys(make_study(measures=["plugins:Norms"]))["norm"] == "f77286caa6cde229e2c4"
    )
