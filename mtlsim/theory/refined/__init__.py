"""Finite-size corrections to the asymptotic theory, Theorem 1 of Tiomoko et al.

They cover the 1/p term for p features, heavy tails, and resampling from a finite data set (a pool).
Each `refine_*` function takes a fixed threshold for centred labels. No threshold or hyperparameter
is chosen from a correction.
"""

from mtlsim.theory.refined.gaussian import refine_gaussian
from mtlsim.theory.refined.pool import refine_pool
from mtlsim.theory.refined.refinement import FailureReason, RefinedPrediction
from mtlsim.theory.refined.student import refine_student
from mtlsim.theory.refined.weighted_fit import Pool

__all__ = [
    "FailureReason",
    "Pool",
    "RefinedPrediction",
    "refine_gaussian",
    "refine_pool",
    "refine_student",
]
