"""The compiled loops of `dual_iteration`, in the symbols of `tridiagonal`.

A block is [replicate k, coordinate i, column j], and per-column scalars are [replicate, column].
Inner loops run over the columns, so that they vectorise. A tridiagonal matrix is as
`tridiagonalise` returns it. The kernels call no helpers and allocate nothing, as either would
multiply their compile time.
"""

from typing import Any

from mtlsim.core.jit import compile_kernel

_BLOCK, _BLOCK32, _SCALARS = "f8[:,:,::1]", "f4[:,:,::1]", "f8[:,::1]"
_TINY = 1e-300  # added to denominators that are 0 once a residual is 0


def _format_signature(*argument_types: str) -> str:
    return f"void({', '.join(argument_types)})"


@compile_kernel(_format_signature(_BLOCK, _SCALARS, _BLOCK))
def factorise_tridiagonal(T: Any, shifts: Any, out: Any) -> None:
    """Set the block `out` to the inverse pivots 1 / D, where L D L' = `T` + shift I."""
    replicate_count, size, width = out.shape
    for k in range(replicate_count):
        for j in range(width):
            out[k, 0, j] = 1 / (T[k, 0, 0] + shifts[k, j])
        for i in range(1, size):
            diagonal, square = T[k, 0, i], T[k, 1, i - 1] ** 2
            for j in range(width):
                out[k, i, j] = 1 / (diagonal + shifts[k, j] - square * out[k, i - 1, j])


@compile_kernel(_format_signature(*["{dtype}[:,:,::1]"] * 3))
def solve_tridiagonal(T: Any, inverse_pivots: Any, x: Any) -> None:
    """Overwrite the block `x` with (`T` + shift I)^-1 `x`, given the shifts' `inverse_pivots`."""
    replicate_count, size, width = x.shape
    for k in range(replicate_count):
        for j in range(width):
            x[k, 0, j] *= inverse_pivots[k, 0, j]
        for i in range(1, size):
            left = T[k, 1, i - 1]
            for j in range(width):
                x[k, i, j] = (x[k, i, j] - left * x[k, i - 1, j]) * inverse_pivots[k, i, j]
        for i in range(size - 2, -1, -1):
            right = T[k, 1, i]
            for j in range(width):
                x[k, i, j] -= right * inverse_pivots[k, i, j] * x[k, i + 1, j]


@compile_kernel(_format_signature(_BLOCK, _BLOCK, _SCALARS, _BLOCK, _BLOCK))
def form_primal_rhs(v0: Any, b: Any, rho_kappa: Any, z: Any, out: Any) -> None:
    """Add `b` to `z`, which holds V' c, and set `out` to `v0` + `rho_kappa` z."""
    replicate_count, size, width = z.shape
    for k in range(replicate_count):
        for i in range(size):
            for j in range(width):
                z[k, i, j] += b[k, i, j]
                out[k, i, j] = v0[k, i, j] + rho_kappa[k, j] * z[k, i, j]


@compile_kernel(_format_signature(*[_BLOCK] * 3, *[_SCALARS] * 3, _BLOCK, _SCALARS))
def form_other_weights(
    v0: Any, b: Any, w0: Any, inverse_r: Any, kappa: Any, inverse_rho: Any, z: Any, energy: Any
) -> None:
    """Overwrite `z` with w_1, and add `v0` . `w0` / rho + `b` . w_1 to `energy`."""
    replicate_count, size, width = z.shape
    for k in range(replicate_count):
        for i in range(size):
            for j in range(width):
                w1 = z[k, i, j] = inverse_r[k, j] * z[k, i, j] + kappa[k, j] * w0[k, i, j]
                energy[k, j] += inverse_rho[k, j] * v0[k, i, j] * w0[k, i, j] + b[k, i, j] * w1


@compile_kernel(_format_signature(*[_BLOCK] * 3, *[_SCALARS] * 2))
def form_residuals(y: Any, c: Any, e: Any, energy: Any, squares: Any) -> None:
    """Overwrite `e`, which holds V w_1, with the residual `y` - `c` - V w_1.

    Add `y` . V w_1 to `energy`, and the residual's squared norm to `squares`.
    """
    replicate_count, size, width = e.shape
    for k in range(replicate_count):
        for i in range(size):
            for j in range(width):
                energy[k, j] += y[k, i, j] * e[k, i, j]
                e[k, i, j] = y[k, i, j] - c[k, i, j] - e[k, i, j]
                squares[k, j] += e[k, i, j] ** 2


@compile_kernel(_format_signature(*[_BLOCK] * 2, *[_SCALARS] * 4, _BLOCK, _BLOCK32))
def update_directions(
    e: Any,
    preconditioned: Any,
    squares: Any,
    norms: Any,
    scales: Any,
    workspace: Any,
    direction: Any,
    scaled_direction: Any,
) -> None:
    """Set `direction` to the next search direction for the residual `e`.

    `squares` holds e . e. `norms` is updated to e . `preconditioned`. `scaled_direction` is set to
    the direction times `scales`, which are chosen to bring it within float32's range.
    """
    replicate_count, size, width = e.shape
    for k in range(replicate_count):
        for j in range(width):
            workspace[k, j], norms[k, j] = norms[k, j], _TINY
        for i in range(size):
            for j in range(width):
                norms[k, j] += e[k, i, j] * preconditioned[k, i, j]
        for j in range(width):
            workspace[k, j] = norms[k, j] / workspace[k, j]
            scales[k, j] = (squares[k, j] + _TINY) ** 0.5 / norms[k, j]
        for i in range(size):
            for j in range(width):
                value = preconditioned[k, i, j] + workspace[k, j] * direction[k, i, j]
                direction[k, i, j], scaled_direction[k, i, j] = value, value * scales[k, j]


@compile_kernel(_format_signature(_BLOCK, _SCALARS, _BLOCK, _SCALARS, _BLOCK32, _BLOCK, _SCALARS))
def multiply_system(
    T1: Any, inverse_r: Any, x: Any, weights: Any, coupling: Any, out: Any, curvatures: Any
) -> None:
    """Set `out` to K x = (I + `T1` / r) `x` + `weights` `coupling`, and `curvatures` to x' K x."""
    replicate_count, size, width = x.shape
    for k in range(replicate_count):
        for j in range(width):
            curvatures[k, j] = 0
        for i in range(size):
            # The last entry of T1[k, 1] is 0, so the neighbours may wrap around at both corners.
            below, above = (i - 1) % size, (i + 1) % size
            left, diagonal, right = T1[k, 1, below], T1[k, 0, i], T1[k, 1, i]
            for j in range(width):
                term = left * x[k, below, j] + diagonal * x[k, i, j] + right * x[k, above, j]
                value = x[k, i, j] + inverse_r[k, j] * term + weights[k, j] * coupling[k, i, j]
                out[k, i, j] = value
                curvatures[k, j] += x[k, i, j] * value


@compile_kernel(_format_signature(_SCALARS, *[_BLOCK] * 4, _SCALARS))
def take_steps(steps: Any, direction: Any, product: Any, c: Any, e: Any, squares: Any) -> None:
    """Move `c` by `steps` along `direction`, and update the residual `e` and its `squares`.

    `product` is K times `direction`.
    """
    replicate_count, size, width = e.shape
    for k in range(replicate_count):
        for j in range(width):
            squares[k, j] = 0
        for i in range(size):
            for j in range(width):
                c[k, i, j] += steps[k, j] * direction[k, i, j]
                e[k, i, j] -= steps[k, j] * product[k, i, j]
                squares[k, j] += e[k, i, j] ** 2
