"""Data from a user's generator, which may draw a new population for each seed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.errors import InputError
from mtlsim.core.field_types import Lowercase
from mtlsim.core.random_streams import StreamPurpose, make_rng
from mtlsim.data.callable_model import (
    LabelledCallableModel,
    SeededCallableModel,
    UserFunction,
)
from mtlsim.data.empirical import TestRows, build_test_sample, evaluate_fits
from mtlsim.data.generator_caller import PROPORTION_ROW_COUNT, GeneratedSamples, GeneratorCaller
from mtlsim.data.label_noise import add_label_noise
from mtlsim.data.model import MAX_CLASSES, ContinuousModel, DataDimensions
from mtlsim.data.sampled import TestSize
from mtlsim.data.source import Source, TrainTestSplit
from mtlsim.data.tables.scales import validate_feature_scales
from mtlsim.problem import Sample
from mtlsim.problem.targets import CONTINUOUS, TargetType, get_target_type

_PROPORTION_CALL_COUNT = 32  # the calls from which the class proportions are estimated
# Proportions within this many standard errors of equal are taken as equal.
_BALANCE_CRITICAL_Z = 4
_CLASS_COUNT_ROW_COUNT = 4096  # per task, from which the number of classes is inferred
_MIN_TEST_ROWS = 10  # per class


class Generator(SeededCallableModel, LabelledCallableModel):
    """Any data, from your function, named as `generator: my_module:generate` without a `model`.

    It is called as `generate(rng, counts, **other_keys)` once for each seed, and returns
    `(X, y, task)` or `(X, y, task, coef)`, with `counts[i]` independent samples of task i. See
    [Regression](regression.md#a-generator-for-any-data).
    """

    function_key: ClassVar[str] = "generator"
    leading_parameters: ClassVar[tuple[str, ...]] = ("rng", "counts")
    has_theory: ClassVar[bool] = False
    may_read_label_noise: ClassVar[bool] = False
    class_key_names: ClassVar[tuple[str, ...]] = ("label_noise",)

    generator: str = Field(description="The function, as `module:function`.")
    target_type: Annotated[Literal["continuous", "binary", "multiclass"], Lowercase] = Field(
        description="Whether y is a real number; a label of +1 and -1, or 1 and 0; or one of "
        "three or more classes, counted from 0."
    )
    test_size: TestSize = Field(
        2000, description="Test samples per task and seed, times the number of classes."
    )

    def get_dimensions(self) -> DataDimensions:
        test_row_count = self.task_count * self.get_target_type().stratum_count * self.test_size
        return DataDimensions(self.task_count, self._probe.X.shape[1], "unknown", test_row_count)

    def get_identity(self) -> dict[str, Any]:
        keys = {"tasks": self.task_count, "test_size": self.test_size}
        return super().get_identity() | keys | {"target_type": self.target_type}

    def get_provenance(self) -> dict[str, str]:
        return {"test_errors": "fresh rows for each seed"} | super().get_provenance()

    def get_shares(self) -> list[list[float]]:
        return self.shares or self._class_proportions.tolist()

    @property
    def has_coefficients(self) -> bool:
        return self._probe.coefficients is not None

    def draw_probe(self, function: UserFunction, seed: int) -> Array:
        draw = self._make_caller(function).draw_probe(seed)
        return np.column_stack([draw.X, draw.y])

    def validate_data(self, counts: IntegerArray) -> None:
        super().validate_data(counts)
        if np.array_equal(self.get_probe_values(), self.draw_quiet_probe(self.code.load(), 1)):
            raise InputError(
                f"data.generator: {self.generator} returns the same samples at seeds 0 and 1. Draw "
                "them from `rng`, not from a generator of your own."
            )
        if self.get_target_type() is CONTINUOUS and not np.ptp(self._probe.y):
            raise InputError(
                f"data.generator: {self.generator} returned y = {self._probe.y[0]:g} for every "
                "sample. Return a target that varies."
            )
        validate_feature_scales(self._probe.X, None, f"Rescale them in {self.generator}.")

    def build_source(self, variant_values: Sequence[float]) -> GeneratorSource:
        caller = self._make_caller(self.load_verified_function(), self._probe)
        return GeneratorSource(
            caller, self._class_proportions, self.test_size, self.build_label_noise()
        )

    def _make_caller(
        self, function: UserFunction, probe: GeneratedSamples | None = None
    ) -> GeneratorCaller:
        if probe is None:
            return GeneratorCaller(function, self.task_count, self.get_target_type())
        shape = probe.X.shape[1], probe.coefficients is not None
        return GeneratorCaller(function, self.task_count, self.get_target_type(), *shape)

    @cached_property
    def _probe(self) -> GeneratedSamples:
        return self._make_caller(self.bind_function(self.code.load())).draw_probe(0)

    @cached_property
    def _class_proportions(self) -> Array:
        """The generator's proportions of the classes [task, label], estimated from fixed seeds."""
        stratum_count = self.get_target_type().stratum_count
        if stratum_count == 1:
            return np.ones((self.task_count, 1))
        caller = self._make_caller(self.bind_function(self.code.load()), self._probe)
        calls = np.array([caller.measure_proportions(i) for i in range(_PROPORTION_CALL_COUNT)])
        proportions = calls.mean(axis=0)
        if len(missing := np.argwhere(proportions == 0)):
            (task, label), labels = missing[0], self.get_target_type().labels
            raise InputError(
                f"data.generator: {self.generator} returned no sample of class "
                f"{labels[label]} among "
                f"{_PROPORTION_CALL_COUNT * PROPORTION_ROW_COUNT:,} of task {task}. Return every "
                f"class, from {labels[0]} to {labels[-1]}, in every task."
            )
        tolerance = _BALANCE_CRITICAL_Z * calls.std(axis=0, ddof=1) / len(calls) ** 0.5
        is_balanced = (abs(proportions - 1 / stratum_count) <= tolerance).all(axis=1)
        return np.where(is_balanced[:, None], 1 / stratum_count, proportions)


class ContinuousGenerator(ContinuousModel, Generator):
    """A `Generator` with `target_type: continuous`."""

    class_key_names: ClassVar[tuple[str, ...]] = ()


class MulticlassGenerator(Generator):
    """A `Generator` with `target_type: multiclass`. `classes` defaults to its largest y plus 1."""

    class_key_names: ClassVar[tuple[str, ...]] = ("classes", "label_noise")

    def get_target_type(self) -> TargetType:
        return get_target_type(self._class_count)

    @cached_property
    def _class_count(self) -> int:
        class_count = self.class_keys.classes or self._infer_class_count()
        if class_count < 3:
            raise InputError(
                f"data.target_type is multiclass, which needs 3 or more classes, but "
                f"{self.generator} has {class_count}. Use target_type: binary."
            )
        return class_count

    def _infer_class_count(self) -> int:
        function = self.bind_function(self.code.load())
        caller = GeneratorCaller(function, self.task_count, get_target_type(MAX_CLASSES))
        counts = np.full(self.task_count, _CLASS_COUNT_ROW_COUNT)
        return int(caller.draw_samples(make_rng(StreamPurpose.MOMENTS, 0), counts).y.max()) + 1


@dataclass(frozen=True)
class GeneratorSource(Source):
    """Splits the samples of one call of a user's generator into training and test samples."""

    caller: GeneratorCaller
    class_proportions: Array  # [task, label]
    test_size: int
    label_noise: Array | None = None  # [task]

    @property
    def has_population(self) -> bool:
        return False

    def iter_checksum_arrays(self, counts: IntegerArray) -> Iterator[Array]:
        for seed in range(4):
            draw = self._draw_samples(seed, counts)
            yield from (draw.X, draw.y)
            if draw.coefficients is not None:
                yield draw.coefficients

    def draw_split(self, seed: int, counts: IntegerArray) -> TrainTestSplit:
        draw, is_continuous = self._draw_samples(seed, counts), counts.shape[1] == 1
        # A generator may return its samples in any order, such as sorted by y.
        order = make_rng(StreamPurpose.TESTING, seed).permutation(len(draw.y))
        order = order[np.argsort(draw.strata[order], kind="stable")]
        class_sizes = np.bincount(draw.strata, minlength=counts.size)
        training_indices, test_classes = [], []
        for (task, label), indices in zip(
            np.ndindex(counts.shape), np.split(order, np.cumsum(class_sizes)[:-1]), strict=True
        ):
            training, test = np.split(indices, [counts[task, label]])
            if not len(test):
                raise InputError(
                    f"data.generator: at seed {seed}, {self.caller.function.name} returned "
                    f"{len(indices)} samples of class {self.caller.target_type.labels[label]} in "
                    f"task {task}, but {counts[task, label]} are for training, and testing needs "
                    "more. Raise data.test_size, or make the class proportions vary less."
                )
            training_indices.append(training)
            targets = draw.y[test] if is_continuous else None
            test_classes.append(TestRows(task, label, draw.X[test], slice(None), targets=targets))
        rows = np.concatenate(training_indices)
        sample = Sample.from_sorted_rows(
            draw.X[rows],
            counts,
            draw.y[None, rows] if is_continuous else None,
            None if draw.coefficients is None else draw.coefficients[None].copy(),
        )
        return TrainTestSplit(
            add_label_noise(sample, self.label_noise, seed),
            partial(evaluate_fits, test_classes),
            partial(build_test_sample, test_classes, seed),
        )

    def _draw_samples(self, seed: int, counts: IntegerArray) -> GeneratedSamples:
        """Return enough samples to train on `counts` [task, label], and to test."""
        task_sizes = counts.sum(axis=1) + counts.shape[1] * self.test_size
        if counts.shape[1] > 1:
            # Class sizes are random, so expect twice what the scarcest class needs.
            required = 2 * ((counts + _MIN_TEST_ROWS) / self.class_proportions).max(axis=1)
            task_sizes = np.maximum(task_sizes, np.ceil(required).astype(int))
        return self.caller.draw_samples(make_rng(StreamPurpose.TRAINING, seed), task_sizes)
