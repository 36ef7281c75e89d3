"""Closed-form leave-one-out scores of every training sample, for all candidate pairs.

Let d_i be the difference of task i's class means, U have the columns e_i kron d_i, and G be the
inverse of the penalty matrix plus the within-class scatter. For label gaps dy, the weights are

    w = G U a,     dy = (U' G U + diag_i(1 / n_i1 + 1 / n_i2)) a

Column i of G U is task i's direction, and a_i is its coefficient. Let row s have the deviation e
from the mean of its class, which has n rows and the label y. Removing the row subtracts c e e' from
the scatter, where c = n / (n - 1), and y e / (n - 1) from d_i. With the coefficients held fixed,

    w_(-s) . e = (e' G U a - y h a_i / (n - 1)) / (1 - c h),     h = e' G e

h is the row's leverage. Its leave-one-out score is this value plus the training score of its class
mean. An ordinary refit would also move the mean label and shrink the weights, strongly for a rare
class, which would bias the threshold. G is never formed. Let W_i be task i's scatter, alpha the
task penalty and a0 the shared penalty. With F_i = alpha (W_i + alpha I)^-1 and
M = a0 I + sum_i W_i F_i, the blocks of G are

    G_il = F_i M^-1 F_l + [i = l] F_i / alpha

The two terms are called its shared and its task-specific part.

A group of rows E, in one task or in several, is left out together. Let H = E G E', let m rows of E
be in a given row's class, and let C = I + [same class] / (n - m). Then

    E w_(-E) = (I - H C)^-1 (E G U a - H (y a_i / (n - m)))

Row weights multiply c and C, and a class's total weight replaces n_i1 or n_i2 in dy.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.errors import NumericalError
from mtlsim.core.linalg import add_to_diagonal, multiply_flattened
from mtlsim.problem import DEFAULT_LABEL_GAP, LABELS, Hyperparameters
from mtlsim.tuning.anchors import AnchorPenalty
from mtlsim.tuning.groups import Mask, SampleGroups
from mtlsim.tuning.pooled_inverse import PooledInverse, invert_pooled_scatter
from mtlsim.tuning.progress import ProgressCallback, ignore_progress
from mtlsim.tuning.scatter import Scatter

# A leave-one-out score is divided by about 1 - leverage. Below this value, that denominator is
# mostly rounding error.
_MIN_DENOMINATOR = 1e-13
_RELATIVE_ROUNDING_ERROR = 1e-10
# Limits the distance between class means, in standard deviations, so that it stays finite.
MAX_SEPARATION = 1e4
# Up to this many tasks, each task's contribution to a classifier has its own coefficient. The cost
# grows as the fourth power of the task count, so above it the other tasks share one coefficient.
_MAX_SEPARATE_DIRECTIONS = 10
_FLOATS_PER_BATCH = 2**19  # limits (lambda, gamma) pairs per batch * rows * features
_MAX_CACHED_SCORES = 2**20


@dataclass(frozen=True)
class LooScores:
    """One task's leave-one-out scores along each direction, at each (lambda, gamma) pair.

    A direction is the weight vector that one task's difference of class means contributes, and a
    classifier is a linear combination of directions. Direction 0 is that of the task itself, and
    the others are those of the other (source) tasks.
    """

    # [(lambda, gamma) pair, sample, direction], the leave-one-out scores minus the score of the
    # task's mean row. The samples of class +1 come first.
    scores: Array
    counts: IntegerArray  # [label], the numbers of samples
    fold_masks: Mask  # [fold, sample], true for each fold's training samples
    centre_scores: Array  # [pair, direction], the training score of the task's mean row
    rounding_error: Array  # [pair, direction], the standard deviation that rounding can cause
    default_coefficients: Array  # [pair, direction], for the labels +1 and -1 times the label signs
    sign_constraint: Array  # [pair, direction], a coefficient's required sign, or 0 for either
    optimism: Array  # [pair], direction 0's difference of class means: training minus leave-one-out

    @property
    def class_slices(self) -> tuple[slice, slice]:
        return slice(self.counts[0]), slice(self.counts[0], None)

    def compute_stds(self, mean_differences: Array, variances: Array) -> Array:
        """Return the square roots of the score `variances`, with a positive lower bound.

        The bound covers rounding error and limits the class `mean_differences` to `MAX_SEPARATION`
        standard deviations. Both arguments are [..., (lambda, gamma) pair, direction], and may omit
        trailing directions.
        """
        rounding_error = self.rounding_error[:, : mean_differences.shape[-1]]
        min_stds = np.maximum(rounding_error, np.abs(mean_differences) / MAX_SEPARATION)
        stds = np.maximum(np.sqrt(variances.clip(min=0)), min_stds)
        return np.where(stds == 0, 1, stds)


class LeaveOneOut:
    """Closed-form leave-one-out for all tasks and all candidate (lambda, gamma) `pairs`.

    The linear solves are done once. Scores need much memory, so they are computed on request.
    `signs` [task] is -1 for a task whose labels are reversed. Each task contributes one direction
    (weight vector) to a classifier, but with more than `_MAX_SEPARATE_DIRECTIONS` tasks, the other
    tasks' directions are combined into one. If `use_anchors` is true, the directions include the
    anchor penalty, but `LooScores.default_coefficients` are computed without it.
    """

    def __init__(
        self,
        scatter: Scatter,
        pairs: Hyperparameters,
        groups: SampleGroups,
        signs: Array,
        use_anchors: bool = False,
        progress: ProgressCallback = ignore_progress,
    ) -> None:
        differences = scatter.mean_differences
        task_count, q = differences.shape
        self._scatter, self._pairs, self._groups, self._signs = scatter, pairs, groups, signs
        self.direction_count = task_count if task_count <= _MAX_SEPARATE_DIRECTIONS else 2
        # Disable the anchor penalty if any rows are left out as a group: that would move the mean
        # rows of several tasks, which the penalty's leave-one-out formula does not cover.
        self.anchor_penalty = AnchorPenalty(scatter, pairs, use_anchors and not groups.blocks)
        self._alpha = pairs.compute_task_penalty(scatter.p)
        self._inverse_counts = (1 / scatter.class_weights).sum(axis=1)  # 1 / n_i1 + 1 / n_i2
        self._shrunk_differences = scatter.apply_shrinkage(self._alpha, differences)  # F_l d_l
        # [(lambda, gamma) pair, task], d' (W + alpha I)^-1 d, for a task's difference of class
        # means d, its scatter matrix W and the ridge penalty alpha.
        self._specific_gram = (
            np.vecdot(self._shrunk_differences, differences) / self._alpha[:, None]
        )
        self._shared_parts = np.empty((len(pairs), task_count, q))  # M^-1 F_l d_l
        self._default_coefficients = np.empty((len(pairs), task_count))
        self._leverages = [np.empty((len(pairs), len(rows))) for rows in scatter.rows]
        self._group_scores: list[list[Array]] = [[] for _ in range(task_count)]  # [task][pair]
        self._cached_scores: dict[int, LooScores] = {}

        squared_rows = [rows**2 for rows in scatter.rows]
        shared_penalties = pairs.compute_shared_penalty(task_count, scatter.p)
        batch_size = max(1, _FLOATS_PER_BATCH // (q * scatter.counts.sum()))
        for start in progress(range(0, len(pairs), batch_size), "Candidates"):
            batch = slice(start, start + batch_size)
            inverse = invert_pooled_scatter(scatter, self._alpha[batch], shared_penalties[batch])
            self._solve_batch(batch, inverse, squared_rows)
            if groups.blocks:
                for offset in range(len(inverse.diagonal)):
                    self._append_group_scores(start + offset, inverse.select_pair(offset))
        gram_diagonal = (
            np.vecdot(self._shared_parts, self._shrunk_differences) + self._specific_gram
        )
        self._direction_norms = np.sqrt(np.abs(gram_diagonal))

    def compute_scores(self, task: int) -> LooScores:
        """Return the scores of `task`, which are cached if those of all tasks are small enough."""
        if task in self._cached_scores:
            return self._cached_scores[task]
        scores = self._build_scores(task)
        if (
            len(self._pairs) * self.direction_count * self._groups.counts.sum()
            <= _MAX_CACHED_SCORES
        ):
            self._cached_scores[task] = scores
        return scores

    def _build_scores(self, task: int) -> LooScores:
        scatter, groups = self._scatter, self._groups
        spectrum, counts = scatter.spectra[task], scatter.counts[task]
        alpha, mixing = self._alpha[:, None, None], self._build_mixing_matrices(task, slice(None))
        directions = mixing @ self._shared_parts
        directions[:, 0] += scatter.mean_differences[task] / alpha[:, 0]
        rho, shared, specific = self.anchor_penalty.compute_correction(
            task, slice(None), directions
        )
        directions -= rho[..., None] * (shared + specific)[:, None]
        train_differences = np.matvec(directions, self._shrunk_differences[:, task])  # d' G U
        directions = spectrum.to_eigenbasis(directions) * (alpha / (spectrum.eigenvalues + alpha))
        rows = groups.is_representative[task]
        # e' G U, with the samples on the last axis, where NumPy's loops are fast.
        scores = multiply_flattened(directions, scatter.rows[task][rows].T)

        n, y = np.repeat(counts, counts)[rows], np.repeat(LABELS, counts)[rows]
        mean_updates = self._leverages[task].compress(rows, axis=1) / (n - 1)
        scores[:, 0] -= y * mean_updates
        scores += rho[..., None] / 2 * mean_updates[:, None]
        scores /= self.compute_denominators(task)[:, None]
        if groups.blocks:
            scores.mT[:, groups.is_grouped[task][rows]] = self._group_scores[task]
        class_weights = scatter.class_weights[task]
        class_shares = np.repeat(class_weights, counts)[rows] / class_weights.sum()
        scores += train_differences[..., None] * (y * (1 - class_shares))

        # If another task shares samples with this one, its weight vector depends on this task's
        # data. On noise, leave-one-out then often favours giving that vector the opposite sign to
        # the one that the training scores favour. That does not generalise, so forbid that sign.
        sample_counts = groups.counts[task]
        loo_differences = scores @ (y / np.repeat(sample_counts, sample_counts))
        sign_constraint = np.zeros_like(train_differences)
        if groups.is_grouped[task].any():
            is_reversed = loo_differences * train_differences < 0
            sign_constraint[:, 1:] = np.where(is_reversed, np.sign(train_differences), 0)[:, 1:]
        optimism = train_differences[:, 0] - loo_differences[:, 0]

        label_gaps = train_differences.copy()
        label_gaps[:, 0] += self._inverse_counts[task]
        norms = self._direction_norms
        rounding = _RELATIVE_ROUNDING_ERROR * np.matvec(np.abs(mixing), norms) * norms[:, [task]]
        # Project the per-task coefficients for the labels +1 and -1 onto the rows of `mixing`. No
        # linear solve is needed: those rows are orthogonal, as each task occurs in only one.
        default = np.matvec(mixing, self._signs[task] * self._default_coefficients)
        return LooScores(
            scores=scores.mT,
            counts=sample_counts,
            fold_masks=groups.fold_masks[task],
            centre_scores=class_weights @ LABELS / class_weights.sum() * label_gaps / 2,
            rounding_error=rounding,
            default_coefficients=default / np.vecdot(mixing, mixing),
            sign_constraint=sign_constraint,
            optimism=optimism,
        )

    def compute_leverage_odds(self, task: int) -> Array:
        """Return x / (1 - x) per (lambda, gamma) pair, for the mean leverage x of `task`.

        Each sample's leverage is scaled as in `compute_denominators`.
        """
        return 1 / self.compute_denominators(task).mean(axis=1) - 1

    def compute_denominators(self, task: int) -> Array:
        """Return the leave-one-out denominators 1 - c h of `task`, [(lambda, gamma) pair, sample].

        h is the sample's leverage, and c is its row weight times n / (n - 1) for a class of n rows.
        Raise NumericalError if rounding error dominates a denominator.
        """
        counts, rows = self._scatter.counts[task], self._groups.is_representative[task]
        c = np.repeat(self._scatter.class_weights[task] / (counts - 1), counts)
        denominators = 1 - c[rows] * self._leverages[task].compress(rows, axis=1)
        is_accurate = (denominators > _MIN_DENOMINATOR).all(axis=1)
        if not is_accurate.all():
            index = is_accurate.argmin()
            raise NumericalError(
                f"At lam={self._pairs.lam[index]:g} and gamma={self._pairs.gamma[index]:g}, the "
                "regularisation is too weak for the scale of the features to estimate the error. "
                "Lower gamma, raise lam, or standardise the features."
            )
        return denominators

    def train_classifiers(
        self, task: int, pair_indices: IntegerArray, coefficients: Array
    ) -> tuple[Array, Array]:
        """Return weights [classifier, coordinate] and label gaps [classifier, task] for `task`.

        Each classifier has a (lambda, gamma) pair from `pair_indices`, and a row of `coefficients`
        that combines the tasks' directions (weight vectors). A label gap is the difference between
        a task's two training labels.
        """
        a = np.vecmat(coefficients, self._build_mixing_matrices(task, pair_indices))
        shared_weights = np.vecmat(a, self._shared_parts[pair_indices])
        alpha, difference = self._alpha[pair_indices], self._scatter.mean_differences[task]
        unshrunk = shared_weights + np.outer(a[:, task] / alpha, difference)  # F_i^-1 w_i
        rho, shared, specific = self.anchor_penalty.compute_correction(
            task, pair_indices, unshrunk[:, None]
        )
        unshrunk -= rho * (shared + specific)
        label_gaps = np.matvec(
            self._shrunk_differences[pair_indices], shared_weights - rho * shared
        )
        label_gaps += a * (self._specific_gram[pair_indices] + self._inverse_counts)
        label_gaps[:, task] -= np.vecdot(
            self._shrunk_differences[pair_indices, task], rho * specific
        )
        weights = self._scatter.spectra[task].apply_shrinkage(alpha, unshrunk[:, None])[:, 0]
        return weights, label_gaps

    def _solve_batch(self, batch: slice, inverse: PooledInverse, squared_rows: list[Array]) -> None:
        """Store the solutions and row leverages for a `batch` of (lambda, gamma) pairs.

        The solutions are the shared part of each task's direction (weight vector), and the
        directions' coefficients for the labels +1 and -1. `inverse` inverts the pooled scatter.
        """
        scatter, alpha = self._scatter, self._alpha[batch, None]
        shrunk_differences = self._shrunk_differences[batch]
        self._shared_parts[batch] = inverse.apply(shrunk_differences)
        shared_parts = self._shared_parts[batch]
        diagonal = self._specific_gram[batch] + self._inverse_counts
        system = add_to_diagonal(shared_parts @ shrunk_differences.mT, diagonal)
        a = np.linalg.solve(system, DEFAULT_LABEL_GAP * self._signs)
        self._default_coefficients[batch] = a
        unshrunk = a[:, None] @ shared_parts + (a / alpha)[..., None] * scatter.mean_differences
        self.anchor_penalty.prepare_batch(batch, inverse, unshrunk, shrunk_differences)
        for task, spectrum in enumerate(scatter.spectra):
            shrinkage, squares = alpha / (spectrum.eigenvalues + alpha), squared_rows[task]
            shared = inverse.compute_quadratic_forms(
                spectrum, scatter.rows[task], squares, shrinkage
            )
            self._leverages[task][batch] = shared + shrinkage @ squares.T / alpha

    def _build_mixing_matrices(self, task: int, pair_indices: slice | IntegerArray) -> Array:
        """Return matrices [pair, direction, task] that mix all tasks' weight vectors for `task`.

        Row 0 selects `task`. The other rows each select one other task, or one row combines them
        all if there are many. `pair_indices` select (lambda, gamma) pairs.
        """
        default = self._signs[task] * self._default_coefficients[pair_indices]
        task_count = len(self._signs)
        if self.direction_count == task_count:
            signed_rows = np.roll(np.diag(self._signs[task] * self._signs), -task, axis=0)
            return np.broadcast_to(signed_rows, (len(default), task_count, task_count))
        is_target = np.arange(task_count) == task
        sources = np.where(is_target, 0, default)
        sources /= np.abs(sources).max(axis=1, keepdims=True)
        return np.stack([np.broadcast_to(is_target, sources.shape), sources], axis=1)

    @cached_property
    def _grouped_deviations(self) -> list[Array]:
        """The grouped rows minus their class means, as [group, row, coordinate] for each block."""
        parts = zip(self._scatter.spectra, self._scatter.rows, self._groups.is_grouped, strict=True)
        deviations = np.vstack(
            [spectrum.from_eigenbasis(rows[mask]) for spectrum, rows, mask in parts]
        )
        return [deviations[block] for block in self._groups.blocks]

    def _append_group_scores(self, pair_index: int, inverse: PooledInverse) -> None:
        """Store leave-group-out scores at the (lambda, gamma) pair `pair_index`.

        Each group of several rows is left out together, and its representative row in each task is
        scored. `inverse` is that of the pooled scatter matrix at this pair.
        """
        scatter, groups, alpha = self._scatter, self._groups, self._alpha[pair_index]
        # f has the rows e of `_grouped_deviations` times alpha (W + alpha I)^-1, for the scatter
        # matrix W of each row's task.
        shrunk_deviations = [
            spectrum.from_eigenbasis(rows[is_grouped] * (alpha / (spectrum.eigenvalues + alpha)))
            for spectrum, rows, is_grouped in zip(
                scatter.spectra, scatter.rows, groups.is_grouped, strict=True
            )
        ]
        f, row_tasks = np.vstack(shrunk_deviations), groups.class_indices // 2
        scores = f @ self._shared_parts[pair_index].T
        specific_scores = np.vecdot(f, scatter.mean_differences[row_tasks]) / alpha
        scores[np.arange(len(f)), row_tasks] += specific_scores
        for block, e in zip(groups.blocks, self._grouped_deviations, strict=True):
            tasks, classes = row_tasks[block], groups.class_indices[block]
            is_same_task = tasks[:, :, None] == tasks[:, None]
            is_same_class = classes[:, :, None] == classes[:, None]
            remaining = scatter.counts.ravel()[classes] - is_same_class.sum(axis=-1)  # n - m
            shrunk = f[block]
            H = inverse.compute_grams(shrunk) + is_same_task * (shrunk @ e.mT) / alpha
            row_weights = (scatter.class_weights / scatter.counts).ravel()[classes]
            C = add_to_diagonal(is_same_class / remaining[..., None], 1.0) * row_weights[..., None]
            system = add_to_diagonal(-H @ C, 1.0)
            task_indicators = np.eye(len(scatter.spectra))[tasks]
            mean_updates = task_indicators * (LABELS[classes % 2] / remaining)[..., None]
            scores[block] = np.linalg.solve(system, scores[block] - H @ mean_updates)
        for task, is_grouped in enumerate(groups.is_grouped):
            task_scores = scores[row_tasks == task][groups.is_representative[task][is_grouped]]
            (mixing,) = self._build_mixing_matrices(task, slice(pair_index, pair_index + 1))
            self._group_scores[task].append(task_scores @ mixing.T)


def compute_task_alignments(scatter: Scatter, pair: Hyperparameters) -> Array:
    """Return inner products [task, task] of the tasks' differences of class means.

    The metric is the regularised inverse of the pooled scatter matrix, at one (lambda, gamma)
    `pair`. A negative entry suggests that one of the two tasks has its labels reversed.
    """
    alpha = pair.compute_task_penalty(scatter.p)
    shared_penalty = pair.compute_shared_penalty(len(scatter.spectra), scatter.p)
    (shrunk_differences,) = scatter.apply_shrinkage(alpha, scatter.mean_differences)
    inverse = invert_pooled_scatter(scatter, alpha, shared_penalty).select_pair(0)
    return inverse.apply(shrunk_differences) @ shrunk_differences.T
