"""What a learner, or its theory, can ask to know about a cell of the study."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray, pad_features
from mtlsim.core.field_types import broadcast_to_tasks
from mtlsim.data.callable_model import CallableModel
from mtlsim.data.setting import Setting
from mtlsim.problem import Population
from mtlsim.problem.regression import CoefficientDraws, IsotropicCoefficients, RegressionPopulation

SETTING_PARAMETER = "setting"
# Results are reused when only these keys change, so a learner must not depend on them.
_UNHASHED_KEYS = {"shares", "path", "non_identifier_columns"}
_PER_TASK_KEYS = {"mean_norm", "coef_norm", "noise_std", "variance", "toeplitz", "label_noise"}


@dataclass(frozen=True, eq=False, repr=False)
class CellSetting:
    """A read-only description of one cell's data, passed to a parameter named `setting`.

    The cell's data keys are attributes, such as `p`, `beta`, `tasks` and `noise_std`. A key with
    one number is that number, and one with an entry for each task is an array.

    Attributes
    ----------
    counts : integer array of shape (tasks, classes)
        The training samples. A regression has one class.
    means, covariances : ndarrays of shape (tasks, classes, p) and (tasks, classes, p, p)
        The moments of the training distribution, where they are known.
    coef : ndarray of shape (tasks, p)
        The true coefficients, where they are known. A theory has them only if they are fixed.
    population : Population or RegressionPopulation
        The same in the form that `mtlsim.theory` takes, with one variant.
    """

    counts: IntegerArray
    _keys: Mapping[str, Any]
    _variant: int
    _get_population: Callable[[], Population | RegressionPopulation | None]
    _get_covariances: Callable[[], Array]  # cached by the caller, as it can be large
    _drawn_coefficients: Array | None = None  # the seed's, [variant, task, m]

    def __getattr__(self, name: str) -> Any:
        keys = vars(self).get("_keys", {})
        if name in keys:
            return deepcopy(keys[name])
        if name in ("population", "means", "covariances", "coef"):
            raise AttributeError(
                f"setting.{name} is unknown for this data. A generator and a regression table have "
                "no means or covariances, only a regression has coef, and a theory has coef only "
                "if the coefficients are fixed."
            )
        raise AttributeError(f"setting has no {name!r}. Its data keys are {', '.join(keys)}.")

    def __deepcopy__(self, memo: Any) -> CellSetting:
        return self  # it is immutable

    def __repr__(self) -> str:
        keys = ", ".join(f"{key}={value!r}" for key, value in self._keys.items())
        return f"setting({keys}, counts={self.counts.tolist()})"

    @property
    def population(self) -> Population | RegressionPopulation:
        return deepcopy(self._select_population())  # every learner and seed shares the original

    @property
    def means(self) -> Array:
        return make_read_only(pad_features(self._select_population().means[0], self.p))

    @property
    def covariances(self) -> Array:
        self._select_population()
        return self._get_covariances()

    @property
    def coef(self) -> Array:
        if self._drawn_coefficients is not None:
            return make_read_only(pad_features(self._drawn_coefficients[self._variant], self.p))
        match self._select_population():
            case RegressionPopulation(coefficients=CoefficientDraws(values)) if (
                values.shape[1] == 1
            ):
                return make_read_only(pad_features(values[0, 0], self.p))
        raise AttributeError  # `__getattr__` then raises one with a message

    def _select_population(self) -> Population | RegressionPopulation:
        variants = slice(self._variant, self._variant + 1)
        match population := self._get_population():
            case Population():
                return _select_means(population, variants)
            case RegressionPopulation(coefficients=CoefficientDraws(values)):
                return replace(population, coefficients=CoefficientDraws(values[variants]))
            case RegressionPopulation(coefficients=IsotropicCoefficients(gram)):
                return replace(population, coefficients=IsotropicCoefficients(gram[variants]))
        raise AttributeError  # `__getattr__` then raises one with a message

    def with_coefficients(self, coefficients: Array | None) -> CellSetting:
        """Return a copy whose `coef` is from `coefficients` [variant, task, m], those of a seed."""
        return replace(self, _drawn_coefficients=coefficients)


def collect_variant_keys(
    setting: Setting, variant_values: Sequence[float]
) -> tuple[dict[str, Any], ...]:
    """Return the data keys of `setting` as `CellSetting` has them, at each of `variant_values`.

    Those are the values of beta, and are empty if the model has no such axis.
    """
    model, task_count = setting.model, setting.dimensions.task_count
    keys = model.model_dump(include=type(model).model_fields.keys() - _UNHASHED_KEYS)
    for name in _PER_TASK_KEYS & keys.keys():
        if isinstance(values := keys[name], list):
            is_one_number = len(values) == 1 and np.ptp(values) == 0
            keys[name] = (
                np.max(values).item() if is_one_number else broadcast_to_tasks(values, task_count)
            )
    arguments = model.arguments if isinstance(model, CallableModel) else {}
    sizes = {"p": setting.dimensions.p, "tasks": task_count, "n": int(setting.counts.sum())}
    keys |= arguments | sizes
    # With `similarity` or `rank`, beta is None, and the variant's value is a placeholder.
    if not variant_values or keys[name := str(model.variant_parameter)] is None:
        return (keys,) * max(1, len(variant_values))
    return tuple(keys | {name: value} for value in variant_values)


def _select_means(population: Population, variants: slice) -> Population:
    test = population.test and _select_means(population.test, variants)
    return replace(population, means=population.means[variants], test=test)


def make_read_only(values: Any) -> Any:
    """Return a copy of the array `values` that cannot be modified."""
    copy = np.array(values)
    copy.flags.writeable = False
    return copy
