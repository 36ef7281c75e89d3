"""The study key `test`, which overrides keys of a synthetic model for its test distribution."""

from typing import Annotated, Any

from pydantic import Field, model_validator

from mtlsim.core.field_types import Number, OneOrPerClass, OneOrPerTask, Section
from mtlsim.data.directions import Norm

Variance = Annotated[Number, Field(ge=1e-12, le=1e12)]
Correlation = Annotated[Number, Field(gt=-1, lt=1)]
Decay = Annotated[Number, Field(ge=0, le=4)]


class Shift(Section):
    """The keys that differ in the test distribution. None keeps the training value."""

    decay: Decay | None = None

    @model_validator(mode="before")
    @classmethod
    def _normalise_keys(cls, value: Any) -> Any:
        valid_keys = f"any of the keys {', '.join(cls.model_fields)}, such as {{variance: 2}}"
        if not isinstance(value, dict):
            raise ValueError(f"give a mapping with {valid_keys}")
        normalised = {str(key).lower(): item for key, item in value.items()}
        if unknown_keys := normalised.keys() - cls.model_fields.keys():
            raise ValueError(f"the key {min(unknown_keys)!r} is unknown; use {valid_keys}")
        if len(normalised) < len(value):
            raise ValueError("a key is repeated in another letter case; keep one")
        return normalised


class ClassShift(Shift):
    variance: OneOrPerClass[Variance] | None = None
    toeplitz: OneOrPerClass[Correlation] | None = None
    mean_norm: OneOrPerTask[Norm] | None = None


class RegressionShift(Shift):
    variance: OneOrPerTask[Variance] | None = None
    toeplitz: OneOrPerTask[Correlation] | None = None
