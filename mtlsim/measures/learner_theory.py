"""The measure that evaluates a learner's own theory at one point of its grid."""

import warnings
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from mtlsim.core.arrays import Array
from mtlsim.core.errors import InputError, NumericalError
from mtlsim.core.hashing import hash_json
from mtlsim.data.setting import Setting
from mtlsim.measures.measure import Arrays, Home, Scope, Variable
from mtlsim.measures.plugin import Plugin
from mtlsim.measures.trial import Trial
from mtlsim.user_code import UserCode


@dataclass(frozen=True)
class LearnerTheory(Plugin):
    """The errors that `theory(setting, **arguments)` predicts for a learner."""

    name: str  # of the learner
    grid_point_label: str  # for messages, such as "alpha = 0.1"; empty without a grid
    digest: str  # a hash of the function and its arguments
    code: UserCode = field(compare=False)
    arguments: dict[str, Any] = field(compare=False)
    result_home: Home = field(compare=False)
    # Whether it is NaN unless the classes are Gaussian, without label noise or test shift.
    needs_gaussian_data: bool = False

    cache_name = "LearnerTheory"
    scope, seeded = Scope.VARIANT, False
    variables: ClassVar = {"error_theory": Variable("task", "The learner's predicted test error")}

    @property
    def title(self) -> str:
        return f"the theory of learner {self.name!r}"

    @property
    def title_suffix(self) -> str:
        return f" with {self.grid_point_label}" if self.grid_point_label else ""

    @property
    def home(self) -> Home:
        return self.result_home

    @cached_property
    def key(self) -> str:
        return hash_json([self.get_cache_name(), self.version, self.digest])

    def is_enabled(self, setting: Setting) -> bool:
        model = setting.model
        is_plain = model.is_gaussian and not (model.has_label_noise or model.has_test_shift)
        return is_plain or not self.needs_gaussian_data

    def compute(self, trial: Trial) -> Arrays:
        # Loading raises if the user's source file was modified during the run. That must not be
        # recorded as a failure of the theory, so it happens outside `catch_failure`.
        self.code.load_cached()
        errors = np.empty((trial.context.variant_count, len(trial.counts)))
        for variant in range(len(errors)):
            predict = partial(self._predict_errors, trial, variant)
            errors[variant] = self.catch_failure(trial, variant, predict)
        return {"error_theory": errors}

    def _predict_errors(self, trial: Trial, variant: int) -> Array:
        """Return each task's predicted error, which is NaN if the theory does not converge."""
        setting, task_count = trial.context.build_cell_setting(variant), len(trial.counts)
        try:
            errors = np.array(self.code.load_cached()(setting, **deepcopy(self.arguments)))
        except (NumericalError, np.linalg.LinAlgError) as error:
            warnings.warn(f"{self.title} is NaN: {error}", stacklevel=1)
            return np.full(task_count, np.nan)
        call_text = f"learners.{self.name}.theory: {self.code.name}(setting)"
        if errors.dtype.kind not in "iuf" or errors.shape != (task_count,):
            description = f"an array of type {errors.dtype} and shape {errors.shape}"
            raise InputError(
                f"{call_text} returned {description if errors.ndim else repr(errors.item())}. "
                f"Return shape ({task_count},): one predicted error for each task."
            )
        is_rate = trial.context.target_type.chance_level is not None
        if (is_invalid := (errors < 0) | np.isinf(errors) | (is_rate & (errors > 1))).any():
            valid_range = "an error rate from 0 to 1" if is_rate else "a finite MSE of at least 0"
            raise InputError(
                f"{call_text} returned {errors[is_invalid][0]:g} for task {is_invalid.argmax()}. "
                f"Return {valid_range}, or NaN where the theory does not apply."
            )
        if np.isnan(errors).any():
            warnings.warn(f"{self.title} is NaN: {self.code.name} returned NaN", stacklevel=1)
        return errors
