"""The cavity method for resampling a finite pool, with no assumption on the rows' distribution.

Class g trains on n of its N rows, and R kron I is the LS-SVM's penalty. Row s of task i has the
label y_s and the features phi_s = (e_i kron row, e_i), whose last part is not penalised. Task i may
add independent noise of variance eta_i. J_i is the identity on task i's weights.

The class counts are fixed, so a row is split into its class's weighted mean phibar_g and the rest,
psi_s. A sample's mean takes the fraction pi = n / N of its class, and the scatter about that mean
the fraction pi~ = (n - 1) / (N - 1). So each row has a weight u in the mean and u~ in the scatter:

    G^-1 = R kron I + sum_s (u_s phibar phibar' + u~_s psi_s psi_s' + eta_i J_i (n - 1) / (N z_s))
    x_s = psi_s' G psi_s / (1 - u_s / sum_{t in g} u_t),     l_s = x_s / (1 - u~_s x_s)
    z_s = 1 + eta_i tr(J_i G) + l_s,     u_s = pi / (z_s - pi l_s),     and u~ likewise from pi~

Let w = G sum_s u_s y_s phi_s and e_s = y_s - phi_s . w. Bars are a class's means, weighted by u,
and <> subtracts the class's unweighted mean and multiplies by N / (N - 1). The held-out residual is

    r_s = e_s + kappa~_s phi_s' G <u e phibar + (u ebar + u~ (e - ebar)) psi>_s

where kappa = 1 + u l and kappa~ = 1 + u~ l. With c = u^2 (1 - pi) / pi, the draw moves w by G b_t
for each row t, in units of a standard deviation:

    b_t = sqrt(1 - 1 / N) <sqrt(c) (r phibar + (rbar + sqrt(u~ / u) (r - rbar)) psi)>_t

Then w has the covariance C, into which the variance v of a score about its class's mean feeds back.
Rows s and t are shared if they are the same sample, which at most one of their classes can draw.

    f_t = phibar_g + sqrt(u~_t / u_t) psi_t,     zeta_s = c_s v_s + u_s^2 omega_i / pi
    xi_i = eta_i sum_{s in i} pi (rbar^2 / n + (1 - 1 / n) (r_s^2 + v_s + omega_i)) / z_s^2
    C = G (sum_t (b_t b_t' + zeta_t f_t f_t') + sum_shared correlation b_s b_t' + sum_i xi_i J_i) G
    v_s = kappa~_s^2 psi_s' C psi_s,     omega_i = eta_i (w' J_i w + tr(J_i C))

The held-out score has the variance kappa_s^2 phi_s' C phi_s + omega_i. Here and in v_s, C
excludes the terms of row s. Exactly n rows of a class are drawn, which correlates them, so with
q_g = sum_{t in g} sqrt(c_t) (r_t - rbar) psi_t / (N - 1), the score's mean is

    y_s - r_s + kappa_s phi_s' G sum_t sqrt(c_t) psi_t psi_t' G q_g

`influential_rows` converts the two moments into an error. No matrix has two row axes, so time and
memory are linear in the row count.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from mtlsim.core.anderson import AndersonHistory
from mtlsim.core.arrays import Array
from mtlsim.core.errors import NumericalError
from mtlsim.core.linalg import add_to_diagonal
from mtlsim.problem import LABELS, Hyperparameters, Population, compute_mean_labels
from mtlsim.theory.coverage import validate_plain_model
from mtlsim.theory.dense import DenseResolvent
from mtlsim.theory.loads import Loads
from mtlsim.theory.prediction import Prediction
from mtlsim.theory.refined.influential_rows import HeldOutScores, compute_row_errors
from mtlsim.theory.refined.refinement import FailureReason, RefinedPrediction
from mtlsim.theory.refined.weighted_fit import Pool, WeightedFit
from mtlsim.theory.theorem import BinaryTheory

# The fixed-point iteration stops when, in every class, the root mean square of its rows' relative
# updates is at most this.
_TOLERANCE = 2e-3
_MAX_ITERATIONS = 60
_HISTORY_LENGTH = 8  # previous iterates used by Anderson acceleration
# The iteration stops early, so its result depends on this. At this size, it only prevents a
# singular system.
_HISTORY_REGULARISATION = 1e-15
_ROUNDING_ERROR = 1e-13  # scores and leverages below this are treated as float64 rounding error


def refine_pool(
    population: Population, pool: Pool, pairs: Hyperparameters, threshold: Array
) -> RefinedPrediction:
    """Predict the held-out error when training sets are drawn from the finite data set `pool`.

    This is the cavity method, a self-consistent leave-one-out approximation. `population` holds the
    means and covariances of `pool`. `threshold` [pair, 1, task] is the decision threshold for
    centred labels at each (lambda, gamma) in `pairs`. Where the iteration does not converge, the
    error is NaN and the reason is `FailureReason.NUMERICS`.
    """
    validate_plain_model("the finite-size correction", population, pairs)
    prediction = RefinedPrediction.make_missing(threshold.shape)
    loads = Loads.from_population(population, pool.counts)
    alpha = pairs.compute_task_penalty(population.p)
    a0 = pairs.compute_shared_penalty(len(pool.counts), population.p)
    fixed_points = BinaryTheory(population, loads).iter_fixed_points(pairs)
    for pair, (_, delta, resolvent) in enumerate(fixed_points):
        # The asymptotic theory gives each class's mean leverage, which is the initial guess for the
        # leverage of each of its rows.
        assert isinstance(resolvent, DenseResolvent)
        eps = pool.noise_variance * np.linalg.trace(resolvent.diagonal_blocks)
        load, _ = loads.compute_loads_and_slopes(delta)
        class_leverage = (delta - eps[:, None]) / (1 - load * delta / loads.pool_sizes)
        leverage = class_leverage.ravel()[pool.class_indices]
        with suppress(NumericalError):
            fit = solve_weighted_fit(pool, leverage, eps, alpha[pair], a0[pair])
            error, shape_correction, reason = _compute_task_errors(fit, threshold[pair, 0])
            prediction.error[pair] = error
            prediction.shape_correction[pair] = shape_correction
            prediction.reason[pair] = reason
    return prediction


def _compute_task_errors(fit: WeightedFit, threshold: Array) -> tuple[Array, Array, Array]:
    """Return each task's balanced error, shape correction and `FailureReason`.

    `threshold` [task] is the decision threshold. The shape correction is the error minus the error
    that Gaussian scores with the same class means and variances would have.
    """
    pool = fit.pool
    labels = LABELS[pool.class_indices % 2] - compute_mean_labels(pool.counts)[pool.task_indices]
    scores = compute_held_out_scores(fit, labels)
    error = pool.average_by_class(compute_row_errors(fit, scores, threshold)).mean(axis=-1)
    mean = scores.mean - threshold[pool.task_indices]
    class_mean = pool.average_by_class(mean)
    class_std = np.sqrt(
        pool.average_by_class(
            (mean - class_mean.ravel()[pool.class_indices]) ** 2 + scores.variance
        )
    )
    is_above_rounding = np.hypot(class_mean, class_std).min(axis=-1) > _ROUNDING_ERROR
    shape_correction = error - Prediction(class_mean, class_std).error(np.zeros(1))
    return (
        error.clip(max=1),
        shape_correction,
        np.where(is_above_rounding, FailureReason.NONE, FailureReason.NUMERICS),
    )


def solve_weighted_fit(
    pool: Pool,
    leverage: Array,
    noise_leverage: Array,
    task_penalty: Array | float,
    shared_penalty: float,
) -> WeightedFit:
    """Return the weighted LS-SVM fit to all rows of `pool`, by fixed-point iteration.

    Each row's weight depends on its leave-one-out leverage, which in turn depends on the fit.
    `leverage` [row] is the initial guess for those leverages, and `noise_leverage` [task] is the
    initial guess for the leverage of the noise that each task adds to its features.
    """

    def update_leverages(log_state: Array) -> tuple[Array, WeightedFit]:
        values, row_count = np.expm1(log_state), len(leverage)
        fit = WeightedFit(
            pool, values[:row_count], values[row_count:], task_penalty, shared_penalty
        )
        return np.log1p(np.concatenate([fit.leverage, fit.eps])), fit

    initial_state = np.log1p(np.concatenate([leverage, noise_leverage]).clip(min=0))
    # Under strong regularisation the leverages are tiny, but so are the scores that depend on them.
    # So test convergence on each leverage's update relative to that leverage's initial guess.
    return _solve_anderson(
        pool, update_leverages, initial_state, initial_state.clip(_ROUNDING_ERROR, 1)
    )[1]


def compute_held_out_scores(fit: WeightedFit, y: Array) -> HeldOutScores:
    """Return the mean and variance of each row's score over the training sets that exclude it.

    `y` [row] holds the labels or targets, which are of order 1.
    """
    pool, u, pi, task = fit.pool, fit.u, fit.pool.pi, fit.pool.task_indices
    n = pool.counts.ravel()[pool.class_indices]
    N = pool.class_sizes[pool.class_indices]
    weight_ratio_root = np.sqrt(fit.u_scatter / u)
    w, fitted = fit.compute_weights_and_scores(u * y, u * y)
    e = y - fitted
    ebar = fit.compute_weighted_class_means(e)
    psi_coefficients = u * ebar + fit.u_scatter * (e - ebar)
    held_out_shift = fit.project_resolved_centred_rows(psi_coefficients, u * e).sum(axis=0)
    r = e + fit.kappa_scatter * held_out_shift

    c, rbar, kappa = u**2 * (1 - pi) / pi, fit.compute_weighted_class_means(r), 1 + u * fit.leverage
    b_coefficients = np.sqrt(c * N / (N - 1)) * np.array([rbar + weight_ratio_root * (r - rbar), r])
    b = fit.combine_rows(*b_coefficients)
    for rows in pool.class_slices:
        b[rows] -= b[rows].mean(axis=0)
    sampling_scatters = pool.compute_task_scatters(b)
    shared_sample_covariance = fit.compute_shared_sample_sandwich(b) if pool.shared_samples else 0
    self_term_b = fit.project_resolved_centred_rows(*b_coefficients) * np.sqrt(1 - 1 / N)
    self_term_f = fit.project_resolved_rows(weight_ratio_root, 1)

    def update_variances(state: Array) -> tuple[Array, tuple[Array, Array, Array]]:
        """Return one fixed-point update of the score variances `state`, and three by-products.

        `state` concatenates v [row], the variance of a row's score about its class's mean score,
        and omega [task], the score variance due to feature noise. The by-products are the
        covariance C of the classifier's weights; x' C x for each row x minus its class mean; and
        zeta [row], the coefficient of each row's outer product in the update of C.
        """
        v, omega = np.split(state, [len(u)])
        zeta = c * v + u**2 * omega[task] / pi
        feedback: Array | int = 0
        if zeta.any():
            feedback = pool.compute_task_scatters(
                fit.combine_rows(weight_ratio_root * zeta**0.5, zeta**0.5)
            )
        blocks = sampling_scatters + feedback
        squares = rbar**2 / n + (1 - 1 / n) * (r**2 + v + omega[task])
        xi = pool.noise_variance * pool.sum_by_task(pi * squares / fit.z**2)
        add_to_diagonal(blocks[:, :-1, :-1], xi[:, None])
        C = fit.compute_sandwich_blocks(blocks) + shared_sample_covariance
        quadratic_forms = fit.compute_quadratic_forms(C)
        v = fit.kappa_scatter**2 * (
            quadratic_forms - self_term_f[0] ** 2 * zeta - self_term_b[0] ** 2
        )
        omega = pool.noise_variance * (
            (w[:, :-1] ** 2).sum(axis=1) + np.linalg.trace(C[:, :-1, :-1])
        )
        return np.concatenate([v, omega]).clip(min=0), (C, quadratic_forms, zeta)

    initial_state, _ = update_variances(np.zeros(len(u) + len(w)))
    v, omega = np.split(initial_state, [len(u)])
    task_scale = (
        pool.sum_by_task(v) / pool.sum_by_task(np.ones_like(v)) + omega + _ROUNDING_ERROR**2
    )
    scale = initial_state + np.concatenate([task_scale[task], task_scale])
    state, (C, quadratic_forms, zeta) = _solve_anderson(
        pool, update_variances, initial_state, scale
    )
    v, omega = np.split(state, [len(u)])
    variance = quadratic_forms + np.dot([2, 1], fit.project_block_products(C, fit.class_means))
    variance -= self_term_f.sum(axis=0) ** 2 * zeta + self_term_b.sum(axis=0) ** 2

    q = fit.sum_combined_rows(np.sqrt(c) * (r - rbar) / (N - 1), np.zeros_like(u))
    _, shift = fit.compute_weights_and_scores(
        np.sqrt(c) * fit.project_block_products(fit.diagonal_blocks, q)[0], np.zeros_like(u)
    )

    # Rows s and t are the same sample, listed in two classes. When it is held out as row s, it is
    # not trained on as row t either, so remove row t's contribution to the score of row s.
    for s, t, correlation in pool.shared_samples:
        products = fit.compute_bilinear_forms(s, t)
        shift[s] -= products * (u * r)[t]
        cross_term = 2 * correlation * self_term_b.sum(axis=0)[s] * (np.sqrt(c) * r)[t]
        variance[s] -= products * (products * (c * (r**2 + v))[t] + cross_term)
    variance = kappa**2 * variance.clip(min=0) + omega[task]
    return HeldOutScores(y - r + kappa * shift, variance, kappa, c, b, C, c * r**2 * fit.x)


def _solve_anderson[Auxiliary](
    pool: Pool, step: Callable[[Array], tuple[Array, Auxiliary]], state: Array, scale: Array
) -> tuple[Array, Auxiliary]:
    """Solve x = `step(x)[0]` by Anderson acceleration, and return x and the last `step(x)[1]`.

    `state` is the initial x: one positive number per row of `pool`, then one per task. Each update
    of x is divided by `scale` for the convergence test. Acceleration keeps the iteration count low
    under weak regularisation. Raise `NumericalError` if the iteration does not converge.
    """
    history = AndersonHistory(_HISTORY_LENGTH, _HISTORY_REGULARISATION)
    row_count = len(pool.task_indices)
    for iteration in range(1, _MAX_ITERATIONS + 1):
        image, auxiliary = step(state)
        change = (image - state) / scale
        if not np.isfinite(change).all():
            index = int(np.argmin(np.isfinite(change)))
            raise NumericalError(
                f"Anderson iteration diverged: the residual of state[{index}] is {change[index]} "
                f"at iteration {iteration}."
            )
        max_squared_change = max(
            pool.average_by_class(change[:row_count] ** 2).max(), (change[row_count:] ** 2).max()
        )
        state = history.extrapolate_iterate(image, change).clip(image / 4, 4 * image)
        if max_squared_change <= _TOLERANCE**2:
            return state, auxiliary
    raise NumericalError(
        f"Anderson iteration did not converge in {_MAX_ITERATIONS} iterations: residual "
        f"{max_squared_change**0.5:.2g}, tolerance {_TOLERANCE:g}."
    )
