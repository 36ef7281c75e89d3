"""The scores of multi-task classifiers with a logistic, hinge or squared loss, as p and n grow."""

from mtlsim.theory.losses.prediction import LossPrediction, predict

__all__ = ["LossPrediction", "predict"]
