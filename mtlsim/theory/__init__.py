"""Theorem 1 of Tiomoko, Louart and Couillet: the LS-SVM's scores as p and n grow together."""

from mtlsim.theory.class_prediction import ClassPrediction
from mtlsim.theory.classes import predict_classes
from mtlsim.theory.prediction import Prediction, ScoreForms
from mtlsim.theory.single_task import Alone, best_alone, predict_classes_matched, predict_matched
from mtlsim.theory.theorem import predict, score_forms

__all__ = [
    "Alone",
    "ClassPrediction",
    "Prediction",
    "ScoreForms",
    "best_alone",
    "predict",
    "predict_classes",
    "predict_classes_matched",
    "predict_matched",
    "score_forms",
]
