"""The overlaps K of a training sample's embedded rows z, at every variant (value of beta).

K_lr is the inner product of the second moments S_l and S_r of two tasks. It is also the mean of
z' S_l z over the rows of task r, and the mean of (z . z')^2 over the rows of both. So a task needs
either its p x p moment, or only the Gram matrix of its rows.

The variants differ in the head (the first m features) of a row, and so in its norm. That only
rescales the tail (the other features and the constant c), so they share the tails' Gram matrix.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mtlsim.bounds.embedding import EmbeddedSample
from mtlsim.bounds.overlaps import compute_frobenius_products
from mtlsim.core.arrays import Array, iter_slices
from mtlsim.core.linalg import multiply_flattened
from mtlsim.problem import Sample

# The most rows that one matrix product sums, before adding to a float64 total.
_BLOCK_ROW_COUNT = 2048
# Work arrays may have this many entries per replicate, or twice as many as the sample.
_MAX_WORK_FLOATS = 2**22


class _Plan(NamedTuple):
    flop_count: float
    moment_count: int  # this many leading tasks use their moments, and the others a Gram matrix
    variant_count: int  # the most variants to compute together


def compute_sample_overlaps(embedded: EmbeddedSample) -> Array:
    """Return K [replicate, variant, task, task], with matrix products in `embedded.dtype`."""
    sample = embedded.sample
    plan, n = _choose_plan(sample), sample.counts.sum(axis=1)
    parts = [
        _compute_moment_products(embedded, variants, plan.moment_count)
        for variants in iter_slices(len(sample.shifts), plan.variant_count)
    ]
    return np.concatenate(parts, axis=1) / (n[:, None] * n)


def _choose_plan(sample: Sample) -> _Plan:
    """Return the method with the fewest floating-point operations that fits in memory."""
    variant_count, task_count, _, m = sample.shifts.shape
    n, p = sample.counts.sum(axis=1), sample.rows.shape[-1] + 1
    change_counts = _find_changed_tasks(sample.shifts).sum(axis=0)
    flop_count = p**2 * (change_counts @ n + 2 * variant_count * task_count**2)
    plans = [_Plan(flop_count, task_count, variant_count)]
    max_floats = max(_MAX_WORK_FLOATS, 2 * n.sum() * p)
    for moment_count in range(min(task_count, 2)):
        gram_size = int(n[moment_count:].sum())
        if gram_size**2 > max_floats:
            continue
        gram_flops = gram_size**2 * p
        moment_flops = moment_count * p**2 * float(n[0] + 2 * gram_size)
        plans.append(_Plan(variant_count * (gram_flops + moment_flops), moment_count, 1))
        slice_size = max(1, max_floats // ((m + task_count) * gram_size + task_count * m * p))
        slice_count = -(-variant_count // slice_size)
        flop_count = slice_count * gram_flops + max(slice_count, change_counts[0]) * moment_flops
        flop_count += 2 * variant_count * (gram_size**2 + m * p * (gram_size + 2 * task_count**2))
        plans.append(_Plan(flop_count, moment_count, slice_size))
    return min(plans)


def _find_changed_tasks(shifts: Array) -> Array:
    """Return a mask [variant, task] of the `shifts` that differ from the previous variant's."""
    is_changed = np.ones(shifts.shape[:2], bool)
    is_changed[1:] = (shifts[1:] != shifts[:-1]).any(axis=(2, 3))
    return is_changed


def _compute_moment_products(embedded: EmbeddedSample, variants: slice, moment_count: int) -> Array:
    """Return n_l n_r K_lr at `variants`, forming the moments of the first `moment_count` tasks."""
    sample, (replicate_count, _, size) = embedded.sample, embedded.scaled_rows.shape
    is_changed = _find_changed_tasks(sample.shifts[variants, :moment_count])
    gram_terms = None
    if moment_count < len(sample.counts):
        gram_terms = _GramTerms(embedded, variants, moment_count)
    moments = np.empty((replicate_count, moment_count, size, size))
    moment_products = np.empty((replicate_count, len(is_changed), moment_count, moment_count))
    for index in np.flatnonzero(is_changed.any(axis=1)).tolist():
        for task in np.flatnonzero(is_changed[index]).tolist():
            S = _sum_outer_products(embedded, variants.start + index, sample.get_task_slice(task))
            moments[:, task] = S
            if gram_terms:
                gram_terms.set_moment(task, index, S.astype(embedded.dtype, copy=False))
        moment_products[:, index:] = compute_frobenius_products(moments)[:, None]
    if not gram_terms:
        return moment_products
    products = gram_terms.compute_products()
    products[..., :moment_count, :moment_count] = moment_products
    return products


def _sum_outer_products(embedded: EmbeddedSample, variant: int, rows: slice) -> Array:
    """Return the sum [replicate, feature, feature] of z z' over the `rows` at `variant`."""
    total = None
    for block in iter_slices(rows.stop - rows.start, _BLOCK_ROW_COUNT):
        Z = embedded.build_rows(variant, slice(rows.start + block.start, rows.start + block.stop))
        total = Z.mT @ Z if total is None else np.add(total, Z.mT @ Z, dtype=float)
    assert total is not None
    return total


class _GramTerms:
    """The moment products of the tasks from `first_task` on, the Gram tasks, with every task.

    Moments are sums here, not means. A row is z = (h, s t), where only the head h and the scalar s
    depend on the variant. The inner product of two moments has two parts. Their first m rows, for
    the head, are formed explicitly. The rest, S_tt, contributes the sum of s^2 t' S_tt t over the
    rows of a Gram task.
    """

    def __init__(self, embedded: EmbeddedSample, variants: slice, first_task: int) -> None:
        sample, (replicate_count, _, size) = embedded.sample, embedded.scaled_rows.shape
        variant_count, task_count, _, self._m = sample.shifts[variants].shape
        task_offsets = sample.class_offsets[2 * first_task :: 2]
        self._first_task, self._offsets = first_task, task_offsets - task_offsets[0]
        rows, shape = slice(task_offsets[0], None), (replicate_count, variant_count)
        if variant_count > 1:
            self._h = embedded.build_heads(variants, rows).mT.copy()  # [..., m, row]
            self._s = embedded.compute_tail_factors(variants, rows)
            self._t = embedded.scaled_rows[:, rows, self._m :]
        else:  # there is nothing to share, so the whole row counts as the tail
            self._m, self._s = 0, np.ones((*shape, self._offsets[-1]), embedded.dtype)
            self._t = embedded.build_rows(variants.start, rows)
        self._head_moments = np.empty((*shape, task_count, self._m, size))
        self._tail_forms = np.empty((*shape, task_count, self._offsets[-1]))  # t' S_tt t

    def set_moment(self, task: int, first_variant: int, S: Array) -> None:
        """Use the moment `S` for `task`, which is not a Gram task, from `first_variant` on."""
        m, t = self._m, self._t
        self._head_moments[:, first_variant:, task] = S[:, None, :m]
        self._tail_forms[:, first_variant:, task] = np.vecdot(t @ S[:, m:, m:], t)[:, None]

    def compute_products(self) -> Array:
        """Return [replicate, variant, task, task], which is valid where either is a Gram task."""
        m, first, s, t = self._m, self._first_task, self._s, self._t
        weights, squared_gram = s**2, t @ t.mT
        squared_gram *= squared_gram
        for task, (start, stop) in enumerate(pairwise(self._offsets.tolist()), first):
            rows = slice(start, stop)
            self._tail_forms[:, :, task] = weights[..., rows] @ squared_gram[:, rows]
            if m:
                h = self._h[..., rows]
                self._head_moments[:, :, task, :, :m] = h @ h.mT
                self._head_moments[:, :, task, :, m:] = multiply_flattened(
                    h * s[:, :, None, rows], t[:, rows]
                )
        # A moment has its head-tail block twice, on both sides of the diagonal.
        self._head_moments[..., m:] *= np.sqrt(2)
        K = compute_frobenius_products(self._head_moments)
        K[..., first:] += np.add.reduceat(
            self._tail_forms * weights[:, :, None], self._offsets[:-1], axis=-1
        )
        K[..., first:, :first] = K[..., :first, first:].mT
        return K
