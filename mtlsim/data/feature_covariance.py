"""The study keys that define the covariance of a synthetic model's features."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from mtlsim.core.arrays import Array
from mtlsim.data.model import FixedWidthModel
from mtlsim.data.noise import Noise, build_autoregressive_noise, build_diagonal_noise
from mtlsim.data.shift import Decay, Shift


class FeatureCovariance(FixedWidthModel):
    """A synthetic model with the keys `decay`, `test`, `variance` and `toeplitz`.

    A subclass declares the last two, with an entry for each class or for each task.
    """

    decay: Decay = Field(
        0.0,
        description="The variance of feature j is proportional to j^-decay, with mean `variance`.",
    )

    @model_validator(mode="after")
    def _validate_decay(self) -> Self:
        if self.decay and self.correlations.any():
            raise ValueError(
                f"decay is {self.decay:g}, which makes the covariance diagonal, but toeplitz is "
                f"{self.model_dump()['toeplitz']}; remove it or toeplitz"
            )
        if (shifted := self._apply_shift()).decay and shifted.correlations.any():
            raise ValueError(
                f"the test distribution has decay {shifted.decay:g}, which makes the covariance "
                f"diagonal, and toeplitz {shifted.model_dump()['toeplitz']}; set one of them to 0 "
                "under test"
            )
        return self

    @abstractmethod
    def get_shift(self) -> Shift | None:
        """Return the value of `test`."""

    def describe_distribution(self) -> dict[str, Any]:
        """Return the values, for every task, of the keys that `test` can override."""
        resolved = {"variance": self.variances.tolist(), "toeplitz": self.correlations.tolist()}
        return resolved | {"decay": self.decay}

    def build_test_model(self) -> Self | None:
        """Return the model of the test distribution, or None if it is that of training."""
        if not self.get_shift():
            return None
        shifted = self._apply_shift()
        return None if shifted.describe_distribution() == self.describe_distribution() else shifted

    def _apply_shift(self) -> Self:
        overrides = shift.model_dump(exclude_none=True) if (shift := self.get_shift()) else {}
        return self.model_copy(update=overrides | {"test": None})

    @property
    def has_test_shift(self) -> bool:
        return self.build_test_model() is not None

    @property
    @abstractmethod
    def variances(self) -> Array:
        """The value of `variance` for each [task, label]."""

    @property
    @abstractmethod
    def correlations(self) -> Array:
        """The value of `toeplitz` for each [task, label]."""

    @property
    def covariance_kind(self) -> str:
        if self.decay:
            return "diagonal"
        distinct_count = len(set(self.correlations.ravel()) - {0})
        return ("isotropic", "commuting", "dense")[min(distinct_count, 2)]

    @property
    def joint_covariance_kind(self) -> str:
        """The structure of the training and test covariances together, for estimating costs."""
        if not (test_model := self.build_test_model()):
            return self.covariance_kind
        kinds = {self.covariance_kind, test_model.covariance_kind} - {"isotropic"}
        correlations = {*self.correlations.ravel(), *test_model.correlations.ravel()} - {0}
        return (
            "dense" if max(len(kinds), len(correlations)) > 1 else max(kinds, default="isotropic")
        )

    def get_identity(self) -> dict[str, Any]:
        identity = super().get_identity() | self.describe_distribution()
        if test_model := self.build_test_model():
            identity["test"] = test_model.describe_distribution()
        return identity

    def build_noise(self) -> Noise:
        if self.correlations.any():
            return build_autoregressive_noise(self.variances, self.correlations, self.p)
        spectrum = np.arange(1.0, self.p + 1) ** -self.decay if self.decay else np.ones(1)
        return build_diagonal_noise(self.variances[..., None] * (spectrum / spectrum.mean()))
