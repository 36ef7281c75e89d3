"""The predicted distribution of one-against-the-rest score vectors, and their errors."""

from dataclasses import dataclass

import numpy as np

from mtlsim.core.arrays import Array
from mtlsim.problem.orthants import compute_class_errors
from mtlsim.theory.prediction import Prediction


@dataclass(frozen=True)
class ClassPrediction:
    """The predicted Gaussian distribution of a test sample's scores, one for each class.

    Each task's training labels are centred to mean 0.

    Attributes
    ----------
    mean : ndarray of shape (pairs, variants, tasks, classes, classes)
        The mean of each score (last axis), for each true class.
    covariance : ndarray of shape (pairs, variants, tasks, classes, classes, classes)
        The covariance of the scores (last two axes), for each true class.
    midpoint : ndarray of shape (pairs, variants, tasks, classes)
        Each score's unweighted mean over the classes of the training distribution.
    """

    mean: Array  # [pair, variant, task, label, score]
    covariance: Array  # [pair, variant, task, label, score, score]
    midpoint: Array  # [pair, variant, task, score]

    def compute_threshold(self, use_midpoint: bool, mean_label: Array) -> Array:
        """Return `midpoint`, or else minus `mean_label` [task, score], as `Prediction` does."""
        return self.midpoint if use_midpoint else np.broadcast_to(-mean_label, self.midpoint.shape)

    def compute_class_errors(self, threshold: Array) -> Array:
        """Return the error of each class, [pair, variant, task, label].

        The predicted class has the largest score less its `threshold` [pair, variant, task, score].
        """
        labels = np.arange(self.mean.shape[-1])
        return compute_class_errors(self.mean - threshold[..., None, :], self.covariance, labels)

    def error(self, threshold: Array) -> Array:
        """Return each task's balanced error, the mean of its class errors, at `threshold`.

        Parameters
        ----------
        threshold : ndarray of shape (pairs, variants, tasks, classes)
            The predicted class has the largest score less its threshold.

        Returns
        -------
        ndarray of shape (pairs, variants, tasks)

        Examples
        --------
        >>> scores = theory.predict_classes(population, counts, pairs)
        >>> scores.error(scores.midpoint)[:, 0, 1].round(3)
        array([0.093, 0.055, 0.055])
        """
        return self.compute_class_errors(threshold).mean(axis=-1)

    def select_first_score(self) -> Prediction:
        """Return the distribution of the first score, which is a binary classifier's only score."""
        std = np.sqrt(np.maximum(self.covariance[..., 0, 0], 0))
        return Prediction(self.mean[..., 0], std, self.midpoint[..., 0])
