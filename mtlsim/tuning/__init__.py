"""Selection of lambda, gamma, the labels and the threshold from the training data alone."""

from mtlsim.tuning.regression import MIN_TASK_SIZE, RegressionResult, tune_regression
from mtlsim.tuning.results import TaskResult, TuningPath, TuningResult
from mtlsim.tuning.tuner import MIN_CLASS_SIZE, tune

# Increase this whenever an estimator's results change. It is part of the cache keys of the measure
# `self_tuning` and of all learners, since any learner may call the estimator.
VERSION = 10

__all__ = [
    "MIN_CLASS_SIZE",
    "MIN_TASK_SIZE",
    "VERSION",
    "RegressionResult",
    "TaskResult",
    "TuningPath",
    "TuningResult",
    "tune",
    "tune_regression",
]
