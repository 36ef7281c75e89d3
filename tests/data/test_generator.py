"""Studies of data from a user's generator."""

import numpy as np
import pytest

from mtlsim import predict, replay
from mtlsim.core.errors import InputError
from mtlsim.study import load_study

pytestmark = pytest.mark.usefixtures("working_directory")


def generate_linear(rng, counts, p=4):
    """Return samples sorted by y, which a split must not take in order."""
    coef = rng.normal(size=p) + 0.1 * rng.normal(size=(len(counts), p))
    task = np.repeat(np.arange(len(counts)), counts)
    X = rng.normal(size=(len(task), p))
    y = np.vecdot(X, coef[task]) + rng.normal(size=len(task))
    order = np.argsort(y)
    return X[order], y[order], task[order], coef


def generate_labels(rng, counts, rate=0.5):
    task = np.repeat(np.arange(len(counts)), counts)
    y = rng.random(len(task)) < rate
    return rng.normal(size=(len(task), 3)) + y[:, None], y, task


def make_study(generator=generate_linear, target_type="continuous", options=None, **keys):
    data = {"generator": generator, "target_type": target_type, **keys}
    grid = {"n_0": 200, "n_1": 20, "lambda": 1, "gamma": 10, "seed": 3}
    return {"data": data, "grid": grid} | (options or {})


def test_training_and_test_samples_share_population_and_no_row():
    cell, other = (replay(make_study(p=5), seed=seed) for seed in (0, 1))
    assert np.bincount(cell.task).tolist() == [200, 20]
    assert np.bincount(cell.task_test).tolist() == [2000, 2000]
    assert not {*cell.y} & {*cell.y_test}
    assert not np.allclose(cell.coef, other.coef)
    for X, y, task in ((cell.X, cell.y, cell.task), (cell.X_test, cell.y_test, cell.task_test)):
        assert np.std(y - np.vecdot(X, cell.coef[task])) == pytest.approx(1, abs=0.15)
        assert abs(y.mean()) < 0.3 * y.std()
    residuals = np.vecdot(cell.X_test, cell.weights[cell.task_test]) - cell.y_test
    residuals += cell.intercepts[cell.task_test]
    np.testing.assert_allclose(cell.error, np.bincount(cell.task_test, residuals**2) / 2000)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"rate": 0.5}, [[100, 100], [10, 10]]),
        ({"rate": 0.2}, [[40, 160], [4, 16]]),
        ({"rate": 0.02, "shares": [[1, 1]], "test_size": 10}, [[100, 100], [10, 10]]),
    ],
)
def test_class_counts_follow_generator_unless_shares_are_given(keys, expected):
    study = make_study(generate_labels, "binary", **keys)
    counts = load_study(study).settings[0].counts
    np.testing.assert_allclose(counts, expected, atol=keys["rate"] == 0.2)
    cell = replay(study, seed=2)
    assert np.count_nonzero(cell.y[cell.task == 0] == 1) == counts[0, 0]
    assert cell.X[cell.y == 1].mean() > cell.X[cell.y == -1].mean() + 0.5


def alter_output(rng, counts, fault):
    X, y, task, coef = generate_linear(rng, counts)
    return {
        "two": (X, y),
        "column": (X, y[:, None], task),
        "short": (X[1:], y[1:], task[1:]),
        "text": (X, y.astype(str), task),
        "missing": (X, np.where(task == 1, np.nan, y), task),
        "constant": (X, 0 * y + 3, task),
        "tasks": (X, y, task + 1),
        "coef": (X, y, task, coef.T),
        "unseeded": generate_linear(np.random.default_rng(), counts),
        "fixed": generate_linear(np.random.default_rng(0), counts),
        "none": (X, y, task),
    }[fault]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"fault": "two"}, r"tuple and length 2. Return \(X, y, task\)"),
        ({"fault": "column"}, r"data.generator: .* y of shape \(128, 1\). Return \(128,\)"),
        ({"fault": "short"}, r"X of shape \(127, 4\). Return \(128, p\)"),
        ({"fault": "text"}, "y of type <U.* real numbers"),
        ({"fault": "missing"}, "NaN or infinity: y at row .* is nan"),
        ({"fault": "constant"}, "y = 3 for every sample"),
        ({"fault": "tasks"}, r"task values \[1, 2\] .* counted from 0"),
        ({"fault": "coef"}, r"coef of shape \(4, 2\). Return \(2, 4\)"),
        ({"fault": "unseeded"}, "must depend on `rng`"),
        ({"fault": "fixed"}, "same samples at seeds 0 and 1"),
        ({"fault": "none", "target_type": "binary"}, "but data.target_type is binary"),
        ({"fault": "none", "target_type": "real"}, "data.target_type: .*real"),
        ({"fault": "none", "model": "gaussian"}, "data.generator also gives the data"),
        ({"fault": "none", "options": {"refined": True}}, "refined: true .* and no theory"),
        ({"fault": "none", "options": {"metrics": ["excess_risk"]}}, "that returns coef"),
        ({"fault": "none", "options": {"metrics": ["estimation_error"]}}, "that returns coef"),
    ],
)
def test_load_rejects_invalid_generator(keys, message):
    with pytest.raises(InputError, match=message):
        load_study(make_study(alter_output, **keys))


def test_predict_rejects_generator():
    with pytest.raises(InputError, match=r"data\.generator has no theory"):
        predict(make_study())


def draw_with_any_keys(rng, task, label, count, **keys):
    return rng.normal(size=(count, 3)) + label * (1 - keys.get("label_noise", 0))


def test_label_noise_is_refused_if_data_function_may_read_it():
    data = {"model": draw_with_any_keys, "label_noise": 0.1}
    with pytest.raises(InputError, match=r"data\.label_noise: 0\.1 is ambiguous"):
        load_study(make_study() | {"data": data})
