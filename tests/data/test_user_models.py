"""A user's function as the data model."""

from pathlib import Path

import pytest

from mtlsim.core.errors import InputError
from mtlsim.study import load_study
from tests.support.data_models import NO_GEOMETRY_AXES, write_user_model
from tests.support.studies import (
    compute_study_results,
    run_mtlsim,
    write_study_file,
)

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.mark.parametrize(
    ("parameter", "keys"),
    [
        ("x: Path", {"x": "inputs"}),
        ("x: list[Path]", {"x": ["inputs/a"]}),
        ("x=Path('inputs/a')", {}),
    ],
)
def test_setting_key_depends_on_path_arguments(working_directory, parameter, keys):
    text = (
        f"from pathlib import Path\ndef draw(rng, t, y, n, {parameter}): return rng.random((n, 2))"
    )
    path = write_study_file(
        data={"model": write_user_model(working_directory, text), **keys}, grid=NO_GEOMETRY_AXES
    )
    Path("inputs").mkdir()
    setting_keys = set()
    for content in ("1", "22"):
        Path("inputs/a").write_text(content)
        setting_keys.add(load_study(path).settings[0].key)
    assert len(setting_keys) == 2


def test_arguments_are_converted_to_declared_types(working_directory):
    text = (
        "def draw(rng, t, y, n, loose, flip=False, kind='a', cap: float | None = 1):\n"
        "    return rng.random((n, 2))"
    )
    model = write_user_model(working_directory, text)
    Path("s.yaml").write_text(
        f"data: {{model: '{model}', loose: [off, ~, 1e-3, x], cap: none}}\n"
        "grid: {flip: [no, yes], kind: [01, 1.0], n: 20, lambda: 1, gamma: 1, seed: 1}"
    )
    assert [setting.model.arguments for setting in load_study(Path("s.yaml")).settings] == [
        {"loose": [False, None, 0.001, "x"], "cap": None, "flip": flip, "kind": kind}
        for flip in (False, True)
        for kind in ("01", "1.0")
    ]


def test_axis_named_after_result_variable_is_rejected(working_directory):
    model = write_user_model(
        working_directory, "def draw(rng, t, y, n, gain): return rng.random((n, 2))"
    )
    process = run_mtlsim(
        "run",
        write_study_file(data={"model": model}, grid=NO_GEOMETRY_AXES | {"gain": [1, 2]}),
        check=False,
    )
    assert "the results use the name 'gain'" in process.stdout
    assert not Path("results").exists()


def test_results_are_recomputed_when_input_file_changes(working_directory):
    text = (
        "from pathlib import Path\n"
        "def draw(rng, task, label, count, gap: Path):\n"
        "    return rng.normal(label * float(gap.read_text()), 1, (count, 2))"
    )
    errors = []
    for gap in ("0.1", "3"):
        Path("gap.txt").write_text(gap)
        data = {"model": write_user_model(working_directory, text), "gap": "gap.txt"}
        errors.append(compute_study_results(data=data, grid=NO_GEOMETRY_AXES).error.mean())
    assert errors[0] > 0.4 > 0.01 > errors[1]


@pytest.mark.parametrize(
    ("body", "keys", "message"),
    [
        ("np.random.normal(size=(count, 3))", {}, "must depend on `rng`"),
        ("np.random.default_rng(0).normal(size=(count, 3))", {}, "must depend on `rng`"),
        (
            "rng.normal(size=(count, 3 + task))",
            {},
            r"task=1.* returned shape \(32, 4\). Return \(32, 3\)",
        ),
        ("rng.normal(size=(count, 3)) * np.inf", {}, "NaN or infinity"),
        ("1 / 0", {}, "raised ZeroDivisionError"),
        ("rng.normal(size=(count, 3))", {"colour": 1}, "unexpected keyword argument 'colour'"),
        ("(", {}, "cannot load .*SyntaxError"),
    ],
)
def test_invalid_function_is_rejected(working_directory, body, keys, message):
    model = write_user_model(
        working_directory,
        f"import numpy as np\ndef draw(rng, task, label, count):\n    return {body}",
    )
    with pytest.raises(InputError, match=message):
        load_study(write_study_file(data={"model": model, **keys}, grid=NO_GEOMETRY_AXES))
