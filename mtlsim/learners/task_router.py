"""Passing `task` through scikit-learn's meta-estimators to the estimators that take it.

scikit-learn's metadata routing does not reach a search's `predict` or its named scorers. So a
Pipeline is run step by step here, and other meta-estimators get `task` as a column of X.
"""

from collections.abc import Callable, Iterator
from copy import copy
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.metrics import accuracy_score
from sklearn.model_selection import ParameterGrid
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if

from mtlsim.core.arrays import IntegerArray
from mtlsim.core.errors import InputError
from mtlsim.learners.nested_estimators import (
    has_task_parameter,
    is_task_aware,
    iter_estimators,
    needs_routing,
)
from mtlsim.learners.task_column import TaskSplitter, append_task_column, split_task_column

_SEARCHES = ("GridSearchCV", "RandomizedSearchCV", "HalvingGridSearchCV", "HalvingRandomSearchCV")
_ENSEMBLES = ("VotingClassifier", "StackingClassifier")
# Meta-estimators that only select rows of X and pass on all its columns unchanged, so a column of
# task indices appended to X reaches their nested estimators.
_ROW_SELECTORS = (
    *_SEARCHES,
    *_ENSEMBLES,
    *("BaggingClassifier", "CalibratedClassifierCV", "OneVsRestClassifier"),
    *("FixedThresholdClassifier", "TunedThresholdClassifierCV"),
)


def find_routing_error(estimator: Any, is_scored: bool = False) -> str | None:
    """Return an error message if `task` cannot be passed to an estimator nested in `estimator`.

    Return None if it can. `is_scored` is whether an enclosing hyperparameter search calls
    `estimator.score`.
    """
    name = type(estimator).__name__
    if not needs_routing(estimator):
        if is_scored and _is_score_missing_task(estimator) and not _has_default_score(estimator):
            return (
                f"{name}.score takes no `task`, but {name}.predict does. Add the parameter to "
                "score, or set the search's `scoring`"
            )
        return None
    if message := _find_local_routing_error(estimator):
        return message
    if type(estimator) is Pipeline:
        *transformers, final = (step for _, step in estimator.steps)
        children = [*((step, False) for step in transformers), (final, is_scored)]
    elif name in _SEARCHES:
        children = [(child, estimator.scoring is None) for child in _iter_candidates(estimator)]
    elif name in _ENSEMBLES:
        children = [(child, False) for _, child in estimator.estimators]
    else:
        children = [(estimator.estimator, False)]
    return next(filter(None, (find_routing_error(*child) for child in children)), None)


def _find_local_routing_error(estimator: Any) -> str | None:
    """Return an error message if `estimator` cannot pass `task` to its children, or else None."""
    name, is_from_sklearn = (
        type(estimator).__name__,
        type(estimator).__module__.startswith("sklearn."),
    )
    nested = next(filter(is_task_aware, iter_estimators(estimator)))
    nested_name = getattr(nested, "__name__", type(nested).__name__)
    cause = f"{name} cannot pass `task` to the {nested_name} inside it"
    # Accept only scikit-learn's own classes. A subclass might transform X, which would corrupt the
    # task indices that are passed in its last column.
    if not (is_from_sklearn and name in ("Pipeline", *_ROW_SELECTORS)):
        return f"{cause}. Wrap it in a function fit(X, y, task, rng), or a class that takes `task`"
    if name == "BaggingClassifier":
        uses_all_features = (
            isinstance(estimator.max_features, float) and estimator.max_features == 1
        )
        if estimator.bootstrap_features or not uses_all_features:
            return (
                f"{cause} with max_features={estimator.max_features!r} and bootstrap_features="
                f"{estimator.bootstrap_features}. Set max_features=1.0, bootstrap_features=False"
            )
    if name == "StackingClassifier":
        if any(map(is_task_aware, iter_estimators(estimator.final_estimator))):
            return (
                f"{name} cannot pass `task` to final_estimator="
                f"{type(estimator.final_estimator).__name__}. Use an estimator that takes no `task`"
            )
        if estimator.passthrough:
            return f"{cause} with passthrough=True. Set passthrough=False"
    return None


def _iter_candidates(search: Any) -> Iterator[Any]:
    """Yield a clone of `search.estimator` for each choice of sub-estimators in its grid.

    `search` is a hyperparameter search, such as GridSearchCV. Other parameters are not varied.
    """
    grids = getattr(search, "param_grid", None) or getattr(search, "param_distributions", {})
    for grid in [grids] if isinstance(grids, dict) else grids:
        axes = {
            name: list(values)
            for name, values in grid.items()
            if isinstance(values, list | tuple | np.ndarray) and list(iter_estimators(values))
        }
        for parameters in ParameterGrid(axes):
            candidate = clone(search.estimator, safe=False)
            yield candidate.set_params(**clone(parameters, safe=False)) if axes else candidate


def _is_score_missing_task(estimator: Any) -> bool:
    """Return whether `estimator.predict` takes `task` but `estimator.score` does not."""
    return (
        hasattr(estimator, "score")
        and has_task_parameter(getattr(estimator, "predict", None))
        and not has_task_parameter(estimator.score)
    )


def _has_default_score(estimator: Any) -> bool:
    return type(estimator).score is ClassifierMixin.score


def _call_method(estimator: Any, name: str, task: IntegerArray, *arguments: Any) -> Any:
    """Call the method `name` of `estimator` with `arguments`, and with `task` if it takes that."""
    method = getattr(estimator, name)
    if has_task_parameter(method):
        return method(*arguments, task=task.copy())
    return method(*arguments)


def _expose_if_available[F: Callable[..., Any]](method: F) -> F:
    """Expose `method` only if the wrapped estimator has a method of the same name."""
    return available_if(lambda wrapper: wrapper.has_method(method.__name__))(method)


class TaskRouter:
    """A wrapper whose methods pass `task` into `estimator`, which it fits in place."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator
        self._steps: list[TaskRouter] = []  # empty unless `estimator` is a fitted Pipeline
        self._has_task_column = False

    def fit(self, X: Any, y: Any, task: IntegerArray) -> Self:
        if not needs_routing(self.estimator):
            _call_method(self.estimator, "fit", task, X, y)
        elif routing_error := _find_local_routing_error(self.estimator):
            raise InputError(f"{routing_error}.")
        elif type(self.estimator) is Pipeline:
            steps = (step for _, step in self.estimator.steps if step not in (None, "passthrough"))
            self._steps = list(map(TaskRouter, steps))
            for step in self._steps[:-1]:
                X = step._fit_transform(X, y, task)
            self._steps[-1].fit(X, y, task)
        else:
            self.estimator, self._has_task_column = _adapt_children(self.estimator), True
            self.estimator.fit(append_task_column(X, task), y)
            if np.isnan(getattr(self.estimator, "best_score_", 0.0)):
                raise InputError(
                    f"{type(self.estimator).__name__} scored every candidate as NaN, so its "
                    "choice is arbitrary. Set its error_score='raise' to see the cause."
                )
        return self

    def _fit_transform(self, X: Any, y: Any, task: IntegerArray) -> Any:
        method = getattr(self.estimator, "fit_transform", None)
        # An inherited fit_transform would call fit and transform without `task`.
        uses_task = any(map(is_task_aware, iter_estimators(self.estimator)))
        if has_task_parameter(method) or (method and not uses_task):
            return _call_method(self.estimator, "fit_transform", task, X, y)
        return self.fit(X, y, task)._route_call("transform", task, X)

    def _route_call(self, name: str, task: IntegerArray, X: Any, *labels: Any) -> Any:
        """Call the fitted estimator's method `name` on `X`. `labels` is (y,) for `score`."""
        if self._steps:
            for step in self._steps[:-1]:
                X = step._route_call("transform", task, X)
            return self._steps[-1]._route_call(name, task, X, *labels)
        if self._has_task_column:
            return getattr(self.estimator, name)(append_task_column(X, task), *labels)
        estimator = self.estimator
        if name == "score" and _is_score_missing_task(estimator) and _has_default_score(estimator):
            return accuracy_score(*labels, self._route_call("predict", task, X))
        return _call_method(estimator, name, task, X, *labels)

    def has_method(self, name: str) -> bool:
        """Return whether the estimator has the method `name`.

        `fit` may change the result: a fitted hyperparameter search, such as GridSearchCV, has the
        methods of its best estimator.
        """
        return self._steps[-1].has_method(name) if self._steps else hasattr(self.estimator, name)

    @_expose_if_available
    def predict(self, X: Any, task: IntegerArray) -> Any:
        return self._route_call("predict", task, X)

    @_expose_if_available
    def predict_proba(self, X: Any, task: IntegerArray) -> Any:
        return self._route_call("predict_proba", task, X)

    @_expose_if_available
    def decision_function(self, X: Any, task: IntegerArray) -> Any:
        return self._route_call("decision_function", task, X)

    def get_final_estimator(self) -> Any:
        """Return the innermost estimator: a pipeline's last step, or a search's best estimator."""
        if self._steps:
            return self._steps[-1].get_final_estimator()
        if self._has_task_column and hasattr(self.estimator, "best_estimator_"):
            return self.estimator.best_estimator_.router_.get_final_estimator()
        return self.estimator

    @property
    def classes_(self) -> Any:
        return self.get_final_estimator().classes_


def _adapt_children(meta_estimator: Any) -> Any:
    """Return a shallow copy of `meta_estimator` that accepts task indices as X's last column.

    Its nested estimators and its `cv` are wrapped to separate that column from the features.
    """
    adapted = copy(meta_estimator)
    if type(adapted).__name__ in _ENSEMBLES:
        adapted.estimators = [
            (name, child if child == "drop" else TaskColumnAdapter(child))
            for name, child in adapted.estimators
        ]
    else:
        adapted.estimator = TaskColumnAdapter(adapted.estimator)
    # Wrap `cv` unless it is absent, "prefit" or a test fraction, none of which defines folds.
    if not isinstance(getattr(adapted, "cv", ""), str | float):
        adapted.cv = TaskSplitter(adapted.cv)
    return adapted


class TaskColumnAdapter(ClassifierMixin, BaseEstimator):
    """A wrapper that splits the task indices off the last column of X, for `estimator`.

    Its parameters are those of `estimator`.
    """

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def __sklearn_clone__(self) -> TaskColumnAdapter:
        return TaskColumnAdapter(clone(self.estimator, safe=False))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if isinstance(self.estimator, BaseEstimator):
            tags.input_tags = get_tags(self.estimator).input_tags
        return tags

    def __repr__(self) -> str:
        return repr(self.estimator)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return self.estimator.get_params(deep) if hasattr(self.estimator, "get_params") else {}

    def set_params(self, **parameters: Any) -> Self:
        if parameters:
            self.estimator.set_params(**parameters)
        return self

    def fit(self, X: Any, y: Any) -> Self:
        features, task = split_task_column(X)
        self.router_ = TaskRouter(self.estimator).fit(features, y, task)
        self.classes_ = getattr(self.router_, "classes_", np.unique(y))
        return self

    def _route_call(self, name: str, X: Any, *labels: Any) -> Any:
        features, task = split_task_column(X)
        return self.router_._route_call(name, task, features, *labels)

    def has_method(self, name: str) -> bool:
        return getattr(self, "router_", TaskRouter(self.estimator)).has_method(name)

    def predict(self, X: Any) -> Any:
        return self._route_call("predict", X)

    @_expose_if_available
    def predict_proba(self, X: Any) -> Any:
        return self._route_call("predict_proba", X)

    @_expose_if_available
    def decision_function(self, X: Any) -> Any:
        return self._route_call("decision_function", X)

    @_expose_if_available
    def score(self, X: Any, y: Any) -> Any:
        return self._route_call("score", X, y)
