"""The study keys that define a synthetic model's class means and covariances."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from pydantic import Field, ValidationInfo, field_validator, model_validator

from mtlsim.core.arrays import Array
from mtlsim.core.field_types import OneOrPerClass, OneOrPerTask, broadcast_to_tasks
from mtlsim.data.directions import Norm, TaskDirections
from mtlsim.data.feature_covariance import FeatureCovariance
from mtlsim.data.model import ClassCount, LabelledModel
from mtlsim.data.shift import ClassShift, Correlation, Variance
from mtlsim.problem import LABELS
from mtlsim.problem.targets import TargetType, get_target_type


class Geometry(LabelledModel, FeatureCovariance, TaskDirections):
    """A synthetic model whose class means and covariances are given by study keys."""

    classes: ClassCount | None = Field(None, description="Number of classes. Default: 2.")
    mean_norm: OneOrPerTask[Norm] = Field(
        [2.0], description="Norm of each class mean: one number, or one for each task."
    )
    variance: OneOrPerClass[Variance] = Field(
        1.0,
        validate_default=True,
        description="Variance of each feature: one number, or shaped like `shares`.",
    )
    toeplitz: OneOrPerClass[Correlation] = Field(
        0.0,
        validate_default=True,
        description="Correlation of adjacent features, in an AR(1) covariance: one number, or "
        "shaped like `shares`.",
    )
    test: ClassShift | None = Field(
        None,
        description="The `variance`, `toeplitz`, `decay` or `mean_norm` of the test distribution, "
        "such as `{variance: 2}`. Default: as in training.",
    )

    @field_validator("test", mode="before")
    @classmethod
    def _parse_shift(cls, value: Any, info: ValidationInfo) -> Any:
        context = {"classes": info.data.get("classes")}
        return None if value is None else ClassShift.model_validate(value, context=context)

    @model_validator(mode="after")
    def _validate_class_directions(self) -> Self:
        if self.class_count > 2 and (count := self.class_count * self.count_directions()) > self.p:
            raise ValueError(
                f"classes is {self.class_count}, so the means of {self.task_count} tasks need "
                f"{count} orthogonal directions, but p is only {self.p}; raise p to {count}, or "
                "lower classes"
            )
        return self

    @property
    def class_count(self) -> int:
        return self.classes or 2

    def get_target_type(self) -> TargetType:
        return get_target_type(self.class_count)

    def get_shift(self) -> ClassShift | None:
        return self.test

    @property
    def variances(self) -> Array:
        return broadcast_to_tasks(self.variance, self.task_count)

    @property
    def correlations(self) -> Array:
        return broadcast_to_tasks(self.toeplitz, self.task_count)

    def describe_distribution(self) -> dict[str, Any]:
        norms = broadcast_to_tasks(self.mean_norm, self.task_count)
        return super().describe_distribution() | {"mean_norm": norms.tolist()}

    def compute_class_means(self, betas: Sequence[float]) -> Array:
        """Return the class means [len(betas), task, label, m] of the first m features.

        Task i has the means ±`mean_norm` times its vector from `compute_directions(betas)`. With
        more than two classes, each class has that vector on its own, interleaved set of features.
        """
        norms = broadcast_to_tasks(self.mean_norm, self.task_count)
        if self.class_count > 2:
            directions = self.compute_directions(betas, np.eye(self.count_directions()))
            return np.kron((directions * norms[:, None])[:, :, None], np.eye(self.class_count))
        return (self.compute_directions(betas) * norms[:, None])[:, :, None] * LABELS[:, None]
