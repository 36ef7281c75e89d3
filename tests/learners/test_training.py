"""`Learner.train_model`: seeding, and the detection of linear classifiers."""

import time

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from mtlsim.core.threads import map_in_threads
from mtlsim.learners import LinearModel
from mtlsim.measures.learners import LearnerFit
from mtlsim.problem import Sample
from mtlsim.study import load_study

X_TRAIN, X_TEST = np.random.default_rng(0).normal(size=(2, 40, 3))
SAMPLE = Sample.from_sorted_rows(X_TRAIN, np.full((2, 2), 10))


def load_learners(entries):
    """Return the `Learner` objects of a study whose `learners` key is `entries`."""
    grid = {"p": 3, "n": 40, "beta": 0.5, "lambda": 1, "gamma": 1, "seed": 1}
    study = load_study({"data": {"model": "gaussian"}, "grid": grid, "learners": entries})
    return [measure.learner for measure in study.measures if isinstance(measure, LearnerFit)]


def test_train_model_is_seeded_and_preserves_user_random_state():
    pipeline = make_pipeline(ExtraTreesClassifier(1))
    entries = {
        "class": {"use": ExtraTreesClassifier, "with": {"n_estimators": 1}},
        "nested": pipeline,
    }
    learners, initial_state = load_learners(entries), np.random.get_state()  # noqa: NPY002
    for learner in learners:
        scores, same_seed_scores, other_seed_scores = (
            learner.train_model(SAMPLE, 0, seed).compute_scores(X_TEST, SAMPLE.task)
            for seed in (0, 0, 1)
        )
        assert np.array_equal(scores, same_seed_scores)
        assert not np.array_equal(scores, other_seed_scores)
    assert pipeline[0].random_state is None
    np.testing.assert_equal(np.random.get_state(), initial_state)  # noqa: NPY002


def test_train_model_isolates_global_generator_between_threads():
    def fit_slowly(X, y, task, rng):
        time.sleep(0.02)
        return np.random.normal(size=(2, 3)), np.zeros(2)  # noqa: NPY002

    (learner,) = load_learners({"slow": fit_slowly})

    def train_weights(seed):
        return learner.train_model(SAMPLE, 0, seed).weights.tolist()

    assert list(map_in_threads(train_weights, range(4), 4)) == list(map(train_weights, range(4)))


def test_train_model_is_linear_only_if_coefficients_determine_predictions():
    class ClippedInput(RidgeClassifier):
        def decision_function(self, X):
            return super().decision_function(X.clip(-1, 1))

    class ShiftedThreshold(RidgeClassifier):
        def predict(self, X):
            return np.where(self.decision_function(X) > 0.002, 1, -1)

    entries = {
        "clipped": ClippedInput,
        "shifted": ShiftedThreshold,
        "svc": {"use": SVC, "with": {"kernel": "linear"}},
    }
    models = [learner.train_model(SAMPLE, 0, 0) for learner in load_learners(entries)]
    assert [isinstance(model, LinearModel) for model in models] == [False, False, True]
