"""A pool's rows, and the weighted fit to all of them that the cavity method iterates on.

`pool` defines the symbols: the rows phi_s = phibar_g + psi_s of class g, their weights u and u~
(`u_scatter`), the sampling fractions pi and pi~ (`pi_scatter`), the resolvent G, and x, z, kappa,
b, eta and J. A class trains on n of its N rows, and there are p features.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import batched, combinations, pairwise

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray, pad_features
from mtlsim.core.linalg import add_to_diagonal
from mtlsim.theory.dense import factorise_independent_resolvent, factorise_resolvent


@dataclass(frozen=True)
class Pool:
    """The finite data set from which training sets are drawn.

    Row indices run over all classes, sorted by task and then by label. In regression, each task is
    a single class.
    """

    class_rows: list[Array]  # each [row, p]
    sample_ids: list[IntegerArray] | None  # rows with equal ids are the same sample
    noise_variance: Array  # variance of the noise that each task adds to its features, [task]
    counts: IntegerArray  # training rows, [task, label]

    @cached_property
    def class_sizes(self) -> IntegerArray:
        return np.array([len(rows) for rows in self.class_rows])

    @cached_property
    def class_indices(self) -> IntegerArray:
        return np.repeat(np.arange(len(self.class_sizes)), self.class_sizes)

    @cached_property
    def task_indices(self) -> IntegerArray:
        return self.class_indices // self.counts.shape[1]

    @cached_property
    def pi(self) -> Array:
        return (self.counts.ravel() / self.class_sizes)[self.class_indices]

    @cached_property
    def pi_scatter(self) -> Array:
        return ((self.counts.ravel() - 1) / (self.class_sizes - 1))[self.class_indices]

    @cached_property
    def class_slices(self) -> list[slice]:
        return [slice(*boundaries) for boundaries in pairwise([0, *np.cumsum(self.class_sizes)])]

    @cached_property
    def task_slices(self) -> list[slice]:
        task_classes = batched(self.class_slices, self.counts.shape[1], strict=True)
        return [slice(classes[0].start, classes[-1].stop) for classes in task_classes]

    @cached_property
    def shared_samples(self) -> list[tuple[IntegerArray, IntegerArray, float]]:
        """(rows, other rows, correlation) for each ordered pair of classes with common samples.

        The two arrays hold the row indices of those samples in the first class and in the second.
        The correlation is between a sample being drawn for the first class and for the second. It
        is negative, because at most one of them can draw it.
        """
        if (
            self.sample_ids is None
            or np.unique_counts(np.hstack(self.sample_ids)).counts.max() == 1
        ):
            return []
        entries = []
        for (first_ids, first_slice), (second_ids, second_slice) in combinations(
            zip(self.sample_ids, self.class_slices, strict=True), 2
        ):
            _, s, t = np.intersect1d(first_ids, second_ids, assume_unique=True, return_indices=True)
            if len(s):
                s, t = first_slice.start + s, second_slice.start + t
                pi = self.pi[[s[0], t[0]]]
                correlation = -float(np.sqrt(np.prod(pi / (1 - pi))))
                entries += [(s, t, correlation), (t, s, correlation)]
        return entries

    def sum_by_task(self, values: Array) -> Array:
        """Return the sum of `values` [row] over each task's rows."""
        return np.add.reduceat(values, [rows.start for rows in self.task_slices])

    def average_by_class(self, values: Array) -> Array:
        """Return the mean of `values` [row] over each class's rows, [task, label]."""
        return (np.bincount(self.class_indices, values) / self.class_sizes).reshape(
            self.counts.shape
        )

    def compute_task_scatters(self, rows: Array) -> Array:
        """Return each task's sum of outer products, [task, size, size], of `rows` [row, size]."""
        return np.array([rows[task_slice].T @ rows[task_slice] for task_slice in self.task_slices])


class WeightedFit:
    """An LS-SVM fit to all rows of `pool`, weighted to imitate a random training subset.

    It is one step of a fixed-point iteration on the leverages. The arguments `leverage` [row] and
    `eps` [task], the leverage of each task's feature noise, determine the row weights. The
    attributes of the same names are the leverages under the resulting fit. `alpha` and `a0` are the
    penalties on the task-specific and shared weights. The resolvent G is the inverse of the
    regularised scatter matrix. Rows are centred within each task, which decouples the intercept.

    `alpha` may be an array [task]. For independent tasks, it must be, and `a0` is infinite.

    Methods treat a row as the sum of two parts: its class's weighted mean, and psi, its deviation
    from that mean. Each `project_*` method returns both parts' inner products with a vector.
    """

    def __init__(
        self, pool: Pool, leverage: Array, eps: Array, alpha: Array | float, a0: float
    ) -> None:
        self.pool, self.z = pool, 1 + eps[pool.task_indices] + leverage
        self.u = u = pool.pi / (self.z - pool.pi * leverage)
        self.u_scatter = pool.pi_scatter / (self.z - pool.pi_scatter * leverage)
        class_weight_sums, p = np.bincount(pool.class_indices, u), pool.class_rows[0].shape[1]
        self.task_weight_sums = pool.sum_by_task(u)
        self.normalised_weights = u / class_weight_sums[pool.class_indices]
        self.psi = np.zeros((len(u), p + 1))
        self.class_means = np.ones((len(class_weight_sums), p + 1))
        for class_index, (rows, X) in enumerate(
            zip(pool.class_slices, pool.class_rows, strict=True)
        ):
            self.class_means[class_index, :p] = self.normalised_weights[rows] @ X
            np.subtract(X, self.class_means[class_index, :p], out=self.psi[rows, :p])
        centres = self.class_means.reshape(*pool.counts.shape, p + 1)[..., :p]
        class_weights = class_weight_sums.reshape(pool.counts.shape)
        centres -= np.vecmat(class_weights / self.task_weight_sums[:, None], centres)[:, None]

        B = pool.compute_task_scatters(self.psi[:, :p] * np.sqrt(self.u_scatter)[:, None])
        B += centres.mT * class_weights[:, None] @ centres
        noise_loads = np.vecdot(pool.counts - 1, pool.average_by_class(1 / self.z))
        add_to_diagonal(B, (pool.noise_variance * noise_loads)[:, None])
        if isinstance(alpha, np.ndarray) and a0 == np.inf:
            factors = factorise_independent_resolvent(B, alpha)
        else:
            factors = factorise_resolvent(B, alpha, a0)
        self.shared_factors = pad_features(factors.shared_factors, p + 1)
        self.task_specific_blocks, self.diagonal_blocks = np.zeros((2, len(B), p + 1, p + 1))
        self.task_specific_blocks[:, :p, :p] = factors.task_specific_blocks
        self.diagonal_blocks[:, :p, :p] = factors.diagonal_blocks
        self.eps = pool.noise_variance * np.linalg.trace(self.diagonal_blocks)
        self.diagonal_blocks[:, p, p] = self.task_specific_blocks[:, p, p] = (
            1 / self.task_weight_sums
        )
        self.x = self.compute_quadratic_forms(self.diagonal_blocks).clip(min=0)
        # Before the iteration has converged, a row's leverage can be so large that this denominator
        # is negative, so it is clipped to a small positive value.
        denominator = 1 - self.u_scatter * self.x / (1 - self.normalised_weights)
        self.kappa_scatter = 1 / denominator.clip(min=1e-3 / len(u))
        self.leverage = self.kappa_scatter * self.x / (1 - self.normalised_weights)

    def compute_weighted_class_means(self, values: Array) -> Array:
        """Return, for each row, the sample-weighted mean of `values` [row] over its class."""
        averages = self.pool.average_by_class(self.normalised_weights * values).ravel()
        return (averages * self.pool.class_sizes)[self.pool.class_indices]

    def combine_rows(self, psi_coefficients: Array, mean_coefficients: Array) -> Array:
        """Return a linear combination of each row's class mean and its deviation from that mean.

        `psi_coefficients` [row] multiply the deviation, and `mean_coefficients` [row] the mean. The
        result is [row, p + 1], for p features and the intercept.
        """
        rows = self.class_means.repeat(self.pool.class_sizes, axis=0)
        rows *= mean_coefficients[:, None]
        rows += self.psi * psi_coefficients[:, None]
        return rows

    def sum_combined_rows(self, psi_coefficients: Array, mean_coefficients: Array) -> Array:
        """Return the sum of the rows of `combine_rows` over each class, without forming them.

        `psi_coefficients` [row] multiply each row's deviation from its class mean, and
        `mean_coefficients` [row] that mean. The result is [class, p + 1], with the intercept.
        """
        sums = np.array(
            [psi_coefficients[rows] @ self.psi[rows] for rows in self.pool.class_slices]
        )
        mean_totals = np.bincount(self.pool.class_indices, mean_coefficients)
        return sums + mean_totals[:, None] * self.class_means

    def compute_quadratic_forms(self, blocks: Array) -> Array:
        """Return psi' `blocks[task]` psi for each row; psi is the row minus its class mean."""
        task_blocks = zip((self.psi[rows] for rows in self.pool.task_slices), blocks, strict=True)
        return np.concatenate([np.vecdot(psi @ block, psi) for psi, block in task_blocks])

    def project_class_vectors(self, vectors: Array) -> Array:
        """Return each row's dot product with its class's entry in `vectors`, split into two terms.

        The result is [2, row]: the terms of the row's deviation from its class mean, and of that
        mean.
        """
        psi_products = [
            self.psi[rows] @ vector
            for rows, vector in zip(self.pool.class_slices, vectors, strict=True)
        ]
        mean_products = np.vecdot(self.class_means, vectors)[self.pool.class_indices]
        return np.array([np.concatenate(psi_products), mean_products])

    def project_block_products(self, blocks: Array, vectors: Array) -> Array:
        """Return each row's dot product with `blocks[task] @ vectors[class]`, split into two terms.

        The result is [2, row]: the terms of the row's deviation from its class mean, and of that
        mean.
        """
        products = vectors.reshape(*self.pool.counts.shape, -1) @ blocks
        return self.project_class_vectors(products.reshape(vectors.shape))

    def project_resolved_rows(
        self, psi_coefficients: Array, mean_coefficients: Array | float
    ) -> Array:
        """Return psi' G v and m' G v for each row, as [2, row], where G is the resolvent.

        m is the row's class mean, psi is the row minus m, and v is `psi_coefficients[row]` * psi +
        `mean_coefficients[row]` * m.
        """
        cross_forms, mean_forms = self.project_block_products(
            self.diagonal_blocks, self.class_means
        )
        return np.array(
            [
                self.x * psi_coefficients + cross_forms * mean_coefficients,
                cross_forms * psi_coefficients + mean_forms * mean_coefficients,
            ]
        )

    def project_resolved_centred_rows(
        self, psi_coefficients: Array, mean_coefficients: Array
    ) -> Array:
        """Return psi' G (v - vbar) and m' G (v - vbar) for each row, as [2, row].

        G is the resolvent, m is the row's class mean, and psi is the row minus m. v is
        `psi_coefficients[row]` * psi + `mean_coefficients[row]` * m, and vbar is the mean of v over
        the other rows of the class.
        """
        N = self.pool.class_sizes[self.pool.class_indices]
        sums = self.sum_combined_rows(psi_coefficients, mean_coefficients)
        return (
            N * self.project_resolved_rows(psi_coefficients, mean_coefficients)
            - self.project_block_products(self.diagonal_blocks, sums)
        ) / (N - 1)

    def compute_weights_and_scores(
        self, psi_coefficients: Array, mean_coefficients: Array
    ) -> tuple[Array, Array]:
        """Solve the weighted normal equations, and return the weights and each row's score.

        The right-hand side sums, over the rows, `mean_coefficients[row]` times the row's class mean
        plus `psi_coefficients[row]` times its deviation from that mean. The weights are [task, p +
        1], for p features and the intercept.
        """
        class_sums = self.sum_combined_rows(psi_coefficients, mean_coefficients)
        sums = class_sums.reshape(*self.pool.counts.shape, -1).sum(axis=1)
        shared = np.matvec(self.shared_factors, sums).sum(axis=0) @ self.shared_factors
        w = shared + np.matvec(self.task_specific_blocks, sums)
        return w, self.project_class_vectors(w.repeat(self.pool.counts.shape[1], axis=0)).sum(
            axis=0
        )

    def compute_sandwich_blocks(self, blocks: Array) -> Array:
        """Return each task's diagonal block of G blockdiag(`blocks`) G, for the resolvent G.

        `blocks` and the result are [task, p + 1, p + 1], for p features and the intercept.
        """
        shared = self.shared_factors @ blocks @ self.shared_factors.mT
        other_tasks = shared.sum(axis=0) - shared
        return (
            self.diagonal_blocks @ blocks @ self.diagonal_blocks
            + self.shared_factors.mT @ other_tasks @ self.shared_factors
        )

    def compute_bilinear_forms(self, left_rows: IntegerArray, right_rows: IntegerArray) -> Array:
        """Return x' G y for the resolvent G and the features x and y of each pair of rows.

        The row indices in `left_rows` and `right_rows` are paired in order. Each array must index
        the rows of a single task.
        """
        task, other_task = self.pool.task_indices[[left_rows[0], right_rows[0]]]
        block = (
            self.diagonal_blocks[task]
            if task == other_task
            else self.shared_factors[task].T @ self.shared_factors[other_task]
        )
        return np.vecdot(self.compute_phi(left_rows) @ block, self.compute_phi(right_rows))

    def compute_shared_sample_sandwich(self, b: Array) -> Array:
        """Return the part of the weights' covariance that is due to samples common to two classes.

        Training on row s moves the weights by G `b[s]`, for the resolvent G. If rows s and t are
        the same sample, their selection is correlated, which adds correlation * outer(G `b[s]`, G
        `b[t]`). The result is each task's diagonal block of the sum of those terms.
        """
        left_products = np.zeros_like(self.shared_factors.mT)
        blocks = np.zeros_like(self.diagonal_blocks)
        for s, t, correlation in self.pool.shared_samples:
            task, other_task = self.pool.task_indices[[s[0], t[0]]]
            product = correlation * b[s].T @ b[t]
            left_products[task] += product @ self.shared_factors[other_task].T
            if task == other_task:
                blocks[task] += (
                    self.task_specific_blocks[task] @ product @ self.task_specific_blocks[task]
                )
        mixed = self.task_specific_blocks @ left_products @ self.shared_factors
        shared = (
            self.shared_factors.mT
            @ (self.shared_factors @ left_products).sum(axis=0)
            @ self.shared_factors
        )
        return blocks + shared + mixed + mixed.mT

    def compute_phi(self, rows: IntegerArray | slice) -> Array:
        """Return the features of `rows`, centred within their task, with a last column of ones."""
        return self.psi[rows] + self.class_means[self.pool.class_indices[rows]]
