"""The decomposition of each bound's slack (the bound minus the test error) into its causes.

It needs the true Rademacher complexity, which is estimated by Monte Carlo.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from mtlsim.bounds import embed
from mtlsim.bounds.evaluation import BOUND_FORMS, compute_training_errors
from mtlsim.bounds.rademacher import estimate_family_complexities
from mtlsim.core.random_streams import StreamPurpose, make_rng
from mtlsim.measures.bounds import Bounds
from mtlsim.measures.measure import Arrays, Dimension, Scope, Variable
from mtlsim.measures.overlaps import BoundMeasure
from mtlsim.measures.trial import Trial
from mtlsim.problem.targets import BINARY

SLACK_COMPONENTS = ("margin_loss", "uniformity", "theorem5", "confidence")


@dataclass(frozen=True)
class Rademacher(BoundMeasure):
    draw_count: int  # random sign vectors drawn per seed to estimate the Rademacher complexity

    cache_name = "Rademacher"
    target_types, needs_theory = (BINARY.name,), True
    scope, needs_rows, option_key = Scope.VARIANT, True, "rademacher"
    variables: ClassVar = {
        "rademacher": Variable("bound", "Monte Carlo estimate of the true Rademacher complexity"),
        "rademacher_se": Variable(
            "bound", "Standard error of rademacher over the draws of signs", summarised=False
        ),
    }

    def compute(self, trial: Trial) -> Arrays:
        task_sizes = trial.counts.sum(axis=1)
        shape = trial.context.variant_count, len(BOUND_FORMS)
        complexities, standard_errors = np.empty(shape), np.empty(shape)
        for variant in range(trial.context.variant_count):
            Z = embed(trial.sample.build_feature_matrix(variant))
            rng = make_rng(StreamPurpose.SIGNS, trial.seed)
            estimates = estimate_family_complexities(Z, task_sizes, self.draw_count, rng)
            for index, form in enumerate(BOUND_FORMS.values()):
                complexities[variant, index] = estimates[form.family].lower
                standard_errors[variant, index] = estimates[form.family].standard_error
        return {"rademacher": complexities, "rademacher_se": standard_errors}


@dataclass(frozen=True)
class Slack(BoundMeasure):
    bounds: Bounds
    rademacher: Rademacher

    cache_name = "Slack"
    target_types, needs_theory = (BINARY.name,), True
    needs_rows, option_key = True, "rademacher"
    dimensions: ClassVar = {"part": Dimension("Component of the bound's slack", SLACK_COMPONENTS)}
    variables: ClassVar = {
        "slack": Variable("bound part", "Components that sum to bound_value - bounded_error")
    }

    @classmethod
    def of(cls, options: Any) -> Self | None:
        bounds = Bounds.of(options)
        if not (bounds and options.bounds.rademacher):
            return None
        return cls(bounds, Rademacher(options.bounds.rademacher))

    def compute(self, trial: Trial) -> Arrays:
        terms = trial.get_cached(self.bounds.compute_terms)
        test_error = trial[self.bounds]["bounded_error"][..., None]
        fits = self.bounds.get_classifiers(trial)
        training_error = compute_training_errors(trial.sample, fits)[..., None]
        true_complexity = trial[self.rademacher]["rademacher"] / terms.margin
        # The terms that sum to the slack (bound minus test error), ordered as SLACK_COMPONENTS.
        components = (
            terms.loss - training_error,
            true_complexity - (test_error - training_error),
            terms.complexity - true_complexity,
            trial[self.bounds.confidence]["bound_confidence"],
        )
        return {"slack": np.stack(np.broadcast_arrays(*components), axis=-1)}
