"""Predicted score distributions, their errors, and the label gaps that minimise them."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from mtlsim.core.arrays import Array
from mtlsim.problem import LABELS


@dataclass(frozen=True)
class Prediction:
    """The predicted Gaussian distribution of each class's score.

    A pair is one (lambda, gamma), and a variant is one set of class means (one value of beta).

    Attributes
    ----------
    mean, std : ndarrays of shape (pairs, variants, tasks, 2)
        The mean and the standard deviation of each class's score.
    midpoint : ndarray of shape (pairs, variants, tasks)
        The midpoint of each task's two score means, on the training distribution.
    training_midpoint : ndarray of shape (pairs, variants, tasks), optional
        The value of `midpoint`, if `mean` is for a shifted test distribution.
    """

    mean: Array  # mean score, [(lambda, gamma) pair, variant (value of beta), task, label]
    std: Array
    training_midpoint: Array | None = None

    @property
    def midpoint(self) -> Array:
        return (
            _average_labels(self.mean) if self.training_midpoint is None else self.training_midpoint
        )

    def compute_threshold(self, use_midpoint: bool, mean_label: Array) -> Array:
        """Return each classifier's decision threshold, for training labels centred to mean 0.

        If `use_midpoint`, it is the midpoint of the task's two score means. Otherwise it is minus
        `mean_label` [task], the mean label before centring. That is equivalent to a threshold of
        zero with uncentred labels +1 and -1.
        """
        return self.midpoint if use_midpoint else np.broadcast_to(-mean_label, self.midpoint.shape)

    def compute_standardised_margins(self, threshold: Array) -> Array:
        """Return each class's signed distance from `threshold`, in standard deviations.

        The distance is positive if the class's mean score is classified correctly.
        """
        # A constant score that equals the threshold gets a margin of 0, which is chance level.
        return LABELS * (self.mean - threshold[..., None]) / np.maximum(self.std, 1e-200)

    def error(self, threshold: Array) -> Array:
        """Return each task's balanced error, the mean of its two class errors, at `threshold`.

        Parameters
        ----------
        threshold : ndarray of shape (pairs, variants, tasks)
            The score above which the predicted label is +1.

        Returns
        -------
        ndarray of shape (pairs, variants, tasks)

        Examples
        --------
        >>> scores = theory.predict(population, counts, pairs)
        >>> scores.error(scores.midpoint)[:, 0, 1].round(3)
        array([0.093, 0.055, 0.055])
        """
        return _average_labels(ndtr(-self.compute_standardised_margins(threshold)))


@dataclass(frozen=True)
class ScoreForms:
    """The moments of each class's score as functions of the label gaps.

    A task's label gap is the difference between its two labels. For the vector dy of all tasks'
    gaps, a class's score has mean `mean . dy` and variance `dy' variance dy`.

    Attributes
    ----------
    mean : ndarray of shape (pairs, variants, tasks, 2, tasks)
        The linear form of the score's mean. The last axis indexes dy.
    variance : ndarray of shape (pairs, variants, tasks, 2, tasks, tasks)
        The quadratic form of the score's variance. The last two axes index dy.
    """

    mean: Array  # [(lambda, gamma) pair, variant (value of beta), target task, label, source task]
    variance: Array  # [pair, variant, task, label, source, source]

    def at(self, gaps: Array) -> Prediction:
        """Return the predicted scores for the label gaps `gaps`.

        Parameters
        ----------
        gaps : ndarray
            The difference between each task's two labels. It broadcasts to (pairs, variants,
            tasks, tasks), so each target task can be trained with a different vector of gaps.

        Returns
        -------
        Prediction

        Examples
        --------
        >>> forms = theory.score_forms(population, counts, pairs)
        >>> scores = forms.at(forms.optimal_gaps())
        >>> scores.error(scores.midpoint)[:, 0, 1].round(3)
        array([0.08 , 0.054, 0.047])
        """
        dy = gaps[..., None, :]
        variance = np.vecdot(np.matvec(self.variance, dy), dy)
        return Prediction(np.vecdot(self.mean, dy), np.sqrt(np.maximum(variance, 0)))

    def optimal_gaps(self) -> Array:
        """Return, for each target task, the label gaps that best separate its two classes.

        A task's label gap is the difference between its two labels. The optimal gaps maximise the
        difference between the score means divided by the scores' standard deviation, and are scaled
        so that the largest absolute gap is 2.

        Returns
        -------
        ndarray of shape (pairs, variants, tasks, tasks)
            Row i holds the label gaps of all tasks when task i is the target.

        Examples
        --------
        >>> theory.score_forms(population, counts, pairs).optimal_gaps()[1, 0, 1].round(2)
        array([2.  , 1.45])
        """
        separation = self.mean[..., 0, :] - self.mean[..., 1, :]
        variance = self.variance.mean(axis=-3)
        # Scale `variance` to a unit diagonal. Otherwise the pseudoinverse's cutoff would discard a
        # source task whose influence on the target is tiny but useful.
        scale = np.sqrt(np.maximum(np.einsum("...ii->...i", variance), np.finfo(float).tiny))
        correlation = variance / scale[..., None] / scale[..., None, :]
        inverse = np.linalg.pinv(correlation, rtol=1e-12, hermitian=True)
        gaps = np.matvec(inverse, separation / scale) / scale
        max_gap = np.abs(gaps).max(axis=-1, keepdims=True)
        return 2 * np.divide(gaps, max_gap, out=np.ones_like(gaps), where=max_gap > 0)


def _average_labels(values: Array) -> Array:
    """Return the mean of `values` [..., 2] over the labels, faster than a reduction would."""
    return (values[..., 0] + values[..., 1]) / 2
