"""Thresholds from the training samples alone: the midpoint of the mean leave-one-out scores.

The weights fit the noise in each class mean, and more so in a smaller class, so the midpoint of the
training scores is biased. Take a sample with label y and leverage h in a class of size n.
Removing it from its class's mean and scatter, while holding the coefficients `a` of `solver` fixed,
changes its score f to

    f - (y - f) h / (1 - 1 / n - h)

A full refit would also move the mean label and rescale the weights, and so would give a threshold
for a different classifier from the trained one. The ratio h / (1 - 1 / n - h) is called the odds.

With more classes, a score's threshold is the unweighted mean over the classes of its mean
leave-one-out value. With label noise the classes are the observed ones that are not empty.
"""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mtlsim.core.arrays import Array
from mtlsim.core.errors import InputError
from mtlsim.lssvm.centred_sample import centre_sample
from mtlsim.lssvm.class_solver import ClassSolver
from mtlsim.lssvm.leverages import Leverages
from mtlsim.lssvm.linear_systems import RESIDUAL_TOLERANCE
from mtlsim.lssvm.solver import Solver
from mtlsim.lssvm.spectral import SpectralScatters
from mtlsim.lssvm.tridiagonal import TridiagonalScatters
from mtlsim.problem import DEFAULT_LABEL_GAP, LABELS, Hyperparameters, Sample
from mtlsim.problem.class_fits import ClassFits
from mtlsim.problem.fits import Fits
from mtlsim.problem.hyperparameters import TaskScales

# A leave-one-out score divides the training residual, whose rounding error is about 1e-15, by
# 1 - 1 / class size - leverage. At or below this denominator, the training score is used instead.
MIN_LOO_DENOMINATOR = 1e-12
# The largest error that the conjugate gradient solver may cause in a threshold, for labels of +-1.
_MAX_ITERATION_ERROR = 1e-6


class _OddsMoments(NamedTuple):
    """Class statistics of the leverage odds h / (1 - 1 / n - h), per (lambda, gamma) pair.

    h is a sample's leverage, and n is the size of its class. Leaving the sample out lowers its
    score by the odds times its training residual.
    """

    means: Array  # [pair, task, label]
    # Each centred sample times its leverage odds h / (1 - 1 / class size - h), for leverage h,
    # averaged per class and summed over the classes, [(lambda, gamma) pair, task, feature].
    weighted_samples: Array
    min_denominator: Array  # [pair]


class LeaveOneOutThresholds:
    """Decision thresholds at the midpoint of the two classes' mean leave-one-out scores.

    `sample` is factorised once for any (lambda, gamma) pairs. `solver` must be prepared from the
    same `sample`, with centred labels, and `scales` must be those of the pairs.
    """

    def __init__(
        self, sample: Sample, solver: Solver | ClassSolver, scales: TaskScales | None = None
    ) -> None:
        self._solver, self._scales, samples = solver, scales, [sample]
        if sample.observed_labels is not None:
            # An observed class mixes true classes, so its centred rows differ between variants.
            samples = list(map(sample.group_by_observed_labels, range(len(sample.shifts))))
        self._factorisations = [_Factorisation(part, scales) for part in samples]

    def compute_thresholds(self, fits: Fits | ClassFits, pairs: Hyperparameters) -> Array:
        """Return the leave-one-out decision threshold of each classifier in `fits`.

        `fits` must be the solver's result at `pairs`. The result is shaped like `fits.intercepts`.
        """
        if pairs.scales is not self._scales:
            raise InputError(
                f"pairs.scales is {pairs.scales}, but the leverages were prepared for "
                f"{self._scales}. Pass pairs.scales to LeaveOneOutThresholds."
            )
        moments = [part.compute_odds_moments(pairs) for part in self._factorisations]
        min_denominator = np.stack([odds.min_denominator for odds in moments]).min(axis=0)
        weights = self._refine_weights(fits.weights, pairs, min_denominator)
        for index in np.flatnonzero(min_denominator <= MIN_LOO_DENOMINATOR).tolist():
            warnings.warn(
                f"lssvm's threshold at lambda = {pairs.lam[index]:g}, gamma = "
                f"{pairs.gamma[index]:g} uses training scores where leave-one-out scores are lost "
                f"in rounding (denominator {min_denominator[index]:.2g}, minimum "
                f"{MIN_LOO_DENOMINATOR:g}). Lower gamma, raise lambda, or standardise the "
                "features.",
                stacklevel=1,
            )
        parts = zip(self._factorisations, np.split(weights, len(moments), 1), moments, strict=True)
        return np.concatenate([part.compute_thresholds(w, odds) for part, w, odds in parts], axis=1)

    def _refine_weights(
        self, weights: Array, pairs: Hyperparameters, min_denominator: Array
    ) -> Array:
        """Return `weights`, recomputed by LU at the `pairs` where they are too inaccurate.

        The conjugate gradient solver leaves an error of at most RESIDUAL_TOLERANCE sqrt(1 + lambda)
        in the scores. A threshold divides that error by the leave-one-out denominator, whose
        minimum for each (lambda, gamma) pair is `min_denominator`. The task-specific weights absorb
        part of the error, which limits this amplification to 1 + lambda.
        """
        scatters, factor = self._solver.scatters, 1 + pairs.compute_max_lambdas()
        errors = RESIDUAL_TOLERANCE * np.sqrt(factor) / np.maximum(min_denominator, 1 / factor)
        indices = np.flatnonzero(errors > _MAX_ITERATION_ERROR)
        if len(indices) and isinstance(scatters, SpectralScatters | TridiagonalScatters):
            lu_solver = replace(
                self._solver, scatters=replace(scatters, use_conjugate_gradient=False)
            )
            weights = weights.copy()
            weights[indices] = lu_solver.solve(pairs[indices]).weights
        return weights


class _Factorisation:
    """The class means and leverages of a `sample` whose classes are its labels."""

    def __init__(self, sample: Sample, scales: TaskScales | None) -> None:
        self._centred = centre_sample(sample)
        p = sample.rows.shape[-1]
        self._leverages = Leverages(self._centred.blocks, sample.counts, p, scales)

    def compute_thresholds(self, weights: Array, odds: _OddsMoments) -> Array:
        """Return the thresholds of `weights` [pair, variant, task, (class,) feature]."""
        counts = self._centred.counts
        if counts.shape[1] > 2:
            return self._compute_class_thresholds(weights, odds)
        if not counts.all():
            return self._compute_class_thresholds(weights[..., None, :], odds)[..., 0]
        means = self._centred.class_means
        score_gap = np.vecdot(weights, means[..., 0, :] - means[..., 1, :])
        # `class_factors` holds the labels +1 and -1 minus their task's mean label, halved.
        # Multiplied by DEFAULT_LABEL_GAP, it gives each class's centred label. Multiplied by
        # `score_gap` (the difference of the two classes' mean training scores), it gives each
        # class's mean score.
        class_factors = LABELS * counts[:, ::-1] / counts.sum(axis=1, keepdims=True)
        optimism = (DEFAULT_LABEL_GAP - score_gap) * np.vecdot(odds.means, class_factors)[:, None]
        optimism -= np.vecdot(weights, odds.weighted_samples[:, None])
        return (score_gap * class_factors.sum(axis=1) - optimism) / 2

    def _compute_class_thresholds(self, weights: Array, odds: _OddsMoments) -> Array:
        """Return the thresholds of `weights` [pair, variant, task, score, feature]."""
        counts, means = self._centred.counts, self._centred.class_means
        shares, is_present = counts / counts.sum(axis=1, keepdims=True), counts > 0
        # The centred targets and the mean training scores, [..., task, score, label].
        targets = 2 * (np.eye(counts.shape[1]) - shares[..., None])[:, : weights.shape[-2]]
        scores = weights @ (means - np.vecmat(shares, means)[..., None, :]).mT
        held_out = scores - (targets - scores) * odds.means[:, None, :, None]
        totals = np.vecdot(held_out, is_present[:, None])
        totals += np.vecdot(weights, odds.weighted_samples[:, None, :, None])
        return totals / is_present.sum(axis=1, keepdims=True)

    def compute_odds_moments(self, pairs: Hyperparameters) -> _OddsMoments:
        blocks, counts, basis = self._centred.blocks, self._centred.counts, self._centred.basis
        means, min_denominator = np.zeros((len(pairs), *counts.shape)), np.ones(len(pairs))
        weighted = np.zeros((len(pairs), len(counts), blocks[0].shape[1]))
        starts = np.cumsum(counts, axis=1) - counts
        for indices, task, leverage, denominator in self._leverages.iter_batches(pairs):
            class_sizes, labels = (
                np.repeat(counts[task], counts[task]),
                np.flatnonzero(counts[task]),
            )
            denominator = np.where(class_sizes > 1, denominator, np.inf)
            min_denominator[indices] = np.minimum(min_denominator[indices], denominator.min(axis=1))
            odds = leverage / np.where(
                denominator > MIN_LOO_DENOMINATOR, denominator * class_sizes, np.inf
            )
            means[indices[:, None], task, labels] = np.add.reduceat(odds, starts[task, labels], 1)
            weighted[indices, task] = odds @ blocks[task]
        # A class with one sample has no leave-one-out score. Assume that it has the covariance of
        # the larger classes, and give it the average of their mean odds.
        larger_count = np.maximum((counts > 1).sum(axis=1, keepdims=True), 1)
        means = np.where(counts > 1, means, means.sum(axis=-1, keepdims=True) / larger_count)
        return _OddsMoments(means, weighted if basis is None else weighted @ basis, min_denominator)
