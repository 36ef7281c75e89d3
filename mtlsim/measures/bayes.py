"""The least possible test error, where it has a closed form."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import ndtr

from mtlsim.data.setting import Setting
from mtlsim.measures.measure import Arrays, Measure, Scope, Variable
from mtlsim.measures.trial import Trial
from mtlsim.theory.bayes import compute_mahalanobis_distances


@dataclass(frozen=True)
class BayesError(Measure):
    cache_name = "BayesError"
    scope, seeded = Scope.VARIANT, False
    variables: ClassVar = {
        "error_bayes": Variable(
            "task",
            "Bayes error: the noise variance of a regression, or the least error for two Gaussian "
            "classes of one covariance",
        )
    }

    @classmethod
    def of(cls, options: Any) -> Self:
        return cls()

    def is_enabled(self, setting: Setting) -> bool:
        return setting.model.has_bayes_error and setting.counts.shape[1] <= 2

    def compute(self, trial: Trial) -> Arrays:
        if (noise_variance := trial.context.source.noise_variance) is not None:
            return {"error_bayes": np.tile(noise_variance, (trial.context.variant_count, 1))}
        return {"error_bayes": ndtr(-compute_mahalanobis_distances(trial.population) / 2)}
