"""Synthetic classes whose means and covariances come from a user's function."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.errors import InputError
from mtlsim.data.callable_model import (
    FIXED_SEED_HINT,
    LabelledCallableModel,
)
from mtlsim.data.gaussian import Gaussian
from mtlsim.data.geometry import Geometry
from mtlsim.data.mixture import Mixture, MixtureSource
from mtlsim.data.model import DataDimensions
from mtlsim.data.noise import build_noise_from_covariances, classify_covariances
from mtlsim.data.sphere import Sphere
from mtlsim.data.student import Student
from mtlsim.data.tables.scales import validate_feature_scales
from mtlsim.user_code.call_monitor import run_user_code

DISTRIBUTIONS: dict[str, type[Mixture]] = {
    "gaussian": Gaussian,
    "sphere": Sphere,
    "student": Student,
}


class UserMomentsModel(LabelledCallableModel):
    """`gaussian`, `sphere` or `student`, with class means and covariances from your function.

    Other keys are passed to the function, except those of the noise distribution, such as `df`,
    and `label_noise`. With `classes: m`, the axis `label` has m entries.
    """

    function_key: ClassVar[str] = "moments"

    moments: str = Field(
        description="The function, as `module:function`. It returns the means [task, label, p] "
        "and the covariances [task, label, p, p], with class +1 first."
    )

    @cached_property
    def distribution_model(self) -> Mixture:
        """The built-in model with the same noise distribution."""
        distribution_keys = {
            key: value
            for key, value in (self.model_extra or {}).items()
            if key not in (*self.get_raw_arguments(), *self.class_key_names)
        }
        sizes = {"p": max(2, self._summary[0].p), "tasks": 1}
        return DISTRIBUTIONS[self.model].model_validate(
            {"model": self.model, **sizes, **distribution_keys}
        )

    @property
    def is_gaussian(self) -> bool:
        return self.distribution_model.is_gaussian

    @property
    def student_df(self) -> float | None:
        return self.distribution_model.student_df

    def get_test_row_count(self) -> int:
        return self._summary[0].task_count * self._class_count * self.distribution_model.test_size

    @property
    def _class_count(self) -> int:
        return self.get_target_type().stratum_count

    def get_raw_arguments(self) -> dict[str, Any]:
        distribution_keys = (
            DISTRIBUTIONS[self.model].model_fields.keys() - Geometry.model_fields.keys()
        )
        return {
            key: value
            for key, value in super().get_raw_arguments().items()
            if key not in distribution_keys
        }

    def should_pass_task_count(self, parameter: inspect.Parameter) -> bool:
        """Return whether the user's function gets the task count in its `tasks` `parameter`.

        It is passed if the study sets `tasks`, or if `parameter` has no default.
        """
        return self.tasks is not None or parameter.default is parameter.empty

    def get_probe_values(self) -> Array:
        return self._summary[1]

    def get_dimensions(self) -> DataDimensions:
        if self.distribution_model.has_exact_errors(self._class_count):
            return self._summary[0]
        return replace(self._summary[0], test_row_count=self.get_test_row_count())

    def get_identity(self) -> dict[str, Any]:
        return super().get_identity() | {"law": self.distribution_model.get_identity()}

    def get_provenance(self) -> dict[str, str]:
        return (
            self.distribution_model.get_covariance_provenance(
                self.get_dimensions().covariance_kind, self._class_count
            )
            | super().get_provenance()
        )

    def validate_data(self, counts: IntegerArray) -> None:
        means, covariances = self._compute_verified_moments(self._code.load_independent_copy())
        for (task, label), trace in np.ndenumerate(np.einsum("...ii", covariances)):
            matrix = covariances[task, label]
            if (asymmetry := np.abs(matrix - matrix.T).max()) > 1e-9 * abs(trace):
                raise self._make_error(
                    f"returned a covariance [{task}, {label}] that is not symmetric: it differs "
                    f"from its transpose by up to {asymmetry:.2g}. Build it as A @ A.T."
                )
            if (min_eigenvalue := np.linalg.eigvalsh(matrix)[0]) < -1e-9 * abs(trace):
                raise self._make_error(
                    f"returned a covariance [{task}, {label}] that is not positive semidefinite: "
                    f"an eigenvalue is {min_eigenvalue:.2g}. Build it as A @ A.T."
                )
        stds = np.sqrt(np.einsum("tlii->i", covariances).clip(min=0) + means.var(axis=(0, 1)))
        validate_feature_scales(np.array([stds, -stds]), None, f"Rescale them in {self.moments}.")

    def build_source(self, variant_values: Sequence[float]) -> MixtureSource:
        means, covariances = self._compute_verified_moments(self._code.load())
        mean_feature_count = 1 + np.flatnonzero(means.any(axis=(0, 1))).max(initial=0)
        return MixtureSource(
            self.distribution_model,
            means[None, ..., :mean_feature_count],
            build_noise_from_covariances(covariances),
            self.build_label_noise(),
        )

    @cached_property
    def _summary(self) -> tuple[DataDimensions, Array]:
        """The data dimensions, and a checksum of the class means and covariances at load time.

        Each job recomputes the checksum, to verify that the user's function returns the same
        values.
        """
        means, covariances = self._call_function(self._code.load())
        if self.tasks not in (None, len(means)):
            raise self._make_error(
                f"returned {len(means)} tasks, but data.tasks is {self.tasks}. Remove tasks."
            )
        dimensions = DataDimensions(len(means), means.shape[-1], classify_covariances(covariances))
        return dimensions, _compute_probe_values(means, covariances)

    def _compute_verified_moments(self, function: Callable[..., Any]) -> tuple[Array, Array]:
        """Return the class means and covariances from the user's `function`.

        Raise InputError if they differ from those that it returned at study load time.
        """
        means, covariances = self._call_function(function)
        expected = self._summary[1]
        tolerances = 1e-6 * np.abs(expected).max(axis=1, keepdims=True)
        actual = _compute_probe_values(means, covariances)
        if len(mismatches := np.argwhere(np.abs(actual - expected) > tolerances)):
            moment, class_index = mismatches[0]
            task, label = divmod(class_index, self._class_count)
            raise self._make_error(
                "returns different moments in each call: something is random. The checksum of "
                f"{('means', 'covariances')[moment]}[{task}, {label}] was "
                f"{expected[moment, class_index]:.8g}, and is now "
                f"{actual[moment, class_index]:.8g}. {FIXED_SEED_HINT}"
            )
        return means, covariances

    def _call_function(self, function: Callable[..., Any]) -> tuple[Array, Array]:
        """Return the validated means [task, label, p] and covariances of `function`."""
        arguments = self.arguments
        try:
            with run_user_code(self._code.digest, f"data function {self.moments!r}"):
                means, covariances = (np.array(part, float) for part in function(**arguments))
        except MemoryError:
            raise
        except Exception as error:
            raise self._make_error(
                f"must return two arrays, but raised {type(error).__name__}: {error}"
            ) from error
        shape = means.shape
        if len(shape) != 3 or shape[1] != self._class_count:
            raise self._make_error(
                f"returned means of shape {shape}. Return means [task, {self._class_count}, p], "
                "or change data.classes."
            )
        if shape[2] < 2:
            raise self._make_error(
                f"returned means of shape {shape}, so p is {shape[2]}. Return at least 2 features."
            )
        if covariances.shape != (*shape, shape[2]):
            raise self._make_error(
                f"returned covariances of shape {covariances.shape}, but its means need "
                f"{(*shape, shape[2])}. Return covariances [task, {shape[1]}, p, p]."
            )
        for name, values in (("means", means), ("covariances", covariances)):
            if not np.isfinite(values).all():
                index = np.argwhere(~np.isfinite(values))[0].tolist()
                raise self._make_error(
                    f"returned NaN or infinity: {name}{index} is {values[*index]}. Return finite "
                    "numbers."
                )
        return means, covariances

    def _make_error(self, message: str) -> InputError:
        return InputError(f"data.moments: {self.moments} {message}")


def _compute_probe_values(means: Array, covariances: Array) -> Array:
    """Return a checksum [2, class] of the class `means` and `covariances`.

    For a fixed vector v, row 0 is mean @ v and row 1 is v @ covariance @ v.
    """
    probe = np.sin(np.arange(1.0, means.shape[-1] + 1))
    return np.array([np.ravel(means @ probe), np.ravel(covariances @ probe @ probe)])
