"""The search, which runs the steps of tuning in order.

k is the number of tasks, and q the dimension of the coordinates of `scatter.Scatter`.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mtlsim.core.arrays import Array
from mtlsim.core.errors import NumericalError
from mtlsim.problem import DEFAULT_LABEL_GAP, LABELS, Hyperparameters, Sample
from mtlsim.tuning.calibration import fit_calibration_curves
from mtlsim.tuning.grid import (
    build_candidates,
    compute_penalty_log_prior,
    compute_sharing_log_prior,
    prune_candidates,
)
from mtlsim.tuning.groups import FOLD_COUNT, SampleGroups
from mtlsim.tuning.hierarchical_prior import (
    compute_hierarchical_priors,
    compute_leverage_similarities,
)
from mtlsim.tuning.label_signs import estimate_label_signs
from mtlsim.tuning.leave_one_out import LeaveOneOut
from mtlsim.tuning.out_of_fold import OutOfFoldMargins, estimate_overall_gain
from mtlsim.tuning.progress import ProgressCallback, ignore_progress
from mtlsim.tuning.results import TaskResult, TuningPath
from mtlsim.tuning.scatter import Scatter, decompose_sample
from mtlsim.tuning.selection import FixedParameters, Selection, select_per_fold
from mtlsim.tuning.signal_noise import SignalNoiseEstimate, SignalNoiseEstimator
from mtlsim.tuning.stacking import RELATION_ODDS
from mtlsim.tuning.threshold_shift import compute_shift_log_likelihood, estimate_threshold_shifts
from mtlsim.tuning.threshold_shrinkage import ThresholdShrinkage


class _TaskFit(NamedTuple):
    """One task's selected classifier, scaled so that its scores have unit within-class variance."""

    selection: Selection
    out_of_fold: OutOfFoldMargins
    weights: Array  # the classifier's weight vector, in the reduced basis of `Scatter`
    label_gaps: Array  # [task], the difference between each task's two training labels
    anchor: float

    def shift_threshold(self, shift: float) -> _TaskFit:
        return self._replace(
            selection=replace(self.selection, threshold=self.selection.threshold + shift),
            out_of_fold=self.out_of_fold.shift_threshold(shift),
        )


def search_hyperparameters(
    sample: Sample, groups: SampleGroups, fixed: FixedParameters, progress: ProgressCallback
) -> tuple[list[TaskResult], Array, tuple[float, float]]:
    """Tune every parameter that is not `fixed`, for each task of `sample`.

    Return the tasks' results, their label signs (-1 for reversed labels), and the mean reduction in
    error relative to training each task alone, paired with its standard error.
    """
    scatter, basis, class_means = decompose_sample(sample, balance_classes=not fixed.plain_labels)
    k = len(class_means)
    pairs = build_candidates(scatter, fixed.lam, fixed.gamma)
    baselines: list[OutOfFoldMargins] = []
    signs: Array = np.ones(k)
    if k == 1:
        fixed = replace(fixed, plain_labels=True)
    else:
        steps = progress(range(k), "Single-task baselines")
        single_task_fits = [_fit_single_task(scatter, groups, task) for task in steps]
        baselines = [margins for margins, _ in single_task_fits]
        penalties = np.array([penalty for _, penalty in single_task_fits])
        if fixed.lam is None and fixed.gamma is None:
            pairs = prune_candidates(scatter, pairs, penalties)
        if not fixed.plain_labels:
            signs = estimate_label_signs(scatter, groups, penalties)

    # Scores are relative to each task's mean row, so that a large offset in the features does not
    # cause cancellation.
    class_shares = scatter.class_weights / scatter.class_weights.sum(axis=1, keepdims=True)
    centres = np.vecmat(class_shares, class_means)
    mean_coordinates = (class_means - centres[0]) @ basis.T
    fits = _fit_tasks(scatter, groups, pairs, signs, mean_coordinates, fixed, progress)
    for task, fit in enumerate(fits):
        if not np.isfinite(fit.weights).all():
            raise NumericalError(
                f"The weights of task index {task} are not finite at lam="
                f"{pairs.lam[fit.selection.pair_index]:g} and gamma="
                f"{pairs.gamma[fit.selection.pair_index]:g}. Standardise the features."
            )

    margins = [fit.out_of_fold for fit in fits]
    slopes = None if fixed.plain_labels else np.array([fit.selection.slope for fit in fits])
    results = []
    for task, curve in enumerate(fit_calibration_curves(margins, slopes)):
        selection, out_of_fold, unit_weights, unit_gaps, anchor = fits[task]
        # Rescale the classifier so that the largest difference between a task's two labels is 2,
        # as for the labels +1 and -1.
        score_std = DEFAULT_LABEL_GAP / np.abs(unit_gaps).max()
        if fixed.plain_labels:
            label_gaps = np.full(k, DEFAULT_LABEL_GAP)
        else:
            label_gaps = DEFAULT_LABEL_GAP * (unit_gaps / np.abs(unit_gaps).max())
        mean_label = class_shares[task] @ LABELS * label_gaps[task] / 2
        weights = score_std * unit_weights @ basis
        threshold = 0.0 if fixed.zero_threshold else score_std * selection.threshold + mean_label
        error, error_std = out_of_fold.error_estimate
        gain, gain_std = out_of_fold.estimate_gain(baselines[task]) if baselines else (0.0, 0.0)
        results.append(
            TaskResult(
                weights=weights,
                intercept=mean_label - threshold - weights @ centres[task],
                lam=pairs.lam[selection.pair_index],
                gamma=pairs.gamma[selection.pair_index],
                label_gaps=label_gaps,
                threshold=threshold,
                path=TuningPath(pairs.lam, pairs.gamma, selection.errors, selection.posterior),
                predicted_error=error,
                predicted_error_std=error_std,
                predicted_gain=gain,
                predicted_gain_std=gain_std,
                out_of_fold=out_of_fold,
                score_std=score_std,
                calibration_curve=curve,
                anchor=anchor,
                baseline_out_of_fold=baselines[task] if baselines else None,
            )
        )
    ids = np.concatenate(groups.ids)[np.concatenate(groups.is_representative)]
    overall_gain = estimate_overall_gain(margins, baselines, ids) if baselines else (0.0, 0.0)
    return results, signs, overall_gain


def _fit_single_task(
    scatter: Scatter, groups: SampleGroups, task: int
) -> tuple[OutOfFoldMargins, float]:
    """Tune `task` without the other tasks, on the same folds. Return its margins and penalty."""
    task_scatter = scatter.select_task(task)
    task_groups = groups.select_task(task, scatter.counts[task])
    pairs = build_candidates(task_scatter, None, None)
    fixed = FixedParameters(plain_labels=True)
    (fit,) = _fit_tasks(task_scatter, task_groups, pairs, np.ones(1), None, fixed, ignore_progress)
    penalties = pairs.compute_single_task_penalty(1, task_scatter.p)
    return fit.out_of_fold, penalties[fit.selection.pair_index]


def _fit_tasks(
    scatter: Scatter,
    groups: SampleGroups,
    pairs: Hyperparameters,
    signs: Array,
    class_means: Array | None,
    fixed: FixedParameters,
    progress: ProgressCallback,
) -> list[_TaskFit]:
    """Select and train each task's classifier among the candidate (lambda, gamma) `pairs`.

    `signs` is -1 for a task with reversed labels. `class_means` [task, label, coordinate] are in
    the basis of `scatter`, and may be None if there is only one task.
    """
    k = len(signs)
    loo = LeaveOneOut(scatter, pairs, groups, signs, not fixed.plain_labels, progress)
    estimates = [None] * k if fixed.plain_labels else _estimate_signal_noise(groups, loo, progress)
    log_priors = _compute_log_priors(scatter, groups, pairs, loo, estimates, fixed, progress)
    shrinkage = None
    if k > 1 and not fixed.zero_threshold:
        shrinkage = ThresholdShrinkage(groups.counts, signs)

    fits, shift_log_likelihoods = [], []
    for task in progress(range(k), "Multi-task fits"):
        loo_scores = loo.compute_scores(task)
        selections = select_per_fold(loo_scores, log_priors[task], estimates[task], fixed)
        pair_indices = np.array([selection.pair_index for selection in selections])
        coefficients = np.array([selection.coefficients for selection in selections])
        weights, label_gaps = loo.train_classifiers(task, pair_indices, coefficients)
        if shrinkage is not None and class_means is not None:
            centre = np.average(class_means[task], axis=0, weights=scatter.class_weights[task])
            mean_scores = np.moveaxis(class_means @ weights.T - weights @ centre, -1, 0)
            mean_scores[:, task] = [selection.mean_scores for selection in selections]
            thresholds = shrinkage.compute_thresholds(task, mean_scores)
            selections = [
                replace(selection, threshold=threshold)
                for selection, threshold in zip(selections, thresholds, strict=True)
            ]
        # Fold 0 uses all samples, so its selection is the final one.
        anchor = loo.anchor_penalty.weights[pair_indices[0], task]
        out_of_fold = OutOfFoldMargins.from_selections(loo_scores, selections)
        fits.append(_TaskFit(selections[0], out_of_fold, weights[0], label_gaps[0], anchor))
        if not fixed.zero_threshold:
            shift_log_likelihoods.append(compute_shift_log_likelihood(loo_scores, selections[0]))
    if fixed.zero_threshold:
        return fits
    shifts = estimate_threshold_shifts(shift_log_likelihoods, signs)
    return [fit.shift_threshold(shift) for fit, shift in zip(fits, shifts, strict=True)]


def _estimate_signal_noise(
    groups: SampleGroups, loo: LeaveOneOut, progress: ProgressCallback
) -> list[SignalNoiseEstimate]:
    tasks = range(len(groups.counts))
    loo_scores = map(loo.compute_scores, progress(tasks, "Signal and noise"))
    estimator = SignalNoiseEstimator(loo_scores, has_groups=bool(groups.blocks))
    return [estimator.estimate_for_task(task, loo.direction_count) for task in tasks]


def _compute_log_priors(
    scatter: Scatter,
    groups: SampleGroups,
    pairs: Hyperparameters,
    loo: LeaveOneOut,
    estimates: Sequence[SignalNoiseEstimate | None],
    fixed: FixedParameters,
    progress: ProgressCallback,
) -> Array:
    """Return log priors [task, relation, fold, pair], conditioned on the other tasks' evidence.

    A relation is a hypothesis about the other tasks, such as unrelated, similar or opposed. `pairs`
    are the (lambda, gamma) candidates.
    """
    tasks = range(len(scatter.spectra))
    leverage_odds = [loo.compute_leverage_odds(task) for task in tasks]
    similarities = compute_leverage_similarities(leverage_odds, pairs)
    base_priors = np.array(
        [[compute_penalty_log_prior(scatter, pairs, task, leverage_odds[task])] for task in tasks]
    )
    if not fixed.plain_labels:
        base_priors = base_priors + np.log(RELATION_ODDS)[:, None]
        # Axis 1 has the hypotheses about the other tasks. Favour a large lambda under all but the
        # first, "unrelated". Favour a small lambda instead for a task whose rows have much higher
        # leverage than the others' (similarity below 1/2).
        sharing_prior = compute_sharing_log_prior(pairs, len(tasks))
        base_priors[:, 1:] += np.outer(2 * similarities - 1, sharing_prior)[:, None]
    priors = np.tile(base_priors[:, :, None], (FOLD_COUNT + 1, 1))
    if len(tasks) == 1:
        return priors

    # If rows are grouped, a fold's test samples may also be in other tasks. The evidence from those
    # tasks must exclude them, so it is computed for each fold instead of once.
    folds = slice(None if groups.blocks else 1)
    log_evidence = []
    for task in progress(tasks, "Hierarchical prior"):
        loo_scores = loo.compute_scores(task)
        loo_scores = replace(loo_scores, fold_masks=loo_scores.fold_masks[folds])
        estimate = estimates[task]
        estimate = None if estimate is None else estimate.select_folds(folds)
        selections = select_per_fold(loo_scores, priors[task, :, folds], estimate, fixed)
        log_evidence.append([selection.log_evidence for selection in selections])
    fold_priors = [
        compute_hierarchical_priors(base_priors, fold_evidence, similarities)
        for fold_evidence in np.swapaxes(log_evidence, 0, 1)
    ]
    return np.broadcast_to(np.stack(fold_priors, axis=2), priors.shape)
