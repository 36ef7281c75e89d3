"""A pool's held-out errors, conditioned on whether each task's most influential rows are drawn.

A score is Gaussian across draws only if no small set of rows dominates it. So the law of total
probability is applied to a task's most influential rows, and only the contribution of the other
rows is taken to be Gaussian. `pool` defines G, C, b, c, r, u, x, pi, kappa, phi and psi.

Let h_t be the indicator that row t is drawn, standardised to mean 0 and variance 1. Row t
moves the weights by h_t g_t and the task's mean row by h_t d_t:

    g_t = G b_t,     d_t = sqrt(c_t) psi_t / sum_s u_s

A score is the weights times the row minus the mean row, so it moves by

    kappa_s (phi_s . sum_t h_t g_t - sum_{t != t'} h_t h_t' d_t . g_t')

A case fixes h for the influential rows, and has a conditional mean and variance for each score.
These are centred so that the mixture of all cases has the mean and variance given by `pool`.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from mtlsim.core.arrays import Array
from mtlsim.problem import LABELS
from mtlsim.theory.refined.weighted_fit import WeightedFit

# The error is averaged over every combination ("case") of a task's most influential rows being in
# or out of the training set. Each further row doubles the number of cases.
_INFLUENTIAL_ROW_COUNT = 4
_IS_DRAWN = np.array(list(product([0, 1], repeat=_INFLUENTIAL_ROW_COUNT)))  # [case, row]


class HeldOutScores(NamedTuple):
    """The mean and variance of each row's score, over the training sets that exclude the row.

    The other fields are intermediate terms that `compute_row_errors` needs.
    """

    mean: Array
    variance: Array
    kappa: Array  # per row, the factor that inflates an in-sample effect to a leave-one-out one
    c: Array  # variance of each row's sample weight across training sets
    b: Array  # training on row s moves the classifier's weights along resolvent @ b[s]
    C: Array  # covariance of the classifier's weights and intercept, [task, p + 1, p + 1]
    influence: Array  # how much drawing each row changes the fit; used only to rank the rows


def compute_row_errors(fit: WeightedFit, scores: HeldOutScores, threshold: Array) -> Array:
    """Return each row's probability of misclassification when held out, at `threshold` [task]."""
    errors = []
    for task, rows in enumerate(fit.pool.task_slices):
        probability, shift, variance = _compute_conditional_moments(fit, scores, task)
        labels = LABELS[fit.pool.class_indices[rows] % 2]
        margin = (scores.mean[rows] - threshold[task] + shift) * labels
        errors.append(probability @ ndtr(-margin / np.sqrt(np.maximum(variance, 1e-300))))
    return np.concatenate(errors)


def _compute_conditional_moments(
    fit: WeightedFit, scores: HeldOutScores, task: int
) -> tuple[Array, Array, Array]:
    """Return the moments of `task`'s scores, given which influential rows are trained on.

    A case is one combination of the task's most influential rows being in or out of the training
    set. The results are each case's probability [case]; each row's conditional minus unconditional
    mean score [case, row]; and the conditional variance of its score [case, row].
    """
    rows = fit.pool.task_slices[task]
    phi, b, kappa = fit.compute_phi(rows), scores.b[rows], scores.kappa[rows]
    influential = np.argsort(-scores.influence[rows], kind="stable")[:_INFLUENTIAL_ROW_COUNT]
    pi = fit.pool.pi[rows][influential]
    probability = np.where(_IS_DRAWN, pi, 1 - pi).prod(axis=1)
    h = (_IS_DRAWN - pi) / np.sqrt(pi * (1 - pi))
    d_all = fit.psi[rows] * (np.sqrt(scores.c[rows]) / fit.task_weight_sums[task])[:, None]
    g, d = b[influential] @ fit.diagonal_blocks[task], d_all[influential]

    direct_effects, interactions = g @ phi.T, d @ g.T
    # A row is scored only when it is not in the training set, so it has no effect on its own score.
    direct_effects[np.arange(_INFLUENTIAL_ROW_COUNT), influential] = 0
    np.fill_diagonal(interactions, 0)
    shift = kappa * (h @ direct_effects - np.vecdot(h @ interactions, h)[:, None])

    # A score is weights . (row - task mean), and the training set changes both factors. The
    # influential rows change the weights by `g` and the task mean by `d`. Each is multiplied by the
    # remaining rows' random change to the other factor, which adds to the score's variance.
    cross_products = g @ d_all.T
    cross_products[:, influential] = 0
    weight_effects = d @ scores.C[task] - (d @ g.T) @ g
    mean_effects = cross_products @ b @ fit.diagonal_blocks[task]
    quadratic_form = (
        weight_effects @ d.T + 2 * mean_effects @ d.T + cross_products @ cross_products.T
    )
    variance_change = np.vecdot(h @ quadratic_form, h)[:, None] - 2 * h @ (
        (weight_effects + mean_effects) @ phi.T
    )
    variance = (
        scores.variance[rows]
        - probability @ shift**2
        + kappa**2 * (variance_change - probability @ variance_change)
    )
    return probability, shift, variance
