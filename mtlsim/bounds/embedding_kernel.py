"""The compiled pass over a sample's rows that `EmbeddedSample` needs."""

from typing import Any

import numpy as np

from mtlsim.core.jit import compile_kernel


@compile_kernel(
    "void({dtype}[:,:,::1], f8[:,:,::1], f8[:,::1], f8[:,:,::1], i8[::1], f8[:,:,::1],"
    " f8[:,::1], f8)"
)
def scale_rows(
    scaled_rows: Any,
    lengths: Any,
    min_lengths: Any,
    rows: Any,
    row_classes: Any,
    shifts: Any,
    fixed_shifts: Any,
    c: float,
) -> None:
    """Fill the first three arrays, which are the attributes of `EmbeddedSample`.

    `rows` is [replicate, row, feature], and `row_classes` holds each row's class. `shifts` is
    [variant, class, m], and `fixed_shifts` is [class, m].
    """
    replicate_count, row_count, feature_count = rows.shape
    # Loops with unsigned limits need no test for negative indices, so they vectorise.
    m, p = np.uint64(shifts.shape[2]), np.uint64(feature_count)
    for replicate in range(replicate_count):
        for row in range(row_count):
            group, tail_square, min_length = row_classes[row], c * c, np.inf
            for i in range(m, p):
                tail_square += rows[replicate, row, i] * rows[replicate, row, i]
            for variant in range(len(shifts)):
                square = tail_square
                for i in range(m):
                    value = rows[replicate, row, i] + shifts[variant, group, i]
                    square += value * value
                lengths[replicate, variant, row] = length = np.sqrt(square)
                min_length = min_length if min_length < length else length
            min_lengths[replicate, row], inverse = min_length, 1 / min_length
            for i in range(p):
                scaled_rows[replicate, row, i] = rows[replicate, row, i] * inverse
            for i in range(m):
                value = rows[replicate, row, i] + fixed_shifts[group, i]
                scaled_rows[replicate, row, i] = value * inverse
            scaled_rows[replicate, row, p] = c * inverse
