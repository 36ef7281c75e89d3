"""Upper bounds on the Rademacher complexity, for tasks of any sizes.

There are k tasks, and each of task l's n_l samples z has the weight 1 / (k n_l). K holds the inner
products of the tasks' second moments. With r_l = 1 / sqrt(n_l), and t_l task l's mean |z|^2:

    Lemma 1     (2/k) sum r_l sqrt(t_l)
    (8), (10)   (2/k) (sum r_l^2 t_l + sum_{l != j} r_l r_j sqrt(K_lj))^(1/2)
    (9)         (2/k) (sum r_l)^(1/2) (2 sum r_l^2 t_l^2 + r' K r)^(1/4)
    (11)        as (9), with 3 for 2

(10) and (11) take t_l = 1. For equal n_l, these reduce to the paper's formulas.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mtlsim.bounds import validation
from mtlsim.bounds.overlaps import Overlaps
from mtlsim.bounds.validation import InteractingFamily
from mtlsim.core.arrays import Array


@dataclass(frozen=True)
class Complexity:
    """An upper bound on the Rademacher complexity: `factor * (own + overlap) ** power`.

    Attributes
    ----------
    value : float or ndarray
        The bound, with any leading axes of the overlaps.
    factor, own, overlap, power : floats
        The parts of `value`. `own` is the sum of the single-task terms, and `overlap` is a weighted
        sum over the inner products of the tasks' second moments.
    empirical : bool
        True if computed from a sample, and False if from a population.
    """

    factor: float
    own: float
    overlap: Array | float
    power: float
    empirical: bool

    @property
    def value(self) -> Array | float:
        return self.factor * (self.own + self.overlap) ** self.power


def lemma1(overlaps: Overlaps, radius: float = 1.0) -> Complexity:
    """Return Maurer's Lemma 1 bound on the Rademacher complexity of independent classifiers.

    Parameters
    ----------
    overlaps : Overlaps
        The inner products of the tasks' second moments, in a sample or a population.
    radius : float
        The largest norm of a task's weight vector.

    Returns
    -------
    Complexity

    Examples
    --------
    >>> print(f"{bounds.lemma1(overlaps).value:.4f}")
    0.0447
    """
    validation.validate_positive("radius", radius)
    single_task_term = np.sqrt(overlaps.traces / overlaps.n).sum()
    return Complexity(2 * radius / len(overlaps.n), single_task_term, 0.0, 1, overlaps.empirical)


def fixed_preprocessor(
    Z: ArrayLike, task: ArrayLike, T: ArrayLike, radius: float = 1.0
) -> Complexity:
    """Bound the Rademacher complexity for a preprocessor `T` chosen before seeing the rows `Z`.

    This is Maurer's equation (7). `T` is a linear map applied to the rows of every task.

    Parameters
    ----------
    Z, task : arrays of shape (n, d) and (n,)
        Rows of norm at most 1, and their tasks.
    T : array of shape (d, d)
        A symmetric matrix whose eigenvalues lie in [-1, 1].
    radius : float
        As for `lemma1`.

    Returns
    -------
    Complexity

    Examples
    --------
    >>> print(f"{bounds.fixed_preprocessor(Z, task, T).value:.4f}")
    0.0200
    """
    rows = validation.validate_unit_ball_rows(Z)
    operator = validation.validate_symmetric_matrix("T", T, rows.shape[1])
    validation.validate_unit_ball_norms("T", np.linalg.eigvalsh(operator) ** 2)
    return lemma1(Overlaps.of_sample(rows @ operator, task), radius)


def theorem5(
    overlaps: Overlaps, family: InteractingFamily, norm: float = 1.0, radius: float = 1.0
) -> Complexity:
    """Return Maurer's Theorem 5 bound on the Rademacher complexity with a shared preprocessor.

    A task scores a row z as (T z) . v, with its own vector v and the shared matrix T. The class is
    every symmetric T with `operator_norm(T, family) <= norm`, and every v with norm at most
    `radius`. The bound is equation (8) or (9) for a sample's `overlaps`, and (10) or (11) for a
    population's.

    Parameters
    ----------
    overlaps : Overlaps
        The inner products of the tasks' second moments, in a sample or a population.
    family : "hs" or "quartic"
        The norm that limits T.
    norm, radius : floats
        The upper limits on the norms of T and of each task's vector.

    Returns
    -------
    Complexity

    Examples
    --------
    >>> print(f"{bounds.theorem5(overlaps, 'hs').value:.4f}")
    0.0375
    """
    validation.validate_choice("family", family, "hs", "quartic")
    validation.validate_positive("norm", norm)
    validation.validate_positive("radius", radius)
    r, empirical = overlaps.n**-0.5, overlaps.empirical
    traces = overlaps.traces if empirical else np.ones(len(r))
    factor = 2 * radius * norm / len(r)
    if family == "hs":
        cross_task_roots = np.sqrt(np.maximum(overlaps.K, 0)) * (1 - np.eye(len(r)))
        return Complexity(factor, float(r**2 @ traces), cross_task_roots @ r @ r, 1 / 2, empirical)
    single_task_term = (2 if empirical else 3) * float(r**2 @ traces**2)
    return Complexity(
        factor * np.sqrt(r.sum()), single_task_term, overlaps.K @ r @ r, 1 / 4, empirical
    )
