"""Synthetic classes with samples x = y mu_i + Sigma^(1/2) z, for the label y = ±1 of task i.

mu_i is the task's mean, Sigma the class covariance, and z spherically symmetric white noise. A
linear score of such a class has a known distribution, so test errors are exact. With more than two
classes, that holds only for Gaussian noise.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, ClassVar, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.random_streams import StreamPurpose, make_fast_rng
from mtlsim.data.class_errors import evaluate_gaussian_classes, evaluate_sampled_classes
from mtlsim.data.geometry import Geometry
from mtlsim.data.label_noise import add_label_noise
from mtlsim.data.model import DataDimensions
from mtlsim.data.noise import Noise
from mtlsim.data.sampled import PROVENANCE, TestSize, iter_sampled_rows
from mtlsim.data.source import Evaluator, ScoreStatistics, Source, TrainTestSplit, stack_evaluators
from mtlsim.problem import LABELS, Population, Sample
from mtlsim.problem.class_fits import ClassFits
from mtlsim.problem.fits import Fits


class Mixture(Geometry):
    """The base of `gaussian`, `sphere` and `student`, which differ in their noise distribution."""

    test_size: TestSize = Field(
        2000, description="Test samples per class and seed, for results that have no exact formula."
    )

    variant_parameter: ClassVar[str | None] = "beta"
    supports_seed_batches: ClassVar[bool] = True

    def get_identity(self) -> dict[str, Any]:
        identity = super().get_identity()
        # Omit the default `test_size`, so that cache keys from before it existed stay valid.
        if self.test_size == Mixture.model_fields["test_size"].default:
            del identity["test_size"]
        return identity

    @abstractmethod
    def fill_white_noise(self, rng: np.random.Generator, rows: NDArray[np.float64]) -> None:
        """Fill `rows` [row, feature] with noise of mean 0 and identity covariance, from `rng`."""

    @abstractmethod
    def compute_tail_probability(self, distance: Array) -> Array:
        """Return the probability that one coordinate of the white noise exceeds `distance`."""

    @abstractmethod
    def compute_squared_norm_quantiles(self, levels: Array) -> Array:
        """Return the quantiles of a white noise vector's squared norm at probabilities `levels`."""

    def get_dimensions(self) -> DataDimensions:
        test_row_count = 0 if self.has_exact_errors(self.class_count) else self.get_test_row_count()
        return DataDimensions(self.task_count, self.p, self.joint_covariance_kind, test_row_count)

    def has_exact_errors(self, class_count: int) -> bool:
        """Return whether the errors of `class_count` classes need no test samples."""
        return class_count == 2 or self.is_gaussian

    def get_test_row_count(self) -> int:
        return self.class_count * self.task_count * self.test_size

    def build_source(self, variant_values: Sequence[float]) -> MixtureSource:
        test_model = self.build_test_model()
        return MixtureSource(
            self,
            self.compute_class_means(variant_values),
            self.build_noise(),
            self.build_label_noise(),
            test_model.build_source(variant_values) if test_model else None,
        )

    def get_provenance(self) -> dict[str, str]:
        return self.get_covariance_provenance(self.covariance_kind, self.class_count)

    def get_covariance_provenance(self, covariance_kind: str, class_count: int) -> dict[str, str]:
        """Return result metadata that says which class statistics are exact and which are sampled.

        `covariance_kind` is the structure of the class covariances, such as "isotropic" or "dense".
        """
        overlaps = (
            "exact" if self.is_gaussian or covariance_kind == "isotropic" else "a large sample"
        )
        errors = "exact" if self.has_exact_errors(class_count) else PROVENANCE["test_errors"]
        return {"moments": "exact", "population_overlaps": overlaps, "test_errors": errors}


@dataclass(frozen=True)
class MixtureSource(Source):
    """The data generator of a `Mixture`: each sample is its class mean plus `noise`.

    `means` stores only the leading features. The remaining features have mean 0.
    """

    model: Mixture  # defines the distribution of the white noise
    means: Array  # [variant (value of beta), task, label, first m features]
    noise: Noise
    label_noise: Array | None = None  # [task]
    test: MixtureSource | None = None  # the test distribution, if it is not this one

    @property
    def class_count(self) -> int:
        return self.means.shape[2]

    @property
    def exact_evaluator(self) -> Evaluator | None:
        if self.class_count == 2:
            return self.evaluate_fits
        return self._make_evaluator(None) if self.is_gaussian else None

    @property
    def is_gaussian(self) -> bool:
        return self.model.is_gaussian

    @property
    def student_df(self) -> float | None:
        return self.model.student_df

    @property
    def squared_norm_quantile_function(self) -> Callable[[Array], Array]:
        return self.model.compute_squared_norm_quantiles

    @property
    def correlated_feature_count(self) -> int | None:
        # Without `roots` (matrix square roots of the covariances), the covariances are diagonal.
        # Each feature beyond those stored in `means` then has mean 0 and, as the noise is
        # symmetric, is uncorrelated with all others.
        return None if self.noise.roots else self.means.shape[-1]

    def compute_population(self) -> Population:
        test = self.test.compute_population() if self.test else None
        return Population(
            self.model.p, self.means, self.noise.covariance, None, self.label_noise, test
        )

    def draw_split(self, seed: int, counts: IntegerArray) -> TrainTestSplit:
        sample = self._draw_sample(StreamPurpose.TRAINING, seed, counts)
        return TrainTestSplit(
            add_label_noise(sample, self.label_noise, seed),
            self._make_evaluator(seed),
            partial(self._draw_test_sample, seed),
        )

    def draw_seed_batch(
        self, seeds: Sequence[int], counts: IntegerArray
    ) -> tuple[Sample, Evaluator]:
        sample = self._draw_sample(StreamPurpose.TRAINING, seeds, counts)
        sample = add_label_noise(sample, self.label_noise, seeds)
        if self.class_count == 2:
            return sample, self.evaluate_fits
        return sample, stack_evaluators([self._make_evaluator(seed, True) for seed in seeds])

    def _make_evaluator(self, seed: int | None, is_batched: bool = False) -> Evaluator:
        if self.class_count == 2:
            return self.evaluate_fits
        population = (self.test or self).compute_population()
        if self.is_gaussian:
            return cast(Evaluator, partial(evaluate_gaussian_classes, population, seed))
        assert seed is not None
        draw_sample = partial(self._draw_test_sample, seed)
        # The test samples of a whole batch of seeds would take too much memory.
        get_test_sample = draw_sample if is_batched else cache(draw_sample)
        return cast(Evaluator, partial(evaluate_sampled_classes, population, get_test_sample))

    def _draw_test_sample(self, seed: int) -> Sample:
        counts = np.full(self.means.shape[1:3], self.model.test_size)
        return (self.test or self)._draw_sample(StreamPurpose.TESTING, seed, counts)

    def _draw_sample(
        self, purpose: StreamPurpose, seeds: int | Sequence[int], counts: IntegerArray
    ) -> Sample:
        """Draw `counts` [task, label] rows. A sequence of `seeds` adds a leading axis."""
        sample = Sample(
            np.empty((*np.shape(seeds), counts.sum(), self.model.p)), counts, self.means
        )
        seed_rows = sample.rows.reshape(-1, *sample.rows.shape[-2:])
        for task, label, row_slice in sample.iter_class_slices():
            for seed, class_rows in zip(
                np.ravel(seeds).tolist(), seed_rows[:, row_slice], strict=True
            ):
                self.model.fill_white_noise(make_fast_rng(purpose, seed, task, label), class_rows)
            self.noise.apply_covariance(seed_rows[:, row_slice], task, label)
        return sample

    def evaluate_fits(
        self, fits: Fits | ClassFits, thresholds: Array | float = 0.0
    ) -> ScoreStatistics:
        """Return the exact score means, score stds and errors of the binary classifiers `fits`.

        A classifier predicts +1 where its score is above its entry of `thresholds`.
        """
        assert isinstance(fits, Fits)
        test = self.test or self
        projections = fits.project_class_means(test.means)
        std = np.sqrt(fits.compute_score_variances(test.noise.covariance))
        margins = LABELS * (projections + (fits.intercepts - thresholds)[..., None])
        error = self.model.compute_tail_probability(margins / np.maximum(std, 1e-200))
        return ScoreStatistics(projections + fits.intercepts[..., None], std, error)

    def iter_class_rows(
        self, variant: int, task: int, label: int, row_count: int
    ) -> Iterator[Array]:
        return iter_sampled_rows(
            partial(self.draw_rows, variant=variant), self.model.p, task, label, row_count
        )

    def draw_rows(
        self, rng: np.random.Generator, task: int, label: int, row_count: int, variant: int = 0
    ) -> Array:
        rows = np.empty((row_count, self.model.p))
        self.model.fill_white_noise(rng, rows)
        self.noise.apply_covariance(rows, task, label)
        rows[:, : self.means.shape[-1]] += self.means[variant, task, label]
        return rows
