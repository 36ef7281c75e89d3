"""The five bounds that a study reports, evaluated for many classifiers at once.

Rows become z = (x, c) / |(x, c)| and classifiers (w, b / c), which changes no prediction. Each
classifier is then scaled so that it belongs to its family at norm 1, and

    bound = min over MARGINS of (L(rho) + A / rho) + kappa sqrt(ln(len(MARGINS) / delta) / (2 N))

L(rho) is the margin loss at the margin rho, and A is the family's complexity. kappa is 3 if A comes
from the sample, and 1 otherwise. N is the task count times the harmonic mean of the task sizes n.
"""

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mtlsim.bounds import precision, validation
from mtlsim.bounds.complexity import lemma1, theorem5
from mtlsim.bounds.embedding import EmbeddedSample
from mtlsim.bounds.margin_search import search_margin_grid
from mtlsim.bounds.margins import MARGINS
from mtlsim.bounds.overlaps import Overlaps
from mtlsim.bounds.sample_overlaps import compute_sample_overlaps
from mtlsim.bounds.scoring import Classifiers, iter_scores
from mtlsim.bounds.theorems import Bound, compute_confidence_term
from mtlsim.core.arrays import Array, IntegerArray, iter_slices
from mtlsim.core.errors import InputError
from mtlsim.problem import Sample
from mtlsim.problem.fits import Fits

FAMILIES: tuple[validation.Family, ...] = ("independent", "hs", "quartic")
# The largest absolute value of an input, so that a product of a few inputs fits a float64.
_MAX_MAGNITUDE = 1e50
# Cells that are inaccurate in float32 are computed again in slices of this many weight vectors.
_FALLBACK_VECTOR_COUNT = 128


class BoundForm(NamedTuple):
    """The two choices that define a generalisation bound.

    `family` is the constraint on the linear preprocessor that the tasks share. `empirical` is True
    if the complexity is measured on the sample, and False if it is a population value.
    """

    family: validation.Family
    empirical: bool


BOUND_FORMS = {
    "independent": BoundForm("independent", False),
    "hs_sample": BoundForm("hs", True),
    "quartic_sample": BoundForm("quartic", True),
    "hs_population": BoundForm("hs", False),
    "quartic_population": BoundForm("quartic", False),
}
BOUNDS = tuple(BOUND_FORMS)


@dataclass(frozen=True)
class BoundTerms:
    """The terms of each generalisation bound, at the margin that minimises that bound.

    Arrays are [..., (lambda, gamma) pair, variant (value of beta), bound].
    """

    margin: Array
    loss: Array
    complexity: Array  # the Rademacher complexity bound divided by `margin`
    # `vacuity` is the Rademacher complexity bound divided by the training rows' mean margin, with
    # negative margins counted as 0. If it is 1 or more, the error bound is vacuous (at least 1).
    vacuity: Array


def compute_confidence_terms(n: IntegerArray, delta: float) -> Array:
    """Return the confidence term of each of `BOUNDS`, for the task sizes `n`.

    `delta` is the probability that a bound fails. It is divided among the candidate `MARGINS`.
    """
    terms = [compute_confidence_term(n, delta / len(MARGINS), flag) for flag in (False, True)]
    return np.array([terms[form.empirical] for form in BOUND_FORMS.values()])


def five_bounds(
    X: ArrayLike,
    y: ArrayLike,
    task: ArrayLike,
    w: ArrayLike,
    b: ArrayLike,
    *,
    delta: float = 0.05,
    c: float = 1.0,
    population: Overlaps | None = None,
) -> dict[str, Bound]:
    """Return bounds on the mean error over tasks of the classifiers sign(w[task] . x + b[task]).

    The two population bounds are included only if `population` is given. Each bound holds with
    probability 1 - `delta`. To use the minimum of M bounds, pass `delta / M`.

    Parameters
    ----------
    X : array of shape (n, p)
        The training rows.
    y, task : arrays of shape (n,)
        Their labels of +1 or -1, and their tasks, numbered from 0.
    w, b : arrays of shape (tasks, p) and (tasks,)
        The weights and the intercept of each task's classifier.
    delta : float
        The probability that a bound fails.
    c : float
        The constant feature appended to each row, as for `embed`.
    population : Overlaps, optional
        The overlaps of the embedded population, from `Overlaps.of_population` or
        `gaussian_overlaps`.

    Returns
    -------
    dict of str to Bound
        The bounds, keyed by their names in `BOUNDS`.

    Examples
    --------
    >>> results = bounds.five_bounds(X, y, task, w, b)
    >>> {name: round(bound.value, 2) for name, bound in results.items()}
    {'independent': 0.2, 'hs_sample': 0.23, 'quartic_sample': 0.24}
    """
    rows = validation.validate_finite_array("X", X, 2)
    weights = validation.validate_finite_array("w", w, 2)
    intercepts = validation.validate_finite_array("b", b, 1)
    task_indices, n = validation.validate_task_indices(task, len(rows))
    shape = (len(n), rows.shape[1])
    validation.require(
        weights.shape == shape,
        f"w has shape {weights.shape}; expected {shape}, with one weight per task and feature.",
    )
    validation.require(
        len(intercepts) == len(n),
        f"b has shape {intercepts.shape}; expected {shape[:1]}, with one intercept per task.",
    )
    is_zero = ~weights.any(axis=1) & (intercepts == 0)
    if is_zero.any():
        index = is_zero.argmax()
        raise InputError(f"w[{index}] and b[{index}] are zero, so task {index} has no classifier.")
    if population is not None:
        _validate_population(population, n)
    validation.validate_probability("delta", delta)
    validation.validate_positive("c", c)
    magnitudes = {
        "X": np.abs(rows).max(),
        "w": np.abs(weights).max(),
        "b": np.abs(intercepts).max(),
        "c": c,
        "1 / c": 1 / c,
    }
    for name, magnitude in magnitudes.items():
        validation.require(
            magnitude <= _MAX_MAGNITUDE,
            f"|{name}| reaches {magnitude:g}, above the limit of {_MAX_MAGNITUDE:g}. Rescale it.",
        )
    sample = Sample.from_arrays(rows, validation.validate_signs("y", y, len(rows)), task_indices)
    terms = BoundEvaluator(sample, population, c).compute_terms(
        Fits.from_weights(weights[None, None], intercepts[None, None])
    )
    columns = [
        terms.loss[0, 0],
        terms.complexity[0, 0],
        compute_confidence_terms(n, delta),
        terms.margin[0, 0],
    ]
    return {name: Bound(*map(float, row)) for name, *row in zip(BOUNDS, *columns, strict=False)}


def _validate_population(population: Overlaps, n: IntegerArray) -> None:
    """Raise unless `population` is a single matrix of population overlaps for task sizes `n`."""
    validation.require(
        not population.empirical,
        "population.empirical is True; pass the overlaps of a population, not of a sample.",
    )
    validation.require(
        np.array_equal(population.n, n),
        f"population.n is {population.n.tolist()}, but task gives the sizes {n.tolist()}.",
    )
    validation.require(
        population.K.size == len(n) ** 2,
        f"population.K has shape {population.K.shape}; pass the overlaps of one variant, with "
        f"shape {(len(n), len(n))}.",
    )


class BoundEvaluator:
    """Evaluates the generalisation bounds of any linear classifiers trained on `sample`.

    The row norms and the Rademacher complexities are computed once. The population bounds are
    evaluated only if `population` is given. `c` is the constant feature appended to each row. With
    `allow_float32`, products over the rows are float32 wherever `precision` permits.
    """

    def __init__(
        self,
        sample: Sample,
        population: Overlaps | None,
        c: float = 1.0,
        allow_float32: bool = False,
    ) -> None:
        is_float32 = allow_float32 and sample.rows.shape[-1] >= precision.MIN_FEATURE_COUNT
        self._embedded = EmbeddedSample(sample, c, np.float32 if is_float32 else np.float64)
        self._K, n = _compute_accurate_overlaps(self._embedded), sample.counts.sum(axis=1)
        overlaps = Overlaps(self._K, np.ones(len(n)), n, empirical=True)
        complexities = [lemma1(overlaps), theorem5(overlaps, "hs"), theorem5(overlaps, "quartic")]
        if population is not None:
            complexities += [theorem5(population, "hs"), theorem5(population, "quartic")]
        self._complexities = np.empty((*self._K.shape[:2], len(complexities)))
        for bound_index, complexity in enumerate(complexities):
            self._complexities[..., bound_index] = complexity.value
        families = [FAMILIES.index(form.family) for form in BOUND_FORMS.values()]
        self._families = np.array(families[: len(complexities)])

    def compute_terms(self, fits: Fits) -> BoundTerms:
        """Return the terms of each bound for `fits`, which classify by the sign of their score."""
        classifiers = Classifiers.from_fits(fits, self._embedded)
        if self._embedded.dtype is np.float32:
            results = self._search_margins_with_fallback(classifiers)
        else:
            results = self._search_margins(self._embedded, classifiers, self._complexities)
        return BoundTerms(*results.reshape(len(results), *fits.intercepts.shape[:-1], -1))

    def _search_margins_with_fallback(self, classifiers: Classifiers) -> Array:
        """Return `_search_margins` from float32, or from float64 where float32 is inaccurate."""
        embedded, complexities = self._embedded, self._complexities
        with np.errstate(all="ignore"):
            results = self._search_margins(embedded, classifiers, complexities)
            margin, _, _, vacuity = results
            margins = np.minimum(margin, complexities[:, None] / vacuity)
            is_accurate = precision.check_margins(
                embedded, self._K, classifiers, self._families, margins
            )
        # These slices are fixed, so that no replicate's rounding depends on another replicate.
        pair_count, vector_count = classifiers.vectors.shape[2:4]
        for pairs in iter_slices(pair_count, _FALLBACK_VECTOR_COUNT / vector_count):
            replicates = np.flatnonzero(~is_accurate[:, pairs].all(axis=1))
            if len(replicates):
                results[:, replicates, pairs] = self._search_margins(
                    embedded.recompute_in_float64(replicates),
                    classifiers.select(replicates, pairs),
                    complexities[replicates],
                )
        return results

    def _search_margins(
        self, embedded: EmbeddedSample, classifiers: Classifiers, complexities: Array
    ) -> Array:
        """Return the fields of `BoundTerms`, [field, replicate, pair, variant, bound]."""
        sample, parts = embedded.sample, []
        row_arrays: list[Array] = [
            values.astype(embedded.dtype, copy=False)
            for values in (embedded.min_lengths, sample.y / embedded.lengths)
        ]
        cell_arrays = classifiers.coefficients, classifiers.offsets, classifiers.scales
        for pairs, scores in iter_scores(embedded, classifiers):
            shape = *scores.shape[:2], *complexities.shape[1:]
            parts.append(np.empty((len(fields(BoundTerms)), *shape)))
            search_margin_grid(
                scores,
                *row_arrays,
                *(np.require(values[:, pairs], float, ("C", "W")) for values in cell_arrays),
                sample.class_offsets.astype(np.uint64),
                self._families,
                complexities,
                MARGINS,
                parts[-1],
            )
        return np.concatenate(parts, axis=2) if len(parts) > 1 else parts[0]


def _compute_accurate_overlaps(embedded: EmbeddedSample) -> Array:
    """Return `compute_sample_overlaps`, from float64 for replicates where float32 is inaccurate."""
    if embedded.dtype is np.float64:
        return compute_sample_overlaps(embedded)
    with np.errstate(all="ignore"):
        K = compute_sample_overlaps(embedded)
        replicates = np.flatnonzero(~precision.check_overlaps(embedded, K))
    if len(replicates):
        K[replicates] = compute_sample_overlaps(embedded.recompute_in_float64(replicates))
    return K


def compute_training_errors(sample: Sample, fits: Fits) -> Array:
    """Return the fraction [pair, variant] of `sample` that `fits` misclassify, averaged over tasks.

    A score of 0 is an error. Scores are float64, as rounding one across 0 changes a whole count.
    """
    offsets, errors = fits.score_class_means(sample.shifts), np.zeros(fits.intercepts.shape)
    for task, counts in enumerate(sample.counts):
        rows = sample.get_task_slice(task)
        for pairs, scores in fits.iter_projections(task, sample.rows[rows]):
            scores = scores + np.repeat(offsets[pairs, :, task], counts, axis=-1)
            errors[pairs, :, task] = (scores * sample.y[rows] <= 0).mean(axis=-1)
    return errors.mean(axis=-1)
