"""A training sample split into its class means and its class-centred rows.

The sample has n rows and p features, and its variants differ only in the first m features. q is the
number of working coordinates: p, or fewer if the data spans a much smaller subspace.
"""

from dataclasses import dataclass

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.linalg import multiply_flattened
from mtlsim.lssvm.class_solver import ClassSolver
from mtlsim.lssvm.regression_solver import RegressionSolver
from mtlsim.lssvm.solver import Scatters, Solver
from mtlsim.problem import Sample

# A feature is nearly constant if two samples differ from its mean by less than this fraction of it.
_MIN_RELATIVE_DEVIATION = 1e-2


@dataclass(frozen=True)
class CentredSample:
    """A sample split into its class means and its rows minus those means.

    The task relatedness beta changes only the class means, so all its values (variants) share the
    centred rows. p is the feature count, and q <= p is the size of the basis in which the rows are
    stored.
    """

    # Each task's rows minus their class means, [..., row, basis vector].
    blocks: list[Array]
    class_means: Array  # [..., variant (value of beta), task, label, feature]
    counts: IntegerArray
    # The orthonormal basis of `blocks`, [..., basis vector, feature], or None for the feature axes.
    basis: Array | None

    def build_solver(self, scatters: Scatters, rotation: Array | None = None) -> Solver:
        """Return a `Solver` for `scatters`, the within-class scatter matrices of `self.blocks`.

        If the orthogonal matrix `rotation` is given, `scatters` is expressed in the basis formed by
        its rows.
        """
        p, basis = self.class_means.shape[-1], self._rotate_basis(rotation)
        return Solver.from_class_means(scatters, self.class_means, self.counts, p, basis)

    def compute_between_class_rows(self) -> Array:
        """Return rows [..., task, basis vector] for the first variant of two classes.

        A task's total scatter matrix is its within-class one plus the outer product of its row.
        """
        means = self.class_means[..., 0, :, :, :]
        scales = np.sqrt(self.counts.prod(axis=1) / self.counts.sum(axis=1))
        return _to_basis(scales[:, None] * (means[..., 0, :] - means[..., 1, :]), self.basis)

    def build_regression_solver(
        self, targets: Array, scatters: Scatters, rotation: Array | None = None
    ) -> RegressionSolver:
        """Return the solver for the real `targets` [..., variant, row], as `build_solver` does."""
        products, target_means = self._compute_cross_products(targets, rotation)
        basis, p = self._rotate_basis(rotation), self.class_means.shape[-1]
        task_means = _to_basis(self.class_means[..., 0, :], basis)
        return RegressionSolver.from_cross_products(
            scatters, products, task_means, target_means, p, basis
        )

    def build_class_solver(
        self, targets: Array, is_mixed: bool, scatters: Scatters, rotation: Array | None = None
    ) -> ClassSolver:
        """Return the solver for the `targets` [..., score, row] of +1 and -1.

        `is_mixed` says whether they can differ within a class of `counts`.
        """
        products, target_means = self._compute_cross_products(targets, rotation)
        basis, p = self._rotate_basis(rotation), self.class_means.shape[-1]
        sizes = self.counts.ravel()
        class_targets = np.add.reduceat(targets, np.cumsum(sizes) - sizes, axis=-1) / sizes
        class_targets = class_targets.mT.reshape(*targets.shape[:-2], *self.counts.shape, -1)
        # Subtract the first class, so that a large common mean cancels exactly.
        contrast_matrices = _build_contrast_matrices(self.counts)
        contrasts, contrast_targets = (
            contrast_matrices @ (values - values[..., :1, :])
            for values in (self.class_means, class_targets)
        )
        task_means = np.vecmat(self.counts / self.counts.sum(axis=1)[:, None], self.class_means)
        return ClassSolver(
            scatters,
            _to_basis(contrasts, basis),
            contrast_targets,
            products if is_mixed else None,
            _to_basis(task_means, basis),
            target_means,
            p,
            basis,
        )

    def _compute_cross_products(
        self, targets: Array, rotation: Array | None
    ) -> tuple[Array, Array]:
        """Return the products of `blocks` with the centred `targets` [..., j, row], and their mean.

        The results are [..., j, task, coordinate] and [..., j, task].
        """
        task_targets = np.split(targets, np.cumsum(self.counts.sum(axis=1))[:-1], axis=-1)
        target_means = np.stack([y.mean(axis=-1) for y in task_targets], axis=-1)
        products = np.stack(
            [
                (y - target_means[..., task, None]) @ block
                for task, (y, block) in enumerate(zip(task_targets, self.blocks, strict=True))
            ],
            axis=-2,
        )
        return _to_basis(products, rotation), target_means

    def _rotate_basis(self, rotation: Array | None) -> Array | None:
        if rotation is None:
            return self.basis
        return rotation if self.basis is None else rotation @ self.basis


def _to_basis(vectors: Array, basis: Array | None) -> Array:
    return vectors if basis is None else multiply_flattened(vectors, basis.mT)


def _build_contrast_matrices(counts: IntegerArray) -> Array:
    """Return the Helmert contrasts [task, contrast, label] for the class sizes `counts`.

    Contrast j compares class j + 1 with the pooled classes before it. The outer products of the
    contrasts of the class means sum to the between-class scatter matrix.
    """
    class_count, totals = counts.shape[1], np.cumsum(counts, axis=1)
    pooled = np.tri(class_count - 1, class_count) * counts[:, None] / totals[:, :-1, None]
    norms = np.sqrt(totals[:, :-1] / totals[:, 1:] * counts[:, 1:])
    return norms[..., None] * (pooled - np.eye(class_count)[1:])


def centre_sample(sample: Sample, span_all_means: bool = False) -> CentredSample:
    """Subtract the class means from `sample`, and reduce its dimension where possible.

    With far fewer rows than features, the rows are stored in an orthonormal basis of the span of
    the data. With `span_all_means`, that basis also spans the differences between the class means
    of different tasks.
    """
    (*batch_shape, n, p), (task_count, m) = sample.rows.shape, sample.shifts.shape[1::2]
    row_means = np.zeros((*batch_shape, *sample.counts.shape, p))
    centred = np.empty_like(sample.rows)
    for task, label, rows in sample.iter_class_slices():
        if rows.start == rows.stop:  # label noise can leave an observed class empty
            continue
        row_means[..., task, label, None, :] = _subtract_mean(
            sample.rows[..., rows, :], centred[..., rows, :]
        )
    means = np.repeat(row_means[..., None, :, :, :], len(sample.shifts), axis=-4)
    means[..., :m] += sample.shifts

    basis = None
    if n + task_count * max(sample.counts.shape[1] - 1, 1) + m < 0.8 * p:
        # The trained weights are linear combinations of the centred rows and the class-mean
        # differences, so training in a basis of their span gives the same result.
        mean_differences = (row_means[..., :1, :] - row_means[..., 1:, :]).reshape(
            *batch_shape, -1, p
        )
        if span_all_means:
            between_tasks = np.diff(row_means[..., 0, :], axis=-2)
            mean_differences = np.concatenate([mean_differences, between_tasks], axis=-2)
        shift_axes = np.broadcast_to(np.eye(m, p), (*batch_shape, m, p))
        span_basis, triangular = np.linalg.qr(
            np.concatenate([centred, mean_differences, shift_axes], axis=-2).mT
        )
        basis, centred = span_basis.mT, np.ascontiguousarray(triangular[..., :n].mT)
    blocks = [centred[..., sample.get_task_slice(task), :] for task in range(task_count)]
    return CentredSample(blocks, means, sample.counts, basis)


def _subtract_mean(rows: Array, out: Array) -> Array:
    """Set `out` to `rows` [..., row, feature] minus their mean. Return it, [..., 1, feature]."""
    weights, first_row = np.full((1, rows.shape[-2]), 1 / rows.shape[-2]), rows[..., :1, :]
    mean = weights @ rows
    # Rounding the mean of a nearly constant feature would lose its variation. Average its
    # differences from the first row instead, so that a constant feature becomes exactly zero.
    deviations = np.abs(first_row - mean) + np.abs(rows[..., -1:, :] - mean)
    is_nearly_constant = deviations < _MIN_RELATIVE_DEVIATION * np.abs(mean)
    if not is_nearly_constant.any():
        np.subtract(rows, mean, out=out)
        return mean
    reference = np.where(is_nearly_constant, first_row, 0)
    offset = weights @ np.subtract(rows, reference, out=out)
    out -= offset
    return reference + offset
