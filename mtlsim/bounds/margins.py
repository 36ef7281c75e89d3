"""The margins of a sample, and the margin loss.

For row margins m, the loss at the margin rho is L(rho) = avg[clip(1 - m / rho, 0, 1)], where avg is
the mean with equal weight for each task.
"""

import numpy as np
from numpy.typing import ArrayLike

from mtlsim.bounds import validation
from mtlsim.core.arrays import Array

MARGINS = 2.0 ** (-np.arange(40) / 4)


def sample_margins(
    Z: ArrayLike, y: ArrayLike, task: ArrayLike, v: ArrayLike, T: ArrayLike | None = None
) -> Array:
    """Return the margin y (T z) . v[task] of each row z of `Z`.

    Parameters
    ----------
    Z : array of shape (n, d)
        Rows of norm at most 1.
    y, task : arrays of shape (n,)
        Their labels of +1 or -1, and their tasks, numbered from 0.
    v : array of shape (tasks, d)
        Each task's vector, of norm at most 1.
    T : array of shape (d, d), optional
        A symmetric preprocessor. The default is the identity.

    Returns
    -------
    ndarray of shape (n,)

    Examples
    --------
    >>> bounds.sample_margins([[0.6, 0.8]], [-1], [0], [[1, 0]])
    array([-0.6])
    """
    rows = validation.validate_unit_ball_rows(Z)
    vectors = validation.validate_finite_array("v", v, 2)
    task_indices, n = validation.validate_task_indices(task, len(rows))
    shape = (len(n), rows.shape[1])
    validation.require(vectors.shape == shape, f"v has shape {vectors.shape}; expected {shape}.")
    validation.validate_unit_ball_norms("Row {index} of v", np.vecdot(vectors, vectors))
    if T is not None:
        vectors = vectors @ validation.validate_symmetric_matrix("T", T, shape[1])
    return validation.validate_signs("y", y, len(rows)) * np.vecdot(rows, vectors[task_indices])


def margin_loss(margins: ArrayLike, task: ArrayLike, margin: float) -> float:
    """Return Maurer's empirical margin error: the mean ramp loss of the rows' `margins`.

    Parameters
    ----------
    margins, task : arrays of shape (n,)
        Each row's margin and task.
    margin : float
        A row's loss falls linearly from 1 at a margin of 0 to 0 at this margin.

    Returns
    -------
    float
        The mean over tasks of each task's mean loss.

    Examples
    --------
    >>> bounds.margin_loss([-0.1, 0.25, 0.9], [0, 0, 0], 0.5)
    0.5
    """
    values = validation.validate_finite_array("margins", margins, 1)
    task_indices, n = validation.validate_task_indices(task, len(values))
    validation.validate_positive("margin", margin)
    return float(np.clip(1 - values / margin, 0, 1) @ (1 / n[task_indices]) / len(n))
