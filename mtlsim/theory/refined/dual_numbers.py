"""Small tensors for many cells at once, with exact derivatives carried as dual numbers.

Finite differences would be lost in rounding. An array has its tensor axes first and its cell axes
last, so that NumPy's inner loops run over the many cells rather than the few tasks. Derivatives are
taken with respect to two scalars, t and t'.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from typing import Any

import numpy as np

from mtlsim.core.arrays import Array

CONSTANT_TERM, T_TERM, T_PRIME_TERM, MIXED_TERM = range(4)
# `contract_tensors` lets einsum use BLAS if it needs at least this many products per grid cell, and
# at least `_MIN_BLAS_REUSE` products per entry of its arrays, which BLAS needs to be copied.
_MIN_BLAS_MULTIPLICATIONS, _MIN_BLAS_REUSE = 1024, 3


def contract_tensors(subscripts: str, x: Array, y: Array) -> Array:
    """Return `np.einsum(subscripts, x, y)`, with `subscripts` naming only the leading axes.

    The remaining axes, which index the cells of the parameter grid, are broadcast.
    """
    full_subscripts, use_blas = _plan_contraction(subscripts, x.shape, y.shape)
    return np.einsum(full_subscripts, x, y, optimize=use_blas)


@lru_cache(maxsize=1024)
def _plan_contraction(
    subscripts: str, x_shape: tuple[int, ...], y_shape: tuple[int, ...]
) -> tuple[str, bool]:
    """Return `subscripts` with the broadcast axes, and whether the contraction should use BLAS."""
    x_indices, y_indices, output_indices = subscripts.replace("->", ",").split(",")
    sizes = dict(zip(x_indices, x_shape, strict=False)) | dict(
        zip(y_indices, y_shape, strict=False)
    )
    entry_count = sum(
        math.prod(map(sizes.__getitem__, indices))
        for indices in (x_indices, y_indices, output_indices)
    )
    min_count = max(_MIN_BLAS_MULTIPLICATIONS, _MIN_BLAS_REUSE * entry_count)
    use_blas = math.prod(sizes.values()) >= min_count
    return f"{x_indices}...,{y_indices}...->{output_indices}...", use_blas


def invert_matrices(matrices: Array) -> Array:
    """Return the inverses of `matrices` [row, column, ...], in the same layout."""
    # Reversing all axes transposes each matrix, and the second reversal undoes that.
    return np.ascontiguousarray(np.linalg.inv(matrices.T).T)


def append_axes(values: Array, axis_count: int) -> Array:
    """Return `values` with `axis_count` trailing axes of length 1, for broadcasting."""
    return values.reshape(*values.shape, *[1] * axis_count)


@dataclass(slots=True)
class DualArray:
    """An array x with its exact derivatives with respect to two scalars, t and t'.

    It is the dual number x + x_t t + x_t' t' + x_tt' t t', where t^2 = t'^2 = 0. The four terms are
    arrays that broadcast together.
    """

    # The array and its derivatives in two scalars t and t', keyed by a bit mask: 0 is the value, 1
    # is d/dt, 2 is d/dt', and 3 is the mixed second derivative.
    terms: dict[int, Array]

    def map_terms(self, linear_map: Callable[[Array], Array]) -> DualArray:
        """Return the result of applying `linear_map` to the value and to each derivative."""
        return DualArray({key: linear_map(term) for key, term in self.terms.items()})

    def truncate_terms(self, highest_term: int) -> DualArray:
        """Return a copy without the derivatives that are not needed for the term `highest_term`.

        `highest_term` is a key of `terms`. For example, `T_TERM` keeps the value and its first
        derivative in the scalar t, which is all that the product rule needs for that derivative.
        """
        return DualArray({key: term for key, term in self.terms.items() if not key & ~highest_term})

    def contract_with(self, subscripts: str, other: DualArray | Array) -> DualArray:
        """Return `contract_tensors(subscripts, self, other)` with all derivative terms."""
        return self._multiply_terms(other, partial(contract_tensors, subscripts))

    def compute_contraction_term(self, key: int, subscripts: str, other: DualArray) -> Array:
        """Return `self.contract_with(subscripts, other).terms[key]`, skipping the other terms."""
        terms = self.truncate_terms(key).terms.items()
        return reduce(
            np.add,
            (contract_tensors(subscripts, x, other.terms[key ^ left_key]) for left_key, x in terms),
        )

    def __getitem__(self, index: Any) -> DualArray:
        return self.map_terms(lambda term: term[index])

    def __add__(self, other: DualArray | Array) -> DualArray:
        left, right = self.terms, _get_terms(other)
        return DualArray(
            left | right | {key: left[key] + right[key] for key in left if key in right}
        )

    def __sub__(self, other: DualArray) -> DualArray:
        return self + other.map_terms(np.negative)

    def __mul__(self, other: DualArray | Array) -> DualArray:
        return self._multiply_terms(other, operator.mul)

    def _multiply_terms(
        self, other: DualArray | Array, bilinear_map: Callable[[Array, Array], Array]
    ) -> DualArray:
        """Return the product of `self` and `other` under `bilinear_map`, by the product rule."""
        terms: dict[int, Array] = {}
        other_terms = _get_terms(other).items()
        for left_key, x in self.terms.items():
            for right_key, y in other_terms:
                if not left_key & right_key:
                    key, product = left_key | right_key, bilinear_map(x, y)
                    terms[key] = terms[key] + product if key in terms else product
        return DualArray(terms)


def _get_terms(value: DualArray | Array) -> dict[int, Array]:
    return value.terms if isinstance(value, DualArray) else {CONSTANT_TERM: value}
