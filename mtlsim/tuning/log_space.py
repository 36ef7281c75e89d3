"""Normalisation of log probabilities. SciPy's functions take ten times as long on small arrays."""

import numpy as np

from mtlsim.core.arrays import Array

type Axes = int | tuple[int, ...]


def compute_softmax(log_weights: Array, axis: Axes) -> Array:
    weights = np.exp(log_weights - log_weights.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def compute_log_softmax(log_weights: Array, axis: Axes) -> Array:
    shifted = log_weights - log_weights.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def compute_log_sum(log_weights: Array, axis: Axes) -> Array:
    """Return the logarithm of the sum of the weights, with `axis` kept at length 1."""
    largest = log_weights.max(axis, keepdims=True)
    return largest + np.log(np.exp(log_weights - largest).sum(axis, keepdims=True))
