"""The correction for heavy tails: rows mu + sqrt(tau) Sigma^(1/2) z with a random scale tau.

z is standard Gaussian, and tau has mean 1. In the symbols of `theory.theorem` and `theory.loads`,
Theorem 1 holds with these loads l, slopes d and effective counts h, and with (e / d) r^2 for r^2:

    l = n E[tau / (1 + tau chi)],        h = n E[1 / (1 + tau chi)]
    d = n E[tau^2 / (1 + tau chi)^2],    e = n E[tau / (1 + tau chi)^2]

A test row also has a random scale. For Student-t noise, tau = (df - 2) / chi-square(df).
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.problem import Hyperparameters, Population
from mtlsim.theory.coverage import validate_plain_model
from mtlsim.theory.loads import Loads
from mtlsim.theory.refined.refinement import RefinedPrediction
from mtlsim.theory.theorem import predict


@dataclass(frozen=True)
class ScaleMixtureLoads(Loads):
    """The loads (effective class weights in the resolvent) for heavy-tailed noise.

    Each sample's noise variance is multiplied by a random scale, which takes the values `scales`
    with `probabilities`.
    """

    scales: Array
    probabilities: Array

    def compute_loads_and_slopes(self, chi: Array) -> tuple[Array, Array]:
        weighted = self.scales / (1 + self.scales * chi[..., None])
        return self._compute_expected_sum(weighted), self._compute_expected_sum(weighted**2)

    def compute_effective_counts(self, chi: Array) -> tuple[Array, Array, Array]:
        load, slope = self.compute_loads_and_slopes(chi)
        shrinkage = 1 / (1 + self.scales * chi[..., None])
        effective_counts = self._compute_expected_sum(shrinkage)
        return (
            effective_counts,
            load * chi / effective_counts,
            self._compute_expected_sum(self.scales * shrinkage**2) / slope,
        )

    def _compute_expected_sum(self, values: Array) -> Array:
        """Return each class's sample count times the expectation of `values` over the scales.

        The last axis of `values` indexes `scales`.
        """
        return self.counts * (values @ self.probabilities)


def refine_student(
    population: Population,
    counts: IntegerArray,
    pairs: Hyperparameters,
    threshold: Array,
    df: float,
) -> RefinedPrediction:
    """Predict the test error when the noise is Student-t with `df` degrees of freedom.

    `counts` [task, label] holds the training sample sizes. `threshold` [pair, variant, task] is the
    decision threshold when each task's labels are centred to mean 0. A pair is one (lambda, gamma),
    and a variant is one set of class means (one value of beta).
    """
    validate_plain_model("the finite-size correction", population, pairs)
    loads = ScaleMixtureLoads(counts, np.inf, *_make_scale_quadrature(df))
    scores = predict(population, counts, pairs, centred_labels=True, loads=loads)
    margins = scores.compute_standardised_margins(threshold)
    error = stdtr(df, -margins * np.sqrt(df / (df - 2))).mean(axis=-1)
    shape_correction = error - scores.error(threshold)
    return RefinedPrediction(
        error, shape_correction, np.full_like(error, np.nan), np.zeros_like(error)
    )


def _make_scale_quadrature(df: float) -> tuple[Array, Array]:
    """Return quadrature nodes and weights for the variance scale of Student-t noise.

    The noise is a Gaussian whose variance is multiplied by tau = (`df` - 2) / chi-square(`df`). The
    nodes are values of tau, for the trapezoid rule in log tau.
    """
    df = min(df, 1e12)  # above this, Student-t equals the Gaussian up to rounding error
    log_scales = min(0.3, 0.5 * np.sqrt(2 / df)) * np.arange(-60, 400)
    density = np.exp(-df / 2 * (log_scales + np.expm1(-log_scales)))
    is_significant = density * np.maximum(np.exp(log_scales), 1) > 1e-16
    return (df - 2) / df * np.exp(log_scales[is_significant]), density[
        is_significant
    ] / density.sum()
