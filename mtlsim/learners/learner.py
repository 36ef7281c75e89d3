"""Training a user's function or classifier with seeded random numbers."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from mtlsim.core.errors import InputError
from mtlsim.core.random_streams import StreamPurpose, derive_seed, make_rng, seed_global_generators
from mtlsim.learners import classifiers
from mtlsim.learners.models import FittedModel, LinearModel, NonlinearModel
from mtlsim.learners.setting import SETTING_PARAMETER, CellSetting
from mtlsim.problem import Sample
from mtlsim.user_code import UserCode


@dataclass(frozen=True, eq=False)
class Learner:
    """A training function or classifier, with one combination of its hyperparameter values."""

    code: UserCode
    arguments: dict[str, Any]
    pooled: bool  # whether a single-task classifier is fitted once, to the samples of all tasks
    is_oracle: bool = False  # whether it has the parameter `setting`

    def bind_setting(self, setting: CellSetting) -> Learner:
        """Return a copy that passes `setting` to the function, or to the classifier's class."""
        return replace(self, arguments=self.arguments | {SETTING_PARAMETER: setting})

    def train_model(self, sample: Sample, variant: int, seed: int) -> FittedModel:
        """Return the model trained on `sample`, at the value of beta with index `variant`.

        A `seed` gives the same random numbers to every learner, grid point and value of beta.
        """
        random_states = (derive_seed(seed, index) for index in count(1))
        with seed_global_generators(seed):
            if is_classifier(self.code.load_cached()):
                return classifiers.train_classifier(
                    lambda: self._build_seeded_classifier(random_states),
                    sample,
                    variant,
                    self.pooled,
                )
            return self._call_function(sample, variant, make_rng(StreamPurpose.LEARNER, seed))

    def _call_function(self, sample: Sample, variant: int, rng: np.random.Generator) -> FittedModel:
        """Return the model that the user's training function fits to a copy of `sample`."""
        X = sample.build_feature_matrix(variant)
        function, arguments = self.code.load_cached(), deepcopy(self.arguments)
        y = sample.get_targets(variant).copy()
        result = function(X, y, sample.task.copy(), rng, **arguments)
        if callable(result):
            return NonlinearModel(sample.target_type, result)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            function_name = getattr(function, "__name__", "fit")
            description = f"a value of type {type(result).__name__}"
            if isinstance(result, tuple | list):
                description += f" and length {len(result)}"
            raise InputError(
                f"{function_name}(X, y, task, rng) returned {description}. Return "
                "(weights, intercepts), or a function score(X, task)."
            )
        weights, intercepts = result
        return LinearModel.from_coefficients(weights, intercepts, sample)

    def _build_seeded_classifier(self, random_states: Iterator[int]) -> Any:
        """Return a new classifier, with each unset `random_state` taken from `random_states`."""
        classifier = classifiers.build_classifier(self.code.load_cached(), self.arguments)
        states = {name: next(random_states) for name in self._unseeded_parameters}
        if "random_state" in states:  # assigned directly, as set_params slows a small fit by 10%
            classifier.random_state = states.pop("random_state")
        return classifier.set_params(**states) if states else classifier

    @cached_property
    def _unseeded_parameters(self) -> list[str]:
        return classifiers.find_unseeded_parameters(
            classifiers.build_classifier(self.code.load_cached(), self.arguments)
        )


def is_classifier(code: Any) -> bool:
    """Return whether `code` is a class or an estimator instance, rather than a function."""
    return isinstance(code, type) or hasattr(code, "fit")
