"""The choice of the algorithm that trains the LS-SVM on a sample.

A sample has k tasks and spans q dimensions. The first algorithm whose conditions hold is used:

1. `cholesky` factorises the equations of each (lambda, gamma) pair. It needs few pairs: at most
   `_MAX_CHOLESKY_PAIRS` for its k. Every lambda must be at most 1e6, and so must the trace of each
   scatter matrix divided by the smallest penalty.
2. `tridiagonal` reduces two tasks' scatter matrices to tridiagonal form, and iterates. With their
   penalties, their condition numbers must be below 1e7. It iterates longer than `spectral` unless
   one task has at least 2 q samples and three times the other's. Otherwise there must be few pairs:
   at most 32 or q / 4, whichever is more.
3. `spectral` diagonalises each task's scatter matrix, and iterates on the shared weights.

Where an iteration does not converge, that pair is solved by LU factorisation. `implicit` is never
chosen here: a study selects it with `sampler: implicit`.
"""

from dataclasses import replace

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray, get_common_value
from mtlsim.core.errors import InputError
from mtlsim.lssvm.centred_sample import CentredSample, centre_sample
from mtlsim.lssvm.cholesky import CholeskyScatters
from mtlsim.lssvm.class_solver import ClassSolver
from mtlsim.lssvm.dual_form import DualForm
from mtlsim.lssvm.eigendecomposition import diagonalise_scatters
from mtlsim.lssvm.regression_solver import RegressionSolver
from mtlsim.lssvm.solver import Scatters, Solver
from mtlsim.lssvm.tridiagonal import TridiagonalScatters, tridiagonalise_scatters
from mtlsim.problem import Hyperparameters, Sample
from mtlsim.problem.class_fits import ClassFits
from mtlsim.problem.fits import Fits

type AnySolver = Solver | ClassSolver | RegressionSolver

# The Cholesky solver is used only if neither lambda nor trace(scatter matrix) / smallest ridge
# penalty exceeds this limit, as its rounding error grows with both.
_MAX_CONDITION = 1e6
# By task count, the most pairs for which Cholesky factorisations take less time than iterating.
_MAX_CHOLESKY_PAIRS = {1: 8, 2: 2, 3: 3, 4: 2, 5: 1}


def fit(sample: Sample, pairs: Hyperparameters) -> Fits | ClassFits:
    """Train the multi-task LS-SVM on `sample` at each of `pairs`, with labels +1 and -1.

    Every variant of the sample (value of beta) is trained, on its `targets` if it has any.
    More than two classes get one score each, trained with +1 for that class and -1 for the rest.

    Parameters
    ----------
    sample : Sample
        The training data.
    pairs : Hyperparameters
        The values of lambda and gamma.

    Returns
    -------
    Fits
        For more than two classes, `weights` and `intercepts` have a class axis after the task axis.

    Examples
    --------
    >>> lssvm.fit(sample, pairs).weights.shape
    (3, 1, 2, 50)
    """
    return prepare(sample, pairs).solve(pairs)


def prepare(sample: Sample, pairs: Hyperparameters) -> AnySolver:
    """Factorise `sample` once, and return a solver for any subset of `pairs`.

    Parameters
    ----------
    sample : Sample
        The training data.
    pairs : Hyperparameters
        All values of lambda and gamma that will be solved. They determine the algorithm.

    Returns
    -------
    Solver
        For real targets, noisy labels or more than two classes, its `solve` has no `label_gaps`.

    Examples
    --------
    >>> lssvm.prepare(sample, pairs).solve(pairs[:2]).weights.shape
    (2, 1, 2, 50)
    """
    if sample.counts.min() < 1:
        raise InputError(f"counts is {sample.counts.tolist()}; every class needs a count above 0.")
    if sample.targets is not None:
        return prepare_regression(sample, pairs)
    if sample.counts.shape[1] > 2 or sample.observed_labels is not None:
        return _prepare_classes(sample, pairs)
    centred = centre_sample(sample)
    between_class_rows = centred.compute_between_class_rows() if len(sample.shifts) == 1 else None
    scatters, rotation = _factorise_scatters(centred, pairs, between_class_rows)
    if between_class_rows is None or not isinstance(scatters, TridiagonalScatters):
        return centred.build_solver(scatters, rotation)
    scatters = replace(scatters, has_right_hand_sides_in_range=True)
    return replace(centred.build_solver(scatters, rotation), has_total_scatters=True)


def prepare_regression(sample: Sample, pairs: Hyperparameters) -> RegressionSolver:
    """Return the equivalent of `prepare` for a `sample` with real targets."""
    assert sample.targets is not None
    centred = centre_sample(sample)
    return centred.build_regression_solver(sample.targets, *_factorise_scatters(centred, pairs))


def _prepare_classes(sample: Sample, pairs: Hyperparameters) -> ClassSolver:
    """Return the equivalent of `prepare` for more than two classes, or for noisy labels."""
    scores = np.arange(sample.counts.shape[1] - 1)[:, None]
    targets = np.where(sample.label_indices[..., None, :] == scores, 1.0, -1.0)
    targets = np.broadcast_to(targets, (*sample.rows.shape[:-2], *targets.shape[-2:]))
    is_mixed = sample.observed_labels is not None
    if len(sample.shifts) == 1:
        # With one variant, factorise the total scatter matrices, so that no contrasts remain.
        task_sizes = sample.counts.sum(axis=1, keepdims=True)
        rows, is_mixed = sample.build_feature_matrix(), True
        sample = Sample.from_sorted_rows(rows, task_sizes, targets[..., :1, :])
    centred = centre_sample(sample)
    return centred.build_class_solver(targets, is_mixed, *_factorise_scatters(centred, pairs))


def _factorise_scatters(
    centred: CentredSample, pairs: Hyperparameters, between_class_rows: Array | None = None
) -> tuple[Scatters, Array | None]:
    """Return the scatter matrices of `centred`, and the rotation to their basis, if any.

    Only `TridiagonalScatters` includes the `between_class_rows` [..., task, coordinate].
    """
    blocks, counts, q = centred.blocks, centred.counts, centred.blocks[0].shape[-1]
    task_count, class_count = counts.shape
    min_penalty = pairs.compute_min_penalty(task_count, centred.class_means.shape[-1])
    max_lambda = pairs.compute_max_lambdas().max()
    if len(pairs) <= _MAX_CHOLESKY_PAIRS.get(task_count, 0) and max_lambda <= _MAX_CONDITION:
        form = DualForm.from_blocks(blocks, counts)
        if get_common_value(form.compute_max_trace() <= _MAX_CONDITION * min_penalty):
            return CholeskyScatters(form), None
    if task_count == 2 and _prefers_tridiagonal_form(counts, q, len(pairs)):
        form = DualForm.from_blocks(blocks, counts, between_class_rows)
        if result := tridiagonalise_scatters(form, min_penalty):
            return result
    return diagonalise_scatters(blocks, min_penalty, class_count)


def _prefers_tridiagonal_form(counts: IntegerArray, q: int, pair_count: int) -> bool:
    """Return whether two tasks with the class sizes `counts` meet the sizes of rule 2."""
    smaller, larger = sorted(counts.sum(axis=1))
    if min(q, smaller - counts.shape[1]) < 2:  # SciPy's wrappers need matrices of order 2 or more
        return False
    return larger >= max(2 * q, 3 * smaller) or pair_count <= max(32, q // 4)
