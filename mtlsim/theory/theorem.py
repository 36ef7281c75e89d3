"""The formulas of Theorem 1 of Tiomoko et al., stated once for every kind of covariance.

A group g = (i, j) is class j of task i, with count n_g, mean mu_g and covariance Sigma_g. Let
S_g = e_i e_i' kron Sigma_g, let U have columns e_i kron (mu_i1 - mu_i2), and let R kron I be the
LS-SVM's penalty on the weights w of all tasks, each of p features. For label gaps dy,

    G       = (R kron I + sum_g l_g S_g)^-1
    delta_g = tr(S_g G),     T_gh = tr(S_g G S_h G)

    a = (U' G U + diag_i sum_j 1 / l_ij)^-1 dy,     w = G U a,     r_g = a_i / l_g

    q_g = w_i' Sigma_g w_i,     Z = (I - diag(d) T)^-1 d (q + r^2)

The loads l and their slopes d are functions of delta, given in `loads`. For an infinite
population, as in Theorem 1, l = n / (1 + delta), and class j's score is N(m_ij, sigma_ij^2) with

    m_ij    = (mu_ij - mubar_i) . w_i + ybar_i - a_i (n_i1 / l_i1 - n_i2 / l_i2) / n_i
    sigma^2 = q + T Z

mubar_i and ybar_i are the task's mean row and mean label.

The moments of a finite pool of N rows include the rows that were trained on, whose scores are
optimistic. On the other rows, with kappa = 1 / (1 - l delta / N), the mean of the class with
label y is lower by y r (kappa - 1), and

    sigma^2 = kappa^2 (q + T Z - delta^2 Z / N)
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.errors import NumericalError
from mtlsim.core.linalg import add_to_diagonal
from mtlsim.problem import (
    DEFAULT_LABEL_GAP,
    LABELS,
    Hyperparameters,
    Population,
)
from mtlsim.theory.algebra import Resolvent
from mtlsim.theory.batches import (
    FixedPointBatch,
    build_algebra,
    iter_batches,
    validate_feature_scale,
)
from mtlsim.theory.classes import predict_classes
from mtlsim.theory.coverage import validate_plain_model
from mtlsim.theory.dense import DenseAlgebra
from mtlsim.theory.eigenbasis import EigenbasisAlgebra
from mtlsim.theory.fixed_point import solve_variance_feedback
from mtlsim.theory.labels import compute_expected_mean_labels
from mtlsim.theory.loads import Loads
from mtlsim.theory.prediction import Prediction, ScoreForms


def predict(
    population: Population,
    counts: IntegerArray,
    pairs: Hyperparameters,
    centred_labels: bool = False,
    loads: Loads | None = None,
) -> Prediction:
    """Predict the distribution of every class's score, for labels +1 and -1.

    Parameters
    ----------
    population : Population
        The moments of the two classes of each task, with any label noise and test distribution.
    counts : integer array of shape (tasks, 2)
        The number of training samples in each class.
    pairs : Hyperparameters
        The values of lambda and gamma, with any per-task scales.
    centred_labels : bool
        Whether each task's expected mean label is subtracted from its labels.
    loads : optional
        The effective weight of each class in the resolvent. The default, which follows from
        `population` and `counts`, is that of Theorem 1 of Tiomoko et al.

    Returns
    -------
    Prediction

    Examples
    --------
    >>> theory.predict(population, counts, pairs).mean.shape
    (3, 1, 2, 2)
    """
    if loads:
        validate_plain_model("predict with the argument loads", population, pairs)
    if population.class_count == 2 and (population.has_label_noise or population.test):
        centred = predict_classes(population, counts, pairs).select_first_score()
    else:
        loads = loads or Loads.from_population(population, counts, pairs.scales)
        centred = BinaryTheory(population, loads).predict_scores(pairs)
    if centred_labels:
        return centred
    offset = compute_expected_mean_labels(population, counts)
    midpoint = centred.midpoint + offset if population.test else None
    return Prediction(centred.mean + offset[:, None], centred.std, midpoint)


def score_forms(population: Population, counts: IntegerArray, pairs: Hyperparameters) -> ScoreForms:
    """Predict every class's score for centred labels, as a function of the tasks' label gaps.

    A task's label gap is the difference between its two labels.

    Parameters
    ----------
    population, counts, pairs
        As for `predict`, without label noise or test shift.

    Returns
    -------
    ScoreForms

    Examples
    --------
    >>> theory.score_forms(population, counts, pairs).mean.shape
    (3, 1, 2, 2, 2)
    """
    validate_plain_model("score_forms", population)
    loads = Loads.from_population(population, counts, pairs.scales)
    return BinaryTheory(population, loads).compute_score_forms(pairs, np.eye(len(counts)))


class BinaryTheory:
    """Theorem 1 for one `population` and its `loads`, with the terms that all penalties share."""

    def __init__(self, population: Population, loads: Loads) -> None:
        validate_plain_model("the binary theory", population)
        population.validate_counts(loads.counts)
        covariance, means = population.covariance, population.means
        validate_feature_scale(
            max(np.abs(means).max(), covariance.compute_mean_variance().max() ** 0.5)
        )
        self._population, self._loads = population, loads
        self.algebra = build_algebra(covariance, population.p, means[:, :, 0] - means[:, :, 1])

    @cached_property
    def _eigenbasis(self) -> EigenbasisAlgebra | None:
        if isinstance(self.algebra, DenseAlgebra) and len(self._loads.counts) == 1:
            return EigenbasisAlgebra.from_algebra(self.algebra, self._loads.counts)
        return None

    def iter_fixed_points(
        self, pairs: Hyperparameters, vector_count: int = 1, may_rotate: bool = False
    ) -> Iterator[FixedPointBatch]:
        """Solve the fixed-point equation at each (lambda, gamma) in `pairs`, in batches.

        A batch is small enough for the caller to hold `vector_count` weight vectors for each grid
        cell. With a dense covariance, each batch is a single pair, and `may_rotate` allows its
        resolvent to belong to an `EigenbasisAlgebra`.
        """
        variant_count, task_count, coordinate_count = self.algebra.mean_differences.shape
        width = max(coordinate_count, 2 * task_count, vector_count)
        floats_per_pair = variant_count * vector_count * 2 * task_count * width
        population, rotated = self._population, self._eigenbasis if may_rotate else None
        return iter_batches(
            self.algebra,
            population.covariance,
            population.p,
            self._loads,
            pairs,
            floats_per_pair,
            rotated,
        )

    def predict_scores(self, pairs: Hyperparameters) -> Prediction:
        """Predict each class's score at each of `pairs`, for centred labels +1 and -1."""
        label_gaps = np.full((1, len(self._loads.counts)), DEFAULT_LABEL_GAP)
        return to_prediction(self.compute_score_forms(pairs, label_gaps))

    def compute_score_forms(self, pairs: Hyperparameters, label_gaps: Array) -> ScoreForms:
        """Predict each class's score mean and variance as functions of the training labels.

        `label_gaps` is as for `compute_score_moments`.
        """
        mean = np.empty((len(pairs), *self._population.means.shape[:3], len(label_gaps)))
        variance = np.empty((*mean.shape, len(label_gaps)))
        for batch, delta, resolvent in self.iter_fixed_points(
            pairs, len(label_gaps), may_rotate=True
        ):
            mean[batch], variance[batch] = compute_score_moments(
                resolvent, self._loads, delta, label_gaps
            )
        validate_score_moments(mean, variance, pairs)
        return ScoreForms(mean, variance)


def to_prediction(forms: ScoreForms) -> Prediction:
    """Return the scores that `forms` predict, if they were computed for one row of label gaps."""
    return Prediction(forms.mean[..., 0], np.sqrt(np.maximum(forms.variance[..., 0, 0], 0)))


def validate_score_moments(mean: Array, variance: Array, pairs: Hyperparameters) -> None:
    """Raise NumericalError unless the results of `compute_score_moments` at `pairs` are finite."""
    if not (np.isfinite(mean).all() and np.isfinite(variance).all()):
        is_finite = np.isfinite(mean) & np.isfinite(variance).all(axis=-1)
        index = np.argwhere(~is_finite)[0, 0]
        moment = "variance" if np.isfinite(mean[index]).all() else "mean"
        raise NumericalError(
            f"The predicted score {moment} overflowed at lambda = {pairs.lam[index]:g}, gamma = "
            f"{pairs.gamma[index]:g}. Rescale the features, or lower gamma."
        )


def compute_score_moments(
    resolvent: Resolvent, loads: Loads, delta: Array, label_gaps: Array
) -> tuple[Array, Array]:
    """Return each class's score mean and variance, given the theory's solved fixed point `delta`.

    A task's label gap is the difference between its two labels. For the gaps c @ `label_gaps`, with
    `label_gaps` [row, task], the mean is a linear form in c and the variance a quadratic form.
    """
    algebra, counts, T = resolvent.algebra, loads.counts, resolvent.second_traces
    load, slope = loads.compute_loads_and_slopes(delta)
    n = counts[..., :1] + counts[..., 1:]
    effective_counts, count_excess, residual_weight = loads.compute_effective_counts(delta)
    inverse_counts = (1 / effective_counts)[:, None]
    system = add_to_diagonal(
        resolvent.compute_mean_difference_forms(), inverse_counts[..., 0] + inverse_counts[..., 1]
    )
    # For each row of `label_gaps`, compute the coefficients `a` of the tasks' class-mean
    # differences, the classifier weights `w`, and each class's mean training residual `r`.
    a = np.linalg.solve(system, label_gaps.T)  # [..., task, row of `label_gaps`]
    w = resolvent.compute_weights(a)  # [..., task, row of `label_gaps`, coordinate]
    r = a[..., None, :] * inverse_counts[..., None]  # adds a label axis before the last

    # A class's mean minus its task's mean row equals the difference between the two class means,
    # signed by the label, times the other class's fraction of the samples.
    separation = np.matvec(w, algebra.mean_differences)[..., None, :]
    mean = (LABELS * counts[..., ::-1] / n)[..., None, :, :, None] * separation
    imbalance = (count_excess[..., :1] - count_excess[..., 1:]) / n
    mean -= (a * imbalance[:, None])[..., None, :]

    # u' Sigma v for each class covariance Sigma and every two weight vectors u and v of its task.
    q = algebra.compute_quadratic_forms(w)
    source = q + residual_weight[:, None, ..., None, None] * r[..., :, None] * r[..., None, :]
    Z = solve_variance_feedback(T, slope, source)
    variance = q + (T[:, None] @ Z).reshape(q.shape)
    if not loads.is_infinite:
        variance -= (delta**2 / loads.pool_sizes)[:, None, ..., None, None] * Z.reshape(q.shape)
        training_leverage = (load * delta / loads.pool_sizes)[:, None, ..., None]
        kappa = 1 / (1 - training_leverage)
        mean -= r * LABELS[:, None] * kappa * training_leverage
        variance *= kappa[..., None] ** 2
    return mean, variance
