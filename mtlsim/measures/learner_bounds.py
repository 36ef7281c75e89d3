"""Maurer's bounds for a learner. They hold for any linear classifiers, however they are trained."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from mtlsim.core.hashing import hash_json
from mtlsim.data.setting import Setting
from mtlsim.learners import LinearModel
from mtlsim.measures.bounds import (
    BoundConfidence,
    Bounds,
    collect_bound_variables,
    compute_bound_terms,
)
from mtlsim.measures.learners import LearnerFit
from mtlsim.measures.measure import Arrays, Home, Scope
from mtlsim.measures.overlaps import PopulationOverlaps
from mtlsim.measures.plugin import Plugin
from mtlsim.measures.trial import Trial
from mtlsim.problem.fits import Fits


@dataclass(frozen=True)
class LearnerBounds(Plugin):
    """The variables of `Bounds` for the models of `fit`. They are NaN for a nonlinear model."""

    fit: LearnerFit
    overlaps: PopulationOverlaps
    confidence: BoundConfidence

    cache_name = "LearnerBounds"
    scope, needs_rows, option_key = Scope.VARIANT, True, "bounds"
    variables: ClassVar = Bounds.variables

    @property
    def title(self) -> str:
        return f"the bounds of {self.fit.title}"

    @property
    def title_suffix(self) -> str:
        return self.fit.title_suffix

    @property
    def home(self) -> Home:
        return self.fit.home

    @cached_property
    def key(self) -> str:
        keys = [self.fit.key, self.overlaps.key, self.confidence.key]
        return hash_json([self.get_cache_name(), self.version, Bounds.version, keys])

    def is_enabled(self, setting: Setting) -> bool:
        return self.confidence.is_enabled(setting)

    def compute(self, trial: Trial) -> Arrays:
        trained = self.fit.get_trained_learner(trial)
        weights, intercepts = trained.fits.weights, trained.fits.intercepts
        # A task with zero weights and intercept has no classifier, and so its model gets no bound.
        is_zero = ~weights.any(axis=-1) & (intercepts == 0)
        is_linear = np.array([isinstance(model, LinearModel) for model in trained.models])
        is_valid = is_linear & ~is_zero.any(axis=-1)[0]
        fits = Fits.from_weights(weights, intercepts + is_zero)
        terms = compute_bound_terms(trial, self.overlaps, fits)
        results = collect_bound_variables(trial, self.confidence, terms, trained.linear_scores)
        return {name: np.where(is_valid, values[0].T, np.nan).T for name, values in results.items()}
