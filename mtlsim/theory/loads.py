"""The loads: the effective weight of each class's covariance in the resolvent G.

A load is a function of chi_g = tr(S_g G), with S_g and G as in `theorem`. Training draws n rows
from a class's pool of N, a fraction pi = n / N. With

    root = sqrt((1 + chi)^2 - 4 pi chi)

the class's load is l = 2 n / (1 + chi + root). An infinite population is a pool with N infinite,
and then l = n / (1 + chi), as in Theorem 1. If a task's loss has the weight omega, its load is
omega times that at omega chi.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray, validate_shape
from mtlsim.problem import Population
from mtlsim.problem.hyperparameters import TaskScales


@dataclass(frozen=True)
class Loads:
    """The load of each class: the effective weight of its covariance in the resolvent.

    Each class trains on `counts` samples out of `pool_sizes`, which is infinite unless the samples
    come from a finite data set.
    """

    counts: IntegerArray  # n, [task, label]
    pool_sizes: Array | float  # N
    loss_weights: Array | float = field(default=1.0, kw_only=True)  # omega, [task, 1]

    @staticmethod
    def from_population(
        population: Population, counts: IntegerArray, scales: TaskScales | None = None
    ) -> Loads:
        pool_sizes = np.inf if population.pool is None else population.pool
        return Loads(counts, pool_sizes).apply_scales(scales)

    @property
    def is_infinite(self) -> bool:
        """Whether the samples come from a distribution, and not from a finite data set."""
        return isinstance(self.pool_sizes, float) and self.pool_sizes == np.inf

    def apply_scales(self, scales: TaskScales | None) -> Self:
        """Return these loads with the gamma `scales` as the weights of the tasks' losses."""
        if scales is None:
            return self
        validate_shape("pairs.scales.gamma", scales.gamma, len(self.counts))
        return replace(self, loss_weights=scales.gamma[:, None])

    def compute_loads_and_slopes(self, chi: Array) -> tuple[Array, Array]:
        """Return each class's load (effective weight), and its slope -d(load) / d`chi`.

        `chi` [..., task, label] is the trace of the class's covariance times the resolvent.
        """
        inverse_weights = 1 / self.loss_weights
        if self.is_infinite:
            denominator = inverse_weights + chi
            load = self.counts / denominator
            return load, load / denominator
        held_out_fractions = 1 - self.counts / self.pool_sizes
        root = np.hypot(
            inverse_weights - chi, 2 * np.sqrt(held_out_fractions * inverse_weights * chi)
        )
        load = 2 * self.counts / (inverse_weights + chi + root)
        return load, load * (1 - load * inverse_weights / self.pool_sizes) / root

    def compute_effective_counts(self, chi: Array) -> tuple[Array, Array, Array]:
        """Return three per-class terms for the sampling noise of a class's sample mean.

        They are the effective sample count h; `counts` / h - 1 / `loss_weights`, computed without
        cancellation; and the coefficient of the class's squared mean training residual in the score
        variance. All are shaped like `chi`, the trace of each class's covariance times the
        resolvent.
        """
        load, _ = self.compute_loads_and_slopes(chi)
        return load, chi * (1 - load / (self.loss_weights * self.pool_sizes)), np.ones_like(chi)
