"""Which edits to a user's code change its fingerprint and cache keys."""

import ctypes
import functools
import pickle
import sys
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pytest

from mtlsim.core.errors import MtlsimError
from mtlsim.study import load_study
from mtlsim.user_code import UserCode, serialise_with_code
from mtlsim.user_code.fingerprint import ReferenceGraph, compute_fingerprint
from tests.support.studies import run_subprocess

pytestmark = pytest.mark.usefixtures("working_directory")
GRID = {"n": 40, "lambda": 1, "gamma": 1, "seed": 2}
HELPER = "SCALE = 1.0\ndef shift(label):\n    return label / 2\n"
MODEL = """
import functools
from dataclasses import dataclass
import numpy as np
import helper
from helper import SCALE

MEANS, KINDS = np.arange(3.0), {"one", "two", "three"}

@dataclass
class Noise:
    size: float = 1.5
    def __call__(self, rng, count):
        return self.size * rng.normal(size=(count, 3))

@functools.cache
def offset(task):
    return 0.25 * task * len(KINDS)

def other():
    return 1

def draw(rng, task, label, count, gap=2):
    import late
    rows = [SCALE * row for row in Noise()(rng, count)]
    return np.array(rows) + gap * MEANS * helper.shift(label) + offset(task) + late.ZERO
"""


def load_model_study(text=None, model="mine:draw"):
    if text:
        Path("mine.py").write_text(text)
    return load_study({"data": {"model": model}, "grid": GRID})


def compute_setting_key(*arguments, **options):
    return load_model_study(*arguments, **options).settings[0].base_key


def draw_features(setting):
    split = setting.model.build_source(()).draw_split(0, setting.counts)
    return split.sample.build_feature_matrix()


@pytest.fixture
def original_key(working_directory):
    """Write `MODEL` and the modules that it imports, and return its setting's key."""
    Path("helper.py").write_text(HELPER)
    Path("late.py").write_text("ZERO = 0")
    return compute_setting_key(MODEL)


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("mine.py", "arange(3.0)", "ones(3)"),
        ("mine.py", "1.5", "1.6"),
        ("mine.py", "self.size *", "self.size +"),
        ("mine.py", "0.25", "0.26"),
        ("mine.py", '"one", ', ""),
        ("mine.py", "gap=2", "gap=3"),
        ("helper.py", "1.0", "2.0"),
        ("helper.py", "/ 2", "/ 3"),
        ("late.py", "0", "1"),
    ],
)
def test_setting_key_changes_with_referenced_code(original_key, file, old, new):
    before = draw_features(*load_model_study().settings)
    Path(file).write_text(Path(file).read_text().replace(old, new))
    assert compute_setting_key() != original_key
    assert not np.array_equal(draw_features(*load_model_study().settings), before)


def test_setting_key_ignores_comments_unused_functions_and_process(original_key):
    source = MODEL.replace("    import late\n", "").replace("late.ZERO", "norm.ppf(0.5)")
    source = "from scipy.stats import norm" + source
    before = compute_setting_key(source)
    assert (
        compute_setting_key(
            "# Mine.\n" + source.replace("    rows =", "    # Scaled.\n\n    rows =")
        )
        == before
    )
    assert compute_setting_key(source.replace("return 1", "return 2")) == before
    script = (
        "import mine, mtlsim.study as s\n"
        f"study = s.load_study({{'data': {{'model': mine.draw}}, 'grid': {GRID}}})\n"
        "print(study.settings[0].base_key)"
    )
    assert run_subprocess(sys.executable, "-c", script).stdout.strip() == before


def test_setting_key_covers_closure_values():
    def create_model(shift):
        return lambda rng, task, label, count: rng.normal(size=(count, 2)) + label * shift

    assert compute_setting_key(model=create_model(np.ones(2))) == compute_setting_key(
        model=create_model(np.ones(2))
    )
    assert compute_setting_key(model=create_model(np.ones(2))) != compute_setting_key(
        model=create_model(np.zeros(2))
    )


@pytest.mark.parametrize("module", ["flat", "space.inner", "package.sub.inner"])
@pytest.mark.parametrize("is_object", [False, True])
def test_fingerprint_covers_function_level_import(module, is_object, monkeypatch):
    file = Path(*module.split(".")).with_suffix(".py")
    file.parent.mkdir(parents=True, exist_ok=True)
    for package in file.parents[:-1] if "package" in module else ():
        (package / "__init__.py").touch()
    for name in ("space", "package"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.syspath_prepend(Path.cwd())
    text = f"def draw(rng, t, y, n):\n    from {module} import S\n    return S + rng.random((n, 2))"
    exec(text, names := {"__name__": "__main__"})
    digests = {}
    for shift in (0, 5):
        file.write_text(f"S = {shift}")
        (setting,) = load_model_study(text, names["draw"] if is_object else "mine:draw").settings
        assert draw_features(setting).min() // 1 == shift
        digests[shift] = setting.model.get_identity()["code"]
    assert digests[0] != digests[5]


@pytest.mark.parametrize(
    ("imports", "shift"),
    [
        ("lazy import flat", "flat.S"),
        ("lazy from flat import S", "S"),
        ("lazy import flat", "eval('flat.S')"),
        ("lazy import package.sub.inner\nlazy import package.other", "package.sub.inner.S"),
        ("import middle", "middle.S"),
    ],
)
def test_lazy_import_is_fingerprinted_and_serialised(imports, shift, monkeypatch):
    for name in ("flat", "middle", "package", "package.sub", "package.sub.inner"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    Path("package/sub").mkdir(parents=True)
    for file in ("__init__.py", "sub/__init__.py", "other.py"):
        Path("package", file).touch()
    Path("middle.py").write_text("lazy from flat import S")
    Path("mine.py").write_text(f"{imports}\ndef shift():\n    return {shift}")
    codes = []
    for value in (0, 5, 0):
        for file in ("flat.py", "package/sub/inner.py"):
            Path(file).write_text(f"S = {value}")
        codes.append(UserCode.from_reference("it", "mine:shift", Path.cwd()))
        assert codes[-1].load_cached()() == value
        if "eval" not in shift:  # pickle cannot find the names that `eval` uses
            assert pickle.loads(serialise_with_code(codes[-1])).load()() == value
    assert codes[0].digest == codes[2].digest != codes[1].digest


def test_fingerprint_accepts_missing_lazy_import():
    text = "lazy import absent\ndef draw(rng, t, y, n):\n"
    text += "    return (rng if n else absent).random((n, 2))"
    assert compute_setting_key(text) == compute_setting_key(text)


def test_fingerprint_covers_class_annotations_but_not_their_cache():
    def fingerprint_definition(limit, read_annotations=False):
        exec("class Options:\n    size: LIMIT", names := {"LIMIT": limit, "__name__": "__main__"})
        assert not read_annotations or names["Options"].__annotations__ == {"size": limit}
        return compute_fingerprint(names["Options"])

    assert (
        fingerprint_definition(int)
        == fingerprint_definition(int, read_annotations=True)
        != fingerprint_definition(float)
    )


@pytest.mark.parametrize(
    "text",
    [
        "type It = Literal[{}]",
        "type It[T] = tuple[T, Literal[{}], It]",
        "class It[T: Literal[{}]]: ...",
        "It = NewType('It', Literal[{}])",
        "It = property(None, lambda self, value: value * {})",
        "It = property(None, None, lambda self: {})",
    ],
)
def test_fingerprint_covers_types_and_properties(text):
    def fingerprint_definition(number):
        exec("from typing import *\n" + text.format(number), names := {"__name__": "__main__"})
        return compute_fingerprint(names["It"])

    assert fingerprint_definition(1) == fingerprint_definition(1) != fingerprint_definition(-1)


def test_key_covers_callable_state_and_opened_file():
    def draw(rng, task, label, count):
        return rng.normal(size=(count, 2)) + float(Path("shift.txt").read_text())

    class Scaled:
        def __init__(self, scale):
            functools.update_wrapper(self, draw)
            self.scale = scale

    assert compute_fingerprint(Scaled(1)) != compute_fingerprint(Scaled(2))
    before, draw.scale = compute_fingerprint(draw), 2
    assert compute_fingerprint(draw) != before
    keys = set()
    for text in "01":
        Path("shift.txt").write_text(text)
        keys.add(compute_setting_key(model=draw))
    assert len(keys) == 2


def test_build_source_rejects_code_edited_after_load(original_key):
    (setting,) = load_model_study().settings
    Path("helper.py").write_text(HELPER.replace("/ 2", "/ 3"))
    with pytest.raises(MtlsimError, match="changed after this run started"):
        setting.model.build_source(())


def test_fingerprint_covers_wrappers_and_unpicklable_values():
    def fit(alpha):
        return alpha

    def create_values(alpha):
        wrapped = functools.update_wrapper(functools.partial(fit, alpha=alpha), fit)
        return wrapped, MappingProxyType({"alpha": alpha}), {"alpha": alpha}.values()

    for first, equal, other in zip(*map(create_values, (1, 1, 2)), strict=True):
        assert (
            compute_fingerprint(first) == compute_fingerprint(equal) != compute_fingerprint(other)
        )
    library = ctypes.CDLL(None)
    before, library._handle = compute_fingerprint(library), 0  # as in another process
    assert compute_fingerprint(library) == before


def test_fingerprint_ignores_address_of_pydantic_model():
    def create_model(alpha):
        source = f"class Inner(BaseModel):\n    alpha: float = {alpha}\n"
        source += "class Options(BaseModel):\n    first: Inner\n    second: list[Inner]"
        exec(f"from pydantic import BaseModel\n{source}", names := {"__name__": "options"})
        return names["Options"]

    first, equal, other = map(create_model, (1, 1, 2))
    assert compute_fingerprint(first) == compute_fingerprint(equal) != compute_fingerprint(other)


def test_reference_graph_lists_dependencies_before_dependents(original_key):
    draw = UserCode.from_reference("data.model", "mine:draw", Path.cwd()).load()
    references = ReferenceGraph(draw)
    module_names = [name for name, _ in references.list_module_digests()]
    assert module_names[-1] == "mine"
    assert {"helper", "late"} <= set(module_names)
    assert "numpy" in references.find_packages()
    assert "three" in references.find_strings()
