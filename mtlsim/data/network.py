"""The `network` data model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from mtlsim.core.arrays import Array
from mtlsim.core.field_types import Integer, Lowercase
from mtlsim.core.random_streams import StreamPurpose, make_rng
from mtlsim.data.gaussian import Gaussian
from mtlsim.data.geometry import Geometry
from mtlsim.data.mixture import MixtureSource
from mtlsim.data.model import DataDimensions
from mtlsim.data.sampled import PROVENANCE, SampledSource, TestSize, make_sampled_dimensions


class Network(Geometry):
    """The `gaussian` classes, mapped through a random neural network, which is Lipschitz.

    The network's weights are the same for every seed.
    """

    layers: Integer = Field(1, ge=1, le=20, description="Number of p x p layers.")
    activation: Annotated[Literal["relu", "tanh"], Lowercase] = Field(
        "relu", description="The activation function after each layer."
    )
    test_size: TestSize = 2000

    def get_dimensions(self) -> DataDimensions:
        return make_sampled_dimensions(self.task_count, self.p, self.test_size, self.class_count)

    def get_provenance(self) -> dict[str, str]:
        return PROVENANCE

    def build_source(self, variant_values: Sequence[float]) -> SampledSource:
        inputs = Gaussian(**self.model_dump(include=set(Gaussian.model_fields))).build_source(())
        weights = make_rng(StreamPurpose.NETWORK, self.p).standard_normal(
            (self.layers, self.p, self.p)
        )
        gain = 2 if self.activation == "relu" else 1  # preserves the scale of the features
        sampler = _NetworkSampler(inputs, weights * np.sqrt(gain / self.p), self.activation)
        test_sampler = replace(sampler, inputs=inputs.test) if inputs.test else None
        return SampledSource(
            sampler,
            self.task_count,
            self.p,
            self.test_size,
            self.class_count,
            inputs.label_noise,
            test_sampler,
        )


@dataclass(frozen=True)
class _NetworkSampler:
    """A `RowSampler` that passes rows of `inputs` through the network."""

    inputs: MixtureSource
    weights: Array  # [layer, p, p]
    activation: str

    def __call__(self, rng: np.random.Generator, task: int, label: int, row_count: int) -> Array:
        rows = self.inputs.draw_rows(rng, task, label, row_count)
        for layer in self.weights:
            rows = (
                np.maximum(rows @ layer, 0) if self.activation == "relu" else np.tanh(rows @ layer)
            )
        return rows
