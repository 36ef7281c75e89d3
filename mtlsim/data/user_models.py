"""The data model whose samples come from a user's function."""

import json
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.errors import InputError
from mtlsim.core.random_streams import StreamPurpose, make_rng
from mtlsim.data import independence
from mtlsim.data.callable_model import (
    FIXED_SEED_HINT,
    LabelledCallableModel,
    UserFunction,
    validate_finite,
)
from mtlsim.data.model import DataDimensions
from mtlsim.data.sampled import PROVENANCE, SampledSource, TestSize, make_sampled_dimensions
from mtlsim.data.tables.scales import validate_feature_scales
from mtlsim.problem.targets import BINARY, TargetType

# The `get_identity()` JSON of each model that passed validation. It excludes the sample size, so a
# model is validated once for all sample sizes.
_VALIDATED_IDENTITIES: set[str] = set()


class CustomModel(LabelledCallableModel):
    """Samples from your own function, named as `model: my_module:my_function`.

    It is called as `my_function(rng, task, label, count, **other_keys)`, and returns an array of
    shape (count, p). `label` is +1 or -1, or counts from 0 if `classes` is above 2.
    """

    function_key: ClassVar[str] = "model"
    leading_parameters: ClassVar[tuple[str, ...]] = ("rng", "task", "label", "count")

    test_size: TestSize = 2000

    def get_dimensions(self) -> DataDimensions:
        return make_sampled_dimensions(
            self.task_count,
            self._reference_means.shape[-1],
            self.test_size,
            self.get_target_type().stratum_count,
        )

    def get_identity(self) -> dict[str, Any]:
        return super().get_identity() | {"tasks": self.task_count, "test_size": self.test_size}

    def get_provenance(self) -> dict[str, str]:
        return PROVENANCE | super().get_provenance()

    def build_source(self, variant_values: Sequence[float]) -> SampledSource:
        sampler = self._build_sampler(self._reference_means.shape[-1])
        self._validate_same_population(sampler)
        return SampledSource(
            sampler,
            self.task_count,
            sampler.p,
            self.test_size,
            sampler.target_type.stratum_count,
            self.build_label_noise(),
        )

    def validate_data(self, counts: IntegerArray) -> None:
        """Raise InputError unless the function samples a fixed distribution, using only `rng`."""
        if (identity := json.dumps(self.get_identity())) in _VALIDATED_IDENTITIES:
            return
        sampler = self._build_sampler(self._reference_means.shape[-1])
        for task, label in np.ndindex(counts.shape):
            first_rows, repeated_rows, other_seed_rows = (
                sampler.draw_probe_rows(seed, task, label) for seed in (0, 0, 1)
            )
            requirement = (
                f"data.model: the rows of {self.model} must depend on `rng` and on nothing else "
                f"random, but for task={task}, label={sampler.format_label(label)}"
            )
            hint = "Draw from `rng`, not from np.random or a generator of your own."
            if not np.array_equal(first_rows, repeated_rows):
                raise InputError(f"{requirement}, two calls with seed 0 differ. {hint}")
            if np.array_equal(first_rows, other_seed_rows):
                raise InputError(f"{requirement}, seeds 0 and 1 give the same rows. {hint}")
        reimported = self.bind_function(self._code.load_independent_copy())
        self._validate_same_population(replace(sampler, function=reimported))
        probe_batches = []
        for task, label in np.ndindex(counts.shape):
            calls = [
                sampler.draw_probe_rows(seed, task, label, independence.ROWS_PER_CALL)
                for seed in range(independence.CALL_COUNT)
            ]
            if independence.has_varying_population(
                np.array(calls), make_rng(StreamPurpose.TESTING, 0)
            ):
                raise InputError(
                    f"data.model: each call of {self.model} draws from another population for "
                    f"task={task}, label={sampler.format_label(label)}, as when a mean or a "
                    "covariance comes from `rng`. Training, test and theory would each use a "
                    f"different one. {FIXED_SEED_HINT}"
                )
            probe_batches += calls[:4]
        validate_feature_scales(
            np.vstack(probe_batches), None, f"Rescale the features that {self.model} returns."
        )
        _VALIDATED_IDENTITIES.add(identity)

    def get_probe_values(self) -> Array:
        return self._reference_means

    def _build_sampler(self, p: int) -> _UserRowSampler:
        return _UserRowSampler(self.bind_function(self._code.load()), p, self.get_target_type())

    @cached_property
    def _reference_means(self) -> Array:
        """The class means [class, p] of a few fixed-seed rows from the user's function.

        They are computed when the study is loaded, to detect later changes in the function's
        output.
        """
        p = self._build_sampler(0).draw_probe_rows(0, 0, 0).shape[1]
        sampler = self._build_sampler(p)
        return sampler.compute_probe_means(self.task_count)

    def _validate_same_population(self, sampler: _UserRowSampler) -> None:
        """Raise InputError if the fixed-seed output of `sampler` changed since study load time.

        The class means of its rows are compared with those recorded in `_reference_means`.
        """
        expected = self._reference_means
        actual = sampler.compute_probe_means(self.task_count)
        if (difference := np.abs(actual - expected).max()) > 1e-6 * np.abs(expected).max():
            raise InputError(
                f"data.model: {self.model} returns different rows each time that its module is "
                f"imported (the class means differ by up to {difference:.2g}), so each job would "
                "have a different population. Something is random at import. " + FIXED_SEED_HINT
            )


@dataclass(frozen=True)
class _UserRowSampler:
    """A `RowSampler` that calls the user's `function` and validates its result."""

    function: UserFunction
    p: int  # the number of features, or 0 until the first call has shown it
    target_type: TargetType

    def format_label(self, label: int) -> str:
        return f"{BINARY.labels[label]:+d}" if self.target_type is BINARY else str(label)

    def __call__(self, rng: np.random.Generator, task: int, label: int, row_count: int) -> Array:
        arguments = f"rng, task={task}, label={self.format_label(label)}, count={row_count}"
        call_text = f"{self.function.name}({arguments})"
        with self.function.translate_errors(call_text):
            rows = np.array(
                self.function(rng, task, self.target_type.labels[label], row_count), float
            )
        if rows.ndim != 2 or not rows.size or rows.shape != (row_count, self.p or rows.shape[1]):
            raise InputError(
                f"{call_text} returned shape {rows.shape}. Return ({row_count}, {self.p or 'p'}), "
                "with the same number of features for every task."
            )
        validate_finite(call_text, rows, ("row", "column"))
        return rows

    def draw_probe_rows(self, seed: int, task: int, label: int, row_count: int = 32) -> Array:
        """Return `row_count` rows of the class (`task`, `label`) from `seed`, for validation.

        The function's warnings are suppressed here, because the simulation's own calls report them.
        """
        with warnings.catch_warnings(action="ignore"):
            return self(make_rng(StreamPurpose.TRAINING, seed, task, label), task, label, row_count)

    def compute_probe_means(self, task_count: int) -> Array:
        return np.array(
            [
                self.draw_probe_rows(0, *class_index).mean(axis=0)
                for class_index in np.ndindex(task_count, self.target_type.stratum_count)
            ]
        )
