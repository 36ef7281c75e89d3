"""Theorem 1 for m classes, one against the rest, with label noise and test shift.

The symbols are those of `theorem`, with a column e_i kron mu_g of U for each group g. A sample of
group g has a label vector of mean Y_g and covariance V_g. The intercepts make a [group, score] sum
to zero in each task, so a = H c for orthonormal contrasts H between the task's classes:

    H' (U' G U + diag(1 / l)) H c = H' Y,     w = G U a,     r_g = a_g / l_g

    q_g = w_i' Sigma_g w_i,     Z = (I - diag(d) T)^-1 d (q + r r' + V)

The scores of class g have the mean Y_g - r_g and the covariance q + T Z. Under test shift, the test
moments replace mu_g in that mean, Sigma_g in that q, and the first S of that T.

A finite pool has the kappa terms of `theorem`. Its slopes d include the factor 1 - n / N of
sampling without replacement, which does not apply to label noise, so V is divided by
kappa^2 (1 - n / N). Shifted test samples are independent of the pool.
"""

import numpy as np
from scipy.linalg import helmert

from mtlsim.core.arrays import Array, IntegerArray, pad_features
from mtlsim.core.errors import NumericalError
from mtlsim.core.linalg import add_to_diagonal
from mtlsim.problem import Commuting, Dense, Hyperparameters, Population
from mtlsim.problem.covariances import unify_covariances
from mtlsim.theory.algebra import Resolvent
from mtlsim.theory.batches import build_algebra, iter_batches, validate_feature_scale
from mtlsim.theory.class_prediction import ClassPrediction
from mtlsim.theory.fixed_point import solve_variance_feedback
from mtlsim.theory.labels import compute_label_moments
from mtlsim.theory.loads import Loads
from mtlsim.theory.shift import CovarianceShift


def predict_classes(
    population: Population, counts: IntegerArray, pairs: Hyperparameters
) -> ClassPrediction:
    """Predict the scores of a one-against-the-rest classifier, for any number of classes.

    A score's label is +1 for its class and -1 for the others, less the task's mean of that label.

    Parameters
    ----------
    population, counts, pairs
        As for `predict`, with two or more classes.

    Returns
    -------
    ClassPrediction

    Examples
    --------
    >>> theory.predict_classes(population, counts, pairs).covariance.shape
    (3, 1, 2, 2, 2, 2)
    """
    population.validate_counts(counts)
    model = _ScoreModel(population, Loads.from_population(population, counts, pairs.scales))
    shape = (len(pairs), *population.means.shape[:3], population.class_count)
    prediction = ClassPrediction(
        np.empty(shape), np.empty((*shape, population.class_count)), np.empty(shape[:-1])
    )
    width = max(model.deviations.shape[-1], counts.size)
    floats_per_pair = prediction.mean[:1].size * width
    for batch, delta, resolvent in iter_batches(
        model.algebra, model.covariance, population.p, model.loads, pairs, floats_per_pair or 1
    ):
        mean, covariance, midpoint = model.compute_score_moments(resolvent, delta)
        prediction.mean[batch], prediction.covariance[batch] = mean, covariance
        prediction.midpoint[batch] = midpoint
    is_finite = np.isfinite(prediction.mean) & np.isfinite(prediction.covariance).all(axis=-1)
    if not is_finite.all():
        index = np.argwhere(~is_finite)[0, 0]
        raise NumericalError(
            f"The predicted score moments overflowed at lambda = {pairs.lam[index]:g}, gamma = "
            f"{pairs.gamma[index]:g}. Rescale the features, or lower gamma."
        )
    return prediction


class _ScoreModel:
    """The terms of the score moments that do not depend on lambda and gamma."""

    def __init__(self, population: Population, loads: Loads) -> None:
        self.loads, self.covariance, p = loads, population.covariance, population.p
        test, self.shift = population.test or population, None
        if population.test:
            self.covariance, test_covariance = unify_covariances(
                self.covariance, test.covariance, p
            )
            self.shift = CovarianceShift(self.covariance, test_covariance, p)
        validate_feature_scale(
            max(
                np.abs(population.means).max(), self.covariance.compute_mean_variance().max() ** 0.5
            )
        )
        self.algebra = build_algebra(self.covariance, p)
        coordinate_count = max(population.means.shape[-1], test.means.shape[-1])
        if isinstance(self.covariance, Dense):
            coordinate_count = p
        means = np.array([pad_features(x.means, coordinate_count) for x in (population, test)])
        self.shares = loads.counts / loads.counts.sum(axis=1, keepdims=True)
        means = means - np.vecmat(self.shares, means[0])[..., None, :]
        if isinstance(self.covariance, Commuting):
            means = self.covariance.rotate_to_eigenbasis(means)
        # Each class mean less its task's mean training row, in the coordinates of `algebra`.
        self.deviations, self.test_deviations = means
        self.contrasts = helmert(population.class_count)  # H', [contrast, label]
        self.label_means, self.label_covariances = compute_label_moments(population)

    def compute_score_moments(
        self, resolvent: Resolvent, delta: Array
    ) -> tuple[Array, Array, Array]:
        """Return the fields of a `ClassPrediction`, for the solved fixed point `delta`."""
        loads = self.loads
        load, slope = loads.compute_loads_and_slopes(delta)
        a, w = self._solve_weights(resolvent, load)
        r = a / load[:, None, ..., None]
        _, count_excess, _ = loads.compute_effective_counts(delta)
        training_leverage = (load * delta / loads.pool_sizes)[:, None, ..., None]
        kappa = 1 / (1 - training_leverage)

        # Y - r cancels under a strong penalty, so compute the mean from the weights instead.
        imbalance = count_excess / loads.counts.sum(axis=1, keepdims=True)
        mean_row_score = -np.vecmat(imbalance[:, None], a)[..., None, :]
        mean = self.deviations @ w.mT + mean_row_score - r * kappa * training_leverage
        midpoint = mean.mean(axis=-2)

        q = self.algebra.compute_quadratic_forms(w)
        held_out_fraction = (1 - loads.counts / loads.pool_sizes)[..., None]
        source = q + r[..., :, None] * r[..., None, :]
        source += self.label_covariances / (kappa**2 * held_out_fraction)[..., None]
        T = resolvent.second_traces
        Z = solve_variance_feedback(T, slope, source)
        if self.shift:
            mean, kappa = self.test_deviations @ w.mT + mean_row_score, np.ones_like(kappa)
            q = self.shift.test_algebra.compute_quadratic_forms(w)
            test_traces = self.shift.compute_test_traces(resolvent)
        else:
            own_traces = (delta**2 / loads.pool_sizes).reshape(len(T), -1)
            test_traces = add_to_diagonal(T.copy(), -own_traces)
        sampling = test_traces[:, None] @ Z
        return mean, kappa[..., None] ** 2 * (q + sampling.reshape(q.shape)), midpoint

    def _solve_weights(self, resolvent: Resolvent, load: Array) -> tuple[Array, Array]:
        """Return a [pair, variant, task, label, score] and w [..., task, score, coordinate]."""
        contrasts, (task_count, class_count) = self.contrasts, load.shape[1:]
        vectors = contrasts @ self.deviations  # the columns of U H
        shared, task_specific = resolvent.apply_factors(vectors)
        shared = shared.reshape(*shared.shape[:2], task_count * (class_count - 1), -1)
        system = shared @ shared.mT
        by_task = system.reshape(*system.shape[:2], *(task_count, class_count - 1) * 2)
        blocks = np.einsum("pvijil->pvijl", by_task)
        blocks += task_specific @ vectors.mT + contrasts / load[:, None, :, None] @ contrasts.T
        c = np.linalg.solve(system, (contrasts @ self.label_means).reshape(-1, class_count))
        w = resolvent.apply_transposed_factors(c.mT @ shared)
        c = c.reshape(*c.shape[:2], task_count, -1, class_count)
        return contrasts.T @ c, w + c.mT @ task_specific
