"""The predicted mean squared error (MSE) of multi-task LS-SVM regression.

A pair is one (lambda, gamma), and a variant is one distribution of the true coefficients, such as
one per beta. `population` is a linear model with Gaussian features, and `pool` is a table.

Examples
--------
>>> import numpy as np
>>> from mtlsim.problem import Hyperparameters, Isotropic
>>> from mtlsim.problem.regression import CoefficientDraws, RegressionPopulation
>>> from mtlsim.theory import regression
>>> pairs = Hyperparameters.grid(lam=[0.1, 1, 10], gamma=10)
>>> counts = np.array([[80], [15]])
>>> theta = np.array([[1, 0], [0.8, 0.6]])
>>> coefficients, covariance = CoefficientDraws(theta[None, None]), Isotropic(np.ones((2, 1)))
>>> population = RegressionPopulation(20, coefficients, covariance, np.array([0.25, 0.25]))
>>> rows = np.random.default_rng(0).normal(size=(2, 200, 20))
>>> pool = regression.RegressionPool(list(rows), list(np.tanh(np.matvec(rows[..., :2], theta))))
"""

from mtlsim.theory.regression.baselines import best_alone, predict_matched
from mtlsim.theory.regression.finite_size import refine
from mtlsim.theory.regression.first_order import RegressionPrediction, predict
from mtlsim.theory.regression.pool import (
    RegressionPool,
    best_alone_pool,
    predict_pool,
    predict_pool_matched,
)

__all__ = [
    "RegressionPool",
    "RegressionPrediction",
    "best_alone",
    "best_alone_pool",
    "predict",
    "predict_matched",
    "predict_pool",
    "predict_pool_matched",
    "refine",
]
