"""The self-tuning learner as a scikit-learn regressor."""

from typing import Self

from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from mtlsim.core.arrays import Array
from mtlsim.data.tables.duplicates import assign_regression_sample_ids
from mtlsim.data.tables.scales import STANDARDISE_HINT, validate_feature_scales
from mtlsim.tuning import validation
from mtlsim.tuning.base_estimator import MultiTaskEstimator
from mtlsim.tuning.regression import tune_regression
from mtlsim.tuning.regression_gain import compare_with_single_task
from mtlsim.tuning.scorer import Predictor


class MultiTaskLSSVR(RegressorMixin, MultiTaskEstimator):
    """A linear regressor for each of several related tasks, trained together.

    One lambda and one gamma serve all tasks. They minimise the exact leave-one-out MSE over all
    training rows.

    Parameters
    ----------
    lam : positive float, or None or "auto" to tune it
        The strength of the coupling between tasks. Small values separate them, and large values
        pool them.
    gamma : positive float, or None or "auto" to tune it
        The weight of the loss relative to the penalty. Large values mean weak regularisation.
    task_column : str, int or None
        The name or index of the column of X that contains the tasks. It replaces the argument
        `task`.
    unseen_task : "refuse" or "shared"
        "shared" predicts a task that was not seen in `fit` by the mean of the tasks' predictions.

    Attributes
    ----------
    tasks_ : ndarray of shape (tasks,)
        The sorted task names. Every array below is in this order.
    coef_, intercept_ : ndarrays of shape (tasks, features) and (tasks,)
        Task i predicts ``coef_[i] @ x + intercept_[i]``.
    lam_, gamma_ : floats
        The selected or fixed values.
    loo_mse_, loo_mse_std_ : ndarrays of shape (tasks,)
        The leave-one-out MSE and its standard error, or NaN for a task with one sample. Tuning
        minimises it, so it is optimistic.
    single_task_loo_mse_ : ndarray of shape (tasks,)
        The same for ridge regression that is trained and tuned on each task alone.
    loo_gain_, loo_gain_std_ : ndarrays of shape (tasks,)
        `single_task_loo_mse_` minus `loo_mse_`, and its standard error.
    overall_gain_, overall_gain_std_ : floats
        The mean of the tasks' gains, and its standard error.

    Examples
    --------
    A task with fewer rows than features learns from a large task.

    >>> import numpy as np
    >>> from mtlsim import MultiTaskLSSVR
    >>> rng = np.random.default_rng(0)
    >>> X, task = rng.normal(size=(210, 20)), np.repeat(["large", "small"], [200, 10])
    >>> y = X.sum(axis=1) + rng.normal(size=210)
    >>> model = MultiTaskLSSVR().fit(X, y, task=task)
    >>> model.predict(np.full((1, 20), 0.5), task="small").round()
    array([10.])
    >>> bool(model.loo_mse_[1] < model.single_task_loo_mse_[1] / 4)
    True
    """

    def __init__(
        self,
        lam: float | str | None = None,
        gamma: float | str | None = None,
        task_column: str | int | None = None,
        unseen_task: str = "refuse",
    ) -> None:
        self.lam = lam
        self.gamma = gamma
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
        """Tune the parameters that are not fixed, train every task, and estimate the errors.

        Parameters
        ----------
        X : array-like of shape (rows, features)
            The rows of all the tasks, in any order, with one more column if `task_column` is set.
        y : array-like of shape (rows,)
            Finite numbers, in the same unit for all tasks.
        task : array-like of shape (rows,), or one name for all rows, optional
            Each row's task. Without it and without `task_column`, all rows are one task, named 0.
        group : array-like of shape (rows,), optional
            Rows with the same value are one sample, and are left out together. By default,
            duplicate rows are one sample, unless independent rows can be equal.
        **unsupported
            Any other keyword raises an error, except `sample_weight=None`.

        Returns
        -------
        MultiTaskLSSVR
            This estimator, fitted.
        """
        validation.reject_extra_keywords(unsupported, "Omit it.")
        lam, gamma = (
            None if value is None else validation.parse_number_or_auto(name, value)
            for name, value in (("lam", self.lam), ("gamma", self.gamma))
        )
        data = self._validate_training_data(X, y, task, group)
        arrays = data.X, validation.parse_targets(data.y, data.row_tasks), data.task_indices
        validate_feature_scales(data.X, data.feature_names, STANDARDISE_HINT)
        ids = assign_regression_sample_ids(*arrays) if data.group_ids is None else data.group_ids
        result = tune_regression(*arrays, lam=lam, gamma=gamma, ids=ids)
        comparison = compare_with_single_task(result, *arrays, ids)
        self.tasks_, self.coef_, self.intercept_ = data.tasks, result.weights, result.intercepts
        self.lam_, self.gamma_ = result.lam, result.gamma
        self.loo_mse_, self.loo_mse_std_ = result.loo_mse, comparison.loo_mse_std
        self.single_task_loo_mse_ = comparison.single_task_loo_mse
        self.loo_gain_, self.loo_gain_std_ = comparison.gain, comparison.gain_std
        self.overall_gain_ = comparison.overall_gain
        self.overall_gain_std_ = comparison.overall_gain_std
        return self

    def predict(self, X: ArrayLike, task: ArrayLike | None = None) -> Array:
        """Predict each row's target with its task's regressor.

        Parameters
        ----------
        X : array-like of shape (rows, features)
            New rows, with the same columns as in `fit`.
        task : array-like of shape (rows,), or one name for all rows, optional
            Each row's task. Omit it if the model has one task, or has a `task_column`.

        Returns
        -------
        ndarray of shape (rows,)
            The predictions, in the unit of `y`.
        """
        rows, task_indices = self._validate_new_rows(X, task)
        return Predictor(self.coef_, self.intercept_).predict(rows, task_indices)

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        task: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """Return R² over all rows, as for any scikit-learn regressor.

        Parameters
        ----------
        X : array-like of shape (rows, features)
            New rows, with the same columns as in `fit`.
        y : array-like of shape (rows,)
            Their true targets.
        task : array-like of shape (rows,), or one name for all rows, optional
            Each row's task. Omit it if the model has one task, or has a `task_column`.
        sample_weight : array-like of shape (rows,), optional
            The weight of each row.

        Returns
        -------
        float
            1 - MSE / Var(y). The variance includes the differences between the tasks' means.
        """
        return float(r2_score(y, self.predict(X, task), sample_weight=sample_weight))
