"""Empirical moments and test errors, for data models without closed forms."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.random_streams import StreamPurpose, make_rng
from mtlsim.data.class_errors import compute_error_rate
from mtlsim.data.source import ScoreStatistics
from mtlsim.problem import LABELS, Dense, Isotropic, Population, Sample
from mtlsim.problem.class_fits import ClassFits
from mtlsim.problem.fits import Fits


def estimate_population(
    task_count: int,
    p: int,
    iter_class_rows: Callable[[int, int], Iterable[Array]],
    class_count: int = 2,
) -> Population:
    """Return the empirical mean and covariance of each class, over `p` features.

    `iter_class_rows(task, label)` yields the samples of one class in batches [row, p].
    """
    means, matrices = (
        np.zeros((task_count, class_count, p)),
        np.zeros((task_count, class_count, p, p)),
    )
    for class_index in np.ndindex(task_count, class_count):
        row_count = 0
        for rows in iter_class_rows(*class_index):
            mean = rows.mean(axis=0)
            centred, mean_shift = rows - mean, mean - means[class_index]
            batch_weight = len(rows) / (row_count + len(rows))
            between_scatter = row_count * batch_weight * np.outer(mean_shift, mean_shift)
            matrices[class_index] += centred.T @ centred + between_scatter
            means[class_index] += batch_weight * mean_shift
            row_count += len(rows)
        matrices[class_index] /= row_count
    return Population(p, means[None], Dense(matrices))


@dataclass(frozen=True)
class TestRows:
    """One class's test set: `rows[selection]`, plus Gaussian noise of std `noise_std`."""

    task: int
    label: int
    rows: Array
    selection: slice | np.ndarray
    noise_std: float = 0.0
    ids: IntegerArray | None = None  # the sample ID of each row, for a finite data set
    targets: Array | None = None  # the real target of each row, for regression
    seed: int = 0  # of the noise, where the error is not its exact expectation


def build_test_sample(classes: Sequence[TestRows], seed: int) -> Sample:
    """Return the test rows of `classes`, with their noise drawn from `seed`.

    Non-linear classifiers need explicit noisy rows, because their expected error over the noise has
    no closed form.
    """
    class_rows = []
    for test_class in classes:
        rng = make_rng(StreamPurpose.TESTING, seed, test_class.task, test_class.label)
        class_rows.append(
            add_noise(test_class.rows[test_class.selection], test_class.noise_std, rng)
        )
    counts = np.reshape(list(map(len, class_rows)), (-1, count_strata(classes)))
    targets = [rows.targets[rows.selection] for rows in classes if rows.targets is not None]
    return Sample.from_sorted_rows(np.vstack(class_rows), counts, join_targets(targets))


def count_strata(classes: Sequence[TestRows]) -> int:
    """Return the number of `classes` in each task. They are ordered by task and label."""
    return classes[-1].label + 1


def join_targets(task_targets: list[Array]) -> Array | None:
    """Return the `targets` of a `Sample` with one variant, or None if `task_targets` is empty."""
    return np.concatenate(task_targets)[None] if task_targets else None


def add_noise(rows: Array, noise_std: float, rng: np.random.Generator) -> Array:
    return rows + noise_std * rng.standard_normal(rows.shape) if noise_std else rows


def evaluate_fits(
    classes: Sequence[TestRows], fits: Fits | ClassFits, thresholds: Array | float = 0.0
) -> ScoreStatistics:
    """Return the score means, score stds and errors of the classifiers `fits` on `classes`.

    They are exact expectations over the Gaussian noise added to the test rows. A classifier
    predicts +1 if its score exceeds its entry of `thresholds` [pair, variant, task]. A pair is one
    setting of the hyperparameters (lambda, gamma), and a variant is one value of the task
    similarity beta.
    """
    if isinstance(fits, ClassFits):
        return _evaluate_class_fits(classes, fits, thresholds)
    decision_intercepts = fits.intercepts - thresholds
    statistics = ScoreStatistics(*np.empty((3, *fits.intercepts.shape, count_strata(classes))))
    for test_class in classes:
        rows = test_class.rows[test_class.selection]
        # Sums over rows are computed as `@ ones`, which is several times faster than `sum`.
        ones, sign = np.ones(len(rows)), LABELS[test_class.label]
        score_noise_stds = (
            test_class.noise_std * np.sqrt(np.maximum(fits.compute_weight_products(), 0))
            if test_class.noise_std
            else None
        )
        for pair_slice, scores in fits.iter_projections(test_class.task, rows):
            cell = (pair_slice, slice(None), test_class.task, test_class.label)
            mean_projection = scores @ ones / len(rows)
            scores += decision_intercepts[cell[:3]][..., None]
            score_noise_std = 0.0 if score_noise_stds is None else score_noise_stds[cell[:3]]
            if test_class.targets is not None:
                residuals = scores - test_class.targets[test_class.selection]
                statistics.error[cell] = np.vecdot(residuals, residuals) / len(rows)
            elif score_noise_stds is None:
                # A score equal to the threshold counts as half an error.
                statistics.error[cell] = (1 - sign * (np.sign(scores) @ ones) / len(rows)) / 2
            else:
                error_probabilities = ndtr(
                    -sign * scores / np.maximum(score_noise_std, 1e-200)[..., None]
                )
                statistics.error[cell] = error_probabilities @ ones / len(rows)
            statistics.mean[cell] = mean_projection + fits.intercepts[cell[:3]]
            scores -= (mean_projection + decision_intercepts[cell[:3]])[..., None]
            statistics.std[cell] = np.sqrt(
                np.vecdot(scores, scores) / len(rows) + score_noise_std**2
            )
    return statistics


def _evaluate_class_fits(
    classes: Sequence[TestRows], fits: ClassFits, thresholds: Array | float
) -> ScoreStatistics:
    """Return `evaluate_fits` for more than two classes.

    The errors are for one draw of each test row's noise, as their expectation would take an
    integral for each row. The noise is drawn in the space of the scores, which is much smaller.
    """
    decision_intercepts = fits.intercepts - thresholds
    statistics = ScoreStatistics(*np.empty((3, *fits.intercepts.shape)))
    noise_roots = _compute_gram_roots(fits) if any(rows.noise_std for rows in classes) else None
    for test_class in classes:
        task, label, noise_std = test_class.task, test_class.label, test_class.noise_std
        if noise_std:
            rng = make_rng(StreamPurpose.INTEGRATION, test_class.seed, task, label)
            noise = noise_std * rng.standard_normal((fits.class_count, len(test_class.rows)))
            noise = noise[:, test_class.selection]
        for pair_slice, scores in fits.iter_projections(
            task, test_class.rows[test_class.selection]
        ):
            cell = (pair_slice, slice(None), task, label)
            statistics.mean[cell] = scores[..., label, :].mean(axis=-1) + fits.intercepts[cell]
            variance = scores[..., label, :].var(axis=-1)
            if noise_roots is not None and noise_std:
                scores += noise_roots[cell[:3]] @ noise
                variance += noise_std**2 * np.square(noise_roots[cell]).sum(axis=-1)
            statistics.std[cell] = np.sqrt(variance)
            scores += decision_intercepts[cell[:3]][..., None]
            statistics.error[cell] = compute_error_rate(scores, label)
    return statistics


def _compute_gram_roots(fits: ClassFits) -> Array:
    """Return the symmetric root of each classifier's W W', [pair, variant, task, class, class]."""
    identity = Isotropic(np.ones((fits.intercepts.shape[-2], 1)))
    gram = fits.compute_score_covariances(identity)[..., 0, :, :]
    eigenvalues, basis = np.linalg.eigh(np.nan_to_num(gram))  # NaN weights still give NaN scores
    return basis * np.sqrt(np.maximum(eigenvalues, 0))[..., None, :] @ basis.mT
