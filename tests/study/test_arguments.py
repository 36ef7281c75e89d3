"""Values reach the user's code as they were written, from a file, a mapping or `--config`."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import mtlsim
from mtlsim.cli.run_commands import _encode_config_override
from mtlsim.core.errors import InputError
from mtlsim.study import load_study

pytestmark = pytest.mark.usefixtures("working_directory")

GRID = {"n": 40, "lambda": 1, "gamma": 1, "seed": 1}
CODE = """
import zlib

def fit(X, y, task, rng, value=None, alpha=1.0):
    raise NotImplementedError

def draw(rng, task, label, count, value=7, optional: str | None = "", scale=1.0):
    shift = zlib.crc32(repr((value, optional)).encode()) / 2**32
    return scale * rng.normal(size=(count, 2)) + label * shift
"""


@pytest.fixture(autouse=True)
def user_module(working_directory):
    Path("arguments.py").write_text(CODE)


def make_study(**keys):
    data = {"model": "gaussian", "p": 2, "beta": 0.5}
    return {"data": data, "grid": GRID, "bounds": False, "refined": False, "alone": False} | keys


def load_text(text, *entries):
    Path("study.yaml").write_text(text)
    return load_study("study.yaml", entries)


def load_unquoted(study, raw_value, *entries):
    """Load `study` from a file in which the YAML text `raw_value` replaces "VALUE"."""
    return load_text(json.dumps(study).replace('"VALUE"', raw_value), *entries)


def get_learner_arguments(study):
    return [measure.learner.arguments for measure in study.measures if hasattr(measure, "learner")]


def get_data_arguments(study):
    return [setting.model.arguments for setting in study.settings]


def assert_identical(actual, expected):
    """Compare types too, since equality accepts False for 0 and a subclass of str."""
    assert yaml.dump(actual) == yaml.dump(expected)


TEXT = st.sampled_from(["off", "none", "01", "1e-3", "True", "~", "nan", "1_0", "-1.50", "word"])
VALUES = st.recursive(
    TEXT | st.sampled_from([None, True, 1, 0.5]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=8)
@given(VALUES)
def test_python_and_quoted_values_are_unchanged(value):
    learners = {"it": {"use": "arguments:fit", "with": {"value": value}}}
    study = make_study(data={"model": "arguments:draw", "value": value}, learners=learners)
    from_mapping = load_study(study)
    for loaded in (from_mapping, load_text(json.dumps(from_mapping.to_resolved_mapping()))):
        assert_identical(get_learner_arguments(loaded), [{"value": value}])
        assert_identical(get_data_arguments(loaded), [{"value": value}])


@pytest.mark.parametrize(
    ("raw_value", "expected"),
    [
        ("[off, none, 01, 1e-3, word]", [False, None, 1, 0.001, "word"]),
        ("['off', \"none\", !!str 01]", ["off", "none", "01"]),
    ],
)
def test_only_unquoted_yaml_is_typed(raw_value, expected):
    learners = {"it": {"use": "arguments:fit", "grid": {"value": "VALUE"}}}
    loaded = load_unquoted(make_study(learners=learners), raw_value)
    assert_identical(get_learner_arguments(loaded), [{"value": value} for value in expected])
    study = make_study(data={"model": "arguments:draw"}, grid=GRID | {"value": "VALUE"})
    loaded = load_unquoted(study, raw_value)
    assert_identical(get_data_arguments(loaded), [{"value": value} for value in expected])
    study = make_study(data={"model": "arguments:draw", "value": "VALUE"})
    stored = load_unquoted(study, raw_value).to_resolved_mapping()
    assert_identical(get_data_arguments(load_text(json.dumps(stored))), [{"value": expected}])


def test_optional_text_is_none_only_if_unquoted():
    scenarios = {"a": {"optional": "none"}, "b": {"optional": "VALUE"}}
    study = make_study(data={"model": "arguments:draw"}, grid=GRID | {"scenario": scenarios})
    loaded = load_unquoted(study, "none")
    for parsed in (loaded, load_study(json.loads(json.dumps(loaded.to_resolved_mapping())))):
        assert_identical(get_data_arguments(parsed), [{"optional": "none"}, {"optional": None}])


def test_python_axes_keep_text_and_dict_keys():
    values = ["01", 1, {"1": "on"}, {1: "on"}]
    loaded = load_study(
        make_study(learners={"it": {"use": "arguments:fit", "grid": {"value": values}}})
    )
    assert_identical(get_learner_arguments(loaded), [{"value": value} for value in values])
    assert len({measure.key for measure in loaded.measures[-4:]}) == 4
    study = make_study(data={"model": "arguments:draw"})
    loaded = load_study(study | {"grid": GRID | {"value": np.array(["01", "1"])}})
    assert_identical(get_data_arguments(loaded), [{"value": "01"}, {"value": "1"}])
    with pytest.raises(InputError, match="1 is given both as text and as a value"):
        load_study(study | {"grid": GRID | {"value": [1, "1"]}})


def test_numeric_keys_and_float_parameters_accept_text():
    study = make_study(
        data={"model": "arguments:draw", "scale": "1e-1", "tasks": "2"},
        grid={"n": "4e1", "lambda": "1e-3", "gamma": {"logspace": ["0", "1", "2"]}, "seed": "2"},
        learners={"it": {"use": "arguments:fit", "with": {"alpha": "1e-3"}}},
        focus={"gamma": "1e1", "task": "1"},
    )
    loaded = load_study(study)
    assert (loaded.lam, loaded.gamma, loaded.seeds) == ((0.001,), (1, 10), range(2))
    assert loaded.file.focus == {"gamma": 10, "task": 1}
    assert get_data_arguments(loaded) == [{"scale": 0.1}]
    assert get_learner_arguments(loaded) == [{"alpha": 0.001}]
    assert load_study(make_study(grid=GRID | {"seed": "0"})).seeds == ()


@pytest.mark.parametrize("encode_entry", [str, _encode_config_override])
def test_config_keeps_quoting(encode_entry):
    study = make_study(learners={"It": "arguments:fit"})
    entries = ["learners.it.with.value=[01, '01']", "LEARNERS={it: {with: {alpha: 2}}}", "name=1_0"]
    loaded = load_text(json.dumps(study), *map(encode_entry, entries))
    assert_identical(get_learner_arguments(loaded), [{"value": [1, "01"], "alpha": 2}])
    assert loaded.name == "1_0"


@pytest.mark.parametrize("value", [["01", None], {0: "off"}])
def test_replay_reads_stored_parameters(value):
    study = make_study(name="it", data={"model": "arguments:draw", "value": value})
    results = mtlsim.run(study, cores=1, report=False, progress=False)
    np.testing.assert_allclose(mtlsim.replay("it").error, results.error.squeeze(), rtol=1e-6)


def test_replay_reads_older_store_with_numbers_as_text(monkeypatch):
    study = make_study(name="it", data={"model": "arguments:draw", "value": 3})
    results = mtlsim.run(study, cores=1, report=False, progress=False)
    older_results = results.assign_attrs(
        study=results.attrs["study"].replace('"value": 3', '"value": "3"')
    )
    assert older_results.attrs["study"] != results.attrs["study"]
    monkeypatch.setattr("mtlsim.replaying.open_store", lambda path: older_results)
    np.testing.assert_allclose(mtlsim.replay("it").error, results.error.squeeze(), rtol=1e-6)


def test_replay_without_seeds_names_the_cause():
    with pytest.raises(InputError, match=r"grid\.seed is 0"):
        mtlsim.replay(make_study(grid=GRID | {"seed": 0}))


@pytest.mark.parametrize("header", ["", "from __future__ import annotations\n"])
def test_undefined_annotation_is_rejected_only_for_given_key(header):
    text = "def draw(rng: Rng, t, y, n, p: int = 2, gap: Gap = 1): return rng.random((n, p))"
    Path("mine.py").write_text(header + text)
    (setting,) = load_study({"data": {"model": "mine:draw", "p": "3"}, "grid": GRID}).settings
    assert setting.dimensions.p == 3
    with pytest.raises(InputError, match=r"data\.gap: its annotation cannot be evaluated"):
        load_study({"data": {"model": "mine:draw", "gap": 2}, "grid": GRID})


def test_str_alias_keeps_argument_as_text():
    Path("mine.py").write_text("type Text = str\ndef fit(X, y, task, rng, code: Text): ...")
    learners = {"it": {"use": "mine:fit", "with": {"code": "01"}}}
    study = load_study(
        {"data": {"model": "gaussian"}, "grid": GRID | {"p": 2, "beta": 1}, "learners": learners}
    )
    assert study.measures[-1].learner.arguments == {"code": "01"}
