"""Three or more classes, label noise and test shift, from study keys to test errors."""

from pathlib import Path

import numpy as np
import pytest

from mtlsim.core.errors import InputError
from mtlsim.data.halves import Halves
from mtlsim.measures.bounds import Bounds
from mtlsim.problem.class_fits import ClassFits
from mtlsim.problem.fits import Fits
from mtlsim.study import load_study

pytestmark = pytest.mark.usefixtures("working_directory")

GRID = {"n": 120, "lambda": 1, "gamma": 1, "seed": 2}
GAUSSIAN = {"model": "gaussian", "p": 6, "beta": 0.6}
THREE_CLASSES = GAUSSIAN | {"classes": 3}
REGRESSION = {"model": "regression", "p": 6, "beta": 0.6}
DIGITS = {"model": "digits", "target": "1v4v7", "sources": ["2v3v5", "6v8v9"], "noise": 0.5}
SHIFT = {"variance": 2, "toeplitz": 0.5, "mean_norm": [1, 3]}
USER_CODE = """
import numpy as np

def draw(rng, task, label, count):
    return rng.normal(size=(count, 4)) + label

def corrupt(rng, task, label, count, label_noise=0.0, classes="1v4"):
    return rng.normal(size=(count, 4)) + label * (1 - label_noise)

def moments(classes=2):
    return np.tile(np.eye(classes, 4), (2, 1, 1)), np.tile(np.eye(4), (2, classes, 1, 1))

def generate(rng, counts, first=0):
    y = rng.integers(3, size=counts.sum())
    return rng.normal(size=(len(y), 4)) + y[:, None], y + first, np.repeat([0, 1], counts)
"""
GENERATOR = {"generator": "class_models:generate", "target_type": "multiclass"}


@pytest.fixture(autouse=True)
def user_module(working_directory):
    Path("class_models.py").write_text(USER_CODE)


def load(data, grid=None, **options):
    return load_study({"data": data, "grid": GRID | (grid or {}), **options})


def build_source(data, **grid):
    (setting,) = load(data, grid).settings
    return setting.model.build_source(()), setting.counts


def train_mean_classifiers(sample):
    """Return the weights [task, class, p] and intercepts of the nearest class mean."""
    X = sample.build_feature_matrix()
    means = np.array([X[rows].mean(axis=0) for *_, rows in sample.iter_class_slices()])
    means = means.reshape(*sample.counts.shape, -1)
    return means, -np.square(means).sum(axis=-1) / 2


def compute_sample_errors(sample, weights, intercepts):
    X, errors = sample.build_feature_matrix(), np.empty(sample.counts.shape)
    for task, label, rows in sample.iter_class_slices():
        predictions = (X[rows] @ weights[task].T + intercepts[task]).argmax(axis=1)
        errors[task, label] = np.mean(predictions != label)
    return errors


def test_class_means_follow_beta_and_similarity():
    e = np.eye(6)
    expected = [2 * e[:3], 3 * (0.6 * e[:3] + 0.8 * e[3:])]
    for keys in ({}, {"beta": None, "similarity": [[1, 0.6], [0.6, 1]]}):
        source, _ = build_source(THREE_CLASSES | {"mean_norm": [2, 3]} | keys)
        np.testing.assert_allclose(source.compute_population().means[0], expected, atol=1e-12)


@pytest.mark.parametrize(
    "data",
    [
        THREE_CLASSES | {"variance": [[1, 2, 0.5]], "toeplitz": [[0.3, 0, 0], [0.6, 0, 0]]},
        THREE_CLASSES | {"test": SHIFT},
        THREE_CLASSES | {"model": "student", "test": SHIFT},
        THREE_CLASSES | {"model": "network", "test": SHIFT},
        {"model": "class_models:draw", "classes": 3},
        {"model": "sphere", "moments": "class_models:moments", "classes": 3},
        GENERATOR,
    ],
)
def test_errors_match_test_sample(data):
    source, counts = build_source(data | {"test_size": 20_000, "label_noise": 0.3})
    split = source.draw_split(1, counts)
    weights, intercepts = train_mean_classifiers(split.sample)
    thresholds = np.array([0.5, 0, -0.3])
    fits = ClassFits.from_weights(weights[None, None], intercepts[None, None])
    statistics, test_sample = split.evaluator(fits, thresholds), split.build_test_sample()
    expected = compute_sample_errors(test_sample, weights, intercepts - thresholds)
    tolerance = 0.015 if data.get("model") == "gaussian" else 1e-12
    np.testing.assert_allclose(statistics.error[0, 0], expected, atol=tolerance)
    scores = test_sample.build_feature_matrix()[-10_000:] @ weights[1, 2] + intercepts[1, 2]
    assert statistics.mean[0, 0, 1, 2] == pytest.approx(scores.mean(), abs=0.05 * scores.std())
    assert statistics.std[0, 0, 1, 2] == pytest.approx(scores.std(), rel=0.05)
    assert split.sample.observed_labels is not None
    assert test_sample.observed_labels is None


def test_noisy_digit_errors_match_test_samples_and_halves():
    source, counts = build_source(DIGITS, n=180)
    differences = []
    for seed in range(12):
        split = source.draw_split(seed, counts)
        weights, intercepts = train_mean_classifiers(split.sample)
        fits = ClassFits.from_weights(weights[None, None], intercepts[None, None])
        errors = split.evaluator(fits).error[0, 0]
        differences.append(
            errors - compute_sample_errors(split.build_test_sample(), weights, intercepts)
        )
        half_errors = Halves.from_test_classes(split.test_classes, seed).compute_errors(fits)
        np.testing.assert_allclose(half_errors[0, 0].mean(-1), errors.mean(-1), atol=1e-3)
    np.testing.assert_allclose(np.array(differences)[:, 1:], 0, atol=1e-12)
    assert abs(np.array(differences)[:, 0].mean()) < 0.015 < errors[0].mean()


@pytest.mark.parametrize("data", [THREE_CLASSES, THREE_CLASSES | {"model": "sphere"}, DIGITS])
def test_seed_batch_equals_single_seeds(data):
    source, counts = build_source(data | {"label_noise": 0.3})
    sample, evaluator = source.draw_seed_batch([4, 7], counts)
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(2, 2, 1, *counts.shape, sample.rows.shape[-1]))
    intercepts, thresholds = rng.normal(size=(2, *weights.shape[:-1]))
    batch = evaluator(ClassFits.from_weights(weights, intercepts), thresholds)
    split = source.draw_split(7, counts)
    single = split.evaluator(ClassFits.from_weights(weights[1], intercepts[1]), thresholds[1])
    np.testing.assert_array_equal(sample.observed_labels[1], split.sample.observed_labels)
    np.testing.assert_array_equal(sample.rows[1], split.sample.rows)
    np.testing.assert_allclose(batch.error[1], single.error, atol=1e-12)


def test_label_noise_is_uniform_nested_and_keeps_rows():
    study = load(THREE_CLASSES, {"label_noise": [0, 0.2, 0.5], "n": 30_000})
    assert len({setting.key for setting in study.settings}) == 3
    assert study.settings[0].key == load(THREE_CLASSES, {"n": 30_000}).settings[0].key
    clean, low, high = (
        s.model.build_source(()).draw_split(0, s.counts).sample for s in study.settings
    )
    np.testing.assert_array_equal(clean.rows, high.rows)
    is_wrong = low.y != clean.y
    np.testing.assert_array_equal(low.y[is_wrong], high.y[is_wrong])
    offsets = (high.label_indices - clean.label_indices) % 3
    np.testing.assert_allclose(np.bincount(offsets) / 30_000, [0.5, 0.25, 0.25], atol=0.01)


def test_label_noise_is_per_task_and_in_population():
    source, counts = build_source({"model": "digits", "source": "7v9", "label_noise": [0, 0.4]})
    y = source.draw_split(0, counts).sample.y
    is_wrong = y != np.tile(np.repeat([1, -1], 30), 2)
    assert (is_wrong[:60].sum(), is_wrong[60:].any()) == (0, True)
    assert source.compute_population().label_noise.tolist() == [0, 0.4]


def test_function_keeps_parameters_named_like_class_keys():
    data = {"model": "class_models:corrupt", "label_noise": 0.9, "classes": "7v9"}
    model = load(data).settings[0].model
    assert model.arguments == {"classes": "7v9", "label_noise": 0.9}
    assert not model.has_label_noise


@pytest.mark.parametrize(
    ("data", "shift"), [(GAUSSIAN, SHIFT), (REGRESSION, {"variance": [2, 3], "decay": 1})]
)
def test_shift_tests_on_shifted_model_and_keeps_training(data, shift):
    plain, shifted, mixed = (
        build_source(keys) for keys in (data, data | shift, data | {"test": shift})
    )
    plain_split, shifted_split, split = (s.draw_split(3, c) for s, c in (plain, shifted, mixed))
    fits = Fits.from_weights(np.random.default_rng(0).normal(size=(1, 1, 2, 6)), np.ones((1, 1, 2)))
    np.testing.assert_array_equal(split.evaluator(fits).error, shifted_split.evaluator(fits).error)
    for actual, expected in (
        (split.sample, plain_split.sample),
        (split.build_test_sample(), shifted_split.build_test_sample()),
    ):
        np.testing.assert_array_equal(
            actual.build_feature_matrix(), expected.build_feature_matrix()
        )
        np.testing.assert_array_equal(actual.y, expected.y)
    if data is REGRESSION:
        variances = (source.compute_target_variance(split.sample) for source, _ in (mixed, shifted))
        np.testing.assert_array_equal(*variances)
        test_covariance = mixed[0].compute_regression_population().test_covariance
    else:
        test_covariance = mixed[0].compute_population().test.covariance
    np.testing.assert_allclose(test_covariance.compute_mean_variance()[0], 2)


@pytest.mark.parametrize(
    ("data", "equivalent"),
    [
        (GAUSSIAN, {"classes": 2, "label_noise": [0, 0], "test": {"variance": 1}}),
        ({"model": "digits", "source": "7v9"}, {"source": None, "sources": ["7v9"]}),
    ],
)
def test_default_values_keep_cache_key(data, equivalent):
    assert load(data).settings[0].key == load(data | equivalent).settings[0].key


@pytest.mark.parametrize(
    "data", [THREE_CLASSES | {"test": SHIFT, "label_noise": [0.1, 0]}, DIGITS, GENERATOR]
)
def test_resolved_mapping_gives_same_key(data):
    study = load(data)
    original, reloaded = study.settings[0], load_study(study.to_resolved_mapping()).settings[0]
    assert (reloaded.base_key or reloaded.key) == (original.base_key or original.key)


def test_bounds_apply_only_to_settings_of_one_distribution():
    assert not load(GAUSSIAN | {"test": SHIFT}).file.bounds
    study = load(GAUSSIAN, {"label_noise": [0, 0.1]})
    (bounds,) = (measure for measure in study.measures if isinstance(measure, Bounds))
    assert list(map(bounds.is_enabled, study.settings)) == [True, False]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (GAUSSIAN | {"label_noise": 0.5}, {}, "label_noise: 0.5 .* below 1/2"),
        (THREE_CLASSES, {"grid": {"label_noise": [0, 0.7]}}, "label_noise: 0.7 .* below 2/3"),
        (GAUSSIAN | {"label_noise": [0, 0, 0.1]}, {}, "label_noise has 3 values for 2 tasks"),
        (GENERATOR | {"label_noise": -1}, {}, "data.label_noise: -1 is not allowed"),
        (REGRESSION | {"label_noise": 0.1}, {}, "label_noise: 0.1 .* has no classes"),
        (GAUSSIAN | {"classes": 4}, {}, "classes is 4.* raise p to 8"),
        (GAUSSIAN, {"grid": {"classes": [2, 3]}}, "grid.classes: .* cannot be an axis"),
        (GAUSSIAN, {"grid": {"scenario": {"a": {}, "b": {"classes": 3}}}}, "of 3 classes"),
        (THREE_CLASSES | {"shares": [[1, 2]]}, {}, "shares.* length 2.* 3 entries"),
        (THREE_CLASSES | {"variance": [[1, 2]]}, {}, "variance.* length 2.* 3 entries"),
        (THREE_CLASSES | {"test": {"toeplitz": [[0, 0]]}}, {}, "test.toeplitz.* 3 entries"),
        (GAUSSIAN | {"test": {"variance": -1}}, {}, "data.test.variance: -1 is not allowed"),
        (GAUSSIAN | {"decay": 1, "test": SHIFT}, {}, "set one of them to 0 under test"),
        (REGRESSION | {"test": SHIFT}, {}, "'mean_norm' is unknown"),
        (DIGITS | {"test": SHIFT}, {}, "data.test: .* finite data set"),
        (DIGITS | {"sources": ["7v9"]}, {}, "source 7v9 has 2 classes"),
        (DIGITS | {"source": "0v2v3"}, {}, "keep one"),
        (GENERATOR | {"first": 1}, {}, "no sample of class 0"),
        (GENERATOR | {"first": -1}, {}, "y = -1"),
        (GAUSSIAN | {"test": SHIFT}, {"bounds": True}, "data.test makes them differ"),
        (THREE_CLASSES, {"sampler": "implicit"}, "more than two classes"),
        (GAUSSIAN | {"label_noise": 0.1}, {"sampler": "implicit"}, "has data.label_noise"),
    ],
)
def test_invalid_keys_are_rejected(data, options, message):
    with pytest.raises(InputError, match=message):
        load(data, **options)
