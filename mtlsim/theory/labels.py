"""The moments of one-against-the-rest label vectors, under label noise."""

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.problem import Population, compute_mean_labels


def compute_label_moments(population: Population) -> tuple[Array, Array]:
    """Return the mean [task, label, score] and covariance of each true class's label vector.

    The vector is +1 at the training label, and -1 at the other classes.
    """
    task_count, class_count = population.means.shape[1:3]
    rates = np.zeros(task_count) if population.label_noise is None else population.label_noise
    rates, identity = rates[:, None, None], np.eye(class_count)
    probabilities = (1 - rates) * identity + rates / (class_count - 1) * (1 - identity)
    covariances = 4 * probabilities[..., None] * (identity - probabilities[..., None, :])
    return 2 * probabilities - 1, covariances


def compute_expected_mean_labels(population: Population, counts: IntegerArray) -> Array:
    """Return each task's expected mean label: [task] for two classes, or else [task, score]."""
    if population.class_count == 2 and not population.has_label_noise:
        return compute_mean_labels(counts)
    shares = counts / counts.sum(axis=1, keepdims=True)
    means = np.vecmat(shares, compute_label_moments(population)[0])
    return means[:, 0] if population.class_count == 2 else means
