"""Task indices as the last column of X, so that selecting rows also selects their tasks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.model_selection import StratifiedKFold, check_cv

from mtlsim.core.arrays import IntegerArray
from mtlsim.core.errors import InputError


def append_task_column(X: Any, task: IntegerArray) -> Any:
    """Return the array, sparse matrix or DataFrame `X` with `task` as an extra last column."""
    # Use the smallest integer type, so that appending the column does not promote float32 X.
    column = task.astype(np.min_scalar_type(task.max(initial=0)))
    if isinstance(X, pd.DataFrame):
        return X.assign(mtlsim_task=column)
    if sparse.issparse(X):
        return sparse.hstack([X, type(X)(column[:, None])], format="csr")
    return np.column_stack([X, column])


def split_task_column(X: Any) -> tuple[Any, IntegerArray]:
    """Return the features and the task indices that `append_task_column` combined into `X`."""
    if isinstance(X, pd.DataFrame):
        return X.iloc[:, :-1], X.iloc[:, -1].to_numpy(int)
    if sparse.issparse(X):
        return X.tocsr()[:, :-1], X.tocsr()[:, [-1]].toarray().ravel().astype(int)
    return X[:, :-1].copy(), X[:, -1].astype(int)


class TaskSplitter:
    """Cross-validation in which every training fold contains every task.

    Samples are sorted by task, so scikit-learn's default folds would omit a small task from
    training. An integer `cv`, or None, is therefore stratified by task and class.
    """

    def __init__(self, cv: Any) -> None:
        self.is_stratified = cv is None or isinstance(cv, int | np.integer)
        self.splitter = StratifiedKFold(cv or 5) if self.is_stratified else check_cv(cv)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.splitter.get_n_splits(X, y, groups)

    def split(
        self, X: Any, y: Any, groups: Any = None
    ) -> Iterator[tuple[IntegerArray, IntegerArray]]:
        """Yield the training and test indices of each fold of `X`, which has a task column."""
        features, task = split_task_column(X)
        strata = 2 * task + (np.asarray(y) > 0) if self.is_stratified else y
        for train_indices, test_indices in self.splitter.split(features, strata, groups):
            if missing_tasks := np.setdiff1d(task, task[train_indices]).tolist():
                raise InputError(
                    f"a training fold of cv={type(self.splitter).__name__} has no sample of task "
                    f"{missing_tasks[0]}, because samples are sorted by task. Set cv to an "
                    "integer, which stratifies the folds by task and class."
                )
            yield train_indices, test_indices
