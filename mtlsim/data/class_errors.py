"""The test errors of classifiers of three or more classes."""

from collections.abc import Callable

import numpy as np

from mtlsim.core.arrays import Array
from mtlsim.core.random_streams import StreamPurpose, make_fast_rng
from mtlsim.data.source import ScoreStatistics
from mtlsim.problem import Population, Sample
from mtlsim.problem.class_fits import ClassFits
from mtlsim.problem.orthants import compute_class_errors


def compute_error_rate(scores: Array, label: int) -> Array:
    """Return the mean error of `scores` [..., class, row] on rows of the class `label`.

    Classes that tie share the prediction.
    """
    is_largest = scores == scores.max(axis=-2, keepdims=True)
    tie_counts = is_largest.sum(axis=-2, dtype=np.min_scalar_type(scores.shape[-2]))
    if (tie_counts == 1).all():  # the usual case, which needs no division for each row
        return 1 - is_largest[..., label, :].sum(axis=-1, dtype=np.int32) / scores.shape[-1]
    with np.errstate(invalid="ignore"):  # NaN scores have no largest class, and give NaN
        return 1 - (is_largest[..., label, :] / tie_counts).mean(axis=-1)


def evaluate_gaussian_classes(
    population: Population, seed: int | None, fits: ClassFits, thresholds: Array | float = 0.0
) -> ScoreStatistics:
    """Return the statistics of `fits` on Gaussian classes with the moments in `population`.

    `seed` scrambles the integration points, so that their error averages out over seeds.
    """
    means, margins, covariances = _compute_score_moments(population, fits, thresholds)
    rng = None if seed is None else make_fast_rng(StreamPurpose.INTEGRATION, seed)
    errors = compute_class_errors(margins, covariances, np.arange(fits.class_count), rng)
    return _select_true_classes(means, covariances, errors)


def evaluate_sampled_classes(
    population: Population,
    get_test_sample: Callable[[], Sample],
    fits: ClassFits,
    thresholds: Array | float = 0.0,
) -> ScoreStatistics:
    """Return the exact score moments of `fits`, and their errors on a test sample.

    The sample's `shifts` must be the class means of `population`.
    """
    means, margins, covariances = _compute_score_moments(population, fits, thresholds)
    sample, errors = get_test_sample(), np.empty(means.shape[:-1])
    for task, label, row_slice in sample.iter_class_slices():
        for pair_slice, scores in fits.iter_projections(task, sample.rows[row_slice]):
            cell = (pair_slice, slice(None), task, label)
            scores += margins[cell][..., None]
            errors[cell] = compute_error_rate(scores, label)
    return _select_true_classes(means, covariances, errors)


def _compute_score_moments(
    population: Population, fits: ClassFits, thresholds: Array | float
) -> tuple[Array, Array, Array]:
    """Return each class's mean scores, those means minus `thresholds`, and their covariance."""
    projections = fits.project_class_means(population.means)
    return (
        projections + fits.intercepts[..., None, :],
        projections + (fits.intercepts - thresholds)[..., None, :],
        fits.compute_score_covariances(population.covariance),
    )


def _select_true_classes(means: Array, covariances: Array, errors: Array) -> ScoreStatistics:
    """Return `errors`, with the mean and std of the score of each sample's true class."""
    variances = np.broadcast_to(np.einsum("...cc->...c", covariances), means.shape)
    stds = np.sqrt(np.maximum(np.einsum("...cc->...c", variances), 0))
    return ScoreStatistics(np.einsum("...cc->...c", means).copy(), stds, errors)
