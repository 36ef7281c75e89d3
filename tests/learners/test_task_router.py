"""`task` reaches the estimators inside pipelines, searches and ensembles."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_selection import RFE
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    HalvingGridSearchCV,
    KFold,
    RandomizedSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler

from mtlsim import MultiTaskLSSVM
from mtlsim.core.errors import InputError
from mtlsim.learners import LinearModel
from mtlsim.problem import Sample
from mtlsim.study import load_study


def draw_sample(seed):
    """Return two tasks with opposite means, so that a classifier without `task` fails on task 1."""
    task, y = np.repeat([0, 1], [60, 20]), np.resize([1, -1], 80)
    X = np.random.default_rng(seed).normal(size=(80, 3))
    X[:, 0] += 5 * y * (1 - 2 * task)
    X[:, 2] = 0.1 * task  # lets an estimator verify the `task` that it receives
    return Sample.from_arrays(X, y, task)


TRAINING_SAMPLE, TEST_SAMPLE = draw_sample(0), draw_sample(1)


class TaskMeans(ClassifierMixin, BaseEstimator):
    """Declares no metadata request, and inherits a `score` that takes no `task`."""

    def __init__(self, sign=1):
        self.sign = sign

    def fit(self, X, y, task):
        X, self.classes_ = self.validate_tasks(X, task), np.unique(y)
        signs = np.where(y == self.classes_[1], 1, -1)
        self.weights_ = np.array([signs[task == i] @ X[task == i] / len(X) for i in (0, 1)])
        return self

    def validate_tasks(self, X, task):
        X = X.toarray() if sparse.issparse(X) else np.asarray(X)
        assert X.shape[1] == 3
        assert np.array_equal(X[:, 2] > 0.05, task == 1)
        return X

    def decision_function(self, X, task):
        return self.sign * np.vecdot(self.validate_tasks(X, task), self.weights_[task])

    def predict(self, X, task):
        return self.classes_[(self.decision_function(X, task) > 0).astype(int)]


class CustomScore(TaskMeans):
    def score(self, X, y):
        return 0.0


class FlipSecondTask(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None, task=None):
        self.task_count_ = len(set(task))
        return self

    def transform(self, X, task=None):
        return X * (1 - 2 * task)[:, None]


def load_learner_fit(use, **keys):
    grid = {"p": 3, "n": 80, "lambda": 1, "gamma": 1, "seed": 1}
    study = {"data": {"model": "gaussian", "beta": 0.5}, "grid": grid, "bounds": False}
    return load_study(study | {"learners": {"candidate": {"use": use, **keys}}}).measures[-1]


def train_model(use, **keys):
    return load_learner_fit(use, **keys).learner.train_model(TRAINING_SAMPLE, 0, 0)


def count_errors(model):
    X = TEST_SAMPLE.build_feature_matrix(0)
    predict = model.compute_scores if isinstance(model, LinearModel) else model.predict_labels
    return np.count_nonzero(np.sign(predict(X, TEST_SAMPLE.task)) != TEST_SAMPLE.y)


def wrap_in_search(estimator, **options):
    return GridSearchCV(estimator, {}, cv=2, error_score="raise", **options)


WRAPPERS = {
    "pipeline": lambda estimator: make_pipeline(FunctionTransformer(), estimator),
    "copy": lambda estimator: make_pipeline(FunctionTransformer(np.copy), "passthrough", estimator),
    "search": wrap_in_search,
    "scorer": lambda estimator: wrap_in_search(estimator, scoring="roc_auc"),
}


@settings(max_examples=10)
@given(st.lists(st.sampled_from(list(WRAPPERS)), min_size=1, max_size=3))
def test_identity_wrappers_preserve_weights(wrapper_names):
    estimator = MultiTaskLSSVM(1.0, 1.0, "plain", "zero")
    expected = train_model(estimator)
    for name in wrapper_names:
        estimator = WRAPPERS[name](estimator)
    model = train_model(estimator)
    np.testing.assert_array_equal(model.weights, expected.weights)
    np.testing.assert_array_equal(model.intercepts, expected.intercepts)


SIGN_GRID = {"sign": [-1, 1]}  # a search whose scoring fails would select the first
PLACEHOLDER = Pipeline([("final", DummyClassifier())])


@pytest.mark.parametrize(
    "estimator",
    [
        GridSearchCV(TaskMeans(), SIGN_GRID, cv=3),
        GridSearchCV(TaskMeans(), SIGN_GRID, cv=KFold(3, shuffle=True), scoring="roc_auc"),
        GridSearchCV(TaskMeans(), SIGN_GRID, cv=2, scoring=["f1", "accuracy"], refit="f1"),
        GridSearchCV(make_pipeline(TaskMeans()), {"taskmeans__sign": [-1, 1]}, cv=2),
        GridSearchCV(PLACEHOLDER, {"final": [RidgeClassifier(), TaskMeans()]}, cv=2),
        GridSearchCV(CustomScore(), SIGN_GRID, cv=2, scoring="accuracy"),
        RandomizedSearchCV(TaskMeans(), SIGN_GRID, n_iter=2, cv=2),
        HalvingGridSearchCV(TaskMeans(), SIGN_GRID, cv=2),
        make_pipeline(FunctionTransformer(sparse.csr_array), GridSearchCV(TaskMeans(), SIGN_GRID)),
        make_pipeline(
            MinMaxScaler().set_output(transform="pandas"),
            StandardScaler(with_std=False).set_output(transform="pandas"),
            GridSearchCV(TaskMeans(), SIGN_GRID, cv=2),
        ),
        make_pipeline(make_pipeline(FlipSecondTask(), StandardScaler()), RidgeClassifier()),
        CalibratedClassifierCV(TaskMeans(), cv=2),
        BaggingClassifier(TaskMeans(), 3),
        OneVsRestClassifier(TaskMeans()),
        VotingClassifier([("a", TaskMeans()), ("b", TaskMeans()), ("c", RidgeClassifier())]),
        StackingClassifier([("a", TaskMeans()), ("b", "drop")], cv=2),
        FixedThresholdClassifier(TaskMeans(), threshold=0.0),
        TunedThresholdClassifierCV(TaskMeans(), cv=2, thresholds=np.array([-99.0, 0.0])),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_meta_estimator_passes_task_of_each_sample(estimator):
    assert count_errors(train_model(estimator)) == 0


@pytest.mark.parametrize(
    "keys", [{"with": {"final": TaskMeans()}}, {"grid": {"final": [TaskMeans()]}}]
)
def test_task_reaches_estimator_given_as_argument(keys):
    assert count_errors(train_model(PLACEHOLDER, **keys)) == 0
    with pytest.raises(InputError, match=r"train_on: .* is given every task's samples"):
        load_learner_fit(PLACEHOLDER, train_on="pooled", **keys)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (AdaBoostClassifier(TaskMeans()), "AdaBoostClassifier cannot pass `task` to the TaskMeans"),
        (make_pipeline(RFE(TaskMeans()), RidgeClassifier()), "RFE cannot pass `task`"),
        (GridSearchCV(RFE(RidgeClassifier()), {"estimator": [TaskMeans()]}), "RFE cannot pass"),
        (BaggingClassifier(TaskMeans(), max_features=1), "Set max_features=1.0"),
        (StackingClassifier([("a", TaskMeans())], passthrough=True), "Set passthrough=False"),
        (StackingClassifier([("a", RidgeClassifier())], TaskMeans()), "to final_estimator"),
        (GridSearchCV(make_pipeline(CustomScore()), {}), "CustomScore.score takes no `task`"),
    ],
)
def test_unroutable_estimator_is_rejected_unless_train_on_is_set(estimator, message):
    with pytest.raises(InputError, match=message):
        load_learner_fit(estimator)
    assert load_learner_fit(estimator, train_on="pooled").learner.pooled


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_search_that_cannot_score_raises():
    with pytest.raises(InputError, match="cv=KFold has no sample of task 1"):
        train_model(GridSearchCV(TaskMeans(), SIGN_GRID, cv=KFold(2)))
    with pytest.raises(InputError, match="scored every candidate as NaN"):
        train_model(GridSearchCV(TaskMeans(), SIGN_GRID, cv=2, scoring=lambda *_: np.nan))


def test_pipeline_that_clips_new_samples_is_not_linear():
    clip = FunctionTransformer(np.clip, kw_args={"min": -50, "max": 50})
    assert not isinstance(train_model(make_pipeline(clip, MultiTaskLSSVM(1.0, 1.0))), LinearModel)


@pytest.mark.parametrize("is_enabled", [False, True])
def test_routing_is_thread_safe_and_keeps_sklearn_config(is_enabled):
    with sklearn.config_context(enable_metadata_routing=is_enabled):
        config = sklearn.get_config()
        model = train_model(GridSearchCV(make_pipeline(TaskMeans()), {}, cv=2))
        assert sklearn.get_config() == config
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count_errors, [model] * 8)) == [0] * 8
