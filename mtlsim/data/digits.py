"""The `digits` data model: scikit-learn's small images of handwritten digits."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
lazy from sklearn.datasets import load_digits

from mtlsim.data.digit_pairs import DigitPairs
from mtlsim.data.pool import PROVENANCE


class Digits(DigitPairs):
    """As `mnist`, on scikit-learn's 1,797 images of 8 x 8 pixels by Alpaydin and Kaynak."""

    def count_pixels_and_images(self) -> tuple[int, Sequence[int]]:
        return 8 * 8, (178, 182, 177, 183, 181, 182, 181, 179, 174, 180)

    def load_images(self) -> tuple[NDArray[np.uint8], NDArray[np.uint8], int]:
        images, digits = load_digits(return_X_y=True)
        return images.astype(np.uint8), digits.astype(np.uint8), 16

    def get_provenance(self) -> dict[str, str]:
        return PROVENANCE
