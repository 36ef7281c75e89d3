"""Label noise: training labels that are replaced by another class, chosen uniformly."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from mtlsim.core.arrays import Array
from mtlsim.core.field_types import Number, OneOrPerTask
from mtlsim.core.random_streams import StreamPurpose, make_fast_rng
from mtlsim.problem import Sample

LabelNoise = Annotated[
    OneOrPerTask[Annotated[Number, Field(ge=0)]] | None,
    Field(
        description="The probability that a training label is replaced by another class: one "
        "number, or one for each task. With m classes it must be below (m - 1) / m. Default: 0."
    ),
]


def add_label_noise(sample: Sample, rates: Array | None, seeds: int | Sequence[int]) -> Sample:
    """Return `sample` with the labels that are observed under the noise `rates` [task].

    A sequence of `seeds` is the leading axis of `sample`. Each row has its own random numbers, so a
    label that is wrong at one rate is the same wrong label at any higher rate or sample size.
    """
    if rates is None:
        return sample
    class_count = sample.counts.shape[1]
    labels = np.tile(sample.label_indices, (*np.shape(seeds), 1))
    for task, label, row_slice in sample.iter_class_slices():
        if not rates[task]:
            continue
        for index, seed in np.ndenumerate(np.asarray(seeds)):
            rng = make_fast_rng(StreamPurpose.LABEL_NOISE, int(seed), task, label)
            levels, choices = rng.random((sample.counts[task, label], 2)).T
            wrong_labels = (label + 1 + (choices * (class_count - 1)).astype(int)) % class_count
            labels[index][row_slice] = np.where(levels < rates[task], wrong_labels, label)
    return replace(sample, observed_labels=labels)
