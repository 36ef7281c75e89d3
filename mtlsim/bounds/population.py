"""Population overlaps of the embedded rows z = (x, c) / |(x, c)|, for Gaussian classes.

A class has rows x of p features, with mean mu and covariance Sigma, and c is the constant feature.
Writing 1 / |(x, c)|^2 as the integral of exp(-t |(x, c)|^2) over t > 0 leaves Gaussian integrals.
With D = (I + 2 t Sigma)^-1 and m = (D mu, c),

    E z z' = integral of exp(-t c^2) sqrt(det D) exp(-t mu' D mu) [m m' + blockdiag(D Sigma, 0)]

which the trapezoid rule in log t evaluates to rounding error. K is as in `overlaps`.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import betaincinv

from mtlsim.bounds.overlaps import Overlaps, compute_frobenius_products
from mtlsim.core.arrays import Array, IntegerArray, iter_slices
from mtlsim.problem import Commuting, Dense, Isotropic, Population

# Quadrature nodes t, evenly spaced in log t. They give the mean of 1 / a, where a is a row's
# squared norm, through the identity 1 / a = integral of exp(-a t) over t > 0.
_NODES = np.exp(np.arange(-240, 25) / 4)
_WEIGHTS = _NODES / 4 * np.exp(-_NODES)
# The number of Gauss-Legendre nodes for integrating over the norm of a non-Gaussian noise vector,
# and also over its angle to the class mean.
_LEVEL_COUNT = 96


def gaussian_overlaps(population: Population, counts: IntegerArray, c: float = 1.0) -> Overlaps:
    """Return the inner products of the tasks' second moments, for Gaussian classes.

    The moments are those of the rows after `embed`, with each task's classes mixed in the ratio
    `counts`.

    Parameters
    ----------
    population : mtlsim.problem.Population
        The moments of the rows before they are embedded.
    counts : integer array of shape (tasks, 2)
        The number of training samples in each class.
    c : float
        The constant feature appended to each row, as for `embed`.

    Returns
    -------
    Overlaps
        The overlaps, whose K has shape (variants, tasks, tasks).

    Examples
    --------
    >>> from mtlsim.problem import Isotropic, Population
    >>> means = np.tile([[1.0], [-1.0]], (1, 3, 1, 4))
    >>> population = Population(4, means, Isotropic(np.ones((3, 2))))
    >>> round(bounds.gaussian_overlaps(population, np.full((3, 2), 1000)).total_norm, 2)
    0.56
    """
    population.validate_counts(counts)
    n = counts.sum(axis=1)
    class_fractions, covariance = counts / n[:, None], population.covariance
    # The embedded row (x, c) / |(x, c)| is unchanged when the row x and the constant feature c are
    # scaled together. So divide x by c, and take c = 1 from here on.
    if isinstance(covariance, Isotropic):
        variance = covariance.variance.ravel() / c**2
        K = [
            _compute_isotropic_overlaps(means / c, variance, class_fractions, population.p)
            for means in population.means
        ]
    else:
        K = []
        for batch in iter_slices(len(population.means), 2**24 / (len(n) * population.p**2)):
            blocks, diagonals = _compute_general_moments(
                population.means[batch] / c, covariance, class_fractions, c
            )
            for block, diagonal in zip(blocks, diagonals, strict=True):
                K.append(compute_frobenius_products(block) + diagonal @ diagonal.T)
    return Overlaps(np.array(K), np.ones(len(n)), n, empirical=False)


def compute_spherical_overlaps(
    population: Population, counts: IntegerArray, squared_norm_quantile: Callable[[Array], Array]
) -> Overlaps:
    """Return the inner products of the tasks' second moments, for spherically symmetric noise.

    `squared_norm_quantile` is the quantile function of the noise's squared norm, at unit variance
    per feature. `counts` [task, label] holds the class sizes. The moments are those of the rows
    after appending a constant feature of 1 and normalising.
    """
    n, p = counts.sum(axis=1), population.p
    levels, weights = np.polynomial.legendre.leggauss(_LEVEL_COUNT)
    # Map the quadrature nodes `levels` from [-1, 1] to probabilities through a sine. This
    # concentrates them near 0 and 1, where the integrated quantile functions change fastest.
    angles = np.pi / 2 * levels
    levels, weights = (1 + np.sin(angles)) / 2, np.pi / 4 * np.cos(angles) * weights
    cosines = 2 * betaincinv((p - 1) / 2, (p - 1) / 2, levels) - 1
    radii = np.sqrt(squared_norm_quantile(levels))[:, None]

    def compute_coefficients(norm: float, variance: float) -> list[float]:
        """Return a, f, b and e in a class's E z z' = [[a I + f mu mu', b mu], [b mu', e]].

        z is a data row with a 1 appended, scaled to unit norm. The class mean mu has length `norm`,
        and the noise has `variance` per feature.
        """
        parallel = norm + np.sqrt(variance) * radii * cosines
        orthogonal_square = variance * radii**2 * (1 - cosines**2)
        terms = np.stack(
            [orthogonal_square / (p - 1), parallel**2, parallel, np.ones_like(parallel)]
        )
        a, parallel_square, b, e = terms / (parallel**2 + orthogonal_square + 1) @ weights @ weights
        return [a, (parallel_square - a) / norm**2, b / norm, e] if norm else [a, 0, 0, e]

    K, variances = [], population.covariance.compute_mean_variance().ravel().tolist()
    for means in population.means:
        norms = np.linalg.norm(means, axis=-1).ravel()
        class_coefficients = np.array(
            list(map(compute_coefficients, norms, variances, strict=True))
        )
        K.append(
            _compute_overlaps_from_coefficients(means, class_coefficients.T, counts / n[:, None], p)
        )
    return Overlaps(np.array(K), np.ones(len(n)), n, empirical=False)


def _compute_isotropic_overlaps(
    means: Array, variance: Array, class_fractions: Array, p: int
) -> Array:
    """Return the inner products [task, task] of the tasks' second moments after `embed`.

    The classes are Gaussian in `p` dimensions, with `means` [task, label, feature] and covariance
    `variance` [class] times the identity. `class_fractions` [task, label] mixes each task's
    classes. The constant feature is 1.
    """
    scaled_variance = 2 * _NODES * variance[:, None]
    D = 1 / (1 + scaled_variance)
    squared_norms = np.vecdot(means, means).reshape(-1, 1)
    psi = _WEIGHTS * np.exp(-p / 2 * np.log1p(scaled_variance) - _NODES * D * squared_norms)
    e, b, f = psi.sum(axis=1), np.vecdot(psi, D), np.vecdot(psi, D**2)
    return _compute_overlaps_from_coefficients(
        means, np.array([variance * b, f, b, e]), class_fractions, p
    )


def _compute_overlaps_from_coefficients(
    means: Array, coefficients: Array, class_fractions: Array, p: int
) -> Array:
    """Return the inner products [task, task] of the tasks' second moments, in `p` features.

    A class with mean mu, from `means`, has the second moment [[a I + f mu mu', b mu], [b mu', e]].
    `coefficients` [4, class] holds the scalars a, f, b and e, and `class_fractions` [task, label]
    mixes each task's classes. No p x p matrix is formed.
    """
    task_count, (a, f, b, e) = len(class_fractions), coefficients
    means = means.reshape(2 * task_count, -1)
    gram = means @ means.T
    cross_terms = np.outer(a, f * np.diag(gram))
    class_overlaps = (
        p * np.outer(a, a)
        + (cross_terms + cross_terms.T)
        + np.outer(f, f) * gram**2
        + 2 * np.outer(b, b) * gram
        + np.outer(e, e)
    )
    return np.einsum(
        "li,lirj,rj->lr",
        class_fractions,
        class_overlaps.reshape(task_count, 2, task_count, 2),
        class_fractions,
    )


def _compute_general_moments(
    means: Array, covariance: Commuting | Dense, class_fractions: Array, c: float
) -> tuple[Array, Array]:
    """Return each task's second moment after `embed`, as a dense block and a diagonal.

    `means` [variant (value of beta), task, label, m] holds the first m of the p features, already
    divided by the constant feature `c`. Under a diagonal `covariance`, the last p - m features have
    no cross moments. Their mean squares are returned as the diagonal [variant, task, p - m], so
    that no p x p matrix is formed. Otherwise the diagonal is empty.
    """
    variant_count, task_count, _, m = means.shape
    is_diagonal = isinstance(covariance, Commuting) and covariance.basis is None
    entries = covariance.spectrum if isinstance(covariance, Commuting) else covariance.matrices
    p = entries.shape[-1]
    q = m if is_diagonal else p
    blocks = np.zeros((variant_count, task_count, q + 1, q + 1))
    diagonals = np.zeros((variant_count, task_count, p - q))
    for task, label in np.ndindex(class_fractions.shape):
        eigenvalues, basis = _compute_class_eigenpairs(covariance, task, label, q)
        eigenvalues, batches = eigenvalues / c**2, list(iter_slices(p, 2**13))
        log_determinant = sum(
            np.log1p(2 * _NODES[:, None] * eigenvalues[batch]).sum(axis=1) for batch in batches
        )
        D = 1 / (1 + 2 * _NODES[:, None] * eigenvalues[:q])
        centres = means[:, task, label] @ basis[:m]
        psi = (
            class_fractions[task, label]
            * _WEIGHTS
            * np.exp(-log_determinant / 2 - _NODES * (centres**2 @ D.T))
        )
        variances = np.hstack(
            [psi @ (1 / (1 + 2 * _NODES[:, None] * eigenvalues[batch])) for batch in batches]
        )
        variances *= eigenvalues
        diagonals[:, task] += variances[:, q:]
        for block, centre, weights, variance in zip(blocks, centres, psi, variances, strict=True):
            shrunk = np.column_stack([(D * centre) @ basis.T, np.ones(len(weights))])
            block[task] += (shrunk.T * weights) @ shrunk
            block[task, :q, :q] += (basis * variance[:q]) @ basis.T
    return blocks, diagonals


def _compute_class_eigenpairs(
    covariance: Commuting | Dense, task: int, label: int, block_size: int
) -> tuple[Array, Array]:
    """Return the eigenvalues and column eigenvectors of one class's `covariance` matrix.

    If that matrix is diagonal, the eigenvectors cover only the first `block_size` coordinates.
    """
    if isinstance(covariance, Dense):
        values, vectors = np.linalg.eigh(covariance.matrices[task, label])
        return np.maximum(values, 0), vectors
    basis = np.eye(block_size) if covariance.basis is None else covariance.basis
    return covariance.spectrum[task, label], basis
