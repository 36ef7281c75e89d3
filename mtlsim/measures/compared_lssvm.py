"""The LS-SVM as a learner in a comparison, with thresholds from its training samples alone."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from mtlsim.core import paths
from mtlsim.data.setting import Setting
from mtlsim.measures.errors import ERROR_VARIABLE, EvaluatedFits, solve_pairs
from mtlsim.measures.halves import (
    add_half_errors,
    get_half_variable_name,
    get_halves,
)
from mtlsim.measures.measure import Arrays, Home, Measure
from mtlsim.measures.thresholds import TrainingThresholds
from mtlsim.measures.trial import Trial


@dataclass(frozen=True)
class ComparedLssvm(Measure):
    """The test error of the LS-SVM when it is compared with other learners.

    It has the same weights as in the measure `Errors`, but its threshold uses only the training
    samples, as the other learners do not know the true class distributions.
    """

    # Whether the threshold is midway between the two classes' leave-one-out scores, or else zero.
    midpoint: bool
    # Whether to also record the error on each half of the test samples. On a finite data set, one
    # half selects lambda and gamma, and the other half evaluates them.
    by_half: bool

    cache_name = "ComparedLssvm"
    variables: ClassVar = {"error": ERROR_VARIABLE}

    def __post_init__(self) -> None:
        if self.by_half:
            add_half_errors(self)

    @property
    def title(self) -> str:
        return f"learner {paths.LSSVM_LEARNER_NAME!r}"

    @property
    def home(self) -> Home:
        return Home(paths.get_learner_store_path(paths.LSSVM_LEARNER_NAME), {}, {})

    def train_and_evaluate(self, trial: Trial) -> EvaluatedFits:
        """Return the LS-SVM classifiers of `trial`, with their thresholds and test statistics.

        With `midpoint`, a threshold is midway between the leave-one-out scores of the two classes.
        Otherwise it is zero, for labels of +1 and -1.
        """
        fits = trial.get_cached(solve_pairs)
        thresholds = TrainingThresholds(self.midpoint).compute_thresholds(trial, fits)
        return EvaluatedFits(fits, thresholds, trial.evaluator(fits, thresholds))

    def compute(self, trial: Trial) -> Arrays:
        evaluated = trial.get_cached(self.train_and_evaluate)
        results = {"error": evaluated.scores.balanced_error}
        if self.by_half:
            fits = evaluated.decision_function
            if halves := get_halves(trial):
                errors = halves.compute_errors(fits)
            else:
                errors = np.full((*fits.intercepts.shape, 2), np.nan)
            results[get_half_variable_name("error")] = errors
        return results

    def estimate_peak_floats(self, setting: Setting, variant_count: int) -> int:
        return TrainingThresholds(self.midpoint).estimate_peak_floats(setting, variant_count)
