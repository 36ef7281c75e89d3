"""The paper's numbered bounds, one function each.

`margins` holds y f(z) for each training row z with label y and score f(z), from `sample_margins` or
from a kernel machine. If `margin` is None, the bound is minimised over `MARGINS`, which the
theorems allow. T is the shared preprocessor, v_l is task l's vector, and n holds the task sizes.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mtlsim.bounds import validation
from mtlsim.bounds.complexity import theorem5
from mtlsim.bounds.margins import MARGINS, margin_loss
from mtlsim.bounds.overlaps import Overlaps
from mtlsim.bounds.validation import ROUNDING_TOLERANCE, InteractingFamily, require
from mtlsim.core.arrays import IntegerArray


@dataclass(frozen=True)
class Bound:
    """A bound on the error averaged over the tasks. It is vacuous at 1 or more.

    Attributes
    ----------
    value : float
        The sum of the three terms.
    loss, complexity, confidence : floats
        The empirical loss, the complexity term and the confidence term.
    margin : float or None
        The margin at which the terms are evaluated, or None for a finite class.
    """

    loss: float
    complexity: float
    confidence: float
    margin: float | None = None

    @property
    def value(self) -> float:
        return self.loss + self.complexity + self.confidence


@dataclass(frozen=True)
class Deviation:
    """A bound on the estimation error of a second moment, as returned by `theorem3`.

    Attributes
    ----------
    value : float
        The sum of the two terms.
    expected, confidence : floats
        A bound on the expected error, and the confidence term.
    """

    expected: float
    confidence: float

    @property
    def value(self) -> float:
        return self.expected + self.confidence


def compute_confidence_term(n: IntegerArray, failure_probability: float, empirical: bool) -> float:
    """Return the term of an error bound that comes from McDiarmid's concentration inequality.

    The bound fails with `failure_probability`, and `n` holds the task sizes. The term is tripled if
    the complexity is `empirical`, that is, measured on the sample.
    """
    effective_sample_size = len(n) ** 2 / (1 / n).sum()
    return (3 if empirical else 1) * math.sqrt(
        -math.log(failure_probability) / (2 * effective_sample_size)
    )


def finite_class(error: float, n: int, size: int, delta: float = 0.05) -> Bound:
    """Return Maurer's error bound (1), for one task and finitely many hypotheses.

    Parameters
    ----------
    error : float
        The training error.
    n, size : ints
        The numbers of samples and of hypotheses.
    delta : float
        The probability that the bound fails.

    Returns
    -------
    Bound

    Examples
    --------
    >>> round(bounds.finite_class(0.1, n=1000, size=100).value, 3)
    0.162
    """
    return finite_multitask(error, n, 1, size, 1, delta)


def finite_multitask(
    error: float, n: int, tasks: int, size: int, preprocessors: int, delta: float = 0.05
) -> Bound:
    """Return Maurer's error bound (2), for finite classes after a shared preprocessor.

    Each task has `n` samples and `size` hypotheses. In the result, `confidence` is the term for a
    single hypothesis, and `complexity` is the remainder.

    Parameters
    ----------
    error, n, size, delta
        As for `finite_class`.
    tasks, preprocessors : ints
        The numbers of tasks and of candidate preprocessors.

    Returns
    -------
    Bound

    Examples
    --------
    >>> round(bounds.finite_multitask(0.1, 1000, tasks=20, size=100, preprocessors=50).value, 3)
    0.15
    """
    require(0 <= error <= 1, f"error is {error}; it must lie between 0 and 1.")
    counts = {"n": n, "tasks": tasks, "size": size, "preprocessors": preprocessors}
    for name, value in counts.items():
        validation.validate_count(name, value)
    validation.validate_probability("delta", delta)
    log_term = math.log(size) + (math.log(preprocessors) - math.log(delta)) / tasks
    confidence = compute_confidence_term(np.full(tasks, n), delta, empirical=False)
    return Bound(error, math.sqrt(log_term / (2 * n)) - confidence, confidence)


def theorem3(samples: int, delta: float = 0.05) -> Deviation:
    """Return Maurer's Theorem 3 bound on the error of a sample's second-moment matrix.

    The error is in Hilbert-Schmidt norm, and the bound holds with probability 1 - `delta`.

    Parameters
    ----------
    samples : int
        The number of rows, each of norm at most 1.
    delta : float
        The probability that the bound fails.

    Returns
    -------
    Deviation

    Examples
    --------
    >>> round(bounds.theorem3(10_000).value, 3)
    0.044
    """
    validation.validate_count("samples", samples)
    validation.validate_probability("delta", delta)
    scale = 2 / math.sqrt(samples)
    return Deviation(scale, scale * math.sqrt(-math.log(delta) / 2))


def theorem4(
    margins: ArrayLike,
    task: ArrayLike,
    complexity: float,
    *,
    empirical: bool,
    margin: float | None = None,
    delta: float = 0.05,
    epsilon: float = 0.05,
) -> Bound:
    """Return Maurer's Theorem 4 error bound, for any class of known Rademacher complexity.

    Parameters
    ----------
    margins, task : arrays of shape (n,)
        Each training row's label times its score, as from `sample_margins`, and its task.
    complexity : float
        A bound on the class's Rademacher complexity.
    empirical : bool
        True if `complexity` bounds the empirical complexity of the sample, and False if it bounds
        the expected complexity.
    margin : float, optional
        The margin, in (0, 1]. The default is the entry of `MARGINS` that gives the lowest bound.
    delta : float
        The probability that the bound fails.
    epsilon : float
        In (0, 1). A smaller value lowers the complexity term and raises the confidence term.

    Returns
    -------
    Bound

    Examples
    --------
    >>> round(bounds.theorem4(margins, task, 0.02, empirical=False).value, 2)
    0.2
    """
    require(
        0 <= complexity < np.inf, f"complexity is {complexity}; it must be finite and at least 0."
    )
    validation.validate_probability("epsilon", epsilon)
    return _compute_margin_bound(
        margins, task, complexity / (1 - epsilon), empirical, margin, delta, epsilon / 2
    )


def theorem6(
    margins: ArrayLike,
    task: ArrayLike,
    overlaps: Overlaps,
    family: InteractingFamily,
    norm: float = 1.0,
    radius: float = 1.0,
    *,
    margin: float | None = None,
    delta: float = 0.05,
    epsilon: float = 0.05,
) -> Bound:
    """Return Maurer's Theorem 6 error bound, for norm limits fixed before seeing the data.

    `norm` limits the preprocessor that the tasks share, and `radius` limits each task's vector.

    Parameters
    ----------
    margins, task, margin, delta, epsilon
        As for `theorem4`.
    overlaps, family, norm, radius
        As for `theorem5`.

    Returns
    -------
    Bound

    Examples
    --------
    >>> round(bounds.theorem6(margins, task, overlaps, "hs").value, 2)
    0.33
    """
    complexity = theorem5(overlaps, family, norm, radius).value
    _validate_sample(margins, task, overlaps, norm * radius)
    return theorem4(
        margins,
        task,
        _to_float(complexity),
        empirical=overlaps.empirical,
        margin=margin,
        delta=delta,
        epsilon=epsilon,
    )


def theorem7(
    margins: ArrayLike,
    task: ArrayLike,
    overlaps: Overlaps,
    family: InteractingFamily,
    norm: float,
    *,
    margin: float | None = None,
    delta: float = 0.05,
    epsilon: float = 0.05,
) -> Bound:
    """Return Maurer's Theorem 7 error bound, for a shared preprocessor T chosen from the data.

    T may have any `norm`. Each task's vector must have norm at most 1.

    Parameters
    ----------
    margins, task, margin, delta, epsilon
        As for `theorem4`.
    overlaps : Overlaps
        The tasks' second-moment inner products, in a population or a sample of unit-norm rows.
    family : "hs" or "quartic"
        The norm in which T is measured.
    norm : float
        The norm of T.

    Returns
    -------
    Bound

    Examples
    --------
    >>> round(bounds.theorem7(margins, task, overlaps, "hs", 1.0).value, 2)
    0.35
    """
    validation.validate_probability("epsilon", epsilon)
    validation.validate_positive("norm", norm)
    require(
        not overlaps.empirical or overlaps.traces.min() >= 1 - ROUNDING_TOLERANCE,
        f"overlaps.traces has the minimum {overlaps.traces.min():.7g}; for a sample, Theorem 7 "
        "needs rows of norm exactly 1. Use bounds.embed.",
    )
    _validate_sample(margins, task, overlaps, norm)
    complexity = _to_float(theorem5(overlaps, family, max(norm, 1)).value) / (1 - epsilon) ** 2
    return _compute_margin_bound(
        margins, task, complexity, overlaps.empirical, margin, delta, epsilon**2 / 2
    )


def theorem1(
    margins: ArrayLike,
    task: ArrayLike,
    overlaps: Overlaps,
    norm: float,
    *,
    margin: float | None = None,
    delta: float = 0.05,
) -> Bound:
    """Return Maurer's Theorem 1 error bound as published, from a population's `overlaps`.

    The theorem needs tasks of equal size, a shared preprocessor T of Hilbert-Schmidt norm
    `norm` >= 1, and task vectors of norm at most 1.

    Parameters
    ----------
    margins, task, margin, delta
        As for `theorem4`.
    overlaps : Overlaps
        The overlaps of a population.
    norm : float
        The Hilbert-Schmidt norm of T.

    Returns
    -------
    Bound

    Examples
    --------
    >>> moment = (np.eye(5) + np.pad(np.ones((4, 4)), (0, 1))) / 9  # roughly that of Z
    >>> population = bounds.Overlaps.of_population([moment] * 3, 2000)
    >>> round(bounds.theorem1(margins, task, population, 1.0).value, 2)
    0.7
    """
    require(
        not overlaps.empirical,
        "overlaps.empirical is True, but Theorem 1 needs a population's overlaps; use theorem2.",
    )
    return _compute_introductory_bound(margins, task, overlaps, norm, margin, delta)


def theorem2(
    margins: ArrayLike,
    task: ArrayLike,
    overlaps: Overlaps,
    norm: float,
    *,
    margin: float | None = None,
    delta: float = 0.05,
) -> Bound:
    """Return Maurer's Theorem 2 error bound as published: Theorem 1 for a sample's `overlaps`.

    Parameters
    ----------
    margins, task, norm, margin, delta
        As for `theorem1`.
    overlaps : Overlaps
        The overlaps of the sample.

    Returns
    -------
    Bound

    Examples
    --------
    >>> round(bounds.theorem2(margins, task, overlaps, 1.0).value, 2)
    0.74
    """
    require(
        overlaps.empirical,
        "overlaps.empirical is False, but Theorem 2 needs a sample's overlaps; use theorem1.",
    )
    return _compute_introductory_bound(margins, task, overlaps, norm, margin, delta)


def _compute_introductory_bound(
    margins: ArrayLike,
    task: ArrayLike,
    overlaps: Overlaps,
    norm: float,
    margin: float | None,
    delta: float,
) -> Bound:
    """Return the error bound of Maurer's Theorem 2 if `overlaps.empirical`, else of Theorem 1.

    The arguments are as for `theorem1`.
    """
    n = overlaps.n
    require(
        1 - ROUNDING_TOLERANCE <= norm < np.inf,
        f"norm is {norm}; Theorems 1 and 2 need a finite norm of at least 1.",
    )
    require(
        np.ptp(n) == 0,
        f"overlaps.n is {n.tolist()}, but Theorems 1 and 2 need tasks of equal size; use theorem7.",
    )
    _validate_sample(margins, task, overlaps, norm)
    complexity = 8 * norm * math.sqrt((overlaps.total_norm + 1 / len(n)) / n[0])
    return _compute_margin_bound(
        margins, task, complexity, overlaps.empirical, margin, delta, 1 / 8
    )


def _to_float(values: ArrayLike) -> float:
    return float(np.asarray(values).item())


def _validate_sample(
    margins: ArrayLike, task: ArrayLike, overlaps: Overlaps, max_margin: float
) -> None:
    """Raise unless `overlaps` matches the sizes in `task`, and no margin exceeds `max_margin`."""
    values = validation.validate_finite_array("margins", margins, 1)
    _, n = validation.validate_task_indices(task, len(values))
    require(
        overlaps.K.size == len(overlaps.n) ** 2,
        f"overlaps.K has shape {overlaps.K.shape}; pass the overlaps of one variant.",
    )
    require(
        np.array_equal(n, overlaps.n),
        f"task gives the sizes {n.tolist()}, but the overlaps are for {overlaps.n.tolist()}.",
    )
    require(
        np.abs(values).max() <= max_margin * (1 + ROUNDING_TOLERANCE),
        f"margins reaches {np.abs(values).max():.4g}, which cannot come from a class of norm "
        f"{max_margin:.4g}. Pass the true norm, or rescale the classifiers.",
    )


def _compute_margin_bound(
    margins: ArrayLike,
    task: ArrayLike,
    complexity: float,
    empirical: bool,
    margin: float | None,
    delta: float,
    probability_factor: float,
) -> Bound:
    """Return margin loss + `complexity` / rho + confidence term, the form of all margin bounds.

    rho is `margin`, or the best of `MARGINS` if `margin` is None. The confidence term uses the
    failure probability `delta` * rho * `probability_factor`.
    """
    validation.validate_probability("delta", delta)
    require(margin is None or 0 < margin <= 1, f"margin is {margin}; it must lie in (0, 1].")
    _, n = validation.validate_task_indices(task, np.size(margins))

    def evaluate_bound(rho: float) -> Bound:
        confidence = compute_confidence_term(n, delta * rho * probability_factor, empirical)
        return Bound(margin_loss(margins, task, rho), complexity / rho, confidence, rho)

    if margin is not None:
        return evaluate_bound(margin)
    return min(map(evaluate_bound, MARGINS.tolist()), key=lambda bound: bound.value)
