"""A Cartesian product of variant (beta), lambda, gamma and seed values, and its two axis orders.

Measures compute arrays in *compute order*, [seed, pair, variant, ...], where a pair is one (lambda,
gamma) and lambda varies fastest. Shards (result files) hold them in *storage order*,
[variant, lam, gamma, seed, ...].
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from mtlsim.core.arrays import Array, reverse_leading_axes
from mtlsim.measures.seed_ranges import contains_seeds
lazy from mtlsim.measures.measure import Measure
lazy from mtlsim.problem import Hyperparameters

VARIANT_AXIS, LAM_AXIS, GAMMA_AXIS, SEED_AXIS = range(4)  # the axes of a stored array


class Subgrid(NamedTuple):
    """The values of beta (the variants), lambda, gamma and seed in a part of a study's grid.

    Each axis is sorted, and the fields are in the order of a stored array's axes.
    """

    variant_values: tuple[float, ...]
    lam: tuple[float, ...]
    gamma: tuple[float, ...]
    seeds: Sequence[int]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self))

    @property
    def variant_count(self) -> int:
        return len(self.variant_values)

    @property
    def pair_count(self) -> int:
        return len(self.lam) * len(self.gamma)

    @property
    def cell_count(self) -> int:
        """The number of (beta, lambda, gamma) combinations."""
        return math.prod(self.shape[:SEED_AXIS])

    @property
    def pairs(self) -> Hyperparameters:
        return Hyperparameters.grid(self.lam, self.gamma)

    def with_seeds(self, seeds: Sequence[int]) -> Self:
        return self._replace(seeds=seeds)

    def project(self, axis_mask: Sequence[bool]) -> Subgrid:
        """Return a copy with the placeholder (0,) on each axis that is False in `axis_mask`."""
        return Subgrid._make(
            values if has_axis else (0,) for values, has_axis in zip(self, axis_mask, strict=True)
        )

    def contains(self, other: Subgrid) -> bool:
        return contains_seeds(self.seeds, other.seeds) and all(
            set(self[axis]) >= set(other[axis]) for axis in range(SEED_AXIS)
        )

    def to_storage_order(self, batches: Sequence[Array], measure: Measure) -> Array:
        """Join seed `batches` of a variable of `measure`, as [variant, lam, gamma, seed, ...].

        Each batch is [seed, pair, variant, ...]. A pair is one (lambda, gamma), and a variant is
        one value of beta. An axis on which `measure` does not depend is absent from the batches,
        and has length 1 in the result.
        """
        values, shape = np.concatenate(batches, dtype=float), measure.project_subgrid(self).shape
        stored = reverse_leading_axes(values.reshape(*shape[::-1], -1))
        return stored.reshape(*shape, *values.shape[1 + measure.scope :])

    @staticmethod
    def to_compute_order(values: Array, measure: Measure) -> Array:
        """Return the first seed of the stored `values`, in the axis order of `measure.compute`.

        `values` is [variant, lam, gamma, seed, ...], with one variant for each beta. The result is
        [pair, variant, ...], over (lambda, gamma) pairs, without the axes on which `measure` does
        not depend.
        """
        first_seed = values[make_seed_index(0)]
        by_pair = np.ascontiguousarray(first_seed.swapaxes(VARIANT_AXIS, GAMMA_AXIS))
        return by_pair.reshape(-1, *by_pair.shape[2:])[(0,) * (2 - measure.scope)]

    def to_json(self) -> list[Any]:
        seeds = self.seeds
        encoded = {"from": seeds[0], "to": seeds[-1]} if isinstance(seeds, range) else tuple(seeds)
        return [self.variant_values, self.lam, self.gamma, encoded]

    @classmethod
    def from_json(cls, axes: list[Any]) -> Self:
        variant_values, lam, gamma, seeds = axes
        seeds = range(seeds["from"], seeds["to"] + 1) if isinstance(seeds, dict) else tuple(seeds)
        return cls(tuple(variant_values), tuple(lam), tuple(gamma), seeds)


def make_seed_index(seed_index: int | slice) -> tuple[int | slice, ...]:
    """Return an index tuple that selects `seed_index` on the seed axis of a stored array.

    The array's axes are [beta, lambda, gamma, seed, ...], and the first three are selected in full.
    """
    return *(slice(None),) * SEED_AXIS, seed_index


def normalise_seeds(seeds: Sequence[int]) -> Sequence[int]:
    """Return the sorted `seeds` as a range if they are consecutive, and otherwise as a tuple.

    Empty `seeds` become the placeholder `range(1)`, so that the seed axis has length 1.
    """
    if not len(seeds):
        return range(1)
    is_consecutive = seeds[-1] - seeds[0] == len(seeds) - 1
    return range(seeds[0], seeds[-1] + 1) if is_consecutive else tuple(seeds)
