"""Learners to compare with the LS-SVM: user functions, scikit-learn classifiers and baselines."""

from mtlsim.learners.baselines import BASELINES, THEORIES
from mtlsim.learners.learner import Learner
from mtlsim.learners.models import FittedModel, LinearModel

__all__ = ["BASELINES", "THEORIES", "FittedModel", "Learner", "LinearModel"]
