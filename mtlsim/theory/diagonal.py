"""The algebra of covariances that are diagonal in one basis, for many pairs at once.

`algebra` defines the symbols G, B, F, E, T and alpha, and documents the methods. Here each p x p
block is stored as its diagonal.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mtlsim.core.arrays import Array
from mtlsim.core.linalg import add_to_diagonal
from mtlsim.problem import Commuting, Isotropic


@dataclass(frozen=True)
class DiagonalAlgebra:
    """A `CovarianceAlgebra` with one spectrum per class.

    Each eigenvalue occurs `multiplicity` times, so an isotropic covariance needs only one.
    `spectrum` and `mean_differences` may have a leading pair axis, to give each pair its own tasks.
    """

    spectrum: Array  # eigenvalues, [task, label, p], or [task, label, 1] if isotropic
    multiplicity: float
    mean_differences: Array  # [variant, task, m]

    def compute_resolvent(
        self, loads: Array, task_penalty: Array, shared_penalty: Array
    ) -> DiagonalResolvent:
        alpha = task_penalty.reshape(len(task_penalty), -1, 1)
        B = np.vecmat(loads, self.spectrum)
        F = alpha / (B + alpha)
        pooled = np.add.reduce(B * F, axis=1, keepdims=True) + shared_penalty[:, None, None]
        return DiagonalResolvent(self, F / np.sqrt(pooled), F / alpha)

    def compute_quadratic_forms(self, w: Array) -> Array:
        w = w[..., None, :, :]
        return (w * self.spectrum[..., None, :, :, None, :]) @ w.mT


@dataclass(frozen=True)
class DiagonalResolvent:
    """The `Resolvent` of covariances with common eigenvectors, whose blocks are diagonal.

    Its block for tasks i and l is `shared_factors[i] * shared_factors[l]`, plus
    `task_specific_blocks[i]` if i = l.
    """

    algebra: DiagonalAlgebra
    shared_factors: Array  # diagonals of the factors, [(lambda, gamma) pair, task, eigenvalue]
    task_specific_blocks: Array

    @cached_property
    def traces(self) -> Array:
        G = np.square(self.shared_factors) + self.task_specific_blocks
        return self.algebra.multiplicity * np.matvec(self.algebra.spectrum, G)

    @cached_property
    def second_traces(self) -> Array:
        spectrum, (pair_count, task_count, block_count) = (
            self.algebra.spectrum,
            self.shared_factors.shape,
        )
        squares, D = np.square(self.shared_factors), self.task_specific_blocks
        shared = (spectrum * squares[:, :, None]).reshape(pair_count, -1, block_count)
        T = self.algebra.multiplicity * shared @ shared.mT
        within_task = self.algebra.multiplicity * D * (D + 2 * squares)
        blocks = np.einsum(
            "pijil->pijl", T.reshape(pair_count, *(task_count, spectrum.shape[-2]) * 2)
        )
        blocks += (spectrum * within_task[:, :, None]) @ spectrum.mT
        return T

    def compute_mean_difference_forms(self) -> Array:
        differences = self.algebra.mean_differences
        shared = self.shared_factors[:, None] * differences
        return add_to_diagonal(
            shared @ shared.mT,
            np.vecdot(self.task_specific_blocks[:, None] * differences, differences),
        )

    def compute_weights(self, a: Array) -> Array:
        differences, factors = self.algebra.mean_differences, self.shared_factors[:, None]
        pooled = a.mT @ (factors * differences)
        task_specific = (self.task_specific_blocks[:, None] * differences)[..., None, :] * a[
            ..., None
        ]
        return factors[..., None, :] * pooled[:, :, None] + task_specific

    def apply_factors(self, vectors: Array) -> tuple[Array, Array]:
        return (
            self.shared_factors[:, None, :, None] * vectors,
            self.task_specific_blocks[:, None, :, None] * vectors,
        )

    def apply_transposed_factors(self, vectors: Array) -> Array:
        return self.shared_factors[:, None, :, None] * vectors[:, :, None]


def build_diagonal_algebra(
    covariance: Isotropic | Commuting, differences: Array, p: int
) -> DiagonalAlgebra:
    """Return `covariance` and the class-mean differences in the covariances' eigenbasis.

    `differences` [variant, task, m] holds the first m of the `p` coordinates of each task's
    class-mean difference, for each variant (value of beta).
    """
    if isinstance(covariance, Isotropic):
        return DiagonalAlgebra(covariance.variance[..., None], p, differences)
    return DiagonalAlgebra(covariance.spectrum, 1, covariance.rotate_to_eigenbasis(differences))
