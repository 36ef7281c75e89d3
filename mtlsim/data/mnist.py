"""The `mnist` data model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from mtlsim.core.errors import InputError
from mtlsim.core.field_types import StudyPath
from mtlsim.data import mnist_files
from mtlsim.data.digit_pairs import DigitPairs
from mtlsim.data.pool import PROVENANCE


class Mnist(DigitPairs):
    """Sets of digits from the 60,000 MNIST training images of LeCun, Cortes and Burges.

    Pixel values are in [0, 1].
    """

    path: StudyPath | None = Field(
        None,
        description="A directory of IDX files, MNIST's or Fashion-MNIST's. "
        "Default: MNIST, downloaded to `resources/mnist`.",
    )

    def count_pixels_and_images(self) -> tuple[int, Sequence[int]]:
        if self.path is None:
            return 28 * 28, mnist_files.DIGIT_COUNTS
        images, digits, _ = self.load_images()
        return images.shape[1], np.bincount(digits, minlength=10).tolist()

    def load_images(self) -> tuple[NDArray[np.uint8], NDArray[np.uint8], int]:
        if self.needs_download():
            raise InputError(
                f"MNIST is missing from {mnist_files.DOWNLOAD_DIRECTORY}. Run the study again to "
                "download it."
            )
        directory = self.path or mnist_files.DOWNLOAD_DIRECTORY.absolute()
        return *mnist_files.read_training_set(directory), 255

    def get_identity(self) -> dict[str, Any]:
        return super().get_identity() | {"path": self.get_provenance()["data_hash"]}

    def get_provenance(self) -> dict[str, str]:
        checksums = (
            mnist_files.compute_checksums(self.path) if self.path else mnist_files.EXPECTED_MD5
        )
        return PROVENANCE | {"data_hash": " ".join(f"md5:{md5}" for md5 in checksums.values())}

    def needs_download(self) -> bool:
        return self.path is None and not mnist_files.is_downloaded()

    def download_data(self) -> None:
        mnist_files.download_training_set()
