"""Applying `--config` entries to a study file."""

import pytest
import yaml

from mtlsim.cli.run_commands import _encode_config_override
from mtlsim.core.errors import InputError
from mtlsim.study.loader import load_study
from mtlsim.study.overrides import apply_overrides


@pytest.mark.parametrize("encode_entry", [str, _encode_config_override])
@pytest.mark.parametrize(
    ("entries", "key_path", "expected"),
    [
        (["grid.scenario.b.decay=3"], "grid/scenario/b/Decay", "3"),
        (["GRID.Scenario.B.DECAY=3"], "grid/scenario/b/Decay", "3"),
        (["grid={scenario: {b: {decay: 3}}}"], "grid/scenario/b/Decay", "3"),
        (["grid.scenario.c0.5.decay=3"], "grid/scenario/c0.5", {"decay": "3"}),
        (["grid.scenario.b={decay: 3}"], "grid/scenario/b", {"decay": "3"}),
        (
            ["grid.seed.most=9", "grid.seed.precision=1"],
            "grid/seed",
            {"most": "9", "precision": "1"},
        ),
        (["grid.lambda.linspace=[1, 2, 2]"], "grid/lambda", {"linspace": ["1", "2", "2"]}),
        (["grid={seed: {linspace: [1, 2, 2]}}"], "grid/seed", {"linspace": ["1", "2", "2"]}),
        (["data.k=2"], "data/k", "2"),  # K is another parameter of the user's function
        (["metrics=[]"], "metrics", []),
    ],
)
def test_apply_overrides_changes_only_named_key(encode_entry, entries, key_path, expected):
    text = """
    data: {model: mine:draw, K: 1}
    grid:
      scenario: {a: {decay: 1}, b: {Decay: 2, beta: 0}, c0.5: {}}
      lambda: {logspace: [0, 1, 2]}
      seed: {precision: 0.1, most: 5}
    """
    content, expected_content = (yaml.load(text, yaml.BaseLoader) for _ in range(2))
    *parents, key = key_path.split("/")
    section = expected_content
    for parent in parents:
        section = section[parent]
    section[key] = expected
    assert apply_overrides(content, map(encode_entry, entries)) == expected_content
    assert content == yaml.load(text, yaml.BaseLoader)


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("grid.n=[16", "the value is not valid YAML"),
        ("grid.n=\x01", "the value cannot be read as text"),
        ("grid={n: 1, n: 2}", "key 'n' is repeated"),
        ("grid.n", "write it as key=value"),
    ],
)
def test_malformed_override_error_names_entry_and_not_study_file(tmp_path, entry, expected):
    path = tmp_path / "study.yaml"
    path.write_text("data: {model: gaussian}\n")
    with pytest.raises(InputError) as load_error:
        load_study(path, [entry])
    with pytest.raises(InputError) as cli_error:
        _encode_config_override(entry)
    for error in (load_error, cli_error):
        assert str(error.value).startswith(f"--config {entry}: {expected}")
