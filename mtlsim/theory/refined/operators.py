"""Explicit forms of the matrices G, S_g and U of `theory.theorem`, for k tasks and p features.

The 1/p term multiplies these matrices in too many orders for a factored form to help. A kp x kp
matrix is stored as its diagonal blocks, [block, size, size]. Covariances that are diagonal in one
basis give one k x k block per eigenvalue, so isotropic covariances give a single block. All other
covariances give one block of size kp.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mtlsim.core.arrays import Array
from mtlsim.core.linalg import add_to_diagonal
from mtlsim.theory.algebra import Resolvent
from mtlsim.theory.dense import DenseResolvent
from mtlsim.theory.diagonal import DiagonalResolvent


@dataclass(frozen=True)
class BlockOperators:
    """The theory's block-diagonal matrices over all tasks' weights, stored block by block.

    G is the resolvent, S holds the class covariances, and U the tasks' class-mean differences.
    """

    G: Array  # the resolvent, [(lambda, gamma) pair, diagonal block, row, column]
    S: Array  # the covariances, [class, diagonal block, row, column]
    U: Array  # class-mean differences, [value of beta, diagonal block, row, repeat of block, task]
    multiplicity: float  # how many times each stored block occurs on the diagonal

    @classmethod
    def from_resolvent(cls, resolvent: Resolvent) -> Self:
        """Expand the factored `resolvent` into explicit diagonal blocks.

        Its class covariances and class-mean differences are converted to the same block layout.
        """
        assert isinstance(resolvent, DenseResolvent | DiagonalResolvent)
        differences = resolvent.algebra.mean_differences
        variant_count, task_count, _ = differences.shape
        identity = np.eye(task_count)
        if isinstance(resolvent, DenseResolvent):
            size, factors = differences[0].size, np.hstack(list(resolvent.shared_factors))
            task_specific = np.einsum("il,iab->ialb", identity, resolvent.task_specific_blocks)
            G = factors.T @ factors + task_specific.reshape(size, size)
            S = np.einsum("il,im,ijab->ijlamb", identity, identity, resolvent.algebra.matrices)
            U = np.einsum("il,via->vial", identity, differences).reshape(
                variant_count, 1, size, 1, task_count
            )
            return cls(G[None, None], S.reshape(-1, 1, size, size), U, 1)
        factors, spectrum = resolvent.shared_factors.mT, resolvent.algebra.spectrum
        G = add_to_diagonal(
            factors[..., None] * factors[..., None, :], resolvent.task_specific_blocks.mT
        )
        block_count = spectrum.shape[-1]
        if block_count == 1 and differences.shape[-1] > task_count:
            # With isotropic covariances, only the inner products of the tasks' mean differences
            # matter. The R of a QR factorisation preserves them with one coordinate per task.
            differences = np.linalg.qr(differences.mT).R.mT
        S = np.einsum("il,im,ijb->ijblm", identity, identity, spectrum).reshape(
            -1, block_count, task_count, task_count
        )
        U = np.einsum(
            "il,vibc->vbicl",
            identity,
            differences.reshape(variant_count, task_count, block_count, -1),
        )
        return cls(G, S, U, resolvent.algebra.multiplicity)
