"""The checks that a user's data function samples one population, at usable scales."""

from pathlib import Path

import numpy as np
import pytest

from mtlsim.core.errors import InputError
from mtlsim.data import independence
from mtlsim.study import load_study

pytestmark = pytest.mark.usefixtures("working_directory")
GRID = {"n": 40, "lambda": 1, "gamma": 1, "seed": 2}
MODEL_TEMPLATE = """
import numpy as np
{header}
def draw(rng, task, label, count):
    z = rng.normal(size=(count, 20))
    return {rows}
"""


def load_model_study(header, rows):
    Path("mine.py").write_text(MODEL_TEMPLATE.format(header=header, rows=rows))
    return load_study({"data": {"model": "mine:draw"}, "grid": GRID})


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("MU = np.random.randn(20)", "z + label * MU", "random at import"),
        ("", "z + label * rng.normal(size=20) / 4", "another population"),
        ("", "z + np.eye(20)[3] * rng.normal()", "another population"),
        ("", "z * rng.uniform(0.5, 2)", "another population"),
        ("", "z @ rng.normal(size=(20, 20))", "another population"),
        ("", "z * np.r_[1e9, np.ones(19)]", "scales differ too much"),
        ("", "z * 1e-100", "out of range"),
    ],
)
def test_load_rejects_varying_population_and_extreme_scales(header, rows, message):
    with pytest.raises(InputError, match=message):
        load_model_study(header, rows)


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("MU = np.random.default_rng(0).normal(size=20)", "z + label * MU"),
        ("", "z / rng.normal(size=(count, 1))"),
        ("", "z + np.roll(z, 1, axis=0) * (np.arange(count) > 0)[:, None]"),
        ("", "np.c_[z[:, :1], rng.random((count, 19)) < 0.002]"),
    ],
    ids=["seeded", "heavy", "neighbours", "sparse"],
)
def test_load_accepts_fixed_population(header, rows):
    assert load_model_study(header, rows).settings[0].dimensions.p == 20


def test_has_varying_population_has_no_false_positives():
    rng, shape = np.random.default_rng(0), (independence.CALL_COUNT, independence.ROWS_PER_CALL)
    for p in (1, 2, 30) * 40:
        assert not independence.has_varying_population(rng.standard_t(2, (*shape, p)), rng)
