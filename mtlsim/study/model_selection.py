"""Selecting the class of the data model that a study's `data` keys describe."""

from collections.abc import Collection
from typing import Any

from mtlsim.core.errors import InputError
from mtlsim.data import MODELS, CustomModel, DataModel
from mtlsim.data.callable_model import CallableModel
from mtlsim.data.file import File, RegressionFile
from mtlsim.data.generator import ContinuousGenerator, Generator, MulticlassGenerator
from mtlsim.data.model import ContinuousModel
from mtlsim.data.regression import Regression
from mtlsim.data.user_coefficients import UserCoefficientsModel
from mtlsim.data.user_moments import DISTRIBUTIONS, UserMomentsModel
from mtlsim.study.error_messages import format_value, make_unknown_name_error

SELECTION_KEYS = ["model", "moments"]
_GENERATORS: dict[str, type[DataModel]] = {
    "continuous": ContinuousGenerator,
    "binary": Generator,
    "multiclass": MulticlassGenerator,
}


def select_model_class(data: dict[str, Any], axis_keys: Collection[str]) -> type[DataModel]:
    """Return the model for the keys `data`, of which only `SELECTION_KEYS` are in lower case.

    `axis_keys` are the keys of the study's `grid`, in lower case.
    """
    name, values = data.get("model"), {key.lower(): value for key, value in data.items()}
    if "generator" in values and name in (None, "generator"):
        return _select_generator_class(values.get("target_type"))
    if not (callable(name) or isinstance(name, str)):
        problem = "is missing" if name is None else f"is {format_value(name)}, which is not a name"
        raise InputError(f"data.model {problem}. Use one of {', '.join(MODELS)}.")
    if _is_function_reference(name):
        return CustomModel
    if (model_class := MODELS.get(str(name).lower())) is None:
        raise make_unknown_name_error(
            "data.model", "model", str(name), [*MODELS, "module:function"]
        )
    if "moments" in data and str(name).lower() in DISTRIBUTIONS:
        return UserMomentsModel
    if "generator" in values:
        raise InputError(f"data.model is {name}, but data.generator also gives the data. Keep one.")
    if model_class is Regression and isinstance(values.get("coefficients"), list | dict):
        raise InputError(
            f"data.coefficients: {format_value(values['coefficients'])} is not allowed; use fixed, "
            "random, or module:function for a function that returns your own."
        )
    if model_class is Regression and _is_function_reference(values.get("coefficients")):
        return UserCoefficientsModel
    if model_class is File and "target_column" in {*values, *axis_keys}:
        _reject_label_keys(values)
        return RegressionFile
    return model_class


def reject_inapplicable_keys(
    key_path: str, values: dict[str, Any], model_class: type[DataModel]
) -> None:
    """Raise InputError, with the reason, if `values` has a key that only other models take."""
    if issubclass(model_class, CallableModel):
        return  # they may be arguments of the user's function
    reasons = {
        "test": "a finite data set is tested on its own samples",
        "classes": "the number of classes follows from the labels or digits of the data",
    }
    if issubclass(model_class, ContinuousModel):
        reasons |= dict.fromkeys(("classes", "label_noise"), "a continuous target has no classes")
    for key, value in values.items():
        if key.lower() in reasons.keys() - model_class.model_fields.keys():
            raise InputError(
                f"{key_path}.{key}: {format_value(value)} does not apply to this model, because "
                f"{reasons[key.lower()]}. Remove it."
            )


def _reject_label_keys(values: dict[str, Any]) -> None:
    for key in ("label_column", "label_columns", "positive_label"):
        if key in values:
            raise InputError(
                f"data.target_column is for regression, and data.{key}: "
                f"{format_value(values[key])} is for classification. Remove one of them."
            )


def _select_generator_class(target_type: Any) -> type[DataModel]:
    if target_type is None:
        raise InputError(
            f"data.target_type is missing, which data.generator needs. Use one of "
            f"{', '.join(_GENERATORS)}."
        )
    if (model_class := _GENERATORS.get(str(target_type).lower())) is None:
        raise make_unknown_name_error("data.target_type", "value", str(target_type), _GENERATORS)
    return model_class


def _is_function_reference(value: Any) -> bool:
    return callable(value) or (isinstance(value, str) and (":" in value or "." in value))
