"""The self-tuning learner as a scikit-learn classifier."""

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
)

from mtlsim.core.arrays import Array
from mtlsim.core.errors import InputError
from mtlsim.tuning import TuningResult, validation
from mtlsim.tuning.base_estimator import TASK_REQUEST, MultiTaskEstimator
from mtlsim.tuning.multiclass import MulticlassScorer
from mtlsim.tuning.one_vs_rest import tune_one_vs_rest

# Maps each attribute of TuningResult to the estimator's attribute.
_FITTED_ATTRIBUTES = {"weights": "coef_", "intercepts": "intercept_"} | {
    name: f"{name}_"
    for name in (
        *("lam", "gamma", "label_gaps", "anchor", "threshold"),
        *("predicted_error", "predicted_error_std", "predicted_gain", "predicted_gain_std"),
        *("overall_gain", "overall_gain_std"),
    )
}


class MultiTaskLSSVM(ClassifierMixin, MultiTaskEstimator):
    """A linear classifier for each of several related tasks, trained together.

    Every parameter that is "auto" is tuned on the training data by closed-form leave-one-out. A
    hierarchical prior favours the same choice for all tasks.

    Parameters
    ----------
    lam : "auto" or positive float
        The strength of the coupling between tasks. Small values separate them, and large values
        pool them.
    gamma : "auto" or positive float
        The weight of the loss relative to the penalty. Large values mean weak regularisation.
    labels : "auto" or "plain"
        "auto" optimises the labels of all tasks for each target task, so that an opposed task helps
        and an unrelated task is ignored. It also weights a task's two classes equally and, unless
        rows are grouped or duplicated, adds the anchor penalty. "plain" uses the labels +1 and -1,
        and weights the rows equally.
    threshold : "auto" or "zero"
        "auto" starts at the midpoint of the two classes' expected test scores, and is shifted
        towards the score at which the classes are equally likely.
    task_column : str, int or None
        The name or index of the column of X that contains the tasks. It replaces the argument
        `task`.
    unseen_task : "refuse" or "shared"
        "shared" scores a task that was not seen in `fit` by the mean of the tasks' log likelihood
        ratios. If some tasks have reversed labels, the sign with more samples is used.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
        The sorted labels. With two, a positive score means ``classes_[1]``. With more, training is
        one-vs-rest, and the attributes from `coef_` on have an extra first axis for the class.
    tasks_ : ndarray of shape (tasks,)
        The sorted task names. Every attribute below is in this order.
    coef_, intercept_ : ndarrays of shape (tasks, features) and (tasks,)
        Task i's score is ``coef_[i] @ x + intercept_[i]``, with the threshold subtracted.
    lam_, gamma_, threshold_ : ndarrays of shape (tasks,)
        The selected or fixed values.
    label_gaps_ : ndarray of shape (tasks, tasks)
        Entry (i, j) is the difference between task j's two labels when training for task i.
    anchor_ : ndarray of shape (tasks,)
        The weight of the anchor penalty, on the difference between the scores of task i's centre
        and of the other tasks' centre.
    predicted_error_, predicted_error_std_ : ndarrays of shape (tasks,)
        The estimated balanced error on new data, and its standard error.
    predicted_gain_, predicted_gain_std_ : ndarrays of shape (tasks,)
        The tuned single-task baseline's error minus `predicted_error_`, and its standard error.
    overall_gain_, overall_gain_std_ : floats
        The mean of the tasks' gains, and its standard error.
    tuning_path_ : DataFrame
        One row for each task and candidate: task, lam, gamma, error and weight.

    Examples
    --------
    A small task learns from a large task whose labels are reversed.

    >>> import numpy as np
    >>> from mtlsim import MultiTaskLSSVM
    >>> task, y = np.repeat(["large", "small"], [200, 20]), np.resize([0, 1], 220)
    >>> X = np.random.default_rng(0).normal(size=(220, 5))
    >>> X[:, 0] += np.where(task == "large", 4, -4) * (y - 0.5)
    >>> model = MultiTaskLSSVM().fit(X, y, task=task)
    >>> model.predict([[2, 0, 0, 0, 0], [2, 0, 0, 0, 0]], task=["large", "small"])
    array([1, 0])
    >>> model.predict_proba(X, task=task).shape
    (220, 2)
    >>> model.predicted_error_ < 0.1
    array([ True,  True])
    """

    __metadata_request__predict_proba: ClassVar = TASK_REQUEST
    __metadata_request__decision_function: ClassVar = TASK_REQUEST

    def __init__(
        self,
        lam: float | str = "auto",
        gamma: float | str = "auto",
        labels: str = "auto",
        threshold: str = "auto",
        task_column: str | int | None = None,
        unseen_task: str = "refuse",
    ) -> None:
        self.lam = lam
        self.gamma = gamma
        self.labels = labels
        self.threshold = threshold
        self.task_column = task_column
        self.unseen_task = unseen_task

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        task: ArrayLike | None = None,
        group: ArrayLike | None = None,
        **unsupported: object,
    ) -> Self:
        """Tune the parameters that are "auto", train every task, and estimate the errors.

        Parameters
        ----------
        X : array-like of shape (rows, features)
            The rows of all the tasks, in any order, with one more column if `task_column` is set.
        y : array-like of shape (rows,)
            Labels of any type. Tuning needs 3 samples of each class in each task.
        task : array-like of shape (rows,), or one name for all rows, optional
            Each row's task. Without it and without `task_column`, all rows are one task, named 0.
        group : array-like of shape (rows,), optional
            Rows with the same value are one sample, and are left out together. By default,
            duplicate rows are one sample, unless the features are so coarse that independent rows
            can be equal.
        **unsupported
            Any other keyword raises an error, except `sample_weight=None`.

        Returns
        -------
        MultiTaskLSSVM
            This estimator, fitted.
        """
        validation.reject_extra_keywords(
            unsupported, "Omit it: labels='auto' already weights the classes equally."
        )
        lam = validation.parse_number_or_auto("lam", self.lam)
        gamma = validation.parse_number_or_auto("gamma", self.gamma)
        validation.validate_choice("labels", self.labels, "auto", "plain")
        validation.validate_choice("threshold", self.threshold, "auto", "zero")
        data = self._validate_training_data(X, y, task, group)
        class_indices, classes = validation.encode_labels(data.y, data.row_tasks)
        fit = tune_one_vs_rest(
            data.X,
            class_indices,
            data.task_indices,
            classes,
            data.group_ids,
            lam=lam,
            gamma=gamma,
            plain_labels=self.labels == "plain",
            zero_threshold=self.threshold == "zero",
            task_names=data.tasks.tolist(),
            feature_names=data.feature_names,
        )
        results, tasks, is_multiclass = fit.results, data.tasks, len(classes) > 2
        self._results, self._scorer, self.classes_, self.tasks_ = (
            results,
            fit.scorer,
            classes,
            tasks,
        )
        for name, attribute in _FITTED_ATTRIBUTES.items():
            values = np.array([getattr(result, name) for result in results])
            setattr(self, attribute, values if is_multiclass else values[0])
        paths = [_build_path_frame(result, tasks) for result in results]
        if is_multiclass:
            path = pd.concat(paths, keys=classes, names=["class"])
            self.tuning_path_ = path.reset_index("class").reset_index(drop=True)
        else:
            self.tuning_path_ = paths[0]
        return self

    def decision_function(self, X: ArrayLike, task: ArrayLike | None = None) -> Array:
        """Score each row with its task's classifier.

        Parameters
        ----------
        X : array-like of shape (rows, features)
            New rows, with the same columns as in `fit`.
        task : array-like of shape (rows,), or one name for all rows, optional
            Each row's task. Omit it if the model has one task, or has a `task_column`.

        Returns
        -------
        ndarray of shape (rows,) or (rows, classes)
            With two classes, the score, which is positive for ``classes_[1]``. With more, each
            class's log likelihood ratio against a uniform mixture of the other classes.
        """
        rows, task_indices = self._validate_new_rows(X, task)
        return self._scorer.compute_scores(rows, task_indices)

    def predict(self, X: ArrayLike, task: ArrayLike | None = None) -> NDArray[Any]:
        """Classify each row so as to minimise the balanced error.

        Parameters
        ----------
        X : array-like of shape (rows, features)
            New rows, with the same columns as in `fit`.
        task : array-like of shape (rows,), or one name for all rows, optional
            Each row's task. Omit it if the model has one task, or has a `task_column`.

        Returns
        -------
        ndarray of shape (rows,)
            A label from `classes_` for each row.
        """
        scores = self.decision_function(X, task)
        return self.classes_[scores.argmax(axis=1) if scores.ndim > 1 else (scores > 0).astype(int)]

    def predict_proba(self, X: ArrayLike, task: ArrayLike | None = None) -> Array:
        """Return each row's probability of each class.

        The class priors are the frequencies in the task's training rows. So the most probable class
        may differ from the result of `predict`, which weights all classes equally.

        Parameters
        ----------
        X : array-like of shape (rows, features)
            New rows, with the same columns as in `fit`.
        task : array-like of shape (rows,), or one name for all rows, optional
            Each row's task. Omit it if the model has one task, or has a `task_column`.

        Returns
        -------
        ndarray of shape (rows, classes)
            The probabilities, in the order of `classes_`. Each row sums to 1.
        """
        rows, task_indices = self._validate_new_rows(X, task)
        if isinstance(self._scorer, MulticlassScorer):
            return self._scorer.compute_probabilities(rows, task_indices)
        return expit(np.outer(self._scorer.compute_log_odds(rows, task_indices), [-1, 1]))

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        task: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """Return the accuracy over all rows, as for any scikit-learn classifier.

        Parameters
        ----------
        X : array-like of shape (rows, features)
            New rows, with the same columns as in `fit`.
        y : array-like of shape (rows,)
            Their true labels, which must be among `classes_`.
        task : array-like of shape (rows,), or one name for all rows, optional
            Each row's task. Omit it if the model has one task, or has a `task_column`.
        sample_weight : array-like of shape (rows,), optional
            The weight of each row.

        Returns
        -------
        float
            The fraction of the rows that `predict` classifies correctly.
        """
        predicted, labels = self.predict(X, task), column_or_1d(y)
        check_consistent_length(predicted, labels)
        classes = self.classes_.tolist()
        if unseen := [label for label in dict.fromkeys(labels.tolist()) if label not in classes]:
            raise InputError(
                f"y has labels that were not seen in fit, such as {unseen[0]!r}. "
                f"Use only {classes}."
            )
        weights = None if sample_weight is None else np.asarray(sample_weight, float)
        return float(np.average(predicted == labels, weights=weights))

    def false_alarm_threshold(self, rate: float) -> Array:
        """Return each task's threshold for a given false-alarm rate. This needs two classes.

        Parameters
        ----------
        rate : float
            The fraction of new rows of ``classes_[0]`` that may exceed the threshold, between 0
            and 1.

        Returns
        -------
        ndarray of shape (tasks,)
            The thresholds on `decision_function`, in the order of `tasks_`.
        """
        check_is_fitted(self, "coef_")
        if len(self.classes_) > 2:
            raise InputError(
                f"false_alarm_threshold needs two classes, but the model has {len(self.classes_)}. "
                "Fit one class against the rest."
            )
        return self._results[0].estimate_false_alarm_thresholds(rate)


def _build_path_frame(result: TuningResult, task_names: NDArray[Any]) -> pd.DataFrame:
    """Return the `TuningPath` of every task in `result` as one table, with a column `task`."""
    paths = [vars(task.path) for task in result.tasks]
    columns = {name: np.concatenate([path[name] for path in paths]) for name in paths[0]}
    return pd.DataFrame({"task": task_names.repeat(len(paths[0]["lam"])), **columns})
