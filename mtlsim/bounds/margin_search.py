"""A compiled local search for the margin rho that minimises each bound.

The margin loss L(rho) plus the complexity term A / rho is convex in 1 / rho, so descent along the
grid finds the minimum from any start. The optimum at the previous (lambda, gamma) is a good start,
and each step is one pass over the rows, with no sort. Loops over rows compute in the type of the
scores, which is float32 or float64. Everything else is float64.
"""

from typing import Any

import numpy as np

from mtlsim.core.jit import compile_helper, compile_kernel

# The most rows that are summed in the type of the scores, before adding to a float64 total.
_BLOCK_ROW_COUNT = 512


@compile_kernel(
    "void({dtype}[:,:,:,::1], {dtype}[:,::1], {dtype}[:,:,::1], f8[:,:,:,::1], f8[:,:,:,::1],"
    " f8[:,:,:,:,::1], u8[::1], i8[::1], f8[:,:,::1], f8[::1], f8[:,:,:,:,::1])"
)
def search_margin_grid(
    scores: Any,
    row_factors: Any,
    scaled_labels: Any,
    coefficients: Any,
    offsets: Any,
    scales: Any,
    class_boundaries: Any,
    family_indices: Any,
    complexities: Any,
    margin_grid: Any,
    results: Any,
) -> None:
    """Find the margin in `margin_grid`, which descends from 1, that minimises each error bound.

    A cell is one [replicate, (lambda, gamma) pair, variant (value of beta)]. The arrays are:

    - `scores`, `coefficients`: as for `_combine_scores`.
    - `row_factors` [replicate, row], `offsets` [cell, class], `scaled_labels` [replicate, variant,
      row]: a row's margin is (score * factor + offset) * scaled label.
    - `scales` [cell, family, task]: multiply the margins, for each family of preprocessors. No
      scaled margin may exceed 1.
    - `class_boundaries`: each class's first row; unsigned, or the loops would not vectorise.
    - `family_indices` [bound]: each bound's index on the family axis.
    - `complexities` [replicate, variant, bound]: the bounds on the Rademacher complexity.
    - `results` [4, cell, bound], output: the fields of `BoundTerms`.
    """
    replicate_count, pair_count, variant_count, family_count, task_count = scales.shape
    margins, mean_margins = np.empty(scores.shape[3], scores.dtype), np.empty(task_count)
    best_indices = np.empty((variant_count, len(family_indices)), np.int64)
    losses = np.empty((family_count, len(margin_grid)))
    for replicate in range(replicate_count):
        for pair in range(pair_count):
            for variant in range(variant_count):
                cell = replicate, pair, variant
                _combine_scores(scores, coefficients, cell, margins)
                _convert_to_margins(
                    margins,
                    row_factors,
                    offsets,
                    scaled_labels,
                    cell,
                    class_boundaries,
                    mean_margins,
                )
                has_losses = False
                for bound in range(len(family_indices)):
                    family = family_indices[bound]
                    complexity = complexities[replicate, variant, bound]
                    mean_margin = 0.0
                    for task in range(task_count):
                        scale = scales[replicate, pair, variant, family, task]
                        mean_margin += scale * mean_margins[task] / task_count
                    # L(rho) >= 1 - mean_margin / rho, with equality at rho = 1. So rho = 1 is best
                    # unless the mean margin exceeds the complexity.
                    index, loss = np.int64(0), 1 - mean_margin
                    if mean_margin > complexity:
                        if not has_losses:
                            losses.fill(-1.0)
                            has_losses = True
                        # No start depends on another replicate, so neither does any rounding.
                        start = best_indices[variant, bound] if pair else index
                        index = _find_best_margin_index(
                            margins,
                            class_boundaries,
                            scales,
                            cell,
                            family,
                            complexity,
                            margin_grid,
                            losses,
                            start,
                        )
                        loss = losses[family, index]
                    best_indices[variant, bound] = index
                    results[0, replicate, pair, variant, bound] = margin_grid[index]
                    results[1, replicate, pair, variant, bound] = max(loss, 0.0)
                    results[2, replicate, pair, variant, bound] = complexity / margin_grid[index]
                    vacuity = complexity / mean_margin if mean_margin else np.inf
                    results[3, replicate, pair, variant, bound] = vacuity


@compile_helper
def _combine_scores(scores: Any, coefficients: Any, cell: Any, out: Any) -> None:
    """Set `out` [row] to each training row's score in `cell`, without the intercept.

    The classifier's weights combine basis vectors with `coefficients` [cell, vector], and `scores`
    [replicate, pair, vector, row] holds each row's dot product with those vectors. If
    `coefficients` is empty, `scores` is already [cell, row].
    """
    replicate, pair, variant = cell
    vector_count, to_score_type = coefficients.shape[3], out.dtype.type
    if not vector_count:
        for row in range(len(out)):
            out[row] = scores[replicate, pair, variant, row]
    # Add the scores of four basis vectors per pass, as writing `out` limits the speed. Indices past
    # the last vector are clamped to it, and get a coefficient of zero.
    for i in range(0, vector_count, 4):
        j = min(i + 1, vector_count - 1)
        k = min(i + 2, vector_count - 1)
        m = min(i + 3, vector_count - 1)
        a = to_score_type(coefficients[replicate, pair, variant, i])
        b = to_score_type(coefficients[replicate, pair, variant, j] * (j > i))
        c = to_score_type(coefficients[replicate, pair, variant, k] * (k > j))
        d = to_score_type(coefficients[replicate, pair, variant, m] * (m > k))
        for row in range(len(out)):
            first = a * scores[replicate, pair, i, row] + b * scores[replicate, pair, j, row]
            second = c * scores[replicate, pair, k, row] + d * scores[replicate, pair, m, row]
            out[row] = first + second + out[row] if i else first + second


@compile_helper
def _convert_to_margins(
    values: Any,
    row_factors: Any,
    offsets: Any,
    scaled_labels: Any,
    cell: Any,
    class_boundaries: Any,
    means: Any,
) -> None:
    """Replace the scores `values` [row] of `cell` by margins clipped below at 0.

    Set `means` [task] to the mean of the results.
    """
    replicate, pair, variant = cell
    zero = values.dtype.type(0)
    for task in range(len(means)):
        total = 0.0
        for group in range(2 * task, 2 * task + 2):
            offset = values.dtype.type(offsets[replicate, pair, variant, group])
            start, stop = class_boundaries[group], class_boundaries[group + 1]
            while start < stop:
                block_stop, block_total = min(start + np.uint64(_BLOCK_ROW_COUNT), stop), zero
                for row in range(start, block_stop):
                    score = values[row] * row_factors[replicate, row] + offset
                    margin = score * scaled_labels[replicate, variant, row]
                    values[row] = margin = margin if margin > zero else zero
                    block_total += margin
                start, total = block_stop, total + np.float64(block_total)
        means[task] = total / (class_boundaries[2 * task + 2] - class_boundaries[2 * task])


@compile_helper
def _find_best_margin_index(
    margins: Any,
    class_boundaries: Any,
    scales: Any,
    cell: Any,
    family: int,
    complexity: float,
    margin_grid: Any,
    losses: Any,
    start: Any,
) -> Any:
    """Return the index of the rho in `margin_grid` that minimises loss + `complexity` / rho.

    The loss is the mean of clip(1 - scale * margin / rho, 0, 1), weighting tasks equally. From the
    index `start`, the search moves to larger margins while that lowers the sum, and otherwise to
    smaller ones. `losses` [family, index] caches the loss, and is -1 where it is not yet computed.
    """
    replicate, pair, variant = cell
    task_count = scales.shape[4]
    best_index, best_value, index, step = start, np.inf, start, -1
    while True:
        value = np.inf
        if 0 <= index < len(margin_grid):
            if losses[family, index] == -1:
                total = 0.0
                for task in range(task_count):
                    total += _compute_capped_mean(
                        margins,
                        class_boundaries[2 * task],
                        class_boundaries[2 * task + 2],
                        scales[replicate, pair, variant, family, task] / margin_grid[index],
                    )
                losses[family, index] = 1 - total / task_count
            value = losses[family, index] + complexity / margin_grid[index]
        # On a tie, prefer the larger margin (a negative `step` moves towards larger margins), so
        # that the result does not depend on `start`.
        if value < best_value or (value == best_value < np.inf and step < 0):
            best_index, best_value, index = index, value, index + step
        elif step < 0 and best_index == start:
            index, step = start + 1, 1
        else:
            return best_index


@compile_helper
def _compute_capped_mean(values: Any, start: Any, stop: Any, factor: float) -> Any:
    """Return the mean of min(`factor` * value, 1) over `values[start:stop]`."""
    # The cap is 1, because repeated additions of another constant would have correlated errors.
    multiplier, one = values.dtype.type(factor), values.dtype.type(1)
    total, count = 0.0, stop - start
    while start < stop:
        block_stop = min(start + np.uint64(_BLOCK_ROW_COUNT), stop)
        block_total = values.dtype.type(0)
        for row in range(start, block_stop):
            term = multiplier * values[row]
            block_total += term if term < one else one
        start, total = block_stop, total + np.float64(block_total)
    return total / count
