"""The array types that training, theory and bounds share.

Shapes are written as [axis, ...]. The axes are:

    task     0 .. k-1
    label    0 for class +1, 1 for class -1. A continuous target has only 0
    pair     one (lambda, gamma)
    variant  versions of one problem that differ only in their class means, such as one per beta

A leading "..." is the axis of a batch of seeds, which is absent for a single seed. Batching reduces
Python's overhead per seed, and does not change any seed's results.

Class means are stored with m <= p coordinates. The other coordinates are zero.

Examples
--------
>>> import numpy as np
>>> from mtlsim import lssvm, theory
>>> from mtlsim.problem import Commuting, Dense, Hyperparameters, Isotropic, Population, Sample
>>> pairs = Hyperparameters.grid(lam=[0.1, 1, 10], gamma=1)
>>> means = np.array([[[[2, 0], [-2, 0]], [[1.6, 1.2], [-1.6, -1.2]]]])
>>> population = Population(50, means, Isotropic(np.ones((2, 2))))
>>> counts = np.array([[100, 100], [10, 10]])
>>> noise = np.random.default_rng(0).normal(size=(220, 50))
>>> sample = Sample(noise, counts, shifts=means)
"""

from mtlsim.problem.covariances import Commuting, Covariance, Dense, Isotropic
from mtlsim.problem.hyperparameters import Hyperparameters
from mtlsim.problem.population import Population
from mtlsim.problem.sample import Sample
from mtlsim.problem.targets import DEFAULT_LABEL_GAP, LABELS, compute_mean_labels

__all__ = [
    "DEFAULT_LABEL_GAP",
    "LABELS",
    "Commuting",
    "Covariance",
    "Dense",
    "Hyperparameters",
    "Isotropic",
    "Population",
    "Sample",
    "compute_mean_labels",
]
