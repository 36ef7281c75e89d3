"""Loading a study file: its axes, cache keys and error messages."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from mtlsim.core.errors import InputError
from mtlsim.study import load_study, parse_study
from tests.support.studies import ROOT, write_study_file

pytestmark = pytest.mark.usefixtures("working_directory")
STUDY_TEXT = """\
name: plain
data:
  model: gaussian
  shares: [[8, 8], [1, 1]]
grid:
  p: [16]
  n: [72]
  beta: [0.5]
  lambda: [0.1, 1]
  gamma: [1e-3]
  seed: 3
"""


def load_edited_study(old="", new=""):
    """Load `STUDY_TEXT` with `old` replaced by `new`, or with `new` appended if `old` is empty."""
    assert old in STUDY_TEXT
    Path("study.yaml").write_bytes(
        (STUDY_TEXT.replace(old, new) if old else STUDY_TEXT + new).encode()
    )
    return load_study(Path("study.yaml"))


def get_cache_keys(study):
    return {(setting.key, key) for setting in study.settings for key in study.measure_keys.values()}


def test_load_study_expands_every_axis_form():
    grid = {
        "p": {"logspace": [1, 2, 3]},
        "n": "1e3",
        "beta": {"linspace": [-0.3, 0.9, 13]},
        "lambda": {"logspace": [-3, 3, 7]},
        "gamma": ["1e-3", 10, 10.0, 2],
        "seed": [7, 3],
        "mean_norm": {"linspace": [1, 2, 2]},
    }
    axes = load_study(write_study_file(grid=grid)).axes
    assert list(axes) == ["p", "n", "mean_norm", "beta", "lam", "gamma", "seed"]
    assert axes["p"] == (10, 32, 100)
    assert axes["n"] == (1000,)
    assert axes["beta"] == tuple(tenths / 10 for tenths in range(-3, 10))
    assert axes["lam"] == (0.001, 0.01, 0.1, 1, 10, 100, 1000)
    assert axes["gamma"] == (0.001, 2, 10)
    assert axes["seed"] == (3, 7)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("[0.1, 1]", "[1.0, 1e-1, 0.1]"),
        ("[1e-3]", "0.001"),
        ("seed: 3", "seed: [2, 0, 1]"),
        ("lambda", "Lambda"),
        ("gaussian", "Gaussian"),
        ("\n", "\r\n"),
        ("name", "\ufeff# A title\n\nname"),
        ("", "threshold: MIDPOINT\nbounds: yes\n"),
    ],
)
def test_digest_ignores_equivalent_spellings(old, new):
    assert load_edited_study(old, new).digest == load_edited_study().digest


def test_cache_keys_change_only_with_results():
    original_keys = get_cache_keys(load_edited_study())
    for old, new in [
        ("plain", "other"),
        ("seed: 3", "seed: 90"),
        ("n: [72]", "n_over_p: 4.5"),
        ("[0.5]", "[0.6]"),
    ]:
        assert get_cache_keys(load_edited_study(old, new)) == original_keys
    assert get_cache_keys(load_edited_study("p: [16]", "p: [8, 16]")) > original_keys
    for old, new in [("[72]", "[73]"), ("  shares", "  variance: 2\n  shares")]:
        assert not get_cache_keys(load_edited_study(old, new)) & original_keys
    for new, expected_names in [
        ("threshold: zero", {"Theory", "Errors", "Refined", "Bounds", "Alone", "Matched"}),
        ("bounds: {delta: 0.1}", {"Confidence", "Bounds"}),
        ("sampler: implicit", {"Errors", "Alone", "Matched"}),
    ]:
        new_keys = (
            load_edited_study("", new).measure_keys.items()
            - load_edited_study().measure_keys.items()
        )
        names = {measure.cache_name for measure, _ in new_keys}
        assert names - {"AloneTheory", "MatchedTheory"} == expected_names


def test_load_study_limits_alias_expansion():
    assert load_edited_study(
        "[0.1, 1]\n  gamma: [1e-3]", "&both [0.1, 1]\n  gamma: *both"
    ).gamma == (0.1, 1)
    nested_aliases = "[1, 1]"
    for level in range(9):
        nested_aliases = f"[&a{level} {nested_aliases}" + f", *a{level}" * 9 + "]"
    for value in (nested_aliases, "&loop [*loop]"):
        with pytest.raises(InputError, match="aliases"):
            load_edited_study("", f"sampler: {value}")


def test_default_name_sanitises_file_name():
    Path("my study (2).yaml").write_text(STUDY_TEXT.replace("name: plain", ""))
    assert load_study("my study (2).yaml").name == "my_study__2_"


def test_load_study_keeps_override_text():
    load_edited_study()
    study = load_study("study.yaml", ["name=2027_01", "grid.seed=5", "grid={gamma: 1e-2}"])
    assert (study.name, len(study.seeds), study.gamma) == ("2027_01", 5, (0.01,))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("lambda", "lamda", "unknown key 'lamda'. Did you mean lambda?"),
        ("", "colour: red", "unknown key 'colour'"),
        ("shares", "share", "data: unknown key 'share'. Did you mean shares?"),
        ("", "bounds: {detla: 1}", "bounds: unknown key 'detla'"),
        ("gaussian", "gauss", "unknown model 'gauss'. Did you mean gaussian?"),
        ("  seed: 3", "  seed: 3\n  p: 4", "'p' is repeated, on lines 6 and 12"),
        ("  seed: 3", "  seed: 3\n  P: 4", "'p' is repeated"),
        ("  shares", "  p: 4\n  shares", "p is under both data and grid"),
        ("[0.1, 1]", "[1, 0]", "grid.lambda: 0 is not allowed; use a value of at least 1e-08"),
        ("[0.1, 1]", "-2", "grid.lambda: -2 is not allowed"),
        ("[0.1, 1]", "[]", "grid.lambda: [] is not an axis"),
        ("[0.1, 1]", "", "grid.lambda: an empty value is not an axis"),
        ("[0.1, 1]", "0,1", "grid.lambda: 0,1 is not allowed; use a finite number"),
        ("[0.1, 1]", "{logspace: [0, 1]}", "is not an axis"),
        ("[0.1, 1]", "{logspace: [0, 1, 0]}", "a count of 0"),
        ("[0.1, 1]", "{logspace: [0, 1, 1e12]}", "limit of 1,000,000"),
        ("[0.1, 1]", "{logspace: [0.001, 1000, 5]}", "grid.lambda.logspace: 1000 is not allowed"),
        ("[0.1, 1]", "{logspace: [1e-3, 1, 5]}", "the ends are exponents of 10"),
        (
            "[[8, 8], [1, 1]]",
            "[8, 1]",
            "data.shares: [8, 1] is not allowed; the row at index 0 is 8, not a list; give a row",
        ),
        ("seed: 3", "seed: 0-9", "grid.seed: 0-9 is not allowed; give a count, or a list"),
        ("  seed: 3", "  seed: 3\n  threshold: zero", "Move it to the top level"),
        ("  shares", "  lambda: 1\n  shares", "Move it under grid"),
        ("[0.5]", "[1.5]", "grid.beta: 1.5 is not allowed; use a value of at most 1"),
        ("[0.5]", "[.nan]", "grid.beta: .nan is not allowed; use a finite number"),
        ("[1e-3]", "NaN", "grid.gamma: NaN is not allowed; use a finite number"),
        ("[16]", "[16.5]", "grid.p: 16.5 is not allowed; use an integer"),
        ("[16]", "1", "grid.p: 1 is not allowed; use a value of at least 2"),
        ("  beta: [0.5]\n", "", "beta is missing"),
        ("  p: [16]\n", "", "data.p is missing"),
        ("  gamma: [1e-3]\n", "", "grid.gamma is missing"),
        ("  n: [72]", "  n: 72\n  n_over_p: 3", "grid has n and n_over_p"),
        ("[72]", "[20]", "leaves 1 of 20 samples for class +1 of task 1"),
        (
            "[[8, 8], [1, 1]]",
            "[[8, 8, 1]]",
            "data.shares: [[8, 8, 1]] is not allowed; the row at index 0 has length 3; give a row",
        ),
        ("[[8, 8], [1, 1]]", "[[8, 0]]", "data.shares: 0 is not allowed; use a value above 0"),
        ("seed: 3", "seed: [-1]", "grid.seed: -1 is not allowed"),
        ("plain", "../up", "name: ../up is not allowed; it names a directory inside results/"),
        ("plain", "/tmp/x", "name: /tmp/x is not allowed"),
        ("plain", "a;b", "name: a;b is not allowed"),
        ("", "bounds: {delta: 1}", "bounds.delta: 1 is not allowed; use a value below 1"),
        ("", "bounds:", "bounds: an empty value is not allowed"),
        ("", "threshold: half", "threshold: half is not allowed; use 'midpoint' or 'zero'"),
        ("", "focus: {q: 1}", "focus: unknown key 'q'"),
        ("[16]", "[16", "line 7 is not valid YAML"),
        (
            "[0.1, 1]\n  gamma: [1e-3]\n  seed: 3",
            "{logspace: [0, 1, 9999]}\n  gamma: 1\n  seed: 9999999",
            "past the limit of 10,000,000,000",
        ),
        ("[16]\n  n: [72]", "1e6\n  n: 4.5e6", "memory limit of 16 GiB"),
        (
            "  seed: 3",
            "  seed: 3\n  tasks: 300",
            "grid.tasks: 300 is not allowed; use a value of at most 256",
        ),
        ("", "sampler: implicit\nbounds: true", "implicit draws no sample rows"),
        ("data:", "sampler: implicit\ndata:\n  toeplitz: 0.5", "implicit supports only"),
        (
            "data:\n  model: gaussian",
            "sampler: implicit\ndata:\n  model: sphere",
            "implicit supports only",
        ),
    ],
)
def test_invalid_study_raises_one_line_message(old, new, message):
    with pytest.raises(InputError) as error:
        load_edited_study(old, new)
    assert message in str(error.value)
    assert "\n" not in str(error.value)
    assert len(str(error.value)) < 260
    assert not Path("results").exists()


@pytest.mark.parametrize(
    "path", sorted((ROOT / "config").glob("*.yaml")), ids=lambda path: path.stem
)
def test_example_study_equals_its_resolved_mapping(path):
    study = load_study(Path(shutil.copy(path, ".")))
    # A revision of the user's code that has no results yet is new at each load.
    resolved = replace(
        parse_study(study.to_resolved_mapping(), study.study_directory), revisions=study.revisions
    )
    assert resolved.digest == study.digest
