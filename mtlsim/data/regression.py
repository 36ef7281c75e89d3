"""The `regression` data model: Gaussian features, and a linear target with Gaussian noise."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Any, ClassVar, Literal, Protocol

import numpy as np
from pydantic import Field

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.field_types import Lowercase, OneOrPerTask, broadcast_to_tasks
from mtlsim.core.random_streams import StreamPurpose, make_fast_rng
from mtlsim.data.directions import Norm, TaskDirections
from mtlsim.data.feature_covariance import FeatureCovariance
from mtlsim.data.model import ContinuousModel, DataDimensions
from mtlsim.data.noise import Noise
from mtlsim.data.sampled import TestSize
from mtlsim.data.shift import Correlation, RegressionShift, Variance
from mtlsim.data.source import Evaluator, ScoreStatistics, Source, TrainTestSplit
from mtlsim.problem import Sample
from mtlsim.problem.class_fits import ClassFits
from mtlsim.problem.fits import Fits
from mtlsim.problem.regression import CoefficientDraws, IsotropicCoefficients, RegressionPopulation


class Coefficients(Protocol):
    """The distribution of the true coefficients over seeds."""

    def draw_values(self, seed: int) -> Array:
        """Return the first m coefficients at `seed`, [variant, task, m]. The others are zero."""

    def compute_moments(self) -> CoefficientDraws | IsotropicCoefficients:
        """Return their second moments, in the form that the theory takes."""


@dataclass(frozen=True)
class FixedCoefficients:
    values: Array  # [variant, task, m]

    def draw_values(self, seed: int) -> Array:
        return self.values

    def compute_moments(self) -> CoefficientDraws:
        return CoefficientDraws(self.values[:, None])


@dataclass(frozen=True)
class RandomCoefficients:
    """Gaussian coefficients of `p` features, whose expected Gram matrix is that of `factors`."""

    factors: Array  # [variant, task, m]
    p: int

    def draw_values(self, seed: int) -> Array:
        # All variants share one draw, so that curves along beta are paired.
        rng = make_fast_rng(StreamPurpose.COEFFICIENTS, seed)
        return self.factors @ rng.standard_normal((self.factors.shape[-1], self.p)) / self.p**0.5

    def compute_moments(self) -> IsotropicCoefficients:
        return IsotropicCoefficients(self.factors @ self.factors.mT)


class LinearTargetModel(ContinuousModel, FeatureCovariance):
    """The keys of `regression` that do not define its coefficients."""

    noise_std: OneOrPerTask[Norm] = Field(
        [1.0], description="Standard deviation of the noise in y: one number, or one for each task."
    )
    variance: OneOrPerTask[Variance] = Field(
        [1.0], description="Variance of each feature: one number, or one for each task."
    )
    toeplitz: OneOrPerTask[Correlation] = Field(
        [0.0],
        description="Correlation of adjacent features, in an AR(1) covariance: one number, or one "
        "for each task.",
    )
    test: RegressionShift | None = Field(
        None,
        description="The `variance`, `toeplitz` or `decay` of the test distribution, such as "
        "`{variance: 2}`. Default: as in training.",
    )
    test_size: TestSize = Field(
        2000, description="Test samples per task and seed, for results that have no exact formula."
    )

    supports_seed_batches: ClassVar[bool] = True

    def get_shift(self) -> RegressionShift | None:
        return self.test

    @property
    def variances(self) -> Array:
        return broadcast_to_tasks(self.variance, self.task_count)[:, None]

    @property
    def correlations(self) -> Array:
        return broadcast_to_tasks(self.toeplitz, self.task_count)[:, None]

    @property
    def noise_stds(self) -> Array:
        return broadcast_to_tasks(self.noise_std, self.task_count)

    @property
    def is_gaussian(self) -> bool:
        return True

    @property
    def has_coefficients(self) -> bool:
        return True

    def get_identity(self) -> dict[str, Any]:
        return super().get_identity() | {"noise_std": self.noise_stds.tolist()}

    def get_dimensions(self) -> DataDimensions:
        return DataDimensions(self.task_count, self.p, self.joint_covariance_kind)

    def get_test_row_count(self) -> int:
        return self.task_count * self.test_size

    def get_provenance(self) -> dict[str, str]:
        return {"moments": "exact", "test_errors": "exact"}

    def make_source(self, coefficients: Coefficients) -> RegressionSource:
        test_model = self.build_test_model()
        return RegressionSource(
            self.p,
            coefficients,
            self.build_noise(),
            self.noise_stds,
            self.test_size,
            test_model.build_noise() if test_model else None,
        )


class Regression(LinearTargetModel, TaskDirections):
    """Task i has x ~ N(0, Σᵢ) and y = x · θᵢ + Gaussian noise. Test errors are exact.

    See [Regression](regression.md).
    """

    coef_norm: OneOrPerTask[Norm] = Field(
        [1.0], description="Norm of each task's coefficients θ: one number, or one for each task."
    )
    coefficients: Annotated[Literal["fixed", "random"], Lowercase] = Field(
        "fixed",
        description="`fixed` ones lie along the directions of `gaussian`'s means. `random` ones, "
        "or those of your `module:function`, are drawn for each seed.",
    )

    variant_parameter: ClassVar[str | None] = "beta"

    def get_identity(self) -> dict[str, Any]:
        norms = broadcast_to_tasks(self.coef_norm, self.task_count)
        return super().get_identity() | {"coef_norm": norms.tolist()}

    def build_source(self, variant_values: Sequence[float]) -> RegressionSource:
        norms = broadcast_to_tasks(self.coef_norm, self.task_count)
        values = self.compute_directions(variant_values) * norms[:, None]
        if self.coefficients == "random":
            return self.make_source(RandomCoefficients(values, self.p))
        return self.make_source(FixedCoefficients(values))


@dataclass(frozen=True)
class RegressionSource(Source):
    """The data generator of a `LinearTargetModel`."""

    p: int
    coefficients: Coefficients
    features: Noise  # gives the features their covariance
    noise_stds: Array  # of the target, [task]
    test_size: int
    shifted_features: Noise | None = None  # replaces `features` in the test distribution

    @property
    def test_features(self) -> Noise:
        return self.shifted_features or self.features

    @property
    def is_gaussian(self) -> bool:
        return True

    @cached_property
    def noise_variance(self) -> Array:
        return self.noise_stds**2

    def compute_regression_population(self) -> RegressionPopulation:
        moments = self.coefficients.compute_moments()
        test_covariance = self.shifted_features.covariance if self.shifted_features else None
        return RegressionPopulation(
            self.p, moments, self.features.covariance, self.noise_variance, test_covariance
        )

    def compute_target_variance(self, sample: Sample) -> Array:
        assert sample.coefficients is not None
        return self.noise_variance + self._compute_signal_moments(sample.coefficients)[1]

    def _compute_signal_moments(self, theta: Array) -> tuple[Array, Array]:
        """Return the test covariance of x . `theta` with x (Sigma theta), and its variance."""
        covariances = self.test_features.multiply_covariance(theta, self.p)
        return covariances, np.vecdot(covariances[..., : theta.shape[-1]], theta)

    def iter_checksum_arrays(self, counts: IntegerArray) -> Iterator[Array]:
        return map(self.coefficients.draw_values, range(32))

    def draw_split(self, seed: int, counts: IntegerArray) -> TrainTestSplit:
        theta = self.coefficients.draw_values(seed)
        draw_sample: Callable[..., Sample] = partial(self._draw_sample, seed, theta)
        return TrainTestSplit(
            draw_sample(StreamPurpose.TRAINING, counts),
            partial(self.evaluate_fits, theta),
            partial(draw_sample, StreamPurpose.TESTING, np.full_like(counts, self.test_size)),
        )

    def draw_seed_batch(
        self, seeds: Sequence[int], counts: IntegerArray
    ) -> tuple[Sample, Evaluator]:
        theta = np.stack([self.coefficients.draw_values(seed) for seed in seeds])
        sample = self._draw_sample(seeds, theta, StreamPurpose.TRAINING, counts)
        return sample, partial(self.evaluate_fits, theta)

    def _draw_sample(
        self, seeds: int | Sequence[int], theta: Array, purpose: StreamPurpose, counts: IntegerArray
    ) -> Sample:
        """Draw `counts` [task, 1] samples with the coefficients `theta` [..., variant, task, m].

        A sequence of `seeds` adds a leading axis.
        """
        n, m = counts.sum(), theta.shape[-1]
        rows, targets = np.empty((*np.shape(seeds), n, self.p)), np.empty((*theta.shape[:-2], n))
        sample = Sample.from_sorted_rows(rows, counts, targets, theta)
        noise = np.empty((*np.shape(seeds), 1, n))
        features = self.test_features if purpose is StreamPurpose.TESTING else self.features
        for task, _, row_slice in sample.iter_class_slices():
            for index, seed in np.ndenumerate(np.asarray(seeds)):
                rng = make_fast_rng(purpose, int(seed), task)
                rng.standard_normal(out=rows[index][row_slice])
                # A stream of its own keeps a sample's noise the same at every sample size.
                rng = make_fast_rng(StreamPurpose.TARGET_NOISE, int(seed), task, purpose)
                rng.standard_normal(out=noise[index][0, row_slice])
            features.apply_covariance(rows[..., row_slice, :], task, 0)
            signal = theta[..., task, :] @ rows[..., row_slice, :m].mT
            targets[..., row_slice] = signal + self.noise_stds[task] * noise[..., row_slice]
        return sample

    def evaluate_fits(
        self, theta: Array, fits: Fits | ClassFits, thresholds: Array | float = 0.0
    ) -> ScoreStatistics:
        """Return the exact MSE of `fits`, for the coefficients `theta` [..., variant, task, m].

        It is the noise variance + (w - theta)' Sigma (w - theta) + intercept^2.
        """
        assert isinstance(fits, Fits)
        score_variance = fits.compute_score_variances(self.test_features.covariance)[..., 0]
        covariances, signal_variance = self._compute_signal_moments(theta)
        distance = score_variance - 2 * fits.project_vectors(covariances)
        distance += signal_variance[..., None, :, :]
        error = self.noise_variance + np.maximum(distance, 0) + fits.intercepts**2
        statistics = fits.intercepts, np.sqrt(score_variance), error
        return ScoreStatistics(*(values[..., None] for values in statistics))
