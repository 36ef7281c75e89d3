"""Tables with more than two labels."""

import json

import numpy as np
import pandas as pd
import pytest

from mtlsim.core.errors import InputError
from mtlsim.study import load_study

pytestmark = pytest.mark.usefixtures("working_directory")

CLASSES = np.tile([2, 0, 1], 20)


def load_setting(labels=("ash", "Elm", "oak"), data=None, first_label=None, **columns):
    features = np.random.default_rng(0).normal(size=(60, 2)) + CLASSES[:, None]
    frame = pd.DataFrame(features, columns=["a", "b"]).assign(
        task=np.repeat(["x", "y"], 30), label=np.array(labels, object)[CLASSES]
    )
    frame = frame.assign(**columns)
    if first_label:
        frame.loc[0, "label"] = first_label
    frame.to_csv("table.csv", index=False)
    grid = {"train_fraction": 0.5, "lambda": 1, "gamma": 1, "seed": 1}
    data = {"model": "file", "path": "table.csv"} | (data or {})
    return load_study({"data": data, "grid": grid}).settings[0]


@pytest.mark.parametrize("labels", [("ash", "Elm", "oak"), ("-1", "2", "10")])
def test_classes_are_in_sorted_order(labels):
    setting = load_setting(labels, {"label_noise": 0.2})
    assert json.loads(setting.provenance["label_names"]) == list(labels)
    assert setting.counts.tolist() == [[5, 5, 5]] * 2
    assert setting.model.load_table().y.tolist() == CLASSES.tolist()
    population = setting.model.build_source(()).compute_population()
    np.testing.assert_allclose(population.means[0].mean(axis=(0, 2)), [0, 1, 2], atol=0.4)
    assert population.pool.tolist() == [[10, 10, 10]] * 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"first_label": "oka"}, "task 'y' has 0 labelled 'oka'.* first at"),
        ({"first_label": "Oak"}, "use one spelling"),
        ({"label": np.r_[CLASSES[:30], CLASSES[30:] % 2]}, "task 'y' has 0 labelled '2'"),
        ({"label": np.arange(60) % 5 / 2}, "words or integers.*target_column"),
        ({"label": np.arange(60) // 2}, "at least 3 rows.*target_column"),
        ({"code": 7.5 * CLASSES}, "'code' looks like a copy of the label"),
        ({"is_elm": CLASSES == 1}, "'is_elm' looks like a copy of the label"),
        ({"index": np.arange(60) // 3}, "'index' looks like row numbers"),
        ({"data": {"positive_label": "oak"}}, "positive_label 'oak' needs exactly two"),
        ({"data": {"test": {"variance": 2}}}, "data.test: .* finite data set"),
        ({"data": {"classes": 3}}, "follows from the labels"),
    ],
)
def test_invalid_table_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        load_setting(**options)
