"""Reading, verifying and downloading the two IDX files of MNIST's training set."""

import gzip
import hashlib
import http.client
import math
import os
import socket
import warnings
import zlib
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from sklearn.datasets import fetch_file

from mtlsim.core.errors import InputError, MtlsimError
from mtlsim.core.files import hash_file, write_atomically

IMAGES_FILE, LABELS_FILE = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"
# Checksums of the decompressed bytes, so that a recompressed copy is accepted.
EXPECTED_MD5 = {
    IMAGES_FILE: "6bbc9ace898e44ae57da46a324031adb",
    LABELS_FILE: "a25bea736e30d166cdddb491f175f624",
}
DIGIT_COUNTS = (5923, 6742, 5958, 6131, 5842, 5421, 5918, 6265, 5851, 5949)
DEFAULT_URL = "https://ossci-datasets.s3.amazonaws.com/mnist"
DOWNLOAD_DIRECTORY = Path("resources/mnist")
_TIMEOUT_SECONDS = 30
_RETRY_COUNT, _RETRY_DELAY_SECONDS = 2, 1
_READ_ERRORS = (OSError, EOFError, zlib.error)


def read_training_set(directory: Path) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Return the images [n, pixels] and their digits [n] from the IDX files in `directory`."""
    images, digits = (
        _read_idx_array(directory, IMAGES_FILE, 3),
        _read_idx_array(directory, LABELS_FILE, 1),
    )
    if len(images) != len(digits):
        raise InputError(f"{directory} has {len(images)} images but {len(digits)} labels.")
    return images.reshape(len(images), -1), digits


def compute_checksums(directory: Path) -> dict[str, str]:
    """Return the MD5 of the decompressed content of each IDX file in `directory`."""
    return {name: _load_file(directory, name).md5 for name in EXPECTED_MD5}


def is_downloaded() -> bool:
    try:
        return compute_checksums(DOWNLOAD_DIRECTORY.absolute()) == EXPECTED_MD5
    except InputError:
        return False


def download_training_set() -> None:
    """Download both files to DOWNLOAD_DIRECTORY, from the mirror in MTLSIM_MNIST_URL if it is set.

    Each file is written atomically, and only if its checksum is correct.
    """
    base_url = os.environ.get("MTLSIM_MNIST_URL", DEFAULT_URL).rstrip("/")
    directory = DOWNLOAD_DIRECTORY.absolute()
    hint = (
        f"Put {IMAGES_FILE}.gz and {LABELS_FILE}.gz in {directory}, or set data.path to their "
        "directory."
    )
    for name, expected_md5 in EXPECTED_MD5.items():
        url = f"{base_url}/{name}.gz"
        try:
            compressed = _fetch_bytes(url)
            md5 = _compute_md5(gzip.decompress(compressed))
        except (*_READ_ERRORS, http.client.HTTPException) as error:
            raise MtlsimError(f"Could not download {url}: {error}. {hint}") from error
        if md5 != expected_md5:
            raise MtlsimError(f"{url} is not MNIST: its MD5 is {md5}, not {expected_md5}. {hint}")
        write_atomically(directory / f"{name}.gz", compressed)


def _fetch_bytes(url: str) -> bytes:
    """Return the content at `url`, retrying after an HTTP error or a timeout."""
    # fetch_file has no timeout parameter, so a stalled server would otherwise block forever.
    previous_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_TIMEOUT_SECONDS)
    try:
        with TemporaryDirectory() as directory, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Retry downloading")
            path = fetch_file(url, directory, n_retries=_RETRY_COUNT, delay=_RETRY_DELAY_SECONDS)
            return path.read_bytes()
    finally:
        socket.setdefaulttimeout(previous_timeout)


def _compute_md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()


class _IdxFile(NamedTuple):
    content: bytes  # decompressed
    md5: str


def _load_file(directory: Path, name: str) -> _IdxFile:
    """Return the IDX file `name` in `directory`, compressed or not, or raise InputError."""
    # Some archives have ".idx" instead of "-idx" in the file names.
    spellings = [f"{name}.gz", name, name.replace("-idx", ".idx")]
    path = next(
        (directory / spelling for spelling in spellings if (directory / spelling).is_file()), None
    )
    if path is None:
        raise InputError(f"{directory} has no {name}.gz. Put MNIST's training files there.")
    try:
        return _read_file(path, hash_file(path))
    except _READ_ERRORS as error:
        raise InputError(f"{path} cannot be read ({error}). Download it again.") from error


@lru_cache(maxsize=8)
def _read_file(path: Path, content_hash: str) -> _IdxFile:
    """Read `path`. `content_hash` is in the cache key, so that an edited file is read again."""
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return _IdxFile(content, _compute_md5(content))


def _read_idx_array(directory: Path, name: str, axis_count: int) -> NDArray[np.uint8]:
    content, header_size = _load_file(Path(directory), name).content, 4 + 4 * axis_count
    shape = [int.from_bytes(content[i : i + 4]) for i in range(4, header_size, 4)]
    if content[:4] != (magic := bytes([0, 0, 8, axis_count])):
        raise InputError(
            f"{name} in {directory} is not a valid IDX file: its magic number is "
            f"0x{content[:4].hex()}, not 0x{magic.hex()}. Download it again."
        )
    if len(content) != (expected_size := header_size + math.prod(shape)):
        raise InputError(
            f"{name} in {directory} is not a valid IDX file: it has {len(content):,} bytes, but "
            f"the shape {shape} in its header needs {expected_size:,}. Download it again."
        )
    return np.frombuffer(content, np.uint8, offset=header_size).reshape(shape)
