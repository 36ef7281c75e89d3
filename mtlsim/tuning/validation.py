"""Validation of the estimator's parameters, features, labels and task names."""

from numbers import Integral, Real
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, validate_data

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.errors import InputError
from mtlsim.data.tables.options import format_names
from mtlsim.data.tables.reader import MAX_VALUE
from mtlsim.data.tables.scales import is_constant
from mtlsim.tuning.scorer import UNSEEN_TASK
from mtlsim.tuning.task_names import find_task_indices


def parse_number_or_auto(name: str, value: object) -> float | None:
    """Return the `value` of the parameter `name` as a positive float, or None for "auto"."""
    if isinstance(value, str) and value == "auto":
        return None
    if isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < np.inf:
        return float(value)
    raise InputError(f"{name} must be 'auto' or a positive number, not {value!r}.")


def validate_choice(name: str, value: object, default: str, alternative: str) -> None:
    """Raise InputError unless the `value` of the parameter `name` is `default` or `alternative`."""
    if not isinstance(value, str) or value not in (default, alternative):
        raise InputError(f"{name} must be {default!r} or {alternative!r}, not {value!r}.")


def reject_extra_keywords(keywords: dict[str, object], hint: str) -> None:
    """Raise an error for any of the extra `keywords` of `fit`, except `sample_weight=None`.

    `hint` ends the message about `sample_weight`.
    """
    if keywords.get("sample_weight") is not None:
        raise InputError(
            "sample_weight is not supported, because the error estimates count every sample once. "
            f"{hint}"
        )
    if unknown := keywords.keys() - {"sample_weight"}:
        raise TypeError(f"fit() got an unexpected keyword argument {min(unknown)!r}")


def split_task_column(
    model: Any, X: Any, task: ArrayLike | None, **options: Any
) -> tuple[Any, ArrayLike | None, list[object]]:
    """Return the features, the tasks, and the names or indices of the feature columns of `X`.

    The tasks are the column `model.task_column` of `X` if that is set, and otherwise `task`.
    `options` go to scikit-learn's `validate_data`, which records or checks the columns of `X`.
    """
    task_column, is_frame = model.task_column, isinstance(X, pd.DataFrame)
    if task_column is None:
        array = check_array(X, dtype=np.float64, ensure_all_finite=False, estimator=model)
    elif not is_frame:
        array = check_array(X, dtype=None, ensure_all_finite=False, estimator=model)
        if array.dtype.kind == "U":
            # The task names are strings, so NumPy has converted the features to strings too.
            array = np.asarray(X, object)
    validate_data(model, X, skip_check_array=True, **options)
    columns = list(getattr(model, "feature_names_in_", range(model.n_features_in_)))
    if task_column is None:
        return array, task, columns
    if task is not None:
        raise InputError(
            f"Both task and task_column={task_column!r} were given. The tasks are read from that "
            "column of X, so omit task=."
        )
    task_index = _find_task_column(task_column, columns)
    frame = X if is_frame else pd.DataFrame(array)
    indices = [index for index in range(len(columns)) if index != task_index]
    return frame.iloc[:, indices], frame.iloc[:, task_index], [columns[index] for index in indices]


def _find_task_column(task_column: object, columns: list[object]) -> int:
    """Return the non-negative index in `columns` of `task_column`, which is a name or an index."""
    if isinstance(task_column, str) and task_column in columns:
        return columns.index(task_column)
    is_integer = isinstance(task_column, Integral) and not isinstance(task_column, bool)
    if is_integer and task_column in range(-len(columns), len(columns)):
        return range(len(columns))[cast(int, task_column)]
    raise InputError(
        f"task_column={task_column!r} is not among the columns of X: {format_names(columns)}. "
        "Give a column index, or the name of a DataFrame's column."
    )


def broadcast_names(parameter: str, value: ArrayLike, row_count: int) -> NDArray[Any]:
    """Return `row_count` names from `value`, which is a single name or one name per row.

    `parameter` is the name of the argument, for error messages.
    """
    names = np.asarray(value)
    # In a list that contains strings, NumPy converts NaN and numbers to strings too.
    if names.dtype.kind == "U":
        names = np.asarray(value, object)
    if names.shape not in ((), (row_count,)):
        raise InputError(
            f"{parameter} has shape {names.shape} and X has {row_count} rows. "
            f"Give one {parameter} name for each row."
        )
    names = np.broadcast_to(names, row_count)
    if (is_missing := pd.isna(names)).any():
        raise InputError(
            f"Row {is_missing.argmax()} has no {parameter} name. Give its {parameter}, or drop it."
        )
    return names


def resolve_tasks(
    task: ArrayLike | None, row_count: int, fitted_tasks: NDArray[Any], unseen_task: str
) -> tuple[NDArray[Any], IntegerArray]:
    """Return each row's name in `task`, and its index in `fitted_tasks` or `UNSEEN_TASK`."""
    fitted_names = fitted_tasks.tolist()
    if task is None and len(fitted_names) > 1:
        raise InputError(
            f"The model has the tasks {format_names(fitted_names)}, so pass task=. For "
            "scikit-learn's scorers and other tools that cannot pass it, put the tasks in X and "
            "set task_column."
        )
    if task is None:
        task = fitted_tasks.repeat(row_count)
    names = broadcast_names("task", task, row_count)
    indices = find_task_indices(names.tolist(), fitted_names)
    if unseen_task != "shared" and (indices == UNSEEN_TASK).any():
        raise InputError(
            f"Task {names.tolist()[indices.argmin()]!r} was not seen in fit. Use one of "
            f"{format_names(fitted_names)}, or fit again with it, or set unseen_task='shared'."
        )
    return names, indices


def encode_labels(y: NDArray[Any], row_tasks: NDArray[Any]) -> tuple[IntegerArray, NDArray[Any]]:
    """Return the class index of each label in `y`, and the sorted classes.

    `row_tasks` has each row's task name, for error messages.
    """
    indices, classes = pd.factorize(y, sort=True)
    if len(classes) > 2:
        check_classification_targets(classes)
    if indices.min() < 0:
        row = indices.argmin()
        raise InputError(
            f"Task {row_tasks.tolist()[row]!r} has no label in y at row {row}. Drop the row."
        )
    return indices, classes


def parse_targets(y: NDArray[Any], row_tasks: NDArray[Any]) -> Array:
    """Return the regression targets `y` as floats. `row_tasks` has each row's task name."""
    targets = np.full(len(y), np.nan)
    if y.dtype.kind not in "mM":
        targets = pd.to_numeric(pd.Series(y), errors="coerce").to_numpy(float, na_value=np.nan)
    if not (is_valid := np.abs(targets) <= MAX_VALUE).all():
        row = is_valid.argmin()
        raise InputError(
            f"Task {row_tasks.tolist()[row]!r} has {y.tolist()[row]!r} in y at row {row}, but "
            f"targets must be numbers of magnitude at most {MAX_VALUE:g}. Correct or drop the row, "
            "or use MultiTaskLSSVM if y has classes."
        )
    if len(y) > 1 and is_constant(targets):
        raise InputError(
            f"y is {targets[0]:g} in every row, so there is nothing to predict. Give a target that "
            "varies."
        )
    if 0 < (magnitude := np.abs(targets).max()) < 1 / MAX_VALUE:
        raise InputError(
            f"The largest magnitude in y is {magnitude:g}, below {1 / MAX_VALUE:g}. Rescale y."
        )
    return targets


def validate_finite(X: Array, row_tasks: NDArray[Any]) -> None:
    """Raise InputError, with the name from `row_tasks`, if a row of `X` has NaN or infinity."""
    if not (is_finite := np.isfinite(X)).all():
        row, column = np.argwhere(~is_finite)[0]
        value = "NaN" if np.isnan(X[row, column]) else X[row, column]
        raise InputError(
            f"Task {row_tasks.tolist()[row]!r} has {value} in X, at row {row} and column {column}, "
            "but features must be finite. Impute the value, or drop the row."
        )
