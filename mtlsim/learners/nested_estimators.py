"""Finding the estimators that take `task` inside a meta-estimator, without loading scikit-learn."""

from collections.abc import Iterator
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from mtlsim.user_code import get_signature

_ESTIMATOR_METHODS = ("fit", "transform", "predict", "predict_proba", "decision_function")


def has_task_parameter(method: Any) -> bool:
    """Return whether `method` is callable and has a parameter named `task`."""
    return callable(method) and _has_task_in_signature(getattr(method, "__func__", method))


@cache
def _has_task_in_signature(function: Any) -> bool:
    try:
        return "task" in get_signature(function).parameters
    except ValueError:  # compiled code may have no signature
        return False


def iter_estimators(value: Any, visited: set[int] | None = None) -> Iterator[Any]:
    """Yield every estimator in `value` at any depth, including those in a parameter grid.

    `visited` has the ids of the objects already traversed, which guards against cycles.
    """
    visited = set() if visited is None else visited
    if isinstance(value, str | int | float | ModuleType | None) or id(value) in visited:
        return
    visited.add(id(value))
    children: Any = ()
    if isinstance(value, dict):
        children = value.values()
    elif isinstance(value, list | tuple):
        children = value
    elif isinstance(value, np.ndarray):
        children = value.flat if value.dtype.hasobject else ()
    elif callable(getattr(value, "fit", None)):
        yield value
        # vars() is much faster than get_params(), and this runs for every fit.
        children = () if isinstance(value, type) else getattr(value, "__dict__", {}).values()
    for child in children:
        yield from iter_estimators(child, visited)


def is_task_aware(estimator: Any) -> bool:
    """Return whether a fitting, transforming or predicting method of `estimator` takes `task`."""
    return any(has_task_parameter(getattr(estimator, name, None)) for name in _ESTIMATOR_METHODS)


def has_task_aware_fit(estimator: Any) -> bool:
    """Return whether the `fit` of `estimator`, or of an estimator inside it, takes `task`."""
    return any(has_task_parameter(nested.fit) for nested in iter_estimators(estimator))


def needs_routing(estimator: Any) -> bool:
    """Return whether `estimator` takes no `task` but contains an estimator that does."""
    children = (nested for nested in iter_estimators(estimator) if nested is not estimator)
    return any(map(is_task_aware, children)) and not is_task_aware(estimator)
