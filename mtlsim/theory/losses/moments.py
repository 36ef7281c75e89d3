"""Gaussian expectations of each loss's dual variable.

A training sample whose leave-one-out margin is z has the margin prox(z), and the dual variable c:

    prox(z) = argmin_u t loss(u) + (u - z)^2 / 2,     c(z) = (prox(z) - z) / t = -loss'(prox(z))

Each function here takes the `deficit` 1 - E z, the standard deviation of a Gaussian z and the step
t, as arrays of one shape, and returns the `DualMoments` of that shape. The deficit keeps its
precision where the margins concentrate at the hinge's kink.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtr, roots_legendre, wrightomega

from mtlsim.core.arrays import Array

_HINGE_RULE = roots_legendre(48)
# The hinge's integral omits densities below exp(-this / 2) of the largest in its interval.
_HINGE_SQUARED_RANGE = 80.0
_PANEL_RULE = roots_legendre(8)
# The logistic integrand varies on two scales, so it has two sets of panel edges. The first is in
# standard deviations of z, with a longer lower tail because c grows there. The second is in
# prox(z), where c varies.
_GAUSSIAN_EDGES = np.arange(-14.0, 9.0, 2.0)
_SIGMOID_EDGES = np.concatenate([[-32.0, -24, -17, -12, -8, -5], np.arange(-2.5, 60, 2.5)])


class DualMoments(NamedTuple):
    mean: Array  # E c
    mean_square: Array  # E c^2
    curvature: Array  # -E c'


type MomentFunction = Callable[[Array, Array, Array], DualMoments]


def compute_squared_moments(deficit: Array, std: Array, step: Array) -> DualMoments:
    """Return the moments for the loss (1 - u)^2 / 2, where c = (1 - z) / (1 + t)."""
    slope = 1 / (1 + step)
    return DualMoments(deficit * slope, (deficit**2 + std**2) * slope**2, slope)


def compute_hinge_moments(deficit: Array, std: Array, step: Array) -> DualMoments:
    """Return the moments for the loss max(0, 1 - u), where c = clip((1 - z) / t, 0, 1).

    The linear part is integrated numerically, because its closed form cancels if t << `std`.
    """
    # In the standardised variable x = (1 - z) / std, c rises from 0 at x = 0 to 1 at x = `width`.
    centre, width = deficit / std, step / std
    radius = np.sqrt((np.clip(centre, 0, width) - centre) ** 2 + _HINGE_SQUARED_RANGE)
    edges = np.clip([centre - radius, centre + radius], 0, width)
    x, weights = _build_quadrature(np.moveaxis(edges, 0, -1), _HINGE_RULE)
    weights *= _compute_normal_density(x - centre[..., None])
    c, saturated = x / width[..., None], ndtr(centre - width)
    return DualMoments(
        saturated + np.vecdot(weights, c),
        saturated + np.vecdot(weights, c * c),
        weights.sum(axis=-1) / step,
    )


def compute_logistic_moments(deficit: Array, std: Array, step: Array) -> DualMoments:
    """Return the moments for the loss log(1 + exp(-u)), where c = expit(-prox(z)).

    The integration variable is u = prox(z), as z = u - t c is explicit in it.
    """
    mean, std, step = 1 - deficit[..., None], std[..., None], step[..., None]
    edges = compute_logistic_prox(mean + std * _GAUSSIAN_EDGES, step)
    inner = _SIGMOID_EDGES[(edges.min() < _SIGMOID_EDGES) & (edges.max() > _SIGMOID_EDGES)]
    edges = np.concatenate([edges, np.clip(inner, edges[..., :1], edges[..., -1:])], axis=-1)
    u, weights = _build_quadrature(np.sort(edges), _PANEL_RULE)
    c = expit(-u)
    weights *= _compute_normal_density((u - mean - step * c) / std) / std
    second_derivative = c * (1 - c)
    probabilities = weights * (1 + step * second_derivative)  # the factor is dz / du
    # Normalising cancels the rounding error of the edges, which matters if `std` is tiny.
    total = probabilities.sum(axis=-1)
    return DualMoments(
        np.vecdot(probabilities, c) / total,
        np.vecdot(probabilities, c * c) / total,
        np.vecdot(weights, second_derivative) / total,
    )


def compute_logistic_prox(z: Array, step: Array) -> Array:
    """Return the u that solves u - `step` expit(-u) = `z`."""
    # Reflect so that u >= 0. There the equation is concave, and replacing expit(-u) by exp(-u) / 2
    # gives a lower bound within log 2 of u, from which Newton's method rises monotonically.
    is_negative = z < -step / 2
    z = np.where(is_negative, -z - step, z)
    u = np.maximum(z + wrightomega(np.log(step / 2) - z), 0)
    for _ in range(4):
        c = expit(-u)
        u -= (u - z - step * c) / (1 + step * c * (1 - c))
    return np.where(is_negative, -u, u)


def _build_quadrature(edges: Array, rule: tuple[Array, Array]) -> tuple[Array, Array]:
    """Return the nodes and weights [..., node] of `rule` on the panels between `edges`."""
    half_widths, shape = np.diff(edges)[..., None] / 2, (*edges.shape[:-1], -1)
    nodes = edges[..., :-1, None] + half_widths * (1 + rule[0])
    return nodes.reshape(shape), (half_widths * rule[1]).reshape(shape)


def _compute_normal_density(x: Array) -> Array:
    return np.exp(-0.5 * x * x) / np.sqrt(2 * np.pi)


MOMENT_FUNCTIONS: dict[str, MomentFunction] = {
    "logistic": compute_logistic_moments,
    "hinge": compute_hinge_moments,
    "squared": compute_squared_moments,
}
