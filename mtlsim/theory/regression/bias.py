"""The squared bias tr(S_i G Z M Z G) of each task's weights, for each kind of covariance.

M = E[theta theta'] is the second moment of all tasks' true coefficients, and Z = R kron I is the
penalty. The mean weights differ from theta by G Z theta, so M is stored as a factor: a few vectors
whose outer products sum to M. The bias is then a sum of squares, and needs only products with the
factors of G that `theory.algebra` defines.
"""

from dataclasses import dataclass

import numpy as np

from mtlsim.core.arrays import Array
from mtlsim.core.linalg import multiply_flattened
from mtlsim.problem import Commuting, Dense, Hyperparameters, Isotropic
from mtlsim.problem.regression import IsotropicCoefficients, RegressionPopulation
from mtlsim.theory.algebra import Resolvent
from mtlsim.theory.dense import DenseResolvent
from mtlsim.theory.diagonal import DiagonalResolvent


@dataclass(frozen=True)
class CoefficientFactor:
    """Vectors whose outer products sum to M, wherever the covariances make M matter.

    With commuting covariances, only the k x k block of M at each eigenvector matters. With
    isotropic ones, only the mean of those blocks does.
    """

    # [task, variant, vector, coordinate]. A coordinate axis of length 1 means M = block kron I.
    vectors: Array

    @classmethod
    def from_population(cls, population: RegressionPopulation) -> CoefficientFactor:
        coefficients, covariance, p = population.coefficients, population.covariance, population.p
        vectors: Array  # [variant, vector, task, coordinate]
        if isinstance(coefficients, IsotropicCoefficients):
            eigenvalues, eigenvectors = np.linalg.eigh(coefficients.gram / p)
            vectors = (eigenvectors * np.sqrt(eigenvalues.clip(min=0))[:, None]).mT[..., None]
        else:
            vectors = coefficients.values / np.sqrt(coefficients.values.shape[1])
            variant_count, _, task_count, m = vectors.shape
            match covariance:
                case Isotropic():
                    rows = vectors.mT.reshape(variant_count, -1, task_count) / np.sqrt(p)
                    vectors = _compress_rows(rows)[..., None]
                case Commuting():
                    blocks = np.moveaxis(covariance.rotate_to_eigenbasis(vectors), -1, 1)
                    vectors = np.moveaxis(_compress_rows(blocks), 1, -1)
                case Dense():
                    rows = _compress_rows(vectors.reshape(variant_count, -1, task_count * m))
                    vectors = rows.reshape(variant_count, -1, task_count, m)
                    vectors = np.pad(vectors, [(0, 0)] * 3 + [(0, p - m)])
        return cls(np.ascontiguousarray(np.moveaxis(vectors, 2, 0)))

    @property
    def variant_count(self) -> int:
        return self.vectors.shape[1]

    def build_blocks(self, block_count: int, block_size: int) -> Array:
        """Return M as [variant, block, row, column], in the layout of `refined.operators`."""
        task_count, variant_count, vector_count, coordinate_count = self.vectors.shape
        vectors = np.moveaxis(self.vectors, 0, 2)
        if block_size == task_count:
            rows = np.moveaxis(vectors, -1, 1)
            return np.broadcast_to(rows.mT @ rows, (variant_count, block_count, *[block_size] * 2))
        rows = vectors.reshape(variant_count, 1, vector_count, -1)
        return np.kron(rows.mT @ rows, np.eye(block_size // (task_count * coordinate_count)))

    def compute_squared_bias(self, resolvent: Resolvent, pairs: Hyperparameters, p: int) -> Array:
        """Return tr(S_i G Z M Z G), [pair, variant, task], for the `resolvent` G at `pairs`."""
        if isinstance(resolvent, DiagonalResolvent):
            return _compute_diagonal_bias(resolvent, apply_penalty(self.vectors, pairs, p))
        assert isinstance(resolvent, DenseResolvent)
        (penalised,) = apply_penalty(self.vectors, pairs, p)
        if penalised.shape[-1] == p:
            return _compute_dense_bias(resolvent, penalised)[None]
        return _compute_dense_isotropic_bias(resolvent, self.vectors[..., 0], pairs)[None]


def apply_penalty(vectors: Array, pairs: Hyperparameters, p: int) -> Array:
    """Return R `vectors` for the penalty R of each pair: [pair, task, ...] from [task, ...]."""
    # R has the eigenvalue alpha on the deviations from the mean over tasks, and a smaller one on
    # that mean. Treating them separately avoids cancellation at a large lambda. With lambda
    # scales, the mean is weighted by them, and each task's row is multiplied by its scale.
    scales = None if pairs.scales is None else pairs.scales.lam
    mean = np.average(vectors, axis=0, weights=scales, keepdims=True)
    total_scale = len(vectors) if scales is None else scales.sum()
    alpha, a0 = pairs.compute_task_penalty(p), pairs.compute_shared_penalty(len(vectors), p)
    penalised = np.multiply.outer(alpha, vectors - mean)
    penalised += np.multiply.outer(1 / (1 / alpha + total_scale / a0), mean)
    return penalised if scales is None else np.einsum("pi...,i->pi...", penalised, scales)


def _compress_rows(rows: Array) -> Array:
    """Return A with A' A = `rows`' `rows` and at most as many rows as columns, for each matrix."""
    return np.linalg.qr(rows, mode="r") if rows.shape[-2] > rows.shape[-1] else rows


def _compute_diagonal_bias(resolvent: DiagonalResolvent, penalised: Array) -> Array:
    """Return the bias [pair, variant, task] for Z theta = `penalised` [pair, task, ...]."""
    factors = resolvent.shared_factors[:, :, None, None]
    deviations = factors * (factors * penalised).sum(axis=1, keepdims=True)
    deviations += resolvent.task_specific_blocks[:, :, None, None] * penalised
    squares = np.einsum(
        "pivrb,pivrb,ib->pvi", deviations, deviations, resolvent.algebra.spectrum[:, 0]
    )
    return resolvent.algebra.multiplicity * squares


def _compute_dense_bias(resolvent: DenseResolvent, penalised: Array) -> Array:
    """Return the bias [variant, task] for Z theta = `penalised` [task, variant, vector, p]."""
    rows = penalised.reshape(len(penalised), -1, penalised.shape[-1])
    deviations = (rows @ resolvent.shared_factors.mT).sum(axis=0) @ resolvent.shared_factors
    deviations += rows @ resolvent.task_specific_blocks
    squares = np.vecdot(deviations @ resolvent.algebra.matrices[:, 0], deviations)
    return squares.reshape(penalised.shape[:-1]).sum(axis=-1).T.clip(min=0)


def _compute_dense_isotropic_bias(
    resolvent: DenseResolvent, vectors: Array, pairs: Hyperparameters
) -> Array:
    """Return the bias [variant, task] where M is a k x k block kron I, for the single pair.

    `vectors` [task, variant, vector] is the factor of that block.
    """
    factors, (task_count, p, _) = resolvent.shared_factors, resolvent.shared_factors.shape
    (R,) = apply_penalty(np.eye(task_count), pairs, p)
    penalised_factors = np.tensordot(R, factors.mT, 1)
    bias = np.empty((vectors.shape[1], task_count))
    for task, (covariance,) in enumerate(resolvent.algebra.matrices):
        # The blocks of Z G in this task's column, [task, p, p].
        blocks = multiply_flattened(penalised_factors, factors[task])
        blocks += np.multiply.outer(R[task], resolvent.task_specific_blocks[task])
        traces = np.tensordot(multiply_flattened(blocks, covariance), blocks, ((1, 2), (1, 2)))
        bias[:, task] = np.einsum("lvr,lm,mvr->v", vectors, traces, vectors)
    return bias.clip(min=0)
