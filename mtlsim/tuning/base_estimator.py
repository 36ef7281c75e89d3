"""What the classifier and the regressor share: how tasks and groups are passed and validated."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted, check_X_y

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.tuning import validation

TASK_REQUEST = {"task": True}


@dataclass(frozen=True)
class TrainingData:
    """The validated arguments of `fit`."""

    X: Array  # [row, feature], without the task column
    y: NDArray[Any]
    row_tasks: NDArray[Any]  # each row's task name
    task_indices: IntegerArray  # each row's index in `tasks`
    tasks: NDArray[Any]  # the sorted task names
    group_ids: IntegerArray | None
    feature_names: list[object]


class MultiTaskEstimator(BaseEstimator):
    """The base of the estimators that fit a linear model for each task."""

    task_column: str | int | None
    unseen_task: str
    coef_: Array
    tasks_: NDArray[Any]

    # With metadata routing enabled, `task` is routed without a call such as set_fit_request.
    __metadata_request__fit: ClassVar = TASK_REQUEST | {"group": True}
    __metadata_request__predict: ClassVar = TASK_REQUEST
    __metadata_request__score: ClassVar = TASK_REQUEST

    def _validate_training_data(
        self, X: ArrayLike, y: ArrayLike, task: ArrayLike | None, group: ArrayLike | None
    ) -> TrainingData:
        """Validate the arguments of `fit`, and record the columns of `X`."""
        validation.validate_choice("unseen_task", self.unseen_task, "refuse", "shared")
        features, task, columns = validation.split_task_column(self, X, task, y=y, reset=True)
        rows, outcomes = check_X_y(
            features, y, dtype=np.float64, ensure_all_finite=False, estimator=self
        )
        row_tasks = validation.broadcast_names("task", 0 if task is None else task, len(rows))
        validation.validate_finite(rows, row_tasks)
        task_indices, tasks = pd.factorize(row_tasks, sort=True)
        group_ids = None
        if group is not None:
            group_ids = pd.factorize(validation.broadcast_names("group", group, len(rows)))[0]
        return TrainingData(rows, outcomes, row_tasks, task_indices, tasks, group_ids, columns)

    def _validate_new_rows(
        self, X: ArrayLike, task: ArrayLike | None
    ) -> tuple[Array, IntegerArray]:
        """Return the features in `X`, and the index in `tasks_` of each row's task."""
        check_is_fitted(self, "coef_")
        features, task, _ = validation.split_task_column(self, X, task, reset=False)
        rows = check_array(features, dtype=np.float64, ensure_all_finite=False, estimator=self)
        names, indices = validation.resolve_tasks(task, len(rows), self.tasks_, self.unseen_task)
        validation.validate_finite(rows, names)
        return rows, indices
