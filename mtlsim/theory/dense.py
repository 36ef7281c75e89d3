"""The algebra of general covariances, on p x p blocks and for one pair at a time.

`algebra` defines the symbols G, B, F, T, alpha and a0, and documents the methods.
"""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.linalg import get_blas_funcs

from mtlsim.core.arrays import Array
from mtlsim.core.cholesky import (
    compute_triangular_gram,
    invert_cholesky_factor,
    invert_positive_definite,
    invert_positive_definite_batch,
    multiply_triangular,
)
from mtlsim.core.linalg import add_to_diagonal

# A product is derived from G^-1 G = I only if that cancels at most this fraction of the digits.
_MAX_CANCELLED_DIGITS = 0.25


@dataclass(frozen=True)
class DenseAlgebra:
    """A `CovarianceAlgebra` with one p x p covariance matrix per class.

    Its resolvents have the precision of `matrices`, which is float32 or float64.
    """

    matrices: Array  # [task, label, p, p]
    mean_differences: Array  # [variant, task, p]

    def compute_resolvent(
        self, loads: Array, task_penalty: Array, shared_penalty: Array
    ) -> DenseResolvent:
        task_count, stratum_count, p, _ = self.matrices.shape
        flattened = self.matrices.reshape(task_count, stratum_count, -1)
        blocks = np.vecmat(loads[0].astype(flattened.dtype), flattened).reshape(task_count, p, p)
        alphas, a0 = np.full(task_count, task_penalty[0]), shared_penalty[0]
        factors = factorise_resolvent(blocks, alphas, a0)
        return DenseResolvent(self, *factors, arguments=_Arguments(loads[0], alphas, a0))

    def compute_quadratic_forms(self, w: Array) -> Array:
        w = w[..., None, :, :]
        return w @ self.matrices @ w.mT


class _Arguments(NamedTuple):
    """The arguments of `DenseAlgebra.compute_resolvent` for its one pair."""

    loads: Array  # [task, label]
    alphas: Array  # [task]
    a0: float

    def compute_penalty_row(self, task: int) -> Array:
        """Return row `task` of the matrix R, where R kron I is the penalty on all weights."""
        others = np.where(np.arange(len(self.alphas)) == task, 0, self.alphas)
        row = -others
        row[task] = self.a0 + others.sum()
        return row * (self.alphas[task] / (self.a0 + self.alphas.sum()))


class ResolventFactors(NamedTuple):
    """The fields of a `DenseResolvent`, each [task, p, p]."""

    shared_factors: Array
    task_specific_blocks: Array
    diagonal_blocks: Array


def factorise_resolvent(blocks: Array, alpha: Array | float, a0: float) -> ResolventFactors:
    """Return the factors of (penalty matrix + weighted class covariances)^-1.

    `blocks` [task, p, p] holds each task's weighted covariance sum B, and is overwritten. `alpha`,
    a number or an array [task], is the task penalty, and `a0` is the shared penalty.
    """
    alphas, a0 = np.broadcast_to(alpha, len(blocks)).tolist(), float(a0)
    factors = ResolventFactors._make(np.empty_like(blocks) for _ in range(3))
    if len(blocks) > 2:
        pooled, coupling, tasks = np.zeros_like(blocks[0]), 1.0, range(len(blocks))
        add_to_diagonal(pooled, a0)
    else:
        # With the shared weights eliminated, task 0 has a single ridge penalty, and task 1 is
        # penalised for its distance from `coupling` times task 0's weights. So task 0 takes the
        # role of the shared weights, which saves one inverse.
        coupling, tasks = alphas[0] / (alphas[0] + a0), range(1, len(blocks))
        pooled = add_to_diagonal(blocks[0], coupling * a0)
        alphas[-1] /= 1 + alphas[-1] / (alphas[0] + a0)
    for task in tasks:
        factors.task_specific_blocks[task], BF = _eliminate_task(blocks[task], alphas[task])
        BF *= coupling**2
        pooled += BF
    root = invert_cholesky_factor(pooled)
    if 0 not in tasks:
        factors.shared_factors[0], factors.diagonal_blocks[0] = root, compute_triangular_gram(root)
        factors.task_specific_blocks[0] = 0
    for task in tasks:
        L, D, G = (values[task] for values in factors)
        np.multiply(multiply_triangular(root, D), coupling * alphas[task], out=L)
        np.add(L.T @ L, D, out=G)
    return factors


def _eliminate_task(B: Array, alpha: float) -> tuple[Array, Array]:
    """Return (`B` + `alpha` I)^-1, which is F / `alpha`, and `B` F."""
    inverse = invert_positive_definite(add_to_diagonal(B.copy(), alpha))
    # B F = alpha (I - F) needs no matrix product. Its diagonal cancels where `alpha` exceeds the
    # diagonal of B, so those entries come from the product.
    BF = inverse * -alpha
    diagonal = np.where(B.diagonal() < alpha, np.vecdot(B, inverse), 1 + BF.diagonal())
    np.fill_diagonal(BF, diagonal)
    BF *= alpha
    return inverse, BF


def factorise_independent_resolvent(blocks: Array, penalties: Array) -> ResolventFactors:
    """Return the factors of `factorise_resolvent` for tasks that have no shared weights.

    `penalties` [task] holds their ridge penalties. `blocks` is overwritten.
    """
    add_to_diagonal(blocks, penalties[:, None])
    inverses = invert_positive_definite_batch(blocks)
    # Shared factors without rows make their products free.
    return ResolventFactors(inverses[:, :0], inverses, inverses)


@dataclass(frozen=True)
class DenseResolvent:
    """The `Resolvent` of general covariances, in factored form, for one (lambda, gamma) pair.

    Its block for tasks i and l is `shared_factors[i].T @ shared_factors[l]`, plus
    `task_specific_blocks[i]` if i = l.
    """

    algebra: DenseAlgebra
    shared_factors: Array  # [task, p, p]
    task_specific_blocks: Array
    diagonal_blocks: Array  # each task's diagonal block of the resolvent
    # None if the resolvent is not that of `algebra`, whose covariances then only enter the traces.
    arguments: _Arguments | None = field(default=None, kw_only=True)

    @cached_property
    def traces(self) -> Array:
        row_sums = np.vecdot(self.algebra.matrices, self.diagonal_blocks[:, None])
        return row_sums.sum(axis=-1, dtype=float)[None]

    @cached_property
    def second_traces(self) -> Array:
        matrices = self.algebra.matrices
        task_count, stratum_count = matrices.shape[:2]
        T: Array = np.empty((task_count, stratum_count, task_count, stratum_count))
        if task_count > 2:  # the number of matrix products is linear in `task_count`
            factors = self.shared_factors[:, None]
            shared = (factors @ matrices @ factors.mT).reshape(stratum_count * task_count, -1)
            T[:] = (shared @ shared.T).reshape(T.shape)
            for i, block in enumerate(self.diagonal_blocks):
                products = matrices[i] @ block
                T[i, :, i] = _compute_product_traces(products, products)
        else:
            blocks = [[self.diagonal_blocks[0]]]
            if task_count == 2:
                root, factor = self.shared_factors  # `root` is lower triangular
                cross = multiply_triangular(root, factor, is_transposed=True)
                blocks = [
                    [self.diagonal_blocks[0], cross],
                    [cross.T.copy(), self.diagonal_blocks[1]],
                ]
            rows = [self._multiply_block_row(task, blocks) for task in range(task_count)]
            for i, j in combinations_with_replacement(range(task_count), 2):
                T[i, :, j] = _compute_product_traces(rows[i][j], rows[j][i])
                T[j, :, i] = T[i, :, j].T
        return T.reshape(1, stratum_count * task_count, -1)

    def _multiply_block_row(self, task: int, blocks: list[list[Array]]) -> Array:
        """Return Sigma_g G_il [l, label, p, p] for i = `task`, where G_il is `blocks[i][l]`.

        Row i of G^-1 G = I is B_i G_il + sum_m R_im G_ml = [i = l] I, which gives one class's
        products from the others'.
        """
        matrices, derived_label = self.algebra.matrices[task], self._select_derived_label(task)
        labels = [label for label in range(len(matrices)) if label != derived_label]
        products = np.empty((len(blocks), *matrices.shape), matrices.dtype)
        for column, column_products in enumerate(products):
            for label in labels:
                np.matmul(matrices[label], blocks[task][column], out=column_products[label])
            if self.arguments and derived_label is not None:
                loads, R = self.arguments.loads[task], self.arguments.compute_penalty_row(task)
                terms = [row[column] for row in blocks] + [column_products[j] for j in labels]
                weights = (np.append(R, loads[labels]) / -loads[derived_label]).tolist()
                derived = np.multiply(terms[0], weights[0], out=column_products[derived_label])
                (axpy,) = get_blas_funcs(("axpy",), (derived,))
                for term, weight in zip(terms[1:], weights[1:], strict=True):
                    axpy(term.ravel(), derived.ravel(), a=weight)  # adds to `derived` in place
                add_to_diagonal(derived, (column == task) / loads[derived_label])
        return products

    def _select_derived_label(self, task: int) -> int | None:
        """Return the class of `task` that dominates B_i G_ii, or None if the penalty dominates."""
        if self.arguments is None:
            return None
        block, class_traces = (
            self.diagonal_blocks[task],
            self.arguments.loads[task] * self.traces[0, task],
        )
        total = len(block) + self.arguments.compute_penalty_row(task)[task] * block.trace()
        min_trace = total * np.finfo(block.dtype).eps ** _MAX_CANCELLED_DIGITS
        return int(class_traces.argmax()) if class_traces.max() >= min_trace else None

    def compute_mean_difference_forms(self) -> Array:
        differences = self.algebra.mean_differences
        shared = np.matvec(self.shared_factors, differences)
        task_specific = np.vecdot(np.matvec(self.task_specific_blocks, differences), differences)
        return add_to_diagonal(shared @ shared.mT, task_specific)[None]

    def compute_weights(self, a: Array) -> Array:
        differences = self.algebra.mean_differences
        pooled = a.mT @ np.matvec(self.shared_factors, differences)
        task_specific = (
            np.matvec(self.task_specific_blocks, differences)[..., None, :] * a[..., None]
        )
        return pooled[:, :, None] @ self.shared_factors + task_specific

    def apply_factors(self, vectors: Array) -> tuple[Array, Array]:
        return vectors[None] @ self.shared_factors.mT, vectors[None] @ self.task_specific_blocks

    def apply_transposed_factors(self, vectors: Array) -> Array:
        return vectors[:, :, None] @ self.shared_factors


def _compute_product_traces(left: Array, right: Array) -> Array:
    """Return tr(A B) for each matrix A in `left` and each B in `right`."""
    return left.reshape(len(left), -1) @ right.mT.reshape(len(right), -1).T
