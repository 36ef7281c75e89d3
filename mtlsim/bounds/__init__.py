"""The bounds of Maurer, "Bounds for Linear Multi-Task Learning", for any linear classifiers.

Equations and theorems have the paper's numbers, and its margin gamma is `margin` here. `BOUNDS`
names the five bounds that a study reports. `MARGINS` holds the 40 margins over which each bound is
minimised.

Examples
--------
>>> import numpy as np
>>> from mtlsim import bounds
>>> rng = np.random.default_rng(0)
>>> task, y = np.repeat([0, 1, 2], 2000), rng.choice([-1, 1], 6000)
>>> X = rng.normal(size=(6000, 4)) + y[:, None]
>>> w, b = 1 + rng.normal(size=(3, 4)) / 10, np.zeros(3)
>>> Z = bounds.embed(X)
>>> overlaps = bounds.Overlaps.of_sample(Z, task)
>>> v, T = np.tile([0.5, 0.5, 0.5, 0.5, 0], (3, 1)), np.eye(5) / 5**0.5
>>> margins = bounds.sample_margins(Z, y, task, v, T)
"""

from mtlsim.bounds.complexity import Complexity, fixed_preprocessor, lemma1, theorem5
from mtlsim.bounds.embedding import embed
from mtlsim.bounds.evaluation import BOUNDS, five_bounds
from mtlsim.bounds.factorisation import Factorisation, factorise, operator_norm
from mtlsim.bounds.margins import MARGINS, margin_loss, sample_margins
from mtlsim.bounds.overlaps import Overlaps
from mtlsim.bounds.population import gaussian_overlaps
from mtlsim.bounds.rademacher import Rademacher, rademacher
from mtlsim.bounds.theorems import (
    Bound,
    Deviation,
    finite_class,
    finite_multitask,
    theorem1,
    theorem2,
    theorem3,
    theorem4,
    theorem6,
    theorem7,
)

__all__ = [
    "BOUNDS",
    "MARGINS",
    "Bound",
    "Complexity",
    "Deviation",
    "Factorisation",
    "Overlaps",
    "Rademacher",
    "embed",
    "factorise",
    "finite_class",
    "finite_multitask",
    "five_bounds",
    "fixed_preprocessor",
    "gaussian_overlaps",
    "lemma1",
    "margin_loss",
    "operator_norm",
    "rademacher",
    "sample_margins",
    "theorem1",
    "theorem2",
    "theorem3",
    "theorem4",
    "theorem5",
    "theorem6",
    "theorem7",
]
