"""A pool is a finite data set: each seed trains on a random subset and tests on the rest."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray, iter_slices
from mtlsim.core.linalg import add_to_diagonal
from mtlsim.core.random_streams import StreamPurpose, make_rng
from mtlsim.data.empirical import (
    TestRows,
    add_noise,
    build_test_sample,
    estimate_population,
    evaluate_fits,
    join_targets,
)
from mtlsim.data.holdout import ClassMembership
from mtlsim.data.label_noise import add_label_noise
from mtlsim.data.model import DataDimensions
from mtlsim.data.source import Evaluator, Source, TrainTestSplit, stack_evaluators
from mtlsim.problem import Dense, Population, Sample

PROVENANCE = {
    "moments": "the whole pool",
    "population_overlaps": "the whole pool",
    "test_errors": "the rows of the pool that no task trained on",
}
MIN_TEST_ROWS = 1
_SHARED_TRAINING_WARNING = (
    "classes share training samples, as n exceeds the distinct ones. The theory assumes that they "
    "do not, and so overstates positive transfer"
)


@dataclass(frozen=True)
class PoolClass:
    """The rows of one class. Rows with equal `ids` are one sample, even across tasks.

    A sample that any task trains on is excluded from every test set.
    """

    rows: Array
    ids: IntegerArray
    noise_std: float = 0.0  # standard deviation of Gaussian noise added to each feature
    targets: Array | None = None  # of each row, for regression, where a task is one class


def make_pool_dimensions(p: int, pool_sizes: IntegerArray, row_count: int) -> DataDimensions:
    """Return the dimensions of a finite data set of `row_count` rows and `p` features.

    `pool_sizes` [task, label] is the number of samples in each class.
    """
    return DataDimensions(len(pool_sizes), p, "dense", row_count, row_count, pool_sizes.tolist())


@dataclass(frozen=True)
class PoolSource(Source):
    """A source that draws training sets from a finite data set without replacement."""

    classes: list[PoolClass]  # in order of task, then label
    class_count: int = 2  # in each task
    label_noise: Array | None = None  # [task]

    @property
    def pool_classes(self) -> Sequence[PoolClass]:
        return self.classes

    @property
    def has_population(self) -> bool:
        return self.classes[0].targets is None

    def compute_population(self) -> Population:
        task_count, p = len(self.classes) // self.class_count, self.classes[0].rows.shape[1]
        unique_rows = [
            pool.rows[np.unique(pool.ids, return_index=True)[1]] for pool in self.classes
        ]
        population = estimate_population(
            task_count,
            p,
            lambda task, label: [unique_rows[self.class_count * task + label]],
            self.class_count,
        )
        assert isinstance(population.covariance, Dense)
        data_variances = population.covariance.compute_mean_variance()
        noise_variances = np.reshape(
            [pool.noise_std**2 for pool in self.classes], data_variances.shape
        )
        add_to_diagonal(population.covariance.matrices, noise_variances[..., None])
        # The theory corrects for the finite size of each class, but the added noise is new in every
        # draw and needs no correction. So scale the size by total variance / noise-free variance.
        with np.errstate(divide="ignore"):
            size_factors = 1 + np.divide(
                noise_variances,
                data_variances,
                out=np.zeros_like(data_variances),
                where=noise_variances > 0,
            )
        return replace(
            population,
            pool=np.reshape(list(map(len, unique_rows)), data_variances.shape) * size_factors,
            label_noise=self.label_noise,
        )

    def iter_class_rows(
        self, variant: int, task: int, label: int, row_count: int
    ) -> Iterator[Array]:
        pool = self.classes[self.class_count * task + label]
        rng = make_rng(StreamPurpose.MOMENTS, 0, task, label)
        for batch in iter_slices(len(pool.rows), 2**21 / pool.rows.shape[1]):
            yield add_noise(pool.rows[batch], pool.noise_std, rng)

    @cached_property
    def membership(self) -> ClassMembership:
        return ClassMembership([pool.ids for pool in self.classes])

    def draw_split(self, seed: int, counts: IntegerArray) -> TrainTestSplit:
        is_reserved = self.membership.reserve_test_samples(seed, counts)
        is_used = np.zeros_like(is_reserved)
        training_rows, training_targets = [], []
        indexed_classes = list(zip(np.ndindex(counts.shape), self.classes, strict=True))
        for class_index, pool in indexed_classes:
            rng = make_rng(StreamPurpose.TRAINING, seed, *class_index)
            order = rng.permutation(len(pool.ids))
            order = order[~is_reserved[pool.ids[order]]]
            order = order[np.sort(np.unique(pool.ids[order], return_index=True)[1])]
            # A sample that another class trains on is taken only when no unused one is left.
            selected_rows = order[
                np.argsort(is_used[pool.ids[order]], kind="stable")[: counts[class_index]]
            ]
            if is_used[pool.ids[selected_rows]].any():
                warnings.warn(_SHARED_TRAINING_WARNING, stacklevel=1)
            is_used[pool.ids[selected_rows]] = True
            training_rows.append(add_noise(pool.rows[selected_rows], pool.noise_std, rng))
            if pool.targets is not None:
                training_targets.append(pool.targets[selected_rows])
        # Test on the samples reserved for testing if there are any, else on all that no class
        # trains on. Unused samples are not added to the reserved ones: if training nearly exhausts
        # a rare class, the unused samples are a biased selection.
        is_test = is_reserved if is_reserved.any() else ~is_used
        test_classes = [
            TestRows(
                task,
                label,
                pool.rows,
                is_test[pool.ids],
                pool.noise_std,
                pool.ids,
                pool.targets,
                seed,
            )
            for (task, label), pool in indexed_classes
        ]
        sample = Sample.from_sorted_rows(
            np.vstack(training_rows), counts, join_targets(training_targets)
        )
        return TrainTestSplit(
            add_label_noise(sample, self.label_noise, seed),
            partial(evaluate_fits, test_classes),
            partial(build_test_sample, test_classes, seed),
            test_classes,
        )

    def draw_seed_batch(
        self, seeds: Sequence[int], counts: IntegerArray
    ) -> tuple[Sample, Evaluator]:
        splits = [self.draw_split(seed, counts) for seed in seeds]
        rows = np.stack([split.sample.rows for split in splits])
        targets = [split.sample.targets for split in splits if split.sample.targets is not None]
        sample = Sample.from_sorted_rows(rows, counts, np.stack(targets) if targets else None)
        evaluator = stack_evaluators([split.evaluator for split in splits])
        return add_label_noise(sample, self.label_noise, seeds), evaluator
