"""Genz's separation of variables for the class errors of Gaussian scores, compiled with numba.

A sample is classified correctly if all margins, its true class's score less each other score, are
positive. The margins share that score, so one common factor is split off first. The residuals are
then nearly independent, and the integrand depends mainly on one coordinate.
"""

import math

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import ndtr

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.jit import compile_helper, compile_kernel

# Independent noise of this relative variance makes a covariance positive definite, and splits ties.
_RELATIVE_JITTER = 1e-14
_MIN_JITTER = 1e-300
# Beyond this many standard deviations, the normal tail probability is below 1e-17.
_MAX_DEVIATE = 8.5
# The 16th root of the tail probability at x, as a polynomial in 2 x / `_MAX_DEVIATE` - 1, from the
# highest power down. The root is smooth enough to give the tail to a relative error of 2e-12.
_TAIL_ROOT_COEFFICIENTS = chebyshev.cheb2poly(
    chebyshev.chebinterpolate(lambda t: ndtr(-(t + 1) * _MAX_DEVIATE / 2) ** (1 / 16), 25)
)[::-1].copy()
_MAX_CENTRAL_OFFSET = 0.47575  # from a probability of 1/2, for Acklam's central approximation


@compile_helper
def _compute_normal_cdf(x: float) -> float:
    """Return the standard normal distribution function. Unlike `math.erfc`, this vectorises."""
    t = min(abs(x) * (2 / _MAX_DEVIATE) - 1, 1.0)
    odd = even = 0.0  # two independent Horner recurrences halve the latency
    for index in range(0, len(_TAIL_ROOT_COEFFICIENTS), 2):
        odd = odd * (t * t) + _TAIL_ROOT_COEFFICIENTS[index]
        even = even * (t * t) + _TAIL_ROOT_COEFFICIENTS[index + 1]
    root = odd * t + even
    return root**16 if x < 0 else 1 - root**16


@compile_helper
def _invert_normal_cdf(probabilities: Array, quantiles: Array, tail_indices: IntegerArray) -> None:
    """Fill `quantiles` by Acklam's approximation (relative error 1e-9). Overwrite `tail_indices`.

    The tails are computed separately, so that no loop has an unpredictable branch.
    """
    for index in range(len(probabilities)):
        q = probabilities[index] - 0.5
        r = q * q
        top = (-3.969683028665376e1 * r + 2.209460984245205e2) * r - 2.759285104469687e2
        top = ((top * r + 1.383577518672690e2) * r - 3.066479806614716e1) * r + 2.506628277459239
        bottom = (-5.447609879822406e1 * r + 1.615858368580409e2) * r - 1.556989798598866e2
        bottom = ((bottom * r + 6.680131188771972e1) * r - 1.328068155288572e1) * r + 1
        quantiles[index] = q * top / bottom
    tail_count = 0
    for index in range(len(probabilities)):
        tail_indices[tail_count] = index
        tail_count += abs(probabilities[index] - 0.5) > _MAX_CENTRAL_OFFSET
    for position in range(tail_count):
        index = tail_indices[position]
        probability = probabilities[index]
        r = math.sqrt(-2 * math.log(max(min(probability, 1 - probability), 1e-300)))
        top = (-7.784894002430293e-3 * r - 3.223964580411365e-1) * r - 2.400758277161838
        top = ((top * r - 2.549732539343734) * r + 4.374664141464968) * r + 2.938163982698783
        bottom = (7.784695709041462e-3 * r + 3.224671290700398e-1) * r + 2.445134137142996
        bottom = (bottom * r + 3.754408661907416) * r + 1
        quantiles[index] = math.copysign(top / bottom, probability - 0.5)


@compile_helper
def _factorise_cholesky(matrix: Array, min_pivot: float, root: Array) -> None:
    """Fill the lower triangle of `root`, with squared pivots of at least `min_pivot`."""
    for i in range(len(matrix)):
        for j in range(i + 1):
            residual = matrix[i, j]
            for k in range(j):
                residual -= root[i, k] * root[j, k]
            root[i, j] = residual / root[j, j] if j < i else math.sqrt(max(residual, min_pivot))


@compile_helper
def _compute_factor_loadings(covariance: Array, root: Array, loadings: Array) -> None:
    """Fill `loadings` with f that fits `covariance` off the diagonal, with `covariance` - f f' > 0.

    `root` is the lower Cholesky factor of `covariance`.
    """
    size, total, squared_norm = len(covariance), 0.0, 0.0
    whitened = np.empty(size)
    for i in range(size):
        loadings[i] = 0.0
        for j in range(size):
            if i != j:
                loadings[i] += covariance[i, j] / (size - 1)
        total += loadings[i]
        whitened[i] = loadings[i]
        for j in range(i):
            whitened[i] -= root[i, j] * whitened[j]
        whitened[i] /= root[i, i]
        squared_norm += whitened[i] * whitened[i]
    # The residual is positive definite below a norm of 1. Independent scores attain this limit.
    scale = math.sqrt(min(size / total, size / (size + 1) / squared_norm)) if total > 0 else 0.0
    for i in range(size):
        loadings[i] *= scale


@compile_kernel("f8[::1](f8[:, ::1], f8[:, :, ::1], i8[::1], f8[::1], f8[::1], f8[:, ::1])")
def integrate_class_errors(
    means: Array,
    covariances: Array,
    true_classes: IntegerArray,
    factors: Array,
    weights: Array,
    uniforms: Array,
) -> Array:
    """Return the class error of each row of `means` [row, class], or NaN if it is not finite.

    Each point has a value of the common factor in `factors`, a weight, and `uniforms` [class - 2,
    point] for the residuals.
    """
    size, point_count = means.shape[1] - 1, len(factors)
    errors, loadings = np.empty(len(means)), np.empty(size)
    margin_covariance, root = np.empty((size, size)), np.empty((size, size))
    normals = np.empty((size, point_count))
    limits, accuracies = np.empty(point_count), np.empty(point_count)
    tail_indices = np.empty(point_count, np.int64)
    for row in range(len(means)):
        mean, covariance, true_class = means[row], covariances[row], true_classes[row]
        total = trace = 0.0
        for i in range(size + 1):
            trace += covariance[i, i]
            for j in range(size + 1):
                total += mean[j] + covariance[i, j]
        if not math.isfinite(total):
            errors[row] = np.nan
            continue
        jitter = max(_RELATIVE_JITTER * trace, _MIN_JITTER)
        for i in range(size):
            for j in range(size):
                first, second = i + (i >= true_class), j + (j >= true_class)
                margin_covariance[i, j] = (
                    covariance[true_class, true_class]
                    - covariance[first, true_class]
                    - covariance[true_class, second]
                    + covariance[first, second]
                ) + jitter * (1 + (i == j))
        _factorise_cholesky(margin_covariance, jitter / 2, root)
        _compute_factor_loadings(margin_covariance, root, loadings)
        for i in range(size):
            for j in range(size):
                margin_covariance[i, j] -= loadings[i] * loadings[j]
        _factorise_cholesky(margin_covariance, jitter / 2, root)
        accuracies[:] = 1.0
        for i in range(size):
            margin = mean[true_class] - mean[i + (i >= true_class)]
            for point in range(point_count):
                limits[point] = margin - loadings[i] * factors[point]
            for j in range(i):
                for point in range(point_count):
                    limits[point] -= root[i, j] * normals[j, point]
            scale = 1 / root[i, i]
            for point in range(point_count):
                limits[point] = _compute_normal_cdf(scale * limits[point])  # now a probability
                accuracies[point] *= limits[point]
            if i < size - 1:
                for point in range(point_count):
                    limits[point] *= uniforms[i, point]
                _invert_normal_cdf(limits, normals[i], tail_indices)
        error = 0.0
        for point in range(point_count):
            error += weights[point] * (1 - accuracies[point])
        errors[row] = min(error, 1.0)
    return errors
