"""`regression` with true coefficients that a user's function draws for each seed."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from mtlsim.core.arrays import Array
from mtlsim.core.errors import InputError
from mtlsim.core.random_streams import StreamPurpose, make_rng
from mtlsim.data.callable_model import SeededCallableModel, UserFunction, validate_finite
from mtlsim.data.regression import LinearTargetModel, RegressionSource
from mtlsim.problem.regression import THEORY_DRAW_COUNT, CoefficientDraws
from mtlsim.user_code import get_signature

_DATA_KEYS = ("noise_std", "variance", "toeplitz", "decay")


class UserCoefficientsModel(LinearTargetModel, SeededCallableModel):
    """`regression` with coefficients from your function, named as `coefficients: module:function`.

    It is called as `function(rng, tasks, p, **other_keys)` once for each seed, and returns an array
    of shape (tasks, p).
    """

    function_key: ClassVar[str] = "coefficients"
    leading_parameters: ClassVar[tuple[str, ...]] = ("rng", "tasks", "p")

    coefficients: str = Field(description="The function, as `module:function`.")

    def model_post_init(self, context: Any) -> None:
        SeededCallableModel.model_post_init(self, context)  # the first base class would hide it

    def should_pass_task_count(self, parameter: inspect.Parameter) -> bool:
        return False  # it is a positional argument

    def get_raw_arguments(self) -> dict[str, Any]:
        # A key such as `decay` that the function also names would otherwise be silently ignored.
        names = (
            self.model_fields_set & {*_DATA_KEYS} & {*get_signature(self.code.load()).parameters}
        )
        values = {name: np.squeeze(getattr(self, name)).tolist() for name in names}
        return super().get_raw_arguments() | values

    def get_identity(self) -> dict[str, Any]:
        keys = {"p": self.p, "test_size": self.test_size}
        return super().get_identity() | keys

    def get_provenance(self) -> dict[str, str]:
        provenance = super().get_provenance() | SeededCallableModel.get_provenance(self)
        return provenance | {"coefficient_draws": str(THEORY_DRAW_COUNT)}

    def draw_probe(self, function: UserFunction, seed: int) -> Array:
        return _UserCoefficients(function, self.task_count, self.p).draw_values(seed)[0]

    def build_source(self, variant_values: Sequence[float]) -> RegressionSource:
        function = self.load_verified_function()
        return self.make_source(_UserCoefficients(function, self.task_count, self.p))


@dataclass(frozen=True)
class _UserCoefficients:
    function: UserFunction
    task_count: int
    p: int

    def draw_values(self, seed: int) -> Array:
        return self._call_function(make_rng(StreamPurpose.COEFFICIENTS, seed))[None]

    def compute_moments(self) -> CoefficientDraws:
        draws = np.empty((THEORY_DRAW_COUNT, self.task_count * self.p))
        for index, draw in enumerate(draws):
            draw[:] = self._call_function(make_rng(StreamPurpose.MOMENTS, 0, index)).ravel()
        if (draws == draws[0]).all():
            draws = draws[:1]
        elif 2 * draws.shape[1] < len(draws):
            # Fewer vectors with the same second moments make the theory cheaper.
            draws = np.linalg.qr(draws, "r") * (draws.shape[1] / len(draws)) ** 0.5
        return CoefficientDraws(draws.reshape(1, -1, self.task_count, self.p))

    def _call_function(self, rng: np.random.Generator) -> Array:
        shape = self.task_count, self.p
        call_text = f"data.coefficients: {self.function.name}(rng, tasks={shape[0]}, p={shape[1]})"
        with self.function.translate_errors(call_text):
            values = np.array(self.function(rng, *shape), float)
        if values.shape != shape:
            raise InputError(
                f"{call_text} returned shape {values.shape}. Return {shape}: p coefficients for "
                "each task."
            )
        validate_finite(call_text, values, ("task", "feature"))
        return values
