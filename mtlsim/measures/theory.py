"""The predicted score moments, oracle threshold and error at each point of the grid.

They are the asymptotic values of Theorem 1 of Tiomoko, Louart and Couillet.
"""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from mtlsim import theory
from mtlsim.core.arrays import Array
from mtlsim.core.field_types import Lowercase
from mtlsim.measures.measure import Arrays, Measure, Variable
from mtlsim.measures.thresholds import TrainingThresholds
from mtlsim.measures.trial import Trial
from mtlsim.problem.class_fits import ClassFits
from mtlsim.problem.fits import Fits
from mtlsim.problem.targets import BINARY, Multiclass
from mtlsim.theory.independent_tasks import IndependentTasks
from mtlsim.theory.labels import compute_expected_mean_labels


def select_thresholds(
    predicted: Array, midpoint: bool, trial: Trial, fits: Fits | ClassFits
) -> Array | float:
    """Return the thresholds of `fits`: `predicted`, unless they depend on the seed's labels."""
    if not (midpoint or trial.context.is_implicit or trial.sample.observed_labels is None):
        # A threshold of zero is minus the realised mean label, and `predicted` has its expectation.
        return TrainingThresholds(midpoint).compute_thresholds(trial, fits)
    return predicted


def get_independent_tasks(trial: Trial) -> IndependentTasks:
    """Return the single-task problems of `trial`, which both baselines' theories share."""
    return trial.get_cached(_build_independent_tasks, per_replicate=True)


def _build_independent_tasks(trial: Trial) -> IndependentTasks:
    return IndependentTasks(trial.population, trial.counts)


@dataclass(frozen=True)
class Theory(Measure):
    # Whether the decision threshold is midway between the two classes' mean scores, or else zero.
    midpoint: bool

    cache_name = "Theory"
    seeded = False
    target_types: ClassVar[tuple[str, ...]] = (BINARY.name,)
    variables: ClassVar = {
        "error_theory": Variable("task", "Predicted balanced test error"),
        "score_mean_theory": Variable("task label", "Predicted mean score"),
        "score_std_theory": Variable("task label", "Predicted standard deviation of the score"),
        "threshold": Variable(
            "task", "Oracle threshold: the score above which the prediction is +1", summarised=False
        ),
        "threshold_centred": Variable(
            "task", "Oracle threshold minus the task's mean label", summarised=False
        ),
    }
    option_fields: ClassVar = {
        "threshold": (
            Annotated[Literal["midpoint", "zero"], Lowercase],
            Field(
                "midpoint",
                description="`midpoint` is the oracle threshold, halfway between the "
                "two classes' predicted mean scores, or their leave-one-out scores without a "
                "theory.",
            ),
        )
    }

    @classmethod
    def of(cls, options: Any) -> Theory | None:
        # `needs_theory` would also refuse the key `threshold`, which applies without a theory.
        measure_class = ClassTheory if isinstance(options.target_type, Multiclass) else Theory
        return measure_class(options.threshold == "midpoint") if options.has_theory else None

    def compute_thresholds(self, trial: Trial, fits: Fits | ClassFits) -> Array | float:
        return select_thresholds(trial[self]["threshold_centred"], self.midpoint, trial, fits)

    def compute(self, trial: Trial) -> Arrays:
        scores = theory.predict(trial.population, trial.counts, trial.pairs, centred_labels=True)
        mean_labels = compute_expected_mean_labels(trial.population, trial.counts)
        threshold = scores.compute_threshold(self.midpoint, mean_labels)
        return {
            "error_theory": scores.error(threshold),
            "score_mean_theory": scores.mean + mean_labels[:, None],
            "score_std_theory": scores.std,
            "threshold": threshold + mean_labels,
            "threshold_centred": threshold,
        }


class ClassTheory(Theory):
    """`Theory` for three or more classes, with one score and one threshold for each class."""

    cache_name = "ClassTheory"
    target_types = (Multiclass.name,)
    variables: ClassVar = {
        "error_theory": Theory.variables["error_theory"],
        "class_error_theory": Variable("task label", "Predicted test error of the class"),
        "threshold": Variable(
            "task label",
            "Oracle threshold: the predicted class has the largest score minus threshold",
            summarised=False,
        ),
        "threshold_centred": Theory.variables["threshold_centred"]._replace(dims="task label"),
    }

    def compute(self, trial: Trial) -> Arrays:
        scores = theory.predict_classes(trial.population, trial.counts, trial.pairs)
        mean_labels = compute_expected_mean_labels(trial.population, trial.counts)
        threshold = scores.compute_threshold(self.midpoint, mean_labels)
        class_errors = scores.compute_class_errors(threshold)
        return {
            "error_theory": class_errors.mean(axis=-1),
            "class_error_theory": class_errors,
            "threshold": threshold + mean_labels,
            "threshold_centred": threshold,
        }
