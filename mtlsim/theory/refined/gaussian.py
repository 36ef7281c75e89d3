"""The 1/p term of the mean error for Gaussian classes, and the error's variance across seeds.

There are k tasks, with class sizes n_lj and label gaps dy. Task i's error is a smooth function f of
three small matrices: A = X, and Q_j = dX / dt for each label j. `wishart` defines X, t and the mean
X0 + X1 of X. With centred labels and a fixed threshold,

    a = (diag(1 / n_l1 + 1 / n_l2) + A[:k, :k])^-1 dy
    mean_j = A[k + j, :k] a,     variance_j = a' Q_j[:k, :k] a

With C the covariance of the matrices, and g and H the gradient and Hessian of f at X0,

    mean error = f(X0) + g . X1 + tr(H C) / 2,     error_std^2 = g' C g + tr(H C H C) / 2

To second order, f depends on only 2k + 4 linear functionals of the matrices, so C is computed for
those: the changes in a, in df / da, in mean_j / std_j, and in log variance_j.
"""

import numpy as np
from scipy.special import ndtr

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.problem import DEFAULT_LABEL_GAP, LABELS, Hyperparameters, Population
from mtlsim.theory.coverage import validate_plain_model
from mtlsim.theory.loads import Loads
from mtlsim.theory.refined.dual_numbers import (
    CONSTANT_TERM,
    MIXED_TERM,
    T_TERM,
    append_axes,
    contract_tensors,
    invert_matrices,
)
from mtlsim.theory.refined.refinement import FailureReason, RefinedPrediction
from mtlsim.theory.refined.wishart import InverseWishartMoments
from mtlsim.theory.theorem import BinaryTheory

# The finite-size correction to the test error is reported as failed if either limit below is
# exceeded. In simulations it is then no better than the asymptotic theory, and greatly
# overestimates the error's standard deviation.
_MAX_VARIANCE_RELATIVE_STD = 1.0  # standard deviation / mean of a score's variance, across seeds
_MAX_ERROR_STD = 0.15  # standard deviation of the test error across seeds


def refine_gaussian(
    population: Population, counts: IntegerArray, pairs: Hyperparameters, threshold: Array
) -> RefinedPrediction:
    """Predict the test error of the Gaussian `population`, to first order in 1/p for p features.

    `counts` [task, label] holds the training sample sizes. `threshold` [pair, variant, task] is the
    decision threshold when each task's labels are centred to mean 0. A pair is one (lambda, gamma),
    and a variant is one set of class means (one value of beta).
    """
    validate_plain_model("the finite-size correction", population, pairs)
    fields = np.empty((len(RefinedPrediction._fields), *threshold.shape))
    vector_count = len(counts) * (len(counts) + 2)
    theory = BinaryTheory(population, Loads(counts - 1, np.inf))
    for batch, delta, resolvent in theory.iter_fixed_points(pairs, vector_count):
        # NumPy is fastest when the last axis is long, so choose it from the (lambda, gamma) pairs
        # and the variants (values of beta), whichever are more numerous.
        cell_axes = (0, 1) if len(delta) < threshold.shape[1] else (1, 0)

        def move_cell_axes(values: Array, cell_axes: tuple[int, int] = cell_axes) -> Array:
            return np.ascontiguousarray(values.transpose(*range(2, values.ndim), *cell_axes))

        moments = InverseWishartMoments(counts, delta, resolvent, move_cell_axes)
        prediction = _expand_error(moments, counts, move_cell_axes(threshold[batch]))
        fields[:, batch] = np.array(prediction).transpose(0, 2 + cell_axes[0], 2 + cell_axes[1], 1)
    return RefinedPrediction(*fields)


def _expand_error(
    wishart: InverseWishartMoments, counts: IntegerArray, threshold: Array
) -> RefinedPrediction:
    """Return the mean and standard deviation of the test error, by a second-order Taylor series.

    The error at `threshold` is a function of a small random matrix X. `wishart` gives the mean and
    covariance of X over training sets with class sizes `counts` [task, label]. Every array ends
    with the task axis, then the (lambda, gamma) and beta axes in either order.
    """
    # In einsum subscripts, j and l index labels, m and n linear functionals of the random matrix X,
    # c and e its columns, and y and z the vectors that it multiplies.
    k, (X0, X1), cell_shape = len(counts), wishart.compute_mean(), threshold.shape
    A, Q = X0.terms[CONSTANT_TERM][:, :k, 0, 0], X0.terms[T_TERM][:k, :k, :, 0]
    inverse = invert_matrices(A[:k] + append_axes(np.diag((1 / counts).sum(axis=1)), 3))
    a, identity = DEFAULT_LABEL_GAP * inverse.sum(axis=1), append_axes(np.eye(k), 3)
    Qa = contract_tensors("cej,e->jc", Q, a)
    variance = contract_tensors("jc,c->j", Qa, a)
    std = np.sqrt(variance)
    z = append_axes(LABELS, 3) * (contract_tensors("jc,c->j", A[k:], a) - threshold) / std
    gradient, hessian = _compute_error_derivatives(z)
    variance_gradient = gradient[2:] / variance

    # For k tasks, the error depends on only 2k + 4 linear functionals of the random matrices A
    # (which sets the score means) and Q (the score variances). `A_weights` and `Q_weights` hold
    # each functional's coefficients for the products A @ `probes` and Q @ `a`.
    A_weights = np.zeros((2 * k + 4, k + 2, 2, *cell_shape))
    Q_weights = np.zeros((2 * k + 4, k, 2, *cell_shape))
    A_weights[:k, :k, 0], A_weights[k:-4, :k, 1] = -inverse, identity
    Q_weights[k:-4] = 2 * identity[:, :, None] * variance_gradient
    A_weights[-4:-2, :k, 0] = -contract_tensors("jc,ce->je", A[k:], inverse) / std[:, None]
    A_weights[-2:, :k, 0] = -2 * contract_tensors("jc,ce->je", Qa, inverse) / variance[:, None]
    for j in range(2):
        A_weights[j - 4, k + j, 0], Q_weights[j - 2, :, j] = 1 / std[j], a / variance[j]
    probes = np.zeros((k + 2, 2, *cell_shape))
    probes[:k, 0], probes[:, 1] = a, contract_tensors("m,mc->c", gradient, A_weights[-4:, :, 0])

    A1, Q1 = X1.terms[CONSTANT_TERM][:, :k, 0, 0], X1.terms[T_TERM][:k, :k, :, 0]
    bias = contract_tensors("mc,c->m", A_weights[-4:, :, 0], contract_tensors("ce,e->c", A1, a))
    bias += contract_tensors("mcj,cj->m", Q_weights[-4:], contract_tensors("cej,e->cj", Q1, a))
    both_probes, a_probe = probes[:, :, None, None], probes[:k, :1, None, None]
    covariance_AA = wishart.compute_covariance(CONSTANT_TERM, both_probes, both_probes)[
        :, :, :, :, 0, 0
    ]
    covariance_QA = wishart.compute_covariance(T_TERM, a_probe, both_probes)[:, 0, :, :, :, 0]
    covariance_QQ = wishart.compute_covariance(MIXED_TERM, a_probe, a_probe)[:, 0, :, 0]
    from_A = contract_tensors("mcy,cyez->mez", A_weights, covariance_AA)
    covariance_with_A = from_A + 2 * contract_tensors("mcj,cezj->mez", Q_weights, covariance_QA)
    C = contract_tensors("mez,nez->mn", covariance_with_A, A_weights)
    C += contract_tensors(
        "mel,nel->mn", contract_tensors("mcj,cejl->mel", Q_weights, covariance_QQ), Q_weights
    )
    C = (C + C.swapaxes(0, 1)) / 2

    weighted_Q = contract_tensors("cej,j->ce", Q, variance_gradient)
    HC_for_a = 2 * contract_tensors("ce,en->cn", weighted_Q, C[:k]) + C[k:-4]
    HC = np.concatenate([HC_for_a, C[:k], contract_tensors("ml,ln->mn", hessian, C[-4:])])
    score_covariance = C[-4:, -4:]
    error = ndtr(-z).mean(axis=0) + contract_tensors("m,m->", gradient, bias) + np.trace(HC) / 2
    error_variance = (
        contract_tensors("m,m->", gradient, contract_tensors("mn,n->m", score_covariance, gradient))
        + contract_tensors("mn,nm->", HC, HC) / 2
    )
    shape_correction = contract_tensors("mn,mn->", hessian, score_covariance) / 2
    variance_relative_std = np.sqrt(np.maximum(score_covariance[2, 2], score_covariance[3, 3]))
    error_std = np.sqrt(np.maximum(error_variance, 0))
    is_valid = (variance_relative_std <= _MAX_VARIANCE_RELATIVE_STD) & (error_std <= _MAX_ERROR_STD)
    is_valid &= (error >= 0) & (error <= 1)
    reason = np.where(is_valid, FailureReason.NONE, FailureReason.EXPANSION)
    return RefinedPrediction(error, shape_correction, error_std, reason)


def _compute_error_derivatives(z: Array) -> tuple[Array, Array]:
    """Return the gradient [4, ...] and Hessian [4, 4, ...] of the balanced error.

    The error is the mean over both labels of Phi(-`z`), where Phi is the normal CDF and `z`
    [label, ...] is a class's distance from the threshold in standard deviations. The four variables
    are the changes in the two score means, in standard deviations, and the relative changes in the
    two score variances.
    """
    z, y = z.clip(-40, 40), append_axes(LABELS, 3)
    density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) / 2
    cross_term = y * (1 - z**2) / 2
    class_hessians = density * np.array([[z, cross_term], [cross_term, z * (z**2 - 3) / 4]])
    hessian = np.einsum("abj...,jl->ajbl...", class_hessians, np.eye(2)).reshape(4, 4, *z.shape[1:])
    return np.concatenate([-y * density, z * density / 2]), hessian
