"""The base of the digit models: a noisy target task and noise-free source tasks."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, Field, model_validator

from mtlsim.core.arrays import IntegerArray
from mtlsim.core.errors import InputError
from mtlsim.core.field_types import Lowercase, Number
from mtlsim.data.model import MAX_TASKS, DataDimensions, LabelledModel
from mtlsim.data.pool import MIN_TEST_ROWS, PoolClass, PoolSource, make_pool_dimensions
from mtlsim.problem.targets import TargetType, get_target_type


def _validate_digit_pair(digit_pair: str) -> str:
    if not re.fullmatch("[0-9](v[0-9])+", digit_pair):
        raise ValueError(
            f"{digit_pair!r} is not two digits joined by v, or more; write it as in 1v4 or 1v4v7"
        )
    if repeated := [digit for digit in digit_pair[::2] if digit_pair.count(digit) > 1]:
        raise ValueError(
            f"{digit_pair!r} repeats the digit {repeated[0]}; name different digits, such as 1v4"
        )
    return digit_pair


DigitPair = Annotated[str, Lowercase, AfterValidator(_validate_digit_pair)]


class DigitPairs(LabelledModel):
    """Tasks that each separate the images of two or more digits."""

    target: DigitPair = Field(
        "1v4",
        description="The digits of task 0, the target task, such as `1v4` or `1v4v7`. "
        "Of two, the first has label +1. More have the labels 0, 1 and so on.",
    )
    source_digits: DigitPair | None = Field(
        None, alias="source", description="The digits of task 1, the source task, such as `7v9`."
    )
    sources: list[DigitPair] | None = Field(
        None,
        min_length=1,
        max_length=MAX_TASKS - 1,
        description="Instead of `source`: the digits of each source task, such as `[7v9, 3v8]`.",
    )
    noise: Number = Field(
        1.0, ge=0, le=1e6, description="Standard deviation of the Gaussian noise added to task 0."
    )

    supports_seed_batches: ClassVar[bool] = True

    @model_validator(mode="after")
    def _validate_sources(self) -> Self:
        if self.source_digits and self.sources:
            raise ValueError(f"source is {self.source_digits}, and sources is also set; keep one")
        if not (self.source_digits or self.sources):
            raise ValueError("source is missing; add it, such as source: 7v9, or a list of sources")
        for source in self._sources:
            if len(source) != len(self.target):
                raise ValueError(
                    f"the source {source} has {len(source[::2])} classes, but target is "
                    f"{self.target}, with {self._class_count}; give every task the same number "
                    "of digits"
                )
        return self

    def get_target_type(self) -> TargetType:
        return get_target_type(self._class_count)

    def get_identity(self) -> dict[str, Any]:
        identity = super().get_identity() | {"source_digits": " ".join(self._sources)}
        del identity["sources"]
        return identity

    @abstractmethod
    def count_pixels_and_images(self) -> tuple[int, Sequence[int]]:
        """Return the number of pixels per image, and the number of images of each digit."""

    @abstractmethod
    def load_images(self) -> tuple[NDArray[np.uint8], NDArray[np.uint8], int]:
        """Return the images [n, pixels], their digits [n], and the maximum pixel value."""

    def get_dimensions(self) -> DataDimensions:
        p, image_counts = self.count_pixels_and_images()
        pool_sizes = np.reshape(
            [image_counts[digit] for digit in self._digits], (-1, self._class_count)
        )
        return make_pool_dimensions(p, pool_sizes, int(pool_sizes.sum()))

    def validate_data(self, counts: IntegerArray) -> None:
        _, image_counts = self.count_pixels_and_images()
        for digit in self._digits:
            training_count = counts.ravel()[np.equal(self._digits, digit)].sum()
            if training_count + MIN_TEST_ROWS > image_counts[digit]:
                raise InputError(
                    f"n = {counts.sum()} trains on {training_count} images of digit {digit}, but "
                    f"there are {image_counts[digit]} and some must remain for testing. Lower n."
                )

    def build_source(self, variant_values: Sequence[float]) -> PoolSource:
        images, digits, max_pixel_value = self.load_images()
        ids = {digit: np.flatnonzero(digits == digit) for digit in self._digits}
        rows = {
            digit: images[image_indices] / max_pixel_value for digit, image_indices in ids.items()
        }
        classes = [
            PoolClass(rows[digit], ids[digit], self.noise if index < self._class_count else 0.0)
            for index, digit in enumerate(self._digits)
        ]
        return PoolSource(classes, self._class_count, self.build_label_noise())

    @property
    def _sources(self) -> list[str]:
        return self.sources or [str(self.source_digits)]

    @property
    def _class_count(self) -> int:
        return len(self.target[::2])

    @property
    def _digits(self) -> list[int]:
        """The digit of each class, ordered by task and label."""
        return [int(digit) for task in (self.target, *self._sources) for digit in task[::2]]
