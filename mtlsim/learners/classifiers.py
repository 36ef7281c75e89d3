"""Training an estimator that has scikit-learn's interface, and detecting whether it is linear."""

import sys
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
lazy from sklearn.base import clone

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.errors import InputError
from mtlsim.learners.models import FittedModel, LinearModel, NonlinearModel
from mtlsim.learners.nested_estimators import has_task_aware_fit, has_task_parameter, needs_routing
from mtlsim.problem import Sample
from mtlsim.problem.targets import CONTINUOUS, TargetType
lazy from mtlsim.learners.task_router import TaskRouter, find_routing_error

_SCORE_METHODS = ("decision_function", "predict_proba", "predict")  # in order of preference
# Two models' scores count as equal if they differ by at most this fraction of the largest score.
_SCORE_TOLERANCE = 1e-6


def build_classifier(code: Any, arguments: dict[str, Any]) -> Any:
    """Return a new, unfitted classifier with `arguments`, from the class or instance `code`."""
    arguments = deepcopy(arguments)  # an argument may be an estimator, which fitting would modify
    if isinstance(code, type):
        return code(**arguments)
    return clone(code).set_params(**arguments)


def get_parameters(classifier: Any) -> dict[str, Any]:
    """Return the parameters of `classifier`, including those of its nested estimators."""
    return classifier.get_params() if hasattr(classifier, "get_params") else vars(classifier)


def get_estimator_type(estimator: Any) -> str | None:
    """Return "classifier" or "regressor" if `estimator` declares that to scikit-learn."""
    try:
        return estimator.__sklearn_tags__().estimator_type
    except AttributeError:
        return None


def is_routed(classifier: Any) -> bool:
    """Return whether `classifier` takes no `task`, but can forward it to a nested estimator."""
    return needs_routing(classifier) and not find_routing_error(classifier)


def is_multi_task(classifier: Any) -> bool:
    """Return whether the `fit` of `classifier`, or of a nested estimator, receives `task`."""
    return has_task_parameter(classifier.fit) or (
        is_routed(classifier) and has_task_aware_fit(classifier)
    )


def find_unseeded_parameters(classifier: Any) -> list[str]:
    """Return the names of the `random_state` parameters in `classifier` that are None."""
    return [
        name
        for name, value in get_parameters(classifier).items()
        if name.split("__")[-1] == "random_state" and value is None
    ]


def train_classifier(
    make_classifier: Callable[[], Any], sample: Sample, variant: int, pooled: bool
) -> FittedModel:
    """Return the model fitted to `sample`, as a `LinearModel` if it is linear.

    `variant` is the index of the value of beta. `make_classifier` returns an unfitted classifier,
    which may overwrite the arrays passed to it. One is fitted for each task, unless `pooled` is
    true or the classifier is multi-task.
    """
    is_regression = sample.target_type is CONTINUOUS
    X = sample.build_feature_matrix(variant)
    y = sample.get_targets(variant).astype(float if is_regression else int)
    task_count, target_type = len(sample.counts), sample.target_type
    prototype = make_classifier()
    uses_router = is_routed(prototype)
    takes_task = has_task_aware_fit(prototype) if uses_router else has_task_parameter(prototype.fit)
    if takes_task or pooled:
        row_slices = [slice(None)]
    else:
        row_slices = [sample.get_task_slice(task) for task in range(task_count)]
    classifiers = [prototype, *(make_classifier() for _ in row_slices[1:])]
    if uses_router:
        classifiers = list(map(TaskRouter, classifiers))
    for classifier, row_slice in zip(classifiers, row_slices, strict=True):
        keywords = {"task": sample.task[row_slice].copy()} if takes_task or uses_router else {}
        classifier.fit(X[row_slice], y[row_slice], **keywords)

    first, method_names = classifiers[0], ("predict",) if is_regression else _SCORE_METHODS
    score_method = next((name for name in method_names if hasattr(first, name)), None)
    if score_method is None:
        raise InputError(
            f"{type(prototype).__name__} has none of the methods {', '.join(method_names)}. "
            f"Use a {'regressor' if is_regression else 'classifier'}."
        )
    predict = None
    if hasattr(first, "predict") and not is_regression:
        predict = partial(_call_by_task, classifiers, _predict_labels)
    compute_scores = partial(_compute_scores, score_method, target_type)
    model = NonlinearModel(
        target_type, partial(_call_by_task, classifiers, compute_scores), predict
    )

    final_estimators = (
        [router.get_final_estimator() for router in classifiers] if uses_router else classifiers
    )
    linear = _extract_linear_model(final_estimators, sample)
    if linear is None:
        return model
    is_trusted = _is_sklearn_linear(type(first)) and not target_type.score_shape
    if not (is_trusted or _is_equivalent(linear, model, sample, variant)):
        return model
    if uses_router and not _is_linear_beyond_sample(linear, model, sample, variant):
        return model
    return LinearModel.from_coefficients(linear.weights, linear.intercepts, sample)


def _call_by_task(
    classifiers: list[Any],
    call: Callable[[Any, Array, IntegerArray], Any],
    X: Array,
    task: IntegerArray,
) -> Any:
    """Return `call(classifier, rows, task)` for the rows of `X`, each with its task's classifier.

    `classifiers` has one classifier for each task, or a single one for all tasks.
    """
    if len(classifiers) == 1:
        return call(classifiers[0], X, task)
    parts = [call(c, X[task == index], task[task == index]) for index, c in enumerate(classifiers)]
    outputs = np.concatenate(parts)
    outputs[np.argsort(task, kind="stable")] = outputs.copy()
    return outputs


def _call_method(classifier: Any, method_name: str, X: Array, task: IntegerArray) -> Any:
    method = getattr(classifier, method_name)
    return np.asarray(method(X, task=task) if has_task_parameter(method) else method(X))


def _predict_labels(classifier: Any, X: Array, task: IntegerArray) -> Any:
    return _call_method(classifier, "predict", X, task)


def _compute_scores(
    method_name: str, target_type: TargetType, classifier: Any, X: Array, task: IntegerArray
) -> Any:
    """Return `classifier.<method_name>(X)` as scores, where P(+1) becomes P(+1) - 1/2."""
    output = _call_method(classifier, method_name, X, task)
    classes = list(getattr(classifier, "classes_", sorted(target_type.labels)))
    if not target_type.score_shape:
        return output[:, classes.index(1)] - 0.5 if method_name == "predict_proba" else output
    if method_name == "predict":
        return (output[:, None] == target_type.labels).astype(float)
    # Label noise can leave a class without training samples. It then gets the lowest score.
    output = np.column_stack([-output, output]) if output.ndim == 1 else output
    if output.shape[1] != len(classes):
        return output  # its shape is reported by the caller
    scores = np.tile(output.min(axis=1, keepdims=True) - 1, target_type.score_shape)
    scores[:, classes] = output
    return scores


def _extract_linear_model(estimators: list[Any], sample: Sample) -> LinearModel | None:
    """Return a model of `sample` from the `coef_` and `intercept_` of `estimators`.

    Return None if either attribute is missing, is not numeric or has the wrong shape.
    """
    task_count, p, score_shape = (
        len(sample.counts),
        sample.rows.shape[1],
        sample.target_type.score_shape,
    )
    try:
        weights = np.vstack([np.asarray(estimator.coef_, float) for estimator in estimators])
        intercepts = np.hstack(
            [np.asarray(estimator.intercept_, float) for estimator in estimators]
        )
        if score_shape:
            weights, intercepts = (
                weights.reshape(-1, *score_shape, p),
                intercepts.reshape(-1, *score_shape),
            )
        shape = task_count, *score_shape
        return LinearModel(
            np.broadcast_to(weights, (*shape, p)), np.broadcast_to(intercepts, shape)
        )
    except AttributeError, TypeError, ValueError:
        return None


def _is_sklearn_linear(classifier_type: type) -> bool:
    """Return whether `classifier_type` is a linear classifier that scikit-learn itself defines."""
    base = getattr(sys.modules.get("sklearn.linear_model._base"), "LinearClassifierMixin", ())
    return classifier_type.__module__.startswith("sklearn.") and issubclass(classifier_type, base)


def _is_equivalent(
    linear: LinearModel, model: NonlinearModel, sample: Sample, variant: int
) -> bool:
    """Return whether `model` has the scores of `linear` on `sample`, and the same threshold.

    `linear` has the coefficients of the classifier in `model`, which may also transform its input
    or shift its threshold. `variant` is the index of the value of beta at which `sample` is used.
    """
    X, task = sample.build_feature_matrix(variant), sample.task
    expected = linear.compute_scores(X, task)
    tolerance = _SCORE_TOLERANCE * np.abs(expected).max()
    actual = model.compute_scores(X.copy(), task.copy())
    if not np.allclose(actual, expected, rtol=0, atol=tolerance):
        return False
    if not model.predict_function:
        return True
    if sample.target_type.score_shape:
        predictions = model.predict_labels(X.copy(), task.copy())
        return np.array_equal(predictions.argmax(axis=1), expected.argmax(axis=1))
    # The training scores may all be too far from zero to reveal a small nonzero threshold. So move
    # each sample along its weights to just either side of zero, and check `predict` there.
    weights = linear.weights[task]
    expected_labels = np.resize([1.0, -1.0], len(X))
    probe_scores = 1e3 * tolerance * expected_labels
    steps = (probe_scores - expected) / np.maximum(np.vecdot(weights, weights), 1e-300)
    probes = X + steps[:, None] * weights
    return np.array_equal(model.predict_labels(probes, task.copy()), expected_labels)


def _is_linear_beyond_sample(
    linear: LinearModel, model: NonlinearModel, sample: Sample, variant: int
) -> bool:
    """Return whether `model` has the scores of `linear` at random points far from `sample`.

    Equal scores on the training `sample` do not prove that `model` is linear: a step that clips
    or projects its input may leave those rows unchanged. `variant` indexes the values of beta.
    """
    X = sample.build_feature_matrix(variant)
    probes = 100 * np.abs(X).max() * np.random.default_rng(0).standard_normal(X.shape)
    expected = linear.compute_scores(probes, sample.task)
    try:
        actual = model.compute_scores(probes, sample.task.copy())
    except Exception:  # a preprocessing step of `model` rejects the random points
        return False
    return np.allclose(actual, expected, rtol=0, atol=_SCORE_TOLERANCE * np.abs(expected).max())
