"""A source that is defined only by a sampling function, so its moments are estimated."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field

from mtlsim.core.arrays import Array, IntegerArray, iter_slices
from mtlsim.core.field_types import Integer
from mtlsim.core.random_streams import StreamPurpose, make_rng
from mtlsim.data.empirical import TestRows, build_test_sample, estimate_population, evaluate_fits
from mtlsim.data.label_noise import add_label_noise
from mtlsim.data.model import DataDimensions
from mtlsim.data.source import Source, TrainTestSplit
from mtlsim.problem import Population, Sample

RowSampler = Callable[[np.random.Generator, int, int, int], Array]  # (rng, task, label, count)
TestSize = Annotated[
    Integer, Field(ge=10, le=10**6, description="Independent test samples per class and seed.")
]
PROVENANCE = {
    "moments": "a large sample",
    "population_overlaps": "a large sample",
    "test_errors": "fresh rows for each seed",
}


def get_moment_row_count(p: int) -> int:
    """Return the rows per class from which the moments of `p` features are estimated."""
    # Estimating each class mean from n rows inflates the squared distance between two means by
    # about 2 p / n. With n = 200 p rows, that bias is 0.01.
    return max(100_000, 200 * p)


def get_overlap_row_count(p: int) -> int:
    """Return the rows per class from which the overlaps of `p` features are estimated.

    An overlap, which the risk bounds need, is the inner product of two tasks' second-moment
    matrices.
    """
    # From n rows, the squared norm of a task's second-moment matrix is overestimated by a fraction
    # of about p / n, which makes the risk bounds conservative.
    return max(8192, 32 * p)


def make_sampled_dimensions(
    task_count: int, p: int, test_size: int, class_count: int
) -> DataDimensions:
    total_count = task_count * class_count
    return DataDimensions(
        task_count, p, "dense", total_count * test_size, total_count * get_moment_row_count(p)
    )


def iter_sampled_rows(
    draw_rows: RowSampler, p: int, task: int, label: int, row_count: int
) -> Iterator[Array]:
    """Yield `row_count` rows of the class (`task`, `label`) in batches, from a fixed seed."""
    rng = make_rng(StreamPurpose.MOMENTS, 0, task, label)
    for batch in iter_slices(row_count, 2**21 / p):
        yield draw_rows(rng, task, label, batch.stop - batch.start)


@dataclass(frozen=True)
class SampledSource(Source):
    draw_rows: RowSampler
    task_count: int
    p: int
    test_size: int
    class_count: int = 2
    label_noise: Array | None = None  # [task]
    draw_test_rows: RowSampler | None = None  # if the test distribution is not that of `draw_rows`

    def compute_population(self) -> Population:
        test = self._estimate_population(self.draw_test_rows) if self.draw_test_rows else None
        population = self._estimate_population(self.draw_rows)
        return replace(population, label_noise=self.label_noise, test=test)

    def _estimate_population(self, draw_rows: RowSampler) -> Population:
        return estimate_population(
            self.task_count,
            self.p,
            partial(iter_sampled_rows, draw_rows, self.p, row_count=get_moment_row_count(self.p)),
            self.class_count,
        )

    def iter_class_rows(
        self, variant: int, task: int, label: int, row_count: int
    ) -> Iterator[Array]:
        return iter_sampled_rows(self.draw_rows, self.p, task, label, row_count)

    def draw_split(self, seed: int, counts: IntegerArray) -> TrainTestSplit:
        training_rows, test_classes = [], []
        for task, label in np.ndindex(counts.shape):
            rng = make_rng(StreamPurpose.TRAINING, seed, task, label)
            training_rows.append(self.draw_rows(rng, task, label, int(counts[task, label])))
            rows = (self.draw_test_rows or self.draw_rows)(
                make_rng(StreamPurpose.TESTING, seed, task, label), task, label, self.test_size
            )
            test_classes.append(TestRows(task, label, rows, slice(None)))
        sample = Sample.from_sorted_rows(np.vstack(training_rows), counts)
        return TrainTestSplit(
            add_label_noise(sample, self.label_noise, seed),
            partial(evaluate_fits, test_classes),
            partial(build_test_sample, test_classes, seed),
        )
