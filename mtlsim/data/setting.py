"""A setting: one combination of the grid axes that change the data.

The data of one setting and seed is reused for every value of the other axes.
"""

import re
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, Self

from mtlsim.core.arrays import IntegerArray
from mtlsim.core.hashing import hash_json
from mtlsim.core.random_streams import StreamPurpose, make_rng
from mtlsim.data.model import DataDimensions, DataModel
from mtlsim.problem.hyperparameters import TaskScales

TOTAL_SIZE_AXES = ("n", "n_over_p", "n_per_task", "train_fraction")
Coordinate = int | float | str


def is_size_axis(axis: object) -> bool:
    """Return whether `axis` names a sample size: that of all tasks, or that of one."""
    return axis in TOTAL_SIZE_AXES or parse_sized_task(axis) is not None


def parse_sized_task(axis: object) -> int | None:
    """Return i if `axis` is `n_i` or `n_i_over_p`, and otherwise None."""
    match = re.fullmatch(r"n_(0|[1-9]\d*)(_over_p)?", str(axis))
    return int(match[1]) if match else None


class ScaleAxis(NamedTuple):
    hyperparameter: str  # "lambda" or "gamma"
    task: int


def parse_scale_axis(axis: object) -> ScaleAxis | None:
    """Return the parts of `axis` if it is `lambda_scale_i` or `gamma_scale_i`, and else None."""
    match = re.fullmatch(r"(lambda|gamma)_scale_(0|[1-9]\d*)", str(axis))
    return ScaleAxis(match[1], int(match[2])) if match else None


def is_scale_axis(axis: object) -> bool:
    return parse_scale_axis(axis) is not None


@dataclass(frozen=True)
class Setting:
    """A data model with its training counts and cache key.

    It contains all the metadata that result stores need, so that a data file is loaded only to
    compute results.
    """

    coordinates: dict[str, Coordinate]
    model: DataModel
    dimensions: DataDimensions
    counts: IntegerArray  # training samples [task, label]
    # Whether `model.variant_parameter`, such as beta, is a grid axis and not fixed in `model`.
    has_variants: bool
    key: str
    provenance: dict[str, str]
    task_names: list[str] | None
    scales: TaskScales | None = None  # None if all are 1. They do not affect the random draws
    base_key: str = ""  # the value of `key` before `apply_revision`; empty if that was not called

    @classmethod
    def from_model(
        cls,
        coordinates: dict[str, Coordinate],
        model: DataModel,
        dimensions: DataDimensions,
        counts: IntegerArray,
        has_variants: bool,
        scales: TaskScales | None = None,
    ) -> Self:
        key = _compute_key(model, counts, has_variants, scales)
        provenance, task_names = model.get_provenance(), model.get_task_names()
        return cls(
            coordinates,
            model,
            dimensions,
            counts,
            has_variants,
            key,
            provenance,
            task_names,
            scales,
        )

    def apply_revision(self, revision: str) -> Self:
        """Return a copy whose cache key includes `revision`.

        `revision` identifies one version of the files, packages and variables that the user's data
        function reads. Results from before and after those change are thus stored separately.
        """
        base_key = self.base_key or self.key
        return replace(self, key=hash_json([base_key, revision]), base_key=base_key)

    def is_unchanged(self) -> bool:
        """Return whether the model's current data and code still give this setting's key."""
        return (self.base_key or self.key) == _compute_key(
            self.model, self.counts, self.has_variants, self.scales
        )

    def __str__(self) -> str:
        return ", ".join(f"{axis} = {value}" for axis, value in self.coordinates.items())


def _compute_key(
    model: DataModel, counts: IntegerArray, has_variants: bool, scales: TaskScales | None
) -> str:
    variant = None if has_variants else getattr(model, model.variant_parameter or "", None)
    noise_rates = model.build_label_noise() if model.has_label_noise else None
    return hash_json(
        [
            model.version,
            model.get_identity(),
            variant,
            counts.tolist(),
            _get_cached_stream_samples(),
            *([scales.lam.tolist(), scales.gamma.tolist()] if scales else []),
            *([] if noise_rates is None else [{"label_noise": noise_rates.tolist()}]),
        ]
    )


def sample_random_streams() -> list[str]:
    """Return a few random draws as text, for cache keys and for comparing workers.

    NumPy does not guarantee the same random numbers across versions.
    """
    rng = make_rng(StreamPurpose.TRAINING, 0)
    draws = [*rng.standard_normal(3), rng.chisquare(5), *rng.permutation(5), rng.integers(2**30)]
    return [f"{draw:.9g}" for draw in draws]


_get_cached_stream_samples = cache(sample_random_streams)
